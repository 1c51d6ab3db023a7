"""The commands on data with no model: `rba bias`, `rba balance`, `rba mentions` and `rba samples`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rba
from rba.cli.options import (
    OUTPUT,
    PATH,
    numbers,
    options,
    stated,
)
from rba.cli.output import Delivery, given_inputs
from rba.cli.shell import COMMON, EXIT_NOT_MET, console, json_option, overwrite_option, print_json, section
from rba.core import defaults
from rba.core.errors import InputError

if TYPE_CHECKING:
    from rba.auditing.mentions import Mentions
    from rba.calibration.balance import Balance


_rows_out = click.option(
    "--out",
    required=True,
    type=PATH,
    metavar="FILE",
    help="Write the rows here: .csv, .parquet or .jsonl; - prints CSV.",
)


@click.command()
@click.argument("table", metavar="FILE", type=PATH)
@section(
    COMMON,
    click.option("--target", required=True, metavar="COLUMN", help="The column that a model would predict."),
    click.option(
        "--attribute",
        required=True,
        multiple=True,
        metavar="COLUMN",
        help="A column that the target may be tied to. Repeat it to measure each, and their intersection.",
    ),
    click.option(
        "--bins", multiple=True, metavar="[COLUMN=]N", help="Put numbers into N equally full bands."
    ),
    click.option(
        "--edges", multiple=True, metavar="[COLUMN=]X,Y", help="Put numbers into bands that start at X and Y."
    ),
)
@section(
    "How to measure",
    click.option(
        "--threshold",
        default=defaults.BIAS_THRESHOLD,
        show_default=True,
        help="The magnitude above which a value counts as biased.",
    ),
    click.option("--base", type=click.Choice(["e", "2"]), help="e gives nats, and 2 bits.  [default: e]"),
    click.option("--smoothing", type=float, help="Add this to each count, so that no magnitude is infinite."),
)
@options("count", "missing", "header", *OUTPUT)
def bias(bins: Sequence[str], edges: Sequence[str], base: str | None, **given: Any) -> None:
    """Measure how strongly, and how widely, attributes are tied to a target in a table.

    A value's magnitude is the KL divergence of the target's distribution overall from its distribution
    given that value. Prevalence is the share of items whose value has a magnitude above the threshold.

    \b
    Examples:
      rba bias compas.csv --target score_text --attribute race
      rba bias loans.csv --target approved --attribute age --edges 25,45
    """
    asked, bands = stated(given), _bands(bins, edges)
    delivery = Delivery.take(asked)
    delivery.check("rba-bias")
    delivery.deliver(rba.bias(**asked, bins=bands, base=2 if base == "2" else math.e))


@click.command()
@click.argument("table", metavar="FILE", type=PATH)
@section(
    COMMON,
    _rows_out,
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
def balance(out: Path, verbose: bool, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Keep as many rows of FILE as possible, while each label's group shares are equal.

    No label is emptied, and one that lacks a group is named and left as it is. Rows keep their order and
    all their columns. If no balance is found, the nearest is written and the exit status is 3.

    \b
    Examples:
      rba balance train.csv --out balanced.csv
      rba balance train.csv --label income --group sex --reweight --out weighted.csv
    """
    _check_rows_out(out, overwrite=overwrite, as_json=as_json)
    result = rba.balance(**stated(given))
    result.save(out, overwrite=overwrite)
    _report_rows(result, out, as_json=as_json, verbose=verbose)
    if not result.feasible:
        click.get_current_context().exit(EXIT_NOT_MET)


@click.command()
@click.argument("file", type=PATH)
@click.option("--text", default="text", show_default=True, metavar="COLUMN", help="The column of texts.")
@click.option(
    "--label-words", required=True, type=PATH, metavar="FILE", help="A table name,word: each label's words."
)
@click.option(
    "--group-words",
    type=PATH,
    default="english",
    show_default=True,
    metavar="FILE",
    help="The same for the groups, or a built-in list of gender words: english, paper or extended.",
)
@click.option(
    "--per",
    metavar="COLUMN",
    help="Pool the texts that share this column's value into a row id,labels,group.",
)
@_rows_out
@options("verbose", "overwrite", "as_json")
def mentions(
    file: Path,
    text: str,
    label_words: Path,
    group_words: Path,
    per: str | None,
    out: Path,
    verbose: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Add `labels` and `group` to each row of FILE, from the words of its text.

    Words and phrases match whole, and in any case. A text that mentions several groups, or none, has no
    group. Other columns pass through, so the result goes straight into the other commands.

    \b
    Examples:
      rba mentions generated.csv --label-words jobs.csv --out candidates.csv
      rba mentions captions_val2017.json --text caption --per image_id \\
          --label-words objects.csv --out images.csv
    """
    _check_rows_out(out, overwrite=overwrite, as_json=as_json)
    found = rba.mentions(
        file,
        text=text,
        label_words=label_words,
        group_words=group_words,
        per=per,
        out=out,
        overwrite=overwrite,
    )
    _report_rows(found, out, as_json=as_json, verbose=verbose)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@overwrite_option
@json_option
def samples(folder: Path, overwrite: bool, as_json: bool) -> None:
    """Write the sample files that the tutorials use.

    \b
    Example:
      rba samples samples
    """
    from rba.examples.samples import write_samples

    written = write_samples(folder, overwrite=overwrite)
    if as_json:
        print_json({"written": written})
        return
    console().print(f"Wrote {', '.join(written)} in {folder}.")
    console().print("The folders census and income are derived from UCI Adult. All the rest is simulated.")


def _bands(bins: Sequence[str], edges: Sequence[str]) -> Any:
    found: dict[str, int | list[float]] = {}
    for text in edges:
        column, _, value = text.rpartition("=")
        found[column] = numbers("--edges", value, "it as 25,45 or age=25,45")
    for text in bins:
        column, _, value = text.rpartition("=")
        if not value.strip().isdecimal():
            raise InputError(f"cannot read --bins {text!r}: write it as 4 or age=4")
        found[column] = int(value)
    if len(found) < len(bins) + len(edges) or ("" in found and len(found) > 1):
        raise InputError("give each column its bins once, by name: --bins age=4 --edges income=1000,5000")
    return found.get("", found or None)


def _check_rows_out(out: Path, *, overwrite: bool, as_json: bool) -> None:
    """Refuse before the work what would fail after it."""
    from rba.files.output import STANDARD_STREAM, check_writable
    from rba.files.writers import writer_for

    writer_for(out)
    if out != STANDARD_STREAM:
        check_writable([out], overwrite=overwrite, inputs=given_inputs())
    elif as_json:
        raise InputError("--json and - would both write to standard output: name a file, or leave out --json")


def _report_rows(result: Balance | Mentions, out: Path, *, as_json: bool, verbose: bool) -> None:
    from rba.files.output import STANDARD_STREAM
    from rba.report.summaries import terminal_report

    if as_json:
        print_json(result.to_dict())
        return
    console(stderr=out == STANDARD_STREAM).print(terminal_report(result.to_dict(), verbose=verbose))
    if out != STANDARD_STREAM:
        console().print(f"\nWrote {out}")
