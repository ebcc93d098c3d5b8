//! The model that `run` trains: counts of the training targets, with add-one smoothing. It is tiny
//! so that its loss can be checked by hand, and real so that any wrong sample changes that loss.

use pretrain_loader::comm::{Comm, Reduce};
use pretrain_loader::{Batch, DataSummary, IGNORE_LABEL, Result, Row, RowKind};
use serde::{Deserialize, Serialize};

use crate::errors::bad_settings;

/// Far above any tokenizer's. The counts take 8 bytes an id, in memory and in an all-reduce.
const MOST_IDS: u64 = 1 << 26;

#[derive(Serialize, Deserialize)]
pub struct Unigram {
    pub vocab_size: u64,
    /// Over all replicas, as of the last `sync`. It ends at the greatest id seen.
    counts: Vec<u64>,
    /// This rank's since then.
    #[serde(skip)]
    unsynced: Vec<i64>,
}

impl Unigram {
    /// Carries on from the `saved` model, if there is one.
    pub fn new(saved: Option<Self>, vocab_size: Option<u64>, data: &DataSummary) -> Result<Self> {
        let mut shards = data.shards.iter().chain(&data.valid_shards);
        let default = if shards.all(|shard| shard.dtype.width() == 2) { 65_536 } else { 262_144 };
        let size = saved.as_ref().map(|saved| saved.vocab_size).or(vocab_size).unwrap_or(default);
        if let Some(given) = vocab_size.filter(|&given| given != size) {
            return Err(bad_settings(format!(
                "--vocab-size is {given}, but the checkpoint's model has {size}; use the saved \
                 size, or start afresh"
            )));
        }
        if size > MOST_IDS {
            return Err(bad_settings(format!(
                "--vocab-size is {size}; `run` counts every id, so it must be at most {MOST_IDS}"
            )));
        }
        let counts = saved.map(|saved| saved.counts).unwrap_or_default();
        Ok(Self { vocab_size: size, counts, unsynced: vec![0; size as usize] })
    }

    /// The loader has checked that the batch's tokens are in the vocabulary.
    pub fn learn(&mut self, batch: &Batch) {
        for row in batch.rows() {
            for target in targets(&row) {
                self.unsynced[target] += 1;
            }
        }
    }

    /// Every rank must call this. Brings in what all of them have learned.
    pub fn sync(&mut self, comm: &dyn Comm) -> Result<()> {
        let used = self.unsynced.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        let used = comm.all_reduce(vec![used as i64], Reduce::Max)?[0] as usize;
        let mine = self.unsynced[..used].iter_mut().map(std::mem::take).collect();
        self.counts.resize(used.max(self.counts.len()), 0);
        for (count, more) in self.counts.iter_mut().zip(comm.all_reduce(mine, Reduce::Sum)?) {
            *count += more as u64;
        }
        Ok(())
    }

    /// The function from a row to its summed loss, as of the last `sync`. Records have no loss, and
    /// NaN says so.
    pub fn row_loss(&self, row_kind: RowKind) -> impl Fn(&Row<'_>) -> f64 + use<> {
        let smoothed_total = (self.counts.iter().sum::<u64>() + self.vocab_size) as f64;
        let cost = |count: u64| -((count + 1) as f64 / smoothed_total).ln();
        let costs: Vec<_> = self.counts.iter().copied().map(cost).collect();
        let unseen = cost(0);
        move |row| {
            if row_kind == RowKind::Records {
                return f64::NAN;
            }
            targets(row).map(|target| costs.get(target).copied().unwrap_or(unseen)).sum()
        }
    }
}

fn targets(row: &Row<'_>) -> impl Iterator<Item = usize> {
    row.labels.iter().filter(|&&label| label != IGNORE_LABEL).map(|&label| label as usize)
}
