"""What the figures were measured on."""

import os
import platform
from pathlib import Path


def cores() -> int:
    """The physical cores that this process may use."""
    cpus = Path("/sys/devices/system/cpu")
    lists = (cpus / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
    return len({siblings.read_text() for siblings in lists})


def storage(folder: Path) -> str:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    above = [mount for mount in reversed(mounts) if folder.is_relative_to(mount[1])]
    file_system = max(above, key=lambda mount: len(mount[1]))[2]
    # The kernel's read-ahead decides how much a plain memory map reads when it is cold.
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    for setting in (disk / "queue/read_ahead_kb", disk / "../queue/read_ahead_kb"):
        if setting.exists():
            return f"{file_system} with {int(setting.read_text()):,} KiB of read-ahead"
    return file_system


def describe(folder: Path) -> str:
    lines = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    cpu = {key.strip(): value.strip() for key, _, value in lines}
    flags = cpu.get("flags", "").split()
    widest = next((f" with {name}" for name in ("avx512f", "avx2") if name in flags), "")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{'a virtual machine' if 'hypervisor' in flags else 'a machine'} with {cores()} cores "
        f"({cpu.get('model name', platform.machine())}{widest}), {memory:.0f} GiB of memory, "
        f"Linux {platform.release().split('-')[0]}, and {storage(folder)}"
    )
