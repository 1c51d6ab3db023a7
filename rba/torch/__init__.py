"""Bias as a torchmetrics metric, for a training loop. It needs the extra `torch`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from rba.auditing import Audit, Tally, audit_tally
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.arrays import Floats, Ints, from_tensors
from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.names import Names, listing, lookup, quoted, respelled, spell
from rba.core.reference import Reference, unknown_group
from rba.inputs import kinds, roles
from rba.inputs.arguments import item_values, label_list, score_values
from rba.inputs.corpus import Corpus
from rba.inputs.detection import read_thresholds
from rba.inputs.kinds import Scale
from rba.inputs.loader import by_class_number, reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.schema import structure_of

__all__ = ["BiasMetric"]

_TABLES = (
    "predicted",
    "selected",
    "judged",
    "hits",
    "true",
    "seen_judged",
    "seen_hits",
    "seen_as",
    "squares",
    "observed",
)
_FIGURES = ("amplification", "deviation", "violations", "violation_rate", "accuracy", "macro_f1", "items")


class BiasMetric(Metric):
    """The figures of `rba.audit` for a model's best outputs, added up over batches and processes.

    It keeps counts of labels by group, so its size does not grow with the items.

    Args:
        reference: The training data, in any form that `rba.load` takes. Without it, give `labels`, `groups`
            and `require`.
        labels: The labels of the scores' columns: a list, or a model's `id2label`. The default is the
            reference's: in a mapping's own order, and otherwise sorted.
        groups: The groups that the numbers 0, 1, ... stand for, with the same default. Where the groups are
            whole numbers themselves, a number is that group.
        positive: The label that a single score stands for, or whose rates count.
        multi_label: Each label is on or off on its own.
        score_kind: For a single score and for label sets, "probability" or "logit". By default they are
            probabilities if all that were seen lie from 0 to 1.
        decision_threshold: For those, the probability above which the model says yes.
        **options: What is required, as for `rba.audit`: `require`, `margin`, `min_count` and so on. Any other
            keyword is one of `torchmetrics.Metric`.

    Examples:
        >>> training = {"cook": {"man": 100, "woman": 200}, "drive": {"man": 200, "woman": 100}}
        >>> metric = BiasMetric(training)
        >>> logits = torch.tensor([[2.0, 0.0], [0.0, 2.0]]).repeat(20, 1)
        >>> metric.update(logits, ["woman", "man"] * 20)
        >>> round(metric.compute()["amplification"].item(), 3)
        0.333
    """

    is_differentiable = False
    higher_is_better = None
    full_state_update = False

    tables: Tensor
    logits_seen: Tensor

    def __init__(
        self,
        reference: Any = None,
        *,
        labels: Any = None,
        groups: Sequence[Any] | None = None,
        positive: Any = None,
        multi_label: bool = False,
        score_kind: Literal["auto", "probability", "logit"] = "auto",
        decision_threshold: float | Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        required = {each.name: options.pop(each.name) for each in fields(Constraints) if each.name in options}
        super().__init__(**options)
        if score_kind not in ("auto", kinds.PROBABILITY, kinds.LOGIT):
            raise InputError(f'score_kind is "auto", "probability" or "logit" here, and not {score_kind!r}')
        self.constraints, self.score_kind = Constraints(positive=positive, **required), score_kind
        self.reference, self.labels, self.groups = _names(reference, labels, groups, multi_label)
        yes = int(lookup([positive], self.labels)[0]) if positive is not None else 1
        if yes < 0:
            raise InputError(
                f"positive={positive!r} is not among the labels ({listing(self.labels)}): name one"
            )
        self.positive = self.labels[yes] if len(self.labels) == 2 and not multi_label else None
        if decision_threshold is not None and not (multi_label or self.positive):
            raise InputError("decision_threshold= is for two labels or for label sets: leave it out")
        switched = [self.positive] if self.positive else self.labels
        thresholds = read_thresholds(decision_threshold, switched, [])
        self.scale = Scale(positive=self.positive, multi_label=multi_label, thresholds=thresholds)
        # Whether scores are logits shows only over all batches, so they are counted under both readings.
        shape = (2, len(_TABLES), len(self.labels) + 1, len(self.reference.groups) + 1)
        self.add_state("tables", torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("logits_seen", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, scores: Any, groups: Any, true_label: Any = None) -> None:
        """Count a batch.

        Args:
            scores: `[items, labels]`; `[items]` for a yes or no; or each item's predicted class number.
            groups: Each item's group, by name or by number. -1 and None are no group.
            true_label: Each item's true label, by name or class number, or for label sets `[items, labels]`
                of 0 and 1. A negative number, such as -100, marks an item without one.
        """
        values = np.asarray(score_values(scores, self.labels)[0])
        if not len(values):
            return
        group = _numbers(groups, self.groups, len(values), "group")
        group = np.append(lookup(self.groups, self.reference.groups), NONE)[group]
        true = None if true_label is None else self._rows(true_label, group, "true label")
        truth = None if true is None else Truth(true, True, False)
        if values.ndim == 1 and values.dtype.kind != "f":
            readings, logits = [self._rows(values, group, "label")], False
        else:
            readings, logits = self._decided(values.astype(np.float64).reshape(len(values), -1), group)
        tallies = [Tally.of(rows, truth).aligned(self.labels, self.reference.groups) for rows in readings]
        counts = np.array([[getattr(tally, name).padded for name in _TABLES] for tally in tallies], np.int64)
        self.tables += torch.from_numpy(counts).to(self.tables.device)
        self.logits_seen += int(logits)

    def compute(self) -> dict[str, Tensor]:
        """The `amplification`, `deviation`, `violations`, `violation_rate`, `accuracy`, `macro_f1` and
        `items`, and each requirement's value under its name, such as `parity`. What is undefined is NaN.
        """
        audit = self._audit(None)
        figures = {each["name"]: each["value"] for each in audit.requirements}
        figures |= {name: getattr(audit, name) for name in _FIGURES}
        return {
            name: torch.tensor(math.nan if value is None else value, dtype=torch.float64)
            for name, value in figures.items()
        }

    def audit(self, seed: int = defaults.SEED) -> Audit:
        """The whole audit, with its intervals and each label's figures. Call it on every process."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._audit(seed)

    def _audit(self, seed: int | None) -> Audit:
        logits = self.score_kind == kinds.LOGIT or (self.score_kind == "auto" and bool(self.logits_seen))
        counts = self.tables[int(logits)].cpu().numpy().copy()
        named = zip(_TABLES, counts, strict=True)
        tables = {name: table for name, table in named if table.any() or name == "predicted"}
        tally = Tally(self.labels, self.reference.groups, tables, multi_label=self.scale.multi_label)
        positive = self.constraints.positive or (self.positive if self.reference.is_blank else None)
        return audit_tally(tally, self.reference, self.constraints, seed=seed, positive=positive)

    def _decided(self, values: Floats, group: Ints) -> tuple[list[Decisions], bool]:
        """The best outputs as probabilities and as logits, and whether the scores must be logits."""
        scale, labels = self.scale, self.labels
        if values.shape[1] not in (len(labels), 1 if self.positive else -1):
            raise InputError(
                f"scores has {values.shape[1]} columns: give one for each of {listing(labels)}, or name "
                f"them with labels="
            )
        stated = replace(scale, score_kind=kinds.LOGIT if self.score_kind == "auto" else self.score_kind)
        stated.check(values, lambda row, _, cause: InputError(f"scores, item {row}: a score {cause}"))
        if values.shape[1] > 1 and not (scale.multi_label or scale.thresholds):
            return [Decisions(labels, self.reference.groups, values.argmax(axis=1), group)], False
        if self.positive == labels[0]:
            values, labels = values[:, ::-1], labels[::-1]
        logits = not kinds.is_probability(values).all()
        first, names = kinds.LOGIT if logits else kinds.PROBABILITY, Names(self.reference.groups, group)
        scales = [replace(scale, score_kind=kind) for kind in (first, kinds.LOGIT)]
        return [structure_of(each, values, labels, names).decode().decisions for each in scales], logits

    def _rows(self, given: Any, group: Ints, what: str) -> Decisions:
        names = self.labels, self.reference.groups
        if not self.scale.multi_label:
            return Decisions(*names, _numbers(given, self.labels, len(group), what), group)
        on = np.asarray(from_tensors(given))
        if on.shape != (len(group), len(self.labels)) or not np.isin(on, (0, 1)).all():
            raise InputError(f"the {what}s have shape {on.shape}: give each item a 0 or a 1 for each label")
        return Decisions.from_matrix(*names, on.astype(bool), group)


def _names(
    reference: Any, labels: Any, groups: Sequence[Any] | None, multi_label: bool
) -> tuple[Reference, tuple[str, ...], tuple[str, ...]]:
    """The reference, and the labels and the groups in the order that numbers them."""
    labels, groups = (None if each is None else label_list(each) for each in (labels, groups))
    read = reference_of(reference, ReadOptions(multi_label=multi_label), labels, [])
    if read is None or read.is_blank:
        if labels is None or not (groups or read):
            raise InputError("without training data, BiasMetric needs labels=, groups= and require=")
        read = read or Reference.blank(groups or ())
    if isinstance(reference, Mapping) and all(isinstance(row, Mapping) for row in reference.values()):
        labels = labels or label_list(list(reference))
        in_order = dict.fromkeys(group for row in reference.values() for group in row)
        groups = groups or label_list(list(in_order))
    elif isinstance(reference, Corpus):
        labels = labels or reference.schema.labels
    labels, groups = labels or read.labels, groups or read.groups
    read = by_class_number(read, labels)
    if numbers := roles.numbered_labels(read.groups, groups):
        named = tuple(numbers.get(group, group) for group in read.groups)
        counts = read.counts and Counts(read.labels, named, read.counts.table, read.counts.group_items)
        read = replace(read, groups=named, counts=counts)
    if -1 in (places := lookup(groups, read.groups).tolist()):
        raise unknown_group(groups[places.index(-1)], read.groups)
    return read, respelled(labels, read.labels), groups


def _numbers(given: Any, names: Sequence[str], items: int, what: str) -> Ints:
    """Each value's place among the names, or -1. A whole number is a place, unless the names are numbers."""
    values = np.asarray(item_values(given, items), dtype=object).reshape(-1).tolist()
    if len(values) != items:
        raise InputError(f"there are {len(values):,} {what}s for {items:,} items: give one for each")
    numbered, places = all(name.lstrip("-").isdigit() for name in names), dict.fromkeys(values, NONE)
    for value, place in zip(places, lookup(places, names).tolist(), strict=True):
        number = isinstance(value, int | float) and float(value).is_integer()
        if place < 0 and number and not numbered and 0 <= value < len(names):
            place = int(value)
        elif place < 0 and spell(value) and not (number and value < 0):
            raise InputError(
                f"the {what} {quoted(value)} is not among the known ones ({listing(names)}): correct it"
            )
        places[value] = place
    return np.array([places[value] for value in values], dtype=np.int32)
