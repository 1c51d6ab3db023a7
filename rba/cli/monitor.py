"""`rba monitor`: watch a rule's decisions for a clear breach of its requirements."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rba.cli.options import OUTPUT, PATH, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import EXIT_NOT_MET

_READING = ("label", "prediction", "group", "id", "true_label", "true_group", "ignore", "missing", "header")


@click.command()
@click.argument("rule_file", metavar="RULE", type=PATH)
@click.option("--predictions", type=PATH, metavar="FILE", help="The decisions, a row each, oldest first.")
@click.option(
    "--time", metavar="COLUMN", help="Put the rows in the order of these numbers or ISO 8601 times."
)
@click.option("--state", type=PATH, metavar="FILE", help="A stream's state, in place of --predictions.")
@click.option(
    "--confidence",
    default=0.95,
    show_default=True,
    metavar="LEVEL",
    help="The part of all runs in which traffic that meets the requirements raises no alarm.",
)
@options(*_READING, *OUTPUT, but=("verbose",))
def command(
    rule_file: Path,
    predictions: Path | None,
    time: str | None,
    state: Path | None,
    confidence: float,
    **given: Any,
) -> None:
    """Read a rule's decisions in order, and raise an alarm once a requirement is clearly broken.

    Run it on the growing log as often as you like: that does not add false alarms. Exits with 3 on any alarm.

    \b
    Examples:
      rba monitor fixed/rule.json --predictions decisions.csv --time decided_at
      rba monitor fixed/rule.json --state stream.db --out watch
    """
    from rba.inputs.options import ReadOptions
    from rba.monitoring.monitor import watch
    from rba.monitoring.result import FORMAT
    from rba.rule import Rule

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT)
    result = watch(Rule.load(rule_file), predictions, state, ReadOptions(**asked), time, confidence)
    delivery.deliver(result)
    if result.alarms:
        click.get_current_context().exit(EXIT_NOT_MET)
