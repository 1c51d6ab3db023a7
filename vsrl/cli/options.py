"""Options that several subcommands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rba.core.errors import InputError
from rba.nn.cli import device_option, precision_option
from rba.nn.extraction import default_cache
from vsrl.data.spaces import FrameSpace, Space
from vsrl.scoring.scores import VERB_RULES

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def path_option(*names: str, help: str, metavar: str = "FILE", **more: Any) -> Callable[[F], F]:
    return click.option(*names, type=PATH, metavar=metavar, help=help, **more)


def name_list(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


def refuse_given(context: click.Context, reason: str, *names: str) -> None:
    """An option that would have no effect is an error."""
    for parameter in context.command.params:
        given = context.get_parameter_source(str(parameter.name)) == click.core.ParameterSource.COMMANDLINE
        if given and parameter.name in names:
            raise InputError(f"{parameter.opts[0]} {reason}: leave it out")


def refuse_unless_frames(context: click.Context, space: Space, *names: str) -> None:
    if not isinstance(space, FrameSpace):
        refuse_given(context, "is for imSitu models", *names)


verb_option = click.option(
    "--verb-by",
    type=click.Choice(VERB_RULES),
    default=VERB_RULES[0],
    show_default=True,
    help="imSitu: rank the verbs by their best frame, or by their marginal, as imSitu's own code does.",
)
split_option = click.option(
    "--split", default="dev", show_default=True, metavar="NAME", help="The split's name."
)
log_marginals_option = click.option(
    "--log-marginals",
    is_flag=True,
    help="imSitu: also store each verb and group's log-probability, for bias in distribution.",
)
words_options: Any = together(
    click.option(
        "--words",
        default="paper",
        show_default=True,
        metavar="LIST",
        help="The words of each group: paper (man, woman), extended, english, or a table group,word.",
    ),
    path_option("--space", help="imSitu: the nouns' glosses.  [default: imsitu_space.json beside --train]"),
)
exclude_option = click.option(
    "--exclude",
    callback=name_list,
    metavar="A,B",
    help='Labels to leave out; "" keeps all.  [default: COCO\'s person]',
)
source_options: Any = together(
    path_option("--images", multiple=True, metavar="DIR", help="The folder of the images. May repeat."),
    path_option("--features", multiple=True, help="Your own features, in place of images. May repeat."),
    path_option("--captions", multiple=True, help="COCO: captions that give the groups. May repeat."),
    path_option("--groups", help="A table id,group that gives the groups."),
)
annotations_option: Any = path_option(
    "--annotations", help="The split's file, in the format of training.  [default: that of training]"
)
compute_options: Any = together(
    device_option,
    precision_option(),
    click.option(
        "--workers",
        type=click.IntRange(1, 256),
        metavar="N",
        help="Threads that read images.  [default: one a core, up to 8]",
    ),
    path_option(
        "--cache",
        default=default_cache,
        metavar="DIR",
        help="Where features are kept between runs.  [default: ~/.cache/vsrl]",
    ),
    click.option("--no-cache", is_flag=True, help="Keep no features."),
    click.option("--skip-bad-images", is_flag=True, help="Name and skip images that cannot be read."),
)
calibrated_options: Any = together(
    path_option(
        "--predictions",
        metavar="PATH",
        help="The folder that rba calibrate wrote (its predictions and rule), or a predictions file.",
    ),
    path_option("--rule", help="A rule.json, whose offsets are added to the scores."),
)
