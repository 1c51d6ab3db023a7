"""`rba.monitor`."""

from __future__ import annotations

import os
from numbers import Real
from pathlib import Path
from typing import Any

from rba.constraints.families import NEED_REFERENCE, NEED_TRUTH
from rba.constraints.options import Constraints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.inputs.arguments import add_columns, is_table, label_values, with_columns
from rba.inputs.options import ReadOptions
from rba.monitoring import findings
from rba.monitoring.log import Log
from rba.monitoring.reading import from_state, from_table
from rba.monitoring.result import Monitoring
from rba.monitoring.watching import Watch
from rba.rule import Rule
from rba.rule.predictions import Predictions


def monitor(
    rule: Rule | str | os.PathLike[str],
    predictions: Predictions | Any = None,
    *,
    state: str | os.PathLike[str] | None = None,
    time: Any = None,
    group: Any = None,
    true_label: Any = None,
    prediction: str | None = None,
    confidence: float = 0.95,
) -> Monitoring:
    """Read a rule's decisions in order, and raise an alarm where one of its requirements is clearly broken.

    rule: a rule, or the path of its file.
    predictions: what `Rule.apply` returned, the labels, or a table or file of them.
    state: a stream's state file, in place of `predictions`.
    time: the column, or the values, by which to put the decisions in order.
    group, true_label: a column, or the values.
    prediction: the column of decided labels, if it is not `label`.
    confidence: traffic that meets the requirements raises no alarm in this part of all runs, or more, however
        often one looks.
    """
    rule = rule if isinstance(rule, Rule) else Rule.load(rule)
    if isinstance(predictions, Predictions):
        group = predictions.groups if group is None else group
        predictions = predictions.labels
    options = ReadOptions(prediction=prediction)
    if predictions is not None:
        table = predictions if is_table(predictions) else {"label": label_values(predictions, rule.labels)}
        predictions, options = with_columns(
            table, options, group=group, true_label=label_values(true_label, rule.labels)
        )
        if time is not None and not isinstance(time, str):
            predictions, time = add_columns(predictions, {"time": time}), "time"
    elif group is not None or true_label is not None:
        raise InputError("group= and true_label= describe predictions, which are not given: leave them out")
    return watch(rule, predictions, None if state is None else Path(state), options, time, confidence)


def watch(
    rule: Rule,
    predictions: Any,
    state: Path | None,
    options: ReadOptions,
    time: str | None,
    confidence: float,
) -> Monitoring:
    if not (isinstance(confidence, Real) and 0.5 <= float(confidence) < 1):
        raise InputError(f"the confidence must be from 0.5 to below 1, such as 0.95, not {confidence!r}")
    if (predictions is None) == (state is None):
        raise InputError("the monitor reads one log of decisions: give --predictions or --state")
    if state is not None and (time is not None or options != ReadOptions()):
        raise InputError(
            "a state holds its own order and columns: leave out --time and the other options for files"
        )
    if not rule.constraints.limits:
        raise InputError(
            "the rule holds only totals, which counted the items that it was fitted on, so there is "
            "nothing to watch: calibrate with --require"
        )
    log = from_table(rule, predictions, options, time) if state is None else from_state(rule, state)
    if rule.fitted.get("weighted"):
        log.warnings.append("The rule was fitted with weights, and here each decision counts once.")
    return review(log, rule.constraints, float(confidence))


def review(log: Log, constraints: Constraints, confidence: float) -> Monitoring:
    watching = Watch(log, constraints)
    breaches = watching.breaches(1 - confidence)
    found = {name: findings.requirement(name, breaches, watching, log) for name in constraints.limits}
    unwatched = [
        {"name": name, "reason": _why_not(name, log, constraints)} for name in found if not found[name]
    ]
    if len(unwatched) == len(found):
        raise InputError(
            f"{log.source}: no label can be checked for {unwatched[0]['name']}: {unwatched[0]['reason']}"
        )
    if constraints.total:
        unwatched.append({"name": "total", "reason": "it counted the items that the rule was fitted on"})
    return Monitoring(
        source=log.source,
        items=len(log),
        ungrouped=int((log.group == NONE).sum()),
        confidence=confidence,
        alarms=[findings.alarm(breach, watching, log) for breach in breaches],
        requirements=[each for each in found.values() if each],
        unwatched=unwatched,
        warnings=log.warnings,
        notes=list(map(str, log.notes)),
    )


def _why_not(name: str, log: Log, constraints: Constraints) -> str:
    if name in NEED_TRUTH and not log.judged.any():
        return "it needs the true labels, in a true_label column or that of --true-label"
    groups = "" if name in NEED_REFERENCE else f", and two groups of {constraints.min_group}"
    return f"it needs a label with {max(constraints.min_predicted, 1)} decisions{groups}, so wait for more"
