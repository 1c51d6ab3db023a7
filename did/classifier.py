"""A trained classifier: what it knows of its training, its file, and its scores on a split."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from did.data.encoded import check_same_encoder, raw_features, reopen_encoder
from did.data.features import Features, Standardize
from did.data.images import Images, image_shape, to_float
from did.data.source import PATH_OPTIONS, DataSource
from did.data.splits import Data
from did.methods import METHODS, Method, find_method
from did.methods.base import Setup
from did.networks import ANY_SHAPE, FROM_SCRATCH, Model, Networks
from did.plugins import is_plugin
from rba.core.arrays import Array
from rba.core.counts import Counts
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.files.jsonfile import read_versioned
from rba.nn.checkpoints import load_checkpoint, locate, reading
from rba.nn.device import Device, full_float32
from rba.nn.encoders import ImageEncoder, TextEncoder
from rba.nn.extraction import Extractor
from rba.nn.feature_files import MOST_WIDTH

FORMAT = "did-model"
MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION = "settings.json", "did-settings", 2
PLACED = (*PATH_OPTIONS, "encoder", "model")
"""The options that may be paths."""
OVERSHOOT = 0.25
"""How far resizing or noise may take a pixel outside 0 to 1. Normalising takes it much further."""
_BATCH_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Origin:
    """How a classifier was made.

    `counts` are its training set's classes by attribute value, and `kinds` says which of those cells are
    aligned, conflicting or neutral; it is None if training had no attribute. `digests` identify each split.
    On `frozen` features `shape` is theirs, and `encoder` names what computed them, unless the user did.
    `normalised` says whether the images of training lay outside 0 to 1, and is None where that is not known.
    """

    settings: Mapping[str, Any]
    source: Mapping[str, Any] | None
    shape: tuple[int, ...]
    counts: Counts
    kinds: Array | None
    digests: Mapping[str, str]
    backbone: Mapping[str, Any] | None = None
    frozen: bool = False
    encoder: Mapping[str, Any] | None = None
    label_sets: bool = False
    normalised: bool | None = None

    @property
    def reading(self) -> dict[str, Any]:
        """What `DataSource.read` needs to read data as training did."""
        return {"like": self.encoder, "known": (*self.counts.labels, *self.counts.groups)}

    def to_dict(self) -> dict[str, Any]:
        """As files hold it, with the names of the data's files and not their folders."""
        return {
            "settings": without_folders(self.settings),
            "source": without_folders(self.source),
            "shape": list(self.shape),
            "classes": list(self.counts.labels),
            "values": list(self.counts.groups),
            "counts": self.counts.table.tolist(),
            "kinds": None if self.kinds is None else self.kinds.tolist(),
            "digests": self.digests,
            "backbone": self.backbone,
            "frozen": self.frozen,
            "encoder": without_folders(self.encoder, ["name"]),
            "label_sets": self.label_sets,
            "normalised": self.normalised,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Origin:
        classes, values = ([str(name) for name in stored[names]] for names in ("classes", "values"))
        counts = Counts(classes, values, np.array(stored["counts"], dtype=np.int64))
        kinds = (
            None if stored["kinds"] is None else np.array(stored["kinds"], str).reshape(counts.table.shape)
        )
        source = None if stored["source"] is None else dict(stored["source"])
        shape, encoder = tuple(int(side) for side in stored["shape"]), stored.get("encoder") or None
        return cls(
            dict(stored["settings"]),
            source,
            shape,
            counts,
            kinds,
            dict(stored["digests"]),
            stored["backbone"],
            bool(stored.get("frozen")),
            encoder
            and {name: encoder[name] for name in ("name", "fingerprint", "reads", "size", "fixed")}
            | {"recipe": dict(encoder.get("recipe", {}))},
            bool(stored.get("label_sets")),
            # Before version 2, only images that we read ourselves are known to have been plain pixels.
            stored.get("normalised", False if source else None),
        )


def without_folders(options: Mapping[str, Any] | None, names: Sequence[str] = PLACED) -> Any:
    """The options with a file's name in place of each absolute path."""
    return options and {
        name: file_name(value) if name in names and isinstance(value, str) else value
        for name, value in options.items()
    }


def read_settings(folder: Path) -> dict[str, Any] | None:
    """The options of the run in a folder, if any, with each path found again from its `locations`."""
    if not (path := folder / SETTINGS_FILE).is_file():
        return None
    stored = read_versioned(path, SETTINGS_FORMAT, SETTINGS_VERSION)
    with reading(path):
        found = {name: str(locate(noted, folder)) for name, noted in stored.get("locations", {}).items()}
        return {**(stored["source"] or {}), **stored["settings"], **found}


class Classifier(nn.Module):
    """A trained classifier, as a torch module from inputs to a logit for each class.

    It takes images `[B, *shape]` as bytes or as floats from 0 to 1, and normalises them itself. With a frozen
    encoder it takes images of any size, or a list of texts or of pairs of them, or features.

    Attributes:
        classes: The names of the classes, in the order of the logits.
        shape: The shape of one input.
        weights: Which of its run's weights it has: `average`, `last` or `best`.
        step: How far the run had come.
    """

    def __init__(self, network: nn.Module, origin: Origin, weights: str, step: int) -> None:
        super().__init__()
        self.network, self.origin, self.weights, self.step = network, origin, weights, step
        self.classes, self.shape = origin.counts.labels, origin.shape
        if origin.encoder and (size := origin.encoder["size"]):
            self.shape = (3, size, size)
        self.eval()

    @cached_property
    def encoder(self) -> ImageEncoder | TextEncoder:
        """The frozen encoder, which the file only names. It is fetched on first use."""
        if not self.origin.encoder:
            raise InputError("this model has no encoder: give it a tensor like those that it was trained on")
        return reopen_encoder(self.origin.encoder)

    def forward(self, images: Tensor | Sequence[str] | Sequence[Sequence[str]]) -> Tensor:
        logits = self.network(self.prepare(images))
        return logits[:, 1] if self.origin.label_sets else logits

    def prepare(self, inputs: Any) -> Tensor:
        """What `network` reads."""
        if isinstance(inputs, Tensor) and inputs.ndim == 4 and not torch.compiler.is_compiling():
            self._check_range(inputs)
        if isinstance(inputs, Tensor) and (inputs.ndim == 2 or not self.origin.encoder):
            return to_float(inputs)
        device = Device(next(self.parameters()).device)
        return raw_features(self.encoder, self.origin.encoder or {}, inputs, device)

    def _check_range(self, images: Tensor) -> None:
        """Images on another scale than those of training would get wrong answers, and no error."""
        if self.origin.normalised and images.dtype == torch.uint8:
            raise InputError(
                "this model was trained on normalised images, and these are bytes: transform them as in "
                "training"
            )
        if self.origin.normalised is False and (span := unusual_range(images)):
            raise InputError(
                f"these images range from {span[0]:.3g} to {span[1]:.3g}, and the model takes bytes or "
                "floats from 0 to 1, which it normalises itself: remove Normalize from your transform, or "
                "divide by 255"
            )


def unusual_range(images: Tensor) -> tuple[float, float] | None:
    """The least and the largest value, unless these are bytes or floats from about 0 to 1."""
    if images.dtype == torch.uint8 or not images.numel():
        return None
    low, high = torch.stack(images.detach().float().aminmax()).tolist()
    return (low, high) if low < -OVERSHOOT or high > 1 + OVERSHOOT else None


def load(
    path: str | PathLike[str],
    *,
    weights: str | None = None,
    model: Model | None = None,
    method: str | type[Method] | None = None,
    encoder: str | PathLike[str] | None = None,
) -> Classifier:
    """Load a trained classifier, on the CPU.

    A file never makes code run, so a model or a method of your own must be given again.

    Args:
        path: A run's folder, or its `model.safetensors` or `checkpoint.safetensors`.
        weights: `average`, `last` or `best`. It defaults to those that the run chose.
        model: Your own model, if the run had one.
        method: Your own method, if its classifier is more than one plain network.
        encoder: Where the run's encoder is now, if it has moved.

    Returns:
        The classifier, in evaluation mode.
    """
    file = _file(Path(path))
    checkpoint = load_checkpoint(file, kind=FORMAT)
    with reading(file), torch.random.fork_rng(devices=[]):
        origin = _located(Origin.from_dict(checkpoint.metadata["origin"]), file.parent)
        if encoder is not None:
            if not origin.encoder:
                raise InputError(f"{file} was trained without an encoder: drop --encoder")
            origin = replace(origin, encoder={**origin.encoder, "name": str(encoder)})
        stored = checkpoint.state["weights"]
        if weights is None:  # A run that was stopped early may have no best weights yet.
            weights = origin.settings["weights"] if origin.settings["weights"] in stored else "last"
        if weights not in stored:
            raise InputError(f"{file} has no {weights} weights: choose from {', '.join(stored)}")
        network = _rebuild(file, origin, stored[weights], model, method)
        network.load_state_dict(stored[weights])
        return Classifier(network, origin, weights, int(checkpoint.metadata["steps"][weights]))


def _located(origin: Origin, folder: Path) -> Origin:
    """A model only names its data and its encoder. The settings beside it say where they are."""
    options: dict[str, Any] = {}
    with suppress(InputError):  # Other programs have a settings.json too.
        options = read_settings(folder) or {}
    source = {
        name: options[name]
        if name in PLACED and value and without_folders(options).get(name) == value
        else value
        for name, value in (origin.source or {}).items()
    }
    encoder = origin.encoder and {**origin.encoder, "name": source.get("encoder") or origin.encoder["name"]}
    return replace(origin, source=source or None, encoder=encoder)


def _file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in (MODEL_FILE, CHECKPOINT_FILE):
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} has no {MODEL_FILE}: name a folder that did train wrote")


def _rebuild(
    file: Path,
    origin: Origin,
    state: Mapping[str, Tensor],
    model: Model | None,
    method: str | type[Method] | None,
) -> nn.Module:
    stored_model, stored_method = origin.settings["model"], origin.settings["method"]
    if model is None and (is_plugin(stored_model) or not (stored_model in FROM_SCRATCH or origin.backbone)):
        raise InputError(
            f"{file} holds a model of your own ({stored_model}), and a file may not run code: pass it again "
            "with --model module:factory, or in Python with model="
        )
    # A small file must not make us build a huge network.
    classes, size = len(origin.counts.labels), sum(map(torch.numel, state.values()))
    most = size if stored_model in ANY_SHAPE else MOST_WIDTH if origin.frozen else math.inf
    if not 2 - origin.label_sets <= classes <= size or not 0 < math.prod(origin.shape) <= most:
        raise ValueError("its classes and image size do not fit its weights")
    networks = Networks(
        stored_model if model is None else model,
        origin.shape,
        classes,
        origin.backbone,
        frozen=Standardize(torch.zeros(1, *origin.shape)) if origin.frozen else None,
        label_sets=origin.label_sets,
    )
    if method is None and stored_method not in METHODS:
        network = networks.network()
        if network.state_dict().keys() != state.keys():
            raise InputError(
                f"{file} needs a method of your own ({stored_method}), and a file may not run code: pass it "
                "again with --method module:Class, or in Python with method="
            )
        return network
    labels = torch.arange(2)[:, None].repeat(1, classes) if origin.label_sets else torch.arange(classes)
    setup = Setup(
        len(labels),
        labels,
        1,
        networks.network,
        networks.encoder,
        lambda rows: rows,
        torch.zeros(len(labels), dtype=torch.long),
        max(len(origin.counts.groups), 1),
        origin.frozen,
    )
    return find_method(method or stored_method)(setup).classifier


@torch.no_grad()
def log_probabilities(
    network: nn.Module,
    images: Images,
    device: Device,
    workers: int | None = None,
    prepare: Callable[[Tensor], Tensor] = to_float,
) -> Array:
    """`[N, classes]`, or `[N, 2, labels]` for label sets. Whatever training used, this is full float32."""
    size = min(max(_BATCH_VALUES // math.prod(image_shape(images)), 8), 512)
    training = network.training
    network.eval()
    try:
        batches = images.read(torch.arange(len(images)).split(size), device, workers)
        with full_float32():
            parts = [network(prepare(batch)).float().log_softmax(1) for batch in batches]
        return torch.cat(parts).cpu().numpy()
    finally:
        network.train(training)


def read_as_in_training(data: Data, origin: Origin, extractor: Extractor) -> Data:
    """`read_data` knows no model. Where it chose otherwise than this one's training did, read again."""
    if not data.source:
        return data
    source, images = DataSource(**data.source), data.split(data.held_out).images
    used = images.encoder if isinstance(images, Features) else None
    if origin.encoder and data.undecided:
        source = replace(source, encoder=origin.encoder["name"], image_size=None)
    elif not set(data.markers) & set(origin.reading["known"]) and not (
        origin.encoder and used and used["fingerprint"] != origin.encoder["fingerprint"]
    ):
        return data
    return source.read(extractor=extractor, **origin.reading)


def score(model: Classifier, images: Images, device: Device, workers: int | None = None) -> Array:
    """Checked log-probabilities. The model ends on the device that it came from."""
    shape, origin = image_shape(images), model.origin
    if isinstance(images, Features):
        check_same_encoder(origin.encoder, images.encoder)
        if origin.frozen and shape != origin.shape:
            raise InputError(
                f"these items have {shape[0]:,} features, and those of training had {origin.shape[0]:,}: "
                "compute them as in training"
            )
    if shape != origin.shape and not (origin.encoder and len(shape) == 3):
        raise InputError(
            f"the images have shape {list(shape)} and the model was trained on {list(origin.shape)}: read "
            "them as in training"
        )
    home = next(model.parameters()).device
    try:
        scores = log_probabilities(device.place(model).network, images, device, workers, model.prepare)
    finally:
        model.to(home)
    return check_scores(scores)


def check_scores(scores: Array) -> Array:
    if np.isnan(scores).any():
        row = int(np.isnan(scores).reshape(len(scores), -1).any(axis=1).argmax())
        raise InputError(
            f"the model gives NaN for item {row + 1} of the split: check the item, or train again"
        )
    return scores
