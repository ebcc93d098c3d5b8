"""What the benchmark scripts share."""

import ctypes
import mmap
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

MIB = 1 << 20
# The work that every contender of the comparison does, and the windows that a run is timed in.
SEQ_LEN, MICRO_BATCH, WINDOWS = 2048, 8, 20


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        finished = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SystemExit(f"cannot run {words[0]}: {error.strerror}") from error
    if finished.returncode != 0:
        shown = " ".join(words)[:300]
        raise SystemExit(f"{shown} ended with status {finished.returncode}:\n{finished.stderr}")
    return finished.stdout


def made_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """Has `write` fill the folder unless it exists. One that was left half full is not reused."""
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        # So that writing back does not go on during a measurement.
        os.sync()
        draft.rename(folder)
    return folder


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


def cached_share(*paths: Path) -> float:
    """The share of the files' pages that are in the page cache."""
    mincore, cached, pages = ctypes.CDLL(None, use_errno=True).mincore, 0, 0
    for path in paths:
        # A private map, since ctypes gives the address of a writable buffer only.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as data:
            flags = ctypes.create_string_buffer(-(-len(data) // mmap.PAGESIZE))
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(data)))
            if mincore(address, ctypes.c_size_t(len(data)), flags) != 0:
                raise SystemExit(f"mincore of {path} failed: {os.strerror(ctypes.get_errno())}")
        cached += sum(flag & 1 for flag in flags.raw)
        pages += len(flags)
    return cached / pages


def summary(values: list[float], digits: int = 2) -> str:
    median, least, most = statistics.median(values), min(values), max(values)
    return f"{median:,.{digits}f} ({least:,.{digits}f} to {most:,.{digits}f})"
