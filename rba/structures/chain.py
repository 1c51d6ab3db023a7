"""A tag for each token of a sequence, with transition scores between neighbours, and its dynamic programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.structures import validation
from rba.structures.base import Options, Output, Smoothed, Structure, finite_ranges, map_blocks

T = TypeVar("T")

BEAM = 64
"""The most ways to tag one stretch that are listed."""


class Chain(Structure):
    """A linear-chain CRF's scores: each item is a sequence, and each token's tag counts as a label.

    Args:
        emissions: `[sequences, tokens, labels]`. The padding beyond each sequence's length is ignored.
        transitions: `[labels, labels]`, the score of the second tag after the first. -inf forbids, here and
            in the other scores.
        lengths: The number of tokens in each sequence.
        labels: The names of the tags.
        groups: The names of the groups.
        group: The group of each sequence, or of each token (`[sequences, tokens]`), or None for no group.
        group_codes: The same as positions in `groups`, with -1 for no group.
        start: The score of each tag at the first token.
        end: The score of each tag at the last token.

    Examples:
        >>> names = {"labels": ["O", "JOB"], "groups": ["f", "m"]}
        >>> words = Chain([[[0, 2], [1, 0]]], transitions=[[0, 0], [0, 0]], lengths=[2], group=["f"], **names)
        >>> words.decode().choice.tolist()
        [[1, 0]]
    """

    def __init__(
        self,
        emissions: ArrayLike,
        *,
        transitions: ArrayLike,
        lengths: ArrayLike,
        labels: Sequence[str],
        groups: Sequence[str],
        group: ArrayLike | None = None,
        group_codes: ArrayLike | None = None,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
    ) -> None:
        self.labels, self.groups = validation.names(labels, "labels"), validation.names(groups, "groups")
        self.emissions = validation.numbers(emissions, "emissions")
        shape, tags = self.emissions.shape, len(self.labels)
        if len(shape) != 3 or shape[2] != tags or 0 in shape:
            raise InputError(f"emissions has shape {shape}, not [sequences, tokens, {tags}]")
        given = np.asarray(lengths)
        if (
            given.shape != shape[:1]
            or given.dtype.kind not in "iu"
            or not 1 <= given.min() <= given.max() <= shape[1]
        ):
            raise InputError(f"lengths must be {shape[0]} whole numbers from 1 to {shape[1]}")
        self.lengths: Ints = given.astype(np.int64)
        self.transitions = _table(transitions, "transitions", (tags, tags))
        self.start, self.end = _table(start, "start", (tags,)), _table(end, "end", (tags,))
        self.group = validation.codes_of_groups(group, group_codes, self.groups, shape[:1], shape[:2])
        top = np.where(self._mask, self.emissions.max(axis=2), 0)
        validation.check_scores(top, "emissions", needs_option=False, row="sequence")
        best = self._over_batches(None, lambda batch: batch.value(batch.backward(0.0), 0.0))
        validation.check_scores(np.concatenate(best), "emissions", needs_option=True, row="sequence")

    def __len__(self) -> int:
        return len(self.emissions)

    @property
    def group_known(self) -> bool:
        return True

    def decode(self, penalty: Floats | None = None) -> Output:
        return self._output(self._viterbi(penalty))

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        tags = self._viterbi(penalty)
        if len(item):
            # An option's tag is its first position, then its tags, padded with -1.
            row, offset = np.nonzero(tag[:, 1:] != NONE)
            tags[item[row], tag[row, 0] + offset] = tag[row, offset + 1]
        return self._output(tags)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        blocks = self._over_batches(penalty, lambda batch: batch.marginals(temperature))
        values, probabilities = map(np.concatenate, zip(*blocks, strict=True))
        member = np.eye(len(self.groups) + 1)[self._token_group[self._mask]]
        if weight is not None:
            member, values = member * np.repeat(weight, self.lengths)[:, None], values * weight
        table = probabilities[self._mask].T @ member
        return self._smoothed(float(values.sum()), table, member.sum(axis=0), probabilities)

    def near(self, penalty: Floats, width: float) -> Options:
        stretches = Stretches.joined(self._over_batches(penalty, lambda batch: batch.stretches(width)))
        item, first, tags = stretches.item, stretches.first, stretches.tags
        option, offset = np.nonzero(tags != NONE)
        label, at = tags[option, offset], (item[option], first[option] + offset)
        group = self._token_group[at]
        counted = self._counted(penalty, group)
        new = np.flatnonzero((np.diff(item, prepend=-1) != 0) | (np.diff(first, prepend=-1) != 0))
        return Options(
            item=item[new],
            starts=np.append(new, len(item)),
            best=np.flatnonzero(stretches.best),
            parent=np.full(len(new), NONE),
            score=stretches.score,
            tag=np.column_stack([first.astype(tags.dtype), tags]),
            option=option[counted],
            label=label[counted],
            group=group[counted],
            complete=stretches.complete,
        )

    def take(self, items: Ints) -> Chain:
        return Chain(
            self.emissions[items],
            transitions=self.transitions,
            lengths=self.lengths[items],
            labels=self.labels,
            groups=self.groups,
            group_codes=self.group[items],
            start=self.start,
            end=self.end,
        )

    def spread(self) -> float:
        links = sum(
            float(finite_ranges(table[None])[0]) for table in (self.transitions, self.start, self.end)
        )
        return float(finite_ranges(self.emissions[self._mask]).sum() + links * self.lengths.sum())

    @property
    def _mask(self) -> Bools:
        return np.arange(self.emissions.shape[1]) < self.lengths[:, None]

    @property
    def _token_group(self) -> Ints:
        return np.broadcast_to(self.group.reshape(len(self), -1), self.emissions.shape[:2])

    def _over_batches(self, penalty: Floats | None, work: Callable[[Trellis], T]) -> list[T]:
        charges, mask = self._penalty(penalty).T.copy(), self._mask

        def run(rows: slice) -> T:
            score = np.where(mask[rows, :, None], self.emissions[rows], 0).astype(np.float64)
            score[:, 0] += self.start
            score[np.arange(len(score)), self.lengths[rows] - 1] += self.end
            worth = score - charges[self._token_group[rows]]
            return work(Trellis(score, worth, self.transitions, self.lengths[rows], rows.start))

        return map_blocks(run, len(self), len(self.labels) * max(len(self.labels), mask.shape[1]) // 4)

    def _viterbi(self, penalty: Floats | None) -> Ints:
        return np.concatenate(self._over_batches(penalty, lambda batch: batch.viterbi(batch.backward(0.0))))

    def _output(self, tags: Ints) -> Output:
        item, position = np.nonzero(self._mask)
        label = tags[item, position]
        arrival = np.where(position == 0, self.start[label], self.transitions[np.roll(label, 1), label])
        scores = self.end[tags[np.arange(len(self)), self.lengths - 1]]
        scores += np.bincount(item, self.emissions[item, position, label] + arrival)
        decisions = Decisions(self.labels, self.groups, label, self._token_group[item, position])
        return Output(scores, decisions, choice=tags, item=item)


def _table(values: ArrayLike | None, what: str, shape: tuple[int, ...]) -> Floats:
    table = np.zeros(shape) if values is None else validation.numbers(values, what).astype(np.float64)
    if table.shape != shape:
        raise InputError(f"{what} has shape {table.shape}, not {shape}")
    validation.check_scores(table, what, needs_option=False, row="tag")
    return table


@dataclass(frozen=True, eq=False)
class Stretches:
    """Ways to tag the stretches between tokens whose tag is beyond doubt, which makes them independent.

    Way k gives `item[k]` the tags `tags[k]`, padded with -1, from position `first[k]` on.
    """

    item: Ints
    first: Ints
    tags: Ints
    score: Floats
    best: Bools
    complete: bool

    @staticmethod
    def joined(parts: list[Stretches]) -> Stretches:
        """All the parts, sorted by item and position."""
        item, first, score, best = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("item", "first", "score", "best")
        )
        tags = np.full((len(item), max(part.tags.shape[1] for part in parts)), NONE, dtype=np.int32)
        row = 0
        for part in parts:
            tags[row : row + len(part.tags), : part.tags.shape[1]] = part.tags
            row += len(part.tags)
        order = np.lexsort((first, item))
        complete = all(part.complete for part in parts)
        return Stretches(item[order], first[order], tags[order], score[order], best[order], complete)


@dataclass(frozen=True, eq=False)
class Trellis:
    """`score[B, T, L]` of each tag at each token, and its `worth` after the penalty. Temperature 0 is max."""

    score: Floats
    worth: Floats
    transitions: Floats
    lengths: Ints
    first_item: int

    def backward(self, temperature: float) -> Floats:
        """The worth of the rest of the sequence, after each tag at each token."""
        rest = np.zeros_like(self.worth)
        for t in range(self.lengths.max() - 2, -1, -1):
            live = np.flatnonzero(self.lengths > t + 1)
            ahead = (self.worth[live, t + 1] + rest[live, t + 1]).T
            rest[live, t] = _reduce(self.transitions.T[:, :, None] + ahead[:, None], temperature).T
        return rest

    def forward(self, temperature: float) -> Floats:
        """The worth of the sequence up to and including each tag at each token."""
        past = self.worth.copy()
        for t in range(1, self.lengths.max()):
            live = np.flatnonzero(self.lengths > t)
            past[live, t] += _reduce(
                self.transitions[:, :, None] + past[live, t - 1].T[:, None], temperature
            ).T
        return past

    def value(self, rest: Floats, temperature: float) -> Floats:
        return _reduce((self.worth[:, 0] + rest[:, 0]).T, temperature)

    def viterbi(self, rest: Floats) -> Ints:
        """The best tags, padded with -1. Reading from the left gives a tie to the first tag."""
        tags = np.full(self.worth.shape[:2], NONE)
        for t in range(self.lengths.max()):
            live = np.flatnonzero(self.lengths > t)
            arrival = self.transitions[tags[live, t - 1]] if t else 0.0
            tags[live, t] = (arrival + (self.worth[live, t] + rest[live, t])).argmax(axis=1)
        return tags

    def marginals(self, temperature: float) -> tuple[Floats, Floats]:
        rest = self.backward(temperature)
        value = self.value(rest, temperature)
        log = (self.forward(temperature) + rest - value[:, None, None]) / temperature
        log[np.arange(log.shape[1]) >= self.lengths[:, None]] = -np.inf
        return value, np.exp(log)

    def stretches(self, width: float) -> Stretches:
        """All taggings within `width` of the best, by a beam that knows exactly what lies ahead."""
        rest = self.backward(0.0)
        best_tags = self.viterbi(rest)
        through = self.forward(0.0) + rest
        reach = min(width, np.finfo(float).max)
        possible = through >= through.max(axis=2, keepdims=True) - reach
        item, position = np.nonzero(best_tags != NONE)
        possible[item, position, best_tags[item, position]] = True
        closes = possible.sum(axis=2) == 1
        closes[np.arange(len(closes)), self.lengths - 1] = True
        # Among tied ways each sequence keeps different ones, so that together they span every count.
        noise = np.random.default_rng(self.first_item)

        item = np.arange(len(closes))
        first, last = np.zeros_like(item), np.zeros_like(item)
        score, short, best = np.zeros(len(item)), np.zeros(len(item)), np.ones(len(item), dtype=bool)
        tags = np.empty((len(item), 0), dtype=np.int32)
        done = []
        for t in range(self.lengths.max()):
            arrival = self.transitions[last] if t else np.zeros((len(item), 1))
            ahead = arrival + (self.worth[item, t] + rest[item, t])
            loss = short[:, None] + (ahead.max(axis=1, keepdims=True) - ahead)
            way, last = np.nonzero(possible[item, t] & (loss <= reach))
            short, best = loss[way, last], best[way] & (last == best_tags[item[way], t])
            crowded = bool(np.bincount(item[way]).max() > BEAM)
            if crowded:
                order = np.where(best, -1.0, short + noise.random(len(way)) * 1e-9 * (short.max() or 1))
                kept = segments.ranks(item[way], order) < BEAM
                way, last, short, best = way[kept], last[kept], short[kept], best[kept]
            item, first = item[way], first[way]
            score = score[way] + self.score[item, t, last] + np.broadcast_to(arrival, ahead.shape)[way, last]
            tags = np.column_stack([tags[way], np.full(len(way), NONE, dtype=np.int32)])
            tags[np.arange(len(way)), t - first] = last

            shut = closes[item, t]
            finished = item[shut] + self.first_item, first[shut], tags[shut], score[shut], best[shut]
            done.append(Stretches(*finished, complete=not crowded))
            first[shut], score[shut], short[shut], tags[shut] = t + 1, 0, 0, NONE
            going = (~shut | best) & (self.lengths[item] > t + 1)
            item, first, last, score, short, best = (
                a[going] for a in (item, first, last, score, short, best)
            )
            tags = tags[going, : t + 1 - first.min(initial=t + 1)]
        return Stretches.joined(done)


def _reduce(values: Floats, temperature: float) -> Floats:
    """Over the first axis, which NumPy does fastest."""
    top = values.max(axis=0)
    if temperature == 0:
        return top
    shift = np.where(top > -np.inf, top, 0)
    with np.errstate(divide="ignore"):
        return shift + temperature * np.log(np.exp((values - shift) / temperature).sum(axis=0))
