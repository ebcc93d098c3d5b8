//! From the flags to a job that is ready for its first step, resumed if there is a checkpoint.

use std::time::Duration;

use pretrain_loader::comm::{self, Comm, SharedSetting, Solo};
use pretrain_loader::session::Stats;
use pretrain_loader::{Checkpoints, Loader, Outline, Result, Settings};

use super::job::{Job, Saved};
use super::unigram::Unigram;
use crate::cli::{Invocation, Options};
use crate::errors::bad_settings;
use crate::launch::open_session;
use crate::output::count;
use crate::plan::{describe_leftovers, describe_length, describe_micro_batches};
use crate::trace::Trace;

/// Every rank must call this.
pub fn start<'a>(call: &mut Invocation, comm: &'a dyn Comm) -> Result<Job<'a>> {
    let Invocation { settings, options, .. } = call;
    agree_on_meetings(options, comm)?;
    let step_time = comm::settle(comm, options.step_time())?;
    let mut session = open_session(settings, comm)?;
    let has_validation = session.loader().validation_sources().next().is_some();
    comm::settle(comm, check_intervals(options, has_validation))?;

    let mut checkpoints = None;
    let mut saved: Option<Saved<Unigram>> = None;
    if let Some(folder) = &options.checkpoint {
        let opened = Checkpoints::open(folder, settings, comm)?;
        saved = session.resume_from(&opened, comm)?;
        checkpoints = Some(opened);
    }
    let position = session.loader().position();
    let saved_at = saved.is_some().then_some(position);
    let owes_validation = saved.as_ref().is_some_and(|saved| saved.owes_validation);
    let saved_model = saved.map(|saved| saved.model);
    let model = Unigram::new(saved_model, settings.vocab_size, &session.loader().data());
    let model = comm::settle(comm, model)?;
    session.set_vocab_size(model.vocab_size)?;
    session.start(comm)?;

    // Only rank 0 speaks of it, and `start` has built any tables that the others need.
    let outline = (comm.rank() == 0).then(|| session.outline(&Solo));
    let outline = comm::settle(comm, outline.transpose())?;
    let loader = session.loader();
    let trace = options.trace.as_deref().map(|folder| Trace::create(folder, loader, comm));
    let trace = comm::settle(comm, trace.transpose())?;

    // Starting passes over the skipped steps, if no other is left.
    let position = loader.position();
    if let Some(outline) = &outline {
        log_plan(outline, loader, settings, comm.size());
    }
    if let Some(folder) = &options.checkpoint {
        let verb = if saved_at.is_some() { "resuming from" } else { "no checkpoint yet in" };
        log::info!("{verb} {}: beginning at step {position}", folder.display());
    }
    Ok(Job {
        comm,
        end: settings.stop_step.unwrap_or(u64::MAX).clamp(position, loader.total_steps()),
        session,
        row_kind: settings.row_kind(),
        outline,
        model,
        checkpoints,
        trace,
        eval_interval: options.eval_interval,
        save_interval: options.save_interval,
        step_time,
        saved_at,
        validated: None,
        owes_validation,
        training_stats: Stats::default(),
        validation_stats: Stats::default(),
        training_time: Duration::ZERO,
    })
}

/// These decide when the ranks meet, so a difference would set them waiting for each other.
fn agree_on_meetings(options: &Options, comm: &dyn Comm) -> Result<()> {
    let shared = [
        SharedSetting::optional("--eval-interval", options.eval_interval),
        SharedSetting::optional("--save-interval", options.save_interval),
        SharedSetting::optional("--checkpoint", options.checkpoint.as_ref().map(|_| "a folder")),
    ];
    comm::agree(comm, &shared)
}

fn check_intervals(options: &Options, has_validation: bool) -> Result<()> {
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
        "layout: {}, {}, {} on this rank",
        count(ranks, "rank"),
        describe_micro_batches(settings),
        count(loader.threads(), "loader thread"),
    );
    if is_data_smaller_than_a_step(outline, settings) {
        log::info!("the data is smaller than one step, so every step repeats samples");
    } else if outline.sources.len() > 1 {
        log_repeats(outline);
    }
}

fn is_data_smaller_than_a_step(outline: &Outline, settings: &Settings) -> bool {
    let is_stream = outline.steps_per_epoch.is_none();
    let repeats_at_once =
        outline.sources.values().all(|source| source.first_repeat_step == Some(0));
    // An order that mixes passes can repeat at once however much data there is.
    is_stream && outline.samples > 0 && repeats_at_once && !settings.order.mixes_passes()
}

fn log_repeats(outline: &Outline) {
    let repeating: Vec<_> =
        outline.sources.iter().filter(|(_, source)| source.first_repeat_step.is_some()).collect();
    let most = repeating.iter().max_by(|(_, a), (_, b)| a.taken.passes.total_cmp(&b.taken.passes));
    if let Some((name, source)) = most {
        log::info!(
            "repeats: {}, most of all {name}, with {:.3} passes; `plan` lists them",
            count(repeating.len(), "source"),
            source.taken.passes
        );
    }
}
