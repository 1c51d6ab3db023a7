"""Summaries that earlier releases wrote must still open, print and render. Never rewrite these files."""

import json
from pathlib import Path

import pytest

from rba.auditing import Audit, Bias, audit_tally, measure_bias
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.report.summaries import render_report
from tests.rba.auditing.builders import counts, reference, tally_rows

FORMATS = Path(__file__).parents[2] / "formats"
TABLE = {"yes": [430, 100], "no": [570, 900]}


def fresh_audit():
    rows = {
        ("yes", "man", "yes"): 90,
        ("yes", "woman", "yes"): 4,
        ("no", "woman", "yes"): 16,
        ("no", "woman", "no"): 180,
        ("no", "man", "no"): 110,
    }
    return audit_tally(tally_rows(rows), reference(TABLE), Constraints())


def fresh_bias():
    return measure_bias(counts(TABLE))


def key_paths(value, path=()):
    if isinstance(value, dict):
        return {found for key, inner in value.items() for found in key_paths(inner, (*path, key))}
    return (
        {found for inner in value for found in key_paths(inner, path)} if isinstance(value, list) else {path}
    )


@pytest.mark.parametrize(
    ("kind", "name", "fresh"), [(Audit, "audit", fresh_audit), (Bias, "bias", fresh_bias)]
)
def test_version_1(kind, name, fresh):
    stored = json.loads((FORMATS / f"{name}-v1.json").read_text())
    result = kind.from_dict(stored)
    assert result.to_dict() == stored
    assert stored["verdict"]["coverage"] in str(result)
    assert stored["verdict"]["coverage"] in render_report(stored)
    assert key_paths(stored) <= key_paths(fresh().to_dict())

    with pytest.raises(InputError, match=f"rba-{name} version 2"):
        kind.from_dict(stored | {"format_version": 2})
    with pytest.raises(InputError, match="lacks the key 'labels'"):
        kind.from_dict({key: value for key, value in stored.items() if key != "labels"})
