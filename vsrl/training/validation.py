"""Measure a model on held-out images, and decide what early stopping watches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from rba.core.arrays import Array, Bools, Ints
from rba.core.errors import InputError
from rba.nn.device import Device
from vsrl.crf.model import Model
from vsrl.data.items import Split
from vsrl.data.spaces import FrameSpace, Space, annotations_in
from vsrl.scoring.encoding import Encoded, Encoder, own_rows
from vsrl.scoring.measures import Outcomes, judge
from vsrl.scoring.scores import CPU_POTENTIALS, score

SELECTIONS = ("auto", "measure", "loss")
STEADY_IMAGES = 10
"""The measures are means over labels. With fewer images of the median label, they move by chance."""


def watched(model: Model) -> str:
    return "value" if isinstance(model.space, FrameSpace) else "macro_f1"


def own_share(model: Model, data: Encoded, encoder: Encoder, *, fresh: bool) -> Encoded:
    """This process's images. `fresh` encodes them again, as the backbone has changed."""
    mine = data.take(own_rows(len(data.split), encoder.device))
    if fresh and model.backbone and len(mine.split):
        return replace(encoder, extractor=model.backbone, cache=None).encode(mine.split)
    return mine


def outcomes_of(model: Model, mine: Encoded, device: Device) -> list[Outcomes]:
    """Those of every process's share."""
    outcomes = []
    if len(mine.split):
        scored = score(model, mine, device)
        outcomes.append(judge(scored.part(), scored.frames))
    return [part for parts in device.gather(outcomes) for part in parts]


def held_out_outcomes(model: Model, data: Encoded, encoder: Encoder, *, fresh: bool) -> list[Outcomes]:
    return outcomes_of(model, own_share(model, data, encoder, fresh=fresh), encoder.device)


def hold_out(data: Encoded, share: float, seed: int) -> tuple[Encoded, Encoded]:
    """The images to train on, and a random share of them to keep apart."""
    order = np.random.default_rng(seed).permutation(len(data.split))
    count = min(max(1, round(share * len(order))), len(order) - 1)
    train, held = (np.sort(rows).tolist() for rows in (order[count:], order[:count]))
    if not held:
        raise InputError(f"{data.split.source} has too few images to hold any out: add more")
    return data.take(train), data.take(held)


@torch.no_grad()
def mean_loss(model: Model, data: Encoded, device: Device) -> float:
    """Over every process's images whose annotation the model can output."""
    targets = model.space.targets(data.split)
    possible, losses = _possible(model.space, *targets), np.full(len(data.split), np.nan)
    rows, size = np.flatnonzero(possible), max(1, CPU_POTENTIALS // model.crf.size)
    for batch in np.split(rows, range(size, len(rows), size)) if len(rows) else ():
        features, *target = (
            device.move(torch.from_numpy(array[batch])) for array in (data.features, *targets)
        )
        losses[batch] = model.crf(model(features), *target).cpu().numpy()
    return float(np.concatenate(device.gather(losses[possible])).mean())


def _possible(space: Space, first: Ints, second: Array) -> Bools:
    """A frame is impossible if training never saw its verb, or one of its nouns in that role."""
    if not isinstance(space, FrameSpace):
        return np.ones(len(first), dtype=bool)
    return (first >= 0) & ((second >= 0) | (space.slot_size[first] == 0)[:, None]).all(axis=2).any(axis=1)


def choose_selection(asked: str, space: Space, validation: Split) -> str:
    """What to watch: the "measure", or the "loss" where that has too few images to be steady."""
    if not _possible(space, *space.targets(validation)).any():
        if asked == "loss":
            raise InputError(
                f"{validation.source}: every validation frame has a verb or noun that training lacks, so the "
                "loss is infinite: leave out --select, or train on more images"
            )
        return "measure"
    if asked != "auto":
        return asked
    images = np.bincount(annotations_in(validation, space).pairs()[1], minlength=len(space.labels))
    return "measure" if np.median(images[: len(space.labels)]) >= STEADY_IMAGES else "loss"
