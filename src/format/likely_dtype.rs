//! Noticing a wrong `--dtype`. Any bytes pass for tokens of any type, but read too narrow, every
//! second token is nearly 0; and read too wide, most are beyond any vocabulary.

use crate::base::tokens::{Dtype, widen};

/// How much of a shard is looked at: one page.
pub const SAMPLE_LEN: u64 = 4096;
/// Several times the largest vocabulary in use.
const PLAUSIBLE_END: u64 = 1 << 20;
const FEWEST_TOKENS: usize = 4;

/// The type that the `sample` looks like, unless that is the `given` one. Only a type whose width
/// divides `len` is considered.
pub fn likely_dtype(sample: &[u8], len: u64, given: Dtype) -> Option<Dtype> {
    let tokens = tokens_of(sample, given);
    // A negative token has an error of its own, and may be a label that is to be ignored.
    let is_beyond = |token: &&i64| token.unsigned_abs() >= PLAUSIBLE_END;
    if tokens.len() >= FEWEST_TOKENS && 2 * tokens.iter().filter(is_beyond).count() > tokens.len() {
        let is_narrower = |dtype: &Dtype| dtype.width() < given.width();
        let mut narrower = [Dtype::Uint32, Dtype::Uint16].into_iter().filter(is_narrower);
        return narrower.find(|&dtype| are_plausible(&tokens_of(sample, dtype)));
    }
    let could_be =
        |dtype: &Dtype| dtype.width() > given.width() && len.is_multiple_of(dtype.width());
    let mut wider = [Dtype::Int64, Dtype::Uint32, Dtype::Uint16].into_iter().filter(could_be);
    wider.find(|&dtype| looks_like(&tokens_of(sample, dtype), dtype))
}

fn looks_like(tokens: &[i64], dtype: Dtype) -> bool {
    if tokens.len() < FEWEST_TOKENS || tokens.iter().all(|&token| token == tokens[0]) {
        return false;
    }
    let has_empty_upper_half = tokens.iter().all(|&token| token >> (4 * dtype.width()) == 0);
    // Two tokens of a tiny vocabulary, such as DNA's, would also make a plausible one.
    let uses_second_byte = tokens.iter().any(|&token| token & 0xff00 != 0);
    let has_large_vocabulary = dtype != Dtype::Uint16 && uses_second_byte;
    are_plausible(tokens) && (has_empty_upper_half || has_large_vocabulary)
}

fn are_plausible(tokens: &[i64]) -> bool {
    tokens.iter().all(|&token| (token as u64) < PLAUSIBLE_END)
}

fn tokens_of(sample: &[u8], dtype: Dtype) -> Vec<i64> {
    let width = dtype.width() as usize;
    let mut tokens = vec![0; sample.len() / width];
    widen(dtype, &sample[..tokens.len() * width], &mut tokens);
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(vocabulary: u64, written: Dtype, given: Dtype) -> Option<Dtype> {
        let tokens = (1..=512).map(|nth: u64| crate::order::mix(nth) % vocabulary);
        let bytes = |token: u64| token.to_le_bytes().into_iter().take(written.width() as usize);
        let sample: Vec<_> = tokens.flat_map(bytes).collect();
        likely_dtype(&sample, sample.len() as u64, given)
    }

    #[test]
    fn the_written_type_is_named_and_the_right_one_is_left_alone() {
        let types = [Dtype::Uint8, Dtype::Uint16, Dtype::Uint32, Dtype::Int64];
        for (vocabulary, written) in [
            (50_257, Dtype::Uint16),
            (50_257, Dtype::Uint32),
            (262_144, Dtype::Uint32),
            (128_256, Dtype::Int64),
        ] {
            for given in types {
                // A byte of a wider token is like any other.
                if (written, given) != (Dtype::Uint16, Dtype::Uint8) {
                    let expected = Some(written).filter(|&written| written != given);
                    assert_eq!(guess(vocabulary, written, given), expected, "{written} as {given}");
                }
            }
        }
        for vocabulary in [1, 4, 65, 256] {
            for written in types {
                assert_eq!(guess(vocabulary, written, written), None, "{vocabulary} of {written}");
            }
        }
    }
}
