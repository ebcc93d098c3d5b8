//! Putting values into messages.

use std::fmt::Display;

use serde::Serialize;

use super::printable::printable_within;
use super::url::without_secrets;

/// How many of a list a message shows.
pub const FEW: usize = 8;

/// Joins the first few of `items` for a message, and counts the rest.
pub fn first_few<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const LONGEST: usize = 400;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(FEW)
        .map(|item| printable_within(LONGEST, &without_secrets(&item.to_string())).into_owned())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Warns of the first few of `items`, if there are any.
pub fn warn_of<T: Display>(what: &str, items: impl IntoIterator<Item = T>) {
    let items = first_few(items);
    if !items.is_empty() {
        log::warn!("{what}: {items}");
    }
}

#[cfg(feature = "prepare")]
pub fn in_mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// The name by which users give `choice`, which is a variant of an enum.
pub fn name_of(choice: &impl Serialize) -> String {
    serde_plain::to_string(choice).expect("a choice is a plain name")
}
