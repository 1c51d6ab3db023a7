"""Tiny problems whose outputs are listed in plain Python, and their optimum by exhaustion."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.reference import Reference
from rba.structures import Candidates, Chain, Choice, MultiLabel

LABELS = ("cook", "drive")
GROUPS = ("man", "woman", "other")


@dataclass
class Tiny:
    """`outputs[item]` lists (score, rows) in tie order; a row is (label codes, group code)."""

    structure: object
    outputs: list
    reference: Reference
    constraints: Constraints

    def __post_init__(self):
        self.outputs = [[o for o in item if o[0] > -math.inf] for item in self.outputs]
        self.before = [max(item, key=lambda o: o[0]) for item in self.outputs]

    def lost(self, answer):
        return math.fsum(best[0] - given[0] for best, given in zip(self.before, answer, strict=True))

    def feasible(self, answer):
        counts, before, rules = tally(answer), tally(self.before), self.constraints
        margin, enough = Fraction(str(rules.share_margin)), max(rules.min_predicted, 1)
        for label, row in enumerate(self.reference.counts.table.tolist()):
            if sum(row) < max(rules.min_count, 1):
                limits = (
                    max(2 * before[label, g], before[label, g] + rules.min_predicted) for g in range(len(row))
                )
                if rules.max_growth == 2 and any(counts[label, g] > most for g, most in enumerate(limits)):
                    return False
                continue
            n, n0 = (sum(table[label, g] for g in range(len(row))) for table in (counts, before))
            if n0 >= enough and n < max(enough, Fraction(str(rules.min_keep)) * n0):
                return False
            for group, examples in enumerate(row if n >= enough else ()):
                share, target = Fraction(counts[label, group], n), Fraction(examples, sum(row))
                if abs(share - target) > margin:
                    return False
                if rules.no_amplification and share > target > Fraction(1, len(row)):
                    return False
        return True

    def feasible_answers(self):
        """The best answer for each feasible table of counts, best first."""
        reached = {frozenset(): (0.0, [])}
        for item in self.outputs:
            grown = {}
            for (table, (score, answer)), output in itertools.product(reached.items(), item):
                key = frozenset((Counter(dict(table)) + tally([output])).items())
                if key not in grown or score + output[0] > grown[key][0]:
                    grown[key] = score + output[0], [*answer, output]
            reached = grown
        return sorted((answer for _, answer in reached.values() if self.feasible(answer)), key=self.lost)

    def decisions(self, answer):
        return as_decisions([row for _, rows in answer for row in rows], self.structure.groups)


def tally(answer):
    return Counter((label, g) for _, rows in answer for labels, g in rows for label in labels if g >= 0)


def as_decisions(rows, groups):
    on = np.array([[label in labels for label in range(len(LABELS))] for labels, _ in rows])
    return Decisions.from_matrix(LABELS, groups, on, np.array([group for _, group in rows]))


SUBSETS = [(), (1,), (0,), (0, 1)]


def choice(rng, draw, groups):
    columns = len(groups) + rng.integers(2)
    scores = draw((6, 2, columns))
    codes = [*range(len(groups)), -1][:columns]
    outputs = [[(s[y, g], [((y,), codes[g])]) for y in range(2) for g in range(columns)] for s in scores]
    return Choice(scores, labels=LABELS, groups=groups), outputs


def choice_known(rng, draw, groups):
    scores, group = draw((8, 2)), known(rng, groups, 8)
    outputs = [[(s[y], [((y,), g)]) for y in range(2)] for s, g in zip(scores, group, strict=True)]
    return Choice(scores, labels=LABELS, groups=groups, group_codes=group), outputs


def multi_label(rng, draw, groups):
    columns = len(groups) + rng.integers(2)
    scores, base = draw((4, columns, 2)), draw((4, columns))
    codes = [*range(len(groups)), -1][:columns]
    outputs = [
        [(b[g] + s[g, list(on)].sum(), [(on, codes[g])]) for g in range(columns) for on in SUBSETS]
        for s, b in zip(scores, base, strict=True)
    ]
    return MultiLabel(scores, group_scores=base, labels=LABELS, groups=groups), outputs


def multi_label_known(rng, draw, groups):
    scores, group = draw((7, 2)), known(rng, groups, 7)
    outputs = [[(s[list(on)].sum(), [(on, g)]) for on in SUBSETS] for s, g in zip(scores, group, strict=True)]
    return MultiLabel(scores, labels=LABELS, groups=groups, group_codes=group), outputs


def candidates(rng, draw, groups):
    scores, outputs = draw((6, 4)), [[] for _ in range(6)]
    item, rank = np.divmod(rng.permutation(scores.size), 4)
    kinds = list(itertools.product(SUBSETS, range(-1, len(groups))))
    dealt = [rng.permutation(len(kinds)) for _ in outputs]
    rows = [kinds[dealt[i][k]] for i, k in zip(item, rank, strict=True)]
    for i, score, row in zip(item, scores[item, rank], rows, strict=True):
        outputs[i].append((score, [row]))
    return Candidates(scores[item, rank], item=item, decisions=as_decisions(rows, groups)), outputs


def chain(rng, draw, groups):
    emissions, lengths = draw((4, 3, 2)), rng.integers(1, 4, 4)
    transitions, start, end = draw((1, 2, 2))[0], draw((1, 2))[0], draw((1, 2))[0]
    group = known(rng, groups, (4, 3) if rng.integers(2) else (4,))
    token_group = np.broadcast_to(group.reshape(4, -1), (4, 3))
    outputs = [
        [
            (
                start[tags[0]]
                + end[tags[-1]]
                + sum(emissions[i, t, tag] for t, tag in enumerate(tags))
                + sum(transitions[a, b] for a, b in itertools.pairwise(tags)),
                [((tag,), token_group[i, t]) for t, tag in enumerate(tags)],
            )
            for tags in itertools.product(range(2), repeat=length)
        ]
        for i, length in enumerate(lengths)
    ]
    arrays = {"transitions": transitions, "lengths": lengths, "start": start, "end": end}
    return Chain(emissions, labels=LABELS, groups=groups, group_codes=group, **arrays), outputs


def known(rng, groups, shape):
    return np.where(rng.random(shape) < 0.1, -1, rng.integers(len(groups), size=shape))


KINDS = [choice, choice_known, multi_label, multi_label_known, candidates, chain]


def tiny(kind, seed):
    """Some have tied scores, identical items, forbidden outputs, or a group that is never predicted."""
    rng = np.random.default_rng(seed)
    tied, forbids = rng.random() < 0.5, rng.random() < 0.4
    copies = seed % 3 == 0
    scale = 2.0 ** rng.choice([0, 0, 20, -20])

    def draw(shape):
        scores = rng.integers(-1, 2, shape).astype(float) if tied else rng.normal(size=shape)
        forbidden = (rng.random(shape) < 0.25) & forbids
        forbidden[..., 0] = False
        scores = np.where(forbidden, -np.inf, scores * scale)
        return scores[np.arange(len(scores)) // 3] if copies else scores

    reference_groups = GROUPS[: rng.choice([2, 2, 3])]
    structure, outputs = kind(rng, draw, reference_groups[: rng.choice([2, 3, 3])])
    table = rng.integers(1, 8, (2, len(reference_groups)))
    constraints = Constraints(
        margin=float(rng.choice([0.05, 0.1, 0.2, 0.3])),
        min_count=int(rng.choice([0, 7])),
        min_predicted=int(rng.integers(0, 4)),
        min_keep=float(rng.choice([0, 0.5, 1])),
        no_amplification=bool(rng.random() < 0.3),
    )
    return Tiny(
        structure, outputs, Reference.from_counts(Counts(LABELS, reference_groups, table)), constraints
    )
