//! `--max-bad-records`: counting the records that are skipped, and naming them.
//!
//! Each chunk's journal entry notes its own. So the count and the names cover all ranks and all
//! launches, and a chunk that is done twice counts once.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::job::Job;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};
use crate::prepare::input::LineCounter;
use crate::prepare::output::{ChunkIndex, Documents, MOST_NAMED, WorkDir};

/// Lets one rank stop as soon as it alone has seen too many.
pub struct BadRecordLimit {
    most: u64,
    seen: AtomicU64,
}

impl BadRecordLimit {
    pub fn new(job: &Job, done: &ChunkIndex) -> Self {
        Self { most: job.max_bad_records, seen: done.oddities().bad_records.into() }
    }

    /// Counts one.
    pub fn allows_another(&self) -> bool {
        self.seen.fetch_add(1, Relaxed) < self.most
    }

    pub fn advice(&self) -> String {
        match self.most {
            0 => "correct or remove it and run again, or let --max-bad-records skip it".to_owned(),
            most => format!(
                "that makes more bad records than --max-bad-records {most} allows; correct or \
                 remove them and run again, or raise it"
            ),
        }
    }
}

/// The bad records that a group of ranks has found so far.
pub struct BadRecords<'a> {
    pub job: &'a Job,
    pub chunks: &'a ChunkIndex,
    pub work_dir: &'a WorkDir,
    pub heartbeat: &'a Heartbeat,
}

impl BadRecords<'_> {
    pub fn check_count(&self) -> Result<()> {
        let count = self.chunks.oddities().bad_records;
        let most = self.job.max_bad_records;
        if count <= most {
            return Ok(());
        }
        let first = self.first_few(1)?.concat();
        let problem = format!(
            "{first}; bad records so far: {count}, which is more than --max-bad-records {most} \
             allows; correct or remove them and run again, or raise it"
        );
        Err(Error::new(ErrorKind::File, problem))
    }

    pub fn warn(&self) -> Result<()> {
        let named = self.first_few(MOST_NAMED)?;
        for record in &named {
            log::warn!("skipped {record}");
        }
        let unnamed = self.chunks.oddities().bad_records - named.len() as u64;
        if unnamed > 0 {
            log::warn!("skipped {unnamed} more bad records");
        }
        Ok(())
    }

    /// The file, line and problem of the first `most`, in the order of the input.
    fn first_few(&self, most: usize) -> Result<Vec<String>> {
        let splits = self.job.splits();
        let place_of: HashMap<_, _> = splits.iter().map(|split| split.key).zip(0..).collect();
        let mut chunks: Vec<_> =
            self.chunks.all().filter(|chunk| chunk.counts.oddities.bad_records > 0).collect();
        chunks.sort_by_key(|chunk| (place_of[&chunk.info.split], chunk.info.nth));

        let mut named = Vec::new();
        let mut counters = HashMap::new();
        let mut documents = Documents::default();
        for chunk in chunks {
            let place: usize = place_of[&chunk.info.split];
            let path = &splits[place].input.path;
            if !counters.contains_key(path) {
                // The earlier file is done with, and may hold a large window of zstd.
                counters.clear();
            }
            let counter = counters.entry(path).or_insert_with(|| LineCounter::new(path));
            self.work_dir.read(chunk, &mut documents)?;
            for record in &documents.notes.first_bad_records {
                let place = counter.describe(record.position, self.heartbeat)?;
                named.push(format!("{place}: {}", record.problem));
                if named.len() == most {
                    return Ok(named);
                }
            }
        }
        Ok(named)
    }
}
