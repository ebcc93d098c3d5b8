#!/usr/bin/env python3
"""Compare the binary with mosaicml-streaming and litdata, on one slow S3 server on loopback.

    benches/object_store_peers.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 3]

SCRATCH_DIR must have the peers' environments, which benches/run makes, and room for 8 GB. Each
loader reads the same 2 GiB in 32 shards of its own format, shuffled, and begins with an empty cache.
Every token is its shard's number, which shows where a step's rows came from.
"""

import argparse
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from measuring import MIB, SEQ_LEN, made_once, output_of, summary
from served import Store, served

SHARDS, ROWS_PER_SHARD, ROWS_PER_STEP = 32, 16384, 512
RESUMED_STEP = SHARDS * ROWS_PER_SHARD // ROWS_PER_STEP // 2
SECONDS = 10
MEGABYTES_PER_CONNECTION = 90
ENVIRONMENTS = {"streaming": "streaming-env", "litdata": "peers-env"}


def write_ours(folder: Path) -> None:
    for shard in range(SHARDS):
        np.save(folder / f"{shard}.npy", np.full(ROWS_PER_SHARD * SEQ_LEN, shard, np.uint16))


def write_streaming(folder: Path) -> None:
    from streaming import MDSWriter

    # Each row has an offset and a size too, and the header is shorter than a row.
    size = ROWS_PER_SHARD * (2 * (SEQ_LEN + 1) + 8) + 1024
    with MDSWriter(out=str(folder), columns={"tokens": "bytes"}, size_limit=size) as writer:
        for shard in range(SHARDS):
            row = {"tokens": np.full(SEQ_LEN + 1, shard, np.uint16).tobytes()}
            for _ in range(ROWS_PER_SHARD):
                writer.write(row)


def write_litdata(folder: Path) -> None:
    from litdata import TokensLoader
    from litdata.streaming.cache import Cache

    tokens = (SEQ_LEN + 1) * ROWS_PER_SHARD
    cache = Cache(str(folder), chunk_size=tokens, item_loader=TokensLoader())
    for piece in range(SHARDS * 64):
        cache[piece] = np.full(tokens // 64, piece // 64, np.uint16)
    cache.done()
    cache.merge()


def streaming_steps(cache: str, first_step: int) -> Iterator[Any]:
    from streaming import StreamingDataset

    dataset = StreamingDataset(
        remote="s3://bucket/streaming", local=cache, batch_size=ROWS_PER_STEP, shuffle=True
    )
    if first_step:
        dataset.load_state_dict(dataset.state_dict(first_step * ROWS_PER_STEP, True))
    rows = (np.frombuffer(row["tokens"], np.uint16) for _ in itertools.count() for row in dataset)
    while True:
        yield np.array(list(itertools.islice(rows, ROWS_PER_STEP)), np.int64)


def litdata_steps(cache: str, first_step: int) -> Iterator[Any]:
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import downloader

    # Its fast client has no public switch for an endpoint without TLS.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    loader = TokensLoader(SEQ_LEN + 1)
    dataset = StreamingDataset("s3://bucket/litdata", cache, item_loader=loader, shuffle=True)
    steps = StreamingDataLoader(dataset, batch_size=ROWS_PER_STEP)
    if first_step:
        state = steps.state_dict()
        for part in state, state["dataset"]:
            part.update(num_samples_yielded=first_step * ROWS_PER_STEP, current_epoch=1)
        steps.load_state_dict(state)
    while True:
        yield from (step.numpy().astype(np.int64) for step in steps)


def be_a_peer(name: str, cache: str, first_step: int, seconds: float) -> None:
    """Runs in the peer's environment, and prints its figures. Imports are not timed."""
    __import__(name)
    steps = {"streaming": streaming_steps, "litdata": litdata_steps}[name](cache, first_step)
    began = time.perf_counter()
    shards = [len(set(next(steps)[:, 0]))]
    first = time.perf_counter()
    while time.perf_counter() < first + seconds:
        shards.append(len(set(next(steps)[:, 0])))
    tokens = (len(shards) - 1) * ROWS_PER_STEP * SEQ_LEN
    figures = {
        "first_batch_s": first - began,
        "tokens": tokens,
        "tokens_per_s": tokens / (time.perf_counter() - first),
        "shards": statistics.mean(shards),
    }
    print(json.dumps(figures), flush=True)
    # Its threads would go on downloading.
    os._exit(0)


def run_once(name: str, options: Any, store: Store, first_step: int, seconds: float) -> Any:
    with tempfile.TemporaryDirectory(dir=options.scratch) as cache:
        if name == "ours":
            plan = [
                *("--json", "--data-path", "s3://bucket/ours", "--cache-dir", cache),
                *("--global-batch-size", ROWS_PER_STEP, "--micro-batch-size", ROWS_PER_STEP),
            ]
            limits = "--start-step", first_step, "--seconds", seconds
            figures = json.loads(output_of(options.binary, "bench", *plan, *limits))
            figures["fetched"] = store.counts()["bytes"]
            step = json.loads(output_of(options.binary, "show", *plan, "--step", first_step))
            figures["shards"] = len({row[0] for row in step["tokens"]})
            store.counts()
        else:
            printed = in_environment(name, options, "--run", name, cache, first_step, seconds)
            figures = json.loads(printed.splitlines()[-1])
            figures["fetched"] = store.counts()["bytes"]
        figures["disk"] = sum(file.stat().st_blocks * 512 for file in Path(cache).rglob("*"))
        return figures


def in_environment(name: str, options: Any, *flags: object) -> str:
    python = options.scratch / ENVIRONMENTS[name] / "bin/python"
    return output_of(python, __file__, options.scratch, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=os.path.abspath, default="pretrain_loader")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    bucket = options.scratch / "peers-bucket"
    if options.write:
        write = {"streaming": write_streaming, "litdata": write_litdata}[options.write]
        made_once(bucket / options.write, write)
        return
    if options.run:
        name, cache, first_step, seconds = options.run
        be_a_peer(name, cache, int(first_step), float(seconds))

    made_once(bucket / "ours", write_ours)
    for name in ENVIRONMENTS:
        in_environment(name, options, "--write", name)
    with served(bucket, "--mbps-per-connection", MEGABYTES_PER_CONNECTION) as store:
        for name in "ours", *ENVIRONMENTS:
            rounds = range(options.rounds)
            runs = [run_once(name, options, store, 0, SECONDS) for _ in rounds]
            resumes = [run_once(name, options, store, RESUMED_STEP, 0.001) for _ in rounds]
            print(name)
            for what, values in {
                "first step, s": [run["first_batch_s"] for run in runs],
                "first step of a resume, s": [run["first_batch_s"] for run in resumes],
                "MiB fetched by then": [run["fetched"] / MIB for run in resumes],
                "million tokens a second": [run["tokens_per_s"] / 1e6 for run in runs],
                "bytes fetched a useful byte": [run["fetched"] / run["tokens"] / 2 for run in runs],
                "MiB of disk": [run["disk"] / MIB for run in runs],
                "shards in a step": [run["shards"] for run in runs],
            }.items():
                print(f"  {what}: {summary(values)}", flush=True)


if __name__ == "__main__":
    main()
