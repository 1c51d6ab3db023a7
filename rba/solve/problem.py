"""A corpus under its constraints: what one first pass learns, and how an answer is judged."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.options import Constraints
from rba.constraints.requirement import is_whole
from rba.constraints.scope import Columns, Scope, all_groups, columns_for
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.solve.local_search import worth_keeping
from rba.solve.pool import Pool, Sampler, alternatives
from rba.solve.shards import Shards
from rba.structures.chain import Chain
from rba.structures.choice import Choice
from rba.structures.decoder import Decoder
from rba.structures.items import Items

SAMPLE_ITEMS = 25_000
PROBE_VALUES = 40_000
BLOCK = 15
"""Alternatives an item."""
LEAST_MERGED = 1000
"""Fewer items than this are quick to solve one by one."""


@dataclass(frozen=True, eq=False)
class Survey:
    """One shard, decoded without a penalty. `rows` counts tokens where items are sequences."""

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    items: int
    rows: int
    repeats: bool
    totals: Array
    sizes: Array
    total: float
    magnitude: float
    lightest: float
    members: Array
    exact: bool
    enumerates: bool
    plain: bool
    whole: bool
    guesses: bool
    chargeable: bool
    two_known_classes: bool
    sample: Items | None


def _surveys(parts: Shards, constraints: Constraints, reference: Reference) -> list[Survey]:
    size = 0 if parts.whole is not None else max(SAMPLE_ITEMS // len(parts), 10)
    return parts.map(partial(_survey, constraints, reference, size))


def _survey(constraints: Constraints, reference: Reference, sample_size: int, items: Items) -> Survey:
    structure, usage = items.structure, items.measured or items.believed
    columns = columns_for(constraints, len(all_groups(structure.groups, reference)))
    require_linear(items, constraints)
    output = structure.decode()
    amounts = [each for each in (items.weight, usage.membership if usage else None) if each is not None]
    return Survey(
        labels=structure.labels,
        groups=structure.groups,
        items=len(structure),
        rows=len(output.decisions),
        repeats=bool(structure.item_arrays()) and _repeats(output.scores),
        totals=items.totals(output, columns),
        sizes=(sizes := items.sizes(output, columns)),
        total=items.score(output),
        magnitude=items.score(replace(output, scores=np.abs(output.scores))),
        lightest=1.0
        if items.weight is None
        else float(items.weight.min(where=items.weight > 0, initial=np.inf)),
        members=(sizes if items.weight is None else replace(items, weight=None).sizes(output, columns))[0],
        exact=structure.exact,
        enumerates=structure.enumerates,
        plain=items.is_plain,
        whole=all(map(is_whole, amounts)),
        guesses=items.measured is not None,
        chargeable=structure.group_known and not isinstance(structure, Chain),
        two_known_classes=isinstance(structure, Choice) and structure.scores.shape[1:] == (2,),
        sample=sample_of(items, sample_size) if sample_size and structure.enumerates else None,
    )


def _repeats(scores: Floats) -> bool:
    """Whether a sample of the best scores repeats about as often as it would if all items came in pairs."""
    size = min(int(8 * len(scores) ** 0.5), len(scores) // 2)
    drawn = scores[np.random.default_rng(0).choice(len(scores), size, replace=False)]
    return size - len(np.unique(drawn)) > size**2 / len(scores) / 4


def _kinds(items: Items) -> int:
    return len(items.copies.first)


def sample_of(items: Items, size: int) -> Items:
    if size >= len(items):
        return items
    return items.take(np.sort(np.random.default_rng(0).choice(len(items), size, replace=False)))


def _spread(items: Items) -> float:
    return items.structure.spread() * (1 if items.weight is None else float(items.weight.max()))


class Problem:
    """`before` and `total` are the totals and the score without constraints, and `required` judges totals.

    lightest: the least weight above 0.
    steps: the mean weight of an item in each column.
    plain: each label adds 1 to one column.
    guesses: what an output adds is only believed when deciding, and then measured.
    chargeable: each item's labels can be charged one by one, as noise needs.
    binary: plain items of two classes, whose groups are known.
    """

    def __init__(self, parts: Shards, reference: Reference, constraints: Constraints) -> None:
        constraints.require_reference(reference)
        if parts.whole is not None and not parts.whole.structure.enumerates:
            parts = Shards(watched(parts.whole, constraints))
        self._surveys = surveys = _surveys(parts, constraints, reference)
        first = surveys[0]
        if any((survey.labels, survey.groups) != (first.labels, first.groups) for survey in surveys):
            raise InputError("all shards must have the same labels and groups, in the same order")
        if not first.enumerates and parts.whole is None:
            raise InputError("a custom decoder runs in this process, on all its items: it cannot be sharded")
        if len({(survey.plain, survey.guesses) for survey in surveys}) > 1:
            raise InputError("only some shards have weights or true groups: give all the same columns")
        self.parts, self.exact, self.enumerates = parts, first.exact, first.enumerates
        self.plain, self.guesses = first.plain, first.guesses
        self.chargeable = first.chargeable
        self.binary = first.plain and first.two_known_classes
        self.lightest = min(survey.lightest for survey in surveys)
        self.whole = all(survey.whole for survey in surveys)
        self.before, sizes = (
            np.sum([getattr(s, name) for s in surveys], axis=0) for name in ("totals", "sizes")
        )
        members = np.sum([survey.members for survey in surveys], axis=0)
        self.steps: Floats = np.where(
            sizes[0] > 0, sizes[0] / np.maximum(members, 1e-9), sizes[0].sum() / members.sum()
        )
        self.items, self.rows = sum(s.items for s in surveys), sum(s.rows for s in surveys)
        self.total = sum(survey.total for survey in surveys)
        # Sums of scores are not to be trusted more finely than this.
        self.rounding = 1e-14 * sum(survey.magnitude for survey in surveys)
        groups = all_groups(first.groups, reference)
        self._require(Scope(reference, constraints, first.labels, groups, sizes, self.before))

    def under(self, constraints: Constraints) -> Problem:
        """The same corpus under other limits, with the same layout of its totals."""
        other = copy.copy(self)
        vars(other).pop("own_shortfalls", None)
        other._require(replace(self.scope, constraints=constraints))
        return other

    def requiring(self, required: ConstraintSet) -> Problem:
        """The same corpus and guards, with other requirements."""
        other = copy.copy(self)
        vars(other).pop("no_worse", None)
        other.required = required
        return other

    def expecting(self, totals: Floats) -> Problem:
        """With the requirements on expected totals, where these are the model's own."""
        other = copy.copy(self)
        other.before, other.whole = totals, False
        other._require(replace(self.scope, before=totals))
        return other

    def over(self, change: Callable[[Items], Items]) -> Problem:
        """The same problem with each shard changed, and no truth left to guess."""
        other, parts = copy.copy(self), self.parts.changed(change)
        for cached in ("sample", "probes", "own_shortfalls", "spread"):
            vars(other).pop(cached, None)
        other.parts, other.guesses = parts, False
        if parts.whole is None:
            other._surveys = _surveys(parts, self.scope.constraints, self.scope.reference)
        return other

    @property
    def scan(self) -> Scanner:
        return Scanner(self.parts, self.columns, self.required.relevant)

    def at_fault(self, totals: Array) -> Bools:
        return self.required.at_fault(totals)

    def worse(self, totals: Array) -> Bools:
        """The labels that break a limit by more than the model's own outputs do."""
        return self.no_worse.at_fault(totals)

    @cached_property
    def no_worse(self) -> ConstraintSet:
        """The requirements, eased just enough for the model's own outputs to meet them."""
        return self.required.loosened(self.before, np.ones(self.shape[0], dtype=bool))

    def band(self, required: ConstraintSet) -> Band | None:
        """The one band that the requirements amount to, if they do and counts go up in ones."""
        bands = [each for each in required.requirements if isinstance(each, Band) and each.grouping.is_plain]
        if not self.plain or len(bands) < len(required.requirements):
            return None
        if len(bands) == 1:
            return bands[0]
        lower, upper = np.max([b.lower for b in bands], axis=0), np.min([b.upper for b in bands], axis=0)
        return bands[0].with_edges(lower, upper)

    @cached_property
    def units(self) -> int:
        """The items that the dual takes: one of each kind, where most are copies."""
        if self.items < LEAST_MERGED or self.guesses or not any(each.repeats for each in self._surveys):
            return self.items
        kinds = sum(self.parts.map(_kinds))
        return kinds if 2 * kinds <= self.items else self.items

    @cached_property
    def own_shortfalls(self) -> Shortfalls:
        return self.shortfalls(np.zeros(self.shape))

    @property
    def scale(self) -> float | None:
        """The scores' own unit. A decoder does not show it."""
        return self.own_shortfalls.scale if self.enumerates else None

    @cached_property
    def spread(self) -> float:
        return sum(self.parts.map(_spread))

    @cached_property
    def sample(self) -> list[Items]:
        """Some of each shard's items, at one rate."""
        if (whole := self.parts.whole) is not None:
            return [sample_of(whole, SAMPLE_ITEMS)]
        drawn = [(survey.sample, survey.items) for survey in self._surveys if survey.sample is not None]
        rate = min(len(sample) / items for sample, items in drawn)
        return [sample_of(sample, max(round(rate * items), 1)) for sample, items in drawn]

    @cached_property
    def probes(self) -> list[Items]:
        """So few items that all their options can be listed."""
        whole = self.parts.whole
        sources = [whole] if whole is not None else self.sample
        sources = sources[:: -(-len(sources) // 8)]
        size = int(np.clip(PROBE_VALUES // self.before.size, 64, 2000)) // len(sources)
        return [sample_of(source, size) for source in sources]

    def shortfalls(self, penalty: Floats, temperature: float = 0.0) -> Shortfalls:
        """How far the other outputs of a few items lie below their best, under this penalty and noise."""
        costs, gaps = [], []
        for probe in self.probes:
            options = replace(probe, temperature=temperature).near(penalty, self.columns, np.inf)
            item, cost = alternatives(options, self.required.relevant, penalty)
            least = -segments.maximum(-cost[cost > 0], item[cost > 0], len(probe))
            costs.append(cost)
            gaps.append(least[least < np.inf])
        return Shortfalls(np.sort(np.concatenate(costs)), np.concatenate(gaps), sum(map(len, self.probes)))

    def _require(self, scope: Scope) -> None:
        self.scope, self.required = scope, ConstraintSet(scope, whole=self.whole)
        self.columns: Columns = scope.columns
        self.shape, self.keep = self.required.shape, self.required.keep
        vars(self).pop("no_worse", None)


@dataclass(frozen=True, eq=False)
class Shortfalls:
    """The sorted reduced costs of the alternatives of `items` items, and each item's least that is not 0."""

    costs: Floats
    gaps: Floats
    items: int

    @property
    def scale(self) -> float:
        """The scores' own unit: the median gap between an item's two best outputs."""
        return float(np.median(self.gaps)) if len(self.gaps) else 1.0

    def size(self, items: int) -> float:
        """The alternatives of that many items."""
        return len(self.costs) * items / self.items

    def tied(self, alternatives: float) -> bool:
        """Whether most of the cheapest alternatives, this many an item, cost what another does."""
        cheapest = self.costs[: max(int(alternatives * self.items), 40)]
        return 2 * len(np.unique(cheapest)) < len(cheapest)

    def width(self, alternatives: float) -> float:
        """The width that leaves this many alternatives an item, on average, ties aside."""
        at = np.searchsorted(self.costs, 0, side="right") + max(int(alternatives * self.items), 4)
        if at < len(self.costs):
            # A block of tied alternatives, as at a floor of the scores, waits until the prices near it.
            end = np.searchsorted(self.costs, self.costs[at] * 1.001)
            if end > max(4 * at, BLOCK * self.items):
                return float(self.costs[at]) / 2
        # A hair more, so that rounding does not decide whether that very option is in.
        return float(self.costs[at]) * (1 + 1e-6) if at < len(self.costs) else np.inf


@dataclass(frozen=True, eq=False)
class Thinning:
    """Each shard keeps only the options within `tied`, and that many `ways` into and out of each cell."""

    ways: int
    tied: float
    sampler: Sampler


@dataclass(frozen=True, eq=False)
class Scanner:
    """Lists the options near each item's best, with their counts of the `relevant` labels.

    With `measured`, each option's measured counts follow its believed ones, as a second table of totals.
    With `merges`, the copies of an item are one unit.
    """

    parts: Shards
    columns: Columns
    relevant: Bools
    measured: bool = False
    merges: bool = False

    def __call__(self, penalty: Floats, width: float, thin: Thinning | None = None) -> Pool:
        # Without the shards, which a worker must not be sent.
        work = partial(replace(self, parts=None)._pool, penalty, width, thin)  # type: ignore[arg-type]
        return Pool.joined(self.parts.map(work))

    def _pool(self, penalty: Floats, width: float, thin: Thinning | None, items: Items) -> Pool:
        listed = items.merged if self.merges else items
        options = listed.near(penalty, self.columns, width, measured=self.measured)
        pool = Pool.of(options, np.tile(self.relevant, 1 + self.measured), self.columns.width, listed.weight)
        if self.merges:
            return replace(pool, copies=items.copies.count[pool.item])
        if thin is None:
            return pool
        # A copy, as a worker would get.
        keep = worth_keeping(pool, pool.best, penalty, thin.ways, copy.deepcopy(thin.sampler))
        keep |= pool.unweighted(pool.reduced_costs(penalty)[1]) <= thin.tied
        return replace(pool.subset(keep), complete=False)

    def shaken(self, temperature: float) -> Scanner:
        """Of the same items, with noise of this temperature in their scores."""
        if not temperature:
            return self
        return replace(self, parts=self.parts.changed(partial(replace, temperature=temperature)))


def require_linear(items: Items, constraints: Constraints) -> None:
    """A rate is linear in the decisions only while the size of its group is fixed."""
    structure = items.structure
    if (name := constraints.any_of(RATES)) and structure.enumerates and not structure.group_known:
        raise InputError(
            f"{name} compares rates, which need each item's group, and here the model predicts it: give the "
            "groups, or decide without them with --blind"
        )
    if (name := constraints.any_of(NEED_TRUTH)) and (items.believed is None or items.believed.true is None):
        raise InputError(
            f"{name} needs the true labels: add a true_label column, or name it with --true-label"
        )


def watched(items: Items, constraints: Constraints) -> Items:
    """A decoder that is stopped if its groups make a requirement meaningless."""
    decoder = items.structure
    if not isinstance(decoder, Decoder):
        return items
    rate, groups = constraints.any_of(RATES), np.sort(decoder.decode().decisions.group)

    def watch(decisions: Decisions) -> None:
        if rate and not np.array_equal(np.sort(decisions.group), groups):
            raise InputError(
                f"{rate} compares rates, and the decoder changed the sizes of the groups: give each item, or "
                "each token, the same group in every output"
            )
        if constraints.total and (decisions.group[decisions.pairs()[0]] == NONE).any():
            raise InputError("--total cannot steer a decoder's outputs that have no group: give each a group")

    return replace(items, structure=decoder.watched(watch))
