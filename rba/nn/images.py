"""Find image files, read them as upright RGB, and load batches in the background."""

from __future__ import annotations

import io
import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from rba.core.arrays import Array
from rba.core.errors import InputError
from rba.inputs.table import Table

_JPEG = {".jpg", ".jpeg", ".jpe", ".jfif"}
# These cannot be read, but they are photos and no strays: they are listed, so that the reader names them.
_UNREAD = {".heic", ".heif", ".avif", ".jxl"}
SUFFIXES = frozenset({*_JPEG, *_UNREAD, ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"})
# Pillow knows more formats, among them EPS, which it hands to an interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class EmbeddedImage:
    """An image file's bytes, from a cell of a table."""

    name: str
    content: bytes = field(repr=False)

    def open(self, mode: str = "rb") -> BinaryIO:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return self.name


ImageFile: TypeAlias = Path | EmbeddedImage


def embedded_images(table: Table, column: str, folder: Path) -> list[ImageFile] | None:
    """The images in a column of Hugging Face's `{bytes, path}`. None for any other column."""
    cells = table.arrow.column(column)
    if not re.match(r"struct<.*\bbytes: ", str(cells.type)):
        return None
    images: list[ImageFile] = []
    for row, cell in enumerate(cells.to_pylist()):
        if not (cell and (cell["bytes"] or cell.get("path"))):
            raise InputError(f"{table.where(row)}: the image is empty: add it, or remove the row")
        images.append(
            EmbeddedImage(table.where(row), cell["bytes"]) if cell["bytes"] else folder / cell["path"]
        )
    return images


def list_images(folder: Path) -> list[Path]:
    """The images at any depth under `folder`, in name order. Hidden files and other strays are ignored.

    Links to folders are followed, unless they lead back to a folder that holds them.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: name the folder that holds the images")

    def refuse(error: OSError) -> None:
        raise InputError(
            f"{error.filename} cannot be listed ({error.strerror}): make it readable, or move it"
        )

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not _loops(Path(parent, name))
        ]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return sorted(found)


def _loops(folder: Path) -> bool:
    if not folder.is_symlink():
        return False
    return any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)


def read_image(path: ImageFile, *, size: int | None = None) -> Image.Image:
    """The image upright and in RGB, whatever its suffix claims. Transparency shows white.

    With `size`, the whole image is resized to that square. Nothing is cropped, so nothing in it is lost.
    """
    try:
        with path.open("rb") as content, Image.open(content, formats=_FORMATS) as file:
            if size:
                file.draft(None, (2 * size, 2 * size))  # A large JPEG decodes faster at a reduced scale.
            image = _to_rgb(ImageOps.exif_transpose(file))
    except FileNotFoundError:
        raise InputError(f"{path}: the image is missing") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM image") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise InputError(f"{path}: the image cannot be read ({error})") from error
    return image.resize((size, size), Image.Resampling.BICUBIC) if size else image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class ImageBatch:
    """`images[B, 3, size, size]` are bytes in channels-last layout, for the positions `rows` of the paths.

    `skipped` maps the position of each image that could not be read to the reason. `rows` may be empty.
    """

    images: torch.Tensor
    rows: list[int]
    skipped: dict[int, str]


def load_batches(
    paths: Sequence[ImageFile],
    batches: Iterable[Sequence[int]],
    *,
    size: int,
    augment: Callable[[Image.Image, int], Image.Image] | None = None,
    workers: int | None = None,
    pin_memory: bool = False,
    skip_bad: bool = False,
) -> Generator[ImageBatch, None, None]:
    """Read each batch of positions in `paths`, while the caller works on the one before.

    `augment(image, position)` alters an image before it is resized. The workers are threads: Pillow releases
    the interpreter's lock, and threads need neither shared memory nor a fork.
    """

    def read(row: int) -> Array | InputError:
        try:
            if augment is None:
                return np.asarray(read_image(paths[row], size=size))
            image = augment(read_image(paths[row]), row)
        except InputError as error:
            return error
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))

    def collect(jobs: list[tuple[int, Future[Array | InputError]]]) -> ImageBatch:
        pixels = torch.empty((len(jobs), size, size, 3), dtype=torch.uint8, pin_memory=pin_memory)
        rows: list[int] = []
        skipped: dict[int, str] = {}
        for row, job in jobs:
            result = job.result()
            if not isinstance(result, InputError):
                pixels.numpy()[len(rows)] = result
                rows.append(row)
            elif skip_bad:
                skipped[row] = str(result)
            else:
                raise InputError(f"{result}: replace it, or pass --skip-bad-images")
        return ImageBatch(pixels[: len(rows)].permute(0, 3, 1, 2), rows, skipped)

    pool = ThreadPoolExecutor(workers or min(8, os.cpu_count() or 1), thread_name_prefix="images")
    pending: deque[list[tuple[int, Future[Array | InputError]]]] = deque()
    try:
        for batch in batches:
            pending.append([(int(row), pool.submit(read, int(row))) for row in batch])
            if len(pending) > _BATCHES_AHEAD:
                yield collect(pending.popleft())
        while pending:
            yield collect(pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
