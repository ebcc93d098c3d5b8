//! Copying tokens, masks and records out of shards.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::guard::ReadGuard;
use super::preload::Preloader;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::base::tokens::{Token, TokenLimit, first_outside, widen_checked};
use crate::order::{ShardIndex, TokenSpan, Unit};
use crate::storage::ReadAt;
use crate::sys;

/// A record's memory, which is recycled.
#[derive(Clone, Default)]
pub struct StoredRecord {
    pub bytes: Vec<u8>,
    /// The member's name, a line break, and the manifest's line.
    note: String,
}

impl StoredRecord {
    pub fn member_and_entry(&self) -> (&str, &str) {
        self.note.rsplit_once('\n').unwrap_or_default()
    }
}

impl ReadGuard<'_> {
    /// Copies `span` into `output`, which is as long. A negative token is an error with any `limit`.
    pub fn copy<T: Token>(
        &self,
        span: &TokenSpan,
        output: &mut [T],
        limit: Option<TokenLimit>,
        preloader: &mut Preloader<'_>,
    ) -> Result<()> {
        let shard = self.shard(span.shard);
        let width = shard.dtype.width() as usize;
        self.for_each_run(span, |tokens, bytes| {
            let skipped = (tokens.start - span.tokens.start) as usize;
            let output = &mut output[skipped..][..(tokens.end - tokens.start) as usize];
            let mut outside = None;
            self.with_bytes(ShardFile::tokens(span.shard), bytes.clone(), |stored| {
                let mut has_negative = false;
                let (mut left, mut room) = (stored, &mut *output);
                while !left.is_empty() {
                    let (len, ahead) = preloader.next_turn(left);
                    let (turn, wide);
                    (turn, left) = left.split_at(len);
                    (wide, room) = room.split_at_mut(len >> width.trailing_zeros());
                    let preload = |offset| {
                        sys::prefetch(ahead.wrapping_add(offset));
                        // Or a copy within one type would become all the loads and then a `memcpy`.
                        compiler_fence(Ordering::SeqCst);
                    };
                    has_negative |= widen_checked(shard.dtype, turn, wide, preload);
                }
                let end = limit.map(|limit| limit.end).or(has_negative.then_some(1 << 63));
                outside = end.and_then(|end| first_outside(shard.dtype, stored, end));
            })?;
            let Some(nth) = outside else { return Ok(()) };
            let position = tokens.start + nth as u64;
            let byte = bytes.start + nth as u64 * shard.dtype.width();
            Err(shard.outside_vocabulary(position, byte, output[nth].into(), limit))
        })
    }

    /// Makes `mask` a byte for each token of `spans`, or empty if none of their shards has a mask.
    pub fn copy_mask(&self, spans: &[TokenSpan], mask: &mut Vec<u8>) -> Result<()> {
        mask.clear();
        let has_mask = |span: &TokenSpan| self.shard(span.shard).mask.is_some();
        if !spans.iter().any(has_mask) {
            return Ok(());
        }
        for span in spans {
            let shard = self.shard(span.shard);
            if let Some(bytes) = shard.mask_bytes_of(&span.tokens) {
                let copy = |stored: &[u8]| shard.mask_entry.decode(stored, mask);
                self.with_bytes(ShardFile::mask(span.shard), bytes, copy)?;
            } else {
                mask.resize(mask.len() + span.len(), 1);
            }
        }
        Ok(())
    }

    /// Copies the `nth` record of a shard that has records.
    pub fn copy_record(&self, shard: usize, nth: u64, record: &mut StoredRecord) -> Result<()> {
        let bytes =
            self.bytes_in_document(shard, nth, self.tokens_of(shard, Unit::Document, nth)?)?;
        record.bytes.clear();
        self.with_bytes(ShardFile::tokens(shard), bytes, |stored| {
            record.bytes.extend_from_slice(stored)
        })?;
        self.copy_note(shard, nth, record)
    }

    /// Copies only its member's name and its entry.
    pub fn copy_note(&self, shard: usize, nth: u64, record: &mut StoredRecord) -> Result<()> {
        let mut note = mem::take(&mut record.note).into_bytes();
        note.clear();
        record.note = self.with_index(shard, |index, file| {
            let notes = index.notes().expect("the shard has records");
            let bytes = notes.get(file, nth)? as u64..notes.get(file, nth + 1)? as u64;
            if bytes.start > bytes.end || bytes.end > file.pinned.len {
                return Err(self.out_of_order(shard, nth..nth + 1));
            }
            // The copy is what is checked, since the file can change and a `String` must be UTF-8.
            file.with_bytes(bytes, |stored| note.extend_from_slice(stored))?;
            String::from_utf8(note).map_err(|_| file.error("is damaged; delete it"))
        })?;
        Ok(())
    }

    /// Passes `each` all that copying `span` and its mask would read.
    #[inline]
    pub(super) fn for_each_range(
        &self,
        span: &TokenSpan,
        mut each: impl FnMut(ShardFile, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        if let Some(bytes) = self.shard(span.shard).mask_bytes_of(&span.tokens) {
            each(ShardFile::mask(span.shard), bytes)?;
        }
        self.for_each_run(span, |_, bytes| each(ShardFile::tokens(span.shard), bytes))
    }

    /// Passes `each` the tokens of `span` that lie back to back, and their bytes in the file.
    #[inline]
    fn for_each_run(
        &self,
        span: &TokenSpan,
        mut each: impl FnMut(Range<u64>, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let shard = self.shard(span.shard);
        if !shard.is_scattered() {
            return each(span.tokens.clone(), shard.bytes_of(&span.tokens));
        }
        self.for_each_in(span, Unit::Document, |nth, tokens| {
            each(tokens.clone(), self.bytes_in_document(span.shard, nth, tokens)?)
        })
    }

    /// The bytes of some `tokens` of the `nth` document of a scattered shard.
    fn bytes_in_document(&self, number: usize, nth: u64, tokens: Range<u64>) -> Result<Range<u64>> {
        let shard = self.shard(number);
        let (first_byte, first_token) = self.with_index(number, |index, file| {
            let places = index.places().expect("the shard is scattered");
            Ok((places.get(file, nth)? as u64, index.document_start(file, nth)?))
        })?;
        let byte_of = |token: u64| {
            first_byte.checked_add(token.checked_sub(first_token)? * shard.dtype.width())
        };
        match (byte_of(tokens.start), byte_of(tokens.end)) {
            (Some(start), Some(end)) if end <= shard.file.len => Ok(start..end),
            _ => Err(shard.out_of_order(nth..nth + 1)),
        }
    }
}
