"""Where a task's files are, and how they become splits and an output space."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from rba.core.errors import InputError
from rba.core.names import file_name, listing, lookup, quoted
from rba.core.word_lists import GENDER_WORDS
from rba.nn.images import ImageFile
from vsrl.data import coco, imsitu, tables
from vsrl.data.groups import GroupTable, Words, read_groups
from vsrl.data.items import Split
from vsrl.data.spaces import FrameSpace, LabelSpace, Space

TASKS = ("coco", "imsitu", "table")
NEARLY_ALWAYS_ON = "person"


@dataclass(frozen=True)
class Sources:
    """A model remembers these, so that scoring defaults to the data of training."""

    task: str
    splits: Mapping[str, Path] = field(default_factory=dict)
    images: tuple[Path, ...] = ()
    features: tuple[Path, ...] = ()
    captions: tuple[Path, ...] = ()
    groups: Path | None = None
    words: Mapping[str, Sequence[str]] = field(default_factory=lambda: GENDER_WORDS["paper"])

    def paths(self) -> list[Path]:
        return [
            *self.splits.values(),
            *self.images,
            *self.features,
            *self.captions,
            *filter(None, [self.groups]),
        ]

    def to_dict(self, spell: Callable[[Path], str] = file_name) -> dict[str, Any]:
        """By default no path leads out of the working folder, as it would name the user."""
        return {
            "task": self.task,
            "splits": {name: spell(path) for name, path in self.splits.items()},
            **{name: list(map(spell, getattr(self, name))) for name in ("images", "features", "captions")},
            "groups": spell(self.groups) if self.groups else None,
            "words": {group: list(words) for group, words in self.words.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], find: Callable[[str], Path] = Path) -> Sources:
        def _path(text: str) -> Path:
            if b"\0" in os.fsencode(text):
                raise ValueError(f"{text!r} is no path")
            return find(text)

        if stored["task"] not in TASKS:
            raise ValueError(f"unknown task {stored['task']!r}")
        return cls(
            task=stored["task"],
            splits={name: _path(path) for name, path in stored["splits"].items()},
            images=tuple(map(_path, stored["images"])),
            features=tuple(map(_path, stored["features"])),
            captions=tuple(map(_path, stored["captions"])),
            groups=_path(stored["groups"]) if stored["groups"] else None,
            words={group: list(words) for group, words in stored["words"].items()},
        )


def read_training(
    sources: Sources,
    *,
    glosses: Path | None = None,
    categories: Sequence[str] = (),
    exclude: Sequence[str] | None = None,
) -> tuple[Split, Space]:
    """The training split, and the outputs that it defines. `exclude` defaults to COCO's "person"."""
    path = sources.splits["train"]
    space: Space
    if sources.task == "imsitu":
        split = imsitu.read_frames(path)
        space = frame_space(imsitu.slots_of(split), glosses, sources.words, beside=path)
        split = _with_frame_groups(split, space, sources)
    else:
        split = coco.read_instances(path) if sources.task == "coco" else tables.read_items(path)
        if not split.annotated:
            raise InputError(f"{path} has no labels: train on a file that has them")
        if exclude is None:
            exclude = [NEARLY_ALWAYS_ON] * (sources.task == "coco" and not categories)
            exclude = [name for name in exclude if name in split.labels]
        dropped = coco.find_labels(exclude, split.labels, split.source)
        wanted = coco.find_labels(categories, split.labels, split.source) or split.labels
        split = coco.keep_labels(split, [name for name in wanted if name not in dropped])
        if not split.labels:
            raise InputError(f"{path}: no label is left to train on: check its labels and --exclude")
        split = _with_groups(split, sources, split.groups)
    present = sorted({item.group for item in split.items if item.group is not None})
    if len(present) < 2:
        hint = "--space, --words" if sources.task == "imsitu" else "--captions, a group column"
        raise InputError(
            f"{path}: the images' groups are {listing(present)}, and a ratio needs two: "
            f"check {hint} or --groups"
        )
    if sources.task != "imsitu":
        space = LabelSpace(split.labels, present)
    return _counted(split), space


def read_split(path: Path, sources: Sources, space: Space) -> Split:
    """Another split, in the names of `space`."""
    if isinstance(space, FrameSpace):
        split = _with_frame_groups(imsitu.read_frames(path), space, sources)
    elif sources.task == "coco":
        split = coco.keep_labels(coco.read_instances(path), space.labels)
    else:
        split = tables.read_items(path, space.labels, space.groups)
        if unknown := split.labels[len(space.labels) :]:
            note = f"{path}: ignored the labels that the model lacks: {listing(unknown)}"
            split = coco.keep_labels(split, space.labels).noting(note)
    if not split.annotated:
        return split
    if isinstance(space, LabelSpace):
        split = _with_groups(split, sources, space.groups)
    space.targets(split)  # Refuses an unknown group or role now, and not after the images are encoded.
    return _counted(split)


def frame_space(
    slots: Mapping[str, Mapping[str, Sequence[str]]],
    glosses: Path | None,
    words: Mapping[str, Sequence[str]],
    *,
    beside: Path,
) -> FrameSpace:
    """These slots with their nouns' groups. The glosses default to the imsitu_space.json beside a file."""
    glosses = imsitu.gloss_file(glosses, beside)
    nouns = [noun for roles in slots.values() for slot in roles.values() for noun in slot]
    listed = [word for group in words.values() for word in group]
    groups = imsitu.noun_groups(nouns + listed, imsitu.read_glosses(glosses) if glosses else {}, Words(words))
    if not any(noun in groups for noun in nouns):
        raise InputError(
            f"{beside}: no noun matches the words {listing(listed)}: name {imsitu.SPACE_FILE} with --space, "
            "or list the nouns' ids in --words"
        )
    return FrameSpace(slots, list(words), groups)


def image_paths(split: Split, sources: Sources) -> list[ImageFile]:
    """Each image in the folder that has it. A table's paths start at the table by default."""
    folders = sources.images or (Path(split.source).parent,)
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: name the images' folder with --images")
    paths: list[ImageFile] = []
    for item in split.items:
        if item.image:
            paths.append(item.image)
            continue
        # As written, with Windows' separators, and with accents as macOS stores them.
        names = dict.fromkeys([item.file, item.file.replace("\\", "/"), normalize("NFD", item.file)])
        places = [folder / name for name in names for folder in folders]
        first, *others = [place for place in places if os.path.isfile(place)] or places[:1]  # noqa: PTH113
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                raise InputError(
                    f"{split.source}, image {quoted(item.id)}: could be {first} or {other}, which differ: "
                    "rename one, or list the images with their folders"
                )
        paths.append(first)
    return paths


def _with_frame_groups(split: Split, space: FrameSpace, sources: Sources) -> Split:
    if sources.groups is None:
        return imsitu.with_agent_groups(split, space.noun_groups)
    found = read_groups(sources.groups, space.groups)
    if unknown := found.groups[len(space.groups) :]:
        raise InputError(
            f"{sources.groups}: no agent has the group {quoted(unknown[0])}, so it could never be predicted: "
            f"use {listing(space.groups)}, or list its nouns in --words"
        )
    return _from_table(split, found)


def _with_groups(split: Split, sources: Sources, known: Sequence[str]) -> Split:
    if sources.groups is not None:
        split = _from_table(split, read_groups(sources.groups, known))
    elif sources.captions:
        spelt = zip(sources.words, lookup(sources.words, known).tolist(), strict=True)
        words = Words({known[at] if at >= 0 else name: sources.words[name] for name, at in spelt})
        by_id = coco.caption_groups(sources.captions, words)
        split = _from_table(split, GroupTable(words.groups, by_id, (), ", ".join(map(str, sources.captions))))
    elif sources.task == "coco":
        raise InputError(
            f"{split.source} gives no groups: pass --captions, or --groups with a table id,group"
        )
    if sources.task != "coco":
        return split
    kept = [row for row, item in enumerate(split.items) if item.group is not None]
    if not kept:
        raise InputError(f"no image of {split.source} has a group: check --captions, --words or --groups")
    if len(kept) == len(split):
        return split
    lost = f"{len(split) - len(kept):,} of {len(split):,} images"
    return split.take(kept).noting(f"{split.source}: left out {lost}, which have no group or several")


def _from_table(split: Split, found: GroupTable) -> Split:
    taken: dict[str, str] = {}
    names = [item.listed_as(found.by_id, taken, found.source) for item in split.items]
    items = [
        replace(item, group=(name and found.by_id[name]) or item.group)
        for item, name in zip(split.items, names, strict=True)
    ]
    if unlisted := names.count(None):
        split = split.noting(
            f"{found.source} lacks {unlisted:,} of the {len(split):,} images of {split.source}"
        )
    return replace(split, items=items).noting(*found.notes)


def _counted(split: Split) -> Split:
    for what, count in (
        ("no label", sum(not item.labels for item in split.items)),
        ("no group", sum(item.group is None for item in split.items)),
    ):
        if count:
            split = split.noting(
                f"{split.source}: {count:,} of {len(split):,} images have {what}, and are kept"
            )
    return split
