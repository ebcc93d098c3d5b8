//! The settings that belong to the commands rather than to the loader.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use pretrain_loader::Result;
use serde::Deserialize;

use crate::bad_settings;

pub const RUN: &str = "Running";
pub const CONSUMER: &str = "The consumer";
pub const BENCH: &str = "Benchmarking";
pub const VERIFY: &str = "Verifying";

#[derive(Args, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Options")]
    pub json: bool,

    /// Resume from this folder if it holds a checkpoint, and save there on every orderly exit
    #[arg(long, value_name = "DIR", help_heading = RUN)]
    pub checkpoint: Option<PathBuf>,

    /// Also save after every N steps
    #[arg(long, value_name = "N", help_heading = RUN)]
    pub save_interval: Option<u64>,

    /// Validate after every N steps, as well as at the end
    #[arg(long, value_name = "N", help_heading = RUN)]
    pub eval_interval: Option<u64>,

    /// Write every micro-batch to DIR/rank-R.jsonl
    #[arg(long, value_name = "DIR", help_heading = RUN)]
    pub trace: Option<PathBuf>,

    /// Pretend that each step computes for T milliseconds
    #[arg(long, value_name = "T", help_heading = CONSUMER)]
    pub step_time_ms: Option<f64>,

    /// How long to measure for [default: 5]
    #[arg(long, value_name = "S", help_heading = BENCH)]
    pub seconds: Option<f64>,

    /// Compare the data with the checksums in this file
    #[arg(long, value_name = "FILE", help_heading = VERIFY)]
    pub checksums: Option<PathBuf>,

    /// Write the data's checksums to this file, if no problem is found
    #[arg(long, value_name = "FILE", help_heading = VERIFY)]
    pub write_checksums: Option<PathBuf>,

    /// List at most N problems; all are counted [default: 1000]
    #[arg(long, value_name = "N", help_heading = VERIFY)]
    pub max_problems: Option<usize>,
}

impl Options {
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.checkpoint, &mut self.trace, &mut self.checksums, &mut self.write_checksums]
            .into_iter()
            .flatten()
    }

    pub fn step_time(&self) -> Result<Duration> {
        let millis = self.step_time_ms.unwrap_or(0.0);
        Duration::try_from_secs_f64(millis / 1e3).map_err(|_| {
            bad_settings(format!("--step-time-ms is {millis}; give milliseconds from 0 up"))
        })
    }
}
