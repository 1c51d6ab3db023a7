"""The checker under every family of requirements, against exhaustive search."""

import itertools
import json
import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from rba.check import check, program, search, spaces
from rba.check.instance import Instance
from rba.check.rules import Rules
from rba.cli import main
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.options import Constraints
from rba.constraints.scope import Scope, columns_for
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.structures import Choice
from rba.structures.base import Output
from rba.structures.items import Items, Usage
from tests.rba.tiny_requirements import FAMILIES, KINDS, case, serves

SEEDS = int(os.environ.get("RBA_TEST_SEEDS", 2))
NAMES = {"labels": ("no", "yes"), "groups": ("a", "b")}
BLANK = Reference.blank(NAMES["groups"])


def decisions_of(tiny, answer):
    structure = tiny.part.structure
    rows = [(row, group) for (_, own), group in zip(answer, tiny.group, strict=True) for row in own]
    on = np.array([[label in row for label in range(len(structure.labels))] for row, _ in rows])
    group = np.array([group if tiny.part.membership is None else -1 for _, group in rows])
    return Decisions.from_matrix(structure.labels, structure.groups, on, group)


def checked(tiny, answer):
    """None if no answer could be said to meet the requirements."""
    if Rules(Instance(tiny.items, tiny.reference, tiny.constraints)).unchecked:
        return None
    return check(tiny.items, tiny.reference, tiny.constraints, decisions_of(tiny, answer))


def agree(verdict, feasible, lost, optimum, *, hindsight):
    best = feasible and lost - optimum <= 1e-4 * lost
    assert verdict.feasible == feasible
    assert verdict.score_lost == pytest.approx(lost, abs=1e-12)
    assert verdict.optimal is (None if hindsight and feasible and not best else best)
    assert verdict.solvable is (False if optimum is None else None if hindsight and not feasible else True)
    assert (verdict.with_hindsight is not None) == (hindsight and optimum is not None and not best)
    if optimum is not None:
        assert verdict.score_lost_bound <= optimum + 1e-9
        assert (
            verdict.with_hindsight if verdict.best_known is None else verdict.best_known
        ) >= optimum - 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_claim_agrees_with_exhaustive_search(kind, monkeypatch):
    seen = Counter()
    for seed, family in enumerate([each for each in FAMILIES if serves(kind, each)] * SEEDS):
        monkeypatch.setattr(search, "FIRST_BUDGET", 1 if seed % 3 else 2000)
        monkeypatch.setattr(spaces, "VARIABLES_AT_ONCE", 2**20 if seed % 3 else 12)
        tiny, rng = case(kind, family, seed), np.random.default_rng(seed)
        drawn = [[item[rng.integers(len(item))] for item in tiny.outputs] for _ in range(30)]
        for answer in [tiny.before, *itertools.islice(filter(tiny.feasible, drawn), 1)]:
            if verdict := checked(tiny, answer):
                hindsight = tiny.items.measured is not None
                agree(verdict, tiny.feasible(answer), tiny.lost(answer), tiny.optimum, hindsight=hindsight)
                seen[verdict.feasible, verdict.optimal] += 1
    assert {(True, True), (True, False), (False, False)} <= set(seen)


def judged(tiny):
    """The solver's own recount of an answer."""
    items, groups = tiny.items, tiny.reference.groups
    columns, own = columns_for(tiny.constraints, len(groups)), items.structure.decode()
    sizes, before = items.sizes(own, columns), items.totals(own, columns)
    scope = Scope(tiny.reference, tiny.constraints, items.structure.labels, groups, sizes, before)
    required = ConstraintSet(scope, whole=False)

    def feasible(answer):
        output = Output(own.scores, decisions_of(tiny, answer))
        return not required.at_fault(items.totals(output, columns)).any()

    return feasible


@pytest.mark.slow
@pytest.mark.parametrize("units", [2**30, 2**5], ids=["fine", "coarse"])
def test_fractions_of_items_agree_with_the_solvers_recount(units, monkeypatch):
    """Coarse units round so much that the integer program lets broken answers through."""
    monkeypatch.setattr(program, "MOST_UNITS", units)
    proved = 0
    for seed, family in enumerate(FAMILIES * SEEDS):
        tiny, rng = case("binary", family, seed), np.random.default_rng(seed)
        weight = rng.integers(0, 16, 8) / 8 if seed % 3 else rng.random(8) * 2
        truth = None if family == "blind" else tiny.part.truth
        tiny = replace(tiny, part=replace(tiny.part, weights=weight, truth=truth), weight=weight.tolist())
        feasible = judged(tiny)
        found = list(
            itertools.islice(filter(feasible, sorted(itertools.product(*tiny.outputs), key=tiny.lost)), 2)
        )
        optimum = tiny.lost(found[0]) if found else None
        for answer in [tiny.before, *found]:
            if not (verdict := checked(tiny, answer)):
                continue
            proved += verdict.optimal is True
            if units > 100:
                hindsight = tiny.items.measured is not None
                agree(verdict, feasible(answer), tiny.lost(answer), optimum, hindsight=hindsight)
            elif found:
                assert verdict.solvable is not False and verdict.score_lost_bound <= optimum + 1e-9
                assert verdict.best_known is None or verdict.best_known >= optimum - 1e-9
            else:
                assert verdict.solvable is not True and verdict.with_hindsight is None
    assert proved


def hired(chosen):
    """Twenty of each group. The model hires ten of a and four of b, and the k-th next of b costs k."""
    gain = np.r_[np.full(10, 50.0), np.full(10, -50.0), np.full(4, 50.0), -np.arange(1.0, 17)]
    group = np.arange(40) // 20
    structure = Choice(np.column_stack([np.zeros(40), gain]), group_codes=group, **NAMES)
    label = np.r_[np.arange(20) < 10, np.arange(20) < chosen].astype(int)
    return structure, Decisions(*NAMES.values(), label, group)


@pytest.mark.parametrize(
    ("options", "least", "fault"),
    [
        ({"require": {"parity": 0.1}}, 8, "35.00% of b gets it, and 50.00% of a, which breaks parity=0.1"),
        ({"require": {"impact": 0.9}}, 9, "40.00% of b gets it, and 50.00% of a, which breaks impact=0.9"),
        ({"require": {"impact": 0.8}, "adverse": "yes"}, 8, "50.00% of a is spared it, and 65.00% of b"),
        (
            {"require": {"parity": 1}, "total": {"yes": (17, 20)}},
            7,
            "16 times, but --total asks for 17 to 20",
        ),
    ],
)
def test_the_edge_is_inside_and_one_item_fewer_is_named(options, least, fault):
    constraints = Constraints(positive="yes", min_group=20, **options)
    structure, answer = hired(least)
    verdict = check(structure, BLANK, constraints, answer)
    assert verdict.optimal and verdict.score_lost == sum(range(least - 3))
    [found] = check(structure, BLANK, constraints, hired(least - 1)[1], time_limit=0).faults
    assert found["label"] == "yes" and fault in found["reason"]


def test_an_unchecked_label_may_not_grow_past_its_cap():
    structure, answer = hired(15)
    reference = Reference.from_shares(["no"], NAMES["groups"], [[0.5, 0.5]])

    def faults(growth):
        return check(
            structure, reference, Constraints(margin=1, max_growth=growth), answer, time_limit=0
        ).faults

    reason = "unchecked, and predicted for b 15 times, but --max-growth allows 14"
    assert (faults(2), faults(3.75)) == ([{"label": "yes", "reason": reason}], [])


def test_an_answer_that_looks_at_the_truth_beats_nothing():
    structure, answer = hired(20)
    members = Usage.members(2, structure.group)
    true = np.eye(2)[(np.isin(np.arange(40), [0, 20, 39])).astype(int)]
    items = Items(structure, believed=Usage(members, np.full((40, 2), 0.5)), measured=Usage(members, true))
    constraints = Constraints(require={"opportunity": 0}, positive="yes", min_group=1, min_keep=0)
    verdict = check(items, BLANK, constraints, answer)
    assert (verdict.feasible, verdict.optimal, verdict.with_hindsight) == (True, None, 16)
    assert verdict.best_known == verdict.score_lost == 136 and "neither beaten nor proved" in verdict.proved
    verdict = check(items, BLANK, constraints, hired(4)[1])
    assert verdict.solvable is None and "whether a fair one does is not proved" in verdict.proved


def test_refusals():
    structure, answer = hired(8)
    with pytest.raises(InputError, match="odds needs the true labels"):
        check(structure, BLANK, Constraints(require={"odds": 0.1}), answer)
    with pytest.raises(InputError, match="floor is measured against the training data"):
        check(structure, BLANK, Constraints(require={"floor": 0.8}), answer)
    with pytest.raises(InputError, match="lower --min-group"):
        check(structure, BLANK, Constraints(require={"parity": 0.1}), answer)
    with pytest.raises(InputError, match="here the model predicts it"):
        check(Choice(np.zeros((40, 2, 2)), **NAMES), BLANK, Constraints(require={"parity": 0.1}), answer)


@pytest.mark.slow
@pytest.mark.parametrize("blind", [False, True])
def test_the_command_checks_what_calibrate_wrote_in_expected_right_answers(tmp_path, blind):
    rng = np.random.default_rng(0)
    chance, group, weight = rng.random(80) ** np.tile([1, 3], 40), np.tile([0, 1], 40), rng.integers(1, 4, 80)
    cells = [f"{0.9 - 0.8 * g:.1f},{0.1 + 0.8 * g:.1f}" if blind else "ab"[g] for g in group]
    rows = (f"{p},{w},{cell}" for p, w, cell in zip(chance, weight, cells, strict=True))
    (tmp_path / "s.csv").write_text("\n".join([f"yes,w,{'group_a,group_b' if blind else 'group'}", *rows]))
    options = f"--scores {tmp_path}/s.csv --positive yes --weight w --require parity=0.05 --json".split()
    options += ["--blind"] * blind

    def run(*words):
        return json.loads(CliRunner().invoke(main, [*words, *options]).stdout)

    summary = run("calibrate", "--check", "--out", str(tmp_path / "out"))
    verdict = run("check", "--predictions", str(tmp_path / "out/predictions.csv"))
    label = np.genfromtxt(tmp_path / "out/predictions.csv", delimiter=",", names=True, dtype=None)["label"]
    changed = (np.char.strip(label, '"') == "yes") != (chance > 0.5)
    lost = (weight * abs(2 * chance - 1))[changed].sum()
    assert lost > 0 and verdict["feasible"] and summary["check"]["feasible"]
    assert [verdict["score_lost"], summary["check"]["score_lost"]] == pytest.approx([lost, lost], rel=1e-5)
