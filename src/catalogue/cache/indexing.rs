//! Going through the files that have no index to use in place, to write one of our own for each.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::fill::{Wanted, fill};
use super::names::hashed_name;
use crate::base::progress::Heartbeat;
use crate::base::text::bad_line;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::catalogue::inputs::{Manifests, Place, Reading, SourceInputs};
use crate::comm::Comm;
use crate::format::cached_index::{self, Contents, IndexWriter, Placement};
use crate::format::nemo::{self, Filter, Line, LinesByTar};
use crate::format::{self, Format, Indexing, Recognised, Turns};
use crate::prepare;
use crate::settings::Settings;
use crate::storage::disk::PartialFile;
use crate::storage::{self, Access, Blob, PinnedFile, ReadAt};

/// The name of the cached index of a source's `nth` shard, which is `file`. A file of records has
/// no `indexing`.
pub fn file_name(
    source: &SourceInputs,
    nth: usize,
    file: &Blob,
    indexing: Option<&Indexing>,
) -> Result<String> {
    let state_of = |file: &Blob| -> Result<_> {
        let path = storage::absolute(file.path())?.display().to_string();
        Ok((path, file.len(), file.metadata().modified, PinnedFile::new(file, 0)?.sample_hash))
    };
    let manifest = source.manifests.as_ref().map(|manifests| &manifests.of_tar(nth).path);
    let sidecar = manifest.or(indexing.and_then(|indexing| indexing.sidecar.as_ref()));
    let sidecar = sidecar.map(|path| state_of(&Blob::open(path, Access::Header)?)).transpose()?;
    // One manifest is checked against the whole set of tars, so another set must be checked anew.
    let ids = source.manifests.as_ref().map(|manifests| {
        (manifests.pairs[nth].id, manifests.is_combined().then_some(manifests.ids_hash))
    });
    let facts = (cached_index::VERSION, state_of(file)?, sidecar, &source.hints, ids);

    // An index that 0.1.0 would have made in the same way keeps the name that it had then.
    let filter = source.manifests.as_ref().map(|manifests| manifests.filter).unwrap_or_default();
    Ok(if let Reading::AsRecords { max_bad_records } = source.reading {
        hashed_name(&(facts, "as records", max_bad_records > 0), "index")
    } else if filter != Filter::default() {
        hashed_name(&(facts, filter), "index")
    } else if indexing.is_some_and(|indexing| indexing.has_mask_fields) {
        hashed_name(&(facts, "with masks"), "index")
    } else {
        hashed_name(&facts, "index")
    })
}

/// Every rank must call this. Makes those of the shards' `indexes` that are not in the cache.
pub fn index_all(
    sources: &Arc<[SourceInputs]>,
    indexes: impl Iterator<Item = (Place, PathBuf)>,
    settings: &Settings,
    comm: &dyn Comm,
) -> Result<()> {
    let wanted = indexes.map(|(place, path)| Wanted {
        path,
        name: place.input(sources).name.clone(),
        from: place,
    });
    fill(settings, "indexing", wanted.collect(), comm, |share| {
        let indexer = Indexer::new(sources, share.iter().map(|index| index.from));
        move |&place: &Place, file: &mut _, heartbeat: &_| indexer.write(place, file, heartbeat)
    })
}

/// Writes one rank's share of the indexes.
struct Indexer {
    sources: Arc<[SourceInputs]>,
    /// By source.
    combined_manifests: HashMap<usize, CombinedManifest>,
    turns: Turns,
}

/// One that has the lines of all of a source's tars. A rank reads it once.
#[derive(Default)]
struct CombinedManifest {
    /// The shard ids of the tars in this rank's share.
    wanted_ids: BTreeSet<u64>,
    lines: OnceLock<Result<LinesByTar>>,
}

impl Indexer {
    fn new(sources: &Arc<[SourceInputs]>, share: impl Iterator<Item = Place>) -> Self {
        let mut combined_manifests = HashMap::<_, CombinedManifest>::new();
        for place in share {
            if let Some(manifests) = &sources[place.source].manifests
                && manifests.is_combined()
            {
                let combined = combined_manifests.entry(place.source).or_default();
                combined.wanted_ids.insert(manifests.pairs[place.shard].id);
            }
        }
        Self { sources: Arc::clone(sources), combined_manifests, turns: Turns::default() }
    }

    fn write(&self, place: Place, output: &mut PartialFile, heartbeat: &Heartbeat) -> Result<()> {
        let path = output.path().to_owned();
        let mut output = BufWriter::with_capacity(1 << 16, output.file());
        let mut writer = IndexWriter::new(&path, &mut output, &self.turns, heartbeat);

        let input = place.input(&self.sources);
        let file = Blob::open(&input.path, Access::Walk)?;
        let contents = self.add_documents(place, &file, &mut writer, heartbeat);
        writer.finish(contents.map_err(|error| input.blame(error))?)?;
        output.flush().map_err(|cause| Error::io("write", &path, &cause))
    }

    fn add_documents(
        &self,
        place: Place,
        file: &Blob,
        writer: &mut IndexWriter<'_>,
        heartbeat: &Heartbeat,
    ) -> Result<Contents> {
        let source = &self.sources[place.source];
        if let Reading::AsRecords { max_bad_records } = source.reading {
            let add = |entry: &str| writer.add_entry(entry);
            let skipped = prepare::read_entries(file.path(), max_bad_records, heartbeat, add)?;
            let contents = Contents::new(Format::Records, Dtype::Uint8, Placement::Records);
            return Ok(Contents { skipped, ..contents });
        }
        if let Some(manifests) = &source.manifests {
            return self.add_records(place, manifests, file, writer).map_err(|error| {
                manifests
                    .of_tar(place.shard)
                    .blame(error)
                    .context(format!("source {}", source.name))
            });
        }
        match format::recognise(file, &source.hints)? {
            Recognised::NeedsIndex(indexing) => (indexing.write_index)(file, &source.hints, writer),
            Recognised::Header(_) => {
                Err(file.error("changed, or differs from rank 0's; run again"))
            }
        }
    }

    fn add_records(
        &self,
        place: Place,
        manifests: &Manifests,
        tar: &Blob,
        writer: &mut IndexWriter<'_>,
    ) -> Result<Contents> {
        let manifest = manifests.of_tar(place.shard);
        let combined = self.combined_manifests.get(&place.source);
        let combined = combined
            .map(|combined| combined.lines.get_or_init(|| combined.read(manifests, writer)));
        let mut lines = Vec::new();
        let hold = |line: Line| {
            if !writer.allowance.take(line.memory()) {
                return Err(nemo::too_many_lines(&manifest.path, &line));
            }
            lines.push(line);
            writer.beat()
        };
        match combined {
            Some(Ok(all)) => all.read(&manifest.path, manifests.pairs[place.shard].id, hold)?,
            Some(Err(error)) => return Err(error.clone()),
            None => nemo::read_lines(&manifest.path, hold)?,
        }
        let names = [&*place.input(&self.sources).name, &manifest.name];
        nemo::write_index(tar, &lines, names, &manifests.filter, writer)
    }
}

impl CombinedManifest {
    fn read(&self, manifests: &Manifests, writer: &IndexWriter<'_>) -> Result<LinesByTar> {
        /// Of shard ids that no tar has. They are only kept for the error.
        const MOST_UNKNOWN_IDS: usize = 1 << 20;
        let path = &manifests.files[0].path;
        let only_id = (manifests.pairs.len() == 1).then(|| manifests.pairs[0].id);
        let tar_ids: BTreeSet<_> = manifests.pairs.iter().map(|pair| pair.id).collect();
        let mut listed_ids = BTreeSet::new();
        if manifests.filter.skip_missing_manifest_entries {
            // A filter may have left a tar with no lines at all.
            listed_ids.clone_from(&tar_ids);
        }
        let mut lines = LinesByTar::new(writer.spool());
        nemo::read_lines(path, |line| {
            let problem = "there is no whole number under \"shard_id\", which one manifest for \
                           several tars needs; add it, or give a manifest for each tar";
            let id =
                line.shard_id.or(only_id).ok_or_else(|| bad_line(path, line.number, problem))?;
            if listed_ids.len() < MOST_UNKNOWN_IDS || tar_ids.contains(&id) {
                listed_ids.insert(id);
            }
            if self.wanted_ids.contains(&id) {
                lines.add(path, id, &line)?;
            }
            writer.beat()
        })?;
        lines.flush()?;
        let names = manifests.written.each_ref().map(String::as_str);
        nemo::check_same_ids(&tar_ids, &listed_ids, names)?;
        Ok(lines)
    }
}
