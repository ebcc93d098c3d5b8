//! From the command line to a command and its settings.
//!
//! Every command accepts every flag, so that a job's flags can be handed to `inspect` or `verify`
//! as they are. A command's help shows only those that it uses.

mod options;
mod plan_file;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, FromArgMatches, value_parser};
use pretrain_loader::{Result, Settings};

pub use self::options::Options;
use crate::bad_settings;

const EXAMPLES: &str = "\
Examples:
  Try it on a generated corpus:
    mpirun -n 8 pretrain_loader

  Load Megatron files, validate on 1% of them, and resume after any interruption:
    mpirun -n 8 pretrain_loader --data-path 'web/part_{000..127}' --split 99,1 \\
        --global-batch-size 512 --micro-batch-size 4 --checkpoint run1 --save-interval 1000

  Load raw tokens:
    pretrain_loader --data-path train.bin --valid-data-path val.bin --dtype uint16

  Look at a dataset, check all of it, and measure it:
    pretrain_loader inspect --data-path web
    mpirun -n 8 pretrain_loader verify --data-path web --vocab-size 50257
    mpirun -n 8 pretrain_loader bench --data-path web --seconds 10

Exit status: 0 done, 1 failed, 2 bad settings, 75 stopped by a signal with the state saved.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Run,
    Bench,
    Inspect,
    Verify,
}

impl Command {
    const ALL: [Self; 4] = [Self::Run, Self::Bench, Self::Inspect, Self::Verify];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Bench => "bench",
            Self::Inspect => "inspect",
            Self::Verify => "verify",
        }
    }

    fn about(self) -> &'static str {
        match self {
            Self::Run => "Load every step, validate, checkpoint and report (the default)",
            Self::Bench => "Measure tokens/s with a consumer that only sums each batch",
            Self::Inspect => "Say what the data holds, from its headers",
            Self::Verify => "Check every token and index entry, and write or compare checksums",
        }
    }

    fn uses(self, flag: &Arg) -> bool {
        match (flag.get_help_heading(), flag.get_id().as_str()) {
            (Some(options::RUN), _) => self == Self::Run,
            (Some(options::BENCH), _) => self == Self::Bench,
            (Some(options::VERIFY), _) => self == Self::Verify,
            (_, "config" | "json" | "data_path" | "valid_data_path" | "dtype" | "timeout") => true,
            (_, "split") => self != Self::Verify,
            (_, "vocab_size") => self != Self::Inspect,
            (_, "epochs" | "no_drop_last" | "train_iters" | "stop_step" | "eval_samples") => {
                self == Self::Run
            }
            _ => matches!(self, Self::Run | Self::Bench),
        }
    }

    fn with_flags(self, command: clap::Command) -> clap::Command {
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

pub struct Invocation {
    pub command: Command,
    pub settings: Settings,
    pub options: Options,
}

pub enum Parsed {
    Work(Box<Invocation>),
    /// The text of `--help` or `--version`.
    Help(String),
}

pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Parsed> {
    let mut matches = match grammar().try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => return Ok(Parsed::Help(text_of(&help))),
        Err(error) => return Err(bad_settings(text_of(&error))),
    };
    let (name, flags) = matches.remove_subcommand().unwrap_or_else(|| (String::new(), matches));
    let command = Command::ALL.into_iter().find(|it| it.name() == name).unwrap_or(Command::Run);

    let (mut settings, mut options) = match flags.get_one::<PathBuf>("config") {
        Some(path) => plan_file::read(path)?,
        None => Default::default(),
    };
    let mut given = without_defaults(flags, command);
    // These are two ways to say one thing, so either flag overrides both keys.
    if given.contains_id("epochs") || given.contains_id("train_iters") {
        (settings.epochs, settings.train_iters) = (None, None);
    }
    settings
        .update_from_arg_matches_mut(&mut given)
        .and_then(|()| options.update_from_arg_matches_mut(&mut given))
        .map_err(|error| bad_settings(text_of(&error)))?;
    Ok(Parsed::Work(Box::new(Invocation { command, settings, options })))
}

fn grammar() -> clap::Command {
    let subcommand = |it: Command| it.with_flags(clap::Command::new(it.name())).about(it.about());
    Command::Run
        .with_flags(clap::Command::new("pretrain_loader"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(EXAMPLES)
        .max_term_width(100)
        .args_conflicts_with_subcommands(true)
        .subcommands(Command::ALL.map(subcommand))
        .mut_subcommand("run", |run| run.after_help(EXAMPLES))
}

/// Leaves only the flags that the user typed, which are the ones that override a plan file.
fn without_defaults(mut flags: ArgMatches, command: Command) -> ArgMatches {
    for flag in command.with_flags(clap::Command::new("")).get_arguments() {
        let id = flag.get_id().as_str();
        if flags.value_source(id) != Some(ValueSource::CommandLine) {
            flags.try_clear_id(id).expect("the flags were parsed with this grammar");
        } else if flag.is_hide_set() {
            log::info!("--{} has no effect on `{}`", id.replace('_', "-"), command.name());
        }
    }
    flags
}

fn text_of(message: &clap::Error) -> String {
    message.to_string().trim_start_matches("error: ").trim_end().to_owned()
}
