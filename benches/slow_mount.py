#!/usr/bin/env python3
"""Measure 1,000 shards behind a mount that adds 5 ms to every open and read.

    benches/slow_mount.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 3]

It needs NumPy, root, libfuse3-dev, and room for 2 GB.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from corpus import folder_of_pairs
from measuring import SEQ_LEN, output_of, summary

SOURCE = Path(__file__).parent.parent / "tests/it/support/slow_mount.c"
SHARDS = 1000
DOCUMENTS_PER_SHARD = 1700
ROWS_PER_STEP = 64
WANTED_ROWS_PER_S = 1000


@contextmanager
def slow_mount(scratch: Path, data: Path) -> Iterator[Path]:
    """A new mount, so nothing of it is in the page cache."""
    point = scratch / "slow"
    point.mkdir(exist_ok=True)
    with subprocess.Popen([scratch / "slow_mount", data, scratch, point]) as server:
        try:
            while not point.is_mount():
                if server.poll() is not None:
                    raise SystemExit("cannot mount; it needs root and /dev/fuse")
                time.sleep(0.01)
            yield point
        finally:
            server.terminate()


def bench(binary: Path, scratch: Path, data: Path, *flags: object) -> Any:
    with slow_mount(scratch, data) as point:
        step = ["--global-batch-size", ROWS_PER_STEP]
        return json.loads(output_of(binary, "bench", "--json", "--data-path", point, *step, *flags))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    scratch = options.scratch.resolve()
    data = folder_of_pairs(scratch, SHARDS, DOCUMENTS_PER_SHARD)
    libfuse = output_of("pkg-config", "--cflags", "--libs", "fuse3").split()
    output_of("cc", "-O2", SOURCE, *libfuse, "-o", scratch / "slow_mount")

    step_time_ms = 1000 * ROWS_PER_STEP / WANTED_ROWS_PER_S
    for io in "mmap", "read":
        first_batch, rows_per_s, waited = [], [], []
        for _ in range(options.rounds):
            run = options.binary.resolve(), scratch, data, "--io", io
            flat_out = bench(*run, "--seconds", 3)
            first_batch.append(flat_out["first_batch_s"])
            rows_per_s.append(flat_out["tokens_per_s"] / SEQ_LEN)
            paced = bench(*run, "--seconds", 10, "--step-time-ms", step_time_ms)
            waited.append(100 * paced["ranks"][0]["wait_s"] / 10)
        print(f"--io {io}: first batch {summary(first_batch)} s; {summary(rows_per_s, 0)} rows/s")
        print(f"  waiting at {WANTED_ROWS_PER_S} rows/s: {summary(waited)} %", flush=True)


if __name__ == "__main__":
    main()
