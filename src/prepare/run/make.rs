//! Looking for the output, and making it until every rank sees it.

use std::sync::Arc;
use std::time::Instant;

use super::attempt::Attempt;
use super::job::Job;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::{self, Comm, Reduce};
use crate::prepare::output::{Output, OutputFormat};
use crate::prepare::provenance::Provenance;
use crate::prepare::request::{Destination, Inputs, Progress, Report, Request};
use crate::settings::Settings;

/// Every rank must call this.
pub fn make(request: Request, comm: &dyn Comm, progress: Progress<'_>) -> Result<Report> {
    let started = Instant::now();
    let Request { settings, inputs, destination } = request;
    let deadline = comm::settle(comm, settings.check_ranges().and(settings.deadline()))?;
    let job = Arc::new(share_job(&settings, inputs, deadline, comm)?);
    let stem = match destination {
        Destination::Stem(stem) => Ok(stem),
        Destination::Cache => {
            settings.cache_folder().map(|cache| cache.join("text").join(job.name()))
        }
    };
    let stem = comm::settle(comm, stem)?;
    let format = OutputFormat::of(&job.schema);
    let output = Arc::new(Output { stem, format, key: job.key(), faulty_key: job.faulty_key() });

    let mut lacking_before = i64::MAX;
    let mut reused_bytes = Ok(job.input_bytes());
    let provenance = loop {
        let found = match find(&output, deadline, comm) {
            // It was not there before this job's attempt.
            Err(error) if lacking_before < i64::MAX && error.kind() == ErrorKind::Settings => {
                return Err(error.context("another `prepare` took the prefix while this one ran"));
            }
            found => found?,
        };
        let lacking = comm.all_reduce(vec![found.is_none().into()], Reduce::Sum)?[0];
        if lacking == 0 {
            break found.expect("no rank lacks it");
        }
        // A failure does not matter if its cause was another job that finished first.
        if lacking >= lacking_before {
            return Err(reused_bytes.err().unwrap_or_else(|| output.vanished().on_every_rank()));
        }
        lacking_before = lacking;
        let attempt = Attempt::new(&job, &output, found.is_none(), &settings, deadline, comm);
        reused_bytes = attempt.and_then(|attempt| attempt.run(comm, progress));
        if let Err(error) = &reused_bytes
            && !error.is_on_every_rank()
        {
            return Err(error.clone());
        }
    };
    comm::settle(comm, check_skipped(&provenance, &job, &output, comm))?;
    let has_no_targets = provenance.statistics().is_some_and(|found| found.targets == 0);
    if has_no_targets && provenance.tokens > 0 && comm.rank() == 0 {
        log::warn!(
            "no token of {} is a target, so it trains nothing; check the records' masks, which \
             transformers leaves at 0 under a template with no generation tags",
            output.token_file().display()
        );
    }
    Ok(Report {
        path: output.token_file(),
        dtype: provenance.dtype,
        tokens: provenance.tokens,
        documents: provenance.documents,
        empty_documents: provenance.empty_documents,
        skipped_records: provenance.skipped_records,
        statistics: provenance.statistics(),
        vocab_size: provenance.vocab_size,
        eod_token: provenance.eod_token,
        input_bytes: job.input_bytes(),
        reused_bytes: reused_bytes.unwrap_or(0),
        seconds: started.elapsed().as_secs_f64(),
    })
}

/// A finished output is held to the limit too, and its count is told each time that it is used.
fn check_skipped(
    provenance: &Provenance,
    job: &Job,
    output: &Output,
    comm: &dyn Comm,
) -> Result<()> {
    let skipped = provenance.skipped_records;
    let token_file = output.token_file();
    if skipped > job.max_bad_records {
        let problem = format!(
            "bad records that were left out of it: {skipped}, which is more than \
             --max-bad-records {} allows; raise that, or correct the input",
            job.max_bad_records
        );
        return Err(Error::file(&token_file, problem));
    }
    if skipped > 0 && comm.rank() == 0 {
        log::warn!("bad records that were left out of {}: {skipped}", token_file.display());
    }
    Ok(())
}

/// Every rank must call this. Gives the job that rank 0 was asked for.
fn share_job(
    settings: &Settings,
    inputs: Inputs,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<Job> {
    let settings = settings.clone();
    let probe = move |heartbeat: &Heartbeat| Job::new(&settings, inputs, heartbeat);
    let job = comm::long_work_if(comm.rank() == 0, comm, deadline, probe)?;
    comm::from_rank_0(comm, || Ok(job.expect("rank 0 has probed the inputs")))
}

/// Every rank must call this. Gives the output's provenance, if this rank sees it finished.
fn find(output: &Arc<Output>, deadline: Deadline, comm: &dyn Comm) -> Result<Option<Provenance>> {
    let sought = Arc::clone(output);
    comm::settle(comm, deadline.run(output.token_file().display(), move || sought.find()))
}
