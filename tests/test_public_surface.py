"""What programs may rely on. Add to public_surface.txt deliberately, and never take from it."""

import importlib
import inspect
from pathlib import Path

import click
import pytest

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ("rba", "rba.metrics", "rba.examples", "rba.sklearn", "vsrl", "did")


def commands():
    for package in ("rba", "vsrl", "did"):
        program = importlib.import_module(f"{package}.cli").main
        context = click.Context(program)
        for name in program.list_commands(context):
            yield f"{package} {name}", program.get_command(context, name)


def arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for place, each in enumerate(parameters):
        where = f" at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        plain = isinstance(each.default, bool | int | float | str | None)
        default = "" if each.default is each.empty else f" = {each.default!r}" if plain else " = ..."
        yield f"{each.name}{default}{where}"


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}({', '.join(arguments(getattr(module, name)))})"
    for name, command in commands():
        flags = (flag for each in command.params for flag in [*each.opts, *each.secondary_opts])
        yield f"{name}: {' '.join(sorted(flags))}"


def test_the_public_names_and_options_are_the_pinned_ones():
    pytest.importorskip("torch")
    assert list(surface()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_every_command_has_an_example_and_the_common_options():
    pytest.importorskip("torch")
    for name, command in commands():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert "Example" in command.help and f"{name} " in command.help, name
        assert {"--json", "--debug"} <= flags, name
        assert ("--out" in flags) == ("--overwrite" in flags), name
        assert all(p.help for p in command.params if isinstance(p, click.Option)), name
