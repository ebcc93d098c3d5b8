"""The loader under Accelerate.

accelerator = Accelerator(step_scheduler_with_optimizer=False)
loader = Loader(accelerator, data_path="corpus", global_batch_size=512, micro_batch_size=4)
for step in loader.steps():
    for batch in step:
        with loader.accumulate(batch, model):
            loader.backward(batch, batch.token_losses(model(batch.tokens)).sum())
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from accelerate import Accelerator

import pretrain_loader.torch
from pretrain_loader import SettingsError
from pretrain_loader.torch import Batch
from pretrain_loader.trainers import Keywords, Meter

__all__ = ["Loader"]


class Loader(pretrain_loader.torch.Loader):
    """A loader whose place `save_state` and `load_state` carry. It needs no `prepare`."""

    def __init__(self, accelerator: Accelerator, **keywords: Any) -> None:
        """Every process must call this. The keywords are those of `pretrain_loader.torch.Loader`.

        Its batches go to the accelerator's device.
        """
        _refuse_second_scaling(accelerator)
        settings = Keywords(keywords)
        sharing = _processes_per_replica(accelerator)
        processes = accelerator.num_processes
        rank = accelerator.process_index // sharing
        settings.place(rank, processes // sharing, processes, "the Accelerator")
        settings.suggest("device", accelerator.device)
        settings.suggest("pin_memory", accelerator.device.type == "cuda")
        super().__init__(**settings.merged)
        self._accelerator = accelerator
        self._meter = Meter(self)
        accelerator.register_for_checkpointing(self)
        # Accelerate would take it from a prepared `DataLoader`, and there is none.
        plugin, key = accelerator.state.deepspeed_plugin, "train_micro_batch_size_per_gpu"
        if plugin is not None and plugin.is_auto(key):
            plugin.deepspeed_config[key] = settings.given.get("micro_batch_size", 1)

    @contextmanager
    def accumulate(self, batch: Batch, *models: torch.nn.Module) -> Iterator[None]:
        """In place of `accelerator.accumulate`: syncs the gradients only if `batch` ends a step."""
        self._accelerator.sync_gradients = batch.ends_step
        with ExitStack() as contexts:
            if not batch.ends_step:
                for model in models:
                    contexts.enter_context(self._accelerator.no_sync(model))
            yield

    def backward(self, batch: Batch, summed_loss: torch.Tensor) -> torch.Tensor:
        """In place of `accelerator.backward`, given the **sum** of the losses of `batch`'s targets.

        A step's gradients add up to those of the mean over its targets. It gives the batch's share
        of that mean, detached.
        """
        _refuse_second_scaling(self._accelerator)
        share = summed_loss / max(batch.global_targets, 1)
        # The replicas' gradients are averaged, and we want their sum.
        self._accelerator.backward(share * self.world_size)
        return share.detach()

    def log(self, values: dict[str, Any] | None = None) -> None:
        """Gives `values` and the loader's own figures to the accelerator's trackers."""
        self._accelerator.log({**(values or {}), **self._meter.read()}, step=self.position)


def _refuse_second_scaling(accelerator: Accelerator) -> None:
    if accelerator.gradient_accumulation_steps != 1:
        raise SettingsError(
            f"the Accelerator's gradient_accumulation_steps is "
            f"{accelerator.gradient_accumulation_steps}, but the loader's global_batch_size "
            "decides the accumulation, so the loss would be divided twice; leave it at 1"
        )
    if accelerator.step_scheduler_with_optimizer:
        raise SettingsError(
            "the Accelerator's step_scheduler_with_optimizer is True, so a scheduler would step "
            "once for each process, but the loader's train_iters and epochs count whole steps; "
            "give Accelerator(step_scheduler_with_optimizer=False)"
        )


def _processes_per_replica(accelerator: Accelerator) -> int:
    layout = accelerator.parallelism_config
    if layout is None:
        return 1
    if layout.cp_size > 1 or layout.sp_size > 1:
        raise SettingsError(
            f"the Accelerator's cp_size is {layout.cp_size} and its sp_size {layout.sp_size}, but "
            "the loader does not cut its batches for them; leave both at 1"
        )
    return int(layout.tp_size)
