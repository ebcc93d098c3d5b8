"""Token budgets and `best-fit`, against real models; and the deal by cost, alone."""

import logging

import numpy as np
import pytest
import torch
import transformers
from support import VOCAB_SIZE, flags, trace, write_documents
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from pretrain_loader import BatchSampler, SettingsError, dispatch
from pretrain_loader.torch import Loader


@pytest.fixture
def documents(corpus):
    return dict(
        data_path=corpus, packing="documents", split="9,1", seq_length=24, global_batch_size=14
    )


def tiny_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config)


def loss_and_gradients(settings, ranks):
    """Of the first step. The ranks take turns at one model, which sums as an all-reduce would."""
    model = tiny_llama()
    loaders = [Loader(**settings, rank=rank, world_size=ranks) for rank in range(ranks)]
    batches = [batch for loader in loaders for batch in next(loader.steps())]
    targets = sum(batch.targets for batch in batches)
    total = 0.0
    for batch in batches:
        loss = model(**batch.huggingface(), num_items_in_batch=targets).loss
        loss.backward()
        total += loss.item()
    return total, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("more", [{}, {"pad_to_multiple_of": 16}])
def test_a_budget_gives_the_loss_and_gradients_of_padded_rows(documents, ranks, more):
    expected = loss_and_gradients({**documents, "micro_batch_size": 2}, 1)
    found = loss_and_gradients({**documents, "max_tokens_per_micro_batch": 64, **more}, ranks)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_the_arrays_are_the_binarys(documents, tmp_path):
    settings = {**documents, "max_tokens_per_micro_batch": 50, "pad_to_multiple_of": 8}
    [expected] = trace(tmp_path, 1, *flags(settings))
    loader = Loader(**settings)
    for batch, line in zip([*loader, *loader.validation()], expected, strict=True):
        assert (batch.tokens.tolist(), batch.labels.tolist()) == (line["tokens"], line["labels"])
        assert [sample.number for sample in batch.samples] == line["samples"]
        assert [part.start for part in batch.slices] == line["cu_seqlens"][: len(batch.samples)]


@pytest.mark.parametrize(
    "more", [{"max_tokens_per_micro_batch": 64}, {"packing": "best-fit", "micro_batch_size": 2}]
)
def test_both_forms_keep_documents_apart_unasked(documents, more):
    batch = next(iter(Loader(**{**documents, **more})))
    lengths = batch.cu_seqlens.diff().tolist()
    assert len(lengths) > len(batch.tokens)

    model = tiny_llama()
    apart = [model(document[None]).logits[0] for document in batch.tokens.flatten().split(lengths)]
    together = model(**batch.huggingface()).logits.flatten(0, 1)
    torch.testing.assert_close(together, torch.cat(apart), atol=1e-4, rtol=1e-4)

    packed = batch.megatron()
    assert packed["tokens"].shape == (1, sum(lengths))
    assert packed["cu_seqlens"].tolist() == [batch.cu_seqlens.tolist()]
    may_attend = ~batch.megatron(attention_mask=True)["attention_mask"]
    assert may_attend.sum() == sum(length * (length + 1) // 2 for length in lengths)


def test_validation_takes_a_loss_for_each_document_or_for_the_row(documents):
    def validate(by_document, **layout):
        validation = Loader(**documents, **layout).validation()
        for batch in validation:
            logits = torch.linspace(0, 1, VOCAB_SIZE).double().expand(*batch.tokens.shape, -1)
            losses = cross_entropy(logits.mT, batch.labels, reduction="none")
            validation.add(batch, batch.sum_by_sample(losses) if by_document else losses.sum(1))
        return validation.result()

    expected = validate(True, micro_batch_size=2)
    for by_document in True, False:
        found = validate(by_document, max_tokens_per_micro_batch=64)
        assert (found.targets, found.samples) == (expected.targets, expected.samples)
        assert found.loss == pytest.approx(expected.loss, rel=1e-12)


def test_a_budget_has_steps_to_count_but_not_micro_batches(documents):
    loader = Loader(**documents, max_tokens_per_micro_batch=64)
    with pytest.raises(TypeError, match="step by step"):
        len(loader)
    assert len(loader.steps()) == 360 // 14
    sizes = [(len(step), len(list(step))) for step in loader.steps()]
    assert all(said == found for said, found in sizes) and len(set(sizes)) > 1


@pytest.mark.parametrize(
    ("too_long", "warning", "count"),
    [
        ("truncate", "cut before its first target", "truncated_before_targets"),
        ("drop", "drops a document", "dropped_documents"),
    ],
)
def test_what_is_lost_to_its_length_is_warned_of_once(tmp_path, caplog, too_long, warning, count):
    lengths = [9, 3, 9, 3]
    np.ones(sum(lengths), np.uint16).tofile(tmp_path / "a.ds")
    np.cumsum(lengths).astype(np.uint64).tofile(tmp_path / "a.ds.index")
    mask = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    mask.tofile(tmp_path / "a.ds.loss")
    settings = dict(packing="documents", seq_length=4, global_batch_size=4, too_long=too_long)
    loader = Loader(data_path=tmp_path / "a.ds", **settings)
    with caplog.at_level(logging.WARNING, "pretrain_loader"):
        step = next(loader.steps())
        assert (len(list(step)), step.global_groups) == (4, 2)
    assert caplog.text.count(warning) == 1
    assert getattr(loader.stats(), count) == 2


@pytest.mark.parametrize(
    "layout",
    [
        {"max_tokens_per_micro_batch": 100},
        {"max_tokens_per_micro_batch": 100, "balance": "attention"},
        {"micro_batch_size": 2, "balance": "tokens"},
    ],
)
def test_the_sampler_deals_as_the_loader_does(tmp_path, layout):
    lengths = np.random.default_rng(0).integers(1, 40, 120)
    corpus = write_documents(tmp_path / "a", [[1] * length for length in lengths])
    for rank in range(3):
        settings = dict(global_batch_size=24, group_size=2, rank=rank, world_size=3, **layout)
        loader = Loader(data_path=corpus, packing="documents", seq_length=40, **settings)
        expected = [[sample.number for sample in batch.samples] for batch in loader]
        sampler = BatchSampler(range(120), lengths=lengths, **settings)
        assert len(sampler) == len(expected)
        followed = sampler.follow(DataLoader(range(120), batch_sampler=sampler))
        assert [items.tolist() for items, _ in followed] == expected


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"balance": "tokens"}, "give lengths"),
        ({"lengths": [1, 2]}, "each of the 4 items"),
        ({"lengths": [1, 2, -3, 4]}, "0 or more"),
        ({"lengths": [1, [2], 3, 4]}, "ragged"),
        ({"lengths": [1, 2, 30, 4], "max_tokens_per_micro_batch": 20}, "item 2 has 30 tokens"),
    ],
)
def test_the_sampler_refuses_lengths_that_cannot_work(keywords, cause):
    with pytest.raises(SettingsError, match=cause):
        BatchSampler(4, global_batch_size=2, **keywords)


def test_dispatch_gives_each_index_once_in_whole_groups():
    assert dispatch([4, 1, 2, 2, 6, 3], 2, group_size=2) == [[4, 5], [0, 1, 2, 3]]
    assert dispatch(np.array([0.1, 0.4, 0.2, 0.3]), 2) == [[1, 0], [3, 2]]
    assert dispatch([], 2) == [[], []]
    for costs, workers, group_size in [([1], 0, 1), ([1], 1, 2), ([-1], 1, 1), ([np.nan], 1, 1)]:
        with pytest.raises(SettingsError):
            dispatch(costs, workers, group_size)
