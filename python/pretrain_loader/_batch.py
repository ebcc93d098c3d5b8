"""A micro-batch."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

from numpy.typing import NDArray

from . import _native
from ._copied_facts import CopiedFacts

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._native import _Parts

Array = TypeVar("Array")
_ARRAYS = ("tokens", "labels", "position_ids", "cu_seqlens")

IGNORE_LABEL: Final[int] = _native.IGNORE_LABEL
"""The label of a position that is not a target: -100, PyTorch's default `ignore_index`."""


@dataclass(frozen=True, slots=True)
class Sample:
    """Which sample a row holds."""

    slot: int
    """Its place in the whole step. Sorting by this undoes the assignment to the ranks."""
    source: str
    """The name of its source."""
    epoch: int
    """The pass over that source, from 0."""
    number: int
    """Its number among that source's samples."""
    targets: int
    """How many of its labels count."""
    truncated: int
    """The tokens that were cut off its document, under `packing="documents"`."""


@dataclass(frozen=True, slots=True)
class Record:
    """One member of a tar; or, under `as_records`, one line or row of the data."""

    member: str
    """Its name, or nothing under `as_records`."""
    data: bytes
    """Its contents, or the JSON of its entry under `as_records`."""
    entry: dict[str, Any]
    """Its line of the manifest, or the line or row itself."""


class Batch(Generic[Array]):
    """Exactly `micro_batch_size` rows, padding included, or as much as a budget holds.

    Under `max_tokens_per_micro_batch` the arrays have one row, of whole documents end to end.
    `samples` and `slices` then have an entry for each document.

    The arrays are the loader's own memory, uncopied. Keep or change them as you like: it is reused
    only when nothing refers to it. A batch can be pickled.
    """

    __slots__ = (
        "_labels",
        "_may_have_changed_labels",
        "_native",
        "cu_seqlens",
        "max_seqlen",
        "position_ids",
        "tokens",
    )

    _native: _native.Batch | CopiedFacts
    tokens: Array
    """The inputs: rows × `seq_length` of `output_dtype`, by default int64. Padding is 0."""
    position_ids: Array | None
    """Each input's position, if documents are told apart or `eod_mask_loss` is set."""
    cu_seqlens: Array | None
    """With those, the edges of the segments in the flattened batch, as int32."""
    max_seqlen: int | None
    """The length of the longest of those segments."""

    def __init__(self, parts: _Parts, convert: Callable[[NDArray[Any]], Array]) -> None:
        """Only a loader makes one."""
        self._native, tokens, labels, position_ids, cu_seqlens, self.max_seqlen = parts
        self.tokens = convert(tokens)
        self._labels = convert(labels)
        self._may_have_changed_labels = False
        self.position_ids = None if position_ids is None else convert(position_ids)
        self.cu_seqlens = None if cu_seqlens is None else convert(cu_seqlens)

    @property
    def labels(self) -> Array:
        """The token that follows each input, or `ignore_label`. They are already shifted."""
        self._may_have_changed_labels = True
        return self._labels

    @labels.setter
    def labels(self, labels: Array) -> None:
        self._may_have_changed_labels = True
        self._labels = labels

    @labels.deleter
    def labels(self) -> None:
        del self._labels

    @property
    def step(self) -> int:
        """The step that it belongs to. Each validation counts its own from 0."""
        return self._native.step

    @property
    def ends_step(self) -> bool:
        """Whether it is the last micro-batch of its step."""
        return self._native.ends_step

    @property
    def targets(self) -> int:
        """How many of its labels count."""
        return self._native.targets

    @property
    def ignore_label(self) -> int:
        """`IGNORE_LABEL` in the labels' type. In an unsigned one it wraps: 65,436 in uint16."""
        return self._native.ignore_label

    @property
    def global_targets(self) -> int:
        """The targets of its whole step, as `Step.global_targets`."""
        return self._native.global_targets

    @property
    def samples(self) -> list[Sample | None]:
        """What each row holds, or `None` for padding and for what `too_long="drop"` left out."""
        return [row and Sample(*row) for row in self._native.samples()]

    @property
    def slices(self) -> list[slice]:
        """Where each of `samples` lies in the flattened arrays, with any padding of its own."""
        return [slice(start, end) for start, end in self._native.edges()]

    @property
    def lengths(self) -> list[int]:
        """How many of the inputs of each of `samples` are real. Its padding follows them."""
        return self._native.lengths()

    @property
    def records(self) -> list[Record | None]:
        """Each row's record, with a `manifest` or `as_records`; `None` for padding and tokens."""
        rows = self._native.records()
        return [row and Record(row[0], row[1], json.loads(row[2])) for row in rows]

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("max_seqlen", *_ARRAYS)}
        return state | {"_native": CopiedFacts(self._native)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _with_arrays(self, convert: Callable[[Array], Array]) -> Self:
        other = object.__new__(type(self))
        other._native = self._native
        other.max_seqlen = self.max_seqlen
        for name in _ARRAYS:
            array = getattr(self, name)
            setattr(other, name, None if array is None else convert(array))
        return other

    def __repr__(self) -> str:
        return f"<Batch of step {self.step}: {len(self.samples)} rows, {self.targets} targets>"
