//! From the command line to a command and its settings.
//!
//! Every command accepts every flag, so that a job's flags can be handed to `inspect` or `verify`
//! as they are. A command's help shows only those that it uses.

mod command;
mod options;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use pretrain_loader::{Error, PlanFile, Result, Settings};

pub use self::command::Command;
pub use self::options::Options;

const EXAMPLES: &str = "\
Examples:
  Try it on a generated corpus:
    mpirun -n 8 pretrain_loader

  Load Megatron files, validate on 1% of them, and resume after any interruption:
    mpirun -n 8 pretrain_loader --data-path 'web/part_{000..127}' --split 99,1 \\
        --global-batch-size 512 --micro-batch-size 4 --checkpoint run1 --save-interval 1000

  Load raw tokens:
    pretrain_loader --data-path train.bin --valid-data-path val.bin --dtype uint16

  Train straight from S3, with the credentials that `aws` would use:
    mpirun -n 8 pretrain_loader --data-path s3://corpora/web

  Tokenize text, once:
    mpirun -n 8 pretrain_loader prepare --input 'web/*.jsonl.zst' --output-prefix web \\
        --tokenizer openai-community/gpt2 --append-eod

  Mix two sources with document-aware rows, and ask what a step of that run holds:
    mpirun -n 8 pretrain_loader --data-path 0.7 web 0.3 code --train-iters 50000 \\
        --reset-position-ids --eod-mask-loss
    pretrain_loader show --data-path 0.7 web 0.3 code --train-iters 50000 --step 41200

  Look at a dataset, check all of it, and measure it:
    pretrain_loader inspect --data-path web
    mpirun -n 8 pretrain_loader verify --data-path web --vocab-size 50257
    mpirun -n 8 pretrain_loader bench --data-path web --seconds 10

Exit status: 0 done, 1 failed, 2 bad settings, 75 stopped by a signal with the state saved.";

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
        Err(error) => return Err(bad_flags(error)),
    };
    let (command, flags) = match matches.remove_subcommand() {
        Some((name, flags)) => (Command::named(&name), flags),
        None => (Command::Run, matches),
    };

    let mut invocation =
        Invocation { command, settings: Settings::default(), options: Options::default() };
    if let Some(path) = flags.get_one::<PathBuf>("config") {
        invocation.read_plan_file(path)?;
    }
    invocation.override_with(without_defaults(flags, command))?;
    invocation.options.check_paths()?;
    Ok(Parsed::Work(Box::new(invocation)))
}

impl Invocation {
    pub fn starts_mpi(&self) -> bool {
        match self.command {
            Command::Run | Command::Bench | Command::Verify | Command::Prepare => true,
            Command::Find => self.options.has_phrase(),
            Command::Plan | Command::Show | Command::Inspect => false,
        }
    }

    fn read_plan_file(&mut self, path: &Path) -> Result<()> {
        let file = PlanFile::read(path)?;
        self.settings = file.settings()?;
        self.options = file.command_options()?;
        self.options.start_paths_from(file.folder());
        Ok(())
    }

    fn override_with(&mut self, mut flags: ArgMatches) -> Result<()> {
        // Only the loader's own flags count: the `--source` of `find` is not the key `source`.
        for flag in Settings::augment_args(clap::Command::new("")).get_arguments() {
            let key = flag.get_id().as_str();
            if flags.contains_id(key) {
                self.settings.clear_alternatives_to(key);
            }
        }
        self.settings.update_from_arg_matches_mut(&mut flags).map_err(bad_flags)?;
        self.options.update_from_arg_matches_mut(&mut flags).map_err(bad_flags)
    }
}

fn grammar() -> clap::Command {
    let subcommands = Command::ALL.map(|command| {
        command.with_flags(clap::Command::new(command.name())).about(command.about())
    });
    Command::Run
        .with_flags(clap::Command::new("pretrain_loader"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(EXAMPLES)
        .max_term_width(100)
        .args_conflicts_with_subcommands(true)
        .subcommands(subcommands)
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

fn bad_flags(error: clap::Error) -> Error {
    Error::from_lines(pretrain_loader::ErrorKind::Settings, &text_of(&error))
}

fn text_of(message: &clap::Error) -> String {
    message.to_string().trim_start_matches("error: ").trim_end().to_owned()
}
