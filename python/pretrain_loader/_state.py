"""The core's state as a `state_dict`.

`torch.distributed.checkpoint` flattens nested values, and loads only the keys that a fresh object
has. The core's state gains keys as a run meets sources and stages, so all but the step is one text.
"""

import json
from collections.abc import Mapping
from typing import Any

from ._errors import SettingsError


def pack(state: str) -> dict[str, Any]:
    plan = json.loads(state)
    return {"step": plan.pop("step"), "plan": json.dumps(plan, separators=(",", ":"))}


def unpack(state: Mapping[str, Any]) -> str:
    """Also takes the core's state as it is, which is how the binary saves it."""
    try:
        if "plan" in state:
            state = {**json.loads(state["plan"]), "step": state["step"]}
        return json.dumps(dict(state))
    except (KeyError, TypeError, ValueError) as cause:
        raise SettingsError(
            f"cannot read the state ({cause!r}); give what state_dict() returned"
        ) from None
