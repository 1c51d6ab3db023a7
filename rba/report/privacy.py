"""Keep one person's decision off a page that is passed around.

The figures of a small group are taken out of the summary before a report is built from it, so no headline,
table, plot or tooltip can show them.
"""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, TypeAlias, cast

import numpy as np

from rba.constraints.families import TOTAL
from rba.core.json_values import Json
from rba.core.names import intersect, split_intersection
from rba.core.words import listed, plural
from rba.metrics.intervals import ratio_to_highest_intervals

FEWEST_SHOWN = 5
HIDDEN_SENTENCE = "A statement about hidden figures is left out here."

Values: TypeAlias = tuple[str, ...]
"""A group, by its value in each of its columns. A stratum's values come last."""

Part: TypeAlias = frozenset[tuple[int, str]]
"""Some of the items, by the places of some columns and their values there. The empty part is all items."""

_SENTENCES = ("message", "meaning", "verdict", "warnings", "reason", "proved")
_BY_GROUP = ("groups", "cutoffs", "joint", "magnitude")
_OF_THE_CHECK = ("limit", "checked", "violations", "conclusive", "alarms", "unknown", "strata")
_FROM_SHARES = ("amplification", "deviation", "directional", "skew", "intervals", "comparisons")
_RATIOS = (
    ("selection_rate", "impact_ratio", "interval", "compared_with"),
    ("scoring_rate", "scoring_ratio", "scoring_interval", "scoring_compared_with"),
)


def hide_small(summary: Json) -> Json:
    """A copy of any summary without the figures that would give away the decisions of under five people.

    An entry about one of the `hidden_groups` keeps its name, has None for each figure, and gains `hidden:
    True`. So does a gap or a ratio that one of them makes. A sentence that names one, or quotes such a gap,
    is replaced. The copy's `hiding` says what is gone.
    """
    hidden, shown = _hidden(summary), copy.deepcopy(summary)
    thin, strays = _hide_thin_error_rates(shown), _hide_totals(shown)
    if hidden:
        shown = _Redaction(summary, hidden).of(shown)
    return {**shown, "hiding": {"groups": _names(hidden), "error_rates": thin, "totals": strays}}


def hidden_groups(summary: Json) -> list[str]:
    """The groups of under five people, and those that would let their figures be worked out from totals."""
    return _names(_hidden(summary))


def _names(hidden: set[Values]) -> list[str]:
    return sorted(" & ".join(values) for values in hidden)


def hiding_notice(summary: Json) -> str:
    """What `hide_small` took out of this summary, if anything."""
    hiding, parts = summary.get("hiding", {}), []
    if groups := hiding.get("groups"):
        parts.append(f"the figures of {plural(len(groups), 'group')} ({listed(groups, 4, '; ')})")
    if hiding.get("error_rates"):
        parts.append("some error rates")
    if hiding.get("totals"):
        parts.append("the number of items that get each label")
    text = (
        f"This page hides {' and '.join(parts)}, which would show the decisions of under {FEWEST_SHOWN} "
        "people, alone or by subtraction from a total. Cautions about them are left out too. They still "
        "count in the result: --show-small shows them, and the JSON has them all."
    )
    return text if parts else ""


def _audits(summary: Json) -> list[Any]:
    """The audits of labels that a summary is or holds."""
    return [each for each in _objects(summary) if "focus" in each and each.get("labels")]


def _hide_thin_error_rates(summary: Json) -> bool:
    """In place. If one person of a large group truly has a label, its miss rate is that person's decision."""
    names: set[str] = set()
    for audit in _audits(summary):
        groups = {group["group"]: group for group in audit["groups"]}
        thin = {
            (label["label"], name)
            for label in audit["labels"]
            for name, cell in label["groups"].items()
            if _is_thin(cell, groups[name])
        }
        for label in audit["labels"]:
            for name in (name for name in label["groups"] if (label["label"], name) in thin):
                # With the selection rate, either error rate gives the other.
                label["groups"][name] |= dict.fromkeys(("false_positive_rate", "false_negative_rate"))
                if len(audit["labels"]) == 2:
                    groups[name]["error_rate"] = None
        for finding in (*audit["requirements"], *audit["gaps"]):
            on_errors = finding.get("among") in ("true", "false")
            if on_errors and any((finding["label"], name) in thin for name in finding["groups"]):
                finding |= _marked(finding)
        names |= {name for _, name in thin}
    for each in _objects(summary) if names else ():
        telling = any(name in (each.get("message") or "") for name in names)
        if telling and each.get("code") == "error_gap":
            cast("Json", each)["message"] = HIDDEN_SENTENCE
    return bool(names)


def _is_thin(cell: Json, group: Json) -> bool:
    """Whether a few of the group's people, but some, truly have the cell's label or truly lack it."""
    if not cell.get("true_count") or not group["items"]:
        return False
    people = group.get("rows") or group["items"]
    having = cell["true_count"] * people / group["items"]
    return bool(having < FEWEST_SHOWN or 0.5 <= people - having < FEWEST_SHOWN)


def _hide_totals(summary: Json) -> bool:
    """In place. A total, less every group's count, is the decisions of those with no group."""
    counts = (audit[key] or 0 for audit in _audits(summary) for key in ("ungrouped", "items"))
    if not any(0 < count < FEWEST_SHOWN for count in counts):
        return False
    for audit in _audits(summary):
        for label in audit["labels"]:
            label["total"] = None
    for each in list(_objects(summary)):
        entry = cast("Json", each)
        if entry.get("name") == TOTAL.name and "met" in entry:
            entry |= _marked(entry)
        elif "gained" in entry and entry["group"] is None:
            entry["hidden"] = True
        elif entry.get("code") == "total_moved":
            entry["message"] = HIDDEN_SENTENCE
    return True


def _hidden(summary: Json) -> set[Values]:
    """One group may be small in the held-out items alone. It is then hidden throughout."""
    return {values for each in _objects(summary) for values in _to_hide(_parts(each))}


def _objects(value: Any) -> Iterator[Mapping[str, Any]]:
    """The objects of a summary, but for those that are keyed by the user's names."""
    if isinstance(value, Mapping):
        yield value
        for key, each in value.items():
            if key == "attributes":
                yield from _objects(list(each.values()))
            elif key not in (*_BY_GROUP, "cells", "labels", "offsets", "constraints"):
                yield from _objects(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _objects(each)


def _parts(table: Mapping[str, Any]) -> dict[Part, float]:
    """The people in each part that a report may show: each column, their intersection, and so by stratum."""
    entries = table.get("cells") or table.get("groups") or table.get("values")
    strata = len(table["constraints"]["within"]) if table.get("cells") else 0
    rows = [row for row in table.get("selection") or () if row["stratum"] is None]
    columns = list(dict.fromkeys(row["attribute"] for row in rows))[:-1]
    crossed = bool(strata or columns or table.get("attributes"))
    sizes: dict[Part, float] = defaultdict(float)
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, Mapping) and (people := entry.get("rows", entry.get("items"))):
            name = entry.get("group", entry.get("value"))
            values = list(enumerate(split_intersection(name) if crossed else [name]))
            own, stratum = values[: len(values) - strata], values[len(values) - strata :]
            choices = [[], own, *([value] for value in own)]
            for part in {frozenset(choice + rest) for choice in choices for rest in ([], stratum)}:
                sizes[part] += people
    # Whoever lacks one group column is in no intersection, and still counts in the other columns.
    for row in rows:
        if row["attribute"] in columns:
            sizes[frozenset([(columns.index(row["attribute"]), row["group"])])] = row["rows"]
    return sizes


def _to_hide(sizes: Mapping[Part, float]) -> set[Values]:
    """The small parts, and beside them the smallest others, until no sum gives a hidden one away."""
    hidden = {part for part, people in sizes.items() if people < FEWEST_SHOWN}
    if not hidden or len(hidden) == len(sizes):
        return {_values(part) for part in hidden if part}
    sums, rows_of = _sums(sizes), defaultdict(list)
    for _, parts in sums:
        for part in parts:
            rows_of[part].append(parts)

    def hide_one_of(parts: Sequence[Part], otherwise: Part) -> None:
        shown = [part for part in parts if part not in hidden]
        hidden.add(min(shown, key=lambda part: (sizes[part], sorted(part))) if shown else otherwise)

    count = 0
    while count < len(hidden):
        count = len(hidden)
        for whole, parts in sums:
            unknown = [part for part in (*parts, whole) if part in hidden]
            few = whole not in hidden and 0 < sum(sizes[part] for part in unknown) < FEWEST_SHOWN
            if len(unknown) == 1 or few:
                hide_one_of(parts, whole or unknown[0])
        if len(hidden) == count:
            # One more hidden part often protects several, so they are taken a few at a time.
            for solved in _solvable(sums, hidden)[::10]:
                hide_one_of([part for parts in rows_of[solved] for part in parts], solved)
    return {_values(part) for part in hidden if part}


def _values(part: Part) -> Values:
    return tuple(value for _, value in sorted(part))


def _sums(sizes: Mapping[Part, float]) -> list[tuple[Part, list[Part]]]:
    """Each part, with the parts of a finer table that add up to it."""
    tables = defaultdict(list)
    for part in sorted(sizes, key=sorted):
        tables[frozenset(place for place, _ in part)].append(part)
    sums = defaultdict(list)
    for coarse, fine in permutations(tables, 2):
        for part in tables[fine] if coarse < fine else ():
            sums[frozenset(each for each in part if each[0] in coarse), fine].append(part)
    return [(whole, parts) for (whole, _), parts in sums.items()]


def _solvable(sums: Sequence[tuple[Part, Sequence[Part]]], hidden: set[Part]) -> list[Part]:
    """The hidden parts that several sums together determine, though no one sum does."""
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import lsqr

    unknowns = {part: place for place, part in enumerate(sorted(hidden, key=sorted))}
    terms = [
        (row, unknowns[part], -1.0 if part is whole else 1.0)
        for row, (whole, parts) in enumerate(sums)
        for part in (*parts, whole)
        if part in hidden
    ]
    rows, places, signs = zip(*terms, strict=True)
    equations = coo_array((signs, (rows, places)), shape=(len(sums), len(unknowns))).tocsr()
    # Make up figures, and solve for them from their sums: only those that are determined come back.
    figures = np.random.default_rng(0).normal(size=len(unknowns))
    solved = lsqr(equations, equations @ figures, atol=1e-12, btol=1e-12, iter_lim=10 * len(unknowns))[0]
    return [part for part, place in unknowns.items() if abs(solved[place] - figures[place]) < 1e-6]


class _Redaction:
    """Copies a summary without what it says of the `hidden` groups."""

    def __init__(self, summary: Json, hidden: set[Values]) -> None:
        self.hidden = hidden
        entries = [each for each in _objects(summary) if self._is_about(each)]
        telling = {each[key] for each in entries for key in ("summary", "stratum") if each.get(key)}
        telling |= {name for values in hidden for name in (intersect(values), " & ".join(values)) if name}
        names = "|".join(map(re.escape, sorted(telling)))
        self.telling = re.compile(rf"(?<!\w)(?<!\d[.,])(?:{names})(?![\w%]|[.,]\d)|interval (of )?\d")

    def of(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str) and key in ("headline", "outlook"):
            return " ".join(dict.fromkeys(self.of(each, "message") for each in re.split(r"(?<=\.) ", value)))
        if isinstance(value, str):
            return HIDDEN_SENTENCE if key in _SENTENCES and self.telling.search(value) else value
        if isinstance(value, list | tuple):
            copies = [self.of(each, key) for each in value]
            return _among_the_shown(copies) if key == "selection" else copies
        if not isinstance(value, Mapping) or key == "constraints":
            return value
        if key in ("offsets", "attributes"):
            return {name: self.of(each, "groups" * (key == "offsets")) for name, each in value.items()}
        if key in _BY_GROUP and not isinstance(value.get("group"), str):
            return {name: _blank(each) if self._hides(name) else each for name, each in value.items()}
        if key == "requirements" and "name" not in value:
            # A label's own gaps do not say which groups make them.
            return {name: _marked(each) for name, each in value.items()}
        entry = {name: self.of(each, name) for name, each in value.items()}
        if key == "labels":
            # How far a label is off is the share of its furthest group.
            named = [name for name in ("group", "worst_group") if self._hides(entry.get(name))]
            return entry | dict.fromkeys([*named, "deviation", "amplification"] if named else ())
        if "name" in entry and "interval" in entry:
            # The interval of a gap rests on every group, whichever two make the gap.
            entry["interval"] = None
        if entry.get("constrained", entry.get("labels")) in (0, 1, 2):
            # A mean over so few labels gives their shares away.
            entry |= {name: _blank(entry[name]) for name in _FROM_SHARES if name in entry}
        return _marked(entry) if self._is_about(value) else entry

    def _is_about(self, entry: Mapping[str, Any]) -> bool:
        groups = entry.get("groups")
        names = [
            entry.get("group"),
            entry.get("value"),
            *(groups if isinstance(groups, list | tuple) else ()),
        ]
        return any(self._hides(name, entry.get("stratum")) for name in names)

    def _hides(self, name: Any, stratum: str | None = None) -> bool:
        """The value of a single column is not escaped, so a name is read both ways."""
        if not isinstance(name, str):
            return False
        ends = [()] if stratum is None else [(stratum,), split_intersection(stratum)]
        readings = {start + end for start in ((name,), split_intersection(name)) for end in ends}
        return any(values in self.hidden or (intersect(values),) in self.hidden for values in readings)


def _among_the_shown(selection: list[Json]) -> list[Json]:
    """Where a table hides a row, its ratios are to the highest rate shown, or they could reveal it."""
    tables = defaultdict(list)
    for row in selection:
        tables[row["stratum"], row["attribute"]].append(row)
    for table in tables.values():
        rows = [row for row in table if not row.get("hidden")]
        if not rows or len(rows) == len(table):
            continue
        for row in table:
            row.update((keys[-1], None) for keys in _RATIOS if keys[-1] in row)
        for keys in _RATIOS:
            if keys[0] in rows[0]:
                _rebase(rows, *keys)
        top = max((row["selection_rate"] for row in rows if not row["under_two_percent"]), default=0)
        for row in rows:
            large = top and not row["under_two_percent"]
            row["impact_ratio_excluding_small"] = row["selection_rate"] / top if large else None
    return selection


def _rebase(rows: Sequence[Json], rate: str, ratio: str, interval: str, compared_with: str) -> None:
    top = max(rows, key=lambda row: (row[rate], row["applicants"]))
    people = np.array([row["rows"] for row in rows], float)
    # The interval of a weighted rate needs more than a summary holds.
    counted = top[rate] and all(row["rows"] == row["applicants"] for row in rows)
    ends = ratio_to_highest_intervals(people * [row[rate] for row in rows], people) if counted else None
    for place, row in enumerate(rows):
        row[ratio], row[compared_with] = (row[rate] / top[rate], top["group"]) if top[rate] else (None, None)
        row[interval] = ends and [float(end[place]) for end in ends]


def _marked(entry: Mapping[str, Any]) -> Json:
    """Without its figures. Which groups make a gap, and so which is lowest, is a figure too."""
    kept = {key: entry[key] for key in _OF_THE_CHECK if key in entry}
    said = {key: HIDDEN_SENTENCE for key in ("summary", "message") if key in entry}
    return {**_blank(entry), **kept, **said, **({"groups": []} if "groups" in entry else {}), "hidden": True}


def _blank(value: Any) -> Any:
    """With None for each number, and for each list of numbers."""
    if isinstance(value, Mapping):
        return {key: _blank(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        blanked = [_blank(each) for each in value]
        return None if value and all(each is None for each in blanked) else blanked
    return None if isinstance(value, int | float) and not isinstance(value, bool) else value
