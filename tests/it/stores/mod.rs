//! Data in object stores and on web servers, against servers on loopback.

mod as_on_disk;
mod conformance;
mod credentials;
mod economy;
mod faults;
mod web;

use serde_json::Value;

use crate::support::*;

/// A folder whose `bucket` is also `s3://bucket`.
struct Served {
    folder: Folder,
    store: Store,
}

impl Served {
    /// The `flags` are those of `tests/slow-store`.
    fn new(flags: &str) -> Self {
        let folder = Folder::new();
        Self { store: Store::slow(&folder, flags), folder }
    }

    /// With the Megatron pairs `web/0` and `web/1`, of 100,000 tokens each.
    fn with_web(flags: &str) -> Self {
        let served = Self::new(flags);
        served.folder.documents("bucket/web/0", 0, &[50; 2000]);
        served.folder.documents("bucket/web/1", 100_000, &[40; 2500]);
        served
    }

    /// `@` in the `flags` stands for `s3://bucket`.
    fn job(&self, ranks: usize, flags: &str) -> Job {
        launch(&self.folder, ranks, &flags.replace('@', "s3://bucket")).with_store(&self.store)
    }

    /// `@` in the `flags` stands for the bucket's folder.
    fn on_disk(&self, ranks: usize, flags: &str) -> Job {
        launch(&self.folder, ranks, &flags.replace('@', "bucket"))
    }

    /// Checks that the store gives the disk's trace, and returns its report.
    #[track_caller]
    fn assert_same_trace(&self, ranks: usize, flags: &str) -> Value {
        self.on_disk(ranks, &format!("{flags} --trace disk")).json();
        let report = self.job(ranks, &format!("{flags} --trace store")).json();
        assert_same_traces(&self.folder, flags);
        report
    }
}

fn launch(folder: &Folder, ranks: usize, flags: &str) -> Job {
    if ranks == 1 { folder.alone(flags) } else { folder.on_ranks(ranks, flags) }
}

/// Compares the traces `disk` and `store`.
#[track_caller]
fn assert_same_traces(folder: &Folder, case: &str) {
    let expected = folder.trace("disk").0;
    assert!(!expected[0].is_empty(), "nothing was read: {case}");
    assert!(folder.trace("store").0 == expected, "the traces differ: {case}");
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}
