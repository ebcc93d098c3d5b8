"""Finding a process's place among the ranks, and the group through which it reaches the others."""

from __future__ import annotations

import json
import math
import os
import sys
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _native
from ._errors import JobError, SettingsError
from ._group import Group
from ._settings import encode

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm
    from torch.distributed import ProcessGroup
    from typing_extensions import Self

GroupChoice: TypeAlias = "ProcessGroup | Intracomm | Literal[False] | None"

_MODEL_PARALLEL = (
    "tensor_model_parallel_size",
    "context_parallel_size",
    "pipeline_model_parallel_size",
)
# Far more than any job needs, and little enough for torch's clocks.
_LONGEST_TIMEOUT = 1e8
# For a group that the other ranks may not be making.
_TIMEOUT_IN_DOUBT = 30.0


@dataclass(frozen=True)
class _World:
    """This process's place among those of torch or of a given group."""

    rank: int
    size: int


@dataclass(frozen=True)
class _GroupSettings:
    """What must be known of the settings before there is a group."""

    timeout: float
    ranks_per_replica: int
    is_known: bool
    """False if the plan file is at fault, so that only the keywords have been counted."""


class Ranks:
    """The group is closed when this is dropped, if not before, or else when the program ends."""

    def __init__(
        self,
        rank: int | None,
        world_size: int | None,
        choice: GroupChoice,
        keywords: Mapping[str, Any],
        plan_file: _native.PlanFile | None = None,
    ) -> None:
        """Every rank must call this."""
        settings = _group_settings(keywords, plan_file)
        try:
            if choice is None or choice is False:
                world = _torch_world()
                self.group = _default_group(world, world_size, settings) if choice is None else None
            else:
                self.group, world = _given_group(choice, world_size, settings)
        except JobError:
            # With no group to share it through, this rank's own fault is the one to report.
            if plan_file is not None:
                plan_file.check()
            raise
        # The core weighs these, so that all ranks share any error.
        in_world = None if world is None else (world.rank, world.size)
        self.spec = encode({"rank": rank, "world_size": world_size, "world": in_world})
        self.close = weakref.finalize(self, _close, self.group, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(group: Group | None, process: int) -> None:
    if group is not None and process == os.getpid():
        group.close()


def _group_settings(
    keywords: Mapping[str, Any], plan_file: _native.PlanFile | None
) -> _GroupSettings:
    in_file = "{}" if plan_file is None else plan_file.group_settings()
    settings = json.loads(in_file or "{}")
    settings.update((key, value) for key, value in keywords.items() if value is not None)
    # Bad values get their error from the core, once there is a group to share it.
    timeout = _positive(settings.get("timeout"), Real, _native.DEFAULT_TIMEOUT)
    sizes = [_positive(settings.get(key), Integral, 1) for key in _MODEL_PARALLEL]
    return _GroupSettings(min(timeout, _LONGEST_TIMEOUT), math.prod(sizes), in_file is not None)


def _torch_world() -> _World | None:
    # Neither torch nor mpi4py is imported unless the program has done so.
    dist: Any = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return None
    return _World(dist.get_rank(), dist.get_world_size())


def _default_group(
    world: _World | None, world_size: int | None, settings: _GroupSettings
) -> Group | None:
    """A new group over torch's `world`, if that holds exactly the loader's ranks."""
    if world is None or world.size == 1:
        return None
    ranks = _positive(world_size, Integral, 0) * settings.ranks_per_replica
    if ranks in (0, world.size):
        return _torch_group(None, settings.timeout)
    if not settings.is_known and world.size % ranks == 0:
        # With the sizes in the plan file it may fit, and the ranks that could read that would wait.
        return _torch_group(None, min(settings.timeout, _TIMEOUT_IN_DOUBT))
    return None


def _given_group(
    choice: Any, world_size: int | None, settings: _GroupSettings
) -> tuple[Group | None, _World]:
    dist: Any = sys.modules.get("torch.distributed")
    mpi: Any = sys.modules.get("mpi4py.MPI")
    torch_world = _torch_world()
    if torch_world is not None and isinstance(choice, dist.ProcessGroup):
        world = _World(choice.rank(), choice.size())
        everyone = torch_world.size
        connect = _torch_group
    elif mpi is not None and isinstance(choice, mpi.Intracomm) and choice:
        world = _World(choice.rank, choice.size)
        everyone = mpi.COMM_WORLD.size
        _native.check_mpi_world(everyone)
        connect = _mpi_group
    else:
        raise SettingsError(
            f"group is {choice!r}; give a torch.distributed group or an mpi4py communicator "
            "that this process belongs to, or False for none"
        )
    if world_size is None and settings.ranks_per_replica > 1 and world.size < everyone:
        raise SettingsError(
            f"group has {world.size} of the {everyone} ranks, so it is not known which of them "
            "share a replica; give the data-parallel rank and world_size too"
        )
    group = connect(choice, settings.timeout) if world.size > 1 else None
    return group, world


def _positive(value: Any, kind: type, default: Any) -> Any:
    return value if isinstance(value, kind) and 0 < value else default  # type: ignore[operator]


def _torch_group(group: Any, timeout: float) -> Group:
    from ._torch_group import TorchGroup

    return TorchGroup(group, timeout)


def _mpi_group(group: Any, timeout: float) -> Group:
    from ._mpi_group import MpiGroup

    return MpiGroup(group, timeout)
