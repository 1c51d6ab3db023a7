"""One row of a k-best list for each item."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import order
from rba.structures import validation
from rba.structures.base import Options, Output, Smoothed, Structure


class Candidates(Structure):
    """A k-best list: each item gets one of its scored candidates, such as captions or translations.

    Args:
        scores: Each candidate's log-score, where -inf forbids it.
        item: The item that each candidate belongs to, numbered from 0 without gaps, in any order.
        labels: Each candidate's label, list of labels, or None.
        group: Each candidate's group, or None.
        groups: The names of the groups, if there are more than `group` shows.
        decisions: The labels and groups as codes, in place of the three arguments above.

    Examples:
        >>> captions = Candidates([-1, -2], item=[0, 0], labels=[["oven"], []], group=["woman", "man"])
        >>> captions.labels, captions.groups
        (('oven',), ('man', 'woman'))
    """

    def __init__(
        self,
        scores: ArrayLike,
        *,
        item: ArrayLike,
        labels: Iterable[Any] | None = None,
        group: ArrayLike | None = None,
        groups: Sequence[str] | None = None,
        decisions: Decisions | None = None,
    ) -> None:
        validation.check_frames(scores, (), item, labels, group)
        if decisions is None and labels is not None and group is not None:
            decisions = _named_decisions(labels, group, groups)
        elif decisions is None or any(given is not None for given in (labels, group, groups)):
            raise InputError("give each candidate's labels= and group=, or else decisions= alone")
        self.labels = validation.names(decisions.labels, "labels")
        self.groups = validation.names(decisions.groups, "groups")
        self.scores, self.decisions = validation.numbers(scores, "scores"), decisions
        self.item: Ints = np.asarray(item)
        if not self.scores.shape == self.item.shape == (len(decisions),):
            raise InputError("scores, item and the labels must each have one entry for every candidate")
        validation.check_scores(self.scores, "scores", needs_option=False, row="candidate")
        if self.item.dtype.kind not in "iu" or self.item.min() < 0 or self.item.max() >= len(self.item):
            raise InputError("item must number the items from 0, without gaps")
        self._count = int(self.item.max()) + 1
        allowed = np.flatnonzero(self.scores > -np.inf)
        self._rows = allowed[np.argsort(self.item[allowed], kind="stable")]
        self._owner = self.item[self._rows].astype(np.int64)
        if (bare := np.flatnonzero(np.bincount(self._owner, minlength=self._count) == 0)).size:
            raise InputError(f"item {bare[0]} has no candidate that is allowed (a score above -inf)")

    def __len__(self) -> int:
        return self._count

    @property
    def group_known(self) -> bool:
        group = self.decisions.group[self._rows]
        return bool(np.all((group[1:] == group[:-1]) | (self._owner[1:] != self._owner[:-1])))

    def decode(self, penalty: Floats | None = None) -> Output:
        return self._output(self._best(penalty))

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        rows = self._best(penalty)
        rows[item] = tag
        return self._output(rows)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        shares, values = segments.softmax(self._worth(penalty), self._owner, len(self), temperature)
        probabilities = np.zeros(len(self.scores))
        probabilities[self._rows] = shares
        row, label = self.decisions.pairs()
        table, items = np.zeros((len(self.labels), len(self.groups) + 1)), np.zeros(len(self.groups) + 1)
        mass, values = (
            (probabilities, values)
            if weight is None
            else (probabilities * weight[self.item], values * weight)
        )
        np.add.at(table, (label, self.decisions.group[row]), mass[row])
        np.add.at(items, self.decisions.group, mass)
        return self._smoothed(float(values.sum()), table, items, probabilities)

    def near(self, penalty: Floats, width: float) -> Options:
        worth = self._worth(penalty)
        close = worth >= segments.maximum(worth, self._owner, len(self))[self._owner] - width
        rows, owner = self._rows[close], self._owner[close]
        chosen = self._decisions_of(rows)
        option, label = chosen.pairs()
        counted = self._counted(penalty, chosen.group[option])
        return Options(
            item=np.arange(len(self)),
            starts=segments.starts_of(owner, len(self)),
            best=segments.first_maximum(worth[close], owner, len(self)),
            parent=np.full(len(self), NONE),
            score=self.scores[rows].astype(np.float64),
            tag=rows,
            option=option[counted],
            label=label[counted],
            group=chosen.group[option[counted]],
        )

    def take(self, items: Ints) -> Candidates:
        rows = np.flatnonzero(np.isin(self.item, items))
        item = np.searchsorted(items, self.item[rows])
        return Candidates(self.scores[rows], item=item, decisions=self._decisions_of(rows))

    def item_groups(self) -> Ints:
        if not self.group_known:
            raise self._not_by_label()
        return self.decisions.group[self._rows[segments.run_starts(self._owner)]]

    def charged(self, charges: Floats) -> Structure:
        result, (row, label) = copy.copy(self), self.decisions.pairs()
        result.scores = self.scores - np.bincount(row, charges[self.item[row], label], len(self.scores))
        return result

    def by_label(self, probabilities: Floats) -> Floats:
        result, (row, label) = np.zeros((len(self), len(self.labels))), self.decisions.pairs()
        np.add.at(result, (self.item[row], label), probabilities[row])
        return result

    def spread(self) -> float:
        scores = self.scores[self._rows].astype(np.float64)
        top, bottom = (segments.maximum(side, self._owner, len(self)) for side in (scores, -scores))
        return float((top + bottom).sum())

    def _worth(self, penalty: Floats | None) -> Floats:
        """Of the allowed candidates, in the order of `_rows`."""
        row, label = self.decisions.pairs()
        paid = np.bincount(row, self._penalty(penalty)[label, self.decisions.group[row]], len(self.scores))
        return (self.scores - paid.astype(np.float64))[self._rows]

    def _best(self, penalty: Floats | None) -> Ints:
        return self._rows[segments.first_maximum(self._worth(penalty), self._owner, len(self))]

    def _decisions_of(self, rows: Ints) -> Decisions:
        given = self.decisions
        if given.row is None:
            return Decisions(self.labels, self.groups, given.label[rows], given.group[rows])
        row, pair = segments.gather(segments.starts_of(given.row, len(given)), rows)
        return Decisions(self.labels, self.groups, given.label[pair], given.group[rows], row)

    def _output(self, rows: Ints) -> Output:
        return Output(self.scores[rows].astype(np.float64), self._decisions_of(rows), choice=rows)


def _named_decisions(labels: Iterable[Any], group: ArrayLike, groups: Sequence[str] | None) -> Decisions:
    given = [labels] if isinstance(labels, str) else list(labels)
    several = [isinstance(each, Iterable) and not isinstance(each, str) for each in given]
    sets = [
        {name for name in map(validation.name_of, each if many else [each]) if name}
        for each, many in zip(given, several, strict=True)
    ]
    names = tuple(sorted(set().union(*sets), key=order))
    if groups is None:
        found = map(validation.name_of, np.asarray(group, dtype=object).ravel())
        groups = sorted({name for name in found if name}, key=order)
    groups = validation.names(groups, "groups")
    codes = validation.codes_of_groups(group, None, groups, (len(sets),))
    place = {name: i for i, name in enumerate(names)}
    chosen = [sorted(place[name] for name in each) for each in sets]
    if not any(several):
        return Decisions(names, groups, np.array([each[0] if each else NONE for each in chosen]), codes)
    row = np.repeat(np.arange(len(sets)), [len(each) for each in chosen])
    return Decisions(names, groups, np.array([i for each in chosen for i in each], np.int64), codes, row)
