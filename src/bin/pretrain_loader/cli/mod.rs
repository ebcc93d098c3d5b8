//! From the command line to a command and its settings.
//!
//! Every command accepts every flag, so that a job's flags can be handed to `inspect` or `verify`
//! as they are. A command's help shows only those that it uses.

mod command;
mod examples;
mod options;
#[cfg(test)]
mod reference;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use pretrain_loader::{Error, PlanFile, Result, Settings};

pub use self::command::Command;
pub use self::options::Options;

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
        let grammar = command.with_flags(clap::Command::new(command.name()));
        grammar.about(command.about()).after_help(examples::of(command))
    });
    Command::Run
        .with_flags(clap::Command::new("pretrain_loader"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(examples::overview())
        .max_term_width(100)
        .args_conflicts_with_subcommands(true)
        .subcommands(subcommands)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments of each command line in a help's examples. Quoted words have no spaces.
    fn command_lines(help: &str) -> Vec<Vec<String>> {
        let joined = help.replace("\\\n", " ");
        let lines = joined.lines().filter(|line| line.starts_with("    "));
        let from_program = |line: &str| {
            let words = line.split_whitespace().skip_while(|word| *word != "pretrain_loader");
            words.map(|word| word.trim_matches('\'').to_owned()).collect()
        };
        lines.map(from_program).collect()
    }

    #[test]
    fn each_command_has_examples_that_give_only_flags_that_it_uses() {
        for command in Command::ALL {
            let mut grammar = grammar();
            let own = grammar.find_subcommand_mut(command.name()).unwrap();
            let lines = command_lines(&own.get_after_help().unwrap().to_string());
            assert!(!lines.is_empty(), "{} has no example", command.name());
            for line in lines {
                assert_eq!(line[1], command.name());
                let flags = own.try_get_matches_from_mut(&line[1..]).unwrap();
                for flag in own.get_arguments().filter(|flag| flag.is_hide_set()) {
                    let source = flags.value_source(flag.get_id().as_str());
                    assert_ne!(source, Some(ValueSource::CommandLine), "{flag} in {line:?}");
                }
            }
        }
    }

    #[test]
    fn the_overviews_examples_are_accepted() {
        let lines = command_lines(&examples::overview());
        assert!(!lines.is_empty());
        for line in lines {
            grammar().try_get_matches_from(line).unwrap();
        }
    }
}
