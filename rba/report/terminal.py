"""A document in the terminal, and the pieces of the house style that the trainers print with too."""

from __future__ import annotations

import io
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment, Segments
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

_Lines: TypeAlias = list[list[Segment]]
_ALL, _LONG_NAME = sys.maxsize, 24


class _Room(NamedTuple):
    """How much is shown. A section that is spare has `spare_rows`, and the others share `blocks`."""

    blocks: int = 0
    rows: int = 2
    captions: bool = False
    spare_rows: int = 0
    cautions: int = 0
    notes: int = 0


_EVERYTHING = _Room(_ALL, _ALL, True, _ALL, _ALL, _ALL)
_WISHES: tuple[tuple[str, Any], ...] = (
    *(("cautions", 1), ("blocks", 1), ("blocks", 2), ("rows", 4), ("notes", 1), ("blocks", 3), ("notes", 3)),
    *(("blocks", _ALL), ("rows", 6), ("captions", True), ("rows", 8), ("cautions", 2), ("notes", _ALL)),
    *(("rows", 12), ("rows", 20), ("spare_rows", 4), ("spare_rows", 12)),
)
"""What a first screen adds to its opening, in this order, wherever there is room."""


class Printed:
    """A document as rich prints it: the fullest first screen that fits, or with `verbose` all of it."""

    def __init__(self, document: Document, *, verbose: bool = False) -> None:
        self.document, self.verbose = document, verbose

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.verbose:
            yield self._whole()
            return
        # A narrow window wraps more lines, but is told no less.
        usual = options.update(width=max(options.max_width, 80), height=None)
        heights: dict[object, int] = {}

        def height(room: _Room) -> int:
            paragraphs = self._first_screen(room)
            for key in paragraphs.keys() - heights.keys():
                heights[key] = len(_lines(paragraphs[key], console, usual))
            return sum(heights[key] + 1 for key in paragraphs) - 1

        room = _Room()
        for name, wanted in _WISHES:
            wider = room._replace(**{name: wanted})
            if height(wider) <= SCREEN_LINES:
                room = wider
        screen = stack(*self._first_screen(room).values())
        if height(room) <= SCREEN_LINES:
            yield screen
        else:
            # Only names of great length, or scores of group columns, make an opening this long.
            yield _joined_lines(_lines(screen, console, options)[: SCREEN_LINES - 1])
            yield plain("Add --verbose to see the rest.", "dim")

    def _first_screen(self, room: _Room) -> dict[object, RenderableType]:
        """The paragraphs, each under a key that stays the same for as long as its text does."""
        document = self.document
        paragraphs: dict[object, RenderableType] = {"opening": self._opening()}
        left, folded = room.blocks, document.details is not tuple
        for section in document.sections:
            for block in _printable(section):
                if not (room.spare_rows and left if section.spare else left):
                    folded = True
                    continue
                left -= 1
                kept = _kept(block, room.spare_rows if section.spare else room.rows)
                paragraphs[id(block), kept, room.captions] = _paragraph(block, kept, captions=room.captions)
        if closing := self._closing(room, folded=folded):
            paragraphs["closing", room.cautions, room.notes, folded] = closing
        return paragraphs

    def _whole(self) -> Group:
        document = self.document
        paragraphs: list[RenderableType | None] = [self._opening()]
        for place, section in enumerate([*document.sections, *document.details()]):
            blocks = _printable(section)
            if blocks and place >= len(document.sections):
                paragraphs.append(plain(section.title, "bold underline"))
            paragraphs += [_paragraph(block, _ALL, captions=True) for block in blocks]
        record = _paragraph(Definitions(document.record), _ALL, captions=True) if document.record else None
        return stack(*paragraphs, self._closing(_EVERYTHING, folded=False), record)

    def _opening(self) -> Group:
        headline, lines = self.document.headline, self.document.opening
        parts: list[RenderableType] = [plain(headline.text, f"bold {STYLES[headline.tone]}")]
        if lines and lines[0].topic:
            parts.append(Text())
        for marks, run in groupby(lines, key=lambda line: bool(line.topic)):
            texts = [(Text(f"{line.topic}:", "bold"), plain(line.text, STYLES[line.tone])) for line in run]
            parts += [_beside(texts)] if marks else [text for _, text in texts]
        return Group(*parts)

    def _closing(self, room: _Room, *, folded: bool) -> Group | None:
        cautions, read = self.document.cautions, _merged(self.document.notes)
        hidden = {"more caution": len(cautions) - room.cautions, "more note": len(read) - room.notes}
        more = [plural(count, noun) for noun, count in hidden.items() if count > 0]
        if folded:
            more = [", ".join(more), "the details"] if more else ["the details"]
        closing = _together(
            warning_lines(cautions[: room.cautions]),
            notes(read[: room.notes]),
            plain(f"Add --verbose to see {' and '.join(more)}.", "dim") if more else None,
        )
        return closing if closing.renderables else None


_Printable: TypeAlias = Line | ReportTable | Points | Definitions


def _printable(section: Section) -> list[_Printable]:
    return [] if section.page_only else [block for block in section.blocks if not isinstance(block, Figure)]


def _kept(block: Block, rows: int) -> int:
    if not isinstance(block, ReportTable | Points):
        return 0
    # To say that one row is left out takes as much room as the row.
    return rows if block.noun and len(block) > rows + 1 else len(block)


def _paragraph(block: _Printable, kept: int, *, captions: bool) -> RenderableType:
    if isinstance(block, Line):
        return plain(block.text, STYLES[block.tone])
    if isinstance(block, Definitions):
        return Group(*(plain(f"{name}: {text}", "dim") for name, text in block.entries))
    remark = f"--verbose lists {len(block) - kept:,} more {block.noun}." if len(block) > kept else ""
    body: RenderableType | None
    if isinstance(block, Points):
        body = marked("-", block.lines[:kept], STYLES[block.tone], repeat=True)
    else:
        rows = sorted(list(dict.fromkeys([*block.vital, *range(min(kept, len(block)))]))[:kept])
        body = Fitted(
            {header: [cells[row] for row in rows] for header, cells in block.filled().items()},
            left=block.names,
            optional=block.optional,
            parts=[block.parts[row] for row in rows] if block.parts else (),
            own_names=not block.noun,
        )
        remark = joined(remark, block.caption if captions else "", block.footnote)
    return _together(
        plain(block.title, "bold") if block.title else None, body, plain(remark, "dim") if remark else None
    )


def _merged(lines: Sequence[str]) -> list[str]:
    """What holds for several files is said once, and so are the files that several notes are about."""
    files: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        file, colon, rest = line.partition(": ")
        files[rest if colon else line].extend([file] if colon else [])
    about: dict[str, list[str]] = defaultdict(list)
    for rest, names in files.items():
        about[" and ".join(names)].append(rest)
    general = about.pop("", [])
    return [*(f"{names}: {'; '.join(rests)}" for names, rests in about.items()), *general]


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

    It breaks long headers, then gives up its `optional` columns, then puts notes below their figures. Before
    that last step it breaks the first column at a space, if these are our `own_names` and not the user's.
    A blank line stands where a row's entry in `parts` differs from the last.
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[str | Text | Cell]],
        *,
        left: int = 1,
        optional: Sequence[str] = (),
        parts: Sequence[object] = (),
        own_names: bool = False,
    ) -> None:
        self.columns, self.names = columns, list(columns)[:left]
        self.optional = [header for header in optional if header in columns]
        self.breaks = {row for row in range(len(parts) - 1) if parts[row] != parts[row + 1]}
        self.own_names = own_names

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        unlimited = options.update_width(10_000)
        for result in self._layouts():
            if console.measure(result, options=unlimited).maximum <= options.max_width:
                break
        yield result

    def _layouts(self) -> Iterator[Table]:
        for beside, names_broken in ((" ", False), (" ", self.own_names), ("\n", self.own_names)):
            for kept in range(len(self.optional), -1, -1):
                dropped = self.optional[kept:]
                columns = {header: cells for header, cells in self.columns.items() if header not in dropped}
                for broken in (False, True):
                    yield self._grid(columns, beside, broken=broken, names_broken=names_broken)

    def _grid(
        self,
        columns: Mapping[str, Sequence[str | Text | Cell]],
        beside: str,
        *,
        broken: bool,
        names_broken: bool,
    ) -> Table:
        texts = [[_text(cell, beside) for cell in cells] for cells in columns.values()]
        if names_broken:
            texts[0] = [Text(_in_two(name.plain)) if len(name) > _LONG_NAME else name for name in texts[0]]
        widths = [
            max((len(line) for text in each for line in text.plain.split("\n")), default=0) for each in texts
        ]
        headers = [
            _in_two(header) if broken and len(header) > width else header
            for header, width in zip(columns, widths, strict=True)
        ]
        result = table(*headers, left=len(columns.keys() & self.names))
        for place, row in enumerate(zip(*texts, strict=True)):
            result.add_row(*row, end_section=place in self.breaks)
        return result


def _text(cell: str | Text | Cell, beside: str) -> Text:
    if not isinstance(cell, Cell):
        return plain(cell) if isinstance(cell, str) else cell
    note = f"{beside}({visible(cell.note)})" if cell.note else ""
    return Text.assemble(plain(cell.text, STYLES[cell.tone]), (note, "dim"))


def _in_two(header: str) -> str:
    """Broken at the space nearest its middle, and rather after it than before."""
    spaces = [place for place, letter in enumerate(header) if letter == " "]
    if not spaces or "\n" in header:
        return header
    middle = min(spaces, key=lambda place: abs(place - 0.55 * len(header)))
    return f"{header[:middle]}\n{header[middle + 1 :]}"


def marked(mark: str, lines: Sequence[str], style: str, *, repeat: bool = False) -> RenderableType | None:
    """Lines that wrap beside a mark."""
    rows = [(Text(mark if repeat or not i else "", style), plain(line)) for i, line in enumerate(lines)]
    return _beside(rows) if rows else None


def _beside(rows: Sequence[tuple[Text, Text]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def warning_lines(messages: Sequence[str]) -> RenderableType | None:
    return marked("!", messages, "bold yellow", repeat=True)


def notes(lines: Sequence[str]) -> RenderableType | None:
    return marked("Note:", lines, "dim", repeat=True)


def stack(*blocks: RenderableType | None) -> Group:
    """The blocks that are not None, with a blank line between them."""
    spaced = [line for block in blocks if block is not None for line in (block, Text())]
    return _Trimmed(*spaced[:-1])


class _Trimmed(Group):
    """Without the spaces that rich leaves at the end of a wrapped line or a table's row."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _joined_lines(_lines(Group(*self.renderables), console, options))


def _lines(renderable: RenderableType, console: Console, options: ConsoleOptions) -> _Lines:
    lines = list(Segment.split_lines(console.render(renderable, options)))
    for line in lines:
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
    return lines


def _joined_lines(lines: _Lines) -> Segments:
    return Segments(segment for line in lines for segment in (*line, Segment.line()))


def render_text(renderable: RenderableType, width: int = 80) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(stack(renderable))
    return buffer.getvalue().removesuffix("\n")
