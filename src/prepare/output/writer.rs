//! Copying the tokenized chunks into the output's files. Each chunk's place in every file follows
//! from the counts of those before it, so all threads of all ranks write at once.

use std::collections::HashMap;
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
use crate::storage::disk::OpenFile;

/// A thread syncs after this many, so that no sync takes long and the disk works all along.
const CHUNKS_BETWEEN_SYNCS: usize = 16;

pub struct OutputWriter {
    format: OutputFormat,
    dtype: Dtype,
    chunks: Vec<PlacedChunk>,
    pub all: Counts,
}

struct PlacedChunk {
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
            chunks.push(PlacedChunk { stored, before: all });
            all += stored.counts;
        }
        Self { format, dtype, chunks, all }
    }

    /// For one rank. The files get their full size now, so that no host's write extends them.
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

    /// Copies this rank's share of the chunks, and counts their documents' lengths. It uses the
    /// threads of the current pool.
    pub fn copy_share(
        &self,
        group: FolderGroup,
        work_dir: &WorkDir,
        heartbeat: &Heartbeat,
    ) -> Result<LengthCounts> {
        let lengths = Mutex::default();
        let cut = |place| self.chunks.len() * place / group.size;
        let own = &self.chunks[cut(group.place)..cut(group.place + 1)];
        let copy = |buffer: &mut Documents, chunks| {
            self.copy(chunks, buffer, &lengths, work_dir, heartbeat)
        };
        own.par_chunks(CHUNKS_BETWEEN_SYNCS).try_for_each_init(Documents::default, copy)?;
        Ok(std::mem::take(&mut lock(&lengths)))
    }

    fn copy(
        &self,
        chunks: &[PlacedChunk],
        buffer: &mut Documents,
        lengths: &Mutex<LengthCounts>,
        work_dir: &WorkDir,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let failed = |cause| work_dir.cannot_write(&cause);
        let mut files = HashMap::new();
        for &suffix in self.format.suffixes() {
            let file = OpenFile::for_writing(&work_dir.temporary_file(suffix)).map_err(failed)?;
            files.insert(suffix, file);
        }
        let write = |suffix: &str, offset, bytes: &[u8]| files[suffix].write_at(offset, bytes);
        for chunk in chunks {
            work_dir.read(&chunk.stored, buffer)?;
            self.format
                .write(buffer, self.dtype, chunk.before, self.all, &write)
                .map_err(failed)?;
            let mut counts = lock(lengths);
            buffer.lengths().for_each(|length| counts.add(length));
            drop(counts);
            heartbeat.advance(buffer.tokens.len() as u64)?;
        }
        files.values().try_for_each(OpenFile::sync).map_err(failed)
    }
}

fn create(blank: &BlankFile, work_dir: &WorkDir) -> io::Result<()> {
    let file = OpenFile::create_new(&work_dir.temporary_file(blank.suffix))?;
    file.set_size(blank.len)?;
    file.write_at(0, &blank.header)?;
    file.sync()
}
