import numpy as np
import pytest

import did
from did.data.benchmarks import COLORS, DISTRIBUTIONS, Distribution
from rba.core.errors import InputError


@pytest.mark.parametrize("features", range(11))
@pytest.mark.parametrize("correlation", [0.1, 0.5, 0.98, 1])
def test_the_joint_has_uniform_marginals_and_the_stated_correlation(features, correlation):
    joint = Distribution(features, correlation).joint()
    assert joint.min() >= 0
    assert joint.sum(axis=0) == pytest.approx([0.1] * 10)
    assert joint.sum(axis=1) == pytest.approx([0.1] * 10)
    assert np.diag(joint)[:features] / 0.1 == pytest.approx([correlation] * features)


def test_hmlp_by_hand():
    joint = DISTRIBUTIONS["hmlp"].joint()
    assert joint[0, 1] == joint[0, 9] == pytest.approx(0.002 / 9)
    assert joint[1, 0] == pytest.approx(0.002 / 9)
    assert joint[1, 1] == pytest.approx((0.1 - 0.002 / 9) / 9)
    kinds = DISTRIBUTIONS["hmlp"].kinds()
    assert (kinds[0, 0], kinds[1, 0], kinds[0, 1], kinds[1, 1]) == (
        "aligned",
        "conflicting",
        "neutral",
        "neutral",
    )


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_every_cell_is_within_one_of_its_quota(name):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=5003)
    counts = np.zeros((10, 10))
    np.add.at(counts, (labels, DISTRIBUTIONS[name].deal(labels, random)), 1)
    assert np.abs(counts - DISTRIBUTIONS[name].joint() * 10 * np.bincount(labels)[:, None]).max() < 1


@pytest.mark.parametrize("features, correlation", [(11, 0.5), (1.5, 0.5), (1, 0.05), (1, 98), (1, np.nan)])
def test_impossible_levels_are_refused(features, correlation):
    with pytest.raises(InputError):
        Distribution(features, correlation)


def test_dev_is_cut_from_training_and_balanced_like_test(digits):
    assert not set(digits.split("train").ids) & set(digits.split("dev").ids)
    for name in ("dev", "test"):
        assert np.ptp(digits.counts(name).table, axis=1).max() <= 1
    assert np.trace(digits.counts("train").table) / len(digits.split("train")) == pytest.approx(0.9, abs=0.01)


def test_the_background_has_the_attributes_color(digits):
    train = digits.split("train")
    assert train.images.pixels[:, :, 0, 0].tolist() == [
        list(COLORS[digits.values[v]]) for v in train.attributes
    ]


def test_the_seed_decides_the_data():
    a, b, c = (did.read_data(seed=seed).split("train").attributes for seed in (1, 1, 2))
    assert np.array_equal(a, b) and not np.array_equal(a, c)
