"""The `Trainer`'s hooks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
import transformers
from transformers.trainer_utils import EvalLoopOutput, get_last_checkpoint

from pretrain_loader import SettingsError
from pretrain_loader.torch import Loader
from pretrain_loader.trainers import Meter

from . import _losses, _place
from ._arguments import loader_keywords, refuse_arguments, warn_of_intervals_in_epochs
from ._batches import Inputs, TrainingBatches, ValidationBatches
from ._model import Probe, accepted_by, logits_of


class TrainerMixin(transformers.Trainer):
    """Gives `data=` to any subclass of the `Trainer`. Put it first among the bases.

    class SFTTrainer(TrainerMixin, trl.SFTTrainer): ...
    """

    model: torch.nn.Module
    loader: Loader
    """The loader. Each call of `train` makes a new one."""

    def __init__(self, *positional: Any, data: Mapping[str, Any], **keywords: Any) -> None:
        """Every process must call this.

        Args:
            data: The loader's keywords, in place of `train_dataset`. Its batch sizes, length and
                seed come from `args`.
            *positional: As for the `Trainer`.
            **keywords: Likewise. An `eval_dataset` takes the place of the loader's validation, and
                a `data_collator` serves only that and `predict`.
        """
        if not isinstance(data, Mapping):
            raise SettingsError(
                f"data is a {type(data).__name__}; give the loader's keywords, such as "
                '{"data_path": "corpus"}'
            )
        if keywords.get("train_dataset") is not None:
            raise SettingsError("both data and train_dataset are given; leave train_dataset out")
        # TRL's constructor would blame the stand-in for some of them.
        if keywords.get("args") is not None:
            refuse_arguments(keywords["args"])
        own_evaluation = keywords.get("eval_dataset") is None
        stand_in = self._stand_in_dataset()
        keywords["train_dataset"] = stand_in
        if own_evaluation:
            keywords["eval_dataset"] = stand_in
        super().__init__(*positional, **keywords)
        self.train_dataset = None
        if own_evaluation:
            self.eval_dataset = None

        self._data = dict(data)
        self._checkpoint: str | None = None
        self._meter: Meter | None = None
        self._validation: ValidationBatches | None = None
        self._is_model_checked = False
        self._loss_from_logits: Any = None
        self.loader = Loader(**loader_keywords(self._data, self))
        if (
            own_evaluation
            and self.args.eval_strategy != "no"
            and not self.loader.validation_samples
        ):
            raise SettingsError(
                "eval_strategy is set, but data has no validation; give it split or valid_data_path"
            )
        if self.compute_loss_func is not None:
            self.compute_loss_func = partial(
                _losses.with_logits_for_each_label, self.compute_loss_func
            )
        self.add_callback(_place.PretrainLoaderCallback)

    def _stand_in_dataset(self) -> Any:
        """For the constructors, which insist on one. TRL's insist on its type too."""
        rows = [{"input_ids": [0, 0]}]
        if not any(base.__module__.startswith("trl.") for base in type(self).__mro__):
            return rows
        import datasets

        return datasets.Dataset.from_list(rows)

    # Training

    def train(self, resume_from_checkpoint: Any = None, *more: Any, **keywords: Any) -> Any:
        self._checkpoint = resume_from_checkpoint
        if resume_from_checkpoint is True:
            self._checkpoint = get_last_checkpoint(self.args.output_dir)
        # Every process must resume from the one whose place is read.
        return super().train(self._checkpoint or resume_from_checkpoint, *more, **keywords)

    def get_train_dataloader(self) -> Any:
        return TrainingBatches(self.loader, self.args.gradient_accumulation_steps)

    def set_initial_training_values(
        self, args: transformers.TrainingArguments, dataloader: Any
    ) -> tuple[int, int, int, int, int, int, int]:
        # The arguments may have been changed since, as by a search for hyperparameters.
        keywords = loader_keywords(self._data, self)
        self.loader.close()
        self.loader = dataloader.loader = Loader(**keywords)
        self._meter = None
        self._is_model_checked = False
        if self.loader.steps_per_epoch is None:
            warn_of_intervals_in_epochs(args)
        steps_done = _place.resume(self.loader, self._checkpoint) if self._checkpoint else 0

        steps = steps_done + len(self.loader.steps())
        if self.loader.steps_per_epoch is not None:
            steps = min(steps, math.ceil(args.num_train_epochs * self.loader.steps_per_epoch))
        in_epoch = self.loader.steps_per_epoch or max(steps, 1)
        epochs = math.ceil(steps / in_epoch) if steps > steps_done else 0
        size = keywords.get("global_batch_size", self.get_total_train_batch_size(args))
        batches_in_epoch = in_epoch * args.gradient_accumulation_steps
        return epochs, in_epoch, in_epoch * size, steps * size, size, batches_in_epoch, steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], torch.Tensor]:
        self._check_model(self.model_wrapped)
        if self._meter is None:
            self._meter = Meter(self.loader)
            _place.put_before_those_that_save(self.callback_handler.callbacks)
        parts = list(islice(epoch_iterator, num_batches))
        return parts, torch.tensor(max(parts[0].step[0].global_targets, 1), device=device)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, Inputs):
            return super().training_step(model, inputs, num_items_in_batch)
        # A loss that is a mean for each micro-batch, such as a router's, is divided by this.
        self.current_gradient_accumulation_steps = len(inputs.step)
        if len(inputs.batches) == 1:
            return super().training_step(model, dict(inputs), num_items_in_batch)

        loss = torch.zeros((), device=self.args.device)
        syncs = self.accelerator.sync_gradients
        for batch in inputs.batches:
            self.accelerator.sync_gradients = syncs and batch.ends_step
            # In the other parts the `Trainer` has already put the sync off.
            waits = syncs and not batch.ends_step and not self.is_deepspeed_enabled
            with self.accelerator.no_sync(model) if waits else nullcontext():
                one = Inputs.of([batch], inputs.step)
                loss += self.training_step(model, one, num_items_in_batch)
        return loss

    def compute_loss(self, model: Any, inputs: Any, *more: Any, **keywords: Any) -> Any:
        if "shift_labels" in inputs and self.compute_loss_func is not None:
            labels = _losses.unshifted(inputs["shift_labels"])
            inputs = {**accepted_by(self.model, inputs), "labels": labels}
        return super().compute_loss(model, inputs, *more, **keywords)

    def log(self, logs: dict[str, float], *more: Any, **keywords: Any) -> None:
        if "loss" in logs and self._meter is not None:
            logs.update(self._meter.read())
        super().log(logs, *more, **keywords)

    def _check_model(self, wrapped: torch.nn.Module) -> None:
        if self._is_model_checked:
            return
        probe = Probe(self.model, wrapped, self.args.device)
        if self.loader.keeps_documents_apart:
            has_budget = "micro_batch_size" not in loader_keywords(self._data, self)
            probe.check_documents_stay_apart(1 if has_budget else min(self._train_batch_size, 2))
        if self.compute_loss_func is self._loss_from_logits:
            self.compute_loss_func = None
        smoothing = self.args.label_smoothing_factor
        if self.compute_loss_func is None and (
            smoothing or not self.model_accepts_loss_kwargs or not probe.takes_our_labels()
        ):
            self._loss_from_logits = partial(_losses.mean_cross_entropy, smoothing=smoothing)
            self.compute_loss_func = self._loss_from_logits
        self._is_model_checked = True

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if eval_dataset is None and self.eval_dataset is None:
            return ValidationBatches(self.loader)
        return super().get_eval_dataloader(eval_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        self._validation = dataloader if isinstance(dataloader, ValidationBatches) else None
        output = super().evaluation_loop(
            dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        )
        if self._validation is None:
            return output
        result = self._validation.validation.result()
        metrics = {**(output.metrics or {}), f"{metric_key_prefix}_loss": result.loss}
        for name, source in result.sources.items():
            metrics[f"{metric_key_prefix}_{name}_loss"] = source.loss
        return output._replace(metrics=metrics, num_samples=result.samples)

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, *more: Any, **keywords: Any
    ) -> Any:
        if self._validation is None or not isinstance(inputs, Inputs):
            return super().prediction_step(model, inputs, prediction_loss_only, *more, **keywords)
        self._check_model(model)
        [batch] = inputs.batches
        on_device = self._prepare_inputs(dict(inputs))
        labels = on_device.pop("labels")
        del on_device["shift_labels"]
        with torch.no_grad(), self.compute_loss_context_manager():
            logits = logits_of(model(**accepted_by(self.model, on_device)))
        losses = batch.token_losses(logits).double()
        self._validation.validation.add(batch, batch.sum_by_sample(losses))
        loss = losses.sum().float() / max(batch.targets, 1)
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)


class Trainer(TrainerMixin):
    """A `transformers.Trainer` that takes `data`, the loader's keywords, in place of a dataset."""
