"""Imports go one way. docs/architecture.md gives the reasons."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("rba", "vsrl", "did")
ROOMS = [
    "rba.core",
    "rba.metrics",
    "rba.constraints",
    "rba.structures",
    "rba.solve",
    "rba.check",
    "rba.files",
    "rba.inputs",
    "rba.rule",
    "rba.report",
    "rba.auditing",
    "rba.serving",
    "rba.calibration",
    "rba.api",
    "rba.sklearn",
    "rba.torch",
    "rba.examples",
    "rba.cli",
    "rba.nn",
    "vsrl",
    "did",
]
"""A room imports only those before it."""

TORCH = ("torch", "torchvision", "timm", "safetensors", "pycocotools")


@cache
def sources():
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
        for package in PACKAGES
        for path in sorted((ROOT / package).rglob("*.py"))
    }


@cache
def imports():
    """(module, dotted name) for every import, lazy ones and those for type checkers included."""
    found = []
    for module, tree in sources().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{module} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(module, prefix + alias.name) for alias in node.names]
    return found


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def module_of(name):
    """The file of ours that a dotted name comes from."""
    while name not in sources() and f"{name}.__init__" not in sources():
        name = name.rpartition(".")[0]
    return name if name in sources() else f"{name}.__init__"


def own_imports():
    return [(module, module_of(name)) for module, name in imports() if within(name, PACKAGES)]


def test_a_room_imports_only_the_rooms_before_it():
    def place(module):
        if module == "rba.__init__":
            return ROOMS.index("rba.api") + 0.5
        (found,) = [i for i, room in enumerate(ROOMS) if within(module, [room])]
        return found

    assert all(place(module) >= 0 for module in sources())
    assert [(module, used) for module, used in own_imports() if place(used) > place(module)] == []


def test_no_files_or_folders_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for module, used in own_imports():
        a, b = module.split("."), used.split(".")
        # The two entries of the deepest folder that holds both.
        depth = next((i + 1 for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
        if depth:
            needs[".".join(a[:depth])].add(".".join(b[:depth]))
    assert len(needs) > len(ROOMS)
    graphlib.TopologicalSorter(needs).prepare()


def test_the_top_of_rba_holds_only_its_entry_points():
    assert {path.stem for path in (ROOT / "rba").glob("*.py")} == {"__init__"}


def test_no_two_classes_of_rba_have_one_name():
    homes = defaultdict(list)
    for module, tree in sources().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and within(module, ["rba"]) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    ("room", "banned", "but_for"),
    [
        ("rba", ("scripts", "tests", "pickle"), ()),
        ("rba", TORCH, ("rba.nn", "rba.torch", "rba.rule.torch_module")),
        ("rba", ("click",), ("rba.cli", "rba.nn")),
        ("rba", ("ortools",), ("rba.check",)),
        ("rba", ("sklearn",), ("rba.sklearn",)),
        ("rba.solve", ("pathlib", "pyarrow", "rich"), ()),
        ("rba.check", ("rba.solve", "rba.constraints.constraint_set", "rba.constraints.rows"), ()),
        ("rba.files", ("rba.metrics", "rba.constraints", "rba.structures", "rba.solve", "rba.check"), ()),
        ("rba.inputs", ("rba.solve", "rba.check"), ()),
        ("rba.report", ("rba.structures", "rba.solve", "rba.check", "rba.inputs", "rba.rule"), ()),
        ("rba.auditing", ("rba.solve", "rba.check"), ()),
        ("rba.nn", ("rba.solve", "rba.auditing", "rba.calibration"), ()),
        ("vsrl", ("scripts", "tests"), ()),
        ("did", ("vsrl", "scripts", "tests"), ()),
    ],
)
def test_a_room_keeps_away_from_what_is_not_its_job(room, banned, but_for):
    inside = [(module, name) for module, name in imports() if within(module, [room])]
    assert inside
    assert [(m, name) for m, name in inside if within(name, banned) and not within(m, but_for)] == []


def test_the_commands_start_without_heavy_imports():
    code = "import sys, rba.cli, vsrl.cli, did.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "scipy", "pyarrow", "matplotlib", "ortools", "pandas"} & set(loaded.split())
