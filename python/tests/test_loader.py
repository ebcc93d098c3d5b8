"""What one rank is handed."""

import json
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import BINARY, flags, line, lines, run, trace

from pretrain_loader import IGNORE_LABEL, DataError, JobError, Loader, SettingsError

VARIANTS = [
    {},
    {"epochs": 2, "no_drop_last": True, "skip_steps": "3-5", "threads": 0},
    {"reset_position_ids": True, "eod_mask_loss": True, "packing": "shuffled-documents"},
    {"packing": "documents", "group_size": 2, "balance": "tokens", "reset_position_ids": True},
    {"order": "megatron", "train_iters": 50, "eod_mask_loss": True},
    {"order": "torch", "epochs": 2, "micro_batch_size": 5, "allow_padding": True},
]


@pytest.mark.parametrize("variant", VARIANTS)
def test_batches_equal_the_binarys_trace(plan, variant, tmp_path):
    (expected,) = trace(tmp_path, 1, *flags(plan | variant))
    for views in False, True:
        loader = Loader(**plan | variant, views=views)
        assert len(loader) + len(loader.validation()) == len(expected)
        assert lines(loader) == expected


def test_mixtures_and_stages_equal_a_plan_files(corpus, other_corpus, tmp_path):
    (tmp_path / "plan.toml").write_text(f"""
        seq_length = 16
        global_batch_size = 4
        train_iters = 20
        split = "9,1"
        source.web = {{ path = "{corpus}", weight = 3 }}
        source.code = {{ path = "{other_corpus}" }}
        stage = [{{ from_step = 10, weights = {{ web = 0.5 }}, global_batch_size = 6 }}]
    """)
    loader = Loader(
        seq_length=np.int64(16),
        global_batch_size=4,
        train_iters=20,
        split=(9, 1),
        source={"web": {"path": Path(corpus), "weight": 3}, "code": {"path": [other_corpus]}},
        stage=[{"from_step": 10, "weights": {"web": 0.5}, "global_batch_size": 6}],
        dtype=np.uint16,
        seed=None,
    )
    assert (len(loader.steps()), len(loader), loader.steps_per_epoch) == (20, 100, None)
    assert [lines(loader)] == trace(tmp_path, 1, "--config", tmp_path / "plan.toml")
    assert loader.stats().samples == {"web": 50, "code": 50}


def test_arrays_are_contiguous_and_apart_unless_they_are_views(plan):
    batch = next(iter(Loader(**plan)))
    for array in batch.tokens, batch.labels:
        assert (array.dtype, array.shape) == (np.int64, (2, 16))
        assert array.flags.c_contiguous and array.flags.writeable and not array.flags.owndata
    assert not np.shares_memory(batch.tokens, batch.labels)
    batch = next(iter(Loader(**plan, views=True)))
    assert np.shares_memory(batch.tokens, batch.labels)


@pytest.mark.parametrize("views", [False, True])
def test_a_thousand_kept_batches_are_intact(plan, views):
    plan |= dict(train_iters=400, reset_position_ids=True, views=views, prefetch=2)
    expected = [line(batch) for batch in Loader(**plan)]
    with Loader(**plan) as loader:
        batches = iter(loader)
        kept = list(islice(batches, 1000))
        slices = [batch.labels[1, 3:] for batch in islice(batches, 1000)]
        assert sum(1 for _ in batches) == 400
    assert [line(batch) for batch in kept] == expected[:1000]
    assert [row.tolist() for row in slices] == [
        batch["labels"][1][3:] for batch in expected[1000:2000]
    ]


@pytest.mark.parametrize("views", [False, True])
def test_memory_is_reused_and_no_scribble_survives_that(plan, views):
    plan |= dict(packing="documents", reset_position_ids=True, views=views, prefetch=2)
    addresses = set()
    for batch, expected in zip(Loader(**plan), lines(Loader(**plan)), strict=False):
        assert line(batch) == expected
        addresses.add(batch.tokens.ctypes.data)
        for array in batch.tokens, batch.labels, batch.position_ids, batch.cu_seqlens:
            array[:] = -7
    assert len(addresses) < 30 < len(Loader(**plan))


def test_steps_hold_the_same_batches_and_know_their_targets(plan):
    plan |= dict(eod_mask_loss=True, skip_steps=range(1, 3))
    found = []
    numbers = []
    for step in Loader(**plan).steps():
        batches = list(step)
        assert [batch.ends_step for batch in batches] == [False] * (len(step) - 1) + [True]
        targets = sum((batch.labels != IGNORE_LABEL).sum() for batch in batches)
        assert step.global_targets == targets == sum(batch.targets for batch in batches)
        assert step.global_groups == 12
        found += map(line, batches)
        numbers.append(step.number)
    assert found == [line(batch) for batch in Loader(**plan)]
    assert numbers[:3] == [0, 3, 4]


def test_iteration_carries_on_and_says_when_it_has_ended(plan):
    loader = Loader(**plan)
    expected = [line(batch) for batch in Loader(**plan)]
    assert [line(next(iter(loader))) for _ in expected] == expected
    assert list(loader) == []
    with pytest.warns(UserWarning, match="epochs="):
        assert list(loader) == []


def test_a_step_that_was_left_behind_raises(plan):
    first, _ = islice(Loader(**plan).steps(), 2)
    with pytest.raises(JobError, match="moved on from step 0"):
        next(first)


@pytest.mark.parametrize("order", ["shuffle", "megatron"])
def test_batch_at_is_the_whole_step_on_any_rank(plan, order):
    plan |= dict(train_iters=30, order=order, eod_mask_loss=True)
    expected = [line(batch) for batch in Loader(**plan | {"micro_batch_size": 12})]
    loader = Loader(**plan, rank=1, world_size=3)
    assert [line(loader.batch_at(step)) for step in (29, 3)] == [expected[29], expected[3]]
    assert loader.position == 0 and loader.batch_at(0).labels.flags.c_contiguous
    for step in -1, 30:
        with pytest.raises(SettingsError, match=f"step {step}"):
            loader.batch_at(step)


def test_batch_at_works_from_other_threads_while_one_trains(plan):
    loader = Loader(**plan | {"train_iters": 300})
    expected = line(loader.batch_at(7))
    with ThreadPoolExecutor(2) as threads:
        asked = [threads.submit(loader.batch_at, 7) for _ in range(300)]
        assert sum(1 for _ in loader) == len(loader)
        assert [line(answer.result()) for answer in asked] == [expected] * 300
    loader.close()
    with pytest.raises(JobError, match="closed"):
        loader.batch_at(7)


def test_a_state_counts_whole_consumed_steps_and_resumes_on_any_layout(plan):
    loader = Loader(**plan, seed="random")
    batches = iter(loader)
    steps = [next(batches) and loader.state_dict()["step"] for _ in range(14)]
    assert steps == [0] * 5 + [1] * 6 + [2] * 3
    plan |= dict(micro_batch_size=3, rank=1, world_size=2, seed=loader.seed)
    resumed = Loader(**plan)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert len(resumed.steps()) == resumed.total_steps - 2
    assert lines(resumed) == lines(Loader(**plan))[4:]


def test_the_binarys_checkpoint_resumes_here(plan, tmp_path):
    run(BINARY, *flags(plan), "--stop-step", 7, "--checkpoint", tmp_path)
    loader = Loader(**plan)
    loader.load_state_dict(json.loads((tmp_path / "checkpoint.json").read_text())["state"])
    assert lines(loader) == lines(Loader(**plan, start_step=7))


def test_a_bad_state_is_refused_and_changes_nothing(plan):
    loader = Loader(**plan)
    with pytest.raises(SettingsError, match="--seed was 5 and is now 1234"):
        loader.load_state_dict(Loader(**plan, seed=5, start_step=1).state_dict())
    for state in {}, None, {"plan": "{"}, loader.state_dict() | {"step": -1}, {"step": object()}:
        with pytest.raises(SettingsError, match="cannot read the state"):
            loader.load_state_dict(state)
    assert lines(loader) == lines(Loader(**plan))


def test_validation_is_the_mean_over_targets_or_groups(plan):
    loader = Loader(**plan, packing="documents", group_size=2)
    by_row = loader.validation()
    by_group = loader.validation()
    rows = []
    for step in by_row.steps():
        for batch in step:
            by_row.add(batch, batch.labels.clip(0).sum(1))
            rows += [row[row >= 0] for row in batch.labels]
    for batch in by_group:
        by_group.add_groups(batch, [batch.samples[0].number if batch.samples[0] else math.nan])
    result = by_row.result()
    assert (result.loss, result.targets) == (np.concatenate(rows).mean(), sum(map(len, rows)))
    assert (result.samples, result.sources["0"].loss) == (40, result.loss)
    assert by_group.result().loss == np.mean(range(0, 40, 2))


def test_validation_refuses_what_would_be_a_wrong_loss(plan):
    loader = Loader(**plan)
    validation = loader.validation()
    batch = next(iter(validation))
    for wrong, losses, words in [
        (batch, np.ones((2, 16)), r"shape \(2, 16\)"),
        (batch, np.float32(1), r"shape \(\)"),
        (batch, [1.0], "1 losses for 2 rows"),
        (next(iter(loader)), [1, 1], "not from this validation"),
    ]:
        with pytest.raises(SettingsError, match=words):
            validation.add(wrong, losses)
    for rest in validation:
        validation.add(rest, [1, 1])
    with pytest.raises(SettingsError, match="exactly once"):
        validation.result()
    validation.add(batch, [1, math.inf])
    assert math.isnan(validation.result().loss)
    with pytest.raises(SettingsError, match="no validation data"):
        Loader(**plan | {"split": None}).validation()


def test_stats_count_what_was_handed_over(plan):
    loader = Loader(**plan | {"global_batch_size": 7}, packing="documents", allow_padding=True)
    batches = list(loader)
    stats = loader.stats()
    cuts = [sample.truncated for batch in batches for sample in batch.samples if sample]
    assert (stats.steps, stats.micro_batches, stats.tokens) == (51, 204, 204 * 32)
    assert (stats.samples, stats.padding_rows, stats.leftover_samples) == ({"0": 357}, 51, 3)
    assert stats.targets == sum(batch.targets for batch in batches)
    assert (stats.truncated_documents, stats.truncated_tokens) == (
        np.count_nonzero(cuts),
        sum(cuts),
    )
    assert 0 < stats.wait_s < stats.elapsed_s


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"seq_len": 8}, "unknown field `seq_len`.*`seq_length`"),
        ({"seq_length": "8"}, '^seq_length: invalid type: string "8", expected usize$'),
        ({"seq_length": 0}, "--seq-length is 0"),
        ({"seq_length": object()}, "^seq_length: "),
        ({"eod_mask_loss": "false"}, "^eod_mask_loss: "),
        ({"timeout": math.nan}, "^timeout: "),
        ({"order": "best"}, "^order: .*`shuffle`"),
        ({"stage": [{"from_step": -1}]}, r"^stage\[0\].from_step: "),
        ({"data_path": None}, "no training data"),
        ({"micro_batch_size": 5}, "not a multiple of 5"),
        ({"rank": 1}, "give both"),
        ({"rank": -1, "world_size": 2}, "^rank: "),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"group": "world"}, "group is 'world'"),
    ],
)
def test_bad_settings_are_named(plan, wrong, words):
    with pytest.raises(SettingsError, match=words):
        Loader(**plan | wrong)


def test_bad_data_is_named(plan):
    with pytest.raises(DataError, match="web.bin"):
        list(Loader(**plan, vocab_size=10))


def test_the_cores_warnings_are_logged(plan, caplog):
    Loader(**plan, skip_steps=9999)
    ((name, level, text),) = caplog.record_tuples
    assert (name, level) == ("pretrain_loader", logging.WARNING) and "past the end" in text


def test_a_second_loop_takes_up_the_step_that_the_first_left(plan):
    loader = Loader(**plan)
    taken = [next(iter(loader))]
    for _ in range(3):
        # `zip` begins a third step before it finds that the range has ended.
        taken += [
            batch for step, _ in zip(loader.steps(), range(2), strict=False) for batch in step
        ]
    assert loader.state_dict()["step"] == 6
    assert [*map(line, taken)] == [*map(line, Loader(**plan, stop_step=6))]


@pytest.mark.parametrize("loop", [iter, lambda validation: validation.steps()])
def test_a_validation_cannot_be_used_again(plan, loop):
    looped = Loader(**plan).validation()
    summed = Loader(**plan).validation()
    list(looped)
    for batch in islice(summed, len(summed)):
        summed.add(batch, [1, 1])
    summed.result()
    for validation in looped, summed:
        with pytest.raises(JobError, match=r"call loader.validation\(\) for each pass"):
            loop(validation)


def test_a_batch_cannot_be_added_twice(plan):
    validation = Loader(**plan).validation()
    batch = next(iter(validation))
    validation.add(batch, [1, 1])
    with pytest.raises(SettingsError, match="added already"):
        validation.add(batch, [1, 1])


def test_closing_ends_the_validations_too(plan):
    with Loader(**plan) as loader:
        validation = loader.validation()
    with pytest.raises(JobError, match="closed"):
        list(validation)


@pytest.mark.parametrize("output_dtype", ["int64", "int32", "stored"])
def test_the_ignored_label_is_in_the_labels_type(plan, output_dtype):
    batch = next(iter(Loader(**plan, packing="documents", output_dtype=output_dtype)))
    assert (batch.labels != batch.ignore_label).sum() == batch.targets < batch.labels.size
