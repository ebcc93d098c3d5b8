//! The validation loss: (the sum over all ranks) / (the targets over all ranks), exactly.

mod exact_sum;
mod tally;

use std::collections::BTreeMap;

use serde::Serialize;

use self::tally::{Counts, Tally};
use super::batch::row::Row;
use crate::base::{Error, Result};
use crate::comm::{Comm, Reduce};
use crate::plan::Plan;

/// This rank's part of a validation loss. [`Loader::loss_sum`](crate::Loader::loss_sum) makes one.
///
/// Nothing is rounded until the end, so equal row losses give the same bits on any number of ranks.
#[derive(Clone, Debug)]
pub struct LossSum {
    /// Each source's name, and the samples that it has.
    expected: Vec<(String, u64)>,
    /// By source, and then their total.
    tallies: Vec<Tally>,
    speaks_for_replica: bool,
}

/// The outcome of one validation. It is the same on every rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ValidationLoss {
    /// Over all sources.
    #[serde(flatten)]
    pub total: Loss,
    /// By source.
    pub sources: BTreeMap<String, Loss>,
}

/// The loss over some samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The mean over all targets, or over all groups if those were added. NaN if any loss was not
    /// finite, and for a source with no targets.
    pub loss: f64,
    /// The number of targets.
    pub targets: u64,
    /// The number of samples, padding aside.
    pub samples: u64,
    /// How many of those are documents that were cut short.
    pub truncated_documents: u64,
    /// The samples that were left out besides, under `too_long = "drop"`.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped_documents: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl LossSum {
    pub(crate) fn new(plan: Option<&Plan>, speaks_for_replica: bool) -> Self {
        let expected: Vec<_> = plan.into_iter().flat_map(Plan::samples_per_pass).collect();
        let tallies = vec![Tally::default(); expected.len() + 1];
        Self { expected, tallies, speaks_for_replica }
    }

    /// Adds a row, given the **sum** of the losses of its targets. Add every row that has a
    /// `sample` or stands for a `dropped` one. One with no targets weighs nothing, whatever `loss`
    /// is, and neither do padding or the rows of a replica's other ranks.
    pub fn add<T>(&mut self, row: &Row<'_, T>, loss: f64) {
        self.add_weighted(std::slice::from_ref(row), loss, row.targets);
    }

    /// Instead, for a loss that is taken per group: adds one group's `rows`, given its loss. The
    /// result is then the mean over groups. A group weighs nothing if it is padding, or was cut or
    /// excluded down to no targets.
    pub fn add_group<T>(&mut self, rows: &[Row<'_, T>], loss: f64) {
        let is_lost = rows.iter().all(|row| row.targets == 0)
            && rows
                .iter()
                .any(|row| row.dropped.is_some() || row.truncated > 0 || row.excluded > 0);
        self.add_weighted(rows, loss, usize::from(!is_lost));
    }

    pub(crate) fn has_several_sources(&self) -> bool {
        self.expected.len() > 1
    }

    fn add_weighted<T>(&mut self, rows: &[Row<'_, T>], loss: f64, weight: usize) {
        let Some(sample) = rows.first().and_then(|row| row.sample.or(row.dropped)) else { return };
        if !self.speaks_for_replica {
            return;
        }
        let loss = if weight == 0 { 0.0 } else { loss };
        let counts = Counts {
            weight: weight as u64,
            targets: rows.iter().map(|row| row.targets as u64).sum(),
            samples: rows.iter().filter(|row| row.sample.is_some()).count() as u64,
            dropped_documents: rows.iter().filter(|row| row.dropped.is_some()).count() as u64,
            truncated_documents: rows.iter().filter(|row| row.truncated > 0).count() as u64,
        };
        let total = self.expected.len();
        self.tallies[total].add(loss, counts);
        // A row from elsewhere, which has no source here, is caught by the total.
        if sample.source < total {
            self.tallies[sample.source].add(loss, counts);
        }
    }

    /// Every rank must call this, even one that had only padding. It is an error, on every rank, if
    /// the rows that were added are not as many as the validation data holds, or have no targets.
    pub fn reduce(self, comm: &dyn Comm) -> Result<ValidationLoss> {
        let (total, by_source) = self.totals(comm)?;
        self.check(&total, &by_source).map_err(Error::on_every_rank)?;
        Ok(self.named(total, by_source))
    }

    /// Instead, for a validation that was cut short on purpose: the loss of the rows that were
    /// added, however few. With no targets it is NaN.
    pub fn reduce_partial(self, comm: &dyn Comm) -> Result<ValidationLoss> {
        let (total, by_source) = self.totals(comm)?;
        Ok(self.named(total, by_source))
    }

    fn totals(&self, comm: &dyn Comm) -> Result<(Loss, Vec<Loss>)> {
        let mine = self.tallies.iter().flat_map(Tally::to_words).collect();
        let all = comm.all_reduce(mine, Reduce::Sum)?;
        let tallies = all.chunks(Tally::WORDS).map(Tally::from_words);
        let mut by_source: Vec<_> = tallies.map(|tally| Loss::of(&tally)).collect();
        let total = by_source.pop().expect("the total is last");
        Ok((total, by_source))
    }

    fn named(self, total: Loss, by_source: Vec<Loss>) -> ValidationLoss {
        let names = self.expected.into_iter().map(|(name, _)| name);
        ValidationLoss { total, sources: names.zip(by_source).collect() }
    }

    fn check(&self, total: &Loss, by_source: &[Loss]) -> Result<()> {
        let expected = self.expected.iter().map(|&(_, samples)| samples);
        let samples: u64 = expected.clone().sum();
        let added = |loss: &Loss| loss.samples + loss.dropped_documents;
        if added(total) != samples || expected.ne(by_source.iter().map(added)) {
            return Err(Error::settings(format!(
                "the ranks added {} validation rows, but there are {samples}; add each row of one \
                 validation exactly once, even a row with no targets",
                added(total)
            )));
        }
        if total.targets == 0 {
            return Err(Error::settings(
                "there are no validation targets on any rank; check --split or --valid-data-path, \
                 that the documents are longer than one token, and that --seq-length reaches past \
                 any masked prompt",
            ));
        }
        Ok(())
    }
}

impl Loss {
    fn of(tally: &Tally) -> Self {
        let Counts { targets, samples, truncated_documents, dropped_documents, .. } = tally.counts;
        Self { loss: tally.mean(), targets, samples, truncated_documents, dropped_documents }
    }
}
