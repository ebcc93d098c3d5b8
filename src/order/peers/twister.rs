//! The two libraries' shuffles. Both draw from MT19937, but they use the draws differently.

use rand_mt::Mt;

use crate::base::Result;
use crate::sys;

/// Swaps are drawn this many at a time, so that their cache misses overlap.
const SWAPS_AHEAD: usize = 64;

/// `torch.randperm` on the CPU. Only the low 32 bits of the seed count. `advance` is told of the
/// items as they are dealt with, each twice, and its error ends the work.
pub fn torch_randperm(
    items: &mut [u32],
    seed: u64,
    mut advance: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    const AT_A_TIME: usize = 1 << 20;
    let mut numbers = 0..;
    for some in items.chunks_mut(AT_A_TIME) {
        some.iter_mut().zip(&mut numbers).for_each(|(item, number)| *item = number);
        advance(some.len())?;
    }

    let mut twister = Mt::new(seed as u32);
    let len = items.len() as u32;
    for first in (0..len).step_by(AT_A_TIME) {
        let places = first..len.min(first.saturating_add(AT_A_TIME as u32));
        if len < u32::MAX / 20 {
            swap_all(
                items,
                places.clone().map(|place| (place, place + twister.next_u32() % (len - place))),
            );
        } else {
            let mut wide = || u64::from(twister.next_u32()) << 32 | u64::from(twister.next_u32());
            swap_all(
                items,
                places.clone().map(|place| (place, (wide() % (u64::from(place) + 1)) as u32)),
            );
        }
        advance(places.len())?;
    }
    Ok(())
}

/// NumPy's `RandomState.shuffle`.
pub fn numpy_shuffle(items: &mut [u32], twister: &mut Mt) {
    let mut place = items.len().saturating_sub(1) as u32;
    let mut swaps = [(0, 0); SWAPS_AHEAD];
    while place > 0 {
        let mut drawn = 0;
        while drawn < SWAPS_AHEAD && place > 0 {
            // Rejection with no branch, since one that fails a third of the time is slow.
            let other = twister.next_u32() & (u32::MAX >> place.leading_zeros());
            let is_accepted = other <= place;
            swaps[drawn] = (place, other);
            drawn += usize::from(is_accepted);
            place -= u32::from(is_accepted);
        }
        swap_some(items, &swaps[..drawn]);
    }
}

fn swap_all(items: &mut [u32], mut swaps: impl Iterator<Item = (u32, u32)>) {
    let mut ahead = Vec::with_capacity(SWAPS_AHEAD);
    loop {
        ahead.clear();
        ahead.extend(swaps.by_ref().take(SWAPS_AHEAD));
        if ahead.is_empty() {
            return;
        }
        swap_some(items, &ahead);
    }
}

fn swap_some(items: &mut [u32], swaps: &[(u32, u32)]) {
    for &(_, other) in swaps {
        sys::prefetch(items.as_ptr().wrapping_add(other as usize).cast());
    }
    for &(place, other) in swaps {
        items.swap(place as usize, other as usize);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn ten_items_come_out_as_in_the_libraries() {
        let mut items = [0; 10];
        torch_randperm(&mut items, 1 << 32, |_| Ok(())).unwrap();
        assert_eq!(items, [4, 1, 7, 5, 3, 9, 0, 8, 6, 2]);
        items.sort_unstable();
        numpy_shuffle(&mut items, &mut Mt::new(0));
        assert_eq!(items, [2, 8, 4, 9, 1, 6, 7, 3, 0, 5]);
    }

    /// Checks `shuffle` on each case under `key` in the libraries' own answers.
    fn assert_matches_the_fixtures(key: &str, shuffle: fn(&mut [u32], u64)) {
        let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/fixtures");
        let folder = std::env::var("PRETRAIN_LOADER_FIXTURES").unwrap_or(default.into());
        let json = std::fs::read(format!("{folder}/goldens/permutations.json"));
        let answers: Value = serde_json::from_slice(
            &json.expect("the fixtures are missing; set PRETRAIN_LOADER_FIXTURES"),
        )
        .unwrap();
        let cases = answers[key].as_array().unwrap();
        assert!(!cases.is_empty());

        for case in cases {
            let mut items = Vec::from_iter(0..case["n"].as_u64().unwrap() as u32);
            shuffle(&mut items, case["seed"].as_u64().unwrap());
            let hash = Sha256::digest(bytemuck::cast_slice(&items));
            assert_eq!(format!("{hash:x}"), case["sha256_u32le"], "{case}");
        }
    }

    /// The cases lie on both sides of the size at which torch changes its method.
    #[test]
    #[ignore = "needs the fixtures"]
    fn conformance_with_torch() {
        assert_matches_the_fixtures("torch_randperm", |items, seed| {
            torch_randperm(items, seed, |_| Ok(())).unwrap()
        });
    }

    #[test]
    #[ignore = "needs the fixtures"]
    fn conformance_with_numpy() {
        assert_matches_the_fixtures("numpy_shuffle", |items, seed| {
            numpy_shuffle(items, &mut Mt::new(seed as u32));
        });
    }
}
