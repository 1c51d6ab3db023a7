"""`vsrl predict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from rba.cli.shell import COMMON, json_option, overwrite_option, print_json, section
from rba.core.errors import InputError
from rba.core.words import plural
from rba.files.output import STANDARD_STREAM, staged_file
from rba.files.writers import write_csv
from rba.nn.cli import contact_sheet_option
from rba.nn.contact_sheet import Tile, is_contact_sheet, write_contact_sheet
from vsrl import api
from vsrl.cli import display, options
from vsrl.crf.model import load_model
from vsrl.data.spaces import FrameSpace
from vsrl.outputs import check_file, input_files


@click.command("predict")
@click.argument("path", metavar="MODEL", type=options.PATH)
@click.argument("photos", nargs=-1, type=options.PATH)
@section(
    COMMON,
    options.path_option(
        "--rule", metavar="PATH", help="Answer under a rule.json, or the folder that rba calibrate wrote."
    ),
    options.path_option("--features", multiple=True, help="For a model of features, the rows to answer for."),
    contact_sheet_option,
    options.path_option("--out", help="Write the answers as a CSV file, which rba audit reads."),
    overwrite_option,
    json_option,
)
@section(
    "imSitu",
    options.verb_option,
    options.path_option("--space", help="The nouns' glosses.  [default: those of training]"),
)
@options.machine_options
def predict(
    path: Path, out: Path | None, contact_sheet: Path | None, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Answer for photos, or for folders of them, with the probability of each part.

    \b
    Examples:
      vsrl predict model photo.jpg
      vsrl predict model photo.jpg --rule calibrated/rule.json
      vsrl predict model photos --contact-sheet sheet.png --out answers.csv
    """
    model, rule = load_model(path), given["rule"]
    if contact_sheet and not model.backbone:
        raise InputError("--contact-sheet is for photos, and the model reads features: leave it out")
    photos = api.photo_files(given["photos"]) if model.backbone else []
    named = path, rule, rule and rule / "rule.json", given["space"], *given["features"], *photos
    _check_outputs(
        out, contact_sheet, input_files(model.sources, *named), overwrite=overwrite, as_json=as_json
    )
    with options.keywords(given) as stated:
        result = api.predict(model, **stated)
    if not (pairs := list(zip(result.answers, result.before, strict=True))):
        return
    if contact_sheet:
        tiles = [Tile(Path(new.id), new.id, display.caption(new, old)) for new, old in pairs]
        write_contact_sheet(contact_sheet, tiles, overwrite=overwrite)
    if out:
        with staged_file(out, overwrite=overwrite) as stage:
            write_csv(stage, display.csv_columns(result.answers, frames=isinstance(model.space, FrameSpace)))
    changed = sum(not new.same_output(old) for new, old in pairs) if rule else None
    if as_json:
        entries = [asdict(new) | {"before": asdict(old) if rule else None} for new, old in pairs]
        print_json({"items": len(pairs), "changed": changed, "answers": entries, "notes": result.notes})
    elif out != STANDARD_STREAM:
        _show(result, changed, [file for file in (contact_sheet, out) if file])


def _show(result: api.Prediction, changed: int | None, written: Sequence[Path]) -> None:
    count, lines = len(result.answers), []
    if count > display.MOST_SHOWN:
        lines.append(f"Showing {display.MOST_SHOWN} of {count:,}: --out and --json give all.")
    if changed is not None:
        lines.append(f"The rule changed {changed:,} of {plural(count, 'answer')}.")
    if written:
        lines.append(f"Wrote {' and '.join(map(str, written))}.")
    if count == 1:
        shown = display.one_answer(result.answers[0], None if changed is None else result.before[0])
    else:
        shown = display.many_answers(result.answers, result.before)
    display.show(result.notes, shown, *([" ".join(lines)] if lines else []))


def _check_outputs(
    out: Path | None, sheet: Path | None, inputs: Sequence[Path], *, overwrite: bool, as_json: bool
) -> None:
    if out == STANDARD_STREAM and as_json:
        raise InputError("--out - and --json both write to standard output: pass one of them")
    if out and sheet and out.resolve() == sheet.resolve():
        raise InputError(f"--out and --contact-sheet both name {out}: give each its own file")
    if out and out != STANDARD_STREAM:
        check_file(out, inputs, overwrite=overwrite)
    if sheet:
        check_file(sheet, inputs, overwrite=overwrite, ours=is_contact_sheet(sheet))
