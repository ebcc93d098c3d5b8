//! Results on stdout.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use pretrain_loader::{Error, Result};
use serde::Serialize;

/// Prints a command's result as text; or, with `json`, as one object, with the text on stderr.
pub fn result(text: &str, object: &impl Serialize, json: bool) -> Result<()> {
    if !json {
        return print(text);
    }
    let _ = writeln!(io::stderr(), "{text}");
    print(serde_json::to_string(object).expect("results are plain data"))
}

/// A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", Path::new("stdout"), &cause))
        }
        _ => Ok(()),
    }
}

/// Lines up `rows` under `headings`. A heading that begins with `>` aligns its column to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(titles).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `1.23 M `, ready for a unit to follow.
pub fn si(value: f64) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(size, _)| value >= size) {
        Some((size, prefix)) => format!("{:.2} {prefix} ", value / size),
        None => format!("{value:.0} "),
    }
}

/// `1 shard`, `1,024 shards`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
