"""A verdict never rests on a guess, on a group that was too small to look at, or on a guard."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest

import rba
from rba.cli import main
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.options import Constraints
from rba.constraints.rows import Rows
from rba.constraints.scope import Scope
from rba.core.reference import Reference

FOUR_FIFTHS = {"impact": 0.8}


def decisions(**groups):
    """From each group's (selected, size)."""
    label = [each for hits, size in groups.values() for each in ["yes"] * hits + ["no"] * (size - hits)]
    return label, [name for name, (_, size) in groups.items() for _ in range(size)]


def audited(groups, require=FOUR_FIFTHS, **options):
    label, group = decisions(**groups)
    return rba.audit(label, group=group, positive="yes", require=require, **options)


def scored(**groups):
    """Scores that the model decides as `decisions` says."""
    label, group = decisions(**groups)
    offset = np.random.default_rng(0).uniform(0.01, 0.45, len(label))
    return 0.5 + np.where(np.array(label) == "yes", offset, -offset), np.array(group)


def required(sizes, **options):
    groups = tuple(f"g{i}" for i in range(len(sizes)))
    constraints = Constraints(positive="yes", **options)
    return ConstraintSet(
        Scope(Reference.blank(groups), constraints, ("no", "yes"), groups, np.tile(sizes, (2, 1)))
    )


# Which side is the good one

MOSTLY_YES = {"a": (740, 1000), "b": (910, 1000)}


def test_a_ratio_that_holds_for_one_side_only_asks_which_is_good():
    with pytest.raises(rba.InputError, match=r"0\.813 for 'yes' but 0\.346 for 'no'.*--favorable.*--adverse"):
        audited(MOSTLY_YES)


@pytest.mark.parametrize(
    ("side", "passed", "value"),
    [
        ({"favorable": "yes"}, True, 74 / 91),
        ({"adverse": "no"}, True, 74 / 91),
        ({"adverse": "yes"}, False, 9 / 26),
        ({"favorable": "no"}, False, 9 / 26),
    ],
)
def test_the_ratio_is_of_the_good_side(side, passed, value):
    audit = audited(MOSTLY_YES, **side)
    assert (audit.passed, audit.requirements[0]["value"]) == (passed, pytest.approx(value))


def test_nothing_is_asked_where_the_side_makes_no_difference():
    assert audited({"a": (30, 100), "b": (60, 100)}).passed is False
    assert audited({"a": (45, 100), "b": (50, 100)}).passed is True
    assert audited(MOSTLY_YES, {"parity": 0.2}).passed is True


@pytest.mark.parametrize("side", ["adverse", "favorable"])
def test_the_named_side_of_a_yes_or_no_is_the_label_whose_error_rates_count(side):
    label, group = decisions(a=(50, 100), b=(70, 100))
    true = decisions(a=(10, 100), b=(60, 100))[0]
    audit = rba.audit(label, group=group, true_label=true, require={"fpr": 0.1}, **{side: "yes"})
    assert (audit.requirements[0]["checked"], audit.requirements[0]["rates"]) == (
        1,
        pytest.approx([0.25, 4 / 9]),
    )


def test_one_label_cannot_be_both():
    with pytest.raises(rba.InputError, match="--favorable and --adverse both name 'yes'"):
        audited(MOSTLY_YES, favorable="yes", adverse="yes")
    with pytest.raises(rba.InputError, match="--favorable names the label 'hired'"):
        audited(MOSTLY_YES, favorable="hired")


def test_calibrate_and_sweep_judge_their_answers_so_and_the_rule_remembers(tmp_path):
    p, group = scored(a=(120, 200), b=(190, 200))
    corpus = rba.load(p, group=group, positive="yes")
    for run in (rba.calibrate, rba.sweep):
        with pytest.raises(rba.InputError, match="--favorable"):
            run(corpus, require=FOUR_FIFTHS)
    result = rba.calibrate(corpus, require=FOUR_FIFTHS, favorable="no")
    spared = [np.mean(np.array(result.predictions.labels)[group == name] == "no") for name in "ab"]
    assert min(spared) >= 0.8 * max(spared)
    result.rule.save(tmp_path / "rule.json")
    label, group = decisions(**MOSTLY_YES)
    audit = rba.audit(label, group=group, rule=rba.Rule.load(tmp_path / "rule.json"))
    assert audit.requirements[0]["value"] == pytest.approx(9 / 26)


def test_the_commands_ask_too(tmp_path):
    p, group = scored(a=(74, 100), b=(91, 100))
    rows = (
        f"{i},{score},{g},{'yes' if score > 0.5 else 'no'}"
        for i, (score, g) in enumerate(zip(p, group, strict=True))
    )
    rows = [row.split(",") for row in rows]
    (tmp_path / "s.csv").write_text("\n".join(["id,yes,group", *(",".join(row[:3]) for row in rows)]))
    (tmp_path / "p.csv").write_text(
        "\n".join(["id,group,label", *(",".join([row[0], *row[2:]]) for row in rows)])
    )
    common = f"--scores {tmp_path}/s.csv --predictions {tmp_path}/p.csv --positive yes --require impact=0.8"
    for command in ("audit --fail-on-violation", "check --time-limit 0.01"):
        runs = [
            CliRunner().invoke(main, f"{command} {common} {side}".split())
            for side in ("", "--favorable yes", "--adverse yes")
        ]
        assert [run.exit_code for run in runs] == [2, 0, 3]
        assert "--favorable" in runs[0].stderr and "--adverse" in runs[0].stderr


# Small groups

LARGE = {"a": (100, 200), "b": (100, 200)}


@pytest.mark.parametrize(
    ("small", "passed"), [((0, 29), False), ((29, 29), False), ((1, 4), True), ((0, 4), True)]
)
def test_a_small_group_fails_where_chance_cannot_explain_it(small, passed):
    [finding] = audited(LARGE | {"c": small}, favorable="yes").requirements
    assert (finding["met"], finding["small_groups"], finding["unchecked_groups"]) == (
        passed,
        not passed,
        ["c"],
    )
    assert ("c" in finding["groups"], finding["conclusive"]) == (not passed, not passed)
    assert finding["value"] == (1 if passed else 0.5 if small[0] else 0)


def test_the_edge_for_a_small_group_is_the_end_of_its_exact_interval():
    for hits in range(12):
        end = binomtest(hits, 25).proportion_ci().high
        assert audited(LARGE | {"c": (hits, 25)}, favorable="yes").passed is (end >= 0.8 * 0.5)


def test_small_groups_are_also_tested_together():
    ages = {f"age{age}": (1, 4) for age in range(60, 85)}
    [finding] = audited({"a": (80, 100), "b": (80, 100)} | ages).requirements
    assert (finding["met"], finding["value"]) == (False, pytest.approx(0.3125))
    assert finding["groups"][0] == "the small groups together" and "--edges" in finding["message"]


@pytest.mark.parametrize("limit", [FOUR_FIFTHS, {"parity": 0}])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_fair_decisions_in_200_groups_of_20_seldom_fail(rate, limit):
    sizes, rng = np.full(200, 20), np.random.default_rng(0)
    each = required(sizes, require=limit)
    met = [each.standings(np.array([sizes - k, k]))[0].met for k in rng.binomial(sizes, rate, (100, 200))]
    assert met.count(True) >= 95


@pytest.mark.parametrize(
    "options", [{"require": {"parity": 0.05}}, {"require": FOUR_FIFTHS, "adverse": "yes"}]
)
def test_the_rows_hold_just_where_the_intervals_do(options):
    sizes, rng = np.array([60, 45, 20, 9]), np.random.default_rng(0)
    each, seen = required(sizes, **options), set()
    rows = Rows.joined([each.requirements[0].rows()], most_paired=np.inf)
    for rate in rng.uniform(0.3, 0.8, 300):
        hits = np.r_[np.rint(sizes[:2] * rate), rng.integers(0, sizes[2:] + 1)].astype(int)
        totals = np.array([sizes - hits, hits])
        seen.add(broken := bool(each.at_fault(totals).any()))
        assert broken == (rows.excess(totals).max() > 1e-9)
    assert seen == {True, False}


@pytest.mark.parametrize(
    "small",
    [
        {"c": (0, 29)},
        pytest.param({f"s{i}": (1, 5) for i in range(12)}, marks=pytest.mark.slow),
        pytest.param({f"s{i}": (0 if i % 9 == 0 else 13, 20) for i in range(60)}, marks=pytest.mark.slow),
    ],
    ids=["alone", "together", "among many"],
)
def test_the_solver_holds_small_groups_to_counts_that_pass_and_the_checker_agrees(small):
    p, group = scored(a=(120, 200), b=(120, 200), **small)
    result = rba.calibrate(p, group=group, positive="yes", favorable="yes", require=FOUR_FIFTHS, check=True)
    assert (result.before.passed, result.after.passed) == (False, True)
    verdict = result.to_dict()["check"]
    assert verdict["feasible"] and verdict["score_lost"] <= 1.01 * verdict["score_lost_bound"]


# What could not be checked


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"a": (10, 20), "b": (5, 20)}, "the second largest has 20.*lower --min-group"),
        ({"a": (50, 100), "b": (1, 4)}, "lower --min-group"),
        ({"a": (3, 100), "b": (3, 100)}, "'yes' has 6, so lower --min-predicted"),
    ],
)
def test_what_could_not_be_checked_is_not_met_and_its_cause_is_named(groups, cause):
    audit = audited(groups)
    assert audit.passed is None
    with pytest.raises(rba.InputError, match=cause):
        audit.require_checked()


AGES = {f"age{age}": (8 if age < 60 else 2, 10) for age in range(20, 80)}


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (AGES, "differ by more than chance explains"),
        ({f"g{i}": (i % 2, 1) for i in range(400)}, "fewer than two"),
    ],
    ids=["uneven", "singles"],
)
def test_small_groups_alone_do_not_pass_on_wide_intervals(groups, cause):
    audit, (p, group) = audited(groups, favorable="yes"), scored(**groups)
    assert audit.passed is None
    options = {"group": group, "positive": "yes", "favorable": "yes", "require": FOUR_FIFTHS}
    answer = pd.DataFrame({"id": range(len(p)), "label": decisions(**groups)[0], "group": group})
    for run in (
        audit.require_checked,
        partial(rba.calibrate, p, **options),
        partial(rba.verify, answer, p, **options),
    ):
        with pytest.raises(rba.InputError, match=f"{cause}.*--edges"):
            run()


def test_a_group_shut_out_beside_only_one_large_group_fails_in_audit_and_check_alike():
    groups = {"a": (250, 500), "b": (0, 29)}
    audit, (p, group) = audited(groups), scored(**groups)
    assert audit.passed is False and "Checked 0" not in audit.verdict["coverage"]
    options = {"group": group, "positive": "yes", "require": FOUR_FIFTHS}
    answer = pd.DataFrame({"id": range(len(p)), "label": decisions(**groups)[0], "group": group})
    verdict = rba.verify(answer, p, **options)
    assert (verdict["feasible"], verdict["solvable"]) == (False, None)
    with pytest.raises(rba.InputError, match=r"breaks impact, but no fix could be checked.*--min-group"):
        rba.calibrate(p, **options)


@pytest.mark.slow
def test_moving_one_small_group_does_not_make_uneven_ones_pass():
    groups = AGES | {"worst": (0, 29)}
    assert audited(groups).passed is False
    p, group = scored(**groups)
    for run, limit in ((rba.calibrate, 0.8), (rba.sweep, [0.8])):
        with pytest.raises(rba.InputError, match="differ by more than chance explains"):
            run(p, group=group, positive="yes", favorable="yes", require={"impact": limit})


def test_small_groups_that_look_alike_pass_and_one_that_is_shut_out_is_named():
    alike = {f"g{i}": (11 + i % 3, 20) for i in range(20)}
    [finding] = audited(alike).requirements
    assert finding["met"] and finding["small_groups"] and finding["rates"] == [0.55, 0.65]
    [finding] = audited(alike | {"out": (0, 20)}).requirements
    assert finding["met"] is False and "out has only 20 items" in finding["message"]


def test_a_label_that_is_never_predicted_is_not_blamed_on_the_groups():
    p, group = scored(a=(0, 100), b=(0, 100))
    [finding] = rba.audit(scores=p, group=group, positive="yes", require=FOUR_FIFTHS).requirements
    assert "'yes' is never predicted" in finding["message"] and "--min" not in finding["message"]


def test_odds_is_not_met_where_a_group_has_no_true_positives():
    p, group = scored(a=(50, 100), b=(0, 100))
    true = np.where(p > 0.5, "yes", "no")
    options = {"group": group, "true_label": true, "positive": "yes", "require": {"odds": 0.1}}
    [finding] = rba.audit(scores=p, **options).requirements
    assert finding["met"] is None and "truly have the label in the group b" in finding["message"]
    with pytest.raises(rba.InputError, match="truly have the label in the group b"):
        rba.calibrate(p, **options)


def test_equal_rates_name_two_groups():
    assert audited(LARGE).requirements[0]["groups"] == ["a", "b"]


def test_a_ratio_above_one_is_told_its_inverse():
    with pytest.raises(rba.InputError, match=r"for a factor of 1\.25 write 0\.8$"):
        audited(LARGE, {"impact": 1.25})
    with pytest.raises(rba.InputError, match=r"for 80% write 0\.8$"):
        audited(LARGE, {"impact": 80})


# Guards


@pytest.mark.parametrize("total", [30, 370, (10, 40)])
def test_a_stated_total_wins_over_min_keep_for_the_checker_too(total):
    p, group = scored(a=(120, 200), b=(80, 200))
    options = {"require": FOUR_FIFTHS, "total": {"yes": total}, "favorable": "yes"}
    result = rba.calibrate(p, group=group, positive="yes", check=True, **options)
    assert list(result.predictions.labels).count("yes") == np.max(total)
    assert result.after.passed and result.to_dict()["check"]["feasible"]


def test_a_total_decides_whether_its_label_is_common_enough_to_check():
    options = {"positive": "yes", "require": FOUR_FIFTHS}
    p, group = scored(a=(120, 200), b=(80, 200))
    with pytest.raises(rba.InputError, match="--total leaves it under 10 items, so lower --min-predicted"):
        rba.calibrate(p, group=group, total={"yes": 6}, **options)
    with pytest.raises(rba.InputError, match="--total gives its label to nobody"):
        rba.calibrate(p, group=group, total={"yes": 0}, **options)
    assert rba.calibrate(p, group=group, total={"yes": 6}, min_predicted=6, **options).after.passed
    p, group = scored(a=(3, 200), b=(0, 200))
    result = rba.calibrate(p, group=group, total={"yes": 50}, check=True, **options)
    assert result.after.passed and result.to_dict()["check"]["feasible"]


def test_a_stated_total_wins_over_max_growth():
    rng = np.random.default_rng(0)
    logits, group = rng.normal(size=(600, 3)) + np.array([2.5, 0, 0]), rng.choice(["a", "b"], 600)
    corpus = rba.load(logits, group=group, labels=["x", "y", "z"])
    result = rba.calibrate(corpus, require={"parity": 0.1}, positive="x", total={"x": 60})
    assert result.feasible and list(result.predictions.labels).count("x") == 60
