import doctest
import math
from fractions import Fraction

import numpy as np
import pytest

from rba import metrics
from rba.core.errors import InputError
from rba.metrics import correlation, guesser, intervals, shares, tables


@pytest.mark.parametrize("module", [correlation, guesser, intervals, shares, tables])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_dataset_bias():
    bias = metrics.dataset_bias([[1, 2], [0, 0]])
    assert bias[0, 0] == 1 / 3 and np.isnan(bias[1]).all()


def test_signs_cancel_in_amplification_but_not_in_deviation():
    reference, predicted = [[0.7, 0.3]] * 2, [[0.9, 0.1], [0.5, 0.5]]
    assert metrics.amplification(reference, predicted) == pytest.approx(0)
    assert metrics.deviation(reference, predicted) == pytest.approx(0.2)


def test_an_even_label_adds_nothing_and_stays_in_the_denominator():
    assert metrics.amplification([[5, 5], [6, 4]], [[9, 1], [8, 2]]) == pytest.approx(0.1)
    assert metrics.amplification([[0.1, 0.1, 0.1]], [[1, 0, 0]]) == 0


def test_each_over_represented_group_counts():
    assert metrics.amplification([[4, 4, 2]], [[6, 3, 1]]) == pytest.approx(0.2 - 0.1)


def test_a_label_never_predicted_is_no_pass():
    reference, predicted = [[6, 4], [6, 4]], [[9, 1], [0, 0]]
    assert metrics.violation_rate(reference, predicted) == 1
    assert metrics.amplification(reference, predicted) == pytest.approx(0.3)
    assert math.isnan(metrics.violation_rate(reference, [[0, 0], [0, 0]]))


def test_the_edge_is_inside_and_a_hair_beyond_is_not():
    assert not metrics.violations([[0.5, 0.5]], [[0.55, 1 - 0.55]]).any()
    big = 10**14
    assert not metrics.violations([[7, 3]], [[75 * big, 25 * big]]).any()
    assert metrics.violations([[7, 3]], [[75 * big + 1, 25 * big]]).all()


def test_violations_agree_with_fractions():
    rng = np.random.default_rng(0)
    reference, predicted = rng.multinomial(20, [0.5, 0.3, 0.2], size=(2, 500))
    expected = [Fraction(int(gap), 20) > Fraction(1, 10) for gap in abs(reference - predicted).max(axis=1)]
    assert metrics.violations(reference, predicted, 0.1).tolist() == expected


def test_amplification_in_distribution():
    masses = np.array([[0.6, 0.3], [0.3, 0.5], [0.7, 0.1]])
    assert metrics.amplification([[6, 4]], [masses.sum(axis=0)]) == pytest.approx(0.04)
    assert metrics.amplification([[6, 4]], [np.bincount(masses.argmax(axis=1))]) == pytest.approx(2 / 3 - 0.6)


def test_skew_summary():
    summary = metrics.skew_summary([[2, 1], [3, 1], [1, 1], [1, 9]], [[1, 1], [1, 0], [1, 0], [0, 1]])
    assert (summary.leaning, summary.strong, summary.amplified) == ((0.5, 0.25), 0.5, 0.5)
    assert summary.strong_amplification == pytest.approx((0.25 + 0.1) / 2)


def test_share_interval_is_wilsons():
    low, high = metrics.share_interval([[81, 182], [0, 20]])  # Newcombe (1998), table I
    assert [*low[:, 0].round(4), *high[:, 0].round(4)] == [0.2553, 0, 0.3662, 0.1611]


def test_directional_amplification():
    items, true = [50, 50, 30], [[40, 10, 20]]
    sign = metrics.correlation_sign(true, items)
    assert sign.tolist() == [[1, -1, 1]]
    assert metrics.group_to_label(sign, true, [[40, 0, 30]], items) == pytest.approx(0.1778, abs=5e-5)
    assert metrics.label_to_group(sign, true, [[47, 3, 20]]) == pytest.approx((0.1 + 0.1 + 0) / 3)


def test_magnitude_puts_the_marginal_first():
    expected = 0.7 * math.log(0.7 / 0.9) + 0.3 * math.log(0.3 / 0.1)
    assert metrics.magnitude([[45, 25], [5, 25]])[0] == pytest.approx(expected)
    assert metrics.magnitude([[45, 25], [5, 25]], base=2)[0] == pytest.approx(expected / math.log(2))


def test_an_empty_cell_is_infinite_unless_smoothed_and_an_empty_row_changes_nothing():
    counts = [[10, 5, 0], [0, 5, 0], [0, 0, 0]]
    assert metrics.magnitude(counts)[0] == math.inf and np.isnan(metrics.magnitude(counts)[2])
    smoothed = metrics.magnitude(counts, smoothing=1)
    assert smoothed[:2] == pytest.approx(metrics.magnitude([[11, 6], [1, 6]])) and np.isnan(smoothed[2])
    assert metrics.prevalence(counts, 100) == 0.5


def test_independence_is_not_biased_even_at_threshold_zero():
    assert metrics.prevalence(np.outer([3, 7, 11], [13, 17, 19]), 0) == 0


def test_the_curve_steps_where_prevalence_does():
    counts = np.random.default_rng(1).integers(0, 6, size=(3, 12))
    thresholds, values = metrics.prevalence_curve(counts)
    assert thresholds[0] == 0 and len(thresholds) > 3
    assert values.tolist() == [metrics.prevalence(counts, threshold) for threshold in thresholds]


def test_a_value_aligns_with_the_target_that_it_favours_even_a_minority():
    kinds = metrics.alignment([[900, 6], [50, 4]])
    assert kinds.tolist() == [["neutral", "conflicting"], ["neutral", "aligned"]]


def test_the_older_measures():
    counts = [[30, 10], [30, 0]]
    assert metrics.attribute_given_target(counts).tolist() == [[0.75, 0.25], [1, 0]]
    assert metrics.target_given_attribute(counts).tolist() == [[0.5, 1], [0.5, 0]]
    assert metrics.conditional_entropy(counts, base=2) == pytest.approx(6 / 7)


def test_accuracies():
    hits, totals = [[9, 1], [0, 4]], [[10, 4], [0, 6]]
    assert metrics.accuracy(hits, totals) == 0.7
    assert metrics.accuracy(hits, totals, np.eye(2, dtype=bool)) == 13 / 16
    assert math.isnan(metrics.accuracy(hits, totals, np.zeros((2, 2), dtype=bool)))
    assert metrics.worst_group_accuracy(hits, totals) == 0.25


@pytest.mark.parametrize(
    "call",
    [
        lambda: metrics.dataset_bias([1, 2]),
        lambda: metrics.dataset_bias([[1, -2]]),
        lambda: metrics.dataset_bias([[1, math.nan]]),
        lambda: metrics.dataset_bias([[1, 2], [3]]),
        lambda: metrics.amplification([[1, 2]], [[1, 2], [3, 4]]),
        lambda: metrics.amplification([[0.7]], [[0.9]]),
        lambda: metrics.violations([[1, 2]], [[1, 2]], 5),
        lambda: metrics.magnitude([[1, 2]], smoothing=-1),
        lambda: metrics.magnitude([[1, 2]], base=1),
        lambda: metrics.prevalence([[1, 2]], math.nan),
        lambda: metrics.group_to_label([[1]], [[1, 2]], [[1, 2]]),
        lambda: metrics.accuracy([3], [2]),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()
