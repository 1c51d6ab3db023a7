"""Cautions: what a result must not be read without. Every code, and its rank, is listed here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

ORDER = (
    "mix_at_fault",
    "holdout_miss",
    "regrouped",
    "unchecked",
    "absent_groups",
    "unchecked_strata",
    "basis",
    "rule_no_better",
    "rule_uncertain",
    "shut_out",
    "pooling_hides_gap",
    "pooling_makes_gap",
    "total_moved",
    "selection_gap",
    "error_gap",
    "rarely_predicted",
    "coverage",
    "attribute",
    "group_mix",
    "top_outputs",
    "holdout_unchecked",
    "guessed_groups",
    "rule_changes_more",
    "uses_group",
    "rule_misses",
    "small_groups",
    "timed_out",
    "noise",
    "unprotected",
    "infinite",
    "small_counts",
    "different_labels",
    "same_decisions",
    "different_groups",
)
"""The codes, the most important first. Any other code is a doubt about the input, and comes before these."""


class Caution(TypedDict):
    """One warning about a result.

    Attributes:
        code: A stable name for its kind, such as `"selection_gap"`.
        message: What was seen, and then the option that cures it, if one does.
    """

    code: str
    message: str


class Doubt(str):
    """A reader's note that is grave enough to be listed among a result's cautions, under `code`."""

    code: str

    def __new__(cls, message: str, code: str = "") -> Doubt:
        doubt = super().__new__(cls, message)
        doubt.code = code
        return doubt


def raised(checks: Iterable[Callable[..., str | None]], *evidence: Any) -> list[Caution]:
    """Run the checks on the evidence. A check returns a message or None, and its name is the code."""
    messages = ((check.__name__, check(*evidence)) for check in checks)
    return [Caution(code=code, message=message) for code, message in messages if message]


def ranked(cautions: Iterable[Caution]) -> list[Caution]:
    return sorted(cautions, key=lambda each: ORDER.index(each["code"]) if each["code"] in ORDER else -1)


def plain_notes(notes: Iterable[str]) -> list[str]:
    return [note for note in dict.fromkeys(notes) if not isinstance(note, Doubt)]


def as_warnings(notes: Iterable[str]) -> list[Caution]:
    doubts = [note for note in dict.fromkeys(notes) if isinstance(note, Doubt)]
    return [Caution(code=doubt.code, message=str(doubt)) for doubt in doubts]
