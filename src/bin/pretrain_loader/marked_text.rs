//! A row's text, with the tokens that are trained on marked.

use std::io::{self, IsTerminal};

use pretrain_loader::prepare::Tokenizer;
use pretrain_loader::{IGNORE_LABEL, Result, Row};
use serde::Serialize;

const MARGIN: &str = "  | ";

/// Tokens in a row that are all targets, or none of which is.
#[derive(Serialize)]
pub struct Stretch {
    text: String,
    is_target: bool,
}

/// How targets are told from the rest.
#[derive(Clone, Copy)]
pub struct Marking {
    around_targets: [&'static str; 2],
    /// Whether it must be put on every line again.
    is_colour: bool,
    pub legend: &'static str,
}

impl Marking {
    const COLOUR: Self = Self {
        around_targets: ["\x1b[4;32m", "\x1b[0m"],
        is_colour: true,
        legend: "targets are green and underlined",
    };
    const BRACKETS: Self = Self {
        around_targets: ["⟦", "⟧"],
        is_colour: false,
        legend: "targets are between ⟦ and ⟧",
    };

    pub fn for_stdout() -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if io::stdout().is_terminal() && !is_refused { Self::COLOUR } else { Self::BRACKETS }
    }

    /// Indented, and with control characters spelled out, so that the data cannot drive the
    /// terminal.
    pub fn quoted(self, stretches: &[Stretch]) -> String {
        let mut quoted = MARGIN.to_owned();
        for Stretch { text, is_target } in stretches {
            let [open, close] = if *is_target { self.around_targets } else { ["", ""] };
            quoted += open;
            for letter in text.chars() {
                match letter {
                    '\n' if self.is_colour => quoted.extend([close, "\n", MARGIN, open]),
                    '\n' => quoted.extend(["\n", MARGIN]),
                    _ if letter.is_control() && letter != '\t' => {
                        quoted.extend(letter.escape_default());
                    }
                    _ => quoted.push(letter),
                }
            }
            quoted += close;
        }
        quoted + "\n"
    }
}

impl Stretch {
    pub fn unmarked(text: &str) -> Self {
        Self { text: text.to_owned(), is_target: false }
    }
}

/// The row's first `real` tokens, which may end with the one that is only a label. `None` if all
/// that can be targets are, as there is then nothing to tell.
pub fn stretches_of(
    row: &Row<'_>,
    real: usize,
    tokenizer: Option<&Tokenizer>,
) -> Result<Option<Vec<Stretch>>> {
    let labels = &row.labels[..row.labels.len().min(real.saturating_sub(1))];
    if !labels.contains(&IGNORE_LABEL) {
        return Ok(None);
    }
    // A label is the token after its input. One that is masked is known only as the next input.
    let mut tokens = vec![row.tokens[0]];
    let mut are_targets = vec![false];
    for (place, &label) in labels.iter().enumerate() {
        let is_target = label != IGNORE_LABEL;
        let next_input = row.tokens.get(place + 1).copied();
        let Some(token) = is_target.then_some(label).or(next_input) else { break };
        tokens.push(token);
        are_targets.push(is_target);
    }

    let mut stretches = Vec::new();
    let mut end = 0;
    for run in are_targets.chunk_by(|one, next| one == next) {
        let start = end;
        end += run.len();
        let text = match tokenizer {
            Some(tokenizer) => text_after(&tokens[..start], &tokens[start..end], tokenizer)?,
            None => {
                if start > 0 {
                    stretches.push(Stretch::unmarked(" "));
                }
                abridged(&tokens[start..end])
            }
        };
        stretches.push(Stretch { text, is_target: run[0] });
    }
    Ok(Some(stretches))
}

/// Ids say little, but for those at the edges.
fn abridged(tokens: &[i64]) -> String {
    const AT_AN_EDGE: usize = 4;
    let spelled = |ids: &[i64]| ids.iter().map(i64::to_string).collect::<Vec<_>>().join(" ");
    if tokens.len() <= 3 * AT_AN_EDGE {
        return spelled(tokens);
    }
    let (first, rest) = tokens.split_at(AT_AN_EDGE);
    let (middle, last) = rest.split_at(rest.len() - AT_AN_EDGE);
    format!("{} ({} more) {}", spelled(first), middle.len(), spelled(last))
}

/// A tokenizer may drop the space with which a text begins, so `tokens` are decoded after another.
fn text_after(earlier: &[i64], tokens: &[i64], tokenizer: &Tokenizer) -> Result<String> {
    let before = &earlier[earlier.len().saturating_sub(1)..];
    let together = tokenizer.decode(&[before, tokens].concat())?;
    match together.strip_prefix(&tokenizer.decode(before)?) {
        Some(text) => Ok(text.to_owned()),
        None => tokenizer.decode(tokens),
    }
}
