//! `show`: what a step holds, and where each row's tokens lie.

use pretrain_loader::prepare::Tokenizer;
use pretrain_loader::{Preview, Result, Row, ShownStep, Span};
use serde::Serialize;

use crate::bad_settings;
use crate::cli::Invocation;
use crate::launch::open_preview;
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
}

pub fn show(mut call: Invocation) -> Result<()> {
    let steps = call.options.step.take().filter(|steps| steps.iter().next().is_some());
    let steps = steps.ok_or_else(|| {
        bad_settings("there is nothing to show; give --step, such as --step 5-7,20")
    })?;
    let tokenizer =
        call.settings.tokenizer.is_some().then(|| Tokenizer::open(&call.settings)).transpose()?;
    let mut preview = open_preview(&mut call, Preview::new)?;
    let sources: Vec<_> = preview.sources().map(String::from).collect();
    for step in steps.iter() {
        let shown = preview.show(step)?;
        let ranks = call.options.world_size.map(|ranks| preview.ranks(step, ranks)).transpose()?;
        let texts = tokenizer.as_ref().map(|it| texts_of(&shown, it)).transpose()?;
        let text = if call.options.json {
            let line = Line::new(Phase::Train, &shown.batch, &sources);
            output::json(&StepLine {
                line,
                skipped: shown.is_skipped,
                spans: &shown.spans,
                ranks: ranks.as_deref(),
                text: texts.as_deref(),
            })
        } else {
            let rows = texts.iter().flatten().enumerate().filter(|(_, text)| !text.is_empty());
            let rows = rows.map(|(slot, text)| format!("\nrow {slot}:\n{}", quoted(text)));
            describe(&shown, &sources, ranks.as_deref()) + &rows.collect::<String>()
        };
        if !output::print_to_reader(text)? {
            break;
        }
    }
    Ok(())
}

/// The text of each row's real input tokens.
fn texts_of(shown: &ShownStep, tokenizer: &Tokenizer) -> Result<Vec<String>> {
    let text_of = |(row, spans): (Row<'_>, &Vec<Span>)| {
        let real: u64 = spans.iter().map(|span| span.tokens.end - span.tokens.start).sum();
        tokenizer.decode(&row.tokens[..row.tokens.len().min(real as usize)])
    };
    shown.batch.rows().zip(&shown.spans).map(text_of).collect()
}

/// Indented, and with control characters spelled out, so that the data cannot drive the terminal.
fn quoted(text: &str) -> String {
    let visible = |it: char| match it.is_control() && it != '\t' {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    };
    let line = |line: &str| format!("  | {}\n", line.chars().map(visible).collect::<String>());
    text.split('\n').map(line).collect()
}

/// A line for each span.
fn describe(shown: &ShownStep, sources: &[String], ranks: Option<&[Option<usize>]>) -> String {
    let or_dash = |number: Option<u64>| number.map_or("-".to_owned(), |number| number.to_string());
    let mut lines = Vec::new();
    for (slot, (row, spans)) in shown.batch.rows().zip(&shown.spans).enumerate() {
        let rank = or_dash(ranks.and_then(|ranks| ranks[slot]).map(|rank| rank as u64));
        let source = row.sample.map_or("(padding)", |sample| &sources[sample.source]).to_owned();
        let mut heading =
            Some([slot.to_string(), rank, source, or_dash(row.sample.map(|it| it.pass))]);
        let mut tokens = row.tokens;
        let mut details = |span: &Span| {
            let own;
            (own, tokens) =
                tokens.split_at(tokens.len().min((span.tokens.end - span.tokens.start) as usize));
            let begins: Vec<_> = own.iter().take(TOKENS_SHOWN).map(i64::to_string).collect();
            [
                span.file.display().to_string(),
                or_dash(span.document),
                format!("{:?}", span.tokens),
                row.record.map_or(begins.join(" "), |it| it.member.escape_debug().to_string()),
            ]
        };
        let details: Vec<_> = spans.iter().map(&mut details).collect();
        let no_details = details.is_empty().then(Default::default);
        for [file, document, range, begins] in details.into_iter().chain(no_details) {
            let [slot, rank, source, pass] = heading.take().unwrap_or_default();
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
