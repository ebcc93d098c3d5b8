"""Finding a process's place among the ranks, and the group through which it reaches the others."""

from __future__ import annotations

import math
import os
import sys
import weakref
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _native
from ._errors import SettingsError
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


class Ranks:
    """The group is closed when this is dropped, if not before, or else when the program ends."""

    def __init__(
        self,
        rank: int | None,
        world_size: int | None,
        choice: GroupChoice,
        settings: Mapping[str, Any],
    ) -> None:
        """Every rank must call this."""
        self.group, world = _find(world_size, choice, settings)
        # The core weighs these, so that all ranks share any error.
        self.spec = encode({"rank": rank, "world_size": world_size, "world": world})
        self.close = weakref.finalize(self, _close, self.group, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(group: Group | None, process: int) -> None:
    if group is not None and process == os.getpid():
        group.close()


def _find(
    world_size: int | None, choice: GroupChoice, settings: Mapping[str, Any]
) -> tuple[Group | None, tuple[int, int] | None]:
    """The group, and the rank and size of the world, if they are not left to the launcher."""
    # Neither library is imported unless the program has done so.
    dist: Any = sys.modules.get("torch.distributed")
    mpi: Any = sys.modules.get("mpi4py.MPI")
    has_torch = dist is not None and dist.is_available() and dist.is_initialized()
    # Bad values get their error from the core, once there is a group to share it.
    timeout = min(_positive(settings.get("timeout"), Real, _native.DEFAULT_TIMEOUT), 1e8)
    per_replica = math.prod(_positive(settings.get(key), Integral, 1) for key in _MODEL_PARALLEL)

    group: Group | None = None
    if choice is None or choice is False:
        world = (dist.get_rank(), dist.get_world_size()) if has_torch else None
        wanted = _positive(world_size, Integral, 0) * per_replica
        if choice is None and world and world[1] > 1 and wanted in (0, world[1]):
            group = _torch_group(None, timeout)
    else:
        if has_torch and isinstance(choice, dist.ProcessGroup):
            world, everyone = (choice.rank(), choice.size()), dist.get_world_size()
            connect = _torch_group
        elif mpi is not None and isinstance(choice, mpi.Intracomm) and choice:
            world, everyone = (choice.rank, choice.size), mpi.COMM_WORLD.size
            _native.check_mpi_world(everyone)
            connect = _mpi_group
        else:
            raise SettingsError(
                f"group is {choice!r}; give a torch.distributed group or an mpi4py communicator "
                "that this process belongs to, or False for none"
            )
        if world_size is None and per_replica > 1 and world[1] < everyone:
            raise SettingsError(
                f"group has {world[1]} of the {everyone} ranks, so it is not known which of them "
                "share a replica; give the data-parallel rank and world_size too"
            )
        group = connect(choice, timeout) if world[1] > 1 else None
    return group, world


def _positive(value: Any, kind: type, default: Any) -> Any:
    return value if isinstance(value, kind) and 0 < value else default  # type: ignore[operator]


def _torch_group(group: Any, timeout: float) -> Group:
    from ._torch_group import TorchGroup

    return TorchGroup(group, timeout)


def _mpi_group(group: Any, timeout: float) -> Group:
    from ._mpi_group import MpiGroup

    return MpiGroup(group, timeout)
