"""What the subcommands print."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from rba.cli.shell import console, print_json, progress_bar
from rba.core.words import plural
from rba.nn.device import Device
from rba.report import terminal
from rba.report.document import figure
from vsrl.scoring.encoding import Progress, no_progress
from vsrl.scoring.measures import FRAME_MEASURES, LABEL_MEASURES, Measures, never_predicted

MOST_NOTES = 12
_LABEL_COLUMNS = {
    "true": "True",
    "predicted": "Predicted",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "average_precision": "AP",
    "value": "Value",
    "value_all": "Value-all",
}


@contextmanager
def progress_of(device: Device) -> Iterator[Progress]:
    """One bar, which follows whatever is being done."""
    if not device.is_main:
        yield no_progress
        return
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=None)

        def show(what: str, done: int, total: int) -> None:
            if what != bar.tasks[0].description:
                bar.reset(task)
            bar.update(task, description=what, completed=done, total=total)

        yield show


def measures_table(columns: Mapping[str, Measures]) -> RenderableType:
    table = terminal.table("", *columns)
    for name, caption in (LABEL_MEASURES | FRAME_MEASURES).items():
        values = [measures.get(name) for measures in columns.values()]
        if any(value is not None for value in values):
            table.add_row(caption, *(figure(value, ".2%") for value in values))
    return table


def label_table(
    rows: Sequence[Mapping[str, Any]], before: Sequence[Mapping[str, Any]] | None, top: int
) -> list[RenderableType | str]:
    """The commonest labels' figures, and lines on the rest."""
    order = sorted(range(len(rows)), key=lambda at: -rows[at]["true"])[:top]
    columns: dict[str, Sequence[str]] = {"Label": [rows[at]["label"] for at in order]}
    for name, header in _LABEL_COLUMNS.items():
        if before and name == "f1":
            columns["F1 before"] = [figure(before[at][name], ".1%") for at in order]
        if any(rows[at].get(name) is not None for at in order):
            spec = "," if name in ("true", "predicted") else ".1%"
            columns[header] = [figure(rows[at][name], spec) for at in order]
    parts: list[RenderableType | str] = [terminal.Fitted(dict(columns), optional=["Precision", "Value-all"])]
    lines = [f"{len(rows) - top:,} rarer labels are not shown: --top {len(rows)} shows all."] * (
        len(rows) > top
    )
    if missed := never_predicted(rows):
        lines.append(f"Never predicted: {missed}.")
    return parts * bool(order) + [" ".join(lines)] * bool(lines)


def show(notes: Sequence[str], *parts: RenderableType | str, warnings: Sequence[str] = ()) -> None:
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 1], f"and {len(notes) - MOST_NOTES + 1:,} more, which --json lists"]
    plain = (terminal.plain(part) if isinstance(part, str) else part for part in parts)
    console().print(terminal.stack(terminal.notes(notes), *plain, terminal.warning_lines(warnings)))


def show_next(*words: object) -> None:
    """A command to copy, so on one line however narrow the screen."""
    console().print(terminal.plain(f"Next: {shlex.join(map(str, words))}"), soft_wrap=True)


def show_corpus(out: Path, split: str, items: int, notes: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"split": split, "items": items, "notes": notes})
        return
    show(notes, f"Wrote the scores of {plural(items, 'item')} to {out}, as the split {split}.")
    show_next("rba", "calibrate", "--data", out, "--split", split, "--margin", 0.05)
