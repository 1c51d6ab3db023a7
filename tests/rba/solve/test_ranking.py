"""The ranking structure and its solver, against every ordering of tiny simulated queries."""

import itertools
import math

import numpy as np
import pytest

from rba.solve.ranking import RankingSolver
from rba.structures.ranking import Ranking


def tiny(seed):
    """Queries differ in length, and some are shorter than the list, lack a group, or tie throughout."""
    rng = np.random.default_rng(seed)
    query = rng.permutation(np.repeat(np.arange(3), rng.integers(1, 6, 3)))
    groups = ("a", "b", "c")[: rng.integers(2, 4)]
    group = rng.integers(-(seed % 3 == 0), len(groups), len(query))
    group[0] = 0
    scores = rng.integers(0, 3, len(query)) if seed % 2 else rng.normal(size=len(query))
    return Ranking(scores + 1.0 * (group == 0), query, group, groups, int(rng.integers(1, 4)))


def every_list(ranking, query):
    """The best score for each table of exposures that a query can have."""
    rows, best = np.flatnonzero(ranking.query == query).tolist(), {}
    for shown in itertools.permutations(rows, min(ranking.top, len(rows))):
        exposure, score = [0.0] * (len(ranking.groups) + 1), 0.0
        for rank, row in enumerate(shown, 1):
            exposure[ranking.group[row]] += 1 / math.log2(1 + rank)
            score += ranking.scores[row] / math.log2(1 + rank)
        best[tuple(exposure)] = max(score, best.get(tuple(exposure), -math.inf))
    return best


def candidate_shares(ranking):
    counts = np.bincount(ranking.group[ranking.group >= 0], minlength=len(ranking.groups))
    return counts / counts.sum()


def gap(exposure, target):
    return np.abs(exposure[:-1] / exposure[:-1].sum() - target).max() if exposure[:-1].any() else math.inf


def least_lost(ranking, target, margin):
    lists = [every_list(ranking, query) for query in range(len(ranking))]
    scores = [
        sum(score for _, score in answer)
        for answer in itertools.product(*(each.items() for each in lists))
        if gap(np.sum([exposure for exposure, _ in answer], axis=0), target) <= margin + 1e-12
    ]
    return sum(max(each.values()) for each in lists) - max(scores) if scores else None


@pytest.mark.parametrize("seed", range(12))
def test_decoding_and_the_lists_near_the_best_match_enumeration(seed):
    ranking = tiny(seed)
    offsets = np.random.default_rng(seed).integers(-1, 2, len(ranking.groups) + 1).astype(float)
    ranks = ranking.decode(offsets)
    worth = ranking.gains(ranks) + ranking.exposure(ranks) @ offsets
    for block in ranking.shortlists:
        ways = block.near(offsets, 0.7, 1000, np.random.default_rng(0))
        exposure = block.figures(ways.owner, ways.order)[1]
        for at, query in enumerate(block.queries):
            every = {key: score + key @ offsets for key, score in every_list(ranking, query).items()}
            assert worth[query] == pytest.approx(max(every.values()))
            near = {tuple(np.round(key, 9)) for key, value in every.items() if value >= worth[query] - 0.7}
            assert ways.complete and set(map(tuple, exposure[ways.owner == at].round(9))) == near


@pytest.mark.parametrize("seed", range(20))
def test_the_answer_is_the_best_of_all_orderings(seed):
    ranking = tiny(seed)
    target, margin = candidate_shares(ranking), [0.02, 0.05, 0.1, 0.2, 0][seed % 5]
    answer, best = RankingSolver(ranking, 10, 0).solve(target, margin), least_lost(ranking, target, margin)
    if best is None:
        assert answer.status == "infeasible"
        return
    assert answer.status == "optimal" and answer.bound <= best + 1e-9
    assert answer.lost == pytest.approx(best, rel=1e-4, abs=1e-9)
    assert gap(ranking.exposure(answer.ranks).sum(axis=0), target) <= margin + 1e-12
    assert (ranking.gains(ranking.decode()) - ranking.gains(answer.ranks)).sum() == pytest.approx(answer.lost)
    for query, size in enumerate(ranking.sizes):
        own = answer.ranks[ranking.query == query]
        assert sorted(own[own > 0]) == list(range(1, min(size, ranking.top) + 1))


@pytest.mark.slow
def test_one_long_list_of_ties_is_interleaved():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=1000)
    ranking = Ranking(
        np.round(rng.normal(size=1000) + group / 2), np.zeros(1000, int), group, tuple("abc"), 100
    )
    answer = RankingSolver(ranking, 60, 0).solve(target := candidate_shares(ranking), 0.007)
    assert gap(ranking.exposure(answer.ranks)[0], target) <= 0.007 and answer.lost < 1.1 * answer.bound


@pytest.mark.parametrize(("groups", "decimals"), [(2, 9), (5, 9), (2, 0), (4, 0)])
def test_many_queries_end_within_a_fiftieth_of_a_percent_of_the_bound(groups, decimals):
    rng = np.random.default_rng(groups)
    query = np.repeat(np.arange(2000), rng.integers(3, 40, 2000))
    group = rng.integers(groups, size=len(query))
    scores = np.round(rng.normal(size=len(query)) + group / (groups - 1), decimals)
    ranking = Ranking(scores, query, group, tuple("abcde"[:groups]), 10)
    answer = RankingSolver(ranking, 60, 0).solve(target := candidate_shares(ranking), 0.02)
    assert gap(ranking.exposure(answer.ranks).sum(axis=0), target) <= 0.02 + 1e-12
    assert 0 < answer.bound <= answer.lost <= 1.0002 * answer.bound
