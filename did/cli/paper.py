"""`did paper`."""

from __future__ import annotations

from pathlib import Path

import click

from did.cli import terminal
from did.cli.options import FOLDER
from did.cli.train import failing_on_divergence
from did.paper import CIFAR, EXHIBITS, MNIST, QUICK_STEPS, Study, reproduce
from rba.cli.shell import COMMON, json_option, overwrite_option, section
from rba.nn.cli import device_option, progress_bar_for
from rba.nn.device import open_device
from rba.nn.extraction import Extractor

_FILES = {
    "mnist": "The folder of MNIST's four idx files.  [default: download them]",
    "cifar": "The folder or archive of CIFAR-10.  [default: download it]",
    "coco": "COCO's labels by gender: the train.csv that vsrl score writes, or a table of labels and group.",
    "compas": "ProPublica's table, with the columns race and score_text.",
    "celeba": "CelebA's attributes, with the columns Male and Heavy_Makeup.",
    "waterbirds": "Waterbirds' metadata.csv, or a table with the columns place, and y or bird.",
    "adult": "UCI's adult.data.",
    "german": "UCI's german.data.",
}
_THERE = click.Path(exists=True, path_type=Path)
"""Checked at the start, since a table reads CIFAR-10 only after hours on MNIST."""
_LISTED = "\n".join(f"  {name:9}{caption}" for name, (caption, *_) in EXHIBITS.items())


@click.command(
    help=f"""Reproduce a figure or table of "Towards Real World Debiasing".

The paper's settings are 25,000 steps and three seeds, for which Corrupted CIFAR-10 needs a GPU. Runs are kept
in --out, shared between figures and tables, and resumed after a stop. NAME is one of:

\b
{_LISTED}

\b
Examples:
  did paper figure2 --coco corpus/train.csv --compas compas.csv
  did paper table1 --quick
"""
)
@click.argument("name", type=click.Choice(list(EXHIBITS)), metavar="NAME")
@section(
    COMMON,
    click.option(
        "--quick",
        is_flag=True,
        help=f"Take one seed, small networks and {QUICK_STEPS} steps, and mark the result as quick.",
    ),
    click.option("--steps", type=click.IntRange(1), metavar="N", help="The same, with this many steps."),
    click.option("--small", is_flag=True, help="The same, on 8 x 8 digits that need no download."),
    click.option("--out", type=FOLDER, default="paper", show_default=True, help="The folder to write to."),
    overwrite_option,
    json_option,
)
@section(
    "The data sets", *(click.option(f"--{name}", type=_THERE, help=help) for name, help in _FILES.items())
)
@device_option
def paper(
    name: str,
    quick: bool,
    steps: int | None,
    small: bool,
    out: Path,
    overwrite: bool,
    as_json: bool,
    device: str,
    **paths: Path | None,
) -> None:
    files = {{"mnist": MNIST, "cifar": CIFAR}.get(key, key): path for key, path in paths.items() if path}
    with failing_on_divergence(), progress_bar_for() as stage:
        quick = quick or small or steps is not None
        study = Study(out, files, Extractor(open_device(device)), quick, steps or QUICK_STEPS, small, stage)
        result = reproduce(name, study, overwrite=overwrite)
    terminal.show(result, lambda: terminal.exhibit_report(result, out), as_json)
