"""The options that several subcommands share, and how they reach the public functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from rba.cli.shell import section
from rba.core.defaults import SPLIT
from rba.nn.cli import (
    cache_options,
    device_option,
    precision_option,
    progress_bar_for,
    skip_bad_option,
    workers_option,
)
from vsrl.scoring.scores import VERB_RULES

PATH = click.Path(path_type=Path)


def path_option(*names: str, help: str, metavar: str = "FILE", **more: Any) -> Any:
    return click.option(*names, type=PATH, metavar=metavar, help=help, **more)


def name_list(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


@contextmanager
def keywords(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The options that the user stated, and a progress bar. The function has the defaults of the others."""
    source = click.get_current_context().get_parameter_source
    stated = {
        name: value for name, value in given.items() if source(name) != click.core.ParameterSource.DEFAULT
    }
    if stated.pop("no_cache", False):
        stated["cache"] = False
    with progress_bar_for() as stage:

        def progress(what: str, done: int, total: int) -> None:
            if show := stage(what):
                show(done, total)

        yield stated | {"progress": progress}


split_option = click.option(
    "--split", default=SPLIT, show_default=True, metavar="NAME", help="The split's name."
)
corpus_option = path_option(
    "--out", required=True, metavar="DIR", help="The corpus folder. It may hold other splits."
)
verb_option = click.option(
    "--verb-by",
    type=click.Choice(VERB_RULES),
    default=VERB_RULES[0],
    show_default=True,
    help="Rank the verbs by their best frame, or by their marginal, as imSitu's own code does.",
)
log_marginals_option = click.option(
    "--log-marginals",
    is_flag=True,
    help="Also store each verb and group's log-probability, for bias in distribution.",
)
words_options = (
    click.option(
        "--words",
        default="paper",
        show_default=True,
        metavar="LIST",
        help="The words of each group: paper (man, woman), extended, english, or a table group,word.",
    ),
    path_option(
        "--space", help="The glosses of imSitu's nouns.  [default: imsitu_space.json beside --train]"
    ),
)
exclude_option = click.option(
    "--exclude",
    callback=name_list,
    metavar="A,B",
    help='The labels to leave out; "" keeps all.  [default: COCO\'s person]',
)
source_options = (
    path_option("--images", multiple=True, metavar="DIR", help="The folder of the images. It may repeat."),
    path_option("--features", multiple=True, help="Your own features, in place of images. It may repeat."),
    path_option("--captions", multiple=True, help="COCO's captions, which give the groups. It may repeat."),
    path_option("--groups", help="A table id,group that gives the groups."),
)
other_data_options = section(
    "Other data than that of training",
    path_option("--annotations", help="The split's file, in the format of training."),
    *source_options,
)
machine_options = section(
    "The machine", device_option, precision_option(), workers_option, *cache_options, skip_bad_option
)
calibrated_options = (
    path_option(
        "--predictions",
        metavar="PATH",
        help="The folder that rba calibrate wrote, with its predictions and rule; or a file of predictions.",
    ),
    path_option("--rule", help="A rule.json, whose offsets are added to the scores."),
)
