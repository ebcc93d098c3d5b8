"""What the benchmark scripts share."""

import os
import statistics
import subprocess
import time
from pathlib import Path

MIB = 1 << 20


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    finished = subprocess.run(words, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{finished.stderr}")
    return finished.stdout


def read_through(path: Path) -> float:
    """Read the file as `cat` would, which also warms it. Returns the seconds taken."""
    block, start = bytearray(128 << 10), time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass
    return time.perf_counter() - start


def evict(*paths: Path) -> None:
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def summary(values: list[float], digits: int = 2) -> str:
    median, least, most = statistics.median(values), min(values), max(values)
    return f"{median:.{digits}f} ({least:.{digits}f} to {most:.{digits}f})"
