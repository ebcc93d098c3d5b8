"""Who takes turns with whom. Each section makes what it needs, and names its contenders."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from measuring import MICRO_BATCH, SEQ_LEN, output_of, read_through

from . import corpora, fio, machine, names
from .cgroup import memory_limit
from .results import Run
from .rig import Contender, Rig, cold, make_cold, warm

Contenders = dict[str, Contender]
ONE_THREAD = ["--threads", 0]
SHUFFLED_DOCUMENTS = ["--packing", "shuffled-documents"]
# Any longer, and much of a cold run would find its pages read already.
COLD_SECONDS = 0.3


def ours(rig: Rig, *flags: object) -> Contender:
    return warm(partial(rig.bench, *flags), rig.pair)


def peer(rig: Rig, name: str) -> Contender:
    # A peer warms its own files, after its imports.
    return warm(partial(rig.peer, name), [])


def verify(rig: Rig, prepare: Callable[[], object]) -> Run:
    checksums = rig.scratch / "checksums.json"
    prepare()
    reading_s = sum(read_through(path) for path in rig.pair)
    prepare()
    figures = rig.loader("verify", "--vocab-size", 65536, "--write-checksums", checksums)
    return {"verify_s": figures["seconds"], "reading_s": reading_s}


def allocations(rig: Rig, counter: Path) -> Run:
    """The difference of a long run and a short one leaves start-up out."""
    under = ["env", f"LD_PRELOAD={counter}"]
    short, long = (rig.bench("--seconds", seconds, under=under) for seconds in (0.1, 0.6))
    return {
        "allocations": max(0, long["allocations"] - short["allocations"]),
        "batches": (long["tokens"] - short["tokens"]) / (SEQ_LEN * MICRO_BATCH),
    }


def start_up(rig: Rig, data: Path, *flags: object, step: int = 10**5) -> Run:
    """The best of three launches, since one interruption outweighs a start of a millisecond."""
    flags = (*flags, "--start-step", step)
    # `bench` has no end, so the time is that of a `run`, whose length might matter.
    span = ["--train-iters", 2 * step, "--stop-step", step + 1]
    runs = [rig.loader("run", *flags, *span, data=[data]) for _ in range(3)]
    figures = rig.bench(*flags, "--seconds", 0.1, data=[data])
    return {
        "first_batch_s": min(run["first_batch_s"] for run in runs),
        "private_bytes": figures["private_bytes"],
        "disk_read_bytes": figures["disk_read_bytes"],
    }


def warm_section(rig: Rig) -> Contenders:
    counter = rig.compiled("count_allocations", "-shared", "-fPIC")
    return {
        names.LIMIT: warm(rig.gather_limit(), rig.pair),
        names.ONE_THREAD: ours(rig, *ONE_THREAD),
        names.DEFAULTS: ours(rig),
        names.IO_READ: ours(rig, "--io", "read"),
        names.OVER_BUDGET: ours(rig, "--map-budget-mib", max(16, rig.data.stat().st_size >> 21)),
        names.QUEUE_FULL: ours(rig, "--step-time-ms", 500, "--seconds", 2 * rig.seconds),
        names.ALLOCATIONS: partial(allocations, rig, counter),
        names.VERIFY: partial(verify, rig, lambda: [read_through(path) for path in rig.pair]),
    }


def dtypes_section(rig: Rig) -> Contenders:
    return {
        names.dtype(dtype): ours(rig, *ONE_THREAD, "--output-dtype", dtype)
        for dtype in ("int64", "int32", "stored")
    }


def mixture_section(rig: Rig) -> Contenders:
    folder = rig.corpus("sources", corpora.write_sources)
    weighted = [word for nth in range(corpora.SOURCES) for word in (1, folder / str(nth))]
    files = list(folder.iterdir())
    return {
        names.ONE_FILE: ours(rig),
        names.ONE_SOURCE: warm(partial(rig.bench, data=[folder]), files),
        names.MIXTURE: warm(partial(rig.bench, data=weighted), files),
    }


def peers_section(rig: Rig) -> Contenders:
    return {
        names.DEFAULTS: ours(rig),
        names.ONE_THREAD: ours(rig, *ONE_THREAD),
        names.LIMIT: warm(rig.gather_limit(), rig.pair),
        names.NUMPY: peer(rig, "numpy"),
        names.TORCH: peer(rig, "torch"),
        names.GRAIN: peer(rig, "grain"),
        names.LITDATA: peer(rig, "litdata"),
        names.STREAMING: peer(rig, "streaming"),
        names.DOCUMENTS: ours(rig, *SHUFFLED_DOCUMENTS, "--reset-position-ids", "--eod-mask-loss"),
        names.MEGATRON: peer(rig, "megatron"),
        names.MEGATRON_ORDER: ours(rig, "--order", "megatron"),
    }


def python_section(rig: Rig) -> Contenders:
    return {
        names.TENSORS: peer(rig, "ours"),
        names.TORCH: peer(rig, "torch"),
        names.VIEWS: peer(rig, "ours-views"),
        names.NUMPY: peer(rig, "numpy"),
        names.MEGATRON_ARRAYS: peer(rig, "ours-megatron"),
        names.MEGATRON: peer(rig, "megatron"),
    }


def ranks_section(rig: Rig) -> Contenders:
    launcher = [rig.mpirun]
    about = output_of(rig.mpirun, "--version")
    # Open MPI refuses root, and more ranks than cores, unless it is told not to.
    if "Open" in about:
        launcher += ["--oversubscribe", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
        rig.versions["Open MPI"] = about.splitlines()[0].split()[-1]
    contenders = {names.ONE_THREAD: ours(rig, *ONE_THREAD)}
    for ranks in (1, 2, 4, 8):
        binding = "core" if ranks <= machine.cores() else "none"
        under = [*launcher, "-n", ranks, "--bind-to", binding]
        contenders[names.ranks(ranks)] = warm(partial(rig.bench, under=under), rig.pair)
    return contenders


def scaling_section(rig: Rig) -> Contenders:
    scales = rig.corpus("scales", corpora.write_scales)
    shards = rig.corpus("shards", corpora.write_shards)

    def on(prefix: str, *flags: object, step: int = 10**5) -> Contender:
        files = list(scales.glob(f"{prefix}.*"))
        return warm(partial(start_up, rig, scales / prefix, *flags, step=step), files)

    return {
        names.BASE: on("tenth"),
        names.MORE_TOKENS: on("whole"),
        names.MORE_STEPS: on("tenth", step=10**6),
        # The default packing would never look at the documents.
        names.BASE_DOCUMENTS: on("tenth", *SHUFFLED_DOCUMENTS),
        names.MORE_DOCUMENTS: on("whole", *SHUFFLED_DOCUMENTS),
        names.SHARDS: warm(partial(start_up, rig, shards), list(shards.iterdir())),
    }


def cold_section(rig: Rig) -> Contenders:
    shards = rig.corpus("shards", corpora.write_shards)
    briefly = ["--seconds", min(COLD_SECONDS, rig.seconds)]
    computing = ["--step-time-ms", 5, "--global-batch-size", 16, "--seconds", 2 * rig.seconds]

    def first_batch() -> Run:
        figures = rig.bench("--seconds", 0.1, data=[shards])
        return {key: figures[key] for key in ("first_batch_s", "private_bytes", "disk_read_bytes")}

    return {
        names.DEFAULTS: cold(partial(rig.bench, *briefly), rig.pair),
        names.TORCH: cold(partial(rig.peer, "torch", "--no-warming", *briefly), rig.pair),
        names.ONE_THREAD: cold(partial(rig.bench, *briefly, *ONE_THREAD), rig.pair),
        names.IO_READ: cold(partial(rig.bench, *briefly, "--io", "read"), rig.pair),
        names.COMPUTING: cold(partial(rig.bench, *computing), rig.pair),
        names.SHARDS: cold(first_batch, list(shards.iterdir())),
        names.VERIFY: partial(verify, rig, partial(make_cold, rig.pair)),
    }


def disk_section(rig: Rig) -> Contenders:
    seconds = min(COLD_SECONDS, rig.seconds)

    def rows() -> Run:
        run = cold(partial(rig.bench, "--seconds", seconds), rig.pair)()
        return {
            "reads_per_s": run["tokens_per_s"] / SEQ_LEN,
            "cpu_s_per_read": SEQ_LEN / run["tokens_per_cpu_s"],
        }

    return {names.DEFAULTS: rows, names.FIO: fio.at_its_best(rig, seconds)}


def limited_section(rig: Rig) -> Contenders:
    room = rig.data.stat().st_size // 4
    # Before any work, to learn whether it is permitted.
    with memory_limit(room):
        pass

    def limited(launch: Callable[..., Run], *flags: object) -> Contender:
        # Each has the same room for data, beyond the private memory that it needs anyway.
        limit = room + int(launch(*flags, "--seconds", 0.1)["private_bytes"])

        def launch_for_long(under: Sequence[object]) -> Run:
            return launch(*flags, "--seconds", 3 * rig.seconds, under=under)

        def run() -> Run:
            with memory_limit(limit) as under:
                # Pages that were cached outside the cgroup would not count against it.
                figures = cold(partial(launch_for_long, under), rig.pair)()
            if figures["disk_read_bytes"] <= room:
                raise SystemExit("a limited run ended before its memory was full; raise --seconds")
            return figures | {"limit_bytes": limit}

        return run

    return {
        names.DEFAULTS: limited(rig.bench),
        names.TORCH: limited(rig.peer, "torch", "--no-warming"),
    }


# The cold ones come last, so that all else is saved if the machine takes them badly.
SECTIONS: dict[str, Callable[[Rig], Contenders]] = {
    "warm": warm_section,
    "dtypes": dtypes_section,
    "mixture": mixture_section,
    "peers": peers_section,
    "python": python_section,
    "ranks": ranks_section,
    "scaling": scaling_section,
    "cold": cold_section,
    "disk": disk_section,
    "limited": limited_section,
}
