//! Work on the network's threads, for which any other thread can wait.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::failure::Failure;
use crate::base::interrupt;

/// Dropping it calls the work off.
pub struct Pending<T> {
    result: Arc<OnceLock<Result<T, Failure>>>,
    /// Nothing is sent: it closes when the work has ended.
    running: Receiver<()>,
    task: Option<AbortHandle>,
}

impl<T: Send + Sync + 'static> Pending<T> {
    pub fn start(
        runtime: &Handle,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        let result = Arc::new(OnceLock::new());
        let (alive, running) = crossbeam_channel::bounded(0);
        let shared = Arc::clone(&result);
        let task = runtime.spawn(async move {
            let _ = shared.set(work.await);
            drop(alive);
        });
        Self { result, running, task: Some(task.abort_handle()) }
    }

    pub fn ready(value: T) -> Self {
        Self { result: Arc::new(Ok(value).into()), running: crossbeam_channel::never(), task: None }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.result.get(), Some(Err(_)))
    }

    /// Every request has a deadline of its own, so this needs none.
    pub fn wait(&self) -> Result<&T, Failure> {
        let mut has_ended = false;
        loop {
            if let Some(result) = self.result.get() {
                return result.as_ref().map_err(Failure::clone);
            }
            if has_ended {
                let problem = "a request panicked, as printed above; please report this bug";
                return Err(Failure::Other(problem.into()));
            }
            interrupt::check().map_err(|error| Failure::Other(error.to_string()))?;
            has_ended = self.running.recv_timeout(interrupt::longest_wait())
                == Err(RecvTimeoutError::Disconnected);
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}
