"""The projections, held against the definition on tiny simulated problems with ties and weights."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

from rba.solve.continuous import nearest_distributions, nearest_means


def distance(values, weights):
    points = np.concatenate(values)
    curves = [[w[v <= t].sum() / w.sum() for t in points] for v, w in zip(values, weights, strict=True)]
    return np.ptp(curves, axis=0).max()


def enumerated(values, weights, limit):
    """The least cost over every way to pool the values into ordered blocks, each at its own mean."""
    old, weight = np.concatenate(values), np.concatenate(weights)
    starts = np.cumsum([len(each) for each in values])[:-1]
    ways = [itertools.combinations_with_replacement(range(len(old)), len(each)) for each in values]
    costs = []
    for blocks in {
        tuple(np.unique(sum(way, ()), return_inverse=True)[1]) for way in itertools.product(*ways)
    }:
        new = (np.bincount(blocks, weight * old) / np.bincount(blocks, weight))[list(blocks)]
        split = np.split(new, starts)
        if all((np.diff(each) >= 0).all() for each in split) and distance(split, weights) <= limit + 1e-12:
            costs.append(weight @ (new - old) ** 2)
    return min(costs)


@pytest.mark.parametrize("seed", range(40))
def test_distributions_move_as_little_as_enumeration_finds(seed):
    rng = np.random.default_rng(seed)
    sizes = [(2, 3), (2, 2, 1), (3, 2), (1, 4)][seed % 4]
    values = [np.sort(rng.choice(6, size, replace=False) + 2.0 * rng.integers(3)) for size in sizes]
    weights = [rng.integers(1, 4, size).astype(float) for size in sizes]
    limit = rng.choice([0, 0.1, 0.25, 1 / 3, 0.5, 0.7])
    new = nearest_distributions(values, weights, np.full(len(sizes), limit / 2))
    assert distance(new, weights) <= limit + 1e-12
    assert all((np.diff(each) >= 0).all() for each in new)
    cost = sum(w @ (a - b) ** 2 for w, a, b in zip(weights, new, values, strict=True))
    assert cost == pytest.approx(enumerated(values, weights, limit), abs=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_limit_is_reached_and_not_passed_at_any_scale(scale):
    rng = np.random.default_rng(0)
    values = [scale * np.sort(1e3 + rng.normal(mean, 1 + mean, size)) for mean, size in [(0, 400), (1, 301)]]
    weights = [rng.random(len(each)) + 0.1 for each in values]
    assert 0.04 < distance(nearest_distributions(values, weights, np.full(2, 0.025)), weights) <= 0.05 + 1e-12


def test_distributions_that_are_close_enough_do_not_move():
    values = [np.arange(100) / 7, np.arange(100) / 7 + 0.2]
    new = nearest_distributions(values, [np.full(100, 0.3)] * 2, np.full(2, 0.025))
    assert np.array_equal(new, values)


@pytest.mark.parametrize("seed", range(5))
def test_means_move_as_little_as_a_general_solver_finds(seed):
    rng = np.random.default_rng(seed)
    means, weights = rng.normal(size=4), rng.random(4) + 0.1
    shifts = nearest_means(means, weights, np.full(4, 0.15))
    pairs = {"type": "ineq", "fun": lambda s: 0.3 - np.subtract.outer(means + s, means + s).ravel()}
    assert np.ptp(means + shifts) <= 0.3 + 1e-12
    assert weights @ shifts**2 == pytest.approx(
        minimize(lambda s: weights @ s**2, -means, constraints=pairs).fun, 1e-4
    )
