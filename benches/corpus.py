"""Random Megatron pairs to measure on."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from measuring import made_once


def write_pair(prefix: Path, lengths: NDArray[np.int32]) -> int:
    """A Megatron pair of uint16 zeros, which take no room on the disk. Returns its tokens."""
    documents = len(lengths)
    ends = np.cumsum(lengths, dtype="<i8")
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(b"MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08")
        for array in ([documents, documents + 1], lengths, 2 * (ends - lengths)):
            np.asarray(array).tofile(index)
        np.arange(documents + 1, dtype="<i8").tofile(index)
    with prefix.with_suffix(".bin").open("wb") as tokens:
        tokens.truncate(2 * ends[-1])
    return int(ends[-1])


def write_corpus(prefix: Path, documents: int, seed: int, *, sparse: bool) -> int:
    """A Megatron pair whose documents have 600 tokens on average. Returns its tokens."""
    lengths = np.random.default_rng(seed).geometric(1 / 600, documents).astype("<i4")
    tokens = write_pair(prefix, lengths)
    if not sparse:
        prefix.with_suffix(".bin").write_bytes(os.urandom(2 * tokens))
    return tokens


def folder_of_pairs(scratch: Path, shards: int, documents_per_shard: int) -> Path:
    def write(folder: Path) -> None:
        for shard in range(shards):
            write_corpus(folder / str(shard), documents_per_shard, shard, sparse=False)

    return made_once(scratch / f"{shards}_pairs_of_{documents_per_shard}", write)


def write_thousand_sources(folder: Path, max_epochs: int | None = None) -> Path:
    """Returns the plan file. Any cap is on all sources but the first."""
    lines = ["seq_length = 4096", "global_batch_size = 2048", "train_iters = 1_200_000"]
    for source in range(1000):
        write_corpus(folder / f"source{source}", 10_000, source, sparse=True)
        lines += [f"[source.s{source}]", f"path = 'source{source}'", f"weight = {source + 1}"]
        if max_epochs and source > 0:
            lines.append(f"max_epochs = {max_epochs}")
    plan = folder / "plan.toml"
    plan.write_text("\n".join(lines))
    return plan
