//! A range of an object that is on its way, or has come.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path as Key;
use twox_hash::XxHash3_128;

use super::bucket::Bucket;
use super::failure::Failure;
use super::pending::Pending;
use crate::storage::backend::Version;

/// One version of one object.
pub struct Origin {
    bucket: Arc<Bucket>,
    key: Key,
    pub version: Version,
    /// Of its whole name and its version.
    pub hash: u128,
}

impl Origin {
    pub fn new(bucket: &Arc<Bucket>, key: Key, version: Version) -> Self {
        let facts = format!("{}/{key} {} {}", bucket.root(), version.len, version.tag);
        let hash = XxHash3_128::oneshot(facts.as_bytes());
        Self { bucket: Arc::clone(bucket), key, version, hash }
    }

    /// Asks for `bytes`, as far as the object has them. It must have the first.
    pub fn fetch(&self, bytes: Range<u64>) -> Arc<Piece> {
        let bytes = bytes.start..bytes.end.min(self.version.len);
        let contents = self.bucket.fetch(&self.key, &self.version, bytes.clone());
        Arc::new(Piece { bytes, contents })
    }
}

/// Dropping it calls off the request.
pub struct Piece {
    pub bytes: Range<u64>,
    contents: Pending<Bytes>,
}

impl Piece {
    /// The start of an object, which came when it was opened.
    pub fn of_head(head: Bytes) -> Arc<Self> {
        Arc::new(Self { bytes: 0..head.len() as u64, contents: Pending::ready(head) })
    }

    pub fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub fn has_failed(&self) -> bool {
        self.contents.has_failed()
    }

    /// Waits for it, and copies what fits in `buffer` from `offset` of the object, which it has.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, Failure> {
        let rest = &self.contents.wait()?[(offset - self.bytes.start) as usize..];
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }
}
