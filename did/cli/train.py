"""`did train` and `did compare`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import click

from did import api
from did.cli import terminal
from did.cli.options import (
    FOLDER,
    data_options,
    machine_options,
    more_data_options,
    run_options,
    training_options,
)
from did.training.supervisor import Diverged
from rba.cli.shell import COMMON, EXIT_FAILED, json_option, overwrite_option, section
from rba.nn.cli import progress_bar_for


@contextmanager
def failing_on_divergence() -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        raise click.ClickException(str(error)) from error


@click.command()
@section(
    COMMON,
    *data_options,
    click.option("--out", type=FOLDER, help="The run's folder.  [default: the first free runs/did-N]"),
    click.option(
        "--resume", is_flag=True, help="Go on with the run at --out. Its options need not be repeated."
    ),
    overwrite_option,
    json_option,
)
@run_options(several=False)
@more_data_options
@training_options
@machine_options
def train(out: Path | None, cache: Path, no_cache: bool, as_json: bool, **options: Any) -> None:
    """Train a classifier that ignores a shortcut, and measure it on held-out items.

    Photos and texts are read through a pretrained encoder, which is downloaded once; --model cnn trains on
    pixels instead. Without --data it uses colored-digits, a small benchmark that needs no download.

    \b
    Examples:
      did train --data photos/ --out run
      did train --data tweets.csv --out run
      did train --dataset colored-mnist --method lff --destroy pixel-shuffle
    """
    if out is None and not options["resume"]:
        out = next(path for number in count(1) if not (path := Path("runs", f"did-{number}")).exists())
    with failing_on_divergence(), progress_bar_for() as stage:
        options |= {"progress": stage("Training"), "encoding_progress": stage("Encoding")}
        summary = api.train(out=out, cache=not no_cache and cache, **options).summary
    terminal.show(summary, lambda: terminal.run_report(summary, out), as_json)


@click.command()
@section(
    COMMON,
    *data_options,
    click.option("--out", type=FOLDER, required=True, help="The folder of the grid's runs."),
    click.option(
        "--split",
        type=click.Choice(["dev", "test"]),
        help="The split to report. Choose a method on dev.  [default: test, or else dev]",
    ),
    overwrite_option,
    json_option,
)
@run_options(several=True)
@more_data_options
@training_options
@machine_options
def compare(out: Path, cache: Path, no_cache: bool, as_json: bool, **options: Any) -> None:
    """Train every combination of the listed values, and compare them with ERM and with class balancing.

    Finished runs are skipped and unfinished ones resume, so a grid can be stopped, widened, or printed again
    with other --weights or another --split.

    \b
    Examples:
      did compare --data photos.csv --seed 0,1,2 --out grid
      did compare --distribution hmlp,hmhp --seed 0,1,2 --out grid
    """
    with failing_on_divergence(), progress_bar_for() as stage:
        result = api.compare(out=out, cache=not no_cache and cache, progress=stage, **options)
    terminal.show(result, lambda: terminal.comparison_report(result, out), as_json)
    if result["diverged"]:
        raise click.exceptions.Exit(EXIT_FAILED)
