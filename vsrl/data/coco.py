"""COCO's instances and captions files."""

from __future__ import annotations

import difflib
import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO

from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files.jsonfile import read_json
from rba.inputs.table import SEPARATOR, column_key
from vsrl.data.groups import Words, only
from vsrl.data.items import Item, Split, expect, field, name_field, records


def read_instances(path: Path) -> Split:
    """Each image with the names of its objects. A file without "annotations" only lists images."""
    document, source = read_json(path), str(path)
    annotated = "annotations" in expect(document, dict, source)
    coco = _index(
        images=[
            {"id": name_field(image, "id", where), "file_name": name_field(image, "file_name", where)}
            for image, where in records(document, "images", source)
        ],
        categories=_categories(document, source),
        annotations=[
            {"id": where} | {name: name_field(entry, name, where) for name in ("image_id", "category_id")}
            for entry, where in (records(document, "annotations", source) if annotated else [])
        ],
    )
    for where, entry in coco.anns.items():
        for name, known in (("image_id", coco.imgs), ("category_id", coco.cats)):
            if entry[name] not in known:
                raise InputError(
                    f"{where}: the file defines no {name} {quoted(entry[name])}: add it, or remove the entry"
                )
    # Only the indexes are used: the getters read an empty filter as "everything".
    items = []
    for image in coco.dataset["images"]:
        labels = {coco.cats[entry["category_id"]]["name"] for entry in coco.imgToAnns.get(image["id"], [])}
        items.append(Item(image["id"], image["file_name"], tuple(sorted(labels))))
    names = tuple(category["name"] for category in coco.cats.values())
    return Split(source, items, names, annotated=annotated).checked()


def caption_groups(paths: Sequence[Path], words: Words) -> dict[str, str | None]:
    """The group of each captioned image: the one that its captions name, if they name no other."""
    entries = []
    for path in paths:
        for entry, where in records(read_json(path), "annotations", str(path)):
            caption = expect(field(entry, "caption", where), str, f'{where}, "caption"')
            entries.append({"id": where, "image_id": name_field(entry, "image_id", where), "text": caption})
    by_image = _index(annotations=entries).imgToAnns
    return {image: only(words.in_captions(e["text"] for e in found)) for image, found in by_image.items()}


def find_labels(names: Sequence[str], known: Sequence[str], source: str) -> list[str]:
    """The known spelling of each name. Case does not matter, and an underscore is a space."""
    spellings = {column_key(name): name for name in known}
    for name in names:
        if column_key(name) not in spellings:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "check its spelling"
            raise InputError(f"{source} has no category {quoted(name)}: {hint}")
    return [spellings[column_key(name)] for name in names]


def keep_labels(split: Split, labels: Sequence[str]) -> Split:
    """Only these labels, spelt as given. Each must be among the split's."""
    kept = dict(zip(find_labels(labels, split.labels, split.source), labels, strict=True))
    items = [
        replace(item, labels=tuple(kept[name] for name in item.labels if name in kept))
        for item in split.items
    ]
    return replace(split, items=items, labels=tuple(kept.values()))


def _categories(document: object, source: str) -> list[dict[str, str]]:
    categories, ids, names = [], set(), set()
    for entry, where in records(document, "categories", source):
        number, name = name_field(entry, "id", where), name_field(entry, "name", where)
        if number in ids or column_key(name) in names:
            raise InputError(f"{where}: the id or name of {quoted(name)} is used twice: keep one")
        if SEPARATOR in name:
            raise InputError(f"{where}: {quoted(name)} contains {SEPARATOR!r}, which joins labels: rename it")
        ids.add(number)
        names.add(column_key(name))
        categories.append({"id": number, "name": name})
    return categories


def _index(**dataset: list[dict[str, Any]]) -> Any:
    """pycocotools' indexes over checked records. Its own loader trusts the file, and tells 1 from "1"."""
    coco = COCO()
    coco.dataset = dataset
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
