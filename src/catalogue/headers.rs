//! From the settings to described shards: name the files, tokenize those that are text, fetch
//! those that are elsewhere, index those that have no index, and read the headers.
//!
//! Rank 0 names and reads, and sends the results to the others. Only a rank that was given other
//! paths, such as those of a local copy, does so itself. One that only has another cache folder
//! finds the same files there. All ranks share the long work between.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cache::{fetch, indexing};
use super::inputs::{self, Place, Reading, SourceInputs};
use super::prepared;
use super::shard::{CutRules, Shard};
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::url::is_url;
use crate::base::{Error, Result};
use crate::comm::{self, Comm};
use crate::discovery;
use crate::format::{self, Recognised};
use crate::settings::{Phase, Settings};
use crate::storage::{Access, Blob, Lookup};

pub struct Headers {
    pub sources: Arc<[SourceInputs]>,
    /// Source by source.
    pub shards: Vec<Result<Shard>>,
    /// Whether this rank read them, rather than being sent them.
    pub read_here: bool,
}

/// What one look at a shard has found.
#[derive(Serialize, Deserialize)]
struct Description {
    /// The file that was looked at.
    path: PathBuf,
    /// The index of our own that it depends on, if any.
    cached_index: Option<PathBuf>,
    /// `None` if that has yet to be made.
    shard: Option<Result<Shard>>,
}

/// Every rank must call this.
pub fn read_headers(
    settings: &Settings,
    rules_of: impl Fn(Phase) -> CutRules,
    comm: &dyn Comm,
) -> Result<Headers> {
    comm::settle(comm, discovery::connect(settings.data_names(), settings))?;
    let ranks = Ranks::new(settings, comm)?;
    let own_settings = settings.clone();
    let mut sources = ranks.once(move |heartbeat| inputs::of(&own_settings, heartbeat))?;
    fetch::move_to_own_cache(&mut sources, settings);
    prepared::tokenize_text(&mut sources, settings, comm)?;
    let sources: Arc<[_]> = sources.into();
    fetch::fetch_all(&sources, settings, comm)?;

    let describer = Describer {
        sources: Arc::clone(&sources),
        rules: [Phase::Training, Phase::Validation].map(rules_of),
        cache: settings.cache_folder(),
    };
    let describe_all = || {
        let describer = describer.clone();
        let cache = describer.cache.clone().unwrap_or_default();
        let mut descriptions = ranks.once(move |heartbeat| describer.describe_all(heartbeat))?;
        for (description, place) in descriptions.iter_mut().zip(inputs::places(&sources)) {
            description.relocate(&place.input(&sources).path, &cache);
        }
        Ok::<_, Error>(descriptions)
    };
    let mut descriptions = describe_all()?;

    let indexes = inputs::places(&sources).zip(&descriptions);
    let indexes = indexes.filter_map(|(place, found)| Some((place, found.cached_index.clone()?)));
    indexing::index_all(&sources, indexes, settings, comm)
        .inspect_err(|_| fetch::forget_manifests(&sources))?;
    let lacked_an_index = descriptions.iter().any(|description| description.shard.is_none());
    if comm::lowest_rank_that(comm, lacked_an_index)?.is_some() {
        descriptions = describe_all()?;
    }

    let shards = descriptions.into_iter().map(Description::into_shard).collect();
    Ok(Headers { sources, shards, read_here: ranks.reads_here })
}

impl Description {
    /// Makes rank 0's description one of this rank's copy, which is at `path`, and of the index in
    /// this rank's `cache`. What is in two caches under one name is the same.
    fn relocate(&mut self, path: &Path, cache: &Path) {
        let own_index = self.cached_index.as_deref().map(|index| same_name_in(cache, index));
        if let Some(Ok(shard)) = &mut self.shard {
            for file in shard.files_mut() {
                if self.cached_index.as_ref() == Some(&file.path) {
                    file.path = same_name_in(cache, &file.path);
                } else if let Some(folder) = path.parent().filter(|_| self.path != path) {
                    file.path = same_name_in(folder, &file.path);
                }
            }
        }
        self.cached_index = own_index;
    }

    fn into_shard(self) -> Result<Shard> {
        self.shard.unwrap_or_else(|| {
            let problem = "was not made, or the data changed meanwhile; run again";
            Err(Error::file(&self.cached_index.unwrap_or_default(), problem))
        })
    }
}

/// The file in `folder` that has the name of `file`.
fn same_name_in(folder: &Path, file: &Path) -> PathBuf {
    folder.join(file.file_name().unwrap_or_default())
}

/// Who reads for whom.
struct Ranks<'a> {
    comm: &'a dyn Comm,
    deadline: Deadline,
    /// False if rank 0 reads for this rank.
    reads_here: bool,
}

impl<'a> Ranks<'a> {
    /// Every rank must call this.
    fn new(settings: &Settings, comm: &'a dyn Comm) -> Result<Self> {
        let deadline = comm::settle(comm, settings.deadline())?;
        let request = request_of(settings);
        let is_like_rank_0 = comm::from_rank_0(comm, || Ok(request.clone()))? == request;
        Ok(Self { comm, deadline, reads_here: comm.rank() == 0 || !is_like_rank_0 })
    }

    /// Every rank must call this. Those that read do `work`, and the others get rank 0's result.
    fn once<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Rank 0's error is that of all the ranks that are like it, and not its own.
        let keeping_errors = |heartbeat: &_| Ok(work(heartbeat));
        let mut own =
            comm::long_work_if(self.reads_here, self.comm, self.deadline, keeping_errors)?;
        let of_rank_0 = comm::from_rank_0(self.comm, || own.take().expect("rank 0 reads"))?;
        comm::settle(self.comm, own.unwrap_or(Ok(of_rank_0)))
    }
}

/// All that decides which files are read, and how.
fn request_of(settings: &Settings) -> String {
    let Settings {
        data_path, source, valid_data_path, manifest, valid_manifest, dtype, field, ..
    } = settings;

    format!("{:?}", (data_path, source, valid_data_path, manifest, valid_manifest, dtype, field))
}

#[derive(Clone)]
struct Describer {
    sources: Arc<[SourceInputs]>,
    /// By phase.
    rules: [CutRules; 2],
    /// Having none is an error only for a shard that needs it.
    cache: Result<PathBuf>,
}

impl Describer {
    /// A shard's error does not keep the others from being described.
    fn describe_all(&self, heartbeat: &Heartbeat) -> Result<Vec<Description>> {
        let places: Vec<_> = inputs::places(&self.sources).collect();
        let name = |place: &Place| place.input(&self.sources).name.clone();
        if places.iter().any(|place| is_url(&place.input(&self.sources).path)) {
            heartbeat.expect_round_trips();
        }
        heartbeat.map(&places, name, |&place| {
            Ok(self.describe(place).unwrap_or_else(|error| {
                let input = place.input(&self.sources);
                Description {
                    path: input.path.clone(),
                    cached_index: None,
                    shard: Some(Err(input.blame(error))),
                }
            }))
        })
    }

    fn describe(&self, place: Place) -> Result<Description> {
        let source = &self.sources[place.source];
        let input = place.input(&self.sources);
        let rules = self.rules[source.phase as usize];
        let file = Blob::open(&input.path, Access::Header)?;
        let indexing = match (&source.manifests, source.reading) {
            (Some(_), _) | (_, Reading::AsRecords { .. }) => None,
            (None, _) => match format::recognise(&file, &source.hints)? {
                Recognised::NeedsIndex(indexing) => Some(indexing),
                Recognised::Header(header) => {
                    let shard = Shard::new(&input.name, &file, *header, rules)?;
                    return Ok(Description {
                        path: input.path.clone(),
                        cached_index: None,
                        shard: Some(Ok(shard)),
                    });
                }
            },
        };
        let name = indexing::file_name(source, place.shard, &file, indexing.as_deref())?;
        let path = self.cache.clone()?.join(name);
        let index = Lookup::default().open_if_there(&path, Access::Header)?;
        let shard = index.map(|index| {
            let mut shard = Shard::with_cached_index(&input.name, &file, index, rules)?;
            if let Some(indexing) = indexing {
                shard.remarks.unapplied_masks.extend(indexing.unapplied_masks);
                indexing.mask.map(|mask| shard.set_mask(mask)).transpose()?;
            }
            Ok(shard)
        });
        Ok(Description { path: input.path.clone(), cached_index: Some(path), shard })
    }
}
