"""Choose what the plots of a run folder show: its curves, and sheets of its images."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from did.data.encoded import image_view
from did.plots import curves
from did.plots.sheets import COLUMNS, sheet
from did.training.supervisor import Supervisor
from did.training.typical import Typicality
from rba.core.arrays import Ints
from rba.nn.images import load_batches
from rba.report.canvas import Panel, save, short

_CLASSES = 12
_NO_SHORTCUT = ("Most typical: no shortcut was found", "Least typical: no shortcut was found")


def write_plots(
    folder: Path, supervisor: Supervisor, typical: Typicality | None, shortcut: bool, destroy_size: int | None
) -> None:
    """`shortcut` says whether the typical images show one. `destroy_size` is that of an encoder's views."""
    plots = {"curves": curves.curves(supervisor.log), "weights": curves.weights(supervisor.log)}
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
