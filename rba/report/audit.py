"""The report of an audit, and the sections on groups and labels that a calibration's report shares.

A section takes its audits by their captions: one for an audit, and two for before and after a fix.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from rba.constraints.families import TOTAL
from rba.core.json_values import Json
from rba.core.words import listed, plural
from rba.report import shares
from rba.report.canvas import BAND, BLUE, GREY, INK, as_percent, inches, legend_below, short
from rba.report.document import (
    NOTHING,
    Cell,
    Definitions,
    Document,
    Figure,
    Line,
    Panel,
    Points,
    ReportTable,
    Section,
    Tone,
    bounds,
    capital,
    figure,
    figures,
    joined,
    rate,
)
from rba.report.findings import (
    Audits,
    attribute_of,
    audit_headline,
    caveats,
    cell_of,
    defined,
    family,
    first_of,
    is_clear,
    last_of,
    limit_of,
    margin_of,
    reference_name,
    results,
    yes_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_PLOTTED = 12
_DOTS: tuple[Json, ...] = (
    {"color": GREY, "marker": "o", "markerfacecolor": "white"},
    {"color": BLUE, "marker": "o"},
)


def audit_document(audit: Json) -> Document:
    """What `rba audit` reports."""
    audits, selection = {"Found": audit}, audit.get("selection", ())
    lifted, cautions = sorted_out(audit["warnings"], audit)
    if _only_measures(audit):
        # The selection table has the rates that these would repeat.
        lifted = []
    tone: Tone = "outside" if is_clear(audit) else "inconclusive"
    if audit["passed"] and not (lifted or caveats(audit)):
        tone = "within"
    margin_alone = audit["requirements"] == [margin_of(audit)]
    # With one requirement on the selection rates, the headline and the selection table say it all.
    repeats = len(audit["requirements"]) == 1 and not (margin_of(audit) and audit["constrained"])
    table = results("results", audits, remark=shares.in_scale(audit))
    return Document(
        title=f"Audit by {attribute_of(audit)}",
        headline=Line(audit["verdict"]["headline"] if margin_alone else audit_headline(audit), tone),
        findings=[*lifted, Line(_checked(audit)), Line(_side_assumed(audit), "inconclusive")],
        next_step=_next_step(audit),
        sections=[
            Section("result", "Result", [table], spare=bool(selection) and repeats),
            strata(audits),
            Section(
                "by-group",
                "Each group",
                [_selected(audit) or group_rates("yes-no", audits), rates_figure(audits)],
            ),
            worst_labels(audits),
        ],
        cautions=cautions,
        details=lambda: [*_more_selection(selection), *audit_details(audits)],
    )


def _checked(audit: Json) -> str:
    """What was checked, of whom, and where the headline's figure comes from."""
    words, groups = audit["verdict"], ""
    if audit["groups"] and audit["requirements"] == [margin_of(audit)] and not audit.get("selection"):
        by = f" by {audit['attribute']}" if audit["attribute"] else ""
        groups = f"The groups{by} are {listed([group['group'] for group in audit['groups']], 4)}."
    return joined(words["coverage"], words["meaning"], groups)


def _side_assumed(audit: Json) -> str:
    """An impact ratio of a harm ranks the groups the wrong way round, so a guess at the side is stated."""
    selection, given = audit.get("selection"), audit["constraints"]
    if not selection or given["favorable"] or given["adverse"]:
        return ""
    label = selection[0]["label"]
    return f"Impact ratios take '{label}' as wanted. If it is a harm, add --adverse {shlex.quote(label)}."


def sorted_out(cautions: Sequence[Json], audit: Json) -> tuple[list[Line], list[str]]:
    """The cautions that stand beside the headline, and the rest."""
    # A yes/no task can match its reference while the groups' rates lie far apart.
    unasked = yes_label(audit) and not any(family(each).on == "rates" for each in audit["requirements"])
    codes = ("regrouped", "selection_gap") if unasked else ("regrouped",)
    lifted = [Line(caution["message"], "inconclusive") for caution in cautions if caution["code"] in codes]
    return lifted, [caution["message"] for caution in cautions if caution["code"] not in codes]


def _only_measures(audit: Json) -> bool:
    """Whether it gives selection rates, with no reference and no requirement to judge them by."""
    unreferenced = all(group["reference_share"] is None for group in audit["groups"])
    return bool(audit.get("selection")) and unreferenced and audit["requirements"] == [margin_of(audit)]


def _next_step(audit: Json) -> str:
    if _only_measures(audit):
        return "To hold the groups to a limit, add one such as --require impact=0.8."
    if audit["passed"] is None:
        return ""
    if audit["passed"]:
        sharing = "" if audit.get("provenance") else "--out DIR writes a page to share."
        return joined("Audit again whenever the model or the items change.", sharing)
    return (
        "To fix that, run rba calibrate on the model's scores with the same requirements. "
        "With --fail-on-violation, this audit exits with 3."
    )


def _selected(audit: Json) -> ReportTable | None:
    """The selection table over all strata."""
    if not (rows := [row for row in audit.get("selection", ()) if row["stratum"] is None]):
        return None
    given, findings = audit["constraints"], audit["requirements"]
    who = f"is spared '{given['adverse']}'" if given["adverse"] else f"gets '{rows[0]['label']}'"
    remark = ""
    if any(each.get("unchecked_groups") and not each.get("small_groups") for each in findings):
        remark = f"The headline's figure is among groups of {given['min_group']} or more."
    deciding = audit["gaps"][:1] if _only_measures(audit) else findings
    named = [group for each in deciding for group in each.get("groups") or ()]
    return selection_table("selection", rows, f"Who is selected ({who})", remark, named)


def selection_table(
    id: str, rows: Sequence[Json], title: str = "", remark: str = "", named: Sequence[str] = ()
) -> ReportTable:
    """Each category's applicants, number selected, rate and impact ratio, as auditors publish them.

    A table that is cut short keeps the `named` groups, and then the lowest ratios.
    """
    rows = _largest_first(rows)
    columns = _categories(rows)
    names, without = len(columns), figures(rows, "impact_ratio_excluding_small", ".3f")
    ratios = [_ratio(row, "impact_ratio", "interval") for row in rows]
    differs = any(other not in (cell.text, NOTHING) for cell, other in zip(ratios, without, strict=True))
    columns |= {
        "Applicants": figures(rows, "applicants", ",.0f"),
        "Selected": figures(rows, "selected", ",.0f"),
        "Selection rate": figures(rows, "selection_rate", ".1%"),
        "Impact ratio": ratios,
        "Ratio without *": without if differs else None,
    }
    shown = [place for place, row in enumerate(rows) if not row.get("hidden")]
    highest = "highest" if len(shown) == len(rows) else "highest that is shown"
    told = [f"An impact ratio is a group's selection rate over the {highest}, with its 95% interval."]
    if any(rows[place]["under_two_percent"] for place in shown):
        told.append("A * marks under 2% of the applicants.")
    unknown = {row["attribute"]: row["unknown"] for row in rows if row["stratum"] is None and row["unknown"]}
    if missing := [f"{count:,.0f} for {attribute}" for attribute, count in unknown.items()]:
        told.append(f"Applicants with no known group are in no row: {', '.join(missing)}.")
    lowest = sorted(shown, key=lambda place: rows[place]["impact_ratio"] or 0)[:1]
    return ReportTable(
        id,
        columns,
        title,
        joined(*told, remark),
        names,
        optional=("Ratio without *", "Attribute"),
        noun="rows",
        vital=[*(place for place in shown if rows[place]["group"] in named), *lowest],
        parts=[(row["stratum"], row["attribute"]) for row in rows],
    )


def _more_selection(selection: Sequence[Json]) -> Iterator[Section]:
    if by_stratum := [row for row in selection if row["stratum"] is not None]:
        yield Section(
            "selected-by-stratum",
            "Who is selected in each stratum",
            [selection_table("selection-strata", by_stratum)],
        )
    if scored := _largest_first([row for row in selection if "scoring_rate" in row]):
        columns = _categories(scored)
        counted: Json = {
            "Applicants": figures(scored, "applicants", ",.0f"),
            "Above the median": figures(scored, "above_median", ",.0f"),
            "Scoring rate": figures(scored, "scoring_rate", ".1%"),
            "Impact ratio": [_ratio(row, "scoring_ratio", "scoring_interval") for row in scored],
        }
        caption = "A scoring rate is the part of a group whose score is above the median of all applicants."
        table = ReportTable("scoring", columns | counted, "", caption, len(columns), ("Attribute",), "rows")
        yield Section("scored", "Who scores above the median", [table])


def _largest_first(rows: Sequence[Json]) -> list[Json]:
    """Within each stratum and attribute, so that a table that is cut short keeps most of the people."""
    tables = groupby(rows, key=lambda row: (row["stratum"], row["attribute"]))
    return [row for _, table in tables for row in sorted(table, key=lambda row: -(row["applicants"] or 0))]


def _categories(rows: Sequence[Json]) -> Json:
    """The columns that name a row of the selection table."""
    columns: Json = {"Stratum": [row["stratum"] or "All" for row in rows]} if rows[-1]["stratum"] else {}
    columns["Group"] = [_group(row, starred=row["under_two_percent"]) for row in rows]
    if rows[0]["attribute"] != rows[-1]["attribute"]:
        columns["Attribute"] = [row["attribute"] for row in rows]
    return columns


def _ratio(row: Json, key: str, interval: str) -> Cell:
    return Cell(figure(row[key], ".3f"), note="highest" if row[key] == 1 else bounds(row[interval]))


def group_rates(id: str, audits: Audits, thresholds: Mapping[str, str] | None = None) -> ReportTable | None:
    """A yes/no task's groups: how often each gets the yes, rightly and wrongly, and from what score."""
    first = first_of(audits)
    if (label := yes_label(first)) is None or not (rows := group_rows(audits, label)):
        return None
    small = {group for finding in first["requirements"] for group in finding.get("unchecked_groups", ())}
    names = [group["group"] for group, _ in rows]
    headers = list(audits) if len(audits) > 1 else ["Selection rate"]
    harm = ", the adverse outcome" if first["constraints"]["adverse"] == label else ""
    columns: Json = {"Group": [_group(group, starred=group["group"] in small) for group, _ in rows]}
    if len(audits) == 1:
        columns["Items"] = figures((group for group, _ in rows), "items", ",.0f")
    for caption, cells in zip(headers, zip(*(each for _, each in rows), strict=True), strict=True):
        columns[caption] = [rate(cell.get("selection_rate"), cell.get("rate_interval")) for cell in cells]
    caught = [[{"rate": _caught(cell)} for cell in cells] for _, cells in rows]
    columns["True positive rate"] = [_steps(cells, "rate", ".0%") for cells in caught]
    columns["False positive rate"] = [_steps(cells, "false_positive_rate", ".0%") for _, cells in rows]
    ratios = _impact_ratios(last_of(audits), small)
    columns["New impact ratio"] = [figure(ratios.get(name), ".3f") for name in names]
    optional = ["True positive rate", "False positive rate", "Items"]
    on_errors = any(family(each).needs_truth for each in first["requirements"])
    optional.insert(2 if on_errors else 0, "New impact ratio")
    if thresholds:
        columns["Threshold"] = [thresholds.get(name, "") for name in names]
    starred = f"A * marks a group of under {first['constraints'].get('min_group')} items."
    named = {group for finding in last_of(audits)["requirements"] for group in finding.get("groups") or ()}
    return ReportTable(
        id,
        columns,
        f"Selection rate of '{label}'{harm}, with its 95% interval",
        starred if small.intersection(names) else "",
        optional=optional,
        noun="groups",
        vital=[place for place, name in enumerate(names) if name in named],
    )


def _impact_ratios(audit: Json, small: set[str]) -> dict[str, float]:
    """By group. Those that are `small` are left out, as they are of a requirement's figure."""
    rows = [
        row
        for row in audit.get("selection", ())
        if row["stratum"] is None and row["group"] not in small and row["selection_rate"] is not None
    ]
    highest: dict[str, float] = defaultdict(float)
    for row in rows:
        highest[row["attribute"]] = max(highest[row["attribute"]], row["selection_rate"])
    rows = [row for row in rows if highest[row["attribute"]]]
    return {row["group"]: row["selection_rate"] / highest[row["attribute"]] for row in rows}


def group_rows(audits: Audits, label: str) -> list[tuple[Json, list[Json]]]:
    """Each group that has items, the largest first, with its cell of `label` in each audit.

    Group columns that are held on their own are listed so, one after the other.
    """
    each = list(audits.values())
    columns = each[0]["attributes"] if each[0]["constraints"]["each_group"] else ()
    rows = []
    views: list[list[Json]] = [[audit["attributes"].get(column, {}) for audit in each] for column in columns]
    for view in views or [each]:
        cells = [_cells(audit, label) for audit in view]
        for group in sorted(view[0]["groups"], key=lambda group: -(group["items"] or 0)):
            if group["items"] or group.get("hidden"):
                rows.append((group, [found.get(group["group"], {}) for found in cells]))
    return rows


def strata(audits: Audits, whose: str = "") -> Section:
    """Under `--within`, each stratum's figure for each requirement. Those that fail come first."""
    first = first_of(audits)
    found = zip(*(audit["requirements"] for audit in audits.values()), strict=True)
    if _only_measures(first):
        found = zip([gap for gap in first["gaps"] if family(gap).ratio], strict=True)
    tables = [_strata(list(audits), each, n) for n, each in enumerate(found, 1) if each[0].get("strata")]
    return Section("strata", "Each stratum", [replace(table, title=table.title + whose) for table in tables])


def _strata(captions: Sequence[str], findings: Sequence[Json], number: int) -> ReportTable:
    first, kind = findings[0], family(findings[0])
    asked = {key: first.get(key) for key in ("name", "limit")}
    sides: list[dict[str, Json]] = [
        {row["stratum"]: asked | row for row in each["strata"]} for each in findings
    ]
    rows = sorted(sides[0].values(), key=lambda row: (row["value"] or 0) * (1 if kind.ratio else -1))
    last = sides[0] | sides[-1]
    rows.sort(key=lambda row: (False, True, None).index(last[row["stratum"]].get("met")))
    apart = "Furthest apart" if kind.on == "rates" else "Furthest off"
    several = first.get("checked", 1) > 1
    columns: Json = {
        "Stratum": [row["stratum"] for row in rows],
        "Label": [row["label"] or "" for row in rows] if several else None,
        apart: [", ".join(row["groups"] or ()) for row in rows],
        "Items": figures(rows, "items", ",.0f"),
    }
    for caption, side in zip(captions, sides, strict=True):
        columns[caption] = [cell_of(side.get(row["stratum"])) for row in rows]
    pooled = [
        figure(finding["pooled"]["value"], ".3f") + (f" ({caption.lower()})" if len(captions) > 1 else "")
        for caption, finding in zip(captions, findings, strict=True)
        if finding["pooled"]
    ]
    caption = f"With all strata taken as one, it is {', '.join(pooled)}." if pooled else ""
    title = f"The {kind.title} in each stratum"
    names = 3 if several else 2
    return ReportTable(f"strata-{number}", columns, title, caption, names, (apart, "Items"), "strata")


def worst_labels(audits: Audits) -> Section:
    """Of a task with many labels, those that are furthest from what is required."""
    first = first_of(audits)
    if yes_label(first) is not None:
        return Section("worst", "", [])
    parts = [_gaps_figure(audits), shares.scatter_figure("shares", audits), _label_gaps(audits)]
    return Section("worst", "Label by label", [*parts, shares.label_table(audits)], spare=True)


def audit_details(audits: Audits) -> Iterator[Section]:
    """What a first screen leaves out."""
    first, last = first_of(audits), last_of(audits)
    yes_or_no = yes_label(first) is not None
    yield Section("groups-heading", "How each group fares", [_groups(audits), _focus(audits), _gaps(audits)])
    yield Section(
        "labels",
        f"The groups' shares, against {reference_name(first)}",
        [
            *([shares.scatter_figure("shares", audits), shares.label_table(audits)] if yes_or_no else ()),
            *shares.skew_figures(audits),
        ],
    )
    yield shares.scale(audits)
    yield Section("exclusions", "What the result leaves out", list(_left_out(last)))
    yield Section("cells", "Every label and group", [_every_cell(audits)], page_only=True)
    yield Section("terms", "Terms", [Definitions(list(_terms(last)))], page_only=True)


def _groups(audits: Audits) -> ReportTable:
    first = first_of(audits)
    groups = first["groups"]
    by_name = [{group["group"]: group for group in audit["groups"]} for audit in audits.values()]
    columns: Json = {
        "Group": [_group(group) for group in groups],
        "Items": figures(groups, "items", ",.0f"),
        "Share of the items": figures(groups, "share", ".1%"),
        f"Share in {reference_name(first)}": figures(groups, "reference_share", ".1%"),
        "Error rate": [_steps([each.get(g["group"], {}) for each in by_name], "error_rate") for g in groups],
    }
    known = "true" if first["group_accuracy"] is not None else "predicted"
    basis = f"Items are counted by their {known} group." if first["basis"] == "predicted" else ""
    return ReportTable("groups", columns, caption=joined(basis, _arrows(audits)), noun="groups")


def _focus(audits: Audits) -> ReportTable | None:
    first, label = first_of(audits), last_of(audits)["focus"]
    if label is None or not (rows := group_rows(audits, label)):
        return None
    columns: Json = {
        "Group": [_group(group) for group, _ in rows],
        f"Rate in {reference_name(first)}": figures((cells[0] for _, cells in rows), "reference_rate", ".1%"),
    }
    for key in ("selection_rate", "false_positive_rate", "false_negative_rate"):
        columns[capital(key.replace("_", " "))] = [_steps(cells, key) for _, cells in rows]
    return ReportTable("rates", columns, f"Who gets '{label}'", noun="groups")


def _gaps(audits: Audits) -> ReportTable | None:
    """Every gap and ratio between the groups' rates, required or not."""
    found = [{gap["name"]: gap for gap in audit["gaps"]} for audit in audits.values()]
    gaps = list(found[0].values())
    columns: Json = {"Figure": [capital(family(gap).title) for gap in gaps]}
    for header, each in zip(audits, found, strict=True):
        columns[header] = [cell_of(each.get(gap["name"])) for gap in gaps]
    caption = joined(defined(gaps), "Each is given at its worst label. Ranges are 95% intervals.")
    return ReportTable("gaps", columns, "Gaps between the groups, required or not", caption)


def _by_label(audit: Json) -> list[Json]:
    """The findings that have a figure for each label."""
    return [
        each for each in audit["requirements"] if family(each) is not TOTAL and not family(each).is_margin
    ]


def _label_gaps(audits: Audits) -> ReportTable | None:
    """Each checked label's gaps and ratios. Those that fail in the end come first, then the furthest off."""
    if not (findings := _by_label(first_of(audits))):
        return None
    sides = [
        {label["label"]: label["requirements"] for label in audit["labels"]} for audit in audits.values()
    ]
    lead = findings[0]

    def urgency(label: str) -> tuple[bool, float]:
        value = sides[0][label].get(lead["name"], {}).get("value") or 0
        holds = all(each["met"] for each in sides[-1].get(label, {}).values())
        return holds, value if family(lead).ratio else -value

    names = [finding["name"] for finding in findings]
    checked = (label for label in sides[0] if any(n in side.get(label, ()) for side in sides for n in names))
    labels = sorted(checked, key=urgency)
    if len(labels) < 2:
        return None
    columns: Json = {"Label": labels}
    for finding in findings:
        asked = {key: finding[key] for key in ("name", "limit")}
        for caption, side in zip(audits, sides, strict=True):
            own = (side.get(label, {}).get(finding["name"]) for label in labels)
            header = capital(family(finding).title) + (f", {caption.lower()}" if len(audits) > 1 else "")
            columns[header] = [cell_of(each and asked | each) for each in own]
    return ReportTable("gap-table", columns, "Each label, the furthest off first", noun="labels")


def _every_cell(audits: Audits) -> ReportTable:
    first = first_of(audits)
    sides = [{label["label"]: label["groups"] for label in audit["labels"]} for audit in audits.values()]
    keys = [(label, group) for label, cells in sides[0].items() for group in cells]
    rows = [[side.get(label, {}).get(group, {}) for side in sides] for label, group in keys]
    source = reference_name(first)
    columns: Json = {"Label": [label for label, _ in keys], "Group": [group for _, group in keys]}
    columns["Count"] = [_steps(cells, "count", ",.0f") for cells in rows]
    for name, key in (("Share", "share"), ("Rate", "rate")):
        columns[f"{name} in {source}"] = figures((cells[0] for cells in rows), f"reference_{key}", ".1%")
    for key in ("share", "selection_rate", "false_positive_rate", "false_negative_rate"):
        columns[capital(key.replace("_", " "))] = [_steps(cells, key) for cells in rows]
    return ReportTable("cell-table", columns, caption=_arrows(audits), names=2, noun="rows")


def _left_out(audit: Json) -> Iterator[Line | Points]:
    yield Line(audit["verdict"]["coverage"])
    reasons, positive = defaultdict(list), audit["constraints"]["positive"]
    for label in audit["labels"]:
        if margin_of(audit):
            reasons[label["reason"]].append(label["label"])
        elif not label["requirements"] and positive in (None, label["label"]):
            reasons["too rare, or not asked for" if label["total"] else "never predicted"].append(
                label["label"]
            )
    lines = [
        f"{plural(len(names), 'label')} {reason}: {listed(names, 200)}."
        for reason, names in reasons.items()
        if reason
    ]
    lines += [
        f"Too small to be held to the {family(finding).title}: {listed(finding['unchecked_groups'], 200)}."
        for finding in audit["requirements"]
        if finding.get("unchecked_groups")
    ]
    yield Points(lines, "Not checked")
    yield from shares.unprotected(audit)


def _terms(audit: Json) -> Iterator[tuple[str, str]]:
    yield "Selection rate", "If 20 of 100 women are approved, their selection rate of 'approved' is 20%."
    yield (
        "True and false positive rates",
        "The selection rate among those who truly have the label, and among those who do not.",
    )
    yield (
        "95% interval",
        "The range of values in the whole population that agree with these items. Few items make it wide.",
    )
    for finding in _by_label(audit):
        yield capital(family(finding).title), defined([finding])
    if audit["constrained"] or margin_of(audit):
        yield from shares.terms(audit)
    yield (
        "What this cannot tell",
        joined(
            f"Matching {reference_name(audit)} keeps any skew in it, so it does not make a model fair."
            if margin_of(audit)
            else "One requirement is one notion of fairness, and meeting it can widen other gaps.",
            "True labels may be biased too. The groups are those that the data records, which may be "
            "perceived, binary or wrong. Small counts are mostly noise. This report is no legal opinion.",
        ),
    )


def _group(group: Json, *, starred: bool = False) -> Cell:
    name = group["group"]
    return Cell(name, note="hidden") if group.get("hidden") else Cell(f"{name}*" if starred else name)


def _cells(audit: Json, label: str) -> Json:
    return next((each["groups"] for each in audit.get("labels", ()) if each["label"] == label), {})


def _caught(cell: Json) -> float | None:
    missed = cell.get("false_negative_rate")
    return None if missed is None else 1 - missed


def _steps(cells: Sequence[Json], key: str, spec: str = ".1%") -> str:
    """A figure in each audit, as in "8.0% -> 16.4%"."""
    if all(cell.get(key) is None for cell in cells):
        return figure(None, spec)
    return " -> ".join(figures(cells, key, spec))


def _arrows(audits: Audits) -> str:
    return "An arrow runs from the model's own decisions to the calibrated ones." if len(audits) > 1 else ""


def rates_figure(audits: Audits) -> Figure | None:
    label = yes_label(first_of(audits))
    rows = group_rows(audits, label) if label is not None else []
    shown = [row for row in rows if not row[0].get("hidden")][:MOST_PLOTTED]
    if label is None or not shown:
        return None
    names = [short(group["group"]) for group, _ in shown]

    def draw(axes: Axes) -> None:
        for i, (caption, style) in enumerate(zip(audits, _DOTS[-len(audits) :], strict=True)):
            cells = [found[i] for _, found in shown]
            place = np.arange(len(cells)) + 0.3 * (i - (len(audits) - 1) / 2)
            ends = np.array([cell.get("rate_interval") or (None, None) for cell in cells], float)
            axes.hlines(place, *ends.T, color=style["color"], linewidth=1.2)
            rates = np.array([cell.get("selection_rate") for cell in cells], float)
            axes.plot(rates, place, ls="", label=caption, clip_on=False, **style)
        as_percent(axes.xaxis)
        _frame(axes, names, f"Who gets '{short(label)}'", "Selection rate")

    cut = f"These are the {len(shown)} largest groups." if len(rows) > MOST_PLOTTED else ""
    return Figure(
        "rates",
        lambda: [_panel(draw, f"Each group's selection rate of {label}", names)],
        joined("A dot is the part of a group that gets the label, and a line its 95% interval.", cut),
    )


def _gaps_figure(audits: Audits) -> Figure | None:
    first = first_of(audits)
    panels = [panel for finding in _by_label(first) if (panel := _gaps_panel(audits, finding))]
    caption = "The labels furthest from the limit are shown. The shaded side of the line meets it."
    return Figure("gaps", lambda: panels, caption) if panels else None


def _gaps_panel(audits: Audits, finding: Json) -> Panel | None:
    kind, limit = family(finding), finding["limit"]
    values = [
        {
            label["label"]: label["requirements"].get(finding["name"], {}).get("value")
            for label in audit["labels"]
        }
        for audit in audits.values()
    ]
    known = (label for label, value in values[0].items() if value is not None)
    labels = sorted(known, key=values[0].__getitem__, reverse=not kind.ratio)[:MOST_PLOTTED]
    names = list(map(short, labels))

    def draw(axes: Axes) -> None:
        dots = np.array([[each.get(label) for label in labels] for each in values], float)
        place = np.arange(len(labels))
        axes.axvspan(
            *((limit, 1) if kind.ratio else (0, limit)), color=BAND, label=capital(limit_of(finding))
        )
        axes.axvline(limit, color=INK, linewidth=0.7)
        axes.hlines(place, dots[0], dots[-1], color=GREY, linewidth=0.8)
        for caption, row, style in zip(audits, dots, _DOTS[-len(audits) :], strict=True):
            axes.plot(row, place, ls="", label=caption, clip_on=False, **style)
        _frame(axes, names, "The labels furthest off", capital(kind.title))

    return _panel(draw, f"The {kind.title} of the labels furthest from its limit", names) if labels else None


def _frame(axes: Axes, names: list[str], title: str, measure: str) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set(title=title, xlabel=measure, ylim=(len(names) - 0.5, -0.5), xlim=(0, None))
    axes.tick_params(axis="y", length=0, labelcolor=INK)
    axes.grid(axis="x")
    legend_below(axes, 3)


def _panel(draw: Callable[[Axes], None], alt: str, names: list[str]) -> Panel:
    left = max(map(inches, names), default=0) + 0.3
    return Panel(draw, alt, 1.4 + 0.27 * max(len(names), 3), (left, 0.85, 0.25, 0.4))
