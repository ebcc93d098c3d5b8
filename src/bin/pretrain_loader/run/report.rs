//! What `run` says at its start and its end.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use pretrain_loader::{Loader, Settings, ValidationLoss};
use serde::{Deserialize, Serialize};

use crate::output::{self, count, si};

#[derive(Serialize, Deserialize)]
pub struct RankReport {
    pub rank: usize,
    pub host: String,
    pub steps: u64,
    pub tokens_per_s: f64,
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
    leftover_samples: u64,
    leftover_tokens: u64,
    first_batch_s: Option<f64>,
    validation: Option<Validation>,
    ranks: Vec<RankReport>,
}

#[derive(Serialize)]
struct Validation {
    #[serde(flatten)]
    total: ValidationLoss,
    sources: BTreeMap<&'static str, ValidationLoss>,
}

impl Report {
    pub fn new(loader: &Loader, loss: Option<ValidationLoss>, ranks: Vec<RankReport>) -> Self {
        Self {
            world_size: ranks.len(),
            seed: loader.seed(),
            steps: ranks[0].steps,
            next_step: loader.position(),
            total_steps: loader.total_steps(),
            leftover_samples: loader.leftover_samples(),
            leftover_tokens: loader.leftover_tokens(),
            first_batch_s: ranks.iter().filter_map(|rank| rank.first_batch_s).reduce(f64::max),
            validation: loss.map(|total| Validation { total, sources: [("0", total)].into() }),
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
        let mut lines = vec![
            output::table([">rank", "host", ">steps", ">tokens/s", ">waited"], rows),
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
        lines.extend(self.validation.as_ref().map(|validation| describe_loss(&validation.total)));
        lines.join("\n")
    }
}

pub fn describe_loss(loss: &ValidationLoss) -> String {
    let (targets, samples) = (count(loss.targets, "target"), count(loss.samples, "sample"));
    format!("validation loss {} over {targets} in {samples}", loss.loss)
}

pub fn log_plan(loader: &Loader, settings: &Settings, ranks: usize) {
    let (steps, samples) = (loader.total_steps(), loader.samples());
    let passes = steps as f64 * settings.global_batch_size as f64 / samples.max(1) as f64;
    let length = match loader.steps_per_epoch() {
        Some(per_epoch) => count(steps / per_epoch, "epoch"),
        None => format!("{passes:.3} passes"),
    };
    log::info!(
        "plan: {} of {} × {} tokens, {length} over {}, seed {}",
        count(steps, "step"),
        settings.global_batch_size,
        settings.seq_length,
        count(samples, "sample"),
        loader.seed(),
    );
    log::info!(
        "left over: {} that do not fill a step, and {} that do not fill a sample",
        count(loader.leftover_samples(), "sample"),
        count(loader.leftover_tokens(), "token"),
    );
    log::info!(
        "layout: {}, micro-batches of {}, {} on this rank",
        count(ranks, "rank"),
        settings.micro_batch_size,
        count(loader.threads(), "loader thread"),
    );
    if settings.train_iters > Some(0) && samples < settings.global_batch_size {
        log::info!("the data is smaller than one step, so every step repeats samples");
    }
}
