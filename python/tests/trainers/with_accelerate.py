"""A user's script for Accelerate."""

import torch
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker
from forked import kill_job
from reference import CLIP, logits, optimizer_and_schedule, tiny, weights
from syncs import count_syncs

from pretrain_loader.accelerate import Loader


class Tracker(GeneralTracker):
    name = "test"
    requires_logging_directory = False
    tracker = None

    def __init__(self, found):
        self.found = found

    def log(self, values, step):
        self.found["losses"].append(values["loss"])
        self.found["figures"] = values


def train(plan, folder, kill_after=None, resume=False):
    found = {"losses": []}
    accelerator = Accelerator(
        cpu=True, step_scheduler_with_optimizer=False, log_with=Tracker(found)
    )
    accelerator.init_trackers("test")
    loader = Loader(accelerator, **plan)
    model = tiny()
    model, optimizer, schedule = accelerator.prepare(
        model, *optimizer_and_schedule(model, loader.planned_steps)
    )
    count_syncs(model, found)
    if resume:
        accelerator.load_state(folder)

    for step in loader.steps():
        loss = 0
        for batch in step:
            with loader.accumulate(batch, model):
                loss += loader.backward(batch, batch.token_losses(logits(model, batch)).sum())
        accelerator.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        loader.log({"loss": accelerator.reduce(loss, "sum").item()})
        if loader.position == kill_after:
            accelerator.save_state(folder)
            kill_job()
    return found | {
        "weights": weights(model),
        "steps_read": loader.stats().steps,
        "position": loader.position,
    }


@torch.no_grad()
def evaluate(plan, folder):
    accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=False)
    validation = Loader(accelerator, **plan).validation()
    model = accelerator.prepare(tiny())
    for batch in validation:
        validation.add(batch, batch.sum_by_sample(batch.token_losses(logits(model, batch))))
    result = validation.result()
    return result.loss, {name: source.loss for name, source in result.sources.items()}


def move_checkpoint(folder, step, state):
    torch.save(state, folder / "custom_checkpoint_0.pkl")
