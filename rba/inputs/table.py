"""A table once it is read: its columns as names or numbers, with errors that name the cell."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core import limits
from rba.core.arrays import Bools, Floats, Ints
from rba.core.cautions import Doubt
from rba.core.errors import InputError
from rba.core.names import Names, column_key, listing, lookup, merge_note, quoted, spell, unify
from rba.core.words import plural
from rba.files import cells
from rba.files.cells import SEPARATOR
from rba.files.writers import RECORD, unguard

_ELEMENT = r"""'[^'\\]*'|"[^"\\]*"|-?[0-9][0-9.]*"""
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_NUMBER = rf"{cells.DECIMAL}|[+-]?(?i:inf|infinity|nan)"
_DECIMAL_COMMA = r"[+-]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][+-]?[0-9]+)?"
_THOUSANDS_COMMAS = r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?"
_THOUSANDS_POINTS = r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+"
_THOUSANDS_SPACES = r"[+-]?[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]*)?"
_ONE_THOUSANDS_MARK = r"[1-9][0-9]{0,2}[.,][0-9]{3}"
_AMBIGUOUS = "may hold a decimal {0} or a thousands {0}: write it without one"


class Table:
    """Rows `first_row` onward of `source`. `notes` collects what reading had to mend.

    `first_line` is the line of the first row, if each row is one line of a text file. `row_names` is the
    unnamed first column, if there is one. `doubtful` names stand over several columns that differ, and are
    refused once they are asked for. Where the `origin` is "text" or "workbook", `arrow` has the cells as they
    were typed under their `headers`, and the methods take off a `'` that guards against formulas.
    """

    def __init__(
        self,
        arrow: pa.Table,
        source: str,
        *,
        notes: list[str] | None = None,
        first_row: int = 0,
        first_line: int | None = None,
        decimal_comma: bool = False,
        origin: str | None = None,
    ) -> None:
        typed = arrow.column_names
        names = list(map(spell, unguard(cells.from_strings(typed)).to_pylist() if origin else typed))
        self.origin, self.headers = origin, dict(zip(names, typed, strict=True)) if origin == "text" else {}
        for i, kind in enumerate(arrow.schema.types if origin is None else ()):
            if (plain := cells.without_views(kind)) != kind:
                arrow = arrow.set_column(i, typed[i], arrow.column(i).cast(plain))
        first: dict[str, int] = {}
        for i, name in enumerate(names):
            if not UNNAMED.fullmatch(name):
                first.setdefault(name, i)
        self.columns = tuple(first)
        self.arrow = arrow.select(list(first.values())).rename_columns(list(first))
        repeats = [(i, name) for i, name in enumerate(names) if first.get(name, i) != i]
        self.doubtful = frozenset(n for i, n in repeats if not arrow.column(i).equals(arrow.column(first[n])))
        # The last unnamed column in front is the oldest: each trip through pandas adds one before it.
        index = [i for i, name in enumerate(names) if name.startswith("__index_level_") and name not in first]
        index += range(min(first.values(), default=0))
        self.row_names = arrow.column(index[-1]) if index else None
        self.source, self.notes = source, [] if notes is None else notes
        self.first_row, self.first_line, self.decimal_comma = first_row, first_line, decimal_comma
        self.id_column: str | None = None
        self._rows = int(arrow.num_rows)
        # Ids, groups and true labels are each read twice: once to check or list them, and once to keep them.
        self._read: dict[tuple[object, ...], Any] = {}

    def __len__(self) -> int:
        return self._rows

    def head(self, rows: int) -> Table:
        """The first rows, with the same notes and places."""
        head = self._holding(self.arrow.slice(0, rows))
        head._rows = min(rows, len(self))
        return head

    def with_column(self, name: str, values: pa.Array | pa.ChunkedArray) -> Table:
        """With one more column, in front."""
        return self._holding(self.arrow.add_column(0, name, values))

    def with_row_names_as_ids(self) -> Table:
        return self if self.row_names is None else self.with_column("id", self.row_names)

    def where(self, row: int) -> str:
        """The place of a row, which counts from 0 here and from 1 in messages."""
        line = "" if self.first_line is None else f"line {self.first_line + row}"
        more = ", ".join(filter(None, (line, self.cite_id(row))))
        return f"{self.source}, row {self.first_row + row + 1}" + (f" ({more})" if more else "")

    def cite_id(self, row: int) -> str:
        given = self.id_column and spell(self.arrow.column(self.id_column)[row].as_py())
        return f"id {quoted(given)}" if given else ""

    def changed(self, columns: Mapping[str, pa.Array | None]) -> Table:
        """With these columns replaced or added, or for None dropped."""
        arrays = {**dict(zip(self.columns, self.arrow.columns, strict=True)), **columns}
        return self._holding(
            cells.table_of({name: each for name, each in arrays.items() if each is not None})
        )

    def _holding(self, arrow: pa.Table) -> Table:
        other = copy.copy(self)
        other.arrow, other.columns, other._read = arrow, tuple(arrow.column_names), {}
        vars(other).pop("_by_key", None)
        return other

    def without(self, names: Sequence[str]) -> Table:
        """Without the columns of these names, if it has any."""
        found = [column for name in names for column in self._by_key.get(column_key(name), [])]
        return self.changed(dict.fromkeys(found)) if found else self

    def blanked(self, column: str, missing: Sequence[str]) -> Table:
        """With the cells of a column emptied where they hold one of the `missing` texts."""
        if not missing or self.is_list(column):
            return self
        return self.recoded(column, lambda texts: np.where(lookup(texts, missing) >= 0, "", texts).tolist())

    def recoded(self, column: str, rename: Callable[[list[str]], list[str]]) -> Table:
        """With other texts in place of a column's distinct ones."""
        distinct, codes = cells.encode(self.text(column))
        return self.changed({self.require(column): cells.from_codes(rename(distinct.to_pylist()), codes)})

    def lists(self, column: str) -> pa.Array:
        """A list a row, from a list column or from text."""
        lists = cells.plain(self._column(column), self.source)
        if cells.is_list(lists.type):
            return lists
        if pa.types.is_nested(lists.type):
            raise self._not_names(column)
        return _split(cells.text(lists))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def count(self, subject: str, rows: int, rest: str) -> None:
        """Note how many rows something holds for, summed over all the batches of the file."""
        counting = (note for note in self.notes if isinstance(note, _Count))
        old = next((note for note in counting if note.startswith(subject)), None)
        counts = {**(old.rows if old else {}), self.first_row: rows}
        note = _Count(f"{subject} {plural(sum(counts.values()), 'row')} {rest}")
        note.rows = counts
        self.notes[:] = [*(other for other in self.notes if other is not old), note]

    def doubt(self, column: str, name: str, rows: Bools, cause: str, code: str) -> None:
        """Warn that a name in these rows may mark a missing value, once for all the batches of the file."""
        subject = f"{self.source}, column {quoted(column)}: {quoted(name)} "
        found = np.flatnonzero(rows)
        if len(found) and not any(note.startswith(subject) for note in self.notes):
            where = ", ".join(str(self.first_row + row + 1) for row in found[:3].tolist())
            where = f"row {where}" if len(found) == 1 else f"rows {where}"
            where += " and more" if len(found) > 3 else ""
            way_out = f"if it marks a missing value, pass --missing {quoted(name)}"
            self.note(Doubt(f"{subject}({where}) {cause}: {way_out}", code))

    def listed_groups(self) -> list[str]:
        """The groups that the file lists apart from its rows, as only an archive of arrays can."""
        return []

    def by_token(self) -> Table:
        """With a row for each token, where the items are sequences."""
        return self

    def find(self, name: str) -> str | None:
        """The column of this name, in any case and with spaces for underscores."""
        found = self._by_key.get(column_key(name), [])
        found = [spell(name)] if len(found) > 1 and spell(name) in found else found
        if len(found) == 1 and found[0] in self.doubtful:
            raise InputError(
                f"{self.source}: several columns are named {quoted(found[0])}, and differ: rename or drop one"
            )
        if len(found) > 1:
            raise InputError(f"{self.source}: columns {listing(found)} both fit {name!r}: rename or drop one")
        return found[0] if found else None

    def require(self, name: str, option: str | None = None) -> str:
        found = self.find(name)
        if found is None:
            way_out = f"name the right one with {option}" if option else "add it"
            if self.origin and sum(bool(re.fullmatch(cells.DECIMAL, each)) for each in self.columns) > 2:
                way_out += ", or if these are data and no header row, name every column with --header A,B,..."
            raise InputError(
                f"{self.source}: no column {name!r} among "
                f"{listing([each for each in self.columns if each != RECORD], 12)}: {way_out}"
            )
        return found

    def is_list(self, column: str) -> bool:
        return cells.is_list(self._column(column).type)

    def is_numeric(self, column: str) -> bool:
        """Whether the column holds numbers, and nothing else but empty cells."""
        try:
            return not self._parse(column)[1].all()
        except InputError:
            return False

    def names(self, column: str, known: Sequence[str] = (), *, fold: bool = True) -> Names:
        """A name a row. `known` names come first, and lend their spelling."""
        if ("codes", column) not in self._read:
            self._read["codes", column] = self._encode(self._column(column), column)
        values, codes = self._read["codes", column]
        return self._unify(values, codes, column, known, fold)

    def name_sets(self, column: str, known: Sequence[str] = (), *, fold: bool = True) -> tuple[Names, Ints]:
        """Several names a row, as a list or as text: the distinct names and their rows, sorted."""
        lists = self.lists(column)
        names = self._unify(*self._encode(lists.flatten(), column), column, known, fold)
        row = np.repeat(np.arange(len(lists)), cells.list_sizes(lists))
        width = max(len(names.values), 1)
        pairs = np.sort((row * width + names.codes)[names.codes >= 0])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        return Names(names.values, (pairs % width).astype(np.int32)), pairs // width

    def numbers(self, column: str, *, empty: float | None = None) -> Floats:
        """A number a row, infinities included. An empty cell is refused, unless `empty` stands in for it."""
        values, blank = self._parse(column)
        if empty is None:
            self.refuse(blank, column, "is empty: fill it in, or remove the row")
            self.refuse(np.isnan(values), column, "is not a number: correct it, or remove the row")
            return values
        return values if np.isnan(empty) else np.where(np.isnan(values), empty, values)

    def stacked(self, columns: Collection[str], *, empty: float) -> Floats:
        """The `numbers` of several columns, as `[rows, columns]`."""
        values = np.empty((len(columns), len(self)))
        for i, column in enumerate(columns):
            values[i] = self.numbers(column, empty=empty)
        return np.ascontiguousarray(values.T)

    def matrix(self, column: str, width: int) -> Floats:
        """`[rows, width]` from lists of numbers, or from their text as pandas and NumPy print it."""
        lists = cells.plain(self._column(column), self.source)
        if cells.is_vector(lists.type):
            lists = cells.vector_lists(lists, self.source)
        elif not cells.is_list(lists.type):
            lists = pc.split_pattern_regex(pc.utf8_trim(self.text(column), "[]{}() \n"), r"[,\s]+")
        sizes = cells.list_sizes(lists)
        self.refuse(sizes != width, column, f"is not a list of {width} scores: give one for each of --labels")
        flat = lists.flatten()
        if not cells.is_text(flat.type):
            return cells.to_numpy(flat.cast(pa.float64()), null=np.nan).reshape(-1, width)

        def refuse(bad: Bools, cause: str) -> None:
            rows = np.asarray(bad.reshape(-1, width).any(axis=1))
            self.refuse(rows, column, "holds something that is not a number: correct it")

        return _parse_numbers(cells.text(flat), refuse, decimal_comma=False)[0].reshape(-1, width)

    def counts(self, column: str) -> Floats:
        """Finite numbers, 0 or more."""
        if cells.is_text(self._column(column).type):
            text = _without_blanks(self._without_thousands(self.text(column), column))
            percent = cells.matches(text, ".*%")
            self.refuse(percent, column, "is a percentage: give a count, or name the column share")
            # Among whole counts, `1.200` is hardly 1.2.
            marked = cells.matches(text, _ONE_THOUSANDS_MARK)
            if (marked | cells.matches(text, r"[0-9]+")).all():
                self.refuse(
                    marked, column, "may be a fraction or hold a thousands mark: write it without the mark"
                )
        values = self.numbers(column)
        self.refuse((values < 0) | (values > 1e15), column, "is not a count: give a number from 0 to 1e15")
        return values

    def text(self, column: str) -> pa.Array:
        """The cells as text."""
        return cells.text(self._column(column), self.source)

    def trimmed(self, column: str) -> pa.Array:
        """The cells as text, without the spaces around it."""
        if ("trimmed", column) not in self._read:
            self._read["trimmed", column] = pc.utf8_trim_whitespace(self.text(column))
        return self._read["trimmed", column]

    def refuse(self, rows: Bools, column: str, cause: str) -> None:
        """Raise for the first of these rows, if there is one."""
        if rows.any():
            raise self.error(int(np.argmax(rows)), column, cause)

    def error(self, row: int, column: str, cause: str) -> InputError:
        value = self._column(column)[row].as_py()
        shown = "the cell" if value is None or not str(value).strip() else quoted(value)
        return InputError(f"{self.where(row)}, column {quoted(column)}: {shown} {cause}")

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for column in self.columns:
            found.setdefault(column_key(column), []).append(column)
        return found

    def _column(self, name: str) -> pa.ChunkedArray:
        if ("cells", name) not in self._read:
            column = self.arrow.column(self.require(name))
            self._read["cells", name] = (
                unguard(column) if self.origin and column.type == cells.TEXT else column
            )
        return self._read["cells", name]

    def _parse(self, column: str) -> tuple[Floats, Bools]:
        array = cells.plain(self.arrow.column(self.require(column)), self.source)
        if cells.is_number(array.type) or pa.types.is_boolean(array.type):
            return _cast(array)
        text = self._without_thousands(cells.text(array), column)
        return _parse_numbers(
            text, lambda rows, cause: self.refuse(rows, column, cause), decimal_comma=self.decimal_comma
        )

    def _without_thousands(self, text: pa.Array, column: str) -> pa.Array:
        """Where a whole column is like `2.181` or `2,181`, the file's other columns say what the mark is."""
        head = [cell or "" for cell in text[:20].to_pylist()]
        for mark, other in (".,", ",."):
            grouped = rf"\s*[+-]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+\s*"
            either = rf"{grouped}|\s*[+-]?[0-9]*\s*"
            marked = (
                all(re.fullmatch(either, cell) for cell in head) and pc.match_substring(text, mark).true_count
            )
            if not marked or not cells.matches(text, either).all() or mark in self._decimal_marks:
                continue
            # Other formats store numbers with a point whatever their author typed.
            typed = self.origin == "text" and self.decimal_comma == (other == ",")
            if typed and other in self._decimal_marks:
                return pc.replace_substring(text, mark, "")
            if mark == "." and (self.decimal_comma or other in self._decimal_marks):
                self.refuse(cells.matches(text, grouped), column, _AMBIGUOUS.format("point"))
        return text

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some column of numbers uses where they cannot stand for thousands."""
        texts = [column for column in self.arrow.columns[:100] if cells.is_text(column.type)]
        marks = set()
        for column, mark in product(texts, ".,"):
            head, number = cells.text(column[:100]), rf"\s*[+-]?[0-9]*([{mark}][0-9]+)?\s*"
            fraction = rf"\s*[+-]?(0?[{mark}][0-9]+|[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}}))\s*"
            if cells.matches(head, number).all() and cells.matches(head, fraction).any():
                marks.add(mark)
        return marks

    def _encode(self, array: pa.Array, column: str) -> tuple[list[Any], Ints]:
        """The distinct values, and each row's position among them."""
        if pa.types.is_nested(array.type):
            raise self._not_names(column)
        try:
            raw, codes = cells.encode(array)
        except pa.ArrowNotImplementedError:
            raw, codes = cells.encode(cells.text(array, self.source))
        if len(raw) > limits.NAMES:
            raise InputError(
                f"{self.source}, column {quoted(column)}: {len(raw):,} distinct names are over the limit of "
                f"{limits.NAMES:,}: check that this is the right column"
            )
        return cells.values(raw), codes

    def _unify(self, values: list[Any], codes: Ints, column: str, known: Sequence[str], fold: bool) -> Names:
        names, merged = unify(values, codes, known, fold=fold)
        if merged:
            self.note(merge_note(f"{self.source}, column {quoted(column)}", merged))
        distinct = set(names.values)
        dotted = (name for name in names.values if name.endswith(".") and name[:-1] in distinct)
        if stopped := next(dotted, None):
            self.note(
                f"{self.source}, column {quoted(column)}: {quoted(stopped)} and {quoted(stopped[:-1])} count "
                "as two names; remove the full stop if they are one"
            )
        return names

    def _not_names(self, column: str) -> InputError:
        return InputError(
            f"{self.source}, column {quoted(column)}: holds lists or objects: give plain text or numbers"
        )


def _split(text: pa.Array) -> pa.Array:
    """Cells joined by `|`, or all printed as lists, which is how pandas writes a list column to CSV."""
    printed = rf"\s*(\[(\s*({_ELEMENT}),?)*\s*\]\s*)?"
    if not pc.any(pc.starts_with(text, "[")).as_py() or not cells.matches(text.drop_null(), printed).all():
        return pc.split_pattern(text, SEPARATOR)
    distinct, codes = cells.encode(text)
    sets = [
        [name[1:-1] if name[0] in "'\"" else name for name in re.findall(_ELEMENT, cell)]
        for cell in distinct.to_pylist()
    ]
    return cells.from_lists(sets).take(cells.from_numpy(codes, null=codes < 0))


class _Count(str):
    """A note that counts rows over the batches of a file. `rows` has the count of each, by its first row."""

    rows: dict[int, int]


def _parse_numbers(
    text: pa.Array, refuse: Callable[[Bools, str], None], *, decimal_comma: bool
) -> tuple[Floats, Bools]:
    """The numbers, and which cells are empty (and NaN). `decimal_comma` settles what `1,234` means."""
    try:
        return _cast(text)
    except pa.ArrowInvalid:
        text = _without_blanks(text)
    try:
        return _cast(text)
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    percent = cells.matches(text, r"[+-]?[0-9., ]*[0-9] ?%")
    text = _replace(_replace(text, percent, " %", "%"), percent, "%", "")
    text = _replace(text, cells.matches(text, _THOUSANDS_SPACES), " ", "")
    commas, thousands = cells.matches(text, _DECIMAL_COMMA), cells.matches(text, _THOUSANDS_COMMAS)
    if (thousands & ~commas).any():
        text = _replace(text, thousands, ",", "")
    elif decimal_comma or (commas & ~thousands).any():
        points = cells.matches(text, _THOUSANDS_POINTS)
        if cells.matches(text, rf"{_THOUSANDS_POINTS},[0-9]+").any():
            text = _replace(text, points, ".", "")
        elif commas.any():
            refuse(points, _AMBIGUOUS.format("point"))
        text = _replace(_replace(text, commas, ".", ""), commas, ",", ".")
    else:
        refuse(commas, _AMBIGUOUS.format("comma"))
    bad = ~cells.matches(text, _NUMBER) & cells.to_numpy(text.is_valid())
    refuse(bad, "is not a number: correct it, or remove the row")
    if percent.any():
        # As an exponent, since 14.78 / 100 is not the number that 0.1478 is.
        hundredths = pc.binary_join_element_wise(text, cells.scalar("e-2"), cells.scalar(""))
        text = pc.if_else(cells.from_numpy(percent), hundredths, text)
    return _cast(pc.utf8_ltrim(text, "+"))


def _cast(array: pa.Array) -> tuple[Floats, Bools]:
    numbers = array.cast(pa.float64(), safe=False)
    return cells.to_numpy(numbers, null=np.nan), cells.to_numpy(array.is_null())


def _without_blanks(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))


def _replace(text: pa.Array, rows: Bools, old: str, new: str) -> pa.Array:
    return (
        pc.if_else(cells.from_numpy(rows), pc.replace_substring(text, old, new), text) if rows.any() else text
    )
