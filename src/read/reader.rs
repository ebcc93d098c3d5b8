//! The shards of a job, ready for any of a rank's threads to read.

use std::sync::{Arc, Mutex};

use super::activity::Activity;
use super::guard::ReadGuard;
use super::open_files::{OpenFiles, Opener};
use super::shard_file::ShardFile;
use crate::base::progress::{Deadline, Heartbeat, Traffic};
use crate::base::threads::lock;
use crate::base::{Error, Result};
use crate::catalogue::{Catalogue, Shard};
use crate::comm::{self, Comm};
use crate::format::Index;
use crate::order::Part;
use crate::settings::Settings;
use crate::storage::{Access, PinnedFile};

/// At 30 ms a round trip, they announce a thousand rows a second.
pub const ANNOUNCING_THREADS: usize = 32;

/// The pool that a thread is in, which says where it notes what it is reading.
#[derive(Clone, Copy)]
pub enum ReadingThread {
    /// The loader's workers, or else the caller.
    Own,
    Announcing,
}

pub struct Reader {
    pub catalogue: Catalogue,
    pub deadline: Deadline,
    opener: Arc<Opener>,
    /// Locked only to copy or to replace the pointer.
    files: Mutex<Arc<OpenFiles>>,
    /// One for each announcing thread, and one for the caller, and one for each worker.
    activities: Box<[Activity]>,
    /// Whether every file is read through the kernel.
    pub is_all_local: bool,
    /// Whether any is read from a store.
    pub has_objects: bool,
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
        let opener = Arc::new(Opener::new(&catalogue.shards, settings));
        let files = || catalogue.shards.iter().flat_map(Shard::files);
        let is_all_local = files().all(PinnedFile::is_local);
        let has_objects = files().any(PinnedFile::is_remote);
        let reader = Arc::new(Self {
            deadline: settings.deadline()?,
            files: Mutex::new(Arc::new(OpenFiles::new(&opener, &catalogue.shards))),
            opener,
            activities: (0..ANNOUNCING_THREADS + 1 + threads)
                .map(|_| Activity::default())
                .collect(),
            is_all_local,
            has_objects,
            catalogue,
        });

        let first = ShardFile::tokens(comm.rank() % reader.shards().len());
        let shared = Arc::clone(&reader);
        let try_first = move || {
            let file = first.pinned(shared.shards());
            if file.is_remote() {
                // Opening an object asks nothing, and this rank may lack the credentials.
                file.open(&shared.opener.folder, Access::Header)?.head(1)?;
            }
            shared.read(|guard| guard.with_file(first, |_| Ok(())))
        };
        let name = first.pinned(reader.shards()).path.display();
        comm::settle(comm, reader.deadline.run(name, try_first))?;

        if comm::lowest_rank_that(comm, reader.opener.has_given_up_mapping())? == Some(comm.rank())
        {
            reader.opener.announce_map_refusal();
        }
        reader.opener.end_start_up();
        Ok(reader)
    }

    pub fn shards(&self) -> &[Shard] {
        &self.catalogue.shards
    }

    /// Whether what one thread has [brought in](ReadGuard::bring_in), another can copy with no call
    /// to the file system.
    pub fn keeps_maps(&self) -> bool {
        self.is_all_local && self.opener.keeps_maps()
    }

    /// Lends `work` the open files, for about one batch's worth of reading.
    pub fn read<T>(&self, work: impl FnOnce(&ReadGuard<'_>) -> T) -> T {
        self.read_on(ReadingThread::Own, work)
    }

    pub fn read_on<T>(&self, thread: ReadingThread, work: impl FnOnce(&ReadGuard<'_>) -> T) -> T {
        let (announcing, own) = self.activities.split_at(ANNOUNCING_THREADS);
        let activities = match thread {
            ReadingThread::Own => own,
            ReadingThread::Announcing => announcing,
        };
        let number = rayon::current_thread_index().map_or(0, |worker| worker + 1);
        let activity = &activities[number % activities.len()];
        let files = Arc::clone(&lock(&self.files));
        let guard = ReadGuard::new(self.shards(), &files, activity);
        let result = work(&guard);
        if files.is_full_after(guard.finish()) {
            self.replace(&files);
        }
        result
    }

    /// Unless another thread has already. The last one to let go of the `full` set closes it.
    #[cold]
    fn replace(&self, full: &Arc<OpenFiles>) {
        let mut current = lock(&self.files);
        if Arc::ptr_eq(&current, full) {
            *current = Arc::new(OpenFiles::new(&self.opener, self.shards()));
        }
    }

    /// Lends `work` the open files for each of `items`: in turn, or many at once if they are in a
    /// store. Gives the results in order.
    pub fn read_each<I: Sync, T: Send>(
        &self,
        items: &[I],
        work: impl Fn(&I, &ReadGuard<'_>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let read = |item: &I| self.read(|guard| work(item, guard));
        if !self.has_objects {
            return items.iter().map(read).collect();
        }
        let threads = Heartbeat::default();
        threads.expect_round_trips();
        threads.map(items, |_| String::new(), read)
    }

    /// The size of the indexes that are read from a store, page by page.
    pub fn remote_index_bytes(&self) -> u64 {
        let indexes = self.shards().iter().filter_map(|shard| shard.index.as_ref());
        let tables = indexes
            .filter(|(file, index)| file.is_remote() && !matches!(index, Index::Rows { .. }));
        tables.map(|(file, _)| file.len).fold(0, u64::saturating_add)
    }

    /// The lengths of a part's sequences. It reads them through once, so it maps nothing.
    pub fn lengths(&self, part: &Part, heartbeat: &Heartbeat) -> Result<Vec<u32>> {
        const PER_READ: u64 = 1 << 18;
        let shard = &self.shards()[part.shard];
        let (pinned, index) = shard.index.as_ref().expect("the shard has an index");
        let mut lengths = Vec::with_capacity((part.items.end - part.items.start) as usize);
        heartbeat.on(pinned.path.display().to_string(), || {
            let access = if pinned.is_remote() { Access::Index } else { Access::Scan };
            let file = pinned.open(&self.opener.folder, access)?;
            self.announce_lengths_from(part.shard);
            for first in part.items.clone().step_by(PER_READ as usize) {
                index.read_lengths(
                    &file,
                    first..part.items.end.min(first + PER_READ),
                    &mut lengths,
                )?;
                heartbeat.beat()?;
            }
            Ok(())
        })?;
        let tokens: u64 = lengths.iter().copied().map(u64::from).sum();
        if tokens != part.tokens.end - part.tokens.start {
            return Err(shard.out_of_order(part.items.clone()));
        }
        Ok(lengths)
    }

    /// Asks a store for the lengths of the shards whose turn comes next. They are the first fifth of
    /// a Megatron index.
    fn announce_lengths_from(&self, shard: usize) {
        const SHARDS_AHEAD: usize = 16;
        const MOST_BYTES: u64 = 4 << 20;
        let indexes =
            self.shards()[shard..].iter().take(SHARDS_AHEAD).flat_map(|shard| &shard.index);
        for (pinned, _) in indexes.filter(|(pinned, _)| pinned.is_remote()) {
            if let Ok(file) = pinned.open(&self.opener.folder, Access::Index) {
                file.will_need(0..MOST_BYTES.min(file.len() / 4));
            }
        }
    }

    /// Every rank must call this. Those that read the headers check that no file has changed.
    /// Objects are checked at every read instead.
    pub fn check_unchanged(self: &Arc<Self>, comm: &dyn Comm) -> Result<()> {
        let reader = Arc::clone(self);
        let check_all = move |heartbeat: &Heartbeat| {
            let files: Vec<_> = reader
                .shards()
                .iter()
                .flat_map(Shard::files)
                .filter(|file| !file.is_remote())
                .collect();
            let check =
                |file: &&PinnedFile| file.open(&reader.opener.folder, Access::Header).map(drop);
            heartbeat.map(&files, |file| file.path.display().to_string(), check)
        };
        comm::long_work_if(self.catalogue.read_here, comm, self.deadline, check_all).map(drop)
    }

    /// A number that changes whenever any thread begins a read, or a store sends something.
    pub fn beats(&self) -> u64 {
        let fetched = if self.has_objects { Traffic::so_far().fetched_bytes } else { 0 };
        fetched + self.activities.iter().map(Activity::beats).sum::<u64>()
    }

    /// The file of a read that is under way, if there is one.
    pub fn file_being_read(&self) -> Option<&PinnedFile> {
        Some(self.activities.iter().rev().find_map(Activity::file)?.pinned(self.shards()))
    }

    /// The error for when the [`beats`](Self::beats) have stalled.
    pub fn stalled(&self) -> Error {
        match self.file_being_read() {
            Some(file) => self.deadline.missed_on(file.path.display()),
            None => self.deadline.missed_on("the loader's threads"),
        }
    }
}
