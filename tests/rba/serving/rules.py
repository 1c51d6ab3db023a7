"""Rules with no offsets and no prices, so that the stream does all the work, and a recount by hand."""

from collections import Counter
from contextlib import closing
from fractions import Fraction

import numpy as np

import rba
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.reference import Reference
from rba.serving.state import open_store

TABLE = {"deny": [350, 650], "review": [500, 500], "grant": [650, 350]}
GROUPS = ("man", "woman")


def rule_for(table=TABLE, groups=GROUPS, attributes=None, fields=None, **constraints):
    labels, constraints = tuple(table), Constraints(**constraints)
    return rba.Rule(
        labels=labels,
        groups=groups,
        offsets=np.zeros((len(labels), len(groups))),
        reference=Reference.from_counts(Counts(labels, groups, list(table.values())), attributes or {}),
        requirements=constraints.to_dict(),
        positive=constraints.positive,
        **{"scale": 1.0, **(fields or {})},
    )


def binary_rule(groups=GROUPS, attributes=None, **constraints):
    table, fields = {"no": [100] * len(groups), "yes": [100] * len(groups)}, {"score_kind": "probability"}
    return rule_for(table, groups, attributes, fields, positive="yes", **constraints)


def skewed(items, seed=0):
    """Logits whose top labels are far more skewed than TABLE, and each item's group: they take turns."""
    rng = np.random.default_rng(seed)
    code = np.arange(items) % 2
    return rng.normal(size=(items, 3)) + np.outer(2 * code - 1, [0.7, 0, -0.7]) - 2, np.array(GROUPS)[
        code
    ].tolist()


def rows_of(decided):
    return [
        (g, x if isinstance(x, tuple) else (x,)) for g, x in zip(decided.groups, decided.labels, strict=True)
    ]


def breaks(rule, rows):
    """After each (group, labels), whether some limit is broken. With none of the library's arithmetic."""
    limits = {name: Fraction(str(limit)) for name, limit in rule.requirements["require"].items()}
    options, trained = (
        rule.requirements,
        dict(zip(rule.reference.labels, rule.reference.counts.table.tolist(), strict=True)),
    )
    counts, sizes, found = Counter(), Counter(), []

    def broken(label):
        cells = [counts[label, group] for group in rule.groups]
        if sum(cells) < max(options["min_predicted"], 1):
            return False
        shares = [
            (Fraction(c, sum(cells)), Fraction(t, sum(trained[label])))
            for c, t in zip(cells, trained[label], strict=True)
        ]
        rates = [
            Fraction(counts[label, g], sizes[g])
            for g in rule.groups
            if sizes[g] >= max(options["min_group"], 1)
        ]
        rates = rates if options["positive"] in (None, label) and len(rates) > 1 else [1]
        ratios = [1 - rate for rate in rates] if options["adverse"] == label else rates
        return (
            any(abs(p - t) > limits.get("shares", 1) or p < limits.get("floor", 0) * t for p, t in shares)
            or max(rates) - min(rates) > limits.get("parity", 1)
            or min(ratios) < limits.get("impact", 0) * max(ratios)
        )

    for group, labels in rows:
        sizes[group] += 1
        counts.update((label, group) for label in labels)
        found.append(any(map(broken, rule.labels)))
    return found


def records_in(state):
    with closing(open_store(state)) as store, store.transaction(writes=False):
        return list(store.after(0))


def applicants(items, seed=0):
    """Simulated probabilities of a yes, which are lower for women, and each item's group."""
    rng = np.random.default_rng(seed)
    group = rng.choice(GROUPS, items)
    return rng.beta(np.where(group == "man", 3, 2), 3), group
