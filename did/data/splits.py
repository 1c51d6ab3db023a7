"""The data of a run: its splits, and the names of their classes and attribute values."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, Subset

from did.data.features import Features
from did.data.images import DatasetImages, Images, TensorImages
from rba.core.arrays import Array, Ints
from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import listing, lookup, order, spell
from rba.core.words import plural
from rba.inputs.roles import markers_among
from rba.nn.images import ImageFile

SPLITS = ("train", "dev", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """`labels` and `attributes` are positions in the data's `classes` and `values`, or -1 for unknown.

    For label sets, `labels` is `[N, classes]` of 0 and 1. `files` are the images' own, if they have any.
    """

    images: Images
    labels: Ints
    attributes: Ints
    ids: Sequence[str]
    files: Sequence[ImageFile] = ()

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Data:
    """Images or features in up to three splits, as `read_data` and `from_datasets` give them.

    Attributes:
        classes: The names of the classes.
        values: The names of the spurious attribute's values, where it is known.
        splits: Any of `train`, `dev` and `test`.
        kinds: For each class and value, what a benchmark declares "aligned", "conflicting" or "neutral".
        defaults: The training settings that suit this data.
        source: The options with which it can be read again.
        notes: What reading assumed or left out.
        markers: The labels and values, such as -1, that were taken to mean "unknown".
        undecided: Whether these are photos for which neither a size nor an encoder was named. They are read
            again for a model that has an encoder.
    """

    classes: tuple[str, ...]
    values: tuple[str, ...]
    splits: Mapping[str, Split]
    kinds: Array | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    source: Mapping[str, Any] | None = None
    notes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    undecided: bool = False

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError(f"the data has no {name} split: it has {' and '.join(self.splits)}")
        return self.splits[name]

    @property
    def held_out(self) -> str:
        """The split to report on: test, else dev, else the training images themselves."""
        return next(name for name in reversed(SPLITS) if name in self.splits)

    @property
    def label_sets(self) -> bool:
        return any(split.labels.ndim > 1 for split in self.splits.values())

    def digest(self, name: str) -> str:
        """Tells whether a split read later is the same: its ids, labels and, if at hand, contents."""
        split = self.split(name)
        known = np.array([*self.classes, None], object)
        names = (
            np.where(split.labels, known[:-1], known[-1:]) if self.label_sets else known[split.labels]
        ).tolist()
        digest = zlib.crc32(json.dumps([list(split.ids), names]).encode())
        if isinstance(split.images, TensorImages) and self.kinds is None:
            # A benchmark's pixels follow from its settings, and may round otherwise on another machine.
            digest = zlib.crc32(split.images.pixels.numpy().data, digest)
        if isinstance(split.images, Features):
            encoder = (split.images.encoder or {}).get("fingerprint", "")
            digest = zlib.crc32(split.images.contents + encoder.encode(), digest)
        return f"{digest:08x}"

    def counts(self, name: str) -> Counts:
        split = self.split(name)
        if self.label_sets:
            return Decisions.from_matrix(
                self.classes, self.values, split.labels == 1, split.attributes
            ).counts()
        return Decisions(self.classes, self.values, split.labels, split.attributes).counts()


def marker_note(markers: Sequence[str], items: int) -> str:
    return (
        f"Left out {plural(items, 'item')} labelled {listing(markers)}, which marks a missing label. If it "
        "is a class, give it a name."
    )


def hold_out(labels: Ints, share: float, random: np.random.Generator) -> tuple[Ints, Ints]:
    """The rows to keep and the rows to hold out: `share` of each class, but never its last image."""
    if labels.ndim > 1:  # A set's class is its rarest label.
        labels = np.where(labels, labels.sum(axis=0), len(labels) + 1).argmin(axis=1)
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels[labels != NONE]):
        rows = random.permutation(np.flatnonzero(labels == label))
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def from_datasets(
    train: Dataset[Any] | None = None,
    *,
    dev: Dataset[Any] | None = None,
    test: Dataset[Any] | None = None,
    classes: Sequence[str] | None = None,
) -> Data:
    """Make `Data` from torch data sets. Each is read once here, for its labels.

    Args:
        train: Items `(image, label)` or `(image, label, attribute)`. An image is a tensor or a PIL image, and
            bytes become floats from 0 to 1. A label is a class number or a name. An item whose label is a
            marker, such as -1 or -100, is left out.
        dev: Held-out items that the run may watch.
        test: Held-out items that are scored only at the end.
        classes: The names of the class numbers. It defaults to the data set's own `classes`.

    Returns:
        Data for `train`, `evaluate` and `predict`.

    Examples:
        >>> import torch
        >>> from_datasets([(torch.zeros(4), "cat"), (torch.ones(4), "dog")]).classes
        ('cat', 'dog')
    """
    given = {name: part for name, part in zip(SPLITS, (train, dev, test), strict=True) if part is not None}
    if not given:
        raise InputError("there is no data set: give train, dev or test")
    read = {name: _labels_and_attributes(dataset, name) for name, dataset in given.items()}
    classes = getattr(next(iter(given.values())), "classes", None) if classes is None else classes
    found = {spell(label) for part, _ in read.values() for label in part}
    markers = markers_among(list(found), list(map(spell, () if classes is None else classes)))
    kept = {
        name: [row for row, label in enumerate(part) if spell(label) not in markers]
        for name, (part, _) in read.items()
    }
    left_out = sum(len(read[name][0]) - len(rows) for name, rows in kept.items())
    read = {
        name: ([read[name][0][r] for r in rows], [read[name][1][r] for r in rows])
        for name, rows in kept.items()
        if rows
    }
    if not (labels := [label for part, _ in read.values() for label in part]):
        raise InputError(f"every label is {listing(markers)}, which marks a missing one: give labelled items")
    numbered = all(isinstance(label, int) for label in labels) and found - set(markers) != {"-1", "1"}
    if classes is not None:
        names = tuple(map(spell, classes))
    elif numbered and min(labels) >= 0 and max(labels) < 100_000:
        names = tuple(map(str, range(max(labels) + 1)))
    else:
        names, numbered = tuple(sorted(set(map(spell, labels)), key=order)), False
    stated = {spell(value) for _, part in read.values() for value in part} - {""}
    values = sorted(stated - set(markers_among(list(stated), ())), key=order)
    splits = {}
    for name, (labels, attributes) in read.items():
        codes = np.array(labels) if numbered else lookup(labels, names, fold=False)
        if (unknown := (codes <= NONE) | (codes >= len(names))).any():
            row = int(unknown.argmax())
            raise InputError(
                f"item {kept[name][row]} of the {name} data set has the label {labels[row]!r}, and the "
                f"classes are {listing(names)}: pass classes= with a name for each"
            )
        splits[name] = Split(
            DatasetImages(Subset(given[name], kept[name]) if left_out else given[name]),
            codes.astype(np.int64),
            lookup(attributes, values, fold=False).astype(np.int64),
            list(map(str, kept[name])),
        )
    notes = (marker_note(markers, left_out),) if markers else ()
    return Data(names, tuple(values), splits, notes=notes, markers=tuple(markers))


def _labels_and_attributes(dataset: Any, name: str) -> tuple[list[Any], list[Any]]:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__") or not len(dataset):
        raise InputError(f"the {name} data set must have items and be indexable: pass a map-style Dataset")
    labels, attributes = [], []
    for row in range(len(dataset)):
        item = dataset[row]
        if not isinstance(item, tuple | list) or len(item) not in (2, 3) or any(map(np.ndim, item[1:])):
            raise InputError(
                f"item {row} of the {name} data set is not (image, label) or (image, label, attribute), with "
                "one value each: wrap the data set to return that"
            )
        label, *attribute = (value.item() if hasattr(value, "item") else value for value in item[1:])
        labels.append(int(label) if isinstance(label, bool) else label)
        attributes.append(attribute[0] if attribute else None)
    return labels, attributes
