//! Counting what a rank is handed.

use std::collections::BTreeMap;
use std::time::Instant;

use pretrain_loader::Batch;
use serde::Serialize;

/// The fields of `Stats` in `_loader.py`.
#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    stats: &'a Stats,
    samples: BTreeMap<&'a str, u64>,
    leftover_samples: u64,
}

#[derive(Default, Serialize)]
pub struct Stats {
    steps: u64,
    micro_batches: u64,
    tokens: u64,
    targets: u64,
    padding_rows: u64,
    truncated_documents: u64,
    truncated_tokens: u64,
    wait_s: f64,
    elapsed_s: f64,
    #[serde(skip)]
    samples_by_source: Vec<u64>,
    #[serde(skip)]
    first_asked: Option<Instant>,
}

impl Stats {
    pub fn new(sources: usize) -> Self {
        Self { samples_by_source: vec![0; sources], ..Self::default() }
    }

    pub fn count(&mut self, batch: &Batch) {
        self.micro_batches += 1;
        self.steps += u64::from(batch.ends_step());
        for row in batch.bare_rows() {
            self.tokens += batch.seq_length() as u64;
            self.targets += row.targets as u64;
            self.truncated_documents += u64::from(row.truncated > 0);
            self.truncated_tokens += row.truncated;
            match row.sample {
                Some(sample) => self.samples_by_source[sample.source] += 1,
                None => self.padding_rows += 1,
            }
        }
    }

    pub fn count_wait(&mut self, asked: Instant) {
        let now = Instant::now();
        self.wait_s += (now - asked).as_secs_f64();
        self.elapsed_s = (now - *self.first_asked.get_or_insert(asked)).as_secs_f64();
    }

    pub fn report<'a>(&'a self, sources: &'a [String], leftover_samples: u64) -> Report<'a> {
        let samples = sources.iter().map(String::as_str).zip(self.samples_by_source.clone());
        Report { stats: self, samples: samples.collect(), leftover_samples }
    }
}
