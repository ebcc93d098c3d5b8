//! Making files in the cache folder, each once, with the work shared among the ranks that see it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use twox_hash::XxHash3_64;

use crate::base::progress::{Deadline, Heartbeat};
use crate::base::threads::thread_pool;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, FolderGroup, Reduce};
use crate::settings::Settings;
use crate::storage::Lookup;
use crate::storage::disk::{self, PartialFile};

/// On each rank. Both fetching and indexing mostly wait.
const THREADS: usize = 8;
pub(super) const PARTIAL_PREFIX: &str = ".partial-";
/// By then the job that was writing it has been killed.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A file that must be in the cache, and what to make it from.
pub struct Wanted<T> {
    pub path: PathBuf,
    /// Its origin, as the user knows it.
    pub name: String,
    pub from: T,
}

/// Every rank must call this. Makes those of the `wanted` files that are not there, which the log
/// calls `doing`. `writer_for` is told this rank's share, and gives what writes one of them.
pub fn fill<T: Send + Sync + 'static, W>(
    settings: &Settings,
    doing: &str,
    mut wanted: Vec<Wanted<T>>,
    comm: &dyn Comm,
    writer_for: impl FnOnce(&[Wanted<T>]) -> W,
) -> Result<()>
where
    W: Fn(&T, &mut PartialFile, &Heartbeat) -> Result<()> + Send + Sync + 'static,
{
    if comm::lowest_rank_that(comm, !wanted.is_empty())?.is_none() {
        return Ok(());
    }
    let folder = comm::settle(comm, settings.cache_folder())?;
    let deadline = settings.deadline()?;
    let mut seen = HashSet::new();
    wanted.retain(|file| seen.insert(file.path.clone()));

    let group = FolderGroup::of(&folder, hash_of_names(&wanted), deadline, comm)?;
    let missing =
        missing_among(group.share(wanted.into_iter()).collect(), &folder, deadline, comm)?;
    let total = comm.all_reduce(vec![missing.len() as i64], Reduce::Sum)?[0];
    if total == 0 {
        return Ok(());
    }
    if comm.rank() == 0 {
        log::info!("{doing} {total} file(s), to be kept in {}", folder.display());
    }

    let started = Instant::now();
    let mut next_line = Duration::from_secs(2);
    let log_progress = |done| {
        if comm.rank() == 0 && started.elapsed() > next_line {
            log::info!("{doing}: {done} of {total} done after {} s", next_line.as_secs());
            next_line += next_line.min(Duration::from_secs(30));
        }
    };
    let write = writer_for(&missing);
    let own_folder = folder.clone();
    comm::long_work(comm, deadline, log_progress, move |heartbeat| {
        if group.place == 0 {
            remove_abandoned(&own_folder);
        }
        let make = |file: &Wanted<T>| {
            heartbeat.beat()?;
            heartbeat.on(file.name.clone(), || {
                create(&own_folder, &file.path, |partial| write(&file.from, partial, heartbeat))
            })?;
            heartbeat.advance(1)
        };
        let pool = thread_pool(missing.len().min(THREADS))?;
        let first_error =
            pool.install(|| missing.par_iter().find_map_first(|file| make(file).err()));
        first_error.map_or(Ok(()), Err)
    })?;
    disk::refresh(&folder);
    Ok(())
}

/// Only ranks that want the same files can share them out.
fn hash_of_names<T>(files: &[Wanted<T>]) -> u64 {
    let names =
        files.iter().map(|file| file.path.file_name().unwrap_or_default().as_encoded_bytes());
    XxHash3_64::oneshot(&names.collect::<Vec<_>>().concat())
}

/// Every rank must call this.
fn missing_among<T: Send + Sync + 'static>(
    files: Vec<Wanted<T>>,
    folder: &Path,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<Vec<Wanted<T>>> {
    let folder = folder.display().to_string();
    comm::long_work(comm, deadline, drop, move |heartbeat| {
        let lookup = Lookup::default();
        let is_there =
            heartbeat.map(&files, |_| folder.clone(), |file| Ok(lookup.is_file(&file.path)))?;
        let missing = files.into_iter().zip(is_there).filter(|(_, is_there)| !is_there);
        Ok(missing.map(|(file, _)| file).collect())
    })
}

fn create(
    folder: &Path,
    path: &Path,
    write: impl FnOnce(&mut PartialFile) -> Result<()>,
) -> Result<()> {
    let failed = |cause| {
        let advice = "give --cache-dir a folder with room";
        Error::file(folder, format!("cannot write to the cache ({cause}); {advice}"))
    };
    let mut file = PartialFile::create(folder, PARTIAL_PREFIX).map_err(failed)?;
    write(&mut file)?;
    file.publish(path).map_err(failed)
}

fn remove_abandoned(folder: &Path) {
    for partial in disk::files_beginning(folder, PARTIAL_PREFIX).unwrap_or_default() {
        if disk::age_of(&partial) > Some(PARTIAL_LIFETIME) {
            let _ = disk::remove_file(partial);
        }
    }
}
