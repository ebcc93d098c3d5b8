//! Finding the degenerate rows that `--mask-repeats` is for.

const LONGEST_RUN: usize = 13;
const TIMES: usize = 32;

/// Whether a run of 1 to 13 tokens comes 32 times on end.
///
/// A run of p tokens does so where 31 p tokens in a row each equal the one p places on. So only
/// every 31 p-th token need be compared, until one is equal.
pub fn is_repetitive<T: PartialEq>(tokens: &[T]) -> bool {
    (1..=LONGEST_RUN.min(tokens.len() / TIMES)).any(|run| {
        let (earlier, later) = (&tokens[..tokens.len() - run], &tokens[run..]);
        let wanted = (TIMES - 1) * run;
        let is_equal = |place: &usize| earlier[*place] == later[*place];
        (wanted - 1..earlier.len()).step_by(wanted).filter(is_equal).any(|place| {
            let before = (place + 1 - wanted..place).rev().take_while(is_equal).count();
            let from = (place..earlier.len()).take(wanted - before).take_while(is_equal).count();
            before + from == wanted
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn plainly(tokens: &[u16]) -> bool {
        (1..=13).any(|run| {
            let repeats = |part: &[u16]| part.chunks(run).all(|chunk| chunk == &part[..run]);
            tokens.windows(32 * run).any(repeats)
        })
    }

    #[test]
    fn thirty_two_times_are_enough_wherever_they_lie() {
        for run in 1..=14 {
            for offset in (0..40).chain([31 * run - 1, 31 * run, 31 * run + 1]) {
                for len in [32 * run - 1, 32 * run] {
                    let repeats = (0..len).map(|place| place % run);
                    let tokens: Vec<_> = (100..100 + offset).chain(repeats).collect();
                    assert_eq!(is_repetitive(&tokens), len == 32 * run && run <= 13);
                }
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn it_agrees_with_looking_everywhere(
            parts in prop::collection::vec((prop::collection::vec(0..3u16, 1..15), 1..34usize), 0..4),
        ) {
            let tokens: Vec<_> = parts.iter().flat_map(|(run, times)| run.repeat(*times)).collect();
            prop_assert_eq!(is_repetitive(&tokens), plainly(&tokens));
        }
    }
}
