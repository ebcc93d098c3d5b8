"""The speed that the project holds itself to, and how each figure follows from the runs."""

from collections.abc import Callable
from dataclasses import dataclass

from . import names
from .results import Run
from .rig import TOKEN_BYTES


@dataclass
class Target:
    case: str
    section: str
    # Gives the figure from the runs of one round, by contender.
    figure: Callable[[dict[str, Run]], float]
    unit: str
    # With neither bound, the figure is only reported.
    at_least: float | None = None
    at_most: float | None = None


def best_per_rank(run: Run) -> float:
    return run["best_tokens_per_s"] / run.get("world_size", 1)


def read_per_useful_byte(run: Run) -> float:
    return run["disk_read_bytes"] / (TOKEN_BYTES * run["tokens"])


def speed(case: str, section: str, ours: str, theirs: str, least: float | None = None) -> Target:
    def ratio(runs: dict[str, Run]) -> float:
        return best_per_rank(runs[ours]) / best_per_rank(runs[theirs])

    return Target(case, section, ratio, f"× {theirs}", at_least=least)


def share(case: str, section: str, theirs: str, key: str, least: float) -> Target:
    def ratio(runs: dict[str, Run]) -> float:
        return runs[names.DEFAULTS][key] / runs[theirs][key]

    return Target(case, section, ratio, f"× {theirs}", at_least=least)


def from_disk(case: str, section: str) -> list[Target]:
    ours, torch = names.DEFAULTS, names.TORCH
    return [
        speed(case, section, ours, torch, 40),
        # A cold run's best window is also its luckiest, so the whole run is held to the same.
        Target(
            f"{case}, whole run",
            section,
            lambda runs: runs[ours]["tokens_per_s"] / runs[torch]["tokens_per_s"],
            f"× {torch}",
            at_least=40,
        ),
        Target(
            case,
            section,
            lambda runs: read_per_useful_byte(runs[ours]),
            "bytes read per useful byte",
            at_most=2.1,
        ),
    ]


def growth(more: str, base: str) -> list[Target]:
    def of(key: str, unit: str) -> Target:
        return Target(
            more, "scaling", lambda runs: runs[more][key] / runs[base][key], unit, at_most=1.2
        )

    return [of("first_batch_s", "× the start-up time"), of("private_bytes", "× the private memory")]


def verify(section: str) -> Target:
    return Target(
        f"`verify` with checksums, {section}",
        section,
        lambda runs: runs[names.VERIFY]["reading_s"] / runs[names.VERIFY]["verify_s"],
        "× the speed of only reading",
    )


TARGETS = [
    speed("warm, one thread", "warm", names.ONE_THREAD, names.LIMIT, 1.2),
    speed("warm, one thread", "peers", names.ONE_THREAD, names.NUMPY),
    speed("warm, one thread", "peers", names.ONE_THREAD, names.TORCH),
    speed("warm, default threads", "warm", names.DEFAULTS, names.LIMIT, 1.5),
    share(
        "warm, default threads, tokens per CPU-second",
        "warm",
        names.ONE_THREAD,
        "tokens_per_cpu_s",
        0.9,
    ),
    speed("2 ranks, one core each, per rank", "ranks", names.ranks(2), names.ONE_THREAD, 0.9),
    speed("shuffled documents, positions and masks", "peers", names.DOCUMENTS, names.MEGATRON, 25),
    speed("`--order megatron`", "peers", names.MEGATRON_ORDER, names.MEGATRON, 25),
    speed("a mixture of 100 sources", "mixture", names.MIXTURE, names.ONE_SOURCE, 0.85),
    speed("a mixture of 100 sources", "mixture", names.MIXTURE, names.ONE_FILE, 0.85),
    *from_disk("cold cache", "cold"),
    share("cold cache, reads a second over the whole run", "disk", names.FIO, "reads_per_s", 1),
    *from_disk("a corpus 4× the memory allowed", "limited"),
    Target(
        "cold, computing for 5 ms a step of 16 rows",
        "cold",
        lambda runs: 100 * runs[names.COMPUTING]["waiting_share"],
        "% of the time waiting",
        at_most=1,
    ),
    Target(
        "steady state",
        "warm",
        lambda runs: runs[names.ALLOCATIONS]["allocations"] / runs[names.ALLOCATIONS]["batches"],
        "allocations a batch",
        at_most=0.01,
    ),
    Target(
        "a full queue",
        "warm",
        lambda runs: 100 * runs[names.QUEUE_FULL]["cpu_share"],
        "% of a core",
        at_most=1,
    ),
    *growth(names.MORE_TOKENS, names.BASE),
    *growth(names.MORE_DOCUMENTS, names.BASE_DOCUMENTS),
    *growth(names.MORE_STEPS, names.BASE),
    speed("Python, int64 tensors", "python", names.TENSORS, names.TORCH, 7),
    speed("Python, `views=True`", "python", names.VIEWS, names.NUMPY, 1.5),
    speed(
        "Python, Megatron's order and arrays", "python", names.MEGATRON_ARRAYS, names.MEGATRON, 30
    ),
    verify("warm"),
    verify("cold"),
]
