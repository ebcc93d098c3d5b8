//! `show`: what a step holds, and where each row's tokens lie.

use pretrain_loader::prepare::Tokenizer;
use pretrain_loader::{Preview, Result, Row, ShownStep, Span};
use serde::Serialize;

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::launch::open_preview;
use crate::marked_text::{Marking, Stretch, stretches_of};
use crate::output::{self, count};
use crate::trace::{Line, Phase};

const TOKENS_SHOWN: usize = 6;

#[derive(Serialize)]
struct StepLine<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    skipped: bool,
    spans: &'a [Vec<Span>],
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<&'a [Option<usize>]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a [String]>,
    /// By row, where some tokens are not targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    marked_text: Option<&'a [Option<Vec<Stretch>>]>,
}

pub fn show(mut call: Invocation) -> Result<()> {
    let steps = call.options.step.take().filter(|steps| steps.iter().next().is_some());
    let Some(steps) = steps else {
        return Err(bad_settings("there is nothing to show; give --step, such as --step 5-7,20"));
    };
    let tokenizer =
        call.settings.tokenizer.is_some().then(|| Tokenizer::open(&call.settings)).transpose()?;
    let (mut preview, _) = open_preview(&mut call, Preview::new)?;
    let sources: Vec<_> = preview.sources().map(String::from).collect();
    for step in steps.iter() {
        let shown = preview.show(step)?;
        let ranks = call.options.world_size.map(|ranks| preview.ranks(step, ranks)).transpose()?;
        let texts = tokenizer.as_ref().map(|tokenizer| texts_of(&shown, tokenizer)).transpose()?;
        let marked = marked_rows(&shown, tokenizer.as_ref())?;
        let text = if call.options.json {
            let line = Line::new(Phase::Train, &shown.batch, &sources);
            output::json(&StepLine {
                line,
                skipped: shown.is_skipped,
                spans: &shown.spans,
                ranks: ranks.as_deref(),
                text: texts.as_deref(),
                marked_text: texts.is_some().then_some(&marked),
            })
        } else {
            describe(&shown, &sources, ranks.as_deref()) + &quote_rows(texts.as_deref(), &marked)
        };
        if !output::print_to_reader(text)? {
            break;
        }
    }
    Ok(())
}

/// The text of each row's real input tokens.
fn texts_of(shown: &ShownStep, tokenizer: &Tokenizer) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for (row, spans) in shown.batch.rows().zip(&shown.spans) {
        let real: usize = spans.iter().map(length_of).sum();
        texts.push(tokenizer.decode(&row.tokens[..row.tokens.len().min(real)])?);
    }
    Ok(texts)
}

fn length_of(span: &Span) -> usize {
    (span.tokens.end - span.tokens.start) as usize
}

/// Those that have tokens which are not targets.
fn marked_rows(
    shown: &ShownStep,
    tokenizer: Option<&Tokenizer>,
) -> Result<Vec<Option<Vec<Stretch>>>> {
    let rows = shown.batch.rows().zip(&shown.spans);
    rows.map(|(row, spans)| stretches_of(&row, spans.iter().map(length_of).sum(), tokenizer))
        .collect()
}

/// Each row that is marked, or that has a text.
fn quote_rows(texts: Option<&[String]>, marked: &[Option<Vec<Stretch>>]) -> String {
    let marking = Marking::for_stdout();
    let mut quoted = String::new();
    for (slot, stretches) in marked.iter().enumerate() {
        let text = texts.map_or("", |texts| &texts[slot]);
        if let Some(stretches) = stretches {
            quoted += &format!("\nrow {slot} ({}):\n{}", marking.legend, marking.quoted(stretches));
        } else if !text.is_empty() {
            quoted += &format!("\nrow {slot}:\n{}", marking.quoted(&[Stretch::unmarked(text)]));
        }
    }
    quoted
}

/// A line for each span. A row's own cells are on its first.
fn describe(shown: &ShownStep, sources: &[String], ranks: Option<&[Option<usize>]>) -> String {
    let mut lines = Vec::new();
    for (slot, (row, spans)) in shown.batch.rows().zip(&shown.spans).enumerate() {
        let mut row_cells = [
            slot.to_string(),
            or_dash(ranks.and_then(|ranks| ranks[slot])),
            match (row.sample, row.dropped) {
                (Some(sample), _) => sources[sample.source].clone(),
                (None, Some(_)) => "(too long)".to_owned(),
                (None, None) => "(padding)".to_owned(),
            },
            or_dash(row.sample.map(|sample| sample.pass)),
        ];
        for [file, document, range, begins] in span_cells(&row, spans) {
            let [slot, rank, source, pass] = std::mem::take(&mut row_cells);
            lines.push([slot, rank, source, pass, file, document, range, begins]);
        }
    }
    let headings = [">row", ">rank", "source", ">pass", "file", ">document", "tokens", "begins"];
    format!(
        "step {}{}: {}, {}\n{}\n",
        shown.batch.step(),
        if shown.is_skipped { " (skipped)" } else { "" },
        count(shown.spans.len(), "row"),
        count(shown.batch.global_targets(), "target"),
        output::table(headings, lines.into_iter()),
    )
}

/// Each span's file, document, place and beginning. Padding has one line of empty cells.
fn span_cells(row: &Row<'_>, spans: &[Span]) -> Vec<[String; 4]> {
    if spans.is_empty() {
        return vec![Default::default()];
    }
    let mut cells = Vec::new();
    let mut start = 0;
    for span in spans {
        let begins = match row.record {
            Some(record) if record.member.is_empty() => format!("{:.80}", record.entry),
            Some(record) => record.member.escape_debug().to_string(),
            None => {
                let tokens = row.tokens.iter().skip(start).take(length_of(span).min(TOKENS_SHOWN));
                tokens.map(i64::to_string).collect::<Vec<_>>().join(" ")
            }
        };
        let file = span.file.display().to_string();
        cells.push([file, or_dash(span.document), format!("{:?}", span.tokens), begins]);
        start += length_of(span);
    }
    cells
}

fn or_dash(number: Option<impl ToString>) -> String {
    number.map_or("-".to_owned(), |number| number.to_string())
}
