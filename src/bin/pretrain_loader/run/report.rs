//! What `run` says at its end.

use std::collections::BTreeMap;

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::session::Stats;
use pretrain_loader::{Loss, Outline, RowKind, Traffic, ValidationLoss};
use serde::{Deserialize, Serialize};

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
    pub masked: Masked,
    #[serde(flatten)]
    pub records: Option<Records>,
    pub wait_s: f64,
    pub first_batch_s: Option<f64>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// What the `documents` packing cut off, or dropped from, the rows that were trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Truncated {
    truncated_documents: u64,
    truncated_tokens: u64,
    truncated_before_targets: u64,
    dropped_documents: u64,
}

impl Truncated {
    pub fn of(stats: &Stats) -> Self {
        Self {
            truncated_documents: stats.truncated_documents,
            truncated_tokens: stats.truncated_tokens,
            truncated_before_targets: stats.truncated_before_targets,
            dropped_documents: stats.dropped_documents,
        }
    }

    fn plus(self, more: Self) -> Self {
        Self {
            truncated_documents: self.truncated_documents + more.truncated_documents,
            truncated_tokens: self.truncated_tokens + more.truncated_tokens,
            truncated_before_targets: self.truncated_before_targets + more.truncated_before_targets,
            dropped_documents: self.dropped_documents + more.dropped_documents,
        }
    }
}

/// What `--exclude` and `--mask-repeats` took from those rows.
#[derive(Default, Serialize, Deserialize)]
pub struct Masked {
    excluded_tokens: u64,
    /// By source, without those that had none.
    repetitive_rows: BTreeMap<String, u64>,
}

impl Masked {
    pub fn of<'a>(stats: &Stats, sources: impl Iterator<Item = &'a str>) -> Self {
        let rows =
            sources.enumerate().map(|(source, name)| (name, stats.repetitive_rows_of(source)));
        let rows = rows.filter(|(_, rows)| *rows > 0).map(|(name, rows)| (name.to_owned(), rows));
        Self { excluded_tokens: stats.excluded_tokens, repetitive_rows: rows.collect() }
    }

    fn plus(mut self, more: &Self) -> Self {
        self.excluded_tokens += more.excluded_tokens;
        for (name, rows) in &more.repetitive_rows {
            *self.repetitive_rows.entry(name.clone()).or_default() += rows;
        }
        self
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.excluded_tokens > 0 {
            lines.push(format!(
                "kept {} of excluded documents from the model",
                count(self.excluded_tokens, "token")
            ));
        }
        if !self.repetitive_rows.is_empty() {
            let rows = output::by_name(&self.repetitive_rows);
            let rows = rows.map(|(name, rows)| [name.clone(), HumanCount(*rows).to_string()]);
            lines.push(output::short_table(["source", ">rows masked for repeats"], rows));
        }
        lines
    }
}

/// The records that were trained on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Records {
    records: u64,
    record_bytes: u64,
}

impl Records {
    pub fn of(stats: &Stats) -> Self {
        Self { records: stats.records, record_bytes: stats.record_bytes }
    }

    fn plus(self, more: Self) -> Self {
        Self {
            records: self.records + more.records,
            record_bytes: self.record_bytes + more.record_bytes,
        }
    }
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
    masked: Masked,
    #[serde(flatten)]
    records: Option<Records>,
    first_batch_s: Option<f64>,
    #[serde(flatten)]
    traffic: Traffic,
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
                .map(|rank| rank.truncated)
                .fold(Truncated::default(), Truncated::plus),
            masked: ranks.iter().map(|rank| &rank.masked).fold(Masked::default(), Masked::plus),
            records: ranks.iter().filter_map(|rank| rank.records).reduce(Records::plus),
            first_batch_s: ranks.iter().filter_map(|rank| rank.first_batch_s).reduce(f64::max),
            traffic: ranks.iter().map(|rank| rank.traffic).sum(),
            validation,
            ranks,
        }
    }

    pub fn text(&self, row_kind: RowKind) -> String {
        let mut lines = vec![self.ranks_table(row_kind)];
        lines.push(format!(
            "took {} on {}, and is at step {} of {}; seed {}; {} left over",
            count(self.steps, "step"),
            count(self.world_size, "rank"),
            self.next_step,
            self.total_steps,
            self.seed,
            count(self.leftover_samples, "sample"),
        ));
        if self.truncated.truncated_documents > 0 {
            let documents = count(self.truncated.truncated_documents, "document");
            let tokens = count(self.truncated.truncated_tokens, "token");
            lines.push(format!("truncated {documents} to fit --seq-length, cutting off {tokens}"));
        }
        if self.truncated.truncated_before_targets > 0 {
            let documents = count(self.truncated.truncated_before_targets, "document");
            lines.push(format!("that left {documents} with no target"));
        }
        if self.truncated.dropped_documents > 0 {
            let documents = count(self.truncated.dropped_documents, "document");
            lines.push(format!("dropped {documents} for being longer than --seq-length"));
        }
        lines.extend(self.masked.lines());
        if let Some(Records { records, record_bytes }) = self.records {
            let records = count(records, "record");
            lines.push(format!("delivered {records}, of {}", HumanBytes(record_bytes)));
        }
        lines.extend(output::describe_traffic(self.traffic));
        if let Some(validation) = &self.validation {
            lines.push(describe_loss(&validation.total, row_kind));
            if validation.sources.len() > 1 {
                lines.push(losses_table(validation));
            }
        }
        lines.join("\n")
    }

    fn ranks_table(&self, row_kind: RowKind) -> String {
        let rows = self.ranks.iter().map(|rank| {
            [
                rank.rank.to_string(),
                rank.host.clone(),
                HumanCount(rank.steps).to_string(),
                si(rank.tokens_per_s),
                format!("{:.3} s", rank.wait_s),
            ]
        });
        let rate = format!(">{}/s", output::plural(row_kind));
        output::table([">rank", "host", ">steps", &rate, ">waited"], rows)
    }
}

fn losses_table(validation: &ValidationLoss) -> String {
    let rows = output::by_name(&validation.sources).map(|(name, source)| {
        [
            name.clone(),
            if source.loss.is_nan() { "-".to_owned() } else { source.loss.to_string() },
            HumanCount(source.targets).to_string(),
            HumanCount(source.samples).to_string(),
        ]
    });
    output::short_table(["source", "loss", ">targets", ">samples"], rows)
}

pub fn describe_loss(loss: &Loss, row_kind: RowKind) -> String {
    if row_kind == RowKind::Records {
        return format!("validated {}", count(loss.samples, "record"));
    }
    let targets = count(loss.targets, "target");
    let samples = count(loss.samples, "sample");
    let truncated = match loss.truncated_documents {
        0 => String::new(),
        documents => format!(", {} of them truncated", HumanCount(documents)),
    };
    let dropped = match loss.dropped_documents {
        0 => String::new(),
        documents => format!(", without {} that were dropped", HumanCount(documents)),
    };
    format!("validation loss {} over {targets} in {samples}{truncated}{dropped}", loss.loss)
}
