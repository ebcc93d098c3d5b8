"""The loader."""

from __future__ import annotations

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NoReturn
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from . import _misuse, _native, _state
from ._batch import Batch
from ._errors import SettingsError
from ._ranks import GroupChoice, Ranks
from ._settings import Path, Settings, encode
from ._steps import AnyBatch, Steps, count_micro_batches
from ._validation import Validation

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._native import _Parts


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The training batches that this rank has been handed."""

    steps: int
    """The steps whose last micro-batch was taken."""
    micro_batches: int
    """The micro-batches."""
    tokens: int
    """Their inputs, padding included."""
    targets: int
    """Their labels that count."""
    samples: Mapping[str, int]
    """Their samples, by source."""
    padding_rows: int
    """Their rows that held no sample."""
    padding_tokens: int = 0
    """Their inputs that were padding, in those rows and in others."""
    truncated_documents: int
    """Their documents that were cut short."""
    truncated_tokens: int
    """The tokens that were cut off those."""
    truncated_before_targets: int = 0
    """Those documents that were left with no target."""
    dropped_documents: int = 0
    """The documents that `too_long="drop"` made padding of."""
    excluded_tokens: int = 0
    """Their tokens that were of documents which `exclude` names."""
    repetitive_rows: Mapping[str, int] = field(default_factory=dict)
    """Their rows whose targets `mask_repeats` took, by source."""
    leftover_samples: int
    """The samples that the ends of epochs drop, over the whole plan and all ranks."""
    wait_s: float
    """The seconds spent waiting for steps and micro-batches."""
    elapsed_s: float
    """The seconds from asking for the first to receiving the last."""


class BaseLoader(ABC, Generic[AnyBatch]):
    """All of a loader but the kind of its arrays."""

    def __init__(
        self,
        *,
        config: Path | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: GroupChoice = None,
        views: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        """Every rank must call this. Reads the shards' headers, and confirms that the ranks agree.

        Args:
            config: A plan file. The keywords override it, as flags do.
            rank: This process's data-parallel rank. By default it follows from the group, or else
                torch's world, or else the launcher, with ranks numbered as in Megatron.
            world_size: The number of data-parallel ranks. It goes with `rank`.
            group: A `torch.distributed` group or an mpi4py communicator, or `False` for none. By
                default, a new gloo group over torch's world, if that is initialised and fits.
            views: Make `tokens` and `labels` overlapping views of rows of `seq_length + 1` tokens
                where nothing is masked, which saves a copy. They are then not contiguous.
            **settings: The keys of a plan file, such as `data_path` and `seq_length`.
        """
        _misuse.refuse_workers(world_size)
        plan_file = _native.PlanFile(encode({"config": config}))
        self._ranks = Ranks(rank, world_size, group, settings, plan_file)
        self._native = _native.Loader(
            plan_file, encode(settings), self._ranks.spec, self._ranks.group, bool(views)
        )
        self._validations: WeakSet[Validation[AnyBatch]] = WeakSet()

    @abstractmethod
    def _wrap(self, parts: _Parts) -> AnyBatch: ...

    def steps(self) -> Steps[AnyBatch]:
        """The steps that are left, from the rest of any under way. Every rank must take each."""
        self._begin_loop()
        return Steps(self._native, self._wrap)

    def __iter__(self) -> Iterator[AnyBatch]:
        """The micro-batches that are left, through all epochs. Every rank must take each."""
        self._begin_loop()
        return map(self._wrap, iter(self._native.next_batch, None))

    def __len__(self) -> int:
        """Each rank's micro-batches from the start, or from the loaded state, to the end."""
        return count_micro_batches(self._native)

    def validation(self) -> Validation[AnyBatch]:
        """Starts a pass over the validation data. It leaves the training position alone."""
        validation = Validation(self._native.validation, self._wrap)
        self._validations.add(validation)
        return validation

    def batch_at(self, step: int) -> AnyBatch:
        """The whole of any training step as one batch, in the order of its slots.

        It is the same on every rank, needs no other rank, and leaves the position alone.
        """
        return self._wrap(self._native.batch_at(step))

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """What resumes after the last step whose micro-batches were all taken, or else at `step`.

        It is the same on every rank, and holds plain JSON types under keys that never change.
        """
        return _state.pack(self._native.state(step))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carries on from a state, in constant time, whatever ranks and micro-batch size saved it.

        A state whose past differs from this plan's is refused, and leaves the loader as it was.
        """
        _misuse.warn_if_lightning_resumes()
        self._native.resume(_state.unpack(state_dict))

    def should_stop(self, wish: bool) -> bool:
        """Every rank must call this, once a step. Lets any one rank stop them all after one step.

        It turns true on all ranks in the call after the one in which any wished it, and stays so.
        The ranks do not wait for each other.
        """
        return self._native.should_stop(bool(wish))

    def check_data(self) -> None:
        """Every rank must call this. Raises if a shard has changed; call it before you save."""
        self._native.check_data()

    def stats(self) -> Stats:
        """What this rank has been handed, and how long it waited."""
        return Stats(**json.loads(self._native.stats()))

    def passes(self) -> dict[str, float]:
        """How many times the steps before `position` go through each source, over all ranks."""
        return dict(self._native.passes())

    @property
    def rank(self) -> int:
        """This process's data-parallel rank."""
        return self._native.rank

    @property
    def world_size(self) -> int:
        """The number of data-parallel ranks."""
        return self._native.world_size

    @property
    def seed(self) -> int:
        """The seed that all ranks use."""
        return self._native.seed

    @property
    def position(self) -> int:
        """The number of the step under way, or else of the one after the last that was taken."""
        return self._native.position

    @property
    def total_steps(self) -> int:
        """The steps in the whole plan, whatever is skipped and wherever this launch stops."""
        return self._native.total_steps

    @property
    def planned_steps(self) -> int:
        """Those that are not skipped. Unlike `len(steps())`, it does not shrink on a resume."""
        return self._native.planned_steps

    @property
    def validation_samples(self) -> dict[str, int]:
        """The samples that a validation takes from each source. It is empty if there is none."""
        return dict(self._native.validation_samples())

    @property
    def has_uneven_targets(self) -> bool:
        """Whether masks or padding make a training row's number of targets depend on the data."""
        return self._native.has_uneven_targets

    @property
    def keeps_documents_apart(self) -> bool:
        """Whether a row may hold several documents that must not attend to each other."""
        return self._native.keeps_documents_apart

    @property
    def steps_per_epoch(self) -> int | None:
        """The steps in an epoch, or `None` under `train_iters`."""
        return self._native.steps_per_epoch

    def close(self) -> None:
        """Ends its validations, stops the threads and frees the group. Batches stay valid."""
        for validation in self._validations:
            validation._native.close()
        self._native.close()
        self._ranks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, index: object) -> NoReturn:
        raise SettingsError(f"the loader is not a dataset: {_misuse.NEEDS_NO_WORKERS}")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"cannot pickle a loader: {_misuse.NEEDS_NO_WORKERS}. To save it, use state_dict()"
        )

    def _begin_loop(self) -> None:
        advice = "use pretrain_loader.huggingface.Trainer or pretrain_loader.accelerate.Loader"
        _misuse.refuse_second_sharding(self.world_size, advice)
        if self._native.has_ended:
            warnings.warn(
                "this loader has reached its end, and does not start again; give epochs= or "
                "train_iters=, and loop over it once",
                stacklevel=3,
            )


class Loader(BaseLoader[Batch[NDArray[np.integer[Any]]]]):
    """One rank's view of a training run, in NumPy arrays.

        loader = Loader(data_path="corpus", global_batch_size=512, micro_batch_size=4)
        for step in loader.steps():
            for batch in step:
                ...

    It has threads of its own, so it needs no `DataLoader`, and cannot be used after a `fork`.
    """

    def _wrap(self, parts: _Parts) -> Batch[NDArray[np.integer[Any]]]:
        return Batch(parts, np.asarray)
