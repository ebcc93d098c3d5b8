//! The mixture over the run, as an SVG: each source's share of each stage, stacked, with marks
//! where a source repeats or retires and where the rows change length.

use std::cmp::Reverse;
use std::path::Path;

use indicatif::HumanCount;
use pretrain_loader::{Outline, Result, StageOutline};

use crate::errors::{bad_settings, file_error};

/// Okabe and Ito's colours, which stay apart for colour-blind readers. The grey is for the rest.
const COLOURS: [&str; 8] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];
const LEFT: f64 = 56.0;
const TOP: f64 = 44.0;
const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 300.0;

/// One colour's worth of sources.
struct Band<'a> {
    label: String,
    sources: Vec<&'a String>,
    first_repeat_step: Option<u64>,
    retired_from_step: Option<u64>,
}

pub fn write(outline: &Outline, path: &Path) -> Result<()> {
    // So that a slip cannot overwrite data.
    if path.extension().is_none_or(|suffix| suffix != "svg") {
        let problem = format!("--svg is {}; give a name that ends in .svg", path.display());
        return Err(bad_settings(problem));
    }
    std::fs::write(path, draw(outline)).map_err(|cause| file_error("write", path, &cause))
}

fn draw(outline: &Outline) -> String {
    let x = |step: u64| LEFT + WIDTH * step as f64 / outline.total_steps.max(1) as f64;
    let y = |share: f64| TOP + HEIGHT * (1.0 - share);
    let title = format!("Share of the samples, over {} steps", HumanCount(outline.total_steps));
    let mut shapes = vec![text(LEFT, 24.0, "start", &title)];
    let mut dots = Vec::new();
    let mut crosses = Vec::new();

    let mut below = vec![0.0; outline.stages.len()];
    for (number, (band, colour)) in bands(outline).iter().zip(COLOURS).enumerate() {
        for (stage, below) in outline.stages.iter().zip(&mut below) {
            let share = band.share_of(stage);
            let steps = stage.from_step..stage.from_step + stage.steps;
            let left = x(steps.start);
            let top = y(*below + share);
            shapes.push(rectangle(left, top, x(steps.end) - left, HEIGHT * share, colour));
            let repeat = band.first_repeat_step.filter(|step| steps.contains(step));
            dots.extend(repeat.map(|step| dot(x(step), y(*below + share / 2.0))));
            if band.retired_from_step == Some(steps.end) {
                crosses.push(cross(x(steps.end), y(*below + share / 2.0)));
            }
            *below += share;
        }
        let top = TOP + 22.0 * number as f64;
        shapes.push(rectangle(LEFT + WIDTH + 20.0, top, 14.0, 14.0, colour));
        shapes.push(text(LEFT + WIDTH + 42.0, top + 12.0, "start", &band.label));
    }
    if !dots.is_empty() {
        dots.push(dot(LEFT + WIDTH + 27.0, TOP + HEIGHT - 7.0));
        shapes.push(text(
            LEFT + WIDTH + 42.0,
            TOP + HEIGHT - 2.0,
            "start",
            "the source first repeats",
        ));
    }
    if !crosses.is_empty() {
        crosses.push(cross(LEFT + WIDTH + 27.0, TOP + HEIGHT - 29.0));
        shapes.push(text(LEFT + WIDTH + 42.0, TOP + HEIGHT - 24.0, "start", "the source retires"));
    }
    shapes.extend(changes_of_length(outline, x));
    dots.extend(crosses);
    for quarter in 0..=4u8 {
        let step = (u128::from(outline.total_steps) * u128::from(quarter) / 4) as u64;
        shapes.push(text(x(step), TOP + HEIGHT + 20.0, "middle", &HumanCount(step).to_string()));
        shapes.push(text(
            LEFT - 8.0,
            y(f64::from(quarter) / 4.0) + 4.0,
            "end",
            &format!("{}%", 25 * quarter),
        ));
    }
    shapes.push(text(LEFT + WIDTH / 2.0, TOP + HEIGHT + 42.0, "middle", "step"));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 980 400\" font-family=\"sans-serif\" \
         font-size=\"13\">\n{}\n{}\n{}\n</svg>\n",
        rectangle(0.0, 0.0, 980.0, 400.0, "white"),
        shapes.join("\n"),
        dots.join("\n"),
    )
}

/// A line and a label where each length begins, unless there is only one.
fn changes_of_length(outline: &Outline, x: impl Fn(u64) -> f64) -> Vec<String> {
    let periods: Vec<_> = outline.stages.chunk_by(|a, b| a.seq_length == b.seq_length).collect();
    let mut shapes = Vec::new();
    for (number, stages) in periods.iter().enumerate().filter(|_| periods.len() > 1) {
        let StageOutline { from_step, seq_length, starts_new_pass, .. } = stages[0];
        let left = x(from_step);
        let label = format!("L = {seq_length}{}", if starts_new_pass { ", new pass" } else { "" });
        // The stages of a warm-up are narrow, so each label has a line of its own.
        let top = TOP + 4.0 + 18.0 * (number % 16) as f64;
        shapes.push(rectangle(left, TOP, 1.0, HEIGHT, "black"));
        shapes.push(rectangle(left + 1.0, top, 8.0 + 7.0 * label.len() as f64, 16.0, "white"));
        shapes.push(text(left + 5.0, top + 13.0, "start", &label));
    }
    shapes
}

/// The greatest sources have a band each, and any others share the last.
fn bands(outline: &Outline) -> Vec<Band<'_>> {
    let mut sources: Vec<_> =
        outline.sources.iter().filter(|(_, source)| source.taken.samples > 0).collect();
    sources.sort_by_key(|(_, source)| Reverse(source.taken.samples));
    let mut rest = Vec::new();
    if sources.len() > COLOURS.len() {
        rest = sources.split_off(COLOURS.len() - 1);
    }
    let mut bands = Vec::new();
    for (name, source) in sources {
        bands.push(Band {
            label: format!("{name} ({:.2} passes)", source.taken.passes),
            sources: vec![name],
            first_repeat_step: source.first_repeat_step,
            retired_from_step: source.retired_from_step,
        });
    }
    if !rest.is_empty() {
        bands.push(Band {
            label: format!("{} others", rest.len()),
            sources: rest.iter().map(|(name, _)| *name).collect(),
            first_repeat_step: None,
            retired_from_step: None,
        });
    }
    bands
}

impl Band<'_> {
    fn share_of(&self, stage: &StageOutline) -> f64 {
        self.sources
            .iter()
            .filter_map(|name| stage.sources.get(*name))
            .map(|taken| taken.share)
            .sum()
    }
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        r#"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{colour}" shape-rendering="crispEdges"/>"#
    )
}

fn dot(x: f64, y: f64) -> String {
    format!(
        r#"<circle cx="{x:.2}" cy="{y:.2}" r="5" fill="white" stroke="black" stroke-width="2"/>"#
    )
}

fn cross(x: f64, y: f64) -> String {
    format!(
        r#"<path d="M{x:.2} {y:.2}m-5 -5l10 10m0 -10l-10 10" stroke="black" stroke-width="3"/>"#
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text x="{x:.2}" y="{y:.2}" text-anchor="{anchor}">{words}</text>"#)
}
