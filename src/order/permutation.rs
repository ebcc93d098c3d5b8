//! A shuffle with no table: any position of any size in constant time and memory.
//!
//! A keyed Feistel network permutes the smallest power of two that holds `len`. A value that lands
//! past the end goes through again ("cycle walking"), which keeps the whole a bijection.

use super::key::{Key, mix};

/// Twice the four that theory asks of wide halves, since ours can be as narrow as 4 bits.
const ROUNDS: usize = 8;
/// Narrower halves give the round function too few inputs to reach all small permutations evenly.
const MIN_BITS: u32 = 8;

/// A pseudo-random bijection of `0..len`.
#[derive(Clone, Debug)]
pub struct Permutation {
    len: u64,
    low_bits: u32,
    high_bits: u32,
    round_keys: [u64; ROUNDS],
}

impl Permutation {
    /// The permutation of `0..len` that `key` selects.
    pub fn new(len: u64, key: Key) -> Self {
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        let round_keys = std::array::from_fn(|round| key.with(round as u64).0);
        Self { len, low_bits: bits / 2, high_bits: bits - bits / 2, round_keys }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The item at `position`.
    pub fn at(&self, position: u64) -> u64 {
        self.walk(position, Self::encrypt)
    }

    /// The position of `item`: the inverse of [`at`](Self::at).
    pub fn position_of(&self, item: u64) -> u64 {
        self.walk(item, Self::decrypt)
    }

    fn walk(&self, mut value: u64, network: impl Fn(&Self, u64) -> u64) -> u64 {
        // From outside the range, the walk might never enter it.
        assert!(value < self.len, "{value} is outside a permutation of {}", self.len);
        loop {
            value = network(self, value);
            if value < self.len {
                return value;
            }
        }
    }

    /// The halves are joined by addition, since XOR reaches only the even permutations.
    fn encrypt(&self, value: u64) -> u64 {
        let mut high = value >> self.low_bits;
        let mut low = value & mask(self.low_bits);
        for &[first, second] in self.round_keys.as_chunks().0 {
            high = high.wrapping_add(mix(low ^ first)) & mask(self.high_bits);
            low = low.wrapping_add(mix(high ^ second)) & mask(self.low_bits);
        }
        high << self.low_bits | low
    }

    fn decrypt(&self, value: u64) -> u64 {
        let mut high = value >> self.low_bits;
        let mut low = value & mask(self.low_bits);
        for &[first, second] in self.round_keys.as_chunks().0.iter().rev() {
            low = low.wrapping_sub(mix(high ^ second)) & mask(self.low_bits);
            high = high.wrapping_sub(mix(low ^ first)) & mask(self.high_bits);
        }
        high << self.low_bits | low
    }
}

fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

#[cfg(test)]
mod tests;
