//! `--fetch whole`: copying the objects that shards are read from into the cache.

use std::io::Write;
use std::path::Path;

use super::fill::{Wanted, fill};
use super::names::hashed_name;
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::catalogue::shard::Shard;
use crate::comm::{self, Comm};
use crate::settings::{Fetch, Settings};
use crate::storage::disk::PartialFile;
use crate::storage::{Access, PinnedFile, ReadAt};

const BYTES_AT_A_TIME: u64 = 1 << 20;

/// Every rank must call this. Those whose settings say so read their `shards` from copies from now on.
pub fn copy_objects(shards: &mut [Shard], settings: &Settings, comm: &dyn Comm) -> Result<()> {
    let is_wanted = |file: &&mut PinnedFile| settings.fetch == Fetch::Whole && file.is_remote();
    let objects: Vec<_> = shards.iter_mut().flat_map(Shard::files_mut).filter(is_wanted).collect();
    let wanted_for = |object: &&mut PinnedFile| {
        let name = hashed_name(&(&object.path, &object.version), "object");
        let path = settings.cache_folder()?.join(name);
        Ok(Wanted { path, name: object.path.display().to_string(), from: (*object).clone() })
    };
    let wanted: Vec<_> = comm::settle(comm, objects.iter().map(wanted_for).collect())?;
    for (object, copy) in objects.into_iter().zip(&wanted) {
        object.use_copy(copy.path.clone());
    }
    fill(settings, "fetching", wanted, comm, |_| copy)
}

fn copy(object: &PinnedFile, output: &mut PartialFile, heartbeat: &Heartbeat) -> Result<()> {
    let file = object.open(Path::new(""), Access::Scan)?;
    file.will_scan(0..file.len());
    let mut buffer = Vec::new();
    for start in (0..file.len()).step_by(BYTES_AT_A_TIME as usize) {
        buffer.resize(BYTES_AT_A_TIME.min(file.len() - start) as usize, 0);
        file.read_into(start, &mut buffer)?;
        output.file().write_all(&buffer).map_err(|cause| {
            let advice = "give --cache-dir a folder with room, or use --fetch ranges";
            Error::file(output.path(), format!("cannot write ({cause}); {advice}"))
        })?;
        heartbeat.beat()?;
    }
    Ok(())
}
