//! Confirming that the ranks hold the same values, and naming those that do not.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;

use twox_hash::XxHash3_64;

use super::{Comm, Reduce, exchange, host};
use crate::base::message::first_few;
use crate::base::{Error, Result};

/// Something that must be the same on every rank.
#[derive(Clone, Debug)]
pub struct SharedSetting {
    name: String,
    /// A single value is a list of one.
    items: Vec<String>,
}

impl SharedSetting {
    /// `name` is how the user knows it, such as `--seq-length`.
    pub fn new(name: &str, value: impl Display) -> Self {
        Self::list(name, [value])
    }

    /// A setting that may be unset.
    pub fn optional(name: &str, value: Option<impl Display>) -> Self {
        value.map_or_else(|| Self::new(name, "not set"), |value| Self::new(name, value))
    }

    /// Of a list, a message shows only the first item that differs.
    pub(crate) fn list(name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        Self { name: name.to_owned(), items: items.into_iter().map(|it| it.to_string()).collect() }
    }

    fn hash(&self) -> i64 {
        XxHash3_64::oneshot(self.items.join("\0").as_bytes()) as i64
    }
}

/// Every rank must call this, with terms of the same names. Where the values match it costs one
/// all-reduce. Otherwise all ranks get an error naming the first term that differs and the ranks
/// that are in the minority.
pub fn agree(comm: &dyn Comm, terms: &[SharedSetting]) -> Result<()> {
    // The greatest complement is the complement of the least, so one reduction finds both ends.
    let hashes = terms.iter().flat_map(|term| [term.hash(), !term.hash()]).collect();
    let ends = comm.all_reduce(hashes, Reduce::Max)?;
    match terms.iter().zip(ends.chunks(2)).find(|(_, ends)| ends[0] != !ends[1]) {
        Some((term, _)) => Err(describe_disagreement(comm, term)?.on_every_rank()),
        None => Ok(()),
    }
}

fn describe_disagreement(comm: &dyn Comm, term: &SharedSetting) -> Result<Error> {
    let hashes = exchange::gather(comm, &term.hash())?;
    let mut holders = HashMap::<i64, usize>::new();
    for &hash in &hashes {
        *holders.entry(hash).or_default() += 1;
    }
    let ranks = || 0..comm.size();
    let usual = ranks().min_by_key(|&rank| Reverse(holders[&hashes[rank]])).unwrap_or(0);
    let odd: Vec<_> = ranks().filter(|&rank| hashes[rank] != hashes[usual]).collect();

    let claim_of = |rank| exchange::from_rank(comm, rank, || (host(), term.items.clone()));
    let claims = [(odd[0], claim_of(odd[0])?), (usual, claim_of(usual)?)];
    let [(_, (_, odd_items)), (_, (_, usual_items))] = &claims;
    let alike = odd_items.iter().zip(usual_items).take_while(|(odd, usual)| odd == usual).count();
    let [odd_claim, usual_claim] = claims.map(|(rank, (host, items))| match items.get(alike) {
        Some(item) => format!("rank {rank} on {host} has {item}"),
        None => format!("rank {rank} on {host} has no more than {alike}"),
    });
    let others = match &odd[1..] {
        [] => String::new(),
        others => format!(" (also different: rank {})", first_few(others)),
    };
    Ok(Error::settings(format!(
        "the ranks disagree on {}: {odd_claim}, but {usual_claim}{others}; give every rank the \
         same settings and data",
        term.name,
    )))
}
