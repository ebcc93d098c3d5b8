//! Passing whole values and errors between ranks.

use serde::{Serialize, de::DeserializeOwned};

use super::collectives::{Comm, Reduce};
use super::host::host;
use crate::base::{Error, Result};

/// Every rank must call this. Rank 0 alone does `work`, and every rank gets its value or its error.
///
/// The value travels as JSON. The other ranks wait in a collective meanwhile, so `work` must be
/// quicker than the `comm`'s timeout.
///
/// ```
/// # use pretrain_loader::comm::{Comm, InProcess, from_rank_0};
/// let names = InProcess::run(2, |comm| from_rank_0(comm, || Ok(format!("run-{}", comm.rank()))));
/// assert_eq!(names, vec![Ok("run-0".to_owned()); 2]);
/// ```
pub fn from_rank_0<T: Serialize + DeserializeOwned>(
    comm: &dyn Comm,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    from_rank(comm, 0, work)?.map_err(Error::on_every_rank)
}

/// Every rank must call this. If `result` is an error on any rank, all get the lowest such rank's
/// error, so that the job can report it once and no rank goes on alone.
pub fn settle<T>(comm: &dyn Comm, result: Result<T>) -> Result<T> {
    let Some(lowest) = lowest_rank_that(comm, result.is_err())? else { return result };
    let some_succeeded = lowest_rank_that(comm, result.is_ok())?.is_some();
    let error = from_rank(comm, lowest, || {
        let error = result.err().expect("this rank voted so");
        if some_succeeded { error.context(format!("rank {lowest} on {}", host())) } else { error }
    })?;
    Err(error.on_every_rank())
}

/// Every rank must call this. Gives every rank's `value` to every rank, in rank order.
///
/// The values travel as JSON, each padded to the longest, so they should be small.
///
/// ```
/// # use pretrain_loader::comm::{Comm, InProcess, gather};
/// let squares = InProcess::run(3, |comm| gather(comm, &comm.rank().pow(2)));
/// assert_eq!(squares, vec![Ok(vec![0, 1, 4]); 3]);
/// ```
pub fn gather<T: Serialize + DeserializeOwned>(comm: &dyn Comm, value: &T) -> Result<Vec<T>> {
    let mut json = encode(value)?;
    let longest = comm.all_reduce(vec![json.len() as i64], Reduce::Max)?[0] as usize;
    json.resize(longest, b' ');
    comm.all_gather(json)?.chunks(longest).map(decode).collect()
}

/// Every rank must call this. Gives the lowest rank on which `holds` is true.
pub fn lowest_rank_that(comm: &dyn Comm, holds: bool) -> Result<Option<usize>> {
    let from_end = if holds { comm.size() - comm.rank() } else { 0 };
    let from_end = comm.all_reduce(vec![from_end as i64], Reduce::Max)?[0] as usize;
    Ok((from_end > 0).then(|| comm.size() - from_end))
}

/// Every rank must call this. `root` alone calls `make`, and every rank gets the value.
pub fn from_rank<T: Serialize + DeserializeOwned>(
    comm: &dyn Comm,
    root: usize,
    make: impl FnOnce() -> T,
) -> Result<T> {
    if comm.size() == 1 {
        return Ok(make());
    }
    if comm.rank() == root {
        let value = make();
        broadcast_bytes(comm, root, encode(&value)?)?;
        return Ok(value);
    }
    decode(&broadcast_bytes(comm, root, Vec::new())?)
}

/// A broadcast whose length only `root` knows.
fn broadcast_bytes(comm: &dyn Comm, root: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let len = comm.broadcast(root, (bytes.len() as u64).to_le_bytes().into())?;
    bytes.resize(u64::from_le(bytemuck::pod_read_unaligned(&len)) as usize, 0);
    comm.broadcast(root, bytes)
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value)
        .map_err(|cause| Error::job(format!("cannot send to the other ranks: {cause}")))
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| {
        Error::job(format!(
            "another rank sent something unexpected ({cause}); check that all ranks run the same \
             program"
        ))
    })
}
