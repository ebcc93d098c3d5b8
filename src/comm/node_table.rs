//! A read-only table that one rank of each host builds, and the others map.
//!
//! It lives in an in-memory file with no name, which the other ranks open through `/proc`. So
//! nothing is left behind however the job ends.

use std::fs::File;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::{fmt, io, process};

use bytemuck::Pod;

use super::{Comm, gather, host, settle};
use crate::base::{Error, Result};
use crate::sys;

#[derive(Clone)]
pub struct NodeTable(Arc<dyn Deref<Target = [u8]> + Send + Sync>);

/// A table that has been built, and can be shared.
pub struct Built(File);

impl Built {
    /// Has `fill` write a table of `len` bytes.
    pub fn new(len: u64, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let memory = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |system| system.ram_total());
        if len > memory {
            return Err(Error::settings(format!(
                "this plan needs {len} bytes of tables, but this host has {memory} of memory; \
                 shorten the run, or use --order shuffle on indexed files, which needs none"
            )));
        }
        let (file, filled) = sys::create_sealed(len, fill).map_err(cannot_share)?;
        filled.map(|()| Self(file))
    }
}

impl NodeTable {
    /// Every rank must call this. The lowest rank of each host runs `build`. So does any rank that
    /// cannot reach that one's table, as from another container.
    pub fn share(comm: &dyn Comm, build: impl Fn() -> Result<Built>) -> Result<Self> {
        let (hosts, here) = (gather(comm, &host())?, host());
        let builder = hosts.iter().position(|host| *host == here).unwrap_or(comm.rank());
        let built = settle(comm, (builder == comm.rank()).then(&build).transpose())?;

        let inode_of = |file: &File| file.metadata().map(|it| it.ino()).ok();
        let address = built.as_ref().map(|Built(it)| (process::id(), it.as_raw_fd(), inode_of(it)));
        let address = gather(comm, &address)?.swap_remove(builder);
        let borrow = || {
            let (process, descriptor, inode) = address?;
            let path = format!("/proc/{process}/fd/{descriptor}");
            // In another container the same path is something else, which must not even be opened.
            let is_it = std::fs::metadata(&path).map(|it| it.ino()).ok() == inode;
            sys::map_sealed(&File::open(Some(path).filter(|_| is_it)?).ok()?).ok()
        };
        let map = |Built(file): &Built| sys::map_sealed(file).map_err(cannot_share);
        let mapped = built.as_ref().map(map).or_else(|| borrow().map(Ok)).unwrap_or_else(|| {
            log::warn!("cannot share rank {builder}'s tables, so building a copy");
            map(&build()?)
        });
        // The builder keeps its descriptor open until all have been here.
        Ok(Self(Arc::new(settle(comm, mapped)?)))
    }

    /// The arrays that it holds, one after another.
    pub fn sections(self) -> Sections {
        Sections { table: self, used: 0 }
    }
}

pub struct Sections {
    table: NodeTable,
    used: usize,
}

impl Sections {
    /// The next `len` values. Wider types must come before narrower ones, to be aligned.
    pub fn take<T>(&mut self, len: u64) -> Section<T> {
        let bytes = self.used..self.used + len as usize * size_of::<T>();
        self.used = bytes.end;
        Section { table: Some(self.table.clone()), bytes, of: PhantomData }
    }
}

fn cannot_share(cause: io::Error) -> Error {
    Error::job(format!("cannot make a table in shared memory: {cause}"))
}

/// An array within a table. The default one is empty.
#[derive(Clone, Default)]
pub struct Section<T> {
    table: Option<NodeTable>,
    bytes: Range<usize>,
    of: PhantomData<T>,
}

impl<T: Pod> Deref for Section<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.table.as_ref().map_or(&[], |table| bytemuck::cast_slice(&table.0[self.bytes.clone()]))
    }
}

impl<T> fmt::Debug for Section<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Section({:?})", self.bytes)
    }
}
