"""`rba export`: write a rule as a query that a database runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import rba
from rba.cli.options import PATH
from rba.cli.shell import COMMON, overwrite_option, section


@click.command()
@click.argument("rule", type=PATH)
@section(
    COMMON,
    click.option("--to", type=click.Choice(["sql"]), default="sql", show_default=True, help="The language."),
    click.option(
        "--dialect", type=click.Choice(["sqlite", "postgres", "duckdb"]), required=True, help="The database."
    ),
    click.option("--table", metavar="NAME", required=True, help="The table or view that holds the scores."),
    click.option(
        "--out", type=PATH, metavar="FILE", default="-", help="Where to write.  [default: the screen]"
    ),
    overwrite_option,
)
@section(
    "Columns that are not named as they were in calibration",
    click.option("--id", metavar="COLUMN", help="Each item's id."),
    click.option("--group", metavar="COLUMN", multiple=True, help="Each group column, in the rule's order."),
    click.option(
        "--within", metavar="COLUMN", multiple=True, help="Each stratum column, in the rule's order."
    ),
    click.option(
        "--score-column",
        metavar="COLUMN",
        multiple=True,
        help="The score of a yes or no, or else each label's score, in the rule's order.",
    ),
)
@click.option("--allow-unmet", is_flag=True, help="Export a rule whose calibration did not meet its limits.")
def export(rule: Path, to: str, out: Path, overwrite: bool, **options: Any) -> None:
    """Write a rule as one SQL query, which gives each row's id and label.

    The label is the one that rba apply gives. It is null for a row that rba apply would refuse.

    \b
    Example:
      rba export fixed/rule.json --to sql --dialect postgres --table applicants --out decide.sql
    """
    from rba.files.output import staged_file

    query = rba.Rule.load(rule).to_sql(**options)
    with staged_file(out, overwrite=overwrite, inputs=[rule]) as stage:
        stage.write_bytes(query.encode())
