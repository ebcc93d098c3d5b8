"""What must hold inside Hugging Face's Trainer, Accelerate and Lightning alike."""

import shutil

import pytest
import with_accelerate
import with_huggingface
import with_lightning
from forked import Failed, Killed, on_ranks
from reference import RAMP, SIZES, STEPS, assert_same, plain_loop, plain_validation

from pretrain_loader.torch import Loader

pytestmark = pytest.mark.parametrize(
    "host", [with_huggingface, with_accelerate, with_lightning], ids=lambda host: host.__name__[5:]
)

PLANS = {
    "accumulation": {},
    "ramp": {"stage": RAMP, "allow_padding": True},
    "budget": {"micro_batch_size": None, "max_tokens_per_micro_batch": 40},
    "skips": {"skip_steps": "2,8-9"},
    "epochs": {"train_iters": None, "epochs": 2, "no_drop_last": True},
    "skips in epochs": {"train_iters": None, "epochs": 2, "no_drop_last": True, "skip_steps": 4},
    "best-fit": {"packing": "best-fit"},
}


@pytest.fixture
def plan(data):
    return {**data, **SIZES, "train_iters": STEPS}


@pytest.mark.parametrize("more", PLANS.values(), ids=PLANS)
def test_two_processes_train_as_a_plain_loop_does(host, plan, more, tmp_path):
    found = on_ranks(2, host.train, plan | more, tmp_path)
    expected = plain_loop(plan | more)
    assert_same(found[0], expected)
    assert_same(found[1], expected, "weights")
    assert found[0]["syncs"] == len(expected["losses"])


@pytest.mark.parametrize(
    ("step", "more"), [(3, "accumulation"), (5, "ramp"), (7, "budget"), (9, "epochs")]
)
def test_a_killed_run_resumes_on_other_processes(host, plan, step, more, tmp_path):
    plan |= PLANS[more]
    with pytest.raises(Killed):
        on_ranks(2, host.train, plan, tmp_path / "killed", kill_after=step)
    expected = plain_loop(plan)
    for ranks in 1, 3:
        folder = shutil.copytree(tmp_path / "killed", tmp_path / f"on_{ranks}")
        found = on_ranks(ranks, host.train, plan, folder, resume=True)[0]
        assert_same(found, expected, "weights")
        assert found["steps_read"] == len(expected["losses"]) - step


def test_a_resume_under_another_past_is_refused(host, plan, tmp_path):
    with pytest.raises(Killed):
        on_ranks(1, host.train, plan, tmp_path, kill_after=3)
    with pytest.raises(Failed, match="--global-batch-size was 12 and is now 6"):
        on_ranks(1, host.train, plan | {"global_batch_size": 6}, tmp_path, resume=True)


def test_a_resume_at_step_a_million_reads_nothing_before_it(host, plan, tmp_path):
    far = 10**6
    with pytest.raises(Killed):
        on_ranks(1, host.train, plan, tmp_path, kill_after=3)
    plan["train_iters"] = far + 1
    host.move_checkpoint(tmp_path, 3, Loader(**plan).state_dict(far))
    [found] = on_ranks(1, host.train, plan, tmp_path, resume=True)
    assert (found["steps_read"], found["position"], len(found["losses"])) == (1, far + 1, 1)


def test_seven_samples_give_one_loss_on_any_number_of_processes(host, plan, tmp_path):
    loss, by_source = plain_validation(plan)
    for ranks in 1, 2, 3:
        for found in on_ranks(ranks, host.evaluate, plan, tmp_path):
            assert found == (pytest.approx(loss, abs=1e-6), pytest.approx(by_source, abs=1e-6))


def test_the_figures_reach_the_trainers_logger(host, plan, tmp_path):
    [found] = on_ranks(1, host.train, plan, tmp_path)
    figures = found["figures"]
    last = Loader(**plan).batch_at(STEPS - 1)
    assert figures["data/padding_share"] == pytest.approx(1 - sum(last.lengths) / (12 * 24))
    [passes] = [value for name, value in figures.items() if name.startswith("data/passes/")]
    assert passes == pytest.approx(STEPS * 12 / 100)
    assert figures["data/tokens_per_second"] > 0 and 0 < figures["data/wait_share"] < 1
