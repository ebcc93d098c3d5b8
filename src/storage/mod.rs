//! Bytes by name and range. In the library, only this layer and `sys` touch a file or the network.
//!
//! The data may lie anywhere that has a [`Backend`]. Its name decides which, once, when it is
//! opened as a [`Blob`]; and a [`Lookup`] says what there is. What a job makes for itself, such as
//! checkpoints and the cache, is always on a [`disk`].

#[cfg(not(feature = "object-store"))]
mod absent;
mod backend;
mod blob;
mod connection;
pub mod disk;
#[cfg(any(feature = "object-store", feature = "prepare"))]
mod environment;
#[cfg(feature = "prepare")]
pub mod hub;
mod lines;
mod local;
mod lookup;
mod memory;
mod mounts;
mod names;
mod pinned;
mod pipe;
#[cfg(feature = "object-store")]
mod remote;
mod sampling;

#[cfg(not(feature = "object-store"))]
pub use self::absent::connect;
#[cfg(feature = "prepare")]
pub use self::backend::Version;
pub use self::backend::{Access, Entry, Kind, Lease};
#[cfg(test)]
pub use self::backend::{Backend, Metadata, Object};
pub use self::blob::{Blob, ReadAt, is_fault_of_storage, shrank};
pub use self::connection::{CACHED_INDEX_BYTES, Connection, LONGEST_PIECE};
#[cfg(feature = "prepare")]
pub use self::lines::decompressed;
pub use self::lines::{Compression, Lines, open_text};
pub use self::lookup::Lookup;
pub use self::memory::MemoryStore;
#[cfg(test)]
pub use self::mounts::{Mount, backend_of};
pub use self::mounts::{absolute, is_local, refuse_url, resolve};
pub use self::names::{has_extension, with_suffix, without_suffix};
pub use self::pinned::PinnedFile;
pub use self::pipe::Pipe;
#[cfg(feature = "object-store")]
pub use self::remote::connect;
#[cfg(feature = "prepare")]
pub use self::sampling::hash_text_samples;
