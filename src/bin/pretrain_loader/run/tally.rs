//! What one rank has trained on in this launch.

use std::sync::Once;
use std::time::Duration;

use pretrain_loader::{Batch, Row};
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Tally {
    pub steps: u64,
    /// What those took, without validating and saving.
    pub time: Duration,
    targets: u64,
    pub truncated: Truncated,
    /// With a manifest, what stands in for the tokens and the loss.
    pub records: Option<Records>,
}

impl Tally {
    pub fn new(has_records: bool) -> Self {
        Self { records: has_records.then(Records::default), ..Self::default() }
    }

    /// What is summed over the ranks is counted only by the one that `speaks_for_replica`.
    pub fn add(&mut self, batch: &Batch, speaks_for_replica: bool) {
        self.targets += batch.targets();
        if speaks_for_replica {
            batch.rows().for_each(|row| self.truncated.add(&row));
            self.records.iter_mut().for_each(|records| records.add(batch));
        }
    }

    pub fn has_records(&self) -> bool {
        self.records.is_some()
    }

    pub fn tokens_per_s(&self) -> f64 {
        if self.steps > 0 { self.targets as f64 / self.time.as_secs_f64() } else { 0.0 }
    }
}

/// What the `documents` packing cut off the rows that were trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Truncated {
    pub truncated_documents: u64,
    pub truncated_tokens: u64,
}

impl Truncated {
    fn add(&mut self, row: &Row<'_>) {
        static WARNED: Once = Once::new();
        if row.truncated > 0 && row.targets == 0 {
            WARNED.call_once(|| {
                log::warn!("a document was cut before its first target; raise --seq-length")
            });
        }
        self.truncated_documents += u64::from(row.truncated > 0);
        self.truncated_tokens += row.truncated;
    }

    pub fn plus(self, more: Self) -> Self {
        Self {
            truncated_documents: self.truncated_documents + more.truncated_documents,
            truncated_tokens: self.truncated_tokens + more.truncated_tokens,
        }
    }
}

/// The records that were trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Records {
    pub records: u64,
    pub record_bytes: u64,
}

impl Records {
    fn add(&mut self, batch: &Batch) {
        for record in batch.rows().filter_map(|row| row.record) {
            *self = self.plus(Self { records: 1, record_bytes: record.bytes.len() as u64 });
        }
    }

    pub fn plus(self, more: Self) -> Self {
        Self {
            records: self.records + more.records,
            record_bytes: self.record_bytes + more.record_bytes,
        }
    }
}
