"""`vsrl train`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from rba.cli.shell import COMMON, json_option, overwrite_option, print_json, section, seed_option
from rba.nn.backbones import IMAGE_SIZES
from rba.nn.device import is_main_process
from vsrl import api
from vsrl.cli import display, options
from vsrl.crf.backbone import USUAL_BACKBONE
from vsrl.data.sources import TASKS
from vsrl.training.trainer import FITS, HELD_OUT, Epoch, Settings
from vsrl.training.validation import SELECTIONS

_RATE = click.FloatRange(0, 1e3, min_open=True)


def _setting(flag: str, kind: click.ParamType[Any], help: str) -> Any:
    default = getattr(Settings, flag[2:].replace("-", "_"))
    metavar = {int: "N", float: "X"}.get(type(default))
    return click.option(flag, type=kind, default=default, show_default=True, metavar=metavar, help=help)


@click.command("train")
@section(
    COMMON,
    click.option(
        "--task",
        type=click.Choice(TASKS),
        required=True,
        help="The files' format: COCO instances, imSitu frames, or a table path,labels,group.",
    ),
    options.path_option("--train", required=True, help="The training annotations."),
    options.path_option("--dev", help="The annotations to report on. They decide nothing."),
    *options.source_options[:2],
    click.option(
        "--backbone",
        default=USUAL_BACKBONE,
        show_default=True,
        metavar="NAME|DIR",
        help="A timm name, a Hugging Face name such as facebook/dinov2-small, or a folder with either "
        "model. colour-histogram needs no download, and suits only simple pictures.",
    ),
    options.path_option("--out", required=True, metavar="DIR", help="The model's folder."),
    click.option(
        "--resume", is_flag=True, help="Go on from the last finished epoch in --out, if there is one."
    ),
    overwrite_option,
    json_option,
)
@section(
    "Groups and labels",
    *options.source_options[2:],
    *options.words_options,
    click.option(
        "--categories", callback=options.name_list, metavar="A,B", help="The only labels to train on."
    ),
    options.exclude_option,
)
@section(
    "Training",
    click.option(
        "--image-size",
        type=click.IntRange(IMAGE_SIZES[0], IMAGE_SIZES[-1]),
        metavar="N",
        help="The side that images are resized to.  [default: the backbone's]",
    ),
    _setting(
        "--fit",
        click.Choice(FITS),
        "How the head is fitted. auto takes ridge regression, which needs no epochs, for label sets; and the "
        "likelihood for imSitu, or if you set one of the next five options without --fine-tune.",
    ),
    _setting("--epochs", click.IntRange(1), "The most epochs of each stage."),
    _setting("--patience", click.IntRange(1), "End a stage after this many epochs without a better model."),
    _setting("--batch-size", click.IntRange(1), "The images in a step, over all processes."),
    _setting(
        "--learning-rate", _RATE, "The head's learning rate. It halves after an epoch that is no better."
    ),
    _setting("--weight-decay", click.FloatRange(0, 1e3), "AdamW's weight decay."),
    click.option("--fine-tune", is_flag=True, help="After the head, train the backbone too."),
    _setting("--backbone-learning-rate", _RATE, "The backbone's learning rate, with --fine-tune."),
    click.option(
        "--validation-share",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        metavar="X",
        help=f"The share of --train that is held out to choose the epoch.  [default: {HELD_OUT}]",
    ),
    _setting(
        "--select",
        click.Choice(SELECTIONS),
        "Choose the epoch by the validation measure or by the loss. auto takes the loss where images are "
        "few.",
    ),
    seed_option,
)
@options.machine_options
def train(as_json: bool, **given: Any) -> None:
    """Train a CRF on images or on your own features, and measure it on held-out images.

    \b
    Examples:
      vsrl train --task table --train train.csv --dev dev.csv --out model
      vsrl train --task coco --images photos --train instances_train.json \\
          --dev instances_dev.json --groups groups.csv --out model
      vsrl train --task imsitu --features features.npz --train train.json \\
          --dev dev.json --out model
    """
    caption = "top-1 value" if given["task"] == "imsitu" else "macro-F1"

    def report(epoch: Epoch) -> None:
        if is_main_process() and not as_json:
            line = f"loss {epoch.loss:7.3f}, validation {caption} {epoch.score:6.2%}"
            line += "" if epoch.validation_loss is None else f" and loss {epoch.validation_loss:.3f}"
            # Through sys.stderr, which the progress bar takes over so as to stay below.
            print(f"{epoch.stage} epoch {epoch.epoch:2}: {line}{' *' * epoch.best}", file=sys.stderr)

    with options.keywords(given) as stated:
        summary = api.train(**stated, on_epoch=report)
    if is_main_process() and as_json:
        print_json(summary)
    elif is_main_process():
        _show(summary, given["out"], caption, has_dev=bool(given["dev"]))


def _show(summary: dict[str, Any], out: Path, caption: str, *, has_dev: bool) -> None:
    best = [epoch for epoch in summary["history"] if epoch["best"]][-1]
    how = (
        f"Kept {best['stage']} epoch {best['epoch']}, for its validation "
        f"{caption if summary['selected_by'] == 'measure' else 'loss'}."
    )
    if summary["fit"] == "ridge" and len(summary["history"]) == 1:
        how = "Fitted by ridge regression, with each label predicted as often as it occurs in training."
    members = ", ".join(f"{name} {count:,}" for name, count in summary["groups"].items())
    display.show(
        summary["notes"],
        f"Trained on {summary['train_items']:,} images with {summary['labels']:,} labels. {how} Images by "
        f"group: {members}.",
        display.measures_table({f"{'dev' if has_dev else 'held out'}, {summary['items']:,} images": summary}),
        f"Wrote the model to {out}.",
        warnings=summary["warnings"],
    )
    more = [] if has_dev else ["--annotations", "FILE"]
    display.show_next("vsrl", "score", out, "--split", "dev", *more, "--out", "corpus")
