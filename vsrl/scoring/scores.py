"""Potentials to the arrays of a corpus, a batch at a time on the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import Truth
from rba.core.errors import InputError
from rba.inputs.corpus import Part
from rba.nn.device import Device
from rba.structures import Choice, MultiLabel, Structure
from vsrl.crf.frames import FrameCRF
from vsrl.crf.model import Model
from vsrl.crf.multilabel import MultiLabelCRF
from vsrl.data.items import Split
from vsrl.data.spaces import FrameSpace, Space, annotations_in
from vsrl.scoring.encoding import Encoded, Progress, no_progress

BATCH_POTENTIALS = 2**26
"""256 MB of raw potentials: enough rows for an efficient matrix product, even at imSitu's full size."""
CPU_POTENTIALS = 2**22
"""A CPU compresses twice as fast in pieces that stay in its cache."""
VERB_RULES = ("frame", "marginal")


@dataclass(frozen=True, eq=False)
class BestFrames:
    """What turns a verb and a group back into a frame: `nouns[N, S]`, from `FrameCRF.compress`.

    `true_nouns[N, A, R]` are the annotators' frames, if they are known.
    """

    space: FrameSpace
    nouns: Ints
    true_nouns: Ints | None


@dataclass(frozen=True, eq=False)
class Scored:
    """Some items' scores. `arrays` are named and shaped as in a corpus file. `model` is a fingerprint."""

    space: Space
    ids: Array
    arrays: dict[str, Floats]
    truth: Truth | None
    frames: BestFrames | None
    model: str | None = None

    def part(self) -> Part:
        labels, groups = self.space.labels, self.space.groups
        structure: Structure
        if isinstance(self.space, FrameSpace):
            structure = Choice(self.arrays["scores"], labels=labels, groups=groups)
        else:
            scores, group_scores = self.arrays["label_scores"], self.arrays["group_scores"]
            structure = MultiLabel(scores, labels=labels, groups=groups, group_scores=group_scores)
        return Part(structure, self.ids, self.truth)


def batch_rows(crf: FrameCRF | MultiLabelCRF) -> int:
    return min(4096, BATCH_POTENTIALS // crf.size)


def score(
    model: Model,
    data: Encoded,
    device: Device,
    *,
    log_marginals: bool = False,
    verb_by: str = "frame",
    progress: Progress = no_progress,
) -> Scored:
    """The head runs in float32 whatever the device's precision: coarser scores would tie."""
    if data.features.shape[1] != model.width:
        raise InputError(
            f"the features have width {data.features.shape[1]:,}, and the model was trained on "
            f"{model.width:,}: use features from the same encoder"
        )

    def potentials() -> Iterator[Tensor]:
        rows = batch_rows(model.crf)
        for start in range(0, len(data.split), rows):
            progress("Scoring", start, len(data.split))
            yield model(device.move(torch.from_numpy(data.features[start : start + rows])))

    scored = from_potentials(
        model.crf, data.split, potentials(), device, log_marginals=log_marginals, verb_by=verb_by
    )
    return replace(scored, model=model.fingerprint())


@torch.no_grad()
def from_potentials(
    crf: FrameCRF | MultiLabelCRF,
    split: Split,
    batches: Iterable[Tensor],
    device: Device,
    *,
    log_marginals: bool = False,
    verb_by: str = "frame",
) -> Scored:
    """Compress each batch where it is, so that only one batch of raw potentials ever exists."""
    host: dict[str, Tensor] = {}
    done, piece = 0, CPU_POTENTIALS if device.target.type == "cpu" else BATCH_POTENTIALS
    for batch in batches:
        for potentials in batch.split(max(1, piece // crf.size)):
            for name, values in compress(crf, potentials, log_marginals, verb_by).items():
                if name not in host:
                    shape = (len(split), *values.shape[1:])
                    host[name] = torch.empty(shape, dtype=values.dtype, pin_memory=device.pin_memory)
                host[name][done : done + len(values)].copy_(values, non_blocking=device.pin_memory)
            done += len(potentials)
        del batch, potentials  # Before the next batch is made.
    if device.pin_memory:
        torch.cuda.synchronize(device.target)
    arrays = {name: values.numpy() for name, values in host.items()}
    frames = None
    if isinstance(crf, FrameCRF):
        known = all(item.frames for item in split.items)
        frames = BestFrames(crf.space, arrays.pop("nouns"), crf.space.targets(split)[1] if known else None)
    for array in arrays.values():
        if not (sound := np.isfinite(array.reshape(len(split), -1).max(axis=1))).all():
            raise InputError(
                f"{split.source}, image {split.items[sound.argmin()].id!r}: its potentials are not finite: "
                "check its features and the model"
            )
    truth = None
    if split.annotated:
        truth = Truth(annotations_in(split, crf.space), True, any(item.group for item in split.items))
    return Scored(crf.space, np.array([item.id for item in split.items]), arrays, truth, frames)


def compress(
    crf: FrameCRF | MultiLabelCRF, potentials: Tensor, log_marginals: bool, verb_by: str = "frame"
) -> dict[str, Tensor]:
    """By the marginal, a verb's best frame scores log p(verb), and its other groups keep their distance."""
    if isinstance(crf, MultiLabelCRF):
        return dict(zip(("group_scores", "label_scores"), crf.split(potentials), strict=True))
    scores, nouns = crf.compress(potentials)
    more = {}
    if log_marginals or verb_by == "marginal":
        mass = crf.log_marginals(potentials)
        more = {"log_marginals": mass} if log_marginals else {}
        if verb_by == "marginal":
            scores = scores - scores.amax(dim=2, keepdim=True) + mass.logsumexp(dim=2, keepdim=True)
    return {"scores": scores, "nouns": nouns.to(torch.int16), **more}
