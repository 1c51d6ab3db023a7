"""`predictions.csv` and `probabilities.csv`: written part by part, here or by Dask, and read back."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files import cells
from rba.files.cells import to_array
from rba.files.writers import CsvWriter, typed_columns
from rba.inputs import ids, roles
from rba.inputs.corpus import Corpus, Part
from rba.inputs.groups import read_groups
from rba.inputs.options import ReadOptions
from rba.inputs.reader import TableSource, read_table
from rba.inputs.rows import predicted_column
from rba.inputs.table import Table, column_key
from rba.rule.decoding import PartOutput
from rba.structures import Candidates, Chain, MultiLabel
from rba.structures.base import Output

_DEFAULTS = ReadOptions()
_OURS = ("id", "label", "labels", "group", "candidate", "position")


class PredictionWriter:
    """Give it the parts in order. Items without ids are numbered from `first` across all of them."""

    def __init__(self, path: Path | str, first: int = 0) -> None:
        self._csv, self._items = CsvWriter(path), first
        self._names: list[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._csv.__exit__(kind, error, trace)

    def write(self, part: Part, output: Output) -> None:
        columns = prediction_columns(part, output, self._items)
        self._names = self._names or list(columns)
        if differing := sorted(set(columns) ^ set(self._names)):
            raise InputError(
                f"only some shards have the column {quoted(differing[0])}: give all the same columns"
            )
        own = {
            name: typed
            for name, typed in typed_columns(part.columns).items()
            if column_key(name) not in _OURS
        }
        self._csv.write(columns, own)
        self._items += len(output.scores)


def prediction_columns(part: Part, output: Output, first_item: int = 0) -> dict[str, Any]:
    """The rows of `predictions.csv` as Arrow arrays: a row an item, or a token."""
    decisions = output.decisions
    columns = {"id": _ids_of(part, len(output.scores), first_item)}
    if output.item is not None:
        columns["id"] = columns["id"].take(cells.from_numpy(output.item))
        columns["position"] = cells.from_numpy(_positions(output.item))
    labels = cells.from_codes(decisions.labels, decisions.label)
    if decisions.row is None:
        columns["label"] = labels
    else:
        offsets = cells.from_numpy(np.searchsorted(decisions.row, np.arange(len(decisions) + 1)))
        columns["labels"] = pa.LargeListArray.from_arrays(offsets, cells.plain(labels))
    columns["group"] = cells.from_codes(decisions.groups, decisions.group)
    if isinstance(part.structure, Candidates) and output.choice is not None:
        columns["candidate"] = cells.from_numpy(_positions(part.structure.item)[output.choice])
        if part.columns is not None:
            columns.update(_passed_through(part.columns, output.choice, decisions))
    return columns


def read_outputs(
    source: TableSource, corpus: Corpus, options: ReadOptions = _DEFAULTS
) -> Iterator[tuple[Part, Decisions, Array | None]]:
    """Each part, the file's decisions for its items, and `choice` as in an `Output`.

    Rows are matched by id. Decisions have the structure's labels and groups, then any others that the file
    names. A candidate's choice is -1 if the item has none with those labels and that group.
    """
    table = read_table(source, name="predictions", expect=options.expect, row_names=not options.id)
    column = roles.id_column(table, options)
    keys = ids.keys(
        cells.from_numpy(np.arange(len(table))) if column is None else ids.read_ids(table, column)
    )
    used = np.zeros(len(table), dtype=bool)
    given, items = None, 0
    for number, load in enumerate(corpus.parts, 1):
        part = load()
        structure = part.structure
        if given is None:
            group = read_groups(table, roles.group_columns(table, options), options, structure.groups)
            label = predicted_column(table, options)
            given = roles.read_labels(table, label, options, structure.labels, group.values, group.codes)
        wanted = ids.keys(_ids_of(part, len(structure), items))
        lengths = structure.lengths if isinstance(structure, Chain) else None
        rows = _rows(table, keys, wanted, items, lengths, numbered=column is None)
        used[rows], items = True, items + len(structure)
        decisions, choice = _take(given, rows), None
        if isinstance(structure, Candidates):
            named = table.numbers("candidate", empty=-1)[rows] if table.find("candidate") else None
            choice = _chosen(structure, decisions, named)
        elif isinstance(structure, Chain) and decisions.row is None:
            choice = np.full(structure.emissions.shape[:2], NONE)
            choice[np.arange(structure.emissions.shape[1]) < structure.lengths[:, None]] = decisions.label
        # Before the last part is handed over, as the caller may not ask for another.
        if number == len(corpus.parts) and not used.all():
            raise InputError(
                f"{table.where(int(used.argmin()))}: is a duplicate, or no item of the split "
                f"({corpus.name}): give one row for each item"
            )
        yield part, decisions, choice


def _ids_of(part: Part, count: int, first: int) -> pa.Array:
    return cells.whole(to_array(np.arange(first, first + count) if part.ids is None else part.ids))


def _positions(item: Ints) -> Ints:
    """Each row's position among the rows of its item."""
    order = np.argsort(item, kind="stable")
    sizes = np.bincount(item)
    positions = np.empty(len(item), np.int64)
    positions[order] = np.arange(len(item)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return positions


def _passed_through(table: pa.Table, rows: Ints, decisions: Decisions) -> dict[str, Any]:
    """The chosen candidates' own columns. One that has a name of ours, but another meaning, is renamed."""
    chosen, columns = table.take(cells.from_numpy(rows)), {}
    for name in table.column_names:
        role = column_key(name)
        if role in ("id", "labels" if decisions.multi_label else "label"):
            continue
        if role == "group":
            groups = Table(chosen, "candidates").names(name, decisions.groups)
            if np.array_equal(groups.codes, decisions.group):
                continue
        columns[f"input_{name}" if role in _OURS else name] = chosen.column(name)
    return columns


def _rows(
    table: Table, keys: pa.Array, wanted: pa.Array, start: int, lengths: Ints | None, *, numbered: bool
) -> Ints:
    """The row of each wanted item, or of each of its tokens."""
    if lengths is None and keys[start : start + len(wanted)].equals(wanted):
        return np.arange(start, start + len(wanted))
    item = cells.to_numpy(pc.index_in(keys, value_set=wanted), null=-1)
    mine = np.flatnonzero(item >= 0)
    sizes = np.ones(len(wanted), np.int64) if lengths is None else lengths
    position: Array = np.zeros(len(mine))
    if lengths is not None:
        position = table.numbers("position")[mine] if table.find("position") else _positions(item[mine]) * 1.0
    fits = (position >= 0) & (position < sizes[item[mine]]) & (position == np.floor(position))
    starts = np.cumsum(sizes) - sizes
    rows = np.full(int(sizes.sum()), -1)
    # Backwards, so that of two rows for one place the later is left over.
    rows[(starts[item[mine[fits]]] + position[fits].astype(np.int64))[::-1]] = mine[fits][::-1]
    if (rows < 0).any():
        missing = wanted[int(np.searchsorted(starts, (rows < 0).argmax(), side="right")) - 1].as_py()
        why = ", as there is no id column and ids are row numbers" if numbered else ""
        raise InputError(
            f"{table.source}: a row for the id {quoted(missing)} is missing{why}: give one for each "
            f"{'item' if lengths is None else 'token'} of the split, with its id"
        )
    return rows


def _take(decisions: Decisions, rows: Ints) -> Decisions:
    group = decisions.group[rows]
    if decisions.row is None:
        return Decisions(decisions.labels, decisions.groups, decisions.label[rows], group)
    starts = np.searchsorted(decisions.row, rows)
    row = np.repeat(np.arange(len(rows)), np.searchsorted(decisions.row, rows, side="right") - starts)
    return Decisions(
        decisions.labels, decisions.groups, decisions.label[starts[row] + _positions(row)], group, row
    )


def _chosen(structure: Candidates, decisions: Decisions, named: Array | None) -> Ints:
    """Each item's candidate with these labels and group: the one that the file names, or else the best."""
    item, width = structure.item.astype(np.int64), len(decisions.labels)
    (row, label), (given_item, given_label) = structure.decisions.pairs(), decisions.pairs()
    shared = np.isin(item[row] * width + label, given_item * width + given_label)
    sizes = np.bincount(row, minlength=len(item))
    fits = (np.bincount(row[shared], minlength=len(item)) == sizes) & (
        np.bincount(given_item, minlength=len(structure))[item] == sizes
    )
    rows = np.flatnonzero(fits & (structure.decisions.group == decisions.group[item]))
    is_named = np.zeros(len(item), bool) if named is None else _positions(item) == named[item]
    rows = rows[np.lexsort((-rows, structure.scores[rows], is_named[rows]))]
    choice = np.full(len(structure), -1)
    choice[item[rows]] = rows
    return choice


def write_outputs(
    parts: Iterable[PartOutput], predictions: Path, probabilities: Path | None = None, first: int = 0
) -> None:
    """`first` is the number of the first item, which stands in for ids."""
    with ExitStack() as files:
        decisions, items = files.enter_context(PredictionWriter(predictions, first)), first
        adjusted = None if probabilities is None else files.enter_context(CsvWriter(probabilities))
        for each in parts:
            decisions.write(each.part, each.output)
            if adjusted is not None:
                adjusted.write(_probability_columns(each.part, each.output, each.probabilities(), items))
            items += len(each.output.scores)


def _probability_columns(
    part: Part, output: Output, probabilities: Floats, first_item: int
) -> dict[str, Any]:
    """A row an item, token or candidate. With predicted groups, a row for each item and group."""
    structure = part.structure
    columns = prediction_columns(part, output, first_item)
    if isinstance(structure, Candidates):
        rows = np.arange(len(structure.item))
        every = Output(output.scores, structure.decisions, choice=rows, item=structure.item)
        columns = prediction_columns(part, every, first_item)
        del columns["position"]
        if "probability" in columns:
            columns["input_probability"] = columns.pop("probability")
        return {**columns, "probability": probabilities}

    columns = {name: columns[name] for name in ("id", "position", "group") if name in columns}
    if output.item is not None:
        probabilities = probabilities[output.item, cells.to_numpy(columns["position"])]
    elif probabilities.ndim == 3:
        by_group = probabilities if isinstance(structure, MultiLabel) else probabilities.transpose(0, 2, 1)
        item, group = np.indices(by_group.shape[:2]).reshape(2, -1)
        columns["id"] = columns["id"].take(cells.from_numpy(item))
        columns["group"] = cells.from_codes(
            structure.groups, np.where(group < len(structure.groups), group, -1)
        )
        probabilities = by_group.reshape(len(item), -1)
    if clash := sorted(columns.keys() & set(structure.labels)):
        raise InputError(f"the label {clash[0]!r} has the name of a column of probabilities.csv: rename it")
    return {**columns, **dict(zip(structure.labels, np.ascontiguousarray(probabilities.T), strict=True))}


_HEADER = re.compile(rb'(?:"[^"]*"|[^"\n])*\n')


@dataclass(frozen=True, eq=False)
class OnWorkers:
    """`answer` gives the output for a part, its number, and the number of its first item."""

    scheduler: str
    parts: Sequence[Callable[[], Part]]
    sizes: Sequence[int]
    answer: Callable[[Part, int, int], PartOutput]

    def write(self, predictions: Path, probabilities: Path | None) -> bool:
        """False if the files are still to be written: the cluster is gone, or the shards' headers differ."""
        from rba.solve.shards import connected, each_result

        paths = [predictions] if probabilities is None else [predictions, probabilities]
        jobs = zip(self.parts, count(), accumulate(self.sizes, initial=0))
        with ExitStack() as stack:
            try:
                client = stack.enter_context(connected(self.scheduler))
            except InputError:
                return False
            files, headers = [stack.enter_context(path.open("wb")) for path in paths], {}
            for texts in each_result(partial(_formatted, self.answer, len(paths)), jobs, client):
                for file, (header, rows) in zip(files, texts, strict=True):
                    if file not in headers:
                        headers[file] = header
                        file.write(header)
                    if header != headers[file]:
                        return False
                    file.write(rows)
        return True


def _formatted(
    answer: Callable[[Part, int, int], PartOutput],
    files: int,
    load: Callable[[], Part],
    number: int,
    first: int,
) -> list[tuple[bytes, bytes]]:
    """One part's header and rows for each file."""

    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, str(i)) for i in range(files)]
        write_outputs([answer(load(), number, first)], paths[0], paths[1] if files > 1 else None, first)
        texts = [path.read_bytes() for path in paths]
    ends = [found.end() if (found := _HEADER.match(text)) else 0 for text in texts]
    return [(text[:end], text[end:]) for text, end in zip(texts, ends, strict=True)]
