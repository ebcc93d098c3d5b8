//! The one answer to "is this still making progress?".
//!
//! Work shows progress by changing a number, its **beats**. A [`Watchdog`] calls the work stalled
//! once that number has stood still for a [`Deadline`]. So work may take any time at all, and a job
//! that is suspended for a while is not taken for one that hangs.
//!
//! A call into a dead file system cannot be broken off. Such calls are therefore made on other
//! threads, which can be left behind, and which report through a [`Heartbeat`].

mod deadline;
mod file_threads;
mod heartbeat;
pub mod traffic;
mod watchdog;

pub use self::deadline::{Deadline, Watched};
pub use self::heartbeat::Heartbeat;
pub use self::traffic::Traffic;
pub use self::watchdog::Watchdog;
