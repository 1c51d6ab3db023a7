"""The integer program, over the outputs near each item's best or over all of them.

The items' outputs are shrunk without changing what they can express, and the rules are written in integers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rba.check.demands import Row
from rba.check.instance import Instance
from rba.check.rules import Rules
from rba.check.space import Fragment
from rba.core.arrays import Array, Floats, Ints

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import CpModel

COST_UNITS = 2**32
"""The dearest cost in whole units. A billion variables still sum within CP-SAT's 64 bits."""

MOST_UNITS = 2**30
"""What all the items together are worth in whole units, where they count in fractions."""


@dataclass(frozen=True, eq=False)
class IntegerProgram:
    """Minimise `offset + cost @ x`, the score lost, over integers `0 <= x <= most`.

    Subject to `lower <= matrix @ x <= upper`, all in integers, which every feasible answer meets. Where
    fractions were rounded, so may others: see `strict`. The totals are `fixed + counts @ x`, unrounded.
    """

    cost: Floats
    offset: float
    matrix: sparse.csr_array
    lower: Floats
    upper: Floats
    doubt: Floats
    most: Ints
    fixed: Floats
    counts: sparse.csr_array

    def holds(self, x: Ints) -> bool:
        totals = self.matrix @ x
        return bool(
            ((x >= 0) & (x <= self.most)).all() and ((totals >= self.lower) & (totals <= self.upper)).all()
        )

    def totals(self, x: Ints) -> Floats:
        return self.fixed + (self.counts @ x[: self.counts.shape[1]]).reshape(self.fixed.shape)

    def strict(self) -> IntegerProgram:
        """With the rounding against it: all its answers are feasible, and it proves no bound."""
        return replace(self, upper=self.upper - self.doubt, doubt=np.zeros_like(self.doubt))

    def cp_sat(self, ceiling: float = np.inf) -> tuple[CpModel, float]:
        """The program for CP-SAT, and a `scale` such that `cost @ x >= objective / scale`.

        Costs are rounded down, and cut off at `ceiling`, so a bound on the objective stays a bound.
        """
        from ortools.sat.python import cp_model

        cost = np.minimum(self.cost, ceiling)
        scale = COST_UNITS / (cost.max() or 1.0)
        model = cp_model.CpModel()
        proto = model.proto
        for most in self.most.tolist():
            proto.variables.add().domain.extend((0, most))
        starts, columns, values = (
            a.tolist() for a in (self.matrix.indptr, self.matrix.indices, self.matrix.data)
        )
        for row, (low, high) in enumerate(zip(self.lower.tolist(), self.upper.tolist(), strict=True)):
            linear = proto.constraints.add().linear
            linear.vars.extend(columns[starts[row] : starts[row + 1]])
            linear.coeffs.extend(values[starts[row] : starts[row + 1]])
            linear.domain.extend((int(max(low, cp_model.INT_MIN)), int(min(high, cp_model.INT_MAX))))
        units = np.floor(cost * scale).astype(np.int64)
        proto.objective.vars.extend(np.flatnonzero(units).tolist())
        proto.objective.coeffs.extend(units[units > 0].tolist())
        return model, scale


def build(
    problem: Instance,
    rules: Rules,
    penalty: Floats,
    width: float,
    limit: float = np.inf,
    *,
    merge: bool = True,
) -> IntegerProgram | None:
    """The program over the outputs within `width` of their item's best; None past `limit` variables."""
    pieces, copies, offset, size, mass = [], [], 0.0, 0, 0.0
    fixed = np.zeros(penalty.size)
    for _, space in problem:
        whole = space.near(penalty, width)
        offset += whole.cost[whole.forced].sum()
        fixed += whole.counts @ whole.forced.astype(np.int64)
        piece = unforced(whole)
        times: Ints = np.ones(len(piece.cost), dtype=np.int64)
        if merge and len(times):
            piece, times = merged(piece)
        pieces.append(piece)
        copies.append(times)
        size += len(times)
        mass += space.ledger.weight[space.owner].sum()
        if size > limit:
            return None

    counts = sparse.hstack([piece.counts for piece in pieces], format="csr")
    each = np.concatenate(copies)
    unit, exact = _unit(np.r_[counts.data, fixed], mass)
    rounded, base = counts.copy(), np.rint(fixed * float(unit))
    rounded.data = np.rint(counts.data * float(unit))
    error = np.zeros(penalty.size) if exact else abs(counts * float(unit) - rounded) @ each + 1
    most = np.minimum(base + rounded.maximum(0) @ each, np.ceil(mass * float(unit) + error)).astype(np.int64)
    rows = limits(rules, unit, most.reshape(penalty.shape), error.reshape(penalty.shape))
    extra = rows.matrix.shape[1]
    choices = sparse.block_diag([piece.rows for piece in pieces])
    blocks = [[choices, None], [-rounded, sparse.eye_array(penalty.size, extra)], [None, rows.matrix]]
    return IntegerProgram(
        cost=np.concatenate([*(piece.cost for piece in pieces), np.zeros(extra)]),
        offset=float(offset),
        matrix=sparse.block_array(blocks, format="csr", dtype=np.int64),
        lower=np.concatenate([*(piece.lower for piece in pieces), base, np.full(len(rows.upper), -np.inf)]),
        upper=np.concatenate([*(piece.upper for piece in pieces), base, rows.upper]),
        doubt=np.r_[np.zeros(choices.shape[0] + penalty.size), rows.doubt],
        most=np.concatenate([each, most, np.ones(extra - penalty.size, np.int64)]),
        fixed=fixed.reshape(penalty.shape),
        counts=counts,
    )


def _unit(amounts: Floats, mass: float) -> tuple[Fraction, bool]:
    """The units to an item, and whether they make these amounts whole, as they do short decimals."""
    for unit in (10**digits for digits in range(7)):
        scaled = amounts * unit
        if mass * unit <= MOST_UNITS * 64 and np.allclose(scaled, np.rint(scaled), rtol=1e-12, atol=0):
            return Fraction(unit), True
    return Fraction(2) ** math.floor(math.log2(MOST_UNITS / mass)), False


def unforced(whole: Fragment) -> Fragment:
    """What is left to decide once the forced variables are 1."""
    free = np.flatnonzero(~whole.forced)
    taken = whole.rows @ whole.forced.astype(np.int64)
    lower, upper = whole.lower - taken, whole.upper - taken
    busy = np.bincount(whole.rows[:, free].indices, minlength=len(taken)) > 0
    used = np.flatnonzero(busy | (lower > 0) | (upper < 0))
    return _part(whole, free, used, lower[used], upper[used])


def merged(whole: Fragment) -> tuple[Fragment, Ints]:
    """One copy of each independent piece, and for each of its variables how many pieces it stands for.

    Identical items make a program symmetric, which stalls a search. Every piece's rows are totally
    unimodular, so an integer answer for k copies together splits into k answers.
    """
    size = len(whole.cost)
    links = sparse.block_array([[None, whole.rows.T], [whole.rows, None]], format="csr")
    pieces, piece = connected_components(links, directed=False)
    variables, rows = (np.argsort(side, kind="stable") for side in (piece[:size], piece[size:]))
    whole = _part(whole, variables, rows, whole.lower[rows], whole.upper[rows])
    variable_piece, row_piece = piece[:size][variables], piece[size:][rows]
    first_variable, first_row = (
        np.searchsorted(s, np.arange(pieces + 1)) for s in (variable_piece, row_piece)
    )

    first_entry, first_count = whole.rows.indptr[first_variable], whole.counts.indptr[first_variable]
    local_row = whole.rows.indices - first_row[row_piece[whole.rows.indices]]
    descriptions = zip(
        _cut(first_variable, whole.cost, np.diff(whole.rows.indptr), np.diff(whole.counts.indptr)),
        _cut(first_row, whole.lower, whole.upper),
        _cut(first_entry, local_row, whole.rows.data),
        _cut(first_count, whole.counts.indices, whole.counts.data),
        strict=True,
    )
    seen: dict[tuple[bytes, ...], int] = {}
    original = [seen.setdefault(description, number) for number, description in enumerate(descriptions)]
    copies = np.bincount(np.array(original, dtype=np.int64), minlength=pieces)
    variables, rows = np.flatnonzero(copies[variable_piece]), np.flatnonzero(copies[row_piece])
    times = copies[row_piece[rows]]
    kept = _part(whole, variables, rows, whole.lower[rows] * times, whole.upper[rows] * times)
    return kept, copies[variable_piece[variables]]


def _part(whole: Fragment, variables: Ints, rows: Ints, lower: Array, upper: Array) -> Fragment:
    matrix = whole.rows[:, variables].tocsr()[rows].tocsc()
    return Fragment(
        whole.cost[variables], whole.counts[:, variables], matrix, lower, upper, whole.forced[variables]
    )


def _cut(starts: Ints, *columns: Array) -> Iterator[bytes]:
    table = np.column_stack(columns).astype(np.float64)
    return (table[a:b].tobytes() for a, b in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True))


LARGEST_SUM = 2**52
"""No row sums to more, so that it is exact in floats as in CP-SAT."""


@dataclass(frozen=True, eq=False)
class Limits:
    """Every feasible answer has `matrix @ (totals, switches) <= upper`.

    Rounding lets others through too, unless a row's `doubt` is 0. Those within `upper - doubt` are feasible.
    """

    matrix: sparse.csc_array
    upper: Floats
    doubt: Floats


@dataclass(frozen=True)
class _Whole:
    terms: dict[int, int]
    upper: int
    doubt: int


def limits(rules: Rules, unit: Fraction, most: Ints, error: Floats) -> Limits:
    """For totals of `unit` to an item, each at most `most[L, W]` and within `error[L, W]` of the truth.

    A label that is not kept has a switch: at 0 it stays rare, and at 1 it meets the demands that wait.
    """
    facts, width, variables = rules.facts, most.shape[1], most.size
    rows: list[_Whole] = []
    for label in range(len(most)):
        grouped, first = facts.sheet.columns(), label * width
        total, errors = int(most[label, grouped].sum()), [Fraction(e) for e in error[label].tolist()]
        exact = total if facts.whole and not any(errors) else None
        scale = unit, most[label].tolist(), errors, first
        rows += [_in_integers(row, *scale) for demand in rules.firm(label) for row in demand.rows(exact)]
        unsure = math.ceil(sum(errors))
        rare = math.ceil(facts.enough * unit) - 1 + unsure
        if label in rules.kept or label not in rules.waiting or total + 2 * unsure <= rare:
            continue
        switch, variables = variables, variables + 1
        rows.append(
            _Whole({**{first + g: 1 for g in grouped}, switch: min(rare - total, 0)}, rare, 2 * unsure)
        )
        for row in (row for demand in rules.waiting[label] for row in demand.rows(exact)):
            whole = _in_integers(row, *scale)
            reach = max(*whole.terms.values(), 0) * min(rare + 2 * unsure, int(most[label].sum()))
            excuse = max(reach - whole.upper + whole.doubt, 0)
            rows.append(_Whole({**whole.terms, switch: excuse}, whole.upper + excuse, whole.doubt))
    entries = [(number, *term) for number, row in enumerate(rows) for term in row.terms.items() if term[1]]
    number, column, value = np.array(entries, dtype=np.int64).reshape(-1, 3).T
    return Limits(
        sparse.csc_array((value, (number, column)), shape=(len(rows), variables)),
        np.array([row.upper for row in rows], dtype=np.float64),
        np.array([row.doubt for row in rows], dtype=np.float64),
    )


def _in_integers(row: Row, unit: Fraction, most: list[int], errors: list[Fraction], first: int) -> _Whole:
    """Exactly where that fits. Else coefficients are rounded down, which loosens, as no total is negative."""
    unsure = sum(abs(value) * errors[column] for column, value in row.terms.items())
    size = (max(map(abs, row.terms.values())) or 1) * (sum(most) + 1)
    factor = min(
        Fraction(math.lcm(*(value.denominator for value in row.terms.values()))),
        Fraction(LARGEST_SUM, 4) / size,
    )
    terms = {column: math.floor(value * factor) for column, value in row.terms.items()}
    dropped = sum((value * factor - terms[column]) * most[column] for column, value in row.terms.items())
    # A limit beyond all that the totals can reach says no more than one just beyond.
    upper = min(max(row.limit * unit + unsure, -size), size) * factor
    doubt = math.ceil(2 * unsure * factor + dropped)
    return _Whole({first + column: value for column, value in terms.items()}, math.floor(upper), doubt)
