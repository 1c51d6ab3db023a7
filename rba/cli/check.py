"""`rba check`: verify predictions against the scores and the requirements."""

from __future__ import annotations

from typing import Any

import click

import rba
from rba.cli.options import FILES, PATH, READING, REQUIREMENTS, options, stated
from rba.cli.shell import COMMON, EXIT_NOT_MET, console, print_json, section, stages
from rba.cli.sources import Sources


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
