"""How much an audit's figures owe to the sample. The reference and the set of checked labels stay fixed.

A requirement's interval is put together from the Wilson intervals of its rates or shares. Those of the means
over labels come from a bootstrap, which gives each item a Poisson(1) weight. With one label an item, that
makes the cells independent Poisson counts, so the table alone is enough. Labels of one item move together, so
label sets are resampled by the blocks of their tally.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from rba.auditing.breakdown import Breakdown
from rba.auditing.tally import BLOCKS, Blocks, Tally
from rba.constraints.band import Band
from rba.constraints.findings import Finding, Standing
from rba.constraints.rates import RateLimit
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.json_values import Json
from rba.metrics.intervals import (
    ENDS,
    count_pairs,
    gap_interval,
    rate_intervals,
    ratio_interval,
    recentred,
    stricter_z,
)
from rba.metrics.shares import leaning
from rba.metrics.tables import ROUNDING, ratio

DRAWS, CHANCE_DRAWS = 400, 200
CELLS_AT_ONCE = 256
FIGURES = ("amplification", "deviation", "violation_rate")


def with_intervals(finding: Finding, standing: Standing, tally: Tally) -> tuple[Finding, Floats]:
    """The finding with its intervals and its `conclusive` violations, and each label's ends `[2, L]`."""
    parts, broken, first = standing.parts, standing.broken, standing.parts[0]
    if not (isinstance(first, Band | RateLimit) and tally.counted):
        unknown = np.full((2, broken.shape[1]), np.nan)
        return finding | {"interval": None, "conclusive": finding["violations"]}, unknown
    checked, at_least = ~np.isnan(standing.figures), finding["at_least"]
    if isinstance(first, RateLimit):
        limits = cast("Sequence[RateLimit]", parts)
        low, high = ends = _of_rates(limits, checked, standing.totals, tally, small=finding["small_groups"])
        clear = high < first.limit if at_least else low > first.limit
        for i in np.flatnonzero((broken & ~clear).any(axis=1)).tolist():
            clear[i] |= limits[i].broken_by_small(standing.totals)
    else:
        ends, clear = _of_shares(cast("Sequence[Band]", parts), checked, standing.totals, tally, at_least)

    worse = np.fmin if at_least else np.fmax

    def worst(value: float | None, chosen: list[int] | slice) -> list[float] | None:
        low, high = worse.reduce(ends[:, chosen], axis=(1, 2)).tolist()
        return None if value is None or math.isnan(low) else [min(low, value), max(high, value)]

    places = defaultdict(list)
    for i, part in enumerate(parts):
        places[part.stratum].append(i)
    (low, high), values = worse.reduce(ends, axis=1), standing.by_label
    finding = finding | {"interval": worst(finding["value"], slice(None))}
    finding["conclusive"] = int((broken & clear).any(axis=0).sum())
    finding["strata"] = [
        row | {"interval": worst(row["value"], places[row["stratum"]])} for row in finding["strata"]
    ]
    return finding, np.array([np.minimum(low, values), np.maximum(high, values)])


def _of_rates(
    parts: Sequence[RateLimit], checked: Bools, totals: Array, tally: Tally, *, small: bool
) -> Floats:
    """The ends `[2, parts, L]` for each figure, and NaN where it is not checked.

    The ends on the fair side hold all together, so that the worst of them is an end for the worst figure,
    however many labels, groups and strata are looked at.
    """
    labels = np.flatnonzero(checked.any(axis=0))
    width = 1 + max(len(part.grouping.names) for part in parts)
    hits, sizes = np.zeros((2, len(parts), len(labels), width))
    for i, part in enumerate(parts):
        items, squares = (part.grouping.merged(each.group_items) for each in (tally.selected, tally.squares))
        evidence = np.nan_to_num(ratio(np.append(items, items.sum()), np.append(squares, squares.sum())))
        samples = np.array(part.samples(totals, small=small)) * evidence * checked[i, :, None]
        hits[i, :, : len(evidence)], sizes[i, :, : len(evidence)] = samples[:, labels]
    # The two labels of a yes or no mirror each other.
    mirrored = len(labels) == len(tally.labels) == 2 and not tally.multi_label
    interval = ratio_interval if parts[0].family.ratio else gap_interval
    ends = np.full((2, *checked.shape), np.nan)
    ends[:, :, labels] = interval(hits, sizes, count_pairs(sizes) / (1 + mirrored))
    return ends


def _of_shares(
    parts: Sequence[Band], checked: Bools, totals: Array, tally: Tally, at_least: bool
) -> tuple[Floats, Bools]:
    """As `_of_rates`; and the labels that have a share whose own interval lies outside its band."""
    # The shares of two groups mirror each other.
    widths = np.array([len(band.grouping.names) for band in parts])
    strict, ends, clear = stricter_z(checked.sum(axis=1) @ np.where(widths == 2, 1, widths)), [], []
    for band in parts:
        table = band.grouping.merged(totals[:, : len(tally.groups)]) * tally.label_evidence[:, None]
        sample = table, table.sum(axis=1, keepdims=True)
        (low, high), (lower, upper) = rate_intervals(*sample), band.float_edges
        nearest = band.figure(np.clip(band.target, *rate_intervals(*sample, strict)))
        furthest = (np.minimum if at_least else np.maximum)(band.figure(low), band.figure(high))
        ends.append((furthest, nearest) if at_least else (nearest, furthest))
        clear.append(((high < lower) | (low > upper)).any(axis=1))
    return np.where(checked, np.stack(ends, axis=1), np.nan), np.array(clear)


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
