"""Every name that a release has offered is still there, with its parameters and their defaults."""

import importlib
import inspect

from support import ROOT

STORED = ROOT / "tests/it/stored/surface/python-names.txt"
# torchtitan and Megatron need an environment of their own.
MODULES = ["", ".torch", ".trainers", ".accelerate", ".huggingface", ".lightning"]


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        bare = parameter.replace(annotation=parameter.empty)
        position = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name} takes {bare}{position}"
        # One that had to be given may become optional.
        yield f"{name} takes {bare.replace(default=parameter.empty)}{position}"


def members(name, owner):
    for base in owner.__mro__[1:]:
        if issubclass(base, Exception) or base in (list, dict):
            yield f"{name} is a {base.__name__}"

    for base in owner.__mro__:
        if not base.__module__.startswith("pretrain_loader"):
            continue
        for key in {*vars(base), *inspect.get_annotations(base)}:
            member = getattr(owner, key, None)
            is_method = inspect.isfunction(member)
            if key.startswith("_") and not (is_method and key.endswith("__")):
                continue
            yield f"{name}.{key}" + ("()" if is_method else "")
            if is_method and not is_internal(owner, key):
                yield from parameters(f"{name}.{key}", member)


def is_internal(owner, method):
    """Whether only Python or the package itself calls it."""
    if method == "__init__":
        return owner.__name__ not in (
            "Loader",
            "BatchSampler",
            "DataModule",
            "Keywords",
            "Meter",
            "TrainerMixin",
        )
    return method.startswith("__")


def surface():
    for module in (importlib.import_module(f"pretrain_loader{name}") for name in MODULES):
        for key in module.__all__:
            name = f"{module.__name__}.{key}"
            value = getattr(module, key)
            yield name
            if inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isfunction(value):
                yield from parameters(name, value)


def test_no_released_name_is_lost():
    released = set(STORED.read_text().splitlines())
    assert len(released) > 200
    assert sorted(released - set(surface())) == []


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
