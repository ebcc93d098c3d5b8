//! Numbers that are to differ from launch to launch. No sample order comes from here but by a seed.

use std::hash::{BuildHasher, RandomState};

pub fn random() -> u64 {
    RandomState::new().hash_one(())
}
