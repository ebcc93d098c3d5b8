"""The deal by cost, alone."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._errors import SettingsError

_MOST_WORKERS = 1 << 20


def dispatch(costs: ArrayLike, workers: int, group_size: int = 1) -> list[list[int]]:
    """Deals items to workers in equal numbers and with nearly equal costs, as `balance` does.

    It is for a controller that hands a batch out, as in RL. Each run of `group_size` items stays
    together. Groups go heaviest first, each to the lightest worker that still has room.

    Returns:
        A list of indices into `costs` for each worker. Each index comes once, so if the groups do
        not divide evenly, some workers have one group fewer.
    """
    values = np.asarray(costs)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise SettingsError("costs must be a list of finite numbers, one for each item")
    if values.min(initial=0) < 0:
        raise SettingsError(f"costs has {values.min()}; each must be 0 or more")
    if not 1 <= workers <= _MOST_WORKERS or not 1 <= group_size <= _MOST_WORKERS:
        raise SettingsError(
            f"workers is {workers} and group_size is {group_size}; each must be from 1 to "
            f"{_MOST_WORKERS}"
        )
    if values.dtype.kind == "f":
        # The core deals whole numbers. A power of two scales them exactly.
        _, exponent = np.frexp(values.max(initial=0.0))
        values = np.ldexp(values.astype(np.float64), 62 - int(exponent)).astype(np.uint64)
    shares = _native.dispatch(values.tolist(), workers, group_size)
    return [[index for index in share if index < len(values)] for share in shares]
