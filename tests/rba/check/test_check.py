"""What the checker accepts, rejects and refuses."""

import ast
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

import rba.check
from rba.check import bound, check
from rba.check.demands import round_down
from rba.check.instance import Instance
from rba.check.rules import Rules
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.examples import census
from rba.inputs.splits import read_corpus
from rba.structures import Candidates, Choice, Decoded, Decoder
from rba.structures.base import Output
from scripts.tools.whole_program import whole_program
from tests.rba.tiny import KINDS, tally, tiny

LABELS, GROUPS = ("cook", "drive"), ("man", "woman")
REFERENCE = Reference.from_counts(Counts(LABELS, GROUPS, [[30, 70], [0, 0]]))


def cooks(women, **more):
    """Twenty items that are best as cooking women. Making the k-th a man costs k + 1, and a driver 100."""
    scores = np.full((20, 2, 2), -100.0)
    scores[:, 0] = np.column_stack([-1.0 - np.arange(20), np.zeros(20)])
    answer = Decisions(LABELS, GROUPS, np.zeros(20, int), (np.arange(20) >= 20 - women).astype(int))
    return Choice(scores, labels=LABELS, groups=GROUPS), replace(answer, **more)


def lower_bound(parts, reference, constraints):
    problem = Instance(parts, reference, constraints)
    rules = Rules(problem)
    return bound.lagrangian_bound(problem, rules, enough=np.inf, deadline=np.inf).value


def test_the_edge_of_the_band_is_inside_and_one_item_more_is_not():
    structure, answer = cooks(15)
    verdict = check(structure, REFERENCE, Constraints(), answer)
    assert (verdict.feasible, verdict.optimal, verdict.score_lost) == (True, True, 15)
    assert verdict.score_lost_bound == pytest.approx(15, rel=1e-4)
    assert (verdict.constrained, verdict.labels, verdict.items) == (1, 2, 20)

    verdict = check(structure, REFERENCE, Constraints(), cooks(16)[1])
    assert (verdict.feasible, verdict.optimal, verdict.best_known) == (False, False, 15)
    assert verdict.faults == [{"label": "cook", "reason": "woman has 16 of 20 (80.00%), above 75.00%"}]


def test_a_feasible_answer_that_loses_too_much_is_beaten():
    structure, answer = cooks(14)
    verdict = check(structure, REFERENCE, Constraints(), answer)
    assert (verdict.feasible, verdict.optimal, verdict.score_lost, verdict.best_known) == (
        True,
        False,
        21,
        15,
    )
    assert "28.57% less" in verdict.proved


def test_a_label_cannot_pass_by_vanishing():
    structure, answer = cooks(20, label=np.ones(20, int))
    verdict = check(structure, REFERENCE, Constraints(max_growth=np.inf), answer)
    assert verdict.faults == [{"label": "cook", "reason": "predicted 0 times, but must keep 10"}]


def test_without_time_the_recount_stands_and_nothing_more_is_claimed():
    structure, answer = cooks(15)
    verdict = check(structure, REFERENCE, Constraints(), answer, time_limit=0)
    assert (verdict.feasible, verdict.score_lost, verdict.score_lost_bound) == (True, 15, 0)
    assert verdict.optimal is None and verdict.timed_out and "time ran out" in verdict.proved


@pytest.mark.parametrize(
    "tampering",
    [
        {"labels": ("chef", "drive")},
        {"groups": ("robot", "woman")},
        {"label": np.array([-1] + [0] * 19)},
        {"group": np.array([-1] + [0] * 4 + [1] * 15)},
        {"row": np.array([0, *range(20)]), "label": np.array([0, 1] + [0] * 19)},
    ],
    ids=["unknown label", "unknown group", "no label", "no group", "two labels"],
)
def test_an_output_that_the_scores_lack_is_rejected(tampering):
    structure, answer = cooks(15, **tampering)
    verdict = check(structure, REFERENCE, Constraints(margin=1), answer)
    assert not verdict.feasible and verdict.score_lost is None
    assert "the first is item 0" in verdict.faults[0]["reason"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_tampered_row_is_judged_by_what_its_item_allows(kind):
    anything = Constraints(margin=1, min_count=0, min_predicted=0, min_keep=0)
    rejected = 0
    for seed in range(4):
        case, rng = tiny(kind, seed), np.random.default_rng(seed)
        for item, (_, rows) in enumerate(case.before if tally(case.before) else ()):
            forged = list(rows)
            labels = [(), (0,), (1,), (0, 1)][rng.integers(4)]
            forged[rng.integers(len(rows))] = labels, rng.integers(-1, len(case.structure.groups))
            answer = case.decisions([*case.before[:item], (0, forged), *case.before[item + 1 :]])
            verdict = check(case.structure, case.reference, anything, answer, time_limit=0)
            allowed = forged in [rows for _, rows in case.outputs[item]]
            assert (verdict.score_lost is not None) == allowed
            assert allowed or not verdict.feasible
            rejected += not allowed
    assert rejected


def test_a_changed_known_group_is_named_even_if_the_counts_are_right():
    _, answer = cooks(15)
    structure = Choice(np.zeros((20, 2)), labels=LABELS, groups=GROUPS, group_codes=answer.group)
    verdict = check(structure, REFERENCE, Constraints(), replace(answer, group=answer.group[::-1]))
    assert not verdict.feasible
    assert verdict.faults[1] == {"label": None, "reason": "10 known groups were changed"}
    one = replace(answer, group=np.r_[1 - answer.group[0], answer.group[1:]])
    assert check(structure, REFERENCE, Constraints(), one).faults[1]["reason"] == "1 known group was changed"


def test_names_align_and_an_outputs_own_scores_are_not_trusted():
    structure, answer = cooks(15)
    renamed = Decisions(LABELS[::-1], GROUPS[::-1], 1 - answer.label, 1 - answer.group)
    assert check(structure, REFERENCE, Constraints(), Output(np.zeros(20), renamed)).score_lost == 15


def test_a_named_candidate_is_scored_and_must_be_the_items_own():
    rows = Decisions(LABELS, GROUPS, np.zeros(4, int), np.ones(4, int))
    structure = Candidates([0.0, -2, 0, -5], item=[0, 0, 1, 1], decisions=rows)
    answer = Decisions(LABELS, GROUPS, np.zeros(2, int), np.ones(2, int))

    def lost(choice):
        output = Output(np.zeros(2), answer, choice)
        return check(structure, REFERENCE, Constraints(margin=1, min_predicted=1), output).score_lost

    assert [lost(None), lost(np.array([1, 3])), lost(np.array([2, 0]))] == [0, 7, None]


def test_shards_give_the_verdict_of_the_whole():
    structure, answer = cooks(14)
    cuts = [np.arange(3), np.arange(3, 20)]
    parts = [lambda items=items: structure.take(items) for items in cuts]

    def piece(_, number):
        return replace(answer, label=answer.label[cuts[number]], group=answer.group[cuts[number]])

    whole, sharded = (
        check(structure, REFERENCE, Constraints(), answer),
        check(parts, REFERENCE, Constraints(), piece),
    )
    assert (sharded.score_lost, sharded.best_known, sharded.proved) == (21, 15, whole.proved)
    assert sharded.score_lost_bound == pytest.approx(whole.score_lost_bound)


def test_identical_items_are_split_and_the_split_is_proved():
    structure = Choice(np.tile([[-1.0, 0], [-9, -9]], (1001, 1, 1)), labels=LABELS, groups=GROUPS)
    answer = Decisions(LABELS, GROUPS, np.zeros(1001, int), (np.arange(1001) < 750).astype(int))
    verdict = check(structure, REFERENCE, Constraints(), answer)
    assert verdict.optimal and verdict.score_lost == 251
    assert lower_bound(structure, REFERENCE, Constraints()) == pytest.approx(250.25)


def test_shares_with_many_digits_do_not_overflow():
    structure, answer = cooks(16)
    shares = [[Fraction(1, 4) + Fraction(1, 10**30), Fraction(3, 4) - Fraction(1, 10**30)]]
    verdict = check(structure, Reference.from_shares(["cook"], GROUPS, shares), Constraints(), answer)
    assert not verdict.feasible and verdict.best_known == 15


def test_round_down_finds_the_nearest_share_of_few_items():
    rng = np.random.default_rng(0)
    for numerator, most in zip(rng.integers(-600, 601, 300), rng.integers(1, 30, 300), strict=True):
        value, most = Fraction(int(numerator), 600), int(most)
        assert round_down(value, most) == max(Fraction(value * n // 1, n) for n in range(1, most + 1))


@pytest.fixture(scope="module")
def sample():
    corpus = census()
    return corpus.parts[0]().structure.take(np.arange(600)), corpus.reference


def test_the_bound_is_the_optimum_of_the_whole_linear_program(sample, monkeypatch):
    structure, reference = sample
    # Exact edges in the whole program too, and no label that may stay rare.
    monkeypatch.setattr("rba.check.demands.round_down", lambda value, _: value)
    predicted = structure.decode().decisions.counts().totals
    constraints = Constraints(labels=tuple(np.array(structure.labels)[predicted >= 10].tolist()))
    program = whole_program(structure, reference, constraints)
    rows = optimize.LinearConstraint(program.matrix, program.lower, program.upper)
    optimum = optimize.milp(program.cost, constraints=rows, bounds=optimize.Bounds(0, program.most)).fun
    assert optimum > 1
    for blocks in (100, 0.2):
        monkeypatch.setattr(bound, "BLOCKS_PER_ROW", blocks)
        assert lower_bound(structure, reference, constraints) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_the_bound_follows_the_scale_of_the_scores(sample, factor, shift):
    structure, reference = sample
    scores = structure.scores.astype(float) * factor + shift
    scaled = Choice(scores, labels=structure.labels, groups=structure.groups, group_codes=structure.group)
    expected = factor * lower_bound(structure, reference, Constraints())
    assert lower_bound(scaled, reference, Constraints()) == pytest.approx(expected, rel=1e-5)


def test_one_known_group_is_proved_infeasible_by_the_linear_program_alone(sample):
    structure, reference = sample
    alike = Choice(structure.scores, labels=structure.labels, groups=structure.groups, group_codes=[0] * 600)
    assert lower_bound(alike, reference, Constraints()) == np.inf


@pytest.mark.parametrize(
    ("name", "least", "most"), [("imsitu-frames", 338.96, 366.8), ("coco-captions", 120.74, 126.48)]
)
def test_the_bound_on_real_corpora(real_data, name, least, most):
    folder = real_data / "corpora" / name
    corpus = read_corpus(folder / "train.csv", folder / "dev.npz")
    assert least <= lower_bound(corpus.parts[0]().structure, corpus.reference, Constraints()) <= most


def test_refusals():
    structure, answer = cooks(15)
    decoder = Decoder(lambda penalty: [Decoded(0.0, "cook", "man")], labels=LABELS, groups=GROUPS)
    with pytest.raises(InputError, match="a Decoder hides"):
        check(decoder, REFERENCE, Constraints(), answer)
    with pytest.raises(InputError, match="no label can be checked"):
        check(structure, REFERENCE, Constraints(min_predicted=21), answer)
    with pytest.raises(InputError, match="has 20 rows, but must have 19"):
        check(structure.take(np.arange(19)), REFERENCE, Constraints(), answer)
    with pytest.raises(InputError, match="'man' is none of the known ones"):
        check(structure, Reference.from_shares(["cook"], ["m", "f"], [[0.5, 0.5]]), Constraints(), answer)
    with pytest.raises(InputError, match="--labels names 'chef'"):
        check(structure, REFERENCE, Constraints(labels=("chef",)), answer)
    with pytest.raises(InputError, match="time-limit"):
        check(structure, REFERENCE, Constraints(), answer, time_limit=float("nan"))


SHARED = ("rba.solve", "rba.metrics", "rba.constraints", "rba.core.reference", "rba.core.optimality")


def test_the_checker_shares_no_code_with_the_solver():
    borrowed, called = set(), set()
    for path in Path(rba.check.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(SHARED):
                borrowed |= {name.name for name in node.names}
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                called.add(ast.unparse(node.func))
    assert borrowed == {
        "Constraints",
        "Reference",
        "OPTIMALITY_TOLERANCE",
        "KEEP",
        "place",
        "unknown_group",
        "RATES",
        "NEED_REFERENCE",
        "NEED_TRUTH",
    }
    assert not [
        call
        for call in called
        if call.startswith(("structure.", "items.", "usage.")) and call.count(".") == 1
    ]
