//! What this process has used, by the kernel's account.

use nix::sys::resource::{UsageWho, getrusage};

/// The resident pages of mapped files, and the page tables behind all memory.
pub fn mapped_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    Some((kib("RssFile:")? + kib("RssShmem:")? + kib("VmPTE:")?) * 1024)
}

/// About the pages that have been read from a disk so far.
pub fn disk_pages_read() -> i64 {
    const BLOCKS_PER_PAGE: i64 = 8;
    getrusage(UsageWho::RUSAGE_SELF)
        .map_or(0, |used| used.block_reads() / BLOCKS_PER_PAGE + used.major_page_faults())
}
