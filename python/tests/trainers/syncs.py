"""Counting how often DDP all-reduces its one bucket."""

from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel


def count_syncs(model, found):
    found["syncs"] = 0

    def hook(state, bucket):
        found["syncs"] += bucket.is_last()
        return allreduce_hook(state, bucket)

    if isinstance(model, DistributedDataParallel):
        model.register_comm_hook(None, hook)
