"""What a state stores: a record for each decision, and the totals of each period."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec

Row: TypeAlias = tuple[str | None, tuple[str, ...]]
"""A group, or None, and the labels that go with it."""

Rows: TypeAlias = tuple[Row, ...]
"""An item's output by name: one row, or one for each token."""

Cell: TypeAlias = tuple[str, str | None]
"""A label and a group."""

Learned: TypeAlias = dict[str, dict[int, list[float]]]
"""The prices that a stream has learned, by limit and label, with one for each group."""


class Answer(NamedTuple):
    """An output with its score. `choice` is a candidate's position among those of its item."""

    rows: Rows
    score: float
    choice: int | None = None


class Record(NamedTuple):
    """One decision: a row of the table `decisions`, which docs/deploying.md describes."""

    number: int
    id: str | None
    time: float
    period: str
    output: Rows
    score: float
    choice: int | None
    own: Rows
    outside: bool
    unknown: bool
    forced: bool
    rule: int
    inputs: bytes | None
    cutoff: float | None
    review: Review | None = None


class Review(msgspec.Struct, frozen=True):
    """Who overrode a decision, when and why, and what the stream had answered."""

    reviewer: str
    reason: str | None
    time: float
    output: Rows


@dataclass
class PeriodTotals:
    """A period's counts by name.

    `given` counts the stream's decisions, `own` the model's, and `rows` the items or tokens of each group.
    `changed`, `outside`, `unknown` and `forced` count items.
    """

    items: int = 0
    changed: int = 0
    outside: int = 0
    unknown: int = 0
    forced: int = 0
    rows: Counter[str | None] = field(default_factory=Counter)
    given: Counter[Cell] = field(default_factory=Counter)
    own: Counter[Cell] = field(default_factory=Counter)

    def add(self, rows: Rows, own: Rows, times: int = 1) -> None:
        self.items += times
        self.changed += times * (rows != own)
        for group, labels in rows:
            self.rows[group] += times
            for label in labels:
                self.given[label, group] += times
        for group, labels in own:
            for label in labels:
                self.own[label, group] += times

    def add_marks(self, record: Record, times: int = 1) -> None:
        self.outside += times * record.outside
        self.unknown += times * record.unknown
        self.forced += times * record.forced


class Snapshot(NamedTuple):
    """A period's totals and learned prices, as they stood after the decision numbered `counted`."""

    period: str
    counted: int
    totals: PeriodTotals
    learned: Learned

    def to_json(self) -> str:
        totals = {
            k: list((+v).items()) if isinstance(v, Counter) else v for k, v in vars(self.totals).items()
        }
        return msgspec.json.encode(totals | {"learned": self.learned}).decode()

    @staticmethod
    def from_json(period: str, counted: int, text: str) -> Snapshot:
        stored = msgspec.structs.asdict(msgspec.json.decode(text, type=_Stored))
        learned = stored.pop("learned")
        stored |= {name: Counter(dict(stored[name])) for name in ("rows", "given", "own")}
        return Snapshot(period, counted, PeriodTotals(**stored), learned)


class _Stored(msgspec.Struct):
    """The keys with defaults came with version 2."""

    items: int
    changed: int
    outside: int
    unknown: int
    rows: list[tuple[str | None, int]]
    given: list[tuple[Cell, int]]
    own: list[tuple[Cell, int]]
    forced: int = 0
    learned: Learned = {}
