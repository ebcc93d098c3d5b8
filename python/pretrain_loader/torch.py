"""The loader with tensors, and its batches in the forms of Hugging Face and Megatron."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Literal

import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from . import _batch, _misuse, _native
from ._batch import IGNORE_LABEL
from ._errors import SettingsError
from ._loader import BaseLoader
from ._ranks import GroupChoice
from ._settings import Path, Settings

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._native import _Parts

__all__ = ["Batch", "Loader"]


class Batch(_batch.Batch[torch.Tensor]):
    """A `pretrain_loader.Batch` of tensors."""

    __slots__ = ()

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Self:
        """The same batch, with its tensors on `device`."""
        # Only torch's own pinned memory is sure to outlive a transfer that does not block.
        return self._with_arrays(
            lambda tensor: tensor.to(device, non_blocking=non_blocking and tensor.is_pinned())
        )

    def huggingface(self) -> dict[str, Any]:
        """The keywords of a Hugging Face causal model, whose own loss is then over our targets.

            model(**batch.huggingface(), num_items_in_batch=max(step.global_targets, 1)).loss

        Such a model shifts its `labels` and so loses each row's last target, unless it is also
        given `shift_labels`. Under `reset_position_ids`, `best-fit` or a token budget, documents do
        not attend to each other.
        """
        tokens, labels = self._as_int64()
        inputs = {
            "input_ids": tokens,
            "labels": torch.nn.functional.pad(labels[:, :-1], (1, 0), value=IGNORE_LABEL),
            "shift_labels": labels,
            # With a cache, the model does not look for documents in the positions.
            "use_cache": False,
        }
        if self.position_ids is not None:
            inputs["position_ids"] = self.position_ids
            inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = self.cu_seqlens
            inputs["max_length_q"] = inputs["max_length_k"] = self.max_seqlen
        return inputs

    def megatron(
        self, *, attention_mask: bool = False, packed: bool | Literal["rows"] | None = None
    ) -> dict[str, torch.Tensor]:
        """What Megatron's `get_batch` reads: `tokens`, `labels`, `loss_mask` and `position_ids`.

        A label that is not a target is 0, as is its place in `loss_mask`.

        Args:
            attention_mask: Add that array, which is true where attention is barred: the future,
                and under `reset_position_ids` other documents.
            packed: Join the rows into one, and add its `cu_seqlens` and `max_seqlen`. Under
                `best-fit` or a token budget that is the default, unless there is an
                `attention_mask`, since documents would otherwise attend to each other.
                `"rows"` leaves the rows unjoined, each with its own, as Megatron's broadcast to
                tensor-parallel ranks wants them.
        """
        if packed is None:
            packed = self._native.is_packed and not attention_mask
        # The caller may have masked labels too.
        is_as_loaded = not self._may_have_changed_labels
        tokens, labels = self._as_int64()
        rows, length = tokens.shape
        device = tokens.device
        # To look at them on a device would mean waiting for it.
        if labels.is_cpu and (
            self.targets == rows * length if is_as_loaded else labels.numpy().min(initial=0) >= 0
        ):
            loss_mask = torch.from_numpy(_native.full_loss_mask(rows, length))
            if not tokens.is_cpu:
                loss_mask = loss_mask.to(device)
        else:
            loss_mask = (labels != IGNORE_LABEL).float()
            labels = labels.clamp(min=0)
        positions = self.position_ids
        if positions is None and tokens.is_cpu:
            positions = torch.from_numpy(_native.row_positions(rows, length))
        elif positions is None:
            positions = torch.arange(length, device=device).expand(rows, length).contiguous()
        data = {
            "tokens": tokens,
            "labels": labels,
            "loss_mask": loss_mask,
            "position_ids": positions,
        }

        if packed == "rows":
            data["cu_seqlens"] = self.cu_seqlens_by_row()
            data["max_seqlen"] = data["cu_seqlens"].diff().amax(1)
        elif packed:
            if rows > 1:
                _misuse.warn_if_megatron_broadcasts()
            data = {name: array.view(1, -1) for name, array in data.items()}
            edges = self.cu_seqlens
            if edges is None:
                edges = torch.arange(rows + 1, dtype=torch.int32, device=device) * length
            data["cu_seqlens"] = edges[None]
            data["max_seqlen"] = edges.new_full((1,), self.max_seqlen or length)
        if attention_mask:
            data["attention_mask"] = _barred(data["position_ids"])
        return data

    def cu_seqlens_by_row(self) -> torch.Tensor:
        """The edges of each row's segments: rows × (L + 1) of int32, padded with L."""
        rows, length = self.tokens.shape
        places = torch.arange(length + 1, dtype=torch.int32, device=self.tokens.device)
        is_edge = (places == 0).repeat(rows, 1)
        if self.position_ids is not None:
            is_edge[:, :-1] = self.position_ids == 0
        return torch.where(is_edge, places, length).sort().values

    def padding_mask(self) -> torch.Tensor:
        """True for each input that is padding."""
        is_padding = torch.ones(self.tokens.numel(), dtype=torch.bool)
        for part, length in zip(self.slices, self.lengths, strict=True):
            is_padding[part.start : part.start + length] = False
        return is_padding.view(self.tokens.shape).to(self.tokens.device)

    def token_losses(self, logits: torch.Tensor) -> torch.Tensor:
        """The cross-entropy of each input's label, in at least float32; 0 where it is no target."""
        _, labels = self._as_int64()
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        losses = cross_entropy(
            logits.flatten(0, -2), labels.flatten().to(logits.device), reduction="none"
        )
        return losses.view_as(labels)

    def sum_by_sample(self, values: torch.Tensor) -> torch.Tensor:
        """Sums a value for each input, such as its loss, into one for each of `samples`.

        It works alike for padded rows and under a token budget, and keeps gradients.
        """
        if values.numel() != self.tokens.numel():
            raise SettingsError(
                f"the values have shape {tuple(values.shape)}; give one for each input, as in "
                f"{tuple(self.tokens.shape)}"
            )
        flat = values.reshape(-1)
        return torch.stack([flat[part].sum() for part in self.slices])

    def _as_int64(self) -> tuple[torch.Tensor, torch.Tensor]:
        """`tokens` and `labels` as models take them, whatever `output_dtype` and `views` are."""
        tokens = self.tokens
        labels = self.labels
        dtype = tokens.dtype
        if dtype is not torch.int64:
            tokens = tokens.long()
            labels = labels.long()
            # Where nothing can be masked, the wrapped label may be a token.
            if not dtype.is_signed and self.targets < labels.numel():
                labels[labels == self.ignore_label] = IGNORE_LABEL
        return tokens.contiguous(), labels.contiguous()


def _barred(positions: torch.Tensor) -> torch.Tensor:
    keys = torch.arange(positions.shape[1], device=positions.device)
    first_keys = (keys - positions)[:, None, :, None]
    return (keys > keys[:, None]) | (keys < first_keys)


class Loader(BaseLoader[Batch]):
    """Like `pretrain_loader.Loader`, but with tensors. Use it in place of a `DataLoader`."""

    def __init__(
        self,
        *,
        config: Path | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: GroupChoice = None,
        views: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        """Every rank must call this. The other keywords are those of `pretrain_loader.Loader`.

        Args:
            pin_memory: Copy each batch into page-locked memory, so that its transfer to an
                accelerator does not block. With no accelerator it only warns.
            device: Send each batch there. By default it stays on the CPU, uncopied.
        """
        super().__init__(
            config=config, rank=rank, world_size=world_size, group=group, views=views, **settings
        )
        self._device = None if device is None else _usable(device)
        # `torch.accelerator` came with torch 2.6.
        self._pins = pin_memory and getattr(torch, "accelerator", torch.cuda).is_available()
        if pin_memory and not self._pins:
            warnings.warn("pin_memory has no effect, as there is no accelerator", stacklevel=2)

    def _wrap(self, parts: _Parts) -> Batch:
        stays = self._device is None and not self._pins
        return Batch(parts, torch.from_numpy if stays else self._send)

    def _send(self, array: NDArray[Any]) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self._pins:
            tensor = tensor.pin_memory()
        # Only torch's own pinned memory is sure to outlive a transfer that does not block.
        return tensor.to(self._device, non_blocking=self._pins)


def _usable(device: torch.device | str | int) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as cause:
        raise SettingsError(
            f"device is {device!r}, which torch cannot use here ({cause}); give another, or none"
        ) from None
