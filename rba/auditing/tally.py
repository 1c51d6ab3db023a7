"""The one count of labels by group, which the audit, the stream, the monitor and the comparison share."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rba.constraints.scope import Columns
from rba.core.arrays import Array, Floats, Ints
from rba.core.counts import Counts, positions
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.reference import unknown_group
from rba.metrics.tables import ratio

BLOCKS = 256
_GROUP_BITS = 24


class Cells(NamedTuple):
    """Label x group counts. In `padded[..., L + 1, G + 1]`, row 0 counts items and column 0 is "no group"."""

    padded: Array

    @property
    def table(self) -> Array:
        return self.padded[..., 1:, 1:]

    @property
    def group_items(self) -> Array:
        return self.padded[..., 0, 1:]

    @property
    def label_items(self) -> Array:
        return self.padded[..., 1:, :].sum(axis=-1)

    @property
    def items(self) -> float:
        return self.padded[..., 0, :].sum().item()

    @property
    def ungrouped(self) -> float:
        return self.padded[..., 0, 0].sum().item()


class Blocks(NamedTuple):
    """Label sets counted within `BLOCKS` random blocks of rows, so that a row's labels resample together."""

    label: Ints
    group: Ints
    block: Ints
    amount: Array

    @staticmethod
    def of(decisions: Decisions, first: int) -> Blocks:
        """A row's block depends on its place in the whole input, and not on its batch."""
        # SplitMix64. Dealing rows in turn would make the blocks of a sorted file too much alike.
        row, label = decisions.pairs()
        z = (row.astype(np.uint64) + np.uint64(first + 1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        block = ((z ^ z >> np.uint64(31)) % np.uint64(BLOCKS)).astype(np.int64)
        return Blocks(label, decisions.group[row], block, np.ones(len(row))).merged()

    def renumbered(self, label: Ints, group: Ints) -> Blocks:
        return self._replace(label=label[self.label], group=group[self.group])

    def merged(self, *others: Blocks) -> Blocks:
        """With one entry for each cell and block, and none without a label or a group."""
        label, group, block, amount = map(np.concatenate, zip(self, *others, strict=True))
        kept = (label != NONE) & (group != NONE)
        key = (label.astype(np.int64) << _GROUP_BITS | group) * BLOCKS + block
        key, slot = np.unique(key[kept], return_inverse=True)
        cell, block = np.divmod(key, BLOCKS)
        return Blocks(*np.divmod(cell, 1 << _GROUP_BITS), block, np.bincount(slot, amount[kept]))


class Split(NamedTuple):
    """Deals row n into part `part[n]` of `parts`."""

    part: Ints
    parts: int


class _Piece(NamedTuple):
    """Padded counts under their own names, which belong in each of some of a tally's `tables`."""

    tables: tuple[str, ...]
    labels: tuple[str, ...]
    groups: tuple[str, ...]
    padded: Array


class _Table:
    """One of a tally's tables, as an attribute. What was never counted is all zeros."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tally: Any, owner: type | None = None) -> Cells:
        if self._name in tally.tables:
            return Cells(tally.tables[self._name])
        usual = tally.tables.get("predicted", np.empty((len(tally.labels) + 1, len(tally.groups) + 1)))
        return Cells(np.zeros(usual.shape, np.int64))


@dataclass(frozen=True, eq=False)
class Tally:
    """How many items of each group got each label, and how many of those truly have it.

    Its size does not grow with the items. Tallies of shards add up with `+`, by the names of their labels and
    groups. With a `split`, every table has a leading axis of parts, which `mapped` turns into running totals
    or bootstrap draws.

    An item's *own* group is the one beside its prediction. Its *actual* group is its true group where that is
    given, and else its own.

    Attributes:
        predicted, seen_judged, seen_hits, seen_as: By own group, as the next four.
        selected: Predicted labels by actual group.
        judged: The same, of the items whose true labels are known.
        hits: The predicted labels that are true.
        true: The true labels.
        squares, observed: As `selected`, with each sampling weight squared, or taken as 1.
        expected: Expected counts under the model's distribution.
        counted: False where the predictions came as shares, and not as items.
        sampled: The weights are sampling weights: a row is one observation, whatever it stands for.
        blind: What stands in for the group of decisions made without it: "true group" or "P(group)".
        group_predicted: The model chose the groups too, or some differ from the true ones.
        right_groups, true_groups: The items whose own group is the true one, and those that were compared.

    Examples:
        >>> first = Tally.of_counts(Counts(["yes"], ["f", "m"], [[1, 3]]))
        >>> (first + Tally.of_counts(Counts(["yes"], ["m"], [[2]]))).predicted.table.tolist()
        [[1, 5]]
    """

    labels: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    tables: Mapping[str, Array] = field(default_factory=dict)
    blocks: Blocks | None = None
    multi_label: bool = False
    counted: bool = True
    sampled: bool = False
    blind: str | None = None
    group_predicted: bool = False
    right_groups: float = 0.0
    true_groups: float = 0.0

    predicted, seen_judged, seen_hits, seen_as = _Table(), _Table(), _Table(), _Table()
    selected, judged, hits, true = _Table(), _Table(), _Table(), _Table()
    squares, observed, expected = _Table(), _Table(), _Table()

    @staticmethod
    def of(
        decisions: Decisions,
        truth: Truth | None = None,
        weights: Array | None = None,
        *,
        first: int = 0,
        split: Split | None = None,
        **facts: Any,
    ) -> Tally:
        """Count rows, of which the first has the number `first`. `facts` are attributes, as `sampled`."""
        if truth is not None and len(truth.decisions) != len(decisions):
            raise InputError(f"there are {len(decisions)} predictions but {len(truth.decisions)} true values")
        tally = Tally(multi_label=decisions.multi_label, **facts)
        rows = _Rows(decisions, truth, _weightings(weights, tally.sampled), split).condensed()
        right, compared = rows.right_groups()
        tally = replace(tally._plus(rows.pieces()), right_groups=right, true_groups=compared)
        blocks = Blocks.of(decisions, first) if tally.multi_label and weights is None and not split else None
        return replace(tally, blocks=blocks, group_predicted=tally.group_predicted or right < compared)

    @staticmethod
    def of_chances(
        names: tuple[tuple[str, ...], tuple[str, ...]],
        given: Any,
        membership: Array,
        truth: Truth | None,
        weights: Floats | None,
        *,
        split: Split | None = None,
        **facts: Any,
    ) -> Tally:
        """Count items of which item i gets `given[i, l]` of label l. `names` are the labels and the groups.

        `given` may be sparse, and `membership` is P(group) `[N, G]` or each item's group.
        """
        tally = Tally(**facts)
        weightings = _weightings(weights, tally.sampled)
        return tally._plus(_chance_pieces(*names, given, membership, truth, weightings, split))

    @staticmethod
    def of_counts(counts: Counts, ungrouped: Array | None = None, evidence: float = 1, **facts: Any) -> Tally:
        """Take predictions that are counted already, or expected counts that are to be audited.

        `ungrouped` are each label's counts without a group, and an item is worth `evidence` observations.
        """
        piece = _counted(("predicted", "selected"), counts, ungrouped)
        worth = {"squares": piece.padded / evidence, "observed": piece.padded * evidence}
        scaled = [piece._replace(tables=(name,), padded=each) for name, each in worth.items()]
        return Tally(**facts)._plus([piece, *scaled])

    def with_expected(self, counts: Counts) -> Tally:
        """With the expected counts of the same rows, to be shown beside their own figures."""
        return self._plus([_counted(("expected",), counts, None)])

    def __add__(self, other: Tally) -> Tally:
        if not (self.tables and other.tables):
            return self if self.tables else other
        if self.blind != other.blind:
            raise InputError("only some shards have true groups: give all the same columns")
        total = self._plus(_Piece(names, other.labels, other.groups, t) for names, t in _shared(other.tables))
        blocks = None
        if self.blocks is not None and other.blocks is not None:
            places = positions(other.labels, total.labels), positions(other.groups, total.groups)
            blocks = self.blocks.merged(other.blocks.renumbered(*places))
        return replace(
            total,
            blocks=blocks,
            multi_label=self.multi_label or other.multi_label,
            counted=self.counted and other.counted,
            group_predicted=self.group_predicted or other.group_predicted,
            right_groups=self.right_groups + other.right_groups,
            true_groups=self.true_groups + other.true_groups,
        )

    def mapped(self, function: Callable[[Array], Array]) -> Tally:
        results = [(names, function(table)) for names, table in _shared(self.tables)]
        return replace(self, tables={name: table for names, table in results for name in names})

    def aligned(self, labels: Sequence[str], groups: Sequence[str]) -> Tally:
        """The counts of these labels and groups, in this order. Another group with items is refused."""
        for g in np.flatnonzero(positions(self.groups, groups) == NONE):
            if any(table[..., g + 1].any() for table in self.tables.values()):
                raise unknown_group(self.groups[g], groups)
        places = positions(self.labels, labels), positions(self.groups, groups)
        rows, columns = (np.append(0, place + 1) for place in places)
        kept_rows, kept_columns = (np.append(True, place != NONE) for place in places)

        def placed(table: Array) -> Array:
            result = np.zeros((*table.shape[:-2], len(labels) + 1, len(groups) + 1), table.dtype)
            kept = table[..., kept_rows, :][..., kept_columns]
            result[..., rows[kept_rows, None], columns[kept_columns]] = kept
            return result

        blocks = self.blocks and self.blocks.renumbered(*places)
        return replace(self.mapped(placed), labels=tuple(labels), groups=tuple(groups), blocks=blocks)

    def regrouped(self, groups: tuple[str, ...], target: Ints) -> Tally:
        """The counts with group g merged into `groups[target[g]]`, or with `NONE` into no group."""
        merged = self.mapped(lambda table: merged_columns(table, np.append(0, target + 1)))
        blocks = self.blocks and self.blocks.renumbered(np.arange(len(self.labels)), target).merged()
        return replace(merged, groups=groups, blocks=blocks)

    def counts(self) -> Counts:
        """The predictions by their own group."""
        cells = self.predicted
        return Counts(self.labels, self.groups, cells.table, cells.group_items, cells.ungrouped)

    def totals(self, columns: Columns, *, actual: bool = False) -> tuple[Array, Array]:
        """The totals and the sizes `[..., L, width]` that requirements are measured on: see `Scope`."""
        selected, judged, hits, true = (
            (self.selected, self.judged, self.hits, self.true)
            if actual
            else (self.predicted, self.seen_judged, self.seen_hits, self.seen_as)
        )

        def joined(*blocks: Array) -> Array:
            flat = (block.reshape(-1, block.shape[-1]) for block in blocks)
            return columns.joined(*flat).reshape(*blocks[0].shape[:-1], columns.width)

        # There "no group" comes last.
        counts = np.roll(selected.padded, -1, axis=-1)
        given = counts[..., 1:, :]
        everyone = true.group_items[..., None, :]
        # Sums of fractions leave dust where the difference is 0.
        lacking = np.where(everyone - true.table > 1e-12 * everyone, everyone - true.table, 0)
        return (
            joined(given, hits.table, np.maximum(judged.table - hits.table, 0)),
            joined(np.broadcast_to(counts[..., :1, :], given.shape), true.table, lacking),
        )

    @property
    def has_true_labels(self) -> bool:
        return self.true.items > 0

    @property
    def has_true_groups(self) -> bool:
        return self.true_groups > 0

    @cached_property
    def label_evidence(self) -> Floats:
        """How many observations an item of each label is worth (Kish's effective sample size)."""
        return np.nan_to_num(ratio(self.selected.table.sum(axis=1), self.squares.table.sum(axis=1)), nan=1)

    @cached_property
    def group_evidence(self) -> Floats:
        """The same for an item of each group."""
        return np.nan_to_num(ratio(self.selected.group_items, self.squares.group_items), nan=1)

    def measured_by(self, *, actual: bool) -> str:
        if not self.group_predicted:
            return self.blind or "group"
        return "true group" if actual and self.has_true_groups else "predicted group"

    def _plus(self, pieces: Iterable[_Piece]) -> Tally:
        pieces = list(pieces)
        labels = tuple(dict.fromkeys([*self.labels, *(name for each in pieces for name in each.labels)]))
        groups = tuple(dict.fromkeys([*self.groups, *(name for each in pieces for name in each.groups)]))
        grown = self if (labels, groups) == (self.labels, self.groups) else self.aligned(labels, groups)
        tables = dict(grown.tables)
        for piece in pieces:
            own = Tally(piece.labels, piece.groups, {"counts": piece.padded})
            own = own if (labels, groups) == (own.labels, own.groups) else own.aligned(labels, groups)
            more = own.tables["counts"]
            for names, table in _shared({name: tables.get(name) for name in piece.tables}):
                tables |= dict.fromkeys(names, more if table is None else table + more)
        return replace(grown, tables=tables)


def _shared(tables: Mapping[str, Any]) -> list[tuple[tuple[str, ...], Any]]:
    """Each distinct array with its names. Most of a tally's tables are one array, which is worked on once."""
    names = defaultdict(list)
    for name, table in tables.items():
        names[id(table)].append(name)
    return [(tuple(same), tables[same[0]]) for same in names.values()]


def merged_columns(table: Array, target: Ints) -> Array:
    """Add column g of the last axis into column `target[g]`."""
    result = np.zeros((target.max() + 1, *table.T.shape[1:]), dtype=table.dtype)
    np.add.at(result, target, table.T)
    return result.T


def _weightings(weights: Array | None, sampled: bool) -> dict[str, Array | None]:
    """What a row counts for in `selected`, and in each table of evidence in which that differs."""
    if weights is None:
        return {"selected": None}
    evidence = {"squares": np.square(weights, dtype=np.float64), "observed": 1 * (weights > 0)}
    # Whole weights give whole counts, which are judged exactly.
    whole = np.all(weights == np.round(weights)) and weights.sum() < 2**53
    return {"selected": weights.astype(np.int64) if whole else weights, **(evidence if sampled else {})}


def _counted(tables: tuple[str, ...], counts: Counts, ungrouped: Array | None) -> _Piece:
    first = np.zeros(len(counts.labels), np.int64) if ungrouped is None else ungrouped
    items = np.append(counts.ungrouped, counts.group_items)
    padded = np.vstack([items, np.column_stack([first, counts.table])])
    return _Piece(tables, counts.labels, counts.groups, padded)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Decisions with their truth and their `_weightings`."""

    own: Decisions
    truth: Truth | None
    weightings: Mapping[str, Array | None]
    split: Split | None

    def condensed(self) -> _Rows:
        """Equal rows as one, where that leaves fewer. So a long batch is read once, not once a table."""
        sides = [self.own] if self.truth is None else [self.own, self.truth.decisions]
        shape = [len(names) + 1 for side in sides for names in (side.labels, side.groups)]
        if self.split or any(side.multi_label for side in sides) or 2 * math.prod(shape) > len(self.own):
            return self
        first, *others = (codes for side in sides for codes in (side.label, side.group))
        key = first.astype(np.intp)
        for codes, size in zip(others, shape[1:], strict=True):
            key *= size
            key += codes
        # Codes start at -1.
        key += sum(math.prod(shape[i + 1 :]) for i in range(len(shape)))
        sums = {name: _sums(key, weights, 0) for name, weights in self.weightings.items()}
        used = np.flatnonzero(sums["selected"])
        cells = iter(np.unravel_index(used, shape))
        sides = [replace(side, label=next(cells) - 1, group=next(cells) - 1) for side in sides]
        truth = self.truth and replace(self.truth, decisions=sides[1])
        return _Rows(sides[0], truth, {name: each[used] for name, each in sums.items()}, None)

    def pieces(self) -> Iterator[_Piece]:
        own, truth, weights = self.own, self.truth, self.weightings["selected"]
        actual = truth.decisions if truth is not None and truth.has_groups else own
        row, label = own.pairs()

        def both(names: tuple[str, ...], *entries: Any) -> Iterator[_Piece]:
            """The first table by own group, and the others by actual group."""
            for tables, by in [(names, own)] if actual is own else [(names[:1], own), (names[1:], actual)]:
                yield self._count(tables, by, *entries)

        alike = [name for name in ("squares", "observed") if name not in self.weightings]
        yield from both(("predicted", "selected", *alike), own.labels, row, label, weights)
        for name in self.weightings.keys() - {"selected"}:
            yield self._count((name,), actual, own.labels, row, label, self.weightings[name])
        if truth is None or not truth.has_labels:
            return
        true = truth.decisions
        # An empty set of labels is an answer, but a missing single label is not.
        if not true.multi_label and not (known := true.label != NONE).all():
            weights = known * (1 if weights is None else weights)
        hit = _hits(own, row, label, true)
        yield from both(("seen_judged", "judged"), own.labels, row, label, weights)
        yield from both(("seen_hits", "hits"), own.labels, row[hit], label[hit], weights)
        yield from both(("seen_as", "true"), true.labels, *true.pairs(), weights)

    def right_groups(self) -> tuple[float, float]:
        """The items whose group is the true one, and those that could be compared."""
        if self.truth is None or not self.truth.has_groups:
            return 0.0, 0.0
        own, true, weights = self.own, self.truth.decisions, self.weightings["selected"]
        place = positions(true.groups, own.groups)
        right = np.append(np.where(place < 0, NONE - 1, place), NONE)[true.group] == own.group
        weights = np.ones(len(own)) if weights is None else weights
        return float(weights[right].sum()), float(weights.sum())

    def _count(
        self,
        tables: tuple[str, ...],
        by: Decisions,
        labels: tuple[str, ...],
        row: Ints,
        label: Ints,
        weights: Array | None,
    ) -> _Piece:
        shape: tuple[int, ...] = len(labels) + 1, len(by.groups) + 1
        item = by.group.astype(np.intp) + 1
        if self.split:
            item, shape = item + self.split.part * math.prod(shape), (self.split.parts, *shape)
        cell, size = (label.astype(np.intp) + 1) * shape[-1] + item[row], math.prod(shape)
        cells = _sums(cell, None if weights is None else weights[row], size) + _sums(item, weights, size)
        return _Piece(tables, labels, by.groups, cells.reshape(shape))


def _chance_pieces(
    labels: tuple[str, ...],
    groups: tuple[str, ...],
    given: Any,
    membership: Array,
    truth: Truth | None,
    weightings: Mapping[str, Array | None],
    split: Split | None,
) -> Iterator[_Piece]:
    from scipy import sparse

    if membership.ndim == 1:
        item, group, amount = np.arange(len(membership)), membership, np.ones(len(membership))
    else:
        # An item without probabilities has no group.
        membership = np.column_stack([~membership.any(axis=1), membership])
        item, group = np.nonzero(membership)
        group, amount = group - 1, membership[item, group]
    width, parts = len(groups) + 1, split.parts if split else 1
    column = group + 1 + (split.part[item] * width if split else 0)

    def count(tables: tuple[str, ...], names: tuple[str, ...], on: Array, weights: Array | None) -> _Piece:
        weighted = amount if weights is None else amount * weights[item]
        members = sparse.csr_array((weighted, (column, item)), (parts * width, len(membership)))
        cells = members @ on
        cells = np.column_stack([members.sum(axis=1), cells.toarray() if sparse.issparse(cells) else cells])
        padded = cells.reshape(parts, width, -1).transpose(0, 2, 1)
        return _Piece(tables, names, groups, padded if split else padded[0])

    weights = weightings["selected"]
    alike = [name for name in ("squares", "observed") if name not in weightings]
    yield count(("predicted", "selected", *alike), labels, given, weights)
    for name in weightings.keys() - {"selected"}:
        yield count((name,), labels, given, weightings[name])
    if truth is None or not truth.has_labels:
        return
    true = truth.decisions
    if not true.multi_label:
        weights = (true.label != NONE) * (1 if weights is None else weights)
    row, label = true.pairs()
    place, shape = positions(true.labels, labels)[label], (len(membership), len(true.labels))
    had, hits = (
        sparse.csr_array((amounts, (row, label)), shape)
        for amounts in (np.ones(len(row)), np.where(place < 0, 0.0, given[row, place]))
    )
    yield count(("seen_judged", "judged"), labels, given, weights)
    yield count(("seen_hits", "hits"), true.labels, hits, weights)
    yield count(("seen_as", "true"), true.labels, had, weights)


def _sums(cell: Ints, weights: Array | None, size: int) -> Array:
    sums = np.bincount(cell, weights, size)
    fractions = weights is not None and weights.dtype.kind == "f"
    return sums.astype(np.float64 if fractions else np.int64, copy=False)


def _hits(own: Decisions, row: Ints, label: Ints, true: Decisions) -> Array:
    """Which of these predicted (row, label) pairs are true."""
    place = positions(true.labels, own.labels)
    if not true.multi_label:
        return np.asarray(np.append(place, NONE)[true.label[row]] == label)
    (true_row, true_label), width = true.pairs(), np.int64(len(own.labels))
    shared = place[true_label] >= 0
    return np.isin(row * width + label, (true_row * width + place[true_label])[shared], assume_unique=True)
