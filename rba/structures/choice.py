"""One label and one group for each item."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.structures import validation
from rba.structures.base import Options, Output, Smoothed, Structure, allowed, finite_ranges, map_blocks


class Choice(Structure):
    """A classifier's scores: each item gets exactly one label.

    Args:
        scores: Log-probabilities or logits, where -inf forbids a label. The shape is `[items, labels]` when
            the groups are known. It is `[items, labels, groups]` when the model predicts the group too; one
            more place on the last axis stands for "no group".
        labels: The name of each column.
        groups: The names of the groups.
        group: Each item's group by name, or None for no group.
        group_codes: The same as positions in `groups`, with -1 for no group. It is faster on large data.

    Examples:
        >>> loans = Choice([[0, 2], [1, 0]], labels=["no", "yes"], groups=["f", "m"], group=["f", "m"])
        >>> loans.decode().decisions.label.tolist()
        [1, 0]
    """

    def __init__(
        self,
        scores: ArrayLike,
        *,
        labels: Sequence[str],
        groups: Sequence[str],
        group: ArrayLike | None = None,
        group_codes: ArrayLike | None = None,
    ) -> None:
        self.labels, self.groups = validation.names(labels, "labels"), validation.names(groups, "groups")
        self.scores = validation.numbers(scores, "scores")
        shape = self.scores.shape
        if len(shape) not in (2, 3) or shape[1] != len(self.labels):
            count = len(self.labels)
            raise InputError(f"scores has shape {shape}, not [items, {count}] or [items, {count}, groups]")
        validation.check_scores(self.scores, "scores", needs_option=True)
        validation.check_frames(scores, self.labels, group, group_codes)
        self.group: Ints | None = None
        if len(shape) == 2:
            self.group = validation.codes_of_groups(group, group_codes, self.groups, shape[:1])
        elif group is not None or group_codes is not None:
            raise InputError("scores with a group axis predict the group: leave out group=")
        else:
            validation.check_group_axis(shape[2], self.groups, "scores")

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def group_known(self) -> bool:
        return self.group is not None

    def decode(self, penalty: Floats | None = None) -> Output:
        return self._output(self._best(self._penalty(penalty)))

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        column = self._best(self._penalty(penalty))
        column[item] = tag
        return self._output(column)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        charges = self._column_penalty(self._penalty(penalty))
        probabilities = np.empty(self._flat.shape, dtype=self.scores.dtype)
        width = len(self.groups) + 1

        def work(rows: slice) -> tuple[float, Floats]:
            worth = self._worth(rows, charges)
            top = worth.max(axis=1)
            share = np.exp((worth - top[:, None]) / temperature)
            total = share.sum(axis=1)
            share /= total[:, None]
            probabilities[rows], value = share, top + temperature * np.log(total)
            if weight is not None:
                share, value = share * weight[rows, None], value * weight[rows]
            table = np.zeros((len(self.labels), width))
            if self.group is None:
                table[:, : self.scores.shape[2]] = share.sum(axis=0).reshape(self.scores.shape[1:])
            else:
                table += share.T @ np.eye(width)[self.group[rows]]
            return float(value.sum()), table

        values, tables = zip(*map_blocks(work, *self._flat.shape), strict=True)
        table = np.sum(tables, axis=0)
        return self._smoothed(sum(values), table, table.sum(axis=0), probabilities.reshape(self.scores.shape))

    def near(self, penalty: Floats, width: float) -> Options:
        padded = self._penalty(penalty)
        charges = self._column_penalty(padded).astype(self.scores.dtype)
        columns = self._flat.shape[1]
        precision = np.finfo(self.scores.dtype)
        largest = np.abs(padded).max()

        def screen(rows: slice) -> Ints:
            # In the scores' own precision, so with room for its rounding.
            worth = self._worth(rows, charges)
            top = worth.max(axis=1).astype(np.float64)
            floor = top - width - 4 * precision.eps * (np.abs(top) + largest + width)
            floor = np.maximum(floor, precision.min).astype(worth.dtype)
            return np.flatnonzero(worth >= floor[:, None]) + rows.start * columns

        found = np.concatenate(map_blocks(screen, *self._flat.shape))
        item, column = np.divmod(found, columns)
        score = self.scores.ravel()[found].astype(np.float64)
        label, group = self._cells(item, column)
        option = np.flatnonzero(self._counted(penalty, group))
        return Options(
            item=np.arange(len(self)),
            starts=segments.starts_of(item, len(self)),
            best=segments.first_maximum(score - padded[label, group], item, len(self)),
            parent=np.full(len(self), NONE),
            score=score,
            tag=column,
            option=option,
            label=label[option],
            group=group[option],
        )

    def take(self, items: Ints) -> Choice:
        codes = None if self.group is None else self.group[items]
        return Choice(self.scores[items], labels=self.labels, groups=self.groups, group_codes=codes)

    def item_arrays(self) -> list[Array]:
        return [self.scores] if self.group is None else [self.scores, self.group]

    def indifferent(self) -> Structure:
        result = copy.copy(self)
        result.scores = allowed(self.scores)
        return result

    def item_groups(self) -> Ints:
        return super().item_groups() if self.group is None else self.group

    def charged(self, charges: Floats) -> Structure:
        if self.group is None:
            raise self._not_by_label()
        result = copy.copy(self)
        result.scores = self.scores - charges
        return result

    def by_label(self, probabilities: Floats) -> Floats:
        return probabilities

    def spread(self) -> float:
        return float(finite_ranges(self.scores).sum())

    @property
    def _flat(self) -> Floats:
        return self.scores.reshape(len(self), -1)

    def _column_penalty(self, padded: Floats) -> Floats:
        """The penalty of each column of `_flat`; a row for each group where groups are known."""
        return padded[:, : self.scores.shape[2]].ravel() if self.group is None else padded.T.copy()

    def _worth(self, rows: slice, charges: Floats) -> Floats:
        return self._flat[rows] - (charges if self.group is None else charges.take(self.group[rows], axis=0))

    def _best(self, padded: Floats) -> Ints:
        charges, free = self._column_penalty(padded), not padded.any()

        def work(rows: slice) -> Ints:
            worth = self._flat[rows] if free else self._worth(rows, charges)
            # NumPy is slow along a short axis.
            return (
                worth.argmax(axis=1) if worth.shape[1] != 2 else (worth[:, 1] > worth[:, 0]).astype(np.intp)
            )

        return np.concatenate(map_blocks(work, *self._flat.shape))

    def _cells(self, item: Ints | slice, column: Ints) -> tuple[Ints, Ints]:
        if self.group is not None:
            return column, self.group[item]
        label, group = np.divmod(np.arange(self._flat.shape[1]), self.scores.shape[2])
        group[group == len(self.groups)] = NONE
        return label[column], group[column]

    def _output(self, column: Ints) -> Output:
        flat = self._flat
        decisions = Decisions(self.labels, self.groups, *self._cells(slice(None), column))
        if flat.flags.c_contiguous:
            scores = flat.take(np.arange(0, flat.size, flat.shape[1]) + column)
        else:
            scores = flat[np.arange(len(flat)), column]
        return Output(scores.astype(np.float64, copy=False), decisions)
