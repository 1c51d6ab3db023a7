"""The JSON of mentions, compare and balance keeps every key that it had. Never rewrite these files."""

import json
from pathlib import Path

import pytest

import rba
from rba.report.summaries import terminal_report
from rba.report.terminal import render_text
from tests.rba.auditing.test_stored import key_paths

FORMATS = Path(__file__).parents[1] / "formats"


def fresh_mentions():
    return rba.mentions(["She cooks", "He cooks", "They cook"], label_words={"cook": ["cook", "cooks"]})


def fresh_balance():
    return rba.balance({"label": ["cook"] * 60 + ["mine"], "group": ["f"] * 40 + ["m"] * 21})


def fresh_compare():
    items = {"group": ["f", "m"] * 20, "true_label": ["cook", "cook", "mine", "mine"] * 10}
    scores = {**items, "cook": [0.9, 0.6, 0.4, 0.2] * 10, "mine": [0.1, 0.4, 0.6, 0.8] * 10}
    decided = {**items, "label": ["cook", "mine"] * 20}
    return rba.compare({"a": scores, "b": decided}, {"cook": {"f": 60, "m": 40}, "mine": {"f": 40, "m": 60}})


@pytest.mark.parametrize(
    ("name", "fresh", "words"),
    [
        ("mentions", fresh_mentions, "3 items: 1 man, 1 woman"),
        ("balance", fresh_balance, "Kept 45 of 61 items"),
        ("compare", fresh_compare, "b amplifies more than a, by 0.500"),
    ],
)
def test_stored_json_still_prints_and_its_keys_remain(name, fresh, words):
    stored, result = json.loads((FORMATS / f"{name}-v1.json").read_text(encoding="utf-8")), fresh()
    assert (stored["format"], stored["format_version"]) == (f"rba-{name}", 1)
    assert words in render_text(terminal_report(stored)) and words in str(result)
    # A key that was null may have gained keys of its own.
    paths = key_paths(result.to_dict())
    assert key_paths(stored) <= {path[:length] for path in paths for length in range(len(path) + 1)}
