"""The selection table: each category's applicants, selection rate and impact ratio, as auditors publish it.

The layout follows New York City's rules for bias audits (6 RCNY 5-300 and 5-301). It is no legal opinion.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from rba.auditing.breakdown import pairs, records
from rba.auditing.references import group_values, joined, own_columns
from rba.auditing.tally import Tally
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Floats
from rba.core.decisions import NONE, Decisions
from rba.core.json_values import Json, numbers
from rba.core.names import Names, key, lookup, order
from rba.core.reference import Reference
from rba.inputs.groups import attributes_of
from rba.metrics.intervals import rate_intervals, ratio_to_highest_intervals
from rba.metrics.tables import ratio

SMALL_SHARE = 0.02
"""The rules let an auditor leave a category under this share of the data out of the impact ratios."""
_HALVES = ("below the median", "above the median")
_YES = {
    *("yes", "y", "true", "t", "positive", "select", "selected", "hire", "hired", "interview", "offer"),
    *("approve", "approved", "accept", "accepted", "admit", "admitted", "pass", "passed", "granted"),
}


def evident_yes(labels: Sequence[str]) -> str | None:
    """The one of two labels that plainly means selected: `yes`, `1` beside `0`, or `x` beside `not x`.

    It chooses only which label's rates are shown. No verdict rests on it.
    """
    if len(labels) != 2:
        return None
    found = [
        label
        for label, (own, other) in zip(labels, permutations(map(key, labels)), strict=True)
        if own in _YES or (own == "1" and other in ("0", "-1")) or other in (f"not {own}", f"not_{own}")
    ]
    return found[0] if len(found) == 1 else None


class Scored(NamedTuple):
    """Some items of a yes or no: their decisions, and how far each one's score favours the second label."""

    decisions: Decisions
    lead: Floats
    weights: Array | None


def tally_above_median(parts: Sequence[Scored], *, sampled: bool = False) -> Tally:
    """For each label, who scores strictly above the median of all items, those without a group included."""
    lead = np.concatenate([part.lead for part in parts])
    # Nobody lies between the two middle scores, so they can stand for their mean.
    if all(part.weights is None for part in parts):
        middle = [(len(lead) - 1) // 2, len(lead) // 2]
        lower, upper = np.partition(lead, middle)[middle]
    else:
        weights = np.concatenate([np.ones(len(own)) if given is None else given for _, own, given in parts])
        rank = np.argsort(lead)
        below = np.cumsum(weights[rank])
        lower, upper = (lead[rank[below.searchsorted(below[-1] / 2, side)]] for side in ("left", "right"))
    total = Tally()
    for rows, own, weight in parts:
        above = np.where(own > lower, np.int8(1), np.where(own < upper, np.int8(0), np.int8(NONE)))
        total += Tally.of(
            Decisions(rows.labels, rows.groups, above, rows.group), None, weight, sampled=sampled
        )
    return total


def selection_table(
    tally: Tally,
    reference: Reference,
    constraints: Constraints,
    focus: str | None,
    column: str,
    scoring: Tally | None,
) -> list[Json]:
    """The rows for each group column and for their intersection, over all items and then in each stratum.

    There are none unless the decision is a yes or no, or a label is named. `column` names a single group
    column, and `scoring` comes from `tally_above_median`.
    """
    yes_no = len(tally.labels) == 2 and not tally.multi_label
    if focus is None or not (yes_no or constraints.positive or constraints.favorable or constraints.adverse):
        return []
    place, harm = lookup([constraints.favorable or focus, constraints.adverse], tally.labels).tolist()
    applicants = tally.selected.padded[0]
    if place == harm and yes_no:
        place = 1 - place
    if place != harm:
        label, selected = tally.labels[place], tally.selected.padded[place + 1]
    else:
        label, selected = f"not {tally.labels[harm]}", applicants - tally.selected.padded[harm + 1]
    counts = [applicants, selected.clip(0), tally.squares.padded[0], tally.observed.padded[0]]
    if scoring is not None:
        counts.append(scoring.aligned(tally.labels, tally.groups).selected.padded[place + 1])
    rows = []
    for (stratum, attribute), cells in _tables(tally, reference, constraints, column):
        lacking = cells.pop("", [])
        # Those without any group are counted over all strata, so no one stratum can tell its own.
        unknown = applicants[lacking].sum().item() if stratum is None else None
        groups = sorted((name for name, at in cells.items() if applicants[at].any()), key=order)
        if groups:
            sums = (np.array([each[cells[name]].sum() for name in groups]) for each in counts)
            shared = {"stratum": stratum, "attribute": attribute, "label": label}
            rows += [shared | row | {"unknown": unknown} for row in _rows(groups, *sums)]
    return rows


def scoring_table(
    scores: Floats, group: Names, weights: Array | None, columns: Sequence[str], *, sampled: bool
) -> list[Json]:
    """The table of continuous scores, where to be selected is to score above the median."""
    rows = Decisions(_HALVES, group.values, np.zeros(0, np.int8), group.codes)
    tally = tally_above_median([Scored(rows, scores, weights)], sampled=sampled)
    reference = Reference.blank(group.values, attributes_of(columns, group.values))
    return selection_table(tally, reference, Constraints(), _HALVES[1], " & ".join(columns) or "group", tally)


def _tables(
    tally: Tally, reference: Reference, constraints: Constraints, column: str
) -> Iterator[tuple[tuple[str | None, str], dict[str, list[int]]]]:
    """Each table's stratum and attribute, and the padded columns of the tally that make each category.

    An item that lacks one group column counts in the others, and as "" in that one and the intersection.
    """
    own, within = own_columns(reference, constraints)
    choices = [[name] for name in own] + ([own] if len(own) > 1 else [])
    names = {" & ".join(each): group_values(reference, tally.groups, each) for each in choices}
    tables: dict[tuple[str | None, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    strata = [*map(joined, group_values(reference, tally.groups, within))] if within else None
    for attribute, values in (names or {column: [(group,) for group in tally.groups]}).items():
        tables[None, attribute][""].append(0)
        for g, value in enumerate(values):
            for stratum in (None, strata[g]) if strata and strata[g] else (None,):
                tables[stratum, attribute][joined(value)].append(g + 1)
    yield from sorted(tables.items(), key=lambda table: (table[0][0] is not None, order(table[0][0] or "")))


def _rows(
    groups: list[str], applicants: Array, selected: Array, squares: Array, observed: Array, *above: Array
) -> list[Json]:
    evidence, rates = ratio(applicants, squares), ratio(selected, applicants)
    share = applicants / applicants.sum()
    large = np.where(share < SMALL_SHARE, np.nan, rates)

    def ratios(part: Array, *keys: str) -> Json:
        """Each rate over the highest, its interval, and the group that has the highest. None if all are 0."""
        if not part.any():
            return {name: [None] * len(groups) for name in keys}
        # Of equal rates, that of the largest group.
        own = part / applicants
        top = np.lexsort((applicants, own))[-1]
        intervals = pairs(*ratio_to_highest_intervals(part * evidence, applicants * evidence))
        return dict(zip(keys, (numbers(own / own[top]), intervals, [groups[top]] * len(groups)), strict=True))

    scoring: Json = {}
    for part in above:
        scoring = {"above_median": numbers(part), "scoring_rate": numbers(part / applicants)}
        scoring |= ratios(part, "scoring_ratio", "scoring_interval", "scoring_compared_with")
    return records(
        group=groups,
        applicants=numbers(applicants),
        rows=numbers(observed),
        share=numbers(share),
        selected=numbers(selected),
        selection_rate=numbers(rates),
        rate_interval=pairs(*rate_intervals(selected * evidence, applicants * evidence)),
        **ratios(selected, "impact_ratio", "interval", "compared_with"),
        under_two_percent=(share < SMALL_SHARE).tolist(),
        impact_ratio_excluding_small=numbers(ratio(large, np.fmax.reduce(large))),
        **scoring,
    )
