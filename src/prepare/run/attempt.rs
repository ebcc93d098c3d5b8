//! The stages of making an output, which the ranks go through together.

use std::sync::Arc;

use rayon::ThreadPool;

use super::bad_records::BadRecords;
use super::encoder::Encoder;
use super::job::Job;
use super::tokenize::Tokenizing;
use crate::base::message::in_mib;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::threads::thread_pool;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, FolderGroup, Reduce, share_of_cores};
use crate::prepare::output::{ChunkIndex, Output, OutputWriter, StoredChunk, WorkDir};
use crate::prepare::provenance::{self, Contents, Provenance};
use crate::prepare::request::{Activity, Progress};
use crate::prepare::statistics::LengthCounts;
use crate::settings::{Seed, Settings};

/// One rank's part in one attempt to make the output.
pub struct Attempt {
    job: Arc<Job>,
    output: Arc<Output>,
    encoder: Encoder,
    work_dir: WorkDir,
    /// The ranks that make one copy together.
    group: FolderGroup,
    /// False if this rank sees a finished copy, and only keeps the others company.
    has_work: bool,
    pool: ThreadPool,
    deadline: Deadline,
}

impl Attempt {
    /// Every rank must call this.
    pub fn new(
        job: &Arc<Job>,
        output: &Arc<Output>,
        has_work: bool,
        settings: &Settings,
        deadline: Deadline,
        comm: &dyn Comm,
    ) -> Result<Arc<Self>> {
        let tokenizer_json = comm::from_rank_0(comm, || Ok(job.tokenizer_json.clone()))?;
        let number = comm::from_rank_0(comm, || Ok(Seed::Random.draw()))?;
        let encoder = comm::settle(comm, Encoder::new(job, &tokenizer_json))?;
        let group = FolderGroup::of(output.folder(), has_work.into(), deadline, comm)?;
        let threads = settings.threads.unwrap_or(share_of_cores(comm)?);
        Ok(Arc::new(Self {
            job: Arc::clone(job),
            output: Arc::clone(output),
            encoder,
            work_dir: WorkDir::new(&output.stem, output.format, number, comm.rank()),
            group,
            has_work,
            pool: comm::settle(comm, thread_pool(threads))?,
            deadline,
        }))
    }

    /// Every rank must call this. Gives the bytes of input that earlier launches had done.
    pub fn run(self: &Arc<Self>, comm: &dyn Comm, progress: Progress<'_>) -> Result<u64> {
        let mut chunks = self.recover(comm)?;
        let reused_bytes = chunks.input_bytes();
        if comm.rank() == 0 {
            self.announce(reused_bytes);
        }
        self.review(&chunks, comm, |bad_records| bad_records.check_count())?;
        chunks.extend(self.tokenize(chunks.clone(), comm, progress)?);

        // Other hosts may hold copies of the inputs, with dates of their own.
        let job = Arc::clone(&self.job);
        let check = move |heartbeat: &Heartbeat| job.check_dates(heartbeat);
        comm::long_work_if(comm.rank() == 0, comm, self.deadline, check)?;

        self.review(&chunks, comm, |bad_records| {
            bad_records.check_count()?;
            bad_records.chunks.oddities().warn();
            bad_records.warn()
        })?;

        let written = self.write(&chunks, comm, progress);
        if written.is_err() && self.group.place == 0 {
            let attempt = Arc::clone(self);
            let remove = move || attempt.work_dir.remove_temporary_files(&chunks);
            let _ = self.deadline.run(self.work_dir.name(), remove);
        }
        written.map(|()| reused_bytes)
    }

    /// Every rank must call this. Gives the chunks that earlier launches left.
    fn recover(self: &Arc<Self>, comm: &dyn Comm) -> Result<ChunkIndex> {
        self.on_leaders(comm, |attempt, _| {
            // Another job's provenance is the first of its files to appear, and is then no stray.
            let another_is_writing = attempt.work_dir.open(attempt.deadline)?;
            if another_is_writing { Ok(()) } else { attempt.output.remove_stray_provenance() }
        })?;
        let found = self.on_workers(comm, drop, |attempt, heartbeat| {
            let Self { job, work_dir, group, pool, .. } = attempt;
            let recover = || work_dir.recover(&job.splits(), *group, heartbeat);
            heartbeat.on(work_dir.name(), || pool.install(recover))
        })?;
        let rivals = comm.all_reduce(vec![found.has_rival.into()], Reduce::Sum)?[0];
        if rivals > 0 && comm.rank() == 0 {
            log::warn!(
                "{} holds recent work of another `prepare`, with other inputs or settings. If that \
                 is still running, the first to finish keeps the prefix and the other fails; give \
                 each its own --output-prefix",
                self.work_dir.name()
            );
        }
        let mut chunks = ChunkIndex::default();
        chunks.extend(self.gather_in_group(found.chunks, comm)?);
        Ok(chunks)
    }

    /// Every rank must call this. Gives the chunks that were not `done`.
    fn tokenize(
        self: &Arc<Self>,
        done: ChunkIndex,
        comm: &dyn Comm,
        progress: Progress<'_>,
    ) -> Result<Vec<StoredChunk>> {
        let all = self.job.input_bytes();
        let report = self.begin(Activity::Tokenizing, done.input_bytes(), all, comm, progress)?;
        self.on_leaders(comm, |attempt, _| attempt.work_dir.create_token_files(attempt.deadline))?;
        let made = self.on_workers(comm, report, move |attempt, heartbeat| {
            let Self { job, encoder, work_dir, group, pool, .. } = attempt;
            Tokenizing { job, encoder, work_dir, group: *group, done: &done, heartbeat }.run(pool)
        })?;
        self.gather_in_group(made, comm)
    }

    /// Every rank must call this. The first of each group looks at what its `chunks` have noted.
    fn review(
        self: &Arc<Self>,
        chunks: &ChunkIndex,
        comm: &dyn Comm,
        look: fn(BadRecords<'_>) -> Result<()>,
    ) -> Result<()> {
        let chunks = if self.group.place == 0 { chunks.clone() } else { ChunkIndex::default() };
        self.on_leaders(comm, move |Self { job, work_dir, .. }, heartbeat| {
            look(BadRecords { job, chunks: &chunks, work_dir, heartbeat })
        })
    }

    /// Every rank must call this.
    fn write(
        self: &Arc<Self>,
        chunks: &ChunkIndex,
        comm: &dyn Comm,
        progress: Progress<'_>,
    ) -> Result<()> {
        let splits = if self.has_work { self.job.splits() } else { Vec::new() };
        let in_order = comm::settle(comm, chunks.in_order(&splits))?;
        let writer = Arc::new(OutputWriter::new(self.output.format, self.encoder.dtype, in_order));
        let bytes = writer.all.tokens * self.encoder.dtype.width();
        let report = self.begin(Activity::Writing, 0, bytes, comm, progress)?;

        let leaders_writer = Arc::clone(&writer);
        self.on_leaders(comm, move |attempt, _| {
            leaders_writer.create_files(&attempt.provenance(&leaders_writer)?, &attempt.work_dir)
        })?;
        let workers_writer = Arc::clone(&writer);
        let own_lengths = self.on_workers(comm, report, move |attempt, heartbeat| {
            let Self { work_dir, group, pool, .. } = attempt;
            let write = || workers_writer.write_share(*group, work_dir, heartbeat);
            heartbeat.on(work_dir.name(), || pool.install(write))
        })?;
        let contents = Contents {
            has_mask: self.job.schema.is_masked(),
            has_pairs: self.job.schema.has_pairs(),
            targets: writer.all.targets,
            lengths: sum_over_ranks(own_lengths, comm)?.summary(writer.all.longest),
        };
        self.on_leaders(comm, move |attempt, heartbeat| {
            let provenance =
                Provenance { contents: Some(contents), ..attempt.provenance(&writer)? };
            OutputWriter::create_provenance(&provenance, &attempt.work_dir)?;
            attempt.output.publish(&attempt.work_dir)?;
            attempt.work_dir.clear(heartbeat);
            Ok(())
        })
    }

    fn provenance(&self, writer: &OutputWriter) -> Result<Provenance> {
        let Self { job, encoder, output, .. } = self;
        if writer.all.tokens == 0 {
            let problem = "no text in the input gives a token; check the path and --field";
            return Err(Error::file(&job.inputs[0].path, problem));
        }
        let tokenizer = encoder.tokenizer.as_ref();
        let fingerprint = tokenizer.map(|tokenizer| format!("{:016x}", tokenizer.fingerprint()));
        Ok(Provenance {
            version: provenance::VERSION,
            tokenizer: job.tokenizer.clone(),
            tokenizer_fingerprint: fingerprint.unwrap_or_default(),
            vocab_size: tokenizer.map_or(0, |tokenizer| tokenizer.vocab_size),
            bos_token: encoder.records.bos_token,
            eod_token: encoder.records.eod_token,
            fields: job.schema.keys.clone(),
            contents: None,
            dtype: encoder.dtype,
            tokens: writer.all.tokens,
            documents: writer.all.documents,
            empty_documents: writer.all.documents - writer.all.sequences,
            skipped_records: writer.all.oddities.bad_records,
            made_from: output.key.clone(),
        })
    }

    fn announce(&self, reused_bytes: u64) {
        let Job { inputs, schema, .. } = &*self.job;
        let more =
            if inputs.len() > 1 { format!(" and {} more", inputs.len() - 1) } else { "".into() };
        log::info!(
            "tokenizing {schema} of {}{more} ({}) into {}",
            inputs[0].path.display(),
            in_mib(self.job.input_bytes()),
            self.output.token_file().display(),
        );
        self.encoder.warn_of_surprises();
        if reused_bytes > 0 {
            log::info!("resuming: an earlier launch did {}", in_mib(reused_bytes));
        }
    }

    /// Every rank must call this. Those that have work do `work`, however long it takes.
    fn on_workers<T: Default + Send + 'static>(
        self: &Arc<Self>,
        comm: &dyn Comm,
        progress: impl FnMut(u64),
        work: impl FnOnce(&Self, &Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = Arc::clone(self);
        comm::long_work(comm, self.deadline, progress, move |heartbeat| {
            if attempt.has_work { work(&attempt, heartbeat) } else { Ok(T::default()) }
        })
    }

    /// Every rank must call this. The first of each group does `work` on the output.
    fn on_leaders(
        self: &Arc<Self>,
        comm: &dyn Comm,
        work: impl FnOnce(&Self, &Heartbeat) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.on_workers(comm, drop, |attempt, heartbeat| {
            if attempt.group.place != 0 {
                return Ok(());
            }
            let name = attempt.output.token_file().display().to_string();
            heartbeat.on(name, || work(attempt, heartbeat))
        })
    }

    /// Every rank must call this. Gives the chunks of all ranks in this one's group.
    fn gather_in_group(&self, own: Vec<StoredChunk>, comm: &dyn Comm) -> Result<Vec<StoredChunk>> {
        let mut in_group = Vec::new();
        for (leader, chunks) in comm::gather(comm, &(self.group.leader, own))? {
            if leader == self.group.leader {
                in_group.extend(chunks);
            }
        }
        Ok(in_group)
    }

    /// Every rank must call this, with the bytes that its group has `done` and has in `all`.
    /// Reports the start of `activity` over all groups, and gives what reports the ranks' count
    /// from there.
    fn begin<'a>(
        &self,
        activity: Activity,
        done: u64,
        all: u64,
        comm: &dyn Comm,
        progress: Progress<'a>,
    ) -> Result<impl FnMut(u64) + use<'a>> {
        let speaks_for_group = self.has_work && self.group.place == 0;
        let own = if speaks_for_group { vec![done as i64, all as i64] } else { vec![0, 0] };
        let sums = comm.all_reduce(own, Reduce::Sum)?;
        let first = sums[0] as u64;
        let total = sums[1] as u64;
        let mut report = move |more: u64| progress(activity, total.min(first + more), total);
        report(0);
        Ok(report)
    }
}

/// Every rank must call this. If several groups each count all documents, the percentiles stay.
fn sum_over_ranks(LengthCounts(mut own): LengthCounts, comm: &dyn Comm) -> Result<LengthCounts> {
    let len = comm.all_reduce(vec![own.len() as i64], Reduce::Max)?[0];
    own.resize(len.max(1) as usize, 0);
    comm.all_reduce(own, Reduce::Sum).map(LengthCounts)
}
