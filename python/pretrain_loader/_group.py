"""The core's collectives over a transport of the trainer's, with a deadline that names who is late.

Every collective is started and then polled, since a blocking call would not notice Ctrl-C.
"""

from __future__ import annotations

import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import JobError
from ._native import Watchdog

_HOST_BYTES = 64
_RANKS_NAMED = 8
_TIME_TO_END = 2.0


class Collective(NamedTuple):
    is_done: Callable[[], bool]
    result: NDArray[Any]


class Group(ABC):
    """The core calls the first four methods. A subclass supplies the transport."""

    def __init__(self, rank: int, size: int, timeout: float) -> None:
        self.rank = rank
        self.size = size
        self.timeout = timeout
        self._started = 0
        self._is_closed = False
        self._unfinished: dict[int, Collective] = {}
        self._hosts: list[str] = []
        self._connect()
        host = socket.gethostname().encode()[:_HOST_BYTES].ljust(_HOST_BYTES)
        hosts = np.frombuffer(self.all_gather(host), f"S{_HOST_BYTES}")
        self._hosts = [host.decode(errors="replace").strip() for host in hosts]

    def start_all_reduce(self, values: list[int], op: Literal["sum", "max"]) -> int:
        return self._start(self._all_reduce, np.array(values, np.int64), op)

    def finish_all_reduce(self, number: int) -> list[int]:
        values: list[int] = self._finish(number).tolist()
        return values

    def broadcast(self, root: int, data: bytes) -> bytes:
        return self._finish(self._start(self._broadcast, root, _writable(data))).tobytes()

    def all_gather(self, data: bytes) -> bytes:
        return self._finish(self._start(self._all_gather, _writable(data))).tobytes()

    def close(self) -> None:
        """Gives what is under way, such as the last vote to stop, a moment to end."""
        self._is_closed = True
        unfinished = list(self._unfinished.values())
        watchdog = Watchdog(_TIME_TO_END)
        while True:
            unfinished = [collective for collective in unfinished if _is_running(collective)]
            if not unfinished or watchdog.has_stalled():
                break
            time.sleep(watchdog.pause())
        self._release(unfinished)

    def _start(self, begin: Callable[..., Collective], *arguments: object) -> int:
        if self._is_closed:
            raise JobError("the loader is closed; make another")
        collective = begin(*arguments)
        self._started += 1
        self._unfinished[self._started] = collective
        return self._started

    def _finish(self, number: int) -> NDArray[Any]:
        self._wait(self._unfinished[number].is_done, number)
        return self._unfinished.pop(number).result

    def _wait(self, is_done: Callable[[], bool], number: int) -> None:
        watchdog = Watchdog(self.timeout)
        has_answered = False
        while not is_done():
            time.sleep(watchdog.pause())
            has_stalled = watchdog.has_stalled()
            # Half way, so that the answer is there when the first rank gives up and calls the roll.
            if watchdog.silence() > self.timeout / 2 and not has_answered:
                self._answer_roll_call(self._started)
                has_answered = True
            if has_stalled:
                raise self._timed_out(number)

    def _timed_out(self, number: int) -> JobError:
        answers = self._roll_call()
        absent = [
            f"rank {rank} on {self._hosts[rank]}" if self._hosts else f"rank {rank}"
            for rank in range(self.size)
            if rank != self.rank and answers.get(rank, 0) < number
        ]
        if len(absent) > _RANKS_NAMED:
            absent[_RANKS_NAMED:] = [f"and {len(absent) - _RANKS_NAMED} more"]
        return JobError(
            f"timed out after {self.timeout:g} s: {', '.join(absent) or 'some rank'} did not "
            "arrive; check that every rank makes the same calls on its loader, or raise --timeout "
            "if it is only slow"
        )

    @abstractmethod
    def _connect(self) -> None:
        """Sets the transport up, within the timeout."""

    @abstractmethod
    def _all_reduce(self, values: NDArray[np.int64], op: Literal["sum", "max"]) -> Collective: ...

    @abstractmethod
    def _broadcast(self, root: int, data: NDArray[np.uint8]) -> Collective: ...

    @abstractmethod
    def _all_gather(self, data: NDArray[np.uint8]) -> Collective: ...

    @abstractmethod
    def _answer_roll_call(self, started: int) -> None:
        """Tells the others, with no collective, how many collectives this rank has started."""

    @abstractmethod
    def _roll_call(self) -> dict[int, int]:
        """The latest answer of each rank that has given one."""

    @abstractmethod
    def _release(self, unfinished: list[Collective]) -> None:
        """Frees the transport, without waiting for `unfinished`."""


def _writable(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(data), np.uint8)


def _is_running(collective: Collective) -> bool:
    try:
        return not collective.is_done()
    except JobError:
        return False
