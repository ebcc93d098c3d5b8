//! From a request to finished files.
//!
//! Rank 0 surveys the inputs into a [`Job`]. Each input is one or more streams, which are read from
//! their start and cut into pieces of a few MiB. Any thread of any rank turns a piece into a part,
//! and adds it to its rank's journal. When all parts exist their places in the output are known, so
//! the ranks copy them into drafts side by side, and one rank gives the drafts their names.
//!
//! No cut depends on ranks or threads, so a later launch can use whatever parts it finds.

mod drafts;
mod encoder;
mod hub;
mod input;
mod job;
mod journal;
mod json;
mod launch;
mod lines;
mod origin;
mod output;
mod parquet;
mod shape;
mod stream;
mod tokenize;
mod tokenizer;
mod workshop;

use std::sync::Arc;
use std::time::Instant;

use self::job::Job;
use self::launch::Launch;
use self::output::Output;
pub use self::tokenizer::Tokenizer;
use super::{Activity, Place, Report, Request};
use crate::base::Result;
use crate::base::progress::Heartbeat;
use crate::comm::{self, Comm, Reduce};

type Progress<'a> = &'a mut dyn FnMut(Activity, u64, u64);

/// Every rank must call this.
pub(super) fn make(request: Request, comm: &dyn Comm, progress: Progress<'_>) -> Result<Report> {
    let (started, Request { settings, inputs, place }) = (Instant::now(), request);
    let deadline = comm::settle(comm, settings.check_ranges().and(settings.deadline()))?;

    let (is_first, asked) = (comm.rank() == 0, settings.clone());
    let survey = move |heartbeat: &Heartbeat| {
        is_first.then(|| Job::survey(&asked, inputs, heartbeat)).transpose()
    };
    let job = comm::long_work(comm, deadline, drop, survey)?;
    let job = Arc::new(comm::from_rank_0(comm, || Ok(job.expect("rank 0 has surveyed")))?);
    let stem = match place {
        Place::Stem(stem) => Ok(stem),
        Place::Cache => settings.cache_folder().map(|it| it.join("text").join(job.name())),
    };
    let output = Arc::new(Output::new(comm::settle(comm, stem)?, &job));

    let (mut lacked, mut built) = (i64::MAX, Ok(job.input_bytes()));
    let provenance = loop {
        let sought = Arc::clone(&output);
        let found = deadline.run(output.token_file().display(), move || sought.find());
        let found = comm::settle(comm, found)?;
        match comm.all_reduce(vec![found.is_none().into()], Reduce::Sum)?[0] {
            0 => break found.expect("no rank lacks it"),
            // A failure does not matter if its cause was another job that finished first.
            lacking if lacking < lacked => lacked = lacking,
            _ => return Err(built.err().unwrap_or_else(|| output.vanished().on_every_rank())),
        }
        built = Launch::new(&job, &output, found.is_none(), settings.threads, deadline, comm)
            .and_then(|launch| launch.build(comm, progress));
        if let Some(error) = built.as_ref().err().filter(|error| !error.is_on_every_rank()) {
            return Err(error.clone());
        }
    };
    Ok(Report {
        path: output.token_file(),
        dtype: provenance.dtype,
        tokens: provenance.tokens,
        documents: provenance.documents,
        empty_documents: provenance.empty_documents,
        vocab_size: provenance.vocab_size,
        eod_token: provenance.eod_token,
        input_bytes: job.input_bytes(),
        reused_bytes: built.unwrap_or(0),
        seconds: started.elapsed().as_secs_f64(),
    })
}
