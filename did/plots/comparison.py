"""A comparison's accuracies: over the bias level (the paper's Figure 5), or else method by method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from rba.report.canvas import AMBER, BLUE, GREY, INK, RED, Panel, as_percent, inches, legend_below, save

Row = Mapping[str, Any]

_ACCURACY = "Accuracy ± deviation"
_KINDS = {"average": ("Average", BLUE, "o"), "worst_group": ("Worst group", RED, "s")}
_LEVELS = {"correlation": "Correlation (magnitude)", "biased_features": "Biased features (prevalence)"}


def write_plot(rows: Sequence[Row], measured: str, path: Path) -> None:
    """`measured` names the split and the weights."""
    panels = []
    for level, other in (("correlation", "biased_features"), ("biased_features", "correlation")):
        for part in _grouped(rows, other).values():
            if len({row[level] for row in part}) > 2:
                fixed = f"{other.replace('_', ' ')} {part[0][other]}"
                panels.append(_over_level(part, level, fixed, measured))
    by_data = _grouped(rows, "data").items()
    save(panels or [_by_method(part, name, measured) for name, part in by_data], path)


def _over_level(rows: Sequence[Row], level: str, fixed: str, measured: str) -> Panel:
    methods = _grouped(rows, "name")
    legend = 0.2 * -(-len(methods) // 2)

    def draw(axes: Axes) -> None:
        styles = zip(cycle((GREY, RED, BLUE, AMBER, INK)), cycle("os^Dvx"), strict=False)
        for (name, points), (color, marker) in zip(methods.items(), styles, strict=False):
            points = sorted(points, key=lambda row: row[level])
            means, deviations = _figures(points, "average")
            levels = [row[level] for row in points]
            axes.errorbar(levels, means, deviations, color=color, marker=marker, markersize=4, label=name)
        axes.set(title=fixed, xlabel=_LEVELS[level], ylabel=f"{_ACCURACY}\n{measured}")
        as_percent(axes.yaxis)
        axes.grid(axis="y")
        legend_below(axes, 2)

    return Panel(draw, f"Average accuracy by {level}", 3.3 + legend, (1.05, 0.65 + legend, 0.2, 0.4))


def _by_method(rows: Sequence[Row], data: str, measured: str) -> Panel:
    names = [row["name"] for row in rows]

    def draw(axes: Axes) -> None:
        for kind, (label, color, marker) in _KINDS.items():
            means, deviations = _figures(rows, kind)
            if names[0] == "erm":
                axes.axvline(means[0], color=color, linewidth=0.8, linestyle="--")
            axes.errorbar(
                means, range(len(rows)), xerr=deviations, fmt=marker, color=color, markersize=5, label=label
            )
        axes.set_yticks(range(len(rows)), names)
        axes.set(title=data, xlabel=f"{_ACCURACY}\n{measured}", ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:.1%}")
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="x")
        legend_below(axes, 2)

    left = min(max(map(inches, names)) + 0.25, 3)
    return Panel(draw, f"Accuracy on {data}", 1.7 + 0.28 * len(rows), (left, 1.05, 0.3, 0.4))


def _figures(rows: Sequence[Row], kind: str) -> tuple[list[float], list[float]]:
    figures = [row["accuracy"][kind] for row in rows]
    return [figure["mean"] for figure in figures], [figure["deviation"] or 0 for figure in figures]


def _grouped(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups
