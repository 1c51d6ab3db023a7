"""What a state stores: a record for each decision, and the totals of each period."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import spell
from rba.structures import validation

Row: TypeAlias = tuple[str | None, tuple[str, ...]]
"""A group, or None, and the labels that go with it."""

Rows: TypeAlias = tuple[Row, ...]
"""An item's output by name: one row, or one for each token."""

Cell: TypeAlias = tuple[str, str | None]
"""A label and a group."""

Learned: TypeAlias = dict[str, dict[int, list[float]]]
"""The prices that a stream has learned, by limit and label, with one for each group."""

LONGEST_ID = 500

KEPT_INPUTS = 32
"""The scores of an item that are stored. More are averaged into this many."""

ROUNDING = 6e-5
"""Scores this near are the same: they were written with four decimals, or passed through 32-bit floats."""


class Answer(NamedTuple):
    """An output with its score. `choice` is a candidate's position among those of its item."""

    rows: Rows
    score: float
    choice: int | None = None


class Chosen(NamedTuple):
    """`forced`: the shield changed it. `cutoff`: for a yes or no, the probability that a yes needed."""

    answer: Answer
    forced: bool
    cutoff: float | None = None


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

    @property
    def answered(self) -> Rows:
        """The stream's own answer, which a reviewer may have overridden since."""
        return self.output if self.review is None else self.review.output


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


def folded(values: Floats) -> Floats:
    """`[items, scores]` as they are stored."""
    if values.shape[1] > KEPT_INPUTS:
        values = np.pad(values, ((0, 0), (0, -values.shape[1] % KEPT_INPUTS)))
        values = values.reshape(len(values), -1, KEPT_INPUTS).mean(axis=1)
    return np.clip(values, -1e38, 1e38).astype("<f4")


def is_rounding_of(stored: Floats, given: Floats) -> bool:
    if stored.shape != given.shape:
        return False
    return bool((np.abs(stored - given) <= ROUNDING + 1e-5 * np.abs(given)).all())


def stored_ids(given: list[Any]) -> list[str | None]:
    ids = [spell(each if isinstance(each, str | bytes) else validation.name_of(each)) for each in given]
    for item, id in enumerate(ids):
        if not id:
            raise InputError(f"item {item} has no id: give each item one, or leave out the ids altogether")
        if len(id) > LONGEST_ID or "\0" in id:
            raise InputError(
                f"the id of item {item} is over {LONGEST_ID} characters long, or has a null byte: use a "
                "hash of it"
            )
    return list(ids)
