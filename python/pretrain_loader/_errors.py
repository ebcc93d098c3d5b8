"""The exceptions. Their messages spell a setting as its flag: `--seq-length` is `seq_length`."""


class Error(Exception):
    """Anything that the loader raises."""

    on_every_rank: bool = False
    """Whether all ranks of the group raise it. If not, end the job: they may wait for this one."""


class SettingsError(Error, ValueError):
    """The settings are invalid, or do not fit the data, the ranks or the saved state."""


class DataError(Error, OSError):
    """A file is missing, damaged or unusable."""


class JobError(Error, RuntimeError):
    """A rank or a thread failed or did not answer in time, or the loader cannot be used here."""


# So that a traceback gives the name to catch them by.
for _error in Error, SettingsError, DataError, JobError:
    _error.__module__ = "pretrain_loader"
