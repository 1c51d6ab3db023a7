"""Destruction and augmentation: of batches `[B, C, H, W]`, anew on each call, and of texts, always alike."""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from rba.core.errors import InputError

_SHARING = 16


def pixel_shuffle(images: Tensor) -> Tensor:
    """Put each image's pixels in a random order, so that only its colours survive.

    Args:
        images: A batch `[B, C, H, W]` of any type, on any device. A pixel's channels stay together.

    Returns:
        A new batch of the same shape, drawn from torch's generator on each call.

    Examples:
        >>> pixel_shuffle(torch.arange(4).view(1, 1, 2, 2)).flatten().sort().values.tolist()
        [0, 1, 2, 3]
    """
    _check(images)
    pixels = images.flatten(2)
    count, _, length = pixels.shape
    if not images.is_cpu or images.requires_grad or count < _SHARING**2:
        order = _orders(count, length, images.device)
        return pixels.gather(2, order[:, None].expand_as(pixels)).view_as(images)
    # An index for every pixel is larger than the batch, so on a CPU a few images share an order.
    shuffled = pixels.new_empty(pixels.shape)
    for source, target in zip(pixels.split(_SHARING), shuffled.split(_SHARING), strict=True):
        torch.index_select(source.flatten(0, 1), 1, torch.randperm(length), out=target.flatten(0, 1))
    return shuffled.view_as(images)


def patch_shuffle(images: Tensor, size: int) -> Tensor:
    """Put each image's square patches in a random order, so that its colours and textures survive.

    Args:
        images: A batch `[B, C, H, W]` of any type, on any device.
        size: A patch's side in pixels. Where it does not divide the image's, the rest stays in place.

    Returns:
        A new batch of the same shape, drawn from torch's generator on each call.

    Examples:
        >>> patch_shuffle(torch.rand(2, 3, 32, 32), 8).shape
        torch.Size([2, 3, 32, 32])
    """
    _check(images, size)
    if size > min(images.shape[2:]):
        raise InputError(
            f"patches of {size} pixels do not fit images of {min(images.shape[2:])}: lower the size"
        )
    count, channels, height, width = images.shape
    rows, columns = height // size, width // size
    grid = images[:, :, : rows * size, : columns * size].reshape(count, channels, rows, size, columns, size)
    order = _orders(count, rows * columns, images.device).view(count, rows, columns)
    image = torch.arange(count, device=images.device).view(count, 1, 1)
    patches = grid[image, :, order // columns, :, order % columns]
    shuffled = patches.permute(0, 3, 1, 4, 2, 5).reshape(count, channels, rows * size, columns * size)
    if shuffled.shape == images.shape:
        return shuffled
    whole = images.clone()
    whole[:, :, : rows * size, : columns * size] = shuffled
    return whole


def center_occlusion(images: Tensor, size: int) -> Tensor:
    """Black out the middle of each image, so that the surroundings survive.

    Args:
        images: A batch `[B, C, H, W]` of any type, on any device.
        size: The side of the square that is set to 0, in pixels.

    Returns:
        A new batch of the same shape.

    Examples:
        >>> center_occlusion(torch.ones(1, 1, 4, 4), 2).sum().item()
        12.0
    """
    _check(images, size)
    top, left = (max(side - size, 0) // 2 for side in images.shape[2:])
    occluded = images.clone()
    occluded[:, :, top : top + size, left : left + size] = 0
    return occluded


SIZED = {"patch-shuffle": patch_shuffle, "center-occlusion": center_occlusion}


def named(destroy: str, size: int | None) -> Callable[[Tensor], Tensor]:
    """The destruction of this name: one of `SIZED`, or without a size the pixel shuffle."""
    return partial(SIZED[destroy], size=size) if size else pixel_shuffle


def crop(images: Tensor) -> Tensor:
    """Shift each image by up to an eighth of its side, filling with 0: "pad 4 and crop" at 32 pixels."""
    count, _, height, width = images.shape
    pad = min(height, width) // 8
    windows = functional.pad(images, [pad] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * pad + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def crop_flip(images: Tensor) -> Tensor:
    """Crop, and mirror half of the images."""
    cropped = crop(images)
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, cropped.flip(3), cropped)


def _check(images: Tensor, size: int = 1) -> None:
    if images.ndim != 4:
        raise InputError(f"the images have shape {list(images.shape)}: give a batch [B, C, H, W]")
    if size < 1:
        raise InputError(f"the size is {size}: give a number of pixels, 1 or more")


def _orders(count: int, length: int, device: torch.device) -> Tensor:
    """`count` permutations of `length` things, each uniformly random."""
    if length <= 64:
        return torch.rand(count, length, device=device).argsort(1)
    # Sorting for every image would cost more than the step. Each starts at its own place in one shuffle.
    rotations = torch.randperm(length, device=device).repeat(2).unfold(0, length, 1)
    return rotations.index_select(0, torch.randint(length, (count,), device=device))


def word_shuffle(text: str) -> str:
    """The words in a random order. All that a bag of words knows survives."""
    words = text.split()
    random.Random(text.encode(errors="replace")).shuffle(words)
    return " ".join(words)


def function_words(text: str) -> str:
    """Only the English stop words and the punctuation. Style, negation and pronouns survive."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    tokens = re.findall(r"\w+|[^\w\s]", text)
    return " ".join(
        token for token in tokens if token.lower() in ENGLISH_STOP_WORDS or not token[0].isalnum()
    )


TEXT_DESTRUCTIONS: dict[str, Callable[[str], str]] = {
    "word-shuffle": word_shuffle,
    "function-words": function_words,
}
