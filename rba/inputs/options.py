"""What the user may say about their files."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from rba.core.errors import InputError
from rba.core.migrations import Migrated
from rba.core.names import column_key, listing, quoted, spell
from rba.inputs.kinds import Scale

SCORE_KINDS = ("auto", "probability", "logit", "points", "decision")

Edges = Mapping[str, tuple[float, ...]]
"""Where to cut each numeric column into bands. The key "" stands for the only group column."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Migrated):
    """Column names that differ from the usual ones, and how to read scores.

    All but the last six are the arguments of `rba.load`, which describes them.

    Attributes:
        prediction: The column of predicted labels, if it is not `label`.
        tokens: A list of labels in the reference holds a sequence's tags, which count one by one.
        new_groups: An item's group may be one that the reference lacks.
        partial_groups: An intersection with some empty cells is kept, as a group such as `Female &`.
        row_names: An unnamed index may stand in for the ids of scores.
        scale: How to read the scores, where a rule or an earlier split has settled that.
    """

    label: str | None = None
    group: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    edges: Edges = field(default_factory=dict)
    id: str | None = None
    true_label: str | None = None
    true_group: tuple[str, ...] = ()
    count: str | None = None
    weight: str | None = None
    header: tuple[str, ...] | None = None
    multi_label: bool = False
    case_sensitive: bool = False
    score_column: str | None = None
    score_prefix: str | None = None
    labels: tuple[str, ...] | None = None
    positive: str | None = None
    score_kind: str = "auto"
    decision_threshold: float | Path | Mapping[str, float] | None = None
    lower_is_better: bool = False
    trust_scores: bool = False
    blind: bool = False
    each_group: bool = False
    missing: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    prediction: str | None = None
    tokens: bool = False
    new_groups: bool = False
    partial_groups: bool = False
    row_names: bool = True
    scale: Scale | None = None

    def __post_init__(self) -> None:
        lists = ("group", "within", "true_group", "missing", "ignore")
        plain: dict[str, Any] = {name: _texts(getattr(self, name)) for name in lists}
        for name in ("group", "within", "true_group"):
            if len(set(plain[name])) < len(plain[name]):
                raise InputError(f"--{name.replace('_', '-')} names a column twice: name each once")
        if both := set(plain["within"]) & set(plain["group"] or ["group"]):
            raise InputError(
                f"the column {quoted(min(both))} is both the group and the stratum, so a stratum would have "
                "one group: name another column with --within"
            )
        if self.score_kind not in SCORE_KINDS:
            raise InputError(f"the score kind is one of {', '.join(SCORE_KINDS)}, not {self.score_kind!r}")
        header: Any = self.header
        header = header.split(",") if isinstance(header, str) and "," in header else header
        plain["header"] = None if header is None else tuple(str(name).strip() for name in _several(header))
        plain["positive"] = None if self.positive is None else spell(self.positive)
        plain["edges"] = read_edges(self.edges)
        plain["decision_threshold"] = _threshold(self.decision_threshold)
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def binary(self) -> bool:
        """Whether the scores are one column, for the positive label."""
        return self.score_column is not None or self.positive is not None

    @property
    def expect(self) -> tuple[str, ...]:
        """Names by which to tell a header row from a title."""
        return (*self.group, "group", self.id or "id")

    @property
    def hints(self) -> dict[str, Any]:
        """What `read_table` needs to know of these options, for a table of items."""
        return {"header": self.header, "expect": self.expect, "row_names": self.row_names and not self.id}

    def ordered_as(self, columns: Collection[str]) -> ReadOptions:
        """With the group and stratum columns in the order of these, by which intersections are named."""
        known, count = list(columns), len(self.group)
        strata = known[len(known) - len(self.within) :]
        return replace(self, group=in_order(self.group, known[:count]), within=in_order(self.within, strata))


def in_order(columns: Sequence[Any], known: Sequence[str]) -> tuple[Any, ...]:
    """The columns, each in the place of the known one of its name. Renamed ones fill the other places."""
    by_key, keys = {column_key(column): column for column in columns}, list(map(column_key, known))
    if not len(columns) == len(by_key) == len(set(keys)):
        return tuple(columns)
    renamed = (column for key, column in by_key.items() if key not in keys)
    return tuple(by_key[key] if key in by_key else next(renamed) for key in keys)


def read_edges(given: Any) -> Edges:
    """Edges by column, from numbers, from a mapping of those, or from texts such as `age=25,45`."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif all(isinstance(each, str) for each in _several(given)):
        pairs = [text.rpartition("=")[::2] for text in _several(given)]
    else:
        pairs = [("", given)]
    edges = {column_key(spell(column)): _rising(values) for column, values in pairs}
    if len(edges) < len(pairs):
        raise InputError("--edges is given twice for one column: list all its edges once, as in age=25,45")
    return edges


def bands_of(edges: Edges, group: Sequence[str], within: Sequence[str]) -> tuple[tuple[float, ...], ...]:
    """The edges of each group column and then of each stratum column, empty where it has none."""
    columns = [column_key(column) for column in (*(group or ["group"]), *within)]
    if "" in edges and (len(group) > 1 or columns[0] in edges):
        raise InputError("--edges does not say which group column to cut: name it, as in --edges age=25,45")
    if other := set(edges) - {"", *columns}:
        raise InputError(
            f"--edges names {quoted(min(other))}, which is no group column ({listing(columns)}): correct it, "
            "or name that column with --group"
        )
    named = {column or columns[0]: values for column, values in edges.items()}
    return tuple(named.get(column, ()) for column in columns)


def _rising(given: Any) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        edges = tuple(map(float, given.split(",") if isinstance(given, str) else _several(given)))
        if edges and all(map(math.isfinite, edges)) and all(low < high for low, high in pairwise(edges)):
            return edges
    raise InputError(f"--edges takes rising numbers, such as 25,45 or age=25,45, and not {quoted(given)}")


def _threshold(given: Any) -> Any:
    """Text is a number, or else the name of a file."""
    if not isinstance(given, str | os.PathLike):
        return given
    with suppress(ValueError):
        return float(str(given))
    if not Path(given).exists():
        raise InputError(
            f"--decision-threshold {str(given)!r} is neither a number nor a file: give one such as 0.3"
        )
    return Path(given)


def _several(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(spell, _several(given))))
