//! What the sequence length does to the documents, when each has a row of its own.

use serde::Serialize;

use super::plan::Preview;
use crate::base::Result;
use crate::order::{Key, Permutation, Purpose, TokenSpan};
use crate::plan::{LeftOut, Plan, Sample};
use crate::read::ReadGuard;
use crate::settings::{RowKind, TooLong};

/// Over all sources. Enough for three digits, and few enough to take a moment.
const MOST_EXAMINED: u64 = 200_000;
/// There each can take three requests.
const MOST_EXAMINED_IN_A_STORE: u64 = 5_000;

/// The training documents of one pass over each source, measured against `seq_length`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// That of the run's last step.
    pub seq_length: usize,
    /// How many there are.
    pub documents: u64,
    /// How many were looked at. If that is fewer, the figures below are estimates from them.
    pub examined: u64,
    /// Their tokens.
    pub tokens: u64,
    /// Those that are longer than a row.
    pub too_long_documents: u64,
    /// The tokens that truncating those cuts off.
    pub truncated_tokens: u64,
    /// The documents that this leaves with no target.
    pub truncated_before_targets: u64,
    /// Under `too_long = "drop"`, those that are too long and the others of their groups.
    pub dropped_documents: u64,
    /// The inputs that are padding, with one document a row.
    pub padding_tokens: u64,
}

impl Preview {
    /// What `seq_length` cuts off and pads. `None` unless the packing is `documents`, of tokens.
    pub fn fit(&self) -> Result<Option<Fit>> {
        let settings = &self.run.settings;
        if settings.row_kind() != RowKind::Tokens || !settings.packing.rules().has_row_per_document
        {
            return Ok(None);
        }
        let plan = &self.run.training;
        let (most, per_read) = if self.run.reader.has_objects {
            (MOST_EXAMINED_IN_A_STORE, 8)
        } else {
            (MOST_EXAMINED, 256)
        };
        let most = most.div_ceil(plan.samplers.len().max(1) as u64);
        let last_step = plan.steps.saturating_sub(1);
        let period = plan.period_of(last_step);
        let mut total = Fit { seq_length: plan.seq_length_at(last_step), ..Fit::default() };
        for (source, sampler) in plan.samplers.iter().enumerate() {
            let documents = sampler.source.stream.items();
            let choice = Permutation::new(documents, Key::new(0, Purpose::TrainingOrder, ""));
            let mut numbers: Vec<_> = (0..documents.min(most)).map(|nth| choice.at(nth)).collect();
            numbers.sort_unstable();

            let reads: Vec<_> = numbers.chunks(per_read).collect();
            let found = self.run.reader.read_each(&reads, |some, guard| {
                let mut found = Fit::default();
                for &number in *some {
                    found.examine(Sample { source, pass: 0, number, period }, plan, guard)?;
                }
                Ok(found)
            })?;
            let found = found.into_iter().fold(Fit::default(), |mut sum, more| {
                sum.add_scaled(more, more.examined);
                sum
            });
            total.add_scaled(found, documents);
        }
        Ok(Some(total))
    }
}

impl Fit {
    fn examine(&mut self, sample: Sample, plan: &Plan, guard: &ReadGuard<'_>) -> Result<()> {
        let mut spans = Vec::new();
        let truncated = plan.truncated_spans(sample, guard, &mut spans)?;
        let kept = spans.iter().map(TokenSpan::len).sum::<usize>();
        self.examined += 1;
        self.tokens += kept as u64 + truncated;
        self.padding_tokens += plan.sampler_of(sample).shape.seq_length.saturating_sub(kept) as u64;
        if truncated > 0 {
            let mut mask = Vec::new();
            guard.copy_mask(&spans, &mut mask)?;
            let has_target = mask.is_empty() || mask[1..].iter().any(|&byte| byte != 0);
            self.too_long_documents += 1;
            self.truncated_tokens += truncated;
            self.truncated_before_targets += u64::from(!has_target);
        }
        if plan.too_long == TooLong::Drop {
            let is_dropped = plan.spans(sample, guard, &mut spans)? == LeftOut::All;
            self.dropped_documents += u64::from(is_dropped);
        }
        Ok(())
    }

    /// Adds a source of so many `documents`, given what was `found` in some of them.
    fn add_scaled(&mut self, found: Self, documents: u64) {
        let scaled = |count: u64| {
            (u128::from(count) * u128::from(documents) / u128::from(found.examined.max(1))) as u64
        };
        self.documents += documents;
        self.examined += found.examined;
        self.tokens += scaled(found.tokens);
        self.too_long_documents += scaled(found.too_long_documents);
        self.truncated_tokens += scaled(found.truncated_tokens);
        self.truncated_before_targets += scaled(found.truncated_before_targets);
        self.dropped_documents += scaled(found.dropped_documents);
        self.padding_tokens += scaled(found.padding_tokens);
    }
}
