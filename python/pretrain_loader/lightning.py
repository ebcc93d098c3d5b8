"""The loader under Lightning.

    class Gpt(Module):
        def logits(self, batch): ...
        def configure_optimizers(self): ...

    data = DataModule(data_path="corpus", split="99,1", global_batch_size=512, micro_batch_size=4)
    lightning.Trainer(max_steps=10_000).fit(Gpt(), data, ckpt_path="last")

One batch of Lightning's is one whole step of the loader's: a list of this rank's micro-batches.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.strategies import FSDPStrategy

from pretrain_loader import SettingsError, Validation
from pretrain_loader.torch import Batch, Loader
from pretrain_loader.trainers import Keywords, Meter

__all__ = ["DataModule", "Module"]

# What Lightning makes of `max_epochs` when it is given neither that nor `max_steps`.
_DEFAULT_MAX_EPOCHS = 1000


class DataModule(LightningDataModule):
    """It takes the keywords of `pretrain_loader.torch.Loader`, and goes with a `Module`.

    The run's length may be left to the `Trainer`'s `max_steps` or `max_epochs`.
    """

    trainer: Trainer
    loader: Loader
    """From `setup` on."""
    meter: Meter
    """Its figures."""
    validation: Validation[Batch]
    """The pass that is under way."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__()
        self._keywords = keywords
        # The `Trainer`'s step, and the loader's, as the latest batch was handed out.
        self._handed_out: tuple[int, int] | None = None

    def setup(self, stage: str) -> None:
        """Makes the loader, now that the ranks exist."""
        trainer = self.trainer
        if not isinstance(trainer.lightning_module, Module):
            raise SettingsError(
                f"{type(trainer.lightning_module).__name__} would take a whole step for one batch; "
                "derive it from pretrain_loader.lightning.Module"
            )
        has_loader = hasattr(self, "loader")
        if stage != "fit" and has_loader:
            return
        keywords = Keywords(self._keywords)
        layout = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        keywords.place(layout["rank"], layout["num_replicas"], trainer.world_size, "the strategy")
        keywords.suggest("pin_memory", trainer.strategy.root_device.type == "cuda")
        if stage == "fit":
            _take_from_trainer(keywords, trainer)
        elif not keywords.given.keys() & {"epochs", "train_iters", "train_samples"}:
            keywords.suggest("train_iters", 0)

        # A second `fit` of one `Trainer` carries on from the first.
        earlier = self.state_dict() if has_loader and trainer.global_step > 0 else None
        self.loader = Loader(**keywords.merged)
        self.meter = Meter(self.loader)
        self._handed_out = None
        if stage == "fit":
            _match_length(self.loader, trainer)
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            if not any(isinstance(callback, _EndWithTheLoader) for callback in callbacks):
                callbacks.insert(0, _EndWithTheLoader())
        if earlier is not None:
            self.load_state_dict(earlier)

    def train_dataloader(self) -> Any:
        """The steps. Their number in an epoch stays the same on a resume."""
        return _Steps(self)

    def val_dataloader(self) -> Any:
        """The steps of a validation, which begins again for each loop."""
        return _ValidationSteps(self) if self.loader.validation_samples else []

    def state_dict(self) -> dict[str, Any]:
        """The loader's state. A step that the optimizer has not finished will be taken again."""
        if self._handed_out is not None and self._handed_out[0] == self.trainer.global_step:
            return self.loader.state_dict(self._handed_out[1])
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carries on from a checkpoint, if this is a `fit`."""
        if self.trainer.state.fn == "fit":
            self.loader.load_state_dict(state_dict)

    def _steps(self) -> Iterator[list[Batch]]:
        loader, trainer = self.loader, self.trainer
        if loader.position < trainer.global_step:
            raise SettingsError(
                f"the Trainer is at step {trainer.global_step} and the loader at step "
                f"{loader.position}, so the checkpoint had no state of this DataModule. To go on "
                f"all the same, give it start_step={trainer.global_step}; samples may then come "
                "again"
            )
        for step in loader.steps():
            self._handed_out = trainer.global_step, step.number
            batches = list(step)
            # Skipped steps leave the last epoch short, and Lightning would wait for more.
            if loader.planned_steps < loader.total_steps:
                trainer.should_stop |= trainer.global_step + 1 >= loader.planned_steps
            yield batches
        trainer.should_stop = True


class _EndWithTheLoader(Callback):
    """Lightning counts an epoch that was cut short as done, so a resumed run would end early.

    The limits are changed only once `configure_optimizers` has had the user's own.
    """

    _limits: tuple[int | None, int] | None = None

    def on_fit_start(self, trainer: Any, module: LightningModule) -> None:
        if trainer.ckpt_path is None and trainer.global_step == 0:
            return
        self._limits = trainer.max_epochs, trainer.max_steps
        steps = trainer.datamodule.loader.planned_steps
        if trainer.max_steps != -1:
            steps = min(steps, trainer.max_steps)
        trainer.fit_loop.max_epochs, trainer.fit_loop.epoch_loop.max_steps = -1, steps

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._limits is not None:
            trainer.fit_loop.max_epochs, trainer.fit_loop.epoch_loop.max_steps = self._limits
            self._limits = None

    def on_exception(self, trainer: Trainer, module: LightningModule, _: BaseException) -> None:
        self.on_fit_end(trainer, module)


class _Steps:
    def __init__(self, data: DataModule) -> None:
        self._data = data

    def __len__(self) -> int:
        return self._data.loader.steps_per_epoch or self._data.loader.planned_steps

    def __iter__(self) -> Iterator[list[Batch]]:
        return self._data._steps()

    # These tell Lightning that it can resume in mid-epoch. The state is the `DataModule`'s, since
    # Lightning loads none here if `configure_optimizers` has asked for the length.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


class _ValidationSteps:
    def __init__(self, data: DataModule) -> None:
        data.validation = self._validation = data.loader.validation()
        self._length = len(self._validation.steps())

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list[Batch]]:
        self._validation.restart()
        return map(list, self._validation.steps())


class Module(LightningModule):
    """A causal language model. Give it `logits` and `configure_optimizers`.

    Optimisation stays automatic, so the `Trainer`'s clipping, schedulers and precision all work. It
    logs `train_loss`, `val_loss`, `val_loss/SOURCE` and the loader's figures.
    """

    def logits(self, batch: Batch) -> torch.Tensor:
        """The model's logits for each of `batch.tokens`."""
        raise NotImplementedError(f"{type(self).__name__} needs logits(batch), or token_losses")

    def token_losses(self, batch: Batch) -> torch.Tensor:
        """A loss for each input, which is 0 where its label is no target."""
        return batch.token_losses(self.logits(batch))

    def training_step(self, step: list[Batch], index: int) -> torch.Tensor:
        """Leaves only the last micro-batch's backward pass to Lightning, and so only one sync."""
        _refuse_accumulation(self.trainer)
        if len(step) > 1 and isinstance(self.trainer.strategy, FSDPStrategy):
            raise SettingsError(
                f"a step has {len(step)} micro-batches on this rank, but FSDPStrategy allows one "
                "backward pass in a training_step; use ModelParallelStrategy or DDP, or make "
                "global_batch_size one micro-batch for each rank"
            )
        loader = self._data().loader
        optimizer = self.trainer.optimizers[0]
        optimizer.zero_grad()
        # The replicas' gradients are averaged, and we want their sum.
        scale = loader.world_size / max(step[0].global_targets, 1)
        total = torch.zeros((), device=self.device)
        for batch in step:
            loss = self.token_losses(batch).sum() * scale
            if not batch.ends_step:
                self.trainer.strategy.backward(loss, optimizer)
                loss = loss.detach()
            total = total + loss
        self.log("train_loss", total, prog_bar=True, sync_dist=True, batch_size=1)
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and (self.global_step + 1) % interval == 0:
            self.log_dict(self._data().meter.read(), batch_size=1)
        return total

    def optimizer_zero_grad(self, *arguments: Any, **keywords: Any) -> None:
        """Does nothing: Lightning calls it after `training_step`, whose gradients must stay."""

    def validation_step(self, step: list[Batch], index: int) -> None:
        """Adds each sample's loss to the exact sum."""
        for batch in step:
            losses = batch.sum_by_sample(self.token_losses(batch).double())
            self._data().validation.add(batch, losses)

    def on_validation_epoch_end(self) -> None:
        """Logs the exact losses. If you override it, call it."""
        trainer = self.trainer
        is_limited = isinstance(trainer.limit_val_batches, int) or trainer.limit_val_batches < 1
        result = self._data().validation.result(partial=trainer.sanity_checking or is_limited)
        losses = {f"val_loss/{name}": source.loss for name, source in result.sources.items()}
        # Lightning wants a reduction, and the greatest of equal values loses no bits.
        self.log("val_loss", result.loss, prog_bar=True, sync_dist=True, reduce_fx="max")
        self.log_dict(losses, sync_dist=True, reduce_fx="max")

    def _data(self) -> DataModule:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, DataModule):
            raise SettingsError("give the Trainer a pretrain_loader.lightning.DataModule")
        return data


def _refuse_accumulation(trainer: Any) -> None:
    """A `GradientAccumulationScheduler` sets it in the course of the run."""
    if trainer.accumulate_grad_batches != 1:
        raise SettingsError(
            f"the Trainer's accumulate_grad_batches is {trainer.accumulate_grad_batches}, but the "
            "loader's global_batch_size decides the accumulation; leave it at 1"
        )


def _take_from_trainer(keywords: Keywords, trainer: Any) -> None:
    _refuse_accumulation(trainer)
    if trainer.overfit_batches:
        raise SettingsError(
            f"the Trainer's overfit_batches is {trainer.overfit_batches}, but the loader does not "
            "start again; leave it at 0, and give a small data_path"
        )
    keywords.refuse("stop_step", because="the Trainer's max_steps says when to stop")
    has_steps = bool(keywords.given.keys() & {"train_iters", "train_samples"})
    has_length = has_steps or "epochs" in keywords.given
    limits = trainer.max_epochs, trainer.max_steps
    if has_length and (trainer.fast_dev_run or limits == (_DEFAULT_MAX_EPOCHS, -1)):
        return
    if not has_length and limits == (-1, -1):
        raise SettingsError(
            "the Trainer has neither max_steps nor max_epochs, and the loader neither train_iters "
            "nor epochs; give one of them, however large"
        )

    # An unbroken stream is one epoch of Lightning's.
    is_stream = has_steps or (trainer.max_steps != -1 and "epochs" not in keywords.given)
    if trainer.max_epochs != -1 and not (is_stream and trainer.max_epochs == 1):
        because = f"the Trainer's max_epochs is {trainer.max_epochs}"
        keywords.refuse("train_iters", "train_samples", because=because)
        keywords.take("epochs", trainer.max_epochs, "the Trainer's max_epochs")
    elif trainer.max_steps != -1 and is_stream:
        because = f"the Trainer's max_steps is {trainer.max_steps}"
        keywords.refuse("train_samples", because=because)
        keywords.take("train_iters", trainer.max_steps, "the Trainer's max_steps")


def _match_length(loader: Loader, trainer: Trainer) -> None:
    if trainer.max_epochs == _DEFAULT_MAX_EPOCHS and trainer.max_steps == -1:
        in_epoch = loader.steps_per_epoch or max(loader.total_steps, 1)
        trainer.fit_loop.max_epochs = loader.total_steps // in_epoch
    elif trainer.max_epochs == -1 and trainer.max_steps > loader.total_steps:
        raise SettingsError(
            f"the loader's epochs make {loader.total_steps} steps, but the Trainer's max_steps is "
            f"{trainer.max_steps}; leave one of them out"
        )
