//! Finding the chunks that earlier attempts have left.

use std::collections::HashSet;
use std::time::Duration;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{JOURNAL, TEMPORARY, WorkDir, is_any_newer_than, number_in};
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::comm::FolderGroup;
use crate::prepare::input::Split;
use crate::prepare::output::documents::Documents;
use crate::prepare::output::journal::{Journal, StoredChunk};
use crate::storage::disk;

/// Once nothing in the folder has been written for this long, no job is taken to be using it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

/// What a rank found in the journals that were there.
#[derive(Default, Serialize, Deserialize)]
pub struct Recovered {
    pub chunks: Vec<StoredChunk>,
    /// Whether a job with other inputs or settings has worked here of late.
    pub has_rival: bool,
}

impl WorkDir {
    /// The chunks of `splits` in this rank's share of the journals that are there. It uses the
    /// threads of the current pool.
    pub fn recover(
        &self,
        splits: &[Split<'_>],
        group: FolderGroup,
        heartbeat: &Heartbeat,
    ) -> Result<Recovered> {
        let wanted: HashSet<_> = splits.iter().map(|split| split.key).collect();
        let journals = self.list("", JOURNAL)?;
        let in_use = is_any_newer_than(ABANDONED_AFTER, &journals)
            || is_any_newer_than(ABANDONED_AFTER, &self.list("", TEMPORARY)?);
        // By its number and not by its place in the list, which another job may be adding to.
        let is_own = |id: &u64| *id % group.size as u64 == group.place as u64;
        let ids: Vec<_> =
            journals.iter().filter_map(|path| number_in(path)).filter(is_own).collect();
        let found = ids.par_iter().map(|&id| self.recover_from(id, &wanted, in_use, heartbeat));

        let mut all = Recovered::default();
        for one in found.collect::<Result<Vec<_>>>()? {
            all.chunks.extend(one.chunks);
            all.has_rival |= one.has_rival;
        }
        Ok(all)
    }

    /// A journal that has only chunks of other inputs or settings is removed, unless the folder is
    /// `in_use`.
    fn recover_from(
        &self,
        id: u64,
        wanted_splits: &HashSet<u64>,
        in_use: bool,
        heartbeat: &Heartbeat,
    ) -> Result<Recovered> {
        let path = self.journal(id);
        let failed = |cause| Error::io("read", &path, &cause);
        let mut journal = Journal::open(&path, id, 0).map_err(failed)?;
        let mut chunks = Vec::new();
        let mut documents = Documents::default();
        let mut has_others = false;
        while let Some((offset, header)) = journal.read(&mut documents).map_err(failed)? {
            let info = header.info;
            if !wanted_splits.contains(&info.split) {
                has_others = true;
            } else if self.read_placed_tokens(id, &header, &mut documents)? {
                chunks.push(StoredChunk { info, counts: documents.counts(), journal: id, offset });
            }
            heartbeat.beat()?;
        }
        let is_foreign = has_others && chunks.is_empty();
        if is_foreign && !in_use {
            let _ = disk::remove_if_there(&path);
        }
        Ok(Recovered { chunks, has_rival: is_foreign && in_use })
    }
}
