//! Which source each draw of a mixture comes from, with no table.
//!
//! The sources are the leaves of a Huffman tree. Of a node's first t draws, the nearest whole
//! number to its left child's share goes left. Each level adds at most half a draw of error, and
//! weights shrink quickly down a Huffman tree, so every source stays within 2 of its exact share.

use std::collections::VecDeque;

/// Scales the greatest weight to 2^43, so that a million of them add up within 64 bits. No positive
/// weight becomes 0.
pub fn integer_weights(weights: &[f64]) -> Vec<u64> {
    let greatest = weights.iter().copied().fold(0.0, f64::max);
    let scale = |weight: f64| ((weight / greatest * (1u64 << 43) as f64).round() as u64).max(1);
    weights.iter().map(|&weight| if weight > 0.0 { scale(weight) } else { 0 }).collect()
}

/// What a source's weight is multiplied by. `powf` would give other bits on other machines.
pub fn size_factor(tokens: f64, exponent: f64) -> f64 {
    if tokens == 0.0 && exponent != 0.0 { 0.0 } else { libm::pow(tokens, exponent) }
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
        let tree_of = |(source, &weight)| Tree { weight, earliest_source: source, root: source };
        let mut leaves: Vec<_> = weights.iter().enumerate().map(tree_of).collect();
        leaves.retain(|leaf| leaf.weight > 0);
        leaves.sort_unstable();
        nodes.reserve(leaves.len());

        // Forks are made in rising order, so the least tree is at the front of one of two queues.
        let mut leaves = VecDeque::from(leaves);
        let mut forks = VecDeque::with_capacity(leaves.len());
        loop {
            let left = pop_least(&mut leaves, &mut forks).expect("a weight is positive");
            let Some(right) = pop_least(&mut leaves, &mut forks) else {
                return Self { nodes, root: left.root };
            };
            let fork = nodes.len();
            let weight = left.weight + right.weight;
            nodes[left.root].parent = Some(fork);
            nodes[right.root].parent = Some(fork);
            nodes.push(Node { weight, parent: None, children: Some([left.root, right.root]) });
            let earliest_source = left.earliest_source.min(right.earliest_source);
            forks.push_back(Tree { weight, earliest_source, root: fork });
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

    /// How many of the first `draws` come from each source.
    pub fn counts(&self, draws: u128) -> impl Iterator<Item = u128> {
        let (periods, draws) = self.in_periods(draws);
        let mut counts = vec![0; self.nodes.len()];
        counts[self.root] = draws;
        for (fork, node) in self.nodes.iter().enumerate().rev() {
            let Some([left, right]) = node.children else { break };
            (counts[left], _) = self.split(fork, left, counts[fork]);
            counts[right] = counts[fork] - counts[left];
        }
        let sources = self.nodes.iter().take_while(|node| node.children.is_none()).zip(counts);
        sources.map(move |(node, count)| periods * u128::from(node.weight) + u128::from(count))
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        let weight_of = |node| u128::from(self.weight(node));
        let periods = nth.checked_div(weight_of(source))?;
        let mut draw = nth % weight_of(source);
        let mut node = source;
        while let Some(fork) = self.nodes[node].parent {
            draw = self.draw_in_fork(fork, node, draw)?;
            node = fork;
        }
        periods.checked_mul(weight_of(self.root))?.checked_add(draw)
    }

    /// The earliest [`draw_of`](Self::draw_of) any source's `wanted` draw, and that source.
    pub fn earliest(&self, wanted: impl Fn(usize) -> Option<u64>) -> Option<(u128, usize)> {
        let sources = self.nodes.iter().take_while(|node| node.children.is_none()).enumerate();
        let weighted = sources.filter(|(_, node)| node.weight > 0);
        let all: Vec<_> =
            weighted.filter_map(|(source, _)| Some((source, wanted(source)?))).collect();
        // A source is within 2 of its share, which rules most out with no exact arithmetic.
        let estimate = |&(source, nth): &(usize, u64), slack: f64| {
            (nth as f64 + slack * (4.0 + nth as f64 * 1e-9)) / self.weight(source) as f64
        };
        let latest = all.iter().map(|one| estimate(one, 1.0)).fold(f64::INFINITY, f64::min);
        let close = all.iter().filter(|one| estimate(one, -1.0) <= latest);
        close.filter_map(|&(source, nth)| Some((self.draw_of(source, nth.into())?, source))).min()
    }

    /// Which of the `fork`'s draws is this `draw` of its `child`, unless that is beyond counting.
    fn draw_in_fork(&self, fork: usize, child: usize, draw: u128) -> Option<u128> {
        let part = u128::from(self.weight(child));
        let whole = u128::from(self.weight(fork));
        let [left, _] = self.nodes[fork].children.expect("a parent has children");
        let after = (draw + 1).checked_mul(whole)?;
        Some(if child == left {
            (after - whole / 2).div_ceil(part) - 1
        } else {
            (after - whole + whole / 2) / part
        })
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
}

fn pop_least(leaves: &mut VecDeque<Tree>, forks: &mut VecDeque<Tree>) -> Option<Tree> {
    match (leaves.front(), forks.front()) {
        (Some(leaf), Some(fork)) if fork < leaf => forks.pop_front(),
        _ => leaves.pop_front().or_else(|| forks.pop_front()),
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
        assert_eq!(mixture.counts(1_000_000).nth(1), Some(2));
        assert_eq!(mixture.counts(5_000_000_000).nth(1), Some(10_000));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn the_tree_always_joins_the_least_two(weights in prop::collection::vec(1..5u64, 1..40)) {
            let mut trees: Vec<_> = weights.iter().zip(0..).map(|(&w, s)| (w, s, s)).collect();
            for (fork, node) in Mixture::new(&weights).nodes.iter().enumerate().skip(weights.len()) {
                trees.sort_unstable();
                let [left, right] = [trees.remove(0), trees.remove(0)];
                prop_assert_eq!(node.children, Some([left.2, right.2]));
                trees.push((left.0 + right.0, left.1.min(right.1), fork));
            }
        }

        #[test]
        fn the_earliest_is_that_of_asking_every_source(
            sources in prop::collection::vec((1..1000u64, 0..30u64), 1..40),
        ) {
            let (weights, wanted): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
            let mixture = Mixture::new(&weights);
            let draw = |source: usize| (mixture.draw_of(source, wanted[source].into()).unwrap(), source);
            prop_assert_eq!(mixture.earliest(|source| Some(wanted[source])), (0..weights.len()).map(draw).min());
        }

        #[test]
        fn shares_hold_at_every_prefix_and_the_three_views_agree(
            exponents in prop::collection::vec(-9.0..0.0f64, 1..14),
            start in prop_oneof![Just(0u128), 0..1u128 << 36, 0..1u128 << 90],
        ) {
            let weights: Vec<_> = exponents.iter().map(|exponent| exponent.exp()).collect();
            let mixture = Mixture::new(&integer_weights(&[&weights[..], &[0.0]].concat()));
            let mut counts: Vec<_> = mixture.counts(start).collect();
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
