"""`rba.Stream`: decide items as they come, and keep the rule's requirements after each."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from rba.constraints.families import FAMILIES, RATES
from rba.constraints.options import Constraints
from rba.core.arrays import Array
from rba.core.errors import InputError
from rba.core.names import quoted, spell
from rba.inputs import kinds
from rba.inputs.continuous import refuse_others
from rba.inputs.kinds import Scale
from rba.inputs.new_items import read_items
from rba.inputs.options import ReadOptions
from rba.inputs.schema import Schema
from rba.rule import Rule
from rba.rule.ranking import queries_for
from rba.rule.terms import places
from rba.serving.choosers import Chooser, chooser_for
from rba.serving.decided import Decided, DecidedPart
from rba.serving.ledger import Plan
from rba.serving.ranking import DecidedRanks, QueryChooser, QueryPlan
from rba.serving.records import Record
from rba.serving.state import Location, State, copy_state, open_store
from rba.serving.store import PATIENCE

if TYPE_CHECKING:
    from rba.auditing import Audit
    from rba.serving.summary import Explanation

DAY = 86_400


def rule_for(rule: Rule | Location | None, state: Location | None, *, existing: bool = False) -> Rule:
    """A rule, the one in a file, or with None the one that a state holds. `existing` insists on a state."""
    if state is not None and (rule is None or existing):
        with closing(open_store(state)) as store, store.transaction(writes=False):
            text = store.current_rule().text
        if rule is None and text is None:
            raise InputError(
                f"{store.name} is from an earlier release, which kept no rule in it: name its rule.json"
            )
        rule = Rule.from_json(text) if rule is None and text else rule
    if rule is None:
        raise InputError("there is no rule: name a rule.json, or a state that holds one")
    return rule if isinstance(rule, Rule) else Rule.load(rule)


def unfitted_rule(reference: Any, options: dict[str, Any]) -> Rule:
    """The model's own decisions as a rule, with requirements. See `Stream.from_reference`."""
    from rba.inputs.detection import read_thresholds
    from rba.inputs.loader import reference_of

    def taken(kind: Any) -> dict[str, Any]:
        return {each.name: options[each.name] for each in fields(kind) if each.name in options}

    if unknown := options.keys() - taken(Constraints).keys() - taken(ReadOptions).keys():
        raise InputError(f"{min(unknown)}= is no option of a stream that starts from a reference")
    constraints = Constraints(**taken(Constraints))
    reading = ReadOptions(**{key: value for key, value in taken(ReadOptions).items() if key != "labels"})
    if reading.score_kind not in ("auto", kinds.PROBABILITY, kinds.LOGIT):
        raise InputError(f"scores of the kind {reading.score_kind!r} need a fitted rule: run rba calibrate")
    if (read := reference_of(reference, reading, None, [])) is None or read.is_blank:
        raise InputError("the labels and groups are read from the reference: give the training data")
    labels, named = read.labels, constraints.positive or constraints.favorable or constraints.adverse
    positive = None
    if len(labels) == 2 and not reading.multi_label and (reading.positive or reading.score_column):
        if reading.positive is None:
            raise InputError("one score is for one of two labels: name it with --positive")
        [at] = places([reading.positive], labels, "label")
        labels, positive = (labels[1 - at], labels[at]), labels[at]
    sided = [name for name in constraints.limits if FAMILIES[name].is_sided]
    if sided and len(labels) == 2 and not (constraints.favorable or constraints.adverse):
        raise InputError(
            f"{sided[0]} depends on which label is the good one: add --favorable "
            f"{quoted(named or labels[1])} if people want it, or --adverse if it is a harm"
        )
    if reading.decision_threshold is not None and not (positive or reading.multi_label):
        raise InputError(
            "--decision-threshold is for a yes or no, or for sets of labels: name the --positive label"
        )
    scale = Scale(
        score_kind=kinds.LOGIT if reading.score_kind == kinds.LOGIT else kinds.PROBABILITY,
        positive=positive,
        multi_label=reading.multi_label,
        thresholds=read_thresholds(reading.decision_threshold, labels[1:] if positive else labels, []),
    )
    return Rule(
        **vars(Schema.of(scale, labels, read.groups, reading)),
        offsets=np.zeros((len(labels), len(read.groups))),
        objective="accuracy" if constraints.any_of(RATES) else "likelihood",
        requirements=constraints.to_dict(),
        reference=read,
        scale=1.0,
    )


class Stream:
    """Decides one item at a time, and keeps the rule's requirements over all that it has decided.

    It starts from the rule's thresholds and learns from recent items, so that borderline cases absorb a drift
    in the scores. An item's answer therefore depends on those before it. Where a limit cannot be kept, the
    decision is marked `outside`.

    Args:
        rule: A `Rule` or its file. None takes the rule that the state holds.
        state: A SQLite file or a `postgresql://` URL, made on first use, which threads, processes and
            replicas may share. The default is memory.
        max_loss: The most score that one item may be made to give up, even if a limit then breaks. By default
            the stream never departs from the fixed rule to overrule a decision of over 99% certainty. `inf`
            keeps the limits at any cost.
        unknown: "pass" lets an item with a label or group that the rule lacks through, and counts it.
        new_rule: Hand a state that another rule has served to this one. Its counts and ids go on.
        allow_unmet: Serve a rule whose calibration ended `infeasible` or `unsolved`.
        fsync: Wait for the disk in each call. Without it a SQLite state survives a kill, but may lose its
            last decisions in a power cut.
        timeout: Seconds to wait for another process that is deciding.

    Examples:
        >>> import rba
        >>> from rba.examples import income
        >>> rule = rba.calibrate(income(), require={"parity": 0.05}).rule
        >>> with rba.Stream(rule) as stream:
        ...     first = stream.decide([0.03, 0.97], group="Female", id="a-1")
        ...     again = stream.decide([0.03, 0.97], group="Female", id="a-1")
        >>> first.labels[0], bool(again.repeated[0])
        ('yes', True)
    """

    def __init__(
        self,
        rule: Rule | str | os.PathLike[str] | None,
        state: str | os.PathLike[str] | None = None,
        *,
        max_loss: float | None = None,
        unknown: Literal["error", "pass"] = "error",
        new_rule: bool = False,
        allow_unmet: bool = False,
        fsync: bool = True,
        timeout: float = PATIENCE,
    ) -> None:
        self.rule = rule_for(rule, state)
        self.rule.require_met(allow_unmet)
        plan = plan_for(self.rule, max_loss, unknown)
        self._max_loss, self._passing = max_loss, unknown == "pass"
        self._state = State(plan, open_store(state, fsync=fsync, patience=timeout), new_rule=new_rule)
        self._state.open()

    @classmethod
    def from_reference(
        cls, reference: Any, state: str | os.PathLike[str] | None = None, **options: Any
    ) -> Self:
        """Start from requirements and a reference, with no fitted rule.

        The stream begins at the model's own decisions, and learns its thresholds as items come. Afterwards
        `Stream(None, state)` opens it, and a fitted rule can take over with `new_rule=True`.

        Args:
            reference: The training data, in any form that `rba.load` takes. It names the labels and groups.
            state: As for `Stream`.
            **options: Those of `Stream`; the requirements, as for `rba.calibrate`; and how to read the data,
                as for `rba.load`. Scores are probabilities, unless `score_kind="logit"`.

        Examples:
            >>> import rba
            >>> counts = {"no": {"f": 80, "m": 60}, "yes": {"f": 20, "m": 40}}
            >>> stream = rba.Stream.from_reference(counts, positive="yes", require={"parity": 0.05})
            >>> stream.decide(0.9, group="f").labels[0]
            'yes'
        """
        own = {
            name: options.pop(name)
            for name in ("max_loss", "unknown", "new_rule", "fsync", "timeout")
            if name in options
        }
        return cls(unfitted_rule(reference, options), state, **own)

    def decide(
        self,
        scores: Any,
        *,
        group: Any = ...,
        id: Any = None,
        within: Any = None,
        query: Any = None,
        labels: Sequence[Any] | Array | None = None,
        score_kind: Literal["probability", "logit"] | None = None,
    ) -> Decided | DecidedRanks:
        """Decide these items in order. All are stored before this returns, or none.

        Args:
            scores: The model's scores in any form that `Rule.apply` takes, for a batch or for one item.
            group: Each item's group, or a table's column.
            id: Each item's id. One that came before gets its stored answer, and is not counted again. If it
                comes with another group or other scores, the whole call is refused.
            within: Each item's stratum, for a rule that was fitted with one.
            query: For rankings, each candidate's query, or a table's column. A query must come whole, and its
                name stands in for an id: `id` is then the candidate's.
            labels: The columns of an array, if they are not in the order of `rule.labels`.
            score_kind: What the scores are, if not what they were when the rule was fitted.

        Returns:
            The `labels`, or for rankings the `ranks`, with the marks `outside`, `repeated`, `forced`
            and `unknown`.
        """
        beside = {"within": within, "labels": labels, "score_kind": score_kind}
        if isinstance(plan := self._state.plan, QueryPlan):
            refuse_others(beside, (), "rankings")
            queries = queries_for(
                self.rule, scores, query=query, group=None if group is ... else group, id=id
            )
            chooser = QueryChooser(queries, plan, self._max_loss)
            with self._state.transaction():
                return DecidedRanks(chooser, *self._state.decide(chooser))
        if query is not None:
            raise InputError(
                "query= is for a rule that was fitted on rankings, and this one was not: leave it out"
            )
        choosers = self._choosers(scores, group=group, id=id, **beside)
        with self._state.transaction():
            decided = [DecidedPart(each, *self._state.decide(each)) for each in choosers]
        return Decided(decided, passing=self._passing)

    def audit(self, period: str | None = None) -> Audit:
        """The audit of all that any process decided in the current period, or in an earlier one."""
        from rba.serving.summary import audit_of

        with self._state.transaction(writes=False):
            totals = self._state.totals(None if period is None else spell(period))
        return audit_of(self.rule, totals, self._state.plan)

    @property
    def period(self) -> str:
        """The name of the current period. That of the first is empty."""
        with self._state.transaction(writes=False):
            return self._state.period

    def start_period(self, name: str) -> None:
        """Count afresh from here, for all who share the state. Naming the current period does nothing."""
        with self._state.transaction():
            self._state.start_period(spell(name))

    def explain(self, id: Any) -> Explanation:
        """Look up one person's record: the answer, the score and threshold behind it, and its marks."""
        with self._state.transaction(writes=False):
            return self._explained(self._state.record(id))

    def override(self, id: Any, label: Any, *, reviewer: str, reason: str | None = None) -> Explanation:
        """Replace a decision by a reviewer's. The counts follow, and a repeat of the id gets the new answer.

        Args:
            id: Whose decision.
            label: The new label, or for label sets a list of them.
            reviewer: Who decided, for the record.
            reason: Why, for the record.
        """
        self.rule.require_decisions("an override")
        several = isinstance(label, list | tuple | set)
        given = list(label) if several else [label]
        if len(given) != 1 and not self.rule.multi_label:
            raise InputError("this rule gives each item one label: name exactly one")
        if not spell(reviewer):
            raise InputError("an override is recorded with its reviewer: name one")
        labels = tuple(self.rule.labels[i] for i in sorted(set(places(given, self.rule.labels, "label"))))
        with self._state.transaction():
            record = self._state.record(id)
            if record.choice is not None or len(record.output) != 1:
                raise InputError(
                    f"the id {quoted(record.id)} was given a candidate or a sequence, which cannot be "
                    "overridden by a label: erase it, and decide it again"
                )
            output = ((record.output[0][0], labels),)
            return self._explained(
                self._state.override(record, output, spell(reviewer), reason and spell(reason))
            )

    def erase(self, id: Any) -> None:
        """Delete one person's record for good. The period's counts, which name nobody, still include it."""
        with self._state.transaction():
            number = self._state.record(id).number
            self._state.forget()
            self._state.store.delete(number, number)
        self._state.store.scrub()

    def expire(self, days: float) -> int:
        """Erase every record that is older than this many days, and give their number."""
        if not (isinstance(days, Real) and 0 <= float(days) < math.inf):
            raise InputError(f"the age at which records expire is a number of days, 0 or more, not {days!r}")
        with self._state.transaction():
            self._state.forget()
            count = self._state.store.delete_before(time.time() - DAY * days)
        self._state.store.scrub()
        return count

    def copy_to(self, state: str | os.PathLike[str]) -> int:
        """Copy the whole state into a new file or an empty database, and give the number of records.

        The copy is of one moment, so it serves as a backup. To move a state, stop its writers first.
        """
        with closing(open_store(state)) as target:
            return copy_state(self._state.store, target)

    def close(self) -> None:
        """Let go of the state. Every decision that was answered is stored already."""
        self._state.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        limits = ", ".join(f"{name}={limit:g}" for name, limit in self.rule.constraints.limits.items())
        return f"<Stream: {limits}; {self._state.store.name}>"

    def _explained(self, record: Record) -> Explanation:
        from rba.serving.summary import explanation_of

        *earlier, _ = self._state.store.rules()
        text = next((each.text for each in earlier if each.number == record.rule), None)
        return explanation_of(record, self.rule if text is None else Rule.from_json(text))

    def _choosers(self, scores: Any, **beside: Any) -> list[Chooser[Any]]:
        plan = self._state.plan
        assert isinstance(plan, Plan)
        # Row names are no ids here, as those of tomorrow's table would be today's again.
        parts = read_items(self.rule, scores, unknown=self._passing, row_names=False, **beside)
        return [chooser_for(part, plan, self._max_loss, passing=self._passing) for part in parts]


def plan_for(rule: Rule, max_loss: float | None, unknown: str) -> Plan | QueryPlan:
    """Refuses a rule that no stream can serve, and options that do not fit it."""
    if unknown not in ("error", "pass"):
        raise InputError(f'unknown is "error" or "pass", not {unknown!r}')
    if max_loss is not None and not (isinstance(max_loss, Real) and float(max_loss) >= 0):
        raise InputError(f"--max-loss must be a number, 0 or more, or inf, not {max_loss!r}")
    if rule.top and unknown == "pass":
        raise InputError("--unknown pass does not work with rankings: leave such a candidate's group empty")
    return QueryPlan(rule) if rule.top else Plan(rule)
