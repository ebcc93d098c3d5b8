"""Losses that are computed from the logits, outside the model.

Such a function shifts its labels, so that a row of L labels has only L - 1 targets. It is therefore
given L + 1, of which the first is no target.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import cross_entropy, pad

from pretrain_loader import IGNORE_LABEL

from ._model import logits_of


def unshifted(shift_labels: torch.Tensor) -> torch.Tensor:
    return pad(shift_labels, (1, 0), value=IGNORE_LABEL)


def mean_cross_entropy(
    outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None, *, smoothing: float
) -> torch.Tensor:
    logits = logits_of(outputs)[:, : labels.shape[1] - 1].float()
    targets = labels[:, 1:].flatten().to(logits.device)
    loss = cross_entropy(logits.flatten(0, 1), targets, reduction="sum", label_smoothing=smoothing)
    if num_items_in_batch is None:
        num_items_in_batch = (targets != IGNORE_LABEL).sum()
    mean: torch.Tensor = loss / num_items_in_batch.to(loss.device)
    return mean


def with_logits_for_each_label(
    loss_function: Callable[..., Any], outputs: Any, labels: torch.Tensor, **more: Any
) -> Any:
    """For a user's function, whose shift drops the last logits."""
    missing = labels.shape[1] - outputs["logits"].shape[1]
    outputs["logits"] = pad(outputs["logits"], (0, 0, 0, missing))
    return loss_function(outputs, labels, **more)
