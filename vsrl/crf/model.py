"""A CRF with the weights that give its potentials, and its checkpoint."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.files.jsonfile import read_versioned
from rba.files.output import staged_file, to_json
from rba.nn.backbones import Backbone
from rba.nn.checkpoints import load_checkpoint, locate, location, reading, save_checkpoint
from vsrl.crf.backbone import restore_backbone, stored_config
from vsrl.crf.frames import FrameCRF
from vsrl.crf.multilabel import MultiLabelCRF
from vsrl.data.sources import Sources
from vsrl.data.spaces import FrameSpace, Space, space_from_dict

MODEL_FILE = "model.safetensors"
KIND = "vsrl-model"
SOURCES_FILE, SOURCES_KIND = "sources.json", "vsrl-sources"
OWN_WEIGHT = 0.2
MOST_IMAGES = 100_000_000


class Head(nn.Module):
    """Potentials that are linear in the features.

    Features are centred and scaled to a mean square norm of 1, so one learning rate suits any encoder. A
    label's potential is a part that all groups share plus a smaller part of each group's own, so a small
    group learns from the others' images.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, crf: FrameCRF | MultiLabelCRF, width: int) -> None:
        super().__init__()
        self.groups = len(crf.space.groups)
        self.shared = len(crf.space.labels) if isinstance(crf, MultiLabelCRF) else 0
        self.weight = nn.Parameter(torch.zeros(crf.size + self.shared, width))
        self.bias = nn.Parameter(torch.zeros(crf.size + self.shared))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        output = nn.functional.linear((features - self.centre) / self.scale, self.weight, self.bias).float()
        if not self.shared:
            return output
        groups, own, shared = output.split([self.groups, self.groups * self.shared, self.shared], dim=1)
        return torch.cat([groups, OWN_WEIGHT * own + shared.repeat(1, self.groups)], dim=1)

    @torch.no_grad()
    def start(self, crf: FrameCRF | MultiLabelCRF, features: Tensor, targets: tuple[Tensor, Tensor]) -> None:
        """Fit the scaling to the training features, and begin at the outputs' training frequencies."""
        sample = features[:: 1 + features.numel() // 2**24].double()
        self.centre.copy_(sample.mean(dim=0))
        self.scale.fill_(float(sample.var(dim=0, correction=0).sum().sqrt()) or 1.0)
        if isinstance(crf, MultiLabelCRF):
            self.bias[-self.shared :] = ((targets[1].sum(dim=0) + 0.5) / (len(features) + 1)).logit()
            return
        space, verb, nouns = crf.space, targets[0].numpy(), targets[1].numpy()
        verbs = np.bincount(verb, minlength=len(space.labels)) + 0.5
        used = (space.slot_start[verb][:, None] + nouns)[nouns >= 0]
        triples = np.bincount(used, minlength=len(space.nouns)) + 0.5
        is_role = space.slot_size > 0
        totals = np.add.reduceat(triples, space.slot_start[is_role]).repeat(space.slot_size[is_role])
        self.bias.copy_(torch.from_numpy(np.log(np.concatenate([verbs / verbs.sum(), triples / totals]))))


class Model(nn.Module):
    """A trained model, as `load_model` gives it. Calling it on features gives the potentials of its `crf`.

    Attributes:
        crf: A `FrameCRF` or a `MultiLabelCRF`.
        space: The names of its outputs.
        backbone: Turns images, as bytes or floats from 0 to 1, into features. It is None if the model was
            trained on a feature file.
        width: The number of features.
        reference: How often each label occurred with each group in training.
        noun_words: A word to show for each of imSitu's nouns, which are WordNet ids.
    """

    noun_words: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self, space: Space, width: int, backbone: Backbone | None, sources: Sources, reference: Counts
    ) -> None:
        super().__init__()
        self.space, self.width, self.sources, self.reference = space, width, sources, reference
        self.crf = FrameCRF(space) if isinstance(space, FrameSpace) else MultiLabelCRF(space)
        self.head = Head(self.crf, width)
        self.backbone = backbone

    def forward(self, features: Tensor) -> Tensor:
        return self.head(features)

    def fingerprint(self) -> str:
        """Tells this model's scores, and a rule that was fitted on them, from another model's."""
        parts = (tensor.detach().cpu().numpy().tobytes() for tensor in (self.head.bias, self.head.centre))
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def save_model(model: Model, path: Path, training: Mapping[str, Any]) -> None:
    """One file with all that scoring needs. `training` records how the weights came about."""
    metadata = {
        "space": model.space.to_dict(),
        "backbone": stored_config(model.backbone) if model.backbone else None,
        "sources": model.sources.to_dict(),
        "noun_words": dict(model.noun_words),
        "training": training,
    }
    counts = model.reference
    reference = {name: torch.tensor(getattr(counts, name)) for name in ("table", "group_items", "ungrouped")}
    state = {"weights": model.state_dict(), "reference": reference}
    save_checkpoint(path, kind=KIND, metadata=metadata, state=state)


def note_sources(sources: Sources, folder: Path) -> None:
    """Note beside a model where its data lies, as seen from there. The model itself has only names."""
    noted = {"format": SOURCES_KIND, "format_version": 1, "names": sources.to_dict()}
    with staged_file(folder / SOURCES_FILE, overwrite=True) as stage:
        stage.write_text(
            to_json(noted | {"locations": sources.to_dict(partial(location, folder=folder))}),
            encoding="utf-8",
        )


def _sources(names: Mapping[str, Any], folder: Path) -> Sources:
    with suppress(InputError, OSError):  # A model may lie alone, or beside another program's file.
        if (noted := read_versioned(folder / SOURCES_FILE, SOURCES_KIND))["names"] == names:
            return Sources.from_dict(noted["locations"], partial(locate, folder=folder))
    return Sources.from_dict(names)


def load_model(path: Path | str) -> Model:
    """Load a trained model, on the CPU and ready to score. No code in the file is run.

    Args:
        path: The folder that `vsrl train` wrote, or its `model.safetensors`.

    Returns:
        A torch module from features to the potentials of its `crf`. Its `backbone` gives the features.
    """
    path = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    checkpoint = load_checkpoint(path, kind=KIND)
    with reading(path):
        stored, weights = checkpoint.metadata, checkpoint.state["weights"]
        try:
            space = space_from_dict(stored["space"])
            backbone = restore_backbone(stored["backbone"]) if stored["backbone"] else None
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        sources = _sources(stored["sources"], path.parent)
        model = Model(space, 0, backbone, sources, _reference(checkpoint.state["reference"], space))
        model.noun_words = {noun: str(word) for noun, word in stored.get("noun_words", {}).items()}
        model.width = weights["head.weight"].shape[1]
        # The head takes the file's own tensors, so it is never in memory twice, nor larger than the file.
        with torch.device("meta"):
            model.head = Head(model.crf, model.width)
        model.load_state_dict(weights, assign=True)
        if not all(tensor.is_floating_point() for tensor in model.head.state_dict().values()):
            raise ValueError("its weights are not floats")
        if backbone and backbone.width != model.width:
            raise ValueError("its head does not fit its backbone")
        if (sources.task == "imsitu") != isinstance(space, FrameSpace):
            raise ValueError("its vocabulary does not fit its task")
    return model.float().eval()


def _reference(stored: Mapping[str, Tensor], space: Space) -> Counts:
    if "table" in stored:
        sizes = stored["group_items"].long().numpy()
        if (
            not (stored["table"] <= stored["group_items"]).all()
            or not 0 <= sizes.sum() + int(stored["ungrouped"]) <= MOST_IMAGES
        ):
            raise ValueError("its reference is out of range")
        return Counts(
            space.labels, space.groups, stored["table"].long().numpy(), sizes, int(stored["ungrouped"])
        )
    # Version 1 held each training image's labels and group.
    label, group = (stored[name].long().numpy().ravel() for name in ("label", "group"))
    row = None if isinstance(space, FrameSpace) else stored["row"].long().numpy().ravel()
    rows = np.arange(len(group)) if row is None else row
    for codes, low, high in (
        (label, 0, len(space.labels)),
        (group, NONE, len(space.groups)),
        (rows, 0, len(group)),
    ):
        if len(rows) != len(label) or ((codes < low) | (codes >= high)).any():
            raise ValueError("its reference is out of range")
    return Decisions(space.labels, space.groups, label, group, row).counts()
