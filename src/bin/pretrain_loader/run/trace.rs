//! `--trace DIR`: a line of JSON for each micro-batch that a rank is handed.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use pretrain_loader::comm::Comm;
use pretrain_loader::{Batch, Error, Result};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Train,
    Valid,
}

#[derive(Serialize)]
struct Line<'a> {
    phase: Phase,
    step: u64,
    global_targets: u64,
    samples: Vec<Option<u64>>,
    tokens: Vec<&'a [i64]>,
    labels: Vec<&'a [i64]>,
}

pub struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Trace {
    pub fn create(folder: &Path, comm: &dyn Comm) -> Result<Self> {
        let path_of = |rank: usize| folder.join(format!("rank-{rank}.jsonl"));
        let path = path_of(comm.rank());
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path));
        let file = file.map_err(|cause| Error::io("create the trace", &path, &cause))?;
        if comm.rank() == 0 {
            // Files from an earlier launch on more ranks would pass for part of this one.
            let _ = (comm.size()..).try_for_each(|rank| fs::remove_file(path_of(rank)));
        }
        Ok(Self { path, file: BufWriter::with_capacity(1 << 16, file) })
    }

    pub fn record(&mut self, phase: Phase, batch: &Batch) -> Result<()> {
        self.write(phase, batch).map_err(|cause| Error::io("write the trace", &self.path, &cause))
    }

    fn write(&mut self, phase: Phase, batch: &Batch) -> io::Result<()> {
        let line = Line {
            phase,
            step: batch.step(),
            global_targets: batch.global_targets(),
            samples: batch.rows().map(|row| row.sample).collect(),
            tokens: batch.rows().map(|row| row.tokens).collect(),
            labels: batch.rows().map(|row| row.labels).collect(),
        };
        serde_json::to_writer(&mut self.file, &line)?;
        self.file.write_all(b"\n")?;
        if batch.ends_step() { self.file.flush() } else { Ok(()) }
    }
}
