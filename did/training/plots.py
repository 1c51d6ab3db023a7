"""The plots of a run: its log over time, and sheets of its images."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from did.data.encoded import image_view
from did.training.shortcut import Typicality
from did.training.supervisor import Supervisor
from rba.core.arrays import Array, Ints
from rba.nn.images import load_batches
from rba.report.canvas import (
    AMBER,
    BLUE,
    GREY,
    INK,
    RED,
    WIDTH,
    Panel,
    as_percent,
    inches,
    legend_below,
    save,
    short,
)

_CLASSES = 12
_NO_SHORTCUT = ("Most typical: no shortcut was found", "Least typical: no shortcut was found")
Log = Sequence[Mapping[str, Any]]
_MARGINS = (0.7, 0.85, 0.2, 0.4)
_POINTS = 60
COLUMNS = 6


def write_plots(
    folder: Path, supervisor: Supervisor, typical: Typicality | None, shortcut: bool, destroy_size: int | None
) -> None:
    """`shortcut` says whether the typical images show one. `destroy_size` is that of an encoder's views."""
    plots = {"curves": curves(supervisor.log), "weights": weights(supervisor.log)}
    origin = supervisor.origin
    read = None
    if origin.encoder and origin.encoder["size"]:
        read = partial(_from_files, supervisor, destroy_size)
    elif len(origin.shape) == 3 and origin.shape[0] in (1, 3):
        read = partial(_from_loop, supervisor)
    if read:
        plots |= _sheets(supervisor, read, typical, shortcut)
    folder.mkdir()
    for name, panels in plots.items():
        if panels:
            save(panels, folder / f"{name}.png")


def _from_loop(supervisor: Supervisor, rows: Ints) -> tuple[Tensor, Tensor]:
    batches = list(supervisor.trainer.one_pass(torch.from_numpy(rows.copy())))
    return torch.cat([b.images for b in batches]).cpu(), torch.cat([b.destroyed for b in batches]).cpu()


def _from_files(supervisor: Supervisor, destroy_size: int | None, rows: Ints) -> tuple[Tensor, Tensor]:
    encoder, destroy = supervisor.origin.encoder or {}, supervisor.trainer.settings.loaded_destroy()
    [batch] = load_batches(supervisor.data.split("train").files, [rows.tolist()], size=encoder["size"])
    images = batch.images / 255
    return images, images if destroy == "none" else image_view(encoder, destroy, destroy_size).alter(
        images.clone()
    )


def _sheets(
    supervisor: Supervisor,
    read: Callable[[Ints], tuple[Tensor, Tensor]],
    typical: Typicality | None,
    shortcut: bool,
) -> dict[str, list[Panel]]:
    data, labels, random = supervisor.data, supervisor.data.split("train").labels, np.random.default_rng(0)
    shown = np.flatnonzero(labels.any(axis=0)) if data.label_sets else np.unique(labels)
    shown = shown[:_CLASSES]
    names = [short(data.classes[label], 16) for label in shown]
    members = [np.flatnonzero(labels[:, label] if data.label_sets else labels == label) for label in shown]
    intact, destroyed = zip(*(read(random.permutation(rows)[:COLUMNS]) for rows in members), strict=True)
    plots = {"samples": [sheet("Training images", names, intact)]}
    # The user's own destruction may give anything.
    if supervisor.trainer.settings.destroy != "none" and destroyed[0].shape[:-2] == intact[0].shape[:-2]:
        plots["samples"].append(sheet("As the biased network sees them", names, destroyed))
    if typical:
        ends = zip(*(typical.ends(label, COLUMNS) for label in shown), strict=True)
        titles = ("Most typical: the shortcut works", "Least typical: the shortcut fails")
        plots["typical"] = [
            sheet(title, names, [read(rows)[0] if len(rows) else intact[0][:0] for rows in end])
            for title, end in zip(titles if shortcut else _NO_SHORTCUT, ends, strict=True)
        ]
    return plots


_LINES: dict[str, dict[str, Any]] = {
    "aligned": {"color": BLUE, "linestyle": "-"},
    "conflicting": {"color": RED, "linestyle": "--"},
    "neutral": {"color": GREY, "linestyle": "-."},
    "rare": {"color": AMBER, "linestyle": ":"},
    "all": {"color": INK, "linestyle": "-"},
}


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
    """Empty for a method that weighs nothing."""
    kinds = [kind for kind in _LINES if any(f"weight_{kind}" in row for row in log)]
    lines = {kind: (log, kind) for kind in kinds[:-1] or kinds}
    return [weight_lines("Mean weight of the training images", lines)] if kinds else []


def weight_lines(title: str, lines: Mapping[str, tuple[Log, str]]) -> Panel:
    """By its label, each line's log and kind of image."""

    def draw(axes: Axes) -> None:
        for (label, (log, kind)), style in zip(lines.items(), _LINES.values(), strict=False):
            axes.plot(*_series(log, f"weight_{kind}"), label=label, linewidth=1.4, **_LINES.get(label, style))
        axes.set(title=title, xlabel="Step", ylabel="Mean weight", ylim=(0, None))
        axes.grid(axis="y")
        legend_below(axes, 3)

    return Panel(draw, "The mean weight of each kind of image by step", 3.5, _MARGINS)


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
