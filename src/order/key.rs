//! Keys for permutations, hashed from everything that should make two of them unrelated.
//! Hashing, rather than `seed + pass`, keeps seed 1's first pass from being seed 0's second.

/// What a permutation is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The order of a training pass.
    TrainingOrder = 1,
    /// The samples that a capped validation takes.
    ValidationSubset = 2,
    /// The order of documents in a pass.
    DocumentOrder = 3,
    /// The groups that a random split holds out.
    RandomSplit = 4,
    /// The samples that a source's `fraction` keeps.
    Fraction = 5,
    /// No permutation: the hash by which a state knows a list of excluded documents.
    ListHash = 6,
}

/// Selects a permutation.
#[derive(Clone, Copy, Debug)]
pub struct Key(pub(super) u64);

impl Key {
    /// The key for one use of the source with this name.
    pub fn new(seed: u64, purpose: Purpose, source: &str) -> Self {
        let key = Self(0).with(seed).with(purpose as u64).with(source.len() as u64);
        source.bytes().fold(key, |key, byte| key.with(byte.into()))
    }

    /// The key of the `part`th pass, round or other part of what this key is for.
    pub fn with(self, part: u64) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        Self(mix(self.0.wrapping_add(GOLDEN_RATIO) ^ part.wrapping_mul(GOLDEN_RATIO)))
    }

    /// A number in `0..limit`.
    pub fn below(self, limit: u64) -> u64 {
        ((u128::from(self.0) * u128::from(limit)) >> 64) as u64
    }
}

/// SplitMix64's finaliser: each bit of the input flips about half the bits of the output.
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
