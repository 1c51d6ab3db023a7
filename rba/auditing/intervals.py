"""How much an audit's figures owe to the sample. The reference and the set of checked labels stay fixed.

A requirement's interval is put together from the Wilson intervals of its rates or shares. Those of the means
over labels come from a bootstrap, which gives each item a Poisson(1) weight. With one label an item, that
makes the cells independent Poisson counts, so the table alone is enough. Labels of one item move together, so
label sets are resampled by the blocks of their tally.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rba.auditing.breakdown import Breakdown
from rba.auditing.tally import BLOCKS, Blocks, Tally
from rba.constraints.band import Band
from rba.constraints.rates import RateLimit
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.json_values import Json
from rba.metrics.intervals import ENDS, Z_95, count_pairs, gap_interval, rate_intervals, ratio_interval, recentred, stricter_z
from rba.metrics.shares import leaning
from rba.metrics.tables import ROUNDING, ratio

DRAWS, CHANCE_DRAWS = 400, 200
CELLS_AT_ONCE = 256
FIGURES = ("amplification", "deviation", "violation_rate")


def figure_intervals(
    family: Sequence[Band | RateLimit], checked: Bools, tally: Tally, totals: Array, *, at_least: bool
) -> Floats:
    """The ends `[2, len(family), L]` for the figures of one requirement, and NaN where not `checked`.

    The ends on the fair side hold all together, so that the worst of them is an end for the worst figure,
    however many labels, groups and strata are looked at. `at_least` says that a higher figure is fairer.
    """
    samples = [_sample(each, tally, totals, labels) for each, labels in zip(family, checked, strict=True)]
    if isinstance(family[0], RateLimit):
        tests = float(sum(count_pairs(whole) for _, whole in samples))
        # The two labels of a yes or no mirror each other.
        tests /= 2 if len(tally.labels) == 2 and not tally.multi_label and checked.any(axis=0).all() else 1
        interval = ratio_interval if at_least else gap_interval
        return np.stack([interval(*sample, tests) for sample in samples], axis=1)
    # So do the shares of two groups.
    tests = sum((whole > 0).sum() * (1 if part.shape[1] == 2 else part.shape[1]) for part, whole in samples)
    ends = []
    for band, sample in zip(family, samples, strict=True):
        assert isinstance(band, Band)
        nearest = band.figure(np.clip(band.target, *rate_intervals(*sample, stricter_z(tests))))
        furthest = [band.figure(end) for end in rate_intervals(*sample, Z_95)]
        ends.append((np.minimum(*furthest), nearest) if at_least else (nearest, np.maximum(*furthest)))
    return np.where(checked, np.stack(ends, axis=1), np.nan)


def _sample(requirement: Band | RateLimit, tally: Tally, totals: Array, labels: Bools) -> tuple[Array, Array]:
    """Its rates or shares as `part / whole`, in as many observations as the items are worth."""
    merged = requirement.grouping.merged
    if isinstance(requirement, Band):
        part = merged(totals[:, : len(tally.groups)]) * (tally.label_evidence * labels)[:, None]
        return part, part.sum(axis=1, keepdims=True)
    evidence = ratio(merged(tally.selected.group_items), merged(tally.squares.group_items))
    whole = np.nan_to_num(requirement.sizes * requirement.counted * evidence) * labels[:, None]
    return np.nan_to_num(requirement.rates(totals)).clip(0, 1) * whole, whole


def sampling_error(cells: Breakdown, figures: Json, seed: int | None) -> Json:
    """An audit's `intervals` around these figures, and its `chance`."""
    if seed is None or not cells.tally.counted or not cells.checked.any():
        return {"intervals": dict.fromkeys(FIGURES), "chance": None}
    rng, chance = np.random.default_rng(seed), None
    gain, *absolute = _bootstrap(cells, rng)
    intervals = {"amplification": np.nanquantile(gain, ENDS).tolist()}
    for key, draws in zip(FIGURES[1:], absolute, strict=True):
        intervals[key] = np.clip(recentred(figures[key], draws), 0, 1).tolist()
    # Expected counts are no draws, and a model held to its own items' truth shares their luck.
    if cells.table.dtype.kind == "i" and cells.against != "truth":
        violations = _chance_violations(cells, rng)
        ends = np.quantile(violations, ENDS, method="inverted_cdf")
        chance = {"violations": float(violations.mean()), "interval": ends.tolist()}
    return {"intervals": intervals, "chance": chance}


def shifts(drawn: Array, target: Floats) -> tuple[Floats, Floats]:
    """Each label's shift in each group's share `[G, D, L]`, and its amplification `[D, L]`, in some draws.

    In `drawn[G, D, L]` the groups come first, as NumPy is slow to reduce a short last axis.
    """
    shift = ratio(drawn, drawn.sum(axis=0)) - target.T[:, None]
    return shift, (leaning(target).T[:, None] * shift).sum(axis=0)


def _bootstrap(cells: Breakdown, rng: np.random.Generator) -> Floats:
    """`DRAWS` resampled values of each of the `FIGURES`."""
    table, blocks = cells.table * cells.tally.label_evidence[:, None], cells.tally.blocks
    sums = np.zeros((4, DRAWS))
    weights = None if blocks is None else rng.poisson(size=(DRAWS, BLOCKS)).astype(np.float64)
    for rows in _chunks(cells.checked, table.shape[1]):
        if blocks is None:
            drawn: Array = rng.poisson(table[rows].T[:, None], size=(table.shape[1], DRAWS, len(rows)))
        else:
            drawn = weights @ _dense(blocks, rows, table.shape)
        shift, gain = shifts(drawn, cells.target[rows])
        distance, defined = np.abs(shift).max(axis=0), ~np.isnan(gain)
        outside = distance > cells.margin + ROUNDING
        sums += [each.sum(axis=1, where=defined) for each in (gain, distance, outside, defined)]
    return ratio(sums[:3], sums[3])


def _chance_violations(cells: Breakdown, rng: np.random.Generator) -> Ints:
    """The violations in samples in which each label's groups are drawn from the reference itself."""
    totals = np.maximum(np.rint(cells.totals * cells.tally.label_evidence), 1).astype(np.int64)
    violations, target = np.zeros(CHANCE_DRAWS, dtype=np.int64), cells.target
    for rows in _chunks(cells.checked, target.shape[1]):
        # Draws vary fastest, so that the generator sets each binomial up once.
        drawn = rng.multinomial(totals[rows, None], target[rows, None], size=(len(rows), CHANCE_DRAWS))
        shift = np.moveaxis(drawn, 2, 0).copy() / totals[rows, None] - target[rows].T[:, :, None]
        violations += (np.abs(shift).max(axis=0) > cells.margin + ROUNDING).sum(axis=0)
    return violations


def _chunks(checked: Bools, groups: int) -> Iterator[Ints]:
    rows, step = np.flatnonzero(checked), max(CELLS_AT_ONCE // groups, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _dense(blocks: Blocks, rows: Ints, shape: tuple[int, ...]) -> Array:
    """The counts `[G, BLOCKS, len(rows)]` of some labels."""
    slot = np.full(shape[0], -1)
    slot[rows] = np.arange(len(rows))
    entries = np.flatnonzero(slot[blocks.label] >= 0)
    cell = (blocks.group[entries] * BLOCKS + blocks.block[entries]) * len(rows) + slot[blocks.label[entries]]
    size = shape[1], BLOCKS, len(rows)
    return np.bincount(cell, blocks.amount[entries], np.prod(size)).reshape(size)
