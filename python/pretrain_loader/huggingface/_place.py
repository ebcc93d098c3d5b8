"""Keeping the loader's state in a checkpoint's `trainer_state.json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import DefaultFlowCallback, ExportableState

from pretrain_loader import SettingsError
from pretrain_loader.torch import Loader

from ._arguments import GLOBAL_BATCH


# Checkpoints store the state under this class's name and `place`, so neither may change. It holds
# no loader, because the `Trainer` may replace it with a new one that it makes from its state.
class PretrainLoaderCallback(TrainerCallback, ExportableState):
    """Notes the loader's state whenever the weights have caught up with it."""

    place: dict[str, Any] | None = None

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"place": self.place}}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        self.place = parts["train_dataloader"].loader.state_dict()
        # The `Trainer` saves only those callbacks that the checkpoint it resumed from had.
        callbacks: Any = state.stateful_callbacks
        callbacks[type(self).__name__] = self.state()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        loader = parts["train_dataloader"].loader
        if control.should_save:
            loader.check_data()
        self.place = loader.state_dict()


def put_before_those_that_save(callbacks: list[TrainerCallback]) -> None:
    """A callback that saved before ours had run would store the place of the step before."""
    first = DefaultFlowCallback, PretrainLoaderCallback
    callbacks.sort(key=lambda callback: not isinstance(callback, first))


def resume(loader: Loader, checkpoint: str) -> int:
    """Moves a new `loader` to the checkpoint's place, and gives the `Trainer`'s step there."""
    path = Path(checkpoint, TRAINER_STATE_NAME)
    state = TrainerState.load_from_json(str(path))
    saved = state.stateful_callbacks.get(PretrainLoaderCallback.__name__)
    if saved is not None:
        try:
            loader.load_state_dict(saved["attributes"]["place"])
        except SettingsError as error:
            note = f". The global batch size is {GLOBAL_BATCH}" * ("-batch-size" in str(error))
            raise SettingsError(f"{path}: {error}{note}") from None
    elif loader.position != state.global_step:
        raise SettingsError(
            f"{path} has no state of this loader, so it is not known what was trained on. To go "
            f'on all the same, add "start_step": {state.global_step} to data; samples may then '
            "come again"
        )
    return int(state.global_step)
