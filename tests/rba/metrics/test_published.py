"""The figures that the papers' authors published, from their own tables."""

import csv

import pytest

from rba import metrics


def shares(real_data, name):
    with (real_data / "paper-results" / f"{name}_gender_ratio_dev_res.csv").open() as file:
        rows = list(csv.DictReader(file))
    columns = "training_ratio", "gender_ratio_before_RBA", "gender_ratio_after_RBA"
    return [[(float(row[column]), 1 - float(row[column])) for row in rows] for column in columns]


@pytest.mark.parametrize(
    ("name", "labels", "violations", "amplification"),
    [
        ("imSitu", 212, (154, 106), (0.0502234224, 0.0238762191)),
        ("COCO", 66, (40, 24), (0.0317425166, 0.0216953903)),
    ],
)
def test_before_and_after(real_data, name, labels, violations, amplification):
    training, *runs = shares(real_data, name)
    for predicted, outside, gain in zip(runs, violations, amplification, strict=True):
        assert metrics.violations(training, predicted).sum() == outside
        assert metrics.violation_rate(training, predicted) == outside / labels
        assert metrics.amplification(training, predicted) == pytest.approx(gain, abs=5e-11)


@pytest.mark.parametrize(
    ("name", "expected"), [("imSitu", (0.646, 0.538, 0.693, 0.0665)), ("COCO", (0.864, 0.455, 0.742, 0.0744))]
)
def test_summaries(real_data, name, expected):
    summary = metrics.skew_summary(*shares(real_data, name)[:2])
    rounded = [round(share, 3) for share in (summary.leaning[0], summary.strong, summary.amplified)]
    assert (*rounded, round(summary.strong_amplification, 4)) == expected
