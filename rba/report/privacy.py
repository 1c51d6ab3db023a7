"""Keep one person's decision off a page that is passed around.

The figures of a small group are taken out of the summary before a report is built from it, so no headline,
table, plot or tooltip can show them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rba.core.json_values import Json
from rba.core.names import split_intersection
from rba.core.words import listed, plural
from rba.report.document import Line

FEWEST_SHOWN = 5
HIDDEN_SENTENCE = "A statement about a hidden group is left out here."

_SENTENCES = ("message", "headline", "meaning", "verdict", "warnings", "reason", "proved")
_ABOUT_THE_CHECK = ("limit", "checked", "violations", "conclusive", "alarms")
_FROM_SHARES = ("amplification", "deviation", "directional", "skew", "intervals", "comparisons")


def hide_small(summary: Json) -> Json:
    """A copy of any summary without the figures of its `hidden_groups`.

    An entry about such a group keeps its names, has None for each figure, and gains `hidden: True`. So does
    a gap or a ratio that one of them makes. A sentence that names one, or quotes such a gap, is replaced.
    """
    hidden = set(hidden_groups(summary))
    if not hidden:
        return summary
    is_about = _about(hidden)
    entries = [each for each in _objects(summary) if is_about(each)]
    quoted = {each[key] for each in entries for key in ("summary", "stratum") if each.get(key)}
    names = "|".join(map(re.escape, sorted(hidden | quoted)))
    telling = re.compile(rf"(?<!\w)(?<!\d[.,])(?:{names})(?![\w%]|[.,]\d)")

    def scrubbed(value: Any, key: str) -> Any:
        if isinstance(value, str):
            return HIDDEN_SENTENCE if key in _SENTENCES and telling.search(value) else value
        if isinstance(value, list | tuple):
            return [scrubbed(each, key) for each in value]
        if not isinstance(value, Mapping):
            return value
        if key == "offsets":
            return {label: scrubbed(offsets, "groups") for label, offsets in value.items()}
        if key in ("groups", "cutoffs", "joint", "magnitude"):
            return {name: _blank(each) if name in hidden else each for name, each in value.items()}
        if key == "requirements":
            # A label's own gaps do not say which groups make them.
            return {name: _marked(each) for name, each in value.items()}
        entry = {name: scrubbed(each, name) for name, each in value.items()}
        if key == "labels":
            return _label(entry, hidden)
        if "constrained" in entry and entry["constrained"] <= 2:
            # A mean over so few labels gives their shares away.
            entry |= {name: _blank(entry[name]) for name in _FROM_SHARES if name in entry}
        return _marked(entry) if is_about(value) else entry

    return dict(scrubbed(summary, ""))


def hidden_groups(summary: Json) -> list[str]:
    """The groups of under five people, and those that would let their figures be worked out from totals."""
    tables = (each for each in _objects(summary) if _sizes(each))
    return sorted({name for each in tables for name in _to_hide(each)})


def hiding_notice(hidden: Sequence[str]) -> Line:
    return Line(
        f"This page hides the figures of {plural(len(hidden), 'group')} ({listed(hidden, 4, '; ')}), as "
        f"they would show the decisions of under {FEWEST_SHOWN} people, alone or taken from a total. They "
        "still count in the result. --show-small shows them, and the JSON has them all.",
        "quiet",
    )


def _objects(value: Any) -> Iterator[Mapping[str, Any]]:
    """The objects of a summary that are not keyed by the user's names."""
    if isinstance(value, Mapping):
        yield value
        for key, each in value.items():
            if key == "attributes" and isinstance(each, Mapping):
                yield from _objects(list(each.values()))
            elif key not in ("labels", "joint", "magnitude", "offsets", "cutoffs", "constraints"):
                yield from _objects(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _objects(each)


def _sizes(table: Mapping[str, Any]) -> dict[str, float]:
    """The people in each group that has any. `rows` counts them where `items` are weighted."""
    entries = table.get("groups") or table.get("values")
    sizes = {
        entry.get("group", entry.get("value")): entry.get("rows", entry.get("items"))
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, Mapping)
    }
    return {name: size for name, size in sizes.items() if size}


def _to_hide(table: Mapping[str, Any]) -> set[str]:
    """Cells add up to the whole, and those of an intersection also to each value of each column."""
    cells = _sizes(table)
    if min(cells.values()) >= FEWEST_SHOWN:
        return set()
    # A part is a cell, or a column's place and value. The whole is always shown.
    members: dict[Any, list[str]] = defaultdict(list)
    for cell in cells if table.get("attributes") else ():
        for part in enumerate(split_intersection(cell)):
            members[part].append(cell)
    sizes: dict[Any, float] = cells | {
        part: sum(map(cells.__getitem__, each)) for part, each in members.items()
    }
    columns = [[part for part in members if part[0] == place] for place in {part[0] for part in members}]
    sums: list[tuple[Any, list[Any]]] = [(None, each) for each in (list(cells), *columns)]
    sums += members.items()

    hidden = {part for part, size in sizes.items() if size < FEWEST_SHOWN}
    while True:
        count = len(hidden)
        for whole, parts in sums:
            unknown = [part for part in (*parts, whole) if part in hidden]
            few = whole not in hidden and 0 < sum(map(sizes.__getitem__, unknown)) < FEWEST_SHOWN
            if len(unknown) == 1 or few:
                hidden |= _smallest([part for part in parts if part not in hidden], sizes) or {whole} - {None}
        if len(hidden) == count and members:
            for cell in _solvable(sums, hidden):
                beside = (part for _, parts in sums if cell in parts for part in parts if part not in hidden)
                hidden |= _smallest(list(beside), sizes)
        if len(hidden) == count:
            return {part if isinstance(part, str) else part[1] for part in hidden} - {""}


def _smallest(parts: Sequence[Any], sizes: Mapping[Any, float]) -> set[Any]:
    return {min(parts, key=sizes.__getitem__)} if parts else set()


def _solvable(sums: Sequence[tuple[Any, Sequence[Any]]], hidden: set[Any]) -> list[Any]:
    """The hidden parts that several sums together determine, though no one sum does."""
    unknowns = {part: place for place, part in enumerate(sorted(hidden, key=str))}
    equations = np.zeros((len(sums), len(unknowns)))
    for row, (whole, parts) in zip(equations, sums, strict=True):
        row[[unknowns[part] for part in parts if part in hidden]] = 1
        row[[unknowns[whole]] if whole in hidden else []] = -1
    leverage = np.einsum("ij,ji->i", np.linalg.pinv(equations), equations)
    return [part for part, place in unknowns.items() if leverage[place] > 1 - 1e-6]


def _about(hidden: set[str]) -> Callable[[Mapping[str, Any]], bool]:
    """A test of whether an entry rests on a hidden group. In a stratum, that is a cell which ends with it."""
    cells = defaultdict(list)
    for parts in map(split_intersection, hidden):
        cells[parts[-1]].append(set(parts))

    def is_about(entry: Mapping[str, Any]) -> bool:
        groups, stratum = entry.get("groups"), entry.get("stratum")
        named = [
            entry.get("group"),
            entry.get("value"),
            *(groups if isinstance(groups, list | tuple) else ()),
        ]
        names = [name for name in named if isinstance(name, str)]
        if not isinstance(stratum, str):
            return not hidden.isdisjoint(names)
        there = [*cells.get(stratum, ()), *cells.get(split_intersection(stratum)[-1], ())]
        return any(
            name in cell or cell.issuperset(split_intersection(name)) for name in names for cell in there
        )

    return is_about


def _label(label: Json, hidden: set[str]) -> Json:
    """How far a label is off is the share of its furthest group."""
    telling = hidden & {label.get("group"), label.get("worst_group")}
    return label | ({"deviation": None, "amplification": None} if telling else {})


def _marked(entry: Mapping[str, Any]) -> Json:
    kept = {key: entry[key] for key in _ABOUT_THE_CHECK if key in entry}
    said = {key: HIDDEN_SENTENCE for key in ("summary", "message") if key in entry}
    return {**_blank(entry), **kept, "hidden": True} | said


def _blank(value: Any) -> Any:
    """With None for each number, and for each list of numbers."""
    if isinstance(value, Mapping):
        return {key: _blank(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        blanked = [_blank(each) for each in value]
        return None if value and all(each is None for each in blanked) else blanked
    return None if isinstance(value, int | float) and not isinstance(value, bool) else value
