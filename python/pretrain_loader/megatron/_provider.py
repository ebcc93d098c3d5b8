"""The function that Megatron calls for its data, and the iterators that it gives."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.num_microbatches_calculator import get_num_microbatches
from megatron.training import global_vars, print_rank_0

from pretrain_loader import JobError, SettingsError
from pretrain_loader.torch import Batch, Loader
from pretrain_loader.trainers import Keywords, Meter, eval_samples_within

from . import _arguments, _place

Batches = Iterator[dict[str, torch.Tensor]]
Iterators = tuple[Batches | None, Batches | None, None]


def provider(**keywords: Any) -> Callable[..., Iterators]:
    """Makes the `train_valid_test_dataset_provider` for Megatron's `pretrain`.

    The keywords are those of `pretrain_loader.torch.Loader`, for what Megatron has no flag for,
    such as `order`, `packing` or `config`.
    """

    def provide(samples: Sequence[int], vp_stage: int | None = None) -> Iterators:
        return _iterators(keywords, global_vars.get_args(), samples[0])

    # Otherwise Megatron calls it on only some ranks, and those could make no group.
    provide.is_distributed = True  # type: ignore[attr-defined]
    return provide


def _iterators(given: Mapping[str, Any], args: Namespace, train_samples: int) -> Iterators:
    progress = global_vars.get_train_state()
    keywords = _arguments.loader_keywords(given, args, train_samples)
    _check_consumed(keywords, progress.iteration, progress.consumed_train_samples)
    group = _group_of_this_stage()
    if group is None:
        return None, None, None

    keywords.take("rank", parallel_state.get_data_parallel_rank(), "Megatron's")
    keywords.take("world_size", parallel_state.get_data_parallel_world_size(), "Megatron's")
    keywords.suggest("pin_memory", torch.accelerator.is_available())
    keywords.merged.update(group=group, start_step=progress.iteration)
    loader = Loader(**keywords.merged)
    _arguments.check_fits(loader, args)
    if dist.get_rank() == 0:
        if progress.iteration > 0:
            is_megatrons = keywords.given.get("order") == "megatron"
            is_told = keywords.given.get("start_step") == progress.iteration
            _place.check_past(loader, args, is_megatrons or is_told)
        _place.leave_plan(loader, args)

    validation = None
    if args.eval_iters:
        validation = _validation(_validation_loader(loader, keywords, args), args)
    return _training(loader, args), validation, None


def _check_consumed(keywords: Keywords, iteration: int, consumed: int) -> None:
    planned = _arguments.samples_before(iteration, keywords)
    if planned != consumed:
        raise SettingsError(
            f"the checkpoint's {iteration} iterations took {consumed} samples, but by this "
            f"launch's --global-batch-size they would have taken {planned}; give the loader the "
            "first global_batch_size, and a stage for each change"
        )


def _group_of_this_stage() -> dist.ProcessGroup | None:
    """Every rank must call this. Gives `None` on those that get their batches by broadcast.

    A pipeline's stages ask for a step at different times, so none may wait for another.
    """
    stage = None
    if parallel_state.get_tensor_model_parallel_rank() == 0:
        stage = parallel_state.get_pipeline_model_parallel_rank()
    stages: list[int | None] = [None] * dist.get_world_size()
    dist.all_gather_object(stages, stage)
    groups: dict[int, Any] = {
        each: dist.new_group([r for r, own in enumerate(stages) if own == each], backend="gloo")
        for each in sorted({each for each in stages if each is not None})
    }
    return None if stage is None else groups[stage]


def _training(loader: Loader, args: Namespace) -> Batches:
    meter = Meter(loader)
    for step in loader.steps():
        if len(step) != get_num_microbatches():
            raise SettingsError(
                f"step {step.number} has {len(step)} micro-batches by the loader's "
                f"global_batch_size and stages, but {get_num_microbatches()} by Megatron's "
                "--global-batch-size; make them agree"
            )
        for batch in step:
            if batch.ends_step and (step.number + 1) % args.log_interval == 0:
                _log(meter.read(), step.number + 1)
            yield _in_megatrons_form(batch, args)
    raise JobError(f"the data ended after {loader.total_steps} steps; lower --train-iters")


def _validation_loader(training: Loader, keywords: Keywords, args: Namespace) -> Loader:
    """Megatron validates with batch sizes of its own, and sums the loss itself."""
    cap = eval_samples_within(training, args.eval_iters * args.eval_global_batch_size)
    if cap is not None:
        keywords.take("eval_samples", cap, "the most that --eval-iters has room for")
    own = {
        "global_batch_size": args.eval_global_batch_size,
        "micro_batch_size": args.eval_micro_batch_size,
        "stage": [],
        "train_iters": 0,
        "train_samples": None,
        "start_step": 0,
        "group": False,
    }
    return Loader(**keywords.merged | own)


def _validation(loader: Loader, args: Namespace) -> Batches:
    """Each evaluation gets every target once, and then batches of none."""
    samples = args.eval_iters * args.eval_global_batch_size
    wanted = samples // (args.eval_micro_batch_size * loader.world_size)
    while True:
        validation = loader.validation()
        for batch in validation:
            yield _in_megatrons_form(batch, args)
        filler = _in_megatrons_form(batch, args)
        filler["loss_mask"] = torch.zeros_like(filler["loss_mask"])
        # Megatron changes the dictionary that it is given.
        yield from map(dict, repeat(filler, wanted - len(validation)))


def _in_megatrons_form(batch: Batch, args: Namespace) -> dict[str, torch.Tensor]:
    if _arguments.is_packed(args):
        return batch.megatron(packed="rows")
    data = batch.megatron(attention_mask=args.reset_attention_mask, packed=False)
    rows, length = data["tokens"].shape
    # Megatron has a flag for the positions and another for the mask, where the loader has one.
    if not args.reset_position_ids:
        data["position_ids"] = torch.arange(length).repeat(rows, 1)
    if args.create_attention_mask_in_dataloader and not args.reset_attention_mask:
        data["attention_mask"] = torch.ones(rows, 1, length, length, dtype=torch.bool).triu_(1)
    return data


def _log(figures: dict[str, float], iteration: int) -> None:
    print_rank_0(" | ".join(f"{name}: {value:.4g}" for name, value in figures.items()))
    # Only the last rank has these.
    if tensorboard := global_vars.get_tensorboard_writer():
        for name, value in figures.items():
            tensorboard.add_scalar(name, value, iteration)
    if wandb := global_vars.get_wandb_writer():
        wandb.log(figures, iteration)
