//! Tokens to files.
//!
//! Each rank notes its tokenized chunks in a journal in the [`WorkDir`]. The [`Placer`] writes their
//! tokens at their final offsets wherever it knows those. When all are done, the [`OutputWriter`]
//! places the rest and writes the index, and the [`Output`] gives the files their names.

mod documents;
mod entry;
mod files;
mod format;
mod frontier;
mod index;
mod journal;
mod notes;
mod placer;
mod token_files;
mod work_dir;
mod writer;

pub use self::documents::Documents;
pub use self::entry::{ChunkInfo, Entry};
pub use self::files::Output;
pub use self::format::OutputFormat;
pub use self::frontier::Frontier;
pub use self::index::ChunkIndex;
pub use self::journal::StoredChunk;
pub use self::notes::{MOST_NAMED, Oddities};
pub use self::placer::Placer;
pub use self::work_dir::WorkDir;
pub use self::writer::OutputWriter;
