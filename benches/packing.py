#!/usr/bin/env python3
"""Measure `best-fit` against Grain's packer, and a small model with a token budget and without.

    benches/packing.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 5]

It needs this package, Grain, torch and transformers, and room for 3 GB.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grain
import numpy as np
import pretrain_loader
import pretrain_loader.torch
import torch
import transformers

from corpus import write_corpus, write_pair
from measuring import MICRO_BATCH, SEQ_LEN, made_once, output_of, read_through, summary

SECONDS = 2.0
VOCAB_SIZE = 1000


def log_normal_pair(folder: Path, documents: int, median: int, sigma: float) -> Path:
    """No token is 0, so that padding can be told from them."""

    def write(draft: Path) -> None:
        rng = np.random.default_rng(0)
        lengths = np.ceil(rng.lognormal(np.log(median), sigma, documents)).astype("<i4")
        write_pair(draft / "data", lengths)
        rng.integers(1, VOCAB_SIZE, lengths.sum(), np.uint16).tofile(draft / "data.bin")
        np.save(draft / "ends", np.cumsum(lengths, dtype=np.int64))

    return made_once(folder, write)


def our_rows(folder: Path, threads: int | None) -> Iterator[Any]:
    loader = pretrain_loader.Loader(
        data_path=folder / "data",
        packing="best-fit",
        seq_length=SEQ_LEN,
        micro_batch_size=MICRO_BATCH,
        train_iters=10**9,
        threads=threads,
    )
    return (batch.tokens for batch in loader)


def grains_rows(folder: Path) -> Iterator[Any]:
    """Grain at its fastest: pieces that are cut to fit beforehand, from memory, on one thread."""
    ends = np.load(folder / "ends.npy")
    tokens = np.fromfile(folder / "data.bin", np.uint16).astype(np.int32)
    pieces = [
        {"tokens": document[start : start + SEQ_LEN]}
        for document in np.split(tokens, ends[:-1])
        for start in range(0, len(document), SEQ_LEN)
    ]
    shuffled = grain.MapDataset.source(pieces).shuffle(seed=0).repeat()
    packed = grain.experimental.BestFitPackIterDataset(
        shuffled.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
        length_struct={"tokens": SEQ_LEN},
        num_packing_bins=64,
    )
    return (batch["tokens"] for batch in packed.batch(MICRO_BATCH))


def rate_of(rows: Iterator[Any]) -> float:
    """Real tokens a second. The padding is counted in some batches after the timing."""
    next(rows)
    inputs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        inputs += next(rows).size
    return inputs / elapsed * float(np.mean([np.mean(next(rows) != 0) for _ in range(200)]))


def against_grain(scratch: Path, rounds: int) -> None:
    folder = log_normal_pair(scratch / "web_like", 300_000, 400, 1.1)
    read_through(folder / "data.bin")
    theirs = grains_rows(folder)
    ours = {"default threads": our_rows(folder, None), "threads=0": our_rows(folder, 0)}
    grains: list[float] = []
    ratios: dict[str, list[float]] = {name: [] for name in ours}
    for _ in range(rounds):
        grains.append(rate_of(theirs))
        for name, rows in ours.items():
            ratios[name].append(rate_of(rows) / grains[-1])
    print(f"Grain's best fit: {summary([rate / 1e6 for rate in grains], 1)} M tokens/s")
    for name, found in ratios.items():
        print(f"best-fit, {name}: {summary(found, 1)} times that")


def first_batch(scratch: Path, binary: Path, rounds: int) -> None:
    def write(folder: Path) -> None:
        write_corpus(folder / "data", 100_000_000, 0, sparse=True)

    folder = made_once(scratch / "100_million", write)
    read_through(folder / "data.idx")
    flags = ["--packing", "best-fit", "--micro-batch-size", MICRO_BATCH, "--seconds", 0.1]
    bench = [binary, "bench", "--json", "--data-path", folder / "data", *flags]
    times = [1e3 * json.loads(output_of(*bench))["first_batch_s"] for _ in range(rounds)]
    print(f"best-fit, 100 million documents: first batch in {summary(times, 1)} ms")


def training_rate(folder: Path, step: int, **layout: Any) -> float:
    """The targets a second of one step of a small Llama."""
    config = transformers.LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = pretrain_loader.torch.Loader(
        data_path=folder / "data",
        packing="documents",
        seq_length=1024,
        global_batch_size=32,
        start_step=step,
        **layout,
    )
    start = time.perf_counter()
    taken = next(loader.steps())
    for batch in taken:
        model(**batch.huggingface(), num_items_in_batch=taken.global_targets).loss.backward()
    optimizer.step()
    return float(taken.global_targets / (time.perf_counter() - start))


def with_a_budget(scratch: Path, rounds: int) -> None:
    folder = log_normal_pair(scratch / "instruction_like", 10_000, 160, 0.8)
    training_rate(folder, 0, max_tokens_per_micro_batch=1024)
    padded, ratios = [], []
    for step in range(rounds):
        padded.append(training_rate(folder, step, micro_batch_size=1))
        ratios.append(training_rate(folder, step, max_tokens_per_micro_batch=1024) / padded[-1])
    print(f"a small Llama on padded rows: {summary(padded, 0)} real tokens/s")
    print(f"with a token budget: {summary(ratios, 1)} times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    against_grain(options.scratch, options.rounds)
    first_batch(options.scratch, options.binary.resolve(), options.rounds)
    with_a_budget(options.scratch, options.rounds)


if __name__ == "__main__":
    main()
