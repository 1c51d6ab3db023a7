"""Imports go one way. docs/architecture.md gives the reasons."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BASE = ("rba.arrays", "rba.errors")
CORE = (*BASE, "rba.metrics", "rba.decisions", "rba.segments")
TOLERANCE = "rba.solve.solution.OPTIMALITY_TOLERANCE"
TORCH = ("torch", "torchvision", "timm", "safetensors", "pycocotools")


def imports(folder):
    """(file, dotted name) for every import under the folder, lazy ones included."""
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    for path in files:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.relative_to(ROOT).as_posix(), prefix + alias.name) for alias in node.names)


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("rba/metrics", (*BASE, "rba.metrics")),
        ("rba/structures", (*CORE, "rba.structures")),
        ("rba/solve", (*CORE, "rba.structures", "rba.solve")),
        (
            "rba/solve/check",
            (*BASE, "rba.decisions", "rba.structures", "rba.solve.check", "rba.metrics", TOLERANCE),
        ),
        ("rba/nn", (*BASE, "rba.io", "rba.nn")),
    ],
)
def test_inner_layers_import_only_what_lies_below(folder, allowed):
    assert [
        found for found in imports(folder) if within(found[1], ["rba"]) and not within(found[1], allowed)
    ] == []


@pytest.mark.parametrize(
    ("folder", "banned", "but_for"),
    [
        ("rba", ("vsrl", "did", "scripts", "tests", "pickle"), ()),
        ("rba", (*TORCH, "rba.nn"), ("rba/nn/",)),
        ("rba", ("rba.cli", "click"), ("rba/cli/", "rba/nn/")),
        ("rba", ("ortools",), ("rba/solve/check/",)),
        ("rba", ("sklearn",), ("rba/sklearn.py",)),
        ("rba/io", ("rba.solve", "rba.report", "rba.auditing", "rba.calibration"), ()),
        ("rba/auditing", ("rba.solve", "rba.calibration"), ()),
        ("rba/solve", ("pathlib", "pyarrow", "rich"), ()),
        ("rba/solve/check", ("rba.metrics.band.Band",), ()),
        ("vsrl", ("did", "scripts", "tests"), ()),
        ("did", ("vsrl", "scripts", "tests"), ()),
    ],
)
def test_no_import_goes_the_wrong_way(folder, banned, but_for):
    assert [
        (f, name) for f, name in imports(folder) if within(name, banned) and not f.startswith(but_for)
    ] == []


def test_the_commands_start_without_heavy_imports():
    code = "import sys, rba.cli, vsrl.cli, did.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "scipy", "pyarrow", "matplotlib", "ortools", "pandas"} & set(loaded.split())
