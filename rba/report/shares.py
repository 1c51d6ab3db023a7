"""Each group's share of each label, against the reference: the tables and pictures of amplification."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rba.core.json_values import Json
from rba.core.words import listed, percent, plural, points
from rba.report.canvas import (
    AMBER,
    BAND,
    BLUE,
    GREY,
    INK,
    RED,
    WIDTH,
    as_percent,
    inches,
    legend_below,
    name_dots,
    short,
    tip_link,
)
from rba.report.document import (
    Cell,
    Figure,
    Line,
    Panel,
    Points,
    ReportTable,
    Section,
    figure,
    figures,
    joined,
    rate,
    span,
)
from rba.report.findings import Audits, first_of, last_of, margin_of, reference_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPARISONS = {
    "true_groups": "By true group",
    "distribution": "By the model's probabilities",
    "reweighted": "Against reweighted training",
    "against_truth": "Against the true labels",
    "true_labels": "The true labels themselves",
}
"""A caption for each of an audit's `comparisons`."""

NAMED, WORST, MOST_VECTOR_DOTS = 7, 12, 1000

MARKS = {
    "within": ("Within", "o", BLUE, BLUE),
    "inconclusive": ("Outside, maybe by chance", "D", "white", AMBER),
    "outside": ("Outside", "D", RED, RED),
}
_URGENCY = ("outside", "inconclusive", "within", "unchecked")
_DIRECTIONS = {
    "group_to_label": "a group makes the model name its usual labels",
    "label_to_group": "a label makes the model name its usual group",
}


def in_scale(audit: Json) -> str:
    """How many labels a faultless model would leave outside the margin."""
    true, chance, parts = audit["comparisons"]["true_labels"], audit["chance"], []
    if true and true["constrained"]:
        parts.append(f"the true labels themselves leave {_outside(true)} labels outside the margin")
    if chance:
        parts.append(f"sampling noise alone would leave {span(chance['interval'], ',')} outside")
    return f"For scale, {', and '.join(parts)}." if parts and margin_of(audit) and audit["violations"] else ""


def label_table(audits: Audits) -> ReportTable | None:
    """Each label at the group that is furthest off. Those in most need of a look come first."""
    first, last = first_of(audits), last_of(audits)
    if margin_of(first) is None or not (first["constrained"] or last["constrained"]):
        return None
    later = {label["label"]: label for label in last["labels"]}
    pairs = [(label, later.get(label["label"], label)) for label in first["labels"]]
    pairs.sort(key=lambda pair: (*(_URGENCY.index(each["status"]) for each in pair[::-1]), -_off(pair[0])))
    key = "group" if len(first["groups"]) == 2 else "worst_group"
    # Where a label still fails, show the group that makes it fail.
    groups = [(new if new["status"] in _URGENCY[:2] else old)[key] for old, new in pairs]
    was, now = ([pair[i]["groups"].get(g, {}) for pair, g in zip(pairs, groups, strict=True)] for i in (0, 1))
    fixed = first is not last
    columns: Json = {
        "Label": [old["label"] for old, _ in pairs],
        "Result": [_status(new) for _, new in pairs],
        "Group": [group or "" for group in groups],
        _source(first).capitalize(): figures(was, "reference_share", ".1%"),
        "Model": [rate(cell.get("share"), None if fixed else cell.get("interval")) for cell in was],
        "Calibrated": figures(now, "share", ".1%") if fixed else None,
        "True labels": figures(was, "true_share", ".1%"),
        "Count": figures((new for _, new in pairs), "count", ",.0f") if first["items"] is not None else None,
    }
    doubtful = any(new["status"] == "inconclusive" for _, new in pairs)
    caption = "Inconclusive means outside the margin, with a 95% interval that reaches inside."
    title = "One group's share of each label"
    return ReportTable(
        "label-table", columns, title, caption if doubtful else "", 3, ("Count", "True labels"), "labels"
    )


def scale(audits: Audits) -> Section:
    """Amplification with its interval, above the figures that put it in scale."""
    first = first_of(audits)
    why = (
        "Few items give noisy shares, and another mix of groups gives other shares, even with a perfect "
        "model. The true labels themselves show what such a model would give on these items."
    )
    parts: list[Line | ReportTable] = [Line(why)] if first["constrained"] else []
    for caption, audit in audits.items():
        if audit["constrained"]:
            parts.append(_scale_table(audit, caption))
    return Section(
        "scale", "Bias or noise?" if margin_of(first) else "Amplification, not limited here", parts
    )


def _scale_table(audit: Json, caption: str) -> ReportTable:
    rows = {
        "Predictions": audit,
        **{f"By {column} alone": alone for column, alone in audit["attributes"].items()},
        **{name: found for key, name in COMPARISONS.items() if (found := audit["comparisons"][key])},
    }
    rows = {name: found for name, found in rows.items() if found["constrained"]}
    cells = [
        [name, _outside(found), figure(found["amplification"], "+.3f"), figure(found["deviation"], ".3f")]
        for name, found in rows.items()
    ]
    if (ends := audit["intervals"])["amplification"]:
        labels = span([share * audit["constrained"] for share in ends["violation_rate"]], ",.0f")
        cells.insert(
            1, ["95% interval", labels, span(ends["amplification"], "+.3f"), span(ends["deviation"], ".3f")]
        )
    if audit["chance"]:
        cells.append(["Sampling noise alone", span(audit["chance"]["interval"], ","), "", ""])
    directional = (
        f"Directional amplification, where {meaning} too often, is {figure(value, '+.3f')}."
        for key, meaning in _DIRECTIONS.items()
        if (value := audit["directional"][key]) is not None
    )
    headers = (caption, "Labels outside the margin", "Amplification", "Deviation")
    columns = dict(zip(headers, zip(*cells, strict=True), strict=True))
    return ReportTable(f"scale-{caption.lower()}", columns, caption=joined(*directional))


def unprotected(audit: Json) -> Iterator[Line | Points]:
    """By group, the labels from which it could be shut out without a violation."""
    found = defaultdict(list)
    for label in audit["labels"] if margin_of(audit) else ():
        for group, cell in label["groups"].items():
            if cell["unprotected"]:
                found[group].append(label["label"])
    if found:
        yield Points(
            [f"{group}: {listed(labels, 200)}." for group, labels in found.items()], "Unprotected groups"
        )
        yield Line(
            f"Where a group's share in {reference_name(audit)} is no more than the margin, it could be shut "
            "out of the label, and the label would still pass.",
            "quiet",
        )


def terms(audit: Json) -> Iterator[tuple[str, str]]:
    rules, source = audit["constraints"], reference_name(audit)
    yield "Share", "If 70 of 100 cooks are women, their share of the label 'cook' is 70%."
    yield (
        "Amplification",
        "A model that makes 85 of its 100 cooks women amplifies that skew by +0.15. The figure is the mean "
        "over the checked labels. Gains and losses can cancel in it.",
    )
    yield (
        "Deviation",
        f"The largest difference between a group's predicted share and its share in {source}, as a mean over "
        "the checked labels. Nothing cancels in it.",
    )
    seen = (
        "" if source == "the reference" else f" and has {plural(rules['min_count'], 'example')} in {source}"
    )
    cap = "Here the share of a group that already leads a label may not rise at all: that is its cap."
    margin, times = points(rules["margin"]), plural(max(rules["min_predicted"], 1), "time")
    yield (
        "Margin",
        joined(
            f"A label is outside the margin when some group's share is off by over {margin}.",
            cap if rules["no_amplification"] else "",
            f"It is checked if it is predicted at least {times}{seen}.",
        ),
    )


def scatter_figure(name: str, audits: Audits) -> Figure | None:
    first = first_of(audits)
    if margin_of(first) is None or not any(_dots(audit, None) for audit in audits.values()):
        return None
    titles = list(audits) if len(audits) > 1 else ["Predictions"]
    return Figure(
        name,
        lambda: [
            share_scatter(audit, title, before=None if audit is first else first)
            for title, audit in zip(titles, audits.values(), strict=True)
        ],
        f"Each mark is {'a label' if len(first['groups']) == 2 else 'one group in one label'}, larger if the "
        f"label is predicted more often. On the diagonal, the predictions repeat the shares in "
        f"{reference_name(first)}. Outside the shaded band, they depart from them by more than is allowed.",
    )


def skew_figures(audits: Audits) -> Iterator[Figure]:
    first, *later = audits.values()
    if margin_of(first) is None or not _shown(first):
        return
    yield Figure(
        "worst-labels",
        lambda: [worst_labels(first, *later)],
        "A line is the 95% interval of the model's own share. Where it reaches the band, the label may be "
        "outside by chance.",
    )
    skew = first["skew"] or {}
    yield Figure(
        "dataset-bias",
        lambda: [dataset_bias(first)],
        joined(
            "This skew is there before any model, and calibration keeps it.",
            skew.get("strong")
            and f"{percent(skew['strong'])} of the checked labels lean over 2:1 to one group.",
            skew.get("amplified")
            and f"The model pushes {percent(skew['amplified'])} further the way they lean.",
        ),
    )


def _outside(found: Json) -> str:
    return f"{figure(found['violations'], ',')} of {found['constrained']:,}"


def _off(label: Json) -> float:
    return float(label["deviation"] or 0)


def _status(label: Json) -> Cell:
    if label["status"] == "unchecked":
        return Cell("not checked", "quiet")
    capped = label["status"] == "outside" and not label["violation"]
    return Cell("above its cap" if capped else label["status"], label["status"])


def _shown(audit: Json) -> list[Json]:
    """The checked labels whose figures are not hidden, the furthest from the reference first."""
    return [label for label in _checked(audit) if label["deviation"] is not None]


class Dot(NamedTuple):
    label: str
    group: str
    reference: float
    share: float
    status: str
    items: float | None


def _checked(audit: Json) -> list[Json]:
    """The checked labels, the furthest from the reference first."""
    labels = [label for label in audit["labels"] if label["status"] != "unchecked"]
    return sorted(labels, key=lambda label: (label["status"] != "outside", -_off(label)))


def _source(audit: Json) -> str:
    """What the predictions are compared with, as in "share in training"."""
    if audit["against"] != "training":
        return "the truth" if audit["against"] == "truth" else "reweighted training"
    return "training" if any(label["reference_count"] for label in audit["labels"]) else "the reference"


def _plotted_group(audit: Json) -> str | None:
    """With two groups one says it all: take the one that leads most labels."""
    if len(audit["groups"]) != 2 or not (labels := _shown(audit)):
        return None
    leads = Counter(label["group"] for label in labels)
    return max(sorted(leads), key=leads.__getitem__)


def share_scatter(audit: Json, title: str, *, before: Json | None = None) -> Panel:
    """The paper's picture. After a fix, the labels that were the worst `before` are named again."""
    group = _plotted_group(before or audit) or _plotted_group(audit)
    dots = _dots(audit, group)
    worst = [dot for dot in dots if dot.status != "within"] or (_dots(before, group) if before else dots)
    worst = sorted(worst, key=lambda dot: (dot.status != "outside", -abs(dot.share - dot.reference)))
    where = {(dot.label, dot.group): dot for dot in dots}
    named = [where[key] for dot in worst[:NAMED] if (key := (dot.label, dot.group)) in where]
    vector = len(dots) <= MOST_VECTOR_DOTS
    heading = f"{title}: {audit['violations']:,} of {plural(audit['constrained'], 'label')} outside"
    if audit["above_cap"]:
        heading = f"{title}: {audit['violations']:,} outside, {audit['above_cap']:,} above their cap"
    side = WIDTH - 0.95

    def draw(axes: Axes) -> None:
        _band(axes, audit)
        largest = max((dot.items or 1 for dot in dots), default=1)
        biggest = float(np.clip(5000 / max(len(dots), 1), 14, 70))
        for status, (caption, marker, face, edge) in MARKS.items():
            numbers = [n for n, dot in enumerate(dots) if dot.status == status]
            if not numbers:
                continue
            sizes = np.array([0.3 + 0.7 * ((dots[n].items or 1) / largest) ** 0.5 for n in numbers])
            style: Any = {"marker": marker, "facecolors": face, "edgecolors": edge, "linewidths": 0.8}
            drawn = axes.scatter(
                [dots[n].reference for n in numbers],
                [dots[n].share for n in numbers],
                sizes * biggest * (1 if marker == "o" else 0.7),
                alpha=0.85,
                zorder=3,
                rasterized=not vector,
                **style,
            )
            if vector:
                drawn.set_urls([tip_link(n) for n in numbers])
            axes.scatter([], [], 22, label=caption, **style)
        names = [
            (short(dot.label) if group else _pair(dot.label, dot.group), dot.reference, dot.share)
            for dot in named
        ]
        name_dots(axes, names, np.array([(dot.reference, dot.share) for dot in dots]).reshape(-1, 2), side)
        whose = f"Share of {short(group)}" if group else "A group's share"
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title=heading)
        axes.set(xlabel=f"{whose} in {_source(audit)}", ylabel=f"{whose} in the predictions")
        as_percent(axes.xaxis)
        as_percent(axes.yaxis)
        legend_below(axes, 2)

    tips = [
        f"{dot.label}: {dot.group} {percent(dot.share)}, against {percent(dot.reference)} in {_source(audit)}"
        for dot in (dots if vector else ())
    ]
    return Panel(
        draw, f"Reference against predicted shares. {heading}", side + 1.4, (0.75, 1.0, 0.2, 0.4), tips
    )


def worst_labels(audit: Json, after: Json | None = None) -> Panel:
    """The labels furthest from the reference, each with its band, interval, true share and share after."""
    two = len(audit["groups"]) == 2
    rows = [(label, label["group" if two else "worst_group"]) for label in _shown(audit)[:WORST]]
    cells = [label["groups"][group] for label, group in rows]
    later = {label["label"]: label["groups"] for label in after["labels"]} if after else {}
    names = [_pair(label["label"], group) for label, group in rows]
    title = f"The {len(rows)} labels furthest off" if audit["constrained"] > WORST else "Label by label"

    def draw(axes: Axes) -> None:
        y = np.arange(len(rows))
        reference, share, true = (
            np.array([cell[key] for cell in cells], float)
            for key in ("reference_share", "share", "true_share")
        )
        low, high = _edges(audit, reference)
        axes.barh(y, high - low, 0.8, low, color=BAND, label="Margin")
        axes.plot(reference, y, "|", color=INK, markersize=13, label=_source(audit).capitalize())
        ends = np.array([cell["interval"] or [None, None] for cell in cells], float)
        axes.hlines(y, ends[:, 0], ends[:, 1], color=RED if after else INK, linewidth=1, alpha=0.6)
        if np.isfinite(true).any():
            axes.plot(true, y, "x", color=GREY, markersize=5, label="True labels")
        if after:
            moved = [later.get(label["label"], {}).get(group, {}).get("share") for label, group in rows]
            axes.plot(share, y, "D", color=RED, markersize=4.5, label="Model")
            axes.plot(np.array(moved, float), y, "o", color=BLUE, markersize=5.5, label="Calibrated")
        else:
            for status, (_, marker, face, edge) in MARKS.items():
                own = np.array([label["status"] == status for label, _ in rows])
                axes.plot(share[own], y[own], marker, markerfacecolor=face, color=edge, markersize=5)
            axes.plot([], [], color=INK, alpha=0.6, linewidth=1, label="95% interval")
        axes.set_yticks(y, names, color=INK)
        axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.4, -0.6), xlabel="The group's share of the label")
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
        axes.set_title(title, y=1, pad=8)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
        as_percent(axes.xaxis)
        legend_below(axes, 3)

    left = min(max(map(inches, names)) + 0.2, 2.4)
    return Panel(draw, title, 1.5 + 0.25 * len(rows), (left, 1.0, 0.2, 0.4))


def dataset_bias(audit: Json) -> Panel:
    """How far the checked labels lean before any model is involved."""
    group = _plotted_group(audit)
    shares = [label["groups"][group or label["group"]]["reference_share"] for label in _shown(audit)]
    title = f"The skew in {_source(audit)}"

    def draw(axes: Axes) -> None:
        heights, edges = np.histogram(shares, np.arange(21) / 20 if len(shares) > 30 else np.arange(11) / 10)
        axes.bar(edges[:-1], heights, 0.94 * edges[1], align="edge", color="#9aa7b7")
        axes.axvline(1 / len(audit["groups"]), color=INK, linewidth=1, linestyle="--", label="An even split")
        whose = f"Share of {short(group)}" if group else "Share of the label's largest group"
        axes.set(xlim=(0, 1), title=title, xlabel=whose, ylabel="Labels")
        axes.locator_params(axis="y", nbins=5, integer=True)
        axes.grid(axis="y")
        as_percent(axes.xaxis)
        legend_below(axes, 1)

    return Panel(draw, f"{title}: a histogram of the labels' shares", 3.4, (0.75, 0.8, 0.2, 0.4))


def _dots(audit: Json, only: str | None) -> list[Dot]:
    dots = []
    for label in _checked(audit):
        cells = label["groups"]
        low, high = _edges(audit, np.array([cell["reference_share"] for cell in cells.values()], float))
        for g, (group, cell) in enumerate(cells.items()):
            if only in (None, group) and cell["share"] is not None:
                inside = only is None and low[g] - 1e-12 <= cell["share"] <= high[g] + 1e-12
                status = "within" if inside else label["status"]
                dots.append(
                    Dot(label["label"], group, cell["reference_share"], cell["share"], status, label["count"])
                )
    return dots


def _edges(audit: Json, reference: Any) -> tuple[Any, Any]:
    margin, groups = audit["constraints"]["margin"], len(audit["groups"])
    low, high = reference - margin, reference + margin
    if audit["constraints"]["no_amplification"]:
        high = np.where(reference > 1 / groups, reference, high)
        if groups == 2:
            low = np.where(reference < 1 / 2, reference, low)
    return np.maximum(low, 0), np.minimum(high, 1)


def _band(axes: Axes, audit: Json) -> None:
    margin, even = audit["constraints"]["margin"], 1 / len(audit["groups"])
    corners: Sequence[float] = (0, margin, even - 1e-9, even + 1e-9, 1 - margin, 1)
    x = np.sort(corners)
    axes.fill_between(x, *_edges(audit, x), color=BAND, linewidth=0, label=f"Margin of {points(margin)}")
    axes.plot([0, 1], [0, 1], color=BLUE, linewidth=0.6, alpha=0.6)


def _pair(label: str, group: str) -> str:
    return f"{short(label, 18)} · {short(group, 14)}"
