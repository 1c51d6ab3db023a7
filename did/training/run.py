"""One run from start to finish: check the data, build the networks, train, and hand over the results."""

from __future__ import annotations

import copy
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from did.classifier import Classifier, Origin, read_as_in_training, unusual_range
from did.data.features import Features, Standardize
from did.data.images import image_shape, to_float
from did.data.splits import Data
from did.methods import METHODS, find_method
from did.networks import Networks
from did.plugins import plugin_name
from did.settings import Settings
from did.training.folder import RunFolder
from did.training.loop import Examples, Trainer, seeded
from did.training.summary import finish
from did.training.supervisor import Progress, Supervisor
from did.training.views import Views
from rba import metrics
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.limits import check_cells
from rba.core.names import listing
from rba.nn.device import Device
from rba.nn.extraction import Extractor

_SAMPLE = 64


@dataclass(frozen=True, eq=False)
class Run:
    """A finished training run.

    Attributes:
        model: The classifier with the chosen weights, on the CPU.
        summary: What `did train --json` prints: the accuracies, the shortcut that was found, and notes.
        log: The rows of `log.csv`: the loss, the items' weights and the dev accuracy over time.
    """

    model: Classifier
    summary: dict[str, Any]
    log: list[dict[str, Any]]


def run_training(
    data: Data,
    settings: Settings,
    extractor: Extractor,
    folder: RunFolder | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    plots: bool = True,
) -> Run:
    """It computes on the device of `extractor`. The caller holds `folder.claimed`."""
    started, device, workers = time.monotonic(), extractor.device, extractor.workers
    if folder and resume and (origin := folder.origin()):
        data = read_as_in_training(data, origin, extractor)
    check_data(data, settings)
    if folder:
        folder.check_free(resume=resume, overwrite=overwrite)
        if resume:
            folder.check_same(settings.to_dict() | dict(data.source or {}) | {"seed": settings.seed})
    with seeded(settings.seed, device):
        supervisor, views = _build(data, settings, device, folder, workers)
        if folder and resume and folder.checkpoint.is_file():
            supervisor.resume()
        device.barrier()  # Every process has read the folder before one writes in it.
        if folder and device.is_main:
            folder.start(settings.to_dict(), data.source, resume=resume)
        supervisor.run(progress)
        summary = finish(supervisor, views, started, plots=plots) if device.is_main else {}
    classifiers = supervisor.classifiers()
    # Only the first process watches the dev split, so the others have no best weights.
    model = classifiers.get(settings.weights, classifiers["last"])
    return Run(model.cpu(), device.gather(summary)[0], supervisor.log)


def check_data(data: Data, settings: Settings) -> None:
    check_cells(len(data.classes), len(data.values), "the data")
    method, name = find_method(settings.method), plugin_name(settings.method)
    if not data.label_sets:
        _check_classes(data)
    elif not method.takes_label_sets:
        able = ", ".join(other for other, kind in METHODS.items() if kind.takes_label_sets)
        raise InputError(
            f"{name} needs one class an item, and these have several: pass --tag, or one of {able}"
        )
    if settings.weights == "best" and "dev" not in data.splits:
        raise InputError("the best weights are chosen on the dev split, and there is none: raise --dev-share")
    if (split := method.needs_attributes) and (
        split not in data.splits or (data.split(split).attributes != NONE).sum() < 2
    ):
        raise InputError(
            f"{name} needs the attribute of {split} items, and the data has none: add an attribute column, "
            "or choose a method that needs none, such as adjusted or jtt"
        )
    if split == "dev" and not data.label_sets and not (known := data.counts("dev").table.any(axis=1)).all():
        raise InputError(
            f"{name} trains on the dev items that have an attribute, and none is of the class "
            f"{data.classes[known.argmin()]!r}: give some of those an attribute"
        )


def _check_classes(data: Data) -> None:
    for split in data.splits.values():
        if (split.labels == NONE).any():
            raise InputError(
                f"the image {split.ids[int(split.labels.argmin())]} has no class: move it into a folder "
                "named after its class"
            )
    trained = np.unique(data.split("train").labels)
    if len(trained) < 2:
        raise InputError(
            f"the training images are all of class {data.classes[trained[0]]!r}: add another class"
        )
    for name, split in data.splits.items():
        if len(unseen := np.setdiff1d(split.labels, trained)):
            raise InputError(
                f"the {name} split has classes without a training image, "
                f"{listing(data.classes[label] for label in unseen)}: add some, or remove these"
            )


def _build(
    data: Data, settings: Settings, device: Device, folder: RunFolder | None, workers: int | None
) -> tuple[Supervisor, Views | None]:
    train, counts = data.split("train"), data.counts("train")
    features = train.images if isinstance(train.images, Features) else None
    shape, frozen = image_shape(train.images), Standardize(features.values) if features else None
    networks = Networks(settings.model, shape, len(data.classes), frozen=frozen, label_sets=data.label_sets)
    kinds = data.kinds
    if kinds is None and counts.table.any() and not data.label_sets:
        kinds = metrics.alignment(counts.table)
    digests = {name: data.digest(name) for name in data.splits}
    origin = Origin(settings.to_dict(), data.source, shape, counts, kinds, digests, networks.backbone)
    origin, views = replace(origin, label_sets=data.label_sets, normalised=_normalised(data, shape)), None
    if features:
        origin = replace(origin, frozen=True, encoder=features.encoder)
        views = Views(data, settings, origin, copy.copy(networks), device)
        views.choose_size()
    on_dev = find_method(settings.method).needs_attributes == "dev"
    train_examples, *dev_examples = (
        Examples.of(data.split(name), views.of(name) if views else None)
        for name in ("train", "dev")[: 1 + on_dev]
    )
    dev = dev_examples[0] if on_dev else None
    trainer = Trainer(train_examples, networks, settings, device, workers, dev=dev, values=len(data.values))
    _check_logits(trainer, [2, *[2] * data.label_sets, len(data.classes)])
    return Supervisor(trainer, data, origin, folder), views


def _normalised(data: Data, shape: tuple[int, ...]) -> bool | None:
    """Whether the images lie outside 0 to 1, by a sample of each split. None for other inputs."""
    if data.source:
        return False
    if len(shape) != 3:
        return None
    cpu, unusual = Device(torch.device("cpu")), []
    for split in data.splits.values():
        rows = torch.arange(0, len(split), 1 + len(split) // _SAMPLE)
        unusual += [unusual_range(batch) is not None for batch in split.images.read([rows], cpu, 0)]
    return all(unusual) or (None if any(unusual) else False)


@torch.no_grad()
def _check_logits(trainer: Trainer, expected: list[int]) -> None:
    [pair] = trainer.train.inputs.read([torch.arange(2)], trainer.device, 0)
    logits = trainer.average(to_float(pair))
    found = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
    if found != expected:
        raise InputError(f"the model gives {found} for 2 images: it must give logits {expected}")
