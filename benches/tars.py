#!/usr/bin/env python3
"""Measure tar records against `webdataset`, for docs/performance.md.

    benches/tars.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 5]

It needs `webdataset`, and room for 2 GB.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import webdataset

from measuring import MIB, output_of, summary

TARS = 8
SECONDS = 2.0


def write_dataset(folder: Path, size: int) -> None:
    """256 MiB of members of `size` bytes, with a manifest for each tar."""
    for shard in range(TARS):
        keys = [f"s{shard}_{nth}" for nth in range(256 * MIB // TARS // size)]
        with webdataset.TarWriter(str(folder / f"audio_{shard}.tar")) as tar:
            for key in keys:
                tar.write({"__key__": key, "wav": os.urandom(size)})
        lines = [{"audio_filepath": f"{key}.wav", "text": "a few words " * 8} for key in keys]
        (folder / f"manifest_{shard}.json").write_text("\n".join(map(json.dumps, lines)))


def rate_of_webdataset(folder: Path) -> float:
    """At its fastest: undecoded, in stored order, with no manifest."""
    tars = [str(path) for path in folder.glob("*.tar")]
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        count += sum(1 for _ in webdataset.WebDataset(tars, shardshuffle=False))
    return count / (time.perf_counter() - start)


def compare(binary: Path, folder: Path, size: int, rounds: int) -> None:
    write_dataset(folder, size)
    data = ["--data-path", folder, "--manifest", folder, "--cache-dir", folder / "cache"]
    start = time.perf_counter()
    records = json.loads(output_of(binary, "inspect", "--json", *data))["documents"]
    indexed = records / (time.perf_counter() - start)

    def our_rate(*flags: object) -> float:
        bench = ["bench", "--json", "--seconds", SECONDS, "--micro-batch-size", 8]
        return float(json.loads(output_of(binary, *bench, *data, *flags))["tokens_per_s"])

    rates = [
        (rate_of_webdataset(folder), our_rate("--threads", 0), our_rate()) for _ in range(rounds)
    ]
    print(f"members of {size} bytes: indexed at {indexed / 1e3:.0f} k/s")
    for column, name in enumerate(["webdataset", "--threads 0", "default threads"]):
        thousands = summary([row[column] / 1e3 for row in rates], 1)
        print(f"  {name}: {thousands} k/s, {summary([row[column] / row[0] for row in rates], 1)}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # The last two are 1 s and 10 s of 16-bit speech.
    for size in (4_000, 32_000, 320_000):
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            compare(options.binary.resolve(), Path(folder), size, options.rounds)


if __name__ == "__main__":
    main()
