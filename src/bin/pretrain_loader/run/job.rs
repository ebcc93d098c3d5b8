//! A job that has started: its training loop, validations, checkpoints and end.

use std::time::{Duration, Instant};

use pretrain_loader::comm::{self, Comm};
use pretrain_loader::session::{Session, Stats};
use pretrain_loader::{Batch, Checkpoints, Outline, Result, RowKind, Traffic, ValidationLoss};
use serde::{Deserialize, Serialize};

use super::report::{self, RankReport, Report};
use super::unigram::Unigram;
use crate::outcome::Outcome;
use crate::progress::Progress;
use crate::trace::{Phase, Trace};
use crate::{output, signals};

/// What `run` keeps beside the loader's state.
#[derive(Serialize, Deserialize)]
pub struct Saved<M> {
    pub model: M,
    /// Whether a signal cut short the validation that was due at the saved step.
    pub owes_validation: bool,
}

pub struct Job<'a> {
    pub comm: &'a dyn Comm,
    pub session: Session,
    pub row_kind: RowKind,
    /// On rank 0.
    pub outline: Option<Outline>,
    pub model: Unigram,
    pub checkpoints: Option<Checkpoints>,
    pub trace: Option<Trace>,
    pub eval_interval: Option<u64>,
    pub save_interval: Option<u64>,
    pub step_time: Duration,
    /// The step before which this launch ends.
    pub end: u64,
    /// The step that the checkpoint on disk resumes at.
    pub saved_at: Option<u64>,
    /// The last loss, and the step before which it was taken.
    pub validated: Option<(u64, ValidationLoss)>,
    pub owes_validation: bool,
    /// Rows are summed over the ranks, so only the one that speaks for a replica counts them.
    pub training_stats: Stats,
    pub validation_stats: Stats,
    /// What the steps took, without validating and saving.
    pub training_time: Duration,
}

impl Job<'_> {
    pub fn position(&self) -> u64 {
        self.session.loader().position()
    }

    /// Every rank must call this.
    pub fn work(&mut self) -> Result<Outcome> {
        let outcome = self.train()?;
        self.save()?;
        if self.position() < self.session.loader().total_steps() {
            return Ok(outcome);
        }
        let outcome = self.validate()?;
        self.session.loader().check_data(self.comm)?;
        Ok(outcome)
    }

    /// Every rank must call this. Reports the job.
    pub fn finish(self, outcome: Outcome, started: Instant, json: bool) -> Result<()> {
        let comm = self.comm;
        let position = self.position();
        self.log_end(outcome);

        let mine = self.rank_report(started);
        let ranks = self.session.finish(comm).and_then(|()| comm::gather(comm, &mine));
        let ranks = ranks.map_err(|error| error.context(format!("at step {position}")))?;
        comm::from_rank_0(comm, || {
            let outline = self.outline.expect("rank 0 has it");
            let loss = self.validated.map(|(_, loss)| loss);
            let report = Report::new(position, &outline, loss, ranks);
            output::result(&report.text(self.row_kind), &report, json)
        })
    }

    fn train(&mut self) -> Result<Outcome> {
        let unit = output::plural(self.row_kind);
        let mut progress = Progress::new("step", &unit, self.position(), self.end, self.comm);
        let mut global_targets = 0;
        if self.owes_validation {
            self.validate()?;
        }
        loop {
            let began = Instant::now();
            let before = self.position();
            if before < self.end && self.should_stop()? {
                return Ok(Outcome::Stopped);
            }
            let Some(targets) = self.take_step()? else { return Ok(Outcome::Done) };
            self.training_time += began.elapsed();
            global_targets += targets;
            let after = self.position();
            progress.update(after, global_targets);

            // What falls due in skipped steps is done after the next one that is taken.
            let is_due = |interval: u64| after / interval > before / interval;
            if self.eval_interval.is_some_and(is_due) {
                self.validate()?;
            }
            if self.save_interval.is_some_and(is_due) {
                self.save()?;
            }
        }
    }

    /// Gives the step's targets over all ranks, or `None` if there are no more steps.
    fn take_step(&mut self) -> Result<Option<u64>> {
        loop {
            let asked = Instant::now();
            let batch = self.session.next_batch(self.comm)?;
            self.training_stats.count_wait(asked);
            let Some(batch) = batch else { return Ok(None) };
            self.train_on(&batch)?;
            if batch.ends_step() {
                std::thread::sleep(self.step_time);
                return Ok(Some(batch.global_targets()));
            }
        }
    }

    fn train_on(&mut self, batch: &Batch) -> Result<()> {
        self.trace(Phase::Train, batch)?;
        self.training_stats.count_batch(batch.info());
        if !self.session.loader().speaks_for_replica() {
            return Ok(());
        }
        self.training_stats.count_rows(batch.info());
        self.model.learn(batch);
        Ok(())
    }

    /// A stop request cuts it short, since the time to save may be short too.
    fn validate(&mut self) -> Result<Outcome> {
        let position = self.position();
        if self.validated.as_ref().is_some_and(|(step, _)| *step == position) {
            return Ok(Outcome::Done);
        }
        let Some(mut validation) = self.session.validation() else { return Ok(Outcome::Done) };
        self.owes_validation = true;
        self.model.sync(self.comm)?;
        let row_loss = self.model.row_loss(self.row_kind);
        let mut losses = Vec::new();
        loop {
            let asked = Instant::now();
            let batch = validation.next_batch(self.comm)?;
            self.validation_stats.count_wait(asked);
            let Some(batch) = batch else { break };
            self.validation_stats.count_batch(batch.info());
            self.trace(Phase::Valid, &batch)?;
            losses.clear();
            losses.extend(batch.rows().map(|row| row_loss(&row)));
            validation.add(batch.info(), &losses)?;
            if batch.ends_step() && self.should_stop()? {
                log::info!("step {position}: validation was cut short by a signal");
                return Ok(Outcome::Stopped);
            }
        }
        let loss = validation.reduce(self.comm)?;
        log::info!("step {position}: {}", report::describe_loss(&loss.total, self.row_kind));
        self.validated = Some((position, loss));
        self.owes_validation = false;
        Ok(Outcome::Done)
    }

    fn save(&mut self) -> Result<()> {
        let position = self.position();
        let Some(checkpoints) = &self.checkpoints else { return Ok(()) };
        if self.saved_at == Some(position) {
            return Ok(());
        }
        self.model.sync(self.comm)?;
        let saved = Saved { model: &self.model, owes_validation: self.owes_validation };
        checkpoints.save(self.session.loader(), &saved, self.comm)?;
        log::debug!("step {position}: saved");
        self.saved_at = Some(position);
        Ok(())
    }

    fn should_stop(&mut self) -> Result<bool> {
        self.session.should_stop(signals::has_arrived(), self.comm)
    }

    fn trace(&mut self, phase: Phase, batch: &Batch) -> Result<()> {
        match &mut self.trace {
            Some(trace) => trace.record(phase, batch),
            None => Ok(()),
        }
    }

    fn log_end(&self, outcome: Outcome) {
        let position = self.position();
        let was_stopped = matches!(outcome, Outcome::Stopped);
        let why = if was_stopped { "stopped by a signal" } else { "finished" };
        if self.saved_at.is_some() {
            log::info!("{why} at step {position}, with the checkpoint saved");
        } else if was_stopped {
            log::info!(
                "{why} at step {position}; nothing was saved without --checkpoint, but \
                 --start-step {position} carries on"
            );
        }
    }

    fn rank_report(&self, started: Instant) -> RankReport {
        let training = &self.training_stats;
        let validation = &self.validation_stats;
        let mut tokens_per_s = 0.0;
        if training.steps > 0 {
            tokens_per_s = training.targets as f64 / self.training_time.as_secs_f64();
        }
        let first_batch_at = training.first_batch_at.into_iter().chain(validation.first_batch_at);
        RankReport {
            rank: self.comm.rank(),
            host: comm::host(),
            steps: training.steps,
            tokens_per_s,
            truncated: report::Truncated::of(training),
            masked: report::Masked::of(training, self.session.loader().sources()),
            records: (self.row_kind == RowKind::Records).then(|| report::Records::of(training)),
            wait_s: (training.wait + validation.wait).as_secs_f64(),
            first_batch_s: first_batch_at.min().map(|time| (time - started).as_secs_f64()),
            traffic: Traffic::so_far(),
        }
    }
}
