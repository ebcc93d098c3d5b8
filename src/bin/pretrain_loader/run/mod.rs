//! `run`, the main job: agree, load every step, validate, checkpoint, report.

mod report;
mod unigram;

use std::time::{Duration, Instant};

use pretrain_loader::comm::{self, Comm, StopVote, Term};
use pretrain_loader::{Checkpoints, Error, Loader, Outline, Result, ValidationLoss};
use serde::{Deserialize, Serialize};

use self::report::{RankReport, Records, Report, Truncated};
use self::unigram::Unigram;
use crate::cli::{Invocation, Options};
use crate::launch::{Waits, open_loader};
use crate::progress::Progress;
use crate::signals;
use crate::trace::{Phase, Trace};
use crate::{Outcome, bad_settings, output};
use pretrain_loader::internals::interruptible;

pub fn run(mut call: Invocation, mpi_up: Instant, comm: &dyn Comm) -> Result<Outcome> {
    let mut job = match interruptible(signals::is_overdue, || Job::start(&mut call, mpi_up, comm)) {
        Err(error)
            if error.is_on_every_rank()
                && comm::gather(comm, &signals::is_overdue())?.contains(&true) =>
        {
            log::info!("stopped by a signal before the first step; what is in the cache is kept");
            return Ok(Outcome::Stopped);
        }
        started => started?,
    };
    let outcome = job.work().map_err(|error| job.locate(error))?;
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
    outline: Outline,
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
    steps: u64,
    tokens: u64,
    truncated: Truncated,
    /// With a manifest, what stands in for the tokens and the loss.
    records: Option<Records>,
    training_time: Duration,
    waits: Waits,
}

impl<'a> Job<'a> {
    fn start(call: &mut Invocation, mpi_up: Instant, comm: &'a dyn Comm) -> Result<Self> {
        let Invocation { settings, options, .. } = call;
        // These decide when the ranks meet, so a difference would set them waiting for each other.
        let terms = [
            Term::optional("--eval-interval", options.eval_interval),
            Term::optional("--save-interval", options.save_interval),
            Term::optional("--checkpoint", options.checkpoint.as_ref().map(|_| "a folder")),
        ];
        comm::agree(comm, &terms)?;
        let step_time = comm::settle(comm, options.step_time())?;
        let mut loader = open_loader(settings, comm)?;
        comm::settle(comm, check(options, settings.has_validation()))?;

        let open = |folder| Checkpoints::open(folder, settings, comm);
        let checkpoints = options.checkpoint.as_deref().map(open).transpose()?;
        let saved: Option<Saved<Unigram>> =
            checkpoints.as_ref().map_or(Ok(None), |it| it.resume(&mut loader, comm))?;
        let saved_at = saved.is_some().then(|| loader.position());
        let owes_validation = saved.as_ref().is_some_and(|saved| saved.owes_validation);
        let model = comm::settle(
            comm,
            Unigram::new(saved.map(|saved| saved.model), settings.vocab_size, &loader.data()),
        )?;
        loader.set_vocab_size(model.vocab_size)?;
        loader.start(comm)?;
        let outline = loader.outline(comm)?;
        let trace = options.trace.as_deref().map(|folder| Trace::create(folder, &loader, comm));
        let trace = comm::settle(comm, trace.transpose())?;

        report::log_plan(&outline, &loader, settings, comm.size());
        if let Some(folder) = &options.checkpoint {
            let verb = if saved_at.is_some() { "resuming from" } else { "no checkpoint yet in" };
            log::info!("{verb} {}: beginning at step {}", folder.display(), loader.position());
        }
        Ok(Self {
            end: settings
                .stop_step
                .unwrap_or(u64::MAX)
                .clamp(loader.position(), loader.total_steps()),
            comm,
            loader,
            outline,
            model,
            checkpoints,
            trace,
            vote: StopVote::new(),
            eval_interval: options.eval_interval,
            save_interval: options.save_interval,
            step_time,
            saved_at,
            validated: None,
            owes_validation,
            steps: 0,
            tokens: 0,
            truncated: Truncated::default(),
            records: settings.has_records().then(Records::default),
            training_time: Duration::ZERO,
            waits: Waits::new(mpi_up),
        })
    }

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
        let unit = if self.records.is_some() { "records" } else { "tokens" };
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
            self.training_time += began.elapsed();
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
            self.tokens += batch.targets();
            if learns {
                self.model.learn(&batch);
                batch.rows().for_each(|row| self.truncated.add(&row));
                self.records.iter_mut().for_each(|records| records.add(&batch));
            }
        }
        std::thread::sleep(self.step_time);
        self.steps += 1;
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
                    sum.add(&row, if self.records.is_some() { f64::NAN } else { row_loss(&row) });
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
            report::describe_loss(&loss.total, self.records.is_some())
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

    fn locate(&self, error: Error) -> Error {
        error.context(format!("at step {}", self.loader.position()))
    }

    fn finish(self, outcome: Outcome, json: bool) -> Result<Outcome> {
        let Self { comm, loader, waits, .. } = self;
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

        let seconds = self.training_time.as_secs_f64();
        let mine = RankReport {
            rank: comm.rank(),
            host: comm::host(),
            steps: self.steps,
            tokens_per_s: if self.steps > 0 { self.tokens as f64 / seconds } else { 0.0 },
            truncated: self.truncated,
            records: self.records,
            wait_s: waits.total.as_secs_f64(),
            first_batch_s: waits.first_batch.map(|time| time.as_secs_f64()),
        };
        let ranks = self.vote.finish(comm).and_then(|_| comm::gather(comm, &mine));
        let ranks = ranks.map_err(|error| error.context(format!("at step {position}")))?;
        let report =
            Report::new(position, &self.outline, self.validated.map(|(_, loss)| loss), ranks);
        comm::from_rank_0(comm, || output::result(&report.text(), &report, json))?;
        Ok(outcome)
    }
}

fn check(options: &Options, has_validation: bool) -> Result<()> {
    let problem = match (options.eval_interval, options.save_interval) {
        (Some(0), _) => "--eval-interval is 0; it must be at least 1",
        (_, Some(0)) => "--save-interval is 0; it must be at least 1",
        (Some(_), _) if !has_validation => {
            "--eval-interval needs validation data; add --split or --valid-data-path"
        }
        (_, Some(_)) if options.checkpoint.is_none() => {
            "--save-interval needs a folder to save in; add --checkpoint"
        }
        _ => return Ok(()),
    };
    Err(bad_settings(problem))
}
