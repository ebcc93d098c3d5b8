//! A cap on what maps cost a rank: resident file pages, and the page tables behind them.
//!
//! What one read makes resident depends on the kernel, from a page to two huge pages. So reads are
//! charged at the worst case, and when that would use up the budget, the real figure is measured.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::sys::mapped_bytes;

const WORST_OVERHEAD_PER_READ: u64 = 4 << 20;

/// The most that some reads can have made resident.
#[derive(Clone, Copy, Default)]
pub struct Cost(u64);

impl Cost {
    pub fn plus_read(self, bytes: u64) -> Self {
        Self(self.0 + bytes + WORST_OVERHEAD_PER_READ)
    }

    /// Probes of an index come in clusters, and most land on a page that another has touched.
    pub fn plus_probe(self) -> Self {
        Self(self.0 + WORST_OVERHEAD_PER_READ / 8)
    }
}

pub struct Budget {
    limit: u64,
    /// What the process held besides our maps, when that was last known.
    baseline: AtomicU64,
    /// What can still be charged before the next measurement.
    headroom: AtomicI64,
}

impl Budget {
    /// Call this with nothing mapped.
    pub fn new(limit: u64) -> Self {
        let budget = Self { limit, baseline: 0.into(), headroom: 0.into() };
        budget.renew();
        budget
    }

    /// Call this once the maps are gone.
    pub fn renew(&self) {
        self.baseline.store(mapped_bytes().unwrap_or(0), Relaxed);
        self.headroom.store(self.limit as i64, Relaxed);
    }

    /// Charges `cost`, and says whether it is time to unmap everything.
    pub fn is_spent_after(&self, cost: Cost) -> bool {
        let worst = cost.0 as i64;
        if self.headroom.fetch_sub(worst, Relaxed) > 2 * worst {
            return false;
        }
        let Some(now) = mapped_bytes() else { return true };
        let left = self.limit.saturating_sub(now.saturating_sub(self.baseline.load(Relaxed)));
        self.headroom.store(left as i64, Relaxed);
        // Going right up to the limit would mean measuring after every read.
        left < self.limit / 4
    }
}
