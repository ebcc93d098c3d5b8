//! One thread's access to the open files.

use std::cell::Cell;
use std::ops::Range;

use super::activity::Activity;
use super::budget::Cost;
use super::open_file::{Handle, OpenFile};
use super::open_files::OpenFiles;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::catalogue::Shard;
use crate::format::Index;
use crate::order::TokenSpan;
use crate::storage::PinnedFile;
use crate::sys::Mapping;

/// No file is closed while this lives. It holds no lock.
pub struct ReadGuard<'a> {
    shards: &'a [Shard],
    files: &'a OpenFiles,
    activity: &'a Activity,
    cost: Cell<Cost>,
}

impl<'a> ReadGuard<'a> {
    pub(super) fn new(shards: &'a [Shard], files: &'a OpenFiles, activity: &'a Activity) -> Self {
        Self { shards, files, activity, cost: Cell::default() }
    }

    /// Gives what its reads can have cost.
    pub(super) fn finish(self) -> Cost {
        self.activity.end();
        self.cost.get()
    }

    pub fn shard(&self, number: usize) -> &Shard {
        &self.shards[number]
    }

    pub(super) fn pinned(&self, file: ShardFile) -> &PinnedFile {
        file.pinned(self.shards)
    }

    /// Passes `copy` some `bytes` of a `file`, as [`OpenFile::with_bytes`] does.
    #[inline]
    pub(super) fn with_bytes(
        &self,
        file: ShardFile,
        bytes: Range<u64>,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        self.cost.update(|cost| cost.plus_read(bytes.end - bytes.start));
        self.with_file(file, |file| file.with_bytes(bytes, copy))
    }

    /// The shard must have an index.
    pub(super) fn with_index<T>(
        &self,
        shard: usize,
        probe: impl FnOnce(&Index, &OpenFile<'_>) -> Result<T>,
    ) -> Result<T> {
        let (_, index) = self.shard(shard).index.as_ref().expect("the shard knows its documents");
        self.cost.update(Cost::plus_probe);
        self.with_file(ShardFile::index(shard), |file| probe(index, file))
    }

    /// Blames any stall from now on on `file`.
    #[inline]
    pub(super) fn begin_on(&self, file: ShardFile) {
        self.activity.begin(file);
    }

    /// Opens the file if need be.
    pub(super) fn with_file<T>(
        &self,
        file: ShardFile,
        read: impl FnOnce(&OpenFile<'_>) -> Result<T>,
    ) -> Result<T> {
        self.activity.begin(file);
        let pinned = file.pinned(self.shards);
        let mut for_one_read = None;
        let handle = match self.files.get(file) {
            Some(handle) => handle,
            None => self.files.open(file, pinned, &mut for_one_read)?,
        };
        read(&OpenFile { handle, pinned })
    }

    /// The map that its rows are read from. It opens nothing.
    #[inline]
    pub(super) fn mapping_of(&self, file: ShardFile) -> Option<&Mapping> {
        match self.files.get(file)? {
            Handle::Mapped(mapping) => Some(mapping),
            Handle::Watched(_) | Handle::Unmapped(_) => None,
        }
    }

    /// Roughly where `span` lies in memory, if it is mapped.
    pub(super) fn addresses_of(&self, span: &TokenSpan) -> Option<Range<*const u8>> {
        let mapping = self.mapping_of(ShardFile::tokens(span.shard))?;
        let bytes = self.shard(span.shard).bytes_of(&span.tokens);
        Some(mapping.address_of(bytes.start)..mapping.address_of(bytes.end))
    }
}
