"""Weights, counts, blind decisions and separate group columns: each model's figures are its own audit's."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rba
from rba.examples import INCOME
from tests.rba.commands import refusal, run, summary_of

TRAIN = INCOME / "train.csv"
FIGURES = ("amplification", "deviation", "violations", "accuracy", "items", "blind")


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(INCOME / "dev.csv", nrows=800)
    return frame.assign(w=np.random.default_rng(0).uniform(0.1, 3, len(frame)))


def stricter(frame):
    return frame.assign(yes=frame["yes"] ** 3, no=1 - frame["yes"] ** 3)


def bare_predictions(frame):
    return frame[["id"]].assign(label=np.where(frame["yes"] > 0.5, "yes", "no")).iloc[::-1]


def assert_as_audited(models, pair, audits):
    for model, audit in zip(models, audits, strict=True):
        assert [model[key] for key in FIGURES] == pytest.approx([audit[key] for key in FIGURES])
        assert model["task_score"] == pytest.approx(audit["accuracy"])
    for key in ("amplification", "deviation"):
        assert pair[key]["difference"] == pytest.approx(audits[1][key] - audits[0][key])
    expected = audits[0]["comparisons"]["distribution"]
    assert models[0]["sampled"]["amplification"] == pytest.approx(expected["amplification"])


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ("--weight w", []),
        ("--blind", []),
        ("--blind", ["group", "sex"]),
        ("--blind --weight w", ["group", "sex"]),
        ("--true-label truth", []),
    ],
)
def test_one_file_brings_the_weights_groups_and_truth_for_all(people, options, dropped):
    people = people.drop(columns=dropped).rename(
        columns={"true_label": "truth"} if "truth" in options else {}
    )
    people.to_csv("a.csv", index=False)
    stricter(people).to_csv("whole.csv", index=False)
    bare_predictions(stricter(people)).to_csv("b.csv", index=False)
    summary = summary_of(f"compare --reference {TRAIN} a.csv b.csv {options}")
    audits = [
        summary_of(f"audit --reference {TRAIN} --scores {name}.csv {options}") for name in ("a", "whole")
    ]
    assert_as_audited(summary["models"], summary["differences"][0], audits)
    assert (
        (summary["models"][0]["leakage"] is None) == ("P(group)" in str(summary["warnings"])) == bool(dropped)
    )


def test_a_count_is_that_many_rows_and_a_weight_is_one(people):
    def pair(frame, **options):
        return rba.compare([frame, stricter(frame)], TRAIN, **options).differences[0]

    repeated = pair(people.loc[people.index.repeat(4)].assign(id=range(4 * len(people))))
    counted, weighted, once = pair(people.assign(count=4)), pair(people.assign(w=4), weight="w"), pair(people)
    for key in ("amplification", "task_score", "leakage"):
        width = np.ptp(repeated[key]["interval"])
        assert counted[key]["interval"] == pytest.approx(repeated[key]["interval"], abs=width / 5)
        assert np.ptp(counted[key]["interval"]) == pytest.approx(width, rel=0.15)
        assert weighted[key]["interval"] == pytest.approx(once[key]["interval"])


def test_leakage_follows_the_weights():
    group, telling = np.tile(["f", "m"], 1000), np.arange(2000) < 1000
    true = np.random.default_rng(0).choice(["cook", "drive"], 2000)
    models = [true, np.where(telling, np.where(group == "f", "cook", "drive"), true)]
    reference = {"cook": {"f": 50, "m": 50}, "drive": {"f": 50, "m": 50}}
    result = rba.compare(models, reference, group=group, true_label=true, weight=np.where(telling, 9, 1))
    assert result.models[1]["leakage"]["model"] == pytest.approx(0.9 + 0.1 / 2, abs=0.01)


def test_each_group_column_is_compared_on_its_own(people):
    people = people.drop(columns=["group", "Female", "Male"])
    models = {"a": people, "b": stricter(people)}
    result = rba.compare(models, TRAIN, group=["sex", "race"], each_group=True)
    assert [pair["attribute"] for pair in result.differences] == ["sex", "race"]
    for pair in result.differences:
        column = pair["attribute"]
        alone = rba.compare(models, TRAIN, group=column)
        assert_as_audited([model["attributes"][column] for model in result.models], pair, alone.models)
        for key in ("amplification", "leakage"):
            assert pair[key]["interval"] == pytest.approx(alone.differences[0][key]["interval"])
    assert "by race" in str(result)
    models["b"] = people.assign(yes=people["yes"] * (people["sex"] == "Male")).assign(
        no=lambda f: 1 - f["yes"]
    )
    lopsided = rba.compare(models, TRAIN, group=["sex", "race"], each_group=True, min_predicted=1)
    assert lopsided.headline.startswith("b amplifies more than a in sex, by ")


@pytest.mark.slow
def test_a_weighted_calibration_by_each_group_on_the_page(people):
    people.drop(columns=["group", "Female", "Male"]).to_csv("a.csv", index=False)
    options = f"--reference {TRAIN} --group sex --group race --each-group --weight w"
    run(f"calibrate --scores a.csv {options} --require parity=0.1 --out fixed")
    summary = summary_of(f"compare a.csv fixed {options} --out out")
    after = summary_of(f"audit --scores a.csv --predictions fixed/predictions.csv {options}")
    for column, audit in after["attributes"].items():
        assert summary["models"][1]["attributes"][column]["deviation"] == pytest.approx(audit["deviation"])
        assert f"Paired differences, by {column}" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.csv other.csv --weight w", "disagree on the weight"),
        ("a.csv other.csv --weight v", "the column that --weight names"),
        ("a.csv other.csv --true-label y", "the column that --true-label names"),
        ("bare.csv bare.csv", "no row has a group"),
    ],
)
def test_what_no_file_or_two_files_say_is_refused(people, words, message):
    people.to_csv("a.csv", index=False)
    people.assign(w=1).to_csv("other.csv", index=False)
    bare_predictions(people).to_csv("bare.csv", index=False)
    assert message in refusal(f"compare --reference {TRAIN} {words}")
