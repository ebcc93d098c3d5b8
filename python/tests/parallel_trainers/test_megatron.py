"""The provider, among Megatron's own classes."""

import pytest
import torch
from forked import Failed, on_ranks
from megatron_on_cpu import join_rows_by_hand, megatrons_own_batches, pretrain

from pretrain_loader.torch import Loader

PACKED = dict(dataloader_inter_document_masking=True)
MASKED = dict(eod_mask_loss=True, calculate_per_token_loss=True)


@pytest.fixture
def flags(plan):
    return {**plan, "train_iters": 4, "eval_iters": 0, "dataloader_type": "external"}


def rows(batches, key="tokens"):
    return sorted(row for batch in batches for row in batch[key].view(-1, 16).tolist())


def step_rows(plan, step, **more):
    return sorted(Loader(**plan | more, train_iters=20).batch_at(step).tokens.tolist())


@pytest.mark.parametrize("more", [{}, PACKED], ids=["plain", "packed"])
def test_tensor_parallel_ranks_get_the_same_batches(flags, plan, more):
    first, second = on_ranks(2, pretrain, flags | more | {"tensor_model_parallel_size": 2})
    torch.testing.assert_close(first["steps"], second["steps"], atol=0, rtol=0)
    ours = Loader(**plan, train_iters=4, reset_position_ids=bool(more))
    for found, batch in zip(sum(second["steps"], []), ours, strict=True):
        expected = batch.megatron(packed=bool(more), attention_mask=not more)
        torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "more",
    [
        {},
        PACKED,
        MASKED,
        {"reset_position_ids": True},
        {"reset_attention_mask": True},
        {"no_create_attention_mask_in_dataloader": True},
        {"train_iters": None, "train_samples": 48},
    ],
    ids="+".join,
)
def test_each_flag_gives_what_megatrons_own_loader_does(flags, other_corpus, more, tmp_path):
    blend = [0.7, flags["data_path"], 0.3, other_corpus]
    flags |= {"data_path": blend, "data_cache_path": tmp_path, **more}
    [expected] = on_ranks(1, megatrons_own_batches, flags)
    [found] = on_ranks(1, pretrain, flags, {"order": "megatron"})
    for batch in sum(expected, []):
        batch["labels"] *= batch["loss_mask"].long()
    torch.testing.assert_close(found["steps"], expected, atol=0, rtol=0)


def test_pipeline_stages_do_not_wait_for_each_other(flags, plan):
    layout = {"pipeline_model_parallel_size": 3, **MASKED, **PACKED}
    found = on_ranks(6, pretrain, flags | layout)
    for stage in range(3):
        first, second = found[2 * stage : 2 * stage + 2]
        assert (first["replica"], second["replica"]) == (0, 1)
        for step in range(4):
            assert rows(first["steps"][step] + second["steps"][step]) == step_rows(plan, step)


def test_context_parallel_ranks_share_their_replicas_rows(flags, plan):
    found = on_ranks(4, pretrain, flags | MASKED | {"context_parallel_size": 2})
    joined = []
    for outer, inner in found[:2], found[2:]:
        for ends, middle in zip(outer["steps"][2], inner["steps"][2], strict=True):
            start, end = ends["tokens"].split(4, 1)
            joined.append({"tokens": torch.cat([start, middle["tokens"], end], 1)})
    assert rows(joined) == step_rows(plan, 2)


def test_a_batch_schedule_is_a_ramp_that_resumes_on_other_ranks(flags, plan, tmp_path):
    schedule = f"0:6 {16 * 13}:12 {16 * 14}:24 {16 * 60}:12"
    flags |= dict(global_batch_size=None, step_batch_size_schedule=schedule, train_iters=7)
    flags |= dict(save=tmp_path, load=tmp_path, save_interval=2)
    [whole] = on_ranks(1, pretrain, flags)
    assert [2 * len(step) for step in whole["steps"]] == [6, 6, 6, 24, 24, 12, 12]
    resumed = on_ranks(3, pretrain, flags, iteration=4, consumed=42)
    for step in range(3):
        batches = [batch for rank in resumed for batch in rank["steps"][step]]
        assert rows(batches) == rows(whole["steps"][4 + step])


def test_a_resume_checks_the_past_and_only_the_past(flags, other_corpus, tmp_path):
    flags |= dict(data_path=[1, flags["data_path"], 1, other_corpus])
    flags |= dict(save=tmp_path, load=tmp_path, save_interval=2)
    resume = dict(iteration=2, consumed=24)
    with pytest.raises(Failed, match='give order="megatron".*start_step=2'):
        on_ranks(1, pretrain, flags, **resume)

    def change_at(step):
        return {"stage": [{"from_step": step, "weights": {"0": 1, "1": 0}}]}

    on_ranks(1, pretrain, flags, change_at(3) | {"start_step": 2}, **resume)
    on_ranks(1, pretrain, flags, change_at(2), **resume)
    for changed, keywords, cause in [
        ({"seed": 1}, {}, "--seed was 1234 and is now 1"),
        ({}, change_at(1), "from step 1, the weights"),
        ({"global_batch_size": 6}, {}, "took 24 samples.*would have taken 12"),
    ]:
        with pytest.raises(Failed, match=cause):
            on_ranks(1, pretrain, flags | changed, keywords, **resume)


def test_each_evaluation_counts_every_target_once_or_takes_a_fixed_sample(flags, plan):
    def targets(ranks, evaluation):
        batches = [batch for rank in ranks for batch in rank["evaluations"][evaluation]]
        return sorted(torch.cat([each["labels"][each["loss_mask"] == 1] for each in batches]))

    def of(validation):
        return sorted(torch.cat([batch.labels[batch.labels >= 0] for batch in validation]))

    for iterations, cap in (9, None), (2, 24):
        found = on_ranks(3, pretrain, flags | {"eval_iters": iterations})
        expected = of(Loader(**plan, eval_samples=cap).validation())
        assert targets(found, 0) == targets(found, 1) == expected


@pytest.mark.parametrize(
    ("more", "keywords", "cause"),
    [
        ({"dataloader_type": None}, {}, "give --dataloader-type external"),
        ({"eod_mask_loss": True}, {}, "give --calculate-per-token-loss"),
        (MASKED, {"packing": "best-fit"}, "give --dataloader-inter-document-masking"),
        ({"decrease_batch_size_if_needed": True}, {}, "not honour --decrease-batch-size-if"),
        ({"allow_ambiguous_pad_tokens": True}, {}, "not honour --allow-ambiguous-pad-tokens"),
        ({"split": "1,0", "eval_iters": 1}, {}, "--eval-iters is 1, but there is no validation"),
        ({}, {"seq_length": 8}, "seq_length is 8, but --seq-length is 16"),
        ({}, {"stage": [dict(from_step=1, seq_length=8)]}, "seq_length 8, but --seq-length"),
        ({}, {"data_path": "other"}, "data_path is 'other', but --data-path"),
        ({}, {"max_tokens_per_micro_batch": 64}, "is 64, but --global-batch-size"),
        ({}, {"stage": [dict(from_step=1, global_batch_size=6)]}, "step 1 has 3 .* but 6 by"),
    ],
)
def test_what_is_not_honoured_is_an_error(flags, more, keywords, cause):
    with pytest.raises(Failed, match=cause):
        on_ranks(1, pretrain, flags | more, keywords)


def test_joined_rows_are_warned_of_under_tensor_parallelism(flags, plan):
    for caught in on_ranks(2, join_rows_by_hand, flags | {"tensor_model_parallel_size": 2}, plan):
        assert any('give packed="rows"' in warning for warning in caught)
