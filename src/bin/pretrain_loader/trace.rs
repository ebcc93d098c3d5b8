//! `--trace DIR`: a line of JSON for each micro-batch that a rank is handed.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use pretrain_loader::comm::Comm;
use pretrain_loader::{Batch, Loader, Record, Result, Row, RowKind};
use serde::Serialize;

use crate::errors::file_error;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Train,
    Valid,
}

#[derive(Serialize)]
pub struct Line<'a> {
    phase: Phase,
    step: u64,
    global_targets: u64,
    slots: Vec<Option<u64>>,
    sources: Vec<Option<&'a str>>,
    samples: Vec<Option<u64>>,
    #[serde(flatten)]
    rows: Rows<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    position_ids: Option<Vec<&'a [i64]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cu_seqlens: Option<&'a [i32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_seqlen: Option<i32>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Rows<'a> {
    Tokens { tokens: Vec<&'a [i64]>, labels: Vec<&'a [i64]> },
    Records { records: Vec<Option<TracedRecord<'a>>> },
}

#[derive(Serialize)]
struct TracedRecord<'a> {
    member: &'a str,
    size: usize,
    entry: Option<serde_json::Value>,
}

impl<'a> TracedRecord<'a> {
    fn of(record: Record<'a>) -> Self {
        let entry = serde_json::from_str(record.entry).ok();
        Self { member: record.member, size: record.bytes.len(), entry }
    }
}

impl<'a> Rows<'a> {
    fn of(batch: &'a Batch) -> Self {
        match batch.row_kind() {
            RowKind::Records => Self::Records {
                records: batch.rows().map(|row| row.record.map(TracedRecord::of)).collect(),
            },
            _ => Self::Tokens {
                tokens: model_rows(batch).iter().map(|row| row.tokens).collect(),
                labels: model_rows(batch).iter().map(|row| row.labels).collect(),
            },
        }
    }
}

/// The rows as a model gets them.
fn model_rows(batch: &Batch) -> Vec<Row<'_>> {
    batch.joined_row().map_or_else(|| batch.rows().collect(), |row| vec![row])
}

impl<'a> Line<'a> {
    /// `sources` are the names of the phase's sources.
    pub fn new(phase: Phase, batch: &'a Batch, sources: &'a [String]) -> Self {
        let samples = || batch.rows().map(|row| row.sample);
        Self {
            phase,
            step: batch.step(),
            global_targets: batch.global_targets(),
            slots: samples().map(|sample| Some(sample?.slot)).collect(),
            sources: samples().map(|sample| Some(sources[sample?.source].as_str())).collect(),
            samples: samples().map(|sample| Some(sample?.number)).collect(),
            rows: Rows::of(batch),
            position_ids: model_rows(batch).iter().map(|row| row.position_ids).collect(),
            cu_seqlens: batch.cu_seqlens(),
            max_seqlen: batch.max_seqlen(),
        }
    }
}

pub struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
    /// By phase.
    sources: [Vec<String>; 2],
}

impl Trace {
    pub fn create(folder: &Path, loader: &Loader, comm: &dyn Comm) -> Result<Self> {
        let path_of = |rank: usize| folder.join(format!("rank-{rank}.jsonl"));
        let path = path_of(comm.rank());
        // Whatever is there goes first, since opening a FIFO would block.
        let _ = fs::remove_file(&path);
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path));
        let file = file.map_err(|cause| file_error("create the trace", &path, &cause))?;
        if comm.rank() == 0 {
            // Files from an earlier launch on more ranks would pass for part of this one.
            let _ = (comm.size()..).try_for_each(|rank| fs::remove_file(path_of(rank)));
        }
        let sources = [
            loader.sources().map(Into::into).collect(),
            loader.validation_sources().map(Into::into).collect(),
        ];
        Ok(Self { path, file: BufWriter::with_capacity(1 << 16, file), sources })
    }

    pub fn record(&mut self, phase: Phase, batch: &Batch) -> Result<()> {
        self.write(phase, batch).map_err(|cause| file_error("write the trace", &self.path, &cause))
    }

    fn write(&mut self, phase: Phase, batch: &Batch) -> io::Result<()> {
        let line = Line::new(phase, batch, &self.sources[phase as usize]);
        serde_json::to_writer(&mut self.file, &line)?;
        self.file.write_all(b"\n")?;
        if batch.ends_step() { self.file.flush() } else { Ok(()) }
    }
}
