"""The loader under torchtitan. In a recipe:

def my_llama() -> Trainer.Config:
    config = llama3_8b()
    return configure(config, data_path="corpus", split="99,1", packing="best-fit")
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import torch
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.models.deepseek_v3.mtp import get_mtp_token_counts
from torchtitan.observability import structured_logger
from torchtitan.trainer import Trainer

from pretrain_loader import IGNORE_LABEL, JobError, SettingsError
from pretrain_loader.torch import Batch, Loader
from pretrain_loader.trainers import Keywords, Meter, eval_samples_within

__all__ = ["DataLoader", "configure"]

_log = logging.getLogger(__name__)


def configure(config: Trainer.Config, **keywords: Any) -> Trainer.Config:
    """Puts the loader in `config`, and in its validator if it has one. Gives `config` back.

    The keywords are those of `pretrain_loader.torch.Loader`. The sequence length, the batch sizes
    and the run's length come from `config.training`, as that stands when the trainer is built.
    """
    config.dataloader = DataLoader.Config(
        keywords=keywords,
        max_num_documents=config.dataloader.max_num_documents,
        num_mtp_layers=config.dataloader.num_mtp_layers,
        trainer_config=_Reference(config),
    )
    if config.validator is not None:
        config.validator.dataloader = replace(config.dataloader, is_validation=True)
        # torchtitan refuses a whole pass on several ranks, since its own loader's may be uneven.
        if config.validator.steps == -1:
            config.validator.steps = sys.maxsize
    return config


class _Reference:
    """Points back at the trainer's config, where torchtitan's walks over it do not follow.

    In a deep copy of the config, such as `apply_transforms` makes, it points at the copy.
    """

    def __init__(self, config: Trainer.Config) -> None:
        self._config = config

    def __call__(self) -> Trainer.Config:
        return self._config


class DataLoader(BaseDataLoader):
    """torchtitan builds this from the `Config` that `configure` makes."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        """What `configure` puts in the trainer's."""

        keywords: dict[str, Any]
        trainer_config: _Reference
        """torchtitan does not tell a data loader the size of a step, or how many there are."""
        is_validation: bool = False
        repeat: bool = False
        """torchtitan's validator sets it. A validation is one pass all the same."""

    loader: Loader

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        max_context_length: int,
        num_tokens_per_microbatch: int,
        **unused: Any,
    ) -> None:
        """Every rank must call this."""
        self._config = config
        self._trainer = trainer = config.trainer_config()
        self.max_num_documents = config.max_num_documents
        has_pipeline = trainer.parallelism.pipeline_parallel_degree > 1
        self._pipeline_batches = trainer.parallelism.num_pp_microbatches if has_pipeline else 1
        self._is_in_step = False

        keywords = Keywords(config.keywords)
        dist = torch.distributed
        processes = dist.get_world_size() if dist.is_initialized() else dp_world_size
        keywords.place(dp_rank, dp_world_size, processes, "torchtitan's parallelism")
        least_tokens = num_tokens_per_microbatch * self._pipeline_batches * dp_world_size
        step_tokens = trainer.training.num_tokens_per_train_step
        step_tokens = least_tokens if step_tokens < 0 else step_tokens
        _take_sizes(keywords, max_context_length, num_tokens_per_microbatch, step_tokens)
        if not keywords.given.keys() & {"epochs", "train_iters", "train_samples"}:
            keywords.suggest("train_iters", trainer.training.steps)
        keywords.suggest("reset_position_ids", True)
        keywords.suggest("pin_memory", torch.accelerator.is_available())

        self.loader = Loader(**keywords.merged)
        self._check_length()
        if config.is_validation:
            samples = trainer.validator.steps * least_tokens // max_context_length
            if cap := eval_samples_within(self.loader, samples):
                keywords.take("eval_samples", cap, "the most that validator.steps has room for")
                self.loader.close()
                self.loader = Loader(**keywords.merged)

    def __iter__(self) -> Iterator[TokenizedTrainingMicrobatch]:
        """Every rank must take each."""
        return self._validation() if self._config.is_validation else self._training()

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank, so it resumes under any parallelism."""
        if self._is_in_step:
            raise JobError(
                f"torchtitan is saving within step {self.loader.position} of the loader, so their "
                "steps differ in size; call configure on the very config that is built"
            )
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carries on from a state, in constant time."""
        if state_dict:
            self.loader.load_state_dict(state_dict)
            self._check_length()

    def close(self) -> None:
        """Stops the loader's threads."""
        self.loader.close()

    def _check_length(self) -> None:
        """torchtitan would end a run that is short of data with only a warning."""
        planned, steps = self.loader.planned_steps, self._trainer.training.steps
        if planned != steps:
            raise SettingsError(
                f"the loader's train_iters or epochs give {planned} steps that are not skipped, "
                f"but training.steps is {steps}; make them agree"
            )
        if self._trainer.validator is not None and not self.loader.validation_samples:
            raise SettingsError(
                "the config has a validator, but the loader has no validation; give it split or "
                "valid_data_path"
            )

    def _training(self) -> Iterator[TokenizedTrainingMicrobatch]:
        meter = Meter(self.loader)
        for batch in self.loader:
            self._is_in_step = not batch.ends_step
            if batch.ends_step and (batch.step + 1) % self._trainer.metrics.log_freq == 0:
                figures = meter.read()
                structured_logger.log_trace_scalar(figures)
                _log.info("  ".join(f"{name}: {value:.4g}" for name, value in figures.items()))
            yield self._microbatch(batch)

    def _validation(self) -> Iterator[TokenizedTrainingMicrobatch]:
        validation = self.loader.validation()
        for batch in validation:
            last = self._microbatch(batch)
            yield last
        # The validator drops micro-batches that do not fill a pipeline, so add some of no targets.
        filler = replace(
            last,
            labels=torch.full_like(last.labels, IGNORE_LABEL),
            loss_token_counts=torch.zeros_like(last.loss_token_counts),
        )
        yield from repeat(filler, -len(validation) % self._pipeline_batches)

    def _microbatch(self, batch: Batch) -> TokenizedTrainingMicrobatch:
        inputs = batch.huggingface()
        tokens, labels = inputs["input_ids"], inputs["shift_labels"].flatten()
        positions = inputs.get("position_ids", torch.arange(tokens.shape[1]).expand_as(tokens))
        positions = positions.flatten()
        padding = batch.padding_mask().flatten()
        documents = int(((positions == 0) & ~padding).sum())
        if self.max_num_documents is not None and documents > self.max_num_documents:
            raise SettingsError(
                f"a micro-batch of step {batch.step} holds {documents} documents, but "
                f"dataloader.max_num_documents is {self.max_num_documents}; raise it"
            )
        loss_counts, routing_counts = get_mtp_token_counts(
            target_mask=labels != IGNORE_LABEL,
            positions=positions,
            padding_mask=padding,
            num_mtp_layers=self._config.num_mtp_layers,
        )
        return TokenizedTrainingMicrobatch(
            input=tokens.flatten(),
            labels=labels,
            positions=positions,
            padding_mask=padding,
            loss_token_counts=loss_counts if self._config.num_mtp_layers else loss_counts[0],
            routing_token_counts=routing_counts,
        )


def _take_sizes(keywords: Keywords, length: int, micro_tokens: int, step_tokens: int) -> None:
    micro_name = "training.num_tokens_per_microbatch_per_dp_rank"
    if micro_tokens % length:
        raise SettingsError(
            f"{micro_name} is {micro_tokens}, but the loader's rows have max_context_length = "
            f"{length} tokens; make it a multiple of that"
        )
    keywords.take("seq_length", length, "training.max_context_length")
    keywords.take("micro_batch_size", micro_tokens // length, f"{micro_name} in rows")
    size = step_tokens // length
    keywords.take("global_batch_size", size, "training.num_tokens_per_train_step in rows")

    fixed = "training.num_tokens_per_train_step fixes the micro-batches of every step"
    keywords.refuse("max_tokens_per_micro_batch", because=f'{fixed} (try packing="best-fit")')
    keywords.refuse_in_stages("seq_length", because="training.max_context_length is every step's")
    keywords.refuse("stop_step", because="training.steps says when to stop")
    if any(
        stage.get("global_batch_size", size) != size for stage in keywords.given.get("stage", [])
    ):
        raise SettingsError(f"a stage changes the global_batch_size, but {fixed}; leave that out")
