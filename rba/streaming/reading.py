"""Read what a stream is given: one item or many, and on request names that its rule lacks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted, spell
from rba.inputs.corpus import Part
from rba.inputs.new_items import read_items, stream_items
from rba.inputs.options import ReadOptions
from rba.rule import Rule
from rba.rule.decoding import require_labels, view_of
from rba.streaming.choosing import CandidateChooser, ChoiceChooser, Chooser, SetChooser
from rba.streaming.plan import Plan
from rba.streaming.searching import Searcher
from rba.structures import Candidates, Choice, MultiLabel

if TYPE_CHECKING:
    from rba.inputs.reader import TableSource

_CHOOSERS: dict[type, type[Chooser[Any]]] = {
    Choice: ChoiceChooser,
    MultiLabel: SetChooser,
    Candidates: CandidateChooser,
}
_OR_PASS = 'or let such items through with unknown="pass"'


class Reader:
    """With `passing`, labels and groups that the rule lacks are read like any other."""

    def __init__(self, plan: Plan, unknown: str, max_loss: float | None) -> None:
        if unknown not in ("error", "pass"):
            raise InputError(f'unknown is "error" or "pass", not {unknown!r}')
        if max_loss is not None and not (isinstance(max_loss, Real) and float(max_loss) >= 0):
            raise InputError(f"max-loss must be a number, 0 or more, not {max_loss!r}")
        self.plan, self.rule, self.passing = plan, plan.rule, unknown == "pass"
        self.max_loss = math.inf if max_loss is None else float(max_loss)

    def parts(self, scores: Any, *, group: Any, id: Any, labels: Any, score_kind: str | None) -> list[Part]:
        """The arguments of `Stream.decide`. A `group` that was not given is `...`."""
        return read_items(
            self.rule,
            scores,
            group=group,
            id=id,
            labels=labels,
            score_kind=score_kind,
            unknown=self.passing,
            row_names=False,
        )

    def table(self, source: TableSource, options: ReadOptions) -> tuple[list[str], Iterator[Part]]:
        """Row names are no ids here: those of tomorrow's table would get today's answers."""
        return stream_items(self.rule, source, replace(options, row_names=False), unknown=self.passing)

    def chooser(self, part: Part) -> Chooser[Any]:
        """Refuses a part that the stream cannot decide."""
        structure, plan = part.structure, self.plan
        rule = self._widened(structure.labels)
        if structure.labels != self.rule.labels:
            require_labels(structure, rule.labels)
        if structure.groups != rule.groups and not self.passing:
            for name, place in zip(structure.groups, lookup(structure.groups, rule.groups), strict=True):
                if place < 0 and plan.values(name) is None:
                    raise self._unknown_group(name)
        if part.weights is not None:
            raise InputError("a stream counts each item once, and these have weights: --ignore that column")
        if plan.rates and structure.enumerates and not structure.group_known:
            raise InputError(
                f"{plan.rates} needs each item's group, and these scores predict it: give the group"
            )
        sets = structure.decisions.multi_label if isinstance(structure, Candidates) else structure.gives_sets
        if sets != rule.multi_label and structure.enumerates:
            wanted = "a set of labels" if rule.multi_label else "one label"
            raise InputError(f"the rule is for {wanted} an item, and these scores are not: use another rule")
        if rule.objective == "accuracy":
            structure = view_of(rule, structure).items(part).structure
        return _CHOOSERS.get(type(structure), Searcher)(structure, plan, self.max_loss)

    def _unknown_group(self, name: str) -> InputError:
        known = listing(self.rule.groups, 12)
        return InputError(
            f"the group {quoted(name)} is not among the rule's ({known}): correct it, {_OR_PASS}"
        )

    def _widened(self, labels: Iterable[Any]) -> Rule:
        """The rule with those of these labels that it lacks, if they may pass."""
        rule = self.rule
        if not self.passing or rule.positive is not None:
            return rule
        names = list(map(spell, labels))
        new = [name for name, place in zip(names, lookup(names, rule.labels), strict=True) if place < 0]
        if not new:
            return rule
        return replace(
            rule, labels=(*rule.labels, *new), offsets=np.pad(rule.offsets, ((0, len(new)), (0, 0)))
        )
