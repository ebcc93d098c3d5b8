//! All that a release has offered is still there: its Rust items, flags, plan-file keys and JSON
//! keys. `stored/surface/` lists them. More may be added, so a listing is only ever a subset.

mod binary;
mod library;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored/surface");

/// Also writes the whole of `today` to `target/tmp/`, from where the next release can store it.
#[track_caller]
fn assert_nothing_is_lost(listing: &str, today: &BTreeSet<String>) {
    let written = Path::new(env!("CARGO_TARGET_TMPDIR")).join(listing);
    fs::write(&written, String::from_iter(today.iter().map(|line| format!("{line}\n")))).unwrap();

    let released = fs::read_to_string(Path::new(STORED).join(listing)).unwrap();
    assert!(!released.is_empty());
    let lost: Vec<_> = released.lines().filter(|line| !today.contains(*line)).collect();
    assert!(
        lost.is_empty(),
        "these were released, and are gone or changed; compare {}:\n{}",
        written.display(),
        lost.join("\n")
    );
}
