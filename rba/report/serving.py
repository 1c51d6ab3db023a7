"""Reports on a rule in use: a file that was decided, a stream's standing, and the monitor's alarms."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rba.core.json_values import Json
from rba.core.words import plural
from rba.report.answer import changed
from rba.report.calibration import moves
from rba.report.canvas import BAND, BLUE, GREY, INK, RED, legend_below, short
from rba.report.document import (
    Document,
    Figure,
    Line,
    Panel,
    Points,
    ReportTable,
    Section,
    Tone,
    capital,
    figures,
    joined,
    sentence,
)
from rba.report.findings import family, stated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STANDINGS: dict[bool | None, tuple[str, Tone]] = {
    True: ("The stream meets its requirements", "within"),
    False: ("The stream does not meet its requirements", "outside"),
    None: ("The stream has too few items to check its requirements", "inconclusive"),
}

_COUNTED = {
    "forced": "Forced to keep a limit, and marked in the column 'forced' for a person to review",
    "outside": "Marked in the column 'outside', as a limit did not hold just after the decision",
    "repeated": "Decided before, so given their first answer, marked 'repeated' and not counted again",
    "unknown": "Let through with the model's answer, as the rule lacks their label or group",
}
"""By its key in a stream's summary, what is true of that many items of this run."""


def apply_document(summary: Json) -> Document:
    """What `rba apply` reports, with a state or without."""
    stream = summary["stream"]
    decided = Line(changed(summary, summary.get("group_known", True)))
    ranked = bool(stream and stream["audit"].get("ranking"))
    unit = "list" if ranked else "item"
    counts = [(stream.get(key), text, unit) for key, text in _COUNTED.items()] if stream else []
    counts.append((summary["ungrouped"], "Without a group, and so held to no limit between groups", "item"))
    findings = [Line(f"{text}: {plural(count, noun)}.") for count, text, noun in counts if count]
    table = replace(
        moves("moves", summary["moves"], summary.get("positive")), title="Who gained or lost a label"
    )
    next_step = (
        "A fixed rule can miss its limits on new items. To measure these, run "
        "rba audit --rule RULE --predictions FILE on the file that was written."
    )
    if ranked:
        next_step = "rba state explain STATE QUERY shows the ranks that one query was given."
    elif stream:
        next_step = (
            "rba state explain STATE ID says why one item got its answer, and rba state override changes it."
        )
    return Document(
        title="Decisions by the rule",
        headline=_standing(stream) if stream else decided,
        findings=[*_figures(stream["audit"]), decided, *findings] if stream else findings,
        sections=[Section("changes", "", [table])],
        cautions=stream["warnings"] if stream else (),
        next_step=next_step,
    )


def _standing(stream: Json) -> Line:
    verdict, tone = _STANDINGS[stream["met"]]
    period = f" in the period {stream['period']}" if stream["period"] else ""
    return Line(f"{verdict}, after {plural(stream['items'], 'decision')}{period}.", tone)


def _figures(audit: Json) -> list[Line]:
    checked = (each for each in audit["requirements"] if each["met"] is not None)
    return [Line(joined(sentence(stated(each)), "" if each["met"] else each["message"])) for each in checked]


def monitor_document(summary: Json) -> Document:
    """What `rba monitor` reports."""
    alarms, watched = summary["alarms"], summary["requirements"]
    tone: Tone = "outside" if alarms else "inconclusive" if summary["unwatched"] else "within"
    risk = (
        f"Decisions that meet the requirements raise an alarm in at most "
        f"{100 * (1 - summary['confidence']):.6g}% of runs, however often one looks."
    )
    unseen = "A figure may lie past its limit by chance, so a small breach takes many decisions to raise one."
    columns = _where(watched) | {
        "So far": figures(watched, "value", ".3f"),
        "Limit": figures(watched, "limit", "g"),
        "Labels watched": figures(watched, "checked", ","),
        "Alarms": figures(watched, "alarms", ","),
    }
    raised = _where(alarms) | {
        "Time": [alarm["time"] or "" for alarm in alarms],
        "From decision": figures(alarms, "since", ","),
        "To": figures(alarms, "item", ","),
        "Value": figures(alarms, "value", ".3f"),
        "Limit": figures(alarms, "limit", "g"),
    }
    caption = "Each requirement is shown where it first raised an alarm, or else where it is nearest to one."
    refit = (
        "Fit the rule again on recent items with rba calibrate, or serve it with --state, which keeps the "
        "limits while it decides."
    )
    return Document(
        title=f"Monitor of the decisions in {summary['source']}",
        headline=Line(summary["headline"], tone),
        findings=[Line(joined(risk, "" if alarms else unseen))],
        sections=[
            Section(
                "result",
                "Result",
                [
                    Points([alarm["message"] for alarm in alarms], tone="outside", noun="alarms"),
                    ReportTable(
                        "requirements", columns, caption=caption, names=3, optional=["Labels watched"]
                    ),
                    _courses(watched, alarms),
                ],
            )
        ],
        cautions=[
            *(f"Not watched: {each['name']}, as {each['reason']}." for each in summary["unwatched"]),
            *summary["warnings"],
        ],
        next_step=refit if alarms else "",
        details=lambda: [
            Section(
                "raised",
                "Every alarm",
                [ReportTable("alarms", raised, names=4 if any(raised["Time"]) else 3, noun="alarms")],
            )
        ],
    )


def _where(entries: Sequence[Json]) -> Json:
    return {
        "Requirement": [capital(family(each).title) for each in entries],
        "Label": [each["label"] + _stratum(each) for each in entries],
        "Groups": [", ".join(each["groups"]) for each in entries],
    }


def _stratum(entry: Json) -> str:
    return "" if entry.get("stratum") is None else f", in {entry['stratum']}"


def _courses(watched: Sequence[Json], alarms: Sequence[Json]) -> Figure | None:
    first = {alarm["name"]: alarm for alarm in reversed(alarms) if not alarm.get("hidden")}
    shown = [each for each in watched if not each.get("hidden")]
    caption = (
        "A difference is the second group's rate less the first's. The shaded side is inside the limit. "
        "A stretch is a twentieth of the decisions, and some fall outside by chance. A red bar spans the "
        "decisions that raised the alarm."
    )
    panels = [course(each, first.get(each["name"])) for each in shown]
    return Figure("monitor", lambda: panels, caption) if panels else None


def course(requirement: Json, alarm: Json | None) -> Panel:
    limit, so_far, stretches = (requirement[key] for key in ("limit", "so_far", "stretches"))
    kind = family(requirement)
    groups = ", ".join(short(group, 10) for group in requirement["groups"])
    where = f"{short(requirement['label'], max(36 - len(groups), 8))}: {groups}"

    def draw(axes: Axes) -> None:
        edges, values = np.array(stretches["edges"]), np.array(stretches["value"], dtype=float)
        axes.plot(so_far["item"], np.array(so_far["value"], dtype=float), color=BLUE, label="All so far")
        axes.plot((edges[1:] + edges[:-1]) / 2, values, "o", color=GREY, markersize=3.5, label="Each stretch")
        axes.axhline(limit, color=INK, linewidth=0.9, linestyle="--", label=f"Limit {limit:g}")
        # The first few decisions swing widely, and would flatten the rest.
        low, high = np.nanmin([*values, limit]), np.nanmax([*values, limit])
        low, high = low - (pad := 0.15 * (high - low) or 0.05), high + pad
        axes.axhspan(*((limit, high) if kind.ratio else (low, limit)), color=BAND, linewidth=0, zorder=0)
        if alarm is not None:
            axes.axvline(alarm["item"], color=RED, label="First alarm")
            axes.plot([alarm["since"], alarm["item"]], [alarm["value"]] * 2, color=RED, linewidth=2.5)
        axes.set(title=where, ylabel=capital(kind.title))
        axes.set(xlim=(0, edges[-1] * 1.01), ylim=(low, high))
        _mark_times(axes, so_far)
        legend_below(axes, 4)

    alt = f"The {kind.title} over the decisions, against its limit of {limit:g}"
    alt += "" if alarm is None else f", with the first alarm after {alarm['item']:,}"
    return Panel(draw, alt, 3.5, (0.8, 0.9, 0.45, 0.4))


def _mark_times(axes: Axes, so_far: Json) -> None:
    """The axis counts decisions. With times, its marks say when those were made."""
    items, times = so_far["item"], so_far["time"]
    if times[0] is None:
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10], integer=True)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set_xlabel("Decisions")
        return
    marks = np.searchsorted(items, np.linspace(0, items[-1], 4)).tolist()
    texts = [times[mark] for mark in marks]
    if all(re.match(r"\d{4}-\d\d-\d\d[T ]", text) for text in texts):
        days = [text[:10] for text in texts]
        texts = days if len(set(days)) == len(days) else [f"{t[5:10]} {t[11:16]}" for t in texts]
    axes.set_xticks([items[mark] for mark in marks], [short(text, 13) for text in texts])
    axes.set_xlabel(f"{items[-1]:,} decisions, evenly spaced")
