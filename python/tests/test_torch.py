"""Tensors, and the batch forms against the real libraries."""

import types
from itertools import islice

import pytest
import torch
import transformers
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import Split
from megatron.core.utils import get_thd_batch_on_this_cp_rank
from support import EOD, VOCAB_SIZE, launch, lines
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import pretrain_loader
from pretrain_loader.torch import Loader

MASKED = dict(reset_position_ids=True, eod_mask_loss=True)


def test_tensors_are_the_arrays_themselves(plan):
    assert lines(Loader(**plan, **MASKED)) == lines(pretrain_loader.Loader(**plan, **MASKED))
    batch = next(iter(Loader(**plan, views=True)))
    assert batch.tokens.dtype == torch.int64
    assert batch.labels.data_ptr() == batch.tokens.data_ptr() + 8


def test_a_tensor_keeps_its_memory_from_reuse(plan):
    kept = [batch.tokens[1] for batch in Loader(**plan, prefetch=1)]
    assert [row.tolist() for row in kept] == [batch.tokens[1].tolist() for batch in Loader(**plan)]


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize("more", [{}, MASKED])
@pytest.mark.parametrize(
    ("output_dtype", "dtype"), [("int32", torch.int32), ("stored", torch.uint16)]
)
def test_a_narrower_type_gives_models_the_same(plan, output_dtype, dtype, more, views):
    narrow = Loader(**plan, **more, views=views, output_dtype=output_dtype)
    for batch, wide in zip(narrow, Loader(**plan, **more), strict=True):
        assert batch.tokens.dtype == batch.labels.dtype == dtype
        assert torch.equal(batch.labels, wide.labels.to(dtype))
        torch.testing.assert_close(batch.megatron(), wide.megatron())
        torch.testing.assert_close(batch.huggingface(), wide.huggingface())


def test_megatrons_mask_has_the_labels_that_the_caller_masked(plan):
    batch = next(iter(Loader(**plan, output_dtype=torch.int32)))
    batch.labels[:, :4] = batch.ignore_label
    data = batch.megatron()
    assert data["loss_mask"].tolist() == [[0] * 4 + [1] * 12] * 2
    assert data["labels"].min() == 0


def test_megatrons_mask_goes_where_the_caller_has_put_the_tokens(plan):
    batch = next(iter(Loader(**plan)))
    batch.tokens = batch.tokens.to("meta")
    assert batch.megatron()["loss_mask"].is_meta


def test_megatrons_arrays_are_each_batchs_own_and_follow_a_change_made_through_them(plan):
    first, second = islice(Loader(**plan), 2)
    changed = first.megatron()
    for name in "labels", "loss_mask", "position_ids":
        changed[name][:, :4] = -100
    assert first.megatron()["loss_mask"].tolist() == [[0] * 4 + [1] * 12] * 2
    assert second.megatron()["loss_mask"].tolist() == [[1] * 16] * 2
    assert second.megatron()["position_ids"].tolist() == [list(range(16))] * 2


def test_every_tensor_goes_to_the_device(plan):
    loader = Loader(**plan, **MASKED, device="meta")
    for batch in next(iter(loader)), next(iter(loader.validation())), loader.batch_at(3):
        tensors = [batch.cu_seqlens, *batch.megatron(attention_mask=True, packed=True).values()]
        assert {tensor.device.type for tensor in tensors} == {"meta"}
    with pytest.raises(pretrain_loader.SettingsError, match="device is 'gpu'"):
        Loader(**plan, device="gpu")


def test_pin_memory_pins_or_warns(plan, recwarn):
    tokens = next(iter(Loader(**plan, pin_memory=True))).tokens
    has_warned = any("no accelerator" in str(warning.message) for warning in recwarn)
    assert tokens.is_pinned() == torch.accelerator.is_available() != has_warned


def causal_model(kind):
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCAB_SIZE, max_position_embeddings=16, initializer_range=0.5, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("more", [{}, {"views": True}, MASKED, {"packing": "documents"}])
def test_a_hugging_face_models_own_loss_is_ours(plan, kind, more):
    model = causal_model(kind)
    step = next(Loader(**plan, **more).steps())
    for batch in step:
        output = model(**batch.huggingface())
        logits = output.logits.flatten(0, 1)
        labels = batch.labels.flatten()
        torch.testing.assert_close(output.loss, cross_entropy(logits, labels))
        share = model(**batch.huggingface(), num_items_in_batch=step.global_targets).loss
        summed = cross_entropy(logits, labels, reduction="sum")
        torch.testing.assert_close(share, summed / step.global_targets)


def test_a_model_that_ignores_shift_labels_loses_only_each_rows_last_target(plan):
    batch = next(iter(Loader(**plan, eod_mask_loss=True)))
    inputs = batch.huggingface()
    output = causal_model("gpt2")(inputs["input_ids"], labels=inputs["labels"])
    expected = cross_entropy(output.logits[:, :-1].mT, batch.labels[:, :-1])
    torch.testing.assert_close(output.loss, expected)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_hugging_face_keeps_documents_apart(plan, kind):
    model = causal_model(kind)
    batch = Loader(**plan, **MASKED).batch_at(0)
    lengths = batch.cu_seqlens.diff().tolist()
    assert len(lengths) > len(batch.tokens)
    apart = [model(document[None]).logits[0] for document in batch.tokens.flatten().split(lengths)]
    together = model(**batch.huggingface()).logits.flatten(0, 1)
    torch.testing.assert_close(together, torch.cat(apart), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("aware", [False, True])
def test_the_megatron_form_equals_megatrons_own_batches(corpus, aware, tmp_path):
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=16,
        blend=([corpus], None),
        split="1,0,0",
        path_to_cache=str(tmp_path),
        tokenizer=types.SimpleNamespace(vocab_size=VOCAB_SIZE, eod=EOD, unique_identifiers="test"),
        reset_position_ids=aware,
        reset_attention_mask=aware,
        eod_mask_loss=aware,
    )
    documents = GPTDataset.build_low_level_dataset(corpus, config)
    ids = torch.arange(len(documents), dtype=torch.int32).numpy()
    theirs = DataLoader(GPTDataset(documents, corpus, ids, 800, Split.train, config), 4)
    sizes = dict(seq_length=16, global_batch_size=8, micro_batch_size=4, train_iters=100)
    ours = Loader(data_path=corpus, order="megatron", **sizes, **MASKED if aware else {})
    for batch, expected in zip(ours, theirs, strict=False):
        expected["labels"] *= expected["loss_mask"].long()
        torch.testing.assert_close(batch.megatron(attention_mask=True), expected, atol=0, rtol=0)
    assert ours.stats().micro_batches == 200


@pytest.mark.parametrize("more", [{}, MASKED])
def test_megatron_takes_a_packed_batch(plan, more):
    data = next(iter(Loader(**plan, **more))).megatron(packed=True)
    edges = data.pop("cu_seqlens")[0]
    longest = data.pop("max_seqlen")
    data, packing = get_thd_batch_on_this_cp_rank(data, edges, None, longest, 1, 0)
    assert {tuple(array.shape) for array in data.values()} == {(1, 32)}
    starts = (data["position_ids"][0] == 0).nonzero().flatten().tolist()
    assert packing.cu_seqlens_q.tolist() == [*starts, 32] and edges.dtype == torch.int32
    assert packing.max_seqlen_q == data["position_ids"].max() + 1


def test_megatron_cuts_our_batch_for_context_parallelism(plan, tmp_path):
    ranks = launch("torchrun", 2, "with_context_parallelism", tmp_path, plan | MASKED)
    whole = next(iter(Loader(**plan, **MASKED))).megatron()
    for rank, places in zip(ranks, ([*range(4), *range(12, 16)], range(4, 12)), strict=True):
        assert all(rank[name] == array[:, places].tolist() for name, array in whole.items())
