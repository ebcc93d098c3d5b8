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

/// Starts listening. A second Ctrl-C ends the process at once, while launchers repeat the other two
/// signals by themselves.
pub fn install() -> Result<()> {
    let interrupted = Arc::default();
    let register = || {
        flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
        flag::register(SIGINT, interrupted)?;
        for number in [SIGUSR1, SIGTERM, SIGINT] {
            flag::register(number, Arc::clone(&ARRIVED))?;
        }
        std::io::Result::Ok(())
    };
    register().map_err(|cause| Error::new(ErrorKind::Job, cause).context("cannot handle signals"))
}

pub fn has_arrived() -> bool {
    ARRIVED.load(Relaxed)
}

/// Whether a signal has been waiting for so long that fetching or tokenizing should give way.
pub fn is_overdue() -> bool {
    static FIRST_SEEN: OnceLock<Instant> = OnceLock::new();
    has_arrived() && FIRST_SEEN.get_or_init(Instant::now).elapsed() > GRACE
}
