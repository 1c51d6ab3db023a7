"""`fpr` is one entry in the registry, and every command serves it."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from rba.cli import main

LIMIT = "--scores scores.csv --positive yes --require fpr=0.03"


@pytest.fixture
def people(tmp_path, monkeypatch):
    """Simulated: the scores are calibrated, and higher for group a."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b"], 1500)
    p = rng.beta(np.where(group == "a", 3, 2), 3)
    table = pd.DataFrame(
        {"yes": p, "group": group, "true_label": np.where(rng.random(1500) < p, "yes", "no")}
    )
    table.to_csv("scores.csv", index_label="id")
    return table


def run(line, status=0):
    result = CliRunner().invoke(main, [*line.split(), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def gap(people, selected):
    return np.ptp(selected[people.true_label == "no"].groupby(people.group).mean())


def test_an_audit_gives_the_gap_in_false_positive_rates(people):
    [finding] = run(f"audit {LIMIT} --fail-on-violation", 3)["requirements"]
    assert finding["value"] == pytest.approx(gap(people, people.yes > 0.5))
    assert (finding["among"], finding["groups"]) == ("false", ["b", "a"])


def test_calibrate_meets_it_and_the_checker_and_the_page_agree(people, tmp_path):
    [finding] = run(f"calibrate {LIMIT} --out fixed")["after"]["requirements"]
    assert finding["value"] == pytest.approx(gap(people, pd.read_csv("fixed/predictions.csv").label == "yes"))
    assert finding["value"] <= 0.03
    assert "false positive rate difference" in (tmp_path / "fixed/report.html").read_text().lower()
    assert run(f"check {LIMIT} --predictions fixed/predictions.csv --time-limit 0.01")["feasible"]
    people.assign(label=np.where(people.yes > 0.5, "yes", "no"))[["group", "label"]].to_csv(
        "own.csv", index_label="id"
    )
    [fault] = run(f"check {LIMIT} --predictions own.csv --time-limit 0.01", 3)["faults"]
    assert "breaks fpr=0.03" in fault["reason"]


@pytest.mark.slow
def test_a_sweep_tries_its_limits(people):
    sweep = run(f"sweep {LIMIT}")
    assert sweep["swept"] == "fpr" and 0.03 in [each["limit"] for each in sweep["runs"]]
    assert all(each["after"]["requirements"][0]["value"] <= each["limit"] for each in sweep["runs"])
