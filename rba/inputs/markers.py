"""Names that may be no data: a marker for a missing value, or the word over a row of totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rba.core.arrays import Array, Bools
from rba.core.cautions import Doubt
from rba.core.errors import InputError
from rba.core.names import Names, key, lookup, quoted
from rba.files import cells
from rba.inputs.table import Table

_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "\\n", "?"}
_TOTAL = {"total", "totals", "subtotal", "subtotals", "sub-total", "grand total"}
_MAYBE_TOTAL = {"all", "overall", "sum"}


def looks_missing(name: str) -> bool:
    return key(name) in _MISSING


def blanked(table: Table, column: str, missing: Sequence[str]) -> Table:
    """The table, with the column's cells emptied where they hold one of the `missing` texts."""
    if not missing or table.is_list(column):
        return table
    distinct, codes = cells.encode(table.text(column))
    values = distinct.to_pylist()
    gone = np.append(lookup(values, missing) >= 0, True)[codes]
    return table.changed({column: cells.from_codes(values, np.where(gone, -1, codes))})


def read_names(table: Table, column: str, missing: Sequence[str], known: Sequence[str] = ()) -> Names:
    """A column of groups without the `missing` texts. Another marker for a missing value draws a warning."""
    if table.is_list(column):
        raise InputError(
            f"{table.source}, column {quoted(column)}: holds lists, but an item can have only one group: "
            "make a yes/no column for each identity, and audit one at a time or all with --each-group"
        )
    names = blanked(table, column, missing).names(column, known)
    for code, name in enumerate(names.values):
        if looks_missing(name):
            doubt(table, column, name, names.codes == code, "counts as a value of its own", "missing_marker")
    return names


def doubt(table: Table, column: str, name: str, rows: Bools, cause: str, code: str) -> None:
    """Warn of a name in these rows, once for all the batches of a file."""
    subject = f"{table.source}, column {quoted(column)}: {quoted(name)} "
    found = np.flatnonzero(rows)
    if len(found) and not any(note.startswith(subject) for note in table.notes):
        first = ", ".join(str(table.first_row + row + 1) for row in found[:3].tolist())
        where = f"row{'s' * (len(found) > 1)} {first}{' and more' * (len(found) > 3)}"
        way_out = f"if it marks a missing value, pass --missing {quoted(name)}"
        table.note(Doubt(f"{subject}({where}) {cause}: {way_out}", code))


class Totals:
    """Finds the rows of totals in a table of counts, wherever they stand, by the items under each name."""

    def __init__(self) -> None:
        self._items: dict[str, Counter[str]] = {}

    def add(self, table: Table, columns: Sequence[str], counts: Array | None) -> None:
        for column in columns if counts is not None else ():
            if not table.is_list(column):
                names = table.names(column)
                items = np.bincount(names.codes + 1, counts, len(names.values) + 1)[1:]
                self._items.setdefault(column, Counter()).update(dict(zip(names.values, items, strict=True)))

    def check(self, table: Table) -> None:
        """Refuse a name whose items are those of all the others, and warn of one that only sounds so."""
        for column, items in self._items.items():
            words = {name: key(name).rstrip(":") for name in items}
            sums = [name for name, word in words.items() if word in _TOTAL | _MAYBE_TOTAL]
            others = [count for name, count in items.items() if name not in sums]
            for name in sums:
                subject = f"{table.source}, column {quoted(column)}: the rows of {quoted(name)}"
                if len(others) > 1 and np.isclose(items[name], sum(others)):
                    raise InputError(
                        f"{subject} are totals of the others, and would count twice: remove them"
                    )
                if words[name] in _TOTAL:
                    table.note(Doubt(f"{subject} count as items: if they are totals, remove them", "totals"))
