"""Problems on which single moves, or rows for each pair of groups, do not get there. Most are simulated."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import rba
from rba.constraints import rows
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.reference import Reference
from rba.examples import census, income
from rba.solve import binary
from rba.solve.solver import solve
from rba.structures import Choice
from rba.structures.items import Items
from tests.rba.solve.test_requirements_against_brute_force import judged
from tests.rba.tiny_requirements import case


def classified(sizes, classes=2, seed=0):
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    scores = rng.normal(size=(len(group), classes)) + 0.4 * rng.normal(size=(len(sizes), classes))[group]
    names = tuple(f"l{i}" for i in range(classes)), tuple(f"g{i}" for i in range(len(sizes)))
    structure = Choice(scores, labels=names[0], groups=names[1], group_codes=group)
    return structure, Reference.from_counts(Counts(*names, np.full((classes, len(sizes)), 100)))


def widest_gap(structure, solution):
    table = solution.output(structure).decisions.counts().table
    rates = [[Fraction(int(k), int(n)) for k, n in zip(row, table.sum(axis=0), strict=True)] for row in table]
    return max(max(row) - min(row) for row in rates)


@pytest.mark.parametrize("kind", ["binary", "classes"])
@pytest.mark.parametrize("family", ["parity", "impact"])
def test_free_centres_and_the_sweep_settle_tiny_problems(kind, family, monkeypatch):
    monkeypatch.setattr(rows, "MOST_PAIRED", 0)
    monkeypatch.setattr(binary, "SWEPT_FROM", 0)
    statuses = {judged(tiny := case(kind, family, seed), tiny.items) for seed in range(8)}
    assert "optimal" in statuses and "unsolved" not in statuses


@pytest.mark.parametrize("require", [{"parity": 0.03}, {"impact": 0.9}])
def test_the_sweep_finds_what_the_integer_program_finds(require, monkeypatch):
    structure, reference = classified([12, 25, *range(40, 200, 10)])
    constraints = Constraints(require=require, favorable="l1")
    swept = solve(structure, reference, constraints)
    monkeypatch.setattr(binary, "SWEPT_FROM", np.inf)
    programmed = solve(structure, reference, constraints)
    assert swept.status == programmed.status == "optimal"
    assert swept.score_lost == pytest.approx(programmed.score_lost, rel=1e-4)


def test_hundreds_of_groups_take_little_memory():
    structure, reference = classified([200] * 500)
    tracemalloc.start()
    solution = solve(structure, reference, Constraints(require={"parity": 0.05}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal" and peak < 2e8
    assert widest_gap(structure, solution) <= Fraction(5, 100)


def test_many_groups_and_classes_end_near_the_bound():
    structure, reference = classified([200] * 40, classes=3)
    solution = solve(structure, reference, Constraints(require={"parity": 0.05}, total="keep"))
    assert solution.feasible and widest_gap(structure, solution) <= Fraction(5, 100)
    assert solution.score_lost_bound <= solution.score_lost < 1.05 * solution.score_lost_bound


@pytest.mark.parametrize("classes", [2, 4])
def test_survey_weights_keep_their_totals_to_the_last_unit(classes):
    structure, reference = classified([600, 300, 100], classes)
    weight = np.random.default_rng(0).integers(20_000, 900_000, len(structure)).astype(float)
    solution = solve(Items(structure, weight), reference, Constraints(require={"parity": 0.02}, total="keep"))
    before, after = (each.decisions.label for each in (structure.decode(), solution.output(structure)))
    assert solution.feasible and np.array_equal(np.bincount(before, weight), np.bincount(after, weight))
    rates = [np.average(after == 1, weights=weight * (structure.group == g)) for g in range(3)]
    assert np.ptp(rates) <= 0.02 and solution.score_lost < 1.2 * solution.score_lost_bound


@pytest.mark.slow
def test_rare_occupations_meet_the_four_fifths_rule_over_five_races():
    result = rba.calibrate(census("dev", group="race"), require={"impact": 0.8}, aim="edge")
    assert result.feasible and result.after.requirements[0]["value"] >= 0.8


def test_one_impossible_label_does_not_excuse_the_others():
    structure, _ = classified([1000, 1000], classes=5)
    structure.scores[structure.group == 0, 0] = -np.inf
    counts = {label: {"g0": 100, "g1": 100} for label in structure.labels}
    result = rba.calibrate(structure, counts | {"l0": {"g0": 40, "g1": 60}}, margin=0.1)
    assert result.before.violations > 2 and result.status == "infeasible"
    assert [fault["label"] for fault in result.faults] == ["l0"] and result.after.violations == 1


def test_thresholds_skip_the_rates_that_a_guard_forbids():
    # The cheapest common rates take many a yes from the small group, and give fewer to the large one.
    rng, small = np.random.default_rng(0), np.arange(6000) >= 5000
    chance = 1 / (1 + np.exp(-rng.normal(np.where(small, 1.5, -2.5))))
    asked = {"group": small, "true_label": 1 * (rng.random(6000) < chance), "positive": 1, "aim": "edge"}
    free, kept = (rba.calibrate(chance, require={"opportunity": 0.02}, min_keep=k, **asked) for k in (0, 0.9))
    given = [np.sum(each.predictions.labels == "1") / np.sum(chance > 0.5) for each in (free, kept)]
    assert kept.feasible and given[0] < 0.8 < 0.9 <= given[1]
    assert {step["phase"] for step in kept.history} == {"start", "thresholds"}


@pytest.mark.slow
def test_an_error_rate_that_cannot_be_met_is_brought_to_the_nearest_limit():
    result = rba.calibrate(income("dev", group="race"), require={"opportunity": 0.005}, time_limit=120)
    nearest = next(each["nearest"] for each in result.conflicts if each["name"] == "opportunity")
    assert not result.feasible and result.after.requirements[0]["value"] <= nearest < 0.01
