#!/usr/bin/env python3
"""Measure reading, start-up and `verify` for docs/performance.md, in one run on this machine.

    benches/compare.py SCRATCH_DIR [--binary ./pretrain_loader] [--seconds 3] [--rounds 5]

SCRATCH_DIR must be on a disk, since a file in memory cannot be made cold. It gets 1.2 GiB of data
and a sparse file of 2 TB, which are removed afterwards. Run nothing else meanwhile.
"""

import argparse
import json
import os
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from measuring import MIB, evict, output_of, read_through, summary

WORK = ["--dtype", "uint16", "--seq-length", "2048", "--micro-batch-size", "8"]


@dataclass
class Comparison:
    binary: Path
    folder: Path
    seconds: float
    rounds: int

    def loader(self, command: str, data: Path, *flags: object) -> dict[str, Any]:
        figures: dict[str, Any] = json.loads(
            output_of(self.binary, command, "--json", "--data-path", data, *WORK, *flags)
        )
        return figures

    def bench(self, data: Path, *flags: object) -> dict[str, Any]:
        return self.loader("bench", data, "--seconds", self.seconds, *flags)

    def warm(self, data: Path) -> None:
        limit = self.folder / "gather_limit"
        source = Path(__file__).with_name("gather_limit.c")
        output_of("cc", "-O3", "-march=native", "-o", limit, source)
        ways = ["--threads 0", "default threads", "--threads 0 --io read"]
        rates: dict[str, list[float]] = {way: [] for way in ["gather_limit.c", *ways]}
        for _ in range(self.rounds):
            read_through(data)
            printed = output_of(limit, data, 2048, 8, 8, self.seconds)
            rates["gather_limit.c"].append(float(printed.split()[0]))
            for way in ways:
                figures = self.bench(data, *(way.split() if way.startswith("--") else []))
                if figures["disk_read_bytes"] > 16 * MIB:
                    raise SystemExit("the page cache did not stay warm; free some memory")
                rates[way].append(figures["best_tokens_per_s"])
        for way, ours in rates.items():
            ratios = [rate / floor for rate, floor in zip(ours, rates["gather_limit.c"])]
            millions = summary([rate / 1e6 for rate in ours], 0)
            print(f"warm, {way}: {millions} M tokens/s, {summary(ratios)} x gather_limit.c")

    def cold(self, data: Path) -> None:
        for flags in (["--threads", "0"], [], ["--io", "read"]):
            rates, read_per_useful = [], []
            for _ in range(self.rounds):
                evict(data)
                # Briefly, so that few rows find their pages already read for a neighbour.
                figures = self.bench(data, "--seconds", 0.3, *flags)
                if figures["disk_read_bytes"] == 0:
                    raise SystemExit("nothing was read from disk; is SCRATCH_DIR in memory?")
                rates.append(figures["tokens_per_s"] / 1e6)
                read_per_useful.append(figures["disk_read_bytes"] / (2 * figures["tokens"]))
            print(
                f"cold, {' '.join(flags) or 'defaults'}: {summary(rates, 0)} M tokens/s, "
                f"{summary(read_per_useful)} bytes read per useful byte"
            )

    def start_up(self, name: str, data: Path, step: int, prepare: Callable[[], object]) -> None:
        milliseconds, mebibytes = [], []
        for _ in range(self.rounds):
            prepare()
            span = ["--train-iters", 2 * 10**6, "--start-step", step, "--stop-step", step + 1]
            milliseconds.append(1e3 * self.loader("run", data, *span)["first_batch_s"])
            figures = self.bench(data, "--start-step", step, "--seconds", 0.2)
            mebibytes.append(figures["private_bytes"] / MIB)
        print(
            f"{name}, step {step}: first batch in {summary(milliseconds, 1)} ms, "
            f"{summary(mebibytes, 1)} MiB private"
        )

    def verify(self, data: Path) -> None:
        flags = ["--vocab-size", 65536, "--write-checksums", self.folder / "checksums.json"]
        for name, prepare in (("warm", read_through), ("cold", evict)):
            ratios = []
            for _ in range(self.rounds):
                prepare(data)
                plain = read_through(data)
                prepare(data)
                ratios.append(plain / self.loader("verify", data, *flags)["seconds"])
            print(f"verify with checksums, {name}: {summary(ratios)} x the speed of reading")


def write_shards(folder: Path, count: int, tokens: int) -> None:
    """Megatron pairs of one document each."""
    folder.mkdir()
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 8, 1, 2, tokens, 0, 0, 1)
    for shard in range(count):
        (folder / f"{shard}.idx").write_bytes(index)
        (folder / f"{shard}.bin").write_bytes(os.urandom(2 * tokens))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        run = Comparison(options.binary.absolute(), folder, options.seconds, options.rounds)
        print(f"median (least to most) of {run.rounds} rounds")
        data, sparse, shards = folder / "tokens.bin", folder / "sparse.bin", folder / "shards"
        with data.open("wb") as file:
            for _ in range(1024):
                file.write(os.urandom(MIB))
        evict(data)
        run.warm(data)
        run.cold(data)
        run.verify(data)

        with sparse.open("wb") as file:
            file.truncate(2 * 10**12)
        for step in (0, 10**6):
            run.start_up("10^12 tokens", sparse, step, partial(evict, sparse))
        write_shards(shards, 2500, 40_000)
        run.start_up("2,500 shards, warm", shards, 0, lambda: None)
        run.start_up("2,500 shards, cold", shards, 0, partial(evict, *shards.iterdir()))


if __name__ == "__main__":
    main()
