"""The outputs for some items, by name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import Names, listing, lookup, quoted, spell
from rba.rule.decoding import PartOutput
from rba.structures import validation
from rba.structures.base import Output

if TYPE_CHECKING:
    import pandas as pd

    from rba.rule.predictions_file import OnWorkers


class Predictions:
    """The decisions for some items, in the order of the input, from `rba.calibrate` or `Rule.apply`.

    `labels` and `groups` are arrays with an entry for each item, or for sequences each token. `to_frame` and
    `to_csv` give them with their ids, and `rba.audit` takes them as they are.

    Examples:
        >>> import rba
        >>> rule = rba.Rule(labels=("0", "1"), groups=("f", "m"), offsets=np.array([[0, 0], [1.0, 0]]))
        >>> decided = rule.apply([[2.0, 1.5], [2.0, 1.5]], group=["f", "m"])
        >>> decided.labels.tolist(), decided.labels_like([0, 1]).tolist()
        (['1', '0'], [1, 0])
    """

    def __init__(self, parts: Callable[[], Iterator[PartOutput]], workers: OnWorkers | None = None) -> None:
        self._parts, self._workers = parts, workers

    @cached_property
    def labels(self) -> Array:
        """A name for each item, or with label sets a tuple of names. They are text: see `labels_like`."""
        return _joined([_label_names(each.output.decisions) for each in self._parts()])

    @property
    def scores(self) -> Floats:
        """For continuous scores, each item's new score."""
        raise InputError("these predictions are labels, and not continuous scores: use .labels")

    @property
    def ranks(self) -> Ints:
        """For rankings, each candidate's rank in its query: from 1, and 0 for those that are not shown."""
        raise InputError("these predictions are no rankings: calibrate with query= and top= to get ranks")

    def labels_like(self, values: Any) -> Array:
        """The labels in the type of `values`: your own column of labels, or a classifier's `classes_`.

        For label sets, `values` is a table of 0 and 1 with a column for each label, and so is the result.
        """
        return _labels_like([each.output.decisions for each in self._parts()], values)

    @cached_property
    def groups(self) -> Array:
        """A name for each item; None for no group."""
        decisions = (each.output.decisions for each in self._parts())
        return _joined([_named(rows.groups, rows.group) for rows in decisions])

    @cached_property
    def choices(self) -> list[Any]:
        """For each item: its candidate's row, its sequence of tags, or a custom decoder's own `output`."""
        return [choice for each in self._parts() for choice in _choices(each.output)]

    @cached_property
    def probabilities(self) -> Floats:
        """In distribution mode, the adjusted probabilities, in the shape of the structure's scores."""
        return np.concatenate([each.probabilities() for each in self._parts()] or [np.zeros(0)])

    def to_frame(self) -> pd.DataFrame:
        """The rows of `predictions.csv` as a pandas data frame, indexed by id."""
        import pandas as pd
        import pyarrow as pa

        from rba.rule.predictions_file import prediction_columns

        frames, items = [], 0
        for each in self._parts():
            frames.append(pa.table(prediction_columns(each.part, each.output, items)).to_pandas())
            items += len(each.output.scores)
        return pd.concat(frames or [pd.DataFrame(columns=["id", "label", "group"])]).set_index("id")

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write them as `predictions.csv`, whole or not at all."""
        from rba.files.output import staged_file

        with staged_file(Path(path), overwrite=overwrite) as stage:
            self._write(stage)
            if not stage.exists() or not stage.stat().st_size:
                stage.write_text("id,label,group\n", encoding="utf-8")

    def _write(self, predictions: Path, probabilities: Path | None = None) -> None:
        from rba.rule.predictions_file import write_outputs

        if self._workers is None or not self._workers.write(predictions, probabilities):
            write_outputs(self._parts(), predictions, probabilities)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictions, (partial(iter, list(self._parts())),)

    def __len__(self) -> int:
        return sum(len(each.output.scores) for each in self._parts())

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.labels[:5])) + (", ..." if len(self.labels) > 5 else "")
        return f"<Predictions ({len(self):,}): {shown}>"


class AdjustedScores(Predictions):
    """The predictions of a calibration or a rule for continuous scores: new `scores`, in input order."""

    def __init__(self, scores: Floats, group: Names, ids: Array) -> None:
        self._scores, self._group, self._ids = scores, group, ids

    @property
    def scores(self) -> Floats:
        return self._scores

    @cached_property
    def groups(self) -> Array:
        return _named(self._group.values, self._group.codes)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns()).set_index("id")

    def _parts(self) -> Iterator[PartOutput]:
        raise InputError("these predictions are continuous scores, and have no labels: use .scores")

    def _columns(self) -> dict[str, Array]:
        return {"id": self._ids, "score": self._scores, "group": self.groups}

    def _write(self, predictions: Path, probabilities: Path | None = None) -> None:
        from rba.files.writers import write_csv

        write_csv(predictions, self._columns())

    def __reduce__(self) -> tuple[Any, ...]:
        return AdjustedScores, (self._scores, self._group, self._ids)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        return f"<Predictions ({len(self):,}): {np.array2string(self._scores, threshold=6)}>"


def _joined(names: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, dtype=object), *names])


def _named(names: Sequence[str], codes: Ints) -> Array:
    # Code -1 reads the None at the end.
    return np.array([*names, None], dtype=object)[codes]


def _label_names(decisions: Decisions) -> Array:
    names = _named(decisions.labels, decisions.label)
    if decisions.row is None:
        return names
    return np.fromiter(map(tuple, _split(names, decisions.row, len(decisions))), object, len(decisions))


def _choices(output: Output) -> list[Any]:
    if output.choice is None:
        raise InputError("only candidates, chains and custom decoders have choices: use .labels")
    if output.item is not None and output.choice.dtype != object:
        return _split(_label_names(output.decisions), output.item, len(output.scores))
    return list(output.choice.tolist())


def _split(values: Array, owner: Ints, count: int) -> list[list[Any]]:
    flat, ends = values.tolist(), np.searchsorted(owner, np.arange(count + 1)).tolist()
    return [flat[start:stop] for start, stop in pairwise(ends)]


def _labels_like(parts: Sequence[Decisions], values: Any) -> Array:
    """See `Predictions.labels_like`."""
    given = np.asarray(values)
    if given.ndim == 2 and all(part.multi_label for part in parts):
        names = tuple(map(spell, getattr(values, "columns", range(given.shape[1]))))
        return np.concatenate([given[:0], *(_table(part, names, given.dtype) for part in parts)])
    if given.ndim != 1 or any(part.multi_label for part in parts):
        raise InputError(
            f"the labels to go by have shape {given.shape}: give a column of labels, or for label sets a "
            "table of 0 and 1"
        )
    distinct = [value for value in dict.fromkeys(given.tolist()) if spell(validation.name_of(value))]
    own, names = np.array(distinct, dtype=given.dtype), tuple(map(spell, distinct))
    found = [given[:0]]
    for part in parts:
        place = _places(part, names)[part.label]
        if (part.label == NONE).any():
            found.append(np.where(part.label == NONE, None, own.astype(object)[place]))  # type: ignore[call-overload]
        else:
            found.append(own[place])
    return np.concatenate(found)


def _table(part: Decisions, names: tuple[str, ...], dtype: Any) -> Array:
    on, (row, label) = np.zeros((len(part), len(names)), dtype), part.pairs()
    on[row, _places(part, names)[label]] = 1
    return on


def _places(part: Decisions, names: tuple[str, ...]) -> Ints:
    place = lookup(part.labels, names)
    # A binary score names only its positive label, and the other may have been made up.
    if len(place) == len(names) == 2 and not part.multi_label and (place < 0).sum() == 1:
        place = np.where(place < 0, 1 - place.max(), place)
    label = part.pairs()[1]
    if (lacking := label[place[label] < 0]).size:
        raise InputError(
            f"the predicted label {quoted(part.labels[lacking[0]])} is none of {listing(names)}: give values "
            "that hold every label"
        )
    return place
