"""What has names is matched by them. Two columns of 0 and 1 would pass for each other by position."""

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.samples import assert_says, refusal

READ = {"score_column": "score", "positive": "yes"}
PARITY = {"require": {"parity": 0.1}}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    female, young = rng.integers(2, size=(2, 600))
    return pd.DataFrame({"female": female, "young": young, "score": rng.random(600) ** (1 + 2 * female)})


@pytest.fixture(scope="module")
def rule(people):
    return rba.calibrate(people, group=["female", "young"], **READ, **PARITY).rule


def test_a_rule_takes_its_group_columns_in_any_order(people, rule):
    swapped, expected = people[["young", "female"]], list(rule.apply(people).labels)
    renamed = people.rename(columns={"young": "minor"})
    for scores, group in [
        (people, ["young", "female"]),
        (renamed, ["minor", "female"]),
        (people[["score"]], swapped),
        (people.score, swapped),
        (people.score, swapped.to_dict("list")),
    ]:
        assert list(rule.apply(scores, group=group).labels) == expected
    assert list(rule.apply(0.3, group={"young": 0, "female": 1}).labels) == ["yes"]
    assert list(rule.apply(0.3, group={"young": 1, "female": 0}).labels) == ["no"]


def test_a_reference_may_have_its_group_columns_in_another_order(people):
    people = people.assign(label=np.where(people.score > 0.5, "yes", "no"))
    reference, options = (people.label, people[["young", "female"]]), {"group": ["female", "young"]}
    for audit in (
        rba.audit(people, reference, **options),
        rba.audit(scores=people, reference=reference, **options, **READ),
    ):
        assert audit.deviation == pytest.approx(0)


def test_a_holdout_that_was_loaded_in_another_order_is_refused(people):
    corpus, holdout = (rba.load(people, group=g, **READ) for g in (["female", "young"], ["young", "female"]))
    assert_says(
        refusal(rba.calibrate, corpus, holdout=holdout, **PARITY), "another order", "'female', 'young'"
    )


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_the_scores_of_one_item_are_matched_by_label(form):
    logits = np.random.default_rng(0).normal(size=(200, 3))
    rule = rba.calibrate(logits, labels=["x", "y", "z"], group=["a", "b"] * 100, **PARITY).rule
    assert list(rule.apply(form({"z": -1.0, "y": 0.0, "x": 9.0}), group="a").labels) == ["x"]
