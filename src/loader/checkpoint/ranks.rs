//! Saving and resuming, over all ranks.
//!
//! The path may name one shared folder, or a folder on each host's own disk. The lowest rank that
//! sees a folder **keeps** it. Rank 0's must work. The others get copies, so that a relaunch finds
//! the run's place if it has any of the old hosts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::folder::Folder;
use super::format::{parse, render};
use crate::base::progress::Deadline;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, FolderGroup, Reduce};
use crate::loader::Loader;
use crate::plan::State;
use crate::settings::Settings;

/// Saves and restores a [`Loader`]'s state, with a small value of the caller's beside it.
///
/// A trainer with checkpoints of its own can put [`Loader::state`] in those instead.
#[derive(Debug)]
pub struct Checkpoints {
    file: PathBuf,
    /// On the ranks that keep one.
    kept: Option<Arc<Kept>>,
    /// Whether any rank but rank 0 does.
    has_copies: bool,
    deadline: Deadline,
}

#[derive(Debug)]
struct Kept {
    folder: Folder,
    /// After that, no more copies go there.
    has_failed: AtomicBool,
}

/// A whole checkpoint that a rank has read.
struct Found {
    text: String,
    state: State,
}

impl Checkpoints {
    /// Every rank must call this. Creates `folder` and tries writing to it, so that a bad folder is
    /// found now rather than at the first save.
    ///
    /// Only rank 0 needs to see it. If it is on a disk that is local to each host, each gets a copy.
    pub fn open(folder: &Path, settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let deadline = comm::settle(comm, settings.deadline())?;
        let group = FolderGroup::of(folder, 0, deadline, comm)?;
        let kept = Kept { folder: Folder::new(folder), has_failed: AtomicBool::new(false) };
        let checkpoints = Self {
            file: kept.folder.file(),
            kept: (group.place == 0).then(|| Arc::new(kept)),
            has_copies: group.size < comm.size(),
            deadline,
        };
        comm::from_rank_0(comm, || checkpoints.on_folder(Folder::prepare))?;
        if checkpoints.has_copies {
            checkpoints.on_copies(Folder::prepare, comm)?;
        }
        Ok(checkpoints)
    }

    /// Every rank must call this. Resumes `loader` from the newest checkpoint that any rank sees,
    /// and gives the value that was saved with it, or gives `None` if nothing has been saved.
    ///
    /// A checkpoint that is damaged, or is another run's, is an error and not a fresh start.
    pub fn resume<T: DeserializeOwned>(
        &self,
        loader: &mut Loader,
        comm: &dyn Comm,
    ) -> Result<Option<T>> {
        let found = self.settle(self.read(comm.rank()), comm)?;
        let own_step = found.as_ref().map(|found| found.state.step());
        // The all-reduce compares signed numbers.
        let key_of = |step: u64| i64::MIN.wrapping_add_unsigned(step);
        let latest = comm.all_reduce(vec![key_of(own_step.unwrap_or(0))], Reduce::Max)?[0];
        let mut extra = None;
        if let Some(root) = comm::lowest_rank_that(comm, own_step.map(key_of) == Some(latest))? {
            let send = || (comm::host(), found.as_ref().expect("it gave a step").text.clone());
            let (host, newest) = comm::from_rank(comm, root, send)?;
            if root > 0 && comm.rank() == 0 {
                log::info!("the newest checkpoint is the one that rank {root} on {host} sees");
            }
            let own = found.as_ref().filter(|own| own.text != newest);
            extra = Some(comm::settle(comm, self.restore(loader, &newest, own))?);
        }
        if let Some(kept) = &self.kept {
            kept.folder.adopt(found.as_ref().map(|found| found.text.as_str()));
        }
        Ok(extra)
    }

    /// The state that is saved in `folder`, if any, for a process that only looks on. It writes
    /// nothing, so it is safe beside a running job.
    pub fn peek(folder: &Path) -> Result<Option<State>> {
        Ok(Found::in_folder(&Folder::new(folder))?.map(|found| found.state))
    }

    /// Every rank must call this. Checks that the data is unchanged, then saves the loader's state
    /// with rank 0's `extra`. When it returns, the checkpoint is on disk.
    ///
    /// It is an error if another job has saved in the folder, and that checkpoint is left alone.
    pub fn save(&self, loader: &Loader, extra: &impl Serialize, comm: &dyn Comm) -> Result<()> {
        loader.check_data(comm)?;
        let to_copy = comm::from_rank_0(comm, || {
            let state = loader.state();
            let text = render(&state, extra).map_err(|cause| Error::file(&self.file, cause))?;
            let to_copy = self.has_copies.then(|| text.clone());
            self.on_folder(move |folder| folder.save(&text, &state))?;
            Ok(to_copy)
        })?;
        let Some(text) = to_copy else { return Ok(()) };
        let state = loader.state();
        self.on_copies(move |folder| folder.save(&text, &state), comm)
    }

    fn read(&self, rank: usize) -> Result<Option<Found>> {
        if self.kept.is_none() {
            return Ok(None);
        }
        self.on_folder(move |folder| {
            // Other ranks need not even be allowed to look.
            if rank > 0 && !folder.has_file() {
                return Ok(None);
            }
            Found::in_folder(folder)
        })
    }

    /// `own` is another checkpoint than the `newest`, in this rank's folder. The next save will
    /// replace it, so it has to be an earlier one of the same run.
    fn restore<T: DeserializeOwned>(
        &self,
        loader: &mut Loader,
        newest: &str,
        own: Option<&Found>,
    ) -> Result<T> {
        let (state, extra) = parse(newest).map_err(|problem| Error::file(&self.file, problem))?;
        let in_file = |error: Error| error.context(self.file.display());
        let mut own_seed = None;
        if let Some(own) = own.filter(|own| own.state.step() > 0) {
            loader.resume(&own.state).map_err(in_file)?;
            own_seed = Some(loader.seed());
        }
        loader.resume(&state).map_err(in_file)?;
        if let Some(own_seed) = own_seed.filter(|&own_seed| own_seed != loader.seed()) {
            let problem = format!(
                "this checkpoint has the seed {own_seed}, but another host's has {}, so they are \
                 of different runs; delete the one that is not wanted",
                loader.seed()
            );
            return Err(Error::file(&self.file, problem));
        }
        Ok(extra)
    }

    /// Every rank must call this. An error names its host only if there are several folders.
    fn settle<T>(&self, result: Result<T>, comm: &dyn Comm) -> Result<T> {
        if self.has_copies {
            return comm::settle(comm, result);
        }
        comm::from_rank_0(comm, || result.as_ref().map(drop).map_err(Error::clone))?;
        result
    }

    /// For a rank that keeps a folder.
    fn on_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let kept = Arc::clone(self.kept.as_ref().expect("this rank keeps a folder"));
        self.deadline.run(self.file.display(), move || work(&kept.folder))
    }

    /// Every rank must call this. Does `work` on each folder but rank 0's. The job can do without
    /// those, so a failure is only a warning.
    fn on_copies(
        &self,
        work: impl FnOnce(&Folder) -> Result<()> + Send + 'static,
        comm: &dyn Comm,
    ) -> Result<()> {
        if let Some(kept) = &self.kept
            && comm.rank() > 0
            && !kept.has_failed.load(Relaxed)
            && let Err(error) = self.on_folder(work)
        {
            kept.has_failed.store(true, Relaxed);
            log::warn!("{} gets no copy of the checkpoint from now on: {error}", comm::host());
        }
        comm::settle(comm, Ok(()))
    }
}

impl Found {
    fn in_folder(folder: &Folder) -> Result<Option<Self>> {
        let Some(text) = folder.read()? else { return Ok(None) };
        let (state, IgnoredAny) =
            parse(&text).map_err(|problem| Error::file(&folder.file(), problem))?;
        Ok(Some(Self { text, state }))
    }
}
