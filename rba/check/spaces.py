"""The space of each structure: a grid of labels and groups, a list of candidates, switches, or paths."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from rba.check.space import (
    UNKNOWN,
    Claim,
    Fragment,
    Ledger,
    Picks,
    Space,
    allowed,
    groups_of,
    incidence,
    pick_one,
    within,
)
from rba.core.arrays import Bools, Floats, Ints
from rba.core.errors import InputError
from rba.structures import Candidates, Chain, Choice, MultiLabel
from rba.structures.base import Structure

VARIABLES_AT_ONCE = 1 << 20


def spaces_of(structure: Structure, ledger: Ledger) -> Iterator[Space]:
    items, labels, groups = len(structure), len(structure.labels), len(structure.groups)
    if isinstance(structure, Choice):
        scores, known = structure.scores.reshape(items, labels, -1), structure.group
        for rows in _slices(items, labels * scores.shape[2]):
            yield Grid(scores[rows], None if known is None else known[rows], groups, ledger[rows])
    elif isinstance(structure, MultiLabel):
        scores, known = structure.label_scores.reshape(items, -1, labels), structure.group
        base = np.zeros((items, 1)) if structure.group_scores is None else structure.group_scores
        for rows in _slices(items, labels * scores.shape[1]):
            yield Switches(
                base[rows], scores[rows], None if known is None else known[rows], groups, ledger[rows]
            )
    elif isinstance(structure, Candidates):
        yield from _candidate_spaces(structure, ledger)
    elif isinstance(structure, Chain):
        yield from _chain_spaces(structure, ledger)
    else:
        raise InputError(
            f"the checker must see every output's score, which a {type(structure).__name__} hides: "
            "give its outputs as Candidates, or audit the answer instead"
        )


def _candidate_spaces(structure: Candidates, ledger: Ledger) -> Iterator[Space]:
    decisions, order = structure.decisions, np.argsort(structure.item, kind="stable")
    labels = incidence(*decisions.pairs(), (len(order), len(structure.labels))).tocsr()
    starts = np.searchsorted(structure.item[order], np.arange(len(structure) + 1))
    for items in _slices(len(structure), len(order) // max(len(structure), 1)):
        rows = order[starts[items.start] : starts[items.stop]]
        scores = structure.scores[rows].astype(np.float64)
        item = structure.item[rows].astype(np.int64) - items.start
        yield Listed(scores, item, decisions.group[rows], labels[rows], rows, ledger[items])


def _chain_spaces(structure: Chain, ledger: Ledger) -> Iterator[Space]:
    items, steps, labels = structure.emissions.shape
    transitions, start, end = (
        np.zeros(labels) if scores is None else scores.astype(np.float64)
        for scores in (structure.transitions, structure.start, structure.end)
    )
    group = np.broadcast_to(structure.group.reshape(items, -1), (items, steps))
    for rows in _slices(items, steps * labels * labels):
        lengths = structure.lengths[rows].astype(np.int64)
        used = rows, slice(lengths.max())
        yield Paths(structure.emissions[used], transitions, start, end, lengths, group[used], ledger[rows])


def _slices(items: int, variables_each: int) -> Iterator[slice]:
    step = max(VARIABLES_AT_ONCE // max(variables_each, 1), 1)
    return (slice(start, min(start + step, items)) for start in range(0, items, step))


@dataclass(eq=False)
class Grid(Space):
    """`scores[N, L, G or G + 1]`, or `[N, L, 1]` with the groups `known`."""

    scores: Floats
    known: Ints | None
    groups: int
    ledger: Ledger

    def __post_init__(self) -> None:
        self.rows = len(self.scores)
        self._group = groups_of(self.scores.shape[2], self.groups, self.known)

    def best(self, penalty: Floats) -> Picks:
        item = np.arange(self.rows)
        score, label, group = self._options(item, self._worth(penalty).argmax(axis=1))
        return self._picked(score, item, label, group)

    def blind(self) -> Space:
        return replace(self, scores=allowed(self.scores))

    def score(self, claim: Claim) -> Floats:
        label = claim.only_label()
        column = np.where(claim.group == -1, self.groups, claim.group)
        if self.known is not None:
            column = np.where(claim.group == self.known, 0, UNKNOWN)
        exists = (label >= 0) & (column >= 0) & (column < self.scores.shape[2])
        score = np.full(self.rows, -np.inf)
        score[exists] = self.scores[exists, label[exists], column[exists]]
        return score

    def regrets(self, penalty: Floats) -> Floats:
        worth = self._worth(penalty)
        return self.ledger.weighted(worth.max(axis=1, keepdims=True) - worth)

    def near(self, penalty: Floats, width: float) -> Fragment:
        item, option = np.nonzero(within(self.regrets(penalty), width))
        score, label, group = self._options(item, option)
        cost = (self.scores.max(axis=(1, 2))[item] - score) * self.ledger.weight[item]
        counts = self._counted(np.arange(len(item)), len(item), item, label, group)
        return pick_one(item, cost, counts, self.rows)

    def _worth(self, penalty: Floats) -> Floats:
        prices = self.ledger.prices(penalty, self._group).transpose(0, 2, 1)
        return (self.scores - prices).reshape(self.rows, -1)

    def _options(self, item: Ints, option: Ints) -> tuple[Floats, Ints, Ints]:
        """Their scores, labels and groups."""
        label, column = np.divmod(option, self.scores.shape[2])
        group = self._group[0, column] if self.known is None else self.known[item]
        return self.scores[item, label, column].astype(np.float64), label, group


@dataclass(eq=False)
class Listed(Space):
    """Candidates sorted by `item`, each with a score, a `group`, and `labels[K, L]` as a 0/1 matrix.

    `source` holds their rows in the structure, by which an answer may name them.
    """

    scores: Floats
    item: Ints
    group: Ints
    labels: sparse.csr_array
    source: Ints
    ledger: Ledger

    def __post_init__(self) -> None:
        self.rows, self.known = int(self.item[-1]) + 1, None
        self._starts = np.searchsorted(self.item, np.arange(self.rows))
        row, label = self.labels.nonzero()
        self._counts = self._counted(row, len(self.item), self.item[row], label, self.group[row])
        self._weight = self.ledger.weight[self.item]

    def fixed_groups(self) -> Ints | None:
        real = np.isfinite(self.scores)
        group = np.maximum.reduceat(np.where(real, self.group, -1), self._starts)
        return group if (self.group == group[self.item])[real].all() else None

    def best(self, penalty: Floats) -> Picks:
        tied = np.flatnonzero(self._short(penalty) == 0)
        first = tied[np.searchsorted(tied, self._starts)]
        cell, item, amount = sparse.find(self._counts[:, first])
        return Picks(self.scores[first], item, cell, amount)

    def blind(self) -> Space:
        return replace(self, scores=allowed(self.scores))

    def score(self, claim: Claim) -> Floats:
        """The named candidate's score; without names, that of the best with these labels and this group."""
        real = claim.label >= 0
        said = incidence(claim.row[real], claim.label[real], (self.rows, self.labels.shape[1])).tocsr()
        matches = (abs(said[self.item] - self.labels).sum(axis=1) == 0) & (
            self.group == claim.group[self.item]
        )
        matches &= ~np.isin(self.item, claim.row[~real])
        if claim.choice is not None:
            matches &= self.source == claim.choice[self.item]
        return np.maximum.reduceat(np.where(matches, self.scores, -np.inf), self._starts)

    def regrets(self, penalty: Floats) -> Floats:
        short = self._short(penalty)
        return np.multiply(short, self._weight, out=short, where=np.isfinite(short))

    def near(self, penalty: Floats, width: float) -> Fragment:
        kept = np.flatnonzero(within(self.regrets(penalty), width))
        cost = self.regrets(np.zeros_like(penalty))[kept]
        return pick_one(self.item[kept], cost, self._counts[:, kept], self.rows)

    def _short(self, penalty: Floats) -> Floats:
        """How far each candidate's worth lies below its item's best."""
        worth = self.scores - self._counts.T @ penalty.ravel() / np.where(self._weight > 0, self._weight, 1)
        return np.maximum.reduceat(worth, self._starts)[self.item] - worth


@dataclass(eq=False)
class Switches(Space):
    """`group_scores[N, C]` and `label_scores[N, C, L]`; C is G or G + 1, or 1 with the groups `known`."""

    group_scores: Floats
    label_scores: Floats
    known: Ints | None
    groups: int
    ledger: Ledger

    def __post_init__(self) -> None:
        self.rows, columns = self.group_scores.shape
        self._group = np.broadcast_to(groups_of(columns, self.groups, self.known), (self.rows, columns))

    def best(self, penalty: Floats) -> Picks:
        gain, worth = self._worth(penalty)
        item, column = np.arange(self.rows), worth.argmax(axis=1)
        on = gain[item, column] > 0
        group = self._group[item, column]
        owner, label = np.nonzero(on)
        return self._picked(self._total(item, column, on), owner, label, group[owner])

    def blind(self) -> Space:
        return replace(self, group_scores=allowed(self.group_scores), label_scores=allowed(self.label_scores))

    def score(self, claim: Claim) -> Floats:
        matches = self._group == claim.group[:, None]
        real = claim.label != UNKNOWN
        on = np.zeros((self.rows, self.label_scores.shape[2]), dtype=bool)
        on[claim.row[real], claim.label[real]] = True
        score = self._total(np.arange(self.rows), matches.argmax(axis=1), on)
        score[~matches.any(axis=1)] = score[claim.row[~real]] = -np.inf
        return score

    def regrets(self, penalty: Floats) -> Floats:
        _, regret, flip = self._regrets(penalty)
        return np.concatenate([regret.ravel(), flip[self.ledger.counts(self._group)].ravel()])

    def near(self, penalty: Floats, width: float) -> Fragment:
        """A variable for each group in reach, and under it one for each label in reach, which flips it.

        A label in reach starts as the model wants it. The others stay as the penalty wants them.
        """
        gain, regret, flip = self._regrets(penalty)
        item, column = np.nonzero(within(regret, width))
        gain, scores, group = gain[item, column], self.label_scores[item, column], self._group[item, column]
        free = within(flip[item, column], width) & self.ledger.counts(group)[:, None]
        on = np.where(free, scores > 0, gain > 0)
        parent, flipped = np.nonzero(free)
        holder, held = np.nonzero(on)

        parents, size = len(item), len(item) + len(parent)
        flips, each = np.arange(parents, size), np.arange(len(parent))
        lost = self.best(np.zeros_like(penalty)).score[item] - self._total(item, column, on)
        counts = self._counted(holder, size, item[holder], held, group[holder])
        turned = self._counted(flips, size, item[parent], flipped, group[parent])
        counts += turned @ sparse.diags_array(np.r_[np.ones(parents), np.where(on[free], -1.0, 1.0)])
        one_group = incidence(item, np.arange(parents), (self.rows, size))
        needs_group = incidence(each, flips, (len(each), size)) - incidence(each, parent, (len(each), size))
        return Fragment(
            cost=np.concatenate([np.maximum(lost, 0), abs(scores[free])])
            * self.ledger.weight[np.r_[item, item[parent]]],
            counts=counts,
            rows=sparse.vstack([one_group, needs_group], format="csc"),
            lower=np.concatenate([np.ones(self.rows), np.full(len(each), -np.inf)]),
            upper=np.concatenate([np.ones(self.rows), np.zeros(len(each))]),
            forced=np.concatenate([np.bincount(item)[item] == 1, np.zeros(len(each), dtype=bool)]),
        )

    def _regrets(self, penalty: Floats) -> tuple[Floats, Floats, Floats]:
        """The gains; each group's regret; and that of the group with one label flipped."""
        gain, worth = self._worth(penalty)
        regret = worth.max(axis=1, keepdims=True) - worth
        return gain, self.ledger.weighted(regret), self.ledger.weighted(regret[:, :, None] + abs(gain))

    def _worth(self, penalty: Floats) -> tuple[Floats, Floats]:
        """What switching each label on gains, and what each group is worth at best."""
        gain = self.label_scores - self.ledger.prices(penalty, self._group)
        return gain, self.group_scores + np.maximum(gain, 0).sum(axis=2)

    def _total(self, item: Ints, column: Ints, on: Bools) -> Floats:
        labels = np.where(on, self.label_scores[item, column], 0).sum(axis=1, dtype=np.float64)
        return self.group_scores[item, column] + labels


@dataclass(eq=False)
class Paths(Space):
    """`emissions[N, T, L]`, `transitions[L, L]`, `start[L]`, `end[L]`, `lengths[N]` and `group[N, T]`.

    A variable is an arc (item, position, previous tag, tag). At position 0 the previous tag is 0.
    """

    emissions: Floats
    transitions: Floats
    start: Floats
    end: Floats
    lengths: Ints
    group: Ints
    ledger: Ledger

    def __post_init__(self) -> None:
        self._live = np.arange(self.emissions.shape[1]) < self.lengths[:, None]
        self.rows, self.known = int(self._live.sum()), self.group[self._live]
        self._entry = np.full(self.transitions.shape, -np.inf)
        self._entry[0] = self.start

    @property
    def owner(self) -> Ints:
        return np.nonzero(self._live)[0]

    def best(self, penalty: Floats) -> Picks:
        ahead = self._ahead(self._nodes(penalty))
        tags = np.zeros(self._live.shape, dtype=np.int64)
        for t in range(self.emissions.shape[1]):
            entry = self.transitions[tags[:, t - 1]] if t else self.start
            tags[:, t] = (entry + ahead[:, t]).argmax(axis=1)
        return self._picked(self._total(tags), self.owner, tags[self._live], self.group[self._live])

    def blind(self) -> Space:
        scores = {name: allowed(getattr(self, name)) for name in ("emissions", "transitions", "start", "end")}
        return replace(self, **scores)  # type: ignore[arg-type]

    def score(self, claim: Claim) -> Floats:
        tags = np.zeros(self._live.shape, dtype=np.int64)
        tags[self._live] = np.where(claim.group == self.known, claim.only_label(), -1)
        return np.where((tags >= 0).all(axis=1), self._total(np.maximum(tags, 0)), -np.inf)

    def regrets(self, penalty: Floats) -> Floats:
        nodes = self._nodes(penalty)
        ahead = self._ahead(nodes)
        through = np.empty((*nodes.shape, nodes.shape[2]))
        behind = np.zeros_like(nodes[:, 0])
        for t in range(nodes.shape[1]):
            arrival = behind[:, :, None] + (self.transitions if t else self._entry)
            through[:, t] = arrival + ahead[:, t, None, :]
            behind = arrival.max(axis=1) + nodes[:, t]
        through[~self._live] = -np.inf
        best = np.where(self._live, through.max(axis=(2, 3)), 0)
        return self.ledger.weighted(best[:, :, None, None] - through)

    def near(self, penalty: Floats, width: float) -> Fragment:
        item, position, previous, tag = np.nonzero(within(self.regrets(penalty), width))
        arc, (_, steps, labels) = np.arange(len(item)), self.emissions.shape
        first, last = position == 0, position == self.lengths[item] - 1

        # An arc costs what it falls short of the best way on from its tail. Along a path these telescope.
        ahead = self._ahead(self._nodes(np.zeros_like(penalty)))
        onward = ahead[item, position] + np.where(first[:, None], self.start, self.transitions[previous])
        cost = (onward.max(axis=1) - onward[arc, tag]) * self.ledger.weight[item]

        # One unit of flow leaves each item's source, and is conserved at every node before its last token.
        token = item * steps + position
        tail = np.where(first, -1 - item, (token - 1) * labels + previous)
        nodes, row = np.unique(np.concatenate([tail, (token * labels + tag)[~last]]), return_inverse=True)
        sign = np.concatenate([np.ones_like(arc), -np.ones_like(arc[~last])])
        rows = incidence(row, np.concatenate([arc, arc[~last]]), (len(nodes), len(arc)), sign)
        supply = (nodes < 0).astype(np.float64)

        counts = self._counted(arc, len(arc), item, tag, self.group[item, position])
        return Fragment(cost, counts, rows, supply, supply, np.bincount(token)[token] == 1)

    def _nodes(self, penalty: Floats) -> Floats:
        """Each tag's worth at each position, the end score included; 0 in the padding."""
        nodes = np.where(self._live[:, :, None], self.emissions, 0) - self.ledger.prices(penalty, self.group)
        nodes[np.arange(len(nodes)), self.lengths - 1] += self.end
        return nodes

    def _ahead(self, nodes: Floats) -> Floats:
        """The most that a path can gain from each node on, that node included."""
        ahead = nodes.copy()
        for t in range(nodes.shape[1] - 2, -1, -1):
            going = self._live[:, t + 1]
            ahead[going, t] += (self.transitions + ahead[going, t + 1, None, :]).max(axis=2)
        return ahead

    def _total(self, tags: Ints) -> Floats:
        emitted = np.take_along_axis(self.emissions, tags[:, :, None], axis=2)[:, :, 0]
        total = np.where(self._live, emitted, 0).sum(axis=1, dtype=np.float64)
        total += np.where(self._live[:, 1:], self.transitions[tags[:, :-1], tags[:, 1:]], 0).sum(axis=1)
        return total + self.start[tags[:, 0]] + self.end[tags[np.arange(len(tags)), self.lengths - 1]]
