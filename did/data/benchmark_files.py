"""Download and read MNIST's idx files, and CIFAR-10 as batches or as a folder for each class."""

from __future__ import annotations

import gzip
import io
import math
import os
import pickletools
import re
import struct
import sys
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from rba.core.arrays import Array, Ints
from rba.core.errors import InputError

_UNSIGNED_BYTE = 8
CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR_SHAPE = (3, 32, 32)
MAX_BYTES = 2**30
_IMAGE_BYTES = 3 * 32 * 32
_BATCH = re.compile(r"(?:^|/)(data_batch_\d+|test_batch)(\.bin)?$")
_IMAGE = re.compile(rf"(?:^|/)(train|test)/({'|'.join(CIFAR_CLASSES)})/[^./][^/]*\.(?i:png|jpe?g)$")


def download(name: str) -> Path:
    """The cache folder that holds torchvision's data set `name`."""
    from torchvision import datasets

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rba-fairness", name.lower())
    try:
        with redirect_stdout(sys.stderr):
            getattr(datasets, name)(str(folder), download=True)
    except (OSError, RuntimeError, EOFError) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(
            f"cannot download {name} to {folder} ({cause}): check the connection, or name a folder that "
            f"holds it with --data (in did paper, with --{name.lower().removesuffix('10')})"
        ) from error
    return folder


def read_mnist(folder: Path | None) -> tuple[tuple[Array, Ints], tuple[Array, Ints]]:
    """The training and test sets, each as images `[N, 28, 28]` and labels. Without a folder, download."""
    folder = folder or download("MNIST")
    return _read_set(folder, "train"), _read_set(folder, "t10k")


def read_idx(path: Path, dimensions: int) -> Array:
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * dimensions + 4))
            size = math.prod(shape)
            if magic != _UNSIGNED_BYTE << 8 | dimensions:
                raise ValueError(f"not an idx file of {dimensions}-dimensional bytes")
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"it claims {size:,} bytes, and the limit is 1 to {MAX_BYTES:,}")
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError(f"its length is not the {size:,} bytes that it claims")
        except (struct.error, ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is damaged ({error}): download it again") from error
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def _read_set(folder: Path, prefix: str) -> tuple[Array, Ints]:
    path = _find(folder, f"{prefix}-images", "idx3")
    if (images := read_idx(path, 3)).shape[1:] != (28, 28):
        raise InputError(f"{path} does not hold images of 28 x 28 pixels: download it again")
    path = _find(folder, f"{prefix}-labels", "idx1")
    labels = read_idx(path, 1).astype(np.int64)
    if len(labels) != len(images) or labels.max() > 9:
        raise InputError(f"{path} needs a digit for each of the {len(images):,} images: download it again")
    return images, labels


def _find(folder: Path, stem: str, kind: str) -> Path:
    # Mirrors spell the name with a dot, and torchvision keeps the files two folders down.
    for place in ("", "raw/", "MNIST/raw/"):
        for path in sorted(folder.glob(f"{place}{stem}[-.]{kind}-ubyte*")):
            if path.is_file():
                return path
    raise InputError(f"{folder} has no {stem}-{kind}-ubyte[.gz]: name the folder of MNIST's four idx files")


def read_cifar(folder: Path | None) -> tuple[tuple[Array, Ints], tuple[Array, Ints]]:
    """The training and test sets, each as images `[N, 3, 32, 32]` and labels. Without a folder, download."""
    folder = folder or download("CIFAR10")
    batches: dict[str, dict[str, tuple[Array, Ints]]] = {"train": {}, "test": {}}
    pictures: dict[str, dict[str, tuple[Array, Ints]]] = {"train": {}, "test": {}}
    for name, content in _files(folder):
        where = f"{folder}: {name}"
        if batch := _BATCH.search(name):
            parse = _binary_batch if batch[2] else _python_batch
            batches["test" if batch[1] == "test_batch" else "train"][batch[1]] = parse(content, where)
        elif image := _IMAGE.search(name):
            label = np.array([CIFAR_CLASSES.index(image[2])])
            pictures[image[1]][f"{image[2]}/{PurePosixPath(name).name}"] = _picture(content, where), label
    found = batches if batches["train"] else pictures
    if not (found["train"] and found["test"]):
        raise InputError(
            f"{folder} does not hold CIFAR-10: name a folder or tar archive with data_batch_1 to 5 and "
            "test_batch, or with train/ and test/ and in each a folder a class"
        )
    return _join(found["train"]), _join(found["test"])


def _join(parts: dict[str, tuple[Array, Ints]]) -> tuple[Array, Ints]:
    images, labels = zip(*(parts[name] for name in sorted(parts)), strict=True)
    return np.concatenate(images), np.concatenate(labels).astype(np.int64)


def _wanted(name: str) -> bool:
    return bool(_BATCH.search(name) or _IMAGE.search(name))


def _files(folder: Path) -> Iterator[tuple[str, bytes]]:
    if folder.is_file():
        yield from _archive(folder)
        return
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    if wanted := [name for name in names if _wanted(name)]:
        yield from ((name, (folder / name).read_bytes()) for name in wanted)
    elif archives := sorted(_archives(folder)):
        yield from _archive(archives[0])


def _archives(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if re.search(r"(?i)cifar-?10\D.*(tar|tar\.gz|tgz)$", path.name)]


def _archive(path: Path) -> Iterator[tuple[str, bytes]]:
    """The wanted members, read into memory: nothing is unpacked to disk."""
    total = 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                total += member.size + tarfile.BLOCKSIZE
                if total > MAX_BYTES:
                    raise InputError(f"{path} unpacks to over {MAX_BYTES:,} bytes: it is not CIFAR-10")
                if member.isfile() and _wanted(member.name) and (file := archive.extractfile(member)):
                    yield member.name, file.read()
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(f"{path} is not a whole tar archive: download it again") from error


def _binary_batch(content: bytes, where: str) -> tuple[Array, Ints]:
    if len(content) % (_IMAGE_BYTES + 1):
        raise InputError(f"{where} is cut short: download it again")
    records = np.frombuffer(content, dtype=np.uint8).reshape(-1, _IMAGE_BYTES + 1)
    return _checked(records[:, 1:], records[:, 0].tolist(), where)


def _python_batch(content: bytes, where: str) -> tuple[Array, Ints]:
    """These are pickles, so they are never loaded: the labels and pixels are picked out of the opcodes."""
    labels: list[int] = []
    pixels, in_labels = b"", False
    try:
        with warnings.catch_warnings(action="ignore"):  # About escapes in damaged strings.
            for _, argument, _ in (op for op in pickletools.genops(content) if _holds_value(op[0])):
                if isinstance(argument, int) and in_labels:
                    labels.append(argument)
                elif isinstance(argument, str | bytes):
                    text = argument.encode("latin-1") if isinstance(argument, str) else argument
                    in_labels, pixels = text == b"labels", max(pixels, text, key=len)
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{where} is damaged: download it again") from error
    return _checked(np.frombuffer(pixels, dtype=np.uint8), labels, where)


def _holds_value(opcode: pickletools.OpcodeInfo) -> bool:
    return opcode.name.endswith(("INT", "INT1", "INT2", "STRING", "BYTES", "UNICODE"))


def _checked(pixels: Array, labels: list[int], where: str) -> tuple[Array, Ints]:
    if (
        not labels
        or pixels.size != len(labels) * _IMAGE_BYTES
        or not set(labels) <= set(range(len(CIFAR_CLASSES)))
    ):
        raise InputError(f"{where} is not a batch of CIFAR-10: download it again")
    return pixels.reshape(-1, *CIFAR_SHAPE), np.array(labels)


def _picture(content: bytes, where: str) -> Array:
    try:
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG")) as image:
            if image.size != CIFAR_SHAPE[1:]:
                raise ValueError(f"it has {image.width} x {image.height} pixels, not 32 x 32")
            return np.asarray(image.convert("RGB")).transpose(2, 0, 1)[None]
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise InputError(f"{where} cannot be read ({error}): download it again") from error
