"""Finding out, by trying it, what a model does with the loader's batches."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from pretrain_loader import IGNORE_LABEL, SettingsError

_DOCUMENT = 4
_DOCUMENTS = 3
_ROW = _DOCUMENTS * _DOCUMENT
# As a share of the largest logit. It is well above the rounding of float32.
_LEAST_LEAK = 2e-6


def accepted_by(model: torch.nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those `inputs` that the model's `forward` has room for."""
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in inputs.items() if takes_any or name in parameters}


def logits_of(outputs: Any) -> torch.Tensor:
    """Of a model that was given no labels."""
    if isinstance(outputs, torch.Tensor):
        return outputs
    logits: torch.Tensor = outputs["logits"] if isinstance(outputs, Mapping) else outputs[0]
    return logits


class Probe:
    """Every rank must ask the same, since a sharded model's forward pass communicates."""

    def __init__(
        self, model: torch.nn.Module, wrapped: torch.nn.Module, device: torch.device
    ) -> None:
        self._model = model
        self._wrapped = wrapped
        self._device = device

    def takes_our_labels(self) -> bool:
        """Whether its own loss is the sum over `shift_labels`, divided by `num_items_in_batch`."""
        tokens = self._tokens(1)
        items = torch.tensor(3 * _ROW, device=self._device)
        logits = logits_of(self._forward(input_ids=tokens))[0].float()
        if len(logits) != _ROW:
            raise SettingsError(
                f"{self._name} gives {len(logits)} logits for {_ROW} tokens; the loader needs a "
                "causal language model, with one for each"
            )

        # The difference of two losses leaves out whatever else the model adds, as for its router.
        found, expected = [], []
        for labels in logits.argmin(1), logits.argmax(1):
            labels[1] = IGNORE_LABEL
            outputs = self._forward(
                input_ids=tokens, labels=tokens, shift_labels=labels[None], num_items_in_batch=items
            )
            if not isinstance(outputs, Mapping) or outputs.get("loss") is None:
                return False
            found.append(outputs["loss"].item())
            expected.append((cross_entropy(logits, labels, reduction="sum") / items).item())
        difference = expected[0] - expected[1]
        return bool(abs(found[0] - found[1] - difference) < 0.03 * difference)

    def check_documents_stay_apart(self, rows: int) -> None:
        """Raises if the middle document of a row notices a change to the first."""
        advice = (
            'give the loader packing="documents" with no max_tokens_per_micro_batch, so that each '
            "document has a row of its own"
        )
        try:
            plain, other_first, other_last = (
                self._middle_logits(rows, changed) for changed in (None, 0, _DOCUMENTS - 1)
            )
        except (TypeError, ValueError, NotImplementedError, RuntimeError) as cause:
            raise SettingsError(
                f"{self._name} fails on rows of several documents ({cause}); {advice}"
            ) from cause

        # The last document cannot be seen, so it shows how much rounding alone can do. That is not
        # nothing where experts take their tokens in groups.
        rounding = (other_last - plain).abs().max().item()
        least = _LEAST_LEAK
        if any("experts" in name for name, _ in self._model.named_modules()):
            least = max(10 * least, 4 * torch.finfo(next(self._model.parameters()).dtype).eps)
        leak = (other_first - plain).abs().max().item()
        if leak > max(4 * rounding, least * plain.abs().max().item()):
            raise SettingsError(
                f"{self._name} lets a document see the one before it in its row, whatever its "
                f"position_ids and cu_seqlens say; {advice}"
            )

    def _middle_logits(self, rows: int, changed: int | None) -> torch.Tensor:
        tokens = self._tokens(rows)
        if changed is not None:
            tokens[:, changed * _DOCUMENT : (changed + 1) * _DOCUMENT] += 3
        edges = torch.arange(0, rows * _ROW + 1, _DOCUMENT, dtype=torch.int32, device=self._device)
        outputs = self._forward(
            input_ids=tokens,
            position_ids=torch.arange(_DOCUMENT, device=self._device).repeat(rows, _DOCUMENTS),
            cu_seq_lens_q=edges,
            cu_seq_lens_k=edges,
            max_length_q=_DOCUMENT,
            max_length_k=_DOCUMENT,
        )
        return logits_of(outputs)[:, _DOCUMENT : 2 * _DOCUMENT].float()

    def _tokens(self, rows: int) -> torch.Tensor:
        """Small ones, which any vocabulary has."""
        return (torch.arange(_ROW, device=self._device) % 5 + 3).repeat(rows, 1)

    def _forward(self, **inputs: Any) -> Any:
        with _leaving_no_trace(self._wrapped):
            return self._wrapped(**accepted_by(self._model, {**inputs, "use_cache": False}))

    @property
    def _name(self) -> str:
        return type(self._model).__name__


@contextmanager
def _leaving_no_trace(model: torch.nn.Module) -> Iterator[None]:
    """No dropout uses up random numbers, and a compiled model learns of no other shape."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, mode in modes:
            module.training = mode
