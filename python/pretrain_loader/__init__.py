"""An exact, instant-start token loader for language-model training.

What step N holds is a pure function of the settings and the data. So all ranks take the same number
of steps, and a run resumes at once on any number of them.

    loader = pretrain_loader.Loader(data_path="corpus", global_batch_size=512, micro_batch_size=4)
    for step in loader.steps():
        for batch in step:
            ...  # batch.tokens, batch.labels; divide the loss by max(step.global_targets, 1)
        state = loader.state_dict()

`pretrain_loader.torch.Loader` is the same with tensors, and `BatchSampler` gives the same order to
a dataset of your own. Warnings go to the logger `pretrain_loader`.
"""

from ._batch import IGNORE_LABEL, Batch, Record, Sample
from ._dispatch import dispatch
from ._errors import DataError, Error, JobError, SettingsError
from ._loader import Loader, Stats
from ._native import __version__, trap_bus_errors
from ._prepare import Prepared, prepare
from ._sampler import BatchSampler, Indices
from ._settings import Settings, SourceSettings, Stage
from ._steps import Step, Steps
from ._validation import Loss, Validation

__all__ = [
    "IGNORE_LABEL",
    "Batch",
    "BatchSampler",
    "DataError",
    "Error",
    "Indices",
    "JobError",
    "Loader",
    "Loss",
    "Prepared",
    "Record",
    "Sample",
    "Settings",
    "SettingsError",
    "SourceSettings",
    "Stage",
    "Stats",
    "Step",
    "Steps",
    "Validation",
    "__version__",
    "dispatch",
    "prepare",
    "trap_bus_errors",
]
