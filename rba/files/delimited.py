"""CSV and other delimited text: find its separator and header, and read the rows that are data.

Every cell is read as text, so that `007` and `NA` survive.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rba.core import limits
from rba.core.errors import InputError
from rba.core.names import column_key, listing, quoted
from rba.files import cells
from rba.files.packing import count_lines

_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 1 << 20
_SEPARATORS = "\t;,| "
_QUOTED = rb'"(?:[^"]++|"")*+"'


class Batch(NamedTuple):
    """Some rows of a file, and the line of the first if each row is one line."""

    rows: pa.Table
    line: int | None = None
    separator: str | None = None


def read_text(
    blocks: Iterator[bytes],
    source: str,
    notes: list[str],
    names: Sequence[str] | None,
    expect: Sequence[str],
    separator: str | None = None,
) -> Iterator[Batch]:
    """The rows below the header, which holds one of the names `expect`. `names` replace a missing one."""
    line = 1
    for block in blocks:
        if header := find_header(block, source, names, expect, separator):
            limits.check_columns(len(header.columns), source)
            if header.title:
                notes.append(f"{source}: skipped the text above the table")
            below = chain([_after_lines(block, header.skip)], blocks)
            start = line + header.skip
            for rows, first in _read_rows(below, header.separator, header.columns, source, start):
                if len(data := _without_headers(_without_padding(_without_blank_rows(rows)), source, notes)):
                    yield Batch(data, first if len(data) == len(rows) else None, header.separator)
        line += count_lines(block)


@dataclass(frozen=True)
class Header:
    """The rows start after `skip` lines. `title` says that some of those held more than the header."""

    separator: str
    columns: tuple[str, ...]
    skip: int
    title: bool


@dataclass(frozen=True)
class _Sample:
    """The first rows that are not blank, and the line on which each ends."""

    separator: str
    rows: list[list[str]]
    ends: list[int]
    quoted: bool
    """Whether each of them starts with a quote."""

    @cached_property
    def shape(self) -> tuple[int, int]:
        """How many rows have the commonest width above 1, and that width."""
        widths = Counter(len(row) for row in self.rows if len(row) > 1)
        return max(((times, width) for width, times in widths.items()), default=(0, 1))

    def spans(self, row: list[str]) -> bool:
        """Whether a row is as wide as the table, but for separators at the ends of the other rows."""
        width = self.shape[1]
        beyond = (other[len(row) :] for other in self.rows if len(other) == width)
        return len(row) <= width and not any("".join(cells).strip() for cells in beyond)

    def lacks_first_name(self, row: int) -> bool:
        """Whether the rows below this one start with a name of their own, as R's `write.table` has it."""
        width, below = len(self.rows[row]) + 1, self.rows[row + 1 :]
        if width < 3 or {len(cells) for cells in below} != {width}:
            return False
        unique = len({cells[0] for cells in below}) == len(below)
        # Between commas, an extra field is more often a decimal comma or text without its quotes.
        likely = self.separator not in ",;" or self.quoted
        return unique and likely and any(cells[-1].strip() for cells in below)

    def header(self, row: int) -> Header:
        columns = ("", *self.rows[row]) if self.lacks_first_name(row) else tuple(self.rows[row])
        return Header(self.separator, columns, self.ends[row], title=row > 0)


def find_header(
    block: bytes,
    source: str,
    header: Sequence[str] | None,
    expect: Sequence[str],
    separator: str | None = None,
) -> Header | None:
    """None if the block is blank. The header is a row with one of the names `expect`, or else `header`."""
    end = block.find(b"\n", _SAMPLE_BYTES)
    lines = (block if end < 0 else block[:end]).splitlines(keepends=True)
    if not lines:
        return None
    if b"\0" in lines[0].rstrip(b"\0\r\n") and re.search(rb"[\x01-\x08]", b"".join(lines[:20])):
        raise InputError(f"{source}: is not a text table: give CSV, TSV, Parquet or JSON Lines")
    told = re.fullmatch(rb'"?sep=([\t;,| ])"?\s*', lines[0], re.IGNORECASE)
    if told:
        lines[0], separator = b"\n", told[1].decode()
    text = b"".join(lines)
    separators = separator or [s for s in _SEPARATORS if s == "," or s.encode() in text]
    samples = [sample for each in separators if (sample := _sample(lines, each)).rows]
    if not samples and len(text) > csv.field_size_limit() and re.search(rb"[^\s,;|\"]", text):
        raise InputError(
            f"{source}: starts with a cell of over {csv.field_size_limit():,} characters: add a header row"
        )
    if not samples:
        return None
    # Labels hold spaces and bars, so these come last whatever their count.
    samples.sort(key=lambda s: (s.separator in "| ", -s.shape[0], len(s.rows[0]) != s.shape[1]))
    found = _expected(samples, expect)
    # One command may read a file without a header row beside one that has its own.
    if header is not None and (found is None or found.title):
        return _named(samples, tuple(header), source)
    return found or _guessed(samples)


def _sample(lines: list[bytes], separator: str) -> _Sample:
    found: list[tuple[list[str], int]] = []
    with suppress(csv.Error):  # A very long cell ends the sample.
        found.extend(islice(_records(lines, separator), _SAMPLE_ROWS))
    quoted = all(lines[end - 1].startswith(b'"') for _, end in found)
    return _Sample(separator, [row for row, _ in found], [end for _, end in found], quoted)


def _named(samples: list[_Sample], header: tuple[str, ...], source: str) -> Header:
    keys = [column_key(name) for name in header]
    for sample in samples:
        first = next((i for i, row in enumerate(sample.rows) if len(row) > 1 or len(header) == 1), None)
        if first is None:
            continue
        row, start = sample.rows[first], sample.ends[first - 1] if first else 0
        short = sample.lacks_first_name(first) and len(row) == len(header) - 1
        if short or (len(row) >= len(header) and not any(row[len(header) :])):
            has_own = short or [column_key(cell) for cell in row[: len(header)]] == keys
            return Header(sample.separator, header, sample.ends[first] if has_own else start, title=first > 0)
    width = max(samples, key=lambda sample: sample.shape[0]).shape[1]
    if width == len(header):
        raise InputError(
            f"{source}: its first row has not {width} fields, as the others have: correct or remove it"
        )
    raise InputError(
        f"{source}: its rows have {width} fields, but {len(header)} names were given "
        f"({listing(header, 4)}): name every column"
    )


def _expected(samples: list[_Sample], expect: Sequence[str]) -> Header | None:
    wanted = {column_key(name) for name in expect}
    for sample in samples if wanted else ():
        for i, row in enumerate(sample.rows[:30]):
            short = sample.lacks_first_name(i)
            if len(row) > 1 and (i == 0 or short or sample.spans(row)):
                titled = sample.separator == " " and len(row) != sample.shape[1] and not short
                # A title may be a word short of the header below it, and share a word with it.
                titled |= short and bool(wanted.intersection(map(column_key, sample.rows[i + 1])))
                if not titled and wanted.intersection(map(column_key, row)):
                    return sample.header(i)
    return None


def _guessed(samples: list[_Sample]) -> Header:
    for sample in samples:
        times, width = sample.shape
        if sample.quoted and sample.lacks_first_name(0):
            return sample.header(0)
        if 2 * times < len(sample.rows) or (sample.separator in "| " and len(sample.rows[0]) != width):
            continue
        filled = [sum(bool(cell.strip()) for cell in row) for row in sample.rows]
        for i, row in enumerate(sample.rows):
            # A spreadsheet pads a title with empty cells. A header may leave the index unnamed.
            named = filled[i] + (not row[0].strip())
            if 2 * named > max(filled) and sample.spans(row):
                return sample.header(i)
    return next((sample for sample in samples if sample.separator == ","), samples[0]).header(0)


def _read_rows(
    blocks: Iterable[bytes], separator: str, names: Sequence[str], source: str, line: int
) -> Iterator[tuple[pa.Table, int | None]]:
    """The rows that start on `line`, a block at a time, and the block's first line if each row is one."""
    pending = b""
    for block in blocks:
        block, pending = _whole_rows(pending + block, separator)
        lines = count_lines(block)
        if body := block.rstrip(b"\r\n"):
            table = pa.Table.from_arrays(_parse(block, separator, names, source, line), names=list(names))
            yield table, line if len(table) == lines + 1 - count_lines(block[len(body) :]) else None
        line += lines
        if len(pending) > limits.ROW_BYTES:
            break
    if pending:
        raise InputError(
            f'{source}, line {line}: a quote opens and never closes: close it, or write it as ""'
        )


def _records(lines: Iterable[bytes], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, and the line on which it ends. A space stands for any run of blanks."""
    if separator == " ":
        lines = (line.replace(b"\t", b" ").strip() + b"\n" for line in lines)
    reader = csv.reader((line.decode() for line in lines), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if "".join(row).strip() and not (len(row) == 1 and row[0].startswith("```")):
            yield row, reader.line_num


def _whole_rows(block: bytes, separator: str) -> tuple[bytes, bytes]:
    """Split off a last row that stops inside quotes. A quote opens a cell only at the cell's start."""
    if b'"' not in block:
        return block, b""
    inner = rb"(?<=[^%b\r\n])" % re.escape(separator).encode()
    if re.fullmatch(rb'(?:[^"]++|%b"|%b)*+' % (inner, _QUOTED), block):
        return block, b""
    rows = re.match(rb'(?:(?:[^"\r\n]++|%b"|%b)*+[\r\n])*+' % (inner, _QUOTED), block)
    cut = rows.end() if rows else 0
    return block[:cut], block[cut:]


def _parse(block: bytes, separator: str, names: Sequence[str], source: str, line: int) -> list[pa.Array]:
    keys, spaced = [str(i) for i in range(len(names))], f'{separator} "'.encode()
    outside_quotes = rb"(?<![^%b\r\n])%b" % (re.escape(separator).encode(), _QUOTED)
    # Arrow would keep the quotes of `a, "b"`.
    if b'"' in block and spaced in block and spaced in re.sub(outside_quotes, b"", block):
        return _parse_by_row(block, separator, names, source, line)
    # A copy in Arrow's own memory: its threads may free Python's after Python has shut down.
    (copy := pa.BufferOutputStream()).write(block)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(copy.getvalue()),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, cells.TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return _parse_by_row(block, separator, names, source, line)
    return [cells.whole(column) for column in table.columns]


def _parse_by_row(
    block: bytes, separator: str, names: Sequence[str], source: str, line: int
) -> list[pa.Array]:
    """For text that is aligned with blanks or has stray separators, and to name the line of a fault."""
    width, rows = len(names), []
    named = max((i + 1 for i, name in enumerate(names) if name.strip()), default=width)
    try:
        for row, end in _records(block.splitlines(keepends=True), separator):
            if len(row) < named or "".join(row[width:]).strip():
                many = f"put quotes around cells that hold {separator!r}"
                raise InputError(
                    f"{source}, line {line + end - 1}: {quoted(separator.join(row))} has {len(row)} fields, "
                    f"not {width}: {many if len(row) > width else 'complete or remove the line'}"
                )
            rows.append(row + [""] * (width - len(row)))
    except csv.Error as error:
        raise InputError(f"{source}: has uneven rows and a {error}: give each row {width} fields") from None
    return [cells.from_strings([row[i] for row in rows]) for i in range(width)]


def _after_lines(block: bytes, count: int) -> bytes:
    start = 0
    for _, end in zip(range(count), re.finditer(rb"\r\n?|\n", block), strict=False):
        start = end.end()
    return block[start:]


def _without_blank_rows(table: pa.Table) -> pa.Table:
    filled = None
    for column in table.columns:
        here = pc.binary_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)


def _without_padding(table: pa.Table) -> pa.Table:
    """A space after each separator, as in `a, b, c`, is no part of a cell."""
    first, *rest = table.columns
    if not rest or not all(pc.all(pc.starts_with(column, " ")).as_py() for column in rest):
        return table
    return pa.table([first, *(pc.utf8_ltrim(column, " ") for column in rest)], table.column_names)


def _without_headers(table: pa.Table, source: str, notes: list[str]) -> pa.Table:
    """Files joined by `cat` repeat their header. In one column it could as well be a value."""
    names = [name.strip() for name in table.column_names]
    if sum(map(bool, names)) < 2:
        return table
    among, known = None, cells.from_strings(names)
    for column in reversed(table.columns):
        here = pc.is_in(pc.utf8_trim_whitespace(column), known)
        among = here if among is None else pc.and_(among, here)
        if not pc.any(among).as_py():
            return table
    keep = ~cells.to_numpy(cells.whole(among))
    rows = zip(*(column.to_pylist() for column in table.filter(among).columns), strict=True)
    for i, row in zip((~keep).nonzero()[0], rows, strict=True):
        found = [cell.strip() for cell in row]
        keep[i] = found != names
        if keep[i] and sorted(found) == sorted(names):
            raise InputError(
                f"{source}: repeats its header in another order ({listing(found, 4)}): put the files in a "
                "folder as shards, and do not join them"
            )
    if not keep.all() and (note := f"{source}: skipped the rows that repeat its header") not in notes:
        notes.append(note)
    return table.filter(cells.from_numpy(keep))
