"""From a tally to an `Audit`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rba import metrics
from rba.auditing.breakdown import Breakdown
from rba.auditing.cautions import cautions
from rba.auditing.findings import Finding, gaps, judge
from rba.auditing.intervals import sampling_error
from rba.auditing.references import Regrouping, over, own_columns
from rba.auditing.results import Audit
from rba.auditing.selection import evident_yes, selection_table
from rba.auditing.tally import Tally
from rba.auditing.verdict import verdict
from rba.constraints.options import Constraints
from rba.core.arrays import Bools
from rba.core.cautions import as_warnings, plain_notes
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.names import lookup
from rba.core.reference import Reference


def audit_tally(
    tally: Tally,
    reference: Reference,
    constraints: Constraints,
    *,
    seed: int | None = 0,
    positive: str | None = None,
    notes: Sequence[str] = (),
    against: str = "training",
    columns: Sequence[str] = (),
    model: Tally | None = None,
    by_true_group: bool = True,
    scoring: Tally | None = None,
) -> Audit:
    """Judge what was counted by the requirements and the reference, and each group column alone too.

    Args:
        tally: The counted predictions.
        reference: What their shares are compared with.
        constraints: What is required.
        seed: Of the bootstrap. With None, nothing is resampled.
        positive: The label whose rates count, unless `constraints` name one.
        notes: What the readers assumed or doubted.
        against: How `rebase` made the reference.
        columns: The names of the group columns, if known.
        model: The model's own outputs for the same items, which `--total keep` is measured from.
        by_true_group: Predicted groups give way to true ones in the requirements. A solver's audit goes by
            the groups that the solver had.
        scoring: Who scores above the median, for the selection table.
    """
    tally = over(tally, reference)
    model = model and model.aligned(tally.labels, tally.groups)
    constraints = replace(constraints.over(reference), positive=constraints.positive or positive)
    constraints = constraints.among(tally.labels, multi_label=tally.multi_label)
    audit_of = partial(_audit, seed=seed, against=against, by_true_group=by_true_group)
    own, within = own_columns(reference, constraints)
    alone, each = {}, replace(constraints, total=(), each_group=False)
    varied = [column for column in own if len(own) > 1 and len(set(reference.attributes[column]) - {""}) > 1]
    for column in varied:
        if by := Regrouping.of(reference, [column], within):
            merged = replace(by.tally(tally), right_groups=math.nan)
            alone[column] = audit_of(merged, by.reference, each, attribute=column)
    names = own or [name for name in columns if name != "group"]
    attribute = (" and " if constraints.each_group else " & ").join(names) or None

    whole = tally, reference
    has_empty_cells = any("" in reference.attributes[column] for column in own)
    if has_empty_cells and not constraints.each_group:
        # An item that lacks one column has no intersection.
        if (by := Regrouping.of(reference, own, within)) is None:
            raise InputError(
                f"fewer than two groups have all of {attribute} filled in: leave out the empty column"
            )
        whole, model = (by.tally(tally), by.reference), model and by.tally(model)
    audit, _ = audit_of(*whole, constraints, attribute=attribute, alone=alone, model=model, notes=notes)
    selection = selection_table(tally, reference, constraints, audit.focus, attribute or "group", scoring)
    return replace(audit, selection=selection)


def _audit(
    tally: Tally,
    reference: Reference,
    constraints: Constraints,
    *,
    seed: int | None,
    against: str,
    by_true_group: bool,
    attribute: str | None,
    alone: Mapping[str, tuple[Audit, Breakdown]] = {},
    model: Tally | None = None,
    notes: Sequence[str] = (),
) -> tuple[Audit, Breakdown]:
    judged = judge(tally, reference, constraints, model, by_true_group=by_true_group)
    held = list(alone.values()) if constraints.each_group else []
    pooled = _pooled(tally, reference, constraints)
    cells = Breakdown(*pooled, replace(constraints, within=()), against, [each for _, each in held])
    figures, focus = cells.figures(cells.table), _focus(cells, judged.findings)
    if figures["constrained"]:
        violations = int(cells.violation.sum())
        figures |= {"violations": violations, "violation_rate": violations / figures["constrained"]}
    asked = constraints.to_dict()
    audit = Audit(
        passed=judged.passed,
        verdict={},
        requirements=judged.findings,
        **figures,
        inconclusive=int(cells.inconclusive.sum()),
        above_cap=int(cells.above_cap.sum()),
        **_task_scores(tally),
        items=round(tally.predicted.items) if tally.counted else None,
        ungrouped=round(cells.tally.predicted.ungrouped) if tally.counted else None,
        multi_label=tally.multi_label,
        attribute=attribute,
        basis="predicted" if tally.group_predicted else "given",
        blind=tally.blind,
        against=cells.against,
        constraints={key: asked[key] for key in asked if key not in ("min_keep", "max_growth", "labels")}
        | {"margin": float(cells.margin)},
        coverage=_coverage(cells, judged.checked),
        **sampling_error(cells, figures, seed),
        comparisons=cells.comparisons(),
        directional=cells.directional(),
        skew=cells.skew(),
        gaps=gaps(tally, reference, constraints, focus),
        selection=[],
        cells=_cells(tally) if constraints.within else [],
        warnings=as_warnings(notes),
        notes=plain_notes(notes),
        focus=focus,
        groups=cells.group_entries(),
        labels=cells.label_entries(judged.by_label()),
        attributes={column: result for column, (result, _) in alone.items()},
    )
    audit = replace(audit, warnings=[*audit.warnings, *cautions(audit, cells, held)])
    return replace(audit, verdict=verdict(audit, weighted=tally.sampled)), cells


def _pooled(tally: Tally, reference: Reference, constraints: Constraints) -> tuple[Tally, Reference]:
    """With all strata taken as one, as the lists of groups and labels and the band's figures have them."""
    own, within = own_columns(reference, constraints)
    if not within:
        return tally, reference
    by = Regrouping.of(reference, (), own) if constraints.each_group else Regrouping.of(reference, own)
    if by is None:
        raise InputError("the items have only one group, so there is nothing to compare: add another's")
    return by.tally(tally), by.reference


def _cells(tally: Tally) -> list[Json]:
    sizes = zip(tally.groups, tally.observed.group_items.tolist(), strict=True)
    return [{"group": group, "rows": rows} for group, rows in sizes if rows]


def _task_scores(tally: Tally) -> Json:
    hits = tally.hits.label_items
    # Sums of fractional weights can differ in their last digit.
    judged, true = np.maximum(tally.judged.label_items, hits), np.maximum(tally.true.label_items, hits)
    return {
        "accuracy": None if tally.multi_label else number(metrics.accuracy(hits, true)),
        "macro_f1": number(metrics.macro_f1(hits, judged, true)),
        "group_accuracy": number(tally.right_groups / tally.true_groups) if tally.has_true_groups else None,
    }


def _coverage(cells: Breakdown, checked: Bools) -> Json:
    tally = cells.tally
    predictions = tally.predicted.label_items.sum().item()
    if not tally.multi_label:
        predictions = max(predictions, tally.predicted.items)
    return {
        "labels": len(tally.labels),
        "checked_labels": int(checked.sum()),
        "predictions": round(predictions) if tally.counted else None,
        "checked_predictions": round(cells.totals[checked].sum().item()) if tally.counted else None,
    }


def _focus(cells: Breakdown, findings: list[Finding]) -> str | None:
    """The label whose rates are shown: the user's, a plain yes, the worst required, or the widest gap."""
    tally, rows = cells.tally, np.flatnonzero(cells.totals > 0)
    if not tally.counted:
        return None
    named = [cells.constraints.positive, cells.constraints.favorable, cells.constraints.adverse]
    if len(tally.labels) > 2 or tally.multi_label:
        broken_first = sorted(findings, key=lambda each: bool(each["met"]))
        named += [each["label"] for each in broken_first if each["rates"]]
    else:
        named.append(evident_yes(tally.labels))
    for place in lookup([name for name in named if name is not None], tally.labels).tolist():
        if place >= 0:
            return tally.labels[place]
    if not len(rows):
        return None
    # Two labels tie, and then the rarer is the decision.
    gap = cells.clear_gaps(tally.selected.table[rows], cells.group_items)[0].round(12)
    return tally.labels[rows[np.lexsort((-rows, cells.totals[rows], -gap))[0]]]
