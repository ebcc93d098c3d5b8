"""The keywords' types, for editors and type checkers. The core alone reads and checks them."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path | float]
Dtype: TypeAlias = str | np.dtype[Any] | type[np.integer[Any]]


class SourceSettings(TypedDict, total=False):
    """One named source of a mixture. It needs a `path`."""

    path: Paths
    weight: float
    max_epochs: float
    fraction: float
    dtype: Dtype
    field: str
    manifest: Paths


class Stage(TypedDict, total=False):
    """A change to the plan, from `from_step` on."""

    from_step: int
    weights: Mapping[str, float]
    global_batch_size: int
    seq_length: int


class OrderSettings(TypedDict, total=False):
    """The settings that need no data, and so apply to a `BatchSampler` too."""

    global_batch_size: int | None
    micro_batch_size: int | None
    seed: int | Literal["random"] | None
    order: Literal["shuffle", "sequential", "torch", "megatron"] | None
    epochs: int | None
    no_drop_last: bool | None
    train_iters: int | None
    stage: Sequence[Stage] | None
    skip_steps: str | int | Sequence[int | str] | None
    start_step: int | None
    stop_step: int | None
    eval_samples: int | None
    group_size: int | None
    balance: Literal["tokens", "attention"] | None
    max_tokens_per_micro_batch: int | None
    allow_padding: bool | None
    tensor_model_parallel_size: int | None
    context_parallel_size: int | None
    pipeline_model_parallel_size: int | None
    timeout: float | None


class Settings(OrderSettings, total=False):
    """The keywords of a `Loader`: the keys of a plan file. `None` is the same as no keyword."""

    data_path: Paths | None
    source: Mapping[str, SourceSettings] | None
    train_data_path: Paths | None
    data_args_path: Path | None
    per_split_data_args_path: Path | None
    valid_data_path: Paths | None
    split: str | Sequence[float] | None
    split_by: Literal["position", "random"] | None
    dtype: Dtype | None
    manifest: Paths | None
    valid_manifest: Paths | None
    skip_missing_manifest_entries: bool | None
    min_duration: float | None
    max_duration: float | None
    field: str | None
    cache_dir: Path | None
    tokenizer: Path | None
    append_eod: bool | None
    text_unit: Literal["line", "paragraph", "file"] | None
    max_bad_records: int | None
    chat_template: Path | None
    train_on: Literal["assistant", "last", "all"] | None
    keys: str | Mapping[str, str] | None
    as_records: bool | None
    allow_mixed_tokenizers: bool | None
    vocab_size: int | None
    seq_length: int | None
    packing: Literal["windows", "shuffled-documents", "documents", "best-fit"] | None
    train_samples: int | None
    consumed_samples: int | None
    mid_level_dataset_surplus: float | None
    size_exponent: float | None
    max_epochs: float | None
    reset_position_ids: bool | None
    eod_mask_loss: bool | None
    eod_token: int | None
    bos_token: int | None
    too_long: Literal["truncate", "drop", "error"] | None
    exclude: Path | None
    mask_repeats: bool | None
    pad_to_multiple_of: int | None
    batch_duration: float | None
    output_dtype: Dtype | None
    threads: int | None
    prefetch: int | None
    io: Literal["mmap", "read"] | None
    map_budget_mib: int | None
    fetch: Literal["ranges", "whole"] | None
    max_requests: int | None
    anonymous: bool | None


def encode(settings: Mapping[str, object]) -> str:
    """The settings as JSON, for the core."""
    return json.dumps({key: _plain(value) for key, value in settings.items() if value is not None})


def _plain(value: object) -> object:
    """Never fails: what the core refuses, it refuses by name and on every rank."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, np.dtype) or isinstance(value, type) and issubclass(value, np.integer):
        return str(np.dtype(value))
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item) for item in value]
    return {"unsupported": type(value).__name__}
