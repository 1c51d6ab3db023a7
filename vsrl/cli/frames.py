"""`vsrl frames`."""

from __future__ import annotations

import json
import re
from pathlib import Path

import click

from rba.cli.shell import json_option, overwrite_option, print_json
from rba.core.errors import InputError
from rba.files.output import staged_file
from rba.inputs.splits import REFERENCE_SPLIT
from vsrl.cli import display, options
from vsrl.cli.outputs import check_file, input_files
from vsrl.scoring.calibrated import calibrated_parts, open_corpus


@click.command("frames")
@options.path_option("--data", required=True, metavar="DIR", help="The corpus folder of an imSitu model.")
@options.split_option
@options.calibrated_options
@options.path_option("--out", required=True, help="The JSON file to write.")
@overwrite_option
@json_option
def command(
    data: Path,
    split: str,
    predictions: Path | None,
    rule: Path | None,
    out: Path,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write each image's predicted verb, group and whole frame, in imSitu's own JSON format.

    \b
    Example:
      vsrl frames --data corpus --predictions calibrated --out frames.json
    """
    images = {}
    corpus = (*data.rglob("*.npz"), *data.glob(f"{REFERENCE_SPLIT}.*"))
    inputs = input_files({"data": corpus, "predictions": predictions, "rule": rule})
    check_file(out, inputs, overwrite=overwrite, ours=_is_frames_file(out))
    with staged_file(out, overwrite=overwrite) as stage:
        for found in calibrated_parts(*open_corpus(data, split), predictions, rule):
            if found.frames is None or found.part.ids is None:
                raise InputError(f"{data} holds no frames of {split!r}: score it with an imSitu model")
            chosen = found.decisions or found.part.structure.decode(found.penalty).decisions
            space, groups = found.frames.space, [*chosen.groups, None]
            nouns = space.frames(found.frames.nouns, chosen.label, chosen.group).tolist()
            for name, verb, group, frame in zip(
                found.part.ids, chosen.label, chosen.group, nouns, strict=True
            ):
                entry = {
                    "verb": chosen.labels[verb],
                    "group": groups[group],
                    "frames": [space.named(verb, frame)],
                }
                images[str(name)] = entry
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in images.items())
        stage.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    if as_json:
        print_json({"split": split, "items": len(images)})
    else:
        display.show([], f"Wrote the frames of {len(images):,} images to {out}.")


def _is_frames_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(rb'\{\s+".*": \{"verb": .*"group": ', file.read(4096)) is not None
