"""The data loader inside torchtitan's own trainer."""

import logging
import math
import shutil

import pytest
import torch
from forked import on_ranks
from titan_on_cpu import data_loader, train, train_the_example
from torchtitan.components.data.collators import TextCollator
from torchtitan.components.data.dataset import TextSequence
from torchtitan.components.data.types import DatasetBuildContext

from pretrain_loader import JobError, SettingsError
from pretrain_loader.torch import Loader

SIZES = dict(seq_length=16, global_batch_size=12, micro_batch_size=2, train_iters=4)


@pytest.fixture(scope="module")
def keywords(corpus):
    return dict(data_path=corpus, split="97,3", packing="best-fit")


@pytest.fixture(scope="module")
def unbroken(keywords, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, on_ranks(1, train, keywords, folder)[0]


def test_it_trains_on_the_loaders_steps(keywords, unbroken):
    _, found = unbroken
    for theirs, ours in zip(found["batches"], Loader(**keywords, **SIZES), strict=True):
        assert torch.equal(theirs["input"], ours.tokens.flatten())
        assert torch.equal(theirs["labels"], ours.labels.flatten())
    # On fixed data, since the steps' own losses differ by more than four steps can learn.
    assert found["validations"][-1] < found["validations"][0]


@pytest.mark.parametrize(
    ("ranks", "parallelism"),
    [
        (3, {}),
        (2, {"tensor_parallel_degree": 2}),
        (4, {"pipeline_parallel_degree": 2, "num_pp_microbatches": 3}),
    ],
    ids=["data", "tensor", "pipeline"],
)
def test_a_resume_under_any_parallelism_has_the_same_losses(
    keywords, unbroken, ranks, parallelism, tmp_path
):
    folder, expected = unbroken
    copy = shutil.copytree(folder, tmp_path / "run")
    shutil.rmtree(copy / "checkpoint/step-4")
    found = on_ranks(ranks, train, keywords, copy, **parallelism)[-1]
    assert found["losses"] == pytest.approx(expected["losses"][2:], abs=1e-4)
    assert found["validations"] == pytest.approx(expected["validations"][2:], abs=1e-4)


def test_context_parallelism_has_the_same_losses(keywords, tmp_path):
    """Each rank's part of a micro-batch must be whole blocks of 128 tokens."""
    layout = {"context_parallel_degree": 2, "context_parallel_load_balancer": None}
    expected = on_ranks(1, train, keywords, tmp_path, 128)[0]
    shutil.rmtree(tmp_path / "checkpoint/step-4")
    found = on_ranks(2, train, keywords, tmp_path, 128, **layout)[0]
    assert found["losses"] == pytest.approx(expected["losses"][2:], abs=1e-4)
    assert found["validations"] == pytest.approx(expected["validations"][2:], abs=1e-4)


def test_a_micro_batch_is_what_its_own_collator_makes(corpus, tmp_path):
    keywords = dict(data_path=corpus, split="9,1", packing="documents", order="sequential")
    sizes = dict(num_tokens_per_microbatch_per_dp_rank=64, max_context_length=64)
    ours = next(iter(data_loader(keywords, tmp_path, **sizes)))
    length = int((~ours.padding_mask).sum())
    assert length == (ours.input == 0).nonzero()[0] + 1 < 64

    context = DatasetBuildContext(
        tokenizer=None, max_context_length=64, num_tokens_per_microbatch=64, read_options=None
    )
    row = TextSequence(input_ids=ours.input[:length].numpy(), labels=ours.labels[:length].numpy())
    theirs = TextCollator.Config().build(context=context)([row])
    torch.testing.assert_close(ours.as_input_dict(), theirs.as_input_dict())
    assert ours.loss_token_counts == theirs.loss_token_counts
    assert torch.equal(ours.routing_token_counts, theirs.routing_token_counts)


@pytest.mark.parametrize(
    ("more", "training", "names"),
    [
        ({"global_batch_size": 6}, {}, "global_batch_size is 6.*train_step in rows is 12"),
        ({"global_batch_size": 12}, {"num_tokens_per_train_step": 96}, "is 12.*in rows is 6"),
        ({"seq_length": 8}, {}, "seq_length is 8.*max_context_length is 16"),
        ({}, {"num_tokens_per_microbatch_per_dp_rank": 24}, "is 24.*a multiple"),
        ({"stage": [dict(from_step=2, seq_length=8)]}, {}, "seq_length 8.*max_context_length"),
        ({"stage": [dict(from_step=2, global_batch_size=6)]}, {}, "stage.*per_train_step"),
        ({"max_tokens_per_micro_batch": 32}, {}, "is 32.*per_train_step"),
        ({"epochs": 1}, {}, "epochs give .* training.steps is 4"),
        ({"skip_steps": 1}, {}, "give 3 steps .* training.steps is 4"),
        ({"split": None}, {}, "has a validator, but the loader has no validation"),
    ],
)
def test_a_conflict_names_both_settings(keywords, more, training, names, tmp_path):
    with pytest.raises(SettingsError, match=names):
        data_loader(keywords | more, tmp_path, **training)


def test_it_logs_its_figures_and_saves_only_between_steps(keywords, tmp_path, caplog):
    loader = data_loader(keywords, tmp_path)
    batches = iter(loader)
    next(batches)
    with pytest.raises(JobError, match="saving within step 0"):
        loader.state_dict()
    with caplog.at_level(logging.INFO):
        assert len(list(batches)) == 23
    assert caplog.text.count("  data/padding_share: ") == 4
    assert loader.state_dict()["step"] == 4


def test_the_examples_recipe_trains(corpus, tmp_path):
    [losses] = on_ranks(1, train_the_example, corpus, tmp_path)
    # A model that knows nothing yet spreads its guesses over the vocabulary.
    assert losses == pytest.approx([math.log(2048)] * 2, abs=1)
