"""What a report says, apart from how it is shown: a headline, tables, figures and cautions.

Each kind of summary is turned into one `Document`. `terminal.py` and `page.py` render any document, and know
nothing of audits or calibrations. All text here is plain: the renderers escape it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tone: TypeAlias = Literal["within", "inconclusive", "outside", "quiet"]

NOTHING = "-"
TONES: Mapping[bool | None, Tone | None] = {True: "within", False: "outside", None: None}
"""By whether a requirement is met."""

_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Line(NamedTuple):
    """One or more whole sentences. A finding's `topic` is a word that stands before them."""

    text: str
    tone: Tone | None = None
    topic: str = ""


class Cell(NamedTuple):
    """A figure or a name in a table. The `note`, such as an interval, stands beside it or below."""

    text: str
    tone: Tone | None = None
    note: str = ""


@dataclass(frozen=True)
class ReportTable:
    """Cells by their column's header. A column that is None, or has no figure at all, is left out.

    Attributes:
        id: The table's anchor on the page.
        names: How many of the first columns hold names. The others hold figures.
        optional: The columns that a narrow terminal may give up, the last first.
        noun: What the rows are, in the plural, for a table whose last rows may be cut.
        footnote: What the table must not be read without. The `caption` may be folded away.
        vital: The places of the rows that are the last to be cut.
        parts: For each row, the part of the table that it belongs to. A space stands between parts.
    """

    id: str
    columns: Mapping[str, Sequence[str | Cell] | None]
    title: str = ""
    caption: str = ""
    names: int = 1
    optional: Sequence[str] = ()
    noun: str = ""
    footnote: str = ""
    vital: Sequence[int] = ()
    parts: Sequence[object] = ()

    def filled(self) -> dict[str, list[Cell]]:
        columns = {
            header: [Cell(cell) if isinstance(cell, str) else cell for cell in cells]
            for header, cells in self.columns.items()
            if cells is not None
        }
        return {
            header: cells
            for place, (header, cells) in enumerate(columns.items())
            if place < self.names or any(cell.text not in ("", NOTHING) for cell in cells)
        }

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())) or ())


@dataclass(frozen=True)
class Panel:
    """`draw` fills one pair of axes. `alt` says what it shows, and `tips` are the tooltips of its dots.

    Sizes are in inches; `margins` are the left, bottom, right and top ones. Fixed margins draw several times
    faster than measured ones.
    """

    draw: Callable[[Axes], None]
    alt: str
    height: float = 3.2
    margins: tuple[float, float, float, float] = (0.7, 0.55, 0.15, 0.4)
    tips: Sequence[str] = ()


@dataclass(frozen=True)
class Figure:
    """A plot, which `--plots` saves under its `name`. It is drawn only for a page or a file."""

    name: str
    panels: Callable[[], Sequence[Panel]]
    caption: str


@dataclass(frozen=True)
class Points:
    """Sentences in a list. With a `noun`, the first screen may cut it short."""

    lines: Sequence[str]
    title: str = ""
    tone: Tone | None = None
    noun: str = ""

    def __len__(self) -> int:
        return len(self.lines)


@dataclass(frozen=True)
class Definitions:
    """Names, each with its text."""

    entries: Sequence[tuple[str, str]]


Block: TypeAlias = Line | ReportTable | Figure | Points | Definitions


@dataclass(frozen=True)
class Section:
    """Blocks under a title. One that is None, or has no rows, is left out.

    Attributes:
        spare: The first screen gives it up if there is no room.
        page_only: The terminal leaves it out, even with `--verbose`.
    """

    id: str
    title: str
    parts: Sequence[Block | None]
    spare: bool = False
    page_only: bool = False

    @property
    def blocks(self) -> list[Block]:
        return [part for part in self.parts if part and not (isinstance(part, Line) and not part.text)]


@dataclass(frozen=True, kw_only=True)
class Document:
    """A report, in the order in which it is read.

    Attributes:
        title: What kind of report this is, and of what.
        headline: The answer.
        findings: What the headline must not be read without, and what was checked.
        next_step: What to do now.
        hidden: What a page leaves out, to protect a few people.
        sections: The figures of the first screen.
        cautions: The most important first.
        notes: How the input was read.
        details: What `--verbose` adds and the page folds away. They are worked out only then.
        record: What was run, when, and on which files.
    """

    title: str
    headline: Line
    findings: Sequence[Line] = ()
    next_step: str = ""
    hidden: str = ""
    sections: Sequence[Section] = ()
    cautions: Sequence[str] = ()
    notes: Sequence[str] = ()
    details: Callable[[], Iterable[Section]] = tuple
    record: Sequence[tuple[str, str]] = ()

    @property
    def opening(self) -> list[Line]:
        """What stands under the headline."""
        return [line for line in (*self.findings, Line(self.next_step, topic="Next")) if line.text]

    def figures(self) -> list[Figure]:
        sections = (*self.sections, *self.details())
        return [block for section in sections for block in section.blocks if isinstance(block, Figure)]


def visible(text: str) -> str:
    """Spell out the characters that XML forbids, or that would reorder the text around them."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def figure(value: float | None, spec: str) -> str:
    """A number, or a dash for what is undefined. What rounds to zero has no minus sign."""
    if value is None:
        return NOTHING
    text = format(value, spec)
    return text if text.strip("-0.%") else format(0, spec)


def figures(entries: Iterable[Mapping[str, float | None]], key: str, spec: str) -> list[str]:
    """A table's column: the figure under `key` of each entry."""
    return [figure(entry.get(key), spec) for entry in entries]


def amount(value: float | None) -> str:
    """A score, at any scale."""
    return figure(value, ",.2f" if value is None or 1 <= abs(value) < 1e9 else ".3g")


def span(ends: Sequence[float] | None, spec: str) -> str:
    """An interval, as in "0.26 to 0.36"."""
    return " to ".join(dict.fromkeys(figure(end, spec) for end in ends or ()))


def bounds(interval: Sequence[float] | None) -> str:
    """The interval of a gap or a ratio in a table, with the digits that it has in a sentence."""
    return "-".join(figure(end, ".3f") for end in interval or ())


def rate(value: float | None, interval: Sequence[float] | None = None) -> Cell:
    """A percentage, with its interval rounded outward."""
    if value is None or not interval:
        return Cell(figure(value, ".1%"))
    return Cell(f"{value:.1%}", note=f"{math.floor(100 * interval[0])}-{math.ceil(100 * interval[1])}%")


def sentence(clause: str) -> str:
    return f"{capital(clause)}{'' if clause.endswith(('.', '?')) else '.'}" if clause else ""


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
