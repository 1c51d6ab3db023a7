"""The items of one split, whatever file they came from, and checked access to the fields of such files."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, TypeAlias, TypeVar

from rba.core.errors import InputError
from rba.core.names import spell
from rba.nn.images import ImageFile

Frame: TypeAlias = Mapping[str, str]
"""A noun for each role. The empty noun leaves a role unfilled."""
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Item:
    """An image and its annotation. In imSitu, `labels` is the verb. `image` is one that a table holds."""

    id: str
    file: str
    labels: tuple[str, ...] = ()
    group: str | None = None
    frames: tuple[Frame, ...] = ()
    image: ImageFile | None = None

    def listed_as(self, names: Container[str], taken: dict[str, str], source: str) -> str | None:
        """What `source` calls this image: its id, or else its path or its file name.

        `taken` holds the path that each file name has stood for, as two folders often repeat a name.
        """
        path = self.file.replace("\\", "/")
        name = next((n for n in (self.id, self.file, path, PurePosixPath(path).name) if n in names), None)
        if name == PurePosixPath(path).name and taken.setdefault(name, path) != path:
            raise InputError(
                f"{source}: {name!r} could be {taken[name]!r} or {path!r}: list images by id or whole path"
            )
        return name


@dataclass(frozen=True)
class Split:
    """`labels` and `groups` are all that the files define. `notes` say what was left out or mended."""

    source: str
    items: Sequence[Item]
    labels: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    annotated: bool = True
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Sequence[int]) -> Split:
        return replace(self, items=[self.items[row] for row in rows])

    def noting(self, *notes: str) -> Split:
        return replace(self, notes=(*self.notes, *notes))

    def checked(self) -> Split:
        """Refuse a split that is empty or names an image twice."""
        if not self.items:
            raise InputError(f"{self.source} has no images: name a file that lists some")
        seen: set[str] = set()
        for item in self.items:
            if item.id in seen:
                raise InputError(f"{self.source}: the image {item.id!r} is listed twice: keep one entry")
            seen.add(item.id)
        return self


_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def expect(value: object, kind: type[T], where: str) -> T:
    if not isinstance(value, kind):
        raise InputError(f"{where}: is not {_KINDS[kind]}: correct it, or check the file and --task")
    return value


def field(record: object, name: str, where: str) -> Any:
    fields = expect(record, dict, where)
    if name not in fields:
        raise InputError(f'{where}: has no "{name}": add it, or check the file and --task')
    return fields[name]


def name_field(record: object, name: str, where: str) -> str:
    """Text or a number as a name, so that the ids 1, "1" and 1.0 are the same."""
    value = field(record, name, where)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not spell(value):
        raise InputError(f'{where}: "{name}" is empty or no name: give text or a number')
    return spell(value)


def records(document: object, name: str, source: str) -> list[tuple[Any, str]]:
    """The entries of a list, each with its place for messages."""
    entries = expect(field(document, name, source), list, f'{source}, "{name}"')
    return [(entry, f"{source}, {name}[{index}]") for index, entry in enumerate(entries)]
