"""How a table's attributes are tied to its target: from its columns to counts, and from those to a `Bias`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TypeAlias

import numpy as np

from rba import metrics
from rba.auditing.cautions import FOUR_FIFTHS
from rba.auditing.results import Bias
from rba.auditing.tally import Tally
from rba.core import defaults, limits, segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.cautions import as_warnings, plain_notes, raised
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.names import Names, intersect
from rba.core.words import listed, percent, plural
from rba.inputs.groups import band_names, read_names
from rba.inputs.options import read_edges
from rba.inputs.rows import Totals
from rba.inputs.table import SEPARATOR, Table
from rba.metrics.correlation import correlated_target
from rba.metrics.intervals import ONE_SIDED_95, clear_gaps

Bins: TypeAlias = int | Sequence[float]
"""A number of bins with about as many items each, or the edges between bins."""

UNITS = {math.e: "nats", 2: "bits"}
MOST_BINS = 1_000
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*")


def table_bias(
    table: Table,
    *,
    target: str,
    attributes: Sequence[str],
    count: str | None = None,
    bins: Bins | Mapping[str, Bins] | None = None,
    threshold: float = defaults.BIAS_THRESHOLD,
    base: float = math.e,
    smoothing: float = 0,
    missing: Sequence[str] = (),
) -> Bias:
    """Measure the bias of the attributes' intersection, and of each alone.

    A row stands for as many items as its `count` column says, by default the one named so. `bins` is by
    column, or applies to each numeric attribute.
    """
    target = table.require(target, "--target, or every column with --header if the file has no header row")
    attributes = list(dict.fromkeys(table.require(column, "--attribute") for column in attributes))
    if not attributes or target in attributes:
        raise InputError(f"{table.source}: name one or more attributes other than the target {target!r}")
    weights = _weights(table, count, [target, *attributes])
    totals = Totals()
    totals.add(table, [target, *attributes], weights if (weights != 1).any() else None)
    totals.check(table)
    for column in (target, *attributes):
        table = table.blanked(column, missing)
    binning = _by_column(table, bins, target, attributes)
    entries = {
        column: _entries(table, column, binning.get(column), weights) for column in (target, *attributes)
    }

    def measure(columns: Sequence[str], notes: Sequence[str]) -> Bias:
        attribute = " & ".join(columns)
        row, (labels, *values) = _crossed([entries[column] for column in (target, *columns)], table)
        groups = _intersection(values)
        if (cells := len(labels.values) * len(groups.values)) > limits.CELLS:
            raise InputError(
                f"{table.source}: {target!r} x {attribute!r} make {cells:,} cells, over the limit of "
                f"{limits.CELLS:,}: put numbers into --bins, or merge rare values"
            )
        rows = Decisions(labels.values, groups.values, labels.codes, groups.codes)
        counts = Tally.of(rows, None, weights[row]).counts()
        how: Json = {"threshold": threshold, "base": base, "smoothing": smoothing, "notes": notes}
        return measure_bias(counts, target=target, attribute=attribute, **how)

    alone = {column: measure([column], ()) for column in attributes if len(attributes) > 1}
    return replace(measure(attributes, table.notes), attributes=alone)


def _entries(table: Table, column: str, bins: Bins | None, weights: Floats) -> tuple[Names, Ints]:
    """A column's values and the row of each. A set has several, and an empty cell none."""
    if bins is None and (table.is_list(column) or any(SEPARATOR in v for v in table.names(column).values)):
        names, row = table.name_sets(column)
        table.note(f"{table.source}, column {column!r}: holds sets, so each value of a row counts as an item")
    else:
        names = read_names(table, column, ()) if bins is None else _binned(table, column, bins, weights)
        row = np.flatnonzero(names.codes >= 0)
        names = Names(names.values, names.codes[row])
    if empty := len(table) - len(segments.run_starts(row)):
        table.note(f"{table.source}, column {column!r}: {plural(empty, 'row')} with an empty cell left out")
    return names, row


def _crossed(columns: Sequence[tuple[Names, Ints]], table: Table) -> tuple[Ints, list[Names]]:
    """Each way to take one value of every column from one row: that row, and the values."""
    row: Ints = np.arange(len(table))
    crossed: list[Names] = []
    for names, own in columns:
        starts = segments.starts_of(own, len(table))
        limits.check_items(int(np.diff(starts)[row].sum()), table.source)
        kept, entry = segments.gather(starts, row)
        crossed = [Names(each.values, each.codes[kept]) for each in crossed]
        row, crossed = row[kept], [*crossed, Names(names.values, names.codes[entry])]
    return row, crossed


def _weights(table: Table, count: str | None, measured: Sequence[str]) -> Floats:
    column = table.find("count") if count is None else table.require(count, "--count")
    if column is None or (count is None and column in measured):
        return np.ones(len(table))
    if count is None:
        table.note(f"{table.source}: each row stands for the number of items in column {column!r}")
    return table.counts(column)


def _by_column(
    table: Table, bins: Bins | Mapping[str, Bins] | None, target: str, attributes: Sequence[str]
) -> dict[str, Bins]:
    if bins is None:
        return {}
    if not isinstance(bins, Mapping):
        numeric = [column for column in attributes if table.is_numeric(column)]
        for column in attributes:
            if column not in numeric and _mostly_numbers(table, column):
                # Refuses, naming the first cell that is no number.
                table.numbers(column, empty=math.nan)
        if not numeric:
            raise InputError(
                f"{table.source}: no attribute holds only numbers, so there is nothing to bin: leave out "
                "--bins and --edges"
            )
        return dict.fromkeys(numeric, bins)
    found = {table.require(column, "--bins"): spec for column, spec in bins.items()}
    for column in found:
        if column != target and column not in attributes:
            raise InputError(
                f"{table.source}: {column!r} has bins, but is neither the target nor an attribute"
            )
    return found


def _mostly_numbers(table: Table, column: str) -> bool:
    """Ages with a stray `?`, as opposed to names."""
    values = table.names(column).values
    return 2 * sum(bool(_NUMBER.fullmatch(value)) for value in values) > len(values)


def _binned(table: Table, column: str, bins: Bins, weights: Floats) -> Names:
    values = table.numbers(column, empty=math.nan)
    known = ~np.isnan(values)
    if isinstance(bins, Integral):
        if not 2 <= int(bins) <= MOST_BINS:
            raise InputError(f"the number of bins must be from 2 to {MOST_BINS:,}, not {bins}")
        edges = _equal_edges(values[known], weights[known], int(bins))
    else:
        edges = np.array(read_edges(bins).get("", ()))
    if not len(edges):
        raise InputError(
            f"{table.source}, column {column!r}: one value cannot be binned: name another column"
        )
    codes = np.where(known, np.searchsorted(edges, values, side="right"), -1)
    return Names(tuple(band_names(edges.tolist())), codes)


def _equal_edges(values: Floats, weights: Floats, bins: int) -> Array:
    """Edges that come nearest to equal shares. Equal values stay together, so there may be fewer bins."""
    distinct, slot = np.unique(values, return_inverse=True)
    if len(distinct) <= bins:
        return distinct[1:]
    below = np.cumsum(np.bincount(slot, weights))[:-1]
    wanted = weights.sum() * np.arange(1, bins) / bins
    nearest = np.searchsorted((below[:-1] + below[1:]) / 2, wanted)
    return np.unique(distinct[1:][nearest])


def _intersection(columns: Sequence[Names]) -> Names:
    if len(columns) == 1:
        return columns[0]
    slot = np.zeros(len(columns[0].codes), dtype=np.int64)
    for column in columns:
        keys = slot * len(column.values) + column.codes
        _, first, slot = np.unique(keys, return_index=True, return_inverse=True)
    return Names(tuple(intersect(each.values[each.codes[at]] for each in columns) for at in first), slot)


def measure_bias(
    counts: Counts,
    *,
    target: str = "label",
    attribute: str = "group",
    threshold: float = defaults.BIAS_THRESHOLD,
    base: float = math.e,
    smoothing: float = 0,
    notes: Sequence[str] = (),
) -> Bias:
    """Measure how the groups of `counts`, the values of `attribute`, are tied to its labels."""
    if base not in UNITS:
        raise InputError(f"base must be e, for nats, or 2, for bits; not {base!r}")
    rows, columns = np.flatnonzero(counts.totals), np.flatnonzero(counts.table.sum(axis=0))
    labels, values = [counts.labels[i] for i in rows], [counts.groups[g] for g in columns]
    for column, names in ((target, labels), (attribute, values)):
        if len(names) < 2:
            has = f"only the value {names[0]!r}" if names else "no value"
            raise InputError(f"{column!r} has {has}, so there is no skew to measure: name another column")
    table = counts.table[np.ix_(rows, columns)]
    total, items = table.sum().item(), table.sum(axis=0)

    magnitude = metrics.magnitude(table, base=base, smoothing=smoothing)
    kinds = metrics.alignment(table, threshold, base=base, smoothing=smoothing)
    curve = metrics.prevalence_curve(table, base=base, smoothing=smoothing)
    given_attribute = metrics.target_given_attribute(table)
    given_target = metrics.attribute_given_target(table)
    entries = [
        {
            "value": values[g],
            "items": items[g].item(),
            "share": items[g].item() / total,
            "magnitude": number(magnitude[g].item()),
            "biased": bool(magnitude[g] > threshold),
            "label": labels[i],
            "target_given_attribute": given_attribute[i, g].item(),
            "attribute_given_target": given_target[i, g].item(),
            "target_share": table[i].sum().item() / total,
        }
        for g, i in enumerate(correlated_target(table))
    ]
    bias = Bias(
        verdict={},
        target=target,
        attribute=attribute,
        items=total,
        threshold=float(threshold),
        unit=UNITS[base],
        smoothing=float(smoothing),
        magnitude={entry["value"]: entry["magnitude"] for entry in entries},
        infinite=[entry["value"] for entry in entries if entry["magnitude"] is None],
        prevalence=metrics.prevalence(table, threshold, base=base, smoothing=smoothing),
        alignment={
            kind: table[kinds == kind].sum().item() / total for kind in ("aligned", "conflicting", "neutral")
        },
        entropy=metrics.conditional_entropy(table.sum(axis=1, keepdims=True), base=base),
        conditional_entropy=metrics.conditional_entropy(table, base=base),
        warnings=[],
        notes=plain_notes(notes),
        curve=[
            {"threshold": x, "prevalence": y}
            for x, y in zip(curve[0].tolist(), curve[1].tolist(), strict=True)
        ],
        labels=labels,
        joint={
            value: dict(zip(labels, cells, strict=True))
            for value, cells in zip(values, table.T.tolist(), strict=True)
        },
        values=entries,
        attributes={},
    )
    bias = replace(
        bias, warnings=[*as_warnings(notes), *raised((selection_gap, infinite, small_counts), bias, table)]
    )
    return replace(bias, verdict=_verdict(bias))


def _verdict(bias: Bias) -> dict[str, str]:
    biased = [entry for entry in bias.values if entry["biased"]]
    limit = f"magnitude above {bias.threshold:g} {bias.unit}"
    if biased:
        headline = (
            f"{percent(bias.prevalence)} of the items have a value of {bias.attribute} that is tied to "
            f"{bias.target} ({len(biased):,} of {len(bias.values):,} values, {limit})."
        )
    else:
        gap = any(warning["code"] == "selection_gap" for warning in bias.warnings)
        differ = f", but the rates of {bias.target} differ between them" if gap else f" for {bias.target}"
        headline = f"No value of {bias.attribute} has a {limit}{differ}."
    # By evidence, so that a value with three items does not speak for the table.
    entry = max(biased or bias.values, key=_evidence)
    return {
        "headline": headline,
        "coverage": f"Counted {plural(bias.items, 'item')}; {bias.target} has {len(bias.labels):,} values.",
        "meaning": (
            f"Where {bias.attribute} is {entry['value']}, {bias.target} is {entry['label']} for "
            f"{percent(entry['target_given_attribute'])} of the items, against "
            f"{percent(entry['target_share'])} overall."
        ),
    }


def _evidence(entry: Json) -> float:
    return entry["items"] * (entry["target_given_attribute"] - entry["target_share"]) ** 2


def selection_gap(bias: Bias, table: Array) -> str | None:
    """A large group pulls the overall rates towards its own, which keeps its magnitude low."""
    gap, low, high = clear_gaps(table, table.sum(axis=0))
    rates, rows = metrics.target_given_attribute(table), np.arange(len(table))
    hidden = ~np.array([entry["biased"] for entry in bias.values])
    wide = (gap > 0) & (rates[rows, low] < FOUR_FIFTHS * rates[rows, high]) & (hidden[low] | hidden[high])
    if not wide.any():
        return None
    # Two values of the target tie, and the rarer shows the gap better.
    i = np.lexsort((table.sum(axis=1), -gap.round(12), ~wide))[0]
    return (
        f"A low magnitude does not mean equal rates: {bias.target} is {bias.labels[i]} for "
        f"{percent(rates[i, low[i]])} of the items where {bias.attribute} is {bias.values[low[i]]['value']}, "
        f"and {percent(rates[i, high[i]])} where it is {bias.values[high[i]]['value']}."
    )


def infinite(bias: Bias, table: Array) -> str | None:
    if not bias.infinite:
        return None
    cells = [
        f"{value} (never {next(label for label, count in bias.joint[value].items() if not count)})"
        for value in bias.infinite
    ]
    return (
        f"One empty cell makes a magnitude infinite, and above every threshold: {listed(cells)}. "
        "--smoothing 0.5 adds half an item to each cell."
    )


def small_counts(bias: Bias, table: Array) -> str | None:
    # Without any tie, 2 n KL is about chi-squared. This is its 95th percentile, by Wilson and Hilferty.
    freedom = len(table) - 1
    limit = freedom * (1 - 2 / (9 * freedom) + ONE_SIDED_95 * math.sqrt(2 / (9 * freedom))) ** 3
    by_chance = 2 * table.sum(axis=0) * metrics.magnitude(table, smoothing=0.5) < limit
    names = [e["value"] for e, chance in zip(bias.values, by_chance, strict=True) if chance and e["biased"]]
    if not names:
        return None
    return (
        f"Too few items to tell the magnitude from noise: {listed(names)}. Merge rare values, or put numbers "
        "into --bins."
    )
