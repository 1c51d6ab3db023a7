"""The whole integer program, for handing to a general solver in a benchmark."""

from __future__ import annotations

import numpy as np

from rba.metrics.band import Constraints
from rba.metrics.reference import Reference
from rba.solve.check.problem import Parts, Problem
from rba.solve.check.program import Program, build
from rba.solve.check.rules import Rules


def whole_program(parts: Parts, reference: Reference, constraints: Constraints) -> Program:
    """Every allowed output as variables. `cost @ x` is the score lost."""
    problem = Problem(parts)
    rules = Rules(reference, constraints, problem.labels, problem.groups, problem.before)
    program = build(problem, rules, np.zeros(problem.before.shape), np.inf, merge=False)
    assert program is not None
    return program
