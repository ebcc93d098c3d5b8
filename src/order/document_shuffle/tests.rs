use std::collections::HashSet;

use proptest::prelude::*;

use super::*;
use crate::base::testing::seeded;
use crate::order::{Purpose, mix};

/// Each part's document starts, ending with its total.
struct Starts(Vec<Vec<u64>>);

impl Starts {
    fn of(parts: impl IntoIterator<Item = Vec<u64>>) -> Self {
        let mut all = Vec::new();
        for lengths in parts {
            let mut starts = vec![0];
            for len in lengths {
                starts.push(starts[starts.len() - 1] + len);
            }
            all.push(starts);
        }
        Self(all)
    }

    fn shuffle(&self, pass: u64) -> DocumentShuffle<'_, Self> {
        DocumentShuffle::new(self, Key::new(1234, Purpose::DocumentOrder, "0").with(pass))
    }

    fn cover(&self, pass: u64, span: Range<u64>) -> Vec<Placed> {
        let mut all = Vec::new();
        self.shuffle(pass).cover(span, |placed| all.push(placed)).unwrap();
        all
    }

    fn whole_pass(&self, pass: u64) -> Vec<Placed> {
        self.cover(pass, 0..self.tokens_before(self.parts()))
    }
}

impl DocumentIndex for Starts {
    fn parts(&self) -> usize {
        self.0.len()
    }

    fn tokens_before(&self, part: usize) -> u64 {
        self.0[..part].iter().filter_map(|starts| starts.last()).sum()
    }

    fn documents(&self, part: usize) -> Range<u64> {
        0..self.0[part].len() as u64 - 1
    }

    fn start(&self, part: usize, document: u64) -> Result<u64> {
        Ok(self.0[part][document as usize])
    }

    fn span(&self, part: usize, document: u64) -> Result<Range<u64>> {
        let span = self.start(part, document)?..self.start(part, document + 1)?;
        if span.start <= span.end { Ok(span) } else { Err(self.out_of_order(part, span)) }
    }

    fn out_of_order(&self, _: usize, _: Range<u64>) -> Error {
        Error::job("out of order")
    }
}

#[test]
fn fixed_vectors_pin_version_1() {
    let starts = Starts::of([vec![2; 40], vec![3; 5], vec![1; 30]]);
    let front = |pass| -> Vec<_> {
        starts
            .whole_pass(pass)
            .iter()
            .step_by(10)
            .map(|placed| (placed.part, placed.document))
            .collect()
    };
    assert_eq!(front(0), [(0, 6), (2, 15), (0, 2), (0, 25), (2, 29), (0, 38), (0, 35), (1, 2)]);
    assert_eq!(front(1), [(0, 2), (2, 13), (0, 0), (0, 8), (2, 16), (0, 21), (0, 27), (1, 2)]);
}

/// Twenty domains of 1,000 documents, stored one after another. Under a full shuffle 5% of
/// neighbours would share a domain, and as stored nearly all do.
#[test]
fn neighbours_come_from_other_domains_and_change_with_the_pass() {
    for (parts, most_alike) in [(1, 0.05), (2, 0.05), (7, 0.10), (20, 0.05), (100, 0.05)] {
        let each = 20_000 / parts;
        let starts = Starts::of((0..parts).map(|_| (0..each).map(|at| 1 + mix(at) % 9).collect()));
        let neighbours = |pass| -> HashSet<_> {
            let order: Vec<_> = starts
                .whole_pass(pass)
                .iter()
                .map(|placed| placed.part as u64 * each + placed.document)
                .collect();
            order.windows(2).map(|two| (two[0].min(two[1]), two[0].max(two[1]))).collect()
        };
        let first = neighbours(0);
        let second = neighbours(1);
        let alike = first.iter().filter(|(a, b)| a / 1000 == b / 1000).count() as f64 / 20_000.0;
        let repeated = first.intersection(&second).count() as f64 / 20_000.0;
        assert!(alike < most_alike && repeated < 0.02, "{parts} parts: {alike}, {repeated}");
    }
}

fn parts() -> impl Strategy<Value = Vec<Vec<u64>>> {
    let lengths = prop::collection::vec(prop_oneof![Just(0), 1..9u64, 1..200u64], 1..120);
    prop::collection::vec(
        lengths.prop_filter("tokens", |lengths| lengths.iter().any(|&len| len > 0)),
        1..7,
    )
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_pass_holds_each_document_once_wherever_it_is_cut(parts in parts(), pass: u64, cut in 1..300u64) {
        let starts = Starts::of(parts.clone());
        let whole = starts.whole_pass(pass);
        let distinct: HashSet<_> = whole.iter().map(|placed| (placed.part, placed.document)).collect();
        let with_tokens = parts.concat().into_iter().filter(|&len| len > 0).count();
        prop_assert_eq!((whole.len(), distinct.len()), (with_tokens, with_tokens));

        let mut at = 0;
        for Placed { part, document, .. } in whole.iter().cloned() {
            let span = at..at + parts[part][document as usize];
            prop_assert_eq!(starts.shuffle(pass).span_of(part, document), Ok(span.clone()));
            at = span.end;
        }
        let tokens = |all: Vec<Placed>| -> Vec<_> {
            let tokens_of = |placed: Placed| placed.tokens.map(move |token| (placed.part, token));
            all.into_iter().flat_map(tokens_of).collect()
        };
        let pieces = (0..at).step_by(cut as usize).map(|from| starts.cover(pass, from..at.min(from + cut)));
        prop_assert_eq!(tokens(pieces.flatten().collect()), tokens(whole));
    }

    #[test]
    fn a_corrupt_index_never_hangs_or_panics(parts in parts(), at: prop::sample::Index, to in 0..4000u64) {
        let mut starts = Starts::of(parts);
        let total = starts.tokens_before(starts.parts());
        let inner = starts.0[0].len() - 2;
        prop_assume!(inner > 0);
        starts.0[0][1 + at.index(inner)] = to;
        let mut covered = 0;
        let count = |placed: Placed| covered += placed.tokens.end - placed.tokens.start;
        let result = starts.shuffle(0).cover(0..total, count);
        prop_assert!(result.is_err() || covered == total);
    }
}
