"""From `TrainingArguments` to the loader's keywords."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import transformers
from transformers import TrainingArguments

from pretrain_loader import SettingsError
from pretrain_loader.trainers import Keywords

GLOBAL_BATCH = "per_device_train_batch_size × gradient_accumulation_steps × data-parallel processes"

# Arguments that must keep their defaults, and what to do instead. The last ones are TRL's.
_UNSUPPORTED = {
    "ignore_data_skip": "the loader resumes at its saved step at once, and would replay nothing",
    "auto_find_batch_size": "that would change the loader's global_batch_size, and so its steps",
    "train_sampling_strategy": "the loader's order and balance decide that",
    "packing": "the loader's packing and max_tokens_per_micro_batch decide that",
    "padding_free": "the loader's max_tokens_per_micro_batch decides that",
    "completion_only_loss": "the loader's train_on decides that",
    "assistant_only_loss": "the loader's train_on decides that, and keeps to the assistant's turns",
    "truncation_mode": "the loader's too_long decides that",
    "chat_template_path": "the loader's chat_template decides that",
}


def loader_keywords(data: Mapping[str, Any], trainer: transformers.Trainer) -> dict[str, Any]:
    args = trainer.args
    _refuse_unsupported(trainer)
    keywords = Keywords(data)
    sharing = trainer.get_tp_size()
    replicas = args.world_size // sharing
    keywords.place(args.process_index // sharing, replicas, args.world_size, "the Trainer")

    _take_batch_sizes(keywords, args, replicas)
    _take_length(keywords, args)
    if args.data_seed is None:
        keywords.take("seed", args.seed, "TrainingArguments' seed (with no data_seed)")
    else:
        keywords.take("seed", args.data_seed, "TrainingArguments' data_seed")
    if length := vars(args).get("max_length"):
        if _is_changed(args, "max_length"):
            keywords.take("seq_length", length, "max_length")
        keywords.suggest("seq_length", length)
    keywords.refuse("stop_step", because="TrainingArguments' max_steps says when to stop")
    keywords.suggest("pin_memory", args.dataloader_pin_memory and args.device.type == "cuda")
    return keywords.merged


def refuse_arguments(args: TrainingArguments) -> None:
    for name, reason in _UNSUPPORTED.items():
        if _is_changed(args, name):
            raise SettingsError(f"{name} is {getattr(args, name)!r}, but {reason}; leave it out")


def warn_of_intervals_in_epochs(args: TrainingArguments) -> None:
    """For a run that is one unbroken stream."""
    for name in "save_strategy", "eval_strategy", "logging_strategy":
        if getattr(args, name) == "epoch":
            warnings.warn(
                f'{name} is "epoch", but a run of max_steps is one epoch, so that comes only at '
                'its end; give "steps"',
                stacklevel=2,
            )


def _refuse_unsupported(trainer: transformers.Trainer) -> None:
    args = trainer.args
    refuse_arguments(args)
    if args.world_size > 1 and not args.average_tokens_across_devices:
        raise SettingsError(
            "average_tokens_across_devices is False, but the loader's global_targets are those of "
            "all processes; leave it at True"
        )
    if args.n_gpu > 1:
        raise SettingsError(
            f"this one process has {args.n_gpu} GPUs, and DataParallel would cut the loader's "
            "batches; launch with torchrun or accelerate, or set CUDA_VISIBLE_DEVICES to one"
        )
    if trainer.get_cp_size() > 1 or trainer.get_sp_size() > 1:
        raise SettingsError(
            f"parallelism_config has cp_size {trainer.get_cp_size()} and sp_size "
            f"{trainer.get_sp_size()}, but the loader does not cut its batches for them; leave "
            "both at 1"
        )


def _take_batch_sizes(keywords: Keywords, args: TrainingArguments, replicas: int) -> None:
    micro = args.per_device_train_batch_size
    size = micro * args.gradient_accumulation_steps * replicas
    given = keywords.given.get("global_batch_size")
    # These two let a step have a size that no arguments multiply to.
    if "max_tokens_per_micro_batch" in keywords.given:
        names = "per_device_train_batch_size", "gradient_accumulation_steps"
        stands = given is not None and not any(_is_changed(args, name) for name in names)
    else:
        keywords.take("micro_batch_size", micro, "TrainingArguments' per_device_train_batch_size")
        is_padded = keywords.given.get("allow_padding", False)
        stands = is_padded and isinstance(given, int) and size - micro * replicas < given <= size
    if not stands:
        keywords.take("global_batch_size", size, f"TrainingArguments' {GLOBAL_BATCH}")


def _take_length(keywords: Keywords, args: TrainingArguments) -> None:
    has_steps = "train_iters" in keywords.given or "train_samples" in keywords.given
    if args.max_steps > 0:
        because = f"TrainingArguments' max_steps is {args.max_steps}"
        keywords.refuse("epochs", "train_samples", because=because)
        keywords.take("train_iters", args.max_steps, "TrainingArguments' max_steps")
    elif _is_changed(args, "num_train_epochs") or not has_steps:
        name = "TrainingArguments' num_train_epochs"
        if len(keywords.given.get("source", ())) > 1:
            raise SettingsError(f"a mixture has no epochs; give max_steps in place of {name}")
        because = f"{name} is {args.num_train_epochs}"
        keywords.refuse("train_iters", "train_samples", because=because)
        keywords.take("epochs", math.ceil(args.num_train_epochs), name)
        keeps_last = not args.dataloader_drop_last
        keywords.take("no_drop_last", keeps_last, "`not dataloader_drop_last`")


def _is_changed(args: TrainingArguments, name: str) -> bool:
    field = args.__dataclass_fields__.get(name)
    return field is not None and getattr(args, name) != field.default
