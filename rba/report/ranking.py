"""The reports on rankings: each group's share of exposure beside its target, and the NDCG."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rba.core.json_values import Json
from rba.core.words import percent, plural
from rba.report.calibration import answer, next_step
from rba.report.canvas import as_percent, inches, legend_below, short
from rba.report.document import (
    TONES,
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

MOST_DRAWN = 20


def ranking_audit_document(audit: Json) -> Document:
    headline = audit_headline(audit) if audit["requirements"] else audit["verdict"]["headline"]
    messages = [finding["message"] for finding in audit["requirements"]]
    return Document(
        title=f"Audit of rankings by {attribute_of(audit)}",
        headline=Line(headline, TONES[audit["passed"]]),
        findings=[Line(joined(*messages, audit["verdict"]["coverage"]))],
        sections=[
            Section("result", "Result", [_results("result", {"Found": audit})]),
            _groups({"Found": audit}),
        ],
        cautions=[warning["message"] for warning in audit["warnings"]],
        next_step="rba calibrate --require exposure=0.05 reorders the lists as little as a limit allows."
        * (not audit["passed"]),
    )


def ranking_calibration_document(summary: Json) -> Document:
    before, after, holdout = summary["before"], summary["after"], summary["holdout"]
    headline, findings = answer(summary, doubtful=False)
    table = _results("this-corpus", {"Model": before, "Calibrated": after, "Rule": summary["rule"]["after"]})
    remark = "The calibrated lists are made together, for these queries. The rule ranks each new query alone."
    sections = [Section("fitted", "Result", [replace(table, caption=joined(table.caption, remark))])]
    if holdout:
        new = _results("holdout", {"Model": holdout["before"], "With the rule": holdout["after"]})
        fitted = replace(table, title="On the queries that the rule was fitted on", caption=remark)
        sections = [
            Section("new", "Result", [replace(new, title=f"On the new queries ({holdout['corpus']})")]),
            Section("fitted", "", [fitted], spare=True),
        ]
    bound = summary["score_lost_bound"]
    cost = joined(
        *(
            f"The nearest margin that can be met is {each['nearest']:g}, and these lists meet it."
            for each in summary["conflicts"]
        ),
        f"Changed the rank of {summary['changed']:,} of {plural(summary['items'], 'candidate')} "
        f"({percent(summary['changed'] / summary['items'])}), and kept their order within each group. "
        f"That gives up {amount(summary['score_lost'])} of the summed score x exposure.",
        None
        if bound is None or summary["conflicts"]
        else f"No lists that meet the limit give up less than {amount(bound)}.",
        summary["check"] and f"The independent checker: {summary['check']['proved']}",
    )
    return Document(
        title=f"Calibration of the rankings in {summary['corpus']} by {attribute_of(before)}",
        headline=headline,
        findings=[*findings, Line(cost)],
        sections=[*sections, _groups({"Model": before, "Calibrated": after})],
        cautions=[caution["message"] for caution in summary["cautions"]],
        next_step=next_step(summary),
        record=[("Items", f"{summary['corpus']}, {plural(summary['items'], 'candidate')}")],
    )


def _results(id: str, audits: Mapping[str, Json]) -> ReportTable:
    first = next(iter(audits.values()))
    judged = first["ndcg"] is not None
    columns = {
        "Figure": [capital(family(first["gaps"][0]).title), *[f"NDCG@{first['ranking']['top']}"] * judged],
        "Required": ["".join(map(limit_of, first["requirements"])), *[""] * judged],
        **{
            header: [
                cell_of((audit["requirements"] or audit["gaps"])[0]),
                *[figure(audit["ndcg"], ".4f")] * judged,
            ]
            for header, audit in audits.items()
        },
    }
    caption = joined(
        defined(first["gaps"]), "Rank r has the exposure 1 / log2(1 + r).", "Ranges are 95% intervals."
    )
    return ReportTable(id, columns, caption=caption)


def _groups(audits: Mapping[str, Json]) -> Section:
    first = next(iter(audits.values()))
    groups, target = first["groups"], f"Share of {first['against']}"
    columns = {
        "Group": [group["group"] for group in groups],
        "Candidates": figures(groups, "items", ","),
        target: figures(groups, "share", ".1%"),
        **{
            f"Exposure, {header.lower()}" if len(audits) > 1 else "Share of exposure": figures(
                audit["groups"], "exposure_share", ".1%"
            )
            for header, audit in audits.items()
        },
    }
    shown = [g for g in range(len(groups)) if all(a["groups"][g]["gap"] is not None for a in audits.values())]
    drawn = sorted(shown, key=lambda g: -abs(groups[g]["gap"]))[:MOST_DRAWN]
    caption = "Each group's share of exposure less its target, with a 95% interval. The limit is shaded."
    plot = Figure("exposure", partial(_gaps, audits, drawn), caption)
    table = ReportTable("groups", columns, noun="groups", optional=["Candidates"])
    return Section("by-group", "By group", [table, plot if drawn else None], spare=len(audits) > 1)


def _gaps(audits: Mapping[str, Json], drawn: list[int]) -> list[Panel]:
    first = next(iter(audits.values()))
    names = [short(first["groups"][g]["group"], 18) for g in drawn]

    def draw(axes: Axes) -> None:
        for finding in first["requirements"]:
            axes.axvspan(-finding["limit"], finding["limit"], color="0.5", alpha=0.15, linewidth=0)
        axes.axvline(0, color="0.5", linewidth=0.8)
        for turn, (header, audit) in enumerate(audits.items()):
            groups = [audit["groups"][g] for g in drawn]
            rows = [row + 0.24 * (turn - (len(audits) - 1) / 2) for row in range(len(drawn))]
            reach = [(group["interval"] or [group["gap"]])[-1] - group["gap"] for group in groups]
            axes.errorbar([group["gap"] for group in groups], rows, xerr=reach, fmt="os"[turn], label=header)
        axes.set_yticks(range(len(drawn)), names)
        axes.set(
            title="Exposure by group",
            xlabel="Share of exposure less the target",
            ylim=(len(drawn) - 0.5, -0.5),
        )
        as_percent(axes.xaxis, None)
        legend_below(axes, 2)

    margins = (0.25 + max(map(inches, names)), 0.9, 0.2, 0.4)
    return [Panel(draw, "Each group's share of exposure less its target", 1.6 + 0.4 * len(drawn), margins)]
