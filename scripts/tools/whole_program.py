"""The whole integer program, for handing to a general solver in a benchmark."""

from __future__ import annotations

import numpy as np

from rba.check.instance import Instance, Loaders
from rba.check.program import IntegerProgram, build
from rba.check.rules import Rules
from rba.constraints.options import Constraints
from rba.core.reference import Reference


def whole_program(parts: Loaders, reference: Reference, constraints: Constraints) -> IntegerProgram:
    """Every allowed output as variables. `cost @ x` is the score lost."""
    problem = Instance(parts, reference, constraints)
    rules = Rules(problem)
    program = build(problem, rules, np.zeros(problem.before.shape), np.inf, merge=False)
    assert program is not None
    return program
