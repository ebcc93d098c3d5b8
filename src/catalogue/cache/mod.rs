//! The cache folder: the files of `pipe:` sources, copies of objects, indexes of our own, and scans
//! for documents.
//!
//! A file's name is a hash of all that it depends on. It is written under another name and then
//! linked into place, so what is there is whole and is never replaced. So no locks are needed.

pub mod copies;
pub mod fetch;
pub mod fill;
pub mod indexing;
pub mod names;
pub mod scans;
