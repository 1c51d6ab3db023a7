"""`rba.monitor`: read decisions in order, and raise an alarm once a requirement is clearly broken."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import asdict, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rba.constraints.band import Band
from rba.constraints.families import RATE_NAMES, TOTAL, family_of
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.arrays import Floats, Ints
from rba.core.errors import InputError
from rba.core.json_values import Json, numbers
from rba.core.migrations import Migrated
from rba.core.names import file_name, quoted
from rba.core.words import plural
from rba.inputs.arguments import add_columns, is_table, label_values, with_columns
from rba.inputs.options import ReadOptions
from rba.report.summaries import Reported
from rba.rule import Rule
from rba.rule.predictions import Predictions
from rba.serving.evidence import ABSENT, Breach, Watch
from rba.serving.ledger import Plan
from rba.serving.log import LiveLog, Log, from_table
from rba.serving.state import is_url, open_store
from rba.serving.stream import rule_for

FORMAT, FORMAT_VERSION = "rba-monitor", 1

POINTS, STRETCHES = 200, 20
"""Of a requirement's course: its value so far at that many points, and its value in that many stretches."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Monitoring(Reported, Migrated):
    """What `rba.monitor` found. `print` it for the report.

    Attributes:
        alarms: The first clear breach of each requirement, label and stratum, in order.
        requirements: The course of each one that was watched, and `unwatched` says why the others were not.
        source: The name of the file or state that was read.
        items: The decisions in it, of which `ungrouped` have no group, and `groups` has each group's number.
        inputs: The files that were read, which `save` never replaces.
    """

    source: str
    items: int
    ungrouped: int
    groups: list[Json] = field(default_factory=list)
    confidence: float
    alarms: list[Json]
    requirements: list[Json]
    unwatched: list[dict[str, str]]
    warnings: list[str]
    notes: list[str]
    inputs: tuple[Path, ...] = ()

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        decisions = plural(self.items, "decision")
        if not self.alarms:
            return f"No alarm in {decisions}."
        first = f"the first for {self.alarms[0]['name']} after {self.alarms[0]['item']:,}"
        return f"{plural(len(self.alarms), 'alarm')} in {decisions}, {first}."

    def to_dict(self) -> Json:
        """The object that `--json` prints and `summary.json` holds."""
        values = {key: value for key, value in asdict(self).items() if key != "inputs"}
        return {"format": FORMAT, "format_version": FORMAT_VERSION, "headline": self.headline, **values}

    def _read(self) -> tuple[Path, ...]:
        return self.inputs

    def __repr__(self) -> str:
        return f"<Monitoring: {plural(len(self.alarms), 'alarm')} in {plural(self.items, 'decision')}>"


def monitor(
    rule: Rule | str | os.PathLike[str] | None,
    predictions: Predictions | Any = None,
    *,
    state: str | os.PathLike[str] | None = None,
    time: Any = None,
    group: Any = None,
    true_label: Any = None,
    confidence: float = defaults.MONITOR_CONFIDENCE,
    **columns: Any,
) -> Monitoring:
    """Read a rule's decisions in order, and raise an alarm where one of its requirements is clearly broken.

    Args:
        rule: A `Rule` or its file. None takes the rule that `state` holds.
        predictions: What `Rule.apply` returned, the labels, or a table or file of them, oldest first.
        state: A stream's SQLite file or `postgresql://` URL, in place of `predictions`.
        time: The column, or the values, by which to put the decisions in order.
        group: Each item's group: a column, or the values.
        true_label: Each item's true label, which limits on error rates need: a column, or the values.
        confidence: Decisions that meet the requirements raise no alarm in at least this part of all runs,
            however often one looks.
        **columns: The names of a table's other columns, as on the command line, such as `prediction`.

    Returns:
        The alarms, and each requirement's course.

    Examples:
        >>> import rba
        >>> from rba.examples import income
        >>> rule = rba.calibrate(income(), require={"parity": 0.05}).rule
        >>> rba.monitor(rule, ["yes", "no"] * 100, group=["Male", "Female"] * 100).alarms[0]["groups"]
        ['Female', 'Male']
    """
    if not (isinstance(confidence, Real) and 0.5 <= float(confidence) < 1):
        raise InputError(f"the confidence must be from 0.5 to below 1, such as 0.95, not {confidence!r}")
    if (predictions is None) == (state is None):
        raise InputError("the monitor reads one log of decisions: give --predictions or --state")
    if state is not None and any(each is not None for each in (time, group, true_label, *columns.values())):
        raise InputError(
            "a state holds its own order and columns: leave out --time and the other options for files"
        )
    rule = rule_for(rule, state)
    rule.require_decisions("the monitor")
    if not rule.constraints.limits:
        raise InputError(
            "the rule holds only totals, which counted the items that it was fitted on, so there is "
            "nothing to watch: calibrate with --require"
        )
    if state is None:
        log = _of_predictions(rule, predictions, time, group, true_label, ReadOptions(**columns))
    else:
        log = _of_state(rule, state)
    if rule.fitted.get("weighted"):
        log.warnings.append("The rule was fitted with weights, and here each decision counts once.")
    read = [
        Path(each)
        for each in (predictions, state)
        if isinstance(each, str | os.PathLike) and not is_url(each)
    ]
    result = review(log, rule.constraints, float(confidence), tuple(read))
    if not result.requirements:
        first = result.unwatched[0]
        raise InputError(f"{log.source}: no label can be checked for {first['name']}: {first['reason']}")
    return result


def _of_predictions(
    rule: Rule, given: Any, time: Any, group: Any, true_label: Any, options: ReadOptions
) -> Log:
    if isinstance(given, Predictions):
        given, group = given.labels, given.groups if group is None else group
    table = given if is_table(given) else {"label": label_values(given, rule.labels)}
    table, options = with_columns(
        table, options, group=group, true_label=label_values(true_label, rule.labels)
    )
    if time is not None and not isinstance(time, str):
        table, time = add_columns(table, {"time": time}), "time"
    return from_table(rule, table, options, time)


def _of_state(rule: Rule, location: str | os.PathLike[str]) -> Log:
    with closing(open_store(location)) as store:
        live = LiveLog(rule, store.name, Plan(rule))
        live.read(store)
    if not live.items:
        raise InputError(f"{store.name} holds no decision yet, so there is nothing to watch")
    return live.log()


def review(
    log: Log, constraints: Constraints, confidence: float, inputs: tuple[Path, ...] = ()
) -> Monitoring:
    """Test a log against the requirements."""
    watch = Watch(log, constraints)
    breaches = watch.breaches(1 - confidence)
    found = {name: _course(name, breaches, watch, log) for name in constraints.limits}
    unwatched = [
        {"name": name, "reason": _why_not(name, log, constraints)} for name in found if not found[name]
    ]
    if constraints.total:
        unwatched.append({"name": TOTAL.name, "reason": "it counted the items that the rule was fitted on"})
    return Monitoring(
        source=file_name(log.source),
        items=len(log),
        ungrouped=int(log.tally.predicted.padded[-1, 0, 0]),
        groups=[
            {"group": group, "items": items}
            for group, items in zip(
                log.tally.groups, log.tally.predicted.group_items[-1].tolist(), strict=True
            )
        ],
        confidence=confidence,
        alarms=[_alarm(breach, log) for breach in breaches],
        requirements=[each for each in found.values() if each],
        unwatched=unwatched,
        warnings=log.warnings,
        notes=list(map(str, log.notes)),
        inputs=inputs,
    )


def _why_not(name: str, log: Log, constraints: Constraints) -> str:
    family = family_of(name)
    if family.needs_truth and not log.tally.has_true_labels:
        return "it needs the true labels, in a true_label column or that of --true-label"
    groups = "" if family.needs_reference else f", and two groups of {constraints.min_group}"
    return f"it needs a label with {max(constraints.min_predicted, 1)} decisions{groups}, so wait for more"


def _alarm(breach: Breach, log: Log) -> Json:
    since, item, own = int(log.looks[breach.since]) + 1, int(log.looks[breach.at]), breach.series.requirement
    high, low, [value] = _figures(breach, breach.since, np.array([breach.at]))
    found: Json = _named(breach) | {"value": value, "item": item, "time": log.times.get(item), "since": since}
    found["since_time"] = log.times.get(since)
    label, groups, code = quoted(found["label"]), found["groups"], breach.series.labels[breach.label]
    if isinstance(own, Band):
        target = own.target[code, max(breach.claim.high, breach.claim.low)]
        seen = f"{groups[0]} had {high[0] + low[0]:.1%} of {label}{own.where}"
        seen += f", against {target:.1%} in the reference"
    else:
        rate = (
            f"{RATE_NAMES['spared']} {label}" if own.flipped[code] else f"{RATE_NAMES[own.among]} of {label}"
        )
        seen = f"the {rate}{own.where} was {low[0]:.1%} for {groups[0]} and {high[0]:.1%} for {groups[1]}"
    when = f" ({found['since_time']} to {found['time']})" if found["time"] else ""
    figure = f"The {own.family.title} was {value:.3f}, and its limit is {found['limit']:g}."
    return found | {"message": f"In decisions {since:,} to {item:,}{when}, {seen}. {figure}"}


def _course(name: str, breaches: list[Breach], watch: Watch, log: Log) -> Json | None:
    """That of a requirement's first breach, or else of the claim nearest to one. None if it has no claim."""
    last, nearest, labels = len(log.looks) - 1, list[Breach](), set[int]()
    for series in (each for each in watch.series if each.requirement.name == name):
        claims = series.suspects(series.between(0, np.array([last])), np.array([last])).at(0)
        if (checked := claims.score > -np.inf).any():
            label = int(claims.score.argmax())
            nearest.append(Breach(series, label, claims.at(label), 0, last))
            labels.update(series.labels[checked].tolist())
    if not nearest:
        return None
    own = [breach for breach in breaches if breach.series.requirement.name == name]
    shown = own[0] if own else max(nearest, key=lambda each: float(each.claim.score))
    points, edges = _spaced(log.looks, POINTS)[1:], _spaced(log.looks, STRETCHES)
    so_far, items = _figures(shown, np.zeros_like(points), points)[2], log.looks[points].tolist()
    return _named(shown) | {
        "value": so_far[-1],
        "checked": len(labels),
        "alarms": len(own),
        "so_far": {"item": items, "time": list(map(log.times.get, items)), "value": so_far},
        "stretches": {"edges": log.looks[edges].tolist(), "value": _figures(shown, edges[:-1], edges[1:])[2]},
    }


def _spaced(looks: Ints, parts: int) -> Ints:
    """The looks that cut the rows into about this many equal parts."""
    return np.unique(np.searchsorted(looks, np.linspace(0, looks[-1], parts + 1)))


def _figures(breach: Breach, since: Ints | int, at: Ints) -> tuple[Floats, Floats, list[Any]]:
    """A claim's two proportions between some looks, and its figures in the unit of the limit."""
    series = breach.series
    claim, own, sample = breach.claim, series.requirement, series.between(since, at)
    known = (series.checked[at] & (sample.size > 0))[:, breach.label]
    proportion = sample.proportion[:, breach.label]
    groups = [g for g in (claim.high, claim.low) if g != ABSENT]
    high, low = (proportion[:, g] * (g != ABSENT) for g in (claim.high, claim.low))
    if isinstance(own, Band):
        target = own.target[series.labels[breach.label], groups[0]]
        past = target - low if claim.high == ABSENT else high - target
        figure = low / target if own.family.ratio else past
    else:
        figure = own.figure(low, high)
    return high, low, numbers(np.where(known[:, groups].all(axis=1), figure, np.nan))


def _named(breach: Breach) -> Json:
    """Where a claim applies. Of two groups, the one with the lower rate comes first."""
    own, claim, label = breach.series.requirement, breach.claim, breach.series.labels[breach.label]
    # Without amplification, a group that leads in the reference has no margin above it.
    capped = isinstance(own, Band) and claim.high != ABSENT and claim.gap == own.target[label, claim.high]
    return {
        "name": own.name,
        "limit": 0.0 if capped else own.limit,
        "label": own.scope.labels[label],
        "attribute": own.attribute,
        "stratum": own.stratum,
        "groups": [own.grouping.names[g] for g in (claim.low, claim.high) if g != ABSENT],
        "among": None if isinstance(own, Band) else own.among,
    }
