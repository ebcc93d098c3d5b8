//! From the settings to described shards: name the files, tokenize those that are text, fetch
//! those that are elsewhere, index those that have no index, and read the headers.
//!
//! Rank 0 names and reads, and sends the results to the others. Only a rank that was given other
//! paths, such as those of a local copy, does so itself. All ranks share the long work between.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::indexing::{self, Indexer};
use super::cache::{self, Wanted, fetch};
use super::inputs::{self, Input, SourceInputs};
use super::prepared;
use super::shard::{Cutting, Shard};
use crate::base::deadline::Deadline;
use crate::base::{Error, Result};
use crate::comm::{self, Comm};
use crate::format::{self, Recognised};
use crate::settings::{Phase, Settings};
use crate::storage::Blob;

pub struct Survey {
    pub sources: Arc<[SourceInputs]>,
    /// Source by source.
    pub shards: Vec<Result<Shard>>,
    /// Whether this rank read the headers, rather than being sent them.
    pub read_here: bool,
}

/// A shard's source and its place there.
pub type Place = (usize, usize);

/// The listing that a shard depends on, and the shard unless that is yet to be made.
type Described = (Option<PathBuf>, Option<Result<Shard>>);

impl Survey {
    /// Every rank must call this.
    pub fn take(
        settings: &Settings,
        cutting: impl Fn(Phase) -> Cutting,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let deadline = comm::settle(comm, Deadline::of(settings))?;
        let request = request_of(settings);
        let is_like_rank_0 = comm::from_rank_0(comm, || Ok(request.clone()))? == request;
        let asker = Asker { comm, is_like_rank_0 };

        let mut sources = asker.ask(|| inputs::of(settings, deadline))?;
        prepared::tokenize_text(&mut sources, settings, comm)?;
        let sources: Arc<[_]> = sources.into();
        fetch::all(&sources, settings, deadline, comm)?;

        let cuttings = [Phase::Training, Phase::Validation].map(cutting);
        let describe = || describe_all(&sources, cuttings, settings, deadline);
        let mut described = asker.ask(describe)?;
        let listings = places(&sources).zip(&described).filter_map(|(place, (listing, _))| {
            let name = sources[place.0].shards[place.1].name.clone();
            Some(Wanted { path: listing.clone()?, name, from: place })
        });
        cache::fill(settings, "indexing", listings.collect(), comm, |share| {
            let indexer = Indexer::new(&sources, share.iter().map(|it| it.from));
            move |&place: &Place, file: &mut _, heartbeat: &_| indexer.write(place, file, heartbeat)
        })
        .inspect_err(|_| fetch::forget_manifests(&sources))?;
        if comm::lowest_rank_that(comm, described.iter().any(|it| it.1.is_none()))?.is_some() {
            described = asker.ask(describe)?;
        }

        let shard_of = |(listing, shard): Described| {
            let problem = "was not made, or the data changed meanwhile; run again";
            shard.unwrap_or_else(|| Err(Error::file(&listing.unwrap_or_default(), problem)))
        };
        let shards = described.into_iter().map(shard_of).collect();
        Ok(Self { sources, shards, read_here: comm.rank() == 0 || !is_like_rank_0 })
    }
}

/// All that decides which files are read, and how.
fn request_of(settings: &Settings) -> String {
    let Settings {
        data_path, source, valid_data_path, manifest, valid_manifest, dtype, field, ..
    } = settings;
    let cache = settings.cache_folder().ok();
    format!(
        "{:?}",
        (data_path, source, valid_data_path, manifest, valid_manifest, dtype, field, cache)
    )
}

struct Asker<'a> {
    comm: &'a dyn Comm,
    is_like_rank_0: bool,
}

impl Asker<'_> {
    /// Every rank must call this.
    fn ask<T: Serialize + DeserializeOwned>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let shared = comm::from_rank_0(self.comm, &work)?;
        comm::settle(self.comm, if self.is_like_rank_0 { Ok(shared) } else { work() })
    }
}

fn places(sources: &[SourceInputs]) -> impl Iterator<Item = Place> {
    let of_source = |(number, source): (usize, &SourceInputs)| {
        (0..source.shards.len()).map(move |nth| (number, nth))
    };
    sources.iter().enumerate().flat_map(of_source)
}

fn describe_all(
    sources: &Arc<[SourceInputs]>,
    cuttings: [Cutting; 2],
    settings: &Settings,
    deadline: Deadline,
) -> Result<Vec<Described>> {
    let places: Arc<[_]> = places(sources).collect();
    let name = |number: usize| sources[places[number].0].shards[places[number].1].name.clone();
    let (sources, all, cache) = (Arc::clone(sources), Arc::clone(&places), settings.cache_folder());
    deadline.map(places.len(), name, move |number| {
        let (source, nth) = (&sources[all[number].0], all[number].1);
        let described = describe(source, nth, cuttings[source.phase as usize], &cache);
        Ok(described.unwrap_or_else(|error| (None, Some(Err(source.shards[nth].blame(error))))))
    })
}

fn describe(
    source: &SourceInputs,
    nth: usize,
    cutting: Cutting,
    cache: &Result<PathBuf>,
) -> Result<Described> {
    let Input { name, path, .. } = &source.shards[nth];
    let file = Blob::open(path)?;
    let sidecar = match &source.manifests {
        Some(manifests) => Some(manifests.files[manifests.of_tars[nth].1].path.clone()),
        None => match format::recognise(&file, &source.hints)? {
            Recognised::Header(header) => {
                return Ok((None, Some(Ok(Shard::new(name, &file, *header, cutting)?))));
            }
            Recognised::Unlisted { sidecar, .. } => sidecar,
        },
    };
    let listing = cache.clone()?.join(indexing::file_name(source, nth, &file, sidecar)?);
    let shard = Blob::open_if_there(&listing)?.map(|it| Shard::listed(name, &file, it, cutting));
    Ok((Some(listing), shard))
}
