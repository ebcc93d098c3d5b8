//! Signals that ask a run to save and stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pretrain_loader::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::flag;

#[derive(Default)]
pub struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    /// A second Ctrl-C ends the process at once. Launchers repeat the other two by themselves.
    pub fn install() -> Result<Self> {
        let (signal, interrupted) = (Self::default(), Arc::default());
        let register = || {
            flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
            flag::register(SIGINT, interrupted)?;
            for number in [SIGUSR1, SIGTERM, SIGINT] {
                flag::register(number, Arc::clone(&signal.0))?;
            }
            std::io::Result::Ok(())
        };
        register().map_err(|e| Error::new(ErrorKind::Job, e).context("cannot handle signals"))?;
        Ok(signal)
    }

    pub fn has_arrived(&self) -> bool {
        self.0.load(Relaxed)
    }
}
