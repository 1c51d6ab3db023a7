"""What the subcommands print: measures, answers and the next command."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from rba.cli.shell import console, print_json
from rba.core.defaults import MARGIN
from rba.core.words import plural
from rba.nn.device import is_main_process
from rba.report.document import figure
from rba.report.terminal import Fitted, plain, stack, table, warning_lines
from rba.report.terminal import notes as note_lines
from vsrl.scoring.answers import ImageAnswer
from vsrl.scoring.measures import FRAME_MEASURES, LABEL_MEASURES, never_predicted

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
MOST_SHOWN = 50


def measures_table(columns: Mapping[str, Mapping[str, Any]]) -> RenderableType:
    rows = table("", *columns)
    for name, caption in (LABEL_MEASURES | FRAME_MEASURES).items():
        values = [measures.get(name) for measures in columns.values()]
        if any(value is not None for value in values):
            rows.add_row(caption, *(figure(value, ".2%") for value in values))
    return rows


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
    parts: list[RenderableType | str] = [Fitted(dict(columns), optional=["Precision", "Value-all"])]
    lines = [f"{len(rows) - top:,} rarer labels are not shown: --top {len(rows)} shows all."] * (
        len(rows) > top
    )
    if missed := never_predicted(rows):
        lines.append(f"Never predicted: {missed}.")
    return parts * bool(order) + [" ".join(lines)] * bool(lines)


def show(notes: Sequence[str], *parts: RenderableType | str, warnings: Sequence[str] = ()) -> None:
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 1], f"and {len(notes) - MOST_NOTES + 1:,} more, which --json lists"]
    shown = (plain(part) if isinstance(part, str) else part for part in parts)
    console().print(stack(note_lines(notes), *shown, warning_lines(warnings)))


def show_next(*words: object) -> None:
    """A command to copy, so on one line however narrow the screen."""
    console().print(plain(f"Next: {shlex.join(map(str, words))}"), soft_wrap=True)


def show_corpus(out: Path, result: Mapping[str, Any], *, as_json: bool) -> None:
    if not is_main_process():
        return
    if as_json:
        print_json(result)
        return
    split = result["split"]
    show(
        result["notes"],
        f"Wrote the scores of {plural(result['items'], 'item')} to {out}, as the split {split}.",
    )
    show_next("rba", "calibrate", "--data", out, "--split", split, "--margin", MARGIN)


def _parts(answer: ImageAnswer) -> list[tuple[str, float]]:
    """The output as texts with their probabilities: the verb and its roles, or the group and its labels."""
    if answer.roles or answer.group is None:
        roles = [
            (f"{name}: {role.word}", role.probability) for name, role in answer.roles.items() if role.noun
        ]
        return [*answer.labels.items(), *roles]
    return [(answer.group, answer.group_probability), *answer.labels.items()]


def _in_brief(answer: ImageAnswer) -> str:
    return ", ".join(f"{text} {probability:.0%}" for text, probability in _parts(answer))


def caption(new: ImageAnswer, old: ImageAnswer) -> list[tuple[str, float | None]]:
    was = ", ".join(filter(None, [old.group, *old.labels]))
    return [*_parts(new), *([] if new.same_output(old) else [(f"was {was}", None)])]


def one_answer(answer: ImageAnswer, before: ImageAnswer | None) -> RenderableType:
    rows = table(answer.id, "Probability")
    for text, probability in _parts(answer):
        rows.add_row(plain(text), f"{probability:.1%}")
    rows.add_section()
    rows.add_row("All of it, exactly", f"{answer.probability:.1%}")
    others = ", ".join(f"{label} {probability:.0%}" for label, probability in answer.runners_up.items())
    lines = [f"Runners-up: {others}"] * bool(others) + (
        [f"Without the rule: {_in_brief(before)}"] if before else []
    )
    return stack(rows, Group(*map(plain, lines)) if lines else None)


def many_answers(final: Sequence[ImageAnswer], before: Sequence[ImageAnswer]) -> RenderableType:
    pairs = list(zip(final[:MOST_SHOWN], before, strict=False))
    columns = {"Photo": [new.id for new, _ in pairs], "Answer": [_in_brief(new) for new, _ in pairs]}
    if any(was := ["" if new.same_output(old) else _in_brief(old) for new, old in pairs]):
        columns["Without the rule"] = was
    return Fitted(dict(columns), left=3)


def csv_columns(final: Sequence[ImageAnswer], *, frames: bool) -> dict[str, Any]:
    labels = [list(answer.labels) for answer in final]
    return {
        "id": [answer.id for answer in final],
        **({"label": [verb for (verb,) in labels]} if frames else {"labels": labels}),
        "group": [answer.group or "" for answer in final],
        "probability": [answer.probability for answer in final],
    }
