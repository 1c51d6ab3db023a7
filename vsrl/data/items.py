"""The items of one split, by name, whatever file they came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from rba.errors import InputError

Frame: TypeAlias = Mapping[str, str]
"""A noun for each role. The empty noun leaves a role unfilled."""


@dataclass(frozen=True, slots=True)
class Item:
    """An image and its annotation. In imSitu, `labels` is the verb alone."""

    id: str
    file: str
    labels: tuple[str, ...] = ()
    group: str | None = None
    frames: tuple[Frame, ...] = ()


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
