use super::*;
use crate::order::Purpose;

fn key(seed: u64, pass: u64) -> Key {
    Key::new(seed, Purpose::TrainingOrder, "0").with(pass)
}

fn shuffled(len: u64, key: Key) -> Vec<u64> {
    let permutation = Permutation::new(len, key);
    (0..len).map(|position| permutation.at(position)).collect()
}

#[test]
fn it_is_a_bijection_at_awkward_sizes() {
    for len in [1, 2, 3, 255, 256, 257, 65_535, 65_536, 65_537, (1 << 18) + 1] {
        let mut items = shuffled(len, key(1234, 0));
        items.sort_unstable();
        assert!(items.into_iter().eq(0..len), "{len}");
    }
}

#[test]
fn position_of_inverts_it_at_any_size() {
    for len in [1, 2, 257, (1 << 32) + 1, 10u64.pow(13), (1 << 63) + 1, u64::MAX] {
        let permutation = Permutation::new(len, key(7, 3));
        for position in [0, len / 3, len / 2, len - 1] {
            assert_eq!(permutation.position_of(permutation.at(position)), position);
        }
    }
}

/// These came from a separate program, written from `docs/reference/ordering.md`.
/// They must never change.
#[test]
fn fixed_vectors_pin_version_1() {
    let front = |len, key| [0, 1, 2, 3, 4].map(|position| Permutation::new(len, key).at(position));
    assert_eq!(front(10, key(1234, 0)), [5, 1, 0, 3, 9]);
    assert_eq!(front(10, key(1234, 1)), [0, 8, 6, 3, 2]);
    assert_eq!(front(255, key(1234, 0)), [150, 212, 109, 155, 198]);
    assert_eq!(front(65_537, key(0, 0)), [190, 59301, 52418, 22417, 17328]);
    assert_eq!(
        front(10u64.pow(12), key(1234, 7)),
        [665976399950, 662049094854, 536547859144, 444572747793, 499273208118]
    );
    assert_eq!(
        front(u64::MAX, Key::new(u64::MAX, Purpose::ValidationSubset, "0").with(0))[..2],
        [4955239426819613889, 12069803721239767440]
    );
}

/// How many standard deviations `counts` are from what uniform chance gives. Too even is as bad as
/// too uneven.
fn surprise(counts: &[u64]) -> f64 {
    let cells = counts.len() as f64;
    let total = counts.iter().sum::<u64>() as f64;
    let squares = counts.iter().map(|&count| (count as f64 - total / cells).powi(2));
    let chi_squared = squares.sum::<f64>() / (total / cells);
    (chi_squared - (cells - 1.0)).abs() / (2.0 * (cells - 1.0)).sqrt()
}

/// Three surprises: at which parts of the data meet in a batch, at which part follows which, and at
/// the distances between neighbours.
fn surprises(order: &[u64]) -> [f64; 3] {
    const PARTS: usize = 16;
    let len = order.len() as u64;
    let part = |item: u64| (item * PARTS as u64 / len) as usize;
    let mut in_batches = vec![0; order.len() / 64 * PARTS];
    for (batch, items) in order.chunks_exact(64).enumerate() {
        for &item in items {
            in_batches[batch * PARTS + part(item)] += 1;
        }
    }
    // Each batch's counts add up to 64, which takes one degree of freedom in every 16.
    let squares: f64 = in_batches.iter().map(|&count| (f64::from(count) - 4.0).powi(2) / 4.0).sum();
    let freedom = (in_batches.len() / PARTS * (PARTS - 1)) as f64;

    let mut successions = [0; PARTS * PARTS];
    let mut distances = [0; 128];
    for pair in order.chunks_exact(2) {
        successions[part(pair[0]) * PARTS + part(pair[1])] += 1;
        distances[((pair[1] + len - pair[0]) % len * 128 / len) as usize] += 1;
    }
    [
        (squares - freedom).abs() / (2.0 * freedom).sqrt(),
        surprise(&successions),
        surprise(&distances),
    ]
}

#[test]
fn it_passes_statistics_that_a_linear_map_fails() {
    for len in [65_537, 100_003, (1 << 18) + 1] {
        for seed in 0..4 {
            let ours = surprises(&shuffled(len, key(seed, 0)));
            assert!(ours.iter().all(|&surprise| surprise < 4.5), "{len}, {seed}: {ours:?}");

            let stride = len * 618 / 1000 + seed;
            let linear =
                surprises(&(0..len).map(|at| (at * stride + seed) % len).collect::<Vec<_>>());
            assert!(linear.iter().all(|&surprise| surprise > 10.0), "{len}, {seed}: {linear:?}");
        }
    }
}

#[test]
fn every_order_of_a_tiny_dataset_is_equally_likely() {
    let mut counts = std::collections::HashMap::new();
    for pass in 0..12_000 {
        *counts.entry(shuffled(5, key(1234, pass))).or_default() += 1;
    }
    assert_eq!(counts.len(), 120);
    assert!(surprise(&counts.into_values().collect::<Vec<_>>()) < 4.5);
}

#[test]
fn nearby_seeds_and_passes_are_unrelated() {
    let orders = [key(0, 0), key(0, 1), key(1, 0), key(1, 1)].map(|key| shuffled(10_000, key));
    for (index, one) in orders.iter().enumerate() {
        for other in &orders[..index] {
            assert!(one.iter().zip(other).filter(|(a, b)| a == b).count() < 8);
        }
    }
}
