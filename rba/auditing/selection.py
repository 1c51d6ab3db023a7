"""The selection table: each category's applicants, selection rate and impact ratio, as auditors publish it.

The layout follows New York City's rules for bias audits (6 RCNY 5-300 and 5-301). It is no legal opinion.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rba.auditing.breakdown import pairs, records
from rba.auditing.references import merged_by
from rba.auditing.tally import Tally
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Floats
from rba.core.counts import positions
from rba.core.decisions import Decisions
from rba.core.json_values import Json, numbers
from rba.core.names import lookup
from rba.core.reference import Reference
from rba.metrics.intervals import rate_intervals, ratio_to_highest_intervals
from rba.metrics.tables import ratio

SMALL_SHARE = 0.02
"""The rules let an auditor leave a category under this share of the data out of the impact ratios."""
_ABOVE = "above the median"


def selection_table(
    tally: Tally,
    reference: Reference,
    constraints: Constraints,
    focus: str | None,
    name: str,
    scoring: Tally | None = None,
) -> list[Json]:
    """The rows for each group column and for their intersection; none unless the decision is a yes or no.

    `name` is that of a single group column, and `scoring` comes from `tally_above_median`.
    """
    yes_no = len(tally.labels) == 2 and not tally.multi_label
    if focus is None or not (yes_no or constraints.positive or constraints.adverse):
        return []
    place = tally.labels.index(focus)
    spared = constraints.adverse is not None and lookup([constraints.adverse], tally.labels)[0] == place
    label = focus if not spared else tally.labels[1 - place] if yes_no else f"not {focus}"
    rows = []
    for attribute, own, scored in _by_attribute(tally, scoring, reference, name):
        applicants, given = own.selected.group_items, own.selected.table[place]
        present = applicants > 0
        if not present.any():
            continue
        groups = [group for group, there in zip(own.groups, present, strict=True) if there]
        selected = (np.maximum(applicants - given, 0) if spared else given)[present]
        applicants, evidence = applicants[present], own.group_evidence[present]
        rates, share = ratio(selected, applicants), applicants / applicants.sum()
        large = np.where(share < SMALL_SHARE, np.nan, rates)
        impact, interval, highest = _ratios(selected, applicants, evidence, groups)
        columns = {
            "attribute": [attribute] * len(groups),
            "group": groups,
            "label": [label] * len(groups),
            "applicants": numbers(applicants),
            "rows": numbers(own.observed.group_items[present]),
            "share": numbers(share),
            "selected": numbers(selected),
            "selection_rate": numbers(rates),
            "rate_interval": pairs(*rate_intervals(selected * evidence, applicants * evidence)),
            "impact_ratio": impact,
            "interval": interval,
            "compared_with": highest,
            "under_two_percent": (share < SMALL_SHARE).tolist(),
            "impact_ratio_excluding_small": numbers(ratio(large, np.fmax.reduce(large))),
            "unknown": [own.selected.ungrouped] * len(groups),
        }
        if scored is not None:
            above = scored.selected.table[0, present]
            keys = "scoring_ratio", "scoring_interval", "scoring_compared_with"
            columns |= {"above_median": numbers(above), "scoring_rate": numbers(ratio(above, applicants))}
            columns |= dict(zip(keys, _ratios(above, applicants, evidence, groups), strict=True))
        rows += records(**columns)
    return rows


def tally_above_median(scores: Floats, groups: tuple[str, ...], group: Array, weights: Array | None) -> Tally:
    """Who scores strictly above the median of all the items, those without a group included."""
    # Nobody lies strictly between the two middle scores, so the lower one stands for their mean.
    if weights is None:
        median = np.partition(scores, (len(scores) - 1) // 2)[(len(scores) - 1) // 2]
    else:
        order = np.argsort(scores)
        below = np.cumsum(weights[order])
        median = scores[order[np.searchsorted(below, below[-1] / 2)]]
    return Tally.of(Decisions((_ABOVE,), groups, (scores > median).astype(np.int8) - 1, group), None, weights)


def _by_attribute(
    tally: Tally, scoring: Tally | None, reference: Reference, name: str
) -> Iterator[tuple[str, Tally, Tally | None]]:
    """An item that lacks one column counts in the others, and is unknown in that one and the intersection."""
    scoring = scoring and scoring.aligned(scoring.labels, tally.groups)
    columns = list(reference.attributes)
    if not columns:
        yield name, tally, scoring
        return
    for chosen in [*([column] for column in columns), columns][: len(columns) + (len(columns) > 1)]:
        groups, target = merged_by(reference, chosen)
        target = target[positions(tally.groups, reference.groups)]
        yield " & ".join(chosen), tally.regrouped(groups, target), scoring and scoring.regrouped(groups, target)


def _ratios(
    part: Array, whole: Array, evidence: Floats, groups: Sequence[str]
) -> tuple[list[float | None], list[list[float] | None], list[str | None]]:
    """Each rate over the highest, its interval, and the group that has the highest. None if all are 0."""
    rates = ratio(part, whole)
    if not rates.any():
        return [None] * len(groups), [None] * len(groups), [None] * len(groups)
    # Of equal rates, that of the largest group.
    top = np.lexsort((whole, rates))[-1]
    intervals = pairs(*ratio_to_highest_intervals(part * evidence, whole * evidence))
    return numbers(rates / rates[top]), intervals, [groups[top]] * len(groups)
