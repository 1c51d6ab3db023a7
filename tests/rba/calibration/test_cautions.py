"""What a calibration must say so that its verdict does not mislead. The data is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rba
from rba.calibration.cautions import with_cautions
from rba.core.cautions import ORDER
from rba.examples import census
from tests.rba.calibration.test_requirements import loaded, people

P, GROUP, TRUE = people()
OTHER_MIX = {"yes": {"a": 320, "b": 100, "c": 24}, "no": {"a": 200, "b": 260, "c": 86}}


def cautions(result):
    return {each["code"]: each["message"] for each in result.cautions}


@pytest.fixture(scope="module")
def parity():
    return rba.calibrate(loaded(P, GROUP, TRUE), require={"parity": 0.02}, total={"no": (0, 900)}, aim="edge")


def test_a_pass_that_changes_nothing_shows_the_gap_and_its_cure():
    own = np.where(P > 0.5, "yes", "no")
    result = rba.calibrate(loaded(P, GROUP, reference=(own, GROUP)))
    assert result.feasible and not result.changed
    assert result.cautions[0]["code"] == "selection_gap" and "impact=0.8" in result.cautions[0]["message"]


def test_cautions_hold_both_kinds_of_warning_in_order():
    parity = rba.calibrate(loaded(P, GROUP, TRUE), require={"parity": 0.3})
    assert parity.warnings and parity.after.warnings
    assert {each["message"] for each in parity.cautions} == {
        *parity.warnings,
        *(w["message"] for w in parity.after.warnings),
    }
    assert list(cautions(parity)) == [code for code in ORDER if code in cautions(parity)]
    assert "--blind" in cautions(parity)["uses_group"]


def test_a_total_that_moves_is_named_with_its_cures():
    corpus = loaded(P, GROUP, reference=OTHER_MIX)
    result = rba.calibrate(corpus, margin=0.035)
    moved = cautions(result)["total_moved"]
    assert f"{(result.predictions.labels == 'yes').sum()} items get 'yes', against {(P > 0.5).sum()}" in moved
    assert "--total keep" in moved
    assert "total_moved" not in cautions(
        rba.calibrate(corpus, margin=0.035, against="reweighted", total="keep")
    )


@pytest.mark.slow
def test_a_failure_that_the_mix_causes_points_to_the_other_reference():
    even = {label: {"a": 300, "b": 300, "c": 300} for label in ("yes", "no")}
    failed = rba.calibrate(loaded(P, GROUP, reference=even), margin=0.02, time_limit=2)
    assert not failed.feasible and failed.cautions[0]["code"] == "mix_at_fault"
    assert "--against reweighted" in failed.cautions[0]["message"] and "--labels" not in str(failed)


def test_a_rule_that_misses_or_does_not_help_is_called_so(parity):
    def codes(**changes):
        return set(cautions(with_cautions(replace(parity, **changes), ())))

    halfway = rba.audit(
        rba.calibrate(loaded(P, GROUP), require={"parity": 0.1}).predictions,
        positive="yes",
        require={"parity": 0.02},
        total={"no": (0, 900)},
    )
    assert not codes() & {"rule_misses", "rule_no_better", "rule_changes_more"}
    assert codes(rule_after=halfway) - codes() == {"rule_misses"}
    assert codes(rule_after=parity.before) - codes() == {"rule_no_better"}
    assert codes(changed=0, changed_labels=0) - codes() == {"rule_changes_more"}


def test_a_rule_that_does_not_help_on_new_items_is_called_so():
    swapped = np.select([GROUP == "a", GROUP == "c"], ["c", "a"], "b")
    result = rba.calibrate(loaded(P, GROUP), require={"parity": 0.02}, holdout=loaded(P, swapped))
    assert "held-out items the rule is no better than none" in cautions(result)["rule_no_better"]


def test_a_doubt_of_the_reader_stands_first():
    result = rba.calibrate(loaded(P, np.where(GROUP == "c", "?", GROUP)), require={"parity": 0.05})
    assert result.cautions[0]["code"] == "missing_marker" and result.warnings[0] not in result.notes


@pytest.mark.slow
def test_a_floor_ends_the_warning_that_a_group_is_losing_out():
    corpus = census()
    assert "--require floor=0.8" in cautions(rba.calibrate(corpus))["shut_out"]
    result = rba.calibrate(corpus, margin=0.05, require={"floor": 0.8})
    assert result.feasible and "losing out" not in str(result)
    assert not cautions(result).keys() & {"shut_out", "unprotected"}


@pytest.mark.slow
@pytest.mark.parametrize("blind", [False, True])
def test_expected_counts_are_audited_with_their_weights_and_truth(blind):
    weight = np.arange(len(P)) % 4 + 0.5
    guess = {"membership": 0.1 + 0.7 * (GROUP[:, None] == np.unique(GROUP))} if blind else {}
    corpus = loaded(P, GROUP, TRUE, weight=weight, **guess)
    result = rba.calibrate(corpus, require={"odds": 0.1}, total="keep", mode="distribution")
    p = result.predictions.probabilities[:, 1]
    gaps = [
        np.ptp([np.average(p, weights=weight * side * (g == GROUP)) for g in "abc"]) for side in (TRUE, ~TRUE)
    ]
    odds, total = result.after.requirements
    assert result.feasible and odds["value"] == pytest.approx(max(gaps))
    assert total["value"] == pytest.approx(abs(weight @ (p - P)), abs=1e-6)


def frame(rows=slice(None)):
    table = {"id": np.arange(len(P)), "sex": GROUP, "yes": P, "true_label": np.where(TRUE, "yes", "no")}
    return pd.DataFrame(table)[rows]


def test_items_of_the_fit_cannot_pass_as_held_out():
    asked = {"group": "sex", "positive": "yes", "require": {"parity": 0.2}}
    with pytest.raises(rba.InputError, match="100 of the held-out items are also"):
        rba.calibrate(frame(slice(500)), holdout=frame(slice(400, None)), confidence=0.9, **asked)
    result = rba.calibrate(frame(), holdout=frame(), **asked)
    assert result.cautions[0]["code"] == "not_held_out" and "are not new" in " ".join(str(result).split())

    renumbered = frame(slice(450, None)).assign(id=range(450))
    assert "not_held_out" not in cautions(rba.calibrate(frame(slice(450)), holdout=renumbered, **asked))


@pytest.mark.parametrize("total", ["keep", {"yes": 400}])
def test_a_total_on_new_items_misses_conclusively_only_beyond_chance(total):
    def held_out(p, group):
        asked = {"require": {"parity": 0.05}, "total": total, "holdout": loaded(p, group)}
        return rba.calibrate(loaded(P, GROUP), **asked).holdout.after.requirements[1]

    p, group, _ = people(seed=1)
    alike, shifted = held_out(p, group), held_out(p, np.where(group == "a", "c", group))
    assert (alike["met"], alike["conclusive"]) == (False, 0) and shifted["conclusive"]


def test_a_stream_is_advised_only_where_it_can_serve_the_rule(parity):
    plain = rba.calibrate(loaded(P, GROUP), require={"parity": 0.02}, aim="edge")
    for result, served in ((plain, True), (parity, False)):
        advice = cautions(with_cautions(replace(result, rule_after=result.before), ()))["rule_no_better"]
        assert ("--state" in advice) == served


def test_a_heavy_loss_of_accuracy_is_in_the_headline(parity):
    ruined = rba.calibrate(loaded(P, GROUP, TRUE), total={"yes": 100}, min_keep=0)
    fall = f"but accuracy falls from {ruined.before.accuracy:.1%} to {ruined.after.accuracy:.1%}."
    assert fall in " ".join(str(ruined).split()) and "falls from" not in str(parity)


def test_weights_are_named_where_they_count_and_where_they_are_missed():
    weight = np.linspace(0.5, 3, len(P))
    result = rba.calibrate(loaded(P, GROUP, weight=weight), require={"parity": 0.05})
    assert "by their weights" in result.after.verdict["coverage"]
    unweighted = rba.audit(result.predictions, rule=result.rule)
    assert "fitted with weights" in unweighted.notes[0] and "weights" not in unweighted.verdict["coverage"]
    assert not rba.audit(result.predictions, rule=result.rule, weight=weight).notes


def test_scores_are_not_audited_as_labels():
    with pytest.raises(rba.InputError, match="look like scores"):
        rba.audit(P.round(2), group=GROUP, require={"parity": 0.5})


def test_a_rule_takes_one_row_of_a_frame():
    rule = rba.calibrate(frame(), group="sex", positive="yes", require={"parity": 0.02}).rule
    assert [rule.apply(frame().iloc[i]).labels[0] for i in range(9)] == list(rule.apply(frame()).labels[:9])


def test_beside_a_stated_total_the_cure_is_to_keep_one_label():
    scores = np.random.default_rng(0).normal(size=(len(GROUP), 3))
    result = rba.calibrate(rba.load(scores, labels=["x", "y", "z"], group=GROUP), total={"x": 400})
    assert "--total LABEL=keep holds that" in cautions(result)["total_moved"]
