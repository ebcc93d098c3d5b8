//! Results on stdout.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::{Result, RowKind, Traffic, printable};
use serde::Serialize;

use crate::errors::file_error;

/// Prints a command's result as text; or, with `json`, as one object, with the text on stderr.
pub fn result(text: &str, object: &impl Serialize, json: bool) -> Result<()> {
    if !json {
        return print(text);
    }
    let _ = writeln!(io::stderr(), "{text}");
    print(self::json(object))
}

pub fn json(object: &impl Serialize) -> String {
    serde_json::to_string(object).expect("results are plain data")
}

pub fn print(text: impl Display) -> Result<()> {
    print_to_reader(text).map(drop)
}

/// Gives false if the reader has gone away, as `head` does. That is no error.
pub fn print_to_reader(text: impl Display) -> Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(file_error("write to", Path::new("stdout"), &cause)),
    }
}

/// A file's name, for a line of a result.
pub fn name_of(path: &std::path::Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Lines up `rows` under `headings`. A heading that begins with `>` aligns its column to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows = rows.map(|row| row.map(|cell| printable(&cell).into_owned()));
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

/// A [`table`] of the first few of `rows`.
pub fn short_table<const N: usize>(
    headings: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> String {
    const MOST_ROWS: usize = 40;
    let table = table(headings, rows.by_ref().take(MOST_ROWS));
    match rows.count() {
        0 => table,
        more => format!("{table}\n... and {more} more, which --json lists"),
    }
}

/// In natural order: 2 before 10.
pub fn by_name<T>(named: &BTreeMap<String, T>) -> impl Iterator<Item = (&String, &T)> {
    let mut all: Vec<_> = named.iter().collect();
    all.sort_by(|(a, _), (b, _)| alphanumeric_sort::compare_str(a, b));
    all.into_iter()
}

/// `1.23 M `, ready for a unit to follow.
pub fn si(value: f64) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(size, _)| value >= size) {
        Some((size, prefix)) => format!("{:.2} {prefix} ", value / size),
        None => format!("{value:.0} "),
    }
}

/// `tokens` or `records`.
pub fn plural(row_kind: RowKind) -> String {
    format!("{}s", row_kind.unit())
}

/// `1 shard`, `1,024 shards`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// `None` if no store was asked anything.
pub fn describe_traffic(traffic: Traffic) -> Option<String> {
    (traffic.requests > 0).then(|| {
        let (bytes, requests) =
            (HumanBytes(traffic.fetched_bytes), count(traffic.requests, "request"));
        format!(
            "fetched {bytes} in {requests}, {} of them tried again",
            HumanCount(traffic.retries)
        )
    })
}
