#!/usr/bin/env python3
"""Measure mixtures, shuffled documents and Megatron's order for docs/performance.md.

    benches/plans.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 3]

It needs NumPy and megatron-core. SCRATCH_DIR must be on a disk, with room for 10 GB.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpus import write_corpus, write_thousand_sources
from measuring import MIB, evict, output_of, read_through, summary

SHUFFLED = ["--packing", "shuffled-documents", "--micro-batch-size", 8]


def peak_of(*command: object) -> tuple[str, float]:
    """Returns the command's output, and the most MiB of private and shared memory it held."""
    words, peak = [str(word) for word in command], 0
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            held = (line.split() for line in lines if line.startswith(("RssAnon", "RssShmem")))
            peak = max(peak, sum(int(fields[1]) for fields in held))
            time.sleep(0.02)
        if process.returncode != 0:
            raise SystemExit(f"{words} failed")
        return process.communicate()[0].decode(), peak / 1024


@dataclass
class Plans:
    binary: Path
    folder: Path
    rounds: int

    def loader(self, command: str, *flags: object) -> dict[str, Any]:
        figures: dict[str, Any] = json.loads(output_of(self.binary, command, "--json", *flags))
        return figures

    def start_up(self, name: str, *flags: object) -> None:
        runs = [self.loader("bench", "--seconds", 0.2, *flags) for _ in range(self.rounds)]
        print(
            f"{name}: first batch in {summary([1e3 * run['first_batch_s'] for run in runs], 1)} "
            f"ms, {summary([run['private_bytes'] / MIB for run in runs], 1)} MiB private"
        )

    def thousand_sources(self) -> None:
        plan = write_thousand_sources(self.folder)
        self.start_up("1,000 sources, step 10^6", "--config", plan, "--start-step", 10**6)
        questions = ("plan", "show --step 1000000", "find --source s999 --document 5000")
        for question in questions:
            start = time.perf_counter()
            output_of(self.binary, *question.split(), "--config", plan)
            print(f"1,000 sources, {question}: {time.perf_counter() - start:.2f} s")

    def many_shards(self) -> None:
        shards = self.folder / "shards"
        shards.mkdir()
        for shard in range(2500):
            write_corpus(shards / str(shard), 2000, shard, sparse=False)
        flags = ["--data-path", shards, *SHUFFLED]
        rows = self.loader("show", *flags, "--step", 3, "--global-batch-size", 4096)["spans"]
        touched = [len({span["file"] for span in spans}) for spans in rows]
        print(f"shuffled documents, shards in a row: {summary([*map(float, touched)], 0)}")
        rates, read_per_useful = [], []
        for _ in range(self.rounds):
            evict(*shards.iterdir())
            figures = self.loader("bench", *flags, "--seconds", 5)
            rates.append(figures["tokens_per_s"] / 1e6)
            read_per_useful.append(figures["disk_read_bytes"] / (2 * figures["tokens"]))
        print(
            f"shuffled documents, 2,500 shards, cold: {summary(rates, 1)} M tokens/s, "
            f"{summary(read_per_useful)} bytes read per useful byte"
        )
        shutil.rmtree(shards)

    def hundred_million_documents(self) -> None:
        corpus = self.folder / "huge"
        tokens = write_corpus(corpus, 10**8, 0, sparse=True)
        self.start_up("100 M shuffled documents", "--data-path", corpus, *SHUFFLED)
        steps = tokens // 2048 // 64 - 1
        flags = ["--data-path", corpus, "--order", "megatron", "--train-iters", steps]
        peer = [sys.executable, Path(__file__).with_name("megatron_tables.py"), corpus, 64 * steps]
        for _ in range(self.rounds):
            read_through(corpus.with_suffix(".idx"))
            printed, ours = peak_of(self.binary, "--json", *flags, "--stop-step", 1)
            seconds = json.loads(printed)["first_batch_s"]
            printed, theirs = peak_of(*peer)
            peer_seconds, imports = map(float, printed.split()[-2:])
            print(
                f"Megatron's tables: ours {seconds:.1f} s and {ours:.0f} MiB, "
                f"its own {peer_seconds:.1f} s and {theirs - imports:.0f} MiB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        plans = Plans(options.binary.absolute(), Path(name), options.rounds)
        print(f"median (least to most) of {plans.rounds} rounds")
        plans.thousand_sources()
        plans.many_shards()
        plans.hundred_million_documents()


if __name__ == "__main__":
    main()
