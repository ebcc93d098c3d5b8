//! Every setting of the loader, declared once for Rust callers, flags and plan files.

mod data_path;
mod seed;
mod split;

use std::time::Duration;

use clap::{Args, FromArgMatches, ValueEnum};
use serde::{Deserialize, Serialize};

pub use self::{data_path::DataPath, seed::Seed, split::Split};
use crate::{Dtype, Error, Result};

const DATA: &str = "Data";
const PLAN: &str = "What each step holds";
const LAYOUT: &str = "Who reads it, and how";

/// How a [`Loader`](crate::Loader) is set up. Start from [`Settings::default`] and assign fields.
///
/// Each field is also a flag of the binary (`seq_length` is `--seq-length`), which is how error
/// messages spell it, and a key of a plan file.
#[derive(Args, Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Settings {
    /// Token files, prefixes, folders, globs or brace ranges, read as one stream
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub data_path: Vec<DataPath>,

    /// Validation data, named in the same ways
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = DATA)]
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub valid_data_path: Vec<DataPath>,

    /// Cut each shard into training, validation and held-out parts, such as 99,1 or 969,30,1
    #[arg(long, value_name = "PARTS", help_heading = DATA)]
    pub split: Option<Split>,

    /// The token type of files that do not record it
    #[arg(long, value_name = "TYPE", help_heading = DATA)]
    pub dtype: Option<Dtype>,

    /// Make any token outside 0..V an error
    #[arg(long, value_name = "V", help_heading = DATA)]
    pub vocab_size: Option<u64>,

    /// Input tokens in a sample
    #[arg(long, value_name = "L", default_value_t = 2048, help_heading = PLAN)]
    pub seq_length: usize,

    /// Samples in a step, over all ranks
    #[arg(long, value_name = "G", default_value_t = 64, help_heading = PLAN)]
    pub global_batch_size: u64,

    /// A whole number, or "random"; rank 0's is used by all
    #[arg(long, value_name = "N|random", default_value = "1234", help_heading = PLAN)]
    pub seed: Seed,

    /// The order of the samples in each pass over the data
    #[arg(long, value_enum, default_value_t = Order::Shuffle, help_heading = PLAN)]
    pub order: Order,

    /// How tokens are cut into samples
    #[arg(long, value_enum, default_value_t = Packing::Windows, help_heading = PLAN)]
    pub packing: Packing,

    /// Passes over the data, each reshuffled and cut into whole steps (1 if no length is set)
    #[arg(long, value_name = "E", help_heading = PLAN)]
    pub epochs: Option<u64>,

    /// End each epoch with a padded step instead of leaving samples over
    #[arg(long, help_heading = PLAN)]
    pub no_drop_last: bool,

    /// Instead of epochs: N steps of one unbroken stream. 0 only validates
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub train_iters: Option<u64>,

    /// Begin at this step
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = PLAN)]
    pub start_step: u64,

    /// Stop before this step
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub stop_step: Option<u64>,

    /// Validate on a fixed, seeded subset of at most N samples
    #[arg(long, value_name = "N", help_heading = PLAN)]
    pub eval_samples: Option<u64>,

    /// Rows in a micro-batch
    #[arg(long, value_name = "M", default_value_t = 1, help_heading = LAYOUT)]
    pub micro_batch_size: usize,

    /// Add padding rows where a step does not divide evenly among the ranks
    #[arg(long, help_heading = LAYOUT)]
    pub allow_padding: bool,

    /// Ranks that share a replica's tensors, and so its batches
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub tensor_model_parallel_size: usize,

    /// Ranks that share a replica's sequences; each gets the whole rows
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub context_parallel_size: usize,

    /// Pipeline stages in a replica; each gets its batches
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LAYOUT)]
    pub pipeline_model_parallel_size: usize,

    /// Threads that fill batches (unless set, this rank's share of the cores, up to 4). 0 fills
    /// them on the caller's thread
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub threads: Option<usize>,

    /// Micro-batches to keep ready (unless set, about 4 MiB of them)
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub prefetch: Option<usize>,

    /// How token files are read
    #[arg(long, value_enum, default_value_t = Io::Mmap, help_heading = LAYOUT)]
    pub io: Io,

    /// MiB of mapped pages and page tables that a rank may hold before it releases them
    #[arg(long, value_name = "MIB", default_value_t = 4096, help_heading = LAYOUT)]
    pub map_budget_mib: u64,

    /// Seconds to wait for other ranks, or for a read, before ending the job
    #[arg(long, value_name = "S", default_value_t = 600.0, help_heading = LAYOUT)]
    pub timeout: f64,
}

/// The order of the samples in each pass over the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Order {
    /// A fresh permutation for each pass
    Shuffle,
    /// As stored
    Sequential,
}

/// How tokens are cut into samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Packing {
    /// Sample k is the L + 1 tokens from k·L
    Windows,
}

/// How token files are read. The batches are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Io {
    /// Map them into memory, and use plain reads where that is refused
    Mmap,
    /// Plain positioned reads
    Read,
}

impl Default for Settings {
    /// The defaults of the flags, so that they are stated only once.
    fn default() -> Self {
        let no_flags = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("no setting is required")
    }
}

impl Settings {
    /// [`timeout`](Self::timeout) as a duration.
    pub fn deadline(&self) -> Result<Duration> {
        const LONGEST: f64 = 1e9;
        if self.timeout > 0.0 {
            return Ok(Duration::from_secs_f64(self.timeout.min(LONGEST)));
        }
        Err(Error::settings(format!("--timeout is {}; give seconds above 0", self.timeout)))
    }

    /// Refuses what is wrong whatever the data and the ranks.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        self.deadline()?;

        let splits_off_validation = self.split.is_some_and(|split| split.has_validation());
        let has_valid_data = !self.valid_data_path.is_empty();
        let problem = if self.epochs.is_some() && self.train_iters.is_some() {
            "--epochs and --train-iters both set the length of the run; give only one".into()
        } else if self.data_path.is_empty() && !(has_valid_data && self.train_iters == Some(0)) {
            "there is no training data; give --data-path, or --train-iters 0 with \
             --valid-data-path to validate only"
                .into()
        } else if splits_off_validation && has_valid_data {
            "--split and --valid-data-path both name validation data; give only one".into()
        } else if self.eval_samples.is_some() && !self.has_validation() {
            "--eval-samples needs validation data; add --split or --valid-data-path".into()
        } else if let Some(stop) = self.stop_step.filter(|&stop| stop < self.start_step) {
            format!("--stop-step {stop} is before --start-step {}; raise it", self.start_step)
        } else {
            return Ok(());
        };
        Err(Error::settings(problem))
    }

    /// Whether validation data was asked for.
    pub fn has_validation(&self) -> bool {
        !self.valid_data_path.is_empty() || self.split.is_some_and(|split| split.has_validation())
    }

    /// The upper limits keep a slip of the keyboard from becoming an overflow or an allocation.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        let size = |value: usize| Some(value as u64);
        let rows_in_2_gib = (1 << 28) / self.seq_length.max(1) as u64;
        let ranges = [
            ("seq-length", size(self.seq_length), 1..=1 << 26),
            ("micro-batch-size", size(self.micro_batch_size), 1..=rows_in_2_gib.min(1 << 20)),
            ("global-batch-size", Some(self.global_batch_size), 1..=1 << 30),
            ("epochs", self.epochs, 1..=u64::MAX),
            ("eval-samples", self.eval_samples, 1..=u64::MAX),
            ("vocab-size", self.vocab_size, 1..=1 << 62),
            ("tensor-model-parallel-size", size(self.tensor_model_parallel_size), 1..=1 << 20),
            ("context-parallel-size", size(self.context_parallel_size), 1..=1 << 20),
            ("pipeline-model-parallel-size", size(self.pipeline_model_parallel_size), 1..=1 << 20),
            ("threads", self.threads.and_then(size), 0..=256),
            ("prefetch", self.prefetch.and_then(size), 1..=1 << 16),
            ("map-budget-mib", Some(self.map_budget_mib), 16..=1 << 30),
        ];
        for (flag, value, range) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let expected = match range.into_inner() {
                    (least, u64::MAX) => format!("at least {least}"),
                    (least, most) => format!("from {least} to {most}"),
                };
                return Err(Error::settings(format!("--{flag} is {value}; it must be {expected}")));
            }
        }
        Ok(())
    }
}

/// The name by which users give `value`.
pub(crate) fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}
