"""The released imSitu files: an `.npz` for each verb's images, and an index that names the potentials."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files.npz import read_npz
from rba.files.shards import shards
from rba.inputs.reader import read_table
from vsrl.data.items import Frame, Item, Split

_COLUMNS = ("potential", "verb", "role", "noun", "verb_id", "role_index", "place")
_NO_NOUN = "null"
_UNSEEN = "(unseen)"
_FRAME_WIDTH = 7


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
