//! A read-only table that one rank of each host builds, and the others map.

use std::io;
use std::sync::Arc;

use super::collectives::Comm;
use super::exchange::{gather, lowest_rank_that, settle};
use super::host::host;
use super::long_work::long_work_if;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::table::Table;
use crate::base::{Error, Result};
use crate::sys::{self, SealedFile};

/// Makes a table of `len` bytes, which `fill` writes.
pub fn build_table(len: u64, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<SealedFile> {
    let memory = sys::memory_limit();
    if len > memory {
        return Err(Error::settings(format!(
            "this plan needs {len} bytes of tables, but this job may use {memory} of memory; \
             shorten the run, or use --order shuffle on indexed files, which needs none"
        )));
    }
    let (file, filled) = SealedFile::create(len, fill).map_err(cannot_share)?;
    filled.map(|()| file)
}

/// Every rank must call this. The lowest rank of each host runs `build`, for as long as that takes.
/// So does any rank that cannot reach that one's table, as from another container.
pub fn share_table(
    comm: &dyn Comm,
    deadline: Deadline,
    build: impl Fn(&Heartbeat) -> Result<SealedFile> + Send + Sync + 'static,
) -> Result<Table> {
    let build = Arc::new(build);
    let build_if = |chosen| {
        let build = Arc::clone(&build);
        long_work_if(chosen, comm, deadline, move |heartbeat| build(heartbeat))
    };
    let here = host();
    let hosts = gather(comm, &here)?;
    let builder = hosts.iter().position(|host| *host == here).unwrap_or(comm.rank());
    let built = build_if(builder == comm.rank())?;

    let own_address = built.as_ref().and_then(|file| file.address().ok());
    let address = gather(comm, &own_address)?.swap_remove(builder);
    let mut file = built.or_else(|| SealedFile::open(address?).ok());
    if file.is_none() {
        log::warn!("cannot share rank {builder}'s tables, so building a copy");
    }
    // This also keeps the builder's descriptor open until all have tried it.
    if lowest_rank_that(comm, file.is_none())?.is_some() {
        let copy = build_if(file.is_none())?;
        file = file.or(copy);
    }
    let map = file.expect("opened or built").map().map_err(cannot_share);
    Ok(Table::new(settle(comm, map)?))
}

fn cannot_share(cause: io::Error) -> Error {
    Error::job(format!("cannot make a table in shared memory: {cause}"))
}
