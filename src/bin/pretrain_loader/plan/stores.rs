//! What `plan` says of a run's requests to object stores.

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::{Fetch, FetchCost};

use crate::output::count;

/// What S3 promises. Google's store begins at 5,000 for a bucket, and Azure's at 20,000 for an account.
const REQUESTS_PER_S_OF_A_PREFIX: f64 = 5500.0;

pub fn describe(cost: &FetchCost, fetch: Fetch) -> Vec<String> {
    let in_all = format!("{} and {}", count(cost.requests, "request"), HumanBytes(cost.bytes));
    if fetch == Fetch::Whole {
        return vec![format!(
            "from the store: {in_all} to fill each cache folder, and then nothing"
        )];
    }
    let mut lines = vec![format!(
        "from the store: about {} and {} a step; {in_all} in the run",
        count(cost.requests_per_step.round() as u64, "request"),
        HumanBytes(cost.bytes_per_step as u64),
    )];
    if cost.kept_index_bytes > 0 {
        lines.push(format!(
            "and up to {} of indexes for each rank, once",
            HumanBytes(cost.kept_index_bytes)
        ));
    }
    if let Some(prefix) = &cost.busiest_prefix {
        lines.push(format!(
            "at {} requests a second, {} allows a step every {:.1} ms",
            HumanCount(REQUESTS_PER_S_OF_A_PREFIX as u64),
            pretrain_loader::printable(&prefix.to_string_lossy()),
            1e3 * cost.busiest_prefix_requests_per_step / REQUESTS_PER_S_OF_A_PREFIX,
        ));
    }
    lines
}

pub fn warn_of_rate(cost: &FetchCost, step_time_ms: Option<f64>) {
    let step_time_ms = step_time_ms.filter(|&time| time > 0.0).unwrap_or(1e3);
    let rate = cost.busiest_prefix_requests_per_step * 1e3 / step_time_ms;
    if let Some(prefix) = cost.busiest_prefix.as_ref().filter(|_| rate > REQUESTS_PER_S_OF_A_PREFIX)
    {
        log::warn!(
            "with a step every {step_time_ms} ms (see --step-time-ms), {} gets {} requests a second, \
             where one prefix allows {}; spread the shards over {} prefixes, or use --fetch whole",
            prefix.display(),
            HumanCount(rate as u64),
            HumanCount(REQUESTS_PER_S_OF_A_PREFIX as u64),
            (rate / REQUESTS_PER_S_OF_A_PREFIX).ceil(),
        );
    }
}
