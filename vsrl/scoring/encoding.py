"""From a split to its features: looked up in the user's file, or computed by the backbone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.nn.backbones import Backbone
from rba.nn.device import Device
from rba.nn.encoders import ImageEncoder
from rba.nn.extraction import Extractor
from vsrl.crf.backbone import TransformersBackbone
from vsrl.data.items import Split
from vsrl.data.sources import Sources, image_paths
from vsrl.data.tables import FeatureFiles

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is."""


def no_progress(what: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Encoded:
    """A split without the images that were skipped, its features, and a note on each that was."""

    split: Split
    features: Floats
    skipped: tuple[str, ...] = ()

    def take(self, rows: Sequence[int]) -> Encoded:
        return Encoded(self.split.take(rows), self.features[np.asarray(rows, dtype=np.int64)])


@dataclass(frozen=True)
class Encoder:
    """`extractor` is the feature files, or a backbone on the device, whose features `cache` keeps."""

    extractor: FeatureFiles | Backbone
    sources: Sources
    device: Device
    cache: Path | None = None
    workers: int | None = None
    skip_bad: bool = False
    progress: Progress = no_progress

    def encode(self, split: Split) -> Encoded:
        """In this process alone."""
        if isinstance(self.extractor, FeatureFiles):
            return Encoded(split, self.extractor.of(split))
        skipped: dict[int, str] = {}
        progress = partial(self.progress, f"Encoding {Path(split.source).name}".strip())
        features = Extractor(self.device, self.cache, self.workers, progress).images(
            _Frozen(self.extractor, self.device, self.cache),
            image_paths(split, self.sources),
            skipped=skipped if self.skip_bad else None,
        )
        if len(skipped) == len(split):
            features = np.zeros((len(split), self.extractor.width), np.float32)
        kept = [row for row in range(len(split)) if row not in skipped]
        notes = tuple(f"Skipped {reason}." for reason in skipped.values())
        return Encoded(split.take(kept), features[kept] if skipped else features, notes)

    def encode_together(self, split: Split) -> Encoded:
        """The whole split in every process. They share the work."""
        if isinstance(self.extractor, FeatureFiles):
            return self.encode(split)
        parts = self.device.gather(self.encode(split.take(own_rows(len(split), self.device))))
        kept = {item.id for part in parts for item in part.split.items}
        skipped = tuple(reason for part in parts for reason in part.skipped)
        split = split.take([row for row, item in enumerate(split.items) if item.id in kept])
        if not kept:
            raise InputError(f"{split.source}: none of its images can be read ({skipped[0]}): check --images")
        return Encoded(split.noting(*skipped), np.concatenate([part.features for part in parts]), skipped)


class _Frozen(ImageEncoder):
    """A backbone as it stands, in the device's precision."""

    def __init__(self, backbone: Backbone, device: Device, cache: Path | None) -> None:
        self.network, self.device, self.size = backbone, device, backbone.size
        precision = "" if device.dtype == torch.float32 else f"-{device.dtype}".replace("torch.", "")
        own = backbone.fingerprint() if cache else ""
        if isinstance(backbone, TransformersBackbone) and backbone.origin[:1] == (own,):
            if backbone.verified:
                own = backbone.origin[-1]
            else:
                self.also_cached_as = backbone.origin[-1] + precision
        self.fingerprint = own + precision

    def _load(self) -> Backbone:
        return self.network

    def __call__(self, images: Tensor) -> Tensor:
        with self.device.autocast():
            return self.network(images)


def own_rows(count: int, device: Device) -> range:
    """This process's run of the rows."""
    return range(count * device.rank // device.world_size, count * (device.rank + 1) // device.world_size)
