"""`--max-growth`: a label that no requirement covers is no place to put the items that others shed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

from rba.check.families import total
from rba.check.families.amount import Amount
from rba.check.families.demand import Demand, added, decimal, spoken
from rba.check.families.facts import Facts
from rba.constraints.families import RATES


def demands(facts: Facts, covered: set[int]) -> Iterator[Demand]:
    constraints, sheet = facts.constraints, facts.sheet
    if math.isinf(constraints.max_growth):
        return
    free = covered | {label for label, _ in total.named(facts)}
    if len(sheet.labels) == 2 and constraints.any_of(RATES):
        # The rates of one of two labels settle those of the other.
        free |= set(facts.chosen)
    for label in sorted(set(range(len(sheet.labels))) - free):
        for group, name in enumerate(sheet.groups):
            had = added(facts.before[label], [group])
            grown = Fraction(math.floor(decimal(constraints.max_growth) * had))
            most = max(grown, had + int(constraints.min_predicted))
            wanted = f"--max-growth allows {spoken(most)}"
            yield Amount(label, [group], 1, most, facts.slack, f"unchecked, and predicted for {name}", wanted)
