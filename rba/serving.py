"""Use a rule on new items: read their scores as the rule says, and decode each alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rba.arrays import Floats, Ints
from rba.corpus import Part
from rba.decisions import NONE
from rba.errors import InputError
from rba.io import kinds
from rba.io.columns import is_table, with_columns
from rba.io.names import intersect, listing, spell
from rba.io.options import ReadOptions
from rba.predictions import Decided, Predictions
from rba.rule import Rule, places
from rba.structures import Choice, MultiLabel, Structure, validation

FEW_SCORES = 50
"""Fewer logits than this may all lie between 0 and 1 by chance."""


def apply_rule(
    rule: Rule, scores: Any, group: Any, labels: Sequence[Any] | None, score_kind: str | None
) -> Predictions:
    options = ReadOptions(score_kind="auto" if score_kind is None else score_kind)
    if isinstance(scores, Structure):
        if group is not None or labels is not None or score_kind is not None:
            raise InputError("a structure holds log-scores with their labels and groups: pass it alone")
        parts = [Part(thresholded(rule, scores))]
    elif is_table(scores):
        from rba.io.scores import read_scores

        if labels is not None:
            raise InputError("a table's columns name its labels: leave out labels=")
        table, options = with_columns(scores, options, group=group)
        read = read_scores(table, rule.labels, rule.groups, reading_options(rule, options), strict=True)
        parts = [load() for load in read.parts]
    else:
        parts = [Part(_structure(rule, scores, group, labels, score_kind or rule.score_kind))]
    if score_kind is None and not isinstance(scores, Structure):
        refuse_probabilities(rule, parts[0].structure)
    decided = [decide(rule, part) for part in parts]
    return Predictions(lambda: iter(decided))


def decide(rule: Rule, part: Part) -> Decided:
    """The rule's answer for a part whose thresholds are already taken off."""
    structure = part.structure
    penalty = rule.penalty(structure.labels, structure.groups)
    if isinstance(structure, Choice | MultiLabel) and len(structure.labels) < len(rule.labels):
        have = {rule.labels[i] for i in places(structure.labels, rule.labels, "label")}
        missing = [label for label in rule.labels if label not in have]
        raise InputError(f"the scores lack {listing(missing, 4)}, which the rule was fitted with: add them")
    output = structure.decode(penalty)
    if output.decisions.multi_label != rule.multi_label and structure.enumerates:
        wanted = "a set of labels" if rule.multi_label else "one label"
        raise InputError(f"the rule is for {wanted} an item, and these scores are not: use another rule")
    return Decided(part, output, penalty if rule.mode == "distribution" else None)


def reading_options(rule: Rule, given: ReadOptions) -> ReadOptions:
    """The caller may rename columns, and change the kind of score. The rest is the rule's to say."""
    if given.decision_threshold is not None or given.positive not in (None, rule.positive):
        raise InputError("the rule holds its own decision threshold and positive label: leave them out")
    return replace(
        given,
        group=given.group or rule.group_columns,
        score_column=given.score_column or rule.score_column,
        score_kind=rule.score_kind if given.score_kind == "auto" else given.score_kind,
        multi_label=rule.multi_label or given.multi_label,
        positive=rule.positive,
        decision_threshold=rule.thresholds or None,
    )


def refuse_probabilities(rule: Rule, structure: Structure) -> None:
    """Probabilities pass for logits, and would meet offsets on quite another scale."""
    if rule.score_kind != kinds.LOGIT or not structure.group_known:
        return
    if isinstance(structure, MultiLabel) or (isinstance(structure, Choice) and rule.positive is not None):
        logits = _logits(rule, structure)[:1000] + _shifts(rule, _switched(rule, structure))
        doubtful = logits.size >= FEW_SCORES and kinds.is_probability(logits).all()
    elif isinstance(structure, Choice):
        scores = structure.scores[:1000]
        exactly = np.allclose(scores.sum(axis=1), 1, atol=1e-5)
        doubtful = (exactly or scores.size >= FEW_SCORES) and kinds.sums_to_one(scores).all()
    else:
        return
    if doubtful:
        raise InputError(
            "the rule was fitted on logits, and these scores look like probabilities: say which they are "
            "with --score-kind (in Python, score_kind=)"
        )


def thresholded(rule: Rule, structure: Structure) -> Structure:
    """The structure with the rule's decision thresholds taken off its scores."""
    if not rule.thresholds:
        return structure
    shifts = _shifts(rule, [rule.labels[i] for i in places(structure.labels, rule.labels, "label")])
    names: dict[str, Any] = {"labels": structure.labels, "groups": structure.groups}
    if isinstance(structure, MultiLabel):
        scores = structure.label_scores - shifts.astype(structure.label_scores.dtype)
        return MultiLabel(scores, group_scores=structure.group_scores, group_codes=structure.group, **names)
    if isinstance(structure, Choice):
        shifts = shifts if structure.group_known else shifts[:, None]
        return Choice(structure.scores - shifts, group_codes=structure.group, **names)
    raise InputError("the rule has decision thresholds, so it is for binary or multi-label scores only")


def _switched(rule: Rule, structure: Structure) -> Sequence[str]:
    return structure.labels if rule.positive is None else [rule.positive]


def _logits(rule: Rule, structure: Choice | MultiLabel) -> Floats:
    if isinstance(structure, MultiLabel):
        return structure.label_scores
    return structure.scores[:, 1:] - structure.scores[:, :1]


def _shifts(rule: Rule, labels: Sequence[str]) -> Floats:
    return kinds.logit(np.array([rule.thresholds.get(label, 0.5) for label in labels]))


def _structure(rule: Rule, scores: Any, group: Any, labels: Sequence[Any] | None, kind: str) -> Structure:
    """The steps of the table reader in the same order, so that both give the same answers."""
    values = validation.numbers(scores, "scores").astype(np.float64)
    names = (
        rule.labels
        if labels is None
        else [rule.labels[i] for i in places(list(labels), rule.labels, "label")]
    )
    if rule.positive is not None and values.ndim == 2 and values.shape[1] == len(names) == 2:
        yes = list(names).index(rule.positive)
        values = values[:, yes] if kind == kinds.PROBABILITY else values[:, yes] - values[:, 1 - yes]
    if rule.positive is not None and values.ndim == 1:
        values, names = values[:, None], [rule.positive]
    if values.ndim != 2 or values.shape[1] != len(names) or not len(values):
        raise InputError(
            f"scores has shape {values.shape}: give [items, {len(names)}], with the columns "
            f"{listing(names)}; for one item, a list of one row"
        )
    if kind == kinds.PROBABILITY:
        if not (inside := kinds.is_probability(values).all(axis=1)).all():
            raise InputError(
                f"scores: item {inside.argmin()} has a score that is no probability: correct it, or pass "
                'score_kind="logit"'
            )
        independent = kinds.finite_logit if rule.multi_label else kinds.logit
        values = (independent if rule.multi_label or rule.positive is not None else kinds.log)(values)
    values = values - _shifts(rule, names)
    if rule.positive is not None:
        values = np.minimum(np.hstack([-values, values]), 0)
        names = sorted(rule.labels, key=lambda label: label == rule.positive)
    codes = _group_codes(rule, group, scores, len(values))
    return (MultiLabel if rule.multi_label else Choice)(
        values, labels=names, groups=rule.groups, group_codes=codes
    )


def _group_codes(rule: Rule, group: Any, scores: Any, items: int) -> Ints:
    if group is None or isinstance(group, str):
        raise InputError("the rule needs each item's group: pass group=[...], with None for no group")
    # A list has an `index` too, but as a method.
    indexes = [each.index for each in (scores, group) if hasattr(getattr(each, "index", None), "equals")]
    if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
        raise InputError(
            "scores and group have different indexes: give them one index, or pass .to_numpy() to match them "
            "by position"
        )
    given = np.asarray(group, dtype=object)
    if given.ndim not in (1, 2) or len(given) != items:
        raise InputError(f"group has shape {given.shape}: give one for each of the {items:,} items")
    values = given.tolist() if given.ndim == 1 else list(map(tuple, given.tolist()))
    codes = {value: _group_code(rule, value) for value in dict.fromkeys(values)}
    return np.fromiter(map(codes.__getitem__, values), np.int32, items)


def _group_code(rule: Rule, value: Any) -> int:
    names = [spell(validation.name_of(each)) for each in (value if isinstance(value, tuple) else [value])]
    if not all(names):
        return NONE
    return places([intersect(names) if len(names) > 1 else names[0]], rule.groups, "group")[0]
