"""Write names beside dots without covering other names or dots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from rba.arrays import Floats
from rba.report.plots.canvas import GREY, inches

SIZE = 8.5


def name_dots(axes: Axes, names: Sequence[tuple[str, float, float]], dots: Floats, side: float) -> None:
    """Place each (name, x, y) among `dots[N, 2]`, on axes that show 0 to 1 over `side` inches each way."""
    angle = np.tile(np.linspace(0, 2 * np.pi, 16, endpoint=False), 6)
    reach = np.repeat([0.025, 0.05, 0.09, 0.14, 0.2, 0.28], 16)
    heading = np.column_stack([np.cos(angle), np.sin(angle)])
    along = np.linspace(0.15, 1, 12)[:, None, None]
    taken: list[tuple[Floats, Floats]] = []
    obstacles = dots
    for name, x, y in names:
        half = np.array([inches(name, SIZE), 1.3 * SIZE / 72]) / side / 2
        anchors = np.array([x, y]) + heading * reach[:, None]
        leaning = np.where(abs(heading) > 0.3, np.sign(heading), 0)
        centres = anchors + leaning * half
        lines = np.array([x, y]) + along * (anchors - [x, y])
        covered = (abs(obstacles[None] - centres[:, None]) < half + 0.012).all(axis=2).sum(axis=1)
        cost = reach + 0.12 * np.minimum(covered, 8)
        cost += 9 * ((centres - half < -0.01) | (centres + half > 1.04)).any(axis=1)
        for centre, size in taken:
            cost += 9 * (abs(centres - centre) < half + size).all(axis=1)
            cost += 0.5 * (abs(lines - centre) < size).all(axis=2).any(axis=0)
        best = cost.argmin()
        if cost[best] >= 9:
            continue
        taken.append((centres[best], half))
        obstacles = np.vstack([obstacles, lines[:, best]])
        axes.plot(*zip((x, y), anchors[best], strict=True), color=GREY, linewidth=0.5, zorder=2)
        align = ("right", "center", "left")[int(leaning[best, 0]) + 1]
        axes.text(anchors[best, 0], centres[best, 1], name, size=SIZE, ha=align, va="center", zorder=5)
