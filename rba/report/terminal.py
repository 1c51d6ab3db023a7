"""A document in the terminal, and the pieces of the house style that the trainers print with too."""

from __future__ import annotations

import io
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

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
    Line,
    Points,
    ReportTable,
    Section,
    visible,
)

SCREEN_LINES = 38
"""With what a command adds about the files that it wrote, the first screen has at most 40 lines."""

STYLES = {"within": "green", "inconclusive": "yellow", "outside": "red", "quiet": "dim", None: ""}


class _Room(NamedTuple):
    """How much is shown: the rows of a long table, the cautions, and the rows in a section that is spare."""

    rows: int
    cautions: int
    spare_rows: int


_EVERYTHING = _Room(sys.maxsize, sys.maxsize, sys.maxsize)
_FIRST_SCREENS = (
    *(_Room(20, cautions, spare) for cautions, spare in ((3, 12), (3, 5), (2, 4), (3, 0))),
    *(_Room(rows, 2, 0) for rows in (20, 12, 8)),
    *(_Room(rows, 1, 0) for rows in (8, 5, 3)),
    _Room(2, 0, 0),
)
"""The fullest first."""


class Printed:
    """A document as rich prints it: the fullest first screen that fits, or with `verbose` all of it."""

    def __init__(self, document: Document, *, verbose: bool = False) -> None:
        self.document, self.verbose = document, verbose

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.verbose:
            yield self._shown(_EVERYTHING)
            return
        # A narrow window wraps more lines, but is told no less.
        usual = options.update(width=max(options.max_width, 80), height=None)
        for room in _FIRST_SCREENS:
            shown = self._shown(room)
            if len(console.render_lines(shown, usual, pad=False)) <= SCREEN_LINES:
                break
        yield shown

    def _shown(self, room: _Room) -> Group:
        document = self.document
        headline = plain(document.headline.text, f"bold {STYLES[document.headline.tone]}")
        details = list(document.details()) if self.verbose else []
        cautions = document.cautions[: room.cautions]
        folded = len(document.cautions) - len(cautions)
        more = f"{plural(folded, 'more caution')} and " if folded else ""
        folds = not self.verbose and (folded or document.details is not tuple)
        return stack(
            _together(headline, *(plain(text, STYLES[tone]) for text, tone in document.findings if text)),
            *(_section(each, room.spare_rows if each.spare else room.rows) for each in document.sections),
            *(_section(section, room.rows, titled=True) for section in details),
            _together(
                warning_lines(cautions),
                marked("Next:", [document.next_step], "bold") if document.next_step else None,
                plain(f"Add --verbose to see {more}the details.", "dim") if folds else None,
                notes(_merged(document.notes)),
            ),
            _terms(Definitions(document.record)) if self.verbose and document.record else None,
        )


def _section(section: Section, rows: int, *, titled: bool = False) -> RenderableType | None:
    wanted = section.blocks if rows and not section.page_only else ()
    if not (blocks := [shown for block in wanted if (shown := _block(block, rows)) is not None]):
        return None
    return Group(plain(section.title, "bold underline"), stack(*blocks)) if titled else stack(*blocks)


def _block(block: Block, rows: int) -> RenderableType | None:
    if isinstance(block, Line):
        return plain(block.text, STYLES[block.tone])
    if isinstance(block, Definitions):
        return _terms(block)
    if not isinstance(block, ReportTable | Points):
        return None
    # To say that one row is left out takes as much room as the row.
    kept = rows if block.noun and len(block) > rows + 1 else len(block)
    body: RenderableType | None
    if isinstance(block, ReportTable):
        columns = {header: cells[:kept] for header, cells in block.filled().items()}
        body, caption = Fitted(columns, left=block.names, optional=block.optional), block.caption
    else:
        body, caption = marked("-", block.lines[:kept], STYLES[block.tone], repeat=True), ""
    rest = f"--verbose lists {len(block) - kept:,} more {block.noun}." if len(block) > kept else ""
    remark = f"{rest} {caption}".strip()
    return _together(
        plain(block.title, "bold") if block.title else None, body, plain(remark, "dim") if remark else None
    )


def _merged(lines: Sequence[str]) -> list[str]:
    """What holds for several files is said once."""
    files = defaultdict(list)
    for line in lines:
        file, colon, rest = line.partition(": ")
        files[rest if colon else line] += [file] * bool(colon)
    return [f"{' and '.join(names)}: {rest}" if names else rest for rest, names in files.items()]


def _terms(terms: Definitions) -> RenderableType:
    return Group(*(plain(f"{name}: {text}", "dim") for name, text in terms.entries))


def _together(*parts: RenderableType | None) -> Group | None:
    shown = [part for part in parts if part is not None]
    return Group(*shown) if shown else None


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
