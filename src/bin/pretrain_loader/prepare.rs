//! `prepare`: text to tokens, once.

use std::path::Path;

use indicatif::HumanBytes;
use pretrain_loader::Result;
use pretrain_loader::comm::{self, Comm};
use pretrain_loader::prepare::{self, Activity, Report};

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::inspect::describe_statistics;
use crate::output::{self, count, si};
use crate::progress::Progress;

/// The progress of the activity under way.
struct Shown {
    activity: Activity,
    /// The bytes that were done when it began, which do not count towards its rate.
    first: u64,
    progress: Progress,
}

impl Shown {
    fn new(activity: Activity, done: u64, total: u64, comm: &dyn Comm) -> Self {
        let name = if activity == Activity::Tokenizing { "tokenized MiB" } else { "written MiB" };
        let progress = Progress::new(name, "bytes", done >> 20, total >> 20, comm);
        Self { activity, first: done, progress }
    }
}

/// Every rank must call this.
pub fn prepare(call: &Invocation, comm: &dyn Comm) -> Result<()> {
    let prefix = comm::settle(comm, output_prefix(call))?;
    let mut shown: Option<Shown> = None;
    let show = |activity, done: u64, total: u64| {
        shown.take_if(|earlier| earlier.activity != activity);
        let shown = shown.get_or_insert_with(|| Shown::new(activity, done, total, comm));
        shown.progress.update(done >> 20, done - shown.first);
    };
    let report = prepare::prepare(&call.settings, &call.options.input, prefix, comm, show)?;
    drop(shown);
    comm::from_rank_0(comm, || output::result(&describe(&report), &report, call.options.json))
}

fn output_prefix(call: &Invocation) -> Result<&Path> {
    let fix = "such as data/web for data/web_text_document.bin";
    match call.options.output_prefix.as_deref() {
        None => Err(bad_settings(format!("the output has no name; give --output-prefix, {fix}"))),
        Some(folder) if folder.to_string_lossy().ends_with('/') => Err(bad_settings(format!(
            "--output-prefix is the folder {}; give the start of a file's name, {fix}",
            folder.display()
        ))),
        Some(prefix) if prefix.to_str().is_none() => {
            Err(bad_settings(format!("--output-prefix is not valid UTF-8; give a name {fix}")))
        }
        Some(prefix) => Ok(prefix),
    }
}

fn describe(report: &Report) -> String {
    let Report { dtype, seconds, input_bytes, .. } = *report;
    let empty = match report.empty_documents {
        0 => String::new(),
        empty => format!(" ({empty} empty)"),
    };
    let ends = match report.eod_token {
        Some(token) => format!("each ended by {token}"),
        None => "with no end token added".to_owned(),
    };
    let skipped = match report.skipped_records {
        0 => String::new(),
        skipped => format!("; {} skipped", count(skipped, "bad record")),
    };
    let statistics = report.statistics.map(|found| describe_statistics(found) + "\n");
    let work = match input_bytes.saturating_sub(report.reused_bytes) {
        0 => "it had been tokenized already".to_owned(),
        read => format!(
            "tokenized {} in {seconds:.1} s, at {}bytes/s",
            HumanBytes(read),
            si(read as f64 / seconds)
        ),
    };
    format!(
        "{}: {} of {dtype} in {}{empty}, {ends}{skipped}\n{}{work}",
        output::name_of(&report.path),
        count(report.tokens, "token"),
        count(report.documents, "document"),
        statistics.unwrap_or_default(),
    )
}
