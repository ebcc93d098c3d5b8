//! `plan`: a dry run, by arithmetic alone.

mod chart;

use indicatif::HumanCount;
use pretrain_loader::{
    Error, Outline, Packing, Preview, Result, Settings, SourceUse, StageOutline,
};
use serde::Serialize;

use crate::bad_settings;
use crate::cli::Invocation;
use crate::launch::open_preview;
use crate::output::{self, count};

#[derive(Serialize)]
struct DryRun<'a> {
    world_size: Option<usize>,
    #[serde(flatten)]
    outline: &'a Outline,
}

pub fn plan(mut call: Invocation) -> Result<()> {
    let mut preview = open_preview(&mut call, Preview::new)?;
    let (Invocation { settings, options, .. }, outline) = (call, preview.outline()?);
    options.world_size.map_or(Ok(()), |ranks| preview.check_launch(ranks))?;
    if let Some(path) = &options.svg {
        // So that a slip cannot overwrite data.
        if path.extension().is_none_or(|suffix| suffix != "svg") {
            return Err(bad_settings(format!(
                "--svg is {}; give a name that ends in .svg",
                path.display()
            )));
        }
        std::fs::write(path, chart::draw(&outline))
            .map_err(|cause| Error::io("write", path, &cause))?;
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
    if settings.has_records() {
        lines
            .push("a source has bytes, not tokens, and each record taken counts as one".to_owned());
    } else if settings.packing == Packing::Documents {
        let note = "tokens are whole rows, padding included; `run` counts what is truncated";
        lines.push(note.to_owned());
    }
    lines.push(describe_leftovers(&outline));
    if !outline.validation_samples.is_empty() {
        let samples = outline.validation_samples.values().sum::<u64>();
        lines.push(format!("each validation has {}", count(samples, "sample")));
    }
    let fitting: Vec<_> = outline.world_sizes.iter().map(u64::to_string).collect();
    let fitting = if fitting.is_empty() {
        "none, without --allow-padding".to_owned()
    } else {
        fitting.join(", ")
    };
    lines.push(format!(
        "rank counts that fit, with micro-batches of {}: {fitting}",
        settings.micro_batch_size
    ));
    lines.extend(
        options.world_size.map(|ranks| format!("it can be launched on {}", count(ranks, "rank"))),
    );
    output::result(
        &lines.join("\n"),
        &DryRun { world_size: options.world_size, outline: &outline },
        options.json,
    )
}

pub fn describe_length(outline: &Outline, settings: &Settings) -> String {
    let sizes = || outline.stages.iter().map(|stage| stage.global_batch_size);
    let size = match sizes().min().zip(sizes().max()) {
        Some((least, most)) if least < most => format!("{least} to {most}"),
        same => same.map_or(settings.global_batch_size, |(size, _)| size).to_string(),
    };
    let length =
        match (outline.sources.values().collect::<Vec<_>>().as_slice(), outline.steps_per_epoch) {
            ([only], Some(steps)) => format!(
                "{} over {}",
                count(outline.total_steps / steps, "epoch"),
                count(only.samples_per_pass, "sample")
            ),
            ([only], None) => format!(
                "{:.3} passes over {}",
                only.taken.passes,
                count(only.samples_per_pass, "sample")
            ),
            (all, _) => format!(
                "{} in {}",
                count(all.len(), "source"),
                count(outline.stages.len(), "stage")
            ),
        };
    let skipping = match outline.total_steps - outline.steps {
        0 => String::new(),
        skipped => format!(", skipping {} ({})", HumanCount(skipped), outline.skip_steps),
    };
    let steps = count(outline.total_steps, "step");
    let rows = if settings.has_records() {
        "records".to_owned()
    } else {
        format!("× {} tokens", settings.seq_length)
    };
    format!("{steps} of {size} {rows}{skipping}, {length}, seed {}", outline.seed)
}

pub fn describe_leftovers(outline: &Outline) -> String {
    format!(
        "left over: {} too few to fill a step, and {} too few to fill a sample",
        count(outline.leftover_samples, "sample"),
        count(outline.leftover_tokens, "token"),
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
        ]
    });
    let headings =
        ["source", ">has tokens", ">share", ">samples", ">tokens", ">passes", "first repeats at"];
    output::short_table(headings, rows)
}

fn stages_table(outline: &Outline) -> String {
    let rows_of = |stage: &StageOutline| -> Vec<_> {
        let steps = format!("{}-{}", stage.from_step, stage.from_step + (stage.steps - 1));
        let mut heading = Some([steps, stage.global_batch_size.to_string()]);
        let row = |(name, taken): (&String, _)| {
            let ([steps, size], [share, samples, tokens, passes]) =
                (heading.take().unwrap_or_default(), cells(taken));
            [steps, size, name.clone(), share, samples, tokens, passes]
        };
        output::by_name(&stage.sources).map(row).collect()
    };
    let headings = ["steps", ">batch", "source", ">share", ">samples", ">tokens", ">passes"];
    output::short_table(headings, outline.stages.iter().flat_map(rows_of))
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
