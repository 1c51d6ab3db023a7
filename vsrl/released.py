"""Import the potentials that the paper's authors released at github.com/uclanlp/reducingbias.

COCO's are pickles with 322 values for each image: man and woman, the man's 80 (on, off) pairs, and then the
woman's. imSitu's are an `.npz` for each verb's images, and an index that names the potentials.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rba.core import limits
from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files.npz import read_npz
from rba.files.shards import shards
from rba.inputs.reader import read_table
from rba.nn.device import open_device
from vsrl.crf.frames import FrameCRF
from vsrl.crf.multilabel import MultiLabelCRF
from vsrl.data.coco import find_labels, keep_labels
from vsrl.data.groups import read_words
from vsrl.data.imsitu import read_frames, with_agent_groups
from vsrl.data.items import Frame, Item, Split, expect, field
from vsrl.data.pickles import numbers, read_pickle
from vsrl.data.sources import NEARLY_ALWAYS_ON, frame_space
from vsrl.data.spaces import LabelSpace, annotations_in
from vsrl.scoring.corpus import plan_shards, write_corpus
from vsrl.scoring.encoding import Progress
from vsrl.scoring.scores import Scored, batch_rows, from_potentials

GROUPS = ("man", "woman")
# The order of the files' columns, which is not COCO's.
OBJECTS = tuple(
    """toilet teddy_bear sports_ball bicycle kite skis tennis_racket donut snowboard sandwich motorcycle oven
    keyboard scissors chair couch mouse clock boat apple sheep horse giraffe person tv stop_sign toaster bowl
    microwave bench fire_hydrant book elephant orange tie banana knife pizza fork hair_drier frisbee umbrella
    bottle bus zebra bear vase toothbrush spoon train airplane potted_plant handbag cell_phone traffic_light
    bird broccoli refrigerator laptop remote surfboard cow dining_table hot_dog car cup skateboard dog bed cat
    baseball_glove carrot truck parking_meter suitcase cake wine_glass baseball_bat backpack sink""".split()  # noqa: SIM905
)
COCO_COLUMNS = len(GROUPS) * (1 + 2 * len(OBJECTS))
_COLUMNS = ("potential", "verb", "role", "noun", "verb_id", "role_index", "place")
_NO_NOUN = "null"
_UNSEEN = "(unseen)"
_FRAME_WIDTH = 7


class _Release(NamedTuple):
    crf: FrameCRF | MultiLabelCRF
    train: Split
    split: Split
    read: Callable[[range], Iterable[Floats]]


def import_potentials(
    *, task: str, split: str, out: Path, progress: Progress, **given: Any
) -> dict[str, Any]:
    """Write a release as a split of a corpus. `given` has every other option of `vsrl import`."""
    release = _coco(given) if task == "coco" else _imsitu(given)
    device = open_device(given["device"])
    crf = release.crf.to(device.target)

    def batches(rows: range) -> Iterable[torch.Tensor]:
        done = rows.start
        for block in release.read(rows):
            progress("Importing", done, len(release.split))
            done += len(block)
            yield device.move(torch.from_numpy(block))

    def shard(rows: range) -> Scored:
        kinds = {name: given[name] for name in ("log_marginals", "verb_by")}
        return from_potentials(crf, release.split.take(rows), batches(rows), device, **kinds)

    plan = plan_shards(len(release.split), crf.space, device.world_size)
    reference = annotations_in(release.train, crf.space)
    inputs = [path for path in given.values() if isinstance(path, Path)]
    count = write_corpus(
        out, split, reference, plan, shard, device, overwrite=given["overwrite"], inputs=inputs
    )
    return {"split": split, "items": count, "notes": release.split.notes}


def _coco(given: dict[str, Any]) -> _Release:
    exclude = [NEARLY_ALWAYS_ON] if given["exclude"] is None else given["exclude"]
    dropped = find_labels(exclude, OBJECTS, "the release")
    space = LabelSpace([name for name in OBJECTS if name not in dropped], GROUPS)
    potentials = read_coco_potentials(given["potentials"], space.labels)
    if given["annotations"]:
        split = keep_labels(read_coco_annotations(given["annotations"]), space.labels)
    else:
        items = [Item(str(row), "") for row in range(len(potentials))]
        split = Split(str(given["potentials"]), items, annotated=False)
    if len(split) != len(potentials):
        raise InputError(
            f"{given['potentials']} has {len(potentials):,} images and {split.source} has {len(split):,}: "
            "give the files of one split"
        )
    train = keep_labels(read_coco_annotations(given["train"]), space.labels)
    return _Release(MultiLabelCRF(space), train, split, lambda rows: [potentials[rows.start : rows.stop]])


def _imsitu(given: dict[str, Any]) -> _Release:
    if not given["index"]:
        raise InputError("the imSitu potentials have no names without their index: pass --index FILE")
    if not given["potentials"].is_dir():
        raise InputError(
            f"{given['potentials']} is not a folder: unpack the .npz files, and name their folder"
        )
    index = read_index(given["index"])
    space = frame_space(index.slots, given["space"], read_words(given["words"]), beside=given["train"])
    potentials, crf = Potentials(given["potentials"], index), FrameCRF(space)
    train, split = (
        with_agent_groups(s, space.noun_groups) for s in (read_frames(given["train"]), potentials.split)
    )
    if not split.items[0].frames:
        split = split.noting("the files have no array 'label', so each file's name is taken as its true verb")
    return _Release(crf, train, split, lambda rows: potentials.read(rows, batch_rows(crf)))


def read_coco_annotations(path: Path) -> Split:
    """A list of dicts whose `annotation` marks the image's group, and its objects within that group."""
    groups, pairs = _unpack(_rows(path, "annotation"))
    if (unclear := (groups == 1).sum(axis=1) != 1).any():
        raise InputError(f"{path}, image {unclear.argmax()}: marks both groups or neither: check the file")
    items = []
    for row, group in enumerate((groups == 1).argmax(axis=1)):
        labels = tuple(OBJECTS[label] for label in np.flatnonzero(pairs[row, group, :, 0] == 1))
        items.append(Item(str(row), "", labels, GROUPS[group]))
    return Split(str(path), items, OBJECTS, GROUPS)


def read_coco_potentials(path: Path, labels: Sequence[str]) -> Floats:
    """A list of dicts whose `output` is a batch, as the potentials of a `MultiLabelCRF` over `labels`.

    An object that is left out takes its better value, so every other decision stays as it was.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        groups, pairs = _unpack(_rows(path, "output").astype(np.float64))
        kept = [OBJECTS.index(name) for name in labels]
        rest = pairs.max(axis=3)
        rest[:, :, kept] = pairs[:, :, kept, 1]
        on = pairs[:, :, kept, 0] - pairs[:, :, kept, 1]
        potentials = np.hstack([groups + rest.sum(axis=2), on.reshape(len(on), -1)]).astype(np.float32)
    if not (finite := np.isfinite(potentials).all(axis=1)).all():
        raise InputError(f"{path}, image {finite.argmin()}: a potential is NaN or infinite: check the file")
    return potentials


def _rows(path: Path, name: str) -> Array:
    blocks, size, packed = [], 0, path.stat().st_size
    for index, entry in enumerate(expect(read_pickle(path), list, str(path))):
        where = f"{path}, entry {index}"
        blocks.append(numbers(field(entry, name, where), COCO_COLUMNS, f'{where}, "{name}"'))
        # A pickle can repeat one array at two bytes a time.
        size += blocks[-1].size * 8
        limits.check_unpacked(size, str(path), packed=packed)
    if not size:
        raise InputError(f"{path}: has no images: check the file")
    return np.concatenate(blocks)


def _unpack(rows: Array) -> tuple[Array, Array]:
    return rows[:, : len(GROUPS)], rows[:, len(GROUPS) :].reshape(len(rows), len(GROUPS), len(OBJECTS), 2)


@dataclass(frozen=True, eq=False)
class Index:
    """The slots in the files' order, and for each of their nouns in turn its column of `arg`."""

    slots: dict[str, dict[str, list[str]]]
    columns: Ints


def read_index(path: Path) -> Index:
    """Tab-separated: potential id, verb, role, noun, verb id, role index, index within the role."""
    table = read_table(path, header=_COLUMNS)
    potential, verb_id, role_index, place = (table.counts(_COLUMNS[i]) for i in (0, 4, 5, 6))
    verbs, roles, nouns = (table.text(name).to_pylist() for name in _COLUMNS[1:4])
    if not np.array_equal(np.sort(potential), np.arange(len(table))):
        raise InputError(
            f"{path}: the potential ids are not 0 to {len(table) - 1:,}, once each: check the file"
        )
    order = np.lexsort((place, role_index, verb_id))
    slots: dict[str, dict[str, list[str]]] = {}
    for row in order.tolist():
        of_verb = slots.setdefault((verbs[row] or "").strip(), {})
        slot = of_verb.setdefault((roles[row] or "").strip().lower(), [])
        if (verb_id[row], role_index[row], place[row]) != (len(slots) - 1, len(of_verb) - 1, len(slot)):
            raise InputError(f"{table.where(row)}: its numbers skip or repeat a place: check the file")
        noun = (nouns[row] or "").strip()
        slot.append("" if noun == _NO_NOUN else noun)
    return Index(slots, potential[order].astype(np.int64))


class Potentials:
    """A folder of `.npz` files with `verb[n, V]` and `arg[n, P]`. Only one file is in memory at a time.

    `split` lists their rows as `FILE/ROW`. The true frames come from `label[n, 21]`, which is three times a
    verb id and six places in the roles. Without it, the file's name is its images' verb, or that verb's id.
    """

    def __init__(self, folder: Path, index: Index) -> None:
        self.index, self.verbs = index, list(index.slots)
        self.files: list[tuple[Path, range]] = []
        items: list[Item] = []
        for path in shards(folder):
            found = self._items(path)
            self.files.append((path, range(len(items), len(items) + len(found))))
            items += found
        if len({bool(item.frames) for item in items}) > 1:
            raise InputError(f"{folder}: only some files have the array 'label': use the files as released")
        self.split = Split(str(folder), items, tuple(self.verbs)).checked()

    def read(self, rows: range, batch: int) -> Iterator[Floats]:
        """The potentials of a `FrameCRF` over `index.slots`, at most `batch` rows at a time."""
        for path, own in self.files:
            first, end = max(rows.start, own.start) - own.start, min(rows.stop, own.stop) - own.start
            if first < end:
                arrays = read_npz(path, only=("verb", "arg"))
                triples = _matrix(arrays, "arg", len(self.index.columns), path, len(own))
                for start in range(first, end, batch):
                    part = slice(start, min(start + batch, end))
                    blocks = [arrays["verb"][part], triples[part].take(self.index.columns, axis=1)]
                    yield np.hstack(blocks).astype(np.float32, copy=False)

    def _items(self, path: Path) -> list[Item]:
        arrays = read_npz(path, only=("verb", "label"))
        count = len(_matrix(arrays, "verb", len(self.verbs), path))
        ids = [f"{path.stem}/{row}" for row in range(count)]
        if "label" not in arrays:
            numbered = dict(zip(map(str, range(len(self.verbs))), self.verbs, strict=True))
            verb = path.stem if path.stem in self.index.slots else numbered.get(path.stem)
            if verb is None:
                raise InputError(f"{path}: {quoted(path.stem)} is no verb or verb id of the index: rename it")
            return [Item(name, "", (verb,)) for name in ids]
        labels = _matrix(arrays, "label", 3 * _FRAME_WIDTH, path, count).reshape(count, 3, _FRAME_WIDTH)
        verbs = labels[:, 0, 0]
        if not (np.isin(verbs, np.arange(len(self.verbs))).all() and (verbs == labels[:, :, 0].T).all()):
            raise InputError(f"{path}: 'label' is not three times a verb id and six nouns: check the index")
        items = []
        for name, frames in zip(ids, labels.tolist(), strict=True):
            verb = self.verbs[int(frames[0][0])]
            items.append(Item(name, "", (verb,), frames=tuple(self._frame(verb, f[1:]) for f in frames)))
        return items

    def _frame(self, verb: str, places: list[float]) -> Frame:
        pairs = zip(self.index.slots[verb].items(), places, strict=False)
        return {
            role: slot[int(place)] if 0 <= place < len(slot) else _UNSEEN for (role, slot), place in pairs
        }


def _matrix(arrays: dict[str, Array], name: str, width: int, path: Path, rows: int | None = None) -> Array:
    array = arrays.get(name, np.empty(0))
    if array.shape[1:] != (width,) or array.dtype.kind not in "iuf" or rows not in (None, len(array)):
        found = f"is {array.dtype} of shape {array.shape}" if name in arrays else "is missing"
        raise InputError(
            f"{path}: {name!r} {found}, where [images, {width}] belongs: check the file and --index"
        )
    return array
