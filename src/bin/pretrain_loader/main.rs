//! The `pretrain_loader` command. It is an ordinary user of the library, and adds what only a
//! program may own: the logger, signals and the exit status.

mod bench;
mod cli;
mod errors;
mod find;
mod inspect;
mod launch;
mod logging;
mod marked_text;
mod outcome;
mod output;
mod plan;
mod prepare;
mod progress;
mod run;
mod search;
mod show;
mod signals;
mod trace;
mod verify;
mod world;

use std::process::ExitCode;
use std::time::Instant;

use pretrain_loader::comm::{self, Comm, Launcher, SharedSetting, Solo};
use pretrain_loader::{Error, ErrorKind, Result, Settings};

use self::cli::{Command, Invocation, Parsed};
use self::outcome::Outcome;

fn main() -> ExitCode {
    logging::init();
    let launcher =
        Launcher::detect().filter(|launcher| launcher.size() > 1 && launcher.is_certain());
    logging::set_rank(launcher.map_or(0, |launcher| launcher.rank()));

    let result = match cli::parse(std::env::args_os()) {
        Ok(Parsed::Help(text)) => on_first_process(launcher, || output::print(text)),
        Ok(Parsed::Work(call)) if !call.starts_mpi() => {
            on_first_process(launcher, || dispatch(Ok(*call), &Solo).map(drop))
        }
        // A `prepare` that runs alone is no job: its errors name no host.
        Ok(Parsed::Work(call)) if call.command == Command::Prepare && !world::may_be_launched() => {
            dispatch(Ok(*call), &Solo)
        }
        Err(error) if launcher.is_none() => Err(error),
        // The other ranks may have been given flags that are fine, and be waiting for this one.
        Err(error) => in_world(Err(error)),
        Ok(Parsed::Work(call)) => in_world(Ok(*call)),
    };
    match result {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => ExitCode::from(report(&error, launcher)),
    }
}

/// For what needs no MPI, in case it is started by a launcher all the same.
fn on_first_process(
    launcher: Option<Launcher>,
    work: impl FnOnce() -> Result<()>,
) -> Result<Outcome> {
    if launcher.is_none_or(|launcher| launcher.rank() == 0) {
        work()?;
    }
    Ok(Outcome::Done)
}

fn in_world(call: Result<Invocation>) -> Result<Outcome> {
    // Before MPI, since a scheduler's warning can arrive while that is still starting.
    if call.as_ref().is_ok_and(|call| call.command == Command::Run) {
        signals::install()?;
    }
    // Bad flags, or a bad --timeout, are reported once there are ranks to share the error.
    let timeout = match call.as_ref().map(|call| call.settings.checked_timeout()) {
        Ok(Ok(timeout)) => timeout,
        _ => Settings::default().checked_timeout()?,
    };
    world::with_ranks(timeout, |comm| {
        logging::set_rank(comm.rank());
        dispatch(call, comm)
    })
}

fn dispatch(call: Result<Invocation>, comm: &dyn Comm) -> Result<Outcome> {
    let started = Instant::now();
    pretrain_loader::trap_bus_errors();
    let call = comm::settle(comm, call)?;
    comm::agree(comm, &[SharedSetting::new("the command", call.command.name())])?;
    match call.command {
        Command::Run => run::run(call, started, comm),
        Command::Bench => bench::bench(call, started, comm),
        Command::Verify => verify::verify(&call, comm),
        Command::Prepare => prepare::prepare(&call, comm).map(|()| Outcome::Done),
        Command::Inspect => inspect::inspect(&call).map(|()| Outcome::Done),
        Command::Plan => plan::plan(call).map(|()| Outcome::Done),
        Command::Show => show::show(call).map(|()| Outcome::Done),
        Command::Find if call.options.has_phrase() => {
            search::search(call, comm).map(|()| Outcome::Done)
        }
        Command::Find => find::find(call).map(|()| Outcome::Done),
    }
}

/// Reports an error from outside MPI, which every process of a launch will have.
fn report(error: &Error, launcher: Option<Launcher>) -> u8 {
    match launcher {
        // If this process left first, the launcher might end the first before it has spoken.
        Some(launcher) if launcher.rank() > 0 && error.kind() == ErrorKind::Settings => {
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
        _ => logging::fatal(error),
    }
    error.exit_status()
}
