"""Megatron's own arguments, groups, iterators and broadcasts, on CPUs and with no model.

Its `pretrain` needs a GPU, so this follows what that and `pretrain_gpt.py` do with the data.
"""

import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core import utils as core
from megatron.core.num_microbatches_calculator import get_num_microbatches, update_num_microbatches
from megatron.training import argument_utils, global_vars, training
from megatron.training.arguments import parse_and_validate_args
from megatron.training.config.container import update_train_iters
from support import VOCAB_SIZE

from pretrain_loader.megatron import provider

MODEL = (
    "--num-layers 12 --hidden-size 16 --num-attention-heads 4 --max-position-embeddings 16 "
    "--transformer-impl local --no-gradient-accumulation-fusion --no-rope-fusion --lr 0.1 "
    f"--tokenizer-type NullTokenizer --vocab-size {VOCAB_SIZE} --null-tokenizer-eod-id 0"
)
KEYS = "tokens labels loss_mask position_ids attention_mask cu_seqlens cu_seqlens_padded max_seqlen"


def put_on_cpu():
    make = torch.tensor
    torch.cuda.current_device = lambda: "cpu"
    torch.tensor = lambda *values, device=None, **more: make(*values, **more)
    training.get_device_arch_version = lambda: 10
    sys.modules["megatron.training.arguments"].get_device_arch_version = lambda: 10


def start(flags):
    put_on_cpu()
    sys.argv = ["pretrain_gpt.py", *MODEL.split()]
    for name, value in flags.items():
        if value is not None:
            words = [] if value is True else value if isinstance(value, list) else [value]
            sys.argv += ["--" + name.replace("_", "-"), *map(str, words)]
    dist.init_process_group("gloo")
    args = parse_and_validate_args()
    model = argument_utils.gpt_config_from_args(args)
    config = argument_utils.pretrain_cfg_container_from_args(args, model)
    global_vars.unset_global_variables()
    global_vars.set_global_variables(args, config)
    update_train_iters(config.train)
    parallel_state.initialize_model_parallel(
        tensor_model_parallel_size=args.tensor_model_parallel_size,
        pipeline_model_parallel_size=args.pipeline_model_parallel_size,
        context_parallel_size=args.context_parallel_size,
    )
    return args, config


def get_batch(iterator, args):
    batch = {}
    if parallel_state.get_tensor_model_parallel_rank() == 0:
        batch = next(iterator)
        batch.update({key: batch.get(key) for key in KEYS.split()})
    batch = core.get_batch_on_this_tp_rank(
        batch,
        has_cu_seqlens=args.dataloader_inter_document_masking,
        dynamic_cp=False,
        create_attention_mask_in_dataloader=args.create_attention_mask_in_dataloader,
        broadcast_src_rank=parallel_state.get_tensor_model_parallel_src_rank(),
        broadcast_group=parallel_state.get_tensor_model_parallel_group(),
        cp_size=args.context_parallel_size,
        tp_rank=parallel_state.get_tensor_model_parallel_rank(),
        micro_batch_size=args.micro_batch_size,
        seq_length=args.seq_length,
        mtp_on_this_rank=False,
    )
    batch = core.flatten_batch_for_packed_sequences(batch)
    batch = core.get_batch_on_this_cp_rank(
        batch,
        dynamic_cp=False,
        cp_group=parallel_state.get_context_parallel_group(),
        use_per_sequence_balancing=True,
    )
    return {key: batch[key] for key in KEYS.split() if batch.get(key) is not None}


def pretrain(flags, keywords=None, iteration=0, consumed=0):
    """Gives each step's batches, and those of two evaluations."""
    args, config = start(flags)
    progress = global_vars.get_train_state()
    progress.iteration, progress.consumed_train_samples = iteration, consumed
    provide = provider(**keywords or {})
    train, valid, _ = training.build_train_valid_test_data_iterators(provide)
    pipeline = parallel_state.get_pipeline_model_parallel_group()
    ranks, stage = dist.get_process_group_ranks(pipeline), pipeline.rank()

    steps = []
    replicas = parallel_state.get_data_parallel_world_size()
    for _ in range(iteration, config.train.train_iters):
        update_num_microbatches(consumed)
        consumed += get_num_microbatches() * args.micro_batch_size * replicas
        # A stage asks for its batch only once the one before it has sent its activations.
        if stage > 0:
            dist.recv(torch.zeros(1), ranks[stage - 1])
        steps.append([get_batch(train, args) for _ in range(get_num_microbatches())])
        if stage + 1 < len(ranks):
            dist.send(torch.zeros(1), ranks[stage + 1])

    count = args.eval_iters * args.eval_global_batch_size // (args.micro_batch_size * replicas)
    evaluations = [[get_batch(valid, args) for _ in range(count)] for _ in range(2)]
    replica = parallel_state.get_data_parallel_rank()
    return {"steps": steps, "evaluations": evaluations, "replica": replica}


def megatrons_own_batches(flags):
    from megatron.training.datasets.providers import build_gpt_datasets

    args, config = start(flags | {"dataloader_type": "single", "num_workers": 0})
    data = argument_utils.gpt_data_config_from_args(args)
    data.finalize()
    data.bind_tokenizer(global_vars.get_tokenizer())
    train, _, _ = training.build_train_valid_test_data_iterators(
        lambda samples: build_gpt_datasets(samples, data_config=data)
    )
    steps = range(config.train.train_iters)
    return [[get_batch(train, args) for _ in range(get_num_microbatches())] for _ in steps]


def join_rows_by_hand(flags, plan):
    import warnings

    from pretrain_loader.torch import Loader

    start(flags)
    with warnings.catch_warnings(record=True, action="always") as caught:
        next(iter(Loader(**plan, tensor_model_parallel_size=2))).megatron(packed=True)
    return [str(warning.message) for warning in caught]
