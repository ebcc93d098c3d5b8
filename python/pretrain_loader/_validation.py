"""One pass over the validation data, and its exact loss."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol

from . import _native
from ._batch import Batch
from ._errors import SettingsError
from ._steps import AnyBatch, Steps, count_micro_batches

if TYPE_CHECKING:
    from ._native import _Parts


class _Listable(Protocol):
    def tolist(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Loss:
    """The outcome of a validation. It is the same on every rank."""

    loss: float
    """The mean over all targets, or over all groups. NaN if any loss was not finite."""
    targets: int
    """The number of targets."""
    samples: int
    """The number of samples, padding aside."""
    truncated_documents: int
    """How many of those are documents that were cut short."""
    dropped_documents: int = 0
    """The samples that `too_long="drop"` left out besides."""
    sources: Mapping[str, Loss] = field(default_factory=dict)
    """The same for each source, by name."""


class Validation(Generic[AnyBatch]):
    """The validation micro-batches, and the sum of their losses.

        validation = loader.validation()
        for batch in validation:
            validation.add(batch, summed_loss_of_each_row(batch))
        print(validation.result().loss)

    Every target comes once, and padding rows give all ranks the same number of micro-batches.
    It is one pass: for the next, make another or call `restart`.
    """

    def __init__(
        self, begin: Callable[[], _native.Validation], wrap: Callable[[_Parts], AnyBatch]
    ) -> None:
        """Only a loader makes one."""
        self._begin = begin
        self._native = begin()
        self._wrap = wrap

    def __len__(self) -> int:
        """The micro-batches that each rank takes."""
        return count_micro_batches(self._native)

    def __iter__(self) -> Iterator[AnyBatch]:
        """Every rank must take each. Gives the micro-batches that are left."""
        self._native.check_not_over()
        return map(self._wrap, iter(self._native.next_batch, None))

    def steps(self) -> Steps[AnyBatch]:
        """The same micro-batches, a step at a time."""
        self._native.check_not_over()
        return Steps(self._native, self._wrap)

    def restart(self) -> None:
        """Every rank must call this. Begins the pass again, with nothing added."""
        self._native.close()
        self._native = self._begin()

    def add(self, batch: AnyBatch, losses: _Listable | Sequence[float]) -> None:
        """Adds a batch, given for each row the **sum** of the losses of its targets.

        A row with no targets weighs nothing, whatever its loss. Under a token budget, give a loss
        for each of `batch.samples`; if there is only one source, one for the whole row will do.
        """
        self._native.add(_original(batch), _numbers(losses))

    def add_groups(self, batch: AnyBatch, losses: _Listable | Sequence[float]) -> None:
        """Instead, given a loss for each `group_size` rows. The result is the mean of those."""
        self._native.add_groups(_original(batch), _numbers(losses))

    def result(self, *, partial: bool = False) -> Loss:
        """Every rank must call this. Gives (the sum over all ranks) / (their targets).

        The sum is exact, so equal row losses give the same bits on any number of ranks. It is an
        error if a row was left out or added twice.

        Args:
            partial: Give the loss of the rows that have been added so far, or NaN if they have no
                targets. The pass can go on.
        """
        total = json.loads(self._native.reduce(bool(partial)))
        sources = {name: _loss(**loss) for name, loss in total.pop("sources").items()}
        return _loss(**total, sources=sources)


def _original(batch: Batch[Any]) -> _native.Batch:
    if not isinstance(batch._native, _native.Batch):
        raise SettingsError("that batch is a copy; add the one that this validation gave")
    return batch._native


def _loss(loss: float | None, **counts: Any) -> Loss:
    return Loss(loss=float("nan") if loss is None else loss, **counts)


def _numbers(losses: Any) -> list[float]:
    try:
        return [float(loss) for loss in (losses.tolist() if hasattr(losses, "tolist") else losses)]
    except (TypeError, ValueError):
        found = f"shape {tuple(losses.shape)}" if hasattr(losses, "shape") else "another form"
        raise SettingsError(
            f"the losses have {found}; give one number for each row, such as "
            'cross_entropy(..., reduction="none") summed over each row'
        ) from None
