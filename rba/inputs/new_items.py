"""The scores of new items, read as those were that a rule was fitted on. Arrays need NumPy alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from rba.core.arrays import Floats
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import Names, key, listing, lookup, quoted, split_intersection
from rba.core.words import plural
from rba.inputs import kinds
from rba.inputs.arguments import (
    is_pipeline_output,
    is_table,
    item_values,
    label_list,
    require_one_index,
    score_values,
    with_columns,
)
from rba.inputs.corpus import Part
from rba.inputs.groups import groups_of_values, read_membership
from rba.inputs.options import ReadOptions, in_order
from rba.inputs.schema import Schema, structure_of
from rba.structures import Choice, MultiLabel, Structure, validation


def read_items(
    schema: Schema,
    scores: Any,
    *,
    group: Any = ...,
    labels: Any = None,
    score_kind: str | None = None,
    id: Any = None,
    membership: Any = None,
    within: Any = None,
    unknown: bool = False,
    row_names: bool = True,
) -> list[Part]:
    """The arguments of `Rule.apply` and `Stream.decide` as parts, with the thresholds taken off.

    One item may come alone, and a batch may be empty. A `group` that was not given is `...`, since None is
    that of an item without one. `unknown` lets labels and groups through that the schema lacks, and with
    `row_names` a table's unnamed index stands in for its ids.
    """
    if membership is not None and not schema.blind:
        raise InputError("membership= is for a blind rule, and this one decides by the group: pass group=")
    if isinstance(scores, Structure):
        if any(each is not None and each is not ... for each in (group, labels, score_kind, within)):
            raise InputError("a structure holds log-scores with their labels and groups: pass it alone")
        return [_part(schema, thresholded(schema, scores, unknown=unknown), id, membership)]
    names: Sequence[str] | None = None if labels is None else label_list(labels)
    if not isinstance(scores, np.ndarray | float):
        if labels is None and _by_label(schema, scores):
            named = dict(scores)
            names, scores = label_list(list(named)), list(named.values())
        # The pipeline of one text gives its labels alone.
        piped = is_pipeline_output(scores)
        alone = piped and isinstance(group, str) and not isinstance(scores[0], list) and "label" in scores[0]
        expected = names or (schema.labels if schema.positive is None or piped else None)
        scores, found = score_values([scores] if alone else scores, expected)
        names = names if found is expected else found
    if _is_empty(scores):
        return []
    if is_table(scores := _as_rows(scores)):
        if labels is not None or membership is not None:
            raise InputError(
                "a table's columns name its labels and groups: leave out labels= and membership="
            )
        options = ReadOptions(score_kind=score_kind or "auto", row_names=row_names)
        group = None if group is ... else group
        scores, options = with_columns(scores, options, group=group, within=within, id=id)
        return list(stream_items(schema, scores, options, unknown=unknown)[1])
    require_one_index(scores=scores, group=group, within=within, id=id, membership=membership)
    values = validation.numbers(scores, "scores").astype(np.float64, copy=False)
    if _is_one(schema, values, group, membership):
        values, membership = values[None], None if membership is None else [membership]
    elif not values.ndim:
        raise InputError(f"scores is one number: give one for each of {listing(schema.labels)}")
    groups = read_group_values(schema, group, within, len(values), unknown)
    return [_part(schema, _structure(schema, values, names, groups, score_kind, unknown), id, membership)]


def stream_items(
    schema: Schema, source: Any, options: ReadOptions, *, unknown: bool = False
) -> tuple[list[str], Iterator[Part]]:
    """`read_items` for a table, in one pass: the reader's notes, which may grow, and the parts."""
    from rba.inputs.layout import Target
    from rba.inputs.splits import stream_scores

    options = replace(schema.reading(options), new_groups=unknown)
    strict = not unknown or schema.positive is not None
    split, parts = stream_scores(source, Target(schema.labels, schema.groups, options, strict))
    if schema.model and split.layout.model not in (None, schema.model):
        split.notes.append(f"{split.source}: holds the scores of another model than the rule was fitted on")
    return split.notes, _noting_new_strata(schema, parts, split.notes) if schema.within else parts


def _noting_new_strata(schema: Schema, parts: Iterator[Part], notes: list[str]) -> Iterator[Part]:
    """The parts. After the last, a note counts the items in strata that the schema lacks."""

    def stratum(group: str) -> tuple[str, ...]:
        return split_intersection(group)[-len(schema.within) :]

    known, new = {tuple(map(key, stratum(group))) for group in schema.groups}, Counter[str]()
    for part in parts:
        own = part.structure.decode().decisions
        for group, items in zip(own.groups, np.bincount(own.group + 1)[1:], strict=False):
            if items and all(values := stratum(group)) and tuple(map(key, values)) not in known:
                new[" & ".join(values)] += int(items)
        yield part
    if new:
        notes.append(
            f"The rule gave its common offsets to {plural(new.total(), 'item')} in strata that it has not "
            f"seen: {listing(new, 4)}."
        )


def _by_label(schema: Schema, scores: Any) -> bool:
    """Whether this is one item's dict or Series of scores, with a key for each label and no other."""
    if not hasattr(scores, "keys") or getattr(scores, "ndim", 1) != 1 or len(scores) != len(schema.labels):
        return False
    # A Series of two binary scores has the index 0, 1 whatever the labels are.
    named = dict(scores)
    single = all(isinstance(name, str) and np.ndim(score) == 0 for name, score in named.items())
    return single and bool((lookup(named, schema.labels) >= 0).all())


def _is_empty(scores: Any) -> bool:
    if isinstance(scores, Mapping):
        return bool(scores) and all(np.ndim(column) == 1 and not len(column) for column in scores.values())
    if hasattr(scores, "shape"):
        return tuple(scores.shape)[:1] == (0,)
    return isinstance(scores, Sized) and not isinstance(scores, str) and not len(scores)


def _as_rows(scores: Any) -> Any:
    """One row of a table, as a dict or a Series of mixed values, becomes a table."""
    if getattr(scores, "ndim", None) == 1 and hasattr(scores, "iloc") and scores.dtype.kind == "O":
        mixed = any(isinstance(value, str) for value in scores)
        scores = scores.to_dict() if mixed and all(isinstance(name, str) for name in scores.index) else scores
    row = isinstance(scores, Mapping) and scores and all(np.ndim(value) == 0 for value in scores.values())
    return [scores] if row else scores


def _is_one(schema: Schema, values: Floats, group: Any, membership: Any) -> bool:
    """Whether these are the scores of one item. Two binary scores may be that item's pair (no, yes)."""
    if schema.positive is None or values.shape != (2,):
        return values.ndim == (schema.positive is None)
    if schema.blind:
        return membership is not None and np.ndim(membership) == 1
    if isinstance(group, tuple):
        return len(split_intersection(schema.groups[0])) > 1 + len(schema.within)
    return group is not None and group is not ... and (isinstance(group, str) or not isinstance(group, Sized))


def read_group_values(schema: Schema, group: Any, within: Any, items: int, unknown: bool) -> Names:
    """The groups of new items that come as values, each in its stratum."""
    if schema.blind:
        return Names(schema.groups, np.full(items, NONE, dtype=np.int32))
    if group is ... or (items > 1 and (group is None or isinstance(group, str))):
        raise InputError(
            "an array of scores needs each item's group: pass group=[...], with None for no group"
        )
    values = _each(group, items, "group", schema.group_columns)
    if within is not None:
        if not schema.within:
            raise InputError("this rule has no strata: leave out within=, or calibrate again with it")
        pairs = zip(values, _each(within, items, "within", schema.within), strict=True)
        values = [(*_cells(own), *_cells(stratum)) for own, stratum in pairs]
    elif schema.within and any(map(_lacks_stratum, values)):
        raise InputError(
            f"this rule decides within strata: pass each item's {listing(schema.within)} as within="
        )
    return groups_of_values(schema, values, unknown=unknown)


def _lacks_stratum(group: Any) -> bool:
    return group is not None and len(_cells(group)) == 1 and "&" not in str(group)


def _each(given: Any, items: int, what: str, columns: Sequence[str]) -> list[Any]:
    """A value, or a tuple of them, for each item. One item's needs no list around it."""
    if isinstance(given, str):
        return [given] * items
    given = item_values(given, items)
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        names = in_order(list(getattr(given, "columns", given)), columns)
        given = list(zip(*(_each(given[name], items, what, ()) for name in names), strict=True))
    elif items == 1 and isinstance(given, tuple) and len(given) > 1:
        given = [given]
    values = given if isinstance(given, list) else np.array(given, dtype=object, ndmin=1).tolist()
    if len(values) != items:
        raise InputError(f"{what} has {len(values):,} entries: give one for each of the {items:,} items")
    if {list, np.ndarray}.isdisjoint(map(type, values)):
        return values
    return [tuple(value) if isinstance(value, list | np.ndarray) else value for value in values]


def _cells(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _structure(
    schema: Schema,
    values: Floats,
    given: Sequence[str] | None,
    group: Names,
    score_kind: str | None,
    unknown: bool,
) -> Structure:
    scale = schema if score_kind is None else schema.scale_for(ReadOptions(score_kind=score_kind).score_kind)
    labels = schema.labels if given is None else _spelled(schema, given, unknown)
    if (positive := schema.positive) is not None:
        if values.ndim == 1:
            values = values[:, None]
        elif values.ndim == 2 and labels[0] == positive:
            values = values[:, ::-1]
        labels = (next(label for label in schema.labels if label != positive), positive)
    if values.ndim != 2 or values.shape[1] not in (len(labels), 1 if positive else -1):
        alone = f", or [items] for {quoted(positive)}" if positive else ""
        raise InputError(
            f"scores has shape {values.shape}: give [items, {len(labels)}], with the columns "
            f"{listing(labels)}{alone}"
        )

    def blame(row: int, column: int, cause: str) -> InputError:
        cause = cause.replace("--score-kind logit", 'score_kind="logit"')
        return InputError(
            f"scores, item {row}: the score for {quoted(labels[column - values.shape[1]])} {cause}"
        )

    scale.check(values, blame)
    if score_kind is None:
        scale.refuse_probabilities(values)
    return structure_of(scale, values, labels, group)


def _spelled(schema: Schema, labels: Sequence[str], unknown: bool) -> tuple[str, ...]:
    """The labels as the schema spells them. Any other is refused, unless `unknown` ones may pass."""
    places = lookup(labels, schema.labels).tolist()
    if -1 in places and not (unknown and schema.positive is None):
        raise InputError(
            f"the label {quoted(labels[places.index(-1)])} is not among the rule's "
            f"({listing(schema.labels)}): correct it, or calibrate again with it"
        )
    return tuple(schema.labels[i] if i >= 0 else label for label, i in zip(labels, places, strict=True))


def thresholded(schema: Schema, structure: Structure, *, unknown: bool = False) -> Structure:
    """A structure of log-scores with the schema's decision thresholds taken off."""
    labels = _spelled(schema, structure.labels, unknown)
    if schema.points or schema.lower_is_better:
        raise InputError(
            "the rule reads points, or scores that are better when lower, and a structure holds log-scores: "
            "pass the model's own scores as an array or a table"
        )
    if not schema.thresholds:
        return structure
    shifts = kinds.threshold_logits(schema.thresholds, labels)
    names: dict[str, Any] = {"labels": structure.labels, "groups": structure.groups}
    if isinstance(structure, MultiLabel):
        scores = structure.label_scores - shifts.astype(structure.label_scores.dtype)
        return MultiLabel(scores, group_scores=structure.group_scores, group_codes=structure.group, **names)
    if isinstance(structure, Choice):
        shifts = shifts if structure.group_known else shifts[:, None]
        return Choice(structure.scores - shifts, group_codes=structure.group, **names)
    raise InputError("the rule has decision thresholds, so it is for binary or multi-label scores only")


def _part(schema: Schema, structure: Structure, id: Any, membership: Any) -> Part:
    items, given = len(structure), None
    if id is not None:
        id = id if isinstance(id, str | int) else item_values(id, items)
        given = np.array(id, ndmin=1)
        given = given if given.dtype.kind in "iuO" else np.array(id, dtype=object, ndmin=1)
        if given.shape != (items,):
            raise InputError(f"id has shape {given.shape}: give one for each of the {items:,} items")
    if membership is not None:
        shares = read_membership(membership, schema.groups, items)
        membership = np.pad(shares, ((0, 0), (0, 1)))[:, lookup(structure.groups, schema.groups)]
    return Part(structure, given, membership=membership)
