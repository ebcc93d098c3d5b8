#!/usr/bin/env python3
"""Compare the loader with its peers and its targets, and write the figures, a table and a chart.
Then run the benchmarks that are scripts of their own, and print their figures.

`benches/run` installs what this needs, and then calls it. Run nothing else meanwhile.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

from comparison import chart, machine, results, table
from comparison.cgroup import NotPermitted
from comparison.reports import REPORTS, report
from comparison.results import Results, Section
from comparison.rig import BENCHES, Rig
from comparison.sections import SECTIONS
from measuring import output_of


def measure(name: str, rig: Rig, rounds: int) -> Section:
    rig = replace(rig, versions={})
    section = Section(
        machine=machine.describe(rig.scratch),
        date=time.strftime("%Y-%m-%d"),
        data_bytes=rig.data.stat().st_size,
        seconds=rig.seconds,
        rounds=rounds,
        versions=rig.versions,
    )
    try:
        contenders = SECTIONS[name](rig)
    except NotPermitted as reason:
        print(f"{name}: not measured: {reason}", file=sys.stderr)
        return replace(section, not_measured=str(reason))
    section.runs = {contender: [] for contender in contenders}
    for nth in range(rounds):
        # Every other round goes backwards, so that a drift favours nobody.
        for contender in list(contenders)[:: -1 if nth % 2 else 1]:
            run = contenders[contender]()
            section.runs[contender].append(run)
            best = run.get("best_tokens_per_s")
            rate = f": {best / 1e6:,.1f} M tokens/s" if best else ""
            print(f"{name}, round {nth + 1} of {rounds}, {contender}{rate}", file=sys.stderr)
    return section


def write(folder: Path, figures: Results) -> None:
    figures = {name: figures[name] for name in SECTIONS if name in figures}
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, render in (("json", results.to_json), ("md", table.page), ("svg", chart.svg)):
        draft = folder / f"comparison.{suffix}.draft"
        draft.write_text(render(figures), encoding="utf-8")
        draft.replace(draft.with_suffix(""))


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def parse_options() -> argparse.Namespace:
    root, python = BENCHES.resolve().parent, Path(sys.executable)
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scratch", type=Path, help="a folder on a disk, where data is kept for reuse")
    add(
        "--only",
        nargs="*",
        choices=[*SECTIONS, *REPORTS],
        default=[*SECTIONS, *REPORTS],
        metavar="SECTION",
        help=f"of {', '.join([*SECTIONS, *REPORTS])}; the others keep their figures",
    )
    add("--output", type=Path, default=root / "docs/figures", help="by default docs/figures")
    add("--binary", type=Path, default=root / "pretrain_loader", help="by default setup.sh's")
    add("--python", type=Path, default=python, help="has the peers and our package")
    add("--streaming-python", type=Path, help="has mosaicml-streaming; by default --python")
    add("--tokenizers-python", type=Path, help="has tokenizers 1.x; by default --python")
    add("--sample", type=Path, help="JSONL with a `text` to tokenize; by default the manual")
    add("--mpirun", default="mpirun", help="the launcher of the binary's MPI")
    add("--rounds", type=int, default=5, help="by default 5")
    add("--seconds", type=positive, default=1.5, help="of a run; by default 1.5")
    add("--gib", type=positive, default=1.0, help="of tokens, if SCRATCH has none; by default 1")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; give 1 or more")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not there; run ./setup.sh, or give --binary")
    return options


def main() -> None:
    options = parse_options()
    rig = Rig(
        scratch=options.scratch.resolve(),
        binary=options.binary.absolute(),
        python=options.python,
        streaming_python=options.streaming_python or options.python,
        mpirun=options.mpirun,
        seconds=options.seconds,
    )
    figures = results.load(options.output / "comparison.json")
    if not all(path.exists() for path in rig.pair):
        print(f"writing {options.gib:g} GiB of tokens", file=sys.stderr)
        make = [BENCHES / "peers.py", "make-data", rig.data.parent, "--gib", options.gib]
        output_of(rig.python, *make)
    write(options.output, figures)
    for name in filter(SECTIONS.__contains__, options.only):
        figures[name] = measure(name, rig, options.rounds)
        write(options.output, figures)
    print(f"the table is in {options.output / 'comparison.md'}")
    pythons = {"prepare": options.tokenizers_python}
    for name in filter(REPORTS.__contains__, options.only):
        report(name, rig, pythons.get(name) or rig.python, options.sample)


if __name__ == "__main__":
    main()
