"""`did eval`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from did.cli import terminal
from did.cli.trained import open_run, trained_options
from did.evaluation import report
from rba.cli.shell import console, json_option, print_json
from rba.nn.device import open_device


@click.command()
@trained_options
@json_option
def command(run: Path, device: str, as_json: bool, **options: Any) -> None:
    """Measure the model in RUN, a run folder or checkpoint, on each kind of image.

    The data defaults to that of training.

    \b
    Examples:
      did eval run --weights last
      did eval run --data new-photos.csv --attribute background
    """
    machine = open_device(device, "float32")
    model, data, split = open_run(run, labelled=True, **options)
    result = report(model, data, split, machine, options["workers"]) | {"notes": list(data.notes)}
    if as_json:
        print_json(result)
    else:
        console().print(terminal.evaluation_report(result))
