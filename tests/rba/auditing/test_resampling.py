"""The intervals against the spread of fresh simulated samples."""

import numpy as np
import pytest

from rba import metrics
from rba.auditing import Tally, audit_tally
from rba.constraints.options import Constraints
from rba.core.decisions import Decisions
from tests.rba.auditing.builders import GROUPS, audit_counts, counts, reference


@pytest.mark.slow
def test_the_amplification_interval_covers_the_population_value():
    rng, training = np.random.default_rng(0), {"a": [70, 30], "b": [20, 80], "c": [60, 40]}
    population = np.array([[0.3, 0.1], [0.05, 0.35], [0.1, 0.1]])
    true = metrics.amplification(list(training.values()), population)
    covered = 0
    for _ in range(100):
        sample = rng.multinomial(400, population.ravel()).reshape(3, 2)
        low, high = audit_counts(training, dict(zip(training, sample, strict=True))).intervals[
            "amplification"
        ]
        covered += low <= true <= high
    assert 88 <= covered <= 99


def test_labels_that_occur_together_are_resampled_together():
    # Twenty copies of one label tell no more than one. The rows are sorted by group, as files often are.
    labels, group = tuple(f"l{i}" for i in range(20)), np.repeat([0, 1], [1400, 600])
    tally = Tally.of(Decisions.from_matrix(labels, GROUPS, np.ones((2000, 20), dtype=bool), group))
    low, high = audit_tally(tally, reference(dict.fromkeys(labels, (60, 40))), Constraints()).intervals[
        "amplification"
    ]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.7 * 0.3 / 2000), rel=0.2)


def test_every_interval_holds_its_figure_even_when_all_labels_sit_on_the_edge():
    labels = [f"l{i}" for i in range(200)]
    audit = audit_counts(dict.fromkeys(labels, (70, 30)), dict.fromkeys(labels, (15, 5)))
    assert audit.violations == 0
    for key, (low, high) in audit.intervals.items():
        assert low <= getattr(audit, key) < high


def test_chance_is_the_binomial_tail():
    labels = [f"l{i}" for i in range(200)]
    audit = audit_counts(dict.fromkeys(labels, (50, 50)), dict.fromkeys(labels, (5, 5)))
    assert audit.chance["violations"] == pytest.approx(200 * (1 - 252 / 1024), rel=0.02)


def test_the_seed_decides_the_draws_and_they_can_be_skipped():
    tally = Tally.of_counts(counts({"a": [301, 97]}))
    options = {"seed": 1}, {"seed": 1}, {"seed": 2}, {"seed": None}
    a, b, c, d = (audit_tally(tally, reference({"a": [60, 40]}), Constraints(), **o) for o in options)
    assert a.intervals == b.intervals != c.intervals
    assert set(d.intervals.values()) == {None} and d.amplification == a.amplification
