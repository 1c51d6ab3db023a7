"""A structure together with how its outputs count: what the solvers and the rule work on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rba.constraints.families import Among
from rba.constraints.scope import Columns
from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE
from rba.structures.base import Options, Output, Structure, map_blocks
from rba.structures.draws import draws_of, noise


@dataclass(frozen=True, eq=False)
class Items:
    """A penalty and the totals are `[L, columns.width]`. Only `measured` may know an item's truth.

    weight: how many items each stands for. It scales score and counts alike, so no item's best output.
    believed: what a label adds, as far as the model can tell. Decisions rest on this alone. None is 1 in the
        column of the output's group.
    measured: what a label truly adds, where that differs.
    draws: gives a hash of each item's id. With a `temperature`, that seeds noise that is added to the scores.
    """

    structure: Structure
    weight: Floats | None = None
    believed: Usage | None = None
    measured: Usage | None = None
    draws: Callable[[], Array] | None = None
    temperature: float = 0.0

    def __len__(self) -> int:
        return len(self.structure)

    @property
    def is_plain(self) -> bool:
        """Whether each label adds 1 to one column."""
        return self.weight is None and self.believed is None

    def take(self, items: Ints) -> Items:
        """Some of the items, without noise."""
        weight = None if self.weight is None else self.weight[items]
        believed, measured = (each and each.take(items) for each in (self.believed, self.measured))
        return Items(self.structure.take(items), weight, believed, measured)

    @cached_property
    def copies(self) -> Copies:
        """Which items are alike in all that a decision rests on. For structures that have `item_arrays`."""
        own = [self.weight, *(vars(self.believed).values() if self.believed else ())]
        return Copies.among([*self.structure.item_arrays(), *(each for each in own if each is not None)])

    @cached_property
    def merged(self) -> Items:
        """One item of each kind of `copies`, with the weight of them all."""
        kinds = self.take(self.copies.first)
        weight = self.copies.count * (1.0 if kinds.weight is None else kinds.weight)
        return replace(kinds, weight=weight, measured=None)

    def clairvoyant(self) -> Items:
        """The items as a solver would see them that knew their truth. It bounds what any honest one can
        do.
        """
        return replace(self, believed=self.measured or self.believed, measured=None, temperature=0.0)

    def decode(self, penalty: Floats, columns: Columns) -> Output:
        structure, own, charges = self.priced(penalty, columns)
        return _refunded(structure.decode(own), charges)

    def assemble(
        self, penalty: Floats, columns: Columns, item: Ints, tag: Array, spans: Ints | None = None
    ) -> Output:
        """With `spans`, the items are those of `merged`, and each tag is for that stretch of its copies."""
        if spans is not None:
            share, item = self.copies.dealt(item, spans, noise(self._draws(), ["copy"], two_sided=True)[:, 0])
            tag = tag[share]
        structure, own, charges = self.priced(penalty, columns)
        return _refunded(structure.assemble(own, item, tag), charges)

    def near(self, penalty: Floats, columns: Columns, width: float, *, measured: bool = False) -> Options:
        """The options near the best, with entries in the columns of the totals. Any noise is in their scores.

        With `measured`, the measured entries follow as those of L further labels.
        """
        structure, own, _ = self.priced(penalty, columns, everyone=self.believed is not None)
        options = structure.near(own, width)
        if self.believed is None:
            return (
                replace(options, group=options.group % (columns.groups + 1)) if columns.ungrouped else options
            )
        item, entries = options.item[segments.segment_of(options.starts)[options.option]], []
        for i, usage in enumerate(
            [self.believed, self.measured] if measured and self.measured else [self.believed]
        ):
            pair, column, amount = usage.entries(item, options.label, columns)
            entries.append((options.option[pair], options.label[pair] + i * len(penalty), column, amount))
        option, label, column, amount = map(np.concatenate, zip(*entries, strict=True))
        paid = self.believed.charges(penalty, columns)[item, options.label]
        score = options.score + np.bincount(options.option, paid, len(options.score))
        return replace(options, score=score, option=option, label=label, group=column, amount=amount)

    def smooth(self, penalty: Floats, columns: Columns) -> tuple[float, Floats, Floats]:
        """At temperature 1: the smoothed worth, and the expected totals as believed and as measured."""
        structure, own, _ = self.priced(penalty, columns)
        smoothed = structure.smooth(own, weight=self.weight)
        if self.believed is None:
            totals = _laid_out(np.column_stack([smoothed.counts.table, smoothed.ungrouped]), columns)
            return smoothed.value, totals, totals
        given = self._weighted(structure.by_label(smoothed.probabilities))
        believed = self.believed.totals(given, columns)
        return smoothed.value, believed, self.measured.totals(given, columns) if self.measured else believed

    def score(self, output: Output) -> float:
        return float(output.scores.sum() if self.weight is None else output.scores @ self.weight)

    def totals(self, output: Output, columns: Columns) -> Array:
        """As measured. They are integers where the items are plain."""
        decisions, usage = output.decisions, self.measured or self.believed
        row, label = decisions.pairs()
        if usage is not None:
            given = np.zeros((len(self), len(decisions.labels)))
            given[row, label] = 1
            return usage.totals(self._weighted(given), columns)
        width, weight = len(decisions.groups) + 1, self._row_weight(output)
        # "No group" is counted first and rolled to the end, since a remainder is slow.
        cell = label.astype(np.int64) * width + decisions.group[row] + 1
        table = np.bincount(cell, None if weight is None else weight[row], len(decisions.labels) * width)
        return _laid_out(np.roll(table.reshape(-1, width), -1, axis=1), columns)

    def sizes(self, output: Output, columns: Columns) -> Array:
        """The totals if each row of this output had every label."""
        decisions, usage = output.decisions, self.measured or self.believed
        if usage is not None:
            return usage.totals(self._weighted(np.ones((len(self), len(decisions.labels)))), columns)
        width = len(decisions.groups) + 1
        items = np.roll(np.bincount(decisions.group + np.intp(1), self._row_weight(output), width), -1)
        return _laid_out(np.tile(items, (len(decisions.labels), 1)), columns)

    def _draws(self) -> Array:
        return draws_of(np.arange(len(self)), 0) if self.draws is None else self.draws()

    def _weighted(self, given: Floats) -> Floats:
        return given if self.weight is None else given * self.weight[:, None]

    def _row_weight(self, output: Output) -> Floats | None:
        return self.weight if self.weight is None or output.item is None else self.weight[output.item]

    def priced(
        self, penalty: Floats, columns: Columns, *, everyone: bool = False
    ) -> tuple[Structure, Floats, Floats | None]:
        """A structure and a penalty of its own with the same worths, and the charges in that structure."""
        structure, charges = self.structure, None
        groups = len(structure.groups)
        if self.believed is None:
            own = penalty[:, [*range(groups), columns.groups]] if columns.ungrouped else penalty[:, :groups]
        else:
            own, charges = (
                np.zeros((len(penalty), groups + everyone)),
                self.believed.charges(penalty, columns),
            )
        if self.temperature:
            shaken = noise(self._draws(), structure.labels, two_sided=structure.gives_sets)
            shaken *= -self.temperature
            charges = shaken if charges is None else charges + shaken
        return (structure if charges is None else structure.charged(charges)), own, charges


def as_items(given: Structure | Items) -> Items:
    return given if isinstance(given, Items) else Items(given)


def _laid_out(table: Array, columns: Columns) -> Array:
    """From the structure's own groups and "no group". Groups that only the reference has count 0."""
    missing = np.zeros((len(table), columns.groups + 1 - table.shape[1]), dtype=table.dtype)
    return columns.joined(np.hstack([table[:, :NONE], missing, table[:, NONE:]]))


def _refunded(output: Output, charges: Floats | None) -> Output:
    if charges is None:
        return output
    row, label = output.decisions.pairs()
    return replace(output, scores=output.scores + np.bincount(row, charges[row, label], len(output.scores)))


@dataclass(frozen=True, eq=False)
class Usage:
    """Item i with label l adds `membership[i, g]` to group g's count of l.

    `membership[N, G + 1]` ends with "no group". `true[N, L]` and `false[N, L]` are the parts of that which go
    to the items that truly have the label, and to those that do not. Where the groups are known, the
    membership is just each item's place among those columns, `[N]`, so that many groups take no more room.
    """

    membership: Array
    true: Floats | None = None
    false: Floats | None = None

    @staticmethod
    def members(groups: int, group: Ints | None = None, chances: Floats | None = None) -> Array:
        """A membership, from each item's group (-1 for none) or from its P(group)."""
        if chances is None:
            return np.asarray(group, dtype=np.int64) % (groups + 1)
        membership = np.pad(chances, ((0, 0), (0, groups + 1 - chances.shape[1])))
        membership[~chances.any(axis=1), -1] = 1
        return membership

    def take(self, items: Ints) -> Usage:
        return replace(
            self, **{name: value[items] for name, value in vars(self).items() if value is not None}
        )

    def by_item(self, table: Floats, groups: int) -> Floats:
        """Each item's entries of a table by label and group, `[N, L]`. "No group" has 0 unless it follows."""
        padded = np.pad(table.T, ((0, groups + 1 - table.shape[1]), (0, 0)))
        return np.asarray(padded[self.membership] if self.membership.ndim == 1 else self.membership @ padded)

    def charges(self, penalty: Floats, columns: Columns) -> Floats:
        """What each item pays for each label, `[N, L]`."""
        charges = self.by_item(penalty[:, columns.everyone], columns.groups)
        for among, part in self._parts(columns):
            if penalty[:, columns.block(among)].any():
                charges += part * self.by_item(penalty[:, columns.block(among)], columns.groups)
        return charges

    def totals(self, given: Array, columns: Columns) -> Floats:
        """The totals when item i gets `given[i, l]` of label l."""
        blocks = [self._by_group(given * part, columns.groups)[:, :-1] for _, part in self._parts(columns)]
        return columns.joined(self._by_group(given, columns.groups), *blocks)

    def entries(self, item: Ints, label: Ints, columns: Columns) -> tuple[Ints, Ints, Floats]:
        """What these (item, label) pairs add: (position of the pair, column, amount)."""
        if self.membership.ndim == 1:
            pair: Ints = np.flatnonzero(self.membership[item] < columns.everyone.stop)
            group, amount = self.membership[item[pair]], np.ones(len(pair))
        else:
            owner, group = np.nonzero(self.membership[:, columns.everyone])
            pair, at = segments.gather(segments.starts_of(owner, len(self.membership)), item)
            group, amount = group[at], self.membership[item[pair], group[at]]
        item, label = item[pair], label[pair]
        found = [(pair, group, amount)]
        for among, part in self._parts(columns):
            share = amount * part[item, label]
            some = (share != 0) & (group < columns.groups)
            found.append((pair[some], columns.block(among).start + group[some], share[some]))
        pairs, places, amounts = zip(*found, strict=True)
        return np.concatenate(pairs), np.concatenate(places), np.concatenate(amounts)

    def _by_group(self, values: Array, groups: int) -> Floats:
        """The sums of `values[N, L]` over each group and "no group"."""
        if self.membership.ndim == 1:
            return np.array([np.bincount(self.membership, each, groups + 1) for each in values.T])
        return np.asarray(values.T @ self.membership)

    def _parts(self, columns: Columns) -> list[tuple[Among, Floats]]:
        if not columns.truth:
            return []
        assert self.true is not None
        return [("true", self.true), ("false", 1 - self.true if self.false is None else self.false)]


@dataclass(frozen=True, eq=False)
class Copies:
    """Item i is of the kind `kind[i]`. Kind k has `count[k]` items, and begins with the item `first[k]`."""

    kind: Ints
    first: Ints
    count: Ints

    @staticmethod
    def among(arrays: list[Array]) -> Copies:
        """Items are copies when their rows in all these arrays are the same, bit for bit."""
        items = len(arrays[0])
        size = sum(_bits(array[:1]).size for array in arrays)
        salt = np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)

        def bits(rows: slice | Ints) -> Array:
            return np.hstack([_bits(array[rows]) for array in arrays])

        keys = np.concatenate(map_blocks(lambda rows: np.einsum("ij,j", bits(rows), salt), items, size))
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        leader = first[kind]
        # Two rows may share a hash, and a proof must not rest on that.
        same = map_blocks(lambda rows: (bits(rows) == bits(leader[rows])).all(axis=1), items, size)
        leader = np.where(np.concatenate(same), leader, np.arange(items))
        leads = leader == np.arange(items)
        kind = (np.cumsum(leads) - 1)[leader]
        return Copies(kind, np.flatnonzero(leads), np.bincount(kind))

    def dealt(self, kind: Ints, spans: Ints, draws: Array) -> tuple[Ints, Ints]:
        """Line up each kind's items by their `draws`, and give share s the places from `spans[0, s]` up to
        `spans[1, s]` of `kind[s]`. Returns (share, item).
        """
        order = np.argsort(draws)
        order = order[np.argsort(self.kind[order], kind="stable")]
        starts = segments.starts_of(self.kind, len(self.count))
        sizes = spans[1] - spans[0]
        share = np.repeat(np.arange(len(kind)), sizes)
        return share, order[np.arange(len(share)) + (starts[kind] + spans[1] - np.cumsum(sizes))[share]]


def _bits(rows: Array) -> Array:
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    return flat.view(np.uint32) if flat.itemsize >= 4 else flat.view(np.uint8).astype(np.uint32)
