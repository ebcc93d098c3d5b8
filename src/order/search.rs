//! Searching a running total where each look may cost a read from disk.

use std::ops::Range;

/// The last of `places` whose `total` is not above `target`, and that total.
///
/// `totals` holds the totals at the two ends of `places`, and contains `target`. Running sums of
/// lengths are nearly straight lines, so interpolating takes a handful of looks, close together.
/// It ends in O(log n) looks whatever `total` gives.
pub fn last_not_above<E>(
    target: u64,
    mut places: Range<u64>,
    mut totals: Range<u64>,
    mut total: impl FnMut(u64) -> Result<u64, E>,
) -> Result<(u64, u64), E> {
    const TRUSTED_GUESSES: u32 = 6;
    debug_assert!(totals.contains(&target));
    let mut looks = 0;
    while places.end - places.start > 1 {
        let width = places.end - places.start;
        let share = (target - totals.start) as f64 / (totals.end - totals.start) as f64;
        let halves = looks >= TRUSTED_GUESSES && looks % 2 == 0;
        let into = if halves { width / 2 } else { (share * width as f64).round() as u64 };
        let place = places.start + into.clamp(1, width - 1);
        let found = total(place)?;
        if found <= target {
            places.start = place;
            totals.start = found;
        } else {
            places.end = place;
            totals.end = found;
        }
        looks += 1;
    }
    Ok((places.start, totals.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_over_empty_items_and_copes_with_a_crooked_line() {
        let totals = [0, 0, 3, 3, 3, 4, 1000, 1000];
        let find =
            |target| last_not_above::<()>(target, 0..7, 0..1000, |at| Ok(totals[at as usize]));
        assert_eq!([0, 2, 3, 4, 999].map(find), [(1, 0), (1, 0), (4, 3), (5, 4), (5, 4)].map(Ok));

        let mut looks = 0;
        let found = last_not_above::<()>(1 << 29, 0..1 << 30, 0..1 << 62, |at| {
            looks += 1;
            Ok(at)
        });
        assert!(found == Ok((1 << 29, 1 << 29)) && looks < 70, "{looks}");
    }
}
