//! Counting what a rank is handed, and how long it waits.

use std::time::{Duration, Instant};

use crate::loader::BatchInfo;

/// What one rank has been handed, and how long it waited.
///
/// The caller keeps it apart from the session, so that it can be read while the session waits, and
/// pays only for the counts that it asks for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The time spent waiting, from [`count_wait`](Self::count_wait).
    pub wait: Duration,
    /// The time from the start of the first wait to the end of the last.
    pub elapsed: Duration,

    /// The micro-batches, from [`count_batch`](Self::count_batch).
    pub micro_batches: u64,
    /// The steps whose last micro-batch was among them.
    pub steps: u64,
    /// Their inputs, padding included.
    pub tokens: u64,
    /// Their labels that count. A record is one target.
    pub targets: u64,
    /// When the wait for the first of them ended.
    pub first_batch_at: Option<Instant>,

    /// The rows that held no sample, from [`count_rows`](Self::count_rows).
    pub padding_rows: u64,
    /// The inputs that were padding, in those rows and in others.
    pub padding_tokens: u64,
    /// The documents that were cut short.
    pub truncated_documents: u64,
    /// Those among them that were left with no target.
    pub truncated_before_targets: u64,
    /// The tokens that were cut off.
    pub truncated_tokens: u64,
    /// The documents that were dropped for their length, or for that of another in their group.
    /// Their rows count as padding.
    pub dropped_documents: u64,
    /// The tokens of excluded documents, among each row's `seq_length + 1`.
    pub excluded_tokens: u64,
    /// The rows that held a record.
    pub records: u64,
    /// The size of those records' members.
    pub record_bytes: u64,

    /// By source. It ends at the last that has given any.
    samples: Vec<u64>,
    /// Likewise.
    repetitive_rows: Vec<u64>,
    first_asked: Option<Instant>,
}

impl Stats {
    /// Counts a wait that began at `asked` and ends now.
    pub fn count_wait(&mut self, asked: Instant) {
        let now = Instant::now();
        self.wait += now - asked;
        self.elapsed = now - *self.first_asked.get_or_insert(asked);
    }

    /// Counts a micro-batch as a whole, after the wait for it.
    pub fn count_batch(&mut self, batch: &BatchInfo) {
        if self.micro_batches == 0 {
            self.first_batch_at = self.first_asked.map(|asked| asked + self.elapsed);
        }
        self.micro_batches += 1;
        self.steps += u64::from(batch.ends_step());
        self.tokens += batch.tokens();
        self.targets += batch.targets();
    }

    /// Counts what each row of a micro-batch holds.
    pub fn count_rows(&mut self, batch: &BatchInfo) {
        self.padding_tokens += batch.tokens();
        for row in batch.rows() {
            self.padding_tokens -= row.length as u64;
            let Some(sample) = row.sample else {
                self.padding_rows += 1;
                self.dropped_documents += u64::from(row.dropped.is_some());
                continue;
            };
            count_one(&mut self.samples, sample.source);
            if row.is_repetitive {
                count_one(&mut self.repetitive_rows, sample.source);
            }
            self.excluded_tokens += row.excluded as u64;
            if row.truncated > 0 {
                self.truncated_documents += 1;
                self.truncated_before_targets +=
                    u64::from(row.targets == 0 && row.excluded == 0 && !row.is_repetitive);
                self.truncated_tokens += row.truncated;
            }
            if let Some(record) = row.record {
                self.records += 1;
                self.record_bytes += record.bytes.len() as u64;
            }
        }
    }

    /// The rows that held a sample of this [`source`](crate::SampleId::source).
    pub fn samples_of(&self, source: usize) -> u64 {
        self.samples.get(source).copied().unwrap_or(0)
    }

    /// Those of them whose targets `mask_repeats` took.
    pub fn repetitive_rows_of(&self, source: usize) -> u64 {
        self.repetitive_rows.get(source).copied().unwrap_or(0)
    }
}

fn count_one(by_source: &mut Vec<u64>, source: usize) {
    if by_source.len() <= source {
        by_source.resize(source + 1, 0);
    }
    by_source[source] += 1;
}
