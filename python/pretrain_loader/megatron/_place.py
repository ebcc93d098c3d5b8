"""Checking, on a resume, that the plan has the same past.

Megatron's checkpoint has the iteration, and no room for more. So each launch leaves the state of
its plan's end beside the checkpoints, and the next turns that back to the iteration.
"""

from __future__ import annotations

import json
from argparse import Namespace
from pathlib import Path

from pretrain_loader import DataError, SettingsError
from pretrain_loader.torch import Loader

FILE = "pretrain_loader.json"


def check_past(loader: Loader, args: Namespace, is_vouched_for: bool) -> None:
    """`loader` has been started at the checkpoint's iteration."""
    step = loader.position
    path = Path(args.load or ".", FILE)
    try:
        saved = json.loads(path.read_bytes())
        loader.load_state_dict({**saved, "step": step})
    except FileNotFoundError:
        if not is_vouched_for:
            raise SettingsError(
                f"there is no {path}, so it is not known what the first {step} iterations trained "
                'on. If Megatron\'s own loader read them, give order="megatron". To go on all the '
                f"same, give start_step={step}; samples may then come again"
            ) from None
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    except (OSError, TypeError, ValueError) as cause:
        raise DataError(f"cannot read {path} ({cause}); restore it, or delete it") from None


def leave_plan(loader: Loader, args: Namespace) -> None:
    if args.save is None:
        return
    path = Path(args.save, FILE)
    path.parent.mkdir(parents=True, exist_ok=True)
    written = path.with_suffix(".tmp")
    written.write_text(json.dumps(loader.state_dict(loader.total_steps)))
    written.replace(path)
