"""Lengths, caps and exclusions through the package."""

import pytest
from support import line

from pretrain_loader import Loader, SettingsError
from pretrain_loader.trainers import Keywords

WARM_UP = [{"from_step": 0, "seq_length": 4}, {"from_step": 2, "seq_length": 16}]


def test_batches_change_shape_between_steps_and_resume_there(plan):
    plan |= {"train_iters": 4, "stage": WARM_UP, "split": None}
    loader = Loader(**plan)
    shapes = [{batch.tokens.shape for batch in step} for step in loader.steps()]
    assert shapes == [{(2, 4)}, {(2, 4)}, {(2, 16)}, {(2, 16)}]

    resumed = Loader(**plan)
    resumed.load_state_dict(loader.state_dict(1))
    assert [*map(line, resumed)] == [line(batch) for batch in Loader(**plan) if batch.step >= 1]


def test_a_capped_share_of_a_source_retires(corpus, other_corpus):
    small = {"path": other_corpus, "fraction": 0.5, "max_epochs": 1}
    sources = {"web": {"path": corpus}, "code": small}
    loader = Loader(
        source=sources, size_exponent=0.5, seq_length=16, global_batch_size=12, train_iters=100
    )
    assert len(list(loader)) == 1200
    assert loader.passes()["code"] == 1 < loader.passes()["web"]


def test_excluded_tokens_are_counted(corpus, tmp_path):
    listed = tmp_path / "excluded.txt"
    listed.write_text("".join(f"0 {number}\n" for number in range(400)))
    loader = Loader(
        data_path=corpus, seq_length=16, global_batch_size=2, train_iters=3, exclude=listed
    )
    assert all(batch.global_targets == 0 and not batch.tokens.any() for batch in loader)
    assert (loader.stats().excluded_tokens, loader.stats().repetitive_rows) == (6 * 17, {"0": 0})


def test_an_adapter_can_refuse_a_change_of_length():
    with pytest.raises(SettingsError, match="stage from step 0 has seq_length 4, but it is fixed"):
        Keywords({"stage": WARM_UP}).refuse_in_stages("seq_length", because="it is fixed")
