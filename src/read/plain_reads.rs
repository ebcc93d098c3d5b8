//! Choosing the files to leave unmapped, where the data is larger than the map budget.
//!
//! A map is quicker than a plain read only for a page that is already in it. To bring a shuffled
//! row's page in, the kernel maps many around it, and the budget has them all unmapped before they
//! are used. That takes several times as long as the read.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::shard_file::ShardFile;

/// Each holds a descriptor, which the user has not asked for. This leaves the program numbers below
/// 1,024, the only ones that `select` takes.
const MOST_FILES: usize = 512;

/// By all the loaders of this process.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct PlainReads {
    files: HashSet<ShardFile>,
    /// Of those files together.
    pub bytes: u64,
}

impl PlainReads {
    /// The largest of the `candidates`, each given with its size, until they come to `excess` bytes
    /// or the process has given them as many `descriptors`.
    pub fn choose(mut candidates: Vec<(ShardFile, u64)>, excess: u64, descriptors: usize) -> Self {
        let take_one = |chosen| (chosen < descriptors.min(MOST_FILES)).then_some(chosen + 1);
        let mut chosen = Self::default();
        candidates.sort_by_key(|&(_, len)| Reverse(len));
        for (file, len) in candidates {
            if chosen.bytes >= excess || CHOSEN.fetch_update(Relaxed, Relaxed, take_one).is_err() {
                break;
            }
            chosen.files.insert(file);
            chosen.bytes = chosen.bytes.saturating_add(len);
        }
        chosen
    }

    pub fn has(&self, file: ShardFile) -> bool {
        self.files.contains(&file)
    }
}

impl Drop for PlainReads {
    fn drop(&mut self) {
        CHOSEN.fetch_sub(self.files.len(), Relaxed);
    }
}
