"""What the adapters are built on, and what is refused without them."""

import ast
import math
import pickle
import sys
from pathlib import Path

import pytest
import torch
from support import lines, run
from torch.utils.data import DataLoader, IterableDataset

import pretrain_loader
from pretrain_loader import SettingsError
from pretrain_loader.torch import Loader
from pretrain_loader.trainers import Keywords, eval_samples_within

LAYOUTS = [
    {},
    {"reset_position_ids": True},
    {"packing": "documents", "seq_length": 30, "reset_position_ids": True},
    {"packing": "best-fit", "seq_length": 50},
    {"packing": "documents", "micro_batch_size": None, "max_tokens_per_micro_batch": 40},
    {
        "packing": "documents",
        "micro_batch_size": None,
        "max_tokens_per_micro_batch": 48,
        "pad_to_multiple_of": 16,
    },
]


def test_importing_the_package_imports_no_trainer():
    code = "import sys, pretrain_loader, pretrain_loader.trainers; print(*sys.modules)"
    hosts = {"torch", "transformers", "accelerate", "lightning", "torchtitan", "megatron"}
    assert hosts.isdisjoint(run(sys.executable, "-c", code).split())


@pytest.mark.parametrize(
    "name", ["huggingface", "accelerate", "lightning", "torchtitan", "megatron"]
)
def test_an_adapter_uses_only_the_public_api(name):
    package = Path(pretrain_loader.__file__).parent
    files = [*package.glob(f"{name}.py"), *package.glob(f"{name}/*.py")]
    assert files
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.ImportFrom):
            assert node.level < 2 and not (node.module or "").startswith("pretrain_loader._")
        if isinstance(node, ast.Attribute):
            assert node.attr not in ("_native", "_ranks", "_as_int64", "_with_arrays")


def test_planned_steps_do_not_shrink_on_a_resume(plan):
    loader = Loader(**plan, train_iters=10, skip_steps="2,7")
    loader.load_state_dict(loader.state_dict(5))
    assert (loader.position, len(loader.steps()), loader.planned_steps) == (5, 4, 8)
    for step in -1, 11:
        with pytest.raises(SettingsError, match=f"no state at step {step}; give 0 to 10"):
            loader.state_dict(step)


@pytest.mark.parametrize("order", ["shuffle", "megatron"])
def test_passes_count_the_samples_of_all_ranks(plan, other_corpus, order):
    plan |= dict(data_path=[3, plan["data_path"], 1, other_corpus], train_iters=60, order=order)
    whole, part = Loader(**plan), Loader(**plan, rank=1, world_size=3)
    assert whole.passes() == {"0": 0, "1": 0}
    per_pass = []
    for _ in range(2):
        for loader in whole, part:
            for _, step in zip(range(30), loader.steps(), strict=False):
                list(step)
        assert whole.passes() == part.passes()
        per_pass.append([whole.stats().samples[name] / n for name, n in whole.passes().items()])
    assert per_pass[0] == pytest.approx(per_pass[1])
    assert 1 < whole.passes()["0"] < whole.passes()["1"] < 2


def test_a_validation_can_be_run_in_part_and_again(plan):
    validation = Loader(**plan).validation()
    assert math.isnan(validation.result(partial=True).loss)
    first = next(iter(validation))
    validation.add(first, [16.0, 48.0])
    part = validation.result(partial=True)
    assert (part.loss, part.samples) == (2, 2)
    with pytest.raises(SettingsError, match="added 2 validation rows"):
        validation.result()

    for _ in range(2):
        validation.restart()
        with pytest.raises(SettingsError, match="not from this validation"):
            validation.add(first, [0, 0])
        for batch in validation:
            validation.add(batch, [3.0 * (row.targets if row else 0) for row in batch.samples])
        result = validation.result()
        assert (result.loss, [result.samples]) == (3, [*Loader(**plan).validation_samples.values()])


@pytest.mark.parametrize("more", LAYOUTS)
def test_lengths_say_where_the_padding_begins(plan, more):
    loader = Loader(**plan | more)
    padding = 0
    for batch in loader:
        is_padding = batch.padding_mask()
        assert int((~is_padding).sum()) == sum(batch.lengths)
        assert not batch.tokens[is_padding].any() and (batch.labels[is_padding] == -100).all()
        # The only real 0 is the one that ends a document.
        is_real_zero = ((batch.tokens == 0) & ~is_padding).flatten()
        assert not (is_real_zero[1:] & is_real_zero[:-1] & (batch.labels.flatten()[1:] < 0)).any()
        padding += int(is_padding.sum())
    assert loader.stats().padding_tokens == padding
    assert (padding > 0) == ("seq_length" in more or "pad_to_multiple_of" in more)


@pytest.mark.parametrize("more", LAYOUTS)
def test_the_edges_of_each_row_join_into_those_of_the_batch(plan, more):
    for batch in Loader(**plan | more).validation():
        rows, length = batch.tokens.shape
        by_row = batch.cu_seqlens_by_row()
        assert by_row.shape == (rows, length + 1) and by_row.dtype == torch.int32
        joined = (by_row + length * torch.arange(rows)[:, None]).unique()
        assert joined.tolist() == batch.megatron(packed=True)["cu_seqlens"][0].tolist()


@pytest.mark.parametrize("kind", [pretrain_loader.Loader, Loader])
@pytest.mark.parametrize("more", [*LAYOUTS, {"views": True}])
def test_batches_pickle(plan, kind, more):
    class Copying:
        def __iter__(self):
            return map(through_pickle, kind(**plan | more))

        def validation(self):
            return map(through_pickle, kind(**plan | more).validation())

    def through_pickle(batch):
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(batch))))
        for name in "lengths", "slices", "ends_step", "targets", "records", "ignore_label":
            assert getattr(copy, name) == getattr(batch, name)
        assert type(copy) is type(batch)
        return copy

    assert lines(Copying()) == lines(kind(**plan | more))


def test_a_copy_keeps_what_was_unknown_and_cannot_be_added(plan):
    validation = Loader(**plan, eod_mask_loss=True, rank=0, world_size=2).validation()
    copy = pickle.loads(pickle.dumps(next(iter(validation))))
    with pytest.raises(SettingsError, match="has no group"):
        print(copy.global_targets)
    with pytest.raises(SettingsError, match="is a copy"):
        validation.add(copy, [0, 0])


def test_a_batch_on_another_device_is_the_same_batch(plan):
    validation = Loader(**plan, reset_position_ids=True).validation()
    batch = next(iter(validation))
    moved = batch.to("meta", non_blocking=True)
    arrays = moved.tokens, moved.labels, moved.position_ids, moved.cu_seqlens
    assert all(array.is_meta for array in arrays) and batch.tokens.is_cpu
    validation.add(moved, [0, 0])
    assert validation.result(partial=True).samples == 2


class Wrapping(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return (batch.tokens for batch in self.loader)


class Making(IterableDataset):
    def __init__(self, plan, as_ranks=False):
        self.plan = plan
        self.as_ranks = as_ranks

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        place = dict(rank=worker.id, world_size=worker.num_workers) if self.as_ranks else {}
        return iter(Loader(**self.plan, **place))


@pytest.mark.parametrize(
    ("dataset", "start"),
    [
        (lambda plan: Loader(**plan), "fork"),
        (lambda plan: Wrapping(Loader(**plan)), "fork"),
        (lambda plan: Wrapping(Loader(**plan)), "spawn"),
        (Making, "fork"),
        (lambda plan: Making(plan | {"rank": 0, "world_size": 1}), "fork"),
    ],
)
def test_workers_that_would_repeat_the_data_are_refused(plan, dataset, start):
    data = DataLoader(dataset(plan), None, num_workers=2, multiprocessing_context=start)
    with pytest.raises((pretrain_loader.Error, TypeError), match="would give the same batches"):
        next(iter(data))


def test_workers_that_are_ranks_are_let_be(plan):
    batches = DataLoader(Making(plan, as_ranks=True), None, num_workers=2)
    found = sorted(row.number for batch in batches for row in batch.samples)
    assert found == sorted(row.number for batch in Loader(**plan) for row in batch.samples)


def test_keywords_know_what_the_plan_file_gives(tmp_path):
    file = tmp_path / "plan.toml"
    file.write_text('epochs = 2\nseed = 3\nthreads = 1\ncheckpoint = "run"')
    given = Keywords({"config": file, "train_iters": 5, "seed": 4, "threads": None}).given
    assert given == {"config": file, "train_iters": 5, "seed": 4, "threads": 1}
    file.write_text('\nseed = "none"')
    with pytest.raises(SettingsError, match="(?s)plan.toml.*line 2"):
        Keywords({"config": file})


def test_the_cap_on_validation_is_the_largest_that_fits(plan, other_corpus):
    plan |= dict(data_path=[1, plan["data_path"], 1, other_corpus], train_iters=1)

    def samples(cap):
        return sum(Loader(**plan, eval_samples=cap).validation_samples.values())

    loader = Loader(**plan)
    for most in range(2, samples(None), 5):
        cap = eval_samples_within(loader, most)
        assert samples(cap) <= most < samples(cap + 1)
    assert eval_samples_within(loader, samples(None)) is None
    with pytest.raises(SettingsError, match="room for 1 samples, but there are 2 sources"):
        eval_samples_within(loader, 1)
