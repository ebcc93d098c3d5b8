//! Getting spans into memory before they are copied.

use std::ops::Range;

use super::guard::ReadGuard;
use super::open_file::Handle;
use super::preload::load_ends;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::order::TokenSpan;
use crate::storage::Lease;
use crate::sys::PageHints;

/// Spans of which the kernel has yet to be told.
#[derive(Default)]
pub struct Announcement {
    hints: PageHints,
    last_file: Option<ShardFile>,
}

impl ReadGuard<'_> {
    /// Has the kernel start reading `span`, now or with the rest of the `announcement`.
    pub fn will_need(&self, span: &TokenSpan, announcement: &mut Announcement) -> Result<()> {
        self.for_each_range(span, |file, bytes| {
            self.will_need_bytes(file, bytes, announcement).map(drop)
        })
    }

    /// The same, for some `bytes` of a `file`. A store keeps them for as long as the lease lives.
    pub(super) fn will_need_bytes(
        &self,
        file: ShardFile,
        bytes: Range<u64>,
        announcement: &mut Announcement,
    ) -> Result<Option<Lease>> {
        self.with_file(file, |open| {
            let mapping = match open.handle {
                Handle::Mapped(mapping) => mapping,
                Handle::Watched(file) => &file.mapping,
                Handle::Unmapped(blob) => return Ok(blob.will_need(bytes)),
            };
            announcement.last_file = Some(file);
            announcement.hints.add(mapping, bytes);
            Ok(None)
        })
    }

    /// Even a hint can stall on a network file system, so it counts as a read of a file.
    pub fn announce(&self, Announcement { mut hints, last_file }: Announcement) {
        if let Some(file) = last_file {
            self.begin_on(file);
            hints.give();
        }
    }

    /// Waits until all of `spans` is in memory and in this process's maps, so that copying it will
    /// not wait for storage. Gives false if a file is not mapped. The shards must have no masks, and
    /// must not be scattered.
    pub fn bring_in(&self, spans: &[TokenSpan]) -> Result<bool> {
        load_ends(self, spans);
        for span in spans {
            let file = ShardFile::tokens(span.shard);
            if self.mapping_of(file).is_none() {
                self.with_file(file, |_| Ok(()))?;
            }
            let Some(mapping) = self.mapping_of(file) else { return Ok(false) };
            self.begin_on(file);
            mapping.touch(self.shard(span.shard).bytes_of(&span.tokens));
        }
        Ok(true)
    }
}
