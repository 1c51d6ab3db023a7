"""`rba compare`: several models on the same items."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import rba
from rba.cli.options import OUTPUT, PATH, READING, REQUIREMENTS, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, section
from rba.core.errors import InputError


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH, metavar="A B ...")
@options(
    *("reference", "prediction", *READING, *REQUIREMENTS, *OUTPUT, "seed"),
    but=("decision_threshold", "total", "within", "min_keep", "max_growth"),
    common=("reference", "group", "positive", "require", "out"),
)
@section(
    COMMON,
    click.option("--names", metavar="A,B,...", help="What to call the models.  [default: from their paths]"),
    click.option(
        "--decision-threshold",
        "thresholds",
        multiple=True,
        metavar="X|FILE",
        help="The score above which a model says yes. Give it once, or once for each model in order.",
    ),
)
def command(models: tuple[Path, ...], names: str | None, thresholds: tuple[str, ...], **given: Any) -> None:
    """Audit several models or checkpoints on the same items, and say which differences are beyond noise.

    Each of A, B, ... holds scores or predictions, or is the --out folder of `rba calibrate`. Rows are matched
    by id, or else by their number, and the truth, weights and groups of any one serve all. Give the training
    data with --reference to compare amplification, or --require to compare the gaps between groups.

    \b
    Examples:
      rba compare --reference train.csv small.csv large.csv --out comparison
      rba compare old.csv new.csv --group sex --positive hired --require impact=0.8
    """
    from rba.comparing.compare import named
    from rba.comparing.result import FORMAT

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT, inputs=[Path(each) for each in thresholds if Path(each).is_file()])
    called = list(named(models)) if names is None else [name.strip() for name in names.split(",")]
    if not len(called) == len(set(called) - {""}) == len(models):
        raise InputError(
            f"--names needs a name of its own for each of the {len(models)} models, with commas between"
        )
    sources = dict(zip(called, models, strict=True))
    delivery.deliver(rba.compare(sources, decision_threshold=thresholds or None, **asked))
