"""What a sample says of its population: each rate and share that a requirement limits, with its error.

The estimates serve twice. They narrow the limits that a rule is fitted to, and they give the chance that the
population meets the real limits under that rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from rba.constraints.band import Band
from rba.constraints.rates import RateLimit
from rba.constraints.rows import Rows
from rba.constraints.scope import Columns
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.solve.problem import Problem
from rba.structures.items import Items

MOST_ROOM = 0.95
"""The part of the way from a limit to its centre that a rule may aim, which leaves it a band to hit."""

MODEL_WORTH = 20
"""In an error rate, the model's recalibrated probabilities weigh as much as this many of a group's items."""

THIN = (0.03, 0.045)
"""As a rate's standard error grows over this range, its estimate goes from unshrunk to shrunk in full."""

SPREADS = np.array([0.015, 0.08, 0.3])
"""How far groups' rates may truly lie from the common one: hardly, somewhat or far. The data weigh these."""

DRAWS, MOST_VALUES = 2000, 1_000_000
"""Simulated populations: this many, or as few as 200 where each has many estimates."""


@dataclass(frozen=True, kw_only=True)
class Shortage:
    """Where the items are too few for a rule to be relied on, and how many would do.

    Attributes:
        name: The requirement that is least likely to hold, for this `label`, `attribute` and `stratum`.
        group: The group whose rate is least certain. None for a share, where the label is too rare.
        among: The group's items that the rate is taken among: all, or those with or without the true label.
        items: How many such items, or predictions of the label, there are. Uneven weights count for fewer.
        items_needed: About how many would do. None if the limit leaves no room for chance.
        total_items_needed: The size of a corpus like this one that would have that many.
    """

    name: str
    label: str
    attribute: str | None
    stratum: str | None
    group: str | None
    among: Literal["all", "true", "false"] | None
    items: int
    items_needed: int | None
    total_items_needed: int | None


@dataclass(frozen=True, eq=False)
class _Trials:
    """Simulated populations. `met` and `strain` are `[comparisons, draws]`.

    A comparison is one label under one requirement in one grouping. Its strain is the sampling error over the
    room that a perfectly centred rule has, so above 1 even that rule misses.
    """

    met: Bools
    strain: Floats
    weakest: list[tuple[Band | RateLimit, int, int | None, float]]
    """For each comparison: its requirement, label, least certain group, and that one's observations."""


class Population:
    """Estimates for the `labels` that are checked.

    Args:
        problem: The corpus under its constraints.
        labels: The labels to estimate.
        sampled: The weights are sampling weights, so a row is one observation whatever it stands for.
        raw: Take every count as it is, as a test does. Otherwise thin evidence is shrunk.

    Attributes:
        problem: The problem whose totals the methods take. For error rates its true labels are softened.
    """

    def __init__(self, problem: Problem, labels: Bools, *, sampled: bool, raw: bool = False) -> None:
        sizes, self.labels = problem.scope.sizes, labels
        squares = np.sum(problem.parts.map(partial(_squares, problem.columns)), axis=0) if sampled else sizes
        # The weight of a typical observation in each cell.
        heft = np.divide(squares, sizes, out=np.ones(sizes.shape), where=sizes > 0)
        softens = problem.columns.truth and not raw
        self.problem = _with_soft_truth(problem, heft) if softens else problem
        each = self.problem.required.requirements
        self._bands = [one for one in each if isinstance(one, Band) and (one.eligible & labels).any()]
        limits = [one for one in each if isinstance(one, RateLimit) and (one.eligible & labels).any()]
        self._sizes, self._heft, self._raw = sizes, heft, raw
        self.rates = RateEstimates(self.problem, limits, labels, heft, raw=raw) if limits else None

    @property
    def has_shares(self) -> bool:
        return bool(self._bands)

    @property
    def is_shrunk(self) -> bool:
        """Whether some estimate differs from the corpus's own count."""
        return not self._raw and (self.problem.columns.truth or bool(self.rates and self.rates.bias.any()))

    def share_rows(self, totals: Array, errors: float) -> list[Rows]:
        """Each edge moved towards the band's centre by this many standard errors, and never past it.

        The error is that of the difference between two samples: this one and the next of its size.
        """
        found = []
        for band in self._bands:
            (lower, upper), centre = band.float_edges, safest_shares(band)
            step = errors * np.sqrt(2 * centre * (1 - centre) / self._predictions(band, totals)[:, None])
            # No share can pass 0 or 1, so those edges stay.
            lower = np.where(lower > 0, np.minimum(lower + step, centre), 0)
            upper = np.where(upper < 1, np.maximum(upper - step, centre), 1)
            rows = band.with_edges(lower, upper).rows()
            found.append(rows.take(self.labels[rows.label]))
        return found

    def chance(self, totals: Array) -> float:
        """The first half of `outlook`, and 0 where nothing is estimated."""
        return self.outlook(totals, 0)[0] or 0.0

    def outlook(self, totals: Array, wanted: float) -> tuple[float | None, Shortage | None]:
        """The chance that the population meets every limit under a rule with these totals, and what keeps
        even the best rule from the chance that is `wanted`.
        """
        rng = np.random.default_rng(0)
        entries = sum(int(self.labels.sum()) * len(band.grouping.names) for band in self._bands)
        entries += 0 if self.rates is None else len(self.rates.size)
        draws = int(np.clip(MOST_VALUES // max(entries, 1), 200, DRAWS))
        each = [self._share_trials(band, totals, draws) for band in self._bands]
        if self.rates is not None and len(self.rates.size):
            each.append(self.rates.trials(totals, rng, draws))
        weakest = [one for trials in each for one in trials.weakest]
        if not weakest:
            return None, None
        met, strain = np.vstack([t.met for t in each]), np.vstack([t.strain for t in each])
        # Errors fall with the root of the number of items.
        times = float(np.quantile(strain.max(axis=0), wanted, method="higher")) ** 2
        shortage = None
        if times > 1:
            shortage = self._shortage(*weakest[int(np.median(strain, axis=1).argmax())], times)
        return float(met.all(axis=0).mean()), shortage

    def _shortage(
        self, part: Band | RateLimit, label: int, group: int | None, items: float, times: float
    ) -> Shortage:
        among = part.among if isinstance(part, RateLimit) else None
        needed = times * items
        if among in ("true", "false"):
            # The estimate's own observations are soft, and include what the model is worth.
            block, needed = part.scope.columns.block(among), needed - MODEL_WORTH
            items = float(part.grouping.merged((self._sizes / self._heft)[label, block])[group])
        return Shortage(
            name=part.name,
            label=part.scope.labels[label],
            attribute=part.attribute,
            stratum=part.stratum,
            group=None if group is None else part.grouping.names[group],
            among=among,
            items=round(items),
            items_needed=roughly(needed),
            total_items_needed=roughly(self.problem.items * needed / max(items, 1)),
        )

    def _predictions(self, band: Band, totals: Array) -> Floats:
        """How many observations each label's shares rest on."""
        cells = band.grouping.cells
        counts = totals[:, cells].astype(np.float64)
        squares = np.maximum((counts * self._heft[:, cells]).sum(axis=1), np.finfo(float).tiny)
        return np.asarray(np.maximum(counts.sum(axis=1) ** 2 / squares, 1))

    def _share_trials(self, band: Band, totals: Array, draws: int) -> _Trials:
        table = band.grouping.merged(totals[:, band.scope.columns.block("all")])
        labels = np.flatnonzero(band.eligible & self.labels & (table.sum(axis=1) > 0))
        items = self._predictions(band, totals)[labels, None, None]
        shares = (table[labels] / table[labels].sum(axis=1, keepdims=True))[..., None]
        lower, upper, centre = (each[labels, :, None] for each in (*band.float_edges, safest_shares(band)))
        # A margin and a floor on one grouping see the same errors.
        noise = np.random.default_rng(band.grouping.number + 1).normal(size=(*shares.shape[:2], draws))

        def errors(around: Floats) -> Floats:
            own = noise * np.sqrt((around + 0.5 / items) / items)
            return np.asarray(own - around * own.sum(axis=1, keepdims=True))

        drawn, error = shares + errors(shares), errors(centre)
        met = ((drawn >= lower) | (lower <= 0)) & ((drawn <= upper) | (upper >= 1))
        above, below = (
            np.where(upper < 1, upper - centre, np.inf),
            np.where(lower > 0, centre - lower, np.inf),
        )
        strain = np.abs(error) / np.maximum(np.where(error > 0, above, below), 1e-12)
        weakest = zip(labels.tolist(), items.ravel().tolist(), strict=True)
        return _Trials(met.all(axis=1), strain.max(axis=1), [(band, at, None, n) for at, n in weakest])


class RateEstimates:
    """The rates of all the groups that are large enough to be held, as flat arrays sorted by comparison.

    Attributes:
        size: Each rate's denominator, and `items` the observations that it is worth.
        bias: What shrinking adds to the rate under the model's own decisions.
    """

    def __init__(
        self, problem: Problem, limits: list[RateLimit], labels: Bools, heft: Floats, *, raw: bool
    ) -> None:
        rows = Rows.joined([each.rows() for each in limits], most_paired=0)
        self._rows = rows = rows.take(labels[rows.label])
        by_key = {(each.kind, each.grouping.number): each for each in limits}
        held = {key: one.counted & (one.counted.sum(axis=1) >= 2)[:, None] for key, one in by_key.items()}
        edges: dict[tuple[RateLimit, int, int], dict[bool, int]] = {}
        keys = rows.key[["kind", "grouping", "label", "first", "second"]].tolist()
        for row, (kind, by, label, first, second) in enumerate(keys):
            group, counted = max(first, second), held[kind, by][label]
            if group < len(counted) and counted[group]:
                edges.setdefault((by_key[kind, by], label, group), {})[first >= 0] = row
        self._entries = entries = list(edges)
        self._upper, self._lower = (
            np.array([at[side] for at in edges.values()], int) for side in (True, False)
        )
        self._band = _numbered([entry[:2] for entry in entries])
        self._starts = np.flatnonzero(np.diff(self._band, prepend=-1))
        forms = np.reshape([part.form(part.limit) for part, *_ in entries], (-1, 2))
        self._factor, self._gap = forms.astype(np.float64).T
        self._sums, self.size = rows.matrix[self._lower], rows.lean[self._lower]
        self.items = self.size**2 / (abs(self._sums) @ (problem.scope.sizes * heft).ravel())
        self.items += [MODEL_WORTH * (part.among != "all" and not raw) for part, *_ in entries]
        self._own = self.observed(problem.before)
        none: Floats = np.zeros(len(entries))
        self.bias, self._certainty = (none, none) if raw or not entries else self._shrunk()

    def observed(self, totals: Array) -> Floats:
        """The corpus's own rates."""
        return np.clip((self._rows.limit[self._lower] - self._sums @ totals.ravel()) / self.size, 0, 1)

    def estimated(self, totals: Array) -> tuple[Floats, Floats]:
        """The population's rates, and their standard errors."""
        rate, own = self.observed(totals), self._own
        # How much of the sampling error under the model's decisions is still there under these.
        carried = (np.minimum(own, rate) - own * rate + 1e-3) / (own * (1 - own) + 1e-3)
        variance, gained = self._variance(rate), carried**2 * self._variance(own) * self._certainty
        return rate + carried * self.bias, np.sqrt(np.maximum(variance - gained, variance / 10))

    def distance(self, totals: Array, other: Array) -> float:
        """How far apart two sets of totals are at most, in standard errors, beyond one item."""
        apart = np.abs(self.observed(totals) - self.observed(other)) - 1 / self.items
        return float(np.max(apart / np.sqrt(self._variance(self.observed(other))), initial=0))

    def rows(self, totals: Array, errors: float) -> Rows:
        """Each group's band narrowed by this many of its standard errors, at most down to the centre."""
        if not len(self.size):
            return self._rows
        rate, error = self.estimated(totals)
        most = MOST_ROOM * self._room(rate) / (1 + self._factor)
        margin = errors * error
        # The best known group gives up the room that the least known one lacks.
        lacking = (np.maximum.reduceat(margin, self._starts)[self._band] - most).clip(0)
        best_known = self.items == np.maximum.reduceat(self.items, self._starts)[self._band]
        margin, shift = np.minimum(margin + lacking * best_known, most), rate - self.observed(totals)
        by = np.zeros(len(self._rows))
        by[self._upper], by[self._lower] = self._factor * (margin + shift), margin - shift
        return self._rows.inside(by * np.abs(self._rows.lean))

    def trials(self, totals: Array, rng: np.random.Generator, draws: int) -> _Trials:
        rate, error = self.estimated(totals)
        sources, signs = zip(*(_source(*entry) for entry in self._entries), strict=True)
        source = _numbered(sources)
        noise = rng.normal(size=(source.max() + 1, draws))[source] * np.array(signs)[:, None]

        def spread(values: Floats) -> Floats:
            highest, lowest = (each.reduceat(values, self._starts) for each in (np.maximum, np.minimum))
            return np.asarray(self._factor[self._starts, None] * highest - lowest)

        met = spread((rate[:, None] + error[:, None] * noise).clip(0, 1)) <= self._gap[self._starts, None]
        strain = spread(np.sqrt(self._variance(self._mean(rate)))[:, None] * noise).clip(0)
        fewest: list[int] = np.lexsort((self.items, self._band))[self._starts].tolist()
        weakest = [(*self._entries[k], float(self.items[k])) for k in fewest]
        return _Trials(met, strain / np.maximum(self._room(rate), 1e-12)[self._starts, None], list(weakest))

    def _variance(self, rate: Floats) -> Floats:
        """A little is added, so that a rate of 0 or 1 is not taken as certain."""
        return (rate * (1 - rate) + 0.25 / self.items) / self.items

    def _sum(self, values: Floats) -> Floats:
        """Over each entry's comparison."""
        return np.add.reduceat(values, self._starts)[self._band]

    def _mean(self, rate: Floats) -> Floats:
        return (self._sum(rate * self.size) / self._sum(self.size)).clip(0, 1)

    def _room(self, rate: Floats) -> Floats:
        """How far inside the limit equal rates are."""
        return self._gap + (1 - self._factor) * self._mean(rate)

    def _shrunk(self) -> tuple[Floats, Floats]:
        """Empirical Bayes on each group's distance from the common rate: the shift, and the part of the
        variance that it removes. The distance expected is 0, or the group's own in the other strata.
        """
        own, common, part = self._own, self._mean(self._own), self.size / self._sum(self.size)
        variance = self._variance(own)
        variance = np.maximum(variance, np.sqrt(variance * self._variance(common)))
        thin = np.interp(np.sqrt(variance), THIN, (0, 1))
        # A group's own items are part of the common rate.
        variance = variance * (1 - 2 * part) + self._sum(part**2 * variance)
        same = _numbered([(p.kind, p.attribute, at, p.grouping.names[g]) for p, at, g in self._entries])
        elsewhere = [np.bincount(same, x)[same] - x for x in ((own - common) / variance, 1 / variance)]
        distance = own - common - elsewhere[0] / (elsewhere[1] + SPREADS[1] ** -2)

        total = SPREADS**2 + variance[:, None]
        likelihood = np.exp(-(distance[:, None] ** 2) / total / 2) / np.sqrt(total)
        prior = np.ones(len(SPREADS))
        for _ in range(20):
            posterior = likelihood * prior / (likelihood @ prior)[:, None]
            prior = posterior.sum(axis=0) + 1
        kept = SPREADS**2 / total
        mean = (posterior * kept).sum(axis=1) * distance
        left = (posterior * kept * (variance[:, None] + kept * distance[:, None] ** 2)).sum(axis=1) - mean**2
        # The chance, from even odds, that no group differs. It holds the rule back, and adds no certainty.
        alike = expit(np.log(likelihood[:, 0].clip(1e-300) / likelihood.mean(axis=1)).sum())
        return thin * ((1 - alike) * mean - distance), thin * (1 - left / variance).clip(0)


def safest_shares(band: Band) -> Floats:
    """The shares that lie furthest inside: the reference's, unless those are an edge themselves."""
    if not (band.scope.constraints.no_amplification and band.family.is_margin):
        return np.nan_to_num(band.target)
    lower, upper = band.float_edges
    width = np.maximum((upper - lower).sum(axis=1, keepdims=True), 1e-12)
    return np.asarray(lower + (upper - lower) * (1 - lower.sum(axis=1, keepdims=True)) / width)


def roughly(items: float) -> int | None:
    """Rounded up to two digits. None for a number that no corpus has."""
    if not items < 1e12:
        return None
    step = 10 ** max(int(np.log10(max(items, 1))) - 1, 0)
    return int(np.ceil(items / step) * step)


def _numbered(keys: Sequence[object]) -> Ints:
    """Equal keys get one number, in the order of their first use."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _source(part: RateLimit, label: int, group: int) -> tuple[tuple[int, int, int, str], int]:
    """Which sampling error a rate has, and its sign. A rate of no is one less the rate of yes."""
    scope, among, sign = part.scope, part.among, -1 if part.flipped[label] else 1
    if label == 1 and len(scope.labels) == 2 and scope.before is not None:
        counts, sizes = (each[:, scope.columns.block("all")] for each in (scope.before, scope.sizes))
        if np.allclose(counts.sum(axis=0), sizes[0]):
            label, among, sign = 0, {"true": "false", "false": "true"}.get(among, among), -sign  # type: ignore[assignment]
    return (part.grouping.number, label, group, among), sign


def _squares(columns: Columns, items: Items) -> Array:
    """The sizes, with each weight squared."""
    squared = replace(items, weight=None if items.weight is None else items.weight**2)
    return squared.sizes(items.structure.decode(), columns)


def _with_soft_truth(problem: Problem, heft: Floats) -> Problem:
    """The problem with each true label moved towards the model's recalibrated probability.

    A group with n items that have the label keeps `n / (n + MODEL_WORTH)` of its own labels' say.
    """
    scope, trust = problem.scope, []
    for among in ("true", "false"):
        items = (scope.sizes / heft)[:, scope.columns.block(among)]
        fewest = np.full(items.shape, np.inf)
        for by in scope.groupings:
            fewest[:, by.cells] = np.minimum(fewest[:, by.cells], by.merged(items)[:, by.value])
        trust.append(1 - MODEL_WORTH / (fewest + MODEL_WORTH))
    soften = partial(_softened, _recalibration(problem.sample), trust)
    return Problem(problem.parts.changed(soften), scope.reference, scope.constraints)


def _evidence(items: Items) -> tuple[Floats, Floats, Floats]:
    """`[N, L]`: the model's log-odds, and whether each item is known to have the label, or to lack it."""
    believed, measured = items.believed, items.measured
    assert believed and measured and believed.true is not None
    assert measured.true is not None and measured.false is not None
    return logit(believed.true.clip(1e-6, 1 - 1e-6)), measured.true, measured.false


def _recalibration(sample: list[Items]) -> Floats:
    """Platt scaling, over all groups: each label's slope and intercept on the log-odds, `[L, 2]`."""
    odds, true, false = map(np.vstack, zip(*map(_evidence, sample), strict=True))
    features, line = np.stack([odds, np.ones(odds.shape)], axis=-1), np.zeros((odds.shape[1], 2))
    for _ in range(12):
        chance = expit(odds * line[:, 0] + line[:, 1])
        # A weak pull towards the model's own probabilities settles labels that it separates perfectly.
        pull = np.einsum("nlk,nl->lk", features, true - chance * (true + false)) + 0.1 * ([1, 0] - line)
        weighted = features * (chance * (1 - chance) * (true + false))[..., None]
        curvature = np.einsum("nlk,nlj->lkj", weighted, features) + 0.1 * np.eye(2)
        line += np.linalg.solve(curvature, pull[..., None])[..., 0].clip(-2, 2)
    return line


def _softened(line: Floats, trust: list[Floats], items: Items) -> Items:
    odds, true, false = _evidence(items)
    assert items.measured is not None
    chance = expit(odds * line[:, 0] + line[:, 1]) * (true + false)
    own = [items.measured.by_item(each, each.shape[1]) for each in trust]
    true, false = (
        own[0] * true + (1 - own[0]) * chance,
        own[1] * false + (1 - own[1]) * (true + false - chance),
    )
    return replace(items, measured=replace(items.measured, true=true, false=false))
