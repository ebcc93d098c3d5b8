//! A cap on what mappings cost a rank: resident file pages, and the page tables behind them.
//!
//! What one read makes resident depends on the kernel, from a page to two huge pages. So reads are
//! charged at the worst case, and when that would use up the budget, the real figure is measured.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

const WORST_OVERHEAD_PER_READ: u64 = 4 << 20;

/// The most that some reads can have made resident.
#[derive(Clone, Copy, Default)]
pub struct Cost(u64);

impl Cost {
    pub fn plus_read(self, bytes: u64) -> Self {
        Self(self.0 + bytes + WORST_OVERHEAD_PER_READ)
    }

    /// Looks into an index come in clusters, and most land on a page that another has touched.
    pub fn plus_look(self) -> Self {
        Self(self.0 + WORST_OVERHEAD_PER_READ / 8)
    }
}

pub struct Budget {
    limit: u64,
    /// What the process held when nothing of ours was mapped.
    baseline: Option<u64>,
    /// What can still be charged before the next measurement.
    headroom: AtomicI64,
}

impl Budget {
    /// Call this with nothing mapped.
    pub fn new(limit: u64) -> Self {
        Self { limit, baseline: measure(), headroom: (limit as i64).into() }
    }

    pub fn renewed(&self) -> Self {
        Self::new(self.limit)
    }

    /// Charges `cost`, and says whether it is time to unmap everything.
    pub fn is_spent_after(&self, cost: Cost) -> bool {
        let worst = cost.0 as i64;
        if self.headroom.fetch_sub(worst, Relaxed) > 2 * worst {
            return false;
        }
        let Some((now, baseline)) = measure().zip(self.baseline) else { return true };
        let left = self.limit.saturating_sub(now.saturating_sub(baseline));
        self.headroom.store(left as i64, Relaxed);
        // Going right up to the limit would mean measuring after every read.
        left < self.limit / 4
    }
}

fn measure() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    Some((kib("RssFile:")? + kib("RssShmem:")? + kib("VmPTE:")?) * 1024)
}
