"""A log of decisions, from a table or from a stream's state."""

from __future__ import annotations

from array import array
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.auditing.traffic import reference_of
from rba.core.arrays import Array, Ints
from rba.core.counts import positions
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import listing, lookup, of_known_values, quoted
from rba.core.words import plural
from rba.files import cells
from rba.inputs.groups import with_groups
from rba.inputs.options import ReadOptions
from rba.inputs.reader import TableSource, read_table
from rba.inputs.rows import open_predictions
from rba.inputs.table import Table
from rba.monitoring.log import Log
from rba.rule import Rule
from rba.streaming.state import read_decisions

_TOKENS = (
    "Tokens count as decisions, and those of one sequence go together, so false alarms may be more frequent."
)


def from_table(rule: Rule, source: TableSource, options: ReadOptions, time: str | None) -> Log:
    options = replace(
        options,
        group=options.group or rule.group_columns,
        id=options.id or rule.id_column,
        multi_label=rule.multi_label,
        each_group=rule.constraints.each_group,
        blind=rule.blind,
    )
    notes: list[str] = []
    table = read_table(
        source, header=options.header, name="predictions", expect=options.expect, row_names=not options.id
    )
    column = None if time is None else table.require(time, "--time")
    order = np.arange(len(table)) if column is None else np.argsort(_instants(table, column), kind="stable")
    place, first = np.argsort(order), 0
    group, judged = np.empty(len(table), np.int64), np.zeros(len(table), bool)
    given: list[Ints] = []
    true: list[Ints] = [np.empty(0, np.int64)]
    reference, batches = open_predictions(table, reference_of(rule), options, notes)
    for batch in batches:
        decisions, rows = batch.decisions, place[first : first + len(batch.decisions)]
        if batch.shares or (batch.weights is not None and (batch.weights != 1).any()):
            raise InputError(
                f"{table.source}: has counts or weights, which have no order: give a row a decision"
            )
        label = decisions.pairs()[1]
        if len(strange := label[lookup(decisions.labels, rule.labels)[label] == NONE]):
            raise InputError(
                f"{table.source}: the label {quoted(decisions.labels[strange[0]])} is not among the rule's "
                f"({listing(rule.labels)}): give the decisions that this rule made"
            )
        group[rows] = np.append(positions(decisions.groups, reference.groups), NONE)[decisions.group]
        given.append(_pairs(decisions, rows, rule))
        if batch.truth is not None and batch.truth.has_labels:
            truth = batch.truth.decisions
            true.append(_pairs(truth, rows, rule))
            judged[rows] = truth.multi_label or truth.label != NONE
        first += len(rows)
    times = None if column is None else table.text(column)
    return Log(
        table.source,
        reference,
        rule.labels,
        group,
        np.concatenate(given),
        np.concatenate(true),
        judged,
        lambda row: None if times is None else times[int(order[row])].as_py(),
        notes,
        [_TOKENS] * bool(table.find("position")),
    )


def from_state(rule: Rule, path: Path) -> Log:
    reference, each_group = reference_of(rule), rule.constraints.each_group
    labels, groups = (
        {name: code for code, name in enumerate(each)} for each in (rule.labels, reference.groups)
    )
    group, given, times = array("q"), array("q"), array("d")
    records = outside = unknown = 0
    for record in read_decisions(path, rule):
        records, outside, unknown = records + 1, outside + record.outside, unknown + record.unknown
        for name, own in record.answer.rows:
            if each_group and name and name not in groups and of_known_values(name, reference.groups):
                groups[name] = len(groups)
            given.extend(len(group) * len(labels) + labels[label] for label in own if label in labels)
            group.append(groups.get(name or "", NONE))
            times.append(record.time)
    if not records:
        raise InputError(f"{path}: holds no decision yet, so there is nothing to watch")
    warnings = [_TOKENS] * (len(group) > records)
    if outside:
        warnings.append(f"The stream marked {plural(outside, 'decision')} after which a limit did not hold.")
    return Log(
        str(path),
        with_groups(reference, list(groups)),
        rule.labels,
        np.array(group, np.int64),
        np.array(given, np.int64),
        np.empty(0, np.int64),
        np.zeros(len(group), bool),
        lambda row: datetime.fromtimestamp(times[row], UTC).isoformat(timespec="seconds"),
        [f"Names that the rule lacks are left out of {plural(unknown, 'decision')}"] * bool(unknown),
        warnings,
    )


def _pairs(decisions: Decisions, rows: Ints, rule: Rule) -> Ints:
    row, label = decisions.pairs()
    label = lookup(decisions.labels, rule.labels)[label]
    return (rows[row] * len(rule.labels) + label)[label != NONE]


def _instants(table: Table, column: str) -> Array:
    """Numbers that sort as the times do."""
    text = pc.utf8_trim_whitespace(table.text(column))
    table.refuse(cells.matches(text.fill_null(""), "^$"), column, "is empty: give each decision its time")
    # Whole numbers first, as nanoseconds do not fit a float.
    for kind in (pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            return cells.to_numpy(text.cast(kind).cast(pa.int64()))
    if table.is_numeric(column):
        return table.numbers(column)
    cause = "is no time: write a number, or as in 2025-03-31 14:05:00"
    table.refuse(~cells.matches(text, r"^\d{4}-\d\d-\d\d([T ]\d\d|$)"), column, cause)
    raise InputError(
        f"{table.source}: column {quoted(column)} has a date that does not exist, or a time zone in only "
        "some rows: write all as in 2025-03-31 14:05:00"
    )
