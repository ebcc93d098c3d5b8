//! A stand-in for a real model: it predicts each token by how often it has been a target.

use pretrain_loader::{Batch, IGNORE_LABEL, Row};

pub const VOCAB_SIZE: u64 = 1 << 17;

pub struct Model {
    counts: Vec<i64>,
    total: i64,
}

impl Model {
    pub fn new() -> Self {
        Self { counts: vec![1; VOCAB_SIZE as usize], total: VOCAB_SIZE as i64 }
    }

    pub fn empty_update() -> Vec<i64> {
        vec![0; VOCAB_SIZE as usize]
    }

    pub fn accumulate(update: &mut [i64], batch: &Batch) {
        for row in batch.rows() {
            for target in targets(&row) {
                update[target] += 1;
            }
        }
    }

    pub fn apply(&mut self, update: &[i64]) {
        for (count, more) in self.counts.iter_mut().zip(update) {
            *count += more;
        }
        self.total += update.iter().sum::<i64>();
    }

    pub fn summed_loss(&self, row: &Row<'_>) -> f64 {
        targets(row).map(|target| -(self.counts[target] as f64 / self.total as f64).ln()).sum()
    }
}

fn targets(row: &Row<'_>) -> impl Iterator<Item = usize> {
    row.labels.iter().filter(|&&label| label != IGNORE_LABEL).map(|&label| label as usize)
}
