//! What a loader asks of a back end that is not local, where every question is a round trip.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::Loader;
use crate::base::threads::lock;
use crate::comm::Solo;
use crate::settings::{Packing, Settings};
use crate::storage::{
    Access, Backend, Entry, Kind, Lease, MemoryStore, Metadata, Mount, Object, backend_of,
};

const SHARDS: usize = 40;

#[derive(Default)]
struct Log {
    lookups: usize,
    listings: usize,
    opens: Vec<(PathBuf, Access)>,
    announced: Vec<(PathBuf, Range<u64>)>,
    unannounced_reads_of_tokens: usize,
    reads_of_tokens: usize,
}

/// Serves a [`MemoryStore`] under another root, and logs what it is asked.
#[derive(Clone)]
struct Remote {
    root: PathBuf,
    store: Arc<MemoryStore>,
    log: Arc<(Mutex<Log>, Condvar)>,
}

struct RemoteObject {
    remote: Remote,
    name: PathBuf,
    access: Access,
    stored: Arc<dyn Object>,
}

impl Remote {
    /// It has datatrove shards under `web/`, each of 8 documents.
    fn mount(root: &str) -> (Self, Mount) {
        let store = MemoryStore::new();
        for shard in 0..SHARDS {
            store.insert(format!("web/{shard}.ds"), vec![1; 2 * 8 * 50]);
            let ends = (1..=8u64).flat_map(|document| (50 * document).to_le_bytes());
            store.insert(format!("web/{shard}.ds.index"), ends.collect::<Vec<_>>());
        }
        let remote = Self { root: root.into(), store: Arc::new(store), log: Arc::default() };
        let mount = Mount::new(root.into(), Arc::new(remote.clone()));
        (remote, mount)
    }

    fn settings(&self, pattern: &str) -> Settings {
        let data_path = vec![self.root.join(pattern).into()];
        Settings {
            data_path,
            seq_length: 16,
            global_batch_size: 8,
            threads: Some(0),
            ..Settings::default()
        }
    }

    fn stored_name(&self, name: &Path) -> PathBuf {
        self.store.path(name.strip_prefix(&self.root).unwrap())
    }

    fn log(&self) -> std::sync::MutexGuard<'_, Log> {
        lock(&self.log.0)
    }
}

impl Backend for Remote {
    fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        self.log().lookups += 1;
        let name = self.stored_name(name);
        backend_of(&name).kind(&name)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.log().listings += 1;
        let stored = self.stored_name(folder);
        let renamed =
            |entry: Entry| Entry { name: folder.join(entry.name.file_name().unwrap()), ..entry };
        Ok(backend_of(&stored).list(&stored)?.into_iter().map(renamed).collect())
    }

    /// No open is answered until 8 have been asked for, so headers cannot be read one by one.
    fn open(&self, name: &Path, access: Access) -> io::Result<Arc<dyn Object>> {
        let (_, changed) = &*self.log;
        self.log().opens.push((name.to_owned(), access));
        changed.notify_all();
        let waited = changed
            .wait_timeout_while(self.log(), Duration::from_secs(60), |log| log.opens.len() < 8);
        assert!(!waited.unwrap().1.timed_out(), "too few opens were under way at once");

        let stored = self.stored_name(name);
        let stored = backend_of(&stored).open(&stored, access)?;
        Ok(Arc::new(RemoteObject { remote: self.clone(), name: name.to_owned(), access, stored }))
    }
}

impl Object for RemoteObject {
    fn metadata(&self) -> Metadata {
        self.stored.metadata()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.access == Access::Tokens {
            let mut log = self.remote.log();
            let end = offset + buffer.len() as u64;
            let covers = |(name, bytes): &(PathBuf, Range<u64>)| {
                bytes.start <= offset && end <= bytes.end && *name == self.name
            };
            log.reads_of_tokens += 1;
            log.unannounced_reads_of_tokens += usize::from(!log.announced.iter().any(covers));
        }
        self.stored.read_at(offset, buffer)
    }

    fn will_need(&self, bytes: Range<u64>) -> Option<Lease> {
        self.remote.log().announced.push((self.name.clone(), bytes));
        None
    }
}

#[test]
fn shards_are_found_by_listing_and_not_by_asking_after_each() {
    for (number, pattern) in ["web", "web/*.ds", "web/{0..39}", "**/*.ds"].into_iter().enumerate() {
        let (remote, _mount) = Remote::mount(&format!("remote://found-{number}"));
        let loader = Loader::new(&remote.settings(pattern), &Solo).unwrap();
        assert_eq!(loader.data().shards.len(), SHARDS);

        let log = remote.log();
        assert!(log.lookups + log.listings <= 6, "{pattern}: {} and {}", log.lookups, log.listings);
        // Each file that there is, and then the one that start-up tries.
        assert_eq!(log.opens.len(), 2 * SHARDS + 1, "{pattern}");
    }
}

#[test]
fn every_row_is_announced_and_indexes_are_opened_apart() {
    let (remote, _mount) = Remote::mount("remote://read");
    let mut settings = remote.settings("web");
    settings.packing = Packing::ShuffledDocuments;
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    while let Some(step) = loader.next_step(&Solo).unwrap() {
        step.for_each(|batch| drop(batch.unwrap()));
    }

    let log = remote.log();
    assert!(log.reads_of_tokens > 1000);
    assert_eq!(log.unannounced_reads_of_tokens, 0);
    let opened_for = |access| log.opens.iter().filter(move |(_, found)| *found == access);
    for (access, extension) in [(Access::Tokens, "ds"), (Access::Index, "index")] {
        let names: HashSet<_> = opened_for(access).map(|(name, _)| name).collect();
        assert_eq!(names.len(), SHARDS, "each is opened for {access:?}");
        // Threads that want a file at the same moment each open it.
        assert!(opened_for(access).count() < 10 * SHARDS, "each is kept open for {access:?}");
        assert!(opened_for(access).all(|(name, _)| name.extension().unwrap() == extension));
    }
}
