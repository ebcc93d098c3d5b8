"""What is particular to Lightning."""

import lightning
import pytest
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from reference import SIZES, STEPS, assert_same, optimizer_and_schedule, plain_loop, tiny
from with_lightning import Llama, fit, trainer_for

from pretrain_loader import SettingsError
from pretrain_loader.lightning import DataModule
from pretrain_loader.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_epochs|exists and is not empty)")


@pytest.fixture
def plan(data):
    return {**data, **SIZES, "train_iters": STEPS}


@pytest.mark.parametrize("length", [{}, {"max_steps": STEPS}, {"max_epochs": 1}])
def test_the_keywords_may_give_the_length(plan, length, tmp_path):
    trainer = trainer_for(tmp_path, **length)
    found = fit(trainer, plan)
    assert_same(found, plain_loop(plan))
    assert trainer.estimated_stepping_batches == STEPS and len(found["validations"]) == 1


@pytest.mark.parametrize(
    ("keywords", "in_trainer", "names"),
    [
        ({}, {"max_steps": 5}, "train_iters is 10.*max_steps is 5"),
        ({}, {"max_epochs": 2}, "train_iters is 10.*max_epochs is 2"),
        ({"train_iters": None, "epochs": 3}, {"max_epochs": 2}, "epochs is 3.*max_epochs is 2"),
        ({"train_iters": None, "epochs": 1}, {"max_steps": 9}, "epochs make 8.*max_steps is 9"),
        ({}, {"accumulate_grad_batches": 2}, "accumulate_grad_batches is 2.*global_batch_size"),
        ({"train_iters": None}, {"max_time": "00:01:00:00"}, "neither max_steps nor max_epochs"),
        ({}, {"overfit_batches": 2}, "overfit_batches is 2, but the loader"),
    ],
)
def test_a_conflict_names_both_settings(plan, keywords, in_trainer, names, tmp_path):
    with pytest.raises(SettingsError, match=names):
        fit(trainer_for(tmp_path, **in_trainer), plan | keywords)


def test_a_sanity_check_takes_nothing_from_a_validation(plan, tmp_path):
    plan |= {"global_batch_size": 2}
    runs = [
        fit(trainer_for(tmp_path, val_check_interval=5, num_sanity_val_steps=steps), plan)
        for steps in (0, 2, -1)
    ]
    assert len(runs[0]["validations"]) == 2
    assert runs[0]["validations"] == runs[1]["validations"] == runs[2]["validations"]
    limited = fit(trainer_for(tmp_path, val_check_interval=5, limit_val_batches=2), plan)
    assert len(limited["validations"]) == 2 and limited["validations"] != runs[0]["validations"]


@pytest.mark.parametrize(
    "more", [{"fast_dev_run": True}, {"precision": "bf16-mixed"}, {"val_check_interval": 0.5}]
)
@pytest.mark.parametrize("has_validation", [True, False])
def test_the_trainers_other_settings_work(plan, more, has_validation, tmp_path):
    data = DataModule(**plan | ({} if has_validation else {"valid_data_path": None}))
    trainer = trainer_for(tmp_path, callbacks=[], **more)
    trainer.fit(Llama(), data)
    assert data.loader.position == trainer.global_step == (1 if "fast_dev_run" in more else STEPS)


class Crash(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 4:
            raise ZeroDivisionError


@pytest.mark.parametrize("when", ["exception", "validation", "epoch"])
def test_a_checkpoint_from_any_moment_resumes_exactly(plan, when, tmp_path):
    plan |= {"train_iters": None, "epochs": 3, "global_batch_size": 30}
    saving = {
        "exception": OnExceptionCheckpoint(tmp_path, "saved"),
        "validation": ModelCheckpoint(tmp_path, "saved", save_on_train_epoch_end=False),
        "epoch": ModelCheckpoint(tmp_path, "saved", save_on_train_epoch_end=True),
    }
    with pytest.raises(ZeroDivisionError):
        fit(trainer_for(tmp_path, callbacks=[saving[when], Crash()], val_check_interval=2), plan)
    found = fit(trainer_for(tmp_path, val_check_interval=2), plan, tmp_path / "saved.ckpt")
    assert_same(found, plain_loop(plan), "weights")


class StopEarly(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == 4


@pytest.mark.parametrize(
    "length", [{}, {"train_iters": None, "epochs": 3, "global_batch_size": 30}]
)
def test_an_epoch_that_was_cut_short_is_finished_after_a_resume(plan, length, tmp_path):
    plan |= length
    stopped = trainer_for(tmp_path, callbacks=[StopEarly()])
    fit(stopped, plan)
    stopped.save_checkpoint(tmp_path / "saved.ckpt")
    assert_same(
        fit(trainer_for(tmp_path), plan, tmp_path / "saved.ckpt"), plain_loop(plan), "weights"
    )


def test_a_finished_run_may_be_made_longer(plan, tmp_path):
    short = trainer_for(tmp_path)
    fit(short, plan | {"train_iters": 4})
    short.save_checkpoint(tmp_path / "saved.ckpt")
    found = fit(trainer_for(tmp_path), plan, tmp_path / "saved.ckpt")
    assert (found["steps_read"], found["position"]) == (STEPS - 4, STEPS)


def test_accumulation_that_a_callback_schedules_is_refused(plan, tmp_path):
    with pytest.raises(SettingsError, match="accumulate_grad_batches is 2"):
        fit(trainer_for(tmp_path, callbacks=[GradientAccumulationScheduler({0: 2})]), plan)


def test_a_second_fit_carries_on(plan, tmp_path):
    trainer, module = trainer_for(tmp_path, max_steps=3), Llama()
    data = DataModule(**plan | {"train_iters": None})
    trainer.fit(module, data)
    trainer.fit_loop.epoch_loop.max_steps = 5
    trainer.fit(module, data)
    assert (data.loader.stats().steps, data.loader.position) == (2, 5)


class Plain(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = tiny()

    def training_step(self, batch):
        return self.model(**batch.huggingface()).loss

    def configure_optimizers(self):
        optimizer, schedule = optimizer_and_schedule(self)
        return [optimizer], [schedule]


def test_the_obvious_glue_is_loud(plan, tmp_path):
    plan |= {"global_batch_size": 2}
    with pytest.raises(SettingsError, match="derive it from pretrain_loader.lightning.Module"):
        trainer_for(tmp_path).fit(Plain(), DataModule(**plan))

    saving = ModelCheckpoint(tmp_path, "saved", every_n_train_steps=3)
    trainer_for(tmp_path, max_steps=3, callbacks=[saving]).fit(Plain(), Loader(**plan))
    saved = tmp_path / "saved.ckpt"
    with pytest.warns(UserWarning, match="may end early; use pretrain_loader.lightning"):
        trainer_for(tmp_path, max_epochs=1).fit(Plain(), Loader(**plan), ckpt_path=saved)
    with pytest.raises(SettingsError, match="no state of this DataModule.*start_step=3"):
        fit(trainer_for(tmp_path), plan, saved)
