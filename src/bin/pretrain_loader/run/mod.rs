//! `run`, the main job: agree, load every step, validate, checkpoint, report.

mod report;
mod start;
mod tally;
mod unigram;

use std::time::{Duration, Instant};

use pretrain_loader::comm::{self, Comm, StopVote};
use pretrain_loader::internals::interruptible;
use pretrain_loader::{Checkpoints, Loader, Outline, Result, ValidationLoss};
use serde::{Deserialize, Serialize};

use self::report::{RankReport, Report};
use self::tally::Tally;
use self::unigram::Unigram;
use crate::cli::Invocation;
use crate::launch::Waits;
use crate::progress::Progress;
use crate::trace::{Phase, Trace};
use crate::{Outcome, output, signals};

pub fn run(mut call: Invocation, mpi_up: Instant, comm: &dyn Comm) -> Result<Outcome> {
    let started = interruptible(signals::is_overdue, || Job::start(&mut call, mpi_up, comm));
    let all_failed = started.as_ref().is_err_and(|error| error.is_on_every_rank());
    if all_failed && comm::gather(comm, &signals::is_overdue())?.contains(&true) {
        log::info!("stopped by a signal before the first step; what is in the cache is kept");
        return Ok(Outcome::Stopped);
    }
    let mut job = started?;
    let outcome =
        job.work().map_err(|error| error.context(format!("at step {}", job.loader.position())))?;
    job.finish(outcome, call.options.json)
}

/// What `run` keeps beside the loader's state.
#[derive(Serialize, Deserialize)]
struct Saved<M> {
    model: M,
    /// Whether a signal cut short the validation that was due at the saved step.
    owes_validation: bool,
}

struct Job<'a> {
    comm: &'a dyn Comm,
    loader: Loader,
    /// On rank 0.
    outline: Option<Outline>,
    model: Unigram,
    checkpoints: Option<Checkpoints>,
    trace: Option<Trace>,
    vote: StopVote,
    eval_interval: Option<u64>,
    save_interval: Option<u64>,
    step_time: Duration,
    /// The step before which this launch ends.
    end: u64,
    /// The step that the checkpoint on disk resumes at.
    saved_at: Option<u64>,
    /// The last loss, and the step before which it was taken.
    validated: Option<(u64, ValidationLoss)>,
    owes_validation: bool,
    tally: Tally,
    waits: Waits,
}

impl Job<'_> {
    fn work(&mut self) -> Result<Outcome> {
        let outcome = self.train()?;
        self.save()?;
        if self.loader.position() < self.loader.total_steps() {
            return Ok(outcome);
        }
        let outcome = self.validate()?;
        self.loader.check_data(self.comm)?;
        Ok(outcome)
    }

    fn train(&mut self) -> Result<Outcome> {
        let unit = if self.tally.has_records() { "records" } else { "tokens" };
        let mut progress = Progress::new("step", unit, self.loader.position(), self.end, self.comm);
        let mut global_tokens = 0;
        if self.owes_validation {
            self.validate()?;
        }
        loop {
            let (began, before) = (Instant::now(), self.loader.position());
            if self.loader.position() < self.end
                && self.vote.should_stop(signals::has_arrived(), self.comm)?
            {
                return Ok(Outcome::Stopped);
            }
            let Some(targets) = self.take_step()? else { return Ok(Outcome::Done) };
            self.tally.time += began.elapsed();
            global_tokens += targets;
            let done = self.loader.position();
            progress.update(done, global_tokens);

            // What falls due in skipped steps is done after the next one that is taken.
            let is_due = |interval: Option<u64>| interval.is_some_and(|it| done / it > before / it);
            if is_due(self.eval_interval) {
                self.validate()?;
            }
            if is_due(self.save_interval) {
                self.save()?;
            }
        }
    }

    /// Gives the step's targets over all ranks, or `None` if there are no more steps.
    fn take_step(&mut self) -> Result<Option<u64>> {
        let learns = self.loader.speaks_for_replica();
        let Some(mut step) = self.waits.begin(|| self.loader.next_step(self.comm))? else {
            return Ok(None);
        };
        while let Some(batch) = self.waits.next(&mut step)? {
            self.trace.as_mut().map_or(Ok(()), |trace| trace.record(Phase::Train, &batch))?;
            self.tally.add(&batch, learns);
            if learns {
                self.model.learn(&batch);
            }
        }
        std::thread::sleep(self.step_time);
        self.tally.steps += 1;
        Ok(Some(step.global_targets()))
    }

    /// A stop request cuts it short, since the time to save may be short too.
    fn validate(&mut self) -> Result<Outcome> {
        let position = self.loader.position();
        let is_done = self.validated.as_ref().is_some_and(|(at, _)| *at == position);
        let Some(mut validation) = self.loader.validation().filter(|_| !is_done) else {
            return Ok(Outcome::Done);
        };
        self.owes_validation = true;
        self.model.sync(self.comm)?;
        let (row_loss, mut sum) = (self.model.row_loss(), self.loader.loss_sum());
        while let Some(mut step) = self.waits.begin(|| validation.next_step(self.comm))? {
            while let Some(batch) = self.waits.next(&mut step)? {
                self.trace.as_mut().map_or(Ok(()), |trace| trace.record(Phase::Valid, &batch))?;
                for row in batch.rows() {
                    // Records have no loss, and NaN says so.
                    sum.add(&row, if self.tally.has_records() { f64::NAN } else { row_loss(&row) });
                }
            }
            if self.vote.should_stop(signals::has_arrived(), self.comm)? {
                log::info!("step {position}: validation was cut short by a signal");
                return Ok(Outcome::Stopped);
            }
        }
        let loss = sum.reduce(self.comm)?;
        log::info!(
            "step {position}: {}",
            report::describe_loss(&loss.total, self.tally.has_records())
        );
        (self.validated, self.owes_validation) = (Some((position, loss)), false);
        Ok(Outcome::Done)
    }

    fn save(&mut self) -> Result<()> {
        let position = self.loader.position();
        let Some(checkpoints) = &self.checkpoints else { return Ok(()) };
        if self.saved_at != Some(position) {
            self.model.sync(self.comm)?;
            let saved = Saved { model: &self.model, owes_validation: self.owes_validation };
            checkpoints.save(&self.loader, &saved, self.comm)?;
            log::debug!("step {position}: saved");
            self.saved_at = Some(position);
        }
        Ok(())
    }

    fn finish(self, outcome: Outcome, json: bool) -> Result<Outcome> {
        let Self { comm, loader, tally, waits, .. } = self;
        let position = loader.position();
        let why = if let Outcome::Stopped = outcome { "stopped by a signal" } else { "finished" };
        match (self.saved_at, outcome) {
            (Some(_), _) => log::info!("{why} at step {position}, with the checkpoint saved"),
            (None, Outcome::Stopped) => log::info!(
                "{why} at step {position}; nothing was saved without --checkpoint, but \
                 --start-step {position} carries on"
            ),
            (None, _) => {}
        }

        let mine = RankReport {
            rank: comm.rank(),
            host: comm::host(),
            steps: tally.steps,
            tokens_per_s: tally.tokens_per_s(),
            truncated: tally.truncated,
            records: tally.records,
            wait_s: waits.total.as_secs_f64(),
            first_batch_s: waits.first_batch.map(|time| time.as_secs_f64()),
        };
        let ranks = self.vote.finish(comm).and_then(|_| comm::gather(comm, &mine));
        let ranks = ranks.map_err(|error| error.context(format!("at step {position}")))?;
        comm::from_rank_0(comm, || {
            let outline = self.outline.expect("rank 0 has it");
            let report =
                Report::new(position, &outline, self.validated.map(|(_, loss)| loss), ranks);
            output::result(&report.text(), &report, json)
        })?;
        Ok(outcome)
    }
}
