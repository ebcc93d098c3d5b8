"""A user's script for Lightning."""

import os

import lightning
import torch
from forked import kill_job
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from reference import CLIP, logits, optimizer_and_schedule, tiny, weights
from syncs import count_syncs

from pretrain_loader.lightning import DataModule, Module


class Llama(Module):
    def __init__(self):
        super().__init__()
        self.model = tiny()

    def logits(self, batch):
        return logits(self.model, batch)

    def configure_optimizers(self):
        # After this question, Lightning loads no data loader's state.
        assert self.trainer.estimated_stepping_batches > 0
        steps = self.trainer.datamodule.loader.planned_steps
        optimizer, schedule = optimizer_and_schedule(self, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Notebook(Logger):
    name = version = "test"

    def __init__(self):
        self.found = {"losses": [], "validations": []}

    def log_hyperparams(self, *_):
        pass

    def log_metrics(self, metrics, step):
        if "train_loss" in metrics:
            self.found["losses"].append(metrics["train_loss"])
            self.found["figures"] = metrics
        if "val_loss" in metrics:
            self.found["validations"].append(metrics["val_loss"])


class Watcher(lightning.Callback):
    def __init__(self, kill_after):
        self.kill_after = kill_after

    def on_train_start(self, trainer, module):
        count_syncs(trainer.strategy.model, trainer.logger.found)

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.kill_after:
            kill_job()


def trainer_for(folder, kill_after=None, **more):
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    saving = ModelCheckpoint(folder, "saved", every_n_train_steps=kill_after or 10**9)
    usual = dict(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        gradient_clip_val=CLIP,
        logger=Notebook(),
        log_every_n_steps=1,
        callbacks=[Watcher(kill_after), saving],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    return lightning.Trainer(**usual | more)


def fit(trainer, keywords, checkpoint=None):
    module, data = Llama(), DataModule(**keywords)
    trainer.fit(module, data, ckpt_path=checkpoint)
    return trainer.logger.found | {
        "weights": weights(module),
        "steps_read": data.loader.stats().steps,
        "position": data.loader.position,
    }


def train(plan, folder, kill_after=None, resume=False):
    length = dict(max_steps=plan["train_iters"] or -1, max_epochs=plan.get("epochs"))
    trainer = trainer_for(folder, kill_after, val_check_interval=3, **length)
    keywords = plan | {"train_iters": None, "epochs": None}
    return fit(trainer, keywords, folder / "saved.ckpt" if resume else None)


def evaluate(plan, folder):
    [metrics] = trainer_for(folder).validate(Llama(), DataModule(**plan), verbose=False)
    return metrics.pop("val_loss"), {key.split("/")[1]: loss for key, loss in metrics.items()}


def move_checkpoint(folder, step, state):
    def moved(value):
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return value + state["step"] - step if value in (step - 1, step) else value

    saved = torch.load(folder / "saved.ckpt")
    saved["global_step"] = state["step"]
    saved["loops"]["fit_loop"] = moved(saved["loops"]["fit_loop"])
    saved["DataModule"] = state
    torch.save(saved, folder / "saved.ckpt")
