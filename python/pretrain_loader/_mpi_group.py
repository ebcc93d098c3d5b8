"""An mpi4py communicator as the transport."""

from __future__ import annotations

from typing import Literal

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from ._group import Collective, Group

# MPI cannot cancel a collective, so its buffers have to outlive the group.
_abandoned: list[object] = []


class MpiGroup(Group):
    def __init__(self, comm: MPI.Intracomm, timeout: float) -> None:
        # On a copy, no message of ours can meet one of the trainer's.
        self._comm, self._copying = comm.Idup()
        super().__init__(comm.rank, comm.size, timeout)

    def _connect(self) -> None:
        self._wait(self._copying.Test, 0)

    def _all_reduce(self, values: NDArray[np.int64], op: Literal["sum", "max"]) -> Collective:
        how = MPI.SUM if op == "sum" else MPI.MAX
        return _collective(self._comm.Iallreduce(MPI.IN_PLACE, values, how), values)

    def _broadcast(self, root: int, data: NDArray[np.uint8]) -> Collective:
        return _collective(self._comm.Ibcast(data, root), data)

    def _all_gather(self, data: NDArray[np.uint8]) -> Collective:
        joined = np.empty((self.size, len(data)), np.uint8)
        joined[self.rank] = data
        return _collective(self._comm.Iallgather(MPI.IN_PLACE, joined), joined)

    def _answer_roll_call(self, started: int) -> None:
        if not self._copying:
            _abandoned.extend(self._comm.isend(started, rank) for rank in range(self.size))

    def _roll_call(self) -> dict[int, int]:
        answers = {}
        status = MPI.Status()
        while not self._copying and (message := self._comm.improbe(status=status)):
            answers[status.source] = message.recv()
        return answers

    def _release(self, unfinished: list[Collective]) -> None:
        if unfinished:
            _abandoned.append(unfinished)
        elif not MPI.Is_finalized():
            self._comm.Free()


def _collective(request: MPI.Request, result: NDArray[np.generic]) -> Collective:
    return Collective(lambda: MPI.Is_finalized() or request.Test(), result)
