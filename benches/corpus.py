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
