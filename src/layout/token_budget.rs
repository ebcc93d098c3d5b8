//! Dealing a step's groups to the replicas, and packing them into micro-batches of so many tokens.
//!
//! Groups go heaviest first, each to the lightest replica. Best fit then says how few micro-batches
//! each replica needs. All take as many as the neediest, and spread their groups evenly over those.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::cost::{Cost, MicroBatches};

/// Each replica's micro-batches. No group is larger than `budget`.
pub fn deal(groups: &[Cost], replicas: usize, budget: u64) -> Vec<MicroBatches> {
    let mut heaviest_first: Vec<_> = (0..groups.len()).collect();
    heaviest_first.sort_by_key(|&group| Reverse(groups[group].work));
    let mut shares = spread(&heaviest_first, replicas, |group| groups[group].work);

    let size_of = |group: usize| groups[group].size;
    for share in &mut shares {
        share.sort_by_key(|&group| Reverse(size_of(group)));
    }
    let tightest: Vec<_> = shares.iter().map(|share| best_fit(share, budget, size_of)).collect();
    let count = tightest.iter().map(Vec::len).max().unwrap_or(0).max(1);

    let fits =
        |batch: &Vec<usize>| batch.iter().map(|&group| size_of(group)).sum::<u64>() <= budget;
    let with_count = |(share, tightest): (&Vec<usize>, MicroBatches)| {
        let even = spread(share, count, size_of);
        if even.iter().all(fits) { even } else { split_up_to(count, tightest) }
    };
    shares.iter().zip(tightest).map(with_count).collect()
}

/// Gives each of `groups` in turn to the lightest of so many `takers`. Of equals, the one with fewest
/// takes it, and then the first.
fn spread(groups: &[usize], takers: usize, weight_of: impl Fn(usize) -> u64) -> Vec<Vec<usize>> {
    let mut shares = vec![Vec::new(); takers];
    let mut loads: BinaryHeap<_> = (0..takers).map(|taker| Reverse((0u128, 0, taker))).collect();
    for &group in groups {
        let Reverse((load, count, taker)) = &mut *loads.peek_mut().expect("there is a taker");
        shares[*taker].push(group);
        *load += u128::from(weight_of(group));
        *count += 1;
    }
    shares
}

/// Puts each of `groups` in turn into the fullest micro-batch that has room, or else a new one.
fn best_fit(groups: &[usize], budget: u64, size_of: impl Fn(usize) -> u64) -> MicroBatches {
    let mut batches = MicroBatches::new();
    let mut by_room = BTreeSet::new();
    for &group in groups {
        let size = size_of(group);
        let tightest = by_room.range((size, 0)..).next().copied();
        let (room, batch) = tightest.unwrap_or((budget, batches.len()));
        if !by_room.remove(&(room, batch)) {
            batches.push(Vec::new());
        }
        batches[batch].push(group);
        by_room.insert((room - size, batch));
    }
    batches
}

/// Halves the micro-batch that has most groups, until there are `count`.
fn split_up_to(count: usize, mut batches: MicroBatches) -> MicroBatches {
    while batches.len() < count {
        let longest = batches.iter_mut().max_by_key(|batch| batch.len()).expect("there is one");
        let half = longest.split_off(longest.len().div_ceil(2));
        batches.push(half);
    }
    batches
}
