"""Read the texts: a column of a table, or COCO's captions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files import cells
from rba.files.jsonfile import read_json
from rba.inputs.arguments import is_table
from rba.inputs.reading import TableSource, is_path, read_batches
from rba.inputs.table import Table


def text_batches(source: TableSource, column: str) -> Iterator[Table]:
    """A JSON document gives the rows of its `annotations`, and a list or array of texts one column."""
    name = "texts"
    if is_path(source) and Path(source).suffix.lower() == ".json":
        # Otherwise the table reader takes it as JSON Lines, or says what is wrong with it.
        with suppress(InputError):
            document = read_json(source)
            if isinstance(document, Mapping) and isinstance(document.get("annotations"), list):
                source, name = document["annotations"], str(source)
    elif isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1:
        source = source if is_table(source) else {column: source}
    return read_batches(source, name=name, expect=[column], row_names=True)


def texts_of(table: Table, column: str) -> list[str]:
    """A text a row. A cell may hold a list of them, between which no phrase runs on."""
    column = table.require(column, "--text")
    kind = table.arrow.column(column).type
    if pa.types.is_struct(kind.value_type if table.is_list(column) else kind):
        raise InputError(
            f"{table.source}: the column {quoted(column)} holds records, such as a chat's messages: put the "
            "text to be read in a column of its own"
        )
    if table.is_list(column):
        rows = cells.plain(table.arrow.column(column), table.source).to_pylist()
        return [" | ".join(map(cells.as_text, row or ())) for row in rows]
    return [text or "" for text in table.text(column).to_pylist()]
