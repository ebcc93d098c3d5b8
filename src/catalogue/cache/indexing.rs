//! Going through a file that has no index to use in place, to write its listing.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, PathBuf};
use std::sync::{Arc, OnceLock};

use tempfile::NamedTempFile;

use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::catalogue::cache;
use crate::catalogue::inputs::{Manifests, SourceInputs};
use crate::catalogue::survey::Place;
use crate::comm::Heartbeat;
use crate::format::listing::{self, Contents, IndexWriter};
use crate::format::nemo::{self, Line};
use crate::format::{self, Recognised};
use crate::storage::{Blob, PinnedFile, ReadAt};

/// The name of the listing of a source's `nth` shard, which is `file`.
pub fn file_name(
    source: &SourceInputs,
    nth: usize,
    file: &Blob,
    sidecar: Option<PathBuf>,
) -> Result<String> {
    let state_of = |file: &Blob| -> Result<_> {
        let path =
            path::absolute(&file.path).map_err(|cause| Error::io("find", &file.path, &cause))?;
        let date = (file.metadata.mtime(), file.metadata.mtime_nsec());
        Ok((path.display().to_string(), file.len(), date, PinnedFile::new(file, 0)?.sample_hash))
    };
    let sidecar = sidecar.map(|path| state_of(&Blob::open(&path)?)).transpose()?;
    // One manifest is checked against the whole set of tars, so another set must be checked anew.
    let ids = source
        .manifests
        .as_ref()
        .map(|it| (it.of_tars[nth].0, (it.files.len() == 1).then_some(it.ids_hash)));
    Ok(cache::file_name(&(listing::VERSION, state_of(file)?, sidecar, &source.hints, ids), "index"))
}

type LinesById = HashMap<u64, Vec<Line>>;

/// Writes one rank's share of the listings.
pub struct Indexer {
    sources: Arc<[SourceInputs]>,
    /// For each source with one manifest for all its tars: the ids in this rank's share, and their
    /// lines once they have been read.
    combined: HashMap<usize, (BTreeSet<u64>, OnceLock<Result<LinesById>>)>,
}

impl Indexer {
    pub fn new(sources: &Arc<[SourceInputs]>, share: impl Iterator<Item = Place>) -> Self {
        let mut combined = HashMap::<_, (BTreeSet<_>, _)>::new();
        for (source, nth) in share {
            if let Some(manifests) =
                sources[source].manifests.as_ref().filter(|it| it.files.len() == 1)
            {
                combined.entry(source).or_default().0.insert(manifests.of_tars[nth].0);
            }
        }
        Self { sources: Arc::clone(sources), combined }
    }

    pub fn write(
        &self,
        (number, nth): Place,
        output: &mut NamedTempFile,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let (source, path) = (&self.sources[number], output.path().to_owned());
        let (mut output, beat) = (BufWriter::with_capacity(1 << 16, output), || heartbeat.beat(0));
        let mut writer = IndexWriter::new(&path, &mut output, &beat);
        let file = Blob::open(&source.shards[nth].path)?;
        let contents = match &source.manifests {
            Some(manifests) => {
                self.list_records(manifests, (number, nth), &file, &mut writer).map_err(|error| {
                    manifests.files[manifests.of_tars[nth].1]
                        .blame(error)
                        .context(format!("source {}", source.name))
                })
            }
            None => match format::recognise(&file, &source.hints)? {
                Recognised::Unlisted { list, .. } => list(&file, &source.hints, &mut writer),
                Recognised::Header(_) => {
                    Err(file.error("changed, or differs from rank 0's; run again"))
                }
            },
        };
        writer.finish(contents.map_err(|error| source.shards[nth].blame(error))?)?;
        output.flush().map_err(|cause| Error::io("write", &path, &cause))
    }

    fn list_records(
        &self,
        manifests: &Manifests,
        (source, nth): Place,
        tar: &Blob,
        writer: &mut IndexWriter<'_>,
    ) -> Result<Contents> {
        let (id, manifest) = (manifests.of_tars[nth].0, &manifests.files[manifests.of_tars[nth].1]);
        let mut own = Vec::new();
        let lines = match self.combined.get(&source) {
            Some((share, lines)) => {
                let lines = lines.get_or_init(|| read_combined(manifests, share, writer));
                lines.as_ref().map_err(Clone::clone)?.get(&id).unwrap_or(&own)
            }
            None => {
                nemo::read_lines(&manifest.path, |line| writer.beat().map(|()| own.push(line)))?;
                &own
            }
        };
        nemo::list(tar, lines, [&self.sources[source].shards[nth].name, &manifest.name], writer)
    }
}

/// The lines of the tars in a `share`, from a manifest of all the tars.
fn read_combined(
    manifests: &Manifests,
    share: &BTreeSet<u64>,
    writer: &IndexWriter<'_>,
) -> Result<LinesById> {
    let (path, mut lines, mut listed) =
        (&manifests.files[0].path, LinesById::new(), BTreeSet::new());
    let only = (manifests.of_tars.len() == 1).then(|| manifests.of_tars[0].0);
    nemo::read_lines(path, |line| {
        let problem = "there is no whole number under \"shard_id\", which one manifest for several \
                       tars needs; add it, or give a manifest for each tar";
        let id = line.shard_id.or(only).ok_or_else(|| bad_line(path, line.number, problem))?;
        listed.insert(id);
        if share.contains(&id) {
            lines.entry(id).or_default().push(line);
        }
        writer.beat()
    })?;
    let tars = manifests.of_tars.iter().map(|&(id, _)| id).collect();
    nemo::check_same_ids(&tars, &listed, manifests.written.each_ref().map(String::as_str))?;
    Ok(lines)
}
