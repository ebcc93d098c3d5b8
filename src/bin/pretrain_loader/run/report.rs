//! What `run` says at its end.

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::{Loss, Outline, ValidationLoss};
use serde::{Deserialize, Serialize};

use super::tally::{Records, Truncated};
use crate::output::{self, count, si};

#[derive(Serialize, Deserialize)]
pub struct RankReport {
    pub rank: usize,
    pub host: String,
    pub steps: u64,
    pub tokens_per_s: f64,
    #[serde(flatten)]
    pub truncated: Truncated,
    #[serde(flatten)]
    pub records: Option<Records>,
    pub wait_s: f64,
    pub first_batch_s: Option<f64>,
}

#[derive(Serialize)]
pub struct Report {
    world_size: usize,
    seed: u64,
    steps: u64,
    next_step: u64,
    total_steps: u64,
    skipped_steps: u64,
    leftover_samples: u64,
    leftover_tokens: u64,
    #[serde(flatten)]
    truncated: Truncated,
    #[serde(flatten)]
    records: Option<Records>,
    first_batch_s: Option<f64>,
    validation: Option<ValidationLoss>,
    ranks: Vec<RankReport>,
}

impl Report {
    pub fn new(
        next_step: u64,
        outline: &Outline,
        validation: Option<ValidationLoss>,
        ranks: Vec<RankReport>,
    ) -> Self {
        Self {
            world_size: ranks.len(),
            seed: outline.seed,
            steps: ranks[0].steps,
            next_step,
            total_steps: outline.total_steps,
            skipped_steps: outline.total_steps - outline.steps,
            leftover_samples: outline.leftover_samples,
            leftover_tokens: outline.leftover_tokens,
            truncated: ranks
                .iter()
                .map(|it| it.truncated)
                .fold(Truncated::default(), Truncated::plus),
            records: ranks.iter().filter_map(|rank| rank.records).reduce(Records::plus),
            first_batch_s: ranks.iter().filter_map(|rank| rank.first_batch_s).reduce(f64::max),
            validation,
            ranks,
        }
    }

    pub fn text(&self) -> String {
        let rows = self.ranks.iter().map(|rank| {
            [
                rank.rank.to_string(),
                rank.host.clone(),
                HumanCount(rank.steps).to_string(),
                si(rank.tokens_per_s),
                format!("{:.3} s", rank.wait_s),
            ]
        });
        let rate = if self.records.is_some() { ">records/s" } else { ">tokens/s" };
        let mut lines = vec![
            output::table([">rank", "host", ">steps", rate, ">waited"], rows),
            format!(
                "took {} on {}, and is at step {} of {}; seed {}; {} left over",
                count(self.steps, "step"),
                count(self.world_size, "rank"),
                self.next_step,
                self.total_steps,
                self.seed,
                count(self.leftover_samples, "sample"),
            ),
        ];
        let Truncated { truncated_documents, truncated_tokens } = self.truncated;
        if truncated_documents > 0 {
            let (documents, tokens) =
                (count(truncated_documents, "document"), count(truncated_tokens, "token"));
            lines.push(format!("truncated {documents} to fit --seq-length, cutting off {tokens}"));
        }
        if let Some(Records { records, record_bytes }) = self.records {
            lines.push(format!(
                "delivered {}, of {}",
                count(records, "record"),
                HumanBytes(record_bytes)
            ));
        }
        if let Some(ValidationLoss { total, sources, .. }) = &self.validation {
            lines.push(describe_loss(total, self.records.is_some()));
            let rows = output::by_name(sources).map(|(name, it)| {
                let loss = if it.loss.is_nan() { "-".to_owned() } else { it.loss.to_string() };
                [
                    name.clone(),
                    loss,
                    HumanCount(it.targets).to_string(),
                    HumanCount(it.samples).to_string(),
                ]
            });
            lines
                .extend((sources.len() > 1).then(|| {
                    output::short_table(["source", "loss", ">targets", ">samples"], rows)
                }));
        }
        lines.join("\n")
    }
}

pub fn describe_loss(loss: &Loss, is_of_records: bool) -> String {
    if is_of_records {
        return format!("validated {}", count(loss.samples, "record"));
    }
    let (targets, samples) = (count(loss.targets, "target"), count(loss.samples, "sample"));
    let truncated = match loss.truncated_documents {
        0 => String::new(),
        some => format!(", {} of them truncated", HumanCount(some)),
    };
    format!("validation loss {} over {targets} in {samples}{truncated}", loss.loss)
}
