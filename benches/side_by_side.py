#!/usr/bin/env python3
"""Compare two builds of the binary, turn and turn about, to see whether a change cost any speed.

    benches/side_by_side.py SCRATCH_DIR BEFORE AFTER [--rounds 9]

It needs NumPy, and room for 4.3 GB on a disk.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from corpus import folder_of_pairs
from measuring import MICRO_BATCH, evict, output_of, read_through, summary

SHARDS = 16
DOCUMENTS_PER_SHARD = 220_000


@dataclass
class Case:
    name: str
    flags: str
    key: str = "tokens_per_s"
    seconds: float = 1.0
    is_cold: bool = False
    runs_per_round: int = 1


CASES = [
    Case("warm, `--threads 0`", "--threads 0"),
    Case("warm, default threads", ""),
    Case("warm, `--io read`", "--io read --threads 0"),
    Case(
        "warm, shuffled documents with masks",
        "--packing shuffled-documents --reset-position-ids --eod-mask-loss --threads 0",
    ),
    Case("cold", "", is_cold=True),
    Case("time to the first batch", "", key="first_batch_s", seconds=0.01, runs_per_round=20),
]


def measure(binary: Path, case: Case, data: Path) -> float:
    if case.is_cold:
        evict(*data.iterdir())
    bench = ["bench", "--json", "--seconds", case.seconds, "--micro-batch-size", MICRO_BATCH]
    report = output_of(binary, *bench, "--data-path", data, *case.flags.split())
    return float(json.loads(report)[case.key])


def compare(before: Path, after: Path, case: Case, data: Path, rounds: int) -> list[float]:
    """The ratio of each pair of runs. They take turns to go first."""
    if not case.is_cold:
        for path in data.iterdir():
            read_through(path)
    ratios = []
    for number in range(rounds * case.runs_per_round):
        if number % 2 == 0:
            old = measure(before, case, data)
            new = measure(after, case, data)
        else:
            new = measure(after, case, data)
            old = measure(before, case, data)
        ratios.append(new / old)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options = parser.parse_args()
    data = folder_of_pairs(options.scratch, SHARDS, DOCUMENTS_PER_SHARD)
    before, after = options.before.resolve(), options.after.resolve()
    for case in CASES:
        if options.only in case.name:
            ratios = compare(before, after, case, data, options.rounds)
            print(f"{case.name}: {case.key}, after / before: {summary(ratios, 3)}", flush=True)


if __name__ == "__main__":
    main()
