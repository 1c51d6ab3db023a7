"""The first screen leads with the answer and fits, and `--verbose` keeps the rest."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import rba
from rba.examples import census
from rba.report.document import figure
from rba.report.findings import figure_of
from rba.report.summaries import terminal_report
from tests.rba.auditing.builders import audit_counts
from tests.rba.commands import run
from tests.rba.report.pages import FORMATS, flat, shown, summary

TRAINING = {"yes": [430, 100], "no": [570, 900]}
SKEWED = {"yes": [500, 30], "no": [500, 970]}


def rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def opening(result):
    return flat(shown(result).partition("Next:")[0])


def bias_of(table, groups, target="y", attribute="s"):
    cells = [
        (label, group, n) for label, each in table.items() for group, n in zip(groups, each, strict=True)
    ]
    columns = dict(zip((target, attribute, "count"), map(list, zip(*cells, strict=True)), strict=True))
    return rba.bias(columns, target=target, attribute=attribute)


def loans(**options):
    """Simulated: 100 applicants of each of two groups, whose scores lie apart."""
    chance = np.concatenate([np.linspace(0.02, 0.6, 100), np.linspace(0.3, 0.98, 100)])
    truth = np.where(np.random.default_rng(0).random(200) < chance, "yes", "no")
    table = {"no": 1 - chance, "yes": chance, "age": ["young"] * 100 + ["old"] * 100, "true_label": truth}
    reference = {"yes": {"young": 170, "old": 710}, "no": {"young": 830, "old": 290}}
    return rba.calibrate(rba.load(table, reference, group="age", positive="yes"), **options)


def with_rule(result, **keys):
    return {**result, "rule": {**result["rule"], **keys}}


def test_an_audit_holds_the_verdict_every_warning_and_the_worst_label():
    audit = audit_counts(TRAINING, SKEWED | {"new": [1, 1]})
    text = shown(audit.to_dict(), verbose=True)
    for sentence in [*audit.verdict.values(), *(warning["message"] for warning in audit.warnings)]:
        assert sentence in flat(text)
    assert ["yes", "outside", "man", "81.1%", "94.3% (92-97%)", "530"] in rows(text)
    assert "1 label not in the reference: new" in text


def test_cautions_fold_away_and_verbose_has_them_all():
    result = summary("census")
    messages = [caution["message"] for caution in result["cautions"]]
    short, whole = flat(shown(result)), flat(shown(result, verbose=True))
    folded = [message for message in result["after"]["warnings"] if message["message"] not in short]
    assert folded and re.search(r"--verbose to see \d+ more cautions", short) and "law forbids" in short
    assert all(warning["message"] in whole for warning in result["after"]["warnings"])
    places = [short.index(words) for words in ("by sex", "Found:", "Fix:", "Rule:", "Next:")]
    assert places == sorted(places) and sum(message in short for message in messages) >= 2
    assert f"{result['score_lost']:,.2f} nats of log-probability" in whole
    assert "Gained" in whole and all(label["label"] in whole for label in result["after"]["labels"])


@pytest.mark.parametrize("name", ["census", "income", "label sets", "crossed"])
def test_a_first_screen_fits_and_says_what_was_checked_what_it_cost_and_what_comes_next(name):
    crossed = name == "crossed"
    asked = {"require": {"parity": 0.1, "impact": 0.5}, "margin": 0.05}
    text = shown(rba.audit(census(group=("sex", "race")), **asked).to_dict() if crossed else summary(name))
    assert len(text.splitlines()) <= 38 and max(map(len, text.splitlines())) <= 80
    assert "Checked" in text and "Next:" in text and (crossed or "Changed" in text)


def test_a_yes_or_no_shows_the_thresholds_that_the_rule_decides_by():
    result = loans(require={"parity": 0.1})
    text = str(result)
    for group in ("young", "old"):
        cut = float(next(line for line in text.splitlines() if line.startswith(f"{group}  ")).split()[-1])
        scores = {"no": [1.002 - cut, 0.998 - cut], "yes": [cut - 0.002, cut + 0.002], "age": [group] * 2}
        assert list(result.rule.apply(scores).labels) == ["no", "yes"]
    assert "the demographic parity difference is" in flat(text)
    assert f"Accuracy goes from {result.before.accuracy:.2%} to {result.after.accuracy:.2%}" in flat(text)
    assert "probability is above the group's threshold" in flat(text) and "Amplification" not in text


def test_a_risk_score_gives_its_label_below_the_threshold():
    risk = np.concatenate([np.linspace(0.02, 0.6, 100), np.linspace(0.3, 0.98, 100)])
    table = {"risk": risk, "age": ["old"] * 100 + ["young"] * 100}
    reading = {"score_column": "risk", "positive": "good", "lower_is_better": True, "group": "age"}
    result = rba.calibrate(table, require={"parity": 0.1}, **reading)
    text = shown(result.to_dict(), verbose=True)
    assert "gives 'good' where the model's score is below the group's threshold" in flat(text)
    cut = float(next(line for line in text.splitlines() if line.startswith("young  ")).split()[-1])
    decided = result.rule.apply({"risk": [cut - 0.002, cut + 0.002], "age": ["young"] * 2})
    assert [label == "good" for label in decided.labels] == [True, False]


def test_the_next_step_names_the_saved_rule_and_only_commands_that_take_it():
    text = flat(shown(summary("income"), folder=Path("my fix")))
    assert "rba apply 'my fix/rule.json', or over HTTP with rba serve" in text and "--out" not in text
    table = {"price": np.random.default_rng(0).normal(size=4000), "group": ["a", "b"] * 2000}
    text = flat(str(rba.calibrate(table, continuous=True, score_column="price", require={"ks": 0.2})))
    assert "rba apply rule.json" in text and "rba serve" not in text


def decisions(groups, rows=40, **columns):
    """Simulated: the nth group is flagged in n of its rows."""
    flagged = ["flag" if row <= n else "pass" for n in range(len(groups)) for row in range(rows)]
    return {"label": flagged, "race": np.repeat(groups, rows), **columns}


def test_an_impact_ratio_says_which_side_it_took_for_the_wanted_one():
    table, asked = decisions(list("abcdefgh")), {"group": "race", "require": {"impact": 0.8}}
    assert "If it is a harm, add --adverse flag." in flat(str(rba.audit(table, positive="flag", **asked)))
    text = str(rba.audit(table, positive="flag", adverse="flag", **asked))
    assert "--adverse" not in text and "is spared 'flag'" in text


def test_a_table_that_is_cut_keeps_the_groups_that_decide_the_verdict():
    groups = [f"g{n:02}" for n in range(39)]
    text = str(rba.audit(decisions(groups), group="race", favorable="pass", require={"impact": 0.8}))
    assert {"g00", "g38"} <= {row[0] for row in rows(text)} and "more rows" in text


def test_strata_are_shown_where_nothing_is_required():
    table = decisions(list("abcd"), rows=80, job=["cook", "pilot"] * 160)
    text = str(rba.audit(table, group="race", within="job", positive="pass"))
    assert "The impact ratio in each stratum" in text and {"cook", "pilot"} <= {row[0] for row in rows(text)}


@pytest.mark.parametrize("length", [1, 30, 900])
def test_no_first_screen_is_too_long_or_has_a_line_that_ends_in_a_space(length):
    table = decisions([letter * length for letter in "abcd"], rows=240, job=list("uvwxyz") * 160)
    table["true_label"] = table["label"][::-1]
    asked = {"impact": 0.999, "parity": 0.001, "odds": 0.001, "opportunity": 0.001, "fpr": 0.001}
    result = rba.audit(table, group="race", within="job", adverse="flag", require=asked).to_dict()
    result["notes"] = [f"file {n}: note {n}" for n in range(50)]
    console = Console(width=80, record=True, file=io.StringIO())
    console.print(terminal_report(result))
    lines = console.export_text().splitlines()
    assert len(lines) <= 38 and "--verbose" in lines[-1] and lines == [line.rstrip() for line in lines]


def test_a_match_that_leaves_the_rates_far_apart_says_so_first():
    result = loans().to_dict()
    assert "--require impact=0.8" in opening(result) and "Changed none of 200" in opening(result)
    assert "Impact ratio 0.2" in flat(shown(result))


def test_a_bound_that_sees_the_truth_is_folded_away():
    result = {
        **loans(require={"opportunity": 0.3}).to_dict(),
        "status": "feasible",
        "score_lost_bound": 0.1234,
    }
    assert "cost less than" not in flat(shown(result))
    assert "The bound, 0.123, lets a solver see each item's truth" in flat(shown(result, verbose=True))


def test_a_conflict_names_options_that_can_be_met():
    result = loans(require={"parity": 0.01}, margin=0.02)
    nearest = {each["name"]: each["nearest"] for each in result.conflicts}
    text = flat(str(result))
    assert text.startswith("Not met on these 200 items, by age")
    assert f"--require parity=0.01 can be met as --require parity={nearest['parity']:g}" in text
    assert f"--margin 0.02 can be met as --margin {nearest['shares']:g}" in text

    total = {"name": "total", "limit": {"yes": [10, 20]}, "nearest": {"yes": 35}}
    keep = {"name": "min_keep", "limit": 0.5, "nearest": 0.25}
    text = flat(shown({**result.to_dict(), "conflicts": [total, keep]}))
    assert "--total yes=10..20 can be met as --total yes=35" in text and "as --min-keep 0.25" in text
    both = [{"name": "odds", "limit": 0.1, "nearest": None}, {**total, "limit": "keep", "nearest": None}]
    text = flat(shown({**result.to_dict(), "conflicts": both}))
    assert "gave no answer: --require odds=0.1, --total keep." in text


def test_the_headline_says_what_a_pass_must_not_be_read_without():
    refused = {"certified": False, "verdict": "Too few items.", "requirements": []}
    regrouped = [{"code": "regrouped", "message": "Try --blind."}]
    text = opening({**summary("income"), "certificate": refused, "cautions": regrouped})
    for words in (
        "by changing the predicted group",
        "--blind",
        "not certified",
        "Too few items.",
        "held out",
    ):
        assert words in text


def test_new_items_lead_and_a_rule_that_is_unlikely_to_hold_is_not_called_met():
    result = with_rule(summary("income"), likely=True, probability_met=0.93)
    text = opening(result)
    assert text.startswith("Met on 5,000 new items held out, by sex") and "new items is about 93%" in text
    assert f"the impact ratio is {result['holdout']['after']['requirements'][0]['value']:.3f}" in text
    short = {"name": "impact", "label": "yes", "group": "Other", "among": "all", "stratum": None}
    short |= {"items": 40, "items_needed": 300, "total_items_needed": 37_500}
    missing = {**result["holdout"], "after": result["holdout"]["before"], "clear_miss": False}
    for holdout in (result["holdout"], missing, None):
        low = with_rule({**result, "holdout": holdout}, likely=False, probability_met=0.2, too_small=short)
        headline, _, rest = flat(shown(low)).partition("Found:")
        assert "cannot be relied on" in headline and not re.search(r"\bmet\b", headline, re.IGNORECASE)
        assert "'Other' is too small, with 40 items where about 300 are needed" in headline
        assert "about 20%" in rest and "Next: Fit on about 37,500 items" in rest
    missed = {**result["holdout"], "after": result["holdout"]["before"], "clear_miss": True}
    text = opening({**result, "holdout": missed})
    assert text.startswith("Not met on 5,000 new items") and "Sampling error cannot explain" in text
    text = flat(shown({**result, "holdout": {**missed, "clear_miss": False}}))
    assert (
        text.startswith("On 5,000 new items")
        and "within sampling error" in text
        and "rba apply rule.json" in text
    )


def test_deviation_leads_where_no_group_leads_in_the_reference():
    text = str(audit_counts({"accountant": [50, 50], "b": [50, 50], "c": [50, 50]}, {"accountant": [90, 0]}))
    assert text.index("\nDeviation ") < text.index("\nAmplification ")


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


def test_no_negative_zero():
    assert [figure(x, "+.3f") for x in (-1e-9, -0.002, None)] == ["+0.000", "-0.002", "-"]


def test_long_names_push_out_optional_columns_and_stay_whole():
    label = "Machine-operator-or-inspector-II"
    text = str(audit_counts({label: [50, 50]}, {label: [90, 10]}, ("White & Male", "x")))
    assert [label, "outside", "White & Male", "50.0%", "90.0%"] in rows(text)


def test_names_stay_text():
    label, groups = "[bold]=1+1[/bold]:smile:", ("\x1b[2J\u202ex", "[/x]")
    table = {label: [90, 10], "b": [10, 90]}
    for result in (audit_counts({label: [50, 50]}, table, groups), bias_of(table, groups, "[/t]", "[/a]")):
        assert label in str(result) and r"\x1b[2J\u202ex" in str(result) and "\x1b" not in str(result)


def test_an_audit_of_nothing_still_prints():
    assert str(audit_counts(TRAINING, {"yes": [0, 0]})).startswith("No label could be checked")


def test_a_wide_table_shows_what_each_value_leans_to():
    table = {f"l{i}": [100 if i == g % 6 else 10 for g in range(30)] for i in range(6)}
    text = str(bias_of(table, [f"v{g}" for g in range(30)]))
    assert ["v1", "biased", "l1", "150", "66.7%"] in [row[:5] for row in rows(text)]
    assert re.search(r"--verbose lists \d+ more values", text)


@pytest.mark.parametrize("kind", ["audit", "summary", "sweep"])
def test_stored_summaries_still_print(kind):
    stored = json.loads((FORMATS / f"{kind}-v1.json").read_text(encoding="utf-8"))
    audit = stored["runs"][0]["after"] if kind == "sweep" else stored.get("after", stored)
    for verbose in (False, True):
        assert f"{audit['violations']} of {audit['constrained']}" in shown(stored, verbose=verbose)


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
    assert "holds at 0.3 and misses at 0.2 and could not be checked at 0.1" in flat(shown(sweep))


@pytest.mark.slow
def test_the_demo_fits_a_screen(tmp_path):
    lines = run(f"calibrate --margin 0.05 --split dev --out {tmp_path}").stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines[:-1])) <= 80
    assert "is too rare" in flat("\n".join(lines[:3])) and lines == [line.rstrip() for line in lines]


@pytest.mark.slow
def test_printing_imports_no_plotting_library():
    code = "import sys, rba.examples; str(rba.audit(rba.examples.census())); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "rich" in loaded.split() and not {"matplotlib", "jinja2"} & set(loaded.split())


@pytest.mark.parametrize(
    "command",
    ["audit", "calibrate", "sweep", "check", "apply", "monitor", "compare", "bias", "balance", "mentions"],
)
def test_every_command_whose_report_can_fold_has_the_option_that_unfolds_it(command):
    assert "--verbose" in run(f"{command} --help").stdout
