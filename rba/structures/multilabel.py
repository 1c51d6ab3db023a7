"""A set of labels and one group for each item."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.structures import validation
from rba.structures.base import Options, Output, Smoothed, Structure, allowed, finite_ranges, map_blocks


class MultiLabel(Structure):
    """A tagger's scores: each item gets any set of labels, which are independent given its group.

    Args:
        label_scores: Each label's logit, "on" minus "off", where -inf forbids it. The shape is
            `[items, labels]` when the groups are known. It is `[items, groups, labels]` when the model
            predicts the group too; one more place on the group axis stands for "no group".
        labels: The name of each label.
        groups: The names of the groups.
        group_scores: For predicted groups, `[items, groups]`: each group's score with every label off.
        group: Each item's group by name, or None for no group.
        group_codes: The same as positions in `groups`, with -1 for no group. It is faster on large data.

    Examples:
        >>> photos = MultiLabel([[2, -1], [1, 3]], labels=["cup", "ski"], groups=["f", "m"], group=["f", "m"])
        >>> photos.decode().decisions.counts().table.tolist()
        [[1, 1], [0, 1]]
    """

    gives_sets = True

    # Below, a "branch" is a place on the group axis; a known group is the only branch. An option's tag is its
    # branch, or -1 - (2 * label + on) for one label of the branch that is picked.

    def __init__(
        self,
        label_scores: ArrayLike,
        *,
        labels: Sequence[str],
        groups: Sequence[str],
        group_scores: ArrayLike | None = None,
        group: ArrayLike | None = None,
        group_codes: ArrayLike | None = None,
    ) -> None:
        self.labels, self.groups = validation.names(labels, "labels"), validation.names(groups, "groups")
        self.label_scores = validation.numbers(label_scores, "label_scores")
        shape, count = self.label_scores.shape, len(self.labels)
        if len(shape) not in (2, 3) or shape[-1] != count:
            raise InputError(
                f"label_scores has shape {shape}, not [items, {count}] or [items, groups, {count}]"
            )
        validation.check_scores(self.label_scores, "label_scores", needs_option=False)
        validation.check_frames(label_scores, self.labels, group, group_codes)
        self.group: Ints | None = None
        self.group_scores: Floats | None = None
        if len(shape) == 2 and group_scores is None:
            self.group = validation.codes_of_groups(group, group_codes, self.groups, shape[:1])
            return
        if len(shape) == 2 or group_scores is None or group is not None or group_codes is not None:
            raise InputError(
                "pass label_scores[items, labels] with group=, "
                "or label_scores[items, groups, labels] with group_scores="
            )
        validation.check_group_axis(shape[1], self.groups, "label_scores")
        self.group_scores = validation.numbers(group_scores, "group_scores")
        if self.group_scores.shape != shape[:2]:
            raise InputError(f"group_scores has shape {self.group_scores.shape}, not {shape[:2]}")
        validation.check_scores(self.group_scores, "group_scores", needs_option=True)

    def __len__(self) -> int:
        return len(self.label_scores)

    @property
    def group_known(self) -> bool:
        return self.group is not None

    def decode(self, penalty: Floats | None = None) -> Output:
        return self._output(self._penalty(penalty), np.empty(0, dtype=int), np.empty(0, dtype=int))

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        return self._output(self._penalty(penalty), item, tag)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        """Where groups are predicted, the probabilities are those of group and label together."""
        charges = self._penalty(penalty).T.copy()
        probabilities = np.empty(self._branches.shape, dtype=self.label_scores.dtype)
        one_hot = np.eye(len(self.groups) + 1)

        def work(rows: slice) -> tuple[float, Floats, Floats]:
            logit = self._worth(rows, charges) / temperature
            soft = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
            total = self._base(rows) / temperature + soft.sum(axis=2)
            norm = np.logaddexp.reduce(total, axis=1)
            share = np.exp(total - norm[:, None])
            probabilities[rows] = joint = share[:, :, None] * np.exp(logit - soft)
            item, branch = np.indices(share.shape).reshape(2, -1)
            member = one_hot[self._group(item + rows.start, branch)]
            if weight is not None:
                member, norm = member * weight[rows][item, None], norm * weight[rows]
            table = joint.reshape(len(member), -1).T @ member
            return temperature * float(norm.sum()), table, share.ravel() @ member

        values, tables, items = zip(*map_blocks(work, len(self), self._branches[0].size), strict=True)
        shaped = probabilities.reshape(self.label_scores.shape)
        return self._smoothed(sum(values), np.sum(tables, axis=0), np.sum(items, axis=0), shaped)

    def near(self, penalty: Floats, width: float) -> Options:
        charges = self._penalty(penalty).T.copy()

        def screen(rows: slice) -> tuple[Array, ...]:
            worth = self._worth(rows, charges)
            total = self._totals(rows, worth)
            shortfall = total.max(axis=1, keepdims=True) - total
            item, branch = np.nonzero((shortfall <= width) & (total > -np.inf))
            worth = worth[item, branch]
            floor = np.maximum(shortfall[item, branch] - width, -np.finfo(float).max)
            live, label = np.nonzero(worth >= floor[:, None])
            gain = worth[live, label]
            sizes = np.bincount(live, minlength=len(item))
            return item + rows.start, branch, total[item, branch], sizes, label, gain, gain > -floor[live]

        blocks = map_blocks(screen, len(self), self._branches[0].size)
        item, branch, total, sizes, label, gain, sure = map(np.concatenate, zip(*blocks, strict=True))
        live = np.repeat(np.arange(len(item)), sizes)
        logit = self._branches[item[live], branch[live], label].astype(np.float64)
        # Labels that are surely on belong to their branch's option. Each doubtful one is a unit: off, on.
        score = self._base(slice(0, len(self)))[item, branch] + np.bincount(
            live[sure], logit[sure], len(item)
        )
        doubt = np.flatnonzero(~sure)
        off = len(item) + 2 * np.arange(len(doubt))
        option = live.copy()
        option[doubt] = off + 1
        group = self._group(item, branch)[live]
        counted = self._counted(penalty, group)
        return Options(
            item=np.concatenate([np.arange(len(self)), item[live[doubt]]]),
            starts=np.concatenate([segments.starts_of(item, len(self)), off + 2]),
            best=np.concatenate([segments.first_maximum(total, item, len(self)), off + (gain[doubt] > 0)]),
            parent=np.concatenate([np.full(len(self), NONE), live[doubt]]),
            score=np.concatenate([score, np.column_stack([np.zeros(len(doubt)), logit[doubt]]).ravel()]),
            tag=np.concatenate([branch, (-1 - 2 * label[doubt, None] - np.arange(2)).ravel()]),
            option=option[counted],
            label=label[counted],
            group=group[counted],
        )

    def take(self, items: Ints) -> MultiLabel:
        return MultiLabel(
            self.label_scores[items],
            labels=self.labels,
            groups=self.groups,
            group_scores=None if self.group_scores is None else self.group_scores[items],
            group_codes=None if self.group is None else self.group[items],
        )

    def item_arrays(self) -> list[Array]:
        return [] if self.group is None else [self.label_scores, self.group]

    def indifferent(self) -> Structure:
        result = copy.copy(self)
        result.label_scores = allowed(self.label_scores)
        return result

    def item_groups(self) -> Ints:
        return super().item_groups() if self.group is None else self.group

    def charged(self, charges: Floats) -> Structure:
        if self.group is None:
            raise self._not_by_label()
        result = copy.copy(self)
        result.label_scores = self.label_scores - charges
        return result

    def by_label(self, probabilities: Floats) -> Floats:
        return probabilities

    def spread(self) -> float:
        def work(rows: slice) -> float:
            block = self._branches[rows]
            return float(np.abs(block).sum(where=block > -np.inf, dtype=np.float64))

        labels = sum(map_blocks(work, len(self), self._branches[0].size))
        return labels + float(finite_ranges(self._base(slice(0, len(self)))).sum())

    @property
    def _branches(self) -> Floats:
        return self.label_scores.reshape(len(self), -1, len(self.labels))

    def _base(self, rows: slice) -> Floats:
        if self.group_scores is None:
            return np.zeros((rows.stop - rows.start, 1))
        return self.group_scores[rows].astype(np.float64)

    def _group(self, item: Ints, branch: Ints) -> Ints:
        if self.group is None:
            return np.where(branch == len(self.groups), NONE, branch)
        return self.group[item]

    def _worth(self, rows: slice, charges: Floats) -> Floats:
        block = self._branches[rows]
        return block - (charges[: block.shape[1]] if self.group is None else charges[self.group[rows], None])

    def _totals(self, rows: slice, worth: Floats) -> Floats:
        return self._base(rows) + np.maximum(worth, 0).sum(axis=2)

    def _output(self, padded: Floats, item: Ints, tag: Ints) -> Output:
        charges = padded.T.copy()
        forced = np.full(len(self), NONE)
        forced[item[tag >= 0]] = tag[tag >= 0]

        def work(rows: slice) -> tuple[Ints, Bools]:
            worth = self._worth(rows, charges)
            branch = np.where(forced[rows] == NONE, self._totals(rows, worth).argmax(axis=1), forced[rows])
            return branch, worth[np.arange(len(branch)), branch] > 0

        branch, on = map(
            np.concatenate, zip(*map_blocks(work, len(self), self._branches[0].size), strict=True)
        )
        label, state = np.divmod(-1 - tag[tag < 0], 2)
        on[item[tag < 0], label] = state
        every = np.arange(len(self))
        decisions = Decisions.from_matrix(self.labels, self.groups, on, self._group(every, branch))
        row, label = decisions.pairs()
        gains = np.bincount(row, self._branches[row, branch[row], label], len(self))
        return Output(self._base(slice(0, len(self)))[every, branch] + gains, decisions)
