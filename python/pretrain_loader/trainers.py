"""What the adapters for trainers share. It imports no trainer, so build your own adapter on it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import SettingsError
from ._loader import BaseLoader
from ._settings import encode

__all__ = ["Keywords", "Meter", "eval_samples_within"]


class Keywords:
    """A user's keywords for a loader, to which an adapter adds what its trainer decides.

    keywords = Keywords({"config": "plan.toml"})
    keywords.take("micro_batch_size", args.batch_size, "--batch-size")
    loader = Loader(**keywords.merged)
    """

    merged: dict[str, Any]
    """The user's keywords, and the trainer's."""
    given: dict[str, Any]
    """What the user has said, in keywords or in the plan file that `config` names. No defaults."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.merged = {key: value for key, value in keywords.items() if value is not None}
        request = encode({"config": self.merged.get("config")})
        in_file = json.loads(_native.given_in_plan_file(request, list(self.merged)))
        self.given = in_file | self.merged

    def take(self, key: str, value: object, name: str) -> None:
        """Gives `key` the trainer's `value`, which it calls `name`. The user's must be the same."""
        if key in self.given and self.given[key] != value:
            raise SettingsError(
                f"the loader's {key} is {self.given[key]!r}, but {name} is {value!r}; make them "
                f"agree, or leave {key} out"
            )
        self.merged[key] = value

    def suggest(self, key: str, value: object) -> None:
        """Gives `key` this value, unless the user has given one."""
        if key not in self.given:
            self.merged[key] = value

    def refuse(self, *keys: str, because: str) -> None:
        """Raises if the user has given any of `keys`."""
        for key in keys:
            if key in self.given:
                raise SettingsError(
                    f"the loader's {key} is {self.given[key]!r}, but {because}; leave {key} out"
                )

    def refuse_in_stages(self, key: str, *, because: str) -> None:
        """Raises if any of the user's stages changes `key`."""
        for stage in self.given.get("stage", []):
            if stage.get(key) is not None:
                raise SettingsError(
                    f"the loader's stage from step {stage.get('from_step')} has {key} "
                    f"{stage[key]!r}, but {because}; leave {key} out"
                )

    def place(self, rank: int, replicas: int, processes: int, name: str) -> None:
        """Sets the data-parallel `rank` among `replicas`, as the trainer's `name` lays them out.

        All of the job's `processes` must then take every step.
        """
        self.take("rank", rank, f"the data-parallel rank in {name}")
        self.take("world_size", replicas, f"the data-parallel size in {name}")
        self.refuse(
            "tensor_model_parallel_size",
            "context_parallel_size",
            "pipeline_model_parallel_size",
            because=f"the parallel layout comes from {name}",
        )
        # With the rank given, all that matters is how many processes share a replica.
        self.merged["tensor_model_parallel_size"] = processes // replicas


class Meter:
    """Figures for a trainer's logger. It needs no other rank."""

    def __init__(self, loader: BaseLoader[Any]) -> None:
        self._loader = loader
        self._last_stats = loader.stats()
        self._last_time = time.perf_counter()

    def read(self) -> dict[str, float]:
        """This rank's waiting and padding since the last reading, and each source's passes.

        `data/tokens_per_second` is this rank's real tokens, times the data-parallel ranks.
        """
        stats, last = self._loader.stats(), self._last_stats
        now = time.perf_counter()
        seconds = now - self._last_time
        self._last_stats, self._last_time = stats, now

        wait = stats.wait_s - last.wait_s
        tokens = stats.tokens - last.tokens
        padding = stats.padding_tokens - last.padding_tokens
        return {
            "data/wait_s": wait,
            "data/wait_share": wait / seconds,
            "data/tokens_per_second": (tokens - padding) * self._loader.world_size / seconds,
            "data/padding_share": padding / max(tokens, 1),
            **{f"data/passes/{name}": passes for name, passes in self._loader.passes().items()},
        }


def eval_samples_within(loader: BaseLoader[Any], most: int) -> int | None:
    """The largest `eval_samples` with which a validation has at most `most` samples in all.

    It is `None` if the loader's validation is small enough as it is. A trainer that validates for
    a fixed number of steps would otherwise see only the start of the first source.
    """
    room = most
    sizes = sorted(loader.validation_samples.values())
    for smaller, size in enumerate(sizes):
        share = room // (len(sizes) - smaller)
        if share == 0 < size:
            raise SettingsError(
                f"a validation has room for {most} samples, but there are {len(sizes)} sources; "
                "validate for more steps"
            )
        if size > share:
            return share
        room -= size
    return None
