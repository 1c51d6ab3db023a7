"""Requirements through the commands, on simulated data, recounted from the files that they write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.commands import refusal, run, summary_of

SCORES = "--scores dev.csv --score-column p --positive yes"
BY_SEX = f"{SCORES} --group sex"
RULE_V1 = Path(__file__).parents[2] / "formats" / "rule-v1.json"


def people(count, seed):
    rng = np.random.default_rng(seed)
    woman, old = rng.random((2, count)) < 0.4
    p = 1 / (1 + np.exp(-(1.5 * rng.normal(size=count) - 1.2 * woman + 0.6 * old)))
    guess = np.clip(0.2 + 0.6 * woman + rng.normal(size=count) / 5, 0.01, 0.99)
    return pd.DataFrame(
        {
            "sex": np.where(woman, "f", "m"),
            "age": np.where(old, "old", "young"),
            "p": p,
            "true_label": np.where(rng.random(count) < p, "yes", "no"),
            "w": rng.integers(1, 4, count),
            "group_f": guess,
            "group_m": 1 - guess,
        }
    )


DEV, TEST = people(600, 0), people(1200, 1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in (("dev", DEV), ("test", TEST)):
        frame.drop(columns=["group_f", "group_m"]).to_csv(f"{name}.csv", index=False)
    DEV.assign(label=DEV.true_label)[["label", "sex", "age"]].to_csv("train.csv", index=False)


def found(audit):
    return {each["name"]: each for each in audit["requirements"]}


def rates(yes, by, weight=1):
    return (yes * weight).groupby(by).sum() / (yes * 0 + weight).groupby(by).sum()


def test_only_what_is_named_is_required_and_a_stated_margin_adds_shares():
    start = f"audit {BY_SEX} --reference train.csv"
    assert list(found(summary_of(start))) == ["shares"]
    assert list(found(summary_of(f"{start} --require parity=1"))) == ["parity"]
    assert list(found(summary_of(f"{start} --require parity=1 --margin 0.05"))) == ["shares", "parity"]
    loose = summary_of(f"{start} --require parity=1 --require shares=0 --fail-on-violation", 3)
    assert [each["met"] for each in loose["requirements"]] == [False, True] and loose["passed"] is False


def test_an_audit_gives_each_worst_figure_and_the_gate_follows_it():
    yes, true = DEV.p > 0.5, DEV.true_label == "yes"
    each, hits, slips = (rates(yes[among], DEV.sex) for among in (slice(None), true, ~true))
    limits = "--require parity=0.1 --require impact=0.1 --require opportunity=1 --require odds=1"
    audit = summary_of(f"audit {BY_SEX} {limits} --total yes=0..600 --fail-on-violation", 3)
    assert {name: each["value"] for name, each in found(audit).items()} == pytest.approx(
        {
            "parity": np.ptp(each),
            "impact": each.min() / each.max(),
            "opportunity": np.ptp(hits),
            "odds": max(np.ptp(hits), np.ptp(slips)),
            "total": yes.sum(),
        }
    )
    assert [name for name, each in found(audit).items() if not each["met"]] == ["parity"]
    assert (found(audit)["parity"]["groups"], audit["attribute"]) == (["f", "m"], "sex")
    assert audit["verdict"]["headline"].startswith("Not met by sex: the demographic parity difference is 0.")
    assert (audit["constrained"], audit["amplification"]) == (0, None)


def test_a_miss_within_sampling_noise_is_inconclusive():
    gap, gate = np.ptp(rates(DEV.p > 0.5, DEV.sex)), f"audit {BY_SEX} --fail-on-violation"
    near = summary_of(f"{gate} --require parity={gap - 0.02} --ignore-inconclusive")
    assert near["passed"] is False and "inconclusive" in near["verdict"]["headline"]
    assert run(f"{gate} --require parity=0.02 --ignore-inconclusive").exit_code == 3


def test_a_requirement_that_cannot_be_checked_is_no_pass():
    line = f"audit {BY_SEX} --require parity=1 --total yes=0..600 --min-group 500"
    assert summary_of(line)["passed"] is None
    assert "lower --min-group" in refusal(f"{line} --fail-on-violation")
    assert "no reference and no requirement" in refusal(f"audit {BY_SEX} --fail-on-violation")


def test_weights_count_in_scores_as_in_predictions():
    DEV.assign(label=np.where(DEV.p > 0.5, "yes", "no")).drop(columns="p").to_csv("made.csv", index=False)
    common = "--group sex --positive yes --reference train.csv --require odds=0.01 --margin 0.05 --weight w"
    scored = summary_of(f"audit --scores dev.csv --score-column p {common}")
    assert scored["requirements"] == summary_of(f"audit --predictions made.csv {common}")["requirements"]
    assert scored["items"] == DEV.w.sum()


@pytest.mark.slow
def test_a_calibration_with_weights_totals_and_two_attributes_is_met_and_audits_the_same():
    options = f"{SCORES} --group sex --group age --each-group --weight w --require impact=0.9 --total keep"
    summary = summary_of(f"calibrate {options} --holdout test.csv --out fixed")
    yes = pd.read_csv("fixed/predictions.csv").label == "yes"
    for column in ("sex", "age"):
        assert (each := rates(yes, DEV[column], DEV.w)).min() >= 0.9 * each.max()
    assert DEV.w[yes].sum() == DEV.w[DEV.p > 0.5].sum()
    again = summary_of(f"audit {options} --predictions fixed/predictions.csv --fail-on-violation")
    assert again["requirements"] == summary["after"]["requirements"]
    assert found(summary["holdout"]["before"])["total"]["value"] == 0


def test_a_total_is_the_same_part_of_the_held_out_items():
    summary = summary_of(f"calibrate {BY_SEX} --require parity=0.05 --total yes=200..220 --holdout test.csv")
    assert 200 <= found(summary["after"])["total"]["value"] <= 220
    assert found(summary["holdout"]["after"])["total"]["limit"] == [400, 440]


def test_blind_items_are_measured_by_their_true_group_or_else_by_chance():
    DEV.drop(columns="age").to_csv("known.csv", index=False)
    DEV.drop(columns=["age", "sex"]).to_csv("unknown.csv", index=False)
    yes, line = DEV.p > 0.5, "--score-column p --positive yes --blind --require parity=0.05"
    known = summary_of(f"audit --scores known.csv --group sex {line}")
    assert found(known)["parity"]["value"] == pytest.approx(np.ptp(rates(yes, DEV.sex)))
    assert "by true group" in known["verdict"]["coverage"]
    summary = summary_of(f"calibrate --scores unknown.csv {line}")
    expected = np.ptp([np.average(yes, weights=DEV[column]) for column in ("group_f", "group_m")])
    assert found(summary["before"])["parity"]["value"] == pytest.approx(expected)
    assert summary["after"]["passed"] and "by P(group)" in summary["after"]["verdict"]["coverage"]
    codes = [each["code"] for each in summary["cautions"]]
    assert "guessed_groups" in codes and "uses_group" not in codes


def test_a_sweep_varies_the_first_requirement_unless_margins_are_given():
    line = f"sweep {BY_SEX} --reference train.csv --require impact=0.85 --require parity=0.5"
    sweep = summary_of(line)
    limits = [each["limit"] for each in sweep["runs"]]
    assert (sweep["swept"], limits) == ("impact", [0.5, 0.7, 0.8, 0.85, 0.9, 0.95])
    assert all(each["after"]["value"] >= each["limit"] and each["margin"] is None for each in sweep["runs"])
    assert sweep["constraints"]["require"] == {"parity": 0.5}
    banded = summary_of(f"{line} --margins 0.3,0.2")
    assert [(each["margin"], each["after"]["passed"]) for each in banded["runs"]] == [
        (0.3, True),
        (0.2, True),
    ]


def test_among_many_labels_the_positive_one_alone_is_held():
    summary = summary_of("calibrate --positive Sales --require parity=0.01")
    parity = found(summary["after"])["parity"]
    assert (parity["label"], parity["checked"], parity["met"]) == ("Sales", 1, True)
    assert summary["after"]["attribute"] == "sex"


def saved_rule(**options):
    corpus = rba.load(DEV[["sex", "p", "true_label"]], group="sex", score_column="p", positive="yes")
    rba.calibrate(corpus, require={"parity": 0.1}, **options).rule.save("rule.json", overwrite=True)


def test_a_rule_audits_its_own_traffic():
    saved_rule(total="keep")
    assert run("apply rule.json --scores test.csv --out made.csv").exit_code == 0
    gap = np.ptp(rates(pd.read_csv("made.csv").label == "yes", TEST.sex))
    for source in ("--predictions made.csv", "--scores test.csv", "--scores test.csv --predictions made.csv"):
        audit = summary_of(f"audit --rule rule.json {source}")
        assert [(each["name"], each["limit"], each["value"]) for each in audit["requirements"]] == [
            ("parity", 0.1, pytest.approx(gap))
        ]
        assert any("not audited" in note for note in audit["notes"])
    TEST.assign(label=np.where(TEST.p > 0.5, "yes", "no"))[["label", "sex"]].to_csv("own.csv", index=False)
    assert run("audit --rule rule.json --predictions own.csv --fail-on-violation").exit_code == 3
    TEST.assign(label="no")[["label", "sex"]].to_csv("never.csv", index=False)
    assert summary_of("audit --rule rule.json --predictions never.csv")["passed"] is None


def test_a_rule_is_the_only_source_of_its_requirements():
    saved_rule()
    assert "leave out --margin" in refusal("audit --rule rule.json --scores test.csv --margin 0.05")
    assert "leave out --reference" in refusal(
        "audit --rule rule.json --scores test.csv --reference train.csv"
    )
    assert "needs something to audit" in refusal("audit --rule rule.json")
    assert "version 1" in refusal(f"audit --rule '{RULE_V1}' --predictions train.csv")


@pytest.mark.parametrize("command", ["audit", "calibrate"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--require fairness=0.1", "'fairness' is no requirement"),
        ("--require parity", "NAME=VALUE"),
        ("--require parity=small", "NAME=VALUE"),
        ("--require parity=5", "for 5% write 0.05"),
        ("--require impact=nan", "from 0 to 1"),
        ("--require parity=0.1 --require parity=0.2", "twice"),
        ("--require shares=0.1 --margin 0.2", "one limit"),
        ("--require floor=0.8", "no reference"),
        ("--require parity=0.1 --total 500", "LABEL=N"),
        ("--require parity=0.1 --total yes=9..3", "from least to most"),
        ("--require parity=0.1 --total maybe=3", "'maybe'"),
        ("--require parity=0.1 --total keep --total yes=3", "LABEL=keep"),
        ("--require parity=0.1 --adverse maybe", "--adverse names"),
        ("--require parity=0.1 --min-group -1", "min-group"),
        ("--require parity=0.1 --max-growth 0.5", "max-growth"),
        ("--require parity=0.1 --weight weight", "--weight"),
    ],
)
def test_refusals(command, options, message):
    assert message in refusal(f"{command} {BY_SEX} {options}")


@pytest.mark.parametrize("command", ["audit", "calibrate", "sweep"])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"w": -1}, "not a weight"), ({"w": [None, *[1] * 599]}, "'w'"), ({"true_label": None}, "true labels")],
)
def test_bad_weights_and_missing_truth_are_refused(command, change, message):
    frame = DEV[["sex", "p", "w", "true_label"]].assign(**change)
    frame.dropna(axis=1, how="all").to_csv("dev.csv", index=False)
    assert message in refusal(f"{command} {BY_SEX} --weight w --require opportunity=0.1")


def test_totals_and_rates_need_what_they_are_counted_from():
    assert "model's own totals" in refusal(
        "audit --predictions train.csv --group sex --require parity=1 --total keep"
    )
    pd.DataFrame({"label": "yes", "group": ["f", "m"], "share": [0.4, 0.6]}).to_csv("shares.csv", index=False)
    assert "are shares" in refusal("audit --predictions shares.csv --require parity=1")


def test_a_label_with_the_equals_sign_can_have_a_total():
    pd.DataFrame({"label": ["<=50K", ">50K"] * 40, "group": list("ffmm") * 20}).to_csv(
        "made.csv", index=False
    )
    assert summary_of("audit --predictions made.csv --require parity=0 --total '<=50K=40'")["passed"]
