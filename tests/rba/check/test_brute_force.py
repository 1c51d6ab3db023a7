"""The checker against exhaustive search, on tiny problems of every structure."""

import os
from collections import Counter

import numpy as np
import pytest
from scipy import optimize

from rba.check import check, search, spaces
from rba.core.errors import InputError
from scripts.tools.whole_program import whole_program
from tests.rba.tiny import KINDS, tiny

pytestmark = pytest.mark.slow
SEEDS = range(int(os.environ.get("RBA_TEST_SEEDS", 18)))


def cases(kind, seeds):
    for seed in seeds:
        case = tiny(kind, seed)
        try:
            check(case.structure, case.reference, case.constraints, case.decisions(case.before), time_limit=0)
        except InputError as error:
            assert "no label can be checked" in str(error)
            continue
        yield seed, case


@pytest.mark.parametrize("kind", KINDS)
def test_every_claim_agrees_with_exhaustive_search(kind, monkeypatch):
    seen = Counter()
    for seed, case in cases(kind, SEEDS):
        # Odd seeds start from too few outputs and go an item at a time, as a large corpus would.
        monkeypatch.setattr(search, "FIRST_BUDGET", 1 if seed % 2 else 2000)
        monkeypatch.setattr(spaces, "VARIABLES_AT_ONCE", 1 if seed % 2 else 2**20)
        feasible = case.feasible_answers()
        optimum = case.lost(feasible[0]) if feasible else None
        rng = np.random.default_rng(seed)
        arbitrary = [item[rng.integers(len(item))] for item in case.outputs]
        for answer in [arbitrary, *feasible[:2]]:
            verdict = check(case.structure, case.reference, case.constraints, case.decisions(answer))
            lost = case.lost(answer)
            assert verdict.feasible == case.feasible(answer), seed
            assert verdict.score_lost == pytest.approx(lost, rel=1e-9, abs=0), seed
            assert verdict.solvable is bool(feasible), seed
            assert verdict.optimal is (verdict.feasible and lost - optimum <= 1e-4 * lost), seed
            if feasible:
                assert 0 <= verdict.score_lost_bound <= optimum * (1 + 1e-9), seed
                assert verdict.best_known >= optimum * (1 - 1e-9), seed
            else:
                assert verdict.score_lost_bound is None and verdict.best_known is None, seed
            seen[verdict.feasible, verdict.optimal, verdict.solvable] += 1
    assert len(seen) == 4, "optimal, beaten, broken and unsolvable answers must all occur"


@pytest.mark.parametrize("kind", KINDS)
def test_part_of_the_outputs_proves_nothing(kind, monkeypatch):
    monkeypatch.setattr(search, "FIRST_BUDGET", 2)
    monkeypatch.setattr(search, "MOST_VARIABLES", 7)
    unproved = 0
    for seed, case in cases(kind, SEEDS):
        if not (feasible := case.feasible_answers()):
            continue
        optimum = case.lost(feasible[0])
        for answer in (case.before, feasible[0] if seed % 2 else feasible[-1]):
            verdict = check(case.structure, case.reference, case.constraints, case.decisions(answer))
            assert verdict.solvable is not False, seed
            assert verdict.score_lost_bound <= optimum * (1 + 1e-9), seed
            assert not verdict.optimal or case.lost(answer) <= optimum * (1 + 2e-4), seed
            unproved += verdict.optimal is None
    assert unproved


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_program_has_the_same_optimum_in_another_solver(kind):
    for seed, case in cases(kind, SEEDS[::3]):
        program = whole_program(case.structure, case.reference, case.constraints)
        unit = program.cost.max() or 1
        result = optimize.milp(
            program.cost / unit,
            constraints=optimize.LinearConstraint(program.matrix, program.lower, program.upper),
            integrality=1,
            bounds=optimize.Bounds(0, program.most),
            # HiGHS's presolve cuts the optimum off one of these programs.
            options={"presolve": False},
        )
        feasible = case.feasible_answers()
        assert result.success == bool(feasible), seed
        if feasible:
            assert result.fun == pytest.approx(case.lost(feasible[0]) / unit, rel=1e-4, abs=1e-9), seed
