"""The types and the docstrings are complete."""

import inspect
import re

import pytest

import pretrain_loader
import pretrain_loader.torch
from pretrain_loader._settings import Source, Stage


@pytest.mark.parametrize(
    ("declared", "wrong"),
    [
        (pretrain_loader.Settings, {"wrong": 1}),
        (Source, {"source": {"web": {"wrong": 1}}}),
        (Stage, {"stage": [{"wrong": 1}]}),
    ],
)
def test_the_typed_keywords_are_the_cores(declared, wrong):
    with pytest.raises(pretrain_loader.SettingsError) as refusal:
        pretrain_loader.Loader(**wrong)
    assert set(re.findall(r"`(\w+)`", str(refusal.value))) == {"wrong", *declared.__annotations__}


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
    assert [it for it in [*filter(callable, public), *members] if not it.__doc__] == []
