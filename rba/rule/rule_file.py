"""`rule.json`: small enough to read, and to correct by hand."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import fields
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec
import numpy as np

from rba.constraints.options import Constraints
from rba.core import limits
from rba.core.arrays import Floats
from rba.core.counts import Counts
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import file_name, quoted
from rba.core.reference import Reference
from rba.files.jsonfile import check_format, read_json
from rba.rule.terms import Name, Size, Terms

FORMAT, FORMAT_VERSION = "rba-rule", 3
MOST_BYTES = 256 << 20

Offset = Annotated[float, msgspec.Meta(gt=-1e100, lt=1e100)]
Knots = Annotated[list[Offset], msgspec.Meta(min_length=1)]
Share = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,400}(/[1-9][0-9]{0,400})?$")]


class _StoredReference(msgspec.Struct, forbid_unknown_fields=True):
    """Rows are in the order of the rule's groups. Shares are fractions, where the counts do not give them."""

    attributes: dict[Name, list[str]]
    counts: dict[Name, list[Size]] | None
    group_items: list[Size] | None
    shares: dict[Name, list[Share] | None] | None


_BY_NAME: dict[str, Any] = {
    "offsets": dict[Name, dict[Name, Offset]],
    "slopes": dict[Name, dict[Name, Offset]] | None,
    "ungrouped": dict[Name, Offset] | None,
    "reference": _StoredReference | None,
    "maps": dict[Name, tuple[Knots, Knots]] | None,
}
"""The fields that the file holds by label and group. All others are stored as `Terms` declares them."""

_SINCE_VERSION_1 = (
    *("fitted", "mode", "multi_label", "group_known", "group_columns", "score_column", "score_kind"),
    *("positive", "thresholds", "groups", "labels", "offsets"),
)
"""The keys that no file may lack."""


@cache
def _schema() -> Any:
    types = get_type_hints(Terms, include_extras=True) | _BY_NAME
    keys: list[Any] = [("format", str), ("format_version", int)]
    for each in fields(Terms):
        default = () if each.name in _SINCE_VERSION_1 else (msgspec.UNSET,)
        keys.append((each.name, types[each.name], *default))
    return msgspec.defstruct("rule", keys, kw_only=True, forbid_unknown_fields=True)


def rule_text(rule: Terms) -> str:
    values = {each.name: getattr(rule, each.name) for each in fields(Terms)}
    values["offsets"] = _by_name(rule, rule.offsets)
    if rule.slopes is not None:
        values["slopes"] = _by_name(rule, rule.slopes)
    if rule.ungrouped is not None:
        values["ungrouped"] = dict(zip(rule.labels, rule.ungrouped.tolist(), strict=True))
    if rule.reference is not None:
        values["reference"] = _stored_reference(rule.reference)
    if isinstance(corpus := rule.fitted.get("corpus"), str):
        # Older rules hold the whole path.
        values["fitted"] = {**rule.fitted, "corpus": file_name(corpus)}
    plain = msgspec.to_builtins(values, enc_hook=lambda value: value.tolist())
    head = {"format": FORMAT, "format_version": FORMAT_VERSION}
    return json.dumps(head | plain, ensure_ascii=False, allow_nan=False, indent=2) + "\n"


def read_rule(path: Path) -> dict[str, Any]:
    """The fields of the rule in a file of any version. Those that it lacks are left to their defaults."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder: name the rule.json in it")
    return rule_fields(read_json(path, max_bytes=MOST_BYTES), str(path))


def rule_fields(value: object, source: str) -> dict[str, Any]:
    """`read_rule`, for JSON that is parsed already."""
    given = check_format(value, FORMAT, FORMAT_VERSION, source)
    try:
        stored = msgspec.convert(given, _schema())
        json.dumps(stored.fitted, ensure_ascii=False, allow_nan=False).encode()
        return _fields(stored)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{source}: {error}: correct it, or calibrate again") from None


def _fields(stored: Any) -> dict[str, Any]:
    labels, groups = _distinct(stored.labels, "labels"), _distinct(stored.groups, "groups")
    limits.check_cells(len(labels), len(groups), "the rule")
    _check_switches(stored)
    values = {each.name: getattr(stored, each.name) for each in fields(Terms)}
    values = {key: value for key, value in values.items() if value is not msgspec.UNSET}
    if values.get("requirements") is not None:
        Constraints.from_dict(stored.requirements)
    for key in ("offsets", "slopes"):
        if values.get(key) is not None:
            values[key] = _table(values[key], key, labels, groups)
    if values.get("ungrouped") is not None:
        column = {label: {"": offset} for label, offset in stored.ungrouped.items()}
        values["ungrouped"] = _table(column, "ungrouped", labels, ("",))[:, 0]
    if values.get("maps"):
        values["maps"] = {group: tuple(map(np.array, knots)) for group, knots in stored.maps.items()}
    if values.get("reference") is not None:
        values["reference"] = _reference(stored.reference, groups)
    return values


def _by_name(rule: Terms, table: Floats) -> Json:
    rows = zip(rule.labels, np.asarray(table, dtype=float).tolist(), strict=True)
    return {label: dict(zip(rule.groups, row, strict=True)) for label, row in rows if any(row)}


def _table(given: Json, key: str, labels: tuple[str, ...], groups: tuple[str, ...]) -> Floats:
    table = np.zeros((len(labels), len(groups)))
    rows, columns = ({name: i for i, name in enumerate(names)} for names in (labels, groups))
    for label, cells in given.items():
        for group, value in cells.items():
            if label not in rows or group not in columns:
                name, where = (label, "labels") if label not in rows else (group, "groups")
                raise InputError(f'"{key}" names {quoted(name)}, which "{where}" lacks')
            table[rows[label], columns[group]] = value
    return table


def _distinct(names: tuple[str, ...], key: str) -> tuple[str, ...]:
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f'"{key}" names {quoted(name)} twice')
    return names


def _check_switches(stored: Any) -> None:
    """Thresholds belong to labels that are switched on or off: all of a set, or the positive one of two."""
    labels, positive = stored.labels, stored.positive
    if positive is not None and (positive not in labels or len(labels) != 2 or stored.multi_label):
        raise InputError('"positive" must be one of two labels that exclude each other')
    if others := [
        label for label in stored.thresholds if label not in (labels if stored.multi_label else [positive])
    ]:
        raise InputError(f"the label {quoted(others[0])} cannot have a threshold")


def _stored_reference(reference: Reference) -> Json:
    counts = reference.counts
    implied = counts is not None and Reference.from_counts(counts).shares == reference.shares
    shares = (row and list(map(str, row)) for row in reference.shares)
    return {
        "attributes": dict(reference.attributes),
        "counts": counts and dict(zip(counts.labels, counts.table.tolist(), strict=True)),
        "group_items": counts and counts.group_items.tolist(),
        "shares": None if implied else dict(zip(reference.labels, shares, strict=True)),
    }


def _reference(stored: _StoredReference, groups: tuple[str, ...]) -> Reference:
    attributes, counts = {column: tuple(values) for column, values in stored.attributes.items()}, None
    rows = [
        *attributes.values(),
        *(stored.counts or {}).values(),
        *filter(None, (stored.shares or {}).values()),
    ]
    if any(len(row) != len(groups) for row in rows):
        raise InputError('each list in "reference" must have an entry for each of the groups')
    if stored.counts:
        table = np.array(list(stored.counts.values()))
        table = table.astype(np.int64) if np.all((table == np.rint(table)) & (table < 2**62)) else table
        counts = Counts(tuple(stored.counts), groups, table, stored.group_items)
    if counts is not None and stored.shares is None:
        return Reference.from_counts(counts, attributes)
    shares = tuple(tuple(map(Fraction, row)) if row else None for row in (stored.shares or {}).values())
    if any(row and sum(row) != 1 for row in shares) or (
        counts and counts.labels != tuple(stored.shares or ())
    ):
        raise InputError('the shares in "reference" must sum to 1 for each of its labels')
    return Reference(tuple(stored.shares or ()), groups, shares, counts, attributes)
