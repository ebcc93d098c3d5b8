//! What this process has used and may use, by the kernel's account.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::sysinfo::sysinfo;

/// The resident pages of mapped files, and the page tables behind all memory.
pub fn mapped_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    Some((kib("RssFile:")? + kib("RssShmem:")? + kib("VmPTE:")?) * 1024)
}

/// How often this thread has gone to sleep, as it does for a read that is not cached.
pub fn waits_of_this_thread() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |used| used.voluntary_context_switches())
}

/// The most memory that this process may use: the least of the host's, of its control groups'
/// limits, which is how Slurm and containers confine a job, and of `ulimit -v`.
pub fn memory_limit() -> u64 {
    let of_host = sysinfo().map_or(u64::MAX, |system| system.ram_total());
    let address_space = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups.lines().filter_map(limit_of_group).fold(of_host.min(address_space), u64::min)
}

/// For a `line` of `/proc/self/cgroup`, the least limit of that group and of those above it.
fn limit_of_group(line: &str) -> Option<u64> {
    let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
        [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return None,
    };
    let limit_of = |group: &Path| {
        fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?.trim().parse().ok()
    };
    Path::new(group).ancestors().filter_map(limit_of).min()
}

/// About the pages that have been read from a disk so far.
pub fn disk_pages_read() -> i64 {
    const BLOCKS_PER_PAGE: i64 = 8;
    getrusage(UsageWho::RUSAGE_SELF)
        .map_or(0, |used| used.block_reads() / BLOCKS_PER_PAGE + used.major_page_faults())
}
