//! What `run` and `bench` share: building a loader, and timing it.

use std::time::{Duration, Instant};

use pretrain_loader::comm::{self, Comm, Term};
use pretrain_loader::{Loader, Result, Settings};

use crate::inspect::{Contents, describe_split};
use crate::logging;

/// Every rank must call this. With no data given, it points `settings` at a generated corpus.
pub fn open_loader(settings: &mut Settings, comm: &dyn Comm) -> Result<Loader> {
    let generates = settings.data_path.is_empty() && settings.valid_data_path.is_empty();
    let data = if generates { "not set" } else { "some" };
    comm::agree(comm, &[Term::new("--data-path", data)])?;
    if generates {
        log::info!(
            "no --data-path: using a generated corpus, with validation data and padding allowed"
        );
        comm::settle(comm, settings.use_generated_corpus())?;
    }

    let loader = Loader::new(settings, comm)?;
    if comm.rank() == 0 {
        let data = loader.data();
        if !data.shards.is_empty() {
            log::info!("data: {}", Contents::of(&data.shards));
        }
        if settings.split.is_some() || settings.has_validation() {
            log::info!("{}", describe_split(&data));
        }
    }
    if loader.threads() == 0 {
        let watch = loader.stall_watch();
        std::thread::spawn(|| {
            if let Some(error) = watch.wait() {
                // Only the main thread may call MPI. The launcher ends the other ranks.
                logging::fatal(error.context(format!("on {}", comm::host())));
                std::process::exit(1);
            }
        });
    }
    Ok(loader)
}

/// How long the consumer has waited for batches.
pub struct Waits {
    mpi_up: Instant,
    pub first_batch: Option<Duration>,
    pub total: Duration,
}

impl Waits {
    pub fn new(mpi_up: Instant) -> Self {
        Self { mpi_up, first_batch: None, total: Duration::ZERO }
    }

    /// Takes the next of `batches`, and counts the time that this takes.
    pub fn next<T>(&mut self, batches: &mut impl Iterator<Item = Result<T>>) -> Result<Option<T>> {
        let asked = Instant::now();
        let Some(batch) = batches.next().transpose()? else { return Ok(None) };
        let got = Instant::now();
        self.total += got - asked;
        self.first_batch.get_or_insert(got - self.mpi_up);
        Ok(Some(batch))
    }
}
