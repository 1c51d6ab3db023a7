"""Ordinary scores that are hard for a solver or for its rule. All are simulated."""

import ctypes
import sys

import numpy as np
import pytest
import scipy.optimize

import rba
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.reference import Reference
from rba.inputs.corpus import Corpus, Held, Part
from rba.solve import problem
from rba.solve.programs import integer_program
from rba.solve.solver import solve
from rba.structures import Choice, MultiLabel
from rba.structures.items import Copies, Items
from scripts.tools.simulated import binary_like, classifier_like, hard_like, tree_like
from tests.rba.solve.test_shards import confirm, shards_of
from tests.rba.solve.test_solver import met, recounted

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def calibrated(structure, reference, **options):
    return rba.calibrate(Corpus("simulated", reference, [Held(Part(structure))]), **options)


def test_copies_are_alike_in_every_array():
    copies = Copies.among([np.array([[1.0, 2], [2, 1], [1, 2], [1, 2]]), np.array([0, 0, 0, 1], np.int8)])
    assert (copies.kind.tolist(), copies.first.tolist(), copies.count.tolist()) == (
        [0, 1, 0, 2],
        [0, 1, 3],
        [2, 1, 1],
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [tree_like, hard_like])
def test_tied_scores_are_solved_and_their_rule_holds(make, seed):
    result = calibrated(*make(20_000, 6, seed=seed))
    assert result.feasible and result.after.passed and not result.before.passed
    # The bound may split an item, and one costs up to 7.
    assert result.score_lost <= 1.01 * result.score_lost_bound + 7
    assert result.rule_after.passed and (result.rule.temperature > 0 or make is tree_like)


def test_shards_of_copies_give_the_answer_of_the_whole():
    structure, reference = tree_like(6000, 5)
    loaders = shards_of(structure, 3)
    confirm(solve(loaders, reference, Constraints()), loaders, structure, reference)


@pytest.mark.slow
def test_merging_loses_no_more_for_label_sets_or_with_weights(monkeypatch):
    tree, reference = tree_like(1500, 4)
    sets = MultiLabel(tree.scores + 1.3, labels=tree.labels, groups=tree.groups, group_codes=tree.group)
    weighted = Items(tree, 1.0 + np.arange(1500) % 2)

    def lost():
        solution = solve(weighted, reference, Constraints())
        scores = tree.decode().scores - solution.output(weighted).scores
        assert solution.feasible and solution.score_lost == pytest.approx(scores @ weighted.weight)
        return [met(sets, reference, margin=0.02).score_lost, solution.score_lost]

    merged = lost()
    monkeypatch.setattr(problem, "LEAST_MERGED", np.inf)
    assert merged == pytest.approx(lost(), rel=0.03)


def test_copies_that_tie_change_no_more_than_they_must():
    names = {"labels": ["a", "b"], "groups": ["m", "w"]}
    tied = Choice(np.zeros((2000, 2, 2)), **names)
    even = Reference.from_shares(*names.values(), [[0.5, 0.5]] * 2)
    decisions = recounted(tied, even, margin=0.1).output(tied).decisions
    changed = np.flatnonzero(decisions.label | decisions.group)
    # And not just the first rows or the last.
    assert len(changed) == 800 and 900 < changed.mean() < 1100


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("decimals", [2, 9])
def test_a_binary_task_is_optimal_and_its_rule_holds(decimals, seed):
    task = binary_like(5000, 3, seed)
    corpus = rba.load(task["p"].round(decimals), group=task["group"], positive=1)
    result = rba.calibrate(corpus, require={"parity": 0.01})
    assert (result.status, result.before.passed, result.rule_after.passed) == ("optimal", False, True)


def test_the_rule_of_many_classes_meets_parity():
    assert calibrated(*classifier_like(4000, 8), require={"parity": 0.01}).rule_after.passed


def test_the_rule_keeps_the_price_of_a_third_group():
    logit, group = np.tile(np.linspace(-2, 2, 50), 3), np.repeat([0, 1, 2], 50)
    names = {"labels": ["no", "yes"], "groups": ["a", "b", "c"]}
    scores = np.column_stack([0 * logit, logit - 1.5 * (group == 2)])
    even = Reference.from_counts(Counts(*names.values(), np.full((2, 3), 100)))
    result = calibrated(Choice(scores, group_codes=group, **names), even)
    assert not result.before.passed and result.rule_after.deviation < 0.02


@pytest.mark.slow
def test_a_rare_label_is_no_sink_in_the_answer_or_the_rule():
    rng, names = np.random.default_rng(0), {"labels": ["a", "b", "rare"], "groups": ["m", "w"]}
    group = (np.arange(600) % 5 > 2).astype(int)
    structure = Choice(rng.normal(size=(600, 3)) * [1, 1, 0] - [0, 0, 2.5], group_codes=group, **names)
    reference = Reference.from_counts(Counts(*names.values(), np.array([[500, 500], [500, 500], [9, 9]])))

    def rare(**options):
        result = calibrated(structure, reference, time_limit=5, **options)
        ruled = result.rule.apply(structure, allow_unmet=True).labels
        return result.feasible, *(
            np.sum((each == "rare")[group == 0]) for each in (result.predictions.labels, ruled)
        )

    assert rare(max_growth=np.inf)[1] > 50
    feasible, *counts = rare()
    assert not feasible and max(counts) <= 10


@pytest.mark.slow
def test_a_margin_of_zero_names_the_nearest_that_is_met():
    structure, reference = classifier_like(400, 2)
    (found,) = [
        each for each in calibrated(structure, reference, margin=0).conflicts if each["name"] == "shares"
    ]
    assert 0 < found["nearest"] < 0.05 and recounted(structure, reference, margin=found["nearest"]).feasible


@pytest.mark.skipif(sys.platform == "win32", reason="it calls the C library by its POSIX name")
def test_what_highs_prints_from_c_goes_nowhere(capfd, monkeypatch):
    milp, library = scipy.optimize.milp, ctypes.CDLL(None)
    monkeypatch.setattr(scipy.optimize, "milp", lambda *a, **k: library.puts(b"noise") and milp(*a, **k))
    found = integer_program(np.ones(1), np.ones((1, 1)), (1.5, 9), (0, 9), nodes=None, seconds=9)
    library.fflush(None)
    assert (found.x.round().tolist(), capfd.readouterr().out) == ([2], "")


def test_a_rare_label_that_the_prices_flood_meets_its_limits_and_is_not_capped():
    result = calibrated(*tree_like(20_000, 30, seed=4))
    # Capping it loses 560.
    assert result.feasible and result.score_lost_bound > 475 and result.score_lost < 505


@pytest.mark.slow
def test_a_margin_of_zero_does_not_pay_dearly_to_mend_a_few_labels():
    structure, reference = classifier_like(5000, 8)
    exact, near = (calibrated(structure, reference, margin=margin) for margin in (0, 0.003))
    assert not exact.feasible and near.feasible and exact.faults
    assert exact.score_lost < 1.3 * near.score_lost
    assert exact.changed == np.sum(
        exact.predictions.labels != np.take(structure.labels, structure.scores.argmax(1))
    )
    before, after = ([row["deviation"] for row in each.labels] for each in (exact.before, exact.after))
    assert np.all(np.array(after) <= np.array(before) + 1e-12)


@pytest.mark.parametrize(
    ("require", "places"),
    [({}, [50, 100, 150]), ({"parity": 0.5}, [50, 100, 150]), ({"parity": 0.15}, [22, 100, 178])],
)
def test_groups_share_tied_places_as_evenly_as_the_limits_allow(require, places):
    sizes = {"a": (100, 100, 0), "b": (100, 200, 100), "c": (100, 300, 200)}
    p = np.concatenate([np.repeat([0.9, 0.4, 0.1], each) for each in sizes.values()])
    group = np.repeat(list(sizes), [sum(each) for each in sizes.values()])
    result = rba.calibrate(
        rba.load(p, group=group, positive="yes"), require=require or None, total={"yes": 600}
    )
    got = [int(np.sum((result.predictions.labels == "yes") & (p == 0.4) & (group == each))) for each in sizes]
    assert result.status == "optimal" and got == places
