"""The terminal leads with the answer, and `--verbose` keeps the rest."""

import json
from pathlib import Path

import numpy as np
import pytest
from rba.report.cost import ways_out

import rba
from rba.report.findings import figure_of
from rba.report.summaries import audit_report, calibration_report, sweep_report
from rba.report.terminal import render_text
from tests.rba.auditing.builders import audit_counts
from tests.rba.commands import run
from tests.rba.report.pages import summary

FORMATS = Path(__file__).parents[2] / "formats"


def shown(result, **options):
    return render_text(calibration_report(result, **options))


def flat(text):
    return " ".join(text.split())


def loans(**options):
    """Simulated: 100 applicants of each of two groups, whose scores lie apart."""
    chance = np.concatenate([np.linspace(0.02, 0.6, 100), np.linspace(0.3, 0.98, 100)])
    truth = np.where(np.random.default_rng(0).random(200) < chance, "yes", "no")
    table = {"no": 1 - chance, "yes": chance, "age": ["young"] * 100 + ["old"] * 100, "true_label": truth}
    reference = {"yes": {"young": 170, "old": 710}, "no": {"young": 830, "old": 290}}
    return rba.calibrate(rba.load(table, reference, group="age", positive="yes"), **options)


def test_three_cautions_are_shown_and_verbose_has_them_all():
    result = summary("census")
    messages = [caution["message"] for caution in result["cautions"]]
    short, whole = flat(shown(result)), flat(shown(result, verbose=True))
    assert [message in short for message in messages] == [True] * 3 + [False] * (len(messages) - 3)
    assert f"{len(messages) - 3} more cautions" in short and all(message in whole for message in messages)
    assert short.index("by sex") < short.index("nats of log-probability") < short.index(messages[0])
    assert "gained" in whole and all(label["label"] in whole for label in result["after"]["labels"])


def test_a_yes_or_no_shows_the_thresholds_that_the_rule_decides_by():
    result = loans(require={"parity": 0.1})
    text = str(result)
    for group in ("young", "old"):
        cut = float(next(line for line in text.splitlines() if line.startswith(group)).split()[-1])
        scores = {"no": [1.002 - cut, 0.998 - cut], "yes": [cut - 0.002, cut + 0.002], "age": [group] * 2}
        assert list(result.rule.apply(scores).labels) == ["no", "yes"]
    assert flat(text).startswith("Met on this corpus, by age: parity is")
    assert "expected correct decisions" in flat(text) and "Amplification" not in text


def test_a_match_that_leaves_the_rates_far_apart_says_so_first():
    text = flat(str(loans()))
    assert text.index("--require impact=0.8") < text.index("Impact 0.2") < text.index("Changed none of 200")


def test_a_bound_that_sees_the_truth_is_folded_away():
    result = {
        **loans(require={"opportunity": 0.3}).to_dict(),
        "status": "feasible",
        "score_lost_bound": 0.125,
    }
    assert "0.125" not in shown(result).split("Changed")[-1]
    assert "The bound, 0.125, lets a solver see each item's truth" in flat(shown(result, verbose=True))


def test_a_conflict_names_options_that_can_be_met():
    result = loans(require={"parity": 0.01}, margin=0.02)
    nearest = {each["name"]: each["nearest"] for each in result.conflicts}
    text = flat(str(result))
    assert text.startswith("Not met on this corpus, by age")
    assert f"--require parity=0.01 can be met as --require parity={nearest['parity']:g}" in text
    assert f"--margin 0.02 can be met as --margin {nearest['shares']:g}" in text


def test_conflicts_of_totals_and_of_no_single_requirement():
    total = {"name": "total", "limit": {"yes": [10, 20]}, "nearest": {"yes": 35}}
    assert ways_out({"conflicts": [total]})[1] == [("--total yes=10..20", "--total yes=35")]
    both = [{"name": "odds", "limit": 0.1, "nearest": None}, {**total, "limit": "keep", "nearest": None}]
    sentence, eased = ways_out({"conflicts": both})
    assert sentence.endswith("gave no answer: --require odds=0.1, --total keep.") and not eased


def test_the_headline_says_what_a_pass_must_not_be_read_without():
    result = summary("income")
    refused = {"certified": False, "verdict": "Too few items.", "requirements": []}
    regrouped = [{"code": "regrouped", "message": "Try --blind."}]
    opening = flat(shown({**result, "certificate": refused, "cautions": regrouped}).split("\n\n")[0])
    for words in (
        "by changing the predicted group",
        "--blind",
        "not certified",
        "Too few items.",
        "held out",
    ):
        assert words in opening


def test_deviation_leads_where_no_group_leads_in_the_reference():
    text = str(audit_counts({"accountant": [50, 50], "b": [50, 50], "c": [50, 50]}, {"accountant": [90, 0]}))
    assert text.index("\nDeviation") < text.index("\nAmplification")


@pytest.mark.parametrize(
    ("name", "value", "met", "text"),
    [
        ("parity", 0.05004, False, "0.05004"),
        ("parity", 0.04996, True, "0.050"),
        ("impact", 0.0499, False, "0.0499"),
    ],
)
def test_a_figure_is_not_rounded_across_its_limit(name, value, met, text):
    assert figure_of({"name": name, "limit": 0.05, "value": value, "met": met}) == text


@pytest.mark.parametrize(
    ("kind", "report"), [("audit", audit_report), ("summary", calibration_report), ("sweep", sweep_report)]
)
def test_stored_summaries_still_print(kind, report):
    stored = json.loads((FORMATS / f"{kind}-v1.json").read_text(encoding="utf-8"))
    audit = stored["runs"][0]["after"] if kind == "sweep" else stored.get("after", stored)
    for verbose in (False, True):
        assert f"{audit['violations']} of {audit['constrained']}" in render_text(
            report(stored, verbose=verbose)
        )


def test_a_sweep_tells_a_held_out_miss_from_what_was_not_checked():
    sweep = json.loads((FORMATS / "sweep-v1.json").read_text(encoding="utf-8"))
    run = sweep["runs"][0]
    sweep["holdout"] = {"corpus": "test", "items": 9}
    sweep["runs"] = [
        {
            **run,
            "margin": margin,
            "holdout": {**run, "holdout": None, "after": {**run["after"], "passed": passed}},
        }
        for margin, passed in ((0.3, True), (0.2, False), (0.1, None))
    ]
    text = flat(render_text(sweep_report(sweep)))
    assert "holds at 0.3 and misses at 0.2 and could not be checked at 0.1" in text


@pytest.mark.slow
def test_the_demo_fits_28_lines():
    lines = run("calibrate --margin 0.05 --split dev").stdout.splitlines()
    assert (
        len(lines) <= 28 and max(map(len, lines)) <= 80 and lines[0].startswith("Met on this corpus, by sex")
    )
