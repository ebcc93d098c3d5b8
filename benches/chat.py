#!/usr/bin/env python3
"""Measure `prepare` on conversations against `datasets.map` with `apply_chat_template`.

    benches/chat.py SAMPLE.jsonl SCRATCH_DIR [--binary ./pretrain_loader] [--conversations 100000]

It needs datasets, jinja2 and transformers. The conversations are cut from the texts of SAMPLE.jsonl,
with 1 to 5 answers and log-normal lengths. Both sides get all the cores that this process may use,
and write their tokens to SCRATCH_DIR. Only `prepare` is timed for starting, parsing the JSON,
loading the tokenizer and finding the masks.
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pyarrow.compute  # type: ignore[import-not-found, import-untyped, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]

from measuring import output_of, summary

CORES = len(os.sched_getaffinity(0))
# The median words of a message.
WORDS = {"user": 30, "assistant": 120}


def write_conversations(sample: Path, path: Path, count: int) -> None:
    lines = [line for line in sample.read_bytes().splitlines() if line.strip()]
    words = " ".join(json.loads(line)["text"] for line in lines).split(" ")
    rng = random.Random(1)

    def message(role: str) -> dict[str, str]:
        length = 1 + int(WORDS[role] * rng.lognormvariate(0, 0.8))
        start = rng.randrange(max(1, len(words) - length))
        return {"role": role, "content": " ".join(words[start : start + length])}

    with path.open("w") as file:
        for _ in range(count):
            messages = [message(role) for _ in range(rng.randint(1, 5)) for role in WORDS]
            file.write(json.dumps({"messages": messages}) + "\n")


@dataclass
class Contest:
    binary: Path
    tokenizer: str
    template: Path | None
    corpus: Path

    def output(self) -> Path:
        folder = self.corpus.with_name("output")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def ours(self) -> tuple[float, int]:
        """The seconds and the tokens."""
        flags: list[object] = ["--input", self.corpus, "--output-prefix", self.output() / "a"]
        flags += ["--tokenizer", self.tokenizer, "--threads", CORES]
        flags += ["--chat-template", self.template] if self.template else []
        start = time.perf_counter()
        report = json.loads(output_of(self.binary, "prepare", "--json", *flags))
        return time.perf_counter() - start, report["tokens"]

    def python(self, batched: bool) -> tuple[float, int]:
        """The same, with a process for each core."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.tokenizer)
        if self.template:
            tokenizer.chat_template = self.template.read_text()
        cache = str(self.corpus.with_name("cache"))
        dataset = datasets.Dataset.from_json(str(self.corpus), cache_dir=cache)

        def tokenize(rows: dict[str, Any]) -> dict[str, Any]:
            return {"input_ids": tokenizer.apply_chat_template(rows["messages"], return_dict=False)}

        output = str(self.output() / "a.arrow")
        start = time.perf_counter()
        mapped = dataset.map(
            tokenize,
            batched=batched,
            num_proc=CORES,
            remove_columns=["messages"],
            cache_file_name=output,
        )
        seconds = time.perf_counter() - start
        lengths = pyarrow.compute.list_value_length(mapped.data["input_ids"])
        return seconds, pyarrow.compute.sum(lengths).as_py()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("./pretrain_loader"))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chat-template", type=Path)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    datasets.disable_progress_bars()

    with tempfile.TemporaryDirectory(dir=flags.scratch) as folder:
        corpus = Path(folder) / "chat.jsonl"
        write_conversations(flags.sample, corpus, flags.conversations)
        contest = Contest(flags.binary.resolve(), flags.tokenizer, flags.chat_template, corpus)
        # This also fetches the tokenizer, and warms the file.
        _, tokens = contest.ours()
        ours: list[float] = []
        theirs: dict[bool, list[float]] = {False: [], True: []}
        for _ in range(flags.rounds):
            ours.append(contest.ours()[0])
            for batched, times in theirs.items():
                seconds, their_tokens = contest.python(batched)
                if tokens != their_tokens:
                    raise SystemExit(f"prepare gave {tokens} tokens, but Python {their_tokens}")
                times.append(seconds)

    print(f"{flags.conversations:,} conversations, {tokens:,} tokens, {CORES} cores")
    print(f"prepare: {summary(ours)} s")
    for batched, times in theirs.items():
        ratios = [their / our for our, their in zip(ours, times, strict=True)]
        print(
            f"datasets.map(batched={batched}): {summary(times)} s, {summary(ratios)} times as long"
        )


if __name__ == "__main__":
    main()
