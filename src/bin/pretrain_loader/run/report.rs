//! What `run` says at its start and its end.

use std::sync::Once;

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::{Batch, Loader, Loss, Order, Outline, Row, Settings, ValidationLoss};
use serde::{Deserialize, Serialize};

use crate::output::{self, count, si};
use crate::plan::{describe_leftovers, describe_length};

/// What the `documents` packing cut off the rows that were trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Truncated {
    truncated_documents: u64,
    truncated_tokens: u64,
}

impl Truncated {
    pub fn add(&mut self, row: &Row<'_>) {
        static WARNED: Once = Once::new();
        if row.truncated > 0 && row.targets == 0 {
            WARNED.call_once(|| {
                log::warn!("a document was cut before its first target; raise --seq-length")
            });
        }
        self.truncated_documents += u64::from(row.truncated > 0);
        self.truncated_tokens += row.truncated;
    }
}

/// The records that were trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Records {
    records: u64,
    record_bytes: u64,
}

impl Records {
    pub fn add(&mut self, batch: &Batch) {
        for record in batch.rows().filter_map(|row| row.record) {
            *self = self.plus(Self { records: 1, record_bytes: record.bytes.len() as u64 });
        }
    }

    fn plus(self, more: Self) -> Self {
        Self {
            records: self.records + more.records,
            record_bytes: self.record_bytes + more.record_bytes,
        }
    }
}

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
            truncated: Truncated {
                truncated_documents: ranks.iter().map(|it| it.truncated.truncated_documents).sum(),
                truncated_tokens: ranks.iter().map(|it| it.truncated.truncated_tokens).sum(),
            },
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

pub fn log_plan(outline: &Outline, loader: &Loader, settings: &Settings, ranks: usize) {
    log::info!("plan: {}", describe_length(outline, settings));
    log::info!("{}", describe_leftovers(outline));
    log::info!(
        "layout: {}, micro-batches of {}, {} on this rank",
        count(ranks, "rank"),
        settings.micro_batch_size,
        count(loader.threads(), "loader thread"),
    );
    let mut sources = outline.sources.values();
    if outline.steps_per_epoch.is_none()
        && sources.all(|source| source.first_repeat_step == Some(0))
        && outline.samples > 0
        && settings.order != Order::Megatron
    {
        log::info!("the data is smaller than one step, so every step repeats samples");
    } else if outline.sources.len() > 1 {
        log_repeats(outline);
    }
}

fn log_repeats(outline: &Outline) {
    let repeating = || outline.sources.iter().filter(|(_, it)| it.first_repeat_step.is_some());
    let most = repeating().max_by(|a, b| a.1.taken.passes.total_cmp(&b.1.taken.passes));
    if let Some((name, source)) = most {
        log::info!(
            "repeats: {}, most of all {name}, with {:.3} passes; `plan` lists them",
            count(repeating().count(), "source"),
            source.taken.passes
        );
    }
}
