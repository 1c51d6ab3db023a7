"""Train, score, measure and predict from Python. The commands call these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from rba.core.defaults import SPLIT
from rba.core.errors import InputError
from rba.core.names import listing
from rba.core.reference import Reference
from rba.files.jsonfile import read_versioned
from rba.files.output import check_writable, locked
from rba.inputs.corpus import Corpus
from rba.inputs.schema import Schema
from rba.nn.backbones import Backbone
from rba.nn.contact_sheet import list_photos
from rba.nn.device import open_device
from rba.nn.extraction import cache_folder
from rba.nn.images import list_images
from rba.rule import Rule
from vsrl.crf.backbone import USUAL_BACKBONE, open_backbone
from vsrl.crf.model import KIND, MODEL_FILE, SOURCES_FILE, SOURCES_KIND, Model, load_model
from vsrl.data.groups import read_words
from vsrl.data.imsitu import gloss_file, noun_words
from vsrl.data.items import Item, Split
from vsrl.data.sources import TASKS, Sources, read_split, read_training
from vsrl.data.spaces import FrameSpace, annotations_in
from vsrl.data.tables import FeatureFiles
from vsrl.outputs import check_checkpoint, input_files
from vsrl.scoring import scores
from vsrl.scoring.answers import ImageAnswer, answers
from vsrl.scoring.corpus import (
    calibrated_parts,
    check_rule,
    open_corpus,
    plan_shards,
    reference_rows,
    write_corpus,
)
from vsrl.scoring.encoding import Encoder, Progress, no_progress
from vsrl.scoring.measures import by_label, judge, summarise
from vsrl.training.trainer import (
    FINE_TUNE,
    RESUME_FILE,
    RESUME_KIND,
    Epoch,
    Settings,
    Trainer,
    training_warnings,
)
from vsrl.training.validation import held_out_outcomes

Location = str | PathLike[str]
Locations = Location | Sequence[Location]

_UNUSED_BY_TASK = {
    "coco": ["space"],
    "imsitu": ["captions", "categories", "exclude"],
    "table": ["captions", "space", "words"],
}


def train(
    task: str,
    train: Location,
    *,
    out: Location,
    dev: Location | None = None,
    images: Locations = (),
    features: Locations = (),
    captions: Locations = (),
    groups: Location | None = None,
    words: str | None = None,
    space: Location | None = None,
    categories: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    backbone: str | None = None,
    image_size: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    **options: Any,
) -> dict[str, Any]:
    """Train a CRF on images or on your own features, and write it to a folder.

    Args:
        task: The format of the annotations: `table`, `coco` or `imsitu`.
        train: The training annotations.
        out: The model's folder.
        dev: The annotations to report on. They decide nothing. Without them, part of `train` is held out.
        images: The folder or folders of the images. A table's paths start at the table by default.
        features: Your own features in place of images, as `.npz` files or tables.
        captions: COCO's captions, which give the groups.
        groups: A table `id,group`, which gives the groups.
        words: The words of each group: `paper`, `extended`, `english`, or a table `group,word`.
        space: imSitu's `imsitu_space.json`, if it does not lie beside `train`.
        categories: The only labels to train on.
        exclude: The labels to leave out. It defaults to COCO's `person`.
        backbone: A timm name, a Hugging Face name or a folder.
        image_size: The side that images are resized to, if not the backbone's own.
        resume: Go on with the run in `out`, if there is one.
        overwrite: Replace the model in `out`.
        on_epoch: Called with each finished epoch.
        **options: The other options of `vsrl train --help`, such as `fine_tune`, `epochs` and `device`; and
            `progress(stage, done, total)`.

    Returns:
        What `vsrl train --json` prints: the measures on held-out images, and the history.
    """
    given = {name: value for name, value in locals().items() if name != "options"} | options
    _check_training_options(task, given)
    settings = Settings.choose({field.name: options.pop(field.name, None) for field in fields(Settings)})
    splits = {name: Path(path) for name, path in (("train", train), ("dev", dev)) if path}
    sources = Sources(task, splits, words=read_words(words or "paper"))
    sources = _with_files(sources, images, features, captions, groups)
    machine, out, glosses = Machine(**options), Path(out), Path(space) if space else None
    device = open_device(machine.device, machine.precision)
    with locked(out) if device.is_main else nullcontext():
        resume = resume and (out / RESUME_FILE).is_file()
        checkpoints = {out / MODEL_FILE: KIND, out / RESUME_FILE: RESUME_KIND}
        for path, kind in checkpoints.items():
            check_checkpoint(path, kind)
        if (out / SOURCES_FILE).exists():  # Another program's file is refused, and not replaced.
            read_versioned(out / SOURCES_FILE, SOURCES_KIND)
        check_writable(checkpoints, overwrite=overwrite or resume, inputs=input_files(sources, glosses))
        split, outputs = read_training(sources, glosses=glosses, categories=categories or (), exclude=exclude)
        dev_split = read_split(splits["dev"], sources, outputs) if dev else None
        if dev_split is not None and not dev_split.annotated:
            raise InputError(f"{dev} has no labels to measure against: name another --dev")
        network = None if sources.features else open_backbone(backbone or USUAL_BACKBONE, image_size)
        encoder = machine.encoder(network or FeatureFiles(sources.features), sources)
        whole = encoder.encode_together(split)
        reported = None if dev_split is None else encoder.encode_together(dev_split)
        notes = [*whole.split.notes, *(reported.split.notes if reported else ())]
        counts = annotations_in(whole.split, outputs).counts()
        model = Model(outputs, encoder.extractor.width, network, sources, counts)
        if isinstance(outputs, FrameSpace):
            model.noun_words = noun_words(outputs.nouns, gloss_file(glosses, splits["train"]))
        trainer = Trainer(model, encoder, whole, reported, settings, out, on_epoch, resume=resume)
        del whole, model
        history, reported, trained_on = trainer.fit(), trainer.reported, trainer.train.split
        notes, fit = notes + trainer.notes, trainer.method
        del trainer
        best = [epoch for epoch in history if epoch.best][-1]
        model = device.place(load_model(out / MODEL_FILE))
        outcomes = held_out_outcomes(model, reported, encoder, fresh=best.stage == FINE_TUNE)
    each = by_label(outcomes, outputs.labels)
    return {
        **summarise(outcomes),
        "items": len(reported.split),
        "train_items": len(trained_on),
        "labels": len(outputs.labels),
        "groups": dict(zip(outputs.groups, counts.group_items.tolist(), strict=True)),
        "fit": fit,
        "history": [asdict(epoch) for epoch in history],
        "selected_by": "measure" if best.validation_loss is None else "loss",
        "by_label": each,
        "notes": notes,
        "warnings": training_warnings(history, settings, each, trained_on),
    }


def score(
    model: Model | Location,
    *,
    out: Location,
    split: str = SPLIT,
    log_marginals: bool = False,
    verb_by: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score a split into a corpus folder that `rba` reads, with its true labels and the training reference.

    Args:
        model: A model's folder, or what `load_model` gave.
        out: The corpus folder. It may hold other splits.
        split: The split's name.
        log_marginals: For imSitu, also store each verb and group's log-probability.
        verb_by: For imSitu, rank the verbs by their best `frame`, or by their `marginal`.
        overwrite: Replace this split in `out`.
        **options: `annotations`, `images`, `features`, `captions` and `groups`, where they are not those of
            training; and the machine's options, as in `train`.

    Returns:
        What `vsrl score --json` prints.
    """
    loaded, verb_by = _open_model(model, verb_by)
    items, encoder = _open_split(loaded, split, **options)
    device, skipped = encoder.device, list[str]()

    def shard(rows: range) -> scores.Scored | None:
        data = encoder.encode(items.take(rows))
        skipped.extend(data.skipped)
        if not len(data.split):
            return None
        return scores.score(
            loaded, data, device, log_marginals=log_marginals, verb_by=verb_by, progress=encoder.progress
        )

    reference, about_reference = reference_rows(loaded)
    plan = plan_shards(len(items), loaded.space, device.world_size, loaded.width)
    inputs = input_files(loaded.sources, encoder.sources, options.get("annotations"))
    count = write_corpus(Path(out), split, reference, plan, shard, device, overwrite=overwrite, inputs=inputs)
    notes = [*items.notes, *(note for part in device.gather(skipped) for note in part), *about_reference]
    if log_marginals and not isinstance(loaded.space, FrameSpace):
        notes.append("The scores of label sets give the exact distribution, so --log-marginals adds nothing.")
    return {"split": split, "items": count, "notes": notes}


def evaluate(
    model: Model | Location | None = None,
    *,
    data: Location | None = None,
    split: str = SPLIT,
    predictions: Location | None = None,
    rule: Location | None = None,
    verb_by: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a model or its corpus, before and after calibration.

    Args:
        model: A model's folder, or what `load_model` gave.
        data: A corpus folder, in place of `model`.
        split: The split's name.
        predictions: The folder that `rba calibrate` wrote, or a file of predictions.
        rule: A `rule.json`, whose offsets are added to the scores.
        verb_by: As in `score`.
        **options: As in `score`.

    Returns:
        What `vsrl eval --json` prints. Under torchrun, the other processes only help to encode, and get {}.
    """
    if data is not None and model is None:
        unused = {"verb_by": verb_by, **options, "progress": None}
        refuse(unused, "is for a MODEL, and --data holds its scores already", *unused)
        corpus, frames = open_corpus(Path(data), split)
        notes = []
    elif model is not None and data is None:
        loaded, verb_by = _open_model(model, verb_by)
        items, encoder = _open_split(loaded, split, **options)
        if not items.annotated:
            raise InputError(f"{items.source} has no true labels to measure against: pass --annotations")
        encoded = encoder.encode_together(items)
        if not encoder.device.is_main:
            return {}
        scored = scores.score(loaded, encoded, encoder.device, verb_by=verb_by, progress=encoder.progress)
        reference = Reference.from_counts(loaded.reference)
        corpus = Corpus(split, reference, [scored.part], schema=Schema(model=scored.model))
        frames, notes = [scored.frames], list(encoded.split.notes)
    else:
        raise InputError("name what to measure: either a MODEL, or a corpus with --data DIR")
    plain, changed, count = [], [], 0
    for found in calibrated_parts(corpus, frames, _path(predictions), _path(rule)):
        count += len(found.part.structure)
        plain.append(judge(found.part, found.frames))
        if predictions or rule:
            changed.append(judge(found.part, found.frames, found.decisions, found.penalty))
    after, before = (
        {**summarise(outcomes), "by_label": by_label(outcomes, found.part.structure.labels)}
        if outcomes
        else {}
        for outcomes in (changed or plain, changed and plain)
    )
    if changed and found.penalty is None:
        notes.append("Predictions alone have no ranking: pass --rule for the ranked measures.")
    if after.get("value", 0) is None:
        notes.append(f"{data} holds no annotated frames of this split, so only verbs are measured.")
    return {**after, "split": split, "items": count, "before": before or None, "notes": notes}


@dataclass(frozen=True)
class Prediction:
    """What `predict` gives.

    Attributes:
        answers: Each image's likeliest output, under the rule if there is one.
        before: The same without the rule.
        notes: The images that were skipped.
    """

    answers: list[ImageAnswer]
    before: list[ImageAnswer]
    notes: tuple[str, ...]


def predict(
    model: Model | Location,
    photos: Locations = (),
    *,
    features: Locations = (),
    rule: Rule | Location | None = None,
    verb_by: str | None = None,
    space: Location | None = None,
    **machine: Any,
) -> Prediction:
    """Answer for photos, with the probability of each part of the answer.

    Args:
        model: A model's folder, or what `load_model` gave.
        photos: Photos, or folders of them.
        features: For a model of features, the files whose rows to answer for.
        rule: The rule that `rba calibrate` fitted on this model's scores, its file, or its folder.
        verb_by: As in `score`.
        space: For imSitu, the nouns' glosses, if not those of training.
        **machine: The machine's options, as in `train`.

    Returns:
        The answers with and without the rule. Under torchrun, only the first process gets any.
    """
    loaded, verb_by = _open_model(model, verb_by)
    if isinstance(loaded.space, FrameSpace) and space:
        loaded.noun_words = noun_words(loaded.space.nouns, Path(space))
    elif space:
        raise InputError("--space is for imSitu models: leave it out")
    if rule is not None and not isinstance(rule, Rule):
        rule = Rule.load(Path(rule, "rule.json") if Path(rule).is_dir() else rule)
    if rule:
        rule.penalty(loaded.space.labels, loaded.space.groups)  # Refuses other names before the work.
        check_rule(rule, loaded.fingerprint())
    split, extractor = _unlabelled(loaded, _paths(photos), _paths(features))
    encoder = Machine(**machine).encoder(extractor, replace(loaded.sources, images=(Path(),)))
    data, device = encoder.encode_together(split), encoder.device
    if not device.is_main:
        return Prediction([], [], ())
    scored = scores.score(device.place(loaded), data, device, verb_by=verb_by, progress=encoder.progress)
    plain = answers(loaded, data, scored, device)
    return Prediction(answers(loaded, data, scored, device, rule) if rule else plain, plain, data.split.notes)


@dataclass(frozen=True)
class Machine:
    """Where and how images are read and encoded. `cache` is a folder, True for the usual one, or False."""

    device: str = "auto"
    precision: str = "auto"
    workers: int | None = None
    cache: Location | bool = True
    skip_bad_images: bool = False
    progress: Progress = no_progress

    def encoder(self, extractor: FeatureFiles | Backbone, sources: Sources) -> Encoder:
        device = open_device(self.device, self.precision)
        if isinstance(extractor, Backbone):
            device.place(extractor).eval()
        cache = cache_folder(self.cache)
        return Encoder(extractor, sources, device, cache, self.workers, self.skip_bad_images, self.progress)


def refuse(given: Mapping[str, Any], reason: str, *names: str) -> None:
    """An option that would have no effect is an error."""
    for name in names:
        if given.get(name) is not None and given[name] is not False and given[name] != ():
            raise InputError(f"--{name.replace('_', '-')} {reason}: leave it out")


def _check_training_options(task: str, given: Mapping[str, Any]) -> None:
    if task not in TASKS:
        raise InputError(f"unknown task {task!r}: choose from {', '.join(TASKS)}")
    refuse(given, f"has no meaning for the task {task}", *_UNUSED_BY_TASK[task])
    if task == "coco" and given["groups"]:
        refuse(given, "has no effect, as --groups gives the groups", "words")
    if not given.get("fine_tune"):
        refuse(given, "has no effect without --fine-tune", "backbone_learning_rate")
    if given["features"]:
        of_images = "images", "backbone", "image_size", "fine_tune", "skip_bad_images"
        refuse(given, "is for images, and --features replaces them", *of_images)
    elif not given["images"] and task != "table":
        raise InputError("there is nothing to learn from: pass --images DIR or --features FILE")


def _path(given: Location | None) -> Path | None:
    return None if given is None else Path(given)


def _paths(given: Locations) -> tuple[Path, ...]:
    return (Path(given),) if isinstance(given, str | PathLike) else tuple(map(Path, given))


def _with_files(
    sources: Sources, images: Locations, features: Locations, captions: Locations, groups: Location | None
) -> Sources:
    """The sources, but for the files that are given."""
    if captions and groups:
        raise InputError("--captions and --groups both give the groups: pass one of them")
    if captions or groups:
        sources = replace(sources, captions=_paths(captions), groups=_path(groups))
    return replace(
        sources, images=_paths(images) or sources.images, features=_paths(features) or sources.features
    )


def _open_model(model: Model | Location, verb_by: str | None) -> tuple[Model, str]:
    loaded = model if isinstance(model, Model) else load_model(Path(model))
    if verb_by and not isinstance(loaded.space, FrameSpace):
        raise InputError("--verb-by is for imSitu models: leave it out")
    if verb_by not in (None, *scores.VERB_RULES):
        raise InputError(f"unknown verb rule {verb_by!r}: choose from {', '.join(scores.VERB_RULES)}")
    return loaded, verb_by or scores.VERB_RULES[0]


def _open_split(
    model: Model,
    name: str,
    *,
    annotations: Location | None = None,
    images: Locations = (),
    features: Locations = (),
    captions: Locations = (),
    groups: Location | None = None,
    **machine: Any,
) -> tuple[Split, Encoder]:
    """The files of training, but for those given. A new split without annotations is all the images given."""
    if features and model.backbone:
        raise InputError("the model was trained on images, not on a feature file: pass --images")
    if images and not model.backbone:
        raise InputError("the model was trained on a feature file, so it cannot read images: pass --features")
    if captions and model.sources.task != "coco":
        raise InputError("--captions is for the task coco: leave it out")
    sources = _with_files(model.sources, images, features, captions, groups)
    if not model.backbone and not sources.features:
        raise InputError("the model was trained on a feature file: name one with --features")
    if not annotations and name in sources.splits and not sources.splits[name].exists():
        raise InputError(
            f"the model's {name} split is not at {sources.splits[name]}: name it with --annotations"
        )
    extractor = model.backbone or FeatureFiles(sources.features)
    if path := _path(annotations) or sources.splits.get(name):
        split = read_split(path, sources, model.space)
    elif isinstance(extractor, FeatureFiles) and features:
        split = extractor.every_row()
    elif images:
        files = [
            path.relative_to(folder).as_posix() for folder in sources.images for path in list_images(folder)
        ]
        where = ", ".join(map(str, sources.images))
        split = Split(where, [Item(file, file) for file in files], annotated=False).checked()
    else:
        raise InputError(
            f"the model has only the splits {listing(sources.splits)}: for {name!r}, pass --annotations, or "
            f"{'--images' if model.backbone else '--features'} alone"
        )
    encoder = Machine(**machine).encoder(extractor, sources)
    encoder.device.place(model)
    return split, encoder


def photo_files(photos: Sequence[Path]) -> list[Path]:
    """The photos, and those in the folders."""
    files: list[Path] = []
    for photo in photos:
        if not photo.exists():
            raise InputError(f"{photo} does not exist: name a photo, or a folder of them")
        if not (found := list_photos(photo) if photo.is_dir() else [photo]):
            raise InputError(f"{photo} holds no images: name a photo, or a folder of them")
        files += found
    return list(dict.fromkeys(files))


def _unlabelled(
    model: Model, photos: Sequence[Path], features: Sequence[Path]
) -> tuple[Split, FeatureFiles | Backbone]:
    """The images to answer for, and what gives their features."""
    if not model.backbone:
        if photos or not features:
            raise InputError(
                "the model was trained on a feature file, so it cannot read photos: pass --features"
            )
        files = FeatureFiles(features)
        return files.every_row(), files
    if features or not photos:
        raise InputError("the model was trained on images: name a photo, or a folder of them, after MODEL")
    items = [Item(file.as_posix(), file.as_posix()) for file in photo_files(photos)]
    return Split(", ".join(map(str, photos[:3])), items, annotated=False), model.backbone
