//! The settings that belong to the commands rather than to the loader.
//!
//! Nearly each is also a key of a plan file, and so is listed in `PlanFile::COMMAND_KEYS`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use pretrain_loader::{DataPath, Result, StepSet};
use serde::{Deserialize, Deserializer};

use crate::errors::bad_settings;

const RUN: &str = "Running";
const BENCH: &str = "Benchmarking";
pub const ASK: &str = "The question";
const VERIFY: &str = "Verifying";
pub const PREPARE: &str = "Preparing";

#[derive(Args, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Print the result as one JSON object, and send the text to stderr
    #[arg(long)]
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
    #[arg(long, value_name = "T", help_heading = RUN)]
    pub step_time_ms: Option<f64>,

    /// How long to measure for [default: 5]
    #[arg(long, value_name = "S", help_heading = BENCH)]
    pub seconds: Option<f64>,

    /// The number of ranks that the run has
    #[arg(long, value_name = "W", help_heading = ASK)]
    pub world_size: Option<usize>,

    /// Draw the mixture over the run in this file
    #[arg(long, value_name = "FILE.svg", help_heading = ASK)]
    pub svg: Option<PathBuf>,

    /// The steps to show, such as 41200 or 5-7,20
    #[arg(long, value_name = "STEPS", help_heading = ASK)]
    pub step: Option<StepSet>,

    /// The source's name; needed if there are several
    #[arg(long, value_name = "NAME", help_heading = ASK)]
    #[serde(skip)]
    pub source: Option<String>,

    /// The document's number, counted from 0 through the source's files
    #[arg(long, value_name = "D", help_heading = ASK)]
    pub document: Option<u64>,

    /// Instead of --document: search for these token ids, and list the documents for --exclude
    #[arg(long, value_name = "ID,...", num_args = 1.., help_heading = ASK)]
    #[arg(conflicts_with_all = ["document", "text"])]
    #[serde(skip)]
    pub tokens: Vec<String>,

    /// Instead of --document: search for this text, as --tokenizer spells it
    #[arg(long, help_heading = ASK, allow_hyphen_values = true, conflicts_with = "document")]
    #[serde(skip)]
    pub text: Option<String>,

    /// Look through at most N passes over the source [default: 10000]
    #[arg(long, value_name = "N", help_heading = ASK)]
    pub max_passes: Option<u64>,

    /// Compare the data with the checksums in this file
    #[arg(long, value_name = "FILE", help_heading = VERIFY)]
    pub checksums: Option<PathBuf>,

    /// Write the data's checksums to this file, if no problem is found
    #[arg(long, value_name = "FILE", help_heading = VERIFY)]
    pub write_checksums: Option<PathBuf>,

    /// List at most N problems; all are counted [default: 1000]
    #[arg(long, value_name = "N", help_heading = VERIFY)]
    pub max_problems: Option<usize>,

    /// JSON, Parquet, Arrow or plain text: files, folders, globs or brace ranges
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = PREPARE, display_order = 0)]
    #[serde(deserialize_with = "one_or_many")]
    pub input: Vec<DataPath>,

    /// Write P_text_document.bin and .idx, or .ds and its companions if there is a loss mask
    #[arg(long, value_name = "P", help_heading = PREPARE, display_order = 1)]
    pub output_prefix: Option<PathBuf>,
}

impl Options {
    /// Makes every relative path start from `folder`, as in a plan file.
    pub fn start_paths_from(&mut self, folder: &Path) {
        for name in &mut self.input {
            name.start_from(folder);
        }
        for (_, path) in self.named_paths() {
            // An empty one, or a URL, is left for `check_paths` to refuse.
            if !path.as_os_str().is_empty() && !is_url(path) {
                *path = folder.join(&*path);
            }
        }
    }

    pub fn check_paths(&mut self) -> Result<()> {
        for (flag, path) in self.named_paths() {
            if path.as_os_str().is_empty() {
                return Err(bad_settings(format!("--{flag} is empty; give it a path")));
            }
            if is_url(path) {
                let problem = format!("--{flag} is {}, but only data can be a URL", path.display());
                return Err(bad_settings(format!("{problem}; give a local path")));
            }
        }
        Ok(())
    }

    fn named_paths(&mut self) -> impl Iterator<Item = (&str, &mut PathBuf)> {
        let all = [
            ("checkpoint", &mut self.checkpoint),
            ("trace", &mut self.trace),
            ("svg", &mut self.svg),
            ("checksums", &mut self.checksums),
            ("write-checksums", &mut self.write_checksums),
            ("output-prefix", &mut self.output_prefix),
        ];
        all.into_iter().filter_map(|(flag, path)| Some((flag, path.as_mut()?)))
    }

    pub fn has_phrase(&self) -> bool {
        !self.tokens.is_empty() || self.text.is_some()
    }

    pub fn step_time(&self) -> Result<Duration> {
        let millis = self.step_time_ms.unwrap_or(0.0);
        Duration::try_from_secs_f64(millis / 1e3).map_err(|_| {
            bad_settings(format!("--step-time-ms is {millis}; give milliseconds from 0 up"))
        })
    }
}

fn is_url(path: &Path) -> bool {
    path.to_string_lossy().contains("://")
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<DataPath>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a path or a list of paths")]
    enum Paths {
        One(DataPath),
        Many(Vec<DataPath>),
    }

    Ok(match Paths::deserialize(input)? {
        Paths::One(path) => vec![path],
        Paths::Many(paths) => paths,
    })
}

#[cfg(test)]
mod tests {
    use pretrain_loader::PlanFile;

    use super::*;

    #[test]
    fn the_library_leaves_aside_exactly_these_keys() {
        let command = Options::augment_args(clap::Command::new(""));
        let mut flags: Vec<_> =
            command.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        // In a plan file, `source` holds the source tables. A phrase is no part of a plan.
        flags.retain(|flag| !["source", "tokens", "text"].contains(flag));
        assert_eq!(flags, PlanFile::COMMAND_KEYS);
    }
}
