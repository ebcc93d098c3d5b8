"""The loader's order, for a dataset that it does not read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _misuse, _native, _state
from ._errors import JobError, SettingsError
from ._ranks import GroupChoice, Ranks
from ._settings import OrderSettings, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

Loaded = TypeVar("Loaded")


class Indices(list[int]):
    """The dataset indices of one micro-batch: exactly `micro_batch_size`, or a budget's worth."""

    is_real: list[bool]
    """False for padding, which repeats the dataset's first items and must weigh nothing."""
    step: int
    """The step that it belongs to."""
    ends_step: bool
    """Whether it is the last micro-batch of its step."""
    global_samples: int
    """The real samples of the whole step, over all ranks. Divide the summed loss by it."""


class BatchSampler:
    """A `batch_sampler` for any map-style dataset, in place of `DistributedSampler`.

        sampler = BatchSampler(dataset, global_batch_size=256, micro_batch_size=8, epochs=3)
        data_loader = DataLoader(dataset, batch_sampler=sampler, num_workers=4)
        for batch, indices in sampler.follow(data_loader):
            ...

    Its memory is constant, all ranks take the same number of micro-batches, and a step holds the
    same items on any number of ranks.
    """

    def __init__(
        self,
        dataset: Sized | int,
        *,
        lengths: ArrayLike | None = None,
        validation: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        group: GroupChoice = None,
        **settings: Unpack[OrderSettings],
    ) -> None:
        """Every rank must call this. Confirms that the ranks agree; it communicates only here.

        Args:
            dataset: The dataset, or its length.
            lengths: Each item's tokens, which `balance` and `max_tokens_per_micro_batch` go by.
            validation: Give every item exactly once, in stored order, and pad the last step.
            rank: As for `Loader`.
            world_size: As for `Loader`.
            group: As for `Loader`.
            **settings: Those of a `Loader` that need no data, such as `epochs` and `group_size`.
        """
        items = len(dataset) if isinstance(dataset, Sized) else dataset
        checked, fault = (None, None) if lengths is None else _checked(lengths, items)
        request = {
            "dataset": items,
            "fault_in_lengths": fault,
            "validation": validation,
            "foreign": sorted(settings.keys() - OrderSettings.__annotations__.keys()),
        }
        with Ranks(rank, world_size, group, settings) as ranks:
            self._native = _native.BatchSampler(
                encode(request), checked, encode(settings), ranks.spec, ranks.group
            )
        self._epoch: int | None = None
        self._position: int | None = self._native.start
        self._is_followed = False

    def __iter__(self) -> Iterator[Indices]:
        """All micro-batches from the start, or from the loaded state, through all epochs."""
        advice = "do not give this DataLoader to accelerator.prepare"
        _misuse.refuse_second_sharding(self._native.world_size, advice)
        if not self._is_followed:
            self._position = None
        return self._indices()

    def __len__(self) -> int:
        """How many micro-batches `iter` gives. Under a budget, every step is dealt to find out."""
        return len(self._native.indices(self._epoch))

    def set_epoch(self, epoch: int) -> None:
        """Makes `iter` give only this epoch's micro-batches, for a loop that goes epoch by epoch.

        After a state is loaded, the epochs before it are empty.
        """
        self._native.indices(epoch)
        self._epoch = epoch

    def follow(self, data_loader: Iterable[Loaded]) -> Iterator[tuple[Loaded, Indices]]:
        """Gives each batch of a `DataLoader` over this sampler with its indices, and counts it.

        A `DataLoader` reads ahead, so only this can tell which batches were consumed.
        """
        if not getattr(data_loader, "in_order", True):
            raise SettingsError("the DataLoader has in_order=False; it must keep the order")
        self._is_followed = True
        try:
            batches = iter(data_loader)
            for indices in self._indices():
                batch = next(batches, self)
                if isinstance(batch, BatchSampler):
                    raise _miscounted("fewer")
                self._position = indices.step + indices.ends_step
                yield batch, indices
            if next(batches, self) is not self:
                raise _miscounted("more")
        finally:
            self._is_followed = False

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """What resumes after the last whole step that `follow` gave, or else at `step`.

        It is the same on every rank, and holds plain JSON types under keys that never change.
        """
        step = self._position if step is None else step
        if step is None:
            raise JobError(
                "the sampler cannot tell which batches were consumed, since a DataLoader reads "
                "ahead; loop over sampler.follow(data_loader), or call state_dict(next_step)"
            )
        return _state.pack(self._native.state(step))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes `iter` begin at a state's step, whatever ranks and micro-batch size saved it."""
        self._native.resume(_state.unpack(state_dict))
        self._position = self._native.start

    @property
    def total_steps(self) -> int:
        """The steps in the whole plan."""
        return self._native.total_steps

    @property
    def steps_per_epoch(self) -> int | None:
        """The steps in an epoch, or `None` under `train_iters`."""
        return self._native.steps_per_epoch

    @property
    def leftover_samples(self) -> int:
        """The items that the ends of epochs drop, over the whole plan."""
        return self._native.leftover_samples

    def _indices(self) -> Iterator[Indices]:
        for items, is_real, step, ends_step, global_samples in self._native.indices(self._epoch):
            indices = Indices(items)
            indices.is_real = is_real
            indices.step = step
            indices.ends_step = ends_step
            indices.global_samples = global_samples
            yield indices


def _checked(lengths: ArrayLike, items: int) -> tuple[NDArray[np.uint64] | None, str | None]:
    """The lengths, or else what is wrong with them, which the core reports on every rank."""
    try:
        values = np.asarray(lengths)
    except ValueError:
        return None, "lengths is ragged; give one whole number for each item"
    if values.shape != (items,):
        return None, f"lengths has shape {values.shape}; give one for each of the {items} items"
    if values.dtype.kind not in "iu" or values.min(initial=0) < 0:
        return None, "lengths must be whole numbers of tokens, 0 or more"
    return values.astype(np.uint64), None


def _miscounted(how: str) -> SettingsError:
    return SettingsError(
        f"the DataLoader gave {how} batches than the sampler has; give it batch_sampler=sampler"
    )
