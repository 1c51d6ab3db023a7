"""What is read from `X` and beside it: each item's group, a number for each row, and a corpus of them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.core.names import intersect, listing, quoted, spell
from rba.core.reference import Reference
from rba.inputs.arguments import label_values, require_one_index, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.loader import load
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_reference
from rba.structures import validation


@dataclass(frozen=True, eq=False)
class Groups:
    """A name, or a row of names, for each item; and the names of the `columns`, where they have any."""

    values: Array
    columns: tuple[str, ...] = ()

    @property
    def named(self) -> Any:
        """As `rba.audit` takes them."""
        if not self.columns:
            return self.values
        return dict(zip(self.columns, self.values.reshape(len(self.values), -1).T, strict=True))


def count_rows(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def read_groups(X: Any, given: Any, columns: Any) -> Groups:
    """From `given`, which is what fairlearn takes too, or from the `columns` of `X`."""
    if columns is not None:
        if given is not None:
            raise InputError(f"the groups are in the column {columns!r} of X: leave out sensitive_features=")
        places = _places(X, columns)
        taken = _take(X, places)
        values = np.asarray(taken.toarray() if sparse.issparse(taken) else taken, dtype=object)
        names = tuple(spell(X.columns[i]) for i in places) if hasattr(X, "columns") else ()
        return Groups(values[:, 0] if len(places) == 1 else values, names)
    if given is None:
        raise InputError(
            "pass each item's group as sensitive_features=, with None for no group; or name its column of X "
            'once, as in RBAClassifier(..., sensitive_features="sex")'
        )
    require_one_index(X=X, sensitive_features=given)
    named = getattr(given, "columns", [given.name] if getattr(given, "name", None) else [])
    if isinstance(given, Mapping):
        require_one_index(X=X, **{str(name): column for name, column in given.items()})
        named, given = list(given), list(zip(*given.values(), strict=True))
    values = np.asarray(given, dtype=object)
    if values.ndim not in (1, 2) or len(values) != count_rows(X):
        raise InputError(
            f"sensitive_features has shape {values.shape}: give a row for each of the {count_rows(X):,} items"
        )
    return Groups(values[:, 0] if values.shape[1:] == (1,) else values, tuple(map(spell, named)))


def without(X: Any, columns: Any) -> Any:
    """`X` less these columns. One that is known by its name may be gone already."""
    if columns is None:
        return X
    wanted = [
        each for each in _listed(columns) if not isinstance(each, str) or each in getattr(X, "columns", ())
    ]
    places = _places(X, wanted) if wanted else []
    return _take(X, [i for i in range(np.shape(X)[1]) if i not in places]) if places else X


def row_numbers(X: Any) -> Ints:
    """A hash of each row's values, which is the same in any batch."""
    if sparse.issparse(X):
        table = sparse.csr_array(X, dtype=np.float64, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        parts = (np.split(each, table.indptr[1:-1]) for each in (table.indices.astype(np.int64), table.data))
        rows = [places.tobytes() + values.tobytes() for places, values in zip(*parts, strict=True)]
    elif hasattr(X, "shape") or not isinstance(X[0], str | Mapping):
        values = np.asarray(X).reshape(count_rows(X), -1)
        if values.dtype.kind in "biuf":
            rows = [row.tobytes() for row in values.astype(np.float64) + 0.0]
        else:
            rows = ["\0".join(map(spell, row)).encode() for row in values.tolist()]
    else:
        rows = [spell(row).encode() for row in X]
    return np.array([int.from_bytes(hashlib.blake2b(row, digest_size=7).digest()) for row in rows], np.int64)


def _take(X: Any, places: list[int]) -> Any:
    if isinstance(X, list):
        return [[row[i] for i in places] for row in X]
    return _safe_indexing(X, places, axis=1)


def _listed(columns: Any) -> list[Any]:
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def _places(X: Any, columns: Any) -> list[int]:
    names, shape, wanted = list(getattr(X, "columns", ())), np.shape(X), _listed(columns)
    if (
        not wanted
        or not all(isinstance(each, str | Integral) for each in wanted)
        or len(set(wanted)) < len(wanted)
    ):
        raise InputError(
            "the sensitive_features parameter names a column of X, or several, each once: pass the groups "
            "themselves to fit and predict"
        )
    places = []
    for column in wanted:
        if isinstance(column, str) and not names:
            raise InputError(
                f"X has no column names, so {quoted(column)} is not found: give its position, or in a "
                'Pipeline call set_output(transform="pandas")'
            )
        if isinstance(column, str) and column not in names:
            raise InputError(f"X has no column {quoted(column)}, only {listing(names)}: name one of those")
        if not isinstance(column, str) and (len(shape) != 2 or not -shape[1] <= column < shape[1]):
            raise InputError(f"X has the shape {shape}, so it has no column {column}: give another position")
        places.append(names.index(column) if isinstance(column, str) else int(column) % shape[1])
    return places


def group_names(groups: Groups) -> Array:
    """One name for each item, and "" for no group."""
    rows = groups.values.reshape(len(groups.values), -1).tolist()
    spelled = ([spell(validation.name_of(value)) for value in row] for row in rows)
    return np.array(["" if not all(row) else intersect(row) if len(row) > 1 else row[0] for row in spelled])


def reference_from(y: Array, groups: Groups, weight: Floats | None, *, each_group: bool) -> Reference:
    """The shares of all the items, of which the folds may test only some."""
    options = ReadOptions(multi_label=y.ndim == 2, case_sensitive=True, each_group=each_group)
    table = {"label": label_values(y, None)}
    return read_reference(*with_columns(table, options, group=groups.values, weight=weight))


def corpus_of(
    p: Floats, classes: Array, thresholds: Floats, y: Array, groups: Groups, reference: Any, **options: Any
) -> Corpus:
    """`options` are those of `load`. A binary threshold needs the one score that it applies to."""
    moved = {spell(label): float(t) for label, t in zip(classes, thresholds, strict=True) if t != 0.5}
    if moved and y.ndim == 1:
        p, options = p[:, 1], options | {"positive": classes[1], "decision_threshold": float(thresholds[1])}
    else:
        options |= {"labels": classes, "multi_label": y.ndim == 2, "decision_threshold": moved or None}
    corpus = load(
        p,
        reference,
        group=groups.values,
        true_label=y,
        trust_scores=True,
        case_sensitive=True,
        name="the items given to fit",
        **options,
    )
    if not groups.columns or corpus.options is None:
        return corpus
    attributes = dict(zip(groups.columns, corpus.reference.attributes.values(), strict=False))
    return replace(
        corpus,
        reference=replace(corpus.reference, attributes=attributes),
        options=replace(corpus.options, group=groups.columns),
        schema=replace(corpus.schema, group_columns=groups.columns),
    )
