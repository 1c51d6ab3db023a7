"""Choose one item's output: the least harmful to the limits, and among those the best at the prices.

Each kind of structure has a chooser. By default none departs from the fixed rule to give an output that the
model holds 99 to 1 against.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np

from rba.core import segments
from rba.core.arrays import Bools, Floats
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted
from rba.inputs import kinds
from rba.inputs.corpus import Part
from rba.rule.decoding import decide, require_labels
from rba.serving.ledger import BARRED, PeriodLedger, Plan
from rba.serving.records import (
    ROUNDING,
    Answer,
    Chosen,
    Record,
    Row,
    Rows,
    folded,
    is_rounding_of,
    stored_ids,
)
from rba.structures import Candidates, Chain, Choice, MultiLabel, Structure
from rba.structures.base import Output
from rba.structures.objective import for_accuracy

S = TypeVar("S", bound=Structure)

WITHHELD = 4.0
"""What a predicted group pays, in units of the scores' scale, for each label that the shield withholds in it.

Leaving a label off is often the cheapest way to stay inside, and would starve the rare ones.
"""

TRIES = 12
"""The decodes that one item of a chain or a custom decoder may take."""


def chooser_for(part: Part, plan: Plan, max_loss: float | None, *, passing: bool) -> Chooser[Any]:
    """The chooser for the items of a part. A part that the stream cannot decide is refused."""
    structure, rule = part.structure, plan.rule
    if part.weights is not None:
        raise InputError("a stream counts each item once, and these have weights: --ignore that column")
    if structure.labels != rule.labels:
        spelled = _spelled(structure.labels, rule.labels)
        require_labels(structure, tuple(dict.fromkeys(rule.labels + spelled)))
    if structure.groups != rule.groups and not passing:
        groups = _spelled(structure.groups, rule.groups)
        if (new := next((group for group in groups if plan.places(group) is None), None)) is not None:
            raise InputError(
                f"the group {quoted(new)} is not among the rule's ({listing(rule.groups, 12)}): correct it, "
                'or let such items through with unknown="pass"'
            )
    if structure.enumerates:
        if plan.rated and not structure.group_known:
            raise InputError(
                f"{plan.rated} needs each item's group, and these scores predict it: give the group"
            )
        sets = structure.decisions.multi_label if isinstance(structure, Candidates) else structure.gives_sets
        if sets != rule.multi_label:
            wanted = "a set of labels" if rule.multi_label else "one label"
            raise InputError(f"the rule is for {wanted} an item, and these scores are not: use another rule")
    two = plan.yes is not None and len(structure.labels) == 2
    if two and isinstance(structure, Choice) and structure.group_known:
        return YesNoChooser(part, plan, max_loss)
    return _CHOOSERS.get(type(structure), Searcher)(part, plan, max_loss)


class Chooser(ABC, Generic[S]):
    """For the items of one part.

    `structure` has the scores of the rule's objective, and `capped` those that `cap` is measured in. `labels`
    and `groups` are the structure's in the rule's spelling; code -1 reads the None after the groups.
    """

    structure: S
    capped: S

    def __init__(self, part: Part, plan: Plan, max_loss: float | None) -> None:
        rule, given = plan.rule, cast("S", part.structure)
        self.part, self.plan, self._by_default = part, plan, max_loss is None
        self.labels = _spelled(given.labels, rule.labels)
        self._by_accuracy = rule.objective == "accuracy"
        self.structure = self._on_objective(given) if self._by_accuracy else given
        self.capped = given if self._by_default else self.structure
        self.cap = plan.default_cap if max_loss is None else max_loss
        self.groups = (*_spelled(given.groups, rule.groups), None)
        same = self.labels == rule.labels
        self._places = None if same else np.array([plan.place.get(label, NONE) for label in self.labels])
        self.foreign = not same or given.groups != rule.groups
        """Whether it may have names that the rule lacks."""
        self.ids: list[str | None] = (
            [None] * len(given) if part.ids is None else stored_ids(part.ids.tolist())
        )
        self.first = 0
        """The place of the part's first item in the stream, which stands in for ids."""
        self.outputs: dict[int, Any] = {}
        """A custom decoder's own objects, by item."""

    @abstractmethod
    def own(self, item: int) -> Answer:
        """The model's own output."""

    @abstractmethod
    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen: ...

    @abstractmethod
    def inputs(self, item: int) -> Floats:
        """A few numbers that tell this item's scores from another's."""

    @abstractmethod
    def score_of(self, item: int, record: Record) -> float | None:
        """What a stored output scores for this item. NaN if unknown, and None if it cannot have it."""

    def differs(self, item: int, record: Record, *, rescored: bool) -> str | None:
        """How an item differs from the one that a record was made for, if it does.

        `rescored` says that the record is from an earlier rule, whose model gave other scores.
        """
        own = self.own(item)
        if self.structure.group_known and {row[0] for row in own.rows} != {row[0] for row in record.own}:
            return "another group"
        score = self.score_of(item, record)
        if score is None and not isinstance(self.structure, Choice | MultiLabel):
            return "other candidates or tokens"
        if rescored:
            return None
        if record.inputs is not None:
            same = is_rounding_of(np.frombuffer(record.inputs, "<f4"), self.inputs(item))
        else:
            # Version 1 stored the model's own output, and the score of the stream's.
            same = _unordered(own.rows) == _unordered(record.own)
            allowed = 2 * ROUNDING if self._by_accuracy else 1e-3 * (1 + abs(record.score))
            same = same and score is not None and not abs(score - record.score) > allowed
        return None if same else "other scores"

    @cached_property
    def fixed(self) -> Output | None:
        """The fixed rule's outputs, which the default cap always allows."""
        if not self._by_default:
            return None
        try:
            return decide(self.plan.rule, self.part, self.first).output
        except InputError:
            return None  # It has no answer for names that it lacks.

    def terms(self, code: int, own: Answer, ledger: PeriodLedger) -> tuple[Floats, Floats]:
        """Cost and harm in the structure's order. A label that the rule lacks stays as the model had it."""
        cost, harm = ledger.terms(self.groups[code], own.rows)
        if self._places is None:
            return cost, harm
        cost, harm, had = cost[self._places], harm[self._places], {x for row in own.rows for x in row[1]}
        for i in np.flatnonzero(self._places == NONE).tolist():
            cost[i], harm[i] = 0, -BARRED if self.labels[i] in had else BARRED
        return cost, harm

    def group_harm(self, code: int, own: Answer) -> float:
        """No item is moved into a group that the rule lacks, or out of one."""
        group, had = self.groups[code], own.rows[0][0]
        known = all(name is None or self.plan.places(name) is not None for name in (group, had))
        return 0.0 if known or group == had else BARRED**2

    def _on_objective(self, structure: S) -> S:
        return cast(
            "S", for_accuracy(structure, kinds.threshold_logits(self.plan.rule.thresholds, self.labels))
        )

    def _summarised(self, scores: Floats, *, log_odds: bool = False) -> Floats:
        """`[items, ...]` as stored inputs. Probabilities stay such, since that is how they get rounded."""
        values = np.maximum(scores.reshape(len(scores), -1), -1e4, dtype=np.float64)
        if self.plan.rule.score_kind == kinds.PROBABILITY:
            below, above = np.exp(np.minimum(values, 0)), np.maximum(values, 0)
            values = 0.5 + 0.5 * np.tanh(values / 2) if log_odds else below + above
        return folded(values)

    def _in_rule_order(self, scores: Floats, axis: int) -> Floats:
        """The scores of the rule's own labels along an axis."""
        if self._places is None:
            return scores
        return scores.take(np.argsort(self._places)[np.count_nonzero(self._places == NONE) :], axis=axis)


class ListChooser(Chooser[S]):
    """Where an item's outputs can be listed."""

    @abstractmethod
    def answer(self, item: int, position: int) -> Answer: ...

    @abstractmethod
    def position(self, item: int, output: Output) -> int:
        """Where a decoded output stands in the item's list."""

    def pick(self, item: int, worth: Floats, capped: Floats, harm: Floats) -> tuple[int, bool]:
        """A position, and whether the shield changed it. The arrays are flat."""
        best, own = int(worth.argmax()), int(capped.argmax())
        least = max(capped.item(own) - self.cap, -sys.float_info.max)
        if harm.item(best) == harm.min() and capped.item(best) >= least:
            return best, False

        def safest(among: Bools) -> int:
            return int(np.where(among & (harm == harm[among].min()), worth, -np.inf).argmax())

        allowed = capped >= np.float64(least)
        if not allowed[[best, safest(capped > -np.inf)]].all() and self.fixed is not None:
            allowed[self.position(item, self.fixed)] = True
        chosen = safest(allowed)
        return chosen, chosen not in (own, np.where(allowed, worth, -np.inf).argmax())


class ChoiceChooser(ListChooser[Choice]):
    def own(self, item: int) -> Answer:
        return self.answer(item, int(self.structure.scores[item].argmax()))

    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen:
        scores, group = self.structure.scores[item], self.structure.group
        if group is not None:
            cost, harm = self.terms(group[item], own, ledger)
        else:
            cost, harm = np.empty((2, *scores.shape))
            for code in range(scores.shape[1]):
                cost[:, code], harm[:, code] = self.terms(code, own, ledger)
                harm[:, code] += self.group_harm(code, own)
        position, forced = self.pick(
            item, (scores - cost).ravel(), self.capped.scores[item].ravel(), harm.ravel()
        )
        return Chosen(self.answer(item, position), forced)

    def answer(self, item: int, position: int) -> Answer:
        scores, group = self.structure.scores[item], self.structure.group
        label, code = divmod(position, scores.shape[1]) if group is None else (position, group[item])
        return Answer(((self.groups[code], (self.labels[label],)),), scores.item(position))

    def position(self, item: int, output: Output) -> int:
        label, group = int(output.decisions.label[item]), int(output.decisions.group[item])
        width = 1 if self.structure.group_known else self.structure.scores.shape[2]
        return label * width + group % width

    def inputs(self, item: int) -> Floats:
        return self._inputs[item]

    def score_of(self, item: int, record: Record) -> float | None:
        (group, labels), scores = record.answered[0], self.structure.scores[item]
        if labels[0] not in self.labels or group not in self.groups:
            return None
        scores = scores[self.labels.index(labels[0])]
        return float(scores if self.structure.group_known else scores[self.groups.index(group)])

    @cached_property
    def _inputs(self) -> Floats:
        given: Any = self.part.structure
        scores = self._in_rule_order(given.scores, axis=1)
        if not given.group_known:
            scores = scores[:, :, np.argsort([name or "" for name in self.groups[: scores.shape[2]]])]
        return self._summarised(scores)


class YesNoChooser(ChoiceChooser):
    """A yes or no by known group, whose prices amount to a threshold. Two scores need no NumPy."""

    def __init__(self, part: Part, plan: Plan, max_loss: float | None) -> None:
        super().__init__(part, plan, max_loss)
        assert self.structure.group is not None
        self._yes, self._threshold = self.labels.index(str(plan.yes)), _chance(plan.shift)
        self._logs, self._codes = self.structure.scores.tolist(), self.structure.group.tolist()

    def own(self, item: int) -> Answer:
        return self.answer(item, int(self._logs[item][1] > self._logs[item][0]))

    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen:
        cost, harm = self.terms(self._codes[item], own, ledger)
        scores, prices, yes = self._scores(item), cost.tolist(), self._yes
        worth = [scores[0] - prices[0], scores[1] - prices[1]]
        capped = self._logs[item] if self._by_default else scores
        position, forced = int(worth[1] > worth[0]), False
        if (
            harm.item(position) > harm.item(1 - position)
            or capped[1 - position] - capped[position] > self.cap
        ):
            position, forced = self.pick(item, np.array(worth), np.array(capped), harm)
        price = prices[yes] - prices[1 - yes]
        cutoff = self._threshold + price / 2 if self._by_accuracy else _chance(self.plan.shift + price)
        answer = Answer(((own.rows[0][0], (self.labels[position],)),), scores[position])
        return Chosen(answer, forced, min(max(cutoff, 0.0), 1.0))

    def answer(self, item: int, position: int) -> Answer:
        return Answer(
            ((self.groups[self._codes[item]], (self.labels[position],)),), self._scores(item)[position]
        )

    def inputs(self, item: int) -> Floats:
        odds = min(max(self._log_odds(item), -1e4), 1e38)
        return np.array([_chance(odds) if self.plan.rule.score_kind == kinds.PROBABILITY else odds], "<f4")

    def score_of(self, item: int, record: Record) -> float | None:
        [label] = record.answered[0][1]
        return self._scores(item)[self.labels.index(label)] if label in self.labels else None

    def _on_objective(self, structure: Choice) -> Choice:
        return structure

    def _log_odds(self, item: int) -> float:
        return float(self._logs[item][self._yes] - self._logs[item][1 - self._yes] + self.plan.shift)

    def _scores(self, item: int) -> list[float]:
        """On the rule's objective, as `for_accuracy` has them."""
        logs: list[float] = self._logs[item]
        if not self._by_accuracy:
            return logs
        chance, yes = _chance(self._log_odds(item)), self._yes
        scores = [1 - chance, 1 - chance]
        scores[yes] = chance + 1 - 2 * self._threshold
        if -math.inf in logs:
            scores[logs.index(-math.inf)] = -math.inf
        return scores


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(-log_odds, 700)))


class CandidateChooser(ListChooser[Candidates]):
    """`members[item]` are the rows of an item's candidates."""

    def __init__(self, part: Part, plan: Plan, max_loss: float | None) -> None:
        super().__init__(part, plan, max_loss)
        structure = self.structure
        order = np.argsort(structure.item, kind="stable")
        self.members = np.split(order, segments.starts_of(structure.item[order], len(structure))[1:-1])
        row, self._label = structure.decisions.pairs()
        self._starts = segments.starts_of(row, len(structure.scores))

    def own(self, item: int) -> Answer:
        return self.answer(item, int(self.structure.scores[self.members[item]].argmax()))

    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen:
        rows = self.members[item]
        codes = self.structure.decisions.group[rows].tolist()
        terms = {code: self.terms(code, own, ledger) for code in set(codes)}
        cost, harm = np.empty((2, len(rows)))
        for i, (row, code) in enumerate(zip(rows.tolist(), codes, strict=True)):
            labels = self._labels_of(row)
            cost[i], harm[i] = (sum(each[labels].tolist()) for each in terms[code])
            harm[i] += self.group_harm(code, own)
        position, forced = self.pick(item, self.structure.scores[rows] - cost, self.capped.scores[rows], harm)
        return Chosen(self.answer(item, position), forced)

    def answer(self, item: int, position: int) -> Answer:
        row = int(self.members[item][position])
        labels = tuple([self.labels[i] for i in self._labels_of(row)])
        group = self.groups[self.structure.decisions.group[row]]
        return Answer(((group, labels),), self.structure.scores.item(row), position)

    def position(self, item: int, output: Output) -> int:
        assert output.choice is not None
        return int(np.flatnonzero(self.members[item] == output.choice[item])[0])

    def inputs(self, item: int) -> Floats:
        given: Any = self.part.structure
        return self._summarised(given.scores[None, self.members[item]])[0]

    def score_of(self, item: int, record: Record) -> float | None:
        if record.choice is None or record.choice >= len(self.members[item]):
            return None
        answer = self.answer(item, record.choice)
        return answer.score if _unordered(answer.rows) == _unordered(record.output) else None

    def _labels_of(self, row: int) -> list[int]:
        return list(self._label[self._starts[row] : self._starts[row + 1]].tolist())


class SetChooser(Chooser[MultiLabel]):
    """Each group that an item may have is a branch, in which its labels are on or off by themselves."""

    def own(self, item: int) -> Answer:
        branches = _branches(self.structure, item).items()
        answers = [self._answer(code, base, logits, logits > 0) for code, (base, logits) in branches]
        return max(answers, key=lambda answer: answer.score)

    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen:
        branches = _branches(self.structure, item)
        capped = branches if self.capped is self.structure else _branches(self.capped, item)
        tops = {code: base + logits[logits > 0].sum() for code, (base, logits) in capped.items()}
        priced: list[tuple[tuple[float, float], Answer]] = []
        shielded: list[tuple[tuple[float, float], Answer]] = []
        for code, (base, logits) in branches.items():
            cost, harm = self.terms(code, own, ledger)
            budget = self.cap - (max(tops.values()) - tops[code])
            wanted = logits > cost
            safe = np.where(harm == 0, wanted, (harm < 0) & (logits > -np.inf))
            withheld = WITHHELD * self.plan.scale * np.count_nonzero(wanted & (harm > 0))
            for found, ideal, urgency in ((priced, wanted, 0 * harm), (shielded, safe, harm)):
                for on in self._affordable(item, code, ideal, capped[code][1], urgency, budget):
                    answer = self._answer(code, base, logits, on)
                    paid = float(cost @ on) - answer.score + withheld * (found is shielded)
                    found.append(((float(urgency @ on) + self.group_harm(code, own), float(paid)), answer))
        answer, unshielded = (min(found, key=lambda each: each[0])[1] for found in (shielded, priced))
        return Chosen(answer, answer.rows not in (own.rows, unshielded.rows))

    def inputs(self, item: int) -> Floats:
        return self._inputs[item]

    def score_of(self, item: int, record: Record) -> float | None:
        (group, labels), branches = record.answered[0], _branches(self.structure, item)
        code = next((code for code in branches if self.groups[code] == group), None)
        if code is None:
            return None
        return self._answer(code, *branches[code], np.isin(self.labels, labels)).score

    @cached_property
    def _inputs(self) -> Floats:
        given: Any = self.part.structure
        shifts = kinds.threshold_logits(self.plan.rule.thresholds, self.labels)
        scores = self._in_rule_order(given.label_scores + shifts, axis=-1)
        if not given.group_known:
            order = np.argsort([name or "" for name in self.groups[: scores.shape[1]]])
            scores = np.concatenate([scores, given.group_scores[:, :, None]], axis=2)[:, order]
        return self._summarised(scores, log_odds=True)

    def _affordable(
        self, item: int, code: int, wanted: Bools, logits: Floats, harm: Floats, budget: float
    ) -> list[Bools]:
        """The sets of a branch that come nearest to `wanted` within the cap.

        The model's labels are switched while the budget lasts, first where that stops a harm.
        """
        on = logits > 0
        if np.abs(logits[wanted != on]).sum() <= budget:
            return [wanted]
        found = [on] if budget >= 0 else []
        for label in sorted(np.flatnonzero(wanted != on), key=lambda i: (-abs(harm[i]), abs(logits[i]))):
            if abs(logits[label]) <= budget:
                on[label], budget = wanted[label], budget - abs(logits[label])
        if self.fixed is not None and self.groups[self.fixed.decisions.group[item]] == self.groups[code]:
            row, labels = self.fixed.decisions.pairs()
            found.append(np.isin(np.arange(len(on)), labels[slice(*np.searchsorted(row, [item, item + 1]))]))
        return found

    def _answer(self, code: int, base: float, logits: Floats, on: Bools) -> Answer:
        chosen = on.nonzero()[0]
        labels = tuple([self.labels[i] for i in chosen.tolist()])
        return Answer(((self.groups[code], labels),), base + sum(logits[chosen].tolist()))


def _branches(structure: MultiLabel, item: int) -> dict[int, tuple[float, Floats]]:
    """For each group that an item may have, the group's own score and the labels' logits."""
    logits = structure.label_scores[item].astype(np.float64)
    if structure.group is not None:
        return {int(structure.group[item]): (0.0, logits)}
    assert structure.group_scores is not None
    bases = structure.group_scores[item].tolist()
    return {code: (base, logits[code]) for code, base in enumerate(bases) if base > -np.inf}


class Searcher(Chooser[Structure]):
    """For a chain or a custom decoder, whose outputs cannot be listed: decode, count, and try again.

    Each try that harms a limit raises the penalty where it did, by twice as much as the try before.
    """

    def own(self, item: int) -> Answer:
        self._alone = self.structure.take(np.array([item])) if self.structure.enumerates else None
        self._own, self.outputs[item] = self._decode(item, None)
        return self._own

    def choose(self, item: int, own: Answer, ledger: PeriodLedger) -> Chosen:
        before, (cost, harm) = ledger.standings(self.groups), self._tables(own, ledger)
        tried: list[tuple[float, float, Answer, Any]] = []

        def judge(answer: Answer, output: Any) -> Floats:
            """Keep an answer with its harm and cost, and give the harm of each further label after it."""
            ledger.add(answer.rows, own.rows)
            harmed: float = sum(
                new[0] for new, old in zip(ledger.standings(self.groups), before, strict=True) if new > old
            )
            strays = self.plan.lacks(answer.rows) != self.plan.lacks(own.rows)
            harmed += BARRED * (strays or ledger.overgrown(answer.rows))
            further = self._tables(own, ledger)[1]
            ledger.add(answer.rows, own.rows, -1)
            cells = ((self.labels.index(x), self.groups.index(g)) for g, xs in answer.rows if g for x in xs)
            tried.append((harmed, sum(cost[cell] for cell in cells) - answer.score, answer, output))
            return further

        judge(own, self.outputs[item])
        penalty, step, capped = cost, self.plan.scale, False
        for _ in range(TRIES):
            answer, output = self._decode(item, penalty)
            if own.score - answer.score > self.cap:
                penalty, step, capped = penalty / 2, step / 2, True
                continue
            further = judge(answer, output)
            if not tried[-1][0]:
                break
            penalty, step = penalty + step * np.sign(further + harm), 2 * step
        if capped and self.fixed is not None:
            judge(*self._answer(self.fixed, item))
        _, _, answer, self.outputs[item] = min(tried, key=lambda each: each[:2])
        unshielded = min(tried, key=lambda each: each[1])[2]
        return Chosen(answer, answer.rows not in (own.rows, unshielded.rows))

    def inputs(self, item: int) -> Floats:
        if isinstance(self.structure, Chain):
            tokens = self.structure.emissions[None, item, : self.structure.lengths[item]]
            return self._summarised(self._in_rule_order(tokens, axis=2))[0]
        return np.array([self._own.score], "<f4")

    def score_of(self, item: int, record: Record) -> float | None:
        if isinstance(self.structure, Chain) and len(record.output) != self.structure.lengths[item]:
            return None
        return self._own.score if record.output == record.own else math.nan

    def _tables(self, own: Answer, ledger: PeriodLedger) -> tuple[Floats, Floats]:
        """Cost and harm as `[labels, groups]`."""
        by_group = np.array([self.terms(code, own, ledger) for code in range(len(self.groups) - 1)])
        return by_group[:, 0].T, by_group[:, 1].T

    def _decode(self, item: int, penalty: Floats | None) -> tuple[Answer, Any]:
        # A custom decoder decodes all its items at once.
        if self._alone is None:
            return self._answer(self.structure.decode(penalty), item)
        return self._answer(self._alone.decode(penalty), 0)

    def _answer(self, output: Output, item: int) -> tuple[Answer, Any]:
        """An item's answer, and what its structure calls it."""
        assert output.choice is not None
        decisions, (row, label) = output.decisions, output.decisions.pairs()
        mine = [item] if output.item is None else np.flatnonzero(output.item == item).tolist()
        rows = [
            (self.groups[decisions.group[i]], tuple(self.labels[x] for x in label[row == i])) for i in mine
        ]
        return Answer(tuple(rows), float(output.scores[item])), output.choice[item]


_CHOOSERS: dict[type, type[Chooser[Any]]] = {
    Choice: ChoiceChooser,
    MultiLabel: SetChooser,
    Candidates: CandidateChooser,
}


def _unordered(rows: Rows) -> list[Row]:
    return [(group, tuple(sorted(labels))) for group, labels in rows]


def _spelled(names: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    if names == known:
        return names
    return tuple(name if i < 0 else known[i] for name, i in zip(names, lookup(names, known), strict=True))
