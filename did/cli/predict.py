"""`did eval` and `did predict`: a trained model, and the items to give it."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich.console import Group, RenderableType

from did import api
from did.classifier import Classifier, load, score
from did.cli import terminal
from did.cli.options import FOLDER, PATH, data_options, machine_options, more_data_options
from did.corpus import REFERENCE, file_names, write_corpus
from did.data.features import Features
from did.data.manifest import Manifest, list_unlabelled, unknown
from did.data.source import OWN, PATH_OPTIONS, DataSource, choose_source, is_table, stated
from did.data.splits import SPLITS, Data
from did.settings import WEIGHTS
from rba.cli.shell import COMMON, console, json_option, overwrite_option, print_json, section
from rba.core.arrays import Array
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.files.output import check_writable, staged_folder
from rba.nn.checkpoints import reading
from rba.nn.cli import contact_sheet_option, progress_bar_for
from rba.nn.contact_sheet import MOST_PHOTOS, Tile, write_contact_sheet
from rba.nn.device import open_device
from rba.nn.extraction import Extractor
from rba.report.document import figure
from rba.report.terminal import plain, stack, table

Labels = list[tuple[str, float]]
"""An item's class, or the labels of its set, with their probabilities."""
_MOST_ROWS = 50


def trained_options(*own: Any) -> Any:
    """The options of a command that runs a trained model, with the command's `own` among the common ones."""
    common = (
        click.option(
            "--split", type=click.Choice(SPLITS), help="The split to use.  [default: test, or else dev]"
        ),
        click.option(
            "--weights",
            type=click.Choice(WEIGHTS),
            help="The weights to use.  [default: those that the run chose]",
        ),
    )
    return section(
        "Your own code",
        click.argument("run", type=PATH),
        section(COMMON, *data_options[:2], *common, *own, json_option),
        section(
            "Other data",
            click.option("--encoder", metavar="NAME", help="Where the run's encoder is, if it has moved."),
        ),
        more_data_options,
        click.option("--model", metavar="MODULE:FACTORY", help="Your own model, if the run had one."),
        click.option("--method", metavar="MODULE:CLASS", help="Your own method, if its classifier needs it."),
        machine_options,
    )


@contextmanager
def _extractor(options: dict[str, Any]) -> Iterator[Extractor]:
    """It takes its options out of `options`."""
    device, workers, cache, no_cache = map(options.pop, ("device", "workers", "cache", "no_cache"))
    with progress_bar_for() as stage:
        yield Extractor(
            open_device(device, "float32"), None if no_cache else cache, workers, stage("Encoding")
        )


def open_run(
    run: Path,
    *,
    labelled: bool,
    split: str | None,
    weights: str | None,
    model: str | None,
    method: str | None,
    extractor: Extractor | None = None,
    inputs: Sequence[str] = (),
    **options: Any,
) -> tuple[Classifier, Data, str]:
    """The model, the data, and the name of the split. The data defaults to that of training.

    `inputs` are photos and folders of them, or texts, in place of any other data.
    """
    given = stated(options)
    classifier = load(run, weights=weights, model=model, method=method, encoder=given.pop("encoder", None))
    with reading(run):
        manifest = _manifest(classifier, inputs) if inputs else None
        if manifest:
            source, as_trained = _for_inputs(classifier, given, split), False
        else:
            source, as_trained = _source(classifier, given)
    first_of = [split] if split else SPLITS[::-1]
    data = source.read(
        first_of=first_of,
        labelled=labelled,
        extractor=extractor,
        manifest=manifest,
        **classifier.origin.reading,
    )
    split = split or data.held_out
    as_trained &= labelled or not data.markers  # Training left out the items that have a marker.
    if as_trained and classifier.origin.digests.get(split) not in (None, data.digest(split)):
        changed = f"The {split} split has changed since training, and may now hold training images."
        data = replace(data, notes=(*data.notes, changed))
    steps = classifier.origin.settings.get("steps")
    if isinstance(steps, int) and classifier.weights != "best" and classifier.step < steps:
        unfinished = f"The run stopped at step {classifier.step:,} of {steps:,}: see did train --resume."
        data = replace(data, notes=(*data.notes, unfinished))
    if split == "train":
        data = replace(data, notes=(*data.notes, "This is the training split, so nothing here is held out."))
    return classifier, data, split


def _source(classifier: Classifier, given: Mapping[str, Any]) -> tuple[DataSource, bool]:
    stored = dict(classifier.origin.source or {})
    dataset = given.get("dataset", stored.get("dataset", OWN))
    moved = any(
        name in given and given[name].resolve() != Path(stored.get(name) or "").resolve()
        for name in ("data", "features")
    )
    if dataset == stored.get("dataset") and (dataset != OWN or not moved):
        if dataset == OWN and (
            lost := [
                stored[name]
                for name in PATH_OPTIONS
                if stored.get(name) and name not in given and not Path(stored[name]).exists()
            ]
        ):
            raise InputError(f"the data of training is not at {lost[0]}: name it with --data, or --features")
        return choose_source(**(stored | _encoding(classifier) | dict(given))), True
    if dataset != OWN:
        return choose_source(**given), False
    if not given.keys() & {"data", "features"}:
        raise InputError("the model does not know where its images are: name them with --data")
    table = "data" not in given or is_table(given["data"])
    inherited = ("path", "text", "text_pair", "label", "attribute", "tag") if table else ()
    options = {name: stored.get(name) for name in inherited}
    if stored.get("attribute_file"):  # The name was that of its column there.
        options.pop("attribute", None)
    options |= _encoding(classifier) if classifier.origin.frozen else {"image_size": classifier.shape[-1]}
    if stored.get("features"):
        options["features"] = stored["features"]
    return replace(choose_source(**(options | dict(given))), dev_share=None), False


def _encoding(classifier: Classifier) -> dict[str, Any]:
    """The options that send data through the classifier's encoder, if it has one."""
    encoder = classifier.origin.encoder
    return {"encoder": encoder["name"], "image_size": encoder["size"]} if encoder else {}


def _manifest(classifier: Classifier, inputs: Sequence[str]) -> Manifest:
    encoder = classifier.origin.encoder
    if classifier.origin.frozen and not encoder:
        raise InputError("this model reads your own features: name them with --features")
    if not encoder or encoder["reads"] == "images":
        return list_unlabelled([Path(name) for name in inputs])
    width = 2 if encoder["reads"] == "pairs" else 1
    if len(inputs) % width:
        raise InputError("this model reads pairs of texts: give two texts for each item")
    if table := next((text for text in inputs if os.path.isfile(text)), None):  # noqa: PTH113
        raise InputError(f"this model reads text, and {table} is a file: name a table of texts with --data")
    if not all(text.strip() for text in inputs):
        raise InputError("one of the texts is empty: give its words, or drop it")
    columns = [inputs[first::width] for first in range(width)]
    ids = [" / ".join(texts) for texts in zip(*columns, strict=True)]
    return Manifest((), ids, unknown(len(ids)), unknown(len(ids)), None, texts=columns)


def _for_inputs(classifier: Classifier, given: Mapping[str, Any], split: str | None) -> DataSource:
    if other := "split" if split else next(iter(given.keys() - {"skip_bad_images"}), None):
        raise InputError(f"--{other.replace('_', '-')} does not go with photos or texts after RUN: drop one")
    reads = (classifier.origin.encoder or {}).get("reads", "images")
    texts = {"text": "text" if reads != "images" else None, "text_pair": "pair" if reads == "pairs" else None}
    options: dict[str, Any] = (
        {"image_size": classifier.shape[-1]} | _encoding(classifier) | texts | dict(given)
    )
    return DataSource(dataset=OWN, dev_share=None, **options)


@click.command()
@trained_options()
def evaluate(run: Path, as_json: bool, **options: Any) -> None:
    """Measure the model in RUN, a run folder or checkpoint, on each kind of item.

    The data defaults to that of training.

    \b
    Examples:
      did eval run --weights last
      did eval run --data new-photos.csv --attribute background
    """
    device = options["device"]
    with _extractor(options) as extractor:
        model, data, split = open_run(run, labelled=True, extractor=extractor, **options)
        result = api.evaluate(model, data, split=split, device=device, workers=extractor.workers)
    noun = terminal.item_noun(model.origin.encoder, frozen=model.origin.frozen)
    terminal.show(result, lambda: terminal.evaluation_report(result, noun), as_json)


@click.command()
@trained_options(
    click.option("--out", type=FOLDER, help="The corpus folder to write. Splits can share one."),
    contact_sheet_option,
    overwrite_option,
)
@click.argument("inputs", nargs=-1, metavar="[PHOTO|FOLDER|TEXT]...")
def predict(
    run: Path, out: Path | None, contact_sheet: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Print what the model in RUN, a run folder or checkpoint, makes of photos or texts.

    Without any, the data is that of --data, or else of training. It needs no labels. --out writes the
    predictions and scores instead; with an attribute, they are a corpus for rba audit and rba calibrate.

    \b
    Examples:
      did predict run photo.jpg
      did predict run new-photos/ --contact-sheet sheet.png
      did predict run --out corpus && rba audit --data corpus --split test
    """
    check_writable([contact_sheet] if contact_sheet else [], overwrite=overwrite)
    with _extractor(options) as extractor:
        model, data, name = open_run(run, labelled=False, extractor=extractor, **options)
        split, given = data.split(name), [options[key] for key in ("data", "features") if options[key]]
        inputs = [path for path in given if path.is_file()]
        check_writable(
            [out / file for file in file_names(name)[:2]] if out else [], overwrite=overwrite, inputs=inputs
        )
        if contact_sheet and not split.files:
            raise InputError("a contact sheet shows photos, and this data has no image files: drop it")
        if contact_sheet and contact_sheet.exists():
            check_writable(
                [contact_sheet],
                overwrite=overwrite,
                inputs=[file for file in split.files if isinstance(file, Path)],
            )
        scores = score(model, split.images, extractor.device, extractor.workers)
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
    stale = [path for file in file_names(name)[2:] if (path := out / file).is_file()]
    with staged_folder(out, overwrite=overwrite, inputs=inputs, stale=stale if overwrite else ()) as stage:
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
    _, scores, true_counts, _ = file_names(name)
    if true_counts in files:
        return plain(f"Next: rba audit --scores {out / scores} --reference {out / true_counts}")
    if not (out / REFERENCE).is_file() or (data.split(name).attributes == NONE).all():
        return None
    return plain(f"Next: rba audit --data {out} --split {Path(scores).stem}")
