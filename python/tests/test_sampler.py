"""The sampler of map-style datasets."""

import json
from itertools import islice

import pytest
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, DistributedSampler

from pretrain_loader import BatchSampler, JobError, Loader, SettingsError


def on_ranks(ranks, length, state=None, **settings):
    samplers = [
        BatchSampler(length, rank=rank, world_size=ranks, **settings) for rank in range(ranks)
    ]
    for sampler in samplers if state else []:
        sampler.load_state_dict(state)
    return samplers


def steps(samplers):
    """The real items of each step, over all ranks."""
    found = {}
    assert len({len(list(sampler)) for sampler in samplers} | {len(samplers[0])}) == 1
    for indices in (indices for sampler in samplers for indices in sampler):
        real = [index for index, is_real in zip(indices, indices.is_real, strict=True) if is_real]
        found.setdefault((indices.step, indices.global_samples), []).extend(real)
    assert all(len(items) == samples for (_, samples), items in found.items())
    return list(found.values())


def test_the_order_is_the_loaders(corpus):
    plan = dict(global_batch_size=12, micro_batch_size=2, epochs=2, rank=1, world_size=3)
    loader = Loader(data_path=corpus, packing="documents", **plan)
    assert list(BatchSampler(400, **plan)) == [
        [sample.number for sample in b.samples] for b in loader
    ]


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_steps_are_the_same_on_any_number_of_ranks(ranks):
    plan = dict(global_batch_size=12, epochs=2, no_drop_last=True, allow_padding=True)
    alone = steps(on_ranks(1, 103, **plan))
    assert steps(on_ranks(ranks, 103, **plan, micro_batch_size=2)) == alone
    first = sum(alone[:9], [])
    second = sum(alone[9:], [])
    assert sorted(first) == sorted(second) == list(range(103)) and first != second


def test_torchs_order_is_distributed_samplers():
    ours = on_ranks(3, 100, global_batch_size=12, micro_batch_size=4, order="torch", epochs=3)[1]
    theirs = DistributedSampler(range(100), 3, 1, seed=1234)
    for epoch in 2, 0:
        ours.set_epoch(epoch)
        theirs.set_epoch(epoch)
        assert sum(ours, []) == list(theirs)[:32] and len(ours) == 8
    assert ours.leftover_samples == 12
    with pytest.raises(SettingsError, match="no epoch 3"):
        ours.set_epoch(3)


def test_a_huge_dataset_and_a_late_start_cost_nothing():
    sampler = BatchSampler(10**15, micro_batch_size=64, start_step=10**12)
    indices = next(iter(sampler))
    assert len(set(indices)) == 64 and max(indices) > 10**14 and indices.step == 10**12


@pytest.mark.parametrize("length", [1, 5, 101])
def test_validation_gives_each_item_once_and_marks_its_padding(length):
    samplers = on_ranks(3, length, validation=True, global_batch_size=8, micro_batch_size=2)
    assert sum(steps(samplers), []) == list(range(length))
    assert all(
        len(indices) == 2 and max(indices) < length for sampler in samplers for indices in sampler
    )


def test_groups_stay_together_even_as_padding():
    plan = dict(global_batch_size=12, micro_batch_size=6, group_size=3, no_drop_last=True)
    samplers = on_ranks(2, 33, **plan)
    assert sorted(sum(steps(samplers), [])) == list(range(33))
    for indices in [*samplers[0], *samplers[1]]:
        assert indices == [first + offset for first in indices[::3] for offset in range(3)]
        assert all(first % 3 == 0 for first in indices[::3])


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:.*fork")
def test_the_state_counts_what_was_consumed_and_resumes_on_other_ranks(tmp_path):
    plan = dict(global_batch_size=12, micro_batch_size=2, epochs=2)
    sampler = on_ranks(2, 100, **plan)[1]
    data_loader = DataLoader(range(100), batch_sampler=sampler, num_workers=2, prefetch_factor=8)
    for batch, indices in islice(sampler.follow(data_loader), 10):
        assert batch.tolist() == indices
    dcp.save({"sampler": sampler}, checkpoint_id=tmp_path)
    loaded = BatchSampler(100, **plan)
    dcp.load({"sampler": loaded}, checkpoint_id=tmp_path)
    state = json.loads(json.dumps(loaded.state_dict()))
    assert steps(on_ranks(3, 100, state, **plan)) == steps(on_ranks(1, 100, **plan))[3:]
    with pytest.raises(SettingsError, match="100 items and is now 101 items"):
        on_ranks(1, 101, state, **plan)


def test_a_state_is_never_guessed():
    sampler = BatchSampler(100, global_batch_size=4)
    next(iter(DataLoader(range(100), batch_sampler=sampler)))
    with pytest.raises(JobError, match="follow"):
        sampler.state_dict()
    assert sampler.state_dict(7)["step"] == 7
    with pytest.raises(SettingsError, match="batch_sampler=sampler"):
        list(sampler.follow(DataLoader(range(100), batch_size=50)))


@pytest.mark.parametrize(
    ("length", "settings", "words"),
    [
        (0, {}, "has 0 items"),
        (-1, {}, "^dataset: "),
        (10, {}, "a step takes 64"),
        (101, {"group_size": 2, "micro_batch_size": 2}, "multiple of --group-size 2"),
        (100, {"seq_length": 8}, "seq_length is not a setting of a sampler"),
        (100, {"order": "megatron"}, "cuts tokens"),
        (100, {"validation": True, "epochs": 2}, "one whole pass"),
        (100, {"rank": 0, "world_size": 3}, "not a multiple of 3"),
        (100, {"start_step": 2}, "past the end"),
    ],
)
def test_bad_settings_are_named(length, settings, words):
    with pytest.raises(SettingsError, match=words):
        BatchSampler(length, **settings)
