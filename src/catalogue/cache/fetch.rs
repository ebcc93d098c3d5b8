//! Bringing the files of `pipe:` sources into the cache, and keeping out those that are not whole.

use std::path::Path;

use super::fill::{Wanted, fill};
use crate::base::progress::Heartbeat;
use crate::base::{ErrorKind, Result};
use crate::catalogue::inputs::{Input, Reading, SourceInputs};
use crate::comm::Comm;
use crate::format::{self, Hints, nemo, tar};
use crate::prepare;
use crate::settings::Settings;
use crate::storage::{Access, Blob, Pipe, disk};

struct Fetch {
    pipe: Pipe,
    expected: Expected,
}

/// What a command should give.
#[derive(Clone)]
enum Expected {
    Manifest,
    Tar,
    Records { max_bad_records: u64 },
    Tokens(Hints),
}

/// Every rank must call this.
pub fn fetch_all(sources: &[SourceInputs], settings: &Settings, comm: &dyn Comm) -> Result<()> {
    let mut wanted = Vec::new();
    let mut want = |inputs: &[Input], expected: Expected| {
        for input in inputs {
            if let Some(pipe) = input.pipe.clone() {
                let from = Fetch { pipe, expected: expected.clone() };
                wanted.push(Wanted { path: input.path.clone(), name: input.name.clone(), from });
            }
        }
    };
    for source in sources {
        if let Some(manifests) = &source.manifests {
            want(&manifests.files, Expected::Manifest);
            want(&source.shards, Expected::Tar);
        } else if let Reading::AsRecords { max_bad_records } = source.reading {
            want(&source.shards, Expected::Records { max_bad_records });
        } else {
            want(&source.shards, Expected::Tokens(source.hints.clone()));
        }
    }
    let deadline = settings.deadline()?;
    fill(settings, "fetching", wanted, comm, |_| {
        move |fetch: &Fetch, file: &mut _, heartbeat: &_| {
            fetch.pipe.fetch(file, |path| fetch.check(path, heartbeat), deadline, heartbeat)
        }
    })
}

/// Points the inputs that are fetched at this rank's cache folder, which need not be rank 0's.
pub fn move_to_own_cache(sources: &mut [SourceInputs], settings: &Settings) {
    // A rank that has none is told so when there is something to fetch.
    let Ok(cache) = settings.cache_folder() else { return };
    for source in sources {
        let manifests = source.manifests.iter_mut().flat_map(|manifests| &mut manifests.files);
        for input in source.shards.iter_mut().chain(manifests).filter(|input| input.pipe.is_some())
        {
            input.path = cache.join(input.path.file_name().unwrap_or_default());
        }
    }
}

impl Fetch {
    /// Checks that what the command wrote to `path` is whole.
    fn check(&self, path: &Path, heartbeat: &Heartbeat) -> Result<()> {
        let file = Blob::open(path, Access::Header)?;
        // Cut within its first header, a tar has only its name to show for it.
        let is_stub_of_tar = file.len() < 512 && self.pipe.to_string().contains(".tar");
        match &self.expected {
            Expected::Manifest => nemo::read_lines(path, |_| heartbeat.beat()),
            Expected::Records { max_bad_records } => {
                prepare::read_entries(path, *max_bad_records, heartbeat, |_| Ok(())).map(drop)
            }
            Expected::Tokens(hints) if !is_stub_of_tar && !tar::is_tar(&file)? => {
                match format::recognise(&file, hints) {
                    Err(error) if error.kind() == ErrorKind::File => Err(error),
                    // A mistake in the settings is no fault of the file, and is reported later.
                    _ => Ok(()),
                }
            }
            Expected::Tar | Expected::Tokens(_) => tar::walk(&file, |_| heartbeat.beat()),
        }
    }
}

/// One that was cut between two lines shows only when it meets its tars, and must not stay.
pub fn forget_manifests(sources: &[SourceInputs]) {
    let manifests = sources.iter().flat_map(|source| &source.manifests);
    for manifest in manifests.flat_map(|manifests| &manifests.files) {
        if manifest.pipe.is_some() {
            let _ = disk::remove_file(&manifest.path);
        }
    }
}
