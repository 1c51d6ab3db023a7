"""`rba.load`: a corpus from files, tables, arrays or a structure, all through the same readers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from rba.core.arrays import Array, Floats, from_tensors
from rba.core.counts import Counts
from rba.core.decisions import NONE, Truth
from rba.core.errors import InputError
from rba.core.names import file_name, listing, lookup, of_known_values, respelled, split_intersection
from rba.core.reference import Reference
from rba.files import cells
from rba.inputs import ids, kinds, roles
from rba.inputs.arguments import (
    MATRIX,
    add_columns,
    is_table,
    item_values,
    label_list,
    label_values,
    require_one_index,
    score_values,
    with_columns,
)
from rba.inputs.corpus import Corpus, Held, Part
from rba.inputs.detection import are_too_wide, spread_rows
from rba.inputs.groups import (
    PREFIX,
    attributes_of,
    blank_reference,
    column_names,
    read_membership,
    with_groups,
)
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions, in_order
from rba.inputs.reader import is_path, read_table
from rba.inputs.roles import WeightColumns, no_weight
from rba.inputs.rows import read_reference
from rba.inputs.schema import Schema
from rba.inputs.score_arrays import holds_chains
from rba.inputs.score_columns import holds_lists
from rba.inputs.splits import OWN_REFERENCE, find_reference, find_split, read_corpus
from rba.inputs.table import Table
from rba.structures import Candidates, Chain, Choice, MultiLabel, Structure, validation

IN_MEMORY = "scores"
"""The name of a corpus that came from no file."""


def load(
    scores: Any,
    reference: Any = None,
    *,
    group: Any = None,
    labels: Any = None,
    positive: Any = None,
    true_label: Any = None,
    split: str | None = None,
    within: Any = None,
    edges: Any = None,
    each_group: bool = False,
    partial_groups: bool = False,
    true_group: Any = None,
    membership: Any = None,
    blind: bool = False,
    id: Any = None,
    weight: Any = None,
    count: str | None = None,
    label: str | None = None,
    multi_label: bool = False,
    score_column: str | None = None,
    score_prefix: str | None = None,
    score_kind: Literal["auto", "probability", "logit", "points", "decision"] = "auto",
    decision_threshold: float | Mapping[str, float] | str | os.PathLike[str] | None = None,
    lower_is_better: bool = False,
    trust_scores: bool = False,
    ignore: str | Sequence[str] = (),
    missing: Any = (),
    case_sensitive: bool = False,
    header: Sequence[str] | None = None,
    schema: Schema | None = None,
    name: str | None = None,
) -> Corpus:
    """Read a model's scores and its training data, check them, and align them by name.

    `group`, `true_label`, `within`, `true_group`, `id` and `weight` each take the name of a column, or the
    values themselves: a list, an array, a Series (matched by its index), a tensor, or a list of batches.

    Args:
        scores: A file, a folder of shards, a data frame or a Hugging Face `Dataset`; an array or tensor
            `[items, labels]`, or `[items]` for the `positive` label; a list of batches of those; a
            pipeline's output; or a structure such as `rba.Chain`.
        reference: The training data: a pair `(labels, groups)`, with the strata third if there are any; a
            table or file; or a mapping `{label: {group: count or share}}`. Only limits on shares need it.
        group: Each item's group. Several columns make an intersection.
        labels: The labels of an array's columns, or of a column of lists: a list, or a model's `id2label`.
            True labels and those of the reference may then be class numbers.
        positive: The label that a binary score stands for, or whose rates count.
        true_label: Each item's true label. A negative number, such as -100, marks an item without one.
        split: Read `scores` as a corpus folder, and take this split of it, and its `train` as the reference.
        within: Each item's stratum, such as the job applied for.
        edges: Cut a numeric group column into bands, as in `[40, 60]` or `{"age": [40, 60]}`.
        each_group: Hold each group column on its own, and not their intersection.
        partial_groups: Keep an item that has only some of the group columns, as `audit` does for its table.
        true_group: Each item's true group, where the model predicts it or does not see it.
        membership: P(group), for blind decisions: a data frame with a column named after each group, or an
            array `[items, groups]` with the groups sorted (for a structure, in its order).
        blind: Decide without the group, from columns of P(group) that are named after the groups.
        id: Each item's id. The default is a data frame's index, or else the row number.
        weight: Each item's sampling weight.
        count: The column that says how many items a row stands for.
        label: The label column of a reference table. In a table of scores it holds the true labels.
        multi_label: An item may have any number of labels.
        score_column: The column that holds the one score of a yes or no, or a list of scores.
        score_prefix: What stands before the label in the name of each score column.
        score_kind: What the scores are. "points" is any other scale, such as a credit score, and needs a
            `decision_threshold`. "decision" is for hard decisions of 0 and 1, which are changed by lot.
        decision_threshold: The probability, or the number of points, above which the deployed model says
            yes. For label sets it may be a mapping or a file with one for each label.
        lower_is_better: A low score, and not a high one, stands for the positive label.
        trust_scores: Accept scores that clearly run against the true labels.
        ignore: Columns to leave out.
        missing: Texts, such as "NA", that stand for an empty cell among groups and labels.
        case_sensitive: Keep labels apart that differ only in case.
        header: The names of the columns, for files without a header row.
        schema: A `Rule`, or another corpus's `schema`: read these scores as those were read.
        name: What reports call these items.

    Returns:
        The corpus, for `calibrate`, `audit`, `sweep` and `compare`. Its `notes` say what was assumed.

    Raises:
        InputError: The input is bad or ambiguous. The message names the place, the cause and the way out.

    Examples:
        >>> points, age = [700, 640, 580, 720], [25, 61, 34, 70]
        >>> corpus = load(
        ...     points, group=age, edges=[60], positive="approve", score_kind="points", decision_threshold=660
        ... )
        >>> corpus.reference.groups
        ('60 and over', 'under 60')
    """
    if split is not None:
        name = name or f"{file_name(scores)}, {split}"
        reference = find_reference(Path(scores), split) if reference is None else reference
        scores = find_split(scores, split)
    given = None if labels is None else label_list(labels)
    known = schema.labels if schema is not None and schema.positive is None else None
    scores, listed = score_values(scores, given or known or None)
    options = ReadOptions(
        label=label,
        edges=edges,
        count=count,
        header=None if header is None else cast("tuple[str, ...]", header),
        multi_label=multi_label,
        case_sensitive=case_sensitive,
        score_column=score_column,
        score_prefix=score_prefix,
        labels=given if is_table(scores) or isinstance(scores, Structure) else tuple(listed or ()) or None,
        positive=positive,
        score_kind=score_kind,
        decision_threshold=cast("Any", decision_threshold),
        lower_is_better=lower_is_better,
        trust_scores=trust_scores,
        blind=blind or membership is not None,
        each_group=each_group,
        partial_groups=partial_groups,
        missing=missing,
        ignore=cast("tuple[str, ...]", ignore),
    )
    beside = Beside(group, within, true_label, true_group, id, weight, membership)
    if isinstance(scores, Structure):
        return _structure_corpus(scores, reference, options, beside, name or IN_MEMORY)
    # `DataFrame(model.predict_proba(X), index=X.index)` has numbers for column names.
    if given and hasattr(scores, "iloc") and list(getattr(scores, "columns", ())) == list(range(len(given))):
        require_one_index(scores=scores, **vars(beside))
        scores = scores.to_numpy()
    if not is_table(scores):
        return _array_corpus(scores, reference, options, beside, schema, name)
    if given and not is_path(scores):
        table = read_table(scores, name=IN_MEMORY)
        if not any(holds_lists(table, column) for column in table.columns):
            raise InputError("a table's columns name its labels: leave out labels=")
    return _table_corpus(scores, reference, options, beside, schema, name)


def load_holdout(given: Any, corpus: Corpus) -> Corpus:
    """Held-out items over a corpus's reference, and on its scale. A table is read as the corpus was."""
    if is_table(given) and corpus.options is not None:
        fitted = corpus.score_kind in (kinds.POINTS, kinds.DECISION)
        options = replace(corpus.options, scale=corpus.schema.scale_for() if fitted else None)
        given = read_corpus(corpus.reference, given, options)
    elif is_table(given) or isinstance(given, Structure):
        given = load(given, corpus.reference, each_group=corpus.each_group)
    elif not isinstance(given, Corpus):
        raise InputError("held-out scores need their groups too: pass holdout=rba.load(...)")
    own, fitted_on = given.schema.group_columns, corpus.schema.group_columns
    if in_order(own, fitted_on) != own:
        raise InputError(
            f"the holdout has the group columns in another order: load it with {listing(fitted_on)}"
        )
    return cast("Corpus", given).on_scale(corpus.schema)


def reference_of(
    given: Any, options: ReadOptions, labels: Sequence[Any] | Array | None, notes: list[str]
) -> Reference | None:
    """The reference in any form that `load` takes. `labels` name the columns of a matrix of label sets."""
    if given is None or isinstance(given, Reference):
        return given
    if isinstance(given, Corpus):
        return given.reference
    if isinstance(given, tuple | list) and len(given) in (2, 3) and not isinstance(given[0], Mapping):
        # Sequences of one length are no matrix of label sets.
        tags = list(map(list, from_tensors(given[0]))) if options.tokens else label_values(given[0], labels)
        within = given[2] if len(given) == 3 else None
        table, own = with_columns({"label": tags}, options, group=given[1], within=within)
        reference = read_reference(table, replace(own, label=None, weight=None), notes)
        names = (*(options.group or ["group"]), *options.within)
        if within is None or len(names) != len(reference.attributes):
            return reference
        return replace(reference, attributes=dict(zip(names, reference.attributes.values(), strict=True)))
    if isinstance(given, Mapping) and given and all(isinstance(row, Mapping) for row in given.values()):
        entries = [(label, group, value) for label, row in given.items() for group, value in row.items()]
        column = "count" if all(isinstance(entry[2], Integral) for entry in entries) else "share"
        rows = [dict(zip(("label", "group", column), entry, strict=True)) for entry in entries]
        options = ReadOptions(case_sensitive=options.case_sensitive, missing=options.missing)
        return read_reference(rows, options, notes)
    if is_path(given) and Path(given).name.startswith(OWN_REFERENCE):
        notes.append(
            f"The reference is {Path(given).name}, which is this split's own, and not the training data"
        )
    return read_reference(given, options, notes)


@dataclass(frozen=True, eq=False)
class Beside:
    """The arguments of `load` that have a value for each item."""

    group: Any = None
    within: Any = None
    true_label: Any = None
    true_group: Any = None
    id: Any = None
    weight: Any = None
    membership: Any = None

    def require_values(self) -> None:
        """For scores that have no columns to name."""
        require_one_index(**vars(self))
        for role, values in vars(self).items():
            if isinstance(values, str):
                raise InputError(
                    f"{role}={values!r} names a column, and these scores have none: pass the values"
                )


def _array_corpus(
    scores: Any, reference: Any, options: ReadOptions, beside: Beside, schema: Schema | None, name: str | None
) -> Corpus:
    """An array is a table of one column: of binary scores, or of each item's scores as a list."""
    if options.score_prefix or options.ignore:
        raise InputError("an array has no column names: leave out score_prefix= and ignore=")
    values, read = validation.numbers(scores, "scores"), replace(options, score_column=MATRIX)
    if values.shape[1:] == (1,) and len(options.labels or ()) != 1:
        values = values[:, 0]
    if values.ndim == 1:
        if options.positive is None and len(options.labels or ()) == 2:
            read = replace(read, positive=(options.labels or ())[1])
        column = scores if hasattr(scores, "iloc") and scores.ndim == 1 else values
        read = replace(read, labels=None)
    else:
        labels = options.labels or (schema and schema.labels) or ()
        if values.ndim != 2 or values.shape[1] != len(labels) or not len(values):
            raise InputError(
                f"scores has shape {values.shape}: give [items, labels] and name its columns with labels=, "
                f"or build a structure such as rba.Choice"
            )
        pair = len(labels) == 2 and lookup([options.positive], labels)[0] == 1 and not options.multi_label
        moved = options.decision_threshold is not None or options.lower_is_better
        if moved and not (pair or options.multi_label):
            raise InputError(
                "for a binary score with a threshold, pass the positive label's column alone: scores[:, 1]"
            )
        # Unless the pair is to be read as one score, the positive label only says whose rates count.
        moved = pair and (moved or are_too_wide(np.diff(values[spread_rows(len(values))])[:, 0]))
        column = cells.from_matrix(values)
        read = replace(read, labels=labels, positive=options.positive if moved else None)
        beside.require_values()
    if beside.group is None and not options.blind:
        raise InputError(
            "an array of scores needs each item's group: pass group=[...], with None for no group"
        )
    if isinstance(beside.group, tuple) and len(beside.group) == len(values):
        beside = replace(beside, group=list(beside.group))
    corpus = _table_corpus({MATRIX: column}, reference, read, beside, schema, name)
    assert corpus.options is not None
    kept = replace(corpus.options, score_column=options.score_column, labels=None, positive=options.positive)
    schema = replace(corpus.schema, score_column=options.score_column, listed_labels=None)
    return replace(corpus, options=kept, schema=schema)


def _table_corpus(
    scores: Any, reference: Any, options: ReadOptions, beside: Beside, schema: Schema | None, name: str | None
) -> Corpus:
    columns = replace(beside, true_label=label_values(beside.true_label, options.labels), membership=None)
    table, read = with_columns(scores, options, **vars(columns))
    read = read if schema is None else schema.reading(read)
    # Columns that were made up for values mean nothing to the reference, or to files that a rule meets later.
    kept = replace(read, weight=beside.weight if isinstance(beside.weight, str) else None)
    notes: list[str] = []
    target = reference_of(reference, replace(kept, tokens=holds_chains(scores)), options.labels, notes)
    if target is not None:
        read, kept = read.ordered_as(target.attributes), kept.ordered_as(target.attributes)
    if target is not None and options.labels and not is_path(scores):
        target = by_class_number(target, options.labels)
    if (given := beside.membership) is not None:
        require_one_index(scores=scores, membership=given, **(table if isinstance(table, dict) else {}))
        rows = read_table(table, name=IN_MEMORY)
        target = _with_members(target, rows, read, given, notes)
        shares = read_membership(given, target.groups, len(rows))
        shares[~shares.any(axis=1)] = np.nan
        table = add_columns(table, {PREFIX + group: shares[:, g] for g, group in enumerate(target.groups)})
    corpus = read_corpus(target, table, read, name=name, notes=notes)
    named = () if read.group == ("group",) and not isinstance(beside.group, str | tuple) else read.group
    schema = replace(corpus.schema, group_columns=named)
    return replace(corpus, options=replace(kept, group=named), schema=schema)


def by_class_number(reference: Reference, labels: Sequence[str]) -> Reference:
    """A reference of class numbers under the names of their labels, and without those that mark no label."""
    names, counts = roles.numbered_labels(reference.labels, labels), reference.counts
    if not names or counts is None:
        return reference
    kept = counts.aligned([label for label in counts.labels if label in names], counts.groups)
    labels = [names[label] for label in kept.labels]
    named = Counts(labels, kept.groups, kept.table, kept.group_items, kept.ungrouped)
    return Reference.from_counts(named, reference.attributes)


def _with_members(
    reference: Reference | None, table: Table, options: ReadOptions, membership: Any, notes: list[str]
) -> Reference:
    """The reference, which failing all else has the groups that `membership` or the items' `table` names."""
    names = column_names(membership)
    grouped = roles.given_group_columns(table, options) or roles.true_group_columns(table, options)
    if reference is None and names and (len(names) > 1 or not grouped):
        return blank_reference(names, options.group, "membership")
    if grouped and roles.needs_survey(reference, options):
        reference = roles.survey([table], reference, options, table.source)
    if reference is None:
        raise InputError("nothing says what the groups are: name the columns of membership=, or pass group=")
    if not names:
        notes.append(f"the columns of membership are taken to be {listing(reference.groups)}")
    return reference


def _structure_corpus(
    structure: Structure, reference: Any, options: ReadOptions, beside: Beside, name: str
) -> Corpus:
    of_scores = ("labels", "score_column", "score_prefix", "multi_label", "lower_is_better")
    stated = options.score_kind != "auto" or options.decision_threshold is not None
    if stated or any(getattr(options, name) for name in of_scores):
        raise InputError("a structure holds log-scores and their labels: leave out the options for scores")
    if not isinstance(beside.group, str | tuple | None) or beside.within is not None or options.edges:
        raise InputError(
            "a structure holds its items' groups: group= can only name a reference's column, and within= and "
            "edges= need an array or a table"
        )
    options = replace(options, group=cast("Any", beside.group), tokens=isinstance(structure, Chain))
    beside, notes = replace(beside, group=None), list[str]()
    beside.require_values()
    target = _fitted_reference(reference_of(reference, options, structure.labels, notes), structure, options)
    if _holds_probabilities(structure):
        notes.append(
            "the scores look like probabilities, but a structure reads them as log-scores: pass their "
            "logarithm (for label sets, their logit)"
        )
    membership = None
    if options.blind:
        if beside.membership is None:
            raise InputError(
                "blind=True needs each item's group probabilities: pass membership=[items, groups]"
            )
        structure, groups = _without_groups(structure)
        beside = beside if beside.true_group is not None else replace(beside, true_group=groups)
        membership = read_membership(beside.membership, structure.groups, len(structure))
    given, weights = _ids_and_weights(beside, len(structure))
    truth = _truth(structure, beside, target, options, notes)
    part = Part(structure, given, truth, weights=weights, membership=membership)
    schema = Schema.of(Scale(), structure.labels, target.groups, options)
    return Corpus(name, target, [Held(part)], tuple(notes), schema, options, weights is not None)


def _fitted_reference(reference: Reference | None, structure: Structure, options: ReadOptions) -> Reference:
    """The reference in the structure's spelling, where they differ only as `Woman` and `woman` do."""
    if reference is None:
        columns = options.group
        if options.each_group and not columns:
            columns = tuple(f"group_{i + 1}" for i, _ in enumerate(split_intersection(structure.groups[0])))
        return Reference.blank(structure.groups, attributes_of(columns, structure.groups))
    labels = _spelled(reference.labels, structure.labels, not options.case_sensitive)
    groups, counts = _spelled(reference.groups, structure.groups, True), reference.counts
    if counts is not None:
        counts = Counts(labels, groups, counts.table, counts.group_items, counts.ungrouped)
    new = [name for name in structure.groups if options.each_group and of_known_values(name, groups)]
    return with_groups(replace(reference, labels=labels, groups=groups, counts=counts), new)


def _spelled(names: tuple[str, ...], known: tuple[str, ...], fold: bool) -> tuple[str, ...]:
    result = respelled(names, known, fold=fold)
    return result if len(set(result)) == len(result) else names


def _holds_probabilities(structure: Structure) -> bool:
    if isinstance(structure, Choice):
        first = structure.scores[:100]
        return kinds.surely_probabilities(first.reshape(len(first), -1), independent=False)
    if isinstance(structure, MultiLabel):
        return kinds.surely_probabilities(structure.label_scores[:100], independent=True)
    return False


def _without_groups(structure: Structure) -> tuple[Structure, Array | None]:
    """The structure with no item in a group, and the groups that its items had, if any."""
    if not isinstance(structure, Choice | MultiLabel | Candidates) or not structure.group_known:
        what = f"a {type(structure).__name__}" if structure.group_known else "scores that predict the group"
        raise InputError(f"blind decisions are not possible for {what}: leave out membership= and blind=")
    codes, none = structure.decode().decisions.group, np.full(len(structure), NONE)
    if (codes == NONE).all():
        return structure, None
    had = np.array([*structure.groups, ""])[codes]
    if isinstance(structure, Candidates):
        decisions = replace(structure.decisions, group=none[structure.item])
        return Candidates(structure.scores, item=structure.item, decisions=decisions), had
    scores = structure.scores if isinstance(structure, Choice) else structure.label_scores
    return type(structure)(scores, labels=structure.labels, groups=structure.groups, group_codes=none), had


def _truth(
    structure: Structure, beside: Beside, reference: Reference, options: ReadOptions, notes: list[str]
) -> Truth | None:
    label, group = beside.true_label, beside.true_group
    if label is None and group is None:
        return None
    output = structure.decode()
    if output.item is None:
        label = label_values(label, structure.labels)
    else:
        label = _by_token(label, output.item, "true_label")
        group = _by_token(group, output.item, "true_group")
    read = replace(options, label=None, group=(), true_group=(), multi_label=output.decisions.multi_label)
    columns, read = with_columns({}, read, true_label=label, true_group=group)
    table = read_table(columns, name="truth")
    _require_length(len(table), len(output.decisions), "the truth")
    scored = structure.enumerates and not isinstance(structure, Candidates)
    found = roles.TruthColumns.find(table, read)
    truth = found.read(table, read, structure.labels, reference.groups, scored=scored)
    notes += table.notes
    return truth


def _ids_and_weights(beside: Beside, items: int) -> tuple[Array | None, Floats | None]:
    def table_of(role: str) -> Table:
        table = read_table({role: item_values(getattr(beside, role), items)}, name=role)
        _require_length(len(table), items, role)
        return table

    given = weights = None
    if beside.id is not None:
        ids.SeenIds().require_new(table := table_of("id"), "id")
        given = ids.to_numpy(ids.read_ids(table, "id"))
    if beside.weight is not None:
        weights = WeightColumns(weight="weight").read(table_of("weight"))
        if weights is None or not weights.any():
            raise no_weight("weight")
    return given, weights


def _by_token(values: Any, item: Any, role: str) -> list[Any] | None:
    """A value for each token, from a list for each sequence, padded or not."""
    if values is None:
        return None
    values, lengths = from_tensors(values), np.bincount(item).tolist()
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
