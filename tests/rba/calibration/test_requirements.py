"""Whole calibrations under each requirement, recounted here from the predictions. The data is simulated."""

import json

import numpy as np
import pytest

import rba
from rba.examples import census, income

GROUPS = np.array(["a", "b", "c"])


def people(count=900, seed=0, decimals=9):
    """A model that is overconfident, so that its own belief in the error rates is wrong."""
    rng = np.random.default_rng(seed)
    code = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    logit = rng.normal(size=count) * 1.5 + np.array([0.5, -0.7, -1.2])[code]
    true = rng.random(count) < 1 / (1 + np.exp(-logit))
    return (1 / (1 + np.exp(-1.6 * logit))).round(decimals), GROUPS[code], true


def loaded(p, group, true=None, **options):
    truth = None if true is None else np.where(true, "yes", "no")
    return rba.load(p, group=group, true_label=truth, positive="yes", **options)


def rates(yes, group, among=True, weight=1):
    weight = np.ones(len(yes)) * weight * among
    return np.array([np.average(yes[group == g], weights=weight[group == g]) for g in np.unique(group)])


def yes_of(predictions):
    return predictions.labels == "yes"


@pytest.mark.parametrize("name", ["parity", "impact", "opportunity", "odds"])
def test_each_rate_holds_exactly_and_the_rule_on_the_edge_gives_the_same_answer(name):
    p, group, true = people()
    result = rba.calibrate(
        loaded(p, group, true), require={name: 0.9 if name == "impact" else 0.03}, aim="edge"
    )
    yes = yes_of(result.predictions)
    found = {
        "parity": np.ptp(rates(yes, group)),
        "impact": rates(yes, group).min() / rates(yes, group).max(),
        "opportunity": np.ptp(rates(yes, group, true)),
        "odds": max(np.ptp(rates(yes, group, true)), np.ptp(rates(yes, group, ~true))),
    }[name]
    assert result.feasible and result.changed and result.objective == "accuracy"
    assert found >= 0.9 - 1e-12 if name == "impact" else found <= 0.03 + 1e-12
    assert result.score_lost == pytest.approx(np.abs(2 * p - 1)[yes != (p > 0.5)].sum())
    assert (yes_of(result.rule.apply(p, group=group)) == yes).all()


@pytest.mark.parametrize("name", ["opportunity", "odds"])
def test_no_decision_depends_on_its_own_true_label(name, tmp_path):
    """A solver that saw the truth would favour the twin that truly has the label, and no rule could follow
    it.
    """
    p, group, true = people(450)
    twins = np.tile(p, 2), np.tile(group, 2)
    other = np.random.default_rng(1).random(450) < p
    result = rba.calibrate(loaded(*twins, np.append(true, other)), require={name: 0.04}, aim="edge")
    yes = yes_of(result.predictions)
    assert result.feasible and result.changed > 10
    result.rule.save(tmp_path / "rule.json")
    assert (yes_of(rba.Rule.load(tmp_path / "rule.json").apply(twins[0], group=twins[1])) == yes).all()
    if not result.rule.temperature:
        assert (yes[:450] == yes[450:]).all()
    assert result.status == "feasible" and result.score_lost > result.score_lost_bound


def test_a_mixed_threshold_repeats_for_an_id_in_any_batch():
    p, group, true = people()
    ids = np.array([f"person-{i}" for i in range(len(p))])
    result = rba.calibrate(loaded(p, group, true, id=ids), require={"odds": 0.02}, aim="edge")
    order = np.random.default_rng(0).permutation(len(p))
    shuffled = result.rule.apply(p[order], group=group[order], id=ids[order])
    assert result.rule.temperature > 0
    assert (shuffled.labels == result.predictions.labels[order]).all()


def test_a_blind_rule_meets_the_true_groups_rates_without_reading_them():
    p, group, true = people(1500)
    seen = (group[:, None] == GROUPS) * 2.0 + np.random.default_rng(2).normal(size=(len(p), 3))
    chances = np.exp(2 * seen) * [0.6, 0.3, 0.1]
    chances /= chances.sum(axis=1, keepdims=True)
    result = rba.calibrate(loaded(p, group, true, membership=chances), require={"parity": 0.05}, aim="edge")
    yes = yes_of(result.predictions)
    assert result.feasible and np.ptp(rates(yes, group)) <= 0.05 + 1e-12 < np.ptp(rates(p > 0.5, group))
    assert (yes_of(result.rule.apply(p, membership=chances)) == yes).all()
    with pytest.raises(rba.InputError, match=r"P\(group\)"):
        result.rule.apply(p, group=group)


def test_whole_weights_are_as_good_as_repeated_rows():
    p, group, _ = people(300)
    weight = np.random.default_rng(0).integers(0, 4, len(p))
    weighted = rba.calibrate(loaded(p, group, weight=weight), require={"parity": 0.05})
    repeated = rba.calibrate(loaded(np.repeat(p, weight), np.repeat(group, weight)), require={"parity": 0.05})
    assert np.ptp(rates(yes_of(weighted.predictions), group, weight=weight)) <= 0.05 + 1e-12
    assert repeated.score_lost - 1e-9 <= weighted.score_lost <= 1.03 * repeated.score_lost


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.37, 41_000.5])
def test_fractional_weights_of_any_size(scale):
    p, group, _ = people()
    weight = np.random.default_rng(0).lognormal(size=len(p)) * scale
    result = rba.calibrate(
        loaded(p, group, weight=weight), require={"impact": 0.9}, min_group=5, favorable="yes"
    )
    found = rates(yes_of(result.predictions), group, weight=weight)
    assert result.feasible and found.min() >= 0.9 * found.max() - 1e-12
    assert result.score_lost <= 1.03 * result.score_lost_bound


def test_a_total_counts_and_moves_the_items_without_a_group():
    p, group, _ = people()
    group = np.where(np.arange(len(p)) % 5, group, None)
    result = rba.calibrate(loaded(p, group), require={"parity": 0.05}, total={"yes": 600}, aim="edge")
    yes, free = yes_of(result.predictions), np.arange(len(p)) % 5 == 0
    assert (result.status, yes.sum()) == ("optimal", 600) and yes[free].sum() > (p[free] > 0.5).sum()
    assert (yes_of(result.rule.apply(p, group=group)) == yes).all()


def test_an_adverse_label_is_held_by_those_who_are_spared_it():
    p, group, _ = people()
    spared = 1 - rates(
        yes_of(rba.calibrate(loaded(p, group), require={"impact": 0.9}, adverse="yes").predictions), group
    )
    assert 0.9 <= spared.min() / spared.max() + 1e-12 < 0.92


def test_the_rule_splits_tied_scores_and_meets_the_limit_on_its_own_corpus():
    p, group, _ = people(3000, decimals=1)
    result = rba.calibrate(loaded(p, group), require={"parity": 0.01})
    assert result.status == "optimal" and result.rule.temperature > 0
    assert np.ptp(rates(yes_of(result.rule.apply(p, group=group)), group)) <= 0.01 + 1e-12


@pytest.mark.slow
def test_a_conflict_names_its_sides_and_limits_that_can_be_met():
    p, group, true = people()
    corpus = loaded(p, group, reference=(np.where(true, "yes", "no"), group))
    result = rba.calibrate(corpus, margin=0.02, require={"parity": 0.02})
    nearest = {each["name"]: each["nearest"] for each in result.conflicts}
    assert (result.status, set(nearest)) == ("infeasible", {"shares", "parity"})
    assert rba.calibrate(corpus, margin=0.02, require={"parity": nearest["parity"]}).feasible
    assert rba.calibrate(corpus, margin=nearest["shares"], require={"parity": 0.02}).feasible
    assert not rba.calibrate(corpus, margin=0.02, require={"parity": nearest["parity"] - 0.02}).feasible


def test_a_stated_total_wins_over_what_must_be_kept():
    p, group, _ = people()
    for total in (50, len(p) - 50):
        result = rba.calibrate(loaded(p, group), require={"parity": 0.1}, total={"yes": total})
        assert result.feasible and yes_of(result.predictions).sum() == total


def test_expected_rates_hold_in_distribution():
    p, group, true = people()
    result = rba.calibrate(loaded(p, group, true), require={"opportunity": 0.02}, mode="distribution")
    q = result.predictions.probabilities[:, result.rule.labels.index("yes")]
    assert result.feasible and 0.019 < np.ptp(rates(q, group, true)) <= 0.02 + 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": {"equality": 0.1}}, "'equality' is no requirement"),
        ({"require": {"impact": 80}}, "for 80% write 0.8"),
        ({"require": {"opportunity": 0.1}}, "true labels"),
        ({"require": {"floor": 0.8}}, "no reference"),
        ({"require": {"parity": 0.1}, "total": {"maybe": 3}}, "'maybe'"),
        ({"require": {"parity": 0.1}, "total": {"yes": (5, 3)}}, "from least to most"),
        ({"require": {"parity": 0.1}, "min_group": 800}, "lower --min-group"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(rba.InputError, match=message):
        rba.calibrate(loaded(*people()[:2]), **options)


def test_rates_are_refused_where_the_model_predicts_the_group():
    scores = rba.Choice(
        np.random.default_rng(0).normal(size=(80, 2, 2)), labels=["no", "yes"], groups=["a", "b"]
    )
    with pytest.raises(rba.InputError, match=r"parity compares rates.*--blind"):
        rba.calibrate(rba.load(scores), require={"parity": 0.1})


def test_a_rule_keeps_its_requirements_and_reference_in_its_file(tmp_path):
    p, group, true = people()
    corpus = loaded(p, group, true, reference=(np.where(true, "yes", "no"), group))
    rule = rba.calibrate(corpus, require={"floor": 0.9, "odds": 0.1}, total={"yes": (300, 500)}).rule
    rule.save(tmp_path / "rule.json")
    read = rba.Rule.load(tmp_path / "rule.json")
    assert json.loads((tmp_path / "rule.json").read_text())["format_version"] == 3
    assert read.constraints == rule.constraints and read.constraints.limits == {"floor": 0.9, "odds": 0.1}
    assert read.reference.shares == corpus.reference.shares


@pytest.mark.slow
def test_the_four_fifths_rule_for_two_attributes_with_a_fixed_total():
    corpus = income("dev", ["sex", "race"], each_group=True)
    result = rba.calibrate(corpus, require={"impact": 0.8}, total={"yes": 1000})
    yes = yes_of(result.predictions)
    assert (result.status, yes.sum()) == ("optimal", 1000)
    for column in np.array([name.split(" & ") for name in result.predictions.groups]).T:
        assert rates(yes, column).min() >= 0.8 * rates(yes, column).max() - 1e-12


@pytest.mark.slow
def test_parity_of_many_classes_is_near_its_bound():
    result = rba.calibrate(census(), require={"parity": 0.01})
    labels, groups = result.predictions.labels, result.predictions.groups
    common = [label for label in set(labels) if (labels == label).sum() >= 10]
    assert max(np.ptp(rates(labels == label, groups)) for label in common) <= 0.01 + 1e-12
    assert result.feasible and result.score_lost <= 1.01 * result.score_lost_bound


@pytest.mark.parametrize("decimals", [9, 1])
def test_a_total_alone_needs_no_reference_and_treats_the_groups_alike(decimals, tmp_path):
    p, group, true = people(decimals=decimals)
    p = p.clip(0.01, 0.99)
    result = rba.calibrate(loaded(p, group, true), total={"yes": 300}, check=decimals == 9)
    yes = yes_of(result.predictions)
    assert result.feasible and yes.sum() == 300 and p[yes].min() >= p[~yes].max()
    assert [each["name"] for each in result.after.requirements] == ["total"]
    assert result.check is None or result.check["feasible"]
    assert "uses_group" not in [each["code"] for each in result.cautions]

    result.rule.save(tmp_path / "rule.json")
    rule = rba.Rule.load(tmp_path / "rule.json")
    assert rule.constraints.limits == {} and len(set(rule.cutoffs.values())) == 1
    assert abs(yes_of(rule.apply(p, group=group)).sum() - 300) <= (1 if decimals == 9 else 15)
    assert rba.audit(result.predictions, total={"yes": 300}).passed
    assert rba.audit(result.predictions, total={"yes": 299}).passed is False


def test_a_total_alone_among_many_labels_takes_the_cheapest_items():
    rng = np.random.default_rng(0)
    scores, group = rng.normal(size=(600, 3)), GROUPS[rng.integers(3, size=600)]
    corpus = rba.load(scores, labels=["x", "y", "z"], group=group)
    result = rba.calibrate(corpus, total={"x": 260})
    lead = scores[:, 0] - scores[:, 1:].max(axis=1)
    assert set(np.flatnonzero(result.predictions.labels == "x")) == set(np.argsort(-lead)[:260])


def test_a_total_beside_a_reference_keeps_the_default_margin():
    result = rba.calibrate(income(), total="keep")
    assert [each["name"] for each in result.after.requirements] == ["shares", "total"]


def test_a_total_alone_shares_tied_places_among_the_groups():
    group = np.repeat(GROUPS, 400)
    p = np.tile([0.2, 0.6, 0.6, 0.9], 300)
    yes = yes_of(rba.calibrate(loaded(p, group), total={"yes": 600}).predictions)
    assert yes.sum() == 600 and yes[p == 0.9].all()
    assert rates(yes, group, p == 0.6) == pytest.approx([0.5] * 3, abs=0.1)
