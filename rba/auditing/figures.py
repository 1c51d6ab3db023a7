"""From counts to an `Audit`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rba import metrics
from rba.auditing import resampling, statements
from rba.auditing.cautions import cautions
from rba.auditing.comparison import Comparison, totals
from rba.auditing.counted import Counted
from rba.auditing.judging import gaps, judge
from rba.auditing.listing import group_entries, label_entries
from rba.auditing.references import regrouped
from rba.auditing.results import Audit
from rba.auditing.verdict import verdict
from rba.constraints.options import Constraints
from rba.core.arrays import Bools
from rba.core.counts import positions
from rba.core.doubts import as_warnings, plain_notes
from rba.core.json_values import Json, number
from rba.core.names import lookup
from rba.core.reference import Reference
from rba.report.phrases import COMPARISONS


@dataclass(frozen=True, kw_only=True)
class Framing:
    """What an audit is told besides its counts.

    seed: without one nothing is resampled.
    columns: the names of the group columns, if known.
    model: the model's own outputs for the same items, which `--total keep` is measured from.
    by_true_group: predicted groups give way to true ones in the requirements. A solver's audit goes by the
        groups that the solver had.
    """

    seed: int | None
    positive: str | None
    notes: Sequence[str]
    against: str
    columns: tuple[str, ...]
    model: Counted | None
    by_true_group: bool
    weighted: bool


def audit_tables(tables: Counted, reference: Reference, constraints: Constraints, framing: Framing) -> Audit:
    """Audit the counts, and each group column alone."""
    constraints = replace(constraints.over(reference), positive=framing.positive)
    return _audit(tables, reference, constraints, framing)[0]


def _audit(
    tables: Counted, reference: Reference, constraints: Constraints, framing: Framing
) -> tuple[Audit, Comparison]:
    judged = judge(tables, reference, constraints, framing.model, by_true_group=framing.by_true_group)
    alone = dict(_columns_alone(tables, reference, constraints, framing))
    held = list(alone.values()) if constraints.each_group else []
    c = Comparison(tables, reference, constraints, framing.against, [comparison for _, comparison in held])
    figures, focus = c.figures(c.table), _focus(c, judged.findings)
    if held and figures["constrained"]:
        violations = int(c.violation.sum())
        figures |= {"violations": violations, "violation_rate": violations / figures["constrained"]}
    asked = constraints.to_dict()
    audit = Audit(
        passed=judged.passed,
        verdict={},
        requirements=[
            finding
            | {"summary": statements.summary(finding), "message": statements.message(finding, constraints)}
            for finding in judged.findings
        ],
        **figures,
        inconclusive=int(c.inconclusive.sum()),
        above_cap=int(c.above_cap.sum()),
        **_task_scores(tables),
        items=round(tables.predicted.items) if tables.counted else None,
        ungrouped=round(tables.predicted.padded[0, 0].item()) if tables.counted else None,
        multi_label=tables.multi_label,
        attribute=(" and " if held else " & ").join(framing.columns) or None,
        basis="predicted" if tables.group_predicted else "given",
        blind=tables.blind,
        against=framing.against,
        constraints={key: asked[key] for key in asked if key not in ("min_keep", "max_growth", "labels")}
        | {"margin": float(constraints.share_margin)},
        coverage=_coverage(c, judged.checked),
        **_sampling(c, figures, framing.seed),
        comparisons=_comparisons(c),
        directional=_directional(c),
        skew=_skew(c),
        gaps=gaps(tables, reference, constraints, focus),
        warnings=[],
        notes=plain_notes(framing.notes),
        focus=focus,
        groups=group_entries(c),
        labels=label_entries(c, judged.by_label()),
        attributes={column: result for column, (result, _) in alone.items()},
    )
    audit = replace(audit, warnings=[*as_warnings(framing.notes), *cautions(audit, c, held)])
    return replace(audit, verdict=verdict(audit, weighted=framing.weighted)), c


def _columns_alone(
    tables: Counted, reference: Reference, constraints: Constraints, framing: Framing
) -> Iterator[tuple[str, tuple[Audit, Comparison]]]:
    for column, values in reference.attributes.items():
        # An empty value is no value.
        groups = tuple(sorted(set(values) - {""}))
        if len(reference.attributes) > 1 and len(groups) > 1:
            target = positions(values, groups)
            yield (
                column,
                _audit(
                    tables.regrouped(groups, target[positions(tables.groups, reference.groups)]),
                    regrouped(reference, groups, target),
                    replace(constraints, total=(), each_group=False),
                    replace(framing, notes=(), columns=(column,), model=None),
                ),
            )


def _task_scores(tables: Counted) -> Json:
    hits = tables.hits.label_items
    # Sums of fractional weights can differ in their last digit.
    judged, true = np.maximum(tables.judged.label_items, hits), np.maximum(tables.true.label_items, hits)
    return {
        "accuracy": None if tables.multi_label else number(metrics.accuracy(hits, true)),
        "macro_f1": number(metrics.macro_f1(hits, judged, true)),
        "group_accuracy": tables.group_accuracy,
    }


def _coverage(c: Comparison, checked: Bools) -> Json:
    predicted, counted = c.tables.predicted, c.tables.counted
    predictions = predicted.label_items.sum().item()
    if not c.tables.multi_label:
        predictions = max(predictions, predicted.items)
    return {
        "labels": len(c.tables.labels),
        "checked_labels": int(checked.sum()),
        "predictions": round(predictions) if counted else None,
        "checked_predictions": round(c.totals[checked].sum().item()) if counted else None,
    }


def _sampling(c: Comparison, figures: Json, seed: int | None) -> Json:
    intervals, chance = dict.fromkeys(("amplification", "deviation", "violation_rate")), None
    if seed is not None and c.tables.counted and c.checked.any():
        rng, margin = np.random.default_rng(seed), c.constraints.share_margin
        evidence = c.tables.label_evidence
        for key, draws in resampling.bootstrap(
            c.target, c.table * evidence[:, None], c.checked, c.tables.blocks, margin, rng
        ).items():
            intervals[key] = resampling.interval(draws, None if key == "amplification" else figures[key])
        # Expected counts are no draws, and a model held to its own items' truth shares their luck.
        if c.table.dtype.kind == "i" and c.against != "truth":
            draws = np.maximum(np.rint(c.totals * evidence), 1).astype(np.int64)
            violations = resampling.chance_violations(c.target, draws, c.checked, margin, rng)
            ends = np.quantile(violations, resampling.ENDS, method="inverted_cdf")
            chance = {"violations": float(violations.mean()), "interval": ends.tolist()}
    return {"intervals": intervals, "chance": chance}


def _comparisons(c: Comparison) -> Json:
    tables, constraints = c.tables, c.constraints
    result = dict.fromkeys(COMPARISONS)
    if tables.has_true_labels and c.against != "truth":
        true = tables.true.table
        # On the model's own labels, so that the two rows compare.
        result["true_labels"] = c.figures(true, c.checked & true.any(axis=1))
        checked = (true.sum(axis=1) >= max(constraints.min_count, 1)) & (
            c.totals >= c.band.scope.min_predicted
        )
        if constraints.labels is not None:
            checked &= np.isin(tables.labels, constraints.labels)
        result["against_truth"] = totals(true, c.table, checked, constraints.share_margin)
    if tables.has_true_groups and tables.group_predicted:
        result["true_groups"] = c.figures(tables.selected.table)
    if c.reweighted is not None:
        checked = c.checked & ~np.isnan(c.reweighted[:, 0])
        result["reweighted"] = totals(c.reweighted, c.table, checked, constraints.share_margin)
    if tables.expected.table.any():
        result["distribution"] = c.figures(tables.expected.table)
    return result


def _directional(c: Comparison) -> Json:
    """Over the labels with enough training examples, predicted or not: leaving one out is a shift too."""
    tables, rows = c.tables, c.band.eligible
    result = dict.fromkeys(("group_to_label", "label_to_group"))
    if tables.has_true_labels and c.training is not None and c.training_items is not None:
        sign, true = metrics.correlation_sign(c.training[rows], c.training_items), tables.true.table[rows]
        if tables.has_true_groups or not tables.group_predicted:
            shift = metrics.group_to_label(sign, true, tables.judged.table[rows], tables.true.group_items)
            result["group_to_label"] = number(shift)
        if tables.has_true_groups and tables.group_predicted:
            shift = metrics.label_to_group(
                sign, true, tables.seen_as.table[rows], tables.true.label_items[rows]
            )
            result["label_to_group"] = number(shift)
    return result


def _skew(c: Comparison) -> Json | None:
    if not c.checked.any():
        return None
    summary = metrics.skew_summary(c.target[c.checked], c.table[c.checked])
    return {
        "leaning": dict(zip(c.tables.groups, summary.leaning, strict=True)),
        "strong": summary.strong,
        "amplified": summary.amplified,
        "strong_amplification": number(summary.strong_amplification),
    }


def _focus(c: Comparison, findings: list[Json]) -> str | None:
    """The label whose rates are shown: the user's, the worst under a required rate, or the widest gap."""
    labels, rows = c.tables.labels, np.flatnonzero(c.totals > 0)
    if not c.tables.counted:
        return None
    named = [c.constraints.positive, c.constraints.adverse]
    if len(labels) > 2 or c.tables.multi_label:
        named += [
            each["label"] for each in sorted(findings, key=lambda each: bool(each["met"])) if each["rates"]
        ]
    for place in lookup([name for name in named if name is not None], labels).tolist():
        if place >= 0:
            return labels[place]
    if not len(rows):
        return None
    # Two labels tie, and then the rarer is the decision.
    gap = c.clear_gap(c.tables.selected.table[rows], c.group_items)[0].round(12)
    return labels[rows[np.lexsort((-rows, c.totals[rows], -gap))[0]]]
