//! The threads, the cache and the connections that all of a process's loaders share.
//!
//! None of it exists until a setting names a URL. The child of a `fork` has none of its parent's
//! threads, and any lock that they held stays locked. So it leaves all that alone and makes its own.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{process, thread};

use once_cell::race::OnceBox;
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::Semaphore;

use super::bucket::Bucket;
use super::object::Remote;
use super::pages::Pages;
use crate::base::threads::lock;
use crate::base::url::{Scheme, Url};
use crate::base::{Error, Result};
use crate::storage::backend::Backend;
use crate::storage::connection::Connection;

/// Each decrypts about 1 GB/s.
const MOST_THREADS: usize = 4;

struct Process {
    id: u32,
    shared: Mutex<Shared>,
    pages: Arc<Mutex<Pages>>,
    /// Set only in the memory of a child. Setting it takes no lock.
    child: OnceBox<Self>,
}

#[derive(Default)]
struct Shared {
    runtime: Option<Runtime>,
    /// With their number.
    permits: Option<(usize, Arc<Semaphore>)>,
    /// By root.
    buckets: HashMap<String, Arc<Bucket>>,
}

/// Lets the names under a root be opened, as the environment and the settings now say. Files that
/// are open already stay as they are. It sends nothing yet.
pub fn connect(connection: Connection) -> Result<()> {
    let root = connection.root.clone();
    let scheme = Url::parse(Path::new(&root)).expect("it is a URL").scheme;
    check(scheme, &connection).map_err(|problem| Error::settings(problem).context(&root))?;

    let mut shared = lock(&Process::current().shared);
    let runtime = shared.runtime()?;
    let permits = shared.permits(connection.max_requests);
    let bucket = Bucket::new(scheme, connection, runtime, permits)
        .map_err(|failure| Error::settings(failure).context(&root))?;
    shared.buckets.insert(root, Arc::new(bucket));
    Ok(())
}

/// `name` must be a URL.
pub fn backend_at(name: &Path) -> Arc<dyn Backend> {
    let process = Process::current();
    let bucket =
        Url::parse(name).and_then(|url| lock(&process.shared).buckets.get(url.root).cloned());
    Arc::new(Remote { bucket, pages: Arc::clone(&process.pages) })
}

fn check(scheme: Scheme, connection: &Connection) -> Result<(), &'static str> {
    let (_, name) = connection.root.split_once("://").expect("it is a URL");
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._@".contains(letter);
    let mut secrets = connection.secrets.values();
    match scheme {
        Scheme::Http => Ok(()),
        _ if name.is_empty() || !name.chars().all(is_plain) => {
            Err("expected a bucket's name, of letters, digits, hyphens and dots; correct the URL")
        }
        _ if secrets
            .any(|it| it.login.is_some() || it.query.is_some() && scheme != Scheme::Azure) =>
        {
            Err("this kind of URL takes no key and no query; give credentials in the environment")
        }
        _ => Ok(()),
    }
}

impl Process {
    fn current() -> &'static Self {
        static FIRST: OnceBox<Process> = OnceBox::new();
        let id = process::id();
        let new = || {
            Box::new(Self {
                id,
                shared: Mutex::default(),
                pages: Arc::default(),
                child: OnceBox::new(),
            })
        };
        let mut latest = FIRST.get_or_init(new);
        while let Some(child) = latest.child.get() {
            latest = child;
        }
        if latest.id == id { latest } else { latest.child.get_or_init(new) }
    }
}

impl Shared {
    fn runtime(&mut self) -> Result<Handle> {
        if let Some(runtime) = &self.runtime {
            return Ok(runtime.handle().clone());
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(2).min(MOST_THREADS))
            .thread_name("loader-network")
            .enable_all()
            .build()
            .map_err(|cause| Error::job(format!("cannot start threads: {cause}")))?;
        Ok(self.runtime.insert(runtime).handle().clone())
    }

    fn permits(&mut self, number: usize) -> Arc<Semaphore> {
        self.permits.take_if(|(old_number, _)| *old_number != number);
        let (_, permits) =
            self.permits.get_or_insert_with(|| (number, Arc::new(Semaphore::new(number))));
        Arc::clone(permits)
    }
}
