//! Where documents begin, going by the tokens that separate them.

use multiversion::multiversion;

/// The tokens that end and that begin a document.
#[derive(Clone, Copy, Debug)]
pub struct Separators {
    pub eod: Option<u32>,
    pub bos: Option<u32>,
}

impl Separators {
    /// Passes `each` the places in `tokens`, after the first, at which a document begins.
    pub fn find_starts<T>(self, tokens: &[T], each: &mut dyn FnMut(usize))
    where
        T: Copy + PartialEq + TryFrom<u32>,
    {
        let [eod, bos] = [self.eod, self.bos].map(|token| T::try_from(token?).ok());
        find_starts(tokens, eod, bos, each);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn find_starts<T: Copy + PartialEq>(
    tokens: &[T],
    eod: Option<T>,
    bos: Option<T>,
    each: &mut dyn FnMut(usize),
) {
    const RUN: usize = 32;
    let later = tokens.get(1..).unwrap_or_default();
    for (run, (earlier, later)) in tokens.chunks(RUN).zip(later.chunks(RUN)).enumerate() {
        // Most runs have none, which a loop with no branch in it finds out in a few instructions.
        let mut has_any = false;
        for (&earlier, &later) in earlier.iter().zip(later) {
            has_any |= (Some(earlier) == eod) | (Some(later) == bos);
        }
        for at in 0..if has_any { later.len() } else { 0 } {
            if Some(earlier[at]) == eod || Some(later[at]) == bos {
                each(run * RUN + at + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_follows_an_end_or_is_a_beginning_and_counts_once() {
        let mut tokens = [5; 70];
        (tokens[0], tokens[31], tokens[32], tokens[40], tokens[64], tokens[69]) =
            (1, 0, 1, 0, 1, 0);
        let starts = |eod, bos, len: usize| {
            let mut all = Vec::new();
            Separators { eod, bos }.find_starts(&tokens[..len], &mut |at| all.push(at));
            all
        };
        assert_eq!(starts(Some(0), None, 70), [32, 41]);
        assert_eq!(starts(None, Some(1), 65), [32, 64]);
        assert_eq!(starts(Some(0), Some(1), 70), [32, 41, 64]);
        assert_eq!(starts(Some(0), Some(1), 0), [0; 0]);
    }
}
