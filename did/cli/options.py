"""The options that the subcommands share. Those that shape a run default to None, for "not given"."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from did.data.benchmarks import BENCHMARKS, DISTRIBUTIONS, USUAL_DISTRIBUTION
from did.data.encoded import USUAL_IMAGE_ENCODER, USUAL_SIZE, USUAL_TEXT_ENCODER
from did.data.source import DATASETS, DEV_SHARE, PIXELS
from did.methods import METHODS
from did.settings import (
    AUGMENTATIONS,
    DEFAULT_METHOD,
    DEFAULTS,
    DESTRUCTIONS,
    FINE_TUNING,
    FROZEN,
    FROZEN_RIVALS,
    PAPER,
    PRETRAINED_SIZE,
    WEIGHTS,
)
from did.transforms import TEXT_DESTRUCTIONS
from rba.cli.shell import section
from rba.nn.cli import cache_options, device_option, precision_option, skip_bad_option, workers_option

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

data_options = (
    click.option(
        "--data",
        type=PATH,
        help="A folder with a folder of images for each class; a table with the columns path or text, label, "
        "and optionally attribute and split; a Hugging Face data set's Parquet files; or BAR, Waterbirds or "
        "CelebA as published. With --dataset, the folder that holds it.",
    ),
    click.option(
        "--attribute-file",
        type=PATH,
        metavar="FILE",
        help="A table of path and attribute for some items, such as those of test, to measure each group.",
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help="The frozen encoder that reads the inputs: a Hugging Face name, a timm name or a folder.  "
        f"[default: {USUAL_IMAGE_ENCODER}; for text {USUAL_TEXT_ENCODER}]",
    ),
)

more_data_options = section(
    "Other data",
    section(
        "A table's columns",
        *(
            click.option(flag, metavar="COLUMN", help=f"The column of {holds}.")
            for flag, holds in {
                "--path": "images, or of their paths",
                "--text": "texts",
                "--text-pair": "second texts",
                "--label": "classes, or of label sets",
                "--attribute": "the spurious attribute",
                "--split-column": "train, dev and test",
            }.items()
        ),
        click.option("--tag", help="Where a row has several labels, learn this one against the rest."),
        click.option("--images", type=FOLDER, help="Where the paths start.  [default: the table's folder]"),
    ),
    click.option(
        "--features",
        type=PATH,
        help="Your own features: an .npz with ids, features and optionally destroyed, or a table of id and "
        "numbers. The labels come from --data, or else from this file.",
    ),
    click.option(
        "--dataset",
        type=click.Choice(DATASETS),
        metavar="NAME",
        help=f"A benchmark: {', '.join(BENCHMARKS)}. MNIST and CIFAR-10 are downloaded unless --data is "
        "given.",
    ),
    skip_bad_option,
)

machine_options = section("The machine", device_option, workers_option, *cache_options)


def run_options(*, several: bool) -> Decorator:
    """The options that are a grid's axes. With `several` they take lists."""

    def axis(
        name: str, kind: click.ParamType[Any], metavar: str, help: str, default: object, grid: str = ""
    ) -> Decorator:
        if not several:
            return click.option(name, type=kind, metavar=metavar, help=f"{help}  [default: {default}]")

        def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[Any, ...]:
            words = (word.strip() for text in given for word in text.split(","))
            return tuple(dict.fromkeys(kind.convert(word, option, context) for word in words))

        help = f"{help}  [default: {grid or default}]"
        return click.option(name, multiple=True, callback=split, metavar=f"{metavar},...", help=help)

    return section(
        "The method",
        axis(
            "--method",
            click.STRING,
            "NAME",
            f"One of {', '.join(METHODS)}, or your own as module:Class.",
            f"{DEFAULT_METHOD}; for text, or features without views, balanced",
            f"{','.join([*FROZEN_RIVALS, DEFAULT_METHOD])}; on pixels lff,{DEFAULT_METHOD}",
        ),
        axis(
            "--destroy",
            click.STRING,
            "NAME",
            f"What is done to the biased network's images: {', '.join(DESTRUCTIONS)}; or to its texts: "
            f"{', '.join(TEXT_DESTRUCTIONS)}, second-text; or your own as module:function.",
            f"the one that suits the data for {DEFAULT_METHOD}, and otherwise none",
            "none, and the one that suits the data",
        ),
        axis(
            "--destroy-size",
            click.IntRange(1),
            "N",
            "The side of a patch or of the occlusion, in pixels.",
            "1/4 or 3/4 of the image's side; with an encoder, patches are chosen on dev",
        ),
        axis(
            "--seed", click.IntRange(0, 2**32 - 1), "N", "The seed of all random choices.", DEFAULTS["seed"]
        ),
        section(
            "A benchmark's bias",
            axis(
                "--distribution",
                click.Choice(list(DISTRIBUTIONS)),
                "NAME",
                f"One of the paper's: {', '.join(DISTRIBUTIONS)}.",
                USUAL_DISTRIBUTION,
            ),
            axis(
                "--biased-features",
                click.IntRange(0, 10),
                "N",
                "How many of the ten attribute values are biased.",
                "the distribution's",
            ),
            axis(
                "--correlation",
                click.FloatRange(0.1, 1),
                "X",
                "The share of a biased value's images that have its class.",
                "the distribution's",
            ),
        ),
    )


def _tuning(flag: str, kind: click.ParamType[Any], help: str) -> Decorator:
    """An option whose default depends on the data."""
    name = flag[2:].replace("-", "_")
    cases: dict[str, Any] = {
        "with an encoder": FROZEN,
        "on pixels": DEFAULTS,
        "when fine-tuning": FINE_TUNING,
    }
    cases |= {f"on {benchmark}": each.defaults for benchmark, each in BENCHMARKS.items()}
    defaults = "; ".join(f"{values[name]} {case}" for case, values in cases.items() if name in values)
    metavar = None if isinstance(kind, click.Choice) else "N" if name in ("steps", "batch_size") else "X"
    return click.option(flag, type=kind, metavar=metavar, help=f"{help}  [default: {defaults}]")


training_options = section(
    "Training",
    click.option(
        "--model",
        metavar="NAME",
        help="Train on pixels, with no encoder: linear, mlp, cnn, resnet18, a pretrained timm model such as "
        "resnet18.a1_in1k, or your own as module:factory. With --encoder it is the head: linear, mlp or your "
        "own.",
    ),
    click.option(
        "--image-size",
        type=int,
        metavar="N",
        help=f"The side that your images are resized to.  [default: {USUAL_SIZE} with an encoder, unless it "
        f"needs its own; {PIXELS} on pixels; {PRETRAINED_SIZE} when fine-tuning]",
    ),
    click.option(
        "--augment",
        type=click.Choice(list(AUGMENTATIONS)),
        help="Random changes to the pixels.  [default: crop; crop-flip on CIFAR-10; none on digits]",
    ),
    _tuning("--steps", click.IntRange(1, 10**9), "The number of optimiser steps."),
    _tuning("--batch-size", click.IntRange(2), "The items in a step, over all processes."),
    _tuning("--learning-rate", click.FLOAT, "Adam's learning rate."),
    _tuning("--weight-decay", click.FLOAT, "The L2 penalty."),
    click.option(
        "--dev-share",
        type=click.FloatRange(0, 1, max_open=True),
        metavar="X",
        help="The share of the training items to hold out, if there is no dev split.  [default: "
        f"{DEV_SHARE}]",
    ),
    click.option(
        "--weights",
        type=click.Choice(WEIGHTS),
        help="Report and keep the weights averaged over the late steps, the last, or the best on dev.  "
        f"[default: {DEFAULTS['weights']}]",
    ),
    click.option(
        "--preset",
        type=click.Choice(["paper"]),
        help=f"Take the paper's settings: an MLP or ResNet-18, {PAPER['steps']:,} steps, the last weights "
        "and "
        "no dev split.",
    ),
    precision_option(default=None),
)
