"""A user's script for Hugging Face's Trainer."""

import json
import os

from forked import kill_job
from reference import ADAM, CLIP, tiny, weights
from syncs import count_syncs
from transformers import TrainerCallback, TrainingArguments

from pretrain_loader.huggingface import Trainer

IN_ARGUMENTS = [
    "global_batch_size",
    "micro_batch_size",
    "train_iters",
    "epochs",
    "no_drop_last",
    "seed",
]


def arguments(plan, folder, kind=TrainingArguments, **more):
    """Says in the arguments all that they can say."""
    micro = plan["micro_batch_size"] or 2
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    usual = dict(
        use_cpu=True,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=plan["global_batch_size"] // (micro * ranks),
        max_steps=plan.get("train_iters") or -1,
        num_train_epochs=plan.get("epochs", 3),
        data_seed=plan["seed"],
        learning_rate=ADAM["lr"],
        adam_epsilon=ADAM["eps"],
        max_grad_norm=CLIP,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    return kind(str(folder), **usual | more)


def data_of(plan):
    return {key: value for key, value in plan.items() if key not in IN_ARGUMENTS}


class Watcher(TrainerCallback):
    def __init__(self, trainer, kill_after=None):
        self.trainer = trainer
        self.kill_after = kill_after
        self.found = {"losses": []}

    def on_train_begin(self, *_, **__):
        count_syncs(self.trainer.model_wrapped, self.found)

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            self.found["losses"].append(logs["loss"])
            self.found["figures"] = logs

    def on_save(self, args, state, control, **_):
        if state.global_step == self.kill_after:
            kill_job()


def watch(trainer, kill_after=None, resume=None):
    watcher = Watcher(trainer, kill_after)
    trainer.add_callback(watcher)
    trainer.train(resume_from_checkpoint=resume)
    trainer.remove_callback(watcher)
    assert trainer.state.global_step == trainer.state.max_steps
    return watcher.found | {
        "weights": weights(trainer.model),
        "steps_read": trainer.loader.stats().steps,
        "position": trainer.loader.position,
    }


def train(plan, folder, kill_after=None, resume=None):
    saving = dict(save_strategy="steps", save_steps=kill_after) if kill_after else {}
    args = arguments(plan, folder, eval_strategy="steps", eval_steps=4, **saving)
    return watch(Trainer(model=tiny(), args=args, data=data_of(plan)), kill_after, resume)


def evaluate(plan, folder):
    metrics = Trainer(model=tiny(), args=arguments(plan, folder), data=data_of(plan)).evaluate()
    losses = {key[5:-5]: value for key, value in metrics.items() if key.endswith("_loss")}
    return losses.pop(""), losses


def move_checkpoint(folder, step, state):
    path = folder / f"checkpoint-{step}" / "trainer_state.json"
    saved = json.loads(path.read_text())
    saved["global_step"] = state["step"]
    saved["stateful_callbacks"]["PretrainLoaderCallback"]["attributes"]["place"] = state
    path.write_text(json.dumps(saved))
