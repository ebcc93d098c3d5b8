//! Finishing the output's files, once all chunks are done. Each chunk's place in every file follows
//! from the counts of those before it, so all threads of all ranks write at once.

use std::io;
use std::sync::Mutex;

use rayon::prelude::*;

use super::documents::{Counts, Documents};
use super::format::{BlankFile, OutputFormat};
use super::journal::StoredChunk;
use super::work_dir::WorkDir;
use crate::base::Result;
use crate::base::progress::Heartbeat;
use crate::base::threads::lock;
use crate::base::tokens::Dtype;
use crate::comm::FolderGroup;
use crate::prepare::provenance::{self, Provenance};
use crate::prepare::statistics::LengthCounts;
use crate::storage::disk::SharedFile;

/// So that no sync of the index takes long.
const CHUNKS_BETWEEN_SYNCS: usize = 1024;

pub struct OutputWriter {
    format: OutputFormat,
    dtype: Dtype,
    chunks: Vec<ChunkInOutput>,
    pub all: Counts,
}

struct ChunkInOutput {
    stored: StoredChunk,
    /// What all earlier chunks hold.
    before: Counts,
}

impl OutputWriter {
    /// `in_order` has every chunk of the output.
    pub fn new(format: OutputFormat, dtype: Dtype, in_order: Vec<StoredChunk>) -> Self {
        let mut all = Counts::default();
        let mut chunks = Vec::new();
        for stored in in_order {
            chunks.push(ChunkInOutput { stored, before: all });
            all += stored.counts;
        }
        Self { format, dtype, chunks, all }
    }

    /// For one rank. The files get their full size now, so that no two hosts extend them at once.
    pub fn create_files(&self, provenance: &Provenance, work_dir: &WorkDir) -> Result<()> {
        for file in self.format.blank_files(provenance, self.all) {
            create(&file, work_dir).map_err(|cause| work_dir.cannot_write(&cause))?;
        }
        Ok(())
    }

    /// For one rank, once the lengths have been counted.
    pub fn create_provenance(provenance: &Provenance, work_dir: &WorkDir) -> Result<()> {
        let json = serde_json::to_string_pretty(provenance).expect("plain data") + "\n";
        let file = BlankFile::of_text(provenance::SUFFIX, json);
        create(&file, work_dir).map_err(|cause| work_dir.cannot_write(&cause))
    }

    /// Writes this rank's share of the chunks, and counts their documents' lengths. It uses the
    /// threads of the current pool.
    pub fn write_share(
        &self,
        group: FolderGroup,
        work_dir: &WorkDir,
        heartbeat: &Heartbeat,
    ) -> Result<LengthCounts> {
        let failed = |cause| work_dir.cannot_write(&cause);
        let token_files = work_dir.open_token_files(self.dtype)?;
        let index = SharedFile::for_writing(&work_dir.temporary_file(self.format.index_suffix()));
        let index = index.map_err(failed)?;
        let lengths = Mutex::<LengthCounts>::default();

        let write = |documents: &mut Documents, chunk: &ChunkInOutput| {
            let ChunkInOutput { stored, before } = chunk;
            work_dir.read_and_place(stored, before.tokens, &token_files, documents)?;
            let indexed = self.format.write_index(documents, self.dtype, *before, self.all, &index);
            indexed.map_err(failed)?;
            let mut counts = lock(&lengths);
            documents.lengths().for_each(|length| counts.add(length));
            drop(counts);
            heartbeat.advance(stored.counts.tokens * self.dtype.width())
        };
        for chunks in self.share(group, work_dir).chunks(CHUNKS_BETWEEN_SYNCS) {
            chunks.par_iter().copied().try_for_each_init(Documents::default, write)?;
            index.sync().map_err(failed)?;
        }
        token_files.sync().map_err(failed)?;
        Ok(std::mem::take(&mut lock(&lengths)))
    }

    /// Those in this rank's own journal, which no other may write to, and an even share of those of
    /// earlier launches.
    fn share(&self, group: FolderGroup, work_dir: &WorkDir) -> Vec<&ChunkInOutput> {
        let own = self.chunks.iter().filter(|chunk| work_dir.is_of_this_rank(&chunk.stored));
        let earlier: Vec<_> = self
            .chunks
            .iter()
            .filter(|chunk| !work_dir.is_of_this_attempt(&chunk.stored))
            .collect();
        let cut = |place| earlier.len() * place / group.size;
        own.chain(earlier[cut(group.place)..cut(group.place + 1)].iter().copied()).collect()
    }
}

fn create(blank: &BlankFile, work_dir: &WorkDir) -> io::Result<()> {
    let file = work_dir.open_temporary_file(blank.suffix)?;
    file.set_size(blank.len)?;
    file.write_at(0, &blank.header)?;
    file.sync()
}
