//! The commands, and which flags each one uses.

use std::path::PathBuf;

use clap::{Arg, Args, value_parser};
use pretrain_loader::Settings;

use super::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Run,
    Bench,
    Plan,
    Show,
    Find,
    Inspect,
    Verify,
}

use Command::{Bench, Find, Inspect, Plan, Run, Show, Verify};

impl Command {
    pub(super) const ALL: [Self; 7] = [Run, Bench, Plan, Show, Find, Inspect, Verify];

    pub fn name(self) -> &'static str {
        match self {
            Run => "run",
            Bench => "bench",
            Plan => "plan",
            Show => "show",
            Find => "find",
            Inspect => "inspect",
            Verify => "verify",
        }
    }

    pub fn starts_mpi(self) -> bool {
        matches!(self, Run | Bench | Verify)
    }

    pub(super) fn about(self) -> &'static str {
        match self {
            Run => "Load every step, validate, checkpoint and report (the default)",
            Bench => "Measure tokens/s with a consumer that only sums each batch",
            Plan => "Say what a run would take from each source, and on how many ranks",
            Show => "Say what a step holds: each row's source, file, documents and rank",
            Find => "Say which steps hold a document",
            Inspect => "Say what the data holds, from its headers",
            Verify => "Check every token and index entry, and write or compare checksums",
        }
    }

    fn uses(self, flag: &Arg) -> bool {
        let users: &[Self] = match flag.get_id().as_str() {
            "config" | "json" | "data_path" | "valid_data_path" | "dtype" | "timeout" => &Self::ALL,
            "manifest" | "valid_manifest" | "field" | "cache_dir" | "tokenizer" | "append_eod" => {
                &Self::ALL
            }
            "split" => &[Run, Bench, Plan, Show, Find, Inspect],
            "vocab_size" => &[Run, Bench, Show, Verify],
            "checkpoint" => &[Run, Plan, Show, Find],
            "save_interval" | "eval_interval" | "trace" | "stop_step" => &[Run],
            "step_time_ms" | "threads" | "prefetch" => &[Run, Bench],
            "seconds" => &[Bench],
            "world_size" => &[Plan, Show],
            "svg" => &[Plan],
            "step" => &[Show],
            "source" | "document" | "max_passes" => &[Find],
            "checksums" | "write_checksums" | "max_problems" => &[Verify],
            // The rest are the plan and the layout.
            _ => &[Run, Bench, Plan, Show, Find],
        };
        users.contains(&self)
    }

    pub(super) fn with_flags(self, command: clap::Command) -> clap::Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file of these settings, in snake_case; flags override it");
        Options::augment_args(Settings::augment_args(command.arg(config)))
            .args_override_self(true)
            .mut_args(|flag| {
                let (is_used, takes_values) = (self.uses(&flag), flag.get_action().takes_values());
                // So that `--seed -1` is called a bad value rather than an unknown flag.
                flag.hide(!is_used).allow_negative_numbers(takes_values)
            })
    }
}
