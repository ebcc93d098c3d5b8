#!/usr/bin/env python3
"""Time one Python loader, a peer or our own package, as one rank.

    peers.py make-data DIR [--gib G]
    peers.py run DIR --peer NAME [--seconds S] [--workers W] [--no-warming]

Every loader yields shuffled int64 micro-batches, and the consumer sums each one. `run` reads the
loader's files into the page cache, unless --no-warming leaves a cold cache as it is. It ends with
one line of JSON, whose keys mean what those of `pretrain_loader bench --json` do. Imports and
format conversion are not timed. Memory and disk reads are those of the main process.
"""

import argparse
import itertools
import json
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, DistributedSampler

from measuring import MICRO_BATCH, SEQ_LEN, WINDOWS, made_once, read_through

VOCAB, SEED = 50257, 1234
EOD = VOCAB - 1

# Builds a loader, and yields batches of input tokens for ever.
Batches = Callable[[], Iterator[Any]]


def make_data(root: Path, gib: float) -> None:
    """Write tokens.bin and tokens.idx: uint16, in documents of log-normal length with mean 600."""
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    root.mkdir(parents=True, exist_ok=True)
    for derived in ("litdata", "mds", "megatron-cache"):
        shutil.rmtree(root / derived, ignore_errors=True)
    rng = np.random.default_rng(SEED)
    builder = IndexedDatasetBuilder(str(root / "tokens.bin"), dtype=np.uint16)
    left = int(gib * 2**30) // 2
    while left > 0:
        length = min(left, max(2, round(rng.lognormal(np.log(600) - 0.5, 1.0))))
        document = rng.integers(0, EOD, length, dtype=np.uint16)
        document[-1] = EOD
        builder.add_document(document, [length])
        left -= length
    builder.finalize(str(root / "tokens.idx"))


def token_array(root: Path) -> Any:
    # A plain ndarray view: slicing the np.memmap subclass itself is slower.
    return np.asarray(np.memmap(root / "tokens.bin", np.uint16, "r"))


class Rows:
    """The file's rows, as they are stored."""

    def __init__(self, root: Path) -> None:
        self.tokens = token_array(root)

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // SEQ_LEN

    def __getitem__(self, i: int) -> Any:
        return self.tokens[i * SEQ_LEN : (i + 1) * SEQ_LEN + 1]


class TensorRows(Rows):
    def __getitem__(self, i: int) -> Any:
        return torch.from_numpy(self.tokens[i * SEQ_LEN : (i + 1) * SEQ_LEN + 1].astype(np.int64))


def megatron_peer(root: Path, workers: int) -> Batches:
    """GPTDataset in its cheapest configuration. It shuffles documents, then samples."""
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import Split

    def batches() -> Iterator[Any]:
        prefix = str(root / "tokens")
        config = GPTDatasetConfig(
            random_seed=SEED,
            sequence_length=SEQ_LEN,
            blend=([prefix], None),
            split="1,0,0",
            path_to_cache=str(root / "megatron-cache"),
            tokenizer=SimpleNamespace(vocab_size=VOCAB, eod=EOD, unique_identifiers="synthetic"),
            create_attention_mask=False,
            reset_attention_mask=False,
            reset_position_ids=False,
            eod_mask_loss=False,
        )
        documents = GPTDataset.build_low_level_dataset(prefix, config)
        ids = np.arange(len(documents), dtype=np.int32)
        dataset = GPTDataset(documents, prefix, ids, None, Split.train, config)
        loader = DataLoader(dataset, MICRO_BATCH, num_workers=workers, drop_last=True)
        while True:
            yield from (batch["tokens"].numpy() for batch in loader)

    return batches


def torch_peer(root: Path, workers: int) -> Batches:
    """DataLoader and DistributedSampler over a memory map."""

    def batches() -> Iterator[Any]:
        dataset = TensorRows(root)
        sampler = DistributedSampler(dataset, num_replicas=1, rank=0, seed=SEED)
        loader = DataLoader(
            dataset, MICRO_BATCH, sampler=sampler, num_workers=workers, drop_last=True
        )
        for epoch in itertools.count():
            sampler.set_epoch(epoch)
            yield from (batch.numpy()[:, :-1] for batch in loader)

    return batches


def numpy_peer(root: Path, workers: int) -> Batches:
    """The fastest plain Python found: widen each row into one reused buffer. It has no workers."""

    def batches() -> Iterator[Any]:
        tokens, rng = token_array(root), np.random.default_rng(SEED)
        steps = (len(tokens) - 1) // SEQ_LEN // MICRO_BATCH
        buffer = np.empty((MICRO_BATCH, SEQ_LEN + 1), np.int64)
        rows, inputs = list(buffer), buffer[:, :-1]
        while True:
            order = rng.permutation(steps * MICRO_BATCH).reshape(steps, MICRO_BATCH)
            for starts in order * SEQ_LEN:
                for row, start in zip(rows, starts.tolist()):
                    row[:] = tokens[start : start + SEQ_LEN + 1]
                yield inputs

    return batches


def litdata_peer(root: Path, workers: int) -> Batches:
    """TokensLoader on a copy in 64 MiB chunks. It shuffles chunks, then within each chunk."""
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming.cache import Cache

    def convert(folder: Path) -> None:
        cache = Cache(str(folder), chunk_size=(SEQ_LEN + 1) * 16384, item_loader=TokensLoader())
        tokens, piece = token_array(root), (SEQ_LEN + 1) * 256
        for i, start in enumerate(range(0, len(tokens), piece)):
            cache[i] = np.array(tokens[start : start + piece])
        cache.done()
        cache.merge()

    copy = str(made_once(root / "litdata", convert))

    def batches() -> Iterator[Any]:
        dataset = StreamingDataset(
            copy, item_loader=TokensLoader(SEQ_LEN + 1), shuffle=True, drop_last=True, seed=SEED
        )
        loader = StreamingDataLoader(dataset, batch_size=MICRO_BATCH, num_workers=workers)
        while True:
            yield from (batch.numpy().astype(np.int64)[:, :-1] for batch in loader)

    return batches


def widen(rows: list[Any]) -> Any:
    """Stacks and widens in one pass, which is faster than any peer's own collation."""
    return np.array(rows, np.int64)


def grain_peer(root: Path, workers: int) -> Batches:
    """MapDataset over a memory map, with no reading threads, as Grain advises for data in RAM."""
    import grain

    def batches() -> Iterator[Any]:
        rows = grain.MapDataset.source(Rows(root)).shuffle(seed=SEED).repeat()
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        dataset = rows.batch(MICRO_BATCH, batch_fn=widen).to_iter_dataset(options)
        if workers:
            dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers))
        yield from (batch[:, :-1] for batch in dataset)

    return batches


def streaming_peer(root: Path, workers: int) -> Batches:
    """StreamingDataset on a local copy in 64 MiB shards, with no compression and no hashes."""
    from streaming import MDSWriter, StreamingDataset

    def convert(folder: Path) -> None:
        rows = Rows(root)
        with MDSWriter(out=str(folder), columns={"tokens": "bytes"}) as writer:
            for i in range(len(rows)):
                writer.write({"tokens": rows[i].tobytes()})

    def collate(samples: list[dict[str, bytes]]) -> Any:
        return widen([np.frombuffer(sample["tokens"], np.uint16) for sample in samples])

    copy = str(made_once(root / "mds", convert))

    def batches() -> Iterator[Any]:
        # At the default `predownload` the reader would wait for threads that poll.
        dataset = StreamingDataset(
            local=copy, batch_size=MICRO_BATCH, shuffle=True, shuffle_seed=SEED, predownload=4096
        )
        loader = DataLoader(
            dataset, MICRO_BATCH, num_workers=workers, collate_fn=collate, drop_last=True
        )
        while True:
            yield from (batch[:, :-1] for batch in loader)

    return batches


def ours(root: Path, workers: int, **settings: Any) -> Batches:
    """Our package's tensors. It has threads in place of workers, and takes its default number."""
    from pretrain_loader.torch import Loader

    work = {"data_path": root / "tokens", "seq_length": SEQ_LEN, "micro_batch_size": MICRO_BATCH}

    def batches() -> Iterator[Any]:
        yield from (batch.tokens.numpy() for batch in Loader(**work, **settings, epochs=10**6))

    def as_megatron() -> Iterator[Any]:
        # Megatron's order depends on the run's length, so this repeats one epoch, as its peer does.
        epoch = Loader(**work, **settings)
        start = epoch.state_dict()
        while True:
            yield from (batch.megatron()["tokens"].numpy() for batch in epoch)
            epoch.load_state_dict(start)

    return as_megatron if settings.get("order") == "megatron" else batches


@dataclass
class Peer:
    # Does the imports, and any conversion of the data.
    prepare: Callable[[Path, int], Batches]
    package: str
    files: tuple[str, ...] = ("tokens.*",)


PEERS = {
    "torch": Peer(torch_peer, "torch"),
    "numpy": Peer(numpy_peer, "numpy"),
    "megatron": Peer(megatron_peer, "megatron-core", ("tokens.*", "megatron-cache/*")),
    "litdata": Peer(litdata_peer, "litdata", ("litdata/*",)),
    "grain": Peer(grain_peer, "grain"),
    "streaming": Peer(streaming_peer, "mosaicml-streaming", ("mds/*",)),
    "ours": Peer(ours, "pretrain_loader"),
    "ours-views": Peer(partial(ours, views=True), "pretrain_loader"),
    "ours-megatron": Peer(partial(ours, order="megatron"), "pretrain_loader"),
}


def cpu_seconds() -> float:
    """CPU time of this process and of its workers, living or finished."""
    living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))
    return float(time.process_time() + sum(os.times()[2:4]) + living)


def measure(batches: Batches, seconds: float) -> dict[str, float]:
    process = psutil.Process()
    read_before, start = process.io_counters().read_bytes, time.perf_counter()
    stream = batches()
    first = next(stream)
    first_batch_s = time.perf_counter() - start
    if first.shape != (MICRO_BATCH, SEQ_LEN) or first.dtype != np.int64:
        raise SystemExit(f"a batch is {first.shape} of {first.dtype}, which is not the work")

    rates, total, cpu_before, began = [], 0, cpu_seconds(), time.perf_counter()
    for _ in range(WINDOWS):
        tokens, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds / WINDOWS or not tokens:
            batch = next(stream)
            batch.sum()
            tokens += batch.size
        rates.append(tokens / elapsed)
        total += tokens
    elapsed = time.perf_counter() - began
    cpu_s, memory = cpu_seconds() - cpu_before, process.memory_info()
    return {
        "tokens": total,
        "tokens_per_s": total / elapsed,
        "best_tokens_per_s": max(rates),
        "tokens_per_cpu_s": total / cpu_s,
        "first_batch_s": first_batch_s,
        "private_bytes": memory.rss - memory.shared,
        "disk_read_bytes": process.io_counters().read_bytes - read_before,
    }


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, prog="peers.py")
    make = commands.add_parser("make-data")
    make.add_argument("dir", type=Path)
    make.add_argument("--gib", type=float, default=1.0)
    run = commands.add_parser("run")
    run.add_argument("dir", type=Path)
    run.add_argument("--peer", choices=PEERS, required=True)
    run.add_argument("--seconds", type=float, default=5.0)
    run.add_argument("--workers", type=int, default=0)
    run.add_argument("--no-warming", action="store_true")
    options = parser.parse_args()

    warnings.simplefilter("ignore")  # Megatron warns of every GPU library that is absent.
    torch.set_num_threads(1)
    root = options.dir.resolve()
    if options.command == "make-data":
        make_data(root, options.gib)
        return
    if not (root / "tokens.idx").exists():
        raise SystemExit(f"{root} holds no tokens.idx; write it with `peers.py make-data`")
    peer = PEERS[options.peer]
    batches = peer.prepare(root, options.workers)
    if not options.no_warming:
        for path in (path for pattern in peer.files for path in root.glob(pattern)):
            read_through(path)
    figures = measure(batches, options.seconds)
    print(json.dumps({"versions": {peer.package: version(peer.package)}, **figures}))


if __name__ == "__main__":
    main()
