"""A run's log over time: the loss, the dev accuracy, and the weight of each kind of image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rba.core.arrays import Array
from rba.report.canvas import AMBER, BLUE, GREY, INK, RED, Panel, as_percent, legend_below

Log = Sequence[Mapping[str, Any]]

_LINES: dict[str, dict[str, Any]] = {
    "aligned": {"color": BLUE, "linestyle": "-"},
    "conflicting": {"color": RED, "linestyle": "--"},
    "neutral": {"color": GREY, "linestyle": "-."},
    "rare": {"color": AMBER, "linestyle": ":"},
    "all": {"color": INK, "linestyle": "-"},
}
_MARGINS = (0.7, 0.85, 0.2, 0.4)
_POINTS = 60


def curves(log: Log) -> list[Panel]:
    def loss(axes: Axes) -> None:
        axes.plot(*_series(log, "loss"), color=INK, linewidth=1.2, marker="." if len(log) < 10 else "")
        axes.set(title="Training loss, all networks", xlabel="Step", ylim=(0, None))
        axes.grid(axis="y")

    panels = [Panel(loss, "The training loss by step", 3.5, _MARGINS)]
    if any("dev_average_last" in row for row in log):
        panels += [_overall(log)]
    if any("dev_conflicting_last" in row for row in log):
        panels += [_by_kind(log, "last", "last weights"), _by_kind(log, "average", "averaged weights")]
    return panels


def weights(log: Log) -> list[Panel]:
    """The paper's Figure 4. Empty for a method that weighs nothing."""
    kinds = [kind for kind in _LINES if any(f"weight_{kind}" in row for row in log)]

    def draw(axes: Axes) -> None:
        for kind in kinds[:-1] or kinds:
            axes.plot(*_series(log, f"weight_{kind}"), label=kind, linewidth=1.4, **_LINES[kind])
        axes.set(title="Mean weight of the training images", xlabel="Step", ylim=(0, None))
        axes.grid(axis="y")
        legend_below(axes, 3)

    return [Panel(draw, "The mean weight of each kind of image by step", 3.5, _MARGINS)] if kinds else []


def _overall(log: Log) -> Panel:
    def draw(axes: Axes) -> None:
        axes.plot(*_series(log, "dev_average_last"), ".--", color=GREY, label="last weights")
        axes.plot(*_series(log, "dev_average_average"), ".-", color=BLUE, label="averaged weights")
        _accuracy_axes(axes, "Dev accuracy")

    return Panel(draw, "The dev accuracy by step", 3.5, _MARGINS)


def _by_kind(log: Log, which: str, words: str) -> Panel:
    def draw(axes: Axes) -> None:
        for kind, line in _LINES.items():
            steps, values = _series(log, f"dev_{kind}_{which}")
            # Where every attribute value is biased, the rare images are the conflicting ones.
            if len(steps) and (kind != "rare" or len(_series(log, f"dev_neutral_{which}")[0])):
                axes.plot(steps, values, label=kind, linewidth=1.4, **line)
        _accuracy_axes(axes, f"Dev accuracy by kind, {words}")

    return Panel(draw, f"The dev accuracy of each kind of image, with the {words}", 3.5, _MARGINS)


def _accuracy_axes(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="Step", ylim=(0, 1.02))
    as_percent(axes.yaxis)
    axes.grid(axis="y")
    legend_below(axes, 4)


def _series(log: Log, column: str) -> tuple[Array, Array]:
    """A column by step, averaged down to a few dozen points."""
    points = np.array([(row["step"], row[column]) for row in log if column in row]).reshape(-1, 2)
    if len(points) > _POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, _POINTS)])
    return points[:, 0], points[:, 1]
