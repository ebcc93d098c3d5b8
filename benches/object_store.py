#!/usr/bin/env python3
"""Measure training from an S3 server on loopback that adds 30 ms to every request.

    benches/object_store.py SCRATCH_DIR [--binary ./pretrain_loader] [--rounds 3]

It needs NumPy and room for 2 GB. The large shards are sparse files.
"""

import argparse
import asyncio
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corpus import write_corpus
from measuring import MIB, SEQ_LEN, made_once, output_of, summary
from served import Store, served

ROWS_PER_STEP = 64
ROW_BYTES = 2 * (SEQ_LEN + 1)
SHARD_BYTES = 250 * 10**9
MAX_REQUESTS = 256
PACED_SECONDS = 20
TERABYTE = ("--data-path", "s3://bucket/terabyte", "--dtype", "uint16")
DOCUMENTS = ("--data-path", "s3://bucket/documents", "--packing", "shuffled-documents")

Figures = dict[str, float]


def write_bucket(bucket: Path) -> None:
    for name in "terabyte", "thousand", "documents":
        (bucket / name).mkdir()
    for shard in range(4):
        with (bucket / f"terabyte/{shard}.bin").open("wb") as file:
            file.truncate(SHARD_BYTES)
        write_corpus(bucket / f"documents/{shard}", 10**7, shard, sparse=True)
    for shard in range(1000):
        write_corpus(bucket / f"thousand/{shard}", 10**4, shard, sparse=True)


async def bare_loop(port: int, seconds: float) -> float:
    """Rows a second, when each connection asks for one random row after another."""

    async def ask_until(end: float) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        rows = 0
        while time.monotonic() < end:
            shard, start = random.randrange(4), random.randrange(SHARD_BYTES - ROW_BYTES)
            writer.write(
                f"GET /bucket/terabyte/{shard}.bin HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                f"Range: bytes={start}-{start + ROW_BYTES - 1}\r\n\r\n".encode()
            )
            await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(ROW_BYTES)
            rows += 1
        writer.close()
        return rows

    began = time.monotonic()
    rows = await asyncio.gather(*(ask_until(began + seconds) for _ in range(MAX_REQUESTS)))
    return sum(rows) / (time.monotonic() - began)


class Cases:
    def __init__(self, binary: Path) -> None:
        self.binary = binary

    def report(self, command: str, *flags: object) -> Any:
        step = "--global-batch-size", ROWS_PER_STEP
        return json.loads(output_of(self.binary, command, "--json", *step, *flags))

    def start(self, store: Store, step: int, *data: object) -> Figures:
        # `run` would stop asking for rows at its last step.
        report = self.report("bench", *data, "--start-step", step, "--seconds", 0.001)
        return {"s": report["first_batch_s"], "MiB fetched": store.counts()["bytes"] / MIB}

    def paced(self, store: Store, rows_per_s: int, *data: object) -> Figures:
        pace = "--step-time-ms", 1000 * ROWS_PER_STEP / rows_per_s
        report = self.report("bench", *data, *pace, "--seconds", PACED_SECONDS)
        counts, rows = store.counts(), report["tokens"] / SEQ_LEN
        waited = report["ranks"][0]["wait_s"] - report["ranks"][0]["first_step_wait_s"]
        return {
            "% waiting": 100 * waited / PACED_SECONDS,
            "requests a row": counts["requests"] / rows,
            "bytes a useful byte": counts["bytes"] / (rows * ROW_BYTES),
        }

    def flat_out(self, store: Store) -> Figures:
        bare = asyncio.run(bare_loop(store.port, 8))
        ours = self.report("bench", *TERABYTE, "--seconds", 8)["tokens_per_s"] / SEQ_LEN
        return {"rows/s": ours, "of a bare loop": ours / bare}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("pretrain_loader"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose names have this")
    options = parser.parse_args()
    bucket = made_once(options.scratch / "bucket", write_bucket)
    cases = Cases(options.binary.resolve())

    def measure(name: str, case: Callable[[Store], Figures], *faults: object) -> None:
        if options.only not in name:
            return
        rounds = []
        for seed in range(options.rounds):
            with served(bucket, "--seed", seed, *faults) as store:
                rounds.append(case(store))
        figures = [f"{summary([each[unit] for each in rounds])} {unit}" for unit in rounds[0]]
        print(f"{name}: {'; '.join(figures)}", flush=True)

    def windows(store: Store) -> Figures:
        return cases.paced(store, 1000, *TERABYTE)

    def documents(store: Store) -> Figures:
        return cases.paced(store, 200, *DOCUMENTS, "--reset-position-ids")

    faults = "--fail-rate", 0.05, "--stall-rate", 0.001
    thousand = "--data-path", "s3://bucket/thousand"
    measure("start of 1 TB at step 0", lambda store: cases.start(store, 0, *TERABYTE))
    measure("start of 1 TB at step 10^6", lambda store: cases.start(store, 10**6, *TERABYTE))
    measure("start of 1,000 shards", lambda store: cases.start(store, 0, *thousand))
    measure("windows at 1,000 rows/s", windows)
    measure("documents at 200 rows/s", documents)
    measure("flat out", cases.flat_out)
    measure("windows with faults", windows, *faults)
    measure("documents with faults", documents, *faults)


if __name__ == "__main__":
    main()
