"""What the commands `did` and `vsrl` share: their options for the machine, and the progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from rba.cli.shell import progress_bar
from rba.nn.contact_sheet import MOST_PHOTOS, picture_format
from rba.nn.device import DEVICES, PRECISIONS, is_main_process
from rba.nn.extraction import default_cache

device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    show_default=True,
    help="Where to compute. auto takes CUDA, then Apple's MPS, then the CPU.",
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="The number of threads that read images.  [default: one for each core, up to 8]",
)
cache_options = (
    click.option(
        "--cache",
        type=click.Path(path_type=Path),
        default=default_cache,
        metavar="DIR",
        help="Where an encoder's features are kept between runs.  [default: ~/.cache/vsrl]",
    ),
    click.option("--no-cache", is_flag=True, help="Keep no features."),
)
skip_bad_option = click.option(
    "--skip-bad-images", is_flag=True, help="Leave out images that cannot be read, and list them."
)
contact_sheet_option = click.option(
    "--contact-sheet",
    type=click.Path(path_type=Path),
    callback=lambda context, option, path: path and picture_format(path) and path,
    metavar="FILE",
    help=f"Draw the first {MOST_PHOTOS} photos with their answers, as a .png or .jpg.",
)


@contextmanager
def progress_bar_for() -> Iterator[Callable[[str], Callable[[int, int], None] | None]]:
    """One bar for all stages. It gives a function from a stage's name to its `progress(done, total)`."""
    if not is_main_process():
        yield lambda description: None
        return
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=None)

        def show(description: str, done: int, total: int) -> None:
            if not done or description != bar.tasks[0].description:
                bar.reset(task)
            bar.update(task, description=description, completed=done, total=total)

        yield lambda description: partial(show, description)


def precision_option(default: str | None = "auto") -> Callable[[Any], Any]:
    return click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default=default,
        help="auto is mixed precision on CUDA and float32 elsewhere. bfloat16 is faster on recent CPUs.  "
        "[default: auto]",
    )
