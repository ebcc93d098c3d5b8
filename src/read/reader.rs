//! The shards' files, which are opened on first use.
//!
//! Open files are capped three ways: maps, descriptors, and the memory that maps hold. A file
//! that finds no room is opened for the one read. When that keeps happening, or the memory is
//! spent, all are closed at once between two batches. Shuffled reads favour no shard, so choosing
//! what to close would gain nothing, and this way a row takes no lock.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::{RwLock, RwLockReadGuard};

use super::budget::{Budget, Cost};
use super::handle::{Handle, Opened};
use super::stalls::Activity;
use crate::base::deadline::Deadline;
use crate::base::{Error, Result};
use crate::catalogue::{Catalogue, Part, Shard, TokenSpan};
use crate::comm::{self, Comm};
use crate::format::Index;
use crate::settings::{Io, Settings};
use crate::storage::PinnedFile;
use crate::sys::Mapping;

/// A quarter of Linux's default limit for a process.
const MOST_MAPS: usize = 16_384;
const MOST_DESCRIPTORS: u64 = 4_096;

pub struct Reader {
    pub catalogue: Catalogue,
    pub deadline: Deadline,
    /// Where relative paths start, even if the program changes its folder later.
    folder: PathBuf,
    open: RwLock<OpenFiles>,
    io: Io,
    map_refusal: OnceLock<String>,
    /// Set once start-up has had its chance to report a refusal for the whole job.
    started: OnceLock<()>,
    most_descriptors: usize,
    /// One for each thread that reads.
    activities: Box<[Activity]>,
}

struct OpenFiles {
    handles: Box<[OnceLock<Handle>]>,
    maps: AtomicUsize,
    descriptors: AtomicUsize,
    /// Files that were opened for one read, for lack of room.
    overflows: AtomicUsize,
    /// `None` if all the data fits in it.
    budget: Option<Budget>,
}

impl OpenFiles {
    fn new(shards: usize, budget: Option<Budget>) -> Self {
        let handles = (0..FILES * shards).map(|_| OnceLock::new()).collect();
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
        let files = catalogue.shards.iter().flat_map(Shard::files).flatten();
        let bytes = files.map(|file| file.len).fold(0, u64::saturating_add);
        let budget = (bytes > limit / 8 * 7).then(|| Budget::new(limit));
        let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(256, |(soft, _)| soft);
        let reader = Arc::new(Self {
            deadline: Deadline::of(settings)?,
            folder: std::env::current_dir().unwrap_or_default(),
            open: RwLock::new(OpenFiles::new(catalogue.shards.len(), budget)),
            io: settings.io,
            map_refusal: OnceLock::new(),
            started: OnceLock::new(),
            // The rest are left to the program and to MPI.
            most_descriptors: (descriptor_limit / 4).min(MOST_DESCRIPTORS) as usize,
            activities: (0..threads.max(1)).map(|_| Activity::default()).collect(),
            catalogue,
        });

        let (first, probe) = (tokens_of(comm.rank() % reader.shards().len()), Arc::clone(&reader));
        let opened = reader.deadline.run(reader.name_of(first), move || {
            probe.read(|reading| reading.with_file(first, |_| Ok(())))
        });
        comm::settle(comm, opened)?;
        if comm::lowest_rank_that(comm, reader.map_refusal.get().is_some())? == Some(comm.rank()) {
            reader.announce_map_refusal();
        }
        reader.started.get_or_init(|| ());
        Ok(reader)
    }

    pub fn shards(&self) -> &[Shard] {
        &self.catalogue.shards
    }

    /// Lends `work` the open files, for about one batch's worth of reading.
    pub fn read<T>(&self, work: impl FnOnce(&ReadGuard<'_>) -> T) -> T {
        let thread = rayon::current_thread_index().unwrap_or(0) % self.activities.len();
        let activity = &self.activities[thread];
        let reading =
            ReadGuard { reader: self, open: self.open.read(), activity, cost: Cell::default() };
        let result = work(&reading);
        activity.end();

        let ReadGuard { open, cost, .. } = reading;
        let is_crowded = open.overflows.load(Relaxed) > self.most_descriptors;
        let budget = open.budget.as_ref().filter(|_| open.maps.load(Relaxed) > 0);
        if is_crowded || budget.is_some_and(|budget| budget.is_spent_after(cost.get())) {
            drop(open);
            let mut open = self.open.write();
            // Unmapped first, so that the new budget starts from nothing.
            open.handles = Box::default();
            *open = OpenFiles::new(self.shards().len(), open.budget.as_ref().map(Budget::renewed));
        }
        result
    }

    /// The lengths of a part's sequences. It reads them through once, so it maps nothing.
    pub fn lengths(&self, part: &Part) -> Result<Vec<u32>> {
        const PER_READ: u64 = 1 << 18;
        let shard = &self.shards()[part.shard];
        let (known, index) = shard.index.as_ref().expect("the shard has an index");
        let file = known.open(&self.folder)?;
        let mut lengths = Vec::with_capacity((part.items.end - part.items.start) as usize);
        for first in part.items.clone().step_by(PER_READ as usize) {
            index.read_lengths(&file, first..part.items.end.min(first + PER_READ), &mut lengths)?;
        }
        if lengths.iter().copied().map(u64::from).sum::<u64>()
            != part.tokens.end - part.tokens.start
        {
            return Err(shard.out_of_order(part.items.clone()));
        }
        Ok(lengths)
    }

    /// Checks that no file has changed, if this is the rank that read their headers.
    pub fn check_unchanged(self: &Arc<Self>) -> Result<()> {
        if !self.catalogue.read_here {
            return Ok(());
        }
        let reader = Arc::clone(self);
        let check = move |number| {
            reader.file(number).map_or(Ok(()), |it| it.open(&reader.folder).map(drop))
        };
        self.deadline
            .map(FILES * self.shards().len(), |number| self.name_of(number), check)
            .map(drop)
    }

    /// A read that is under way: its file, and a number that tells it from the next.
    pub fn current_read(&self) -> Option<(usize, u64)> {
        self.activities.iter().find_map(Activity::current)
    }

    /// The error for a batch that has not come by the deadline.
    pub fn stalled(&self) -> Error {
        match self.current_read() {
            Some((file, _)) => self.deadline.missed_on(self.name_of(file)),
            None => self.deadline.missed_on("the loader's threads"),
        }
    }

    fn file(&self, number: usize) -> Option<&PinnedFile> {
        self.shards()[number / FILES].files()[number % FILES]
    }

    fn name_of(&self, file: usize) -> String {
        self.file(file).map(|file| file.path.display().to_string()).unwrap_or_default()
    }

    fn open_file(&self, known: &PinnedFile, has_room_to_map: bool) -> Result<Handle> {
        let file = known.open(&self.folder)?;
        if self.io == Io::Mmap && self.map_refusal.get().is_none() && has_room_to_map {
            match Mapping::new(&file.file, file.len() as usize) {
                Ok(mapping) => return Ok(Handle::Mapped(mapping)),
                Err(cause) => self.give_up_mapping(known, &cause),
            }
        }
        Ok(Handle::Plain(file.into()))
    }

    fn give_up_mapping(&self, file: &PinnedFile, cause: &io::Error) {
        let refusal = || format!("cannot map {} ({cause})", file.path.display());
        let is_first = file.len > 0 && self.map_refusal.set(refusal()).is_ok();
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

/// One thread's access to the open files.
pub struct ReadGuard<'a> {
    reader: &'a Reader,
    open: RwLockReadGuard<'a, OpenFiles>,
    activity: &'a Activity,
    cost: Cell<Cost>,
}

impl ReadGuard<'_> {
    pub fn shard(&self, number: usize) -> &Shard {
        &self.reader.shards()[number]
    }

    /// Passes `copy` some `bytes` of a `file`.
    #[inline]
    pub(super) fn with_bytes(
        &self,
        file: usize,
        bytes: Range<u64>,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        self.cost.update(|cost| cost.plus_read(bytes.end - bytes.start));
        self.with_file(file, |file| file.with_bytes(bytes, copy))
    }

    pub(super) fn with_index<T>(
        &self,
        shard: usize,
        look: impl FnOnce(&Index, &Opened<'_>) -> Result<T>,
    ) -> Result<T> {
        let (_, index) = self.shard(shard).index.as_ref().expect("the shard knows its documents");
        self.cost.update(Cost::plus_look);
        self.with_file(tokens_of(shard) + 1, |file| look(index, file))
    }

    /// Roughly where `piece` lies in memory, if it is mapped.
    pub(super) fn addresses_of(&self, piece: &TokenSpan) -> Option<Range<*const u8>> {
        let Handle::Mapped(mapping) = self.open.handles[tokens_of(piece.shard)].get()? else {
            return None;
        };
        let bytes = self.shard(piece.shard).bytes_of(&piece.tokens);
        Some(mapping.address_of(bytes.start)..mapping.address_of(bytes.end))
    }

    pub(super) fn with_file<T>(
        &self,
        number: usize,
        read: impl FnOnce(&Opened<'_>) -> Result<T>,
    ) -> Result<T> {
        self.activity.begin(number);
        let (known, mut passing) = (self.reader.file(number).expect("a file of a shard"), None);
        let handle = match self.open.handles[number].get() {
            Some(handle) => handle,
            None => self.open_file(number, known, &mut passing)?,
        };
        read(&Opened { handle, known })
    }

    /// Keeps the file open if there is room, and otherwise leaves it in `passing`.
    #[cold]
    fn open_file<'s>(
        &'s self,
        number: usize,
        known: &PinnedFile,
        passing: &'s mut Option<Handle>,
    ) -> Result<&'s Handle> {
        let OpenFiles { handles, maps, descriptors, overflows, .. } = &*self.open;
        let handle = self.reader.open_file(known, maps.load(Relaxed) < MOST_MAPS)?;
        let count = match handle {
            Handle::Mapped(_) => maps,
            Handle::Plain(_) if descriptors.load(Relaxed) < self.reader.most_descriptors => {
                descriptors
            }
            Handle::Plain(_) => {
                overflows.fetch_add(1, Relaxed);
                return Ok(passing.insert(handle));
            }
        };
        Ok(handles[number].get_or_init(|| {
            count.fetch_add(1, Relaxed);
            handle
        }))
    }
}

/// Files are numbered through the shards, as [`Shard::files`] lists them.
const FILES: usize = 3;

pub(super) fn tokens_of(shard: usize) -> usize {
    FILES * shard
}

pub(super) fn mask_of(shard: usize) -> usize {
    FILES * shard + 2
}
