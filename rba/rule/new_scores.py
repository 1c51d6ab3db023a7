"""The scores of new items, read as those were that the rule was fitted on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.names import listing, spell
from rba.inputs import kinds
from rba.inputs.columns import is_table, require_one_index, with_columns
from rba.inputs.corpus import Part
from rba.inputs.matrix import matrix_structure, read_matrix
from rba.inputs.options import ReadOptions
from rba.rule.terms import Terms, places
from rba.structures import Choice, MultiLabel, Structure, validation


def read_parts(
    rule: Terms,
    scores: Any,
    *,
    group: Any = None,
    labels: Sequence[Any] | Array | None = None,
    score_kind: str | None = None,
    id: Any = None,
    membership: Any = None,
) -> list[Part]:
    """The arguments of `Rule.apply`, read as the rule's own scores were, with its thresholds taken off."""
    options = ReadOptions(score_kind="auto" if score_kind is None else score_kind)
    if membership is not None and not rule.blind:
        raise InputError("membership= is for a blind rule, and this one decides by the group: pass group=")
    if is_table(scores):
        from rba.inputs.scores import read_scores

        if labels is not None or membership is not None:
            raise InputError(
                "a table's columns name its labels and groups: leave out labels= and membership="
            )
        table, options = with_columns(scores, options, group=group, id=id)
        read = read_scores(table, rule.labels, rule.groups, reading_options(rule, options), strict=True)
        parts = [load() for load in read.parts]
    else:
        if not isinstance(scores, Structure):
            require_one_index(scores=scores, group=group, id=id, membership=membership)
            group = [None] * len(scores) if rule.blind else group
            structure = _structure(rule, scores, group, labels, score_kind or rule.score_kind)
        elif group is not None or labels is not None or score_kind is not None:
            raise InputError("a structure holds log-scores with their labels and groups: pass it alone")
        else:
            structure = thresholded(rule, scores)
        parts = [
            Part(structure, _ids(id, len(structure)), membership=_membership(rule, structure, membership))
        ]
    if score_kind is None and not isinstance(scores, Structure):
        refuse_probabilities(rule, parts[0].structure)
    return parts


def _ids(given: Any, items: int) -> Array | None:
    ids = None if given is None else np.asarray(given)
    if ids is not None and ids.shape != (items,):
        raise InputError(f"id has shape {ids.shape}: give one for each of the {items:,} items")
    return ids


def _membership(rule: Terms, structure: Structure, given: Any) -> Floats | None:
    if given is None:
        return None
    names = list(given.columns) if hasattr(given, "columns") else list(rule.groups)
    values = validation.numbers(given, "membership").astype(np.float64)
    if values.shape != (len(structure), len(rule.groups)) or not kinds.sums_to_one(values).all():
        raise InputError(
            f"membership must hold each item's probabilities of {listing(rule.groups)}, which sum to 1"
        )
    values = values[:, places(structure.groups, tuple(map(spell, names)), "group")].clip(0)
    return np.asarray(values / values.sum(axis=1, keepdims=True))


def reading_options(rule: Terms, given: ReadOptions) -> ReadOptions:
    """The caller may rename columns, and change the kind of score. The rest is the rule's to say."""
    if given.decision_threshold is not None or given.positive not in (None, rule.positive):
        raise InputError("the rule holds its own decision threshold and positive label: leave them out")
    return replace(
        given,
        group=given.group or (() if rule.blind else rule.group_columns),
        id=given.id or rule.id_column,
        score_prefix=given.score_prefix or rule.score_prefix,
        labels=given.labels or rule.listed_labels,
        missing=(*given.missing, *rule.missing),
        blind=rule.blind,
        each_group=bool((rule.requirements or {}).get("each_group")),
        score_column=given.score_column or rule.score_column,
        score_kind=rule.score_kind if given.score_kind == "auto" else given.score_kind,
        multi_label=rule.multi_label or given.multi_label,
        positive=rule.positive,
        decision_threshold=rule.thresholds or None,
    )


def refuse_probabilities(rule: Terms, structure: Structure) -> None:
    """Probabilities pass for logits, and would meet offsets on quite another scale."""
    if rule.score_kind != kinds.LOGIT or not structure.group_known:
        return
    if isinstance(structure, MultiLabel) or (isinstance(structure, Choice) and rule.positive is not None):
        logits = _logits(rule, structure)[:1000] + kinds.threshold_logits(
            rule.thresholds, _switched(rule, structure)
        )
        doubtful = kinds.surely_probabilities(logits, independent=True)
    elif isinstance(structure, Choice):
        scores = structure.scores[:1000]
        exactly = np.allclose(scores.sum(axis=1), 1, atol=1e-5)
        doubtful = (exactly or scores.size >= kinds.FEW_SCORES) and bool(kinds.sums_to_one(scores).all())
    else:
        return
    if doubtful:
        raise InputError(
            "the rule was fitted on logits, and these scores look like probabilities: say which they are "
            "with --score-kind (in Python, score_kind=)"
        )


def thresholded(rule: Terms, structure: Structure) -> Structure:
    """The structure with the rule's decision thresholds taken off its scores."""
    if not rule.thresholds:
        return structure
    shifts = kinds.threshold_logits(
        rule.thresholds, [rule.labels[i] for i in places(structure.labels, rule.labels, "label")]
    )
    names: dict[str, Any] = {"labels": structure.labels, "groups": structure.groups}
    if isinstance(structure, MultiLabel):
        scores = structure.label_scores - shifts.astype(structure.label_scores.dtype)
        return MultiLabel(scores, group_scores=structure.group_scores, group_codes=structure.group, **names)
    if isinstance(structure, Choice):
        shifts = shifts if structure.group_known else shifts[:, None]
        return Choice(structure.scores - shifts, group_codes=structure.group, **names)
    raise InputError("the rule has decision thresholds, so it is for binary or multi-label scores only")


def _switched(rule: Terms, structure: Structure) -> Sequence[str]:
    return structure.labels if rule.positive is None else [rule.positive]


def _logits(rule: Terms, structure: Choice | MultiLabel) -> Floats:
    if isinstance(structure, MultiLabel):
        return structure.label_scores
    return structure.scores[:, 1:] - structure.scores[:, :1]


def _structure(
    rule: Terms, scores: Any, group: Any, labels: Sequence[Any] | Array | None, kind: str
) -> Structure:
    values, names, negative = validation.numbers(scores, "scores"), list(rule.labels), None
    if labels is not None:
        names = [rule.labels[i] for i in places(list(labels), rule.labels, "label")]
    if rule.positive is not None:
        if values.shape[1:] == (2,) and len(set(names)) == len(names) == 2:
            yes = names.index(rule.positive)
            values = values[:, yes] if kind == kinds.PROBABILITY else values[:, yes] - values[:, 1 - yes]
        values, names = values[:, None] if values.ndim == 1 else values, [rule.positive]
        negative = next(label for label in rule.labels if label != rule.positive)
    return matrix_structure(
        read_matrix(values, names),
        names,
        rule.groups,
        group,
        kind=kind,
        multi_label=rule.multi_label,
        thresholds=rule.thresholds,
        negative=negative,
        each_group=bool((rule.requirements or {}).get("each_group")),
    )


def is_empty(scores: Any) -> bool:
    if isinstance(scores, Mapping):
        return bool(scores) and all(np.ndim(column) == 1 and not len(column) for column in scores.values())
    if hasattr(scores, "shape"):
        return tuple(scores.shape)[:1] == (0,)
    return isinstance(scores, Sized) and not isinstance(scores, str) and not len(scores)


def as_batch(rule: Terms, scores: Any, **beside: Any) -> tuple[Any, dict[str, Any]]:
    """One item's scores, and its `group`, `id` and `membership`, as a batch of one. A batch stays as it
    is.
    """
    if _is_row(scores):
        scores = scores.to_dict()
    if isinstance(scores, Mapping) and scores and all(np.ndim(value) == 0 for value in scores.values()):
        return [scores], beside
    if is_table(scores) or isinstance(scores, Structure):
        return scores, beside
    values, group = validation.numbers(scores, "scores"), beside["group"]
    if rule.blind:
        alone = np.ndim(beside["membership"]) == 1
    elif isinstance(group, tuple):
        # The values of one intersection, or a group for each of some binary scores.
        alone = (
            rule.positive is None or values.ndim == 0 or bool(rule.reference and rule.reference.attributes)
        )
    else:
        alone = group is not None and (isinstance(group, str) or not isinstance(group, Sized))
    # A binary score may come as the pair (no, yes).
    shapes = [(len(rule.labels),)] if rule.positive is None else [(), (2,)]
    if not alone or values.shape not in shapes:
        return scores, beside
    return values[None], {name: None if value is None else [value] for name, value in beside.items()}


def _is_row(scores: Any) -> bool:
    """A row of a data frame: a Series of mixed values, whose index names the columns."""
    if not hasattr(scores, "to_dict") or getattr(scores, "ndim", None) != 1 or scores.dtype.kind != "O":
        return False
    return any(isinstance(value, str) for value in scores) and all(isinstance(n, str) for n in scores.index)
