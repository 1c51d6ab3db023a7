"""Cells that are no label or group of their own: markers for "no label", ages in years, and P(group)."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rba
from rba.files import packing
from tests.rba.commands import refusal as refused
from tests.rba.commands import summary_of
from tests.rba.samples import assert_says, refusal

LOOSE = {"positive": 1, "require": {"parity": 1}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("marker", ["-1", "-100", "-1.0"])
def test_a_negative_true_label_marks_an_item_without_one(marker, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 200)
    rows = "a,1,1\na,0,0\nb,1,1\nb,0,0\n" * 40 + f"b,1,{marker}\nb,0,{marker}\n" * 20
    Path("d.csv").write_text(f"group,label,true_label\n{rows}")
    Path("s.csv").write_text(f"group,p,true_label\n{rows.replace(',1,', ',0.9,').replace(',0,', ',0.2,')}")
    Path("train.csv").write_text("group,label\na,0\na,1\nb,0\nb,1\n")
    for source in ("--predictions d.csv", "--scores s.csv --score-column p"):
        for reference in ("", "--reference train.csv"):
            summary = summary_of(f"audit {source} {reference} --positive 1 --require parity=0.1")
            assert (summary["accuracy"], summary["items"]) == (1, 200)
            assert [
                note for note in summary["notes"] if "negative" in note and "marks 40 rows" not in note
            ] == []
            assert "marks 40 rows" in str(summary["notes"])


@pytest.mark.parametrize(
    ("predicted", "true", "accuracy"),
    [
        ([1, 1, 1, 1], [1, -1, 1, -1], 0.5),
        ([1, -2, 0, 1], [1, -2, -2, 1], 0.75),
        ([1, 0, 1, 0], [1, 0, 2, 0], 0.75),
    ],
)
def test_other_labels_stay_the_model_s_errors(predicted, true, accuracy):
    assert rba.audit(predicted, group=list("abab"), true_label=true, **LOOSE).accuracy == accuracy


def test_the_group_minus_one_draws_the_warning_of_na():
    given = {"group": [0, 1, -1, 0], **LOOSE}
    assert "--missing '-1'" in str(rba.audit([1, 0, 1, 0], **given).warnings)
    assert rba.audit([1, 0, 1, 0], missing=-1, **given).ungrouped == 1


def test_edges_band_the_groups_of_decisions():
    rows = [(age, i < 32) for age in range(25, 60) for i in range(40)]
    rows += [(age, i < 1) for age in range(60, 85) for i in range(4)]
    pd.DataFrame(rows, columns=["age", "label"]).to_csv("d.csv", index=False)
    audit = "audit --predictions d.csv --group age --positive True --require impact=0.8 --fail-on-violation"
    for edges in ("60", "age=60"):
        (finding,) = summary_of(f"{audit} --edges {edges}", 3)["requirements"]
        assert finding["value"] == pytest.approx(0.3125)
    assert "rising" in refused(f"{audit} --edges 60,40")
    assert "'years'" in refused(f"{audit} --edges years=60")
    assert "twice" in refused(f"{audit} --edges 40 --edges 60")


def test_a_rule_remembers_its_edges():
    rng = np.random.default_rng(0)
    dev = pd.DataFrame({"sex": rng.choice(["f", "m"], 1200), "age": rng.integers(20, 80, 1200)})
    dev["p"] = rng.beta(np.where(dev.age < 60, 3, 2), 3)
    dev.to_csv("dev.csv", index=False)
    options = "--scores dev.csv --score-column p --positive yes --group sex --group age"
    assert "age=25,45" in refused(f"calibrate {options} --edges 60 --require parity=0.1")
    summary_of(f"calibrate {options} --edges age=60 --require parity=0.1 --out fixed")
    rule = rba.Rule.load("fixed/rule.json")
    assert rule.groups == ("f & 60 and over", "f & under 60", "m & 60 and over", "m & under 60")
    summary_of("apply fixed/rule.json --scores dev.csv --out decided.csv")
    decided = pd.read_csv("decided.csv")
    assert (
        decided.group.tolist() == (dev.sex + np.where(dev.age < 60, " & under 60", " & 60 and over")).tolist()
    )
    assert rule.apply(dev.p, group=dev[["sex", "age"]]).labels.tolist() == decided.label.tolist()
    assert rule.apply(0.5, group=("f", 101.5)).groups.tolist() == ["f & 60 and over"]
    assert rba.Stream(rule).decide(0.5, group=("m", 18)).groups.tolist() == ["m & under 60"]
    dev.assign(label=decided.label).drop(columns="p").to_csv("log.csv", index=False)
    audits = [
        summary_of(f"audit --rule fixed/rule.json --predictions {name}")
        for name in ("decided.csv", "log.csv")
    ]
    assert audits[0]["requirements"] == audits[1]["requirements"]
    assert_says(refusal(rule.apply, 0.5, group=("f", "old")), "'old'", "not a number")


def test_every_command_that_reads_groups_takes_edges():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, 400)
    dev = pd.DataFrame({"id": range(400), "age": age, "points": rng.normal(730 - 1.5 * age, 40).round(1)})
    dev.to_csv("a.csv", index=False)
    dev.assign(points=dev.points + 5).to_csv("b.csv", index=False)
    dev.assign(label=np.where(dev.points > 660, "yes", "no")).drop(columns="points").to_csv(
        "log.csv", index=False
    )
    bands = "--group age --edges 50"
    reading = f"{bands} --score-column points --positive yes --score-kind points --decision-threshold 660"
    summary_of(f"calibrate --scores a.csv {reading} --require parity=0.1 --out fixed")
    assert summary_of(
        f"check --scores a.csv {reading} --require parity=0.1 --predictions fixed/predictions.csv"
    )["feasible"]
    for line, status in [
        (f"sweep --scores a.csv {reading} --require parity=0.2,0.1", 0),
        (f"compare a.csv b.csv {reading} --require parity=0.1", 0),
        (f"balance log.csv {bands} --out balanced.csv", 0),
        ("monitor fixed/rule.json --predictions log.csv", 3),
    ]:
        assert "under 50" in str(summary_of(line, status)), line


def test_text_among_ages_is_refused_by_row_and_an_empty_age_is_no_group():
    ages = {"age": ["30", "70", "", "n/a"], "label": [1, 0, 1, 0]}
    assert_says(refusal(rba.audit, ages, group="age", edges=[60], **LOOSE), "row 4", "'n/a'")
    assert rba.audit(ages, group="age", edges=[60], missing="n/a", **LOOSE).ungrouped == 2
    named = pd.Series([30, 70, None, 20], name="Age")
    assert rba.audit(ages["label"], group=named, edges={"age": [60]}, **LOOSE).ungrouped == 1


def test_an_item_without_group_probabilities_has_no_group():
    rng = np.random.default_rng(0)
    woman = rng.beta(0.5, 0.5, 600)
    frame = pd.DataFrame({"p": rng.beta(3 - woman, 3), "group_woman": woman, "group_man": 1 - woman})
    frame.loc[:29, ["group_woman", "group_man"]] = np.nan
    corpus = rba.load(frame, score_column="p", positive="yes", blind=True)
    result = rba.calibrate(corpus, require={"parity": 0.03}, aim="edge")
    assert result.feasible and result.after.ungrouped == pytest.approx(30)
    decided = result.rule.apply(frame).labels
    assert (decided[:30] == "yes").tolist() == (frame.p[:30] > 0.5).tolist()


def test_blind_decisions_are_audited_by_their_group_probabilities():
    Path("d.csv").write_text("label,group_a,group_b\n" + "yes,0.8,0.2\nno,0.4,0.6\n" * 100 + "yes,,\n")
    summary = summary_of("audit --predictions d.csv --blind --positive yes --require parity=0.1")
    assert summary["requirements"][0]["value"] == pytest.approx(0.8 / 1.2 - 0.2 / 0.8)
    assert (summary["items"], summary["ungrouped"]) == pytest.approx((201, 1))


def test_a_split_of_a_folder_is_loaded_with_its_own_reference_if_it_has_one():
    Path("train.csv").write_text("label,group,count\nx,a,1\nx,b,3\n")
    for name in ("dev", "test"):
        Path(f"{name}.csv").write_text("group,x,y\na,0.4,0.6\nb,0.7,0.3\n")
    Path("reference-test.csv").write_text("label,group\nx,a\nx,b\n")
    shares = [float(rba.load(".", split=name).reference.shares[0][0]) for name in ("dev", "test")]
    assert shares == [0.25, 0.5]


@pytest.mark.parametrize("positive", [1, None])
def test_minus_one_beside_one_is_the_other_class_of_a_binary_score(positive):
    table = {"score": [0.2, 0.8, 0.3, 0.6], "group": list("abab"), "true_label": [-1, 1, -100, -1]}
    corpus = rba.load(table, score_column="score", positive=positive)
    assert corpus.schema.labels == ("-1", "1")
    assert corpus.parts[0]().truth.decisions.label.tolist() == [0, 1, -1, 0]
