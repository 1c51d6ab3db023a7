"""`rba mentions`: labels and groups from the words of a text."""

from __future__ import annotations

from pathlib import Path

import click

from rba.cli.options import options
from rba.cli.rows_out import check_rows_out, report, rows_out_option

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=_PATH)
@click.option("--text", default="text", show_default=True, metavar="COLUMN", help="The column of texts.")
@click.option(
    "--label-words", required=True, type=_PATH, metavar="FILE", help="A table name,word: each label's words."
)
@click.option(
    "--group-words",
    type=_PATH,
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
@rows_out_option
@options("verbose", "overwrite", "as_json")
def command(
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
    from rba.language.mentions import mentions

    check_rows_out(out, overwrite=overwrite, as_json=as_json)
    found = mentions(
        file,
        text=text,
        label_words=label_words,
        group_words=group_words,
        per=per,
        out=out,
        overwrite=overwrite,
    )
    report(found, out, as_json=as_json, verbose=verbose)
