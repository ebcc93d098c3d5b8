"""The figures as a Markdown page."""

import statistics
import textwrap
from collections.abc import Callable, Iterable

from measuring import MIB, MICRO_BATCH, SEQ_LEN, WINDOWS, summary

from . import names
from .results import Results, Run, Section
from .targets import TARGETS, Target, best_per_rank, read_per_useful_byte

METHOD = f"""`benches/run` writes this page from [the raw figures](comparison.json). Every contender
reads the same `uint16` tokens as shuffled rows of {SEQ_LEN:,}, {MICRO_BATCH} to a micro-batch, and
widens them to int64 for a consumer that sums each batch. Each run is a process of its own, timed in
{WINDOWS} equal windows. Python peers have no worker processes. The contenders of a section take
turns within each round. A ratio is of two runs of one round, best window against best window unless
it says otherwise. A figure is the median over the rounds, with the least and the most in brackets,
and a target holds if the median meets it."""

HEADINGS = {
    "warm": ("Warm cache", "A warm run that reads over 16 MiB from the disk is taken again."),
    "dtypes": ("Output types", "`stored` is `uint16` here."),
    "mixture": ("A mixture", "The files hold the same tokens, and the weights are equal."),
    "peers": (
        "Peers",
        (
            "`pretrain_loader` is the binary here. Megatron-Core shuffles documents and builds four "
            "arrays. litdata and mosaicml-streaming read copies in their own formats."
        ),
    ),
    "python": ("From Python", "Our package goes through the same harness as the peers."),
    "ranks": (
        "Ranks on one machine",
        (
            "Rates are per rank. Each rank is bound to one core while there are enough; beyond that, "
            "the ranks share the cores."
        ),
    ),
    "scaling": (
        "Start-up",
        (
            "The cache is warm, and a time is the best of three launches. The larger corpus has "
            "ten times both the tokens and the documents; the longer run resumes ten times as far."
        ),
    ),
    "cold": (
        "Cold cache",
        (
            "The files are evicted before each run. Runs at full speed last 0.3 s at most, since the "
            "cache fills as they go. A row lies in two pages, so about 2 bytes read per useful byte "
            "is the floor."
        ),
    ),
    "disk": (
        "Against the disk",
        (
            "The same cold run, of which a row counts as a read. `fio` reads 8 KiB at random with no "
            "page cache, for as long, at the best of 12 settings of its engine and queue."
        ),
    ),
    "limited": (
        "A corpus larger than the memory allowed",
        (
            "Each run starts cold and lasts three times as long as others, in a cgroup that allows "
            "its private memory and a quarter of the data."
        ),
    ),
}

# These wait on purpose, so their rates say nothing.
PACED = (names.QUEUE_FULL, names.COMPUTING)

# A heading, the figure of a run, and its decimals.
Column = tuple[str, Callable[[Run], float], int]
RATES: list[Column] = [
    ("M tokens/s, best window", lambda run: best_per_rank(run) / 1e6, 0),
    ("M tokens/s, whole run", lambda run: run["tokens_per_s"] / run.get("world_size", 1) / 1e6, 0),
    ("M tokens per CPU-second", lambda run: run["tokens_per_cpu_s"] / 1e6, 0),
]
READS: list[Column] = [
    ("bytes read per useful byte", read_per_useful_byte, 2),
    ("MiB read", lambda run: run["disk_read_bytes"] / MIB, 0),
]
DISK: list[Column] = [
    ("thousand reads a second", lambda run: run["reads_per_s"] / 1e3, 0),
    ("µs of CPU a read", lambda run: 1e6 * run["cpu_s_per_read"], 1),
]
START_UP: list[Column] = [
    ("first batch, ms", lambda run: 1e3 * run["first_batch_s"], 1),
    ("private MiB", lambda run: run["private_bytes"] / MIB, 1),
]


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def spread(values: list[float], digits: int) -> str:
    """With more decimals for a small figure, so that it keeps two digits."""
    median = statistics.median(values)
    return summary(values, max(digits, 2 if median < 1 else 1 if median < 20 else 0))


def target_row(target: Target, results: Results) -> list[str]:
    least, most = target.at_least, target.at_most
    bound = f"≥ {least:g}" if least else f"≤ {most:g}" if most else ""
    section = results.get(target.section)
    if section is None or section.not_measured:
        return [target.case, "not measured", target.unit, bound, ""]
    rounds = zip(*section.runs.values(), strict=True)
    values = [target.figure(dict(zip(section.runs, runs, strict=True))) for runs in rounds]
    median = statistics.median(values)
    holds = median >= least if least else median <= most if most else None
    verdict = {True: "yes", False: "**no**", None: ""}[holds]
    return [target.case, summary(values, 2 if median < 20 else 1), target.unit, bound, verdict]


def tables_of(name: str, section: Section) -> list[str]:
    timed = [it for it, runs in section.runs.items() if "tokens" in runs[0] and it not in PACED]
    started = [it for it, runs in section.runs.items() if "first_batch_s" in runs[0]]
    # Ranks that share cores start their windows at different times, so the best sum is too high.
    rates = {"ranks": RATES[1:], "cold": RATES + READS, "limited": RATES + READS}.get(name, RATES)
    kinds = [
        (timed, rates),
        ([it for it in started if "tokens" not in section.runs[it][0]], START_UP),
        ([it for it, runs in section.runs.items() if "reads_per_s" in runs[0]], DISK),
    ]

    def row(contender: str, columns: list[Column]) -> list[str]:
        runs = section.runs[contender]
        return [contender, *(spread([*map(of, runs)], digits) for _, of, digits in columns)]

    return [
        table(["", *(column[0] for column in columns)], (row(it, columns) for it in contenders))
        for contenders, columns in kinds
        if contenders
    ]


def conditions(results: Results) -> list[str]:
    """A paragraph for each set of conditions: several only if partial runs differed."""
    alike: dict[str, list[str]] = {}
    for name, it in results.items():
        text = (
            f"on {it.date}, on {it.machine}: {it.data_bytes / MIB:,.0f} MiB of tokens, "
            f"{it.rounds} rounds, {it.seconds:g} s a run."
        )
        alike.setdefault(text, []).append(name)
    versions = sorted({pair for section in results.values() for pair in section.versions.items()})
    lines = [
        f"Measured ({', '.join(sections)}) {text}" if len(alike) > 1 else f"Measured {text}"
        for text, sections in alike.items()
    ]
    lines.append(f"Versions: {', '.join(' '.join(pair) for pair in versions)}.")
    return [paragraph(line) for line in lines]


def page(results: Results) -> str:
    header = ["case", "measured", "unit", "target", "holds"]
    parts = ["# The comparison", paragraph(METHOD), *conditions(results)]
    parts += ["![Tokens per second of each contender](comparison.svg)", "## Targets"]
    parts.append(table(header, (target_row(target, results) for target in TARGETS)))
    for name, section in results.items():
        heading, note = HEADINGS[name]
        note = f"Not measured: {section.not_measured}." if section.not_measured else note
        parts += [f"## {heading}", paragraph(note), *tables_of(name, section)]
    return "\n\n".join(parts) + "\n"
