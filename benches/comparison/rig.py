"""Launches one contender, with the page cache in a known state, and gives its figures."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import measuring
from measuring import MIB, MICRO_BATCH, SEQ_LEN, made_once, output_of, read_through

from .results import Run

BENCHES = Path(__file__).parent.parent
TOKEN_BYTES = 2
WORK = ["--seq-length", SEQ_LEN, "--micro-batch-size", MICRO_BATCH]

Contender = Callable[[], Run]


def figures_of(*command: object) -> dict[str, Any]:
    """The JSON objects that the command prints, as one."""
    lines = [line for line in output_of(*command).splitlines() if line.startswith("{")]
    return {key: value for line in lines for key, value in json.loads(line).items()}


def numbers_in(figures: dict[str, Any]) -> Run:
    return {key: value for key, value in figures.items() if isinstance(value, int | float)}


@dataclass
class Rig:
    scratch: Path
    binary: Path
    python: Path
    streaming_python: Path
    mpirun: str
    seconds: float
    # Of whatever has been launched.
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def data(self) -> Path:
        return self.scratch / "data/tokens.bin"

    @property
    def pair(self) -> list[Path]:
        return [self.data, self.data.with_suffix(".idx")]

    def corpus(self, name: str, write: Callable[[Path, Path], None]) -> Path:
        size = self.data.stat().st_size
        return made_once(self.scratch / f"{name}-of-{size}", partial(write, self.data))

    def compiled(self, name: str, *flags: str) -> Path:
        self.versions["cc"] = output_of("cc", "-dumpfullversion", "-dumpversion").strip()
        output_of("cc", "-O3", *flags, "-o", self.scratch / name, BENCHES / f"{name}.c")
        return self.scratch / name

    def loader(
        self,
        command: str,
        *flags: object,
        data: Sequence[object] = (),
        under: Sequence[object] = (),
    ) -> dict[str, Any]:
        """Our binary. A flag overrides those before it."""
        if "pretrain_loader" not in self.versions:
            self.versions["pretrain_loader"] = output_of(self.binary, "--version").split()[1]
        paths = data or [self.data.with_suffix("")]
        words = [self.binary, command, "--json", "--data-path", *paths, *WORK, *flags]
        return figures_of(*under, *words)

    def bench(
        self, *flags: object, data: Sequence[object] = (), under: Sequence[object] = ()
    ) -> Run:
        figures = self.loader("bench", "--seconds", self.seconds, *flags, data=data, under=under)
        first = figures["ranks"][0]
        seconds = first["tokens"] / first["tokens_per_s"]
        return numbers_in(figures) | {
            "threads": first["threads"],
            "waiting_share": first["wait_s"] / seconds,
            "cpu_share": first["cpu_s"] / seconds,
        }

    def peer(self, name: str, *flags: object, under: Sequence[object] = ()) -> Run:
        python = self.streaming_python if name == "streaming" else self.python
        words = [python, BENCHES / "peers.py", "run", self.data.parent, "--peer", name]
        figures = figures_of(*under, *words, "--seconds", self.seconds, *flags)
        self.versions |= figures["versions"]
        return numbers_in(figures)

    def gather_limit(self) -> Contender:
        program = self.compiled("gather_limit", "-march=native")
        return partial(figures_of, program, self.data, SEQ_LEN, MICRO_BATCH, 8, self.seconds)


def warm(contender: Contender, files: Sequence[Path]) -> Contender:
    """Reads `files` before each run. A run that then reads from the disk is taken again."""

    def run() -> Run:
        for _ in range(3):
            for path in files:
                read_through(path)
            figures = contender()
            if figures["disk_read_bytes"] <= 16 * MIB:
                return figures
        raise SystemExit(
            f"a warm run read {figures['disk_read_bytes'] / MIB:.0f} MiB from the disk, on its "
            "third try; free enough memory for the page cache to hold the data"
        )

    return run


def make_cold(files: Sequence[Path]) -> None:
    measuring.evict(*files)
    if (share := measuring.cached_share(*files)) > 0.01:
        raise SystemExit(
            f"{share:.0%} of the data in {files[0].parent} is still cached after eviction; put "
            "SCRATCH_DIR on a disk, and end whatever else has the files open"
        )


def cold(contender: Contender, files: Sequence[Path]) -> Contender:
    """Evicts `files` before each run, and checks that the run read from the disk."""

    def run() -> Run:
        make_cold(files)
        figures = contender()
        if figures["disk_read_bytes"] == 0:
            raise SystemExit(f"a cold run read nothing from a disk; is {files[0].parent} on one?")
        return figures

    return run
