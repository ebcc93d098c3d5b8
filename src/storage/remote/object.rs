//! A bucket as a [`Backend`], and what it opens as [`Object`]s.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use object_store::path::Path as Key;

use super::bucket::{Bucket, Listing};
use super::failure::Failure;
use super::pages::{PAGE, Pages};
use super::piece::{Origin, Piece};
use super::rows::Rows;
use super::streams::Streams;
use crate::base::threads::lock;
use crate::base::url::Url;
use crate::storage::backend::{
    Access, Backend, Entry, FileId, Kind, Lease, Metadata, Object, Version,
};

pub struct Remote {
    /// `None` for a bucket that no setting names, which is never asked anything. Such names come up:
    /// that of the index of the prefix `s3://web` would be `s3://web.idx`.
    pub bucket: Option<Arc<Bucket>>,
    pub pages: Arc<Mutex<Pages>>,
}

struct RemoteObject {
    origin: Origin,
    pieces: Pieces,
}

/// How an object's pieces are chosen and kept.
enum Pieces {
    Rows(Mutex<Rows>),
    Pages(Arc<Mutex<Pages>>),
    Streams(Mutex<Streams>),
}

impl Remote {
    fn locate(&self, name: &Path) -> io::Result<(&Arc<Bucket>, Key)> {
        let (Some(bucket), Some(url)) = (&self.bucket, Url::parse(name)) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let parts: Vec<_> = url.key.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let key = Key::parse(parts.join("/")).map_err(|_| {
            io::Error::new(
                io::ErrorKind::InvalidFilename,
                "a URL cannot have .. or a control character",
            )
        })?;
        Ok((bucket, key))
    }

    fn object(&self, origin: Origin, access: Access) -> Arc<dyn Object> {
        let pieces = match access {
            Access::Tokens => Pieces::Rows(Mutex::default()),
            Access::Scan | Access::Walk if origin.version.len > PAGE => {
                Pieces::Streams(Mutex::default())
            }
            _ => Pieces::Pages(Arc::clone(&self.pages)),
        };
        Arc::new(RemoteObject { origin, pieces })
    }
}

impl Backend for Remote {
    fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        if self.bucket.is_none() {
            return Ok(None);
        }
        let (bucket, key) = self.locate(name)?;
        if key.as_ref().is_empty() || name.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(Some(Kind::Folder));
        }
        let found = match bucket.head(&key, 1) {
            // Some programs mark a folder with an empty object of its name.
            Ok((version, _)) if version.len == 0 => Ok(Some(Kind::File)),
            Ok(_) | Err(Failure::IgnoresRange) => return Ok(Some(Kind::File)),
            Err(failure) if failure.is_missing() => Ok(None),
            Err(failure) if failure.is_denial() => Err(failure.into()),
            Err(failure) => return Err(failure.into()),
        };
        // A policy may allow a prefix to be listed, and not the one above it.
        match bucket.list(key, 1) {
            Ok(listing) if !listing.names.is_empty() => Ok(Some(Kind::Folder)),
            // An outage must not pass for a name that is not there.
            Err(failure @ Failure::GaveUp(..)) => Err(failure.into()),
            _ => found,
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let (bucket, key) = self.locate(folder)?;
        Ok(entries_of(folder, bucket.list(key, usize::MAX)?))
    }

    fn list_if_short(&self, folder: &Path) -> io::Result<Option<Vec<Entry>>> {
        let (bucket, key) = self.locate(folder)?;
        let listing = bucket.list(key, 1)?;
        Ok(listing.is_whole.then(|| entries_of(folder, listing)))
    }

    fn open(&self, name: &Path, access: Access) -> io::Result<Arc<dyn Object>> {
        let (bucket, key) = self.locate(name)?;
        let (version, head) = bucket.head(&key, PAGE)?;
        let origin = Origin::new(bucket, key, version);
        lock(&self.pages).keep(&Piece::of_head(head), &origin);
        Ok(self.object(origin, access))
    }

    fn open_version(
        &self,
        name: &Path,
        version: &Version,
        access: Access,
    ) -> io::Result<Arc<dyn Object>> {
        let (bucket, key) = self.locate(name)?;
        Ok(self.object(Origin::new(bucket, key, version.clone()), access))
    }
}

fn entries_of(folder: &Path, listing: Listing) -> Vec<Entry> {
    listing.names.into_iter().map(|(name, kind)| Entry { name: folder.join(name), kind }).collect()
}

impl RemoteObject {
    /// As much of `bytes` as the object has, unless that is nothing.
    fn part_of(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        Some(bytes.start..bytes.end.min(self.origin.version.len)).filter(|part| !part.is_empty())
    }

    /// The piece that has the first of `bytes`.
    fn piece_for(&self, bytes: Range<u64>) -> Arc<Piece> {
        match &self.pieces {
            Pieces::Rows(rows) => lock(rows).piece_with(bytes, &self.origin),
            Pieces::Pages(pages) => lock(pages).request(bytes, &self.origin),
            Pieces::Streams(streams) => lock(streams).piece_at(bytes.start, &self.origin),
        }
    }
}

impl Object for RemoteObject {
    fn metadata(&self) -> Metadata {
        let (high, low) = ((self.origin.hash >> 64) as u64, self.origin.hash as u64);
        Metadata {
            len: self.origin.version.len,
            id: FileId { volume: high, number: low },
            modified: (high as i64, low as i64),
        }
    }

    fn version(&self) -> Option<Version> {
        Some(self.origin.version.clone())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match self.part_of(offset..offset.saturating_add(buffer.len() as u64)) {
            Some(bytes) => Ok(self.piece_for(bytes).read_at(offset, buffer)?),
            None => Ok(0),
        }
    }

    fn will_need(&self, bytes: Range<u64>) -> Option<Lease> {
        Some(self.piece_for(self.part_of(bytes)?))
    }

    fn will_scan(&self, bytes: Range<u64>) {
        if let (Pieces::Streams(streams), Some(bytes)) = (&self.pieces, self.part_of(bytes)) {
            lock(streams).expect(bytes, &self.origin);
        }
    }
}
