"""The types and the docstrings are complete."""

import inspect
import re
from collections.abc import Mapping
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import pretrain_loader
import pretrain_loader.torch
from pretrain_loader import Loader, Settings, SettingsError, SourceSettings, Stage

each_table = pytest.mark.parametrize(
    ("declared", "as_settings"),
    [
        (Settings, lambda table: table),
        (SourceSettings, lambda table: {"source": {"web": table}}),
        (Stage, lambda table: {"stage": [table]}),
    ],
)


def refusal(settings):
    """The core's declarations show in what it says that it expected."""
    with pytest.raises(SettingsError) as raised:
        Loader(**settings)
    return str(raised.value)


def quoted(message):
    return set(re.findall(r"`([\w-]+)`", message)) - {"wrong"}


@each_table
def test_the_typed_keywords_are_the_cores(declared, as_settings):
    assert quoted(refusal(as_settings({"wrong": 1}))) == set(declared.__annotations__)


@each_table
def test_their_types_and_choices_are_the_cores(declared, as_settings):
    scalars = {"a boolean": bool, "u32": int, "u64": int, "usize": int, "f64": float}
    for key, hint in get_type_hints(declared).items():
        # A mapping's message is about its values.
        hint = get_args(hint)[1] if get_origin(hint) is Mapping else hint
        types = [kind for kind in get_args(hint) or [hint] if kind is not type(None)]
        message = refusal(as_settings({key: {"wrong": []}}))
        scalar = scalars.get(message.rpartition("expected ")[2])
        if scalar or (len(types) == 1 and types[0] in scalars.values()):
            assert types == [scalar], key
        elif get_origin(types[0]) is Literal or (
            "unknown variant" in message and "dtype" not in key
        ):
            assert set(get_args(types[0])) == quoted(message), key


def test_everything_public_has_a_docstring():
    modules = pretrain_loader, pretrain_loader.torch
    public = [getattr(module, name) for module in modules for name in module.__all__]
    members = [
        member
        for owner in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(owner)
        if not name.startswith("_") and (inspect.isfunction(member) or type(member) is property)
    ]
    assert len(members) > 40
    assert [item for item in [*filter(callable, public), *members] if not item.__doc__] == []
