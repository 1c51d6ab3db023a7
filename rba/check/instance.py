"""A corpus in one part or many: what the model's own outputs do, and the recount of an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rba.check.space import UNKNOWN, Claim, Ledger, Sheet, Space
from rba.check.spaces import spaces_of
from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.options import Constraints
from rba.core.arrays import Floats, Ints
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.names import listing
from rba.core.reference import Reference, unknown_group
from rba.structures import Candidates
from rba.structures.base import Output, Structure
from rba.structures.items import Items

Shard = Structure | Items
Loaders = Shard | Sequence[Callable[[], Shard]]


@dataclass(frozen=True, eq=False)
class Baseline:
    """The items of a space: the first one's number in the corpus, and each one's best score and weight."""

    first: int
    top: Floats
    weight: Floats

    def lost(self, score: Floats) -> Floats:
        # Two sums of the same scores may differ in their last bits, and that is no loss.
        lost = self.top - score
        lost = np.where(lost > 4 * np.spacing(abs(self.top)), lost, 0.0)
        return np.multiply(lost, self.weight, out=lost, where=np.isfinite(lost))


class Instance:
    """A corpus under its constraints, with what one pass without a penalty tells.

    before: the totals of the model's own outputs.
    sizes: the totals if every item got every label, where a rate is required.
    scale: a typical gap between an item's best output and the next.
    whole: totals can only be whole numbers.
    hindsight: the totals depend on true labels or groups, which a decision may not look at.
    """

    def __init__(self, parts: Loaders, reference: Reference, constraints: Constraints) -> None:
        self._loaders = [lambda: parts] if isinstance(parts, Structure | Items) else list(parts)
        self._held: list[tuple[Structure, list[Space]]] = []
        self._names: tuple[tuple[str, ...], tuple[str, ...]] | None = None
        self.reference, self.constraints = reference, constraints
        self.runs: list[Baseline] = []
        self.items, self.whole, self.hindsight = 0, True, False
        gaps = []
        for space in (space for _, spaces in self.parts() for space in spaces):
            ledger, free = space.ledger, np.zeros(self.sheet.shape)
            picks = space.best(free)
            self.before += ledger.summed(picks.cell, picks.amount)
            if rate := constraints.any_of(RATES):
                self.sizes += _sizes(space, rate)
            self.whole &= ledger.whole
            self.runs.append(Baseline(self.items, picks.score, ledger.weight))
            self.items += len(picks.score)
            regrets = smallest(space.regrets(free), len(picks.score), above=0.0)
            gaps += [np.median(regrets) / ledger.weight.mean()] if len(regrets) else []
        if not self.items:
            raise InputError("there are no items, so no label can be checked")
        self.scale = float(np.median(gaps)) if gaps else 1.0

    def parts(self) -> Iterator[tuple[Structure, list[Space]]]:
        """Each part with its spaces. Shards are loaded anew, so that only one is in memory."""
        if self._held:
            yield from self._held
            return
        for number, load in enumerate(self._loaders):
            items = shard if isinstance(shard := load(), Items) else Items(shard)
            names = items.structure.labels, items.structure.groups
            if self._names is None:
                self._lay_out(*names)
            elif names != self._names:
                raise InputError(f"part {number} must have the labels and groups of part 0, in their order")
            self.hindsight |= items.measured is not None
            part = items.structure, list(spaces_of(items.structure, self._ledger(items)))
            if len(self._loaders) == 1:
                self._held = [part]
            yield part

    def __iter__(self) -> Iterator[tuple[Baseline, Space]]:
        return zip(self.runs, (space for _, spaces in self.parts() for space in spaces), strict=True)

    def _lay_out(self, labels: tuple[str, ...], groups: tuple[str, ...]) -> None:
        known, constraints = self.reference.groups, self.constraints
        if strangers := [group for group in groups if group not in known]:
            raise unknown_group(strangers[0], known)
        self._names, every = (labels, groups), tuple(dict.fromkeys([*groups, *known]))
        self.sheet = Sheet(labels, every, bool(constraints.any_of(NEED_TRUTH)), bool(constraints.total))
        self.before: Floats = np.zeros(self.sheet.shape)
        self.sizes: Floats = np.zeros(self.sheet.shape)

    def _ledger(self, items: Items) -> Ledger:
        weight = np.ones(len(items)) if items.weight is None else items.weight.astype(np.float64)
        usage = items.measured or items.believed
        membership = None if usage is None else usage.membership
        if membership is not None and membership.ndim == 1:
            membership = np.eye(len(self.sheet.groups) + 1)[membership]
        if not (name := self.constraints.any_of(NEED_TRUTH)):
            return Ledger(self.sheet, weight, membership)
        if usage is None or usage.true is None:
            raise InputError(f"{name} needs the true labels: add a true_label column, or use --true-label")
        false = 1 - usage.true if usage.false is None else usage.false
        return Ledger(self.sheet, weight, membership, usage.true, false)


def _sizes(space: Space, rate: str) -> Floats:
    if (group := space.fixed_groups()) is None:
        raise InputError(
            f"{rate} compares rates, which need each item's group, and here the model predicts it: give the "
            "groups, or decide without them with --blind"
        )
    owner, ledger = space.owner, space.ledger
    each = (ledger.totals(owner, np.full(len(owner), label), group) for label in range(ledger.sheet.shape[0]))
    return sum(each, np.zeros(ledger.sheet.shape))


def smallest(regrets: Floats, count: int, *, above: float) -> Floats:
    """The `count` smallest finite values above `above`, in no order."""
    values = regrets[(regrets > above) & np.isfinite(regrets)]
    return values if len(values) <= count else np.partition(values, count)[:count]


GivenAnswer = Decisions | Output


@dataclass(frozen=True, eq=False)
class Recount:
    """An answer's `totals` and score lost. If some outputs are not allowed, `faults` says which."""

    totals: Floats
    lost: float
    faults: list[str]


def recount(problem: Instance, answer: Callable[[Structure, int], GivenAnswer]) -> Recount:
    totals, lost = np.zeros_like(problem.before), 0.0
    runs = iter(problem.runs)
    refused, regrouped, first, strangers = 0, 0, None, dict[str, None]()
    for number, (structure, spaces) in enumerate(problem.parts()):
        given = answer(structure, number)
        whole, decisions = _claim(structure, given), given.decisions if isinstance(given, Output) else given
        strangers |= {decisions.labels[i]: None for i in np.unique(decisions.pairs()[1][whole.label < 0])}
        if len(whole.group) != (rows := sum(space.rows for space in spaces)):
            raise InputError(f"the answer to part {number} has {len(whole.group)} rows, but must have {rows}")
        start = 0
        for space in spaces:
            run, claim = next(runs), whole.cut(start, start + space.rows)
            start += space.rows
            real = (claim.label >= 0) & (claim.group[claim.row] != UNKNOWN)
            row = claim.row[real]
            totals += space.ledger.totals(space.owner[row], claim.label[real], claim.group[row])
            score = space.score(claim)
            if len(bad := np.flatnonzero(np.isneginf(score))):
                refused, first = refused + len(bad), run.first + int(bad[0]) if first is None else first
            if space.known is not None:
                regrouped += int((claim.group != space.known).sum())
            lost += float(run.lost(score).sum())

    faults = []
    if refused:
        faults.append(
            f"the scores do not allow the output of {refused:,} of {problem.items:,} items; "
            f"the first is item {first}, counting from 0"
        )
    if strangers:
        known = listing(problem.sheet.labels)
        faults.append(f"the answer has {listing(strangers, 4)}, but the labels of the scores are {known}")
    if regrouped:
        faults.append(f"{regrouped:,} known {'group was' if regrouped == 1 else 'groups were'} changed")
    return Recount(totals, lost, faults)


def _claim(structure: Structure, answer: GivenAnswer) -> Claim:
    decisions = answer.decisions if isinstance(answer, Output) else answer
    row, label = decisions.pairs()
    choice = answer.choice if isinstance(answer, Output) and isinstance(structure, Candidates) else None
    return Claim(
        row,
        _recode(label, decisions.labels, structure.labels),
        _recode(decisions.group, decisions.groups, structure.groups),
        choice,
    )


def _recode(codes: Ints, names: Sequence[str], known: Sequence[str]) -> Ints:
    place = {name: code for code, name in enumerate(known)}
    return np.array([*(place.get(name, UNKNOWN) for name in names), -1], dtype=np.int64)[codes]
