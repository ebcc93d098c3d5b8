//! What the commands share: building a loader or a preview, and timing batches.

use std::time::{Duration, Instant};

use pretrain_loader::comm::{self, Comm, SharedSetting};
use pretrain_loader::{Checkpoints, Loader, Preview, Result, Seed, Settings};

use crate::cli::{Command, Invocation};
use crate::inspect::{Contents, describe_split};
use crate::{bad_settings, logging};

/// Every rank must call this. With no data given, it points `settings` at a generated corpus.
pub fn open_loader(settings: &mut Settings, comm: &dyn Comm) -> Result<Loader> {
    let data = if settings.has_data() { "some" } else { "not set" };
    comm::agree(comm, &[SharedSetting::new("--data-path", data)])?;
    comm::settle(comm, generate_if_no_data(settings))?;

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

/// A preview, from `open`, of the run that these flags would launch or resume.
pub fn open_preview(
    call: &mut Invocation,
    open: fn(&Settings) -> Result<Preview>,
) -> Result<Preview> {
    generate_if_no_data(&mut call.settings)?;
    let mut preview = open(&call.settings)?;
    let folder = call.options.checkpoint.as_deref();
    if let Some((folder, state)) = folder.zip(folder.map_or(Ok(None), Checkpoints::peek)?) {
        preview.resume(&state).map_err(|error| error.context(folder.display()))?;
        log::info!(
            "taking the seed and the skips from {}, saved at step {}",
            folder.display(),
            state.step()
        );
    } else if call.settings.seed == Seed::Random && call.command != Command::Plan {
        return Err(bad_settings(
            "--seed is random, so the order is not known; give the seed that the run logged, \
             or its --checkpoint",
        ));
    }
    Ok(preview)
}

fn generate_if_no_data(settings: &mut Settings) -> Result<()> {
    if settings.has_data() {
        return Ok(());
    }
    log::info!(
        "no --data-path: using a generated corpus, with validation data and padding allowed"
    );
    settings.use_generated_corpus()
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

    /// Does `begin`, which starts a step and may fill its batches, and counts the time taken.
    pub fn begin<T>(&mut self, begin: impl FnOnce() -> T) -> T {
        let asked = Instant::now();
        let begun = begin();
        self.total += asked.elapsed();
        begun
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
