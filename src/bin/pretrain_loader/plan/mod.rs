//! `plan`: a dry run, by arithmetic alone.

mod chart;
mod stores;

use std::fmt::Display;

use indicatif::HumanCount;
use pretrain_loader::{
    Change, FetchCost, Fit, Outline, Preview, Result, RowKind, Settings, SourceUse, TooLong,
};
use serde::Serialize;

use crate::cli::Invocation;
use crate::launch::open_preview;
use crate::output::{self, count};

#[derive(Serialize)]
struct DryRun<'a> {
    world_size: Option<usize>,
    #[serde(flatten)]
    outline: &'a Outline,
    #[serde(skip_serializing_if = "Option::is_none")]
    lengths: Option<Fit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checkpoint: Option<Resume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<FetchCost>,
}

/// Of a checkpoint that the plan accepts.
#[derive(Serialize)]
struct Resume {
    step: u64,
    changes: Vec<Change>,
}

pub fn plan(mut call: Invocation) -> Result<()> {
    let (mut preview, state) = open_preview(&mut call, Preview::new)?;
    let resume =
        state.map(|state| Resume { step: state.step(), changes: preview.changes_after(&state) });
    let outline = preview.outline()?;
    // Before anything else has brought pages of the indexes into the cache.
    let store = preview.fetch_cost()?;
    let fit = preview.fit()?;
    let Invocation { settings, options, .. } = call;
    if let Some(ranks) = options.world_size {
        preview.check_launch(ranks)?;
    }
    if let Some(path) = &options.svg {
        chart::write(&outline, path)?;
    }

    let mut lines = vec![
        describe_length(&outline, &settings),
        String::new(),
        sources_table(&outline),
        String::new(),
    ];
    if outline.stages.len() > 1 {
        lines.extend([stages_table(&outline), String::new()]);
    }
    if settings.row_kind() == RowKind::Records {
        let note = "a source has bytes, not tokens, and each record taken counts as one";
        lines.push(note.to_owned());
    } else if settings.packing.pads_rows() {
        lines.push("tokens are whole rows of --seq-length, however full".to_owned());
    }
    lines.extend(fit.iter().flat_map(|fit| describe_fit(fit, &settings)));
    lines.extend(describe_new_passes(&outline));
    lines.push(describe_leftovers(&outline));
    if !outline.validation_samples.is_empty() {
        let samples = outline.validation_samples.values().sum::<u64>();
        lines.push(format!("each validation has {}", count(samples, "sample")));
    }
    if let Some(cost) = &store {
        options.step_time()?;
        stores::warn_of_rate(cost, options.step_time_ms);
        lines.extend(stores::describe(cost, settings.fetch));
    }
    lines.push(describe_rank_counts(&outline, &settings));
    if let Some(ranks) = options.world_size {
        lines.push(format!("it can be launched on {}", count(ranks, "rank")));
    }
    if options.checkpoint.is_some() {
        lines.push(describe_resume(resume.as_ref()));
    }
    let dry_run = DryRun {
        world_size: options.world_size,
        outline: &outline,
        lengths: fit,
        checkpoint: resume,
        store,
    };
    output::result(&lines.join("\n"), &dry_run, options.json)
}

fn describe_resume(resume: Option<&Resume>) -> String {
    let Some(Resume { step, changes }) = resume else {
        return "there is no checkpoint yet, so a launch would start afresh".to_owned();
    };
    let accepted = format!("the checkpoint is accepted, and a launch would resume at step {step}");
    if changes.is_empty() {
        return format!("{accepted}; nothing changes from there on");
    }
    let rows = changes.iter().map(|change| [change.from_step.to_string(), change.what.clone()]);
    format!("{accepted}\n{}", output::short_table([">from step", "what changes"], rows))
}

fn describe_new_passes(outline: &Outline) -> impl Iterator<Item = String> {
    outline.stages.iter().filter(|stage| stage.starts_new_pass).map(|stage| {
        format!(
            "step {} starts a new pass of every source, with windows of {}",
            stage.from_step,
            count(stage.seq_length, "token")
        )
    })
}

fn describe_rank_counts(outline: &Outline, settings: &Settings) -> String {
    let fitting: Vec<_> = outline.world_sizes.iter().map(u64::to_string).collect();
    let fitting = if settings.has_budget() {
        "any".to_owned()
    } else if fitting.is_empty() {
        "none, without --allow-padding".to_owned()
    } else {
        fitting.join(", ")
    };
    format!("rank counts that fit, with {}: {fitting}", describe_micro_batches(settings))
}

pub fn describe_micro_batches(settings: &Settings) -> String {
    match (settings.max_tokens_per_micro_batch, settings.batch_duration) {
        (Some(tokens), _) => format!("micro-batches of up to {}", count(tokens, "token")),
        (_, Some(seconds)) => format!("micro-batches of up to {seconds} s"),
        _ => format!("micro-batches of {}", settings.micro_batch_size),
    }
}

/// What `--seq-length` cuts off, and what it pads.
fn describe_fit(fit: &Fit, settings: &Settings) -> Vec<String> {
    let share = |part: u64, whole: u64| percent(part as f64 / whole.max(1) as f64);
    let about = if fit.examined < fit.documents { "about " } else { "" };
    let fate = match settings.too_long {
        _ if fit.too_long_documents == 0 => String::new(),
        TooLong::Drop => {
            format!("; with their groups, {} are dropped", HumanCount(fit.dropped_documents))
        }
        TooLong::Error => "; the first to come ends the run, by --too-long error".to_owned(),
        _ => format!(
            "; truncating cuts off {} ({}), and leaves {} with no target",
            count(fit.truncated_tokens, "token"),
            share(fit.truncated_tokens, fit.tokens),
            HumanCount(fit.truncated_before_targets),
        ),
    };
    let mut lines = vec![format!(
        "too long for --seq-length {}: {about}{} of {} ({}){fate}",
        fit.seq_length,
        HumanCount(fit.too_long_documents),
        count(fit.documents, "document"),
        share(fit.too_long_documents, fit.documents),
    )];
    if !settings.has_budget() {
        let inputs = fit.documents.saturating_mul(fit.seq_length as u64);
        lines.push(format!(
            "padding: {about}{} of the inputs; --max-tokens-per-micro-batch would leave it out",
            share(fit.padding_tokens, inputs)
        ));
    }
    lines
}

pub fn describe_length(outline: &Outline, settings: &Settings) -> String {
    let steps = count(outline.total_steps, "step");
    let stages = || outline.stages.iter();
    let size = range_of(stages().map(|stage| stage.global_batch_size), settings.global_batch_size);
    let length = range_of(stages().map(|stage| stage.seq_length), settings.seq_length);
    let rows = match settings.row_kind() {
        RowKind::Records => "records".to_owned(),
        _ => format!("× {length} tokens"),
    };
    let skipping = match outline.total_steps - outline.steps {
        0 => String::new(),
        skipped => format!(", skipping {} ({})", HumanCount(skipped), outline.skip_steps),
    };
    let passes = describe_passes(outline);
    format!("{steps} of {size} {rows}{skipping}, {passes}, seed {}", outline.seed)
}

fn range_of<T: Copy + Ord + Display>(
    values: impl Iterator<Item = T> + Clone,
    if_none: T,
) -> String {
    let least = values.clone().min().unwrap_or(if_none);
    let most = values.max().unwrap_or(least);
    if least < most { format!("{least} to {most}") } else { least.to_string() }
}

fn describe_passes(outline: &Outline) -> String {
    let sources: Vec<_> = outline.sources.values().collect();
    let [only] = sources[..] else {
        let stages = count(outline.stages.len(), "stage");
        return format!("{} in {stages}", count(sources.len(), "source"));
    };
    let samples = count(only.samples_per_pass, "sample");
    match outline.steps_per_epoch {
        Some(steps) => format!("{} over {samples}", count(outline.total_steps / steps, "epoch")),
        None => format!("{:.3} passes over {samples}", only.taken.passes),
    }
}

pub fn describe_leftovers(outline: &Outline) -> String {
    let at_changes: u64 = outline.sources.values().map(|source| source.leftover_at_changes).sum();
    let of_changes = match at_changes {
        0 => String::new(),
        tokens => format!("; and {} of windows at changes of length", count(tokens, "token")),
    };
    format!(
        "left over: {} too few to fill a step, and {} too few to fill a sample{of_changes}",
        count(outline.leftover_samples, "sample"),
        count(outline.leftover_tokens - at_changes, "token"),
    )
}

fn sources_table(outline: &Outline) -> String {
    let rows = output::by_name(&outline.sources).map(|(name, source)| {
        let [share, samples, tokens, passes] = cells(&source.taken);
        let repeats =
            source.first_repeat_step.map_or("never".to_owned(), |step| format!("step {step}"));
        [
            name.clone(),
            HumanCount(source.tokens_per_pass).to_string(),
            share,
            samples,
            tokens,
            passes,
            repeats,
            source.retired_from_step.map_or(String::new(), |step| format!("step {step}")),
        ]
    });
    let any_retires = outline.sources.values().any(|source| source.retired_from_step.is_some());
    let retired = if any_retires { "retired from" } else { "" };
    let headings = [
        "source",
        ">has tokens",
        ">share",
        ">samples",
        ">tokens",
        ">passes",
        "first repeats at",
        retired,
    ];
    output::short_table(headings, rows)
}

/// A line for each source of each stage. A stage's own cells are on its first.
fn stages_table(outline: &Outline) -> String {
    let mut rows = Vec::new();
    for stage in &outline.stages {
        let steps = format!("{}-{}", stage.from_step, stage.from_step + (stage.steps - 1));
        let mut stage_cells =
            [steps, stage.global_batch_size.to_string(), stage.seq_length.to_string()];
        for (name, taken) in output::by_name(&stage.sources) {
            let [steps, size, length] = std::mem::take(&mut stage_cells);
            let [share, samples, tokens, passes] = cells(taken);
            rows.push([steps, size, length, name.clone(), share, samples, tokens, passes]);
        }
    }
    let headings =
        ["steps", ">batch", ">length", "source", ">share", ">samples", ">tokens", ">passes"];
    output::short_table(headings, rows.into_iter())
}

fn cells(taken: &SourceUse) -> [String; 4] {
    [
        percent(taken.share),
        HumanCount(taken.samples).to_string(),
        HumanCount(taken.tokens).to_string(),
        format!("{:.3}", taken.passes),
    ]
}

/// A tiny share keeps two digits, so that it does not look like none.
fn percent(share: f64) -> String {
    let decimals = if share > 0.0 { (-share.log10().floor() - 1.0).max(1.0) as usize } else { 1 };
    format!("{:.decimals$}%", 100.0 * share)
}
