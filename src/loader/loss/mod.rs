//! The validation loss: (the sum over all ranks) / (the targets over all ranks), exactly.

mod exact_sum;

use std::collections::BTreeMap;

use serde::Serialize;

use self::exact_sum::{DIGITS, ExactSum};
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
}

#[derive(Clone, Debug)]
struct Tally {
    sum: ExactSum,
    counts: [i64; COUNTS],
}

/// The weight of the mean, targets, samples, truncated documents, and losses that were not finite.
const COUNTS: usize = 5;

impl LossSum {
    pub(crate) fn new(plan: Option<&Plan>, speaks_for_replica: bool) -> Self {
        let expected: Vec<_> = plan.into_iter().flat_map(Plan::samples_per_pass).collect();
        let tallies = vec![Tally { sum: ExactSum::ZERO, counts: [0; COUNTS] }; expected.len() + 1];
        Self { expected, tallies, speaks_for_replica }
    }

    /// Adds a row, given the **sum** of the losses of its targets. Add every row that is not
    /// padding. One with no targets weighs nothing, whatever `loss` is, and neither do padding or
    /// the rows of a replica's other ranks.
    pub fn add<T>(&mut self, row: &Row<'_, T>, loss: f64) {
        self.add_weighted(std::slice::from_ref(row), loss, row.targets);
    }

    /// Instead, for a loss that is taken per group: adds one group's `rows`, given its loss. The
    /// result is then the mean over groups. A group of padding weighs nothing.
    pub fn add_group<T>(&mut self, rows: &[Row<'_, T>], loss: f64) {
        self.add_weighted(rows, loss, 1);
    }

    fn add_weighted<T>(&mut self, rows: &[Row<'_, T>], loss: f64, weight: usize) {
        let Some(sample) =
            rows.first().and_then(|row| row.sample).filter(|_| self.speaks_for_replica)
        else {
            return;
        };
        let loss = if weight == 0 { 0.0 } else { loss };
        let targets = rows.iter().map(|row| row.targets).sum();
        let truncated = rows.iter().filter(|row| row.truncated > 0).count();
        let counts = [weight, targets, rows.len(), truncated, (!loss.is_finite()).into()];
        // A row from elsewhere, which has no source here, is caught by the total.
        let total = self.expected.len();
        for tally in Some(sample.source).filter(|&source| source < total).into_iter().chain([total])
        {
            let tally = &mut self.tallies[tally];
            tally.sum.add(if loss.is_finite() { loss } else { 0.0 });
            tally.counts.iter_mut().zip(counts).for_each(|(count, more)| *count += more as i64);
        }
    }

    /// Every rank must call this, even one that had only padding. It is an error, on every rank, if
    /// the rows that were added are not as many as the validation data holds, or have no targets.
    pub fn reduce(self, comm: &dyn Comm) -> Result<ValidationLoss> {
        let mine = self.tallies.iter().flat_map(|it| it.sum.digits().into_iter().chain(it.counts));
        let all = comm.all_reduce(mine.collect(), Reduce::Sum)?;
        let mut losses: Vec<_> = all.chunks(DIGITS + COUNTS).map(loss_of).collect();
        let total = losses.pop().expect("the total is last");

        let samples: u64 = self.expected.iter().map(|(_, samples)| samples).sum();
        let is_complete = self.expected.iter().zip(&losses).all(|(it, loss)| it.1 == loss.samples);
        let problem = if samples != total.samples || !is_complete {
            format!(
                "the ranks added {} validation rows, but there are {samples}; add each row of one \
                 validation exactly once, even a row with no targets",
                total.samples
            )
        } else if total.targets == 0 {
            "there are no validation targets on any rank; check --split or --valid-data-path, \
             that the documents are longer than one token, and that --seq-length reaches past any \
             masked prompt"
                .to_owned()
        } else {
            let sources = self.expected.into_iter().map(|(name, _)| name).zip(losses).collect();
            return Ok(ValidationLoss { total, sources });
        };
        Err(Error::settings(problem).on_every_rank())
    }
}

/// From a tally's numbers, summed over the ranks.
fn loss_of(numbers: &[i64]) -> Loss {
    let sum = ExactSum::from_digits(std::array::from_fn(|place| numbers[place]));
    let [weight, targets, samples, truncated_documents, not_finite] =
        std::array::from_fn(|n| numbers[DIGITS + n] as u64);
    let sum = if not_finite == 0 { sum.to_f64() } else { f64::NAN };
    Loss { loss: sum / weight as f64, targets, samples, truncated_documents }
}
