"""`rba monitor`: watch a rule's decisions for a clear breach of its requirements."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rba.cli.options import OUTPUT, PATH, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, EXIT_NOT_MET, section
from rba.cli.state import rule_argument, state_option
from rba.core import defaults

_READING = ("label", "prediction", "group", "id", "true_label", "true_group", "ignore", "missing", "header")


@click.command()
@rule_argument
@section(
    COMMON,
    click.option(
        "--predictions", type=PATH, metavar="FILE", help="The decisions, a row for each, oldest first."
    ),
    state_option("Read the decisions in this state of a stream, in place of --predictions."),
    click.option(
        "--time", metavar="COLUMN", help="Put the rows in the order of these numbers or ISO 8601 times."
    ),
    click.option(
        "--confidence",
        default=defaults.MONITOR_CONFIDENCE,
        show_default=True,
        metavar="LEVEL",
        help="The chance that decisions which meet the requirements never raise an alarm.",
    ),
)
@options(*_READING, *OUTPUT)
def command(rule_file: Path | None, **given: Any) -> None:
    """Read a rule's decisions in order, and raise an alarm once a requirement is clearly broken.

    Run it on the growing log as often as you like: that adds no false alarms. An alarm exits with 3.

    \b
    Examples:
      rba monitor fixed/rule.json --predictions decisions.csv --time decided_at
      rba monitor --state stream.db --out watch
    """
    from rba.serving.monitor import FORMAT, monitor

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT)
    result = monitor(rule_file, **asked)
    delivery.deliver(result)
    if result.alarms:
        click.get_current_context().exit(EXIT_NOT_MET)
