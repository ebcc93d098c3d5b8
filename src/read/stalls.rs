//! Noticing, from another thread, that a read does not return.

use std::sync::{Arc, Weak};
use std::thread;

use super::reader::Reader;
use crate::base::Error;

/// Watches a loader's reads from another thread.
///
/// A loader with threads reports a stalled read by itself. With `threads = 0` it is the caller's
/// own thread that is stuck, and only another one can tell.
pub struct StallWatch(Weak<Reader>);

impl StallWatch {
    pub(crate) fn new(reader: &Arc<Reader>) -> Self {
        Self(Arc::downgrade(reader))
    }

    /// Blocks until a read stalls, and gives the error that names its file; or gives `None` some
    /// time after the loader is dropped.
    pub fn wait(self) -> Option<Error> {
        let deadline = self.0.upgrade()?.deadline;
        let mut watchdog = deadline.watchdog();
        loop {
            thread::sleep(watchdog.interval());
            let reader = self.0.upgrade()?;
            if reader.file_being_read().is_none() {
                watchdog = deadline.watchdog();
            } else if watchdog.has_stalled(reader.beats()) {
                return Some(reader.stalled());
            }
        }
    }
}
