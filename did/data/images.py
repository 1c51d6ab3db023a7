"""Three places that images come from, behind one way to read batches of them."""

from __future__ import annotations

import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rba.core.errors import InputError
from rba.nn.device import Device
from rba.nn.images import ImageFile, load_batches

RESIDENT_BYTES = 2**31
"""Decoded images up to this size stay in memory. Larger sets are read again on each visit."""


class Images(Protocol):
    def __len__(self) -> int: ...

    def read(self, batches: Iterable[Tensor], device: Device, workers: int | None) -> Iterator[Tensor]:
        """For each batch of row numbers, those images on the device: bytes, or floats."""


def to_float(images: Tensor) -> Tensor:
    """Bytes become floats from 0 to 1. Floats are taken as they are."""
    if images.dtype == torch.uint8:
        return images.float().mul_(1 / 255)
    return images.float() if images.is_floating_point() else images


def image_shape(images: Images) -> tuple[int, ...]:
    [first] = images.read([torch.tensor([0])], Device(torch.device("cpu")), 0)
    return tuple(first.shape[1:])


@dataclass(frozen=True, eq=False)
class TensorImages:
    pixels: Tensor

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, batches: Iterable[Tensor], device: Device, workers: int | None) -> Iterator[Tensor]:
        pixels = device.move(self.pixels) if self.pixels.nbytes <= RESIDENT_BYTES else self.pixels
        for rows in batches:
            yield device.move(pixels.index_select(0, rows if pixels.is_cpu else device.move(rows)))


@dataclass(frozen=True, eq=False)
class FileImages:
    paths: Sequence[ImageFile]
    size: int

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, batches: Iterable[Tensor], device: Device, workers: int | None) -> Iterator[Tensor]:
        lists = (rows.tolist() for rows in batches)
        for batch in load_batches(
            self.paths, lists, size=self.size, workers=workers, pin_memory=device.pin_memory
        ):
            yield device.move(batch.images).contiguous()


@dataclass(frozen=True, eq=False)
class DatasetImages(Dataset[Tensor | InputError]):
    """A torch data set whose items are images, or tuples that start with one."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, batches: Iterable[Tensor], device: Device, workers: int | None) -> Iterator[Tensor]:
        loader = DataLoader(
            self,
            sampler=(rows.tolist() for rows in batches),
            batch_size=None,
            num_workers=workers or 0,
            generator=torch.Generator(),  # Or the loader would draw from the training's generator.
        )
        for images in loader:
            if isinstance(images, InputError):
                raise images
            yield device.move(images)

    def __getitem__(self, rows: list[int]) -> Tensor | InputError:
        # Random transforms are seeded by the batch, so they repeat after a resume and in any worker.
        with _seeded(zlib.crc32(str(rows).encode())):
            images = [_as_tensor(self.dataset[row]) for row in rows]
        for row, image in zip(rows, images, strict=True):
            if image.shape != images[0].shape:
                # Returned, because an error raised in a worker gains a traceback in its message.
                return InputError(
                    f"item {row} of the data set has shape {tuple(image.shape)} and item {rows[0]} has "
                    f"{tuple(images[0].shape)}: resize them in its transform"
                )
        return torch.stack(images)


def _as_tensor(item: Any) -> Tensor:
    image = item[0] if isinstance(item, tuple | list) else item
    if isinstance(image, Image.Image):
        return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)
    return torch.as_tensor(image)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
