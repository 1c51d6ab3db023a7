"""The public functions for scores that are used as they are: continuous scores, and rankings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rba.api.options import Kind, take, take_settings
from rba.auditing import Audit
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.inputs.arguments import is_table
from rba.inputs.continuous import refuse_others
from rba.inputs.reader import is_path
from rba.rule import Rule
from rba.rule.predictions import Predictions

if TYPE_CHECKING:
    from rba.calibration.result import Calibration
    from rba.calibration.sweep import Sweep


_SOLVING = ("require", "aim", "min_probability", "seed", "progress")


class _OneTable(Kind):
    """The items are one table, which is read once and calibrated at each limit."""

    @abstractmethod
    def calibrate_each(
        self, scores: Any, holdout: Any, options: Json, required: Sequence[Any]
    ) -> list[Calibration]: ...

    def calibrate(self, scores: Any, holdout: Any, options: Json) -> Calibration:
        (result,) = self.calibrate_each(scores, holdout, options, [options.get("require")])
        return replace(
            result, sources=[str(Path(each).absolute()) for each in (scores, holdout) if is_path(each)]
        )

    def sweep(self, scores: Any, holdout: Any, options: Json, swept: str, limits: Sequence[float]) -> Sweep:
        from rba.calibration.sweep import sweep_of

        if swept not in options["require"]:
            raise InputError(
                "these scores have no margin: list the limits to try, as in --require NAME=0.1,0.05"
            )
        required = [options["require"] | {swept: limit} for limit in sorted(set(limits), reverse=True)]
        return sweep_of(self.calibrate_each(scores, holdout, options, required), swept)


class Continuous(_OneTable):
    def calibrate_each(
        self, scores: Any, holdout: Any, options: Json, required: Sequence[Any]
    ) -> list[Calibration]:
        from rba.calibration.continuous import calibrate_scores
        from rba.inputs.continuous import READING, read_scored

        refuse_others(options, (*READING, *_SOLVING, "min_group"))
        settings, constraints = take_settings(options), Constraints(**take(Constraints, options))
        items = read_scored(scores, **options)
        other = None if holdout is None else read_scored(holdout, items.schema, **_columns(holdout, options))
        return [
            calibrate_scores(items, replace(constraints, require=each), settings, other) for each in required
        ]

    def audit(self, scores: Any, predictions: Any, rule: Rule | None, seed: int, options: Json) -> Audit:
        from rba.auditing.continuous import GroupedScores, audit_sample
        from rba.inputs.continuous import READING, read_scored

        if scores is not None and predictions is not None:
            raise InputError("continuous scores are audited from one table: give --scores or --predictions")
        if rule is not None and not rule.continuous:
            raise InputError(
                "this rule decides labels, and these are continuous scores: leave out one of them"
            )
        refuse_others(options, READING if rule else (*READING, "require", "min_group"))
        constraints = rule.constraints if rule else Constraints(**take(Constraints, options))
        items = read_scored(_table(predictions) if scores is None else scores, rule, **options)
        sample = GroupedScores.of(items, constraints.min_group)
        if rule is not None and predictions is None:
            sample = sample.through(rule)
        return audit_sample(sample, constraints, seed)

    def verify(self, predictions: Any, scores: Any, options: Json) -> Json:
        raise InputError("the checker does not take continuous scores: rba audit --continuous recounts them")


class Rankings(_OneTable):
    def calibrate_each(
        self, scores: Any, holdout: Any, options: Json, required: Sequence[Any]
    ) -> list[Calibration]:
        from rba.calibration.ranking import calibrate_ranking
        from rba.inputs.ranking import READING, read_queries

        refuse_others(options, (*READING, *_SOLVING, "reference", "check", "time_limit"), "rankings")
        settings, constraints = take_settings(options), Constraints(**take(Constraints, options))
        queries, other = read_queries(scores, **options), None
        if holdout is not None:
            columns = _columns(holdout, options | {"reference": queries.reference})
            other = read_queries(holdout, queries.schema, **columns)
        return calibrate_ranking(
            queries, [replace(constraints, require=each) for each in required], settings, other
        )

    def audit(self, scores: Any, predictions: Any, rule: Rule | None, seed: int, options: Json) -> Audit:
        from rba.auditing.ranking import audit_ranks
        from rba.inputs.ranking import READING, read_queries, read_ranks
        from rba.rule.ranking import queries_for, ranks_under

        if rule is not None and (not rule.top or options.pop("top", rule.top) != rule.top):
            raise InputError("the rule was not fitted on rankings with this --top: leave out one of them")
        refuse_others(options, READING if rule else (*READING, "require", "reference"), "rankings")
        constraints = rule.constraints if rule else Constraints(**take(Constraints, options))
        read, table = partial(queries_for, rule) if rule else read_queries, _table(predictions)
        queries = read(table, ranked=True, **options) if scores is None else read(scores, **options)
        if queries.ranks is not None:
            ranks = queries.ranks
        elif table is not None:
            ranks = read_ranks(table, queries)
        else:
            ranks = ranks_under(rule, queries) if rule else queries.ranking.decode()
        return audit_ranks(queries, ranks, constraints)

    def verify(self, predictions: Any, scores: Any, options: Json) -> Json:
        from rba.auditing.ranking import margin_of
        from rba.check.ranking import check_ranks
        from rba.inputs.ranking import READING, read_queries, read_ranks

        refuse_others(
            options, (*READING, "require", "reference", "time_limit", "seed", "progress"), "rankings"
        )
        settings, constraints = take_settings(options), Constraints(**take(Constraints, options))
        margin, queries = margin_of(constraints, needed=True) or 0.0, read_queries(scores, **options)
        ranks = read_ranks(_table(predictions), queries)
        verdict = check_ranks(queries.ranking, queries.reference, margin, ranks, settings.time_limit)
        return {**verdict.to_dict(), "notes": list(queries.notes)}


def _table(predictions: Any) -> Any:
    return predictions.to_frame() if isinstance(predictions, Predictions) else predictions


def _columns(holdout: Any, options: Json) -> Json:
    """The options that read held-out items: the names of columns, and never the other items' values.

    Values stand for the held-out column of their own name, if they have one, and else of their role's.
    """
    if not is_table(holdout):
        raise InputError(
            "held-out scores need their groups too: pass holdout= a table with the same columns, or "
            '{"score": ..., "group": ...}'
        )
    columns = {name: value for name, value in options.items() if name != "name"}
    present = holdout if isinstance(holdout, Mapping) else getattr(holdout, "columns", None)
    for role in ("group", "query", "id", "true_label", "weight"):
        if isinstance(columns.get(role), str | None):
            continue
        own = getattr(columns.pop(role), "name", None)
        if isinstance(own, str) and (present is None or own in present):
            columns[role] = own
        elif role == "weight":
            columns[role] = role
    return columns
