"""The DiD paper's biased distributions and benchmarks, and a small one that needs no download."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from did.data.benchmark_files import CIFAR_CLASSES, CIFAR_SHAPE, read_cifar, read_mnist
from did.data.corruptions import CORRUPTIONS, corrupt
from did.data.images import TensorImages
from did.data.splits import Data, Split, hold_out
from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError

USUAL_DISTRIBUTION = "hmlp"
CLASSES = 10
"""Both benchmarks have ten classes and ten attribute values."""
DIGITS = tuple("0123456789")
COLORS = {
    "red": (255, 0, 0),
    "green": (0, 192, 0),
    "blue": (0, 0, 255),
    "yellow": (208, 208, 0),
    "magenta": (224, 0, 224),
    "cyan": (0, 208, 208),
    "orange": (255, 128, 0),
    "purple": (112, 0, 160),
    "teal": (0, 104, 104),
    "grey": (128, 128, 128),
}
Labelled = tuple[Array, Ints]
_MLP = {"model": "mlp", "augment": "none", "destroy": "pixel-shuffle", "batch_size": 256, "steps": 3000}
_SMALL = _MLP | {"batch_size": 128, "steps": 600}
_CNN = {"model": "cnn", "augment": "crop-flip", "destroy": "patch-shuffle", "batch_size": 256, "steps": 3000}


@dataclass(frozen=True)
class Distribution:
    """Attribute values 0 to `features` - 1 are biased: a share `correlation` of value i has class i.

    Classes and attribute values are each uniform.
    """

    features: int
    correlation: float

    def __post_init__(self) -> None:
        if self.features not in range(CLASSES + 1):
            raise InputError(f"{self.features} biased features: give a whole number from 0 to {CLASSES}")
        if not 1 / CLASSES <= self.correlation <= 1:
            raise InputError(f"correlation {self.correlation}: give a fraction from 0.1 (none) to 1")

    def joint(self) -> Floats:
        """P(class, attribute value), `[10, 10]`."""
        given_value = np.full((CLASSES, CLASSES), (1 - self.correlation) / (CLASSES - 1))
        np.fill_diagonal(given_value, self.correlation)
        joint = given_value / CLASSES
        if neutral := CLASSES - self.features:
            left = 1 / CLASSES - joint[:, : self.features].sum(axis=1, keepdims=True)
            joint[:, self.features :] = left.clip(min=0) / neutral
        return joint

    def kinds(self) -> Array:
        """Whether each (class, attribute value) is "aligned", "conflicting" or "neutral"."""
        kinds = np.where(np.eye(CLASSES, dtype=bool), "aligned", "conflicting")
        kinds[:, self.features :] = "neutral"
        return kinds

    def deal(self, labels: Ints, random: np.random.Generator) -> Ints:
        """An attribute value for each label, by exact quotas within each class."""
        values = np.empty(len(labels), dtype=np.int64)
        for label, shares in enumerate(self.joint() * CLASSES):
            rows = random.permutation(np.flatnonzero(labels == label))
            wanted = np.round(shares * len(rows), 9)
            quotas = np.floor(wanted).astype(np.int64)
            largest_remainders = np.lexsort((random.random(CLASSES), quotas - wanted))
            quotas[largest_remainders[: len(rows) - quotas.sum()]] += 1
            values[rows] = np.repeat(np.arange(CLASSES), quotas)
        return values


DISTRIBUTIONS = {
    "lmlp": Distribution(10, 0.5),
    "hmlp": Distribution(1, 0.98),
    "hmhp": Distribution(10, 0.98),
    "unbiased": Distribution(0, 0.1),
}


@dataclass(frozen=True)
class Benchmark:
    """`load(folder)` gives the plain training and test images; `render` gives each its attribute value."""

    load: Callable[[Path | None], tuple[Labelled, Labelled]]
    render: Callable[[Array, Ints, np.random.Generator], Array]
    classes: tuple[str, ...]
    values: tuple[str, ...]
    shape: tuple[int, ...]
    defaults: Mapping[str, Any]

    def read(self, folder: Path | None, distribution: Distribution, dev_share: float, seed: int) -> Data:
        """The training split follows `distribution`. Dev, which is cut from it, and test are balanced."""
        train, test = self.load(folder)
        kept, held = hold_out(train[1], dev_share, np.random.default_rng([seed, 0]))
        plan = [
            ("train", train, kept, distribution),
            ("dev", train, held, DISTRIBUTIONS["unbiased"]),
            ("test", test, np.arange(len(test[1])), DISTRIBUTIONS["unbiased"]),
        ]
        splits = {}
        for stream, (name, (images, labels), rows, dealer) in enumerate(plan, start=1):
            if len(rows):
                random = np.random.default_rng([seed, stream])
                values = dealer.deal(labels[rows], random)
                pixels = torch.from_numpy(self.render(images[rows], values, random))
                splits[name] = Split(TensorImages(pixels), labels[rows], values, [str(row) for row in rows])
        return Data(self.classes, self.values, splits, distribution.kinds())


def _small_digits(folder: Path | None) -> tuple[Labelled, Labelled]:
    """The 1,797 UCI digits of 8 x 8 pixels that scikit-learn ships. Each test digit comes ten times."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = np.round(digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(np.int64)
    kept, held = hold_out(labels, 0.2, np.random.default_rng(0))
    held = np.repeat(held, CLASSES)
    return (images[kept], labels[kept]), (images[held], labels[held])


def _color(ink: Array, values: Ints, random: np.random.Generator) -> Array:
    """White digits on colored backgrounds, `[N, 3, H, W]`."""
    images = np.empty((len(ink), 3, *ink.shape[1:]), dtype=np.uint8)
    for value, color in enumerate(COLORS.values()):
        rows = np.flatnonzero(values == value)
        for channel, level in enumerate(color):
            shades = np.linspace(level, 255, 256).round().astype(np.uint8)
            images[rows, channel] = shades[ink[rows]]
    return images


BENCHMARKS = {
    "colored-digits": Benchmark(_small_digits, _color, DIGITS, tuple(COLORS), (3, 8, 8), _SMALL),
    "colored-mnist": Benchmark(read_mnist, _color, DIGITS, tuple(COLORS), (3, 28, 28), _MLP),
    "corrupted-cifar10": Benchmark(read_cifar, corrupt, CIFAR_CLASSES, tuple(CORRUPTIONS), CIFAR_SHAPE, _CNN),
}
