//! Which source each draw of a mixture comes from, with no table.
//!
//! The sources are the leaves of a Huffman tree. Of a node's first t draws, the nearest whole
//! number to its left child's share goes left. Each level adds at most half a draw of error, and
//! weights shrink quickly down a Huffman tree, so every source stays within 2 of its exact share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Scales the greatest weight to 2^43, so that a million of them add up within 64 bits. No positive
/// weight becomes 0.
pub fn integer_weights(weights: &[f64]) -> Vec<u64> {
    let greatest = weights.iter().copied().fold(0.0, f64::max);
    let scale = |weight: f64| ((weight / greatest * (1u64 << 43) as f64).round() as u64).max(1);
    weights.iter().map(|&weight| if weight > 0.0 { scale(weight) } else { 0 }).collect()
}

#[derive(Clone, Debug)]
pub struct Mixture {
    /// The sources, and then the forks, each after its children.
    nodes: Vec<Node>,
    root: usize,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    weight: u64,
    parent: Option<usize>,
    children: Option<[usize; 2]>,
}

/// A subtree that has yet to be joined to another. The least is joined first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Tree {
    weight: u64,
    earliest_source: usize,
    root: usize,
}

impl Mixture {
    /// Some weight must be positive. The lighter child is the left one; ties go to the earlier
    /// source.
    pub fn new(weights: &[u64]) -> Self {
        let leaf = |&weight| Node { weight, parent: None, children: None };
        let mut nodes: Vec<_> = weights.iter().map(leaf).collect();
        let mut trees = BinaryHeap::new();
        for (source, &weight) in weights.iter().enumerate() {
            if weight > 0 {
                trees.push(Reverse(Tree { weight, earliest_source: source, root: source }));
            }
        }
        loop {
            let Reverse(left) = trees.pop().expect("a weight is positive");
            let Some(Reverse(right)) = trees.pop() else { return Self { nodes, root: left.root } };
            let fork = nodes.len();
            let weight = left.weight + right.weight;
            nodes[left.root].parent = Some(fork);
            nodes[right.root].parent = Some(fork);
            nodes.push(Node { weight, parent: None, children: Some([left.root, right.root]) });
            let earliest_source = left.earliest_source.min(right.earliest_source);
            trees.push(Reverse(Tree { weight, earliest_source, root: fork }));
        }
    }

    fn weight(&self, source: usize) -> u64 {
        self.nodes[source].weight
    }

    /// The source of the mixture's `draw`, and which of that source's draws it is.
    pub fn source_of(&self, draw: u128) -> (usize, u128) {
        let (periods, mut draw) = self.in_periods(draw);
        let mut node = self.root;
        while let Some([left, right]) = self.nodes[node].children {
            let (went_left, this_goes_left) = self.split(node, left, draw);
            node = if this_goes_left { left } else { right };
            draw = if this_goes_left { went_left } else { draw - went_left };
        }
        (node, periods * u128::from(self.weight(node)) + u128::from(draw))
    }

    /// How many of the first `draws` come from `source`.
    pub fn count(&self, source: usize, draws: u128) -> u128 {
        let (periods, draws) = self.in_periods(draws);
        periods * u128::from(self.weight(source)) + u128::from(self.count_at(source, draws))
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        let weight_of = |node| u128::from(self.weight(node));
        let periods = nth.checked_div(weight_of(source))?;
        let mut draw = nth % weight_of(source);
        let mut node = source;
        while let Some(fork) = self.nodes[node].parent {
            let part = weight_of(node);
            let whole = weight_of(fork);
            let [left, _] = self.nodes[fork].children.expect("a parent has children");
            draw = if node == left {
                ((draw + 1) * whole - whole / 2).div_ceil(part) - 1
            } else {
                (draw * whole + whole / 2) / part
            };
            node = fork;
        }
        periods.checked_mul(weight_of(self.root))?.checked_add(draw)
    }

    /// The pattern repeats after as many draws as the weights add up to.
    fn in_periods(&self, draws: u128) -> (u128, u64) {
        let period = u128::from(self.weight(self.root));
        if draws < period { (0, draws as u64) } else { (draws / period, (draws % period) as u64) }
    }

    /// How many of the `fork`'s first `draws` go to its `left` child, and whether the next does.
    fn split(&self, fork: usize, left: usize, draws: u64) -> (u64, bool) {
        let part = u128::from(self.weight(left));
        let whole = u128::from(self.weight(fork));
        let scaled = u128::from(draws) * part + whole / 2;
        let went_left = scaled / whole;
        (went_left as u64, scaled + part >= (went_left + 1) * whole)
    }

    fn count_at(&self, node: usize, draws: u64) -> u64 {
        let Some(fork) = self.nodes[node].parent else {
            return if node == self.root { draws } else { 0 };
        };
        let [left, _] = self.nodes[fork].children.expect("a parent has children");
        let draws = self.count_at(fork, draws);
        let (went_left, _) = self.split(fork, left, draws);
        if node == left { went_left } else { draws - went_left }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    #[test]
    fn fixed_vectors_pin_version_1() {
        let sources = |weights: &[f64]| {
            let mixture = Mixture::new(&integer_weights(weights));
            (0..12).map(|draw| mixture.source_of(draw).0.to_string()).collect::<String>()
        };
        assert_eq!(sources(&[1.0, 1.0]), "010101010101");
        assert_eq!(sources(&[2.0, 1.0]), "010010010010");
        assert_eq!(sources(&[0.5, 0.0, 0.3, 0.2]), "020302030202");
        assert_eq!(integer_weights(&[0.7, 0.3, 0.0, 1e-30]), [1 << 43, 3_769_754_152_375, 0, 1]);
    }

    #[test]
    fn a_tiny_weight_is_not_rounded_away() {
        let mixture = Mixture::new(&integer_weights(&[0.6, 0.000002, 0.399998]));
        assert_eq!(mixture.count(1, 1_000_000), 2);
        assert_eq!(mixture.count(1, 5_000_000_000), 10_000);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn shares_hold_at_every_prefix_and_the_three_views_agree(
            exponents in prop::collection::vec(-9.0..0.0f64, 1..14),
            start in prop_oneof![Just(0u128), 0..1u128 << 36, 0..1u128 << 90],
        ) {
            let weights: Vec<_> = exponents.iter().map(|exponent| exponent.exp()).collect();
            let mixture = Mixture::new(&integer_weights(&[&weights[..], &[0.0]].concat()));
            let mut counts: Vec<_> =
                (0..weights.len()).map(|source| mixture.count(source, start)).collect();
            prop_assert_eq!(counts.iter().sum::<u128>(), start);
            for draw in start..start + 300 {
                let (source, nth) = mixture.source_of(draw);
                prop_assert_eq!((nth, mixture.draw_of(source, nth)), (counts[source], Some(draw)));
                counts[source] += 1;
                for (&count, weight) in counts.iter().zip(&weights).filter(|_| start < 1 << 36) {
                    let exact = (draw + 1) as f64 * weight / weights.iter().sum::<f64>();
                    prop_assert!((count as f64 - exact).abs() < 2.0);
                }
            }
            prop_assert_eq!(mixture.draw_of(weights.len(), 0), None);
        }
    }
}
