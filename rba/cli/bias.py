"""`rba bias`: the skew of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rba.cli.plots import plots_option
from rba.cli.results import check_out, deliver, out_option
from rba.cli.shell import json_option, overwrite_option
from rba.core.errors import InputError

if TYPE_CHECKING:
    from rba.auditing.bias import Bins


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--target", required=True, metavar="COL", help="The column that a model would predict.")
@click.option(
    "--attribute",
    "attributes",
    required=True,
    multiple=True,
    metavar="COL",
    help="A column that the target may be tied to. Repeat it to measure each, and their intersection.",
)
@click.option(
    "--threshold", default=0.1, show_default=True, help="The magnitude above which a value is biased."
)
@click.option(
    "--count", metavar="COL", help="The items that each row stands for.  [default: count, if there]"
)
@click.option("--bins", multiple=True, metavar="[COL=]N", help="Put numbers into N bins of about equal size.")
@click.option("--edges", multiple=True, metavar="[COL=]X,Y", help="Put numbers into bins that start at X, Y.")
@click.option(
    "--missing", multiple=True, metavar="TEXT", help="A value, such as NA, that means an empty cell."
)
@click.option("--header", metavar="A,B,...", help="Name the columns of a file without a header row.")
@click.option(
    "--base", type=click.Choice(["e", "2"]), default="e", show_default=True, help="e for nats, 2 for bits."
)
@click.option("--smoothing", default=0.0, help="Add this to each cell, so that no magnitude is infinite.")
@out_option
@plots_option
@overwrite_option
@json_option
def command(
    file: Path,
    target: str,
    attributes: tuple[str, ...],
    threshold: float,
    count: str | None,
    bins: tuple[str, ...],
    edges: tuple[str, ...],
    missing: tuple[str, ...],
    header: str | None,
    base: str,
    smoothing: float,
    out: Path | None,
    plots: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Measure how strongly, and how widely, attributes are tied to a target in a table.

    A value's magnitude is the KL divergence of the target's distribution overall from its distribution
    given that value. Prevalence is the share of items whose value has a magnitude above the threshold.

    \b
    Examples:
      rba bias compas.csv --target score_text --attribute race
      rba bias loans.csv --target approved --attribute age --edges 25,45
    """
    from rba.auditing import table_bias
    from rba.inputs.reading import read_table

    binning = _binning(bins, edges)
    check_out(out, plots, "rba-bias", overwrite=overwrite)
    table = read_table(file, header=None if header is None else header.split(","), expect=[target])
    bias = table_bias(
        table,
        target=target,
        attributes=attributes,
        count=count,
        bins=binning,
        threshold=threshold,
        base=math.e if base == "e" else 2,
        smoothing=smoothing,
        missing=missing,
    )
    deliver(bias, out, plots, overwrite=overwrite, as_json=as_json)


def _binning(bins: Sequence[str], edges: Sequence[str]) -> Bins | dict[str, Bins] | None:
    found: dict[str, Bins] = {}
    for option, example, texts in (("--bins", "4", bins), ("--edges", "25,45", edges)):
        for text in texts:
            column, _, value = text.rpartition("=")
            try:
                found[column] = int(value) if option == "--bins" else [float(x) for x in value.split(",")]
            except ValueError:
                raise InputError(
                    f"cannot read {option} {text!r}: write it as {example} or age={example}"
                ) from None
    if len(found) < len(bins) + len(edges) or ("" in found and len(found) > 1):
        raise InputError("give each column its bins once, by name: --bins age=4 --edges income=1000,5000")
    return found.get("", found or None)
