"""Tiny problems under every family of requirements, judged and exhausted in plain Python."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property

import numpy as np
from scipy.stats import binomtest

from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions, Truth
from rba.core.reference import Reference
from rba.inputs.corpus import Part
from rba.rule.decoding import View
from rba.structures import Candidates, Chain, Choice, MultiLabel

LABELS = ("cook", "drive", "sing")
KINDS = ("binary", "classes", "sets", "candidates", "chain")
FAMILIES = (
    "floor",
    "parity",
    "impact",
    "opportunity",
    "odds",
    "total",
    "each_group",
    "blind",
    "within",
    "fpr",
)
AMONG = {
    "parity": [(True, False)],
    "impact": [(True, False)],
    "opportunity": [(True,)],
    "fpr": [(False,)],
    "odds": [(True,), (False,)],
}
CROSSED = {"sex": ("f", "f", "m", "m"), "age": ("old", "young", "old", "young")}


@cache
def interval(hits, size, level):
    return tuple(binomtest(hits, size).proportion_ci(level))


def serves(kind, family):
    return kind != "chain" or family not in ("opportunity", "odds", "fpr", "blind")


@dataclass
class Case:
    """`outputs[item]` lists (score, rows) in tie order. A row is a tuple of label codes, and an item has one
    row, or one for each token. `group[item]` is its true group, and `truth[item]` its set of true labels.
    """

    part: Part
    outputs: list
    group: list
    truth: list
    weight: list
    reference: Reference
    constraints: Constraints

    @property
    def items(self):
        """As the solver and the checker take them."""
        by_truth = bool({"opportunity", "odds", "fpr"} & set(self.constraints.limits))
        return View(groups=self.reference.groups, by_truth=by_truth, measures=True).items(self.part)

    @cached_property
    def before(self):
        return [max(item, key=lambda output: output[0]) for item in self.outputs]

    def lost(self, answer):
        return math.fsum(w * (a[0] - b[0]) for w, a, b in zip(self.weight, self.before, answer, strict=True))

    def answer_of(self, output):
        """A structure's `Output` as an answer."""
        row, label = output.decisions.pairs()
        rows = [tuple(label[row == r].tolist()) for r in range(len(output.decisions))]
        owner = range(len(rows)) if output.item is None else output.item
        mine = (
            [row for row, i in zip(rows, owner, strict=True) if i == item] for item in range(len(self.group))
        )
        return [
            max(o for o in listed if o[1] == rows) for listed, rows in zip(self.outputs, mine, strict=True)
        ]

    def tally(self, answer, first=0):
        """By (label, group, whether it is true)."""
        counts = Counter()
        for item, (_, rows) in enumerate(answer, first):
            for label in itertools.chain(*rows):
                counts[label, self.group[item], label in self.truth[item]] += self.weight[item]
        return counts

    def feasible(self, answer):
        return all(self._holds(label, self.tally(answer)) for label in range(len(self.reference.labels)))

    @cached_property
    def optimum(self):
        """The least score that a feasible answer loses, even one that looks at the truth. None without
        one.
        """
        reached = {frozenset(): (0.0, [])}
        for item, outputs in enumerate(self.outputs):
            grown = {}
            for (table, (score, answer)), output in itertools.product(reached.items(), outputs):
                key = frozenset((Counter(dict(table)) + self.tally([output], item)).items())
                total = score + self.weight[item] * output[0]
                if key not in grown or total > grown[key][0]:
                    grown[key] = total, [*answer, output]
            reached = grown
        answers = (answer for _, answer in sorted(reached.values(), key=lambda each: -each[0]))
        return next((self.lost(answer) for answer in answers if self.feasible(answer)), None)

    @cached_property
    def _everything(self):
        """The tally if every row had every label."""
        every = tuple(range(len(self.reference.labels)))
        return self.tally([(0, [every] * len(rows)) for _, rows in self.before])

    @cached_property
    def _own(self):
        return self.tally(self.before)

    def _divisions(self):
        """Each way to divide the items, as lists of group codes."""
        if self.constraints.within:
            return [[[0], [2]], [[1], [3]]]
        if not self.constraints.each_group:
            return [[[g] for g in range(len(self.reference.groups))]]
        return [
            [[g for g, v in enumerate(values) if v == value] for value in set(values)]
            for values in CROSSED.values()
        ]

    @cached_property
    def _level(self):
        """Of each small group's interval, so that all of them hold with 95%."""
        rules, intervals = self.constraints, 0
        for division in self._divisions():
            sizes = [
                sum(n for (y, g, _), n in self._everything.items() if not y and g in each)
                for each in division
            ]
            small = sum(0 < size < rules.min_group for size in sizes)
            intervals += small + (small > 1)
        kinds = {truths for name in rules.limits for truths in AMONG.get(name, ())}
        return 1 - 0.05 / max(
            intervals * len(kinds) * (1 if rules.positive else len(self.reference.labels)), 1
        )

    def _left(self, label):
        """The part of a label's predictions that a stated total leaves it. At most one is stated."""
        if self.constraints.total in ((), "keep"):
            return 1
        [(name, (least, most))], had = self.constraints.total, Counter()
        for (each, _, _), n in self._own.items():
            had[each] += n
        stated = LABELS.index(name)
        now = Fraction(min(max(had[stated], least), most))
        if label == stated:
            return now / (had[stated] or 1)
        return Fraction(max(had.total() - now, 0), 1) / (had.total() - had[stated] or 1)

    def _holds(self, label, counts):
        rules, everyone = self.constraints, range(len(self.reference.groups))
        limits = {name: Fraction(str(limit)) for name, limit in rules.limits.items()}

        def count(table, groups, truths=(True, False)):
            return sum(table[label, g, truth] for g in groups for truth in truths)

        def ends(division, truths, spared=False):
            """The highest rate that some group must have, and the lowest."""
            exact, small = [], []
            for each in division:
                if count(self._everything, each, truths):
                    (exact if count(self._everything, each) >= rules.min_group else small).append(each)
            if len(exact + small) < 2:
                return 0, 0
            found = []
            for each in [*exact, *small, *[list(itertools.chain(*small))] * (len(small) > 1)]:
                part, whole = count(counts, each, truths), count(self._everything, each, truths)
                part = whole - part if spared else part
                found.append(
                    [Fraction(part, whole)] * 2 if each in exact else interval(part, whole, self._level)
                )
            return max(low for low, _ in found), min(high for _, high in found)

        n, n0, enough = count(counts, everyone), count(self._own, everyone), max(rules.min_predicted, 1)
        n0 *= min(self._left(label), 1)
        if n0 >= enough and n < max(enough, Fraction(str(rules.min_keep)) * n0):
            return False
        name, with_ungrouped = LABELS[label], [*everyone, -1]
        wanted = "keep" if rules.total == "keep" else dict(rules.total).get(name, (0, math.inf))
        least, most = [count(self._own, with_ungrouped)] * 2 if wanted == "keep" else wanted
        if not least <= count(counts, with_ungrouped) <= most:
            return False
        examples = self.reference.counts.table[label].tolist()
        for division in self._divisions() if n >= enough else ():
            members = list(itertools.chain(*division))
            for each in division if count(counts, members) else ():
                share, target = (
                    Fraction(count(counts, each), count(counts, members)),
                    Fraction(sum(examples[g] for g in each), sum(examples[g] for g in members)),
                )
                if abs(share - target) > limits.get("shares", 1) or share < limits.get("floor", 0) * target:
                    return False
            if rules.positive not in (None, name):
                continue
            for family in AMONG.keys() & limits.keys() - {"impact"}:
                found = [ends(division, truths) for truths in AMONG[family]]
                if any(highest - lowest > limits[family] for highest, lowest in found):
                    return False
            highest, lowest = ends(division, (True, False), rules.adverse == name)
            if lowest < limits.get("impact", 0) * highest:
                return False
        return True


def _structure(kind, rng, draw, groups, codes):
    count, labels = len(codes), LABELS[: 3 if kind == "classes" else 2]
    names = {"labels": labels, "groups": groups}
    subsets = [(), (1,), (0,), (0, 1)]
    if kind in ("binary", "classes"):
        scores = draw((count, len(labels)))
        return Choice(scores, group_codes=codes, **names), [
            [(v, [(y,)]) for y, v in enumerate(s)] for s in scores
        ]
    if kind == "sets":
        scores = draw((count, 2))
        outputs = [[(s[list(on)].sum(), [on]) for on in subsets] for s in scores]
        return MultiLabel(scores, group_codes=codes, **names), outputs
    if kind == "candidates":
        scores, sets = draw((count, 3)), [[subsets[k] for k in rng.permutation(4)[:3]] for _ in codes]
        on = np.array([[y in each for y in range(2)] for item in sets for each in item])
        decisions = Decisions.from_matrix(labels, groups, on, np.repeat(codes, 3))
        outputs = [
            [(v, [each]) for v, each in zip(*pair, strict=True)] for pair in zip(scores, sets, strict=True)
        ]
        return Candidates(scores.ravel(), item=np.repeat(np.arange(count), 3), decisions=decisions), outputs
    emissions, lengths, transitions = draw((count, 2, 2)), rng.integers(1, 3, count), draw((1, 2, 2))[0]
    outputs = [
        [
            (
                sum(e[t, y] for t, y in enumerate(tags))
                + sum(transitions[p] for p in itertools.pairwise(tags)),
                [(y,) for y in tags],
            )
            for tags in itertools.product(range(2), repeat=length)
        ]
        for e, length in zip(emissions, lengths, strict=True)
    ]
    return Chain(emissions, transitions=transitions, lengths=lengths, group_codes=codes, **names), outputs


def case(kind, family, seed):
    """Some have ties, forbidden outputs, weights, items without a group, or a second requirement."""
    rng = np.random.default_rng(seed)
    tied, forbids, count = rng.random() < 0.3, rng.random() < 0.3, 8 if kind == "binary" else 6

    def draw(shape):
        scores = rng.integers(-1, 2, shape).astype(float) if tied else rng.normal(size=shape)
        forbidden = (rng.random(shape) < 0.2) & forbids
        forbidden[..., 0] = False
        return np.where(forbidden, -np.inf, scores)

    crossed = family in ("each_group", "within")
    groups = (
        tuple(map(" & ".join, zip(*CROSSED.values(), strict=True)))
        if crossed
        else ("a", "b", "c")[: rng.choice([2, 2, 3])]
    )
    group = rng.permutation(np.arange(count) % len(groups))
    group[rng.integers(count)] = rng.choice([-1, 0])
    structure, outputs = _structure(
        kind, rng, draw, groups, np.full(count, -1) if family == "blind" else group
    )
    labels = structure.labels
    true = rng.random((count, len(labels))) < 0.5
    if kind in ("binary", "classes"):
        true = np.eye(len(labels), dtype=bool)[rng.integers(len(labels), size=count)]
    weight = rng.integers(1, 4, count) if rng.random() < 0.3 else None
    part = Part(
        structure,
        truth=None
        if kind == "chain"
        else Truth(Decisions.from_matrix(labels, groups, true, group), True, True),
        weights=None if weight is None else weight.astype(float),
        membership=np.array([rng.dirichlet(1 + 3 * (np.arange(len(groups)) == g)) for g in group])
        if family == "blind"
        else None,
    )
    name = family if family in ("floor", *AMONG) else str(rng.choice(["parity", "impact", "shares"]))
    require = {name: float(rng.choice([0.5, 0.8, 1] if name in ("floor", "impact") else [0, 0.2, 0.35]))}
    if rng.random() < 0.3:
        require = {"shares": 0.3} | require
    least = int(rng.integers(1, count - 2))
    total = [{labels[0]: least}, {labels[1]: (least, least + 1)}, "keep"][rng.integers(3)]
    constraints = Constraints(
        require=require,
        total=total if family == "total" or rng.random() < 0.15 else (),
        min_count=0,
        min_predicted=int(rng.integers(0, 3)),
        min_keep=float(rng.choice([0, 0.5])),
        min_group=int(rng.integers(0, 3)),
        max_growth=math.inf,
        each_group=family == "each_group",
        within=("age",) if family == "within" else (),
        positive=labels[1] if kind == "binary" and rng.random() < 0.5 else None,
        adverse=labels[1] if rng.random() < 0.3 else None,
    )
    if constraints.positive and not constraints.adverse:
        constraints = replace(constraints, favorable=constraints.positive)
    counts = Counts(labels, groups, rng.integers(1, 8, (len(labels), len(groups))))
    return Case(
        part,
        [[output for output in item if output[0] > -math.inf] for item in outputs],
        group.tolist(),
        [set(np.flatnonzero(row).tolist()) for row in true],
        [1] * count if weight is None else weight.tolist(),
        Reference.from_counts(counts, CROSSED if crossed else None),
        constraints,
    )
