//! Making files in the cache folder, each once, with the work shared among the ranks that see it.
//!
//! A file's name is a hash of all that it depends on. It is written under another name and then
//! linked into place, so what is there is whole and is never replaced. So no locks are needed.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use tempfile::NamedTempFile;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::base::deadline::{Deadline, thread_pool};
use crate::base::{Error, Result};
use crate::comm::{self, Comm, FolderGroup, Heartbeat, Reduce};
use crate::settings::Settings;

/// On each rank. Both fetching and indexing mostly wait.
const THREADS: usize = 8;
const PARTIAL: &str = ".partial-";
/// By then the job that was writing it has been killed.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// The name, within the cache folder, of the file that depends on `facts`.
pub fn file_name(facts: &impl serde::Serialize, suffix: &str) -> String {
    let facts = serde_json::to_vec(facts).expect("the paths are UTF-8");
    format!("{:032x}.{suffix}", XxHash3_128::oneshot(&facts))
}

/// A file that must be in the cache, and what to make it from.
pub struct Wanted<T> {
    pub path: PathBuf,
    /// Its origin, as the user knows it.
    pub name: String,
    pub from: T,
}

/// Every rank must call this. Makes those of the `wanted` files that are not there, which the log
/// calls `doing`. `maker` is told this rank's share, and gives what writes one of them.
pub fn fill<T: Send + Sync + 'static, F>(
    settings: &Settings,
    doing: &str,
    mut wanted: Vec<Wanted<T>>,
    comm: &dyn Comm,
    maker: impl FnOnce(&[Wanted<T>]) -> F,
) -> Result<()>
where
    F: Fn(&T, &mut NamedTempFile, &Heartbeat) -> Result<()> + Send + Sync + 'static,
{
    if comm::lowest_rank_that(comm, !wanted.is_empty())?.is_none() {
        return Ok(());
    }
    let (folder, deadline) =
        (comm::settle(comm, settings.cache_folder())?, Deadline::of(settings)?);
    let mut seen = HashSet::new();
    wanted.retain(|it| seen.insert(it.path.clone()));
    let names =
        wanted.iter().flat_map(|it| it.path.file_name().unwrap_or_default().as_encoded_bytes());
    let folder_group = FolderGroup::of(
        &folder,
        XxHash3_64::oneshot(&names.copied().collect::<Vec<_>>()),
        deadline,
        comm,
    )?;

    let share: Vec<_> = folder_group.share(wanted.into_iter()).collect();
    let paths: Arc<[_]> = share.iter().map(|it| it.path.clone()).collect();
    let is_there = deadline.map(
        share.len(),
        |_| folder.display().to_string(),
        move |nth| Ok(paths[nth].is_file()),
    );
    let share = share.into_iter().zip(comm::settle(comm, is_there)?);
    let missing: Vec<_> =
        share.filter_map(|(wanted, is_there)| (!is_there).then_some(wanted)).collect();
    let total = comm.all_reduce(vec![missing.len() as i64], Reduce::Sum)?[0];
    if total == 0 {
        return Ok(());
    }

    if comm.rank() == 0 {
        log::info!("{doing} {total} file(s), to be kept in {}", folder.display());
    }
    let (started, mut next_line) = (Instant::now(), Duration::from_secs(2));
    let progress = |done| {
        if comm.rank() == 0 && started.elapsed() > next_line {
            log::info!("{doing}: {done} of {total} done after {} s", next_line.as_secs());
            next_line += next_line.min(Duration::from_secs(30));
        }
    };
    let (write, within) = (maker(&missing), folder.clone());
    comm::long_work(comm, deadline, progress, move |heartbeat| {
        if folder_group.place == 0 {
            remove_abandoned(&within);
        }
        let make = |it: &Wanted<T>| {
            heartbeat.beat(0)?;
            heartbeat.on(it.name.clone(), || {
                create(&within, &it.path, |file| write(&it.from, file, heartbeat))
            })?;
            heartbeat.beat(1)
        };
        let pool = thread_pool(missing.len().min(THREADS))?;
        pool.install(|| missing.par_iter().find_map_first(|it| make(it).err())).map_or(Ok(()), Err)
    })?;
    // Over NFS this makes a host forget that the files were not there.
    let _ = folder.read_dir();
    Ok(())
}

fn create(
    folder: &Path,
    path: &Path,
    write: impl FnOnce(&mut NamedTempFile) -> Result<()>,
) -> Result<()> {
    let failed = |cause| {
        Error::file(
            folder,
            format!("cannot write to the cache ({cause}); give --cache-dir a folder with room"),
        )
    };
    let mut builder = tempfile::Builder::new();
    // The umask then decides, as for any file, so that colleagues can share a cache.
    let builder = builder.prefix(PARTIAL).permissions(Permissions::from_mode(0o666));
    let mut file =
        fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder)).map_err(failed)?;
    write(&mut file)?;
    file.as_file().sync_all().map_err(failed)?;
    match file.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != AlreadyExists => Err(failed(refusal.error)),
        _ => Ok(()),
    }
}

fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().as_encoded_bytes().starts_with(PARTIAL.as_bytes())
            && age() > Some(PARTIAL_LIFETIME)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
