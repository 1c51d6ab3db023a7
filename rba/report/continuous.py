"""The reports on continuous scores: the gaps, the error, and each group's distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rba.core.json_values import Json
from rba.core.words import percent, plural
from rba.report.audit import selection_table
from rba.report.calibration import answer, next_step
from rba.report.canvas import as_percent, legend_below, short
from rba.report.document import (
    NOTHING,
    TONES,
    Cell,
    Document,
    Figure,
    Line,
    Panel,
    ReportTable,
    Section,
    amount,
    capital,
    figure,
    figures,
    joined,
)
from rba.report.findings import attribute_of, audit_headline, cell_of, defined, family, limit_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 6
_ERRORS = {"rmse": "Root mean squared error", "mae": "Mean absolute error"}


def continuous_audit_document(audit: Json) -> Document:
    headline = audit_headline(audit) if audit["requirements"] else audit["verdict"]["headline"]
    messages = [finding["message"] for finding in audit["requirements"]]
    rows, title = audit.get("selection"), "Who is selected, if that means a score above the median"
    scoring = Section("scored", "", [selection_table("selection", rows, title)] if rows else [], spare=True)
    return Document(
        title=f"Audit of continuous scores by {attribute_of(audit)}",
        headline=Line(headline, TONES[audit["passed"]]),
        findings=[Line(joined(audit["verdict"]["coverage"], *messages))],
        sections=[
            Section("result", "Result", [_gaps("gaps", {"Found": audit})]),
            _groups({"": audit}),
            scoring,
        ],
        cautions=[warning["message"] for warning in audit["warnings"]],
        next_step="rba calibrate --continuous changes the scores as little as a limit allows."
        * (not audit["passed"]),
    )


def continuous_calibration_document(summary: Json) -> Document:
    before, holdout = summary["before"], summary["holdout"]
    headline, findings = answer(summary, doubtful=False)
    fitted = {"Model": before, "Calibrated": summary["after"], "Rule": summary["rule"]["after"]}
    table = _gaps("this-corpus", fitted)
    remark = "Calibrated scores are made together, for these items. The rule maps each new score alone."
    sections = [Section("fitted", "Result", [replace(table, caption=joined(table.caption, remark))])]
    if holdout:
        new = {"Model": holdout["before"], "With the rule": holdout["after"]}
        shown = replace(table, title="On the items that the rule was fitted on", caption=remark)
        sections = [
            Section(
                "new",
                "Result",
                [replace(_gaps("holdout", new), title=f"On the new items ({holdout['corpus']})")],
            ),
            Section("fitted", "", [shown], spare=True),
        ]
    share = percent(summary["changed"] / summary["items"])
    cost = (
        f"Changed {summary['changed']:,} of {plural(summary['items'], 'score')} ({share}), and kept their "
        f"order within each group. The summed squared change is {amount(summary['score_lost'])}, "
        "the least possible."
    )
    return Document(
        title=f"Calibration of {summary['corpus']} by {attribute_of(before)}",
        headline=headline,
        findings=[*findings, Line(cost)],
        sections=[*sections, _groups({"Model": before, "Calibrated": summary["after"]})],
        cautions=[caution["message"] for caution in summary["cautions"]],
        next_step=next_step(summary),
        record=[("Items", f"{summary['corpus']}, {plural(summary['items'], 'item')}")],
    )


def _gaps(id: str, audits: Mapping[str, Json]) -> ReportTable:
    def column(audit: Json) -> list[str | Cell]:
        required = {finding["name"]: finding for finding in audit["requirements"]}
        gaps = [cell_of(required.get(gap["name"], gap)) for gap in audit["gaps"]]
        return [*gaps, *(figure((audit["error"] or {}).get(key), ",.4g") for key in errors)]

    first = next(iter(audits.values()))
    errors = _ERRORS if first["error"] else {}
    limits = {finding["name"]: limit_of(finding) for finding in first["requirements"]}
    columns: Json = {
        "Figure": [*(capital(family(gap).title) for gap in first["gaps"]), *errors.values()],
        "Required": [*(limits.get(gap["name"], "") for gap in first["gaps"]), *[""] * len(errors)],
        **{header: column(audit) for header, audit in audits.items()},
    }
    return ReportTable(id, columns, caption=joined(defined(first["gaps"]), "Ranges are 95% intervals."))


def _groups(audits: Mapping[str, Json]) -> Section:
    groups = next(iter(audits.values()))["groups"]
    columns = {
        "Group": [group["group"] for group in groups],
        "Items": [NOTHING if group["items"] is None else f"{group['items']:,.0f}" for group in groups],
    }
    for key in ("mean", "median"):
        for header, audit in audits.items():
            title = f"{capital(key)}, {header.lower()}" if header else capital(key)
            columns[title] = figures(audit["groups"], key, ",.5g")
    drawn = sorted((g for g in groups if g["percentiles"]), key=lambda g: -g["items"])[:MOST_CURVES]
    caption = "The widest upright gap between two curves is the Kolmogorov-Smirnov distance."
    plot = Figure("distributions", partial(_curves, audits, [g["group"] for g in drawn]), caption)
    table = ReportTable("groups", columns, noun="groups")
    return Section("by-group", "By group", [table, plot if drawn else None], spare=len(audits) > 1)


def _curves(audits: Mapping[str, Json], names: list[str]) -> list[Panel]:
    curves = {
        header: {group["group"]: group["percentiles"] for group in audit["groups"] if group["group"] in names}
        for header, audit in audits.items()
    }
    scores = np.array([list(each.values()) for each in curves.values()])
    low, room = scores.min(), 0.03 * np.ptp(scores) or 1

    def draw(header: str, axes: Axes) -> None:
        for (name, percentiles), style in zip(
            curves[header].items(), ["-", "--", "-.", ":"] * 2, strict=False
        ):
            levels = np.arange(1, len(percentiles) + 1) / (len(percentiles) + 1)
            axes.plot(percentiles, levels, linestyle=style, label=f" {short(name, 16)}")
        axes.set(title=header or "Scores", xlabel="Score", ylabel="Items at or below the score")
        axes.set(ylim=(0, 1), xlim=(low - room, scores.max() + room))
        as_percent(axes.yaxis)
        axes.grid(axis="y")
        legend_below(axes, 3)

    alt = "Each group's cumulative distribution of scores"
    return [Panel(partial(draw, header), f"{alt}. {header}", 3.4, (0.8, 1.0, 0.2, 0.4)) for header in audits]
