//! Bytes by name and range.

mod blob;
mod pinned;

pub use self::blob::{Blob, ReadAt, shrank, with_suffix, without_suffix};
pub use self::pinned::PinnedFile;
