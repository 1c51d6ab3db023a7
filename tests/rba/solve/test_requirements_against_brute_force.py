"""Every family of requirements on every structure, on problems small enough to exhaust."""

from collections import Counter
from dataclasses import replace

import pytest

from rba.core.errors import InputError
from rba.solve.solver import solve
from rba.structures import Decoded, Decoder
from rba.structures.items import Items
from tests.rba.tiny_requirements import FAMILIES, KINDS, LABELS, case, serves

PAIRS = [(kind, family) for kind in KINDS for family in FAMILIES if serves(kind, family)]
SEES_TRUTH = ("opportunity", "odds", "fpr", "blind")


def judged(tiny, items, **options):
    """Solve, and hold every claim of the solution against the truth. Returns the status."""
    try:
        solution = solve(items, tiny.reference, tiny.constraints, **options)
    except InputError as error:
        assert "be checked" in str(error)
        return "unchecked"
    output = solution.output(items)
    answer = list(output.choice) if isinstance(items.structure, Decoder) else tiny.answer_of(output)
    assert tiny.feasible(answer) == solution.feasible == (not solution.faults)
    assert solution.score_lost == pytest.approx(tiny.lost(answer), abs=1e-8)
    if tiny.optimum is not None:
        assert solution.status != "infeasible"
        assert solution.score_lost_bound <= tiny.optimum + 1e-8
        assert solution.status != "optimal" or solution.score_lost <= tiny.optimum * (1 + 2e-4) + 1e-8
    return solution.status


def statuses(kind, family, seeds):
    found = Counter(judged(tiny := case(kind, family, seed), tiny.items) for seed in seeds)
    # Without each item's truth, the best answer may be out of reach.
    assert family in SEES_TRUTH or not {"feasible", "unsolved"} & set(found)
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_a_yes_or_no_task(family):
    assert set(statuses("binary", family, range(3))) != {"unchecked"}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "family"), PAIRS)
def test_no_claim_is_false(kind, family):
    found = statuses(kind, family, range(3, 9))
    assert found["optimal"] + found["feasible"]


def as_decoder(tiny):
    groups = tiny.reference.groups

    def decode(penalty):
        for outputs, g in zip(tiny.outputs, tiny.group, strict=True):
            best = max(outputs, key=lambda o: o[0] - sum(penalty[y, g] * (g >= 0) for y in o[1][0]))
            yield Decoded(best[0], [LABELS[y] for y in best[1][0]], groups[g] if g >= 0 else None, best)

    return Items(Decoder(decode, labels=tiny.reference.labels, groups=groups, exact=True), tiny.part.weights)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["floor", "parity", "impact", "total"])
def test_a_decoder_claims_nothing_false(family):
    cases = [tiny for seed in range(10) if -1 not in (tiny := case("sets", family, seed)).group][:3]
    found = {judged(tiny, as_decoder(tiny)) for tiny in cases}
    assert "infeasible" not in found and found & {"optimal", "feasible"}


def test_a_decoder_that_changes_its_groups_is_refused_a_rate():
    tiny = case("sets", "parity", 0)

    def decode(penalty):
        return [
            Decoded(0.0, "cook" if i % 2 else "drive", "a" if i % 2 or penalty.any() else "b")
            for i in range(8)
        ]

    decoder = Decoder(decode, labels=LABELS[:2], groups=tiny.reference.groups)
    with pytest.raises(InputError, match="parity compares rates, and the decoder changed"):
        solve(decoder, tiny.reference, replace(tiny.constraints, require={"parity": 0.1}))
