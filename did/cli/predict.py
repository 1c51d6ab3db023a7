"""`did predict`."""

from __future__ import annotations

import filecmp
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich.console import Group, RenderableType

from did.classifier import Classifier
from did.cli import terminal
from did.cli.options import FOLDER
from did.cli.trained import open_run, trained_options
from did.corpus import REFERENCE, file_names, write_corpus
from did.data.features import Features
from did.data.splits import Data
from did.scoring import score
from rba.cli.shell import console, json_option, overwrite_option, print_json
from rba.core.arrays import Array
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.files.output import check_writable, staged_folder
from rba.nn.contact_sheet import MOST_PHOTOS, Tile, contact_sheet_option, write_contact_sheet
from rba.nn.device import open_device
from rba.report.document import figure
from rba.report.terminal import plain, stack, table

Labels = list[tuple[str, float]]
"""An item's class, or the labels of its set, with their probabilities."""

_MOST_ROWS = 50


@click.command()
@trained_options
@click.argument("inputs", nargs=-1, metavar="[PHOTO|FOLDER|TEXT]...")
@click.option("--out", type=FOLDER, help="The corpus folder to write. Splits can share one.")
@contact_sheet_option
@overwrite_option
@json_option
def command(
    run: Path,
    device: str,
    workers: int | None,
    cache: Path,
    no_cache: bool,
    out: Path | None,
    contact_sheet: Path | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Print what the model in RUN, a run folder or checkpoint, makes of photos or texts.

    Without any, the data is that of --data, or else of training. It needs no labels. --out writes the
    predictions and scores instead; with an attribute, they are a corpus for rba audit and rba calibrate.

    \b
    Examples:
      did predict run photo.jpg
      did predict run new-photos/ --contact-sheet sheet.png
      did predict run --out corpus && rba audit --data corpus --split test --against truth
    """
    machine = open_device(device, "float32")
    check_writable([contact_sheet] if contact_sheet else [], overwrite=overwrite)
    with terminal.progress_bars(machine, workers, cache, no_cache) as bars:
        model, data, name = open_run(run, labelled=False, extractor=bars.extractor, **options)
        split, given = data.split(name), [options[key] for key in ("data", "features") if options[key]]
        inputs = [path for path in given if path.is_file()]
        check_writable(
            [out / file for file in file_names(name)[:2]] if out else [], overwrite=overwrite, inputs=inputs
        )
        if contact_sheet and not split.files:
            raise InputError("a contact sheet shows photos, and this data has no image files: drop it")
        if contact_sheet and contact_sheet.exists():
            check_writable([contact_sheet], overwrite=overwrite, inputs=split.files)
        scores = score(model, split.images, machine, workers)
    answers = _answers(model, scores[: MOST_PHOTOS + 1] if out else scores)
    result: dict[str, Any] = {"split": name, "items": len(scores), "out": out and str(out), "files": []}
    result["notes"] = list(data.notes)
    if out:
        result["files"] = _write(out, model, data, name, scores, overwrite, inputs)
        if REFERENCE not in result["files"] and (out / REFERENCE).exists():
            result["notes"].append(
                f"{out / REFERENCE} is not from this model, and rba would take it for its reference."
            )
    else:
        result["predictions"] = [
            _as_json(model, id, answer) for id, answer in zip(split.ids, answers, strict=True)
        ]
    if contact_sheet:
        lines = [*answers, *[[]] * (len(split) - len(answers))]
        tiles = [Tile(*parts) for parts in zip(split.files, split.ids, lines, strict=True)]
        write_contact_sheet(contact_sheet, tiles, overwrite=overwrite)
        result["contact_sheet"] = str(contact_sheet)
    if as_json:
        print_json(result)
        return
    noun = terminal.item_noun(model.origin.encoder, frozen=model.origin.frozen)
    texts = split.images.texts if isinstance(split.images, Features) else ()
    console().print(
        stack(
            None if out else _listed(texts or split.ids, answers, noun),
            terminal.brief_notes(result["notes"]),
            plain(f"Scored {len(scores):,} {noun}, and wrote {', '.join(result['files'])} to {out}.")
            if out
            else None,
            plain(f"Wrote a contact sheet to {contact_sheet}.") if contact_sheet else None,
            _next_step(out, result["files"], data, name) if out else None,
        )
    )


def _answers(model: Classifier, scores: Array) -> list[Labels]:
    if not model.origin.label_sets:
        return [[(model.classes[row.argmax()], float(row.max()))] for row in np.exp(scores)]
    return [
        [(model.classes[at], float(row[at])) for at in np.argsort(-row, kind="stable") if row[at] > 0.5]
        for row in np.exp(scores[:, 1])
    ]


def _as_json(model: Classifier, id: str, answer: Labels) -> dict[str, Any]:
    named = [{"label": label, "probability": probability} for label, probability in answer]
    return {"id": id, "labels": named} if model.origin.label_sets else {"id": id, **named[0]}


def _listed(ids: Sequence[str], answers: Sequence[Labels], noun: str) -> RenderableType:
    rows = table(noun.capitalize()[:-1], "Label", "Probability", left=2)
    for id, answer in zip(ids[:_MOST_ROWS], answers, strict=False):
        labels = [plain(label) for label, _ in answer] or [plain("(none)")]
        figures = "\n".join(figure(probability, ".1%") for _, probability in answer)
        rows.add_row(plain(id), Group(*labels), figures)
    rest = f"{len(ids) - _MOST_ROWS:,} more: pass --json or --out for all." if len(ids) > _MOST_ROWS else None
    return stack(rows, plain(rest) if rest else None)


def _write(
    out: Path,
    model: Classifier,
    data: Data,
    name: str,
    scores: Array,
    overwrite: bool,
    inputs: Sequence[Path],
) -> list[str]:
    with staged_folder(out, overwrite=overwrite, inputs=inputs) as stage:
        write_corpus(stage, model, data, name, scores)
        files = sorted(path.name for path in stage.iterdir())
        # Another split of the same run has written the same reference.
        if (
            REFERENCE in files
            and (out / REFERENCE).is_file()
            and filecmp.cmp(stage / REFERENCE, out / REFERENCE, shallow=False)
        ):
            (stage / REFERENCE).unlink()
    return files


def _next_step(out: Path, files: Sequence[str], data: Data, name: str) -> RenderableType | None:
    _, scores, true_counts = file_names(name)
    if true_counts in files:
        return plain(f"Next: rba audit --scores {out / scores} --reference {out / true_counts}")
    if REFERENCE not in files or (data.split(name).attributes == NONE).all():
        return None
    # Held to a skewed training set, a debiased model would look wrong.
    against = " --against truth" if data.counts(name).table.any() else ""
    return plain(f"Next: rba audit --data {out} --split {Path(scores).stem}{against}")
