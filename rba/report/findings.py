"""A finding, which is one requirement's result in one audit, in words and in the table of results.

No family of requirements is known here by name: its wording comes from `rba.constraints.families`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from rba.constraints.families import TOTAL, Family, family_of
from rba.core.json_values import Json
from rba.core.words import listed, plural, points
from rba.report.document import (
    NOTHING,
    TONES,
    Cell,
    ReportTable,
    amount,
    bounds,
    capital,
    figure,
    figures,
    joined,
    span,
)

Audits: TypeAlias = Mapping[str, Json]
"""By their captions: one for an audit, and the model's and the fixed ones for a calibration."""

CAVEATS = {
    "regrouped": "mostly by changing the predicted group",
    "shut_out": "a group is losing out inside the margin",
    "attribute": "a group column alone does not match",
    "unchecked": "not every requirement could be checked",
    "guessed_groups": "only by estimated groups",
    "absent_groups": "a group has no items",
    "unchecked_strata": "some strata are too small to be checked",
    "coverage": "much was not checked",
    "stray_label": "a column that may be no label wins items",
    "totals": "rows of totals may be counted",
    "not_held_out": "the held-out items are not new",
}
"""By their codes, the cautions that a pass must not be read without."""

TASK_SCORES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "rmse": "Root mean squared error",
    "ndcg": "NDCG",
}
"""By their keys in an audit."""


def family(finding: Json) -> Family:
    return family_of(finding["name"])


def first_of(audits: Audits) -> Json:
    return next(iter(audits.values()))


def last_of(audits: Audits) -> Json:
    return list(audits.values())[-1]


def margin_of(audit: Json) -> Json | None:
    """The finding on the groups' shares of each label, if they are held to a margin."""
    return next((finding for finding in audit["requirements"] if family(finding).is_margin), None)


def yes_label(audit: Json) -> str | None:
    """The label to speak of, if the task is a yes or a no."""
    label: str | None = None if audit["multi_label"] or len(audit["labels"]) != 2 else audit["focus"]
    return label


def task_score(audit: Json) -> str:
    """The key of the score that suits the task."""
    return "macro_f1" if audit["multi_label"] else "accuracy"


def attribute_of(audit: Json) -> str:
    """Its name, or the groups where the column is just called `group`."""
    return audit["attribute"] or f"group ({listed([group['group'] for group in audit['groups']], 2)})"


def reference_name(audit: Json) -> str:
    if audit["against"] != "training":
        return "the true labels" if audit["against"] == "truth" else "the reweighted training data"
    counted = any(label["reference_count"] is not None for label in audit["labels"])
    return "the training data" if counted else "the reference"


def caveats(audit: Json) -> list[str]:
    return [CAVEATS[warning["code"]] for warning in audit["warnings"] if warning["code"] in CAVEATS]


def but(clauses: Sequence[str]) -> str:
    return f", but {' and '.join(clauses)}" if clauses else ""


def audit_headline(audit: Json) -> str:
    """Whether the requirements are met, by which attribute, and the figures that decide it."""
    by, found = f"by {attribute_of(audit)}", deciding(audit)
    if audit["passed"] is None:
        return f"Neither met nor missed {by}: {found}."
    if audit["passed"]:
        return f"Met {by}: {found}{but(caveats(audit))}."
    noise = "" if is_clear(audit) else " That is inconclusive: the miss is less than the sampling error."
    return f"Not met {by}: {found}.{noise}"


def is_clear(audit: Json) -> bool:
    """Whether some requirement is missed by more than sampling error explains."""
    return any(finding["conclusive"] for finding in audit["requirements"])


def deciding(audit: Json) -> str:
    """The findings that make an audit's result, as clauses."""
    found = [finding for finding in audit["requirements"] if finding["met"] is audit["passed"]]
    return clauses(found, reference_name(audit))


def clauses(findings: Sequence[Json], reference: str) -> str:
    """Findings with one result. Of three or more, the first is stated and the table has the others."""
    if len(findings) <= 2:
        return "; ".join(stated(finding, reference) for finding in findings)
    results = {each["met"] for each in findings}
    result = {True: "are met", False: "are missed", None: "could not be checked"}[findings[0]["met"]]
    others = f"{len(findings) - 1} more requirements {result if len(results) == 1 else 'are in the table'}"
    return f"{stated(findings[0], reference)}; {others}"


def stated(finding: Json, reference: str = "the reference") -> str:
    """As a clause: "the impact ratio is 0.307 (95% interval ...), below the required 0.8"."""
    kind, met, limit = family(finding), finding["met"], finding["limit"]
    where = f" in '{finding['stratum']}'" if finding.get("stratum") is not None else ""
    if met is None:
        return f"the {kind.title} could not be checked"
    if kind.is_margin:
        labels, count = plural(finding["checked"], "checked label"), finding["violations"]
        if met:
            return f"the groups' shares of {labels} are within {points(limit)} of those in {reference}"
        return f"a group's share is over {points(limit)} from that in {reference} in {count:,} of {labels}"
    if kind is TOTAL and finding.get("hidden"):
        return f"the number of items that get a label is {'' if met else 'not '}as required"
    if kind is TOTAL and isinstance(limit, str):
        moved = "is kept" if met else f"moves by {figure_of(finding)}"
        return f"the number of items that get a label {moved}"
    if kind is TOTAL:
        return f"{figure_of(finding)} items get '{finding['label']}', where {limit_of(finding)} should"
    if kind.ratio:
        against = f"{'at or above' if met else 'below'} the required {limit:g}"
    else:
        against = f"{'within' if met else 'above'} the limit of {limit:g}"
    label = _spared(finding) or (f" of '{finding['label']}'" if finding["checked"] > 1 else "")
    subject = f"the {kind.title}{label}{where}"
    if finding["checked"] > 2:
        subject += f", the worst of {finding['checked']:,} labels,"
    elif len(finding.get("strata") or ()) > 1:
        subject += ", the worst stratum,"
    if met and finding.get("small_groups"):
        missed = "below the required" if kind.ratio else "above the limit of"
        return (
            f"chance can explain the small groups' gaps, so {subject} is not shown to be {missed} {limit:g}"
        )
    if finding.get("hidden"):
        return f"{subject} is {against}"
    ends = span(finding.get("interval"), ".3f")
    return f"{subject} is {figure_of(finding)}{f' (95% interval {ends})' if ends else ''}, {against}"


def limit_of(finding: Json) -> str:
    """As in "at most 0.02"."""
    kind, limit = family(finding), finding["limit"]
    if kind.is_margin or isinstance(limit, str):
        return "none"
    return span(limit, ",.10g") if kind is TOTAL else f"at {'least' if kind.ratio else 'most'} {limit:g}"


def figure_of(finding: Json) -> str:
    """With as many digits as keep it on its own side of the limit."""
    kind, value = family(finding), finding["value"]
    if finding.get("met", True) is None:
        return "not checked"
    if kind.is_margin and "checked" in finding:
        return f"{finding['violations']:,} of {finding['checked']:,}"
    if finding.get("hidden"):
        return "hidden"
    if finding.get("met") and finding.get("small_groups"):
        # Its value is only the most favourable that the intervals allow.
        return "unclear"
    if kind is TOTAL:
        return f"{round(value, 2):,.10g}"
    if finding.get("limit") is None:
        return figure(value, ".3f")
    sign = -1 if kind.ratio else 1
    enough = (d for d in range(3, 9) if (sign * round(value, d) <= sign * finding["limit"]) == finding["met"])
    return f"{value:.{next(enough, 3)}f}"


def cell_of(finding: Json | None) -> Cell:
    """A finding, or a gap that nobody required, with its interval."""
    if finding is None:
        return Cell(NOTHING)
    shown = family(finding) is not TOTAL and not family(finding).is_margin
    tone = None if finding.get("limit") is None else TONES[finding["met"]]
    return Cell(figure_of(finding), tone, bounds(finding.get("interval") if shown else None))


def name_of(finding: Json) -> str:
    """What a finding's figure is, as the head of a row or a column."""
    kind = family(finding)
    if kind.is_margin:
        return f"Labels over {points(finding['limit'])} off"
    if kind is TOTAL:
        kept = isinstance(finding["limit"], str)
        return "Change in a label's total" if kept else f"Items that get '{finding['label']}'"
    name = kind.title + _spared(finding)
    return f"Worst {name}" if finding.get("checked", 0) > 2 else capital(name)


def _spared(finding: Json) -> str:
    """Of an adverse label, a ratio is taken of the part of each group that does not get it."""
    return f" of not getting '{finding['label']}'" if finding.get("among") == "spared" else ""


def defined(findings: Sequence[Json]) -> str:
    """What the figures of these findings mean, as sentences."""
    meanings = (
        f"The {family(each).title} is {family(each).definition}."
        for each in findings
        if family(each) is not TOTAL and not family(each).is_margin
    )
    return " ".join(dict.fromkeys(meanings))


def results(
    id: str,
    audits: Audits,
    changed: Sequence[int | None] = (),
    *,
    title: str = "",
    remark: str = "",
    lost: float | None = None,
    explained: bool = True,
) -> ReportTable:
    """Each requirement's figure, then the task's, with a column for each audit.

    Args:
        audits: By their headers.
        changed: For each audit, the decisions that differ from the model's own.
        lost: The nats of score that the second audit's decisions give up.
        explained: Whether the caption says what the figures mean.
    """
    each = list(audits.values())
    first = each[0]
    required = list(zip(*(audit["requirements"] for audit in each), strict=True))
    # A margin is asked for by default, even where there is no reference to hold it to.
    required = [
        row for row in required if not family(row[0]).is_margin or any(each["checked"] for each in row)
    ]
    unasked = _unasked_ratios(each)
    rows: list[tuple[str, str, Sequence[str | Cell]]] = [
        *((name_of(row[0]), limit_of(row[0]), list(map(cell_of, row))) for row in required),
        *((name_of(row[0] or {}), "", list(map(cell_of, row))) for row in unasked),
    ]
    skew = list(_skew(each))
    others = [*((name, cells) for name, cells, _ in skew), *_task(each, changed)]
    if lost:
        others.append(("Score lost, in nats", [NOTHING, amount(lost), NOTHING]))
    rows += [(name, "", cells) for name, cells in others if set(cells) - {NOTHING}]
    columns = {header: [row[2][place] for row in rows] for place, header in enumerate(audits)}
    meanings = joined(defined(first["requirements"]), *(meaning for *_, meaning in skew))
    intervals = any(isinstance(cell, Cell) and cell.note for row in rows for cell in row[2])
    return ReportTable(
        id,
        {"Figure": [row[0] for row in rows], "Required": [row[1] for row in rows], **columns},
        title,
        joined(meanings, "Ranges are 95% intervals." if intervals else "", remark) if explained else remark,
        optional=["Required"] if len(required) <= 1 else [],
    )


def _unasked_ratios(audits: Sequence[Json]) -> list[list[Json | None]]:
    """Of a yes or a no, the ratio of the rates is shown whether or not it was required."""
    label, asked = yes_label(audits[0]), {finding["name"] for finding in audits[0]["requirements"]}
    gaps = [{gap["name"]: gap for gap in audit["gaps"] if gap["label"] == label} for audit in audits]
    names = [name for name, gap in gaps[0].items() if family(gap).ratio and name not in asked]
    return [[each.get(name) for each in gaps] for name in names]


def _skew(audits: Sequence[Json]) -> Iterator[tuple[str, list[str], str]]:
    """Amplification is blind where no group leads in the reference, and its terms can cancel."""
    first = audits[0]
    if margin_of(first) is None or first["deviation"] is None:
        return
    if abs(first["amplification"] or 0) < first["deviation"] / 2:
        meaning = "Deviation is how far a label's furthest group is off its share, on average."
        yield "Deviation", figures(audits, "deviation", ".3f"), meaning
    meaning = (
        "Amplification is how much further the predictions lean to each label's majority group than "
        f"{reference_name(first)} {'do' if first['against'] == 'truth' else 'does'}."
    )
    yield "Amplification", figures(audits, "amplification", "+.3f"), meaning


def _task(audits: Sequence[Json], changed: Sequence[int | None]) -> Iterator[tuple[str, list[str]]]:
    first = audits[0]
    label, key = yes_label(first), task_score(first)
    totals = [
        next((each.get("total", each["count"]) for each in audit["labels"] if each["label"] == label), None)
        for audit in audits
    ]
    name = f"Items that get '{label}'"
    if first["items"] is not None and name not in map(name_of, first["requirements"]):
        yield name, [figure(total, ",.0f") for total in totals]
    yield TASK_SCORES[key], figures(audits, key, ".2%")
    yield "Decisions changed", [figure(count, ",") for count in changed]
