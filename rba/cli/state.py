"""`rba state`: a state's life and the records in it. The options of a stream, which other commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rba.cli.options import PATH, REQUIREMENTS, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import EXIT_NOT_MET, Decorator, console, json_option, print_json, section
from rba.core.errors import InputError
from rba.core.words import plural

if TYPE_CHECKING:
    from rba.serving.stream import Stream
    from rba.serving.summary import Explanation

rule_argument = click.argument("rule_file", metavar="[RULE]", type=PATH, required=False)


def state_option(help: str) -> Decorator:
    # Text, since a path would fold the slashes of a URL.
    return click.option("--state", metavar="FILE|URL", help=help)


_STREAM = {
    "period": click.option(
        "--period", metavar="NAME", help="Count afresh, unless this is the current period."
    ),
    "new_rule": click.option(
        "--new-rule", is_flag=True, help="Hand the state to this retrained rule. Its counts and ids go on."
    ),
    "max_loss": click.option(
        "--max-loss",
        type=float,
        metavar="X",
        help="The most score that one item may give up; inf keeps the limits at any cost.  "
        "[default: no decision of over 99% certainty is overruled]",
    ),
    "unknown": click.option(
        "--unknown",
        type=click.Choice(["error", "pass"]),
        help="Refuse a label or group that the rule lacks, or let its item through.  [default: error]",
    ),
}


def stream_options(command: Any) -> Any:
    state = state_option(
        "Decide as a stream, which keeps the rule's limits over all its decisions. They are stored in this "
        "SQLite file or postgresql:// database, which also keeps the rule, so RULE may be left out later."
    )
    unmet = click.option(
        "--allow-unmet", is_flag=True, help="Use a rule whose calibration ended infeasible or unsolved."
    )
    return section("The stream", state, *_STREAM.values())(unmet(command))


def take_stream_options(given: dict[str, Any]) -> dict[str, Any]:
    """Removes them from a command's options, and gives those that were stated."""
    return stated({name: given.pop(name) for name in _STREAM})


def refuse_without_state(rule_file: Path | None, streaming: dict[str, Any]) -> None:
    if rule_file is None:
        raise InputError("there is no rule: name the rule.json that rba calibrate --out wrote")
    for name in streaming:
        raise InputError(f"--{name.replace('_', '-')} is for a stream: add --state FILE, or leave it out")


@click.group()
def command() -> None:
    """Work on the state of a stream: a SQLite file, or a postgresql:// URL. Streams may go on meanwhile.

    \b
    Example:
      rba state explain state.db a-1042
    """


def _on_state(function: Any) -> click.Command:
    help = "The state's rule.json. Only a state that an earlier release wrote last needs it."
    function = json_option(click.option("--rule", type=PATH, metavar="FILE", help=help)(function))
    return command.command()(click.argument("state")(function))


@_on_state
@click.option("--period", metavar="NAME", help="An earlier period. The first has an empty name.")
def audit(state: str, period: str | None, rule: Path | None, as_json: bool) -> None:
    """Audit the current period's decisions.

    The exit status is 3 if a requirement is not met. The state may be read-only.

    \b
    Example:
      rba state audit state.db
    """
    with _opened(rule, state) as stream:
        result = stream.audit(period)
    Delivery(as_json=as_json).deliver(result)
    if result.passed is False:
        click.get_current_context().exit(EXIT_NOT_MET)


@_on_state
@click.argument("name")
def period(state: str, name: str, rule: Path | None, as_json: bool) -> None:
    """Start a new period, in which all count afresh.

    \b
    Example:
      rba state period state.db 2027-Q1
    """
    with _opened(rule, state) as stream:
        stream.start_period(name)
        _done(f"The current period is {stream.period!r}.", as_json, period=stream.period)


@_on_state
@click.argument("id")
def explain(state: str, id: str, rule: Path | None, as_json: bool) -> None:
    """Show one person's decision, score and threshold.

    \b
    Example:
      rba state explain state.db a-1042
    """
    with _opened(rule, state) as stream:
        _show(stream.explain(id), as_json)


@_on_state
@click.argument("id")
@click.option(
    "--label", multiple=True, metavar="LABEL", help="The new label. For a set of labels, repeat it."
)
@click.option("--reviewer", required=True, metavar="NAME", help="Who decided, for the record.")
@click.option("--reason", metavar="TEXT", help="Why, for the record.")
def override(
    state: str,
    id: str,
    label: tuple[str, ...],
    reviewer: str,
    reason: str | None,
    rule: Path | None,
    as_json: bool,
) -> None:
    """Replace a decision by a reviewer's. The counts follow.

    \b
    Example:
      rba state override state.db a-1042 --label yes --reviewer appeals --reason "payslips seen"
    """
    with _opened(rule, state) as stream:
        _show(stream.override(id, label, reviewer=reviewer, reason=reason), as_json)


@_on_state
@click.argument("id")
def erase(state: str, id: str, rule: Path | None, as_json: bool) -> None:
    """Delete one person's record for good. The counts, which name nobody, stay.

    \b
    Example:
      rba state erase state.db a-1042
    """
    with _opened(rule, state) as stream:
        stream.erase(id)
    _done("Erased the record.", as_json, erased=1)


@_on_state
@click.option(
    "--days", required=True, type=float, metavar="N", help="Erase the records that are older than this."
)
def expire(state: str, days: float, rule: Path | None, as_json: bool) -> None:
    """Erase all old records. Their ids count as new if they come again.

    \b
    Example:
      rba state expire state.db --days 365
    """
    with _opened(rule, state) as stream:
        count = stream.expire(days)
    _done(f"Erased {plural(count, 'record')}.", as_json, erased=count)


@_on_state
@click.argument("target")
def copy(state: str, target: str, rule: Path | None, as_json: bool) -> None:
    """Copy a state, as a backup or to move it.

    TARGET is a new file or an empty database.

    \b
    Example:
      rba state copy state.db postgresql://rba@db/decisions
    """
    with _opened(rule, state) as stream:
        count = stream.copy_to(target)
    _done(f"Copied the state, with {plural(count, 'record')}.", as_json, copied=count)


@command.command()
@click.argument("state")
@options(
    *("reference", "require", "positive", "group", "within", "each_group", "label", "count", "id"),
    *("multi_label", "score_column", "score_kind", "decision_threshold", "as_json"),
    *REQUIREMENTS,
    but=("total", "against"),
    common=("reference", "require", "positive"),
)
def start(state: str, as_json: bool, **given: Any) -> None:
    """Start a state from requirements and a reference.

    It needs no fitted rule. The stream begins at the model's own decisions, and learns its thresholds
    as items come.

    \b
    Example:
      rba state start state.db --reference train.csv --positive yes --require parity=0.05
    """
    from rba.serving.stream import Stream

    asked = stated(given)
    if "reference" not in asked:
        raise InputError("the labels and groups are read from the training data: name it with --reference")
    with Stream.from_reference(state=state, **asked) as stream:
        limits = stream.rule.constraints.limits
    kept = ", ".join(f"{name}={limit:g}" for name, limit in limits.items())
    _done(
        f"The state keeps {kept}. Give it to rba apply or rba serve with --state, and no rule.",
        as_json,
        require=limits,
    )


def _opened(rule: Path | None, state: str) -> Stream:
    from rba.serving.stream import Stream, rule_for

    return Stream(rule_for(rule, state, existing=True), state, allow_unmet=True)


def _show(explanation: Explanation, as_json: bool) -> None:
    print_json(explanation.to_dict()) if as_json else console().print(str(explanation))


def _done(sentence: str, as_json: bool, **facts: Any) -> None:
    if as_json:
        print_json({"format": "rba-state", "format_version": 1, **facts})
    else:
        console().print(sentence)
