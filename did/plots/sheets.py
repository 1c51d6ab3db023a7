"""Sheets of images, with a row for each class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from rba.report.canvas import WIDTH, Panel, inches

COLUMNS = 6


def sheet(title: str, names: Sequence[str], rows: Sequence[Tensor]) -> Panel:
    """`rows[i]` holds up to `COLUMNS` images `[C, H, W]` of the class `names[i]`."""
    left = max(map(inches, names)) + 0.25
    height, width = rows[0].shape[2:]
    cell = (WIDTH - left - 0.15) / COLUMNS * min(height / width, 2)
    # The user's own images may be normalised.
    values = torch.cat([torch.tensor([0.0, 1.0]), *(row.flatten().float() for row in rows)])
    low, high = float(values.min()), float(values.max())

    def draw(axes: Axes) -> None:
        for y, row in enumerate(rows):
            for x, image in enumerate(row):
                pixels = ((image.float() - low) / (high - low)).expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1)
                axes.imshow(pixels.numpy(), extent=(x, x + 0.95, y + 0.95, y), aspect="auto")
        axes.set(title=title, xlim=(0, COLUMNS), ylim=(len(rows), 0), xticks=[], frame_on=False)
        axes.set_yticks(np.arange(len(rows)) + 0.475, names)
        axes.tick_params(length=0)

    return Panel(draw, title, cell * len(rows) + 0.65, (left, 0.1, 0.15, 0.55))
