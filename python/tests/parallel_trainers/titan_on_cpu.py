"""torchtitan's own `Trainer`, with stand-ins for the things that need a GPU.

Those are the device's module; flex attention's kernel, which has no backward pass on a CPU; and the
scaled sum of FSDP's gradients, which Gloo lacks.
"""

import os
import runpy
import sys
import time
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch
from support import ROOT
from torch.distributed.fsdp import FSDPModule
from torch.nn.attention.flex_attention import create_mask
from torch.nn.functional import scaled_dot_product_attention
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.validator import Validator
from torchtitan.config import Configurable
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.config.transform import ContextParallelTransform, apply_transforms
from torchtitan.models.common.attention.attention import FlexInnerAttention
from torchtitan.models.common.attention.cp_attention import AllGatherKVFlexInnerAttention
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

from pretrain_loader.torchtitan import configure

CPU = SimpleNamespace(
    set_device=lambda device: None,
    current_device=lambda: 0,
    device_count=lambda: 1,
    synchronize=lambda: None,
    empty_cache=lambda: None,
    reset_peak_memory_stats=lambda: None,
    memory_stats=lambda device: {},
    get_device_name=lambda device: "cpu",
    get_device_properties=lambda device: SimpleNamespace(total_memory=2**30),
)


def dense_attention(q, k, v, *, block_mask, scale, enable_gqa, **_):
    mask = create_mask(block_mask.mask_mod, 1, 1, q.shape[2], k.shape[2], "cpu")
    return scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=enable_gqa), None


def divide_apart_from_the_sum(module, factor, divide=FSDPModule.set_gradient_divide_factor):
    divide(module, factor)
    module.set_force_sum_reduction_for_comms(True)


def put_on_cpu():
    FSDPModule.set_gradient_divide_factor = divide_apart_from_the_sum
    torch.compiler.set_stance("force_eager")
    FlexInnerAttention._compiled_flex_attn = dense_attention
    for name, module in list(sys.modules.items()):
        if name.startswith("torchtitan"):
            for key, value in ("device_type", "cpu"), ("device_module", CPU):
                if key in vars(module):
                    setattr(module, key, value)
    # It waits so long at its end.
    sys.modules["torchtitan.trainer"].time = SimpleNamespace(
        perf_counter=time.perf_counter, sleep=lambda seconds: None
    )


class NoTokenizer(Configurable):
    """The trainer builds one, for its own data loader."""

    @dataclass(kw_only=True, slots=True)
    class Config(Configurable.Config):
        pass

    def __init__(self, config, tokenizer_path):
        pass


def recipe(folder, parallelism, length=16):
    layout = ParallelismConfig(**parallelism)
    # Context parallelism is valid only after the transform below.
    without_context = replace(layout, context_parallel_degree=1)
    config = llama3_debugmodel(length, parallelism=without_context, attn_backend="flex")
    config.parallelism = layout
    config.tokenizer = NoTokenizer.Config()
    config.dump_folder = str(folder)
    config.debug.seed = 0
    config.training.steps = 4
    config.training.num_tokens_per_microbatch_per_dp_rank = 2 * length
    config.training.num_tokens_per_train_step = 12 * length
    config.training.disable_cuda_graphs = True
    config.training.mixed_precision_param = "float32"
    config.activation_remat = None
    config.validator = Validator.Config(freq=2)
    config.checkpointer = CheckpointManager.Config(interval=2, keep_latest_k=0)
    if layout.context_parallel_degree > 1:
        attention = {FlexInnerAttention: AllGatherKVFlexInnerAttention}
        config = apply_transforms(config, [ContextParallelTransform(inner_attention_map=attention)])
    return config


def data_loader(keywords, folder, **training):
    config = apply_transforms(configure(recipe(folder, {}), **keywords), [])
    config.training = replace(config.training, **training)
    return config.dataloader.build(
        dp_world_size=1,
        dp_rank=0,
        tokenizer=None,
        max_context_length=config.training.max_context_length,
        num_tokens_per_microbatch=config.training.num_tokens_per_microbatch_per_dp_rank,
    )


def train(keywords, folder, length=16, **parallelism):
    """Gives the losses that it logged, and the micro-batches that it took."""
    put_on_cpu()
    config = configure(recipe(folder, parallelism, length), **keywords)
    trainer = config.build()
    found = {"losses": [], "validations": [], "batches": []}
    trainer.metrics_processor.log = lambda step, loss, *_, **__: found["losses"].append(loss)
    trainer.metrics_processor.log_validation = lambda loss, step: found["validations"].append(loss)
    generate = trainer.microbatch_generator

    def noting(data):
        for batch in generate(data):
            found["batches"].append(
                {key: value.clone() for key, value in batch.as_input_dict().items()}
            )
            yield batch

    trainer.microbatch_generator = noting
    trainer.train()
    trainer.close()
    return found


def train_the_example(corpus, folder):
    put_on_cpu()
    os.environ["DATA_PATH"] = corpus
    config = runpy.run_path(ROOT / "python/examples/with_torchtitan.py")["llama"]()
    config.tokenizer = NoTokenizer.Config()
    config.dump_folder = str(folder)
    config.debug.seed = 0
    config.training.steps = 2
    config.training.mixed_precision_param = "float32"
    trainer = config.build()
    losses = []
    trainer.metrics_processor.log = lambda step, loss, *_, **__: losses.append(loss)
    trainer.train()
    return losses
