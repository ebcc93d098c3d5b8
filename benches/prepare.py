#!/usr/bin/env python3
"""Measure `prepare` against bare batch encoding in Python, for docs/performance.md.

    benches/prepare.py SAMPLE.jsonl SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 5]

It needs NumPy, pyarrow and tokenizers 1.x. The documents of SAMPLE.jsonl are shuffled and repeated
up to --mib of text, and then ten times that. SCRATCH_DIR needs room for 25 times --mib.
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pyarrow.parquet  # type: ignore[import-not-found, import-untyped, unused-ignore]
import tokenizers  # type: ignore[import-not-found, unused-ignore]

from measuring import MIB, output_of, summary
from plans import peak_of

BATCH_SIZES = (1_000, 10_000, 100_000)


def repeated(sample: Path, size: int) -> list[str]:
    lines = [line for line in sample.read_bytes().splitlines() if line.strip()]
    copies = -(-size // sum(len(json.loads(line)["text"].encode()) for line in lines))
    # Parsed anew, so that each text has memory of its own, as in a real corpus.
    return [
        json.loads(line)["text"]
        for line in random.Random(1).sample(lines * copies, k=len(lines) * copies)
    ]


def write_corpus(path: Path, texts: list[str], times: int) -> None:
    if path.suffix == ".parquet":
        table = pyarrow.table({"text": texts * times})
        pyarrow.parquet.write_table(table, path, use_dictionary=False)
        return
    lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    with pyarrow.output_stream(path) as file:  # It compresses as the suffix says.
        for _ in range(times):
            file.write(lines.encode())


@dataclass
class Contest:
    binary: Path
    tokenizer: str
    folder: Path
    texts: list[str]
    rounds: int

    def python(self, batch_size: int, times: int) -> tuple[float, int]:
        """The seconds and the tokens. Reading, parsing and loading the tokenizer are not timed."""
        encoder = tokenizers.Tokenizer.from_pretrained(self.tokenizer).compile()
        firsts = range(0, len(self.texts), batch_size)
        batches = [self.texts[first : first + batch_size] for first in firsts]
        seconds, tokens = 0.0, 0
        for batch in batches * times:
            start = time.perf_counter()
            encodings = encoder.encode_batch(batch, add_special_tokens=False)
            seconds += time.perf_counter() - start
            tokens += sum(map(len, encodings))
            del encodings
        return seconds, tokens

    def command(self, corpus: Path) -> list[object]:
        output = self.folder / "output"
        shutil.rmtree(output, ignore_errors=True)
        flags = ["--input", corpus, "--tokenizer", self.tokenizer, "--output-prefix", output / "a"]
        return [self.binary, "prepare", "--json", *flags]

    def ours(self, corpus: Path) -> tuple[float, int]:
        """The same for the whole process, up to an output that is on the disk."""
        command, start = self.command(corpus), time.perf_counter()
        report = json.loads(output_of(*command))
        return time.perf_counter() - start, report["tokens"]

    def room(self, corpus: Path) -> float:
        """The most that the output's folder takes on the disk, against what it takes in the end."""

        def taken() -> int:
            total = 0
            for folder, _, names in os.walk(self.folder / "output"):
                for name in names:
                    with suppress(FileNotFoundError):
                        total += Path(folder, name).stat().st_blocks
            return total

        most = 0
        with ThreadPoolExecutor() as pool:
            preparing = pool.submit(output_of, *self.command(corpus))
            while not wait([preparing], timeout=0.005).done:
                most = max(most, taken())
            preparing.result()
        return max(1.0, most / taken())

    def compare(self, suffix: str, times: int, batch_size: int) -> None:
        corpus = self.folder / f"corpus.{suffix}"
        write_corpus(corpus, self.texts, times)
        megabytes = times * sum(len(text.encode()) for text in self.texts) / 1e6
        _, peak = peak_of(*self.command(corpus))
        ours, theirs = [], []
        for _ in range(self.rounds):
            seconds, tokens = self.ours(corpus)
            their_seconds, their_tokens = self.python(batch_size, times)
            if tokens != their_tokens:
                raise SystemExit(f"prepare gave {tokens} tokens, but Python {their_tokens}")
            ours.append(megabytes / seconds)
            theirs.append(megabytes / their_seconds)
        ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
        print(
            f"{megabytes:.0f} MB of text as {suffix}: {summary(ours, 0)} MB/s against "
            f"{summary(theirs, 0)}, {summary(ratios)} times; {peak:.0f} MiB at the peak; "
            f"room for {self.room(corpus):.2f} times the output",
            flush=True,
        )
        corpus.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("./pretrain_loader"))
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--mib", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--formats", nargs="+", default=["jsonl"], help="jsonl.gz, parquet, ...")
    flags = parser.parse_args()

    texts = repeated(flags.sample, flags.mib * MIB)
    with tempfile.TemporaryDirectory(dir=flags.scratch) as folder:
        binary = flags.binary.resolve()
        contest = Contest(binary, flags.tokenizer, Path(folder), texts, flags.rounds)
        batch_size = min(BATCH_SIZES, key=lambda size: contest.python(size, 1)[0])
        print(f"Python is fastest in batches of {batch_size}")
        for suffix in flags.formats:
            for times in (1, 10):
                contest.compare(suffix, times, batch_size)


if __name__ == "__main__":
    main()
