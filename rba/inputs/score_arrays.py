"""Scores in an `.npz` file: one label an item, label sets, or a linear chain."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rba.core.arrays import Array, Floats, Ints
from rba.core.counts import positions
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.names import file_name, listing, lookup, merge_note, quoted, spell
from rba.core.reference import unknown_group
from rba.files.cells import to_array
from rba.files.npz import read_npz, read_shapes
from rba.files.packing import format_of
from rba.inputs import detection, ids, kinds, roles
from rba.inputs.corpus import Part
from rba.inputs.groups import known_groups, membership_of
from rba.inputs.kinds import Scale
from rba.inputs.layout import EXCLUSIVE, Layout, Target, check_joinable
from rba.inputs.options import ReadOptions
from rba.inputs.reader import EmptyTable, TableSource, is_path
from rba.inputs.roles import WeightColumns
from rba.inputs.table import Table
from rba.structures import Chain, Choice, MultiLabel, Structure

# The array that gives each form away, and its label and group axes.
FORMS = {"scores": (1, 2), "label_scores": (-1, 1), "emissions": (2, None)}


class ArrayTable(Table):
    """An `.npz` file. Its ids, groups and truth are the columns, and so are read as a table's are."""

    def __init__(self, arrays: Mapping[str, Array], source: str, rows: int, options: ReadOptions) -> None:
        usual = ["ids", "count", options.id, options.weight, options.count]
        columns = {}
        for name in dict.fromkeys(name for name in usual + _of_tokens(options) if name in arrays):
            array = arrays[str(name)]
            by_token = "emissions" in arrays and name not in usual
            if array.shape[:1] != (rows,) or (array.ndim > 1 and not by_token):
                raise InputError(
                    f"{source}: {name} has shape {array.shape}: give one for each of {rows:,} items"
                )
            if array.ndim == 1:
                columns["id" if name == "ids" else name] = to_array(array)
        super().__init__(pa.Table.from_arrays(list(columns.values()), names=list(columns)), source)
        self.arrays, self._rows, self._options = arrays, rows, options

    @classmethod
    def load(cls, path: Path, options: ReadOptions, only: Collection[str] | None = None) -> ArrayTable:
        shapes = read_shapes(path)
        forms = [name for name in FORMS if name in shapes]
        if len(forms) != 1:
            raise InputError(
                f"{path}: has the arrays {listing(shapes)}: give exactly one of scores, label_scores and "
                "emissions"
            )
        shape = shapes[forms[0]]
        if not shape or not shape[0]:
            raise EmptyTable(f"{path}: is empty, with no items: check the step that wrote it")
        if only is not None and "lengths" in only and forms == ["emissions"]:
            only = [*only, "emissions"]
        wanted = [name for name in shapes if (only is None or name in only) and name not in options.ignore]
        return cls(read_npz(path, wanted), file_name(path), shape[0], options)

    def where(self, row: int) -> str:
        return f"{self.source}, row {row} from 0" + (f" ({cited})" if (cited := self.cite_id(row)) else "")

    def listed_groups(self) -> list[str]:
        """`groups`, where it names an axis of the scores or of `membership`."""
        options = self._options
        given = not options.blind and not self.arrays.keys().isdisjoint([*options.group, "group"])
        return self.listed("groups") if "groups" in self.arrays and not given else []

    def token_mask(self) -> Array:
        """For sequences, `[N, T]`: which places hold a token."""
        emissions, lengths = self.array("emissions"), self.floats("lengths", (len(self),))
        most = emissions.shape[1] if emissions.ndim > 1 else 0
        if (bad := ~((lengths >= 1) & (lengths <= most) & (lengths == np.floor(lengths)))).any():
            raise InputError(
                f"{self.where(int(bad.argmax()))}: the length {lengths[bad.argmax()]:g} does not fit: give "
                f"a whole number from 1 to {most}"
            )
        return np.arange(most) < lengths[:, None]

    def by_token(self) -> ArrayTable:
        """A row for each token, to which its sequence lends what it has. Other items stay as they are."""
        if "emissions" not in self.arrays:
            return self
        mask, arrays, options = self.token_mask(), {}, self._options
        item = np.nonzero(mask)[0]
        for name in _of_tokens(options):
            if name is not None and name in self.arrays:
                array = self.array(name)
                arrays[name] = array[item] if array.ndim == 1 else self.array(name, mask.shape)[mask]
        tokens = _Tokens(arrays, self.source, len(item), options)
        tokens.sequences, tokens.item, tokens.notes = self, item, self.notes
        return tokens

    def array(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        if name not in self.arrays:
            raise InputError(f"{self.source}: has no array {name!r} among {listing(self.arrays)}: add it")
        array = self.arrays[name]
        if shape is not None and array.shape != shape:
            raise InputError(f"{self.source}: {name} has shape {array.shape}: give it the shape {shape}")
        return array

    def listed(self, name: str) -> list[str]:
        array = self.array(name)
        if array.ndim != 1 or not len(array):
            raise InputError(f"{self.source}: {name} has shape {array.shape}: give a list of names")
        return [spell(value) for value in array]

    def floats(self, name: str, shape: tuple[int, ...] | None = None) -> Floats:
        array = self.array(name, shape)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{self.source}: {name} holds text: save numbers")
        narrow = array.dtype.kind == "f" and array.itemsize <= 4
        return array.astype(np.float32 if narrow else np.float64, copy=False)


class _Tokens(ArrayTable):
    sequences: ArrayTable
    item: Ints

    def where(self, row: int) -> str:
        return self.sequences.where(int(self.item[row]))


def _of_tokens(options: ReadOptions) -> list[str | None]:
    """The arrays that a chain may give for each token."""
    usual = ["group", "true_label", "true_group", *(f"true_{name}" for name in options.group)]
    return [*usual, options.true_label, *options.group, *options.within, *options.true_group]


def is_npz(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".npz" or (suffix not in (".xlsx", ".xlsm", ".ods", ".zip") and format_of(path) == "zip")


def holds_chains(source: TableSource) -> bool:
    if not is_path(source):
        return False
    path = Path(source)
    path = min(path.glob("*.npz"), default=path) if path.is_dir() else path
    return path.is_file() and is_npz(path) and "emissions" in read_shapes(path)


class ScoreArrays(Layout):
    def __init__(self, table: ArrayTable, target: Target) -> None:
        self.target, options = target, target.options
        self.form = next(name for name in FORMS if name in table.arrays)
        self.predicted = self.form != "emissions" and table.array(self.form).ndim == 3
        self.labels = target.match(table.listed("labels"), table)
        self.groups = self._groups(table) if self.predicted else target.groups
        self.optional = self._optional(table)
        self.model = spell(table.array("model", ()).item()) or None if "model" in table.arrays else None
        self.weight = WeightColumns.find(table, options)
        self.weight.describe(table, options)
        if self.form == "emissions" or self.predicted:
            self.refuse_options(table.source, "predicted groups" if self.predicted else "chains", "blind")
        if self.predicted or options.blind:
            self.refuse_options(table.source, "group probabilities", "within")
        self.refuse_options(table.source, "arrays", "score_column", "positive", "score_prefix", "score_kind")
        if sets := self.form == "label_scores":
            check_joinable(self.labels, table.source)
        else:
            self.refuse_options(
                table.source, EXCLUSIVE, "multi_label", "decision_threshold", "lower_is_better"
            )
        kind = kinds.LOGIT if options.score_kind == "auto" else options.score_kind
        thresholds = detection.read_thresholds(options.decision_threshold, self.labels, table.notes)
        scale = Scale(score_kind=kind, lower_is_better=options.lower_is_better)
        scale = options.scale or detection.with_thresholds(scale, thresholds)
        self.scale: Scale = replace(scale, multi_label=sets)
        if options.score_kind == "auto" and scale.score_kind == kinds.LOGIT:
            self._refuse_probabilities(table)
        detection.note_scale(table, self.scale, assumed=False)

    def read(self, table: Table) -> Part:
        if not isinstance(table, ArrayTable) or self._optional(table) != self.optional:
            raise InputError(f"{table.source}: has other arrays than the first shard: give all the same")
        roles.id_column(table, self.target.options)
        given, weights = ids.of_rows(table), self.weight.read(table)
        if self.form == "emissions":
            chain, tokens = self._chain(table)
            return Part(chain, given, self._truth(tokens), weights=weights)
        marginals = self._structure(table, "log_marginals") if "log_marginals" in self.optional else None
        structure, shares = self._structure(table, self.form), self._membership(table)
        return Part(structure, given, self._truth(table), marginals, weights=weights, membership=shares)

    def _membership(self, table: ArrayTable) -> Floats | None:
        if not self.target.options.blind:
            return None
        names = self._groups(table)
        chances = table.floats("membership", (len(table), len(names)))
        return membership_of(chances, names, self.groups, table.where)

    def _structure(self, table: ArrayTable, name: str) -> Structure:
        scores, codes, group_scores = self._scores(table, name), None, None
        options, groups = self.target.options, self.groups
        if options.blind:
            codes = np.full(len(table), NONE)
        elif not self.predicted:
            names = known_groups(table, roles.group_columns(table, options), options, groups)
            groups, codes = names.values, names.codes
        elif self.form == "label_scores":
            group_scores = self._log(table, "group_scores", table.floats("group_scores", scores.shape[:2]))
            group_scores = _in_order(group_scores, 1, self._group_order(table))
        try:
            if self.form == "scores":
                return Choice(scores, labels=self.labels, groups=groups, group_codes=codes)
            return MultiLabel(
                scores, labels=self.labels, groups=groups, group_codes=codes, group_scores=group_scores
            )
        except InputError as error:
            # Only now is a second pass worth it, to name the row.
            _check(table, name, scores, Scale(multi_label=self.scale.multi_label))
            if group_scores is not None:
                _check(table, "group_scores", group_scores, Scale())
            raise InputError(f"{table.source}: {error}") from None

    def _scores(self, table: ArrayTable, name: str) -> Floats:
        """Log-scores, with labels and groups in the order of the first shard."""
        scores = table.floats(name, table.array(self.form).shape)
        label_axis, group_axis = FORMS[self.form]
        axes = 3 if self.predicted or self.form == "emissions" else 2
        if scores.ndim != axes or scores.shape[label_axis] != len(self.labels):
            wanted = {"scores": "L, groups", "label_scores": "groups, L", "emissions": "tokens, L"}[self.form]
            raise InputError(
                f"{table.source}: {name} has shape {scores.shape}: give [items, {wanted}] with L = "
                f"{len(self.labels)} labels"
            )
        scores = self._log(table, name, scores, self._label_order(table))
        if self.predicted and group_axis is not None:
            if scores.shape[group_axis] - len(self.groups) not in (0, 1):
                raise InputError(
                    f"{table.source}: {name} has a group axis of {scores.shape[group_axis]}: give "
                    f'{len(self.groups)}, or {len(self.groups) + 1} with "no group" last'
                )
            scores = _in_order(scores, group_axis, self._group_order(table))
        return scores

    def _log(self, table: ArrayTable, name: str, values: Floats, order: Ints | None = None) -> Floats:
        """An array as log-scores, with its labels put in `order`."""
        kind = kinds.LOGIT if name == "log_marginals" else self.scale.score_kind
        if kind != kinds.LOGIT and not (inside := kinds.is_probability(values)).all():
            place = np.unravel_index(inside.argmin(), values.shape)
            raise InputError(
                f"{table.source}: {name}{list(map(int, place))} is {values[place]:g}, which is not a "
                "probability: correct it, or pass --score-kind logit"
            )
        if order is None:
            return Scale(score_kind=kind).log_scores(values, self.labels)
        values = _in_order(values, FORMS[self.form][0], order)
        return replace(self.scale, score_kind=kind).log_scores(values, self.labels)

    def _chain(self, table: ArrayTable) -> tuple[Chain, ArrayTable]:
        """The chain, and a table with a row a token."""
        emissions, order, tags = self._scores(table, "emissions"), self._label_order(table), len(self.labels)
        options = self.target.options
        mask, tokens = table.token_mask(), table.by_token()
        group = np.full(mask.shape, NONE, dtype=np.int32)
        columns = roles.group_columns(tokens, options)
        names = known_groups(tokens, columns, options, self.groups)
        group[mask] = names.codes
        transitions = self._log(table, "transitions", table.floats("transitions", (tags, tags)))
        start, end = (
            self._log(table, name, table.floats(name, (tags,)))[order] if name in table.arrays else None
            for name in ("start", "end")
        )
        try:
            chain = Chain(
                emissions,
                transitions=transitions[np.ix_(order, order)],
                lengths=mask.sum(axis=1),
                labels=self.labels,
                groups=names.values,
                group_codes=group if any(table.array(name).ndim > 1 for name in columns) else group[:, 0],
                start=start,
                end=end,
            )
        except InputError as error:
            raise InputError(f"{table.source}: {error}") from None
        return chain, tokens

    def _truth(self, table: ArrayTable) -> Truth | None:
        options, groups = self.target.options, self.target.groups
        columns = roles.TruthColumns.find(table, options)
        if options.blind and not columns.groups:
            columns = replace(columns, groups=roles.given_group_columns(table, options))
        truth = columns.read(table, options, self.labels, groups, trained=self.target.labels)
        groups = groups if truth is None else truth.decisions.groups
        if "true_labels" not in table.arrays:
            return truth
        on = table.array("true_labels", (len(table), len(self.labels)))
        if on.dtype.kind != "b" and not (on.dtype.kind in "iuf" and ((on == 0) | (on == 1)).all()):
            raise InputError(f"{table.source}: true_labels holds other values than 0 and 1: save booleans")
        group = np.full(len(table), NONE) if truth is None else truth.decisions.group
        on = _in_order(on, 1, self._label_order(table))
        decisions = Decisions.from_matrix(self.labels, groups, on, group)
        return Truth(decisions, True, truth is not None and truth.has_groups)

    def _groups(self, table: ArrayTable) -> tuple[str, ...]:
        given, known = table.listed("groups"), self.target.groups
        places = lookup(given, known).tolist()
        if min(places) < 0:
            raise unknown_group(given[places.index(-1)], known, table.source)
        groups = tuple(known[i] for i in places)
        if len(set(groups)) < len(groups):
            raise InputError(f"{table.source}: groups ({listing(given)}) names a group twice: name each once")
        if merged := [pair for pair in zip(given, groups, strict=True) if pair[0] != pair[1]]:
            table.note(merge_note(table.source, merged))
        return groups

    def _label_order(self, table: ArrayTable) -> Ints:
        return _order(self.labels, self.target.match(table.listed("labels"), table), table.source)

    def _group_order(self, table: ArrayTable) -> Ints:
        return _order(self.groups, self._groups(table), table.source)

    def _optional(self, table: ArrayTable) -> set[str]:
        names = {*FORMS, "ids", "log_marginals", "true_label", "true_labels", "true_group", "count"}
        return names & set(table.arrays)

    def _refuse_probabilities(self, table: ArrayTable) -> None:
        """Arrays hold log-scores. What is plainly a model's probabilities would be misread without a sign."""
        scores = table.floats(self.form)
        if self.form == "emissions" or not scores.size or not kinds.is_probability(scores[:100]).all():
            return
        rows = scores.reshape(len(scores), -1)
        proper = kinds.sums_to_one(rows) if self.form == "scores" else kinds.is_probability(rows)
        if proper.all() and (rows != np.floor(rows)).any():
            raise InputError(
                f"{table.source}: {self.form} looks like probabilities, where log-scores belong: pass "
                "--score-kind probability or --score-kind logit"
            )


def _order(wanted: tuple[str, ...], given: tuple[str, ...], source: str) -> Ints:
    if differing := sorted(set(wanted) ^ set(given)):
        raise InputError(
            f"{source}: differs from the first shard in {quoted(differing[0])}: give all shards the same "
            "labels and groups"
        )
    return positions(wanted, given)


def _in_order(array: Array, axis: int, order: Ints) -> Array:
    """No copy if it is in order already. What lies past `order`, as "no group" does, stays last."""
    if (order == np.arange(len(order))).all():
        return array
    return array.take(np.concatenate([order, np.arange(len(order), array.shape[axis])]), axis)


def _check(table: Table, name: str, scores: Floats, scale: Scale) -> None:
    rows = scores.reshape(len(scores), -1)
    scale.check(rows, lambda row, _, cause: InputError(f"{table.where(row)}: a value of {name} {cause}"))
