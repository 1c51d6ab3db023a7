"""Train, compare, evaluate and predict from Python. The commands call these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from did.classifier import Classifier, read_as_in_training, score
from did.data.features import Features
from did.data.images import DatasetImages, Images, image_shape
from did.data.source import DataSource, stated
from did.data.splits import Data, from_datasets
from did.evaluation import describe, empty_cell_notes
from did.methods import Method
from did.networks import Model
from did.settings import Transform, choose_settings, make_plan, photo_defaults, resumed_options
from did.training.folder import RunFolder
from did.training.run import Run, run_training
from did.training.supervisor import Progress
from rba.core.arrays import Array
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.files.output import check_writable, earlier_summary, staged_folder, to_json
from rba.nn.device import open_device
from rba.nn.extraction import Extractor, cache_folder

Location = str | PathLike[str]


def train(
    data: Data | Dataset[Any] | Location | None = None,
    *,
    method: str | type[Method] | None = None,
    model: Model | None = None,
    destroy: str | Transform | None = None,
    destroy_size: int | None = None,
    augment: str | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    weights: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    precision: str | None = None,
    device: str = "auto",
    workers: int | None = None,
    cache: Location | bool = True,
    out: Location | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    encoding_progress: Progress | None = None,
    **reading: Any,
) -> Run:
    """Train a classifier that ignores a shortcut, and measure it on held-out items.

    An argument that is left at None gets the default that suits the data, as `did train --help` lists them.
    Photos are read through a pretrained encoder, which is downloaded once, unless you name a `model`.

    Args:
        data: A path as `read_data` takes it; what `read_data` or `from_datasets` gave; or a torch data set
            of training items.
        method: A name such as `adjusted`, `lff` or `erm`, or a subclass of `Method`.
        model: A name such as `cnn`; a module, which is copied and not changed; or a function from the number
            of classes to a fresh module.
        destroy: What is done to the biased network's inputs: a name such as `patch-shuffle`, or a function
            from a batch to a batch.
        destroy_size: The side of a patch or of the occlusion, in pixels.
        augment: `none`, `crop` or `crop-flip`.
        steps: The number of optimiser steps.
        batch_size: The items in a step, over all processes.
        learning_rate: Adam's learning rate.
        weight_decay: The L2 penalty.
        weights: Which weights to report and return: `average`, `last` or `best` on dev.
        preset: `paper` takes the DiD paper's settings.
        seed: The seed of all random choices; 0 by default.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
        device: `auto`, `cpu`, `cuda` or `mps`.
        workers: The number of threads or processes that read images.
        cache: A folder for an encoder's features, True for the usual one, or False for none.
        out: The run's folder. Without it no result is written.
        resume: Go on with the run in `out`.
        overwrite: Replace the run in `out`.
        progress: Called after each step, with the steps taken and the steps in all.
        encoding_progress: The same for the inputs that an encoder has to read.
        **reading: With a path or no `data`, further arguments of `read_data`.

    Returns:
        The classifier, the summary and the log.

    Raises:
        Diverged: If the loss turns NaN or infinite.

    Examples:
        >>> run = train(dataset="colored-digits", steps=5)
        >>> run.summary["settings"]["method"], len(run.model.classes)
        ('adjusted', 10)
    """
    options: dict[str, Any] = {
        "method": method,
        "model": model,
        "destroy": destroy,
        "destroy_size": destroy_size,
        "augment": augment,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "weights": weights,
        "preset": preset,
        "seed": seed,
        "precision": precision,
    }
    if resume and out is None:
        raise InputError("resuming needs the run's folder: name it with --out")
    folder = None if out is None else RunFolder(Path(out))
    if folder:
        folder.check_free(resume=resume, overwrite=overwrite)
    stored = folder.options() if folder and resume else None
    source: Data | DataSource
    if data is None or isinstance(data, str | PathLike):
        options |= {"data": data, **reading}
        if resume and not (stored or stated(options).keys() & {"data", "dataset", "features"}):
            raise InputError(f"{out} holds no run to resume: check --out, or drop --resume")
        plan = make_plan(resumed_options(options, stored) if stored else options)
        source, settings = plan.source, plan.settings
    else:
        if reading:
            raise InputError(
                f"{min(reading)}= is for reading data, and this is read already: pass it to read_data"
            )
        source = _through_encoder(data if isinstance(data, Data) else from_datasets(data), options, stored)
        shape = image_shape(source.split("train").images) if isinstance(source, Data) else source.shape
        settings = choose_settings(options, source.defaults, shape)
    machine = open_device(device, settings.precision)
    extractor = Extractor(machine, cache_folder(cache), workers, encoding_progress)
    with folder.claimed(machine) if folder else nullcontext():
        if isinstance(source, DataSource):
            origin = folder.origin() if folder and resume else None
            source = source.read(extractor=extractor, **(origin.reading if origin else {}))
        if destroy not in (None, settings.destroy):
            unused = f"{settings.to_dict()['method']} has no biased network, so --destroy was not used."
            source = replace(source, notes=(*source.notes, unused))
        return run_training(
            source, settings, extractor, folder, resume=resume, overwrite=overwrite, progress=progress
        )


def _through_encoder(
    data: Data, options: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> Data | DataSource:
    """Photos that were read without saying how get the default encoder. A resumed run keeps what it had."""
    encoder = (stored or photo_defaults(options)).get("encoder")
    if not (data.undecided and data.source and encoder):
        return data
    return replace(DataSource(**data.source), encoder=encoder, image_size=None)


def compare(
    data: Location | None = None,
    *,
    out: Location,
    split: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    cache: Location | bool = True,
    progress: Callable[[str], Progress | None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train every combination of some settings, and compare them with ERM and with class balancing.

    Finished runs are skipped and unfinished ones resume, so a grid can be stopped or widened.

    Args:
        data: A path as `read_data` takes it.
        out: The folder of the runs, `compare.json` and `compare.png`.
        split: `dev` or `test`. It defaults to test, or else dev.
        overwrite: Train every run again.
        device: As in `train`.
        workers: As in `train`.
        cache: As in `train`.
        progress: Takes the name of a stage, and gives a function like `train`'s `progress`.
        **options: The arguments of `read_data` and `train`, with names in place of objects. `method`,
            `destroy`, `destroy_size`, `seed`, `distribution`, `biased_features` and `correlation` take lists.

    Returns:
        What `did compare --json` prints. Its `rows` have each method's accuracies, with their deviations over
        the seeds and their 95% intervals over the items.
    """
    from did.comparison import describe_grid, folder_name, plans, run_grid, write_plot

    out, runs = Path(out), plans({"data": data, **options})
    earlier = RunFolder(out / folder_name(runs[0])).options()
    if (
        earlier
        and earlier["model"] == "cnn"
        and not (overwrite or stated(options).keys() & {"model", "encoder", "preset"})
    ):
        runs = plans({"data": data, **options, "model": "cnn"})  # A grid on pixels goes on as one.
    check_writable([out / "compare.json", out / "compare.png"], overwrite=True)
    earlier_summary(out, "did-comparison")
    machine = open_device(device, runs[0].settings.precision)
    extractor = Extractor(machine, cache_folder(cache), workers, progress and progress("Encoding"))
    finished = list(run_grid(runs, out, extractor, overwrite=overwrite, progress=progress))
    result = {"format": "did-comparison", "format_version": 2, "out": file_name(out)}
    result |= describe_grid(finished, split)
    if machine.is_main:
        # Both follow from the runs, which stay, so replacing them loses nothing.
        with staged_folder(out, overwrite=True) as stage:
            write_plot(result, stage / "compare.png")
            (stage / "compare.json").write_text(to_json(result), encoding="utf-8")
    return result


def evaluate(
    model: Classifier,
    data: Data | Dataset[Any],
    *,
    split: str | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Measure a classifier on each kind of item.

    Args:
        model: A run's `model`, or what `load` gave.
        data: What `read_data` or `from_datasets` gave, or a torch data set of labelled items.
        split: `train`, `dev` or `test`. It defaults to test, or else dev.
        device: As in `train`.
        workers: As in `train`.

    Returns:
        What `did eval --json` prints: the `accuracy` of each kind of item, and the `cells` of each class and
        attribute value.

    Examples:
        >>> from did import read_data
        >>> data = read_data()
        >>> evaluate(train(data, steps=5).model, data, split="dev")["split"]
        'dev'
    """
    if not isinstance(data, Data):
        data = from_datasets(test=data, classes=getattr(data, "classes", model.classes))
    machine = open_device(device, "float32")
    data = read_as_in_training(data, model.origin, Extractor(machine, cache_folder(True), workers))
    name = split or data.held_out
    figures = describe(
        model, data, name, score(model, data.split(name).images, machine, workers).argmax(axis=1)
    )
    return figures | {"notes": [*data.notes, *empty_cell_notes(figures)]}


def predict(
    model: Classifier,
    data: Data | Dataset[Any] | Sequence[Any],
    *,
    split: str | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Array:
    """Give a classifier's log-probabilities.

    Args:
        model: A run's `model`, or what `load` gave.
        data: What `read_data` or `from_datasets` gave; a data set or a list of images, which needs no labels;
            or for a model of text, a list of texts or of pairs.
        split: `train`, `dev` or `test`. It defaults to test, or else dev.
        device: As in `train`.
        workers: As in `train`.

    Returns:
        `[N, classes]`, in the order of `model.classes`. For label sets, each is that of the label being on.

    Examples:
        >>> import torch
        >>> predict(train(steps=5).model, [torch.zeros(3, 8, 8)]).shape
        (1, 10)
    """
    images: Images
    machine = open_device(device, "float32")
    if isinstance(data, Data):
        data = read_as_in_training(data, model.origin, Extractor(machine, cache_folder(True), workers))
        images = data.split(split or data.held_out).images
    elif model.origin.encoder and model.origin.encoder["reads"] != "images":
        images = Features(model.prepare(data).cpu(), b"")
    else:
        images = DatasetImages(data)
    scores = score(model, images, machine, workers)
    return scores[:, 1] if model.origin.label_sets else scores
