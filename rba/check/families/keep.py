"""Keep: a label that was checked retains a part of its predictions, and stays checked."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

from rba.check.families.amount import Amount
from rba.check.families.demand import Demand, decimal, spoken
from rba.check.families.facts import Facts
from rba.constraints.families import RATES


def demands(facts: Facts, covered: set[int]) -> Iterator[Demand]:
    """Under a rate every chosen label keeps, as giving one to everybody would meet that too."""
    constraints = facts.constraints
    for label in facts.chosen if constraints.any_of(RATES) else sorted(covered):
        if (had := facts.predicted(facts.before[label])) >= facts.enough:
            part = Fraction(math.ceil(decimal(constraints.min_keep) * had))
            least = max(min(part, had), Fraction(facts.enough))
            wanted = f"must keep {spoken(least)}"
            yield Amount(label, facts.sheet.columns(), -1, least, facts.slack, "predicted", wanted)
