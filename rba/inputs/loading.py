"""Build a corpus from Python objects, through the same readers as files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, cast

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.names import Names, listing, spell
from rba.core.reference import Reference
from rba.inputs import kinds, roles
from rba.inputs.columns import add_columns, is_table, label_values, require_one_index, with_columns
from rba.inputs.corpus import Corpus, Held
from rba.inputs.folder import read_corpus
from rba.inputs.groups import blank_reference, known_groups
from rba.inputs.labelfiles import read_thresholds
from rba.inputs.matrix import matrix_structure, no_groups, read_matrix
from rba.inputs.membership import PREFIX, column_names, read_membership
from rba.inputs.options import ReadOptions
from rba.inputs.reading import is_path, read_table
from rba.inputs.rows import read_reference
from rba.inputs.score_lists import holds_lists
from rba.inputs.scores import holds_chains
from rba.inputs.structure_corpus import (
    Beside,
    fitted_reference,
    holds_probabilities,
    part_of,
    require_length,
    spelled,
)
from rba.inputs.survey import needs_survey, survey
from rba.inputs.table import Table
from rba.structures import Chain, Structure, validation

IN_MEMORY = "scores"
"""The name of a corpus that came from no file."""


def load(
    scores: Any,
    reference: Any = None,
    *,
    group: Any = None,
    true_label: Any = None,
    true_group: Any = None,
    id: Any = None,
    weight: Any = None,
    membership: Any = None,
    blind: bool = False,
    each_group: bool = False,
    label: str | None = None,
    labels: Sequence[Any] | Array | None = None,
    multi_label: bool = False,
    score_column: str | None = None,
    score_prefix: str | None = None,
    ignore: str | Sequence[str] = (),
    missing: Any = (),
    positive: Any = None,
    score_kind: Literal["auto", "probability", "logit"] = "auto",
    decision_threshold: float | Mapping[str, float] | None = None,
    case_sensitive: bool = False,
    count: str | None = None,
    header: Sequence[str] | None = None,
    name: str | None = None,
) -> Corpus:
    """A model's scores and its reference, checked and aligned by name.

    scores: a data frame or file laid out as for the command line; an array `[items, labels]`; an array
        `[items]` of scores for the `positive` label; or a structure.
    labels: the labels of an array's columns, or of the entries in a table's column of lists.
    reference: the training data, as a pair `(labels, groups)`, a data frame, a file, or a mapping
        `{label: {group: count or share}}`. Without one, the groups are those of the items.
    group, true_label, true_group, id, weight: each the name of a column, or the values themselves. Several
        group columns make an intersection. pandas objects are matched by their index, or refused.
    membership: P(group), for decisions that are `blind` to the group: a data frame with a column named after
        each group, or an array `[items, groups]` with the groups sorted (for a structure, in its order).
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
        blind=blind or membership is not None,
        each_group=each_group,
        score_prefix=score_prefix,
        ignore=cast("tuple[str, ...]", ignore),
        missing=missing,
        count=count,
        header=None if header is None else tuple(header),
    )
    beside = Beside(true_label, true_group, id, weight, membership)
    if isinstance(scores, Structure):
        if (
            labels is not None
            or options.binary
            or multi_label
            or score_prefix
            or score_kind != "auto"
            or decision_threshold is not None
        ):
            raise InputError(
                "a structure holds log-scores and their labels: leave out the options for scores"
            )
        return _structure_corpus(scores, group, reference, options, beside, name)
    # `DataFrame(model.predict_proba(X), index=X.index)` has numbers for column names.
    if (
        labels is not None
        and hasattr(scores, "iloc")
        and list(getattr(scores, "columns", ())) == list(range(len(labels)))
    ):
        require_one_index(scores=scores, group=group, **vars(beside))
        scores = scores.to_numpy()
    if is_table(scores):
        if labels is not None:
            options = replace(options, labels=tuple(map(spell, validation.names(labels, "labels"))))
            if not is_path(scores) and not holds_lists(read_table(scores, name=IN_MEMORY)):
                raise InputError("a table's columns name its labels: leave out labels=")
    elif score_prefix or options.ignore:
        raise InputError("an array has no column names: leave out score_prefix= and ignore=")
    elif (values := validation.numbers(scores, "scores")).ndim == 1:
        column = scores if hasattr(scores, "iloc") else values
        corpus = _table_corpus(
            {"score": column}, group, reference, replace(options, score_column="score"), beside, name
        )
        return replace(corpus, options=corpus.options and replace(corpus.options, score_column=score_column))
    else:
        return _matrix_corpus(values, labels, group, reference, options, beside, name)
    return _table_corpus(scores, group, reference, options, beside, name)


def reference_of(
    given: Any, options: ReadOptions, labels: Sequence[Any] | Array | None, notes: list[str]
) -> Reference | None:
    if given is None or isinstance(given, Reference):
        return given
    if isinstance(given, Corpus):
        return given.reference
    if isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], Mapping):
        # Sequences of one length are no matrix of label sets.
        tags = (
            [list(row) for row in given[0]]
            if options.tokens and getattr(given[0], "ndim", 1) == 2
            else given[0]
        )
        table, own = with_columns({"label": label_values(tags, labels)}, options, group=given[1])
        return read_reference(table, replace(own, label=None, weight=None), notes)
    if isinstance(given, Mapping) and given and all(isinstance(row, Mapping) for row in given.values()):
        cells = [(label, group, value) for label, row in given.items() for group, value in row.items()]
        column = "count" if all(isinstance(cell[2], Integral) for cell in cells) else "share"
        rows = [dict(zip(("label", "group", column), cell, strict=True)) for cell in cells]
        return read_reference(
            rows, ReadOptions(case_sensitive=options.case_sensitive, missing=options.missing), notes
        )
    return read_reference(given, options, notes)


def _table_corpus(
    scores: Any, group: Any, reference: Any, options: ReadOptions, beside: Beside, name: str | None
) -> Corpus:
    table, read = with_columns(
        scores,
        options,
        group=group,
        true_label=label_values(beside.true_label, None),
        true_group=beside.true_group,
        id=beside.id,
        weight=beside.weight,
    )
    # Columns that were made up for values mean nothing to the reference, or to files that a rule meets later.
    kept = replace(read, weight=beside.weight if isinstance(beside.weight, str) else None)
    notes: list[str] = []
    target = reference_of(reference, replace(kept, tokens=holds_chains(scores)), None, notes)
    if (given := beside.membership) is not None:
        require_one_index(scores=scores, membership=given, **(table if isinstance(table, dict) else {}))
        rows = read_table(table, name=IN_MEMORY)
        target = _with_members(target, rows, read, given, notes)
        shares = read_membership(given, target.groups, len(rows))
        table = add_columns(table, {PREFIX + group: shares[:, g] for g, group in enumerate(target.groups)})
    corpus = read_corpus(target, table, read, name=name, notes=notes)
    named = read.group if isinstance(group, str | tuple | list) or hasattr(group, "columns") else ()
    return replace(corpus, options=replace(kept, group=named))


def _with_members(
    reference: Reference | None, table: Table | None, options: ReadOptions, membership: Any, notes: list[str]
) -> Reference:
    """The reference, which failing all else has the groups that `membership` or the items' `table` names."""
    names = column_names(membership)
    if reference is None and names and (len(names) > 1 or table is None):
        return blank_reference(names, options.group, "membership")
    if table is not None and needs_survey(reference, options):
        reference = survey([table], reference, options, table.source)
    if reference is None:
        raise InputError("nothing says what the groups are: name the columns of membership=, or pass group=")
    if not names:
        notes.append(f"the columns of membership are taken to be {listing(reference.groups)}")
    return reference


def _structure_corpus(
    structure: Structure, group: Any, reference: Any, options: ReadOptions, beside: Beside, name: str | None
) -> Corpus:
    if group is not None and not isinstance(group, str | tuple):
        raise InputError("a structure holds its items' groups: group= can only name a reference's column")
    options = replace(
        options,
        group=(group,) if isinstance(group, str) else group or (),
        tokens=isinstance(structure, Chain),
    )
    notes: list[str] = []
    target = fitted_reference(reference_of(reference, options, structure.labels, notes), structure, options)
    if holds_probabilities(structure):
        notes.append(
            "the scores look like probabilities, but a structure reads them as log-scores: pass their "
            "logarithm (for label sets, their logit)"
        )
    part = part_of(structure, beside, target, options, notes)
    kept = options if options.blind or options.each_group else None
    return Corpus(
        name or IN_MEMORY,
        target,
        [Held(part)],
        tuple(notes),
        options=kept,
        blind=options.blind,
        sampled=beside.weight is not None,
    )


def _matrix_corpus(
    scores: Floats,
    labels: Sequence[Any] | Array | None,
    group: Any,
    reference: Any,
    options: ReadOptions,
    beside: Beside,
    name: str | None,
) -> Corpus:
    if labels is None or scores.ndim != 2:
        raise InputError(
            f"scores has shape {scores.shape}: give [items, labels] and name its columns with labels=, or "
            "build a structure such as rba.Choice"
        )
    if (
        (options.positive is not None and scores.shape[1] <= 2 and not options.multi_label)
        or options.score_column
        or (options.decision_threshold is not None and not options.multi_label)
    ):
        raise InputError(
            "for a binary score with a threshold, pass the positive label's column alone: scores[:, 1]"
        )
    require_one_index(group=group, **vars(beside))
    if hasattr(group, "columns"):
        options = replace(options, group=tuple(group.columns))
    if options.blind and beside.true_group is None:
        beside = replace(beside, true_group=group)
    notes: list[str] = []
    target = reference_of(reference, options, labels, notes)
    target, groups = _matrix_groups(len(scores), group, target, options, beside, notes)
    names = spelled(
        tuple(map(spell, validation.names(labels, "labels"))), target.labels, not options.case_sensitive
    )
    values, kind = read_matrix(scores, names), options.score_kind
    if kind == "auto":
        guess = kinds.guess_independent if options.multi_label else kinds.guess_exclusive
        kind = guess(values, lambda row: f"scores, item {row}")
        notes.append(kinds.describe(name or "the array", kind, assumed=True, independent=options.multi_label))
    thresholds = read_thresholds(options.decision_threshold, names, notes)
    structure = matrix_structure(
        values,
        names,
        target.groups,
        groups,
        kind=kind,
        multi_label=options.multi_label,
        thresholds=thresholds,
    )
    parts = [Held(part_of(structure, beside, target, options, notes))]
    return Corpus(
        name or IN_MEMORY,
        target,
        parts,
        tuple(notes),
        kind,
        thresholds,
        None,
        options,
        options.blind,
        sampled=beside.weight is not None,
    )


def _matrix_groups(
    items: int,
    group: Any,
    reference: Reference | None,
    options: ReadOptions,
    beside: Beside,
    notes: list[str],
) -> tuple[Reference, Names]:
    """A reference that has all the items' groups, and the group that each item is decided with."""
    given = beside.true_group if options.blind else group
    if isinstance(given, str) or (given is None and not options.blind):
        raise InputError(
            "an array of scores needs each item's group: pass group=[...], with None for no group"
        )
    table = None
    if given is not None:
        columns, options = with_columns({}, options, group=list(given) if isinstance(given, tuple) else given)
        table = read_table(columns, name="group")
        require_length(len(table), items, "group")
    if table is None or options.blind:
        reference = _with_members(reference, table, options, beside.membership, notes)
        return reference, no_groups(reference.groups, items)
    if reference is None or needs_survey(reference, options):
        reference = survey([table], reference, options, table.source)
    names = known_groups(table, roles.group_columns(table, options), options, reference.groups)
    notes += table.notes
    return reference, names
