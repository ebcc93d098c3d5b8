"""Micro-batches a step at a time, for training and validation alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from . import _native
from ._batch import Batch

if TYPE_CHECKING:
    from ._native import _Parts

AnyBatch = TypeVar("AnyBatch", bound=Batch[Any])
StepSource: TypeAlias = _native.Loader | _native.Validation


def count_micro_batches(source: StepSource) -> int:
    count = source.count_micro_batches()
    if count is None:
        # `list` and progress bars take this type to mean that there is no length.
        raise TypeError(
            "under a budget the number of micro-batches is known only step by step; use "
            "len(loader.steps()) and len(step)"
        )
    return count


class Step(Generic[AnyBatch]):
    """One global batch: an iterator over this rank's micro-batches of it.

    Take them before the next step, which passes over any that are left.
    """

    def __init__(self, info: _native.Step, batches: Iterator[AnyBatch]) -> None:
        """Only a loader makes one."""
        self._info = info
        self._batches = batches

    @property
    def number(self) -> int:
        """Its number in the plan, from 0. Each validation counts its own."""
        return self._info.number

    @property
    def global_targets(self) -> int:
        """The targets of the whole step, over all replicas. Divide the summed loss by it.

        With masks or whole documents it depends on the data, and so needs a group. It may then be
        0: divide by 1 instead.
        """
        return self._info.global_targets

    @property
    def global_groups(self) -> int:
        """The groups of the whole step, or with no `group_size` its samples; padding aside.

        One that was dropped, or cut down to no targets, does not count if the ranks have a group.
        """
        return self._info.global_groups

    def __len__(self) -> int:
        """How many micro-batches it has, which is the same on every rank."""
        return self._info.micro_batches

    def __iter__(self) -> Iterator[AnyBatch]:
        return self._batches

    def __next__(self) -> AnyBatch:
        return next(self._batches)

    def __repr__(self) -> str:
        return f"<Step {self.number}: {len(self)} micro-batches>"


class Steps(Generic[AnyBatch]):
    """An iterator over steps. Every rank must take each."""

    def __init__(self, source: StepSource, wrap: Callable[[_Parts], AnyBatch]) -> None:
        """Only a loader makes one."""
        self._source = source
        self._wrap = wrap
        # `zip` and `break` can leave a step that was begun and never looked at.
        self._take_step = source.current_or_next_step

    def __len__(self) -> int:
        """The steps from the start, or from the state that was loaded, to the end."""
        return self._source.count_steps()

    def __iter__(self) -> Steps[AnyBatch]:
        return self

    def __next__(self) -> Step[AnyBatch]:
        info = self._take_step()
        self._take_step = self._source.next_step
        if info is None:
            raise StopIteration
        parts = iter(partial(self._source.next_batch_of, info), None)
        return Step(info, map(self._wrap, islice(parts, info.micro_batches)))
