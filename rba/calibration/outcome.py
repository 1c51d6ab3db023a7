"""What an answer does to a corpus, added up part by part: its counts, and what it changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, count
from typing import Any, TypeAlias

import numpy as np

from rba.auditing import Audit, Tally, audit_tally
from rba.auditing.sources import as_measured, group_columns, tally_decisions, tally_distribution
from rba.constraints.options import Constraints
from rba.core.arrays import Bools, Ints
from rba.core.decisions import NONE, Decisions
from rba.inputs.corpus import Corpus, Part
from rba.rule.decoding import PartOutput, distribution_of
from rba.solve.shards import connected, each_result
from rba.structures.base import Output
from rba.structures.objective import suits_accuracy

Decider: TypeAlias = Callable[[Part, int, int], PartOutput]
"""Gives the output for a part, its number, and the number of its first item."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """One answer's decisions, how they differ from the model's own, and its expected counts if it has any.

    It is small and pickles, and those of a corpus's parts add up with `+`, in order. `corpus` has no parts.
    """

    corpus: Corpus
    decisions: Tally
    expected: Tally | None
    changes: Changes
    labels: tuple[str, ...]
    groups: tuple[str, ...]
    sizes: list[int]
    tokens: int
    group_known: bool
    multi_label: bool
    suits_accuracy: bool

    @classmethod
    def of(cls, corpus: Corpus, decided: PartOutput, before: Output, first: int) -> Outcome:
        """For one part, whose first item has the number `first`."""
        part, output, changes, expected = decided.part, decided.output, Changes(), None
        structure = part.structure
        tally = tally_decisions(part, output.decisions, output.item, sampled=corpus.sampled, first=first)
        changes.add(
            *(replace(each, decisions=as_measured(part, each.decisions)) for each in (before, output))
        )
        if decided.penalty is not None:
            expected = tally_distribution(
                part, distribution_of(part), decided.smoothed(), sampled=corpus.sampled, by_truth=True
            )
        return cls(
            corpus=replace(corpus, parts=()),
            decisions=tally,
            expected=expected,
            changes=changes,
            labels=structure.labels,
            groups=structure.groups,
            sizes=[len(output.scores)],
            tokens=0 if output.item is None else len(output.decisions),
            group_known=structure.group_known,
            multi_label=output.decisions.multi_label,
            suits_accuracy=suits_accuracy(structure),
        )

    def __add__(self, other: Outcome) -> Outcome:
        return replace(
            self,
            decisions=self.decisions + other.decisions,
            expected=self.expected and other.expected and self.expected + other.expected,
            changes=self.changes + other.changes,
            sizes=self.sizes + other.sizes,
            tokens=self.tokens + other.tokens,
            multi_label=self.multi_label or other.multi_label,
        )

    @property
    def weight(self) -> float:
        """How many items its rows stand for."""
        counts = self.decisions.counts()
        return float(counts.group_items.sum() + counts.ungrouped)

    def audit(
        self,
        constraints: Constraints,
        *,
        seed: int | None,
        against: str,
        decisions: bool = False,
        model: Outcome | None = None,
    ) -> Audit:
        """Of any expected counts, unless `decisions` are asked for. Without a seed, no intervals.

        `model` is the outcome of the model's own outputs for the same items, if this is not.
        """
        model = model or self

        def audit_of(tally: Tally, own: Tally | None, intervals: bool) -> Audit:
            return audit_tally(
                tally,
                self.corpus.reference,
                constraints,
                seed=seed if intervals else None,
                positive=self.corpus.rated,
                against=against,
                columns=group_columns(self.corpus),
                model=own if constraints.total else None,
                by_true_group=False,
            )

        if self.expected is None or decisions:
            return audit_of(self.decisions, model.decisions, seed is not None)
        top = audit_of(self.decisions, model.decisions, False)
        # The task is still judged by the likeliest outputs.
        audit = audit_of(self.expected, model.expected, seed is not None)
        return replace(audit, accuracy=top.accuracy, macro_f1=top.macro_f1, multi_label=top.multi_label)


def measure(
    corpus: Corpus,
    answers: Sequence[Decider | None],
    *,
    expected: bool = False,
    scheduler: str | None = None,
    sizes: Sequence[int] | None = None,
) -> list[Outcome]:
    """An outcome for each answer, in one pass. None is the model's own: with `expected`, its distribution.

    With a `scheduler` the parts are measured side by side, which takes their `sizes`.
    """
    outcomes: list[Outcome] = []
    work = partial(_measure_loaded, replace(corpus, parts=()), answers, expected)
    with connected(scheduler) as client:
        if client is None:
            # Each is asked for once the parts before it are measured.
            firsts: Iterable[int] = (outcomes[0].changes.items if outcomes else 0 for _ in corpus.parts)
        else:
            sizes = sizes or list(each_result(_size, zip(corpus.parts), client))
            firsts = accumulate(sizes, initial=0)
        for found in each_result(work, zip(corpus.parts, count(), firsts), client):
            outcomes = [a + b for a, b in zip(outcomes, found, strict=True)] if outcomes else found
    return outcomes


def _size(load: Callable[[], Part]) -> int:
    return len(load().structure)


def _measure_loaded(
    corpus: Corpus,
    answers: Sequence[Decider | None],
    expected: bool,
    load: Callable[[], Part],
    number: int,
    first: int,
) -> list[Outcome]:
    return measure_part(corpus, load(), number, first, answers, expected=expected)


def measure_part(
    corpus: Corpus, part: Part, number: int, first: int, answers: Sequence[Decider | None], *, expected: bool
) -> list[Outcome]:
    """`measure` for one part. It does not use `corpus.parts`."""
    structure = part.structure
    free = np.zeros((len(structure.labels), len(structure.groups))) if expected else None
    before = PartOutput(part, structure.decode(), free)
    return [
        Outcome.of(corpus, before if answer is None else answer(part, number, first), before.output, first)
        for answer in answers
    ]


class Changes:
    """Adds up the differences between outputs for the same rows, part by part or with `+`.

    An item that moves from one (label, group) to another is lost by the first and gained by the second.
    """

    def __init__(self) -> None:
        self.items = self.ungrouped = self.changed = self.changed_labels = self.changed_groups = 0
        self._gained: Counter[tuple[str, str | None]] = Counter()
        self._lost: Counter[tuple[str, str | None]] = Counter()

    def add(self, before: Output, after: Output) -> None:
        items, old, new = len(before.scores), before.decisions, after.decisions
        self.items += items
        grouped = new.group != NONE
        self.ungrouped += items - int(
            np.count_nonzero(grouped if after.item is None else np.bincount(after.item, grouped))
        )
        if old is new and before.choice is after.choice:
            return
        if before.item is None and after.item is None and not old.multi_label and not new.multi_label:
            relabelled, regrouped = old.label != new.label, old.group != new.group
            moved = (relabelled | regrouped).nonzero()[0]
            lost, gained = (d.label[moved] * _width(d) + d.group[moved] + 1 for d in (old, new))
        else:
            relabelled, regrouped, lost, gained = _compare_pairs(before, after)
        self.changed += int(np.count_nonzero(relabelled | regrouped | _other_candidate(before, after)))
        self.changed_labels += int(np.count_nonzero(relabelled))
        self.changed_groups += int(np.count_nonzero(regrouped))
        for counter, cells in ((self._lost, lost), (self._gained, gained)):
            counts = np.bincount(cells[cells >= 0])
            for cell in np.flatnonzero(counts).tolist():
                label, group = divmod(cell, int(_width(old)))
                counter[old.labels[label], old.groups[group - 1] if group else None] += int(counts[cell])

    def __add__(self, other: Changes) -> Changes:
        total = Changes()
        vars(total).update({name: value + vars(other)[name] for name, value in vars(self).items()})
        return total

    def to_dict(self) -> dict[str, Any]:
        both = self._gained + self._lost
        cells = sorted(both, key=lambda cell: (-both[cell], cell[0], cell[1] or ""))
        return {
            "changed": self.changed,
            "changed_labels": self.changed_labels,
            "changed_groups": self.changed_groups,
            "moves": [
                {"label": cell[0], "group": cell[1], "gained": self._gained[cell], "lost": self._lost[cell]}
                for cell in cells
            ],
        }


def _width(decisions: Decisions) -> np.int64:
    """A cell is `label * width + group + 1`, which leaves room for "no group"."""
    return np.int64(len(decisions.groups) + 1)


def _other_candidate(before: Output, after: Output) -> Bools | bool:
    """Two candidates can have the same labels and group, and still be different outputs."""
    if before.choice is None or after.choice is None or before.choice.dtype == object:
        return False
    return np.asarray((before.choice != after.choice).reshape(len(before.scores), -1).any(axis=1))


def _compare_pairs(before: Output, after: Output) -> tuple[Bools, Bools, Ints, Ints]:
    """For label sets and tokens: the items whose labels and groups differ, and the cells lost and gained."""
    items, width, labels = len(before.scores), _width(before.decisions), len(before.decisions.labels)
    places = max(int(_places(output)[1].max(initial=0)) for output in (before, after)) + 1
    keys, groups = [], []
    for output in (before, after):
        item, position = _places(output)
        slot = item * places + position
        row, label = output.decisions.pairs()
        keys.append((slot[row] * labels + label) * width + output.decisions.group[row] + 1)
        group = np.full(items * places, NONE)
        group[slot] = output.decisions.group
        groups.append(group)
    lost, gained = (np.setdiff1d(a, b, assume_unique=True) for a, b in (keys, keys[::-1]))
    relabelled = np.zeros(items, dtype=bool)
    relabelled[np.setxor1d(lost // width, gained // width, assume_unique=True) // (labels * places)] = True
    regrouped = (groups[0] != groups[1]).reshape(items, places).any(axis=1)
    return relabelled, regrouped, lost % (labels * width), gained % (labels * width)


def _places(output: Output) -> tuple[Ints, Ints]:
    """Each row's item, and its position there: a decoder's sequences may change their length."""
    rows = np.arange(len(output.decisions))
    item = rows if output.item is None else output.item.astype(np.int64)
    return item, rows - np.searchsorted(item, item)
