"""The default rule, judged in simulated populations that are known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import rba
from tests.rba.calibration.loans import command


def people(count, seed=0, mix=(0.6, 0.4), shift=(0, -1)):
    rng = np.random.default_rng(seed)
    code = rng.choice(len(mix), count, p=mix)
    p = expit(1.5 * rng.normal(size=count) + np.array(shift)[code])
    true = np.where(rng.random(count) < p, "yes", "no")
    return pd.DataFrame({"group": np.array(list("abcdefghijklmnopqrst"))[code], "yes": p, "true_label": true})


def fitted(table, require, **options):
    return rba.calibrate(table, positive="yes", favorable="yes", require=require, **options)


def true_rates(rule, shift=(0, -1), among="all"):
    """In the population, by quadrature over its scores."""
    p = expit(1.5 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000) + np.array(shift)[:, None])
    weight = {"all": 1 + 0 * p, "true": p, "false": 1 - p}[among]
    yes = p > np.array(list(rule.cutoffs.values()))[:, None]
    return (yes * weight).sum(axis=1) / weight.sum(axis=1)


@pytest.mark.parametrize(
    ("name", "limit", "among"),
    [("parity", 0.1, "all"), ("impact", 0.7, "all"), ("opportunity", 0.12, "true"), ("fpr", 0.1, "false")],
)
def test_every_family_aims_inside_with_plain_cutoffs(name, limit, among):
    table = people(4000)
    inside, edge = (fitted(table, {name: limit}, aim=aim) for aim in ("inside", "edge"))
    low, high = np.sort(true_rates(inside.rule, among=among))
    assert low / high > limit if name == "impact" else high - low < limit
    assert inside.probability_met > 0.95 > 0.8 > edge.probability_met and not inside.rule.temperature
    assert np.array_equal(inside.predictions.labels, edge.predictions.labels)
    assert np.array_equal(edge.rule.apply(table).labels, edge.predictions.labels)


@pytest.mark.parametrize("count", [3000, 100_000])
def test_each_group_is_aimed_inside_by_its_own_error(count):
    table = people(count)
    result = fitted(table, {"parity": 0.1})
    yes = pd.Series(result.rule.apply(table).labels == "yes").groupby(table.group)
    errors = np.sqrt(yes.mean() * (1 - yes.mean()) / yes.size())
    assert (0.1 - np.ptp(yes.mean())) / errors.sum() == pytest.approx(1.645, abs=0.15)
    chance = stats.norm.cdf((0.1 - np.ptp(yes.mean())) / np.hypot(*errors))
    assert result.probability_met == pytest.approx(chance, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "among", "count"), [("parity", "all", 600), ("opportunity", "true", 2000)])
def test_the_estimate_is_the_frequency_with_which_the_rule_holds(name, among, count):
    rules = [fitted(people(count, seed), {name: 0.05}).rule for seed in range(40)]
    held = np.mean([np.ptp(true_rates(rule, among=among)) <= 0.05 for rule in rules])
    assert 0.6 < held < 0.98 and np.mean([rule.probability_met for rule in rules]) == pytest.approx(
        held, abs=0.15
    )


def test_a_rule_that_keeps_the_total_exactly_still_aims_inside():
    result = fitted(people(4000), {"parity": 0.1}, total="keep")
    assert result.rule_after.passed and result.probability_met > 0.95


def test_a_model_that_is_far_inside_is_left_alone():
    result = fitted(people(3000, shift=(0, 0)), {"parity": 0.2})
    assert not result.rule.offsets.any() and result.rule_changed == 0 and result.probability_met > 0.99


def test_the_noise_of_small_fair_groups_is_not_chased():
    fair = {"mix": [0.05] * 20, "shift": [-0.5] * 20}
    inside, edge = (fitted(people(1000, **fair), {"parity": 0.05}, aim=aim) for aim in ("inside", "edge"))
    gaps = [np.ptp(true_rates(each.rule, fair["shift"])) for each in (inside, edge)]
    assert gaps[0] < gaps[1] / 2 and inside.rule_changed < edge.rule_changed / 2


def test_a_small_group_that_is_clearly_behind_is_still_lifted():
    skewed = {"mix": (0.95, 0.05), "shift": (0.5, -2)}
    rule = fitted(people(1200, **skewed), {"parity": 0.05}).rule
    assert np.ptp(true_rates(rule, skewed["shift"])) < 0.15


def test_the_group_that_is_too_small_is_named_with_a_size_that_does():
    three = {"mix": (0.6, 0.35, 0.05), "shift": (0, -1, -1)}
    table = people(2000, **three)
    result = fitted(table, {"parity": 0.05})
    lack = result.to_dict()["rule"]["too_small"]
    assert (result.likely, result.passed) == (False, True)
    assert (lack["group"], lack["items"]) == ("c", (table.group == "c").sum())
    assert f"'c' is too small, with {lack['items']} items" in result.outlook
    assert "is too small" in " ".join(str(result).split())
    enough = fitted(people(lack["total_items_needed"], **three), {"parity": 0.05})
    assert 0.85 < enough.probability_met < 0.97 and enough.to_dict()["rule"]["too_small"] is None


def test_for_an_error_rate_the_items_that_count_are_those_with_the_true_label():
    table = people(1000, mix=(0.9, 0.1))
    lack = fitted(table, {"opportunity": 0.05}).too_small
    assert (lack.group, lack.among) == ("b", "true")
    assert lack.items == ((table.group == "b") & (table.true_label == "yes")).sum() < lack.items_needed


def test_a_limit_without_room_needs_no_number_of_items():
    result = fitted(people(400), {"parity": 0})
    assert result.probability_met < 0.01 and "No number of items" in result.outlook


def test_uneven_weights_are_less_evidence_and_counts_are_more():
    table = people(1500)
    uneven = np.random.default_rng(0).lognormal(size=len(table))
    plain, even, weighted, counted = (
        fitted(table.assign(n=values), {"parity": 0.04}, **column).probability_met
        for values, column in [
            (0, {"ignore": "n"}),
            (50, {"weight": "n"}),
            (uneven, {"weight": "n"}),
            (50, {"count": "n"}),
        ]
    )
    assert weighted < plain - 0.1 and even == pytest.approx(plain, abs=0.03) and counted > 0.95


def test_one_error_is_not_counted_twice():
    """The rates of no mirror those of yes, and a loose ratio adds nothing to a tight gap."""
    table = people(600)
    both = rba.calibrate(table.assign(no=1 - table.yes), require={"parity": 0.05})
    alone, two = (fitted(table, {"parity": 0.05} | more) for more in ({}, {"impact": 0.88}))
    assert [both.probability_met, two.probability_met] == pytest.approx([alone.probability_met] * 2, abs=0.04)


def test_hard_decisions_are_aimed_by_lot():
    table, new = people(3000), people(40_000, seed=1)
    rule = fitted(table.assign(yes=table.yes.round()), {"parity": 0.1}).rule
    yes = pd.Series(rule.apply(new.assign(yes=new.yes.round())).labels == "yes")
    assert rule.temperature and 0.02 < np.ptp(yes.groupby(new.group).mean()) < 0.1


def test_shares_that_may_not_rise_are_aimed_below_the_reference():
    table = people(6000)
    reference = (table.true_label, table.group)
    result = rba.calibrate(table, reference, positive="yes", labels=["yes"], no_amplification=True)
    assert result.probability_met > 0.9


def test_the_rule_of_an_unmet_solve_follows_the_nearest_answer_and_is_refused():
    table = people(1500, shift=(0.8, -1))
    table.loc[(table.group == "a") & (table.yes > 0.45), "yes"] = 1
    table.loc[(table.group == "b") & (table.yes < 0.3), "yes"] = 0
    result = fitted(table, {"opportunity": 0.02})
    rule = rba.Rule.from_json(result.rule.to_json())
    assert result.status == "infeasible" and result.changed > 100
    assert np.array_equal(rule.apply(table, allow_unmet=True).labels, result.predictions.labels)
    with pytest.raises(rba.InputError, match="allow_unmet"):
        rule.apply(table)


@pytest.fixture
def calibrate(tmp_path):
    def run(fit, *more, held_out=None):
        fit.to_csv(tmp_path / "dev.csv", index=False)
        if held_out is not None:
            held_out.to_csv(tmp_path / "new.csv", index=False)
            more += ("--holdout", tmp_path / "new.csv")
        asked = ("--scores", tmp_path / "dev.csv", "--positive", "yes", "--require", "parity=0.05")
        done = command("calibrate", *asked, "--json", *more)
        return done.exit_code, json.loads(done.stdout)

    return run


def test_a_low_probability_is_a_gate_only_on_request(calibrate):
    assert calibrate(people(300))[0] == 0
    status, summary = calibrate(people(300), "--min-probability", 0.9)
    assert (status, summary["status"], summary["rule"]["likely"]) == (3, "optimal", False)
    assert calibrate(people(5000), "--min-probability", 0.9)[0] == 0
    assert calibrate(people(5000), "--min-probability", 0.9, "--aim", "edge")[0] == 3


@pytest.mark.parametrize("certified", [{}, {"confidence": 0.8}])
def test_a_failed_gate_is_told_even_of_a_certified_rule(certified):
    result = fitted(people(4000), {"parity": 0.05}, min_probability=0.9999, **certified)
    told = " ".join(str(result).split())
    assert not result.passed and result.certified is not False
    assert told.startswith("Fixed on these 4,000 items") and "below --min-probability 0.9999" in told


def test_a_holdout_without_true_labels_is_named_as_the_one_that_lacks_them():
    with pytest.raises(rba.InputError, match=r"the held-out items \(.*\) have none"):
        fitted(people(400), {"opportunity": 0.1}, holdout=people(400, 1).drop(columns="true_label"))


def test_only_a_clear_miss_on_the_holdout_exits_3_and_its_rule_is_still_served(calibrate, tmp_path):
    status, summary = calibrate(people(3000), held_out=people(200, 1, shift=(0, -1.4)))
    assert (status, summary["holdout"]["after"]["passed"], summary["holdout"]["clear_miss"]) == (
        0,
        False,
        False,
    )
    drifted = people(3000, 1, shift=(0, -2))
    status, summary = calibrate(people(3000), "--out", tmp_path / "out", held_out=drifted)
    assert (status, summary["holdout"]["clear_miss"], summary["cautions"][0]["code"]) == (
        3,
        True,
        "holdout_miss",
    )
    assert len(rba.Rule.load(tmp_path / "out" / "rule.json").apply(drifted)) == 3000
    assert str(tmp_path) not in (tmp_path / "out" / "summary.json").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"aim": "centre"}, "inside or edge, not 'centre'"),
        ({"min_probability": 90}, "such as 0.9, not 90"),
        ({"aim": "edge", "confidence": 0.9}, "leave out --aim edge"),
        ({"aim": "inside", "mode": "distribution"}, "--aim inside is for decisions"),
        ({"min_probability": 0.9, "total": {"yes": 50}, "require": None}, "not --total"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(rba.InputError, match=cause):
        fitted(people(200), **{"require": {"parity": 0.1}} | options)


def test_a_sweep_takes_a_list_for_any_one_requirement():
    asked = {"positive": "yes", "favorable": "yes"}
    found = rba.sweep(people(2000), require={"parity": 0.3, "impact": [0.97, 0.6]}, **asked)
    loose, strict = found.runs
    assert (found.swept, loose["limit"], strict["limit"]) == ("impact", 0.6, 0.97)
    assert strict["after"]["value"] >= 0.97 and strict["probability_met"] < 0.7 < loose["probability_met"]
    with pytest.raises(rba.InputError, match="varies one limit"):
        rba.sweep(people(200), require={"parity": [0.1, 0.2], "impact": [0.8, 0.9]}, **asked)
