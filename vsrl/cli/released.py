"""`vsrl import`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
import torch

from rba.cli.shell import json_option, overwrite_option
from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.nn.cli import device_option
from rba.nn.device import open_device
from vsrl.cli import display, options
from vsrl.cli.outputs import input_files
from vsrl.crf.frames import FrameCRF
from vsrl.crf.multilabel import MultiLabelCRF
from vsrl.data.coco import find_labels, keep_labels
from vsrl.data.groups import read_words
from vsrl.data.imsitu import read_frames, with_agent_groups
from vsrl.data.items import Item, Split
from vsrl.data.sources import NEARLY_ALWAYS_ON, frame_space
from vsrl.data.spaces import LabelSpace, annotations_in
from vsrl.released import coco, imsitu
from vsrl.scoring.corpus import plan_shards, write_corpus
from vsrl.scoring.scores import Scored, batch_rows, from_potentials


class _Release(NamedTuple):
    crf: FrameCRF | MultiLabelCRF
    train: Split
    split: Split
    read: Callable[[range], Iterable[Floats]]


@click.command("import")
@click.option("--task", type=click.Choice(["coco", "imsitu"]), required=True, help="Which release.")
@options.path_option(
    "--potentials", required=True, metavar="PATH", help="COCO: the pickle. imSitu: the folder of .npz files."
)
@options.path_option("--train", required=True, help="COCO: the training pickle. imSitu: train.json.")
@options.path_option("--annotations", help="COCO: the split's pickle, for its true labels.")
@options.exclude_option
@options.path_option("--index", help="imSitu: the tab-separated index of the potentials.")
@options.words_options
@options.log_marginals_option
@options.verb_option
@options.split_option
@device_option
@options.path_option(
    "--out", required=True, metavar="DIR", help="The corpus folder. It may hold other splits."
)
@overwrite_option
@json_option
@click.pass_context
def command(context: click.Context, /, task: str, split: str, out: Path, as_json: bool, **given: Any) -> None:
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
    unused = of_imsitu if task == "coco" else ("annotations", "exclude")
    options.refuse_given(context, f"has no meaning for the task {task}", *unused)
    release = _coco(given) if task == "coco" else _imsitu(given)
    device = open_device(given["device"])
    with display.progress_of(device) as progress:
        crf = release.crf.to(device.target)

        def batches(rows: range) -> Iterable[torch.Tensor]:
            done = rows.start
            for block in release.read(rows):
                progress("Importing", done, len(release.split))
                done += len(block)
                yield device.move(torch.from_numpy(block))

        def shard(rows: range) -> Scored:
            items = release.split.take(rows)
            kinds = {name: given[name] for name in ("log_marginals", "verb_by")}
            return from_potentials(crf, items, batches(rows), device, **kinds)

        plan = plan_shards(len(release.split), crf.space, device.world_size)
        reference = annotations_in(release.train, crf.space)
        guard = {"overwrite": given["overwrite"], "inputs": [*input_files(given), given["potentials"]]}
        count = write_corpus(out, split, reference, plan, shard, device, **guard)
    if device.is_main:
        display.show_corpus(out, split, count, release.split.notes, as_json=as_json)


def _coco(given: dict[str, Any]) -> _Release:
    exclude = [NEARLY_ALWAYS_ON] if given["exclude"] is None else given["exclude"]
    dropped = find_labels(exclude, coco.OBJECTS, "the release")
    space = LabelSpace([name for name in coco.OBJECTS if name not in dropped], coco.GROUPS)
    potentials = coco.read_potentials(given["potentials"], space.labels)
    if given["annotations"]:
        split = keep_labels(coco.read_annotations(given["annotations"]), space.labels)
    else:
        items = [Item(str(row), "") for row in range(len(potentials))]
        split = Split(str(given["potentials"]), items, annotated=False)
    if len(split) != len(potentials):
        raise InputError(
            f"{given['potentials']} has {len(potentials):,} images and {split.source} has {len(split):,}: "
            "give the files of one split"
        )
    train = keep_labels(coco.read_annotations(given["train"]), space.labels)
    return _Release(MultiLabelCRF(space), train, split, lambda rows: [potentials[rows.start : rows.stop]])


def _imsitu(given: dict[str, Any]) -> _Release:
    if not given["index"]:
        raise InputError("the imSitu potentials have no names without their index: pass --index FILE")
    if not given["potentials"].is_dir():
        raise InputError(
            f"{given['potentials']} is not a folder: unpack the .npz files, and name their folder"
        )
    index = imsitu.read_index(given["index"])
    space = frame_space(index.slots, given["space"], read_words(given["words"]), beside=given["train"])
    potentials, crf = imsitu.Potentials(given["potentials"], index), FrameCRF(space)
    train, split = (
        with_agent_groups(s, space.noun_groups) for s in (read_frames(given["train"]), potentials.split)
    )
    if not split.items[0].frames:
        split = split.noting("the files have no array 'label', so each file's name is taken as its true verb")
    return _Release(crf, train, split, lambda rows: potentials.read(rows, batch_rows(crf)))
