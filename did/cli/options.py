"""The options that the subcommands share. Those that shape a run default to None, for "not given"."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from did.data.distributions import DISTRIBUTIONS
from did.data.encoded import USUAL_TEXT_ENCODER
from did.data.source import DATASETS
from did.methods import METHODS
from did.settings import AUGMENTATIONS, DEFAULT_METHOD, DESTRUCTIONS, WEIGHTS
from did.words import TEXT_DESTRUCTIONS
from rba.nn.device import PRECISIONS, device_option
from rba.nn.extraction import default_cache

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _all(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


data_options = _all(
    click.option(
        "--data",
        type=PATH,
        help="A folder with a folder of images for each class; a table with the columns path or text, label, "
        "and optionally attribute and split; or BAR, Waterbirds or CelebA as published. With --dataset, the "
        "folder that holds it.",
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help="Train only a head on this frozen encoder: a Hugging Face name such as facebook/dinov2-small, a "
        f"timm name, or a folder.  [default for text: {USUAL_TEXT_ENCODER}]",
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
        help=f"{', '.join(DATASETS)}. MNIST and CIFAR-10 are downloaded unless --data is given.",
    ),
    click.option("--images", type=FOLDER, help="Where a table's paths start.  [default: the table's folder]"),
    click.option("--path", metavar="COLUMN", help="The table's column of image paths."),
    click.option("--text", metavar="COLUMN", help="The table's column of texts."),
    click.option("--text-pair", metavar="COLUMN", help="The table's column of second texts."),
    click.option("--label", metavar="COLUMN", help="The table's column of classes, or of label sets."),
    click.option("--attribute", metavar="COLUMN", help="The table's column of the spurious attribute."),
    click.option("--split-column", metavar="COLUMN", help="The table's column of train, dev and test."),
    click.option("--tag", help="For a table with several labels a row: this one against the rest."),
    click.option(
        "--skip-bad-images", is_flag=True, help="Leave out images that cannot be read, and list them."
    ),
)

machine_options = _all(
    device_option,
    click.option("--workers", type=click.IntRange(1, 256), help="Threads that decode images."),
    click.option(
        "--cache",
        type=FOLDER,
        default=default_cache,
        help="Where an encoder's features are kept between runs.  [default: ~/.cache/vsrl]",
    ),
    click.option("--no-cache", is_flag=True, help="Keep no features."),
)


def training_options(*, several: bool) -> Decorator:
    """With `several`, the axes of a grid take lists."""

    def axis(
        name: str, kind: click.ParamType[Any], metavar: str, help: str, default: str, grid: str = ""
    ) -> Decorator:
        if not several:
            return click.option(name, type=kind, metavar=metavar, help=f"{help}  [default: {default}]")

        def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[Any, ...]:
            words = (word.strip() for text in given for word in text.split(","))
            return tuple(dict.fromkeys(kind.convert(word, option, context) for word in words))

        help = f"{help}  [default: {grid or default}]"
        return click.option(name, multiple=True, callback=split, metavar=f"{metavar},...", help=help)

    return _all(
        axis(
            "--distribution",
            click.Choice(list(DISTRIBUTIONS)),
            "NAME",
            f"A benchmark's bias: {', '.join(DISTRIBUTIONS)}.",
            "hmlp",
        ),
        axis(
            "--biased-features",
            click.IntRange(0, 10),
            "N",
            "How many of its ten attribute values are biased.",
            "the distribution's",
        ),
        axis(
            "--correlation",
            click.FloatRange(0.1, 1),
            "X",
            "The share of a biased value's images that have its class.",
            "the distribution's",
        ),
        axis(
            "--method",
            click.STRING,
            "NAME",
            f"{', '.join(METHODS)}, or module:Class.",
            f"{DEFAULT_METHOD}; for text, or features without views, balanced",
            f"lff,{DEFAULT_METHOD}; on frozen features jtt,afr,xrm,{DEFAULT_METHOD}",
        ),
        axis(
            "--destroy",
            click.STRING,
            "NAME",
            f"What is done to the biased network's images: {', '.join(DESTRUCTIONS)}; to its texts: "
            f"{', '.join(TEXT_DESTRUCTIONS)}, second-text; or module:function.",
            "the data's own for adjusted, else none",
            "none and the data's own",
        ),
        axis(
            "--destroy-size",
            click.IntRange(1),
            "N",
            "The side of a patch or of the occlusion, in pixels.",
            "1/4 or 3/4 of the image's; with --encoder, patches are chosen on dev",
        ),
        click.option(
            "--model",
            metavar="NAME",
            help="linear, mlp, cnn, resnet18, a pretrained timm model such as resnet18.a1_in1k or its "
            "folder, or module:factory.  [default: linear on frozen features, mlp for digits, else cnn]",
        ),
        click.option(
            "--image-size",
            type=int,
            help="The side that your images are resized to.  [default: 64; pretrained 224; --encoder 112]",
        ),
        click.option(
            "--augment",
            type=click.Choice(list(AUGMENTATIONS)),
            help="[default: none for digits, crop-flip for CIFAR-10, crop for your images]",
        ),
        click.option(
            "--steps",
            type=click.IntRange(1, 10**9),
            help="[default: 3000; colored-digits 600; your images 1000; pretrained 500; frozen 300]",
        ),
        click.option(
            "--batch-size",
            type=click.IntRange(2),
            help="Over all processes.  [default: 256; colored-digits 128; your images 64; pretrained 32; "
            "frozen 512]",
        ),
        click.option(
            "--learning-rate", type=float, help="Adam's.  [default: 0.001; pretrained 0.0001; frozen 0.01]"
        ),
        click.option("--weight-decay", type=float, help="The L2 penalty.  [default: 0; frozen 0.01]"),
        click.option(
            "--dev-share",
            type=click.FloatRange(0, 1, max_open=True),
            help="The share of training images to hold out, if the data has no dev split.  [default: 0.1]",
        ),
        click.option(
            "--weights",
            type=click.Choice(WEIGHTS),
            help="Averaged over the late steps, the last, or the best on dev, by its worst group if it has "
            "attributes.  [default: average]",
        ),
        click.option(
            "--preset",
            type=click.Choice(["paper"]),
            help="The paper's settings: MLP or ResNet-18, 25,000 steps, last weights, no dev split.",
        ),
        axis("--seed", click.IntRange(0, 2**32 - 1), "N", "Seed of all random choices.", "0"),
        click.option(
            "--precision",
            type=click.Choice(PRECISIONS),
            help="auto is mixed precision on CUDA and float32 elsewhere. bfloat16 is faster on recent "
            "CPUs.  [default: auto]",
        ),
    )
