"""What an answer does to a corpus, added up part by part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, count
from typing import TypeAlias

import numpy as np

from rba.auditing import Audit, Tally, audit_tally
from rba.auditing.sources import as_measured, group_columns, tally_decisions, tally_distribution
from rba.calibration.changes import Changes
from rba.constraints.options import Constraints
from rba.inputs.corpus import Corpus, Part
from rba.rule.decoding import PartOutput, distribution_of
from rba.solve.shards import connected, each_result
from rba.structures.base import Output
from rba.structures.objective import has_accuracy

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
    has_accuracy: bool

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
            has_accuracy=has_accuracy(structure),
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
