"""Read what a stream is given: one item or many, and on request names that its rule lacks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Floats
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import Names, intersect, listing, lookup, quoted, spell
from rba.inputs import kinds
from rba.inputs.columns import is_table, require_one_index, with_columns
from rba.inputs.corpus import Part
from rba.inputs.matrix import log_scores
from rba.inputs.options import ReadOptions
from rba.rule import Rule
from rba.rule.decoding import require_labels, view_of
from rba.rule.new_scores import as_batch, is_empty, read_parts, reading_options, refuse_probabilities
from rba.streaming.choosing import CandidateChooser, ChoiceChooser, Chooser, SetChooser
from rba.streaming.plan import Plan
from rba.streaming.searching import Searcher
from rba.structures import Candidates, Choice, MultiLabel, Structure, validation

if TYPE_CHECKING:
    from rba.inputs.reading import TableSource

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
        self._last: tuple[tuple[int, ...] | None, Any] = (None, None)

    def parts(self, scores: Any, *, group: Any, id: Any, labels: Any, score_kind: str | None) -> list[Part]:
        """The arguments of `Stream.decide`. A `group` that was not given is `...`."""
        given = None if group is ... else group
        if not isinstance(scores, Structure) and is_empty(scores):
            return []
        if is_table(scores):
            if labels is not None:
                raise InputError("a table's columns name its labels: leave out labels=")
            scores = as_batch(self.rule, scores)[0]
            options = ReadOptions(score_kind=score_kind or "auto", row_names=False)
            return list(self.table(*with_columns(scores, options, group=given, id=id))[1])
        require_one_index(scores=scores, group=given, id=id)
        ids = None if id is None else np.array(id, dtype=object, ndmin=1)
        if isinstance(scores, Structure):
            rule = self._widened(scores.labels)
            return read_parts(rule, scores, group=given, labels=labels, score_kind=score_kind, id=ids)
        scores = validation.numbers(scores, "scores")
        if self._is_one(scores, group):
            scores, given = scores[None], None if group is ... else [group]
        names = self._groups(given, scores)
        usual = (
            labels is None and score_kind is None and len(scores) == 1 and (ids is None or ids.shape == (1,))
        )
        if usual and names is not None and (structure := self._like_last(scores, names)) is not None:
            return [Part(structure, ids)]
        rule = self._widened(() if labels is None else labels)
        parts = read_parts(rule, scores, group=names, labels=labels, score_kind=score_kind, id=ids)
        if usual and names is not None and names.values == rule.groups:
            self._last = scores.shape, parts[0].structure
        return parts

    def _like_last(self, scores: Floats, groups: Names) -> Structure | None:
        """One item in the structure of the last, whose names need no second check: those would take longer
        than the decision. None leaves all that is unusual or wrong to the full reader.
        """
        rule, (shape, last) = self.rule, self._last
        binary, kind = rule.positive is not None, rule.score_kind
        if scores.shape != shape or groups.values != rule.groups or (binary and scores.size != 1):
            return None
        values: Floats = scores.astype(np.float64).reshape(1, -1)
        lowest, highest = values.min(), values.max()
        if kind == kinds.PROBABILITY:
            usual = lowest >= 0 and 0 < highest <= 1
        else:
            # Logits near 0 to 1 may be probabilities.
            usual = -math.inf < highest < validation.LARGEST_SCORE and (
                binary or lowest < -0.1 or highest > 1.1
            )
        if not usual:
            return None
        if kind == kinds.PROBABILITY and lowest > 0 and not (binary or rule.multi_label):
            values = np.log(values)
        else:
            labels, sets = rule.labels if rule.positive is None else [rule.positive], rule.multi_label
            values = log_scores(values, labels, kind, rule.thresholds, multi_label=sets, binary=binary)
        structure = object.__new__(type(last))
        vars(structure).update(vars(last), group=groups.codes)
        setattr(structure, "label_scores" if rule.multi_label else "scores", values)
        return structure

    def table(self, source: TableSource, options: ReadOptions) -> tuple[list[str], Iterator[Part]]:
        """The reader's notes, which may grow, and the parts.

        Row names are no ids here: those of tomorrow's table would get today's answers.
        """
        from rba.inputs.scores import stream_scores

        rule, wanted = (
            self.rule,
            replace(reading_options(self.rule, options), new_groups=self.passing, row_names=False),
        )
        strict = not self.passing or rule.positive is not None
        read, parts = stream_scores(source, rule.labels, rule.groups, wanted, strict=strict)

        def checked() -> Iterator[Part]:
            for number, part in enumerate(parts):
                if not number and options.score_kind == "auto":
                    refuse_probabilities(self._widened(part.structure.labels), part.structure)
                yield part

        return read.notes, checked()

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

    def _is_one(self, scores: Any, group: Any) -> bool:
        """A binary score has no axis of labels, unless it comes as a pair with one group."""
        if self.rule.positive is None:
            return bool(scores.ndim == 1)
        return bool(scores.ndim == 0 or (scores.shape == (2,) and isinstance(group, str | int)))

    def _groups(self, group: Any, scores: Floats) -> Names | None:
        if not scores.ndim:
            raise InputError(f"scores is one number: give one for each of {listing(self.rule.labels)}")
        if group is None:
            return None
        items = len(scores)
        if not isinstance(group, list):
            group = np.array(group, dtype=object, ndmin=1).tolist()
        if len(group) != items:
            raise InputError(f"group has {len(group):,} entries: give one for each of the {items:,} items")
        values, groups = [tuple(x) if isinstance(x, list) else x for x in group], list(self.rule.groups)
        codes = {value: self._code(value, groups) for value in dict.fromkeys(values)}
        return Names(tuple(groups), np.array([codes[value] for value in values], dtype=np.int32))

    def _code(self, value: Any, groups: list[str]) -> int:
        if isinstance(value, str) and value in groups:
            return groups.index(value)
        names = [spell(validation.name_of(each)) for each in (value if isinstance(value, tuple) else [value])]
        if not (any if self.plan.constraints.each_group else all)(names):
            return NONE
        name = intersect(names) if len(names) > 1 else names[0]
        if (code := int(lookup([name], groups)[0])) >= 0:
            return code
        if not self.passing and self.plan.values(name) is None:
            raise self._unknown_group(name)
        groups.append(name)
        return len(groups) - 1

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
