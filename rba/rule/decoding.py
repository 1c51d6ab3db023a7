"""From a part of a corpus to its outputs: the items that solvers and rules see, and a rule's answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.counts import positions
from rba.core.decisions import NONE, Truth
from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.inputs import kinds
from rba.inputs.corpus import Part
from rba.rule.terms import Terms, places
from rba.structures import Chain, Choice, MultiLabel, Structure
from rba.structures.base import Output, Smoothed
from rba.structures.draws import Hash, draws_of
from rba.structures.items import Items, Usage
from rba.structures.objective import Objective, chances, for_accuracy


@dataclass(frozen=True, eq=False)
class PartOutput:
    """One part and its output. Where the answer is a distribution, it is `priced` smoothed under
    `penalty`.
    """

    part: Part
    output: Output
    penalty: Floats | None = None
    priced: Structure | None = None

    def probabilities(self) -> Floats:
        return self.smoothed().probabilities

    def smoothed(self) -> Smoothed:
        if self.penalty is None:
            raise InputError('decisions have no probabilities: calibrate with mode="distribution"')
        structure = distribution_of(self.part) if self.priced is None else self.priced
        return structure.smooth(self.penalty, weight=self.part.weights)


def distribution_of(part: Part) -> Structure:
    return part.structure if part.marginals is None else part.marginals


@dataclass(frozen=True, kw_only=True)
class View:
    """How to turn parts into `Items`.

    groups: those of the totals. A structure's own come first.
    by_truth: labels also count by whether the item truly has them, which a decision judges by the model's
        belief.
    measures: hand over the true labels and groups too, for measuring. A rule never does.
    thresholds: the decision thresholds that were taken off the scores.
    """

    groups: tuple[str, ...]
    objective: Objective = "likelihood"
    distribution: bool = False
    by_truth: bool = False
    measures: bool = False
    thresholds: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    draws: Hash = "polynomial"

    def items(self, part: Part, first: int = 0) -> Items:
        """`first` is the number of the part's first item, which stands in for ids."""
        structure = distribution_of(part) if self.distribution else part.structure
        believed = measured = None
        if self.by_truth or part.membership is not None:
            # A structure that cannot be charged by label is refused here.
            membership = Usage.members(len(self.groups), structure.item_groups(), part.membership)
            believed = Usage(
                membership, chances(structure, self._shifts(structure)) if self.by_truth else None
            )
            measured = self._measured(part, membership) if self.measures else None
        if self.objective == "accuracy":
            structure = for_accuracy(structure, self._shifts(structure))
        return Items(
            structure, part.weights, believed, measured, partial(_draws, part, first, self.seed, self.draws)
        )

    def _shifts(self, structure: Structure) -> Floats:
        if not self.thresholds:
            return np.zeros(len(structure.labels))
        return kinds.threshold_logits(self.thresholds, structure.labels)

    def _measured(self, part: Part, membership: Floats) -> Usage | None:
        truth = part.truth
        if self.by_truth and (truth is None or not truth.has_labels):
            raise InputError(
                "a limit on error rates needs the true labels: add a true_label column, or use --true-label"
            )
        regrouped = part.membership is not None and truth is not None and truth.has_groups
        if truth is None or not (regrouped or self.by_truth):
            return None
        if regrouped:
            place = np.append(positions(truth.decisions.groups, self.groups), NONE)
            group = truth.decisions.group
            if (unknown := group[(place[group] == NONE) & (group != NONE)]).size:
                raise InputError(
                    f"the true group {quoted(truth.decisions.groups[unknown[0]])} has no column: add one"
                )
            membership = Usage.members(len(self.groups), place[group])
        return (
            Usage(membership, *_true_and_false(truth, part.structure.labels))
            if self.by_truth
            else Usage(membership)
        )


def _true_and_false(truth: Truth, labels: tuple[str, ...]) -> tuple[Floats, Floats]:
    """Which labels each item has, and which it is known not to have."""
    decisions = truth.decisions
    row, label = decisions.pairs()
    true = np.zeros((len(decisions), len(labels) + 1))
    # A label that the model lacks lands in the last column.
    true[row, positions(decisions.labels, labels)[label]] = 1
    known = np.ones(len(decisions), dtype=bool) if decisions.multi_label else decisions.label != NONE
    return true[:, :-1], (1 - true[:, :-1]) * known[:, None]


def _draws(part: Part, first: int, seed: int, kind: Hash) -> Array:
    return draws_of(
        np.arange(first, first + len(part.structure)) if part.ids is None else part.ids, seed, kind
    )


def view_of(rule: Terms, structure: Structure) -> View:
    own = places(structure.labels, rule.labels, "label") if rule.thresholds else ()
    thresholds = {
        name: rule.thresholds.get(rule.labels[i], 0.5) for name, i in zip(structure.labels, own, strict=False)
    }
    return View(
        groups=structure.groups,
        objective=rule.objective,
        by_truth=rule.slopes is not None,
        thresholds=thresholds,
        seed=rule.seed,
        draws=rule.draws,
    )


def decide(rule: Terms, part: Part, first: int = 0) -> PartOutput:
    """The rule's answer for a part whose thresholds are already taken off, and whose first item is
    `first`.
    """
    structure = part.structure
    require_labels(structure, rule.labels)
    if rule.blind != (part.membership is not None):
        raise InputError(
            "a blind rule, and no other, decides by P(group): give it as membership=, or in columns"
        )
    view, (penalty, columns) = view_of(rule, structure), rule.charges(structure.labels, structure.groups)
    output = replace(view.items(part, first), temperature=rule.temperature).decode(penalty, columns)
    if output.decisions.multi_label != rule.multi_label and structure.enumerates:
        wanted = "a set of labels" if rule.multi_label else "one label"
        raise InputError(f"the rule is for {wanted} an item, and these scores are not: use another rule")
    if rule.mode != "distribution":
        return PartOutput(part, output)
    items = replace(replace(view, distribution=True).items(part, first), temperature=rule.temperature)
    priced, own, _ = items.priced(penalty, columns)
    return PartOutput(part, output, own, priced)


def require_labels(structure: Structure, labels: tuple[str, ...]) -> None:
    """No other labels than a rule's. And all of them, unless each item brings its own few options."""
    have = set(places(structure.labels, labels, "label"))
    if isinstance(structure, Choice | MultiLabel | Chain) and len(have) < len(labels):
        missing = [label for i, label in enumerate(labels) if i not in have]
        raise InputError(
            f"the new scores lack {listing(missing, 4)}, which the rule is fitted with: add them"
        )
