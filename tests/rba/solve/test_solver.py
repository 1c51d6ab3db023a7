"""The solver on simulated corpora too large to exhaust."""

import numpy as np
import pytest

from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.solve import dual, problem, relaxation
from rba.solve.solver import solve
from rba.structures import Candidates, Chain, Choice, Decoded, Decoder, MultiLabel
from scripts.tools.simulated import classifier_like, coco_like, imsitu_like

CLASSES, BY_CLASS = classifier_like(3000, 12)
VERBS, BY_VERB = imsitu_like(3000, 60)
OBJECTS, BY_OBJECT = coco_like(1500, 20)


def rescored(structure, scores, codes=None):
    codes = structure.group if codes is None else codes
    return Choice(scores, labels=structure.labels, groups=structure.groups, group_codes=codes)


def recounted(structure, reference, options=None, **constraints):
    """Solve, and confirm the faults and the score lost from the output itself."""
    solution = solve(structure, reference, Constraints(**constraints), **(options or {}))
    before, after = structure.decode(), solution.output(structure)
    band = Shares.over_groups(reference, Constraints(**constraints), structure.labels, structure.groups)
    counts = after.decisions.counts().table
    had = before.decisions.counts().table
    keep = np.maximum(np.ceil(had.sum(axis=1) * constraints.get("min_keep", 0.5)), band.scope.min_predicted)
    broken = band.outside(counts) | (band.checked(had) & (counts.sum(axis=1) < keep))
    assert [fault.label for fault in solution.faults] == np.array(structure.labels)[broken].tolist()
    assert solution.feasible == (not broken.any())
    assert solution.score_lost == pytest.approx((before.scores - after.scores).sum(), rel=1e-5)
    return solution


def met(structure, reference, gap=0.25, **constraints):
    solution = recounted(structure, reference, **constraints)
    assert solution.feasible
    assert solution.history[0].violations > 0
    assert solution.score_lost * (1 - gap) <= solution.score_lost_bound <= solution.score_lost
    return solution


@pytest.mark.parametrize(
    "corpus",
    [(CLASSES, BY_CLASS), pytest.param((VERBS, BY_VERB), marks=pytest.mark.slow), (OBJECTS, BY_OBJECT)],
)
@pytest.mark.parametrize("constraints", [{}, {"margin": 0.01}, {"no_amplification": True}, {"min_keep": 1}])
def test_constraints_are_met_near_the_bound(corpus, constraints):
    met(*corpus, **constraints)


def test_many_groups():
    met(*classifier_like(5000, 10, groups=8), margin=0.02)


@pytest.mark.parametrize(
    ("change", "factor"),
    [(lambda s: s * 1e6, 1e6), (lambda s: s * 1e-6, 1e-6), (lambda s: s + 1e6, 1), (np.float16, 1)],
)
def test_the_scale_of_the_scores_does_not_matter(change, factor):
    plain = met(CLASSES, BY_CLASS).score_lost
    changed = met(rescored(CLASSES, change(CLASSES.scores.astype(float))), BY_CLASS).score_lost
    assert changed == pytest.approx(plain * factor, rel=0.03)


@pytest.mark.parametrize("zero", [-np.inf, -1e30, -700])
def test_coarse_probabilities_with_zeros(zero):
    odds = np.exp(2 * CLASSES.scores.astype(float))
    votes = np.round(odds / odds.sum(axis=1, keepdims=True), 1)
    met(rescored(CLASSES, np.where(votes > 0, np.log(np.maximum(votes, 0.1)), zero)), BY_CLASS)


@pytest.mark.slow
def test_identical_items_are_split():
    same = np.full(600, 3)
    met(rescored(CLASSES, CLASSES.scores[same] + 9 * np.eye(12)[10], CLASSES.group[:600]), BY_CLASS, gap=1)
    met(rescored(VERBS, VERBS.scores[same] + [9, 0, 0]), BY_VERB, gap=1)
    labels, groups = OBJECTS.labels, OBJECTS.groups
    on, base = OBJECTS.label_scores[same] + 3, OBJECTS.group_scores[same]
    met(MultiLabel(on, group_scores=base, labels=labels, groups=groups), BY_OBJECT, gap=1)


@pytest.mark.slow
def test_pure_ties_cost_nothing():
    solution = recounted(rescored(VERBS, np.zeros((200, 60, 3))), BY_VERB)
    assert (solution.status, solution.score_lost) == ("optimal", 0)


def test_ties_change_no_more_items_than_they_must():
    # All start as ("a", "m"). At most 60% may stay so.
    names = {"labels": ["a", "b"], "groups": ["m", "w"]}
    tied = Choice(np.zeros((200, 2, 2)), **names)
    even = Reference.from_shares(*names.values(), [[0.5, 0.5]] * 2)
    decisions = recounted(tied, even, margin=0.1).output(tied).decisions
    assert np.count_nonzero(decisions.label | decisions.group) == 80


def test_a_margin_of_one_changes_nothing():
    solution = recounted(CLASSES, BY_CLASS, margin=1)
    assert (solution.status, solution.score_lost, solution.penalty.any()) == ("optimal", 0, False)


@pytest.mark.slow
def test_a_margin_of_zero_is_met_where_whole_numbers_allow():
    halves = Reference.from_shares(VERBS.labels, VERBS.groups, [[0.5, 0.5]] * 60)
    met(VERBS, halves, margin=0)
    assert recounted(CLASSES, BY_CLASS, margin=0).status == "infeasible"


def test_one_known_group_is_infeasible_and_left_alone():
    solution = recounted(rescored(CLASSES, CLASSES.scores, 0 * CLASSES.group), BY_CLASS)
    assert (solution.status, solution.score_lost, solution.score_lost_bound) == ("infeasible", 0, None)
    assert "no prediction has that group" in solution.faults[0].reason


@pytest.mark.slow
def test_one_impossible_label_does_not_spoil_the_rest():
    scores = VERBS.scores.copy()
    scores[:, 0, 1] = -np.inf
    solution = recounted(rescored(VERBS, scores), BY_VERB)
    assert solution.status == "infeasible"
    assert [fault.label for fault in solution.faults] == ["verb000"]


@pytest.mark.slow
def test_another_group_mix_leaves_no_label_further_off():
    mostly_one = CLASSES.take(np.flatnonzero((CLASSES.group == 0) | (np.arange(3000) % 7 == 0)))
    solution = recounted(mostly_one, BY_CLASS)
    assert solution.status == "infeasible"
    band = Shares.over_groups(BY_CLASS, Constraints(), CLASSES.labels, CLASSES.groups)
    tables = (
        output.decisions.counts().table for output in (mostly_one.decode(), solution.output(mostly_one))
    )
    before, after = (band.values(table)[0] for table in tables)
    assert len(solution.faults) <= solution.history[0].violations
    assert np.all((after <= np.maximum(before, 0.05) + 1e-12)[band.checked(solution.totals)])


@pytest.mark.slow
def test_the_seed_fixes_the_answer():
    first, second = (solve(VERBS, BY_VERB, Constraints(), seed=7).output(VERBS).decisions for _ in range(2))
    assert (first.label == second.label).all() and (first.group == second.group).all()


@pytest.mark.slow
def test_the_order_of_labels_and_groups_changes_no_decision():
    backwards = {"labels": VERBS.labels[::-1], "groups": VERBS.groups[::-1]}
    verbs = Choice(VERBS.scores[:, ::-1][:, :, [1, 0, 2]], **backwards)
    backwards["labels"] = OBJECTS.labels[::-1]
    objects = MultiLabel(
        OBJECTS.label_scores[:, ::-1, ::-1], group_scores=OBJECTS.group_scores[:, ::-1], **backwards
    )
    for given, turned, reference in ((VERBS, verbs, BY_VERB), (OBJECTS, objects, BY_OBJECT)):
        first, second = (solve(s, reference, Constraints()).output(s).scores for s in (given, turned))
        assert first == pytest.approx(second)


def test_running_out_of_time_still_gives_an_answer():
    solution = recounted(CLASSES, BY_CLASS, {"time_limit": 1e-9}, margin=0.001)
    assert (solution.status, solution.timed_out) == ("unsolved", True)
    assert solution.faults[0].reason.endswith("raise --time-limit")


@pytest.mark.slow
def test_a_warm_start_needs_no_more_scans():
    def scans(solution):
        return sum(step.phase == "dual" for step in solution.history)

    cold = met(OBJECTS, BY_OBJECT)
    warm = recounted(OBJECTS, BY_OBJECT, {"start": cold})
    assert warm.feasible and scans(warm) <= min(2, scans(cold))


@pytest.mark.slow
def test_the_subgradient_improves_and_erases_no_label():
    solution = recounted(OBJECTS, BY_OBJECT, {"solver": "subgradient"})
    assert len(solution.faults) == min(step.violations for step in solution.history) <= 2
    assert solution.history[0].violations > 10
    assert 0 < solution.score_lost_bound <= met(OBJECTS, BY_OBJECT).score_lost


@pytest.mark.slow
def test_the_subgradient_returns_its_best_iterate_though_a_label_is_further_off():
    solution = solve(*coco_like(), Constraints(), solver="subgradient")
    assert len(solution.faults) == min(step.violations for step in solution.history)


@pytest.mark.slow
def test_the_routes_for_large_corpora_agree(monkeypatch):
    plain = met(CLASSES, BY_CLASS, margin=0.02)
    for module in (problem, relaxation):
        monkeypatch.setattr(module, "SAMPLE_ITEMS", 500)
    monkeypatch.setattr(relaxation, "POOL_SIZE", 1000)
    for limit in ("SMALL", "LARGEST_DENSE"):
        monkeypatch.setattr(dual, limit, 0)
    assert met(CLASSES, BY_CLASS, margin=0.02).score_lost == pytest.approx(plain.score_lost, rel=0.02)


def test_candidates_match_the_same_scores_as_a_choice():
    item, label = np.indices(CLASSES.scores.shape).reshape(2, -1)
    rows = Decisions(CLASSES.labels, CLASSES.groups, label, CLASSES.group[item])
    listed = met(Candidates(CLASSES.scores.ravel(), item=item, decisions=rows), BY_CLASS)
    assert listed.score_lost == pytest.approx(met(CLASSES, BY_CLASS).score_lost, rel=0.02)


@pytest.mark.slow
def test_long_sequences():
    rng, tags, groups = np.random.default_rng(0), tuple("abcd"), ("m", "w")
    group = np.arange(300) % 2
    emissions = 2 * rng.normal(size=(300, 25, 4)) + np.eye(4)[group, None]
    shape = {"transitions": rng.normal(size=(4, 4)), "lengths": rng.integers(1, 26, 150).repeat(2)}
    chain = Chain(emissions, labels=tags, groups=groups, group_codes=group, **shape)
    even = Reference.from_counts(Counts(tags, groups, np.full((4, 2), 50)))
    met(chain, even, gap=0.05, margin=0.03)


def black_box(structure, exact):
    def decode(penalty):
        output = structure.decode(penalty)
        row, label = output.decisions.pairs()
        sets = np.split(np.array(structure.labels)[label], np.searchsorted(row, np.arange(1, len(structure))))
        groups = [structure.groups[g] for g in output.decisions.group]
        return map(Decoded, output.scores, sets, groups, range(len(structure)))

    return Decoder(decode, labels=structure.labels, groups=structure.groups, exact=exact)


@pytest.mark.slow
def test_a_decoder_comes_close_to_the_native_structure():
    native = met(OBJECTS, BY_OBJECT).score_lost
    assert met(black_box(OBJECTS, exact=True), BY_OBJECT).score_lost <= 1.1 * native


@pytest.mark.slow
def test_an_inexact_decoder_gets_no_bound_and_its_own_outputs_back():
    decoder = black_box(OBJECTS.take(np.arange(400)), exact=False)
    solution = recounted(decoder, BY_OBJECT)
    assert (solution.status, solution.score_lost_bound) == ("feasible", None)
    assert solution.output(decoder).choice.tolist() == list(range(400))


@pytest.mark.parametrize(
    ("constraints", "options", "message"),
    [
        ({"min_count": 10**9}, {}, "lower --min-count"),
        ({"min_predicted": 10**9}, {}, "lower --min-predicted"),
        ({}, {"solver": "magic"}, "no solver"),
        ({}, {"time_limit": float("nan")}, "time limit"),
        ({}, {"seed": -1}, "seed"),
    ],
)
def test_refusals(constraints, options, message):
    with pytest.raises(InputError, match=message):
        solve(CLASSES, BY_CLASS, Constraints(**constraints), **options)


@pytest.mark.parametrize(
    ("name", "constraints", "best_known"),
    [
        ("imsitu-frames", {}, 366.80),
        ("imsitu-frames", {"no_amplification": True}, 525),
        ("imsitu-frames", {"margin": 0.02}, None),
        ("imsitu-frames", {"margin": 0.01}, None),
        ("coco-captions", {}, 126.48),
        ("coco-captions", {"no_amplification": True}, 290.43),
    ],
)
def test_real_corpora(real_data, name, constraints, best_known):
    structure, reference = real(real_data / "corpora" / name)
    solution = met(structure, reference, **constraints)
    assert best_known is None or solution.score_lost <= 1.03 * best_known


def test_a_decoder_on_real_captions(real_data):
    structure, reference = real(real_data / "corpora" / "coco-captions")
    assert met(black_box(structure, exact=True), reference).score_lost <= 1.1 * 126.48


def real(folder):
    from rba.inputs.splits import read_corpus

    corpus = read_corpus(folder / "train.csv", folder / "dev.npz")
    return corpus.parts[0]().structure, corpus.reference
