"""The flags and the small model that the examples for the trainers share."""

import argparse
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from pretrain_loader.torch import Batch


def parse_flags(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--output", required=True, help="where to save, and to resume from")
    parser.add_argument("--vocab-size", type=int, default=50_304)
    parser.add_argument("--seq-length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=100)
    return parser.parse_args()


def data_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    return {
        "data_path": flags.data_path,
        "seq_length": flags.seq_length,
        "vocab_size": flags.vocab_size,
        "packing": "best-fit",
        "split": "95,5",
        "eval_samples": 48,
    }


def make_model(flags: argparse.Namespace) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=flags.vocab_size, num_hidden_layers=2, **sizes)
    return LlamaForCausalLM(config)


def logits(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    # With no labels, the model spends nothing on a loss of its own.
    inputs = batch.huggingface() | {"labels": None}
    result: torch.Tensor = model(**inputs).logits
    return result
