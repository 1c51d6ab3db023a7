"""`rba compare`: several models on the same items."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rba.cli.options import OUTPUT, PATH, READING, options, stated
from rba.cli.output import Delivery
from rba.core import defaults
from rba.core.errors import InputError

_LIMITS = ("margin", "min_count", "min_predicted")


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH, metavar="A B ...")
@click.option(
    "--reference", required=True, type=PATH, metavar="FILE", help="Training rows, counts or target shares."
)
@click.option("--names", metavar="A,B,...", help="What to call the models.  [default: from their paths]")
@options("prediction", *READING, "labels", *_LIMITS, "against", "seed", *OUTPUT, but=("verbose",))
def command(models: tuple[Path, ...], reference: Path, names: str | None, **given: Any) -> None:
    """Audit several models or checkpoints on the same items, and say which amplifies more.

    Each of A, B, ... holds scores or predictions, or is the --out folder of `rba calibrate`. Rows are matched
    by id, or else by their number, and the truth, weights and groups of any one serve all. Differences come
    with paired 95% intervals.

    \b
    Example:
      rba compare --reference train.csv small.csv large.csv --out comparison
    """
    from rba.comparing.compare import compare_models, named
    from rba.comparing.result import FORMAT
    from rba.constraints.options import Constraints
    from rba.inputs.options import ReadOptions

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT)
    called = list(named(models)) if names is None else [name.strip() for name in names.split(",")]
    if not len(called) == len(set(called) - {""}) == len(models):
        raise InputError(
            f"--names needs a name of its own for each of the {len(models)} models, with commas between"
        )
    how = {"against": asked.pop("against", "training"), "seed": asked.pop("seed", defaults.SEED)}
    constraints = Constraints(**{name: asked.pop(name) for name in _LIMITS if name in asked})
    named_models = dict(zip(called, models, strict=True))
    delivery.deliver(compare_models(named_models, reference, ReadOptions(**asked), constraints, **how))
