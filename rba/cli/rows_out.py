"""The `--out` of the commands that write the user's own rows back, and their report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rba.cli.output import given_inputs
from rba.cli.shell import console, print_json
from rba.core.errors import InputError
from rba.files.output import STANDARD_STREAM, check_writable

if TYPE_CHECKING:
    from rba.balancing.balance import Balance
    from rba.language.mentions import Mentions

rows_out_option = click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the rows here: .csv, .parquet or .jsonl; - prints CSV.",
)


def check_rows_out(out: Path, *, overwrite: bool, as_json: bool) -> None:
    """Refuse before the work what would fail after it."""
    from rba.files.writers import writer_for

    writer_for(out)
    if out != STANDARD_STREAM:
        check_writable([out], overwrite=overwrite, inputs=given_inputs())
    elif as_json:
        raise InputError("--json and - would both write to standard output: name a file, or leave out --json")


def report(result: Balance | Mentions, out: Path, *, as_json: bool, verbose: bool) -> None:
    from rba.report.summaries import terminal_report

    if as_json:
        print_json(result.to_dict())
        return
    console(stderr=out == STANDARD_STREAM).print(terminal_report(result.to_dict(), verbose=verbose))
    if out != STANDARD_STREAM:
        console().print(f"\nWrote {out}")
