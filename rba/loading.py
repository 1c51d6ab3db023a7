"""Build a corpus from Python objects, through the same readers as files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from rba.corpus import Corpus, Part
from rba.errors import InputError
from rba.io import ids, roles
from rba.io.columns import is_table, label_values, matrix_columns, with_columns
from rba.io.folder import read_corpus
from rba.io.names import lookup
from rba.io.options import ReadOptions
from rba.io.rows import read_reference
from rba.io.tables import read_table
from rba.metrics.counts import Counts
from rba.metrics.reference import Reference
from rba.structures import Structure

IN_MEMORY = "scores"
"""The name of a corpus that came from no file."""


def load(
    scores: Any,
    reference: Any,
    *,
    group: Any = None,
    true_label: Any = None,
    true_group: Any = None,
    id: Any = None,
    label: str | None = None,
    labels: Sequence[Any] | None = None,
    multi_label: bool = False,
    score_column: str | None = None,
    positive: Any = None,
    score_kind: Literal["auto", "probability", "logit"] = "auto",
    decision_threshold: float | Mapping[str, float] | None = None,
    case_sensitive: bool = False,
    name: str | None = None,
) -> Corpus:
    """A model's scores and its reference, checked and aligned by name.

    scores: a data frame or file laid out as for the command line; an array `[items, labels]`, whose columns
        `labels` names; an array `[items]` of scores for the `positive` label; or a structure.
    reference: the training data, as a pair `(labels, groups)`, a data frame, a file, or a mapping
        `{label: {group: count or share}}`.
    group, true_label, true_group, id: each the name of a column, or the values themselves. Several group
        columns make an intersection. pandas objects are matched by their index, or refused.
    label: the label column of a reference table, which in a table of scores is the truth.
    name: what reports call these items.

    The other options are those of the command line.
    """
    options = ReadOptions(
        label=label,
        multi_label=multi_label,
        score_column=score_column,
        positive=positive,
        score_kind=score_kind,
        decision_threshold=decision_threshold,
        case_sensitive=case_sensitive,
    )
    columns = {"true_label": true_label, "true_group": true_group, "id": id}
    if isinstance(scores, Structure):
        if labels is not None or options != ReadOptions(label=label, case_sensitive=case_sensitive):
            raise InputError(
                "a structure holds log-scores and their labels: leave out the options for reading scores"
            )
        if group is not None and not isinstance(group, str | tuple):
            raise InputError(
                "a structure holds its items' groups: group= can only name the reference's column"
            )
        return _structure_corpus(scores, reference, replace(options, group=group or ()), columns, name)
    if not is_table(scores):
        if np.ndim(scores) == 1:
            options = replace(options, score_column="score")
        scores = matrix_columns(scores, labels, "score")
    elif labels is not None:
        raise InputError("a table's columns name its labels: leave out labels=")
    columns["true_label"] = label_values(true_label, labels)
    table, read = with_columns(scores, options, group=group, **columns)
    notes: list[str] = []
    target = reference_of(reference, read, labels, notes)
    corpus = read_corpus(target, table, read, name=name, notes=notes)
    # Columns that were made up for an array mean nothing to a file that the rule meets later.
    return replace(corpus, options=replace(read, score_column=score_column))


def reference_of(
    given: Any, options: ReadOptions, labels: Sequence[Any] | None, notes: list[str]
) -> Reference:
    if isinstance(given, Reference):
        return given
    if isinstance(given, Corpus):
        return given.reference
    if given is None:
        raise InputError("there is no reference: pass the training data, as (labels, groups) or as a table")
    if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], Mapping):
        table, own = with_columns({"label": label_values(given[0], labels)}, options, group=given[1])
        return read_reference(table, replace(own, label=None), notes)
    if isinstance(given, Mapping) and given and all(isinstance(row, Mapping) for row in given.values()):
        cells = [(label, group, value) for label, row in given.items() for group, value in row.items()]
        column = "count" if all(isinstance(cell[2], Integral) for cell in cells) else "share"
        rows = [dict(zip(("label", "group", column), cell, strict=True)) for cell in cells]
        return read_reference(rows, ReadOptions(case_sensitive=options.case_sensitive), notes)
    return read_reference(given, options, notes)


def _structure_corpus(
    structure: Structure, reference: Any, options: ReadOptions, columns: dict[str, Any], name: str | None
) -> Corpus:
    notes: list[str] = []
    target = _respelled(reference_of(reference, options, structure.labels, notes), structure, options)
    given, truth = columns.pop("id"), None
    if any(values is not None for values in columns.values()):
        output = structure.decode()
        if output.item is None:
            columns["true_label"] = label_values(columns["true_label"], structure.labels)
        else:
            columns = {role: _by_token(values, output.item, role) for role, values in columns.items()}
        table = read_table(
            {role: values for role, values in columns.items() if values is not None}, name="truth"
        )
        _require_length(len(table), len(output.decisions), "the truth")
        read = replace(options, label=None, group=(), multi_label=output.decisions.multi_label)
        truth = roles.TruthColumns.find(table, read).read(table, read, structure.labels, target.groups)
        notes += table.notes
    if given is not None:
        table = read_table({"id": given}, name="id")
        _require_length(len(table), len(structure), "id")
        ids.SeenIds().require_new(table, "id")
        given = ids.to_numpy(ids.read_ids(table, "id"))
    return Corpus(name or IN_MEMORY, target, [_Held(Part(structure, given, truth))], tuple(notes))


class _Held:
    """A loader that pickles."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def __call__(self) -> Part:
        return self.part


def _respelled(reference: Reference, structure: Structure, options: ReadOptions) -> Reference:
    """The reference in the structure's spelling, where they differ only as `Woman` and `woman` do."""

    def spelled(names: tuple[str, ...], known: tuple[str, ...], fold: bool) -> tuple[str, ...]:
        found = lookup(names, known, fold=fold).tolist()
        result = tuple(name if i < 0 else known[i] for name, i in zip(names, found, strict=True))
        return result if len(set(result)) == len(result) else names

    labels = spelled(reference.labels, structure.labels, not options.case_sensitive)
    groups, counts = spelled(reference.groups, structure.groups, True), reference.counts
    if counts is not None:
        counts = Counts(labels, groups, counts.table, counts.group_items, counts.ungrouped)
    return replace(reference, labels=labels, groups=groups, counts=counts)


def _by_token(values: Any, item: Any, role: str) -> list[Any] | None:
    """A value for each token, from a list for each sequence, padded or not."""
    if values is None:
        return None
    lengths = np.bincount(item).tolist()
    _require_length(len(values), len(lengths), role)
    tokens = []
    for i, (sequence, length) in enumerate(zip(values, lengths, strict=True)):
        listed = [sequence] * length if np.ndim(sequence) == 0 and role == "true_group" else sequence
        if np.ndim(listed) != 1 or len(listed) < length:
            raise InputError(f"{role}: sequence {i} has {length} tokens: give a list with a value for each")
        tokens += list(listed)[:length]
    return tokens


def _require_length(found: int, wanted: int, what: str) -> None:
    if found != wanted:
        raise InputError(f"{what} has {found:,} entries for {wanted:,} items: give one for each")
