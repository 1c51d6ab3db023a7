"""Run a file of scores through a stream, in little memory: all of it is answered and counted, or none."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from rba.core.json_values import Json
from rba.core.names import spell, split_intersection
from rba.files.output import staged_file, sync
from rba.files.writers import write_csv
from rba.inputs.new_items import stream_items
from rba.inputs.options import ReadOptions
from rba.inputs.ranking import Queries
from rba.rule import Rule
from rba.serving.choosers import chooser_for
from rba.serving.decided import MARKS, DecidedPart, write_decided
from rba.serving.ledger import Plan
from rba.serving.ranking import DecidedRanks, QueryChooser, QueryPlan
from rba.serving.state import Location, State, open_store
from rba.serving.stream import plan_for
from rba.serving.summary import standing_of
from rba.structures.base import Output

NO_IDS = "The scores have no ids, so the same items would be counted again in another run. Add a column `id`."
WEIGHTED = "The rule was fitted with weights, and a stream counts each item once."
SORTED = (
    "The file is sorted by group. A stream cannot balance a group against one that has not come yet, so it "
    "changed more decisions than it needed to. Shuffle the rows, or keep them in their order of arrival; or "
    "decide the whole file at once with rba calibrate."
)


@dataclass(frozen=True)
class StreamRun:
    """One run of `rba apply --state`, which writes `out`. The options are those of `Stream`."""

    rule: Rule
    location: Location
    out: Path
    overwrite: bool
    period: str | None = None
    new_rule: bool = False
    max_loss: float | None = None
    unknown: str = "error"

    def decide(
        self, scores: Path, options: ReadOptions, seen: Callable[[Output, Output], None]
    ) -> tuple[list[str], Json]:
        """Write the predictions, and give the reader's notes and how the stream stands.

        `seen` gets each part's outputs, the model's and the stream's.
        """
        plan, passing = plan_for(self.rule, self.max_loss, self.unknown), self.unknown == "pass"
        assert isinstance(plan, Plan)
        notes, parts = stream_items(self.rule, scores, replace(options, row_names=False), unknown=passing)
        choosers = (chooser_for(part, plan, self.max_loss, passing=passing) for part in parts)
        # Bad input at the start leaves no state behind.
        first, marks, order = next(choosers), Counter[str](), _Order(len(plan.constraints.within))

        def decided(state: State) -> Iterator[DecidedPart]:
            for chooser in chain([first], choosers):
                each = DecidedPart(chooser, *state.decide(chooser))
                marks.update({mark: sum(each.marks(mark)) for mark in MARKS})
                order.add(each)
                seen(each.own(), each.output)
                yield each

        with self._all_or_nothing(plan) as (state, stage):
            write_decided(decided(state), stage, unknown=passing)
            standing = standing_of(plan, state.totals(), state.period)
        if order.is_sorted:
            standing["warnings"].append(SORTED)
        if first.part.ids is None:
            notes.append(NO_IDS)
        if self.rule.fitted.get("weighted"):
            notes.append(WEIGHTED)
        return notes, dict(marks) | {"sorted_by_group": order.is_sorted} | standing

    def rank(self, queries: Queries) -> tuple[DecidedRanks, Json]:
        """Write the ranks of these queries, and give them and how the stream stands, counted in queries."""
        plan = plan_for(self.rule, self.max_loss, self.unknown)
        assert isinstance(plan, QueryPlan)
        chooser = QueryChooser(queries, plan, self.max_loss)
        with self._all_or_nothing(plan) as (state, stage):
            ranks = DecidedRanks(chooser, *state.decide(chooser))
            write_csv(stage, ranks.columns())
            standing = standing_of(plan, state.totals(), state.period)
        marks = {mark: sum(each) for mark, each in ranks.by_query.items()}
        return ranks, marks | {"sorted_by_group": False} | standing

    @contextmanager
    def _all_or_nothing(self, plan: Plan | QueryPlan) -> Iterator[tuple[State, Path]]:
        """Yield the state inside one transaction, and a path to write the output to.

        The decisions are committed before the output appears, so none that was answered can be lost. If it
        then cannot appear, they are taken back.
        """
        state, out = State(plan, open_store(self.location), new_rule=self.new_rule), self.out
        committed = written = None
        try:
            with staged_file(out, overwrite=self.overwrite) as stage:
                with state.transaction():
                    if self.period is not None:
                        state.start_period(spell(self.period))
                    before = copy.deepcopy(state.snapshot())
                    yield state, stage
                    # The slow part of publishing comes first, so that little lies between commit and answer.
                    sync(stage)
                    written = stage.stat()
                committed = state.head
        except BaseException:
            if committed and written and not (out.exists() and os.path.samestat(written, out.stat())):
                with state.transaction():
                    state.retract(before, committed)
            raise
        finally:
            state.store.close()


class _Order:
    """Counts the places where the group changes from one new item of a stratum to the next."""

    def __init__(self, within: int) -> None:
        self._within, self._changes = within, 0
        self._last: dict[tuple[str, ...], str] = {}
        self._sizes = Counter[str]()
        self._strata: dict[str, tuple[str, ...]] = {}

    def add(self, part: DecidedPart) -> None:
        for record, repeated in zip(part.records, part.repeated, strict=True):
            if repeated or not record.own or (group := record.own[0][0]) is None:
                continue
            if group not in self._strata:
                self._strata[group] = split_intersection(group)[-self._within :] if self._within else ()
            self._changes += self._last.setdefault(self._strata[group], group) != group
            self._last[self._strata[group]] = group
            self._sizes[group] += 1

    @property
    def is_sorted(self) -> bool:
        """Whether there are under a tenth of the changes that a random order has, and that has 20 or more."""
        totals = Counter[tuple[str, ...]]()
        for group, size in self._sizes.items():
            totals[self._strata[group]] += size
        expected = sum(size * (1 - size / totals[self._strata[group]]) for group, size in self._sizes.items())
        return expected >= 20 and self._changes < expected / 10
