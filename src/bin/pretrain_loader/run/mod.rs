//! `run`, the main job: agree, load every step, validate, checkpoint, report.

mod job;
mod report;
mod start;
mod unigram;

use std::time::Instant;

use pretrain_loader::Result;
use pretrain_loader::comm::{self, Comm};
use pretrain_loader::session::interruptible;

use crate::cli::Invocation;
use crate::outcome::Outcome;
use crate::signals;

/// Every rank must call this. The time to the first batch counts from `started`.
pub fn run(mut call: Invocation, started: Instant, comm: &dyn Comm) -> Result<Outcome> {
    let job = interruptible(signals::is_overdue, || start::start(&mut call, comm));
    let all_failed = job.as_ref().is_err_and(|error| error.is_on_every_rank());
    if all_failed && comm::gather(comm, &signals::is_overdue())?.contains(&true) {
        log::info!("stopped by a signal before the first step; what is in the cache is kept");
        return Ok(Outcome::Stopped);
    }
    let mut job = job?;
    let outcome =
        job.work().map_err(|error| error.context(format!("at step {}", job.position())))?;
    job.finish(outcome, started, call.options.json)?;
    Ok(outcome)
}
