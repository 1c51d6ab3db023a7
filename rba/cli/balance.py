"""`rba balance`: the largest balanced subset of a table, or weights for all of it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import rba
from rba.cli.options import PATH, options, stated
from rba.cli.rows_out import check_rows_out, report, rows_out_option
from rba.cli.shell import COMMON, EXIT_NOT_MET, section
from rba.core import defaults


@click.command()
@click.argument("table", metavar="FILE", type=PATH)
@section(
    COMMON,
    rows_out_option,
    click.option(
        "--margin",
        default=defaults.MARGIN,
        show_default=True,
        help="How far a group's share of a label may lie from the target.",
    ),
    click.option("--reweight", is_flag=True, help="Keep every row, and add a column `weight`."),
    click.option(
        "--target",
        type=PATH,
        metavar="FILE",
        help="The shares to aim at, as a table group,share or label,group,share.  [default: equal shares]",
    ),
)
@section(
    "Which labels are balanced",
    click.option(
        "--min-count",
        default=defaults.MIN_COUNT,
        show_default=True,
        help="The rows with a group that a label needs to be checked.",
    ),
    click.option(
        "--min-kept",
        default=defaults.MIN_KEPT,
        show_default=True,
        help="The rows that a checked label must keep. A label that cannot is left as it is.",
    ),
)
@options(
    *("count", "edges", "missing", "header", "multi_label", "case_sensitive"),
    *("time_limit", "seed", "verbose", "overwrite", "as_json"),
    common=("label", "group"),
)
def command(out: Path, verbose: bool, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Keep as many rows of FILE as possible, while each label's group shares are equal.

    No label is emptied, and one that lacks a group is named and left as it is. Rows keep their order and
    all their columns. If no balance is found, the nearest is written and the exit status is 3.

    \b
    Examples:
      rba balance train.csv --out balanced.csv
      rba balance train.csv --label income --group sex --reweight --out weighted.csv
    """
    check_rows_out(out, overwrite=overwrite, as_json=as_json)
    result = rba.balance(**stated(given))
    result.save(out, overwrite=overwrite)
    report(result, out, as_json=as_json, verbose=verbose)
    if not result.feasible:
        click.get_current_context().exit(EXIT_NOT_MET)
