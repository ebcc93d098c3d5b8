//! The stages of making an output, which the ranks go through together.

use std::sync::Arc;

use indicatif::HumanBytes;
use rayon::ThreadPool;

use super::Progress;
use super::drafts::Drafts;
use super::encoder::Encoder;
use super::job::Job;
use super::journal::{Parts, Stored};
use super::output::Output;
use super::tokenize::missing_parts;
use super::workshop::Workshop;
use crate::base::Result;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::threads::thread_pool;
use crate::comm::{self, Comm, FolderGroup, Reduce, share_of_cores};
use crate::prepare::Activity;
use crate::settings::Seed;

/// One rank's part in one attempt to make the output.
pub struct Launch {
    pub job: Arc<Job>,
    pub output: Arc<Output>,
    pub encoder: Encoder,
    pub workshop: Workshop,
    /// The ranks that make one copy together.
    pub folder_group: FolderGroup,
    /// False if this rank sees a finished copy, and only keeps the others company.
    has_work: bool,
    pub pool: ThreadPool,
    deadline: Deadline,
}

impl Launch {
    /// Every rank must call this.
    pub fn new(
        job: &Arc<Job>,
        output: &Arc<Output>,
        has_work: bool,
        threads: Option<usize>,
        deadline: Deadline,
        comm: &dyn Comm,
    ) -> Result<Arc<Self>> {
        let sent = || Ok((job.tokenizer_json.clone(), Seed::Random.draw()));
        let (json, launch) = comm::from_rank_0(comm, sent)?;
        let encoder = comm::settle(comm, Encoder::new(job, &json))?;
        let folder_group = FolderGroup::of(output.folder(), has_work.into(), deadline, comm)?;
        let threads = threads.unwrap_or(share_of_cores(comm)?);
        let pool = comm::settle(comm, thread_pool(threads))?;
        let workshop = Workshop::new(&output.stem, launch, comm.rank());
        let (job, output) = (Arc::clone(job), Arc::clone(output));
        Ok(Arc::new(Self {
            job,
            output,
            encoder,
            workshop,
            folder_group,
            has_work,
            pool,
            deadline,
        }))
    }

    /// Every rank must call this. Gives the bytes of input that earlier launches had done.
    pub fn build(self: &Arc<Self>, comm: &dyn Comm, progress: Progress<'_>) -> Result<u64> {
        let mut parts = Parts::default();
        self.leader(comm, |it, _| {
            it.output.remove_stray_provenance().and(it.workshop.open(it.deadline))
        })?;
        let found =
            self.each(comm, drop, |Self { job, workshop, folder_group, pool, .. }, heartbeat| {
                heartbeat.on(workshop.name(), || {
                    workshop.salvage(&job.streams(), *folder_group, pool, heartbeat)
                })
            })?;
        parts.extend(self.of_crew(found, comm)?);
        let (reused, all) = (parts.input_bytes(), self.job.input_bytes());
        if comm.rank() == 0 {
            self.announce(reused);
        }

        let (known, report) =
            (parts.clone(), self.begin(Activity::Tokenizing, (reused, all), comm, progress)?);
        let made =
            self.each(comm, report, move |it, heartbeat| missing_parts(it, &known, heartbeat))?;
        parts.extend(self.of_crew(made, comm)?);
        // Other hosts may hold copies of the inputs, with dates of their own.
        let (job, is_first) = (Arc::clone(&self.job), comm.rank() == 0);
        let check =
            move |heartbeat: &Heartbeat| is_first.then(|| job.check_dates(heartbeat)).transpose();
        comm::long_work(comm, self.deadline, drop, check)?;

        let written = self.write(parts, comm, progress);
        if written.is_err() && self.folder_group.place == 0 {
            let it = Arc::clone(self);
            let _ = self.deadline.run("the drafts", move || it.workshop.remove_drafts());
        }
        written.map(|()| reused)
    }

    /// Every rank must call this.
    fn write(
        self: &Arc<Self>,
        parts: Parts,
        comm: &dyn Comm,
        progress: Progress<'_>,
    ) -> Result<()> {
        let streams = if self.has_work { self.job.streams() } else { Vec::new() };
        // Ranks that share a stream cut it alike, unless they read different bytes.
        let parts = parts.in_order(&streams).map_err(|stream| stream.input.changed());
        let drafts = Arc::new(Drafts::new(comm::settle(comm, parts)?));
        let bytes = drafts.all.tokens * self.encoder.dtype.width();
        let report = self.begin(Activity::Writing, (0, bytes), comm, progress)?;

        let created = Arc::clone(&drafts);
        self.leader(comm, move |it, _| created.create(it))?;
        self.each(comm, report, move |it, heartbeat| drafts.fill(it, heartbeat))?;
        self.leader(comm, |it, heartbeat| {
            it.output.publish(&it.workshop)?;
            it.workshop.clear(heartbeat);
            Ok(())
        })
    }

    fn announce(&self, reused: u64) {
        let Job { inputs, shape, .. } = &*self.job;
        let more =
            if inputs.len() > 1 { format!(" and {} more", inputs.len() - 1) } else { "".into() };
        log::info!(
            "tokenizing {shape} of {}{more} ({}) into {}",
            inputs[0].path.display(),
            HumanBytes(self.job.input_bytes()),
            self.output.token_file().display(),
        );
        if reused > 0 {
            log::info!("resuming: an earlier launch did {}", HumanBytes(reused));
        }
    }

    /// Every rank must call this. Those that have work do `work`, however long it takes.
    fn each<T: Default + Send + 'static>(
        self: &Arc<Self>,
        comm: &dyn Comm,
        progress: impl FnMut(u64),
        work: impl FnOnce(&Self, &Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let it = Arc::clone(self);
        comm::long_work(comm, self.deadline, progress, move |heartbeat| match it.has_work {
            true => work(&it, heartbeat),
            false => Ok(T::default()),
        })
    }

    /// Every rank must call this. The first of each crew does `work` on the output.
    fn leader(
        self: &Arc<Self>,
        comm: &dyn Comm,
        work: impl FnOnce(&Self, &Heartbeat) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.each(comm, drop, |it, heartbeat| match it.folder_group.place {
            0 => heartbeat.on(it.output.token_file().display().to_string(), || work(it, heartbeat)),
            _ => Ok(()),
        })
    }

    /// Every rank must call this. Gives the parts of all ranks in this one's crew.
    fn of_crew(&self, mine: Vec<Stored>, comm: &dyn Comm) -> Result<Vec<Stored>> {
        let all = comm::gather(comm, &(self.folder_group.leader, mine))?.into_iter();
        Ok(all
            .filter(|(leader, _)| *leader == self.folder_group.leader)
            .flat_map(|it| it.1)
            .collect())
    }

    /// Every rank must call this, with the bytes that its crew has done and has in all. Reports the
    /// start of `activity` over all crews, and gives what reports the ranks' count from there.
    fn begin<'a>(
        &self,
        activity: Activity,
        (done, all): (u64, u64),
        comm: &dyn Comm,
        progress: Progress<'a>,
    ) -> Result<impl FnMut(u64) + use<'a>> {
        let counts = self.has_work && self.folder_group.place == 0;
        let own = [done, all].map(|bytes| if counts { bytes as i64 } else { 0 });
        let sums = comm.all_reduce(own.into(), Reduce::Sum)?;
        let (first, total) = (sums[0] as u64, sums[1] as u64);
        let mut report = move |more: u64| progress(activity, total.min(first + more), total);
        report(0);
        Ok(report)
    }
}
