import json
from dataclasses import replace

import numpy as np
import pytest

from rba.auditing import Tally, audit_tally
from rba.auditing.tally import Split
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.constraints.scope import Columns
from rba.core.counts import Counts
from rba.core.decisions import Decisions, Truth
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.files.output import to_json
from tests.rba.auditing.builders import audit_counts, counts, decisions, entry, reference, tally_rows

LABELS, GROUPS = tuple("abcde"), ("x", "y", "z")
REFERENCE = Reference.from_counts(
    Counts(LABELS, GROUPS, np.random.default_rng(0).integers(20, 90, (5, 3)), [200, 220, 240])
)


def simulated(multi_label, items=600):
    """Predicted and true (labels, groups), as arrays that can be sliced."""
    rng = np.random.default_rng(1)
    labels = rng.random((2, items, 5)) < 0.3 if multi_label else rng.integers(5, size=(2, items))
    return list(zip(labels, rng.integers(-1, 3, size=(2, items)), strict=True))


def rows(label, group, label_order=range(5), group_order=range(3)):
    labels, groups = tuple(LABELS[i] for i in label_order), tuple(GROUPS[g] for g in group_order)
    group = np.append(np.argsort(group_order), -1)[group]
    if label.ndim == 2:
        return Decisions.from_matrix(labels, groups, label[:, list(label_order)], group)
    return Decisions(labels, groups, np.argsort(label_order)[label], group)


def audit_of(predicted, true, held=REFERENCE, **options):
    tally = Tally.of(rows(*predicted), Truth(rows(*true), True, True))
    return audit_tally(tally, held, Constraints(), **options)


@pytest.mark.parametrize("multi_label", [False, True])
def test_batches_and_the_order_of_names_change_nothing(multi_label):
    predicted, true = simulated(multi_label)
    rng, tally = np.random.default_rng(2), Tally()
    for part in np.split(np.arange(600), [1, 1, 250]):
        shuffled = [
            rows(a[part], b[part], rng.permutation(5), rng.permutation(3)) for a, b in (predicted, true)
        ]
        tally += Tally.of(shuffled[0], Truth(shuffled[1], True, True), first=part[0] if len(part) else 0)
    backwards = Reference.from_counts(REFERENCE.counts.aligned(LABELS[::-1], GROUPS[::-1]))
    whole = audit_of(predicted, true)
    assert whole.intervals["amplification"] is not None
    assert to_json(audit_tally(tally, backwards, Constraints()).to_dict()) == to_json(whole.to_dict())


def test_rows_weights_and_counts_agree():
    each = Tally.of(decisions(["a"] * 40, ["man"] * 30 + ["woman"] * 10))
    weighted = Tally.of(decisions(["a", "a"], ["woman", "man"]), weights=np.array([10.0, 30.0]))
    counted = Tally.of_counts(counts({"a": [30, 10]}))
    texts = {
        to_json(audit_tally(t, reference({"a": [50, 50]}), Constraints()).to_dict())
        for t in (each, weighted, counted)
    }
    assert len(texts) == 1 and json.loads(texts.pop())["violations"] == 1


@pytest.mark.parametrize("multi_label", [False, True])
def test_task_scores_and_rates_match_a_recount(multi_label):
    (label, group), (true_label, true_group) = predicted, true = simulated(multi_label)
    audit = audit_of(predicted, true)
    on, truly = (x if multi_label else np.eye(5, dtype=bool)[x] for x in (label, true_label))
    assert audit.accuracy == (None if multi_label else (label == true_label).mean())
    assert audit.macro_f1 == pytest.approx((2 * (on & truly).sum(0) / (on.sum(0) + truly.sum(0))).mean())
    assert audit.group_accuracy == (group == true_group).mean()
    assert (audit.items, audit.ungrouped) == (600, (group < 0).sum())

    cell, member = entry(audit, "c")["groups"]["y"], true_group == 1
    assert cell["count"] == on[group == 1, 2].sum()
    assert cell["selection_rate"] == on[member, 2].mean()
    assert cell["false_positive_rate"] == on[member & ~truly[:, 2], 2].mean()
    assert cell["false_negative_rate"] == (~on[member & truly[:, 2], 2]).mean()
    wrong = (on != truly)[member].sum() / (on[member].sum() + truly[member].sum())
    assert audit.groups[1]["error_rate"] == pytest.approx(wrong)

    training = REFERENCE.counts
    sign = np.sign(training.shares - training.group_items / 660)
    cells = list(np.ndindex(5, 3))
    forward = [on[true_group == g, i].mean() - truly[true_group == g, i].mean() for i, g in cells]
    back = [(group[truly[:, i]] == g).mean() - (true_group[truly[:, i]] == g).mean() for i, g in cells]
    assert list(audit.directional.values()) == pytest.approx(
        [np.mean(sign.ravel() * d) for d in (forward, back)]
    )


def test_rows_without_a_true_label_are_audited_but_not_scored():
    tally = tally_rows({("a", "man", "a"): 6, ("a", "man", "b"): 2, ("a", "woman", None): 12})
    audit = audit_tally(tally, reference({"a": [50, 50]}), Constraints())
    assert (audit.accuracy, entry(audit, "a")["count"], audit.groups[1]["error_rate"]) == (0.75, 20, None)


@pytest.mark.parametrize("no_amplification", [False, True])
def test_the_audit_and_the_solvers_band_agree(no_amplification):
    rng = np.random.default_rng(3)
    labels = [f"{i:03}" for i in range(300)]
    training = rng.multinomial(rng.choice([40, 60, 100], 300), [0.5, 0.3, 0.2])
    table = rng.multinomial(rng.choice([5, 10, 20], 300), [0.5, 0.3, 0.2])
    options = {"margin": 0.1, "no_amplification": no_amplification}
    audit = audit_counts(*(dict(zip(labels, x, strict=True)) for x in (training, table)), GROUPS, **options)
    band = Shares.over_groups(
        Reference.from_counts(Counts(labels, GROUPS, training)), Constraints(**options), labels, GROUPS
    )
    assert [e["violation"] or e["above_cap"] for e in audit.labels] == band.outside(table).tolist()
    assert audit.constrained == band.checked(table).sum()


def test_a_label_above_its_cap_fails_without_being_a_violation():
    audit = audit_counts({"a": [70, 30]}, {"a": [7200, 2800]}, no_amplification=True)
    assert (audit.violations, audit.above_cap, audit.passed, audit.conclusive) == (0, 1, False, 1)
    assert audit_counts({"a": [70, 30]}, {"a": [7, 3]}, no_amplification=True).passed


def test_each_unchecked_label_has_its_reason():
    training = {"fine": [40, 40], "rare": [20, 20], "unused": [40, 40], "few": [40, 40], "other": [40, 40]}
    predicted = {"fine": [5, 5], "rare": [9, 9], "few": [5, 4], "new": [9, 9], "other": [9, 9]}
    audit = audit_counts(training, predicted, labels=("fine", "rare", "unused", "few", "new"))
    assert {label["label"]: label["reason"] for label in audit.labels} == {
        "fine": None,
        "rare": "seen under 50 times in training",
        "unused": "never predicted",
        "few": "predicted under 10 times",
        "new": "not in the reference",
        "other": "left out by --labels",
    }


def test_a_group_that_is_never_predicted_has_share_zero_and_an_unknown_one_is_refused():
    tally = Tally.of(decisions(["a"] * 20, ["man"] * 20))
    audit = audit_tally(tally, reference({"a": [50, 50]}), Constraints())
    assert entry(audit, "a")["groups"]["woman"]["share"] == 0 and audit.violations == 1
    tally += Tally.of(decisions(["a"], ["child"]))
    with pytest.raises(InputError, match=r"'child' is none of the known ones \('man', 'woman'\)"):
        audit_tally(tally, reference({"a": [50, 50]}), Constraints())


def test_an_empty_tally_checks_nothing():
    audit = audit_tally(Tally(), REFERENCE, Constraints())
    assert audit.passed is None and json.loads(to_json(audit.to_dict()))["amplification"] is None
    with pytest.raises(InputError, match="no label can be checked: there are no predictions"):
        audit.require_checked()


def test_expected_counts_stand_beside_the_decisions():
    tally = Tally.of_counts(counts({"a": [20, 10]}))
    tally = tally.with_expected(counts({"a": [16.0, 9.0]}))
    audit = audit_tally(tally, reference({"a": [60, 40]}), Constraints())
    assert audit.violations == 1 and audit.comparisons["distribution"]["violations"] == 0
    assert audit.comparisons["distribution"]["amplification"] == pytest.approx(0.04)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_column_alone_is_audited_as_if_it_were_the_only_one(multi_label):
    columns = {"side": ("x", "y", "x"), "place": ("p", "q", "r")}
    predicted, true = simulated(multi_label)
    alone = audit_of(predicted, true, replace(REFERENCE, attributes=columns)).attributes["side"]
    merge = np.array([[1, 0], [0, 1], [1, 0]])
    merged = Counts(LABELS, GROUPS[:2], REFERENCE.counts.table @ merge, REFERENCE.counts.group_items @ merge)
    pairs = [(label, np.where(group == 2, 0, group)) for label, group in (predicted, true)]
    direct = audit_of(*pairs, Reference.from_counts(merged), columns=["side"])
    assert replace(alone, group_accuracy=direct.group_accuracy, selection=direct.selection) == direct


@pytest.mark.parametrize("multi_label", [False, True])
def test_each_part_of_a_split_tally_is_the_tally_of_its_rows(multi_label):
    (label, group), (true_label, true_group) = simulated(multi_label)
    part, columns = np.arange(600) % 3, Columns(3, ungrouped=True, truth=True)

    def totals(chosen, **options):
        true = Truth(rows(true_label[chosen], true_group[chosen]), True, True)
        tally = Tally.of(rows(label[chosen], group[chosen]), true, **options)
        return np.array(tally.totals(columns, actual=True))

    together = totals(slice(None), split=Split(part, 3))
    assert all((together[:, each] == totals(part == each)).all() for each in range(3))
