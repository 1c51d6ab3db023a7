"""Read images or texts through a frozen encoder, intact and destroyed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from did import transforms
from did.data.features import Destroy, Features
from did.data.images import to_float
from did.data.manifest import Manifest
from did.transforms import TEXT_DESTRUCTIONS
from rba.core.errors import InputError
from rba.nn.device import Device
from rba.nn.encoders import ImageEncoder, TextEncoder, image_encoder, text_encoder
from rba.nn.extraction import Extractor, ImageView, image_key
from rba.nn.hub import Unreachable

USUAL_SIZE = 112
USUAL_IMAGE_ENCODER = "facebook/dinov2-small"
USUAL_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_LEAST_SAMPLED_SIZE = 64


def open_encoder(
    name: str, reads: str, size: int | None, like: Mapping[str, Any] | None = None
) -> ImageEncoder | TextEncoder:
    """`reads` is "images", "text" or "pairs". `like` describes a trained model's encoder."""
    recipe = None if like is None else like.get("recipe", {})
    try:
        if reads != "images":
            return text_encoder(name, recipe=recipe)
        encoder = image_encoder(name, size or (like or {}).get("size"), smaller=USUAL_SIZE, recipe=recipe)
    except Unreachable as error:
        hint = "" if like or reads != "images" else "; --model cnn needs no download, but is less accurate"
        raise Unreachable(f"{error} with --encoder{hint}") from error
    encoder.fixed = like["fixed"] if like else encoder.fixed
    return encoder


def reopen_encoder(stored: Mapping[str, Any]) -> ImageEncoder | TextEncoder:
    """The encoder that `Features.encoder` describes."""
    encoder = open_encoder(stored["name"], stored["reads"], None, stored)
    check_same_encoder(stored, {"name": encoder.name, "fingerprint": encoder.fingerprint})
    return encoder


def check_same_encoder(trained: Mapping[str, Any] | None, found: Mapping[str, Any] | None) -> None:
    if trained and found and trained["fingerprint"] != found["fingerprint"]:
        raise InputError(
            f"the encoder {found['name']} has other weights, or another image size, than the one in "
            "training: name a copy of that one with --encoder, or train again"
        )


def encode_images(
    manifest: Manifest, rows: list[int], *, encoder: ImageEncoder, extractor: Extractor, skip_bad: bool
) -> tuple[Features, dict[int, str]]:
    paths, bad = [manifest.paths[row] for row in rows], dict[int, str]()
    values = torch.from_numpy(extractor.images(encoder, paths, skipped=bad if skip_bad else None))
    good = [at for at in range(len(rows)) if at not in bad]
    paths, described = [paths[at] for at in good], _described(encoder, "images")

    @cache
    def view(destroy: Destroy, size: int | None) -> Tensor:
        # Nothing tells one version of the user's function from the next, so its views are not kept.
        runner = extractor if isinstance(destroy, str) else replace(extractor, cache=None)
        return torch.from_numpy(runner.images(encoder, paths, image_view(described, destroy, size)))

    contents = hashlib.sha256(b"".join(map(image_key, paths))).digest()
    features = Features(values[good], contents, view, described)
    return features, {rows[at]: reason for at, reason in bad.items()}


def image_view(encoder: Mapping[str, Any], destroy: Destroy, size: int | None) -> ImageView:
    """A quarter of a shuffled image is a random sample of it, and four times as fast to encode."""
    if not isinstance(destroy, str):
        return ImageView("own", destroy)
    alter = transforms.named(destroy, size)
    whole, fixed = encoder["size"], encoder["fixed"]
    sampled = destroy.endswith("shuffle") and not fixed and whole >= _LEAST_SAMPLED_SIZE
    side = whole // 2 if sampled else whole
    return ImageView(f"{destroy} {size} side {side}", lambda images: alter(images)[:, :, :side, :side])


def encode_texts(
    manifest: Manifest, rows: list[int], *, encoder: TextEncoder, extractor: Extractor
) -> tuple[Features, dict[int, str]]:
    columns = [[column[row] for row in rows] for column in manifest.texts]

    @cache
    def view(destroy: Destroy, size: int | None) -> Tensor:
        if destroy == "second-text":
            return text_features(encoder, extractor, [[""] * len(rows), columns[1]])
        if isinstance(destroy, str):
            altered = [list(map(TEXT_DESTRUCTIONS[destroy], column)) for column in columns]
        else:
            altered = [list(destroy(list(column))) for column in columns]
            if any(
                len(new) != len(rows) or not all(isinstance(text, str) for text in new) for new in altered
            ):
                raise InputError("a destruction of text must turn a list of texts into as many texts")
        return text_features(encoder, extractor, altered)

    contents = hashlib.sha256(json.dumps(columns).encode()).digest()
    described = _described(encoder, "pairs" if len(columns) > 1 else "text")
    shown = [" / ".join(texts) for texts in zip(*columns, strict=True)]
    return Features(text_features(encoder, extractor, columns), contents, view, described, shown), {}


def text_features(encoder: TextEncoder, extractor: Extractor, columns: Sequence[Sequence[str]]) -> Tensor:
    """Those of one column; or of a pair u, v, their distance |u - v| and their product."""
    u, *second = (torch.from_numpy(extractor.texts(encoder, column)) for column in columns)
    return torch.cat([u, *(part for v in second for part in (v, (u - v).abs(), u * v))], dim=1)


def raw_features(
    encoder: ImageEncoder | TextEncoder, described: Mapping[str, Any], inputs: Any, device: Device
) -> Tensor:
    """The features of a batch of images, or of a list of texts or pairs, on the device."""
    if isinstance(encoder, ImageEncoder):
        if not isinstance(inputs, Tensor) or inputs.ndim != 4 or inputs.shape[1] != 3:
            raise InputError("this model reads images: give it a tensor [B, 3, height, width]")
        images = to_float(inputs)
        if images.shape[2:] != (encoder.size, encoder.size):
            images = interpolate(images, size=encoder.size, mode="bicubic", antialias=True).clamp(0, 1)
        device.place(encoder.network)
        return encoder(images)
    width = 2 if described["reads"] == "pairs" else 1
    rows = [[row] if isinstance(row, str) else row for row in inputs] if not isinstance(inputs, str) else []
    if not rows or not all(
        isinstance(row, list | tuple) and len(row) == width and all(isinstance(text, str) for text in row)
        for row in rows
    ):
        raise InputError(f"this model reads text: give it a list of {'pairs of ' * (width - 1)}texts")
    return device.move(text_features(encoder, Extractor(device), list(zip(*rows, strict=True))))


def _described(encoder: ImageEncoder | TextEncoder, reads: str) -> dict[str, Any]:
    name = str(Path(encoder.name).absolute()) if Path(encoder.name).is_dir() else encoder.name
    size, fixed = (encoder.size, encoder.fixed) if isinstance(encoder, ImageEncoder) else (None, False)
    described = {"name": name, "fingerprint": encoder.fingerprint, "reads": reads}
    return described | {"size": size, "fixed": fixed, "recipe": dict(encoder.recipe)}
