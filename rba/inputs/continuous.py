"""Continuous scores, such as prices or risks: one number for each item, which is used as it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.names import Names, listing
from rba.inputs import ids, roles
from rba.inputs.arguments import is_table, item_values, with_columns
from rba.inputs.groups import blank_reference, known_groups, read_groups
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions
from rba.inputs.reader import read_table
from rba.inputs.schema import Schema
from rba.inputs.table import Table

SCORE = "score"
"""The usual column, and the one label of a rule for continuous scores."""

LARGEST = 1e100

_VALUES = ("group", "true_label", "id", "weight")
"""The options that may hold a column's values in place of its name."""

READING = (*_VALUES, "score_column", "label", "count", "edges", "missing", "ignore", "header", "name")
"""The options of `load` that mean something for continuous scores."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredItems:
    """Items with a number each.

    Attributes:
        categories: As `group`, but an item that lacks one of several group columns keeps the others.
        truth: The true values, with NaN where there is none.
        weights: What each row weighs, its `counts` included. Without them, every row weighs 1.
    """

    name: str
    schema: Schema
    scores: Floats
    group: Names
    categories: Names
    ids: Array
    truth: Floats | None
    weights: Floats | None
    counts: Floats | None
    notes: tuple[str, ...]

    def count(self, rows: Any = slice(None)) -> int:
        """How many items these rows stand for."""
        return len(self.scores[rows]) if self.counts is None else round(self.counts[rows].sum())


def read_scored(
    source: Any, schema: Schema | None = None, *, name: str | None = None, **given: Any
) -> ScoredItems:
    """A table, a file or an array of scores. With a `schema`, they are read as its own were."""
    values = {role: given.pop(role, None) for role in _VALUES}
    if not is_table(source):
        scores = item_values(source)
        # A network's output is a matrix of one column.
        scores = np.ravel(scores) if getattr(scores, "shape", ())[1:] == (1,) else scores
        source, given = {SCORE: scores}, given | {"score_column": SCORE}
    source, options = with_columns(source, ReadOptions(**given), **values)
    if schema is not None:
        options = schema.reading(options)
    table = read_table(source, header=options.header, name="scores", expect=options.expect, row_names=True)
    table = table.without(options.ignore)
    id_column = roles.id_column(table, options)
    if id_column:
        ids.SeenIds().require_new(table, id_column)

    columns = roles.group_columns(table, options)
    if schema is None:
        group = read_groups(table, columns, options)
        blank_reference(group.values, columns, table.source)
        # Columns that were made up for values mean nothing to the tables that a rule meets later.
        options = replace(options, id=options.id if isinstance(values["id"], str) else None)
        schema = Schema.of(Scale(), [SCORE], group.values, options)
    else:
        group = known_groups(table, columns, options, schema.groups)
    categories = group
    if len(columns) > 1 and (group.codes < 0).any():
        categories = read_groups(table, columns, replace(options, partial_groups=True), group.values)
    # The predictions that we write call it `score` whatever it was called before.
    column = options.score_column or SCORE
    if "score_column" not in given and not table.find(column) and table.find(SCORE):
        column = SCORE
    column = table.require(column, "--score-column")
    if true := options.true_label or options.label:
        true = table.require(true, "--true-label")
    else:
        # A risk score often stands beside a true yes or no, which has no error to measure.
        usual = (table.find("true_value"), table.find("true_label"))
        true = next(
            (each for each in usual if each and table.blanked(each, options.missing).is_numeric(each)), None
        )
    weighting = roles.WeightColumns.find(table, options, [column, true, id_column, *columns])
    weighting.describe(table, options)
    weights = weighting.read(table)
    if weights is not None and not weights.any():
        raise roles.no_weight(table.source)
    return ScoredItems(
        name=name or table.source,
        schema=schema,
        scores=_numbers(table, column),
        group=group,
        categories=categories,
        ids=ids.to_numpy(ids.read_ids(table, id_column)) if id_column else np.arange(len(table)),
        truth=_numbers(table.blanked(true, options.missing), true, np.nan) if true else None,
        weights=weights,
        counts=table.counts(weighting.count) if weighting.count else None,
        notes=tuple(table.notes),
    )


def refuse_others(given: dict[str, Any], allowed: tuple[str, ...], what: str = "continuous scores") -> None:
    """Refuse, by name, the options that mean nothing for continuous scores, or for rankings."""
    stated = [name for name, value in given.items() if value is not None and value is not False]
    if others := [f"--{name.replace('_', '-')}" for name in stated if name not in allowed]:
        raise InputError(f"{what} do not work with {listing(others)}: leave that out")


def _numbers(table: Table, column: str, empty: float | None = None) -> Floats:
    values = np.asarray(table.numbers(column, empty=empty), dtype=np.float64)
    table.refuse(np.abs(values) > LARGEST, column, f"is not a finite number under {LARGEST:g}: correct it")
    return values
