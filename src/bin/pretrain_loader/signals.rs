//! Signals that ask a run to save and stop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use pretrain_loader::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::flag;

/// An ordinary start-up ends well within this, and the run then saves as usual.
const GRACE: Duration = Duration::from_secs(5);

static ARRIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether a signal has been waiting for so long that fetching or tokenizing should give way.
pub fn is_overdue() -> bool {
    static FIRST_SEEN: OnceLock<Instant> = OnceLock::new();
    ARRIVED.load(Relaxed) && FIRST_SEEN.get_or_init(Instant::now).elapsed() > GRACE
}

#[derive(Default)]
pub struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    /// A second Ctrl-C ends the process at once. Launchers repeat the other two by themselves.
    pub fn install() -> Result<Self> {
        let (signal, interrupted) = (Self(Arc::clone(&ARRIVED)), Arc::default());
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
