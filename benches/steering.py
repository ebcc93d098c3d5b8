#!/usr/bin/env python3
"""Measure caps, exclusions, masked repeats and the search for docs/performance.md.

    benches/steering.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 7]

It needs NumPy, and room for 7 GB both in SCRATCH_DIR and in the page cache.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corpus import write_corpus, write_thousand_sources
from measuring import MIB, output_of, read_through, summary

DOCUMENTS = 5_000_000
EXCLUDED = 1_000_000


@dataclass
class Steering:
    binary: Path
    folder: Path
    rounds: int

    def loader(self, command: str, *flags: object) -> dict[str, Any]:
        figures: dict[str, Any] = json.loads(output_of(self.binary, command, "--json", *flags))
        return figures

    def thousand_capped_sources(self) -> None:
        """Each has about 1,460 samples, so that all but the first retire in the course of the run."""
        plan = write_thousand_sources(self.folder, max_epochs=1000)
        sources = self.loader("plan", "--config", plan)["sources"].values()
        retired = sum(source["retired_from_step"] is not None for source in sources)
        flags = "--config", plan, "--start-step", 10**6, "--stop-step", 10**6 + 1
        runs = [self.loader("run", *flags) for _ in range(self.rounds)]
        milliseconds = summary([1e3 * run["first_batch_s"] for run in runs], 0)
        print(
            f"1,000 sources of which {retired} retire, step 10^6: first batch in {milliseconds} ms"
        )

    def steps_per_second(self, *flags: object) -> float:
        """In the best window. `bench` counts targets, of which masked steps have fewer."""
        run = self.loader("bench", *flags)
        return float(run["best_tokens_per_s"] * run["ranks"][0]["steps"] / run["tokens"])

    def masks(self, corpus: Path) -> None:
        listed = self.folder / "excluded.txt"
        documents = np.random.default_rng(0).choice(DOCUMENTS, EXCLUDED, replace=False)
        listed.write_text("".join(f"0 {document}\n" for document in documents))
        cases = {"--exclude": ["--exclude", str(listed)], "--mask-repeats": ["--mask-repeats"]}
        for base in [], ["--eod-mask-loss"]:
            flags = ["--data-path", corpus, "--micro-batch-size", 8, "--seconds", 1, *base]
            ratios: dict[str, list[float]] = {name: [] for name in cases}
            for _ in range(self.rounds):
                plain = self.steps_per_second(*flags)
                for name, more in cases.items():
                    ratios[name].append(self.steps_per_second(*flags, *more) / plain)
            for name, own in ratios.items():
                print(f"{' '.join([name, *base])}: {summary(own)} of the warm speed without it")
        run = self.loader("bench", "--data-path", corpus, "--seconds", 0.2, *cases["--exclude"])
        print(
            f"--exclude: first batch in {run['first_batch_s']:.2f} s, "
            f"{run['private_bytes'] / MIB:.0f} MiB private"
        )

    def search(self, corpus: Path) -> None:
        ratios = []
        for _ in range(self.rounds):
            found = self.loader("find", "--data-path", corpus, "--tokens", "464,2068,7586,21831")
            verified = self.loader("verify", "--data-path", corpus)
            rates = [run["bytes"] / run["seconds"] for run in (found, verified)]
            ratios.append(rates[0] / rates[1])
        print(f"find --tokens: {summary(ratios)} of the speed of verify")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        steering = Steering(options.binary.absolute(), Path(name), options.rounds)
        print(f"median (least to most) of {steering.rounds} rounds")
        steering.thousand_capped_sources()
        corpus = steering.folder / "corpus"
        write_corpus(corpus, DOCUMENTS, 0, sparse=False)
        read_through(corpus.with_suffix(".bin"))
        steering.masks(corpus)
        steering.search(corpus)


if __name__ == "__main__":
    main()
