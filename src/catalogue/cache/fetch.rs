//! Bringing the files of `pipe:` sources into the cache, and keeping out those that are not whole.

use std::fs;

use super::Wanted;
use super::pipe::Pipe;
use crate::base::deadline::Deadline;
use crate::base::{ErrorKind, Result};
use crate::catalogue::cache;
use crate::catalogue::inputs::{Input, SourceInputs};
use crate::comm::{Comm, Heartbeat};
use crate::format::{self, Hints, nemo, tar};
use crate::settings::Settings;
use crate::storage::Blob;

/// What a command should give.
#[derive(Clone)]
enum Expected {
    Manifest,
    Tar,
    Tokens(Hints),
}

/// Every rank must call this.
pub fn all(
    sources: &[SourceInputs],
    settings: &Settings,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<()> {
    let mut wanted = Vec::new();
    let mut want = |inputs: &[Input], expected: Expected| {
        for Input { name, path, pipe } in inputs.iter().cloned() {
            wanted.extend(pipe.map(|pipe| Wanted { path, name, from: (pipe, expected.clone()) }));
        }
    };
    for source in sources {
        match &source.manifests {
            Some(manifests) => {
                want(&manifests.files, Expected::Manifest);
                want(&source.shards, Expected::Tar);
            }
            None => want(&source.shards, Expected::Tokens(source.hints.clone())),
        }
    }
    cache::fill(settings, "fetching", wanted, comm, |_| {
        move |(pipe, expected): &(Pipe, Expected), file: &mut _, heartbeat: &_| {
            pipe.fetch(
                file,
                |path| expected.check(&Blob::open(path)?, pipe, heartbeat),
                deadline,
                heartbeat,
            )
        }
    })
}

impl Expected {
    fn check(&self, file: &Blob, pipe: &Pipe, heartbeat: &Heartbeat) -> Result<()> {
        // Cut within its first header, a tar has only its name to show for it.
        let is_stub = file.len() < 512 && pipe.to_string().contains(".tar");
        match self {
            Self::Manifest => nemo::read_lines(&file.path, |_| heartbeat.beat(0)),
            Self::Tokens(hints) if !is_stub && !tar::is_tar(file)? => {
                match format::recognise(file, hints) {
                    Err(error) if error.kind() == ErrorKind::File => Err(error),
                    // A mistake in the settings is no fault of the file, and is reported later.
                    _ => Ok(()),
                }
            }
            Self::Tar | Self::Tokens(_) => tar::walk(file, |_| heartbeat.beat(0)),
        }
    }
}

/// One that was cut between two lines shows only when it meets its tars, and must not stay.
pub fn forget_manifests(sources: &[SourceInputs]) {
    let manifests = sources.iter().filter_map(|source| source.manifests.as_ref());
    for fetched in manifests.flat_map(|it| &it.files).filter(|it| it.pipe.is_some()) {
        let _ = fs::remove_file(&fetched.path);
    }
}
