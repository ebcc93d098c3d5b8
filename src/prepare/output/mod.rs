//! Tokens to files.
//!
//! Each rank appends its tokenized chunks to a [`Journal`] in the [`WorkDir`]. When all are there,
//! the [`OutputWriter`] copies them into temporary files, and the [`Output`] gives those their
//! names.

mod documents;
mod files;
mod format;
mod index;
mod journal;
mod notes;
mod work_dir;
mod writer;

pub use self::documents::Documents;
pub use self::files::Output;
pub use self::format::OutputFormat;
pub use self::index::ChunkIndex;
pub use self::journal::{ChunkInfo, Journal, JournalEntry, StoredChunk};
pub use self::notes::{MOST_NAMED, Oddities};
pub use self::work_dir::WorkDir;
pub use self::writer::OutputWriter;
