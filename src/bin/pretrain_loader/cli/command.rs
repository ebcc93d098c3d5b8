//! The commands, and which flags each one uses.

use std::path::PathBuf;

use clap::{Arg, Args, value_parser};
use pretrain_loader::Settings;

use super::options::{ASK, Options, PREPARE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Run,
    Bench,
    Plan,
    Show,
    Find,
    Inspect,
    Verify,
    Prepare,
}

use Command::{Bench, Find, Inspect, Plan, Prepare, Run, Show, Verify};

impl Command {
    pub(super) const ALL: [Self; 8] = [Run, Bench, Plan, Show, Find, Inspect, Verify, Prepare];

    pub(super) fn named(name: &str) -> Self {
        let found = Self::ALL.into_iter().find(|command| command.name() == name);
        found.expect("the grammar has no other commands")
    }

    pub fn name(self) -> &'static str {
        match self {
            Run => "run",
            Bench => "bench",
            Plan => "plan",
            Show => "show",
            Find => "find",
            Inspect => "inspect",
            Verify => "verify",
            Prepare => "prepare",
        }
    }

    pub(super) fn about(self) -> &'static str {
        match self {
            Run => "Load every step, validate, checkpoint and report (the default)",
            Bench => "Measure tokens/s with a consumer that only sums each batch",
            Plan => "Say what a run would take from each source, and on how many ranks",
            Show => "Say what a step holds: each row's source, file, documents and rank",
            Find => "Say which steps hold a document, or which documents hold a phrase",
            Inspect => "Say what the data holds, from its headers",
            Verify => "Check every token and index entry, and write or compare checksums",
            Prepare => "Tokenize JSON lines, Parquet or plain text, once, into Megatron files",
        }
    }

    pub(super) fn uses(self, flag: &Arg) -> bool {
        let users: &[Self] = match flag.get_id().as_str() {
            "config" | "json" | "timeout" | "cache_dir" => &Self::ALL,
            "max_requests" | "anonymous" => &Self::ALL,
            "fetch" | "step_time_ms" => &[Run, Bench, Plan],
            // Any command can be given text, and these say how it is tokenized.
            "field" | "tokenizer" | "append_eod" | "eod_token" | "bos_token" => &Self::ALL,
            "text_unit" | "max_bad_records" | "chat_template" | "train_on" | "keys" => &Self::ALL,
            "data_path"
            | "train_data_path"
            | "data_args_path"
            | "per_split_data_args_path"
            | "valid_data_path"
            | "manifest"
            | "valid_manifest"
            | "dtype" => &[Run, Bench, Plan, Show, Find, Inspect, Verify],
            "skip_missing_manifest_entries" | "min_duration" | "max_duration" | "as_records" => {
                &[Run, Bench, Plan, Show, Find, Inspect, Verify]
            }
            "input" | "output_prefix" => &[Prepare],
            "allow_mixed_tokenizers" => &[Run, Bench, Plan, Show, Find, Inspect],
            "split" | "split_by" => &[Run, Bench, Plan, Show, Find, Inspect],
            "vocab_size" => &[Run, Bench, Show, Verify],
            "checkpoint" => &[Run, Plan, Show, Find],
            "save_interval" | "eval_interval" | "trace" | "stop_step" => &[Run],
            "prefetch" => &[Run, Bench],
            "threads" => &[Run, Bench, Prepare],
            "seconds" => &[Bench],
            "world_size" => &[Plan, Show],
            "svg" => &[Plan],
            "step" => &[Show],
            "source" | "document" | "tokens" | "text" | "max_passes" => &[Find],
            "checksums" | "write_checksums" | "max_problems" => &[Verify],
            // The rest are the plan and the layout.
            _ => &[Run, Bench, Plan, Show, Find],
        };
        users.contains(&self)
    }

    pub(super) fn with_flags(self, command: clap::Command) -> clap::Command {
        with_every_flag(command).args_override_self(true).mut_args(|flag| {
            let is_used = self.uses(&flag);
            let takes_values = flag.get_action().takes_values();
            // So that `--seed -1` is called a bad value rather than an unknown flag.
            self.reworded(flag).hide(!is_used).allow_negative_numbers(takes_values)
        })
    }

    /// Some of the loader's settings mean something a little different to one command.
    fn reworded(self, flag: Arg) -> Arg {
        let help = match (self, flag.get_id().as_str()) {
            (Show, "tokenizer") => "Print the text too, by this tokenizer.json, folder or hub name",
            (Plan, "step_time_ms") => {
                "How long a step takes, for the rate of requests [default: 1000]"
            }
            (Plan | Show | Find, "checkpoint") => {
                "The run's checkpoint folder, for its seed and skipped steps; it is only read"
            }
            (Find, "tokenizer") => "For --text: the tokenizer that made the data",
            (Prepare, "tokenizer") => "A tokenizer.json, a folder with one, or a name on the hub",
            (Prepare, "field") => "The key or column that holds the text [default: text]",
            (Prepare, "append_eod") => "End each document with the tokenizer's end token",
            (Prepare, "eod_token") => "The token for --append-eod, if not the tokenizer's own",
            (Prepare, "bos_token") => "Begin each document with this token",
            (Prepare, "cache_dir") => "Where a tokenizer from the hub is kept",
            (Prepare, "threads") => "Threads on each rank [default: its share of the cores]",
            _ => return flag,
        };
        let flag = flag.help(help);
        match self {
            Prepare => flag.help_heading(PREPARE),
            _ => flag.help_heading(ASK),
        }
    }
}

/// The commands' own flags come first, since they are what a reader of a command's help is after.
pub(super) fn with_every_flag(command: clap::Command) -> clap::Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file of these settings, in snake_case; flags override it");
    Settings::augment_args(Options::augment_args(command.arg(config)))
}
