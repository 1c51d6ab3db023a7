"""Decisions in the order in which they were made, counted at the points where the monitor looks."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from rba.auditing import Tally
from rba.auditing.tally import Split
from rba.core.arrays import Array, Ints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted
from rba.core.reference import Reference
from rba.core.words import plural
from rba.inputs.groups import with_groups
from rba.inputs.options import ReadOptions
from rba.rule import Rule
from rba.serving.ledger import Plan
from rba.serving.records import Rows
from rba.serving.state import fingerprint, require_rule
from rba.serving.store import Store
from rba.serving.summary import iso_time

if TYPE_CHECKING:
    from rba.inputs.reader import TableSource
    from rba.inputs.table import Table

MOST_COUNTS = 20_000_000
"""Looks x labels x groups."""

TOKENS = (
    "Tokens count as decisions, and those of one sequence go together, so false alarms may be more frequent."
)


def looks_for(rows: int) -> Ints:
    """The numbers of rows after which the monitor looks: 0, 1, 4, 9 and so on, and all of them."""
    return np.unique([*np.arange(math.isqrt(rows) + 1) ** 2, rows])


@dataclass(frozen=True, eq=False)
class Log:
    """`tally` has the counts of the first `looks[j]` rows, for each j, over the reference's groups.

    `times` has the time of each row next to a look, by its number from 1, if there are times.
    """

    source: str
    reference: Reference
    looks: Ints
    tally: Tally
    times: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.looks[-1])


class LiveLog:
    """A log that grows a decision at a time. Its size goes with the square root of their number."""

    def __init__(self, rule: Rule, source: str, plan: Plan | None = None) -> None:
        self._rule, self._source, self._plan = rule, source, plan
        self._labels = {label: i for i, label in enumerate(rule.labels, 1)}
        self._clear(revision=0)

    def _clear(self, revision: int) -> None:
        self._revision, self._latest = revision, 0.0
        self.items = self._rows = self._last = self._outside = self._unknown = 0
        self._counts = Counter[tuple[int, int, str | None]]()
        self._times: dict[int, str] = {}

    def add(self, rows: Rows, time: float) -> None:
        self.items += 1
        for group, labels in rows:
            root, self._rows = math.isqrt(self._rows), self._rows + 1
            if self._rows in (root**2 + 1, (root + 1) ** 2):
                self._times[self._rows] = iso_time(time)
            self._counts[root + 1, 0, group] += 1
            for label in labels:
                if label in self._labels:
                    self._counts[root + 1, self._labels[label], group] += 1
        self._latest = time

    def read(self, store: Store) -> None:
        """Take in what a state has decided since the last call. Streams may go on deciding meanwhile."""
        with store.transaction(writes=False) as head:
            assert head is not None
            require_rule(store, fingerprint(self._rule))
            if head.revision != self._revision or head.last < self._last:
                self._clear(head.revision)
            for record in store.after(self._last):
                self.add(record.output, record.time)
                self._last, self._outside = record.number, self._outside + record.outside
                self._unknown += record.unknown

    def log(self) -> Log:
        rule, plan, looks = self._rule, self._plan, looks_for(self._rows)
        assert rule.reference is not None
        seen = {group for _, _, group in self._counts if group is not None}
        reference = with_groups(
            rule.reference, sorted(g for g in seen if plan is None or plan.places(g) is not None)
        )
        _check_size(looks, rule, reference, self._source)
        column: dict[str | None, int] = {group: i for i, group in enumerate(reference.groups, 1)}
        padded = np.zeros((len(looks), len(rule.labels) + 1, len(column) + 1), np.int64)
        for (step, label, group), count in self._counts.items():
            padded[step, label, column.get(group, 0)] += count
        tally = Tally(rule.labels, reference.groups, {"predicted": padded.cumsum(axis=0)})
        notes = []
        if self._unknown:
            notes.append(f"Names that the rule lacks are left out of {plural(self._unknown, 'decision')}.")
        if gone := max(self._last - self.items, 0):
            notes.append(f"The records of {plural(gone, 'decision')} have been erased, and are left out.")
        warnings = [TOKENS] if self._rows > self.items else []
        if self._outside:
            warnings.append(
                f"The stream marked {plural(self._outside, 'decision')} after which a limit did not hold."
            )
        times = self._times | {self._rows: iso_time(self._latest)}
        return Log(self._source, reference, looks, tally, times, notes, warnings)


def from_table(rule: Rule, source: TableSource, options: ReadOptions, time: str | None) -> Log:
    """The log in a table with a row for each decision, in the order of the column `time` if there is one."""
    from rba.auditing.sources import rule_reference
    from rba.inputs.reader import read_table
    from rba.inputs.rows import open_predictions

    options = replace(
        rule.grouping(replace(options, group=options.group or rule.group_columns)),
        id=options.id or rule.id_column,
        multi_label=rule.multi_label,
        each_group=rule.constraints.each_group,
        blind=rule.blind,
    )
    table = read_table(
        source, header=options.header, name="predictions", expect=options.expect, row_names=not options.id
    )
    column = None if time is None else table.require(time, "--time")
    order = np.arange(len(table)) if column is None else np.argsort(_instants(table, column), kind="stable")
    looks, notes = looks_for(len(table)), list[str]()
    step = np.searchsorted(looks, np.argsort(order), side="right")
    reference, batches = open_predictions(table, rule_reference(rule), options, notes)
    _check_size(looks, rule, reference, table.source)
    tally, first = Tally(), 0
    for batch in batches:
        decisions, label = batch.decisions, batch.decisions.pairs()[1]
        if batch.shares or (batch.weights is not None and (batch.weights != 1).any()):
            raise InputError(
                f"{table.source} has counts or weights, which have no order: give a row for each decision"
            )
        if len(strange := label[lookup(decisions.labels, rule.labels)[label] == NONE]):
            raise InputError(
                f"{table.source}: the label {quoted(decisions.labels[strange[0]])} is not among the rule's "
                f"({listing(rule.labels)}): give the decisions that this rule made"
            )
        tally += Tally.of(
            decisions, batch.truth, split=Split(step[first : first + len(decisions)], len(looks))
        )
        first += len(decisions)
    spelled = [
        rule.labels[i] if i >= 0 else name
        for name, i in zip(tally.labels, lookup(tally.labels, rule.labels), strict=True)
    ]
    tally = replace(tally, labels=tuple(spelled)).aligned(rule.labels, reference.groups)
    times = {}
    if column is not None:
        rows, text = np.union1d(looks[1:], looks[:-1] + 1).tolist(), table.text(column)
        times = {row: text[int(order[row - 1])].as_py() for row in rows}
    running = tally.mapped(lambda counts: counts.cumsum(axis=0))
    warnings = [TOKENS] if table.find("position") else []
    return Log(table.source, reference, looks, running, times, notes, warnings)


def _check_size(looks: Ints, rule: Rule, reference: Reference, source: str) -> None:
    if len(looks) * len(rule.labels) * len(reference.groups) > MOST_COUNTS:
        raise InputError(
            f"{source}: {looks[-1]:,} decisions on {len(rule.labels):,} labels and {len(reference.groups):,} "
            "groups are too many to monitor at once: give a shorter log"
        )


def _instants(table: Table, column: str) -> Array:
    """Numbers that sort as the times do."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from rba.files import cells

    text = pc.utf8_trim_whitespace(table.text(column))
    text = pc.replace_substring_regex(text, r"(?i)\s*(UTC|GMT)$", "Z")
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
