"""What every requirement provides, once it is laid out for a corpus."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from rba.constraints.rows import Rows
from rba.constraints.scope import Grouping
from rba.core.arrays import Array, Bools, Floats

ROUNDING = 1e-12
"""Totals that are not whole numbers depend on the order of their sum. This near, they are on the edge."""


@dataclass(frozen=True)
class Evidence:
    """Where one label's figure comes from.

    Attributes:
        message: It in a sentence.
        groups: The groups that make the figure. Of two, the one with the lower rate comes first.
        rates: Their rates, where rates are compared, and `among` whom those are taken.
        small_groups: The verdict rests on the exact interval of a group under `min_group`.
    """

    message: str
    groups: Sequence[str] = ()
    rates: list[float] | None = None
    among: str | None = None
    small_groups: bool = False


class Requirement(ABC):
    """One limit on each label's totals, for one grouping of the items.

    The solver, the audit and the report need nothing else of it. See `families.py` for how to add one.

    Attributes:
        name: Its family, and `limit` as the user gave it.
        eligible: The labels that can break it.
        waits: It holds only for labels that are predicted often enough to be checked.
        way_out: What to relax when it cannot be met.
        unchecked_groups: Those whose own figures are not held to the limit.
    """

    name: str
    limit: Any
    grouping: Grouping
    eligible: Bools
    way_out: str
    attribute: str | None = None
    stratum: str | None = None
    waits = True
    unchecked_groups: Sequence[str] = ()

    @property
    def kind(self) -> str:
        """What its rows are called."""
        return self.name

    @property
    def decisive(self) -> Bools:
        """The eligible labels with so much evidence that not breaking the limit is meeting it."""
        return self.eligible

    def doubtful(self, totals: Array) -> Bools:
        """The decisive labels that these totals cannot be said to meet, even if they do not break it."""
        return np.zeros(len(totals), dtype=bool)

    @abstractmethod
    def rows(self) -> Rows:
        """Linear rows for the eligible labels, which hold exactly when they are not `broken`."""

    @abstractmethod
    def values(self, totals: Array) -> tuple[Floats, Floats]:
        """Each label's figure, in the unit of the limit, and how far past the limit it is: less is better."""

    @abstractmethod
    def exactly_broken(self, totals: Array, label: int) -> bool:
        """The verdict on a label whose totals are whole and lie on the edge, in exact arithmetic."""

    @abstractmethod
    def evidence(self, totals: Array, label: int) -> Evidence:
        """Where a label's figure comes from."""

    @abstractmethod
    def loosened(self, totals: Array, labels: Bools) -> Self:
        """The same, with the limits of these labels eased just enough for these totals to meet them."""

    @abstractmethod
    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        """How a label is broken, and what to relax."""

    @abstractmethod
    def lacks(self, labels: Bools) -> str:
        """Why it settles none of these labels, and what to do about it."""

    def broken(self, totals: Array, among: Bools) -> Bools:
        """Which of these labels break it. A figure equal to the limit passes."""
        among = among & self.eligible
        if not among.any():
            return among
        past = self.values(totals)[1]
        result = among & (past > ROUNDING)
        # Floats settle all but the labels on an edge.
        for label in np.flatnonzero(among & (np.abs(past) <= ROUNDING)).tolist():
            if is_whole(totals[label]):
                result[label] = self.exactly_broken(totals, label)
        return result

    @property
    def where(self) -> str:
        """Its stratum, as the end of a phrase."""
        return "" if self.stratum is None else f" in {self.stratum}"


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def fractions(values: Array) -> list[Fraction]:
    return [Fraction(value) for value in values.tolist()]


def told_apart(value: float, *limits: float, percent: bool = True) -> list[str]:
    """A value and its limits, with as many digits as it takes to tell it from them."""
    for digits in range(1 if percent else 3, 13):
        texts = [format(each, f".{digits}{'%' if percent else 'f'}") for each in (value, *limits)]
        if texts[0] not in texts[1:]:
            break
    return texts


def amount(count: float) -> str:
    """A number of items, which weights may make a fraction."""
    return f"{count:,.0f}" if float(count).is_integer() else f"{count:,.2f}"
