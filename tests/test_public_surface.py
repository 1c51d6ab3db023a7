"""Programs may rely on what the manual shows: its names and options exist, and its docstrings are true."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import click
import pytest

pytest.importorskip("torch")

ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
MODULES = re.findall(r"^::: ([\w.]+)$", MANUAL, re.MULTILINE)
PUBLIC = [(module, name) for module in MODULES for name in importlib.import_module(module).__all__]


def commands(group, path):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from (
            commands(command, f"{path} {name}")
            if hasattr(command, "commands")
            else [(f"{path} {name}", command)]
        )


COMMANDS = {
    name: command
    for package in ("rba", "vsrl", "did")
    for name, command in commands(importlib.import_module(f"{package}.cli").main, package)
}


def flags(command):
    return {"--help", *(flag for each in command.params for flag in [*each.opts, *each.secondary_opts])}


def test_every_name_that_the_manual_calls_is_public():
    shown = set(re.findall(rf"(?<![\w./-])({'|'.join(map(re.escape, MODULES))})\.(\w+)\(", MANUAL))
    assert len(shown) > 15 and shown - set(PUBLIC) == set()


def test_the_reference_lists_every_name_that_is_imported_lazily():
    listed = re.findall(r"^::: (\w+)\n.*\n +members: \[(.*)\]", MANUAL, re.MULTILINE)
    assert {package: set(names.split(", ")) for package, names in listed} == {
        package: set(importlib.import_module(package).__all__) for package in ("rba", "vsrl", "did")
    }


def test_every_option_that_the_manual_gives_a_command_is_one_of_its_own():
    lines = re.findall(rf"\b({'|'.join(COMMANDS)}) ([^`\n|;&]*)", MANUAL.replace("\\\n", ""))
    shown = {(name, flag) for name, rest in lines for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", rest)}
    assert len(shown) > 50
    assert {(name, flag) for name, flag in shown if flag not in flags(COMMANDS[name])} == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_an_example_and_explains_each_option(name):
    command = COMMANDS[name]
    assert "Example" in command.help and name in command.help
    assert "--debug" in flags(command)
    assert all(each.help for each in command.params if isinstance(each, click.Option))


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_a_public_name_has_a_docstring_whose_examples_run(module, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = getattr(importlib.import_module(module), name)
    assert inspect.getdoc(value)
    if inspect.isclass(value) or inspect.isfunction(value):
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        for test in doctest.DocTestFinder().find(value, name, globs=vars(inspect.getmodule(value))):
            assert not runner.run(test).failed
