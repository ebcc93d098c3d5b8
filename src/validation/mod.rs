//! The validation loss: (the sum over all ranks) / (the targets over all ranks), exactly.

mod exact_sum;

use serde::Serialize;

use self::exact_sum::{DIGITS, ExactSum};
use crate::comm::{Comm, Reduce};
use crate::{Error, Result, Row};

/// This rank's part of a validation loss. [`Loader::loss_sum`](crate::Loader::loss_sum) makes one.
///
/// Nothing is rounded until the end, so equal row losses give the same bits on any number of ranks.
#[derive(Clone, Debug)]
pub struct LossSum {
    sum: ExactSum,
    targets: i64,
    samples: i64,
    non_finite_rows: i64,
    expected_targets: u64,
    speaks_for_replica: bool,
}

/// The outcome of one validation. It is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ValidationLoss {
    /// The mean over all targets. NaN if any row's loss was not finite.
    pub loss: f64,
    /// The number of targets.
    pub targets: u64,
    /// The number of samples, padding aside.
    pub samples: u64,
}

impl LossSum {
    pub(crate) fn new(expected_targets: u64, speaks_for_replica: bool) -> Self {
        let sum = ExactSum::ZERO;
        Self {
            sum,
            targets: 0,
            samples: 0,
            non_finite_rows: 0,
            expected_targets,
            speaks_for_replica,
        }
    }

    /// Adds a row, given the **sum** of the losses of its targets. A row with no targets weighs
    /// nothing, whatever `loss` is, and neither do the rows of a replica's other ranks.
    pub fn add(&mut self, row: &Row<'_>, loss: f64) {
        if row.targets == 0 || !self.speaks_for_replica {
            return;
        }
        self.targets += row.targets as i64;
        self.samples += 1;
        if loss.is_finite() {
            self.sum.add(loss);
        } else {
            self.non_finite_rows += 1;
        }
    }

    /// Every rank must call this, even one that had only padding. It is an error, on every rank, if
    /// the targets that were added are not as many as the validation data holds.
    pub fn reduce(self, comm: &dyn Comm) -> Result<ValidationLoss> {
        let mine = [&self.sum.digits()[..], &[self.targets, self.samples, self.non_finite_rows]];
        let all = comm.all_reduce(mine.concat(), Reduce::Sum)?;
        let sum = ExactSum::from_digits(std::array::from_fn(|place| all[place]));
        let [targets, samples, non_finite_rows] = std::array::from_fn(|n| all[DIGITS + n] as u64);

        let problem = match self.expected_targets {
            0 => "there are no validation targets on any rank; add --split or --valid-data-path"
                .to_owned(),
            expected if expected != targets => format!(
                "the ranks added {targets} validation targets, but there are {expected}; add each \
                 row of one validation exactly once"
            ),
            _ => {
                let sum = if non_finite_rows == 0 { sum.to_f64() } else { f64::NAN };
                return Ok(ValidationLoss { loss: sum / targets as f64, targets, samples });
            }
        };
        Err(Error::settings(problem).on_every_rank())
    }
}
