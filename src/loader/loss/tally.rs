//! A sum of losses and its counts, in a form that ranks can add with an integer all-reduce.

use super::exact_sum::{DIGITS, ExactSum};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Of the losses that were finite.
    sum: ExactSum,
    /// How many were not.
    not_finite: u64,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// What the sum is divided by.
    pub weight: u64,
    pub targets: u64,
    pub samples: u64,
    pub truncated_documents: u64,
    pub dropped_documents: u64,
}

impl Tally {
    /// The length of [`to_words`](Self::to_words).
    pub const WORDS: usize = DIGITS + 6;

    pub fn add(&mut self, loss: f64, counts: Counts) {
        if loss.is_finite() {
            self.sum.add(loss);
        } else {
            self.not_finite += 1;
        }
        self.counts.weight += counts.weight;
        self.counts.targets += counts.targets;
        self.counts.samples += counts.samples;
        self.counts.truncated_documents += counts.truncated_documents;
        self.counts.dropped_documents += counts.dropped_documents;
    }

    pub fn mean(&self) -> f64 {
        if self.not_finite > 0 {
            return f64::NAN;
        }
        self.sum.to_f64() / self.counts.weight as f64
    }

    /// Adding these place by place adds the tallies.
    pub fn to_words(&self) -> impl Iterator<Item = i64> {
        let Counts { weight, targets, samples, truncated_documents, dropped_documents } =
            self.counts;
        let counts =
            [weight, targets, samples, truncated_documents, dropped_documents, self.not_finite];
        self.sum.digits().into_iter().chain(counts.map(|count| count as i64))
    }

    pub fn from_words(words: &[i64]) -> Self {
        let sum = ExactSum::from_digits(std::array::from_fn(|place| words[place]));
        let [weight, targets, samples, truncated_documents, dropped_documents, not_finite] =
            std::array::from_fn(|place| words[DIGITS + place] as u64);
        Self {
            sum,
            not_finite,
            counts: Counts { weight, targets, samples, truncated_documents, dropped_documents },
        }
    }
}
