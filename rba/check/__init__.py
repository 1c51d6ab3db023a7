"""The independent checker. It reads the structures' raw arrays, and shares no other code with the solver."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from rba.check.instance import GivenAnswer, Instance, Loaders, recount
from rba.check.rules import Rules
from rba.check.verdict import Verdict
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.structures.base import Structure

__all__ = ["Verdict", "check"]


def check(
    parts: Loaders,
    reference: Reference,
    constraints: Constraints,
    answer: GivenAnswer | Callable[[Structure, int], GivenAnswer],
    *,
    time_limit: float = 60.0,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Verdict:
    """Recount an answer, bound what any feasible answer must lose, and try to prove it optimal or beat it.

    `parts` is a structure or its `Items`, or loaders of shards. `answer` has a row for each item (for a
    chain, each token); for shards it is a function of a part's structure and number, called once a part, in
    order. The recount always finishes; `time_limit` ends the proof.
    """
    if not time_limit >= 0:
        raise InputError(f"time-limit must be a number of seconds, 0 or more, not {time_limit!r}")
    from rba.check.bound import lagrangian_bound
    from rba.check.search import Bracket, search

    began, tell = time.monotonic(), progress or (lambda _: None)
    deadline = began + time_limit
    tell("Recounting")
    problem = Instance(parts, reference, constraints)
    rules = Rules(problem)
    tally = recount(problem, answer if callable(answer) else lambda *_: answer)
    if rules.unchecked and not any(rules.broken(tally.totals, always=False)):
        raise InputError(rules.unchecked)
    faults: list[dict[str, str | None]] = [{"label": None, "reason": reason} for reason in tally.faults]
    faults += [{"label": label, "reason": reason} for label, reason in rules.broken(tally.totals)]
    if not faults:
        rules.refuse_unsettled(tally.totals)
    given = math.inf if faults else tally.lost

    bracket = Bracket(0.0, given)
    if not rules.unchecked:
        tell("Bounding the score lost")
        bound = lagrangian_bound(problem, rules, enough=given, deadline=deadline)
        bracket = search(problem, rules, bound, given, deadline=deadline, seed=seed, progress=tell)
    return Verdict.of(
        faults,
        tally.lost,
        bracket.low,
        bracket.high,
        hindsight=problem.hindsight,
        items=problem.items,
        labels=len({*problem.sheet.labels, *reference.labels}),
        constrained=rules.checked(tally.totals),
        timed_out=bracket.timed_out,
        seconds=time.monotonic() - began,
    )
