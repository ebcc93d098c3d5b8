//! From the flags to a job that is ready for its first step, resumed if there is a checkpoint.

use std::time::Instant;

use pretrain_loader::comm::{self, Comm, SharedSetting, Solo, StopVote};
use pretrain_loader::{Checkpoints, Loader, Order, Outline, Result, Settings};

use super::tally::Tally;
use super::unigram::Unigram;
use super::{Job, Saved};
use crate::bad_settings;
use crate::cli::{Invocation, Options};
use crate::launch::{Waits, open_loader};
use crate::output::count;
use crate::plan::{describe_leftovers, describe_length};
use crate::trace::Trace;

impl<'a> Job<'a> {
    /// Every rank must call this.
    pub(super) fn start(
        call: &mut Invocation,
        mpi_up: Instant,
        comm: &'a dyn Comm,
    ) -> Result<Self> {
        let Invocation { settings, options, .. } = call;
        // These decide when the ranks meet, so a difference would set them waiting for each other.
        let terms = [
            SharedSetting::optional("--eval-interval", options.eval_interval),
            SharedSetting::optional("--save-interval", options.save_interval),
            SharedSetting::optional(
                "--checkpoint",
                options.checkpoint.as_ref().map(|_| "a folder"),
            ),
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
        // Only rank 0 speaks of it, and `start` has built any tables that the others need.
        let outline = (comm.rank() == 0).then(|| loader.outline(&Solo));
        let outline = comm::settle(comm, outline.transpose())?;
        let trace = options.trace.as_deref().map(|folder| Trace::create(folder, &loader, comm));
        let trace = comm::settle(comm, trace.transpose())?;

        if let Some(outline) = &outline {
            log_plan(outline, &loader, settings, comm.size());
        }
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
            tally: Tally::new(settings.has_records()),
            waits: Waits::new(mpi_up),
        })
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

fn log_plan(outline: &Outline, loader: &Loader, settings: &Settings, ranks: usize) {
    log::info!("plan: {}", describe_length(outline, settings));
    log::info!("{}", describe_leftovers(outline));
    log::info!(
        "layout: {}, micro-batches of {}, {} on this rank",
        count(ranks, "rank"),
        settings.micro_batch_size,
        count(loader.threads(), "loader thread"),
    );
    let mut sources = outline.sources.values();
    if outline.steps_per_epoch.is_none()
        && sources.all(|source| source.first_repeat_step == Some(0))
        && outline.samples > 0
        && settings.order != Order::Megatron
    {
        log::info!("the data is smaller than one step, so every step repeats samples");
    } else if outline.sources.len() > 1 {
        log_repeats(outline);
    }
}

fn log_repeats(outline: &Outline) {
    let repeating = || outline.sources.iter().filter(|(_, it)| it.first_repeat_step.is_some());
    let most = repeating().max_by(|a, b| a.1.taken.passes.total_cmp(&b.1.taken.passes));
    if let Some((name, source)) = most {
        log::info!(
            "repeats: {}, most of all {name}, with {:.3} passes; `plan` lists them",
            count(repeating().count(), "source"),
            source.taken.passes
        );
    }
}
