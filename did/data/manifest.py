"""Which items the user's data has, with which labels and splits, and how they become `Data`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from did.data import images
from did.data.splits import SPLITS, Data, Split, hold_out, marker_note
from rba.core.arrays import Bools, Ints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import Names, key, listing, quoted, unify
from rba.inputs.roles import markers_among
from rba.nn.contact_sheet import is_contact_sheet
from rba.nn.images import ImageFile, list_images, load_batches

SPLIT_NAMES = {"train": 0, "training": 0, "dev": 1, "val": 1, "valid": 1, "validation": 1, "test": 2}
_NAMED = re.compile(r"([a-z]+(?: [a-z]+)*)_\d+\.\w+")
_CHUNK = 64


@dataclass(frozen=True, eq=False)
class Manifest:
    """A row an item: a file in `paths`, or else a text, or a pair, in the columns `texts`.

    `splits` are positions in `SPLITS`, or None if the data names no split. For label sets, the codes of
    `labels` are `[N, L]` of 0 and 1.
    """

    paths: Sequence[ImageFile]
    ids: Sequence[str]
    labels: Names
    attributes: Names
    splits: Ints | None
    notes: list[str] = field(default_factory=list)
    texts: Sequence[Sequence[str]] = ()


def list_folder(folder: Path) -> Manifest:
    """`CLASS/image` or `CLASS_0.jpg`, perhaps under `SPLIT/`. Any other image has no label."""
    found = list_images(folder)
    paths = [path for path in found if not _is_our_plot(path)]
    plots = len(found) - len(paths)
    if not paths:
        raise InputError(
            f"{folder} holds no images: name a folder with a folder of images for each class, or say with "
            "--dataset which benchmark it holds"
        )
    parts = [path.relative_to(folder).parts for path in paths]
    tops = {part[0] for part in parts if len(part) > 1}
    splits, notes = None, []
    # "train" is also a vehicle, so alone it is a split only if class folders lie within it.
    nested = any(len(part) > 2 and key(part[0]) in SPLIT_NAMES for part in parts)
    if nested or sum(key(top) in SPLIT_NAMES for top in tops) > 1:
        if strays := [Path(*part) for part in parts if key(part[0]) not in SPLIT_NAMES]:
            parts = [part for part in parts if key(part[0]) in SPLIT_NAMES]
            # BAR comes with its README's picture. Where names give the classes, that is plainly no item.
            by_name = _classes_in_names([part[1:] for part in parts])
            if item := next((path for path in strays if not by_name or _NAMED.fullmatch(path.name)), None):
                raise InputError(f"{folder / item} lies in no split: move it under train/, dev/ or test/")
            paths = [folder.joinpath(*part) for part in parts]
            notes.append(f"Left out {listing(_text(stray.as_posix()) for stray in strays)}, in no split.")
        splits = np.array([SPLIT_NAMES[key(part[0])] for part in parts])
        parts = [part[1:] for part in parts]
    named = _classes_in_names(parts)
    folders, codes = np.unique(
        named or [_text(part[0]) if len(part) > 1 else "" for part in parts], return_inverse=True
    )
    labels, merged = unify(folders.tolist(), codes)
    notes += [f"Read the folder {quoted(spelling)} as the class {quoted(name)}." for spelling, name in merged]
    if named:
        notes.append(f"Took each image's class from its name, as {quoted(named[0])} from {parts[0][0]}.")
    if plots:
        notes.append(f"Left out {plots:,} plots of earlier runs.")
    ids = [_text(path.relative_to(folder).as_posix()) for path in paths]
    return Manifest(paths, ids, labels, unknown(len(paths)), splits, notes)


def list_unlabelled(given: Sequence[Path]) -> Manifest:
    """Image files, and the images in folders, without labels."""
    found: dict[Path, str] = {}
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist: name a photo, or a folder of them")
        photos = [file for file in list_images(path) if not _is_our_plot(file)] if path.is_dir() else [path]
        if not photos:
            raise InputError(f"{path} holds no images: name a photo, or a folder of them")
        found |= {photo: _text(photo.as_posix()) for photo in photos}
    return Manifest(list(found), list(found.values()), unknown(len(found)), unknown(len(found)), None)


def list_image(file: Path) -> Manifest:
    """One image, without a label."""
    return Manifest([file], [_text(file.name)], unknown(1), unknown(1), None)


def unknown(rows: int) -> Names:
    return Names((), np.full(rows, NONE, dtype=np.int32))


def _classes_in_names(parts: Sequence[tuple[str, ...]]) -> list[str] | None:
    """BAR's layout has no class folders, and names such as `climbing_0.jpg` and `pole vaulting_0.jpg`."""
    found = [_NAMED.fullmatch(part[0]) if len(part) == 1 else None for part in parts]
    names = [match[1] for match in found if match]
    return names if len(names) == len(parts) and len(set(names)) > 1 else None


def _is_our_plot(path: Path) -> bool:
    """A run folder among the class folders would otherwise become a class."""
    if is_contact_sheet(path):
        return True
    if path.parent.name == "plots":
        return (path.parents[1] / "settings.json").is_file()
    return path.name == "compare.png" and path.with_suffix(".json").is_file()


def _text(name: str) -> str:
    """A file name that can be written as UTF-8, whatever bytes it has."""
    return os.fsencode(name).decode(errors="backslashreplace")


ReadRows = Callable[[Manifest, list[int]], tuple[images.Images, dict[int, str]]]
"""Gives the inputs of those of the rows that can be read, and for each other row the reason."""


def read_manifest(
    manifest: Manifest,
    read: ReadRows,
    *,
    dev_share: float | None,
    seed: int,
    first_of: Sequence[str] = (),
    labelled: bool = True,
    known: Collection[str] = (),
) -> Data:
    """Read every split, or only the first of `first_of` that exists.

    Where the manifest names no split, `dev_share` None makes every item a test item. A marker that is not
    a `known` name means "unknown", and if items must be `labelled`, those with such a label are left out.
    """
    notes = list(manifest.notes)
    labels, markers, unlabelled = _without_markers(manifest.labels, known)
    attributes, unknown_values, ungrouped = _without_markers(manifest.attributes, known)
    manifest, left_out = replace(manifest, labels=labels, attributes=attributes), unlabelled & labelled
    if left_out.all():
        raise InputError(f"every label is {listing(markers)}, which marks a missing one: give labelled items")
    if left_out.any():
        notes.append(marker_note(markers, int(left_out.sum())))
    if unknown_values:
        notes.append(f"Took the attribute {listing(unknown_values)} of {ungrouped.sum():,} items as unknown.")
    dealt = {name: rows[~left_out[rows]] for name, rows in _split_rows(manifest, dev_share, seed).items()}
    found = {name: rows for name, rows in dealt.items() if len(rows)}
    wanted = [name for name in first_of if name in found][:1] if first_of else list(found)
    if not wanted:
        raise InputError(f"the data has no {first_of[0]} split: it has {' and '.join(found)}")
    if manifest.splits is None and "dev" in found:
        notes.append(f"The data names no split, so {dev_share:.0%} of each class is held out as dev.")
    splits = {}
    for name in wanted:
        inputs, skipped = read(manifest, found[name].tolist())
        notes += [f"Skipped {reason}." for reason in skipped.values()]
        if not (rows := [row for row in found[name].tolist() if row not in skipped]):
            raise InputError(f"no image of the {name} split can be read: check their paths. {notes[-1]}")
        splits[name] = Split(
            inputs,
            manifest.labels.codes[rows].astype(np.int64),
            manifest.attributes.codes[rows].astype(np.int64),
            [manifest.ids[row] for row in rows],
            [manifest.paths[row] for row in rows] if manifest.paths else (),
        )
    return Data(
        labels.values, attributes.values, splits, notes=tuple(notes), markers=(*markers, *unknown_values)
    )


def _without_markers(names: Names, known: Collection[str]) -> tuple[Names, list[str], Bools]:
    """The other names, the markers, and which items had one."""
    markers = [name for name in markers_among(names.values, ()) if name not in known]
    kept = np.array([name not in markers for name in names.values], dtype=bool)
    values = tuple(name for name in names.values if name not in markers)
    if names.codes.ndim > 1:
        return Names(values, names.codes[:, kept]), markers, np.asarray(names.codes[:, ~kept].any(axis=1))
    codes = np.append(np.where(kept, kept.cumsum() - 1, NONE), NONE)[names.codes]
    return Names(values, codes), markers, (codes == NONE) & (names.codes != NONE)


def _split_rows(manifest: Manifest, dev_share: float | None, seed: int) -> dict[str, Ints]:
    codes = manifest.splits
    if codes is None:
        codes = np.full(len(manifest.ids), SPLITS.index("test" if dev_share is None else "train"))
    rows: dict[str, Ints] = {name: np.flatnonzero(codes == code) for code, name in enumerate(SPLITS)}
    if dev_share and not len(rows["dev"]):
        train = rows["train"]
        kept, held = hold_out(manifest.labels.codes[train], dev_share, np.random.default_rng([seed, 0]))
        rows |= {"train": train[kept], "dev": train[held]}
    return rows


def decode(
    manifest: Manifest, rows: list[int], *, size: int, skip_bad: bool, workers: int | None
) -> tuple[images.Images, dict[int, str]]:
    """Every file is read now, so that a bad one stops the run at its start and not hours in."""
    resident = len(rows) * 3 * size * size <= images.RESIDENT_BYTES
    pixels = torch.empty((len(rows) if resident else 0, 3, size, size), dtype=torch.uint8)
    good: list[int] = []
    skipped: dict[int, str] = {}
    chunks = (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
    for batch in load_batches(manifest.paths, chunks, size=size, workers=workers, skip_bad=skip_bad):
        if resident:
            pixels[len(good) : len(good) + len(batch.rows)] = batch.images
        good += batch.rows
        skipped |= batch.skipped
    if resident:
        return images.TensorImages(pixels[: len(good)]), skipped
    return images.FileImages([manifest.paths[row] for row in good], size), skipped
