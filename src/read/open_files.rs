//! The files that are open, and how to open one more.
//!
//! They are capped three ways: maps, descriptors, and the memory that maps hold. A file that finds
//! no room is opened for the one read. When that keeps happening, or the memory is spent, the whole
//! set makes way for an empty one. Shuffled reads favour no shard, so choosing what to close would
//! gain nothing, and this way a row takes no lock. A thread that is still reading keeps the old set
//! until it is done, so one that is stuck holds up no other.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit};

use super::budget::{Budget, Cost};
use super::open_file::{Handle, Watched};
use super::plain_reads::PlainReads;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::catalogue::Shard;
use crate::settings::{Io, Settings};
use crate::storage::{Blob, PinnedFile, disk};
use crate::sys::Mapping;

/// A quarter of Linux's default limit for a process.
const MOST_MAPS: usize = 16_384;
const MOST_DESCRIPTORS: u64 = 4_096;

/// How files are opened, for the whole of a job.
pub struct Opener {
    /// Where relative paths start, even if the program changes its folder later.
    pub folder: PathBuf,
    io: Io,
    most_descriptors: usize,
    /// Of all sets together, since an old one may still be in use.
    held: Counts,
    plain_reads: PlainReads,
    /// `None` if all the data fits in it.
    budget: Option<Budget>,
    /// Why the first map that failed did, after which no other is tried.
    map_refusal: OnceLock<String>,
    keeps_maps: AtomicBool,
    /// Until this is set, start-up reports a refusal, once for all the ranks.
    has_started: AtomicBool,
}

#[derive(Default)]
struct Counts {
    maps: AtomicUsize,
    descriptors: AtomicUsize,
}

impl Opener {
    pub fn new(shards: &[Shard], settings: &Settings) -> Self {
        let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(256, |(soft, _)| soft);
        // The rest are left to the program and to MPI.
        let most_descriptors = (descriptor_limit / 4).min(MOST_DESCRIPTORS) as usize;
        let limit = settings.map_budget_mib << 20;
        let bytes =
            shards.iter().flat_map(Shard::files).map(|file| file.len).fold(0, u64::saturating_add);
        let room = limit / 8 * 7;
        let maps_all = bytes <= room && ShardFile::count(shards) <= MOST_MAPS;
        Self {
            folder: std::env::current_dir().unwrap_or_default(),
            io: settings.io,
            most_descriptors,
            held: Counts::default(),
            budget: (bytes > room).then(|| Budget::new(limit)),
            plain_reads: PlainReads::choose(shards, settings, room, most_descriptors),
            map_refusal: OnceLock::new(),
            keeps_maps: (settings.io == Io::Mmap && maps_all).into(),
            has_started: false.into(),
        }
    }

    /// Whether each file, once it is mapped, stays so, with its pages. A network file system may
    /// take those away at any moment, and does so when it is in trouble.
    pub fn keeps_maps(&self) -> bool {
        self.keeps_maps.load(Relaxed)
    }

    pub fn has_given_up_mapping(&self) -> bool {
        self.map_refusal.get().is_some()
    }

    pub fn announce_map_refusal(&self) {
        if let Some(refusal) = self.map_refusal.get() {
            log::warn!("{refusal}; carrying on with plain reads, as with --io read");
        }
    }

    pub fn end_start_up(&self) {
        self.has_started.store(true, Relaxed);
    }

    fn open(&self, file: ShardFile, pinned: &PinnedFile) -> Result<Handle> {
        let blob = pinned.open(&self.folder, file.access())?;
        let wants_map = self.io == Io::Mmap && blob.len() > 0;
        let has_room_to_map = self.held.maps.load(Relaxed) < MOST_MAPS;
        if wants_map && has_room_to_map && !self.has_given_up_mapping() {
            match blob.map() {
                Some(Ok(mapping)) => return Ok(self.handle_with_map(file, pinned, blob, mapping)),
                Some(Err(cause)) => self.give_up_mapping(pinned, &cause),
                None => {}
            }
        }
        Ok(Handle::Unmapped(Box::new(blob)))
    }

    fn handle_with_map(
        &self,
        file: ShardFile,
        pinned: &PinnedFile,
        blob: Blob,
        mapping: Mapping,
    ) -> Handle {
        // Asking costs a network file system a round trip, so it is asked only once.
        if self.keeps_maps() && !disk::is_on_this_host(&self.folder.join(&pinned.path)) {
            self.keeps_maps.store(false, Relaxed);
        }
        match self.plain_reads.permit_for(file) {
            Some(permit) => Handle::Watched(Box::new(Watched { blob, mapping, _permit: permit })),
            None => Handle::Mapped(mapping),
        }
    }

    fn give_up_mapping(&self, file: &PinnedFile, cause: &io::Error) {
        let refusal = format!("cannot map {} ({cause})", file.path.display());
        self.keeps_maps.store(false, Relaxed);
        let is_first = self.map_refusal.set(refusal).is_ok();
        if is_first && self.has_started.load(Relaxed) {
            self.announce_map_refusal();
        }
    }
}

/// One set of open files. They are closed when it is dropped.
pub struct OpenFiles {
    opener: Arc<Opener>,
    /// By [`ShardFile`].
    handles: Box<[OnceLock<Handle>]>,
    held: Counts,
    /// Files that were opened for one read, for lack of room.
    overflows: AtomicUsize,
}

impl OpenFiles {
    pub fn new(opener: &Arc<Opener>, shards: &[Shard]) -> Self {
        Self {
            opener: Arc::clone(opener),
            handles: (0..ShardFile::count(shards)).map(|_| OnceLock::new()).collect(),
            held: Counts::default(),
            overflows: 0.into(),
        }
    }

    #[inline]
    pub fn get(&self, file: ShardFile) -> Option<&Handle> {
        self.handles[file.0].get()
    }

    /// Keeps the file open if there is room, and otherwise leaves it in `for_one_read`.
    #[cold]
    pub fn open<'a>(
        &'a self,
        file: ShardFile,
        pinned: &PinnedFile,
        for_one_read: &'a mut Option<Handle>,
    ) -> Result<&'a Handle> {
        let handle = self.opener.open(file, pinned)?;
        let all = &self.opener.held;
        let counts: &[&AtomicUsize] = match handle {
            Handle::Mapped(_) | Handle::Watched(_) => &[&self.held.maps, &all.maps],
            Handle::Unmapped(_) if !pinned.is_local() => &[],
            Handle::Unmapped(_) if all.descriptors.load(Relaxed) < self.opener.most_descriptors => {
                &[&self.held.descriptors, &all.descriptors]
            }
            Handle::Unmapped(_) => {
                self.overflows.fetch_add(1, Relaxed);
                return Ok(for_one_read.insert(handle));
            }
        };
        Ok(self.handles[file.0].get_or_init(|| {
            for count in counts {
                count.fetch_add(1, Relaxed);
            }
            handle
        }))
    }

    /// Charges the `cost` of some reads, and says whether it is time for an empty set.
    pub fn is_full_after(&self, cost: Cost) -> bool {
        if self.overflows.load(Relaxed) > self.opener.most_descriptors {
            return true;
        }
        let Some(budget) = &self.opener.budget else { return false };
        self.held.maps.load(Relaxed) > 0 && budget.is_spent_after(cost)
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        // Unmapped first, so that the budget starts from nothing.
        self.handles = Box::default();
        self.opener.held.maps.fetch_sub(*self.held.maps.get_mut(), Relaxed);
        self.opener.held.descriptors.fetch_sub(*self.held.descriptors.get_mut(), Relaxed);
        if let Some(budget) = &self.opener.budget {
            budget.renew();
        }
    }
}
