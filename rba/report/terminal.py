"""A document in the terminal, and the pieces of the house style that the trainers print with too."""

from __future__ import annotations

import io
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from rba.core.words import plural
from rba.report.document import (
    Block,
    Cell,
    Definitions,
    Document,
    Figure,
    Line,
    Points,
    ReportTable,
    Section,
    joined,
    visible,
)

SCREEN_LINES = 38
"""With what a command adds about the files that it wrote, the first screen has at most 40 lines."""

STYLES = {"within": "green", "inconclusive": "yellow", "outside": "red", "quiet": "dim", None: ""}


_Part: TypeAlias = Document | Section | Line | ReportTable | Points | Definitions
"""What a paragraph is made from: a document gives its closing lines, and a section its title."""


class _Room(NamedTuple):
    """How much is shown: the rows of a long table, the cautions, and the rows in a section that is spare."""

    rows: int = 2
    cautions: int = 0
    captions: bool = False
    spare_rows: int = 0


_EVERYTHING = _Room(sys.maxsize, sys.maxsize, True, sys.maxsize)
_WISHES: tuple[tuple[str, Any], ...] = (
    *(("cautions", 1), ("rows", 3), ("rows", 4), ("captions", True), ("rows", 6), ("rows", 8)),
    *(("cautions", 2), ("rows", 12), ("rows", 20), ("spare_rows", 4), ("cautions", 3), ("spare_rows", 12)),
)
"""What a first screen adds to the least that it shows, in this order, wherever there is room."""


class Printed:
    """A document as rich prints it: the fullest first screen that fits, or with `verbose` all of it."""

    def __init__(self, document: Document, *, verbose: bool = False) -> None:
        self.document, self.verbose = document, verbose

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = _EVERYTHING if self.verbose else self._fullest(console, options)
        yield stack(*(self._paragraph(*key) for key in self._paragraphs(room)))

    def _fullest(self, console: Console, options: ConsoleOptions) -> _Room:
        # A narrow window wraps more lines, but is told no less.
        usual = options.update(width=max(options.max_width, 80), height=None)
        heights: dict[tuple[int, int, bool], int] = {}

        def height(part: _Part, kept: int, captions: bool) -> int:
            if (key := (id(part), kept, captions)) not in heights:
                heights[key] = len(
                    console.render_lines(self._paragraph(part, kept, captions), usual, pad=False)
                )
            return heights[key]

        room = _Room()
        for name, wanted in _WISHES:
            wider = room._replace(**{name: wanted})
            if sum(height(*key) + 1 for key in self._paragraphs(wider)) - 1 <= SCREEN_LINES:
                room = wider
        return room

    def _paragraphs(self, room: _Room) -> Iterator[tuple[_Part, int, bool]]:
        """Each part that is printed, how many of its rows or cautions, and whether with its caption."""
        document = self.document
        yield document.headline, 0, False
        details = list(document.details()) if self.verbose else []
        for place, section in enumerate([*document.sections, *details]):
            rows = room.spare_rows if section.spare else room.rows
            blocks = [block for block in section.blocks if not isinstance(block, Figure)]
            if rows and blocks and not section.page_only:
                yield from [(section, 0, False)] * (place >= len(document.sections))
                yield from ((block, _kept(block, rows), room.captions) for block in blocks)
        if document.cautions or document.next_step or document.notes or self._folds:
            yield document, min(room.cautions, len(document.cautions)), False
        if self.verbose and document.record:
            yield Definitions(document.record), 0, False

    @property
    def _folds(self) -> bool:
        spare = any(section.spare and section.blocks for section in self.document.sections)
        return not self.verbose and (spare or self.document.details is not tuple)

    def _paragraph(self, part: _Part, kept: int, captions: bool) -> RenderableType:
        if part is self.document.headline:
            findings = (plain(text, STYLES[tone]) for text, tone in self.document.findings if text)
            return Group(plain(part.text, f"bold {STYLES[part.tone]}"), *findings)
        if isinstance(part, Document):
            return self._closing(kept)
        if isinstance(part, Section):
            return plain(part.title, "bold underline")
        if isinstance(part, Line):
            return plain(part.text, STYLES[part.tone])
        if isinstance(part, Definitions):
            return Group(*(plain(f"{name}: {text}", "dim") for name, text in part.entries))
        return _rows(part, kept, captions=captions)

    def _closing(self, cautions: int) -> Group:
        document = self.document
        folded = len(document.cautions) - cautions
        more = [plural(folded, "more caution")] * bool(folded) + ["the details"] * self._folds
        return _together(
            warning_lines(document.cautions[:cautions]),
            marked("Next:", [document.next_step], "bold") if document.next_step else None,
            plain(f"Add --verbose to see {' and '.join(more)}.", "dim") if more else None,
            notes(_merged(document.notes)),
        )


def _kept(block: Block, rows: int) -> int:
    if not isinstance(block, ReportTable | Points):
        return 0
    # To say that one row is left out takes as much room as the row.
    return rows if block.noun and len(block) > rows + 1 else len(block)


def _rows(block: ReportTable | Points, kept: int, *, captions: bool) -> Group:
    body: RenderableType | None
    remarks = [f"--verbose lists {len(block) - kept:,} more {block.noun}."] * (len(block) > kept)
    if isinstance(block, ReportTable):
        columns = {header: cells[:kept] for header, cells in block.filled().items()}
        body = Fitted(columns, left=block.names, optional=block.optional)
        remarks += [block.caption] * captions
    else:
        body = marked("-", block.lines[:kept], STYLES[block.tone], repeat=True)
    remark = joined(*remarks)
    return _together(
        plain(block.title, "bold") if block.title else None, body, plain(remark, "dim") if remark else None
    )


def _merged(lines: Sequence[str]) -> list[str]:
    """What holds for several files is said once."""
    files: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        file, colon, rest = line.partition(": ")
        files[rest if colon else line] += [file] * bool(colon)
    return [f"{' and '.join(names)}: {rest}" if names else rest for rest, names in files.items()]


def _together(*parts: RenderableType | None) -> Group:
    return Group(*(part for part in parts if part is not None))


def plain(text: str, style: str = "") -> Text:
    """Text from outside: never markup, and with control characters spelled out."""
    return Text(visible(text), style=style)


def table(*headers: str, left: int = 1) -> Table:
    """The house table. The first `left` columns hold names, and the others figures."""
    result = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold"
    )
    for i, header in enumerate(headers):
        lines = Text("\n").join(plain(line) for line in header.split("\n"))
        result.add_column(lines, justify="left" if i < left else "right", overflow="fold")
    return result


class Fitted:
    """A house table that makes itself narrow before it breaks a name in two.

    It breaks long headers, then gives up its `optional` columns, then puts notes below their figures.
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[str | Text | Cell]],
        *,
        left: int = 1,
        optional: Sequence[str] = (),
    ) -> None:
        self.columns, self.names = columns, list(columns)[:left]
        self.optional = [header for header in optional if header in columns]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        unlimited = options.update_width(10_000)
        for result in self._layouts():
            if console.measure(result, options=unlimited).maximum <= options.max_width:
                break
        yield result

    def _layouts(self) -> Iterator[Table]:
        yield self._grid(self.columns, " ", broken=False)
        for beside in " \n":
            for kept in range(len(self.optional), -1, -1):
                dropped = self.optional[kept:]
                columns = {header: cells for header, cells in self.columns.items() if header not in dropped}
                yield self._grid(columns, beside, broken=True)

    def _grid(
        self, columns: Mapping[str, Sequence[str | Text | Cell]], beside: str, *, broken: bool
    ) -> Table:
        texts = [[_text(cell, beside) for cell in cells] for cells in columns.values()]
        widths = [
            max((len(line) for text in each for line in text.plain.split("\n")), default=0) for each in texts
        ]
        headers = [
            _in_two(header) if broken and len(header) > width else header
            for header, width in zip(columns, widths, strict=True)
        ]
        result = table(*headers, left=len(columns.keys() & self.names))
        for row in zip(*texts, strict=True):
            result.add_row(*row)
        return result


def _text(cell: str | Text | Cell, beside: str) -> Text:
    if not isinstance(cell, Cell):
        return plain(cell) if isinstance(cell, str) else cell
    note = f"{beside}({visible(cell.note)})" if cell.note else ""
    return Text.assemble(plain(cell.text, STYLES[cell.tone]), (note, "dim"))


def _in_two(header: str) -> str:
    """Broken at the space nearest its middle."""
    spaces = [place for place, letter in enumerate(header) if letter == " "]
    if not spaces or "\n" in header:
        return header
    middle = min(spaces, key=lambda place: abs(2 * place + 1 - len(header)))
    return f"{header[:middle]}\n{header[middle + 1 :]}"


def marked(mark: str, lines: Sequence[str], style: str, *, repeat: bool = False) -> RenderableType | None:
    """Lines that wrap beside a mark."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for i, line in enumerate(lines):
        grid.add_row(Text(mark if repeat or not i else "", style), plain(line))
    return grid if lines else None


def warning_lines(messages: Sequence[str]) -> RenderableType | None:
    return marked("!", messages, "bold yellow", repeat=True)


def notes(lines: Sequence[str]) -> RenderableType | None:
    return marked("Note:", lines, "dim", repeat=True)


def stack(*blocks: RenderableType | None) -> Group:
    """The blocks that are not None, with a blank line between them."""
    spaced = [line for block in blocks if block is not None for line in (block, Text())]
    return Group(*spaced[:-1])


def render_text(renderable: RenderableType, width: int = 80) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
