//! Confirming that the ranks hold the same values, and naming those that do not.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;

use twox_hash::XxHash3_64;

use super::collectives::{Comm, Reduce};
use super::exchange::{from_rank, gather};
use super::host::host;
use crate::base::message::first_few;
use crate::base::{Error, Result};

/// A named value that must be the same on every rank, for [`agree`] to check.
///
/// Values are compared as they are displayed.
#[derive(Clone, Debug)]
pub struct SharedSetting {
    name: String,
    /// A single value is a list of one.
    items: Vec<String>,
}

impl SharedSetting {
    /// A setting with a single value. `name` is how the user knows it, such as `--seq-length`.
    pub fn new(name: &str, value: impl Display) -> Self {
        Self::list(name, [value])
    }

    /// A setting that may be unset, which messages then show as "not set".
    pub fn optional(name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => Self::new(name, value),
            None => Self::new(name, "not set"),
        }
    }

    /// Of a list, a message shows only the first item that differs.
    pub(crate) fn list(name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        let items = items.into_iter().map(|item| item.to_string()).collect();
        Self { name: name.to_owned(), items }
    }

    fn hash(&self) -> i64 {
        XxHash3_64::oneshot(self.items.join("\0").as_bytes()) as i64
    }
}

/// Every rank must call this, with settings of the same names in the same order. Checks that the
/// ranks hold the same values, which costs one all-reduce.
///
/// If they do not, every rank gets the same error. It names the first setting that differs, and the
/// ranks that are in the minority.
///
/// ```
/// # use pretrain_loader::comm::{Comm, InProcess, SharedSetting, agree};
/// let results = InProcess::run(3, |comm| {
///     let rate = if comm.rank() == 2 { 0.5 } else { 0.1 };
///     agree(comm, &[SharedSetting::new("--lr", rate)])
/// });
/// let error = results[0].as_ref().unwrap_err();
/// assert!(error.to_string().starts_with("the ranks disagree on --lr: rank 2 on"));
/// ```
pub fn agree(comm: &dyn Comm, settings: &[SharedSetting]) -> Result<()> {
    // The greatest complement is the complement of the least, so one reduction finds both ends.
    let hashes = settings.iter().flat_map(|setting| [setting.hash(), !setting.hash()]).collect();
    let extremes = comm.all_reduce(hashes, Reduce::Max)?;
    for (setting, pair) in settings.iter().zip(extremes.chunks(2)) {
        let greatest = pair[0];
        let least = !pair[1];
        if greatest != least {
            return Err(describe_disagreement(comm, setting)?.on_every_rank());
        }
    }
    Ok(())
}

/// Every rank must call this, once it is known that they disagree on `setting`.
fn describe_disagreement(comm: &dyn Comm, setting: &SharedSetting) -> Result<Error> {
    let hashes = gather(comm, &setting.hash())?;
    let usual_rank = first_of_majority(&hashes);
    let odd_ranks: Vec<_> =
        (0..comm.size()).filter(|&rank| hashes[rank] != hashes[usual_rank]).collect();

    let odd = Claim::of(odd_ranks[0], setting, comm)?;
    let usual = Claim::of(usual_rank, setting, comm)?;
    let alike = odd.items.iter().zip(&usual.items).take_while(|(odd, usual)| odd == usual).count();
    let others = match &odd_ranks[1..] {
        [] => String::new(),
        others => format!(" (also different: rank {})", first_few(others)),
    };
    Ok(Error::settings(format!(
        "the ranks disagree on {}: {}, but {}{others}; give every rank the same settings and data",
        setting.name,
        odd.describe_item(alike),
        usual.describe_item(alike),
    )))
}

/// The lowest rank that holds the commonest hash.
fn first_of_majority(hashes: &[i64]) -> usize {
    let mut holders = HashMap::<i64, usize>::new();
    for &hash in hashes {
        *holders.entry(hash).or_default() += 1;
    }
    (0..hashes.len()).min_by_key(|&rank| Reverse(holders[&hashes[rank]])).unwrap_or(0)
}

/// One rank's value of a setting.
struct Claim {
    rank: usize,
    host: String,
    items: Vec<String>,
}

impl Claim {
    /// Every rank must call this.
    fn of(rank: usize, setting: &SharedSetting, comm: &dyn Comm) -> Result<Self> {
        let (host, items) = from_rank(comm, rank, || (host(), setting.items.clone()))?;
        Ok(Self { rank, host, items })
    }

    fn describe_item(&self, index: usize) -> String {
        let Self { rank, host, items } = self;
        match items.get(index) {
            Some(item) => format!("rank {rank} on {host} has {item}"),
            None => format!("rank {rank} on {host} has no more than {index}"),
        }
    }
}
