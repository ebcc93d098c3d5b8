"""What the disk itself can give: direct reads of 8 KiB at random, the two pages of a row."""

import itertools
import json
import shutil
import statistics
from functools import partial

from measuring import output_of

from .cgroup import NotPermitted
from .results import Run
from .rig import Contender, Rig

ENGINES = ("libaio", "io_uring")
DEPTHS = (32, 128, 512)
SUBMITTED_AT_ONCE = (1, 16)


def run(rig: Rig, seconds: float, engine: str, depth: int, at_once: int) -> Run:
    # A colon would separate two files.
    name = str(rig.data).replace(":", "\\:")
    job = ["--name=rows", f"--filename={name}", "--readonly", "--rw=randread", "--bs=8k"]
    queue = [f"--ioengine={engine}", f"--iodepth={depth}", f"--iodepth_batch_submit={at_once}"]
    span = ["--time_based", f"--runtime={round(1e3 * seconds)}ms"]
    printed = output_of("fio", *job, "--direct=1", *queue, *span, "--output-format=json")
    found = json.loads(printed)["jobs"][0]
    reads_per_s, cores = found["read"]["iops"], (found["usr_cpu"] + found["sys_cpu"]) / 100
    return {"reads_per_s": reads_per_s, "cpu_s_per_read": cores / reads_per_s}


def at_its_best(rig: Rig, seconds: float) -> Contender:
    """Chosen before the rounds, since the best of each round would also be the luckiest."""
    if shutil.which("fio") is None:
        raise NotPermitted("`fio` is not installed")

    def rate(setting: tuple[str, int, int]) -> float:
        try:
            return statistics.median(run(rig, seconds, *setting)["reads_per_s"] for _ in range(3))
        except SystemExit:
            # Containers often forbid io_uring. If no engine works, the rounds say why.
            return 0

    engine, depth, at_once = max(itertools.product(ENGINES, DEPTHS, SUBMITTED_AT_ONCE), key=rate)
    version = output_of("fio", "--version").strip().removeprefix("fio-")
    rig.versions["fio"] = f"{version} (`{engine}`, depth {depth}, {at_once} submitted at once)"
    return partial(run, rig, seconds, engine, depth, at_once)
