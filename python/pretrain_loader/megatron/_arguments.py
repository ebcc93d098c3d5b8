"""From Megatron's arguments to the loader's keywords."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from megatron.core.num_microbatches_calculator import StepBatchsizeNumMicroBatchesCalculator
from megatron.training import global_vars

from pretrain_loader import SettingsError
from pretrain_loader.torch import Loader
from pretrain_loader.trainers import Keywords

_DATA = "data_path", "train_data_path", "data_args_path", "per_split_data_args_path"

# The data flags that are not honoured, and what to do instead.
_REFUSED = {
    "mock_data": "give --data-path",
    "test_data_path": "the loader has no test pass; give it as --valid-data-path to another launch",
    "sft": 'give packing="best-fit" or "documents", and conversations as --data-path',
    "use_varlen_dataset": 'give packing="best-fit" and --dataloader-inter-document-masking',
    "sequence_packing_scheduler": 'give packing="best-fit"',
    "dynamic_context_parallel": "give --context-parallel-size",
    "hybrid_context_parallel": "give --context-parallel-size",
    "fim_data": "apply fill-in-the-middle when you prepare the data",
    "phase_transition_iterations": "give the loader a stage",
    "rampup_batch_size": "give --step-batch-size-schedule",
    "decrease_batch_size_if_needed": "give a --global-batch-size that fits the ranks",
    "full_validation": "raise --eval-iters until it covers the data, which then counts once",
    "multiple_validation_sets": "validate on them together",
    "allow_ambiguous_pad_tokens": "the loader masks no token by its id; give the data a loss mask",
    "object_storage_cache_path": "give --data-cache-path",
    "dataloader_save": "the loader keeps its plan in --save",
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_packed(args: Namespace) -> bool:
    """Whether Megatron wants `cu_seqlens`."""
    return bool(getattr(args, "dataloader_inter_document_masking", False))


def loader_keywords(given: Mapping[str, Any], args: Namespace, train_samples: int) -> Keywords:
    _refuse_flags(args)
    keywords = Keywords(given)
    for name in _DATA:
        if getattr(args, name, None):
            keywords.refuse(*_DATA, "source", because=f"{flag(name)} names the data")
            keywords.merged[name] = getattr(args, name)
    if not (keywords.given | keywords.merged).keys() & {*_DATA, "source"}:
        raise SettingsError("no data is named; give --data-path")
    for name in "valid_data_path", "split", "seq_length", "micro_batch_size", "seed":
        if getattr(args, name, None) is not None:
            keywords.take(name, getattr(args, name), flag(name))
    keywords.suggest("cache_dir", args.data_cache_path)
    keywords.suggest("io", "mmap" if args.mmap_bin_files else "read")
    keywords.suggest("vocab_size", getattr(args, "padded_vocab_size", None))

    _take_steps(keywords, args, train_samples)
    _take_masks(keywords, args)
    return keywords


def check_fits(loader: Loader, args: Namespace) -> None:
    """What only the data can tell."""
    if loader.has_uneven_targets and not args.calculate_per_token_loss:
        raise SettingsError(
            "masks or padding give the loader's rows unequal numbers of targets, so Megatron's "
            "loss would be a mean of means; give --calculate-per-token-loss"
        )
    says_documents = is_packed(args) or args.reset_position_ids or args.reset_attention_mask
    if loader.keeps_documents_apart and not says_documents:
        raise SettingsError(
            "the loader's packing or reset_position_ids keeps documents apart, but Megatron would "
            "let them attend to each other; give --dataloader-inter-document-masking"
        )
    if args.eval_iters and not loader.validation_samples:
        raise SettingsError(
            f"--eval-iters is {args.eval_iters}, but there is no validation data; give --split or "
            "--valid-data-path, or --eval-iters 0"
        )


def samples_before(step: int, keywords: Keywords) -> int:
    samples = 0
    settings = keywords.given | keywords.merged
    start, size = 0, settings["global_batch_size"]
    for stage in settings.get("stage", []):
        if "global_batch_size" in stage and stage["from_step"] < step:
            samples += (stage["from_step"] - start) * size
            start, size = stage["from_step"], stage["global_batch_size"]
    return int(samples + (step - start) * size)


def _refuse_flags(args: Namespace) -> None:
    if args.dataloader_type != "external":
        raise SettingsError(
            f"--dataloader-type is {args.dataloader_type}, so Megatron would share the loader's "
            "batches out a second time; give --dataloader-type external"
        )
    for name, advice in _REFUSED.items():
        if getattr(args, name, None):
            raise SettingsError(f"the loader does not honour {flag(name)}; leave it out: {advice}")
    if args.reset_attention_mask and not args.create_attention_mask_in_dataloader:
        raise SettingsError(
            "--reset-attention-mask has no effect where the data loader makes no attention mask; "
            "give --dataloader-inter-document-masking in its place"
        )


def _take_steps(keywords: Keywords, args: Namespace, train_samples: int) -> None:
    keywords.refuse("epochs", "train_samples", because="the length is --train-iters")
    keywords.refuse("stop_step", because="--exit-interval says when to stop")
    keywords.refuse("skip_steps", because="Megatron has --iterations-to-skip")
    keywords.refuse("consumed_samples", because="Megatron's checkpoint says where to resume")
    keywords.refuse_in_stages("seq_length", because="--seq-length is every step's")
    because = "--global-batch-size fixes the micro-batches of every step"
    keywords.refuse("max_tokens_per_micro_batch", because=f'{because} (try packing="best-fit")')

    stages = list(keywords.given.get("stage", []))
    if getattr(args, "step_batch_size_schedule", None):
        (_, first), *later = _sizes_by_step(args)
        keywords.take("global_batch_size", first, "the start of --step-batch-size-schedule")
        keywords.merged["stage"] = _with_sizes(stages, dict(later))
    elif not any("global_batch_size" in stage for stage in stages):
        keywords.take("global_batch_size", args.global_batch_size, "--global-batch-size")
    else:
        # The stages tell of earlier launches. Each step is compared with Megatron's as it comes.
        keywords.suggest("global_batch_size", args.global_batch_size)

    # Under --train-samples, only the config has this.
    iterations = global_vars.get_run_config().train.train_iters or 0
    keywords.take("train_iters", iterations, "--train-iters")
    if keywords.given.get("order") == "megatron":
        # Its order depends on this number, which a schedule does not tie to the iterations.
        keywords.merged.update(train_iters=None, train_samples=train_samples)
        surplus = "mid_level_dataset_surplus"
        keywords.take(surplus, getattr(args, surplus), flag(surplus))


def _sizes_by_step(args: Namespace) -> list[tuple[int, int]]:
    """Megatron's thresholds count samples, and take effect between two steps."""
    schedule = StepBatchsizeNumMicroBatchesCalculator(
        micro_batch_size=1,
        data_parallel_size=1,
        decrease_batch_size_if_needed=False,
        rank=-1,
        schedule=args.step_batch_size_schedule,
        seq_length=args.seq_length,
    ).schedule
    sizes = {}
    step = samples = 0
    size = schedule[0][1]
    for threshold, next_size in schedule:
        steps = max(math.ceil((threshold - samples) / size), 0)
        step += steps
        samples += steps * size
        size = sizes[step] = next_size
    return list(sizes.items())


def _with_sizes(stages: list[Mapping[str, Any]], sizes: dict[int, int]) -> list[dict[str, Any]]:
    by_step = {stage["from_step"]: dict(stage) for stage in stages}
    for step, stage in by_step.items():
        if "global_batch_size" in stage and stage["global_batch_size"] != sizes.get(step):
            raise SettingsError(
                f"the loader's stage from step {step} has a global_batch_size, but "
                "--step-batch-size-schedule does not change to it there; leave it out"
            )
    for step, size in sizes.items():
        by_step.setdefault(step, {"from_step": step})["global_batch_size"] = size
    return [by_step[step] for step in sorted(by_step)]


def _take_masks(keywords: Keywords, args: Namespace) -> None:
    if args.eod_mask_loss:
        keywords.take("eod_mask_loss", True, "--eod-mask-loss")
    if is_packed(args) or args.reset_position_ids or args.reset_attention_mask:
        keywords.take("reset_position_ids", True, "what Megatron's document flags need")
    # These three go by the token, where inter-document masking goes by the index.
    if args.eod_mask_loss or args.reset_position_ids or args.reset_attention_mask:
        keywords.suggest("eod_token", global_vars.get_tokenizer().eod)
