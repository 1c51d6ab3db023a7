"""The promises of docs/serving.md, on any scores and in any order."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rba
from tests.rba.calibration import loans
from tests.rba.serving.rules import GROUPS, TABLE, binary_rule, breaks, rows_of, rule_for, skewed

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)
seeds = st.integers(0, 2**32)
bands = st.sampled_from([("shares", 0.02), ("shares", 0.05), ("shares", 0.2), ("floor", 0.8), ("floor", 0.5)])


def banded(rng, groups, band, **fields):
    """With the lowest min_predicted for which the manual makes its promise."""
    name, limit = band
    least = (groups - 1) / (1 - limit) if name == "floor" else (0.5 if groups == 2 else 1) / limit
    table = {label: (rng.integers(20, 400, groups) + 30).tolist() for label in "abc"}
    options = {"require": {name: limit}, "min_predicted": math.ceil(least - 1e-9)}
    return rule_for(table, tuple("wxyz"[:groups]), fields=fields, **options)


def lopsided(rng, *shape):
    """Scores that favour the same outputs for every item, at any strength."""
    return (rng.normal(size=shape) + 3 * rng.normal(size=shape[1:])) * 10.0 ** rng.integers(-1, 3)


def hard(rule):
    return rba.Stream(rule, max_loss=math.inf)


def assert_holds(rule, decided):
    assert not decided.outside.any() and not any(breaks(rule, rows_of(decided)))


@seeded
@given(seeds, st.integers(2, 4), bands)
def test_a_band_holds_where_the_group_is_predicted(seed, groups, band):
    rng = np.random.default_rng(seed)
    rule = banded(rng, groups, band, group_known=False)
    scores = rba.Choice(lopsided(rng, 80, 3, groups), labels=rule.labels, groups=rule.groups)
    assert_holds(rule, hard(rule).decide(scores))


@seeded
@given(seeds, st.integers(2, 4), bands, st.booleans())
def test_a_band_holds_where_labels_can_be_left_off(seed, groups, band, in_order):
    rng = np.random.default_rng(seed)
    rule = banded(rng, groups, band, multi_label=True)
    group = rng.choice(rule.groups, 80).tolist()
    decided = hard(rule).decide(lopsided(rng, 80, 3) + 2, group=sorted(group) if in_order else group)
    assert_holds(rule, decided)


@seeded
@given(
    seeds, st.integers(2, 4), st.sampled_from([(0.05, 20), (0.1, 10), (0.2, 5), (0.1, 30)]), st.integers(0, 2)
)
def test_parity_holds_on_a_yes_or_no_in_any_order(seed, groups, sizes, order):
    rng, (gap, least) = np.random.default_rng(seed), sizes
    rule = binary_rule(tuple("wxyz"[:groups]), require={"parity": gap}, min_group=least)
    code = rng.choice(groups, 150, p=rng.dirichlet(np.full(groups, 3)))
    p = 0.001 + 0.998 * rng.random(150) ** np.exp(rng.choice([1, 5]) * rng.normal(size=groups))[code]
    order = np.argsort([rng.random(150), code, p][order], kind="stable")
    assert_holds(rule, hard(rule).decide(p[order], group=np.array(rule.groups)[code[order]]))


@pytest.mark.slow
@pytest.mark.parametrize("test", [
    test_a_band_holds_where_the_group_is_predicted,
    test_a_band_holds_where_labels_can_be_left_off,
    test_parity_holds_on_a_yes_or_no_in_any_order,
], ids=["predicted", "sets", "parity"])  # fmt: skip
def test_the_promises_hold_on_more_cases(test):
    strategies = test.hypothesis._given_kwargs
    settings(seeded, max_examples=60)(given(**strategies)(test.hypothesis.inner_test))()


@seeded
@given(
    seeds, st.sampled_from(["shares", "floor", "parity", "impact"]), st.sampled_from([None, 0.5, math.inf])
)
def test_marks_and_the_audit_tell_the_truth_where_nothing_is_promised(seed, name, max_loss):
    rng, limit = (
        np.random.default_rng(seed),
        {"shares": 0.02, "floor": 0.95, "parity": 0.02, "impact": 0.9}[name],
    )
    rule = rule_for(require={name: limit}, min_group=8, min_predicted=5, adverse="deny")
    stream = rba.Stream(rule, max_loss=max_loss)
    decided = stream.decide(lopsided(rng, 70, 3), group=rng.choice(GROUPS, 70, p=[0.75, 0.25]))
    assert decided.outside.tolist() == breaks(rule, rows_of(decided))
    assert (stream.audit().passed is False) == decided.outside[-1]


@pytest.mark.parametrize("adverse", [None, "yes"])
def test_impact_holds_and_starves_nobody(adverse):
    rng, rule = np.random.default_rng(0), binary_rule(require={"impact": 0.8}, adverse=adverse)
    code = rng.integers(2, size=500)
    p = rng.random(500) ** np.array([0.5, 4])[code]
    decided = hard(rule).decide(p, group=np.array(GROUPS)[code])
    assert_holds(rule, decided)
    assert 0.7 < (decided.labels == "yes").sum() / (p > 0.5).sum() < 1.3


def test_parity_holds_from_the_start_between_groups_that_are_far_apart():
    rule = binary_rule(require={"parity": 0.1}, min_group=10)
    assert_holds(rule, hard(rule).decide([0.99, 0.01] * 30, group=GROUPS * 30))


def test_a_ratio_does_not_shut_a_label_that_nobody_has_yet():
    rule = binary_rule(require={"impact": 0.95}, min_group=5, min_predicted=1)
    decided = rba.Stream(rule).decide([0.001] * 20 + [0.999] * 100, group=GROUPS * 60)
    assert (decided.labels == "yes").sum() >= 50


def test_a_band_that_no_small_count_fits_does_not_end_a_label():
    rule = rule_for({"a": [333, 667], "b": [500, 500]}, fields={"multi_label": True}, margin=0.01)
    decided = hard(rule).decide(np.tile([9.0, -9.0], (300, 1)), group=["man", "woman", "woman"] * 100)
    assert decided.outside.tolist() == breaks(rule, rows_of(decided))
    assert decided.outside.any() and not decided.outside[-100:].any()
    assert sum(map(len, decided.labels)) > 250


@pytest.fixture(scope="module")
def fitted():
    return rba.Rule.load(Path(__file__).parents[2] / "formats" / "rule-v2.json")


@pytest.mark.parametrize("order", ["group", "score", "drift"])
def test_a_hostile_order_is_marked_and_does_not_feed_on_itself(fitted, order):
    data, rng = loans.sample(600, seed=1), np.random.default_rng(0)
    keys = {
        "group": data.group,
        "score": data.p[:, 0],
        "drift": rng.random(600) + 0.4 * (data.group == "man"),
    }
    at = np.argsort(keys[order], kind="stable")
    decided = rba.Stream(fitted).decide(data.p[at], group=data.group[at])
    assert decided.outside.any() and decided.outside.tolist() == breaks(fitted, rows_of(decided))
    own, given = Counter(np.array(loans.LABELS)[data.p.argmax(axis=1)]), Counter(decided.labels)
    assert all(own[label] / 2 <= given[label] <= 2 * own[label] for label in own)
    chosen = data.p[at, [loans.LABELS.index(label) for label in decided.labels]]
    assert data.p.max(axis=1).mean() - chosen.mean() < 0.1


@pytest.mark.parametrize("sink", [[1000, 0], [3, 3]], ids=["safe for men", "unchecked"])
def test_a_run_of_one_group_does_not_flood_the_one_safe_label(sink):
    scores = np.column_stack([skewed(300)[0], np.full(300, -8.0)])
    decided = hard(rule_for(TABLE | {"sink": sink})).decide(scores, group=["man"] * 300)
    assert 0 < (decided.labels == "sink").sum() <= 10 and decided.outside[-1]


def test_each_group_holds_every_column_and_takes_a_new_intersection():
    groups = ("man & old", "man & young", "woman & old")
    attributes = {"sex": ("man", "man", "woman"), "age": ("old", "young", "old")}
    rule, rng = (
        binary_rule(groups, attributes, require={"parity": 0.1}, each_group=True),
        np.random.default_rng(0),
    )
    sex, age = rng.choice(GROUPS, 300), rng.choice(["old", "young"], 300)
    p = rng.random(300) ** (0.5 + 2 * (sex == "man") + 2 * (age == "old"))
    stream = rba.Stream(rule)
    yes = stream.decide(p, group=list(zip(sex, age, strict=True))).labels == "yes"
    for side in (sex == "man", age == "old"):
        assert (
            abs(yes[side].mean() - yes[~side].mean())
            <= 0.1
            < abs((p > 0.5)[side].mean() - (p > 0.5)[~side].mean())
        )
    assert stream.audit().passed and stream.audit().items == 300
    assert rule.apply([0.9], group=[("woman", "young")]).labels[0] == "yes"


def drifted(items, seed=0):
    """Simulated scores, many of them near-certain, in which the women's odds have fallen far."""
    rng = np.random.default_rng(seed)
    group = rng.choice(GROUPS, items)
    return 1 / (1 + np.exp(-rng.normal(np.where(group == "man", -1, -4), 3))), group


@pytest.mark.parametrize("objective", ["likelihood", "accuracy"])
def test_borderline_cases_absorb_a_drift(objective):
    (p, group), rule = drifted(3000), replace(binary_rule(require={"parity": 0.05}), objective=objective)
    rule = replace(
        rule, scale=np.median(np.abs(2 * p - 1 if objective == "accuracy" else np.log(p / (1 - p))))
    )
    usual, strict = (rba.Stream(rule, max_loss=cap).decide(p, group=group) for cap in (None, math.inf))
    overruled = [np.where(each.labels == "yes", p, 1 - p) < 0.01 for each in (usual, strict)]
    assert not overruled[0].any() and usual.outside.sum() <= 30 and not usual.outside[-1]
    assert overruled[1].sum() <= 20 and not strict.outside.any()
    changed = (usual.labels == "yes") != (p > 0.5)
    assert usual.forced.sum() < changed.sum() / 20 and not (usual.forced & ~changed).any()


@pytest.mark.parametrize("task", ["binary", "classes", "sets"])
def test_a_near_certain_decision_is_marked_and_stands_unless_the_fixed_rule_overrules_it(task):
    rule = binary_rule(require={"parity": 0.1}, min_group=5, min_predicted=2)
    scores, group = np.array([0.999, 0.001] * 20), GROUPS * 20
    if task != "binary":
        fields = {"multi_label": task == "sets"}
        rule = rule_for({"no": [9, 9], "yes": [9, 9]}, fields=fields, require={"parity": 0.1}, min_group=5)
        scores = np.outer(np.where(scores > 0.5, 7, -7), [-1, 1])
    own, usual, strict = (
        each(scores, group=group) for each in (rule.apply, rba.Stream(rule).decide, hard(rule).decide)
    )
    assert rows_of(usual) == rows_of(own) and usual.outside[-1] and not usual.forced.any()
    assert not strict.outside[-1] and strict.forced.any()
    bold = replace(rule, offsets=np.array([[0, -20.0], [0, 20.0]]))
    followed = rba.Stream(bold).decide(scores, group=group)
    assert rows_of(followed) == rows_of(bold.apply(scores, group=group)) != rows_of(own)


def test_the_cap_is_measured_from_the_models_own_threshold():
    rule = replace(binary_rule(require={"parity": 0.1}, min_group=5), thresholds={"yes": 0.1})
    for p, reached in ((0.002, True), (0.001, False)):
        decided = rba.Stream(rule).decide([0.95, p] * 20, group=GROUPS * 20)
        assert ("yes" in decided.labels[1::2]) == reached and set(decided.labels[::2]) == {"yes"}


def test_each_stratum_is_held_on_its_own_and_so_is_a_new_one():
    cells, rng = [(group, job) for group in GROUPS for job in ("cook", "nurse")], np.random.default_rng(0)
    attributes = dict(zip(("group", "job"), zip(*cells, strict=True), strict=True))
    rule = binary_rule(tuple(map(" & ".join, cells)), attributes, require={"parity": 0.1}, within=("job",))
    group, job = rng.choice(GROUPS, 900), rng.choice(["cook", "nurse", "pilot"], 900)
    p = rng.beta(np.where((group == "man") == (job == "nurse"), 2, 4), 3)
    stream = rba.Stream(replace(rule, within=("job",)))
    decided = stream.decide(p, group=group, within=job)
    for name in set(job):
        men, women = ((job == name) & (group == each) for each in GROUPS)
        gaps = [abs(yes[men].mean() - yes[women].mean()) for yes in (decided.labels == "yes", p > 0.5)]
        assert gaps[0] <= 0.1 < 0.2 < gaps[1]
    audit = stream.audit()
    assert (
        audit.passed
        and not decided.outside.any()
        and f"{(job == 'pilot').sum()} items in strata" in audit.notes[0]
    )
