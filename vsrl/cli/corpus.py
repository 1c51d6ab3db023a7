"""The commands that write or read a corpus: `vsrl score`, `eval`, `frames` and `import`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rba.cli.shell import COMMON, json_option, overwrite_option, print_json, section
from rba.nn.cli import device_option
from vsrl import api
from vsrl.cli import display, options
from vsrl.released import import_potentials
from vsrl.scoring.corpus import write_frames

_FOR_IMSITU = "imSitu"


@click.command("score")
@click.argument("model", type=options.PATH)
@section(COMMON, options.split_option, options.corpus_option, overwrite_option, json_option)
@options.other_data_options
@section(_FOR_IMSITU, options.log_marginals_option, options.verb_option)
@options.machine_options
def score(as_json: bool, **given: Any) -> None:
    """Score a split into a corpus folder, with its true labels and the training reference.

    The data defaults to that of training. A new split with only --images or --features takes all that they
    hold, without true labels. Under torchrun, each process writes its own shards.

    \b
    Examples:
      vsrl score model --split dev --out corpus
      vsrl score model --split test --annotations test.json --out corpus
      vsrl score model --split new --images photos --out corpus
    """
    with options.keywords(given) as stated:
        result = api.score(**stated)
    display.show_corpus(given["out"], result, as_json=as_json)


@click.command("eval")
@click.argument("model", required=False, type=options.PATH)
@section(
    COMMON,
    options.path_option("--data", metavar="DIR", help="A corpus folder, in place of MODEL."),
    options.split_option,
    *options.calibrated_options,
    click.option(
        "--top",
        type=click.IntRange(0),
        default=20,
        show_default=True,
        metavar="N",
        help="Show the figures of this many labels, the commonest first. --json has all.",
    ),
    json_option,
)
@options.other_data_options
@section(_FOR_IMSITU, options.verb_option)
@options.machine_options
def evaluate(top: int, as_json: bool, **given: Any) -> None:
    """Measure a model or its corpus, before and after calibration.

    Label sets have macro-F1 and mAP. imSitu has verb, value and value-all at top-1, at top-5 and given the
    true verb. After calibration, top-1 and macro-F1 come from the predictions, and the ranked measures from
    the scores plus the rule's offsets.

    \b
    Examples:
      vsrl eval model --split dev
      vsrl eval --data corpus --split dev --predictions calibrated
      vsrl eval --data corpus --split test --rule calibrated/rule.json
    """
    with options.keywords(given) as stated:
        result = api.evaluate(**stated)
    if result and as_json:
        print_json(result)
    elif result:
        before = result["before"]
        measures = display.measures_table({"Before": before, "After": result} if before else {"": result})
        labels = display.label_table(result["by_label"], before and before["by_label"], top)
        display.show(
            result["notes"], f"Measured on {result['items']:,} {result['split']} images.", measures, *labels
        )


@click.command("frames")
@options.path_option("--data", required=True, metavar="DIR", help="The corpus folder of an imSitu model.")
@section(
    COMMON,
    options.split_option,
    *options.calibrated_options,
    options.path_option("--out", required=True, help="The JSON file to write."),
    overwrite_option,
    json_option,
)
def frames(data: Path, split: str, out: Path, as_json: bool, **given: Any) -> None:
    """Write each image's predicted verb, group and whole frame, in imSitu's own JSON format.

    \b
    Example:
      vsrl frames --data corpus --predictions calibrated --out frames.json
    """
    count = write_frames(data, split, out, **given)
    if as_json:
        print_json({"split": split, "items": count})
    else:
        display.show([], f"Wrote the frames of {count:,} images to {out}.")


@click.command("import")
@section(
    COMMON,
    click.option(
        "--task",
        type=click.Choice(["coco", "imsitu"]),
        required=True,
        help="Which of the two releases it is.",
    ),
    options.path_option(
        "--potentials", required=True, metavar="PATH", help="COCO's pickle, or imSitu's folder of .npz files."
    ),
    options.path_option("--train", required=True, help="COCO's training pickle, or imSitu's train.json."),
    options.split_option,
    options.corpus_option,
    overwrite_option,
    json_option,
)
@section(
    "COCO",
    options.path_option("--annotations", help="The split's pickle, for its true labels."),
    options.exclude_option,
)
@section(
    _FOR_IMSITU,
    options.path_option("--index", help="The tab-separated index of the potentials."),
    *options.words_options,
    options.log_marginals_option,
    options.verb_option,
)
@device_option
def import_(as_json: bool, **given: Any) -> None:
    """Turn the potentials that the paper's authors released into a corpus folder.

    The files are at github.com/uclanlp/reducingbias. Nothing in a pickle is run.

    \b
    Examples:
      vsrl import --task coco --potentials potentials_dev --train train.data \\
          --annotations dev.data --out corpus
      vsrl import --task imsitu --potentials dev_potentials --train train.json \\
          --index index.tab --out corpus
    """
    of_imsitu = "index", "words", "space", "log_marginals", "verb_by"
    with options.keywords(given) as stated:
        unused = of_imsitu if given["task"] == "coco" else ("annotations", "exclude")
        api.refuse(stated, f"has no meaning for the task {given['task']}", *unused)
        result = import_potentials(**given, progress=stated["progress"])
    display.show_corpus(given["out"], result, as_json=as_json)
