"""Excel and OpenDocument workbooks, each sheet as the CSV that it would be saved as."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from rba.core import limits
from rba.core.errors import InputError
from rba.core.names import column_key, listing, quoted
from rba.files import cells, packing
from rba.files.delimited import Batch, find_header, read_text

FAR_ROWS = 1000
"""A lone cell this far below the table is no part of it."""

_ADDRESS = re.compile(rb'(<(?:\w+:)?(?:c|row)\b[^>]*?\sr=["\'])([A-Z]{0,3})([0-9]{1,7})')
_TABLE, _OFFICE, _TEXT, _STYLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office", "text", "style")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


@dataclass
class _Sheet:
    """The filled cells by row and column, from 0. A merged range is (top, left, bottom, right)."""

    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    errors: list[tuple[int, int]] = field(default_factory=list)

    def fill_merged(self) -> None:
        """Each cell of a merged range holds its value. A title across the table stays one cell."""
        rows, columns = sorted(self.rows), sorted(set[int]().union(*self.rows.values()))
        for top, left, bottom, right in self.merged:
            value = self.rows.get(top, {}).get(left)
            if value is not None and (left == right or len(self.rows[top]) > 1):
                across = columns[bisect_left(columns, left) : bisect_right(columns, right)]
                for row in rows[bisect_left(rows, top) : bisect_right(rows, bottom)]:
                    self.rows[row].update(dict.fromkeys(across, value))

    def drop_strays(self) -> list[str]:
        """Remove the lone cells far below the table, or below and beside it, and give their addresses."""
        rows, strays = sorted(self.rows), []
        used = Counter(chain.from_iterable(self.rows.values()))
        while len(rows) > 2 and len(last := self.rows[rows[-1]]) == 1:
            if rows[-1] - rows[-2] < FAR_ROWS and used[min(last)] > 1:
                break
            strays.append(_address(rows[-1], min(last)))
            del self.rows[rows.pop()]
        return strays[::-1]

    def as_csv(self, source: str, packed: int) -> bytes:
        """Without the empty columns, and with each row on the line of its number."""
        columns = sorted(set[int]().union(*self.rows.values()))
        limits.check_expansion(16 * len(self.rows) * len(columns), packed, source)
        writer, line = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL), 0
        for row in sorted(self.rows):
            text.write("\n" * (row - line))
            writer.writerow([self.rows[row].get(column, "") for column in columns])
            line = row + 1
        return text.getvalue().encode()


def read_workbook(
    path: Path, source: str, notes: list[str], names: Sequence[str] | None, expect: Sequence[str]
) -> Iterator[Batch]:
    """The only visible sheet, or the only one with a column of `expect`. A formula gives its saved value."""
    damage = (CalamineError, ElementTree.ParseError, KeyError, IndexError, *packing.ZIP_DAMAGE)
    with packing.refusing(damage, source, "workbook"):
        sheets = {name: sheet for name, sheet in _sheets(path, source) if sheet.rows}
    strays = {name: sheet.drop_strays() for name, sheet in sheets.items()}
    for sheet in sheets.values():
        sheet.fill_merged()
    texts = {name: sheet.as_csv(source, path.stat().st_size) for name, sheet in sheets.items()}
    for name in _chosen(texts, source, notes, expect):
        for row, column in sheets[name].errors:
            if value := sheets[name].rows.get(row, {}).get(column):
                raise InputError(
                    f"{source}, sheet {quoted(name)}, cell {_address(row, column)}: holds the error {value}: "
                    "correct its formula, or clear the cell"
                )
        if strays[name]:
            notes.append(f"{source}: skipped {listing(strays[name], 4)}, which lies alone outside the table")
        yield from read_text(iter([texts[name]]), source, notes, names, expect, ",")


def _chosen(texts: Mapping[str, bytes], source: str, notes: list[str], expect: Sequence[str]) -> list[str]:
    if len(texts) < 2:
        return list(texts)
    wanted = set(map(column_key, expect))
    headers = {name: find_header(rows, source, None, expect, ",") for name, rows in texts.items()}
    fitting = [
        name for name, header in headers.items() if header and wanted & set(map(column_key, header.columns))
    ]
    if len(fitting) != 1:
        raise InputError(
            f"{source}: has the sheets {listing(fitting or texts, 4)}: save the right one as its own file"
        )
    others = [name for name in texts if name not in fitting]
    notes.append(f"{source}: read the sheet {quoted(fitting[0])}, and not {listing(others, 4)}")
    return fitting


def _sheets(path: Path, source: str) -> Iterator[tuple[str, _Sheet]]:
    content, rows, columns = path.read_bytes(), range(1 << 24), range(1 << 24)
    if zipfile.is_zipfile(path) and packing.format_of(path) == "zip":
        with zipfile.ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                return _open_document(archive.read("content.xml"), source, len(content))
            if compact := _compacted(archive, source, len(content)):
                return _excel(*compact)
    return _excel(content, rows, columns)


def _excel(content: bytes, rows: Sequence[int], columns: Sequence[int]) -> Iterator[tuple[str, _Sheet]]:
    """`rows` and `columns` say where each of the content's own stands in the user's sheet."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for each in book.sheets_metadata:
        if each.visible == SheetVisibleEnum.Visible:
            read, sheet = book.get_sheet_by_name(each.name, load_merged_cells=True), _Sheet()
            lines: list[list[Any]] = read.to_python(skip_empty_area=False, preserve_errors=True)
            for row, values in zip(rows, lines, strict=False):
                filled = {}
                for column, value in zip(columns, values, strict=False):
                    if isinstance(value, CellError):
                        sheet.errors.append((row, column))
                        filled[column] = value.value
                    elif value != "":
                        filled[column] = cells.as_text(value)
                if filled:
                    sheet.rows[row] = filled
            sheet.merged = [(*start, *end) for start, end in read.merged_cell_ranges or ()]
            yield each.name, sheet


def _compacted(
    archive: zipfile.ZipFile, source: str, packed: int
) -> tuple[bytes, list[int], list[int]] | None:
    """An .xlsx file without its unused rows and columns, and those that remain; None if it has few unused.

    calamine sets memory aside for every cell up to the furthest, filled or not.
    """
    names = [name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)]
    sheets = {name: archive.read(name) for name in names}
    letters, numbers = set[bytes](), set[bytes]()
    for found in chain.from_iterable(map(_ADDRESS.finditer, sheets.values())):
        letters.add(found[2])
        numbers.add(found[3])
    columns = {each: _column_number(each) for each in sorted(letters - {b""}, key=_column_number)}
    rows = {each: int(each) - 1 for each in sorted(numbers, key=int)}
    area = (max(rows.values(), default=0) + 1) * (max(columns.values(), default=0) + 1)
    if area < 2 * len(rows) * len(columns) + 100_000:
        return None
    limits.check_expansion(64 * len(rows) * len(columns), packed, source)
    moved = {b"": b"", **{old: _address(0, i)[:-1].encode() for i, old in enumerate(columns)}}
    moved |= {old: b"%d" % i for i, old in enumerate(rows, 1)}
    sheets = {
        name: _ADDRESS.sub(lambda at: at[1] + moved[at[2]] + moved[at[3]], sheets[name]) for name in names
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as compact:
        for name in archive.namelist():
            compact.writestr(name, sheets.get(name) or archive.read(name))
    return content.getvalue(), list(rows.values()), list(columns.values()) or list(range(limits.COLUMNS))


def _open_document(content: bytes, source: str, packed: int) -> Iterator[tuple[str, _Sheet]]:
    """calamine gives neither the merged cells nor the errors of an .ods file."""
    root, size = ElementTree.fromstring(content), 0
    hidden = {
        style.get(f"{_STYLE}name")
        for style in root.iter(f"{_STYLE}style")
        if any(each.get(f"{_TABLE}display") == "false" for each in style)
    }
    for table in root.iter(f"{_TABLE}table"):
        sheet, row = _Sheet(), 0
        for line in table.iter(f"{_TABLE}table-row"):
            filled, column, times = dict[int, str](), 0, _times(line, "rows-repeated")
            for cell in line:
                width = _times(cell, "columns-repeated")
                if cell.tag == f"{_TABLE}table-cell" and (value := _open_value(cell)):
                    limits.check_expansion(size := size + 64 * width * times, packed, source)
                    filled.update(dict.fromkeys(range(column, column + width), value))
                    down, across = _times(cell, "rows-spanned") - 1, _times(cell, "columns-spanned") - 1
                    if down or across:
                        sheet.merged.append((row, column, row + down, column + across))
                    if cell.get(f"{_CALC}value-type") == "error":
                        sheet.errors.append((row, column))
                column += width
            if filled:
                limits.check_items(row + times, source)
                sheet.rows.update({each: dict(filled) for each in range(row, row + times)})
            row += times
        if table.get(f"{_TABLE}style-name") not in hidden:
            yield table.get(f"{_TABLE}name", ""), sheet


def _times(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _open_value(cell: ElementTree.Element) -> str:
    """The stored value of a number, a date or a truth value, and not the text that shows it."""
    if cell.get(f"{_CALC}value-type") != "error":
        if (number := cell.get(f"{_OFFICE}value")) is not None:
            return cells.as_text(float(number))
        if stored := cell.get(f"{_OFFICE}date-value") or cell.get(f"{_OFFICE}boolean-value", "").title():
            return stored
    for tag, blank in (("s", " "), ("tab", "\t"), ("line-break", "\n")):
        for each in cell.iter(_TEXT + tag):
            each.text = blank * min(int(each.get(f"{_TEXT}c", 1)), 1000)
    return "\n".join("".join(paragraph.itertext()) for paragraph in cell.findall(f"{_TEXT}p"))


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1


def _address(row: int, column: int) -> str:
    """As a spreadsheet shows it: `B3` for (2, 1)."""
    letters, column = "", column + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"
