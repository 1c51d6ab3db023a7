"""`vsrl predict`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from rba.cli.shell import json_option, overwrite_option, print_json
from rba.core.errors import InputError
from rba.core.words import plural
from rba.files.output import STANDARD_STREAM, staged_file
from rba.files.writers import write_csv
from rba.nn.backbones import Backbone
from rba.nn.cli import contact_sheet_option
from rba.nn.contact_sheet import Tile, is_contact_sheet, list_photos, write_contact_sheet
from rba.nn.device import open_device
from rba.rule import Rule
from vsrl.cli import display, options
from vsrl.cli.answers import MOST_SHOWN, caption, csv_columns, many_answers, one_answer
from vsrl.cli.inputs import make_encoder
from vsrl.cli.outputs import check_file, input_files
from vsrl.crf.model import Model, load_model
from vsrl.data.features import FeatureFiles
from vsrl.data.imsitu import noun_words
from vsrl.data.items import Item, Split
from vsrl.data.spaces import FrameSpace
from vsrl.scoring.answers import answers
from vsrl.scoring.scores import score


@click.command("predict")
@click.argument("path", metavar="MODEL", type=options.PATH)
@click.argument("photos", nargs=-1, type=options.PATH)
@options.path_option("--features", multiple=True, help="For a model of features: the rows to answer for.")
@options.path_option(
    "--rule", metavar="PATH", help="Answer under a rule.json, or the folder that rba calibrate wrote."
)
@options.verb_option
@options.path_option("--space", help="imSitu: the nouns' glosses.  [default: those of training]")
@options.compute_options
@contact_sheet_option
@options.path_option("--out", help="Write the answers as a CSV file, which rba audit reads.")
@overwrite_option
@json_option
@click.pass_context
def command(context: click.Context, /, path: Path, out: Path | None, as_json: bool, **given: Any) -> None:
    """Answer for photos, or for folders of them, with the probability of each part.

    \b
    Examples:
      vsrl predict model photo.jpg
      vsrl predict model photo.jpg --rule calibrated/rule.json
      vsrl predict model photos --contact-sheet sheet.png --out answers.csv
    """
    model = load_model(path)
    options.refuse_unless_frames(context, model.space, "verb_by", "space")
    if given["space"] and isinstance(model.space, FrameSpace):
        model.noun_words = noun_words(model.space.nouns, given["space"])
    if given["rule"] and given["rule"].is_dir():
        given["rule"] /= "rule.json"
    rule = Rule.load(given["rule"]) if given["rule"] else None
    if rule:
        rule.penalty(model.space.labels, model.space.groups)  # Refuses another model's rule before the work.
    split, extractor = _inputs(context, model, given)
    _check_outputs(out, split if model.backbone else None, model, given, as_json=as_json)

    device = open_device(given["device"], given["precision"])
    with display.progress_of(device) as progress:
        sources = replace(model.sources, images=(Path(),))
        data = make_encoder(extractor, sources, device, progress, given).encode_together(split)
        if not device.is_main:
            return
        scored = score(device.place(model), data, device, verb_by=given["verb_by"], progress=progress)
        plain = answers(model, data, scored, device)
        final = answers(model, data, scored, device, rule) if rule else plain
    frames, written = isinstance(model.space, FrameSpace), []
    if sheet := given["contact_sheet"]:
        tiles = [Tile(Path(new.id), new.id, caption(new, old)) for new, old in zip(final, plain, strict=True)]
        write_contact_sheet(sheet, tiles, overwrite=given["overwrite"])
        written.append(sheet)
    if out:
        with staged_file(out, overwrite=given["overwrite"]) as stage:
            write_csv(stage, csv_columns(final, frames=frames))
        written.append(out)
    changed = sum(not new.same_output(old) for new, old in zip(final, plain, strict=True)) if rule else None
    if as_json:
        entries = [
            asdict(new) | {"before": asdict(old) if rule else None}
            for new, old in zip(final, plain, strict=True)
        ]
        print_json({"items": len(final), "changed": changed, "answers": entries, "notes": data.split.notes})
    elif out != STANDARD_STREAM:
        lines = [f"Showing {MOST_SHOWN} of {len(final):,}: --out and --json give all."] * (
            len(final) > MOST_SHOWN
        )
        lines += [f"The rule changed {changed:,} of {plural(len(final), 'answer')}."] if rule else []
        lines += [f"Wrote {' and '.join(map(str, written))}."] if written else []
        shown = (
            one_answer(final[0], plain[0] if rule else None)
            if len(final) == 1
            else many_answers(final, plain)
        )
        display.show(data.split.notes, shown, *([" ".join(lines)] if lines else []))


def _inputs(
    context: click.Context, model: Model, given: Mapping[str, Any]
) -> tuple[Split, FeatureFiles | Backbone]:
    """The images to answer for, and what gives their features."""
    if not model.backbone:
        if given["photos"] or not given["features"]:
            raise InputError(
                "the model was trained on a feature file, so it cannot read photos: pass --features"
            )
        options.refuse_given(context, "is for photos, and the model reads features", "contact_sheet")
        features = FeatureFiles(given["features"])
        return Split(features.source, [Item(row, row) for row in features.rows], annotated=False), features
    if given["features"] or not given["photos"]:
        raise InputError("the model was trained on images: name a photo, or a folder of them, after MODEL")
    files: list[Path] = []
    for photo in given["photos"]:
        if not photo.exists():
            raise InputError(f"{photo} does not exist: name a photo, or a folder of them")
        if not (found := list_photos(photo) if photo.is_dir() else [photo]):
            raise InputError(f"{photo} holds no images: name a photo, or a folder of them")
        files += found
    items = [Item(name, name) for name in dict.fromkeys(file.as_posix() for file in files)]
    return Split(", ".join(map(str, given["photos"][:3])), items, annotated=False), model.backbone


def _check_outputs(
    out: Path | None, photos: Split | None, model: Model, given: Mapping[str, Any], *, as_json: bool
) -> None:
    sheet = given["contact_sheet"]
    if out == STANDARD_STREAM and as_json:
        raise InputError("--out - and --json both write to standard output: pass one of them")
    if out and sheet and out.resolve() == sheet.resolve():
        raise InputError(f"--out and --contact-sheet both name {out}: give each its own file")
    inputs = input_files(given, model.sources) + [
        Path(item.file) for item in (photos.items if photos else ())
    ]
    if out and out != STANDARD_STREAM:
        check_file(out, inputs, overwrite=given["overwrite"])
    if sheet:
        check_file(sheet, inputs, overwrite=given["overwrite"], ours=is_contact_sheet(sheet))
