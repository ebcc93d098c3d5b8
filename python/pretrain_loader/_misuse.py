"""Noticing the ways of using a loader that would repeat or lose data in silence.

None of these hosts tells a loader that it is there, so they are found in the call stack or among
the modules that the program has imported. Each check is made once a loop, not once a batch.
"""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

from ._errors import SettingsError

NEEDS_NO_WORKERS = (
    "each worker of a DataLoader would give the same batches, and none would keep the place. The "
    "loader has threads of its own, so loop over it directly"
)


def refuse_workers(world_size: object) -> None:
    """Lets a program be that has made each worker a rank of its own."""
    data: Any = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if worker is None or worker.num_workers == 1:
        return
    workers_in_job = worker.num_workers * int(os.environ.get("WORLD_SIZE", "1"))
    if not isinstance(world_size, int) or world_size % workers_in_job != 0:
        raise SettingsError(f"this is one of {worker.num_workers} workers: {NEEDS_NO_WORKERS}")


def refuse_second_sharding(world_size: int, advice: str) -> None:
    """Accelerate shares out among the processes whatever a prepared `DataLoader` gives."""
    if world_size == 1 or "accelerate.data_loader" not in sys.modules:
        return
    for caller in _callers("accelerate.data_loader"):
        name = type(caller).__name__
        if name in ("BatchSamplerShard", "DataLoaderDispatcher", "IterableDatasetShard"):
            raise SettingsError(
                f"this is already one rank's share of the data, and Accelerate's {name} would "
                f"share it out a second time; {advice}"
            )


def warn_if_lightning_resumes() -> None:
    if any(True for _ in _callers("lightning.pytorch.loops", "pytorch_lightning.loops")):
        warnings.warn(
            "Lightning takes the loader's length for an epoch's, but it shrinks on a resume, so "
            "this run may end early; use pretrain_loader.lightning.DataModule",
            stacklevel=3,
        )


def warn_if_megatron_broadcasts() -> None:
    """For a batch whose rows have been joined into one."""
    state: Any = sys.modules.get("megatron.core.parallel_state")
    if state and state.is_initialized() and state.get_tensor_model_parallel_world_size() > 1:
        warnings.warn(
            "under tensor parallelism Megatron's other ranks expect the rows unjoined, and would "
            'get other cu_seqlens; give packed="rows", or use pretrain_loader.megatron',
            stacklevel=3,
        )


def _callers(*packages: str) -> Iterator[object]:
    """The objects of these packages whose methods are running."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame.f_locals.get("self")
