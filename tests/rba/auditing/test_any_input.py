"""Seeded tiny problems, with empty rows, groups and labels: each gives strict JSON and a report."""

from dataclasses import replace

import numpy as np
import pytest

import rba
from rba.auditing import Tally, audit_tally, measure_bias
from rba.auditing.references import rebase
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions, Truth
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.files.output import to_json

pytestmark = pytest.mark.filterwarnings("error")

LABELS, GROUPS = tuple("abc"), tuple("xyz")
CASES = 60


def sparse_counts(rng):
    return Counts(LABELS, GROUPS, rng.choice([0, 0, 1, 30, 400], (3, 3)) * rng.choice([1, 1, 0.37]))


def random_rows(rng, items, multi_label):
    group = rng.choice(rng.integers(-1, 3, 4), items)
    if multi_label:
        return Decisions.from_matrix(LABELS, GROUPS, rng.random((items, 3)) < rng.random(3) ** 2, group)
    return Decisions(LABELS, GROUPS, rng.choice(rng.integers(-1, 3, 4), items), group)


def random_audit(rng):
    reference = Reference.from_counts(
        sparse_counts(rng), {"p": tuple("uuv"), "q": tuple("rss")} if rng.random() < 0.2 else {}
    )
    if rng.random() < 0.2:
        reference = replace(reference, counts=None)
    predicted, items, multi_label = rng.random() < 0.5, rng.choice([0, 1, 40, 300]), rng.random() < 0.4
    truth = Truth(random_rows(rng, items, multi_label), rng.random() < 0.7, rng.random() < 0.5)
    weights = [None, None, rng.integers(0, 5, items), rng.random(items)][rng.integers(4)]
    shares = weights is not None and rng.random() < 0.3
    tally = Tally.of(
        random_rows(rng, items, multi_label), truth, weights, counted=not shares, group_predicted=predicted
    )
    constraints = Constraints(
        margin=float(rng.choice([0, 0.05, 0.3, 1])),
        min_count=int(rng.choice([0, 50])),
        min_predicted=int(rng.choice([0, 10])),
        no_amplification=rng.random() < 0.3,
    )
    against = str(rng.choice(["training", "training", "truth", "reweighted"]))
    try:
        reference = rebase(tally, reference, against)
    except InputError:
        against = "training"
    return audit_tally(
        tally, reference, constraints, against=against, positive="a" if rng.random() < 0.3 else None
    )


@pytest.mark.slow
def test_audits():
    outcomes = set()
    for seed in range(CASES):
        audit = random_audit(np.random.default_rng(seed))
        to_json(audit.to_dict())
        assert "nan" not in str(audit), seed
        assert audit.inconclusive + audit.conclusive >= max(audit.violations, audit.above_cap), seed
        assert audit.violations == sum(label["violation"] for label in audit.labels), seed
        outcomes.add(audit.passed)
    assert outcomes == {True, False, None}


@pytest.mark.slow
def test_tables():
    for seed in range(CASES):
        counts = sparse_counts(np.random.default_rng(seed))
        if min(np.count_nonzero(counts.totals), np.count_nonzero(counts.group_items)) < 2:
            with pytest.raises(InputError):
                measure_bias(counts)
            continue
        bias = measure_bias(counts, smoothing=seed % 2)
        to_json(bias.to_dict())
        assert "nan" not in str(bias), seed
        assert bias.alignment["neutral"] == pytest.approx(1 - bias.prevalence), seed


def test_a_negative_seed_is_refused_by_name():
    with pytest.raises(InputError, match="the seed must"):
        rba.audit({"label": ["a"], "group": ["m"]}, require={"parity": 0.1}, seed=-1)
