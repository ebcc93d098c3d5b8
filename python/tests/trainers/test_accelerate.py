"""What is particular to Accelerate."""

import pytest
import torch
from accelerate import Accelerator
from forked import Failed, on_ranks
from reference import SIZES
from torch.utils.data import DataLoader

from pretrain_loader import BatchSampler, SettingsError
from pretrain_loader.accelerate import Loader


def test_what_would_scale_twice_is_refused(data):
    with pytest.raises(SettingsError, match="step_scheduler_with_optimizer.*train_iters"):
        Loader(Accelerator(cpu=True), **data, **SIZES)

    accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=False)
    loader = Loader(accelerator, **data, **SIZES)
    accelerator.gradient_accumulation_steps = 4
    for work in (
        lambda: Loader(accelerator, **data, **SIZES),
        lambda: loader.backward(next(iter(loader)), torch.zeros((), requires_grad=True)),
    ):
        with pytest.raises(SettingsError, match="accumulation_steps is 4.*global_batch_size"):
            work()
    accelerator.gradient_accumulation_steps = 1


def test_a_rank_that_is_not_the_accelerators_is_refused(data):
    accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=False)
    with pytest.raises(SettingsError, match="world_size is 2.*Accelerator is 1"):
        Loader(accelerator, **data, rank=0, world_size=2)


def test_a_prepared_loader_still_keeps_its_place(data, tmp_path):
    accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=False)
    loader = accelerator.prepare(Loader(accelerator, **data, **SIZES))
    list(next(loader.steps()))
    accelerator.save_state(tmp_path)
    list(loader)
    accelerator.load_state(tmp_path)
    assert next(loader.steps()).number == 1


def follow_a_prepared_sampler(**place):
    accelerator = Accelerator(cpu=True)
    accelerator.even_batches = False
    sampler = BatchSampler(range(48), **SIZES, **place)
    prepared = accelerator.prepare(DataLoader(range(48), batch_sampler=sampler))
    return len(list(prepared if place else sampler.follow(prepared)))


def test_a_sampler_is_not_shared_out_twice():
    with pytest.raises(Failed, match="a second time; do not give this DataLoader to accelerator"):
        on_ranks(2, follow_a_prepared_sampler)
    assert on_ranks(2, follow_a_prepared_sampler, rank=0, world_size=1, group=False) == [12, 12]
