"""Run a frozen encoder over images or texts, through a cache on disk, so that each is encoded once."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from rba.core.arrays import Floats, Ints
from rba.core.errors import InputError
from rba.files.output import staged_file
from rba.nn.device import Device, full_float32
from rba.nn.encoders import Encoder, ImageEncoder, TextEncoder
from rba.nn.images import ImageFile, load_batches

_Blocks = Generator[tuple[list[int], Tensor], None, None]
_BATCHES_A_CHUNK = 8


def default_cache() -> Path:
    """The folder that `vsrl` and `did` share. Another name would orphan the features that it holds."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vsrl"


def cache_folder(cache: str | os.PathLike[str] | bool | None) -> Path | None:
    """A folder as it is, True for the usual one, and otherwise none."""
    return default_cache() if cache is True else Path(cache) if cache else None


def image_key(path: ImageFile) -> bytes:
    """A digest of the file's bytes: a moved image is still found, and an edited one is not."""
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read()).digest()[:16]
    except (OSError, ValueError):
        return b""  # Found in no chunk, so the image reader gets to name the fault.


def derived_key(*parts: bytes) -> bytes:
    """The key of a text, or of a view of an input: a digest of all that decides its features."""
    return hashlib.sha256(b"\0".join(parts)).digest()[:16]


class FeatureCache:
    """A folder of chunks for one encoder. Chunks are only ever added, so processes can share the folder."""

    def __init__(self, root: Path, fingerprint: str) -> None:
        self.folder = root / fingerprint

    def find(self, keys: Sequence[bytes]) -> Iterator[tuple[Ints, Floats]]:
        """For each chunk that has some of the keys, their positions in `keys` and their features."""
        wanted: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            wanted.setdefault(key, []).append(row)
        for path in sorted(self.folder.glob("*.safetensors")):
            # A damaged chunk only means that its inputs are encoded again.
            with suppress(SafetensorError, ValueError, IndexError), safe_open(path, "np") as chunk:
                stored = enumerate(chunk.get_tensor("keys"))
                pairs = [(row, at) for at, key in stored for row in wanted.get(key.tobytes(), ())]
                if pairs:
                    rows, places = np.array(pairs).T
                    yield rows, chunk.get_tensor("features")[places, :]

    def add(self, keys: Sequence[bytes], features: Floats) -> None:
        table = np.frombuffer(b"".join(keys), dtype=np.uint8).reshape(len(keys), -1)
        try:
            with staged_file(self.folder / f"{uuid.uuid4().hex}.safetensors", overwrite=False) as path:
                path.write_bytes(save({"keys": table, "features": np.ascontiguousarray(features)}))
        except (InputError, OSError) as error:
            raise InputError(
                f"cannot keep features in {self.folder.parent}: name a writable folder with free space as "
                "--cache, or pass --no-cache"
            ) from error


@dataclass(frozen=True)
class ImageView:
    """An alteration of a batch of images. `name` must tell it from every other, as the cache goes by it.

    Its random draws are seeded by the name and the image, so a view is the same in every run.
    """

    name: str
    alter: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Extractor:
    """Gives features `[N, width]` in float32. `progress(done, total)` counts what the cache did not have."""

    device: Device = field(default_factory=lambda: Device(torch.device("cpu")))
    cache: Path | None = None
    workers: int | None = None
    progress: Callable[[int, int], None] | None = None

    def images(
        self,
        encoder: ImageEncoder,
        paths: Sequence[ImageFile],
        view: ImageView | None = None,
        skipped: dict[int, str] | None = None,
    ) -> Floats:
        """With `skipped`, an image that cannot be read is entered there by its position, and gets zeros."""
        keys = [image_key(path) for path in paths]
        if view:
            keys = [derived_key(key, view.name.encode()) for key in keys]

        def blocks(batches: list[list[int]]) -> _Blocks:
            loaded = load_batches(
                paths, batches, size=encoder.size, workers=self.workers, skip_bad=skipped is not None
            )
            with closing(loaded):
                for batch in loaded:
                    if skipped is not None:
                        skipped.update(batch.skipped)
                    if batch.rows:
                        images = batch.images
                        if view:
                            images = _altered(images, view, [keys[row] for row in batch.rows])
                        yield batch.rows, encoder(self.device.move(images))

        return self._through_cache(encoder, keys, np.arange(len(keys)), blocks)

    def texts(self, encoder: TextEncoder, texts: Sequence[str]) -> Floats:
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        distinct = list(places)

        def blocks(batches: list[list[int]]) -> _Blocks:
            for rows in batches:
                yield rows, encoder([distinct[row] for row in rows])

        keys = [derived_key(text.encode(errors="replace")) for text in distinct]
        # Texts of like length share a batch, which then needs little padding.
        order = np.argsort([len(text) for text in distinct], kind="stable")
        return self._through_cache(encoder, keys, order, blocks)[[places[text] for text in texts]]

    @torch.no_grad()
    def _through_cache(
        self, encoder: Encoder, keys: list[bytes], order: Ints, blocks: Callable[[list[list[int]]], _Blocks]
    ) -> Floats:
        cache = FeatureCache(self.cache, encoder.fingerprint) if self.cache else None
        features, found = np.zeros((len(keys), 0), np.float32), np.zeros(len(keys), bool)

        def enter(parts: Iterator[tuple[Ints, Floats]]) -> None:
            nonlocal features
            for rows, block in parts:
                if not found.any():
                    features = np.zeros((len(keys), block.shape[1]), np.float32)
                features[rows], found[rows] = block, True

        if cache:
            enter(cache.find(keys))
        if self.cache and encoder.also_cached_as:
            enter(FeatureCache(self.cache, encoder.also_cached_as).find(keys))
        if missing := order[~found[order]].tolist():
            enter(self._encode(encoder, missing, keys, cache, blocks))
        return features

    def _encode(
        self,
        encoder: Encoder,
        missing: list[int],
        keys: list[bytes],
        cache: FeatureCache | None,
        blocks: Callable[[list[list[int]]], _Blocks],
    ) -> Iterator[tuple[Ints, Floats]]:
        """Chunks of features. The host waits for the device once a chunk."""
        report, done = self.progress or (lambda done, total: None), 0
        report(0, len(missing))
        self.device.place(encoder.network)
        # Once glibc has freed a block this large, it keeps smaller ones. Or each layer faults in fresh pages.
        torch.empty(30 << 20, dtype=torch.uint8)
        size = 16 if self.device.target.type == "cpu" else 128
        with closing(blocks([missing[at : at + size] for at in range(0, len(missing), size)])) as stream:
            while True:
                with full_float32():
                    chunk = list(islice(stream, _BATCHES_A_CHUNK))
                if not chunk:
                    break
                rows = [row for part, _ in chunk for row in part]
                features = torch.cat([block for _, block in chunk]).float().cpu().numpy()
                if cache:
                    cache.add([keys[row] for row in rows], features)
                report(done := done + len(rows), len(missing))
                yield np.array(rows), features
        report(len(missing), len(missing))


def _altered(images: Tensor, view: ImageView, keys: Sequence[bytes]) -> Tensor:
    altered = []
    with torch.random.fork_rng(devices=[]):
        for image, key in zip(images.split(1), keys, strict=True):
            torch.default_generator.manual_seed(int.from_bytes(key[:7]))
            altered.append(view.alter(image / 255))
    return torch.cat(altered)
