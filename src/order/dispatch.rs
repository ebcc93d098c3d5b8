//! Sharing items among ranks so that their costs are nearly equal.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::{Error, Result};

/// Assigns items to `ranks` in equal numbers and with nearly equal costs, as `balance` does a step.
/// It is here alone for a single controller that hands a batch out to workers.
///
/// Each run of `group_size` items stays together. Groups go heaviest first, each to the lightest
/// rank that still has room; ties go to the earlier group and the lower rank. The result lists each
/// rank's items by their place in `costs`, which puts results back in order. Places past its end
/// are padding, added in whole groups to make the numbers equal.
///
/// ```
/// let ranks = pretrain_loader::dispatch(&[4, 1, 2, 2, 6, 3], 2, 2)?;
/// assert_eq!(ranks, [[4, 5, 6, 7], [0, 1, 2, 3]]); // 6 and 7 are padding
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
pub fn dispatch(costs: &[u64], ranks: usize, group_size: usize) -> Result<Vec<Vec<usize>>> {
    if ranks == 0 || group_size == 0 || !costs.len().is_multiple_of(group_size) {
        return Err(Error::settings(format!(
            "cannot deal {} items in groups of {group_size} to {ranks} ranks; give whole groups \
             and at least one rank",
            costs.len()
        )));
    }
    let summed = |group: &[u64]| group.iter().copied().map(u128::from).sum::<u128>();
    let mut group_costs: Vec<_> = costs.chunks(group_size).map(summed).collect();
    group_costs.resize(group_costs.len().next_multiple_of(ranks), 0);
    let mut heaviest_first: Vec<_> = (0..group_costs.len()).collect();
    heaviest_first.sort_by_key(|&group| Reverse(group_costs[group]));

    let room = group_costs.len() / ranks * group_size;
    let mut assignments = vec![Vec::with_capacity(room); ranks];
    let mut with_room: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((0, rank))).collect();
    for group in heaviest_first {
        let Reverse((load, rank)) = with_room.pop().expect("there is room for every group");
        assignments[rank].extend(group * group_size..(group + 1) * group_size);
        if assignments[rank].len() < room {
            with_room.push(Reverse((load + group_costs[group], rank)));
        }
    }
    Ok(assignments)
}
