//! A folder that holds the latest state of a run.
//!
//! `format` is the file's contents, `folder` is one folder on one disk, and `ranks` is what the
//! ranks do together, since each host may have a folder of its own.

mod folder;
mod format;
mod ranks;

pub use self::ranks::Checkpoints;
