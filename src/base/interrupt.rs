//! Letting the caller break off a wait. Python needs it, since its signal handlers run only when
//! the waiting thread asks for them.

use std::cell::Cell;
use std::time::Duration;

use super::{Error, Result};

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Does `work`, whose waits for this crate's threads fail soon after `is_interrupted` says so. The
/// error may then name any cause.
pub fn interruptible<T>(is_interrupted: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let outer = IS_INTERRUPTED.replace(Some(is_interrupted));
    let result = work();
    IS_INTERRUPTED.set(outer);
    result
}

/// How long this thread may wait between two calls of [`check`].
pub fn longest_wait() -> Duration {
    IS_INTERRUPTED.get().map_or(Duration::MAX, |_| BETWEEN_CHECKS)
}

pub fn check() -> Result<()> {
    let is_interrupted = IS_INTERRUPTED.get().is_some_and(|ask| ask());
    if is_interrupted { Err(Error::job("interrupted")) } else { Ok(()) }
}
