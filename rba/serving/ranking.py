"""Rankings in a stream: a query at a time, with the limit on exposure kept over all queries so far.

A query is one record under its name. Its rows are its candidates in the order of their ids, each with its
group and, as its one label, its rank. Prices and the buffer are those of `limits.py`, with the exposure of a
first place for an item.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from rba.auditing import Audit
from rba.auditing.ranking import Exposure, audit_exposure, margin_of
from rba.constraints.requirement import ROUNDING as EDGE
from rba.core import segments
from rba.core.arrays import Floats
from rba.files import cells
from rba.inputs import ids
from rba.inputs.ranking import Queries
from rba.rule import Rule
from rba.rule.ranking import Ranks, offsets_for
from rba.serving.choosers import TRIES
from rba.serving.decided import MARKS
from rba.serving.limits import FORGETTING, HIGHEST_PRICE, LEARNING, pressure
from rba.serving.records import (
    Answer,
    Chosen,
    Learned,
    PeriodTotals,
    Record,
    Rows,
    folded,
    is_rounding_of,
    stored_ids,
)
from rba.structures.ranking import exposure_of

UNIT = 2**48
"""Exposure is summed in whole numbers of this fraction, so that the order of the sum does not matter."""

KEY = "exposure"


@cache
def _exposure(rank: str) -> int:
    return round(UNIT / math.log2(1 + int(rank)))


class QueryPlan:
    """What a stream needs of a rule for rankings. `fixed` are the target shares, if a reference gave them."""

    def __init__(self, rule: Rule) -> None:
        assert rule.reference is not None
        self.rule, self.constraints, self.scale = rule, rule.constraints, float(rule.scale or 1)
        self.margin = float(margin_of(self.constraints, needed=True) or 0)
        self.fixed = None if rule.reference.is_blank else np.array(rule.reference.shares[0], dtype=np.float64)
        self.place = {group: i for i, group in enumerate(rule.groups)}

    def ledger(self, totals: PeriodTotals, learned: Learned) -> ExposureLedger:
        return ExposureLedger(self, totals, learned)

    def lacks(self, rows: Rows) -> list[str]:
        groups = [group for group, _ in rows if group is not None and group not in self.place]
        return groups + [label for _, labels in rows for label in labels if not label.isdecimal()]

    def audit(self, totals: PeriodTotals, notes: Sequence[str]) -> Audit:
        ledger, groups = self.ledger(totals, {}), self.rule.groups
        shown, candidates = (np.array([each], dtype=np.float64) for each in (ledger.shown, ledger.candidates))
        places = np.array(
            [sum(n for cell, n in totals.given.items() if cell[1] == group) for group in groups]
        )
        exposure = Exposure(groups, shown / UNIT, candidates, self.fixed)
        top, ungrouped = int(self.rule.top or 0), totals.rows[None]
        return audit_exposure(exposure, self.constraints, top, ungrouped, places, notes, totals.items)


class ExposureLedger:
    """A period's exposure and candidates by group, and what it has learned to add to the offsets."""

    def __init__(self, plan: QueryPlan, totals: PeriodTotals, learned: Learned) -> None:
        self.plan, self.totals = plan, totals
        self.shown, self.candidates = [0] * len(plan.place), [totals.rows[group] for group in plan.place]
        for (rank, group), times in totals.given.items():
            if group in plan.place:
                self.shown[plan.place[group]] += times * _exposure(rank)
        self._learned = np.array(learned.get(KEY, {}).get(0, [0.0] * len(plan.place)))

    @property
    def learned(self) -> Learned:
        return {KEY: {0: self._learned.tolist()}}

    def offsets(self) -> Floats:
        """What each group gains beyond the rule's own offset."""
        return np.asarray(self._learned + self._push())

    def enter(self, rows: Rows, own: Rows) -> None:
        # A list teaches as much as its exposure, and forgetting takes the rule's own offsets towards 0 too.
        weight = min(sum(_exposure(rank) for _, ranks in rows for rank in ranks) / UNIT, 1 / LEARNING / 10)
        change = LEARNING * self._push() - FORGETTING * (self._learned + self.plan.rule.offsets[0])
        reach = 2 * HIGHEST_PRICE * self.plan.scale
        self._learned = np.clip(self._learned + weight * change, -reach, reach)
        self.shown, self.candidates = self._after(rows)
        self.totals.add(rows, own)

    def holds(self) -> bool:
        """The limit counts from `min_group` queries on, as a few lists cannot be split finely enough."""
        return self.totals.items < self.plan.constraints.min_group or not self.excess(()).any()

    def excess(self, rows: Rows) -> Floats:
        """With one more query, each group's share above its limit, or negative below it, and else 0."""
        gaps = self._gaps(*self._after(rows))
        past = np.abs(gaps) - self.plan.margin
        return np.asarray(np.sign(gaps) * past * (past > EDGE))

    def _after(self, rows: Rows) -> tuple[list[int], list[int]]:
        shown, candidates = self.shown.copy(), self.candidates.copy()
        for group, ranks in rows:
            if group in self.plan.place:
                candidates[self.plan.place[group]] += 1
                shown[self.plan.place[group]] += sum(map(_exposure, ranks))
        return shown, candidates

    def _gaps(self, shown: list[int], candidates: list[int]) -> Floats:
        if not (total := sum(shown)):
            return np.zeros(len(shown))
        target = np.array(candidates) / sum(candidates) if self.plan.fixed is None else self.plan.fixed
        return np.asarray([each / total for each in shown] - target)

    def _push(self) -> Floats:
        total, margin = sum(self.shown) / UNIT, self.plan.margin
        pushes = [
            pressure(total * (margin + gap), total) - pressure(total * (margin - gap), total)
            for gap in self._gaps(self.shown, self.candidates).tolist()
        ]
        return self.plan.scale * np.array(pushes)


class QueryChooser:
    """Ranks each of some queries. `members[q]` are the rows of its candidates, in the order of their ids."""

    first, foreign = 0, False

    def __init__(self, queries: Queries, plan: QueryPlan, max_loss: float | None) -> None:
        ranking = queries.ranking
        self.queries, self._plan, self._cap = queries, plan, math.inf if max_loss is None else max_loss
        self.ids = stored_ids(ids.to_numpy(queries.keys).tolist())
        order = np.argsort(ranking.query, kind="stable")
        self.members = np.split(order, segments.starts_of(ranking.query[order], len(ranking))[1:-1])
        self._names = None if queries.ids is None else ids.keys(queries.ids).to_pylist()
        if names := self._names:
            self.members = [np.array(sorted(rows.tolist(), key=names.__getitem__)) for rows in self.members]
        self._offsets = np.broadcast_to(offsets_for(plan.rule, queries), (len(ranking), len(plan.place) + 1))

    def own(self, item: int) -> Answer:
        return self._ranked(item, np.zeros(len(self._plan.place) + 1))

    def choose(self, item: int, own: Answer, ledger: ExposureLedger) -> Chosen:
        """Each try that breaks the limit moves the groups at fault, twice as far as the try before."""
        offsets, step = self._offsets[item] + np.append(ledger.offsets(), 0), self._plan.scale / 8
        for _ in range(TRIES):
            if own.score - (priced := self._ranked(item, offsets)).score <= self._cap:
                break
            offsets = offsets / 2
        else:
            priced = own
        best, excess = priced, ledger.excess(priced.rows)
        least = np.abs(excess).sum()
        for _ in range(TRIES if ledger.totals.items + 1 >= self._plan.constraints.min_group else 0):
            offsets, step = offsets - step * np.append(np.sign(excess), 0), 2 * step
            if not least or own.score - (answer := self._ranked(item, offsets)).score > self._cap:
                break
            if np.abs(excess := ledger.excess(answer.rows)).sum() < least:
                best, least = answer, np.abs(excess).sum()
        return Chosen(best, best.rows not in (priced.rows, own.rows))

    def inputs(self, item: int) -> Floats:
        """A checksum of the candidates' ids, in two numbers that are stored whole, and their scores."""
        rows = self.members[item]
        checksum = zlib.crc32("\0".join(self._names[row] for row in rows).encode()) if self._names else 0
        return np.r_[
            divmod(checksum % 2**24, 2**12), folded(self.queries.ranking.scores[None, rows])[0]
        ].astype("<f4")

    def differs(self, item: int, record: Record, *, rescored: bool) -> str | None:
        stored, mine = np.frombuffer(record.inputs or b"", "<f4"), self.inputs(item)
        groups = [[group for group, _ in rows] for rows in (self.own(item).rows, record.own)]
        if groups[0] != groups[1] or not np.array_equal(stored[:2], mine[:2]):
            return "other candidates"
        return None if rescored or is_rounding_of(stored, mine) else "other scores"

    def _ranked(self, item: int, offsets: Floats) -> Answer:
        """Among equal scores, the earlier row of the input goes first, as under the fixed rule."""
        ranking, rows = self.queries.ranking, self.members[item]
        scores, group = ranking.scores[rows], ranking.group[rows]
        shown = np.lexsort((rows, -scores, -(scores + offsets[group])))[: ranking.top]
        ranks = {place: (str(rank),) for rank, place in enumerate(shown.tolist(), 1)}
        names = (*ranking.groups, None)
        output = tuple([(names[code], ranks.get(place, ())) for place, code in enumerate(group.tolist())])
        return Answer(output, math.fsum(scores[shown] * exposure_of(np.arange(1, len(shown) + 1))))


class DecidedRanks(Ranks):
    """What `Stream.decide` returns for rankings: `ranks`, and for each candidate the marks of their query."""

    def __init__(self, chooser: QueryChooser, records: list[Record], repeated: list[bool]) -> None:
        ranks = np.zeros(len(chooser.queries.ranking.query), dtype=np.int32)
        for rows, record in zip(chooser.members, records, strict=True):
            ranks[rows] = [int(rank[0]) if rank else 0 for _, rank in record.output]
        super().__init__(chooser.queries, ranks)
        self.by_query = {
            mark: repeated if mark == "repeated" else [getattr(each, mark) for each in records]
            for mark in MARKS
        }
        self.outside, self.repeated, self.forced, self.unknown = (
            np.array(self.by_query[mark], dtype=bool)[chooser.queries.ranking.query] for mark in MARKS
        )

    def columns(self) -> dict[str, Any]:
        marks = {mark: cells.from_numpy(getattr(self, mark).astype(np.int64)) for mark in MARKS[:-1]}
        return super().columns() | marks
