"""Reports on outputs that are numbers and no labels: continuous scores, and the ranks of candidates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rba.core.json_values import Json
from rba.core.words import percent, plural
from rba.report.answer import answer, least
from rba.report.audit import selection_table
from rba.report.canvas import as_percent, inches, legend_below, short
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
from rba.report.findings import (
    Audits,
    attribute_of,
    audit_headline,
    cell_of,
    defined,
    family,
    first_of,
    limit_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES, MOST_DRAWN = 6, 20
_ERRORS = {"rmse": "Root mean squared error", "mae": "Mean absolute error"}


@dataclass(frozen=True)
class OutputKind:
    """What the reports on one kind of output say in a way of their own.

    Attributes:
        name: The outputs, in the plural, and `noun` what one row of the input is.
        results: The table of the gaps and the task's score, by its id.
        groups: The section on each group.
        cost: What a calibration changed, and what that cost.
        fix: The next step after an audit that did not pass.
    """

    name: str
    noun: str
    results: Callable[[str, Audits], ReportTable]
    groups: Callable[[Audits], Section]
    cost: Callable[[Json], str]
    fix: str

    def audit_document(self, audit: Json) -> Document:
        audits, selection = {"Found": audit}, audit.get("selection")
        headline = audit_headline(audit) if audit["requirements"] else audit["verdict"]["headline"]
        messages = [finding["message"] for finding in audit["requirements"]]
        title = "Who is selected, if that means a score above the median"
        return Document(
            title=f"Audit of {self.name} by {attribute_of(audit)}",
            headline=Line(headline, TONES[audit["passed"]]),
            findings=[Line(joined(audit["verdict"]["coverage"], *messages))],
            sections=[
                Section("result", "Result", [self.results("results", audits)]),
                self.groups(audits),
                Section(
                    "scored",
                    "",
                    [selection_table("selection", selection, title)] if selection else [],
                    spare=True,
                ),
            ],
            cautions=[warning["message"] for warning in audit["warnings"]],
            next_step=self.fix if audit["passed"] is False or not audit["requirements"] else "",
        )

    def calibration_document(self, summary: Json) -> Document:
        before, after, holdout = summary["before"], summary["after"], summary["holdout"]
        fitted = self.results(
            "this-corpus", {"Model": before, "Calibrated": after, "Rule": summary["rule"]["after"]}
        )
        remark = f"Calibrated is the fix of these {self.noun}s, and Rule is what you deploy."
        sections = [Section("fitted", "Result", [replace(fitted, caption=joined(fitted.caption, remark))])]
        if holdout:
            new = self.results("holdout", {"Model": holdout["before"], "With the rule": holdout["after"]})
            fitted = replace(fitted, title=f"On the {self.noun}s that the rule was fitted on", caption=remark)
            sections = [
                Section(
                    "new", "Result", [replace(new, title=f"On the new {self.noun}s ({holdout['corpus']})")]
                ),
                Section("fitted", "", [fitted], spare=True),
            ]
        sections.append(self.groups({"Model": before, "Calibrated": after}))
        return replace(answer(summary, self.cost(summary), self.noun), sections=sections)


def _changed(summary: Json, noun: str) -> str:
    count, items = summary["changed"], summary["items"]
    share = percent(count / items)
    return f"{count:,} of {plural(items, noun)} ({share}), and kept their order within each group."


def _score_cost(summary: Json) -> str:
    lost = f"The summed squared change is {amount(summary['score_lost'])}{least(summary)}."
    return f"Changed {_changed(summary, 'score')} {lost}"


def _score_results(id: str, audits: Audits) -> ReportTable:
    def column(audit: Json) -> list[str | Cell]:
        required = {finding["name"]: finding for finding in audit["requirements"]}
        gaps = [cell_of(required.get(gap["name"], gap)) for gap in audit["gaps"]]
        return [*gaps, *(figure((audit["error"] or {}).get(key), ",.4g") for key in errors)]

    first = first_of(audits)
    errors = _ERRORS if first["error"] else {}
    limits = {finding["name"]: limit_of(finding) for finding in first["requirements"]}
    columns: Json = {
        "Figure": [*(capital(family(gap).title) for gap in first["gaps"]), *errors.values()],
        "Required": [*(limits.get(gap["name"], "") for gap in first["gaps"]), *[""] * len(errors)],
        **{header: column(audit) for header, audit in audits.items()},
    }
    caption = joined(defined(first["gaps"]), "Ranges are 95% intervals.")
    return ReportTable(id, columns, caption=caption, optional=["Required"])


def _score_groups(audits: Audits) -> Section:
    groups = first_of(audits)["groups"]
    columns = {
        "Group": [group["group"] for group in groups],
        "Items": [NOTHING if group["items"] is None else f"{group['items']:,.0f}" for group in groups],
    }
    for key in ("mean", "median"):
        for header, audit in audits.items():
            title = f"{capital(key)}, {header.lower()}" if len(audits) > 1 else capital(key)
            columns[title] = figures(audit["groups"], key, ",.5g")
    drawn = sorted((g for g in groups if g["percentiles"]), key=lambda g: -g["items"])[:MOST_CURVES]
    caption = "The widest upright gap between two curves is the Kolmogorov-Smirnov distance."
    plot = Figure("distributions", partial(_curves, audits, [g["group"] for g in drawn]), caption)
    table = ReportTable("groups", columns, noun="groups")
    return Section("by-group", "By group", [table, plot if drawn else None], spare=len(audits) > 1)


def _curves(audits: Audits, names: list[str]) -> list[Panel]:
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
        axes.set(
            title=header if len(audits) > 1 else "Scores",
            xlabel="Score",
            ylabel="Items at or below the score",
        )
        axes.set(ylim=(0, 1), xlim=(low - room, scores.max() + room))
        as_percent(axes.yaxis)
        axes.grid(axis="y")
        legend_below(axes, 3)

    alt = "Each group's cumulative distribution of scores"
    return [Panel(partial(draw, header), f"{alt}. {header}", 3.4, (0.8, 1.0, 0.2, 0.4)) for header in audits]


def _ranking_cost(summary: Json) -> str:
    return joined(
        *(
            f"The nearest limit that can be met is {each['nearest']:g}, and these lists meet it."
            for each in summary["conflicts"]
        ),
        f"Changed the rank of {_changed(summary, 'candidate')}",
        f"That costs {amount(summary['score_lost'])} of the scores summed by exposure{least(summary)}.",
    )


def _ranking_results(id: str, audits: Audits) -> ReportTable:
    first = first_of(audits)
    judged = first["ndcg"] is not None
    columns: Json = {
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
        defined(first["gaps"]),
        "Exposure is the attention that a rank gets: 1 for the first, and less below.",
        "NDCG is 1 for the best order by true relevance." if judged else "",
        "Ranges are 95% intervals.",
    )
    return ReportTable(id, columns, caption=caption, optional=["Required"])


def _ranking_groups(audits: Audits) -> Section:
    first = first_of(audits)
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
    plot = Figure("exposure", partial(_exposures, audits, drawn), caption)
    table = ReportTable("groups", columns, noun="groups", optional=["Candidates"])
    return Section("by-group", "By group", [table, plot if drawn else None], spare=len(audits) > 1)


def _exposures(audits: Audits, drawn: list[int]) -> list[Panel]:
    first = first_of(audits)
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


KINDS = {
    "continuous": OutputKind(
        "scores",
        "item",
        _score_results,
        _score_groups,
        _score_cost,
        "rba calibrate --continuous changes the scores as little as a limit allows.",
    ),
    "ranking": OutputKind(
        "rankings",
        "candidate",
        _ranking_results,
        _ranking_groups,
        _ranking_cost,
        "rba calibrate, given the same options and a limit, reorders the lists as little as it allows.",
    ),
}
"""By an audit's `basis`."""
