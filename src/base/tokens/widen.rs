//! The inner loops: stored tokens to a [`Token`] type, and the vocabulary check. Each is compiled
//! for several instruction sets and chosen at run time, since login and compute nodes differ. They
//! are plain `for` loops because a closure made in such a function is not inlined into an
//! iterator's methods.

use std::ops::BitOr;

use multiversion::multiversion;

use super::{Dtype, Token};

/// In bytes, those of a cache line.
const LINE: usize = 64;

/// Converts the tokens in `stored`, which need not be aligned, into `wide`.
pub fn widen<T: Token>(dtype: Dtype, stored: &[u8], wide: &mut [T]) {
    convert::<false, T>(dtype, stored, wide, |_| ());
}

/// The same, and gives whether one is negative, as a `uint64` from 2^63 up also becomes. It passes
/// `before_line` the offset of each 64 bytes that it comes to.
pub fn widen_checked<T: Token>(
    dtype: Dtype,
    stored: &[u8],
    wide: &mut [T],
    before_line: impl Fn(usize),
) -> bool {
    convert::<true, T>(dtype, stored, wide, before_line)
}

fn convert<const CHECKS: bool, T: Token>(
    dtype: Dtype,
    stored: &[u8],
    wide: &mut [T],
    before_line: impl Fn(usize),
) -> bool {
    debug_assert_eq!(stored.len() as u64, wide.len() as u64 * dtype.width());
    macro_rules! from {
        ($stored:ty, $checks:expr) => {
            widen_with::<{ $checks }, _, _, _, _, _>(
                stored,
                wide,
                <$stored>::from_le_bytes,
                before_line,
            )
        };
    }
    match dtype {
        Dtype::Uint8 => from!(u8, false),
        Dtype::Int8 => from!(i8, CHECKS),
        Dtype::Uint16 => from!(u16, false),
        Dtype::Int16 => from!(i16, CHECKS),
        Dtype::Uint32 => from!(u32, false),
        Dtype::Int32 => from!(i32, CHECKS),
        Dtype::Uint64 | Dtype::Int64 => from!(i64, CHECKS),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn widen_with<const CHECKS: bool, const WIDTH: usize, S, T, Decode, BeforeLine>(
    stored: &[u8],
    wide: &mut [T],
    decode: Decode,
    before_line: BeforeLine,
) -> bool
where
    S: Copy + Default + BitOr<Output = S> + Into<i64>,
    T: Token,
    Decode: Fn([u8; WIDTH]) -> S,
    BeforeLine: Fn(usize),
{
    let (lines, rest) = stored.as_chunks::<LINE>();
    let (wide_lines, wide_rest) = wide.split_at_mut(lines.len() * (LINE / WIDTH));
    // Together they have the sign bit if any token has. Without `CHECKS` they are compiled away.
    let mut all_bits = [S::default(); LINE];
    for (nth, (line, wide)) in
        lines.iter().zip(wide_lines.chunks_exact_mut(LINE / WIDTH)).enumerate()
    {
        before_line(nth * LINE);
        for place in 0..LINE / WIDTH {
            let token = decode(line.as_chunks().0[place]);
            all_bits[place] = all_bits[place] | token;
            wide[place] = T::cast(token.into());
        }
    }
    before_line(lines.len() * LINE);
    let mut bits = S::default();
    for (stored, wide) in rest.as_chunks().0.iter().zip(wide_rest) {
        let token = decode(*stored);
        bits = bits | token;
        *wide = T::cast(token.into());
    }
    for &bits_of_place in &all_bits[..LINE / WIDTH] {
        bits = bits | bits_of_place;
    }
    CHECKS && bits.into() < 0
}

/// The place of the first token in `stored` that is not in `0..end`.
pub fn first_outside(dtype: Dtype, stored: &[u8], end: u64) -> Option<usize> {
    let has_one = |stored: &[u8]| {
        let (least, greatest) = extremes(dtype, stored);
        least < 0 || greatest >= end.into()
    };
    has_one(stored).then(|| stored.chunks(dtype.width() as usize).position(has_one))?
}

/// The least and the greatest of the tokens in `stored`, found without widening each one.
pub fn extremes(dtype: Dtype, stored: &[u8]) -> (i128, i128) {
    match dtype {
        Dtype::Uint8 => extremes_with(stored, u8::from_le_bytes),
        Dtype::Int8 => extremes_with(stored, i8::from_le_bytes),
        Dtype::Uint16 => extremes_with(stored, u16::from_le_bytes),
        Dtype::Int16 => extremes_with(stored, i16::from_le_bytes),
        Dtype::Uint32 => extremes_with(stored, u32::from_le_bytes),
        Dtype::Int32 => extremes_with(stored, i32::from_le_bytes),
        Dtype::Uint64 => extremes_with(stored, u64::from_le_bytes),
        Dtype::Int64 => extremes_with(stored, i64::from_le_bytes),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn extremes_with<const WIDTH: usize, T: Copy + Ord + Into<i128>, F: Fn([u8; WIDTH]) -> T>(
    stored: &[u8],
    decode: F,
) -> (i128, i128) {
    let tokens = stored.as_chunks().0;
    let Some(&first) = tokens.first() else { return (0, 0) };
    let mut least = decode(first);
    let mut greatest = least;
    for &token in tokens {
        least = least.min(decode(token));
        greatest = greatest.max(decode(token));
    }
    (least.into(), greatest.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_widens_at_every_length_and_alignment() {
        let bytes: Vec<u8> = (0..2000u32).map(|n| (n * 151 + n / 7) as u8).collect();
        let widths = [1, 2, 4, 8].into_iter();
        for dtype in widths
            .flat_map(|width| [false, true].map(|signed| Dtype::of_width(width, signed).unwrap()))
        {
            let width = dtype.width() as usize;
            let is_signed = dtype.to_string().starts_with("int");
            for (skew, len) in [(0, 0), (1, 1), (3, 63), (0, 64), (5, 65), (7, 200)] {
                let stored = &bytes[skew..][..len * width];
                let by_hand = stored.chunks(width).map(|token| {
                    let mut full = [if is_signed && token[width - 1] > 127 { 255 } else { 0 }; 8];
                    full[..width].copy_from_slice(token);
                    i64::from_le_bytes(full)
                });
                let mut wide = vec![-7i64; len];
                let has_negative = widen_checked(dtype, stored, &mut wide, |_| ());
                assert_eq!(has_negative, wide.iter().any(|&token| token < 0));
                assert_eq!(wide, by_hand.collect::<Vec<_>>(), "{dtype}, {len} tokens");
            }
        }
    }

    #[test]
    fn the_vocabulary_ends_are_exact() {
        assert_eq!(first_outside(Dtype::Uint8, &[0, 99], 100), None);
        for bad in [100, -1, i64::MAX, i64::MIN] {
            let stored = [0, 99, bad, bad].map(i64::to_le_bytes);
            assert_eq!(first_outside(Dtype::Int64, stored.as_flattened(), 100), Some(2));
        }
    }
}
