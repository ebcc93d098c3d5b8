//! Copying spans out of shards, which are opened on first use.
//!
//! Open shards are capped three ways: maps, descriptors, and the memory that maps hold. A shard
//! that finds no room is opened for the one read. When that keeps happening, or the memory is
//! spent, all are closed at once between two batches. Shuffled reads favour no shard, so choosing
//! what to close would gain nothing, and this way a row takes no lock.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::{RwLock, RwLockReadGuard};

use super::budget::Budget;
use super::handle::Handle;
use super::source::Piece;
use super::stalls::Activity;
use super::widen::first_outside;
use super::{Catalogue, Shard, Source};
use crate::comm::{self, Comm, Reduce};
use crate::deadline::Deadline;
use crate::sys::Mapping;
use crate::{Error, Io, Result, Settings};

/// A quarter of Linux's default limit for a process.
const MOST_MAPS: usize = 16_384;
const MOST_DESCRIPTORS: u64 = 4_096;

pub struct Reader {
    pub catalogue: Catalogue,
    pub deadline: Deadline,
    /// Where relative paths start, even if the program changes its folder later.
    folder: PathBuf,
    open: RwLock<OpenShards>,
    io: Io,
    map_refusal: OnceLock<String>,
    /// Set once start-up has had its chance to report a refusal for the whole job.
    started: OnceLock<()>,
    most_descriptors: usize,
    /// One for each thread that reads.
    activities: Box<[Activity]>,
}

struct OpenShards {
    handles: Box<[OnceLock<Handle>]>,
    maps: AtomicUsize,
    descriptors: AtomicUsize,
    /// Shards that were opened for one read, for lack of room.
    overflows: AtomicUsize,
    /// `None` if all the data fits in it.
    budget: Option<Budget>,
}

impl OpenShards {
    fn new(shards: usize, budget: Option<Budget>) -> Self {
        let handles = (0..shards).map(|_| OnceLock::new()).collect();
        Self { handles, maps: 0.into(), descriptors: 0.into(), overflows: 0.into(), budget }
    }
}

impl Reader {
    /// Every rank must call this. Each opens one shard, so that a missing mount, a different copy
    /// or a file system that refuses maps comes to light before step 0, and is reported once.
    pub fn open(
        catalogue: Catalogue,
        settings: &Settings,
        threads: usize,
        comm: &dyn Comm,
    ) -> Result<Arc<Self>> {
        let limit = settings.map_budget_mib << 20;
        let bytes = catalogue.shards.iter().fold(0u64, |sum, it| sum.saturating_add(it.file_len));
        let budget = (bytes > limit / 8 * 7).then(|| Budget::new(limit));
        let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(256, |(soft, _)| soft);
        let reader = Arc::new(Self {
            deadline: Deadline::within(settings.deadline()?),
            folder: std::env::current_dir().unwrap_or_default(),
            open: RwLock::new(OpenShards::new(catalogue.shards.len(), budget)),
            io: settings.io,
            map_refusal: OnceLock::new(),
            started: OnceLock::new(),
            // The rest are left to the program and to MPI.
            most_descriptors: (descriptor_limit / 4).min(MOST_DESCRIPTORS) as usize,
            activities: (0..threads.max(1)).map(|_| Activity::default()).collect(),
            catalogue,
        });

        let (first, probe) = (comm.rank() % reader.shards().len(), Arc::clone(&reader));
        let opened = reader.deadline.run(reader.shards()[first].path.display(), move || {
            probe.read(|reading| reading.with_handle(first, |_| Ok(())))
        });
        comm::settle(comm, opened)?;
        let from_end = (comm.size() - comm.rank()) as i64;
        let vote = reader.map_refusal.get().map_or(0, |_| from_end);
        if comm.all_reduce(vec![vote], Reduce::Max)?[0] == from_end {
            reader.announce_map_refusal();
        }
        reader.started.get_or_init(|| ());
        Ok(reader)
    }

    fn shards(&self) -> &[Shard] {
        &self.catalogue.shards
    }

    /// Lends `work` the open shards, for about one batch's worth of reading.
    pub fn read<T>(&self, work: impl FnOnce(&mut Reading<'_>) -> T) -> T {
        let thread = rayon::current_thread_index().unwrap_or(0) % self.activities.len();
        let activity = &self.activities[thread];
        let mut reading = Reading { reader: self, open: self.open.read(), activity, cost: (0, 0) };
        let result = work(&mut reading);
        activity.end();

        let Reading { open, cost: (reads, bytes), .. } = reading;
        let is_crowded = open.overflows.load(Relaxed) > self.most_descriptors;
        let budget = open.budget.as_ref().filter(|_| open.maps.load(Relaxed) > 0);
        if is_crowded || budget.is_some_and(|budget| budget.is_spent_after(reads, bytes)) {
            drop(open);
            let mut open = self.open.write();
            // Unmapped first, so that the new budget starts from nothing.
            open.handles = Box::default();
            *open = OpenShards::new(self.shards().len(), open.budget.as_ref().map(Budget::renewed));
        }
        result
    }

    /// Checks that no shard has changed, if this is the rank that read their headers.
    pub fn check_unchanged(self: &Arc<Self>) -> Result<()> {
        if !self.catalogue.read_here {
            return Ok(());
        }
        let reader = Arc::clone(self);
        let check = move |index: usize| reader.shards()[index].open(&reader.folder).map(drop);
        let name = |index: usize| self.shards()[index].path.display().to_string();
        self.deadline.map(self.shards().len(), name, check).map(drop)
    }

    /// A read that is under way: its shard, and a number that tells it from the next.
    pub fn current_read(&self) -> Option<(usize, u64)> {
        self.activities.iter().find_map(Activity::current)
    }

    /// The error for a batch that has not come by the deadline.
    pub fn stalled(&self) -> Error {
        match self.current_read() {
            Some((shard, _)) => self.deadline.missed_on(self.shards()[shard].path.display()),
            None => self.deadline.missed_on("the loader's threads"),
        }
    }

    fn open_shard(&self, shard: &Shard, has_room_to_map: bool) -> Result<Handle> {
        let file = shard.open(&self.folder)?;
        if self.io == Io::Mmap && self.map_refusal.get().is_none() && has_room_to_map {
            match Mapping::new(&file.file, file.len() as usize) {
                Ok(mapping) => return Ok(Handle::Mapped(mapping)),
                Err(cause) => self.give_up_mapping(shard, &cause),
            }
        }
        Ok(Handle::Plain(file.into()))
    }

    fn give_up_mapping(&self, shard: &Shard, cause: &io::Error) {
        let refusal = || format!("cannot map {} ({cause})", shard.path.display());
        let is_first = shard.file_len > 0 && self.map_refusal.set(refusal()).is_ok();
        if is_first && self.started.get().is_some() {
            self.announce_map_refusal();
        }
    }

    fn announce_map_refusal(&self) {
        if let Some(refusal) = self.map_refusal.get() {
            log::warn!("{refusal}; carrying on with plain reads, as with --io read");
        }
    }
}

/// One thread's access to the open shards.
pub struct Reading<'a> {
    reader: &'a Reader,
    open: RwLockReadGuard<'a, OpenShards>,
    activity: &'a Activity,
    /// Reads and bytes, for the budget.
    cost: (u64, u64),
}

impl Reading<'_> {
    /// Copies the tokens of `span` into `wide`, and meanwhile warms the processor's cache for the
    /// span that will be copied `next`.
    pub fn copy(
        &mut self,
        source: &Source,
        span: Range<u64>,
        mut wide: &mut [i64],
        next: Range<u64>,
        vocab_size: Option<u64>,
    ) -> Result<()> {
        let next = source.pieces(next).next().and_then(|piece| self.address_of(&piece));
        for Piece { shard: index, tokens } in source.pieces(span) {
            let shard = &self.reader.shards()[index];
            let bytes = shard.bytes_of(&tokens);
            self.cost = (self.cost.0 + 1, self.cost.1 + (bytes.end - bytes.start));
            let part;
            (part, wide) = wide.split_at_mut((tokens.end - tokens.start) as usize);
            self.with_handle(index, |handle| handle.copy(shard, bytes, part, next))?;
            if let Some(vocab_size) = vocab_size
                && let Some(at) = first_outside(part, vocab_size as i64)
            {
                return Err(shard.outside_vocabulary(
                    tokens.start + at as u64,
                    part[at],
                    vocab_size,
                ));
            }
        }
        Ok(())
    }

    /// Asks the kernel to start reading `span` from disk.
    pub fn will_need(&mut self, source: &Source, span: Range<u64>) {
        for Piece { shard, tokens } in source.pieces(span) {
            let bytes = self.reader.shards()[shard].bytes_of(&tokens);
            // Any error comes again, in its proper place, when the span is copied.
            let _ = self.with_handle(shard, |handle| {
                handle.will_need(bytes);
                Ok(())
            });
        }
    }

    fn address_of(&self, piece: &Piece) -> Option<*const u8> {
        let Handle::Mapped(mapping) = self.open.handles[piece.shard].get()? else { return None };
        Some(mapping.address_of(self.reader.shards()[piece.shard].bytes_of(&piece.tokens).start))
    }

    fn with_handle(&self, index: usize, read: impl FnOnce(&Handle) -> Result<()>) -> Result<()> {
        self.activity.begin(index);
        let OpenShards { handles, maps, descriptors, overflows, .. } = &*self.open;
        if let Some(handle) = handles[index].get() {
            return read(handle);
        }
        let shard = &self.reader.shards()[index];
        let handle = self.reader.open_shard(shard, maps.load(Relaxed) < MOST_MAPS)?;
        let count = match handle {
            Handle::Mapped(_) => maps,
            Handle::Plain(_) if descriptors.load(Relaxed) < self.reader.most_descriptors => {
                descriptors
            }
            Handle::Plain(_) => {
                overflows.fetch_add(1, Relaxed);
                return read(&handle);
            }
        };
        read(handles[index].get_or_init(|| {
            count.fetch_add(1, Relaxed);
            handle
        }))
    }
}
