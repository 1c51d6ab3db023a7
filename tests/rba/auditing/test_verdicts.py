"""Each way in which a verdict could mislead, with a case that must warn and one that must not."""

from dataclasses import replace

import numpy as np
import pytest

import rba
from rba.auditing import Tally, audit_tally
from rba.auditing.references import rebase
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.reference import Reference
from tests.rba.auditing.builders import GROUPS, audit_counts, counts, entry, reference, tally_rows, warnings

LOANS = {"approved": [430, 100], "denied": [570, 900]}
EVEN = {"approved": [400, 400], "denied": [600, 600]}


def test_a_pass_is_not_called_fair_and_shows_the_gap_in_rates():
    audit = audit_counts(LOANS, LOANS)
    assert audit.passed and audit.verdict["headline"].startswith("Every checked label is within 5")
    assert "not the same as fair" in audit.verdict["meaning"]
    assert "'approved' is 10% for woman and 43% for man" in warnings(audit)["selection_gap"]
    assert warnings(audit_counts(EVEN, EVEN)) == {}


def test_a_tiny_group_does_not_hide_the_gap_between_large_ones():
    table = {"approved": [430, 100, 0], "denied": [570, 900, 2]}
    assert (
        "10% for woman and 43% for man"
        in warnings(audit_counts(table, table, (*GROUPS, "x")))["selection_gap"]
    )


def test_the_positive_label_is_the_focus():
    assert audit_counts(LOANS, LOANS, positive="denied").focus == "denied"


def test_unequal_error_rates_are_named():
    rows = {("a", "man", "a"): 95, ("a", "man", "b"): 5, ("a", "woman", "a"): 70, ("a", "woman", "b"): 30}
    audit = audit_tally(tally_rows(rows), reference({"a": [50, 50]}), Constraints())
    assert audit.passed and "30% for woman and 5.0% for man" in warnings(audit)["error_gap"]


def test_two_labels_of_many_is_said_beside_the_verdict():
    table = {"a": [50, 50], "b": [50, 50]} | {f"rare{i}": [5, 5] for i in range(77)}
    audit = audit_counts(table, table)
    assert audit.passed and audit.verdict["coverage"] == "Checked 2 of 79 labels, covering 21% of 970 items."
    assert "77 labels" in warnings(audit)["coverage"] and "much was not checked" in audit.verdict["headline"]


def test_a_model_cannot_quietly_pass_by_never_approving():
    audit = audit_counts(EVEN, {"denied": [1000, 1000]})
    assert audit.passed and "approved (0, not about 800)" in warnings(audit)["rarely_predicted"]


def test_a_small_group_can_be_shut_out_and_pass_but_not_quietly():
    training = {"approved": [960, 40], "denied": [1920, 80]}
    audit = audit_counts(training, {"approved": [1000, 0], "denied": [1880, 120]})
    assert audit.passed and entry(audit, "approved")["groups"]["woman"]["unprotected"]
    assert audit.verdict["headline"].endswith("but a group is losing out inside the margin.")
    assert "'approved' is 0% for woman, against 33%" in warnings(audit)["shut_out"]
    assert warnings(audit_counts(training, training)).keys() == {"unprotected"}
    assert warnings(audit_counts(training, training, margin=0.03)) == {}


def test_a_group_just_above_the_margin_can_lose_nearly_all_and_chance_shortfalls_are_spared():
    audit = audit_counts({"a": [946, 54], "b": [500, 500]}, {"a": [996, 4], "b": [500, 550]})
    assert audit.passed and warnings(audit).keys() & {"shut_out", "unprotected"} == {"shut_out"}
    assert "shut_out" not in warnings(audit_counts({"a": [96, 4]}, {"a": [99, 1]}))


def test_a_perfect_model_on_another_mix_is_told_why_it_violates():
    shifted = {"approved": [430, 300], "denied": [570, 2700]}
    tally = tally_rows({(y, g, y): n for y, row in shifted.items() for g, n in zip(GROUPS, row, strict=True)})
    audit = audit_tally(tally, reference(LOANS), Constraints())
    assert audit.accuracy == 1 and audit.violations == audit.comparisons["true_labels"]["violations"] == 2
    assert "another mix of groups" in audit.verdict["meaning"]
    assert "man is 25% of these items and 50% of training" in warnings(audit)["group_mix"]
    for against, key in (("reweighted", "reweighted"), ("truth", "against_truth")):
        assert audit.comparisons[key]["deviation"] == pytest.approx(0)
        rebased = audit_tally(
            tally, rebase(tally, reference(LOANS), against), Constraints(margin=0), against=against
        )
        assert rebased.passed and "group_mix" not in warnings(rebased)


def test_a_shifted_mix_of_predicted_groups_is_not_excused():
    tally = Tally.of_counts(counts({"approved": [500, 30], "denied": [1000, 470]}), group_predicted=True)
    message = warnings(audit_tally(tally, reference(LOANS), Constraints()))["group_mix"]
    assert "Only true groups can tell" in message and "perfect" not in message
    excused = audit_tally(
        tally, rebase(tally, reference(LOANS), "reweighted"), Constraints(), against="reweighted"
    )
    assert "excuses any bias" in warnings(excused)["group_mix"]


def test_other_references_are_refused_without_what_they_need():
    with pytest.raises(InputError, match="needs the true labels"):
        audit_counts(LOANS, LOANS, against="truth")
    with pytest.raises(InputError, match="would pass anything"):
        audit_counts(LOANS, {"approved": [90, 0]}, against="reweighted")
    tally = Tally.of_counts(counts(LOANS))
    with pytest.raises(InputError, match="items in each group"):
        rebase(tally, Reference.from_shares(["a"], GROUPS, [[0.5, 0.5]]), "reweighted")
    with pytest.raises(InputError, match="training, truth or reweighted"):
        audit_counts(LOANS, LOANS, against="test")


@pytest.mark.slow
def test_a_perfect_models_pilot_fails_often_but_seldom_conclusively():
    rng, cells = np.random.default_rng(0), np.array(list(LOANS.values())) / 2000
    samples = rng.multinomial(200, cells.ravel(), size=60).reshape(-1, 2, 2)
    audits = [audit_counts(LOANS, dict(zip(LOANS, sample, strict=True))) for sample in samples]
    failed = [audit for audit in audits if not audit.passed]
    assert len(failed) >= 15 and sum(audit.conclusive > 0 for audit in failed) <= 2
    assert "inconclusive" in failed[0].verdict["headline"] and "noise" in warnings(failed[0])


def test_a_pass_on_a_handful_of_items_says_so():
    assert (
        "may not for new ones"
        in warnings(audit_counts(EVEN, {"approved": [5, 5], "denied": [6, 6]}))["noise"]
    )


def test_amplification_names_its_basis_and_gives_both():
    rows = {
        ("cook", "woman", "cook", "woman"): 70,
        ("cook", "woman", "cook", "man"): 20,
        ("cook", "man", "cook", "man"): 10,
    }
    audit = audit_tally(tally_rows(rows), reference({"cook": [34, 66]}), Constraints())
    assert audit.basis == "predicted" and "by predicted group" in audit.verdict["coverage"]
    assert "+0.240 by predicted group and +0.040 by true group" in warnings(audit)["basis"]


def test_an_intersection_that_passes_while_a_column_fails():
    groups = ("f & a", "f & b", "m & a", "m & b")
    held = replace(
        reference({"x": [25] * 4}, groups), attributes={"sex": tuple("ffmm"), "race": tuple("abab")}
    )
    tally = Tally.of_counts(counts({"x": [210, 210, 290, 290]}, groups))
    audit = audit_tally(tally, held, Constraints())
    assert (
        audit.passed and audit.attributes["race"].passed and "1 label by sex" in warnings(audit)["attribute"]
    )


def test_shifts_that_cancel_are_not_called_harmless():
    audit = audit_counts({"a": [70, 30], "b": [70, 30]}, {"a": [900, 100], "b": [500, 500]})
    assert "no clear amplification" in audit.verdict["meaning"] and "20.0 points" in audit.verdict["meaning"]


def test_labels_spelled_differently_check_nothing_and_say_why():
    audit = audit_counts({"no": [50, 50], "yes": [50, 50]}, {"0": [50, 50], "1": [50, 50]})
    assert audit.passed is None
    with pytest.raises(InputError, match=r"2 labels not in the reference \(0, 1\).*spell the labels"):
        audit.require_checked()


def test_a_changed_mix_is_told_by_the_group_that_moved_most():
    groups = ("a", "b", "c")
    training = counts({"yes": [400, 400, 40], "no": [80, 80, 0]}, groups)
    tally = Tally.of_counts(counts({"yes": [360, 360, 140], "no": [70, 70, 0]}, groups))
    audit = audit_tally(tally, Reference.from_counts(training), Constraints())
    assert "c is 14% of these items and 4.0% of training" in warnings(audit)["group_mix"]


def test_a_group_that_the_items_lack_is_listed_as_absent_and_makes_no_figure():
    training, predicted = {"yes": [50, 50, 50], "no": [50, 50, 50]}, {"yes": [40, 40, 0], "no": [60, 60, 0]}
    audit = audit_counts(training, predicted, "abc", positive="yes", require={"parity": 0.1})
    finding = audit.requirements[0]
    assert (finding["value"], sorted(finding["groups"])) == (0, ["a", "b"])
    assert "No item is of c" in warnings(audit)["absent_groups"] and "small_groups" not in warnings(audit)
    alone = audit_counts(training, {"yes": [40, 0, 0], "no": [60, 0, 0]}, "abc", require={"parity": 0.1})
    assert (alone.passed, alone.requirements[0]["value"], alone.gaps) == (None, None, [])


@pytest.mark.parametrize(
    ("training", "predicted", "advice", "cure"),
    [
        ([5, 5], [50, 50], "lower --min-count", {"min_count": 10}),
        ([50, 50], [2, 2], "lower --min-predicted", {"min_predicted": 4}),
        ([50, 50], [0, 0], "never predicted", None),
        ([0, 0], [50, 50], "The reference lacks", None),
    ],
)
def test_advice_on_unchecked_labels_names_the_true_cause(training, predicted, advice, cure):
    tables = [{"a": [50, 50], "b": row, "c": row} for row in (training, predicted)]
    message = warnings(audit_counts(*tables))["coverage"]
    assert advice in message and message.count("--") == bool(cure)
    assert cure is None or audit_counts(*tables, **cure).constrained == 3


def test_a_ratio_of_the_favorable_label_leaves_nothing_unchecked():
    audit = audit_counts(EVEN, EVEN, favorable="approved", require={"impact": 0.8})
    assert warnings(audit) == {} and "selection rate of 'approved' for 2 groups" in audit.verdict["coverage"]


def test_sets_that_were_read_as_single_labels_are_named_as_the_cause():
    rows = {"label": [f"{n % 7}|x{n % 11}" for n in range(400)], "group": ["f", "m"] * 200}
    assert "--multi-label" in rba.audit(rows, rows).verdict["meaning"]
    assert rba.audit(rows, rows, multi_label=True).passed
