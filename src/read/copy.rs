//! Copying tokens, masks and records out of shards.

use std::ops::Range;

use super::reader::{mask_of, tokens_of};
use super::{Preloader, ReadGuard};
use crate::base::Result;
use crate::base::tokens::{Token, TokenLimit, first_outside, widen};
use crate::catalogue::{TokenSpan, Unit};
use crate::storage::ReadAt;

/// Of output. Copying and preloading take turns this often, so that each fills the other's waits.
const BYTES_PER_TURN: usize = 2048;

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
    /// Copies `piece` into `room`, which is as long.
    pub fn copy<T: Token>(
        &self,
        piece: &TokenSpan,
        room: &mut [T],
        ceiling: Option<TokenLimit>,
        preloader: &mut Preloader<'_>,
    ) -> Result<()> {
        let (shard, turn) = (self.shard(piece.shard), BYTES_PER_TURN / size_of::<T>());
        self.for_each_run(piece, |tokens, bytes| {
            let room = &mut room[(tokens.start - piece.tokens.start) as usize..]
                [..(tokens.end - tokens.start) as usize];
            let mut outside = None;
            self.with_bytes(tokens_of(piece.shard), bytes.clone(), |stored| {
                let turns = stored.chunks(turn * shard.dtype.width() as usize);
                for (stored, room) in turns.zip(room.chunks_mut(turn)) {
                    preloader.advance(stored.len());
                    widen(shard.dtype, stored, room);
                }
                outside = ceiling.and_then(|it| first_outside(shard.dtype, stored, it.end));
            })?;
            let Some(at) = outside else { return Ok(()) };
            let place = (tokens.start + at as u64, bytes.start + at as u64 * shard.dtype.width());
            Err(shard.outside_vocabulary(place, room[at].into(), ceiling))
        })
    }

    /// Makes `mask` a byte for each token of `pieces`, or empty if none of their shards has a mask.
    pub fn copy_mask(&self, pieces: &[TokenSpan], mask: &mut Vec<u8>) -> Result<()> {
        mask.clear();
        let has_mask = |piece: &TokenSpan| self.shard(piece.shard).mask.is_some();
        for piece in if pieces.iter().any(has_mask) { pieces } else { &[] } {
            if has_mask(piece) {
                let copy = |stored: &[u8]| mask.extend_from_slice(stored);
                self.with_bytes(mask_of(piece.shard), piece.tokens.clone(), copy)?;
            } else {
                mask.resize(mask.len() + piece.len(), 1);
            }
        }
        Ok(())
    }

    /// Copies the `nth` record of a shard that has records.
    pub fn copy_record(&self, shard: usize, nth: u64, record: &mut StoredRecord) -> Result<()> {
        let StoredRecord { bytes, note } = record;
        let stored = self.place(shard, nth, self.span(shard, Unit::Document, nth)?)?;
        bytes.clear();
        self.with_bytes(tokens_of(shard), stored, |stored| bytes.extend_from_slice(stored))?;
        self.with_index(shard, |index, file| {
            let notes = index.notes().expect("the shard has records");
            let span = notes.get(file, nth)? as u64..notes.get(file, nth + 1)? as u64;
            if span.start > span.end || span.end > file.known.len {
                return Err(self.shard(shard).out_of_order(nth..nth + 1));
            }
            note.clear();
            let mut is_text = false;
            file.with_bytes(span, |stored| {
                is_text = str::from_utf8(stored).map(|text| note.push_str(text)).is_ok();
            })?;
            is_text.then_some(()).ok_or_else(|| file.error("is damaged; delete it"))
        })
    }

    /// Asks the kernel to start reading `piece` from disk.
    pub fn will_need(&self, piece: &TokenSpan) -> Result<()> {
        let hint = |file, bytes| {
            self.with_file(file, |file| {
                file.will_need(bytes);
                Ok(())
            })
        };
        if self.shard(piece.shard).mask.is_some() {
            hint(mask_of(piece.shard), piece.tokens.clone())?;
        }
        self.for_each_run(piece, |_, bytes| hint(tokens_of(piece.shard), bytes))
    }

    /// Passes `each` the tokens of `piece` that lie back to back, and their bytes in the file.
    #[inline]
    fn for_each_run(
        &self,
        piece: &TokenSpan,
        mut each: impl FnMut(Range<u64>, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let shard = self.shard(piece.shard);
        if !shard.is_scattered() {
            return each(piece.tokens.clone(), shard.bytes_of(&piece.tokens));
        }
        self.within(piece, Unit::Document, |nth, tokens| {
            each(tokens.clone(), self.place(piece.shard, nth, tokens)?)
        })
    }

    /// The bytes of some `tokens` of the `nth` document of a scattered shard.
    fn place(&self, number: usize, nth: u64, tokens: Range<u64>) -> Result<Range<u64>> {
        let shard = self.shard(number);
        let (place, start) = self.with_index(number, |index, file| {
            let places = index.places().expect("the shard is scattered");
            Ok((places.get(file, nth)? as u64, index.document_start(file, nth)?))
        })?;
        let byte = |token: u64| place.checked_add(token.checked_sub(start)? * shard.dtype.width());
        let bytes = byte(tokens.start).zip(byte(tokens.end).filter(|&end| end <= shard.file.len));
        bytes.map(|(start, end)| start..end).ok_or_else(|| shard.out_of_order(nth..nth + 1))
    }
}
