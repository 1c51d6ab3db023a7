"""`rba calibrate`, `rba sweep` and `rba check`: meet one limit or several, and verify the answer."""

from __future__ import annotations

from typing import Any

import click

import rba
from rba.cli.options import FILES, KINDS, OUTPUT, PATH, READING, REQUIREMENTS, RULE, SOLVING, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, EXIT_NOT_MET, console, print_json, section, stages
from rba.cli.sources import Sources

_ALL = (*FILES, *READING, *KINDS, *REQUIREMENTS, *RULE, *SOLVING, *OUTPUT, "seed")


_COMMON = ("scores", "group", "score_column", "positive", "require", "reference", "margin", "holdout", "out")


@click.command()
@options(*_ALL, common=_COMMON)
def calibrate(**given: Any) -> None:
    """Decide again from a model's scores so that the requirements hold, and fit a rule for new items.

    It changes the decisions that cost the least. Without --require, each group's share of every label is
    brought within the margin of its share in the training data. --out also gets predictions.csv and
    rule.json. The exit status is 3 if the requirements are not met, here or clearly on --holdout; the best
    answer is still written.

    \b
    Examples:
      rba calibrate --margin 0.05 --split dev
      rba calibrate --scores dev.csv --group sex --require impact=0.8 --out fixed
      rba calibrate --data corpus --holdout test --out fixed
    """
    from rba.calibration.result import FORMAT, files_of

    asked = stated(given)
    sources, delivery = Sources.take(asked), Delivery.take(asked)
    delivery.check(FORMAT, files_of(asked.get("mode", "decision")), inputs=list(sources.files().values()))
    with stages() as tell:
        result = rba.calibrate(**sources.keywords(asked), progress=tell)
    delivery.deliver(result)
    if not result.passed:
        click.get_current_context().exit(EXIT_NOT_MET)


@click.command()
@options(*_ALL, common=_COMMON, but=("margin", "mode", "check", "confidence", "min_probability"))
@section(COMMON, click.option("--margins", metavar="X,Y,...", help="The margins to try."))
def sweep(**given: Any) -> None:
    """Calibrate at several limits, to see what a stricter one gains and costs.

    List your own limits for one requirement, as in --require impact=0.8,0.9, or for the margin with
    --margins. Otherwise the first requirement is tried at some usual limits. A limit that
    cannot be met is marked in the table, and does not change the exit status. --out gets sweep.json.

    \b
    Examples:
      rba sweep --holdout test
      rba sweep --example income --require parity=0.1,0.05,0.02 --holdout test
      rba sweep --data corpus --margins 0.1,0.05,0.02 --out sweep --plots png
    """
    from rba.calibration.sweep import FORMAT

    asked = stated(given)
    sources, delivery = Sources.take(asked), Delivery.take(asked)
    delivery.check(FORMAT, inputs=list(sources.files().values()))
    with stages() as tell:
        result = rba.sweep(**sources.keywords(asked), progress=tell)
    delivery.deliver(result)


@click.command()
@section(
    COMMON,
    click.option(
        "--predictions",
        type=PATH,
        metavar="FILE",
        required=True,
        help="The answer to check: an id, labels and a group for each item, as calibrate writes them.",
    ),
)
@options(
    *(
        *FILES,
        *READING,
        "query",
        "top",
        *REQUIREMENTS,
        "objective",
        "time_limit",
        "seed",
        "verbose",
        "as_json",
    ),
    common=("scores", "reference", "require", "margin"),
)
def check(verbose: bool, as_json: bool, **given: Any) -> None:
    """Verify predictions with OR-Tools, independently of the solver.

    It recounts the requirements and the score lost, bounds what any answer must lose, and tries to prove this
    one optimal. Pass the requirements that calibrate was given. The exit status is 3 if they are not met.

    \b
    Example:
      rba calibrate --split dev --margin 0.05 --out fixed
      rba check --split dev --margin 0.05 --predictions fixed/predictions.csv
    """
    from rba.report.summaries import terminal_report

    asked = stated(given)
    sources = Sources.take(asked)
    with stages() as tell:
        verdict = rba.verify(**sources.keywords(asked), progress=tell)
    if as_json:
        print_json(verdict)
    else:
        console().print(
            terminal_report({"format": "rba-check", "format_version": 1, **verdict}, verbose=verbose)
        )
    if not verdict["feasible"]:
        click.get_current_context().exit(EXIT_NOT_MET)
