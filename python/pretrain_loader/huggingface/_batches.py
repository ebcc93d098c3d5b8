"""The loader's batches, in the form in which the `Trainer` takes a `DataLoader`'s."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from pretrain_loader.torch import Batch, Loader


class Inputs(dict[str, Any]):
    """A model's keywords, with the micro-batches that they stand for.

    The `Trainer` takes exactly `gradient_accumulation_steps` of these for each of its steps. So
    under a ramp or a token budget one may stand for several micro-batches, or for none. It then
    holds only what the `Trainer` counts.
    """

    batches: list[Batch]
    step: list[Batch]
    """All of this rank's micro-batches of the step."""

    @classmethod
    def of(cls, batches: list[Batch], step: list[Batch]) -> Inputs:
        inputs = cls(_keywords(batches[0]) if len(batches) == 1 else _to_count(batches))
        inputs.batches = batches
        inputs.step = step
        return inputs


class TrainingBatches:
    """Each loop carries on where the last one stopped, so the `Trainer` may have its own epochs."""

    def __init__(self, loader: Loader, accumulation: int) -> None:
        self.loader = loader
        self._accumulation = accumulation

    def __len__(self) -> int:
        return (self.loader.steps_per_epoch or self.loader.planned_steps) * self._accumulation

    def __iter__(self) -> Iterator[Inputs]:
        parts = self._accumulation
        for step in map(list, self.loader.steps()):
            # Rounding down never leaves the last part empty, and that one syncs the gradients.
            for part in range(parts):
                start, end = (len(step) * edge // parts for edge in (part, part + 1))
                yield Inputs.of(step[start:end], step)


class ValidationBatches:
    def __init__(self, loader: Loader) -> None:
        self.validation = loader.validation()

    def __len__(self) -> int:
        return len(self.validation)

    def __iter__(self) -> Iterator[Inputs]:
        self.validation.restart()
        return (Inputs.of([batch], []) for batch in self.validation)


def _keywords(batch: Batch) -> dict[str, Any]:
    keywords = batch.huggingface()
    # With a mask, a model does not look for documents in the positions.
    if batch.position_ids is None:
        mask = (~batch.padding_mask()).long()
        # A row that attends to nothing gives NaN.
        mask[:, 0] = 1
        keywords["attention_mask"] = mask
    return keywords


def _to_count(batches: list[Batch]) -> dict[str, Any]:
    is_real = [~batch.padding_mask().flatten() for batch in batches]
    mask = torch.cat([torch.empty(0, dtype=torch.int64), *is_real])
    return {"input_ids": mask, "attention_mask": mask}
