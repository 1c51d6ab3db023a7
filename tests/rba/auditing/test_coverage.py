"""How often the intervals of gaps and ratios hold the figure of a simulated population."""

import numpy as np
import pytest

import rba
from rba.metrics import intervals
from tests.rba.auditing.builders import audit_counts

POPULATIONS = {
    "two apart": ([0.3, 0.5], [400, 600]),
    "two equal": ([0.4, 0.4], [300, 900]),
    "rare label": ([0.02, 0.06], [300, 500]),
    "five equal": ([0.3] * 5, [40, 80, 200, 500, 2000]),
    "five apart": ([0.1, 0.25, 0.3, 0.3, 0.32], [40, 80, 200, 500, 2000]),
    "sixty": (np.linspace(0.4, 0.5, 60), [100] * 60),
}


def covered(ends, value):
    return np.mean((ends[0] <= value + 1e-12) & (value - 1e-12 <= ends[1]))


@pytest.mark.parametrize("name", POPULATIONS)
def test_gaps_and_ratios_are_covered(name):
    rates, sizes = map(np.array, POPULATIONS[name])
    part = np.random.default_rng(0).binomial(sizes, rates, (2000, len(sizes)))
    whole, pairs = np.broadcast_to(sizes, part.shape), intervals.count_pairs(sizes)
    gap = covered(intervals.gap_interval(part, whole, pairs), np.ptp(rates))
    ratio = covered(intervals.ratio_interval(part, whole, pairs), rates.min() / rates.max())
    assert min(gap, ratio) >= 0.935
    # With two groups nothing is corrected for, so they are no wider than they need be.
    assert len(sizes) > 2 or max(gap, ratio) <= 0.965
    rows = np.array([intervals.ratio_to_highest_intervals(each, sizes) for each in part[:300]])
    assert min(covered(rows[:, :, g].T, rates[g] / rates.max()) for g in range(len(sizes))) >= 0.92


def test_the_difference_of_two_rates_is_newcombes_published_one():
    low, high = intervals.gap_interval(np.array([[56, 48]]), np.array([[70, 80]]), 1)
    assert (low[0], high[0]) == pytest.approx((0.0524, 0.3339), abs=5e-5)


@pytest.mark.slow
def test_an_audits_intervals_cover_every_family_with_sampling_weights():
    rng, items = np.random.default_rng(1), 900
    true_rate, gets = np.array([0.3, 0.5, 0.4]), np.array([[0.1, 0.7], [0.2, 0.8], [0.1, 0.6]])
    rate = gets[:, 0] * (1 - true_rate) + gets[:, 1] * true_rate
    shares, target = np.array([rate, 1 - rate]) / [[rate.sum()], [3 - rate.sum()]], 1 / 3
    expected = {
        "shares": np.abs(shares - target).max(),
        "floor": (shares / target).min(),
        "parity": np.ptp(rate),
        "impact": rate.min() / rate.max(),
        "opportunity": np.ptp(gets[:, 1]),
        "odds": np.ptp(gets, axis=0).max(),
    }
    training = {label: dict.fromkeys("012", 100) for label in "01"}
    held = dict.fromkeys(expected, 0)
    for _ in range(100):
        group = rng.integers(3, size=items)
        true = 1 * (rng.random(items) < true_rate[group])
        given = {"group": group, "true_label": true, "weight": rng.lognormal(sigma=0.5, size=items)}
        label = 1 * (rng.random(items) < gets[group, true])
        audit = rba.audit(
            label, training, require=dict.fromkeys(expected, 0.5), positive=1, favorable=1, **given
        )
        for each in audit.requirements:
            assert each["interval"][0] <= each["value"] <= each["interval"][1]
            held[each["name"]] += each["interval"][0] <= expected[each["name"]] <= each["interval"][1]
    assert min(held.values()) >= 90, held


@pytest.mark.parametrize(("selected", "conclusive"), [(38, 0), (20, 1)])
def test_a_miss_is_conclusive_when_its_interval_is_beyond_the_limit(selected, conclusive):
    table = {"yes": [50, selected], "no": [50, 100 - selected]}
    audit = audit_counts(table, table, positive="yes", require={"impact": 0.8})
    finding = audit.requirements[0]
    assert (finding["met"], finding["conclusive"], finding["interval"][1] < 0.8) == (
        False,
        conclusive,
        conclusive,
    )
    assert audit.labels[1]["requirements"]["impact"]["interval"] == finding["interval"]
    assert {gap["name"]: gap["interval"] for gap in audit.gaps}["impact"] == finding["interval"]


def test_a_small_group_that_fails_has_an_interval_too():
    table = {"yes": [200, 95, 0], "no": [200, 105, 29]}
    finding = audit_counts(table, table, "abc", positive="yes", require={"impact": 0.8}).requirements[0]
    assert finding["interval"][0] == finding["value"] == 0 < finding["interval"][1] < 0.4
    assert finding["conclusive"] == 1
