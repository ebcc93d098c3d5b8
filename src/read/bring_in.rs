//! Getting spans into memory before they are copied.

use super::guard::ReadGuard;
use super::open_file::Handle;
use super::preload::load_ends;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::order::TokenSpan;
use crate::sys::Hints;

/// Spans of which the kernel has yet to be told.
#[derive(Default)]
pub struct Announcement {
    hints: Hints,
    last_file: Option<ShardFile>,
}

impl ReadGuard<'_> {
    /// Has the kernel start reading `span`, now or with the rest of the `announcement`.
    pub fn will_need(&self, span: &TokenSpan, announcement: &mut Announcement) -> Result<()> {
        self.for_each_range(span, |file, bytes| {
            announcement.last_file = Some(file);
            self.with_file(file, |file| {
                match file.handle {
                    Handle::Mapped(mapping) => announcement.hints.add(mapping, bytes),
                    Handle::Unmapped(blob) => drop(blob.will_need(bytes)),
                }
                Ok(())
            })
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
