"""Read the models' outputs, whether they are scores or predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import lookup
from rba.core.reference import Reference
from rba.files import cells
from rba.files.cells import to_array
from rba.files.shards import shards
from rba.inputs import ids, roles
from rba.inputs.arguments import is_table, label_values, with_columns
from rba.inputs.corpus import Corpus, Part
from rba.inputs.groups import with_groups
from rba.inputs.loader import load
from rba.inputs.options import ReadOptions
from rba.inputs.reader import is_path, read_batches, read_table
from rba.inputs.rows import open_predictions
from rba.inputs.splits import read_corpus
from rba.inputs.table import Table
from rba.rule.predictions import Predictions
from rba.structures import Structure

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model's rows in its own order, piece by piece. The tokens of a sequence share its id.

    `parts` is empty for predictions. Without `has_ids`, the ids are item numbers from 0. `weights`,
    `membership` and `sampled` are as in a corpus, row by row. `unnamed` holds the options that name a column
    which it lacks. It was read beside `reference`, and its scores were cut at `threshold`.
    """

    name: str
    pieces: Sequence[tuple[Decisions, Truth | None]]
    ids: pa.Array
    position: Ints
    has_ids: bool
    notes: Sequence[str]
    parts: Sequence[Callable[[], Part]] = ()
    group_predicted: bool = False
    positive: str | None = None
    weights: Array | None = None
    sampled: bool = False
    membership: Floats | None = None
    unnamed: Sequence[str] = ()
    reference: Reference | None = None
    threshold: float | None = None

    @property
    def decisions(self) -> list[Decisions]:
        """Its own and the true ones, of every piece."""
        return [each for rows, truth in self.pieces for each in (rows, truth and truth.decisions) if each]

    @property
    def lacks_groups(self) -> bool:
        """Blind decisions have none, and a table of predictions need have none."""
        return not self.group_predicted and all((rows.group == NONE).all() for rows, _ in self.pieces)


def read_models(
    sources: Mapping[str, Any],
    thresholds: Sequence[Any],
    reference: Reference | None,
    options: ReadOptions,
    columns: Json,
) -> tuple[list[ModelFile], Reference]:
    """The models, and a reference with all their groups: without one, the blank one of the first with groups.

    `columns` are `group`, `true_label`, `true_group`, `id` and `weight`, each as `load` takes it.
    """
    opened = [
        _open(name, source, reference, replace(options, decision_threshold=threshold), dict(columns))
        for (name, source), threshold in zip(sources.items(), thresholds, strict=True)
    ]
    read = {}
    for each in sorted(opened, key=lambda each: each.lacks_group_column):
        read[each.name] = each.read(reference)
        reference = reference or read[each.name].reference
    assert reference is not None
    files = [read[name] for name in sources]
    _require_named_columns(files, options, columns)
    if options.each_group:
        groups = {group for file in files for each in file.decisions for group in each.groups}
        reference = with_groups(reference, sorted(groups))
    return files, reference


@dataclass(frozen=True, eq=False)
class _Opened:
    """A model before its groups are known. `table` is its table, or its first shard; a corpus has none."""

    name: str
    source: Any
    options: ReadOptions
    table: Table | None = None
    unnamed: Sequence[str] = ()

    @property
    def lacks_group_column(self) -> bool:
        return self.table is not None and not roles.given_group_columns(self.table, self.options)

    def read(self, reference: Reference | None) -> ModelFile:
        name, source, options = self.name, self.source, self.options
        if self.table is not None and not _holds_scores(
            self.table.without(options.ignore), reference, options
        ):
            table = source if source is self.table else read_table(source, **_hints(options))
            return replace(_predicted(name, table, reference, options), unnamed=self.unnamed)
        threshold = options.decision_threshold
        if not isinstance(source, Corpus):
            source = read_corpus(reference, source, replace(options, prediction=None))
        elif threshold is not None:
            raise InputError(f"{name}: a corpus is already read: give decision_threshold= to rba.load")
        stated = float(threshold) if isinstance(threshold, Real) else None
        return replace(_decoded(name, source), unnamed=self.unnamed, threshold=stated)


def _open(
    name: str, source: Any, reference: Reference | None, options: ReadOptions, columns: Json
) -> _Opened:
    if isinstance(source, Structure):
        columns["group"] = None
        source = load(source, reference, each_group=options.each_group, **columns)
    if isinstance(source, Corpus):
        return _Opened(name, source, options)
    if isinstance(source, Predictions):
        source = source.to_frame().reset_index()
        columns |= {"group": None, "id": None}
    elif not is_table(source):
        if not hasattr(source, "__getitem__"):
            raise InputError(
                f"{name}: a {type(source).__name__} is no model: give a table, a corpus, predicted labels, "
                "or a calibration's .predictions"
            )
        if np.asarray(source[:1]).dtype.kind == "f" and (np.asarray(source) % 1).any():
            raise InputError(
                f"{name}: an array of scores needs its labels' names: pass rba.load(scores, ...)"
            )
        source = {"label": label_values(source, None)}
    elif is_path(source) and Path(source, PREDICTIONS_FILE).is_file():
        source = Path(source, PREDICTIONS_FILE)
    columns["true_label"] = label_values(columns.get("true_label"), None)
    source, options = with_columns(source, options, **columns)
    sharded = is_path(source) and Path(source).is_dir()
    if is_path(source) and (shards(Path(source))[0] if sharded else Path(source)).suffix.lower() == ".npz":
        return _Opened(name, source, options)
    # A file is read only once, as it may be a pipe.
    hints = _hints(options)
    table = next(read_batches(source, **hints)) if sharded else read_table(source, name=name, **hints)
    unnamed = _absent_columns(table, options)
    return _Opened(name, source if sharded else table, replace(options, **unnamed), table, [*unnamed])


def _hints(options: ReadOptions) -> Json:
    return {"header": options.header, "expect": options.expect, "row_names": not options.id}


def _require_named_columns(
    files: Sequence[ModelFile], options: ReadOptions, columns: Mapping[str, Any]
) -> None:
    """Any one model may bring the truth and the weights, but one must if they were named."""
    holders = {
        "true_label": [f for f in files if any(truth and truth.has_labels for _, truth in f.pieces)],
        "true_group": [f for f in files if any(truth and truth.has_groups for _, truth in f.pieces)],
        "weight": [f for f in files if f.sampled],
    }
    for role, having in holders.items():
        asked = getattr(options, role) or columns.get(role) is not None
        if asked and all(role in file.unnamed for file in having):
            raise InputError(
                f"no model has the column that --{role.replace('_', '-')} names: name the right one"
            )


def _absent_columns(table: Table, options: ReadOptions) -> Json:
    """None for each option that names a column which this table lacks, and another may have."""
    named = {"true_label": [options.true_label], "true_group": options.true_group, "weight": [options.weight]}
    return {role: None for role, names in named.items() if any(n and not table.find(n) for n in names)}


def _holds_scores(table: Table, reference: Reference | None, options: ReadOptions) -> bool:
    if options.prediction and table.find(options.prediction):
        return False
    if options.score_column and table.find(options.score_column):
        return True
    label = next(
        filter(None, (table.find(name) for name in (options.label, "label", "labels") if name)), None
    )
    if label is None:
        return True
    column = roles.id_column(table, options)
    if column and table.find("score") and len(ids.first_rows(ids.read_ids(table, column))[1]) < len(table):
        return True
    names = [name.removeprefix(options.score_prefix or "") for name in table.columns]
    labels = (reference and reference.labels) or roles.label_names(table, label, options)
    named = np.array(table.columns)[lookup(names, labels) >= 0]
    # The candidates that `calibrate` chose keep all their columns.
    return not table.find("candidate") and any(map(table.is_numeric, named.tolist()))


def _decoded(name: str, corpus: Corpus) -> ModelFile:
    pieces, keys, items, weights, members, count = [], [], [], [], [], 0
    for part in (load_part() for load_part in corpus.parts):
        output, size = part.structure.decode(), len(part.structure)
        item = np.arange(size) if output.item is None else output.item
        own = np.arange(count, count + size) if part.ids is None else part.ids
        pieces.append((output.decisions, part.truth))
        keys.append(ids.keys(to_array(own[item])))
        items.append(item + count)
        weights.append(None if part.weights is None else part.weights[item])
        members += [] if part.membership is None else [part.membership]
        count += size
    item = np.concatenate(items)
    each = [
        np.ones(len(rows)) if given is None else given for rows, given in zip(items, weights, strict=True)
    ]
    return ModelFile(
        name,
        pieces,
        pa.concat_arrays(keys),
        np.arange(len(item)) - np.searchsorted(item, item),
        part.ids is not None,
        corpus.notes,
        parts=corpus.parts if part.structure.enumerates else (),
        group_predicted=not part.structure.group_known,
        positive=corpus.rated,
        weights=None if all(given is None for given in weights) else np.concatenate(each),
        sampled=corpus.sampled,
        reference=corpus.reference,
        membership=np.concatenate(members) if members else None,
    )


def _predicted(name: str, table: Table, reference: Reference | None, options: ReadOptions) -> ModelFile:
    notes: list[str] = []
    if options.prediction and not table.find(options.prediction) and table.find("label"):
        options = replace(options, prediction=None)
    if not roles.given_group_columns(table, options):
        table = table.with_column("group", pa.nulls(len(table), pa.string()))
    reference, batches = open_predictions(table, reference, options, notes)
    rows = next(batches)
    # The reader's last checks refuse a table without groups, which another file may supply.
    if (rows.decisions.group != NONE).any():
        list(batches)
    column = roles.id_column(table, options)
    keys = ids.keys(ids.read_ids(table, column) if column else cells.from_numpy(np.arange(len(table))))
    repeated = len(keys.unique()) < len(keys)
    tokens = repeated and table.find("position") and table.is_numeric("position")
    if rows.shares or (rows.weights is not None and not options.weight and (repeated or not column)):
        raise InputError(
            f"{table.source}: holds counts or shares, and a paired comparison needs the items: "
            "give each a row with its id, or use rba audit"
        )
    position = table.numbers("position").astype(np.int64) if tokens else np.zeros(len(table), np.int64)
    return ModelFile(
        name,
        [(rows.decisions, rows.truth)],
        keys,
        position - position.min(),
        bool(column),
        notes,
        positive=options.positive,
        weights=rows.weights,
        sampled=options.weight is not None,
        reference=reference,
    )
