"""Run a file of scores through a stream, in little memory: all of it is answered and counted, or none."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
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


def apply_stream(
    rule: Rule,
    location: Location,
    scores: Path,
    options: ReadOptions,
    out: Path,
    seen: Callable[[Output, Output], None],
    *,
    overwrite: bool,
    period: str | None = None,
    new_rule: bool = False,
    max_loss: float | None = None,
    unknown: str = "error",
) -> tuple[list[str], Json]:
    """Write the predictions, and give the reader's notes and how the stream stands.

    `seen` gets each part's outputs, the model's and the stream's.
    """
    plan, passing = plan_for(rule, max_loss, unknown), unknown == "pass"
    assert isinstance(plan, Plan)
    notes, parts = stream_items(rule, scores, replace(options, row_names=False), unknown=passing)
    choosers = (chooser_for(part, plan, max_loss, passing=passing) for part in parts)
    # Bad input at the start leaves no state behind.
    first, marks, order = next(choosers), Counter[str](), _Order(len(plan.constraints.within))
    state = State(plan, open_store(location), new_rule=new_rule)

    def decided() -> Iterator[DecidedPart]:
        for chooser in chain([first], choosers):
            each = DecidedPart(chooser, *state.decide(chooser))
            marks.update({mark: sum(each.marks(mark)) for mark in MARKS})
            order.add(each)
            seen(each.own(), each.output)
            yield each

    with _all_or_nothing(state, out, overwrite, period) as stage:
        write_decided(decided(), stage, unknown=passing)
        standing = standing_of(plan, state.totals(), state.period)
    standing["warnings"] += [SORTED] * order.is_sorted
    more = [NO_IDS] * (first.part.ids is None) + [WEIGHTED] * bool(rule.fitted.get("weighted"))
    return [*notes, *more], dict(marks) | {"sorted_by_group": order.is_sorted} | standing


def rank_stream(
    rule: Rule,
    location: Location,
    queries: Queries,
    out: Path,
    *,
    overwrite: bool,
    period: str | None = None,
    new_rule: bool = False,
    max_loss: float | None = None,
    unknown: str = "error",
) -> tuple[DecidedRanks, Json]:
    """Write the ranks of these queries, and give them and how the stream stands. Its items are queries."""
    plan = plan_for(rule, max_loss, unknown)
    assert isinstance(plan, QueryPlan)
    chooser, state = (
        QueryChooser(queries, plan, max_loss),
        State(plan, open_store(location), new_rule=new_rule),
    )
    with _all_or_nothing(state, out, overwrite, period) as stage:
        ranks = DecidedRanks(chooser, *state.decide(chooser))
        write_csv(stage, ranks.columns())
        standing = standing_of(plan, state.totals(), state.period)
    return ranks, {mark: sum(each) for mark, each in ranks.by_query.items()} | {
        "sorted_by_group": False
    } | standing


@contextmanager
def _all_or_nothing(state: State, out: Path, overwrite: bool, period: str | None) -> Iterator[Path]:
    """Yield a path to write the output to, inside one transaction, and close the state afterwards.

    The decisions are committed before the output appears, so none that was answered can be lost. If it then
    cannot appear, they are taken back.
    """
    with closing(state.store):
        committed = written = None
        try:
            with staged_file(out, overwrite=overwrite) as stage:
                with state.transaction():
                    if period is not None:
                        state.start_period(spell(period))
                    before = copy.deepcopy(state.snapshot())
                    yield stage
                    # The slow part of publishing comes first, so that little lies between commit and answer.
                    sync(stage)
                    written = stage.stat()
                committed = state.head
        except BaseException:
            if committed and written and not (out.exists() and os.path.samestat(written, out.stat())):
                with state.transaction():
                    state.retract(before, committed)
            raise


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
