//! Cutting a step's records into micro-batches of like durations, and dealing those to the replicas.
//!
//! A trainer pads a micro-batch's records to the longest. So the step is sorted by duration and cut
//! into the fewest runs that keep within the budget. Runs are then split where that saves most,
//! until little padding is left or they grow small, and every replica can have equally many.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cost::{Cost, MicroBatches};

/// Padding is little once it is only one part in so many.
const LITTLE_PADDING: u128 = 40;
/// Micro-batches that have fewer groups than this, on average, would cost more than padding does.
const SMALL_RUN: usize = 32;

/// Groups that are neighbours by duration. Runs are ordered by the gain from splitting them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    saving: u64,
    len: usize,
    start: usize,
    /// How many groups stay in front at the best split.
    front: usize,
}

/// Each replica's micro-batches. A group's size is what it takes when padded to its own longest
/// record, and none is larger than `budget`.
pub fn deal(groups: &[Cost], replicas: usize, budget: u64) -> Vec<MicroBatches> {
    let mut longest_first: Vec<_> = (0..groups.len()).collect();
    longest_first.sort_by_key(|&group| Reverse(groups[group].size));
    let sizes: Vec<_> = longest_first.iter().map(|&group| groups[group].size).collect();

    let mut runs = fewest_runs(&sizes, budget);
    let real: u128 = sizes.iter().copied().map(u128::from).sum();
    let mut padded: u128 = runs.iter().map(|run| u128::from(run.padded(&sizes))).sum();
    while runs.peek().is_some_and(|best| best.len > 1) {
        let has_much_padding = (padded - real) * LITTLE_PADDING > padded;
        let is_worth_it = has_much_padding && runs.len() < groups.len() / SMALL_RUN;
        if !is_worth_it && runs.len().is_multiple_of(replicas) {
            break;
        }
        let Run { saving, start, front, len } = runs.pop().expect("it was just seen");
        padded -= u128::from(saving);
        runs.push(Run::new(&sizes, start, front));
        runs.push(Run::new(&sizes, start + front, len - front));
    }

    let mut runs = runs.into_vec();
    runs.sort_by_key(|run| (Reverse(run.padded(&sizes)), run.start));
    let mut shares = vec![vec![Vec::new(); runs.len().div_ceil(replicas).max(1)]; replicas];
    // There and back, so that the replica with one round's largest has the next one's smallest.
    for (nth, Run { start, len, .. }) in runs.into_iter().enumerate() {
        let (round, turn) = (nth / replicas, nth % replicas);
        let replica = if round % 2 == 0 { turn } else { replicas - 1 - turn };
        shares[replica][round] = longest_first[start..start + len].to_vec();
    }
    shares
}

fn fewest_runs(sizes: &[u64], budget: u64) -> BinaryHeap<Run> {
    let mut runs = BinaryHeap::new();
    let mut start = 0;
    while let Some(&longest) = sizes.get(start) {
        let room = budget.checked_div(longest).unwrap_or(u64::MAX);
        let len = room.min((sizes.len() - start) as u64) as usize;
        runs.push(Run::new(sizes, start, len));
        start += len;
    }
    runs
}

impl Run {
    fn new(sizes: &[u64], start: usize, len: usize) -> Self {
        let saving_at = |front: usize| (sizes[start] - sizes[start + front]) * (len - front) as u64;
        // Of splits that save the same, the most even.
        let best = (1..len).max_by_key(|&front| (saving_at(front), front.min(len - front)));
        Self { saving: best.map_or(0, saving_at), len, start, front: best.unwrap_or(len) }
    }

    fn padded(&self, sizes: &[u64]) -> u64 {
        sizes[self.start] * self.len as u64
    }
}
