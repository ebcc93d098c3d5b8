"""What a pickled batch has in place of its native half."""

from __future__ import annotations

from . import _native
from ._errors import SettingsError


class CopiedFacts:
    """The answers of a `_native.Batch`, as plain values."""

    def __init__(self, batch: _native.Batch | CopiedFacts) -> None:
        self.step: int = batch.step
        self.ends_step: bool = batch.ends_step
        self.targets: int = batch.targets
        self.ignore_label: int = batch.ignore_label
        self.is_packed: bool = batch.is_packed
        self._edges: list[tuple[int, int]] = batch.edges()
        self._lengths: list[int] = batch.lengths()
        self._samples: list[tuple[int, str, int, int, int, int] | None] = batch.samples()
        self._records: list[tuple[str, bytes, str] | None] = batch.records()
        self._global_targets: int | str
        try:
            self._global_targets = batch.global_targets
        except SettingsError as why_unknown:
            self._global_targets = str(why_unknown)

    @property
    def global_targets(self) -> int:
        if isinstance(self._global_targets, str):
            raise SettingsError(self._global_targets)
        return self._global_targets

    def edges(self) -> list[tuple[int, int]]:
        return self._edges

    def lengths(self) -> list[int]:
        return list(self._lengths)

    def samples(self) -> list[tuple[int, str, int, int, int, int] | None]:
        return self._samples

    def records(self) -> list[tuple[str, bytes, str] | None]:
        return self._records
