//! Choosing the files to read with `pread`, where the data is larger than the map budget.
//!
//! A map is quicker than a plain read only for a page that is already in it. To bring a shuffled
//! row's page in, the kernel maps many around it, and the budget has them all unmapped before they
//! are used. That takes up to five times as long as the read.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::shard_file::ShardFile;
use crate::catalogue::Shard;
use crate::settings::{Order, Packing, Settings};

/// Each holds a descriptor, which the user has not asked for. This leaves the program numbers below
/// 1,024, the only ones that `select` takes.
const MOST_FILES: usize = 512;

/// By all the loaders of this process.
static PERMITS_HELD: AtomicUsize = AtomicUsize::new(0);

pub struct PlainReads {
    files: HashSet<ShardFile>,
    most_permits: usize,
}

/// The right to hold one such descriptor.
pub struct Permit(());

impl PlainReads {
    /// The largest local files of rows, until the rest fit in `room` bytes. The process may hold so
    /// many `descriptors` for them.
    pub fn choose(shards: &[Shard], settings: &Settings, room: u64, descriptors: usize) -> Self {
        let mut chosen = Self { files: HashSet::new(), most_permits: descriptors.min(MOST_FILES) };
        let local = shards.iter().flat_map(Shard::files).filter(|file| file.is_local());
        let mut left = local.map(|file| file.len).fold(0, u64::saturating_add);
        // Rows that come in their stored order use all the pages around a fault.
        let is_in_order =
            settings.order == Order::Sequential && settings.packing != Packing::ShuffledDocuments;
        if left <= room || is_in_order {
            return chosen;
        }
        let mut candidates = Vec::from_iter(ShardFile::all_with_rows(shards));
        candidates.retain(|file| file.pinned(shards).is_local());
        candidates.sort_by_key(|file| Reverse(file.pinned(shards).len));
        for file in candidates.into_iter().take(chosen.most_permits) {
            if left <= room {
                break;
            }
            chosen.files.insert(file);
            left = left.saturating_sub(file.pinned(shards).len);
        }
        chosen
    }

    /// `None` if the `file` is not among them, or other loaders hold all the permits.
    pub fn permit_for(&self, file: ShardFile) -> Option<Permit> {
        let take_one = |held| (held < self.most_permits).then_some(held + 1);
        let is_given = self.files.contains(&file)
            && PERMITS_HELD.fetch_update(Relaxed, Relaxed, take_one).is_ok();
        is_given.then(|| Permit(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        PERMITS_HELD.fetch_sub(1, Relaxed);
    }
}
