//! `verify`: read everything, and list what is wrong with it.

use indicatif::HumanBytes;
use pretrain_loader::comm::{self, Comm};
use pretrain_loader::{Result, RowKind, verify};

use crate::cli::Invocation;
use crate::outcome::Outcome;
use crate::output::{self, count, si};
use crate::progress::Progress;

pub fn verify(call: &Invocation, comm: &dyn Comm) -> Result<Outcome> {
    let mut options = verify::Options::default();
    options.checksums.clone_from(&call.options.checksums);
    options.write_checksums.clone_from(&call.options.write_checksums);
    options.max_problems = call.options.max_problems.unwrap_or(options.max_problems);

    let mut progress = None;
    let report = verify::verify(&call.settings, &options, comm, |done, total| {
        let start = || Progress::new("MiB", "bytes", 0, total >> 20, comm);
        progress.get_or_insert_with(start).update(done >> 20, done);
    })?;
    drop(progress);

    let mut lines = report.problems.clone();
    let unlisted = report.problem_count - lines.len() as u64;
    if unlisted > 0 {
        lines.push(format!("... and {unlisted} more; raise --max-problems to list them"));
    }
    let shards = count(report.shards, "shard");
    let size = HumanBytes(report.bytes);
    let rate = si(report.bytes as f64 / report.seconds);
    lines.push(match call.settings.row_kind() {
        RowKind::Records => format!("read {shards} ({size}) at {rate}bytes/s"),
        _ => format!(
            "read {shards} ({}, {size}) at {rate}bytes/s; the greatest token is {}",
            count(report.tokens, "token"),
            report.max_token
        ),
    });
    lines.push(match (report.problem_count, &options.write_checksums) {
        (0, None) => "no problems".to_owned(),
        (0, Some(path)) => format!("no problems; checksums written to {}", output::name_of(path)),
        (found, None) => count(found, "problem"),
        (found, Some(_)) => format!("{}; no checksums written", count(found, "problem")),
    });
    comm::from_rank_0(comm, || output::result(&lines.join("\n"), &report, call.options.json))?;
    Ok(if report.problem_count == 0 { Outcome::Done } else { Outcome::FoundProblems })
}
