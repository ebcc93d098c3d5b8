"""A `torch.distributed` group as the transport."""

from __future__ import annotations

import ctypes
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from ._errors import JobError, SettingsError
from ._group import Collective, Group


class TorchGroup(Group):
    def __init__(self, group: dist.ProcessGroup | None, timeout: float) -> None:
        """With no `group` it makes one over the whole world."""
        self._given = group
        super().__init__(dist.get_rank(group), dist.get_world_size(group), timeout)

    def _connect(self) -> None:
        self._group = _new_group(self.timeout) if self._given is None else self._given
        backends = dist.get_backend_config(self._group)
        if "cpu:" not in backends:
            raise SettingsError(
                f"group has the backend {backends}, but the loader needs one for the CPU; give "
                'torch.distributed.new_group(ranks, backend="gloo")'
            )

    def _all_reduce(self, values: NDArray[np.int64], op: Literal["sum", "max"]) -> Collective:
        how = dist.ReduceOp.SUM if op == "sum" else dist.ReduceOp.MAX
        work = dist.all_reduce(torch.from_numpy(values), how, self._group, async_op=True)
        return _collective(work, values)

    def _broadcast(self, root: int, data: NDArray[np.uint8]) -> Collective:
        source = dist.get_global_rank(self._group, root)
        work = dist.broadcast(torch.from_numpy(data), source, self._group, async_op=True)
        return _collective(work, data)

    def _all_gather(self, data: NDArray[np.uint8]) -> Collective:
        joined = np.empty((self.size, len(data)), np.uint8)
        parts = list(torch.from_numpy(joined))
        work = dist.all_gather(parts, torch.from_numpy(data), self._group, async_op=True)
        return _collective(work, joined)

    def _answer_roll_call(self, started: int) -> None:
        self._group.get_group_store().set(f"pretrain_loader/{self.rank}", str(started))

    def _roll_call(self) -> dict[int, int]:
        store = self._group.get_group_store()
        keys = ((rank, f"pretrain_loader/{rank}") for rank in range(self.size))
        return {rank: int(store.get(key)) for rank, key in keys if store.check([key])}

    def _release(self, unfinished: list[Collective]) -> None:
        if unfinished:
            # Dropping a gloo group waits for its collectives, which would keep a failed process
            # from exiting. Only a leak outlasts the interpreter's own clean-up.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._group, unfinished)))
        elif self._given is None:
            try:
                dist.destroy_process_group(self._group)
            except ValueError:
                pass  # It went with the trainer's world.


def _new_group(timeout: float) -> Any:
    try:
        # Later than our own deadline, which can say who is missing.
        return dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout * 1.25 + 2))
    except RuntimeError as cause:
        raise JobError(
            f"cannot make a gloo group over torch's world ({cause}); make the loader on every "
            "rank, or give group="
        ) from cause


def _collective(work: Any, result: NDArray[Any]) -> Collective:
    def is_done() -> bool:
        try:
            return bool(work.is_completed() and work.wait())
        except RuntimeError as cause:
            raise JobError(f"lost another rank, whose own log should say why: {cause}") from cause

    return Collective(is_done, result)
