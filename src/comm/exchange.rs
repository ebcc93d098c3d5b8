//! Passing whole values and errors between ranks.

use serde::{Serialize, de::DeserializeOwned};

use super::{Comm, Reduce, host};
use crate::base::{Error, Result};

/// Every rank must call this. Rank 0 alone does `work`, and every rank gets its value or its error.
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
    let error = from_rank(comm, lowest, || match result.err().expect("this rank voted so") {
        error if some_succeeded => error.context(format!("rank {lowest} on {}", host())),
        error => error,
    })?;
    Err(error.on_every_rank())
}

/// Every rank must call this. Gives every rank's `value`, in rank order.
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

pub(super) fn from_rank<T: Serialize + DeserializeOwned>(
    comm: &dyn Comm,
    root: usize,
    make: impl FnOnce() -> T,
) -> Result<T> {
    let value = (comm.rank() == root).then(make);
    let mut json = match value {
        Some(value) if comm.size() == 1 => return Ok(value),
        Some(ref value) => encode(value)?,
        None => Vec::new(),
    };
    let len = comm.broadcast(root, (json.len() as u64).to_le_bytes().into())?;
    json.resize(u64::from_le(bytemuck::pod_read_unaligned(&len)) as usize, 0);
    let json = comm.broadcast(root, json)?;
    value.map_or_else(|| decode(&json), Ok)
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
