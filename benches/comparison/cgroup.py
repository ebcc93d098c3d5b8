"""A memory limit for one command, in a new child of this process's own cgroup.

No cgroup that exists is changed, and the command stays under every limit that it had before.
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


class NotPermitted(Exception):
    """This process cannot limit the memory of a child. The message says why."""


def own_cgroup() -> tuple[Path, str]:
    """The folder of this process's memory cgroup, and the name of the file that sets a limit."""
    places: dict[str, PurePosixPath] = {}
    for line in (PROC / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        places |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    # Where both versions are mounted, the controller is in version 1 if that lists it.
    is_v1 = "memory" in places
    place = places.get("memory" if is_v1 else "")
    for line in (PROC / "mountinfo").read_text().splitlines():
        mount, file_system = (half.split() for half in line.split(" - ", 1))
        kind, options, root = file_system[0], file_system[-1].split(","), mount[3]
        fits = kind == "cgroup" and "memory" in options if is_v1 else kind == "cgroup2"
        if fits and place and place.is_relative_to(root) and ".." not in place.parts:
            folder = Path(mount[4]) / place.relative_to(root)
            return folder, "memory.limit_in_bytes" if is_v1 else "memory.max"
    raise NotPermitted("this process's memory cgroup is not mounted")


@contextmanager
def memory_limit(limit: int) -> Iterator[list[object]]:
    """Gives the words that, put before a command, hold it and its page cache to `limit` bytes."""
    parent, limit_file = own_cgroup()
    child = parent / f"pretrain_loader-bench-{os.getpid()}"
    try:
        child.mkdir()
    except OSError as error:
        raise NotPermitted(f"cannot make a child cgroup: {error.strerror}") from error
    try:
        if not (child / limit_file).exists():
            raise NotPermitted("this process's cgroup gives its children no memory controller")
        if not all(os.access(child / name, os.W_OK) for name in (limit_file, "cgroup.procs")):
            raise NotPermitted("a child cgroup cannot be written to")
        (child / limit_file).write_text(str(limit))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', child / "cgroup.procs"]
    finally:
        remove(child)


def remove(cgroup: Path) -> None:
    # MPI's daemon outlives a lone rank by a moment.
    deadline = time.monotonic() + 10
    while True:
        try:
            return cgroup.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise SystemExit(f"cannot remove {cgroup}: {error.strerror}") from error
        time.sleep(0.05)
