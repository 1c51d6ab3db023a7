"""A corpus part by part, with the decisions and offsets of a calibration."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rba.core.arrays import Floats
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.inputs.corpus import Corpus, Part
from rba.inputs.splits import REFERENCE_SPLIT, find_split, read_corpus
from rba.rule import Rule
from rba.rule.predictions_file import read_outputs
from rba.structures import Choice
from vsrl.scoring.corpus import frames_beside
from vsrl.scoring.scores import BestFrames


@dataclass(frozen=True, eq=False)
class Calibrated:
    """`decisions` are None without predictions, and `penalty[L, G]` without a rule."""

    part: Part
    frames: BestFrames | None
    decisions: Decisions | None
    penalty: Floats | None


def open_corpus(folder: Path, split: str) -> tuple[Corpus, Iterable[BestFrames | None]]:
    scores = find_split(folder, split)
    return read_corpus(find_split(folder, REFERENCE_SPLIT), scores), frames_beside(folder, scores)


def calibrated_parts(
    corpus: Corpus, frames: Iterable[BestFrames | None], predictions: Path | None, rule: Path | None
) -> Iterator[Calibrated]:
    """`predictions` is a file, or the folder that `rba calibrate` wrote, which brings its rule."""
    if predictions is not None and (predictions / "rule.json").is_file():
        predictions, rule = predictions / "predictions.csv", rule or predictions / "rule.json"
    offsets = None if rule is None else Rule.load(rule)
    plain = ((load(), None, None) for load in corpus.parts)
    outputs = read_outputs(predictions, corpus) if predictions else plain
    for (part, decisions, _), best in zip(outputs, frames, strict=False):
        structure = part.structure
        if decisions is not None:
            _check_possible(part, decisions, str(predictions))
        penalty = None if offsets is None else offsets.penalty(structure.labels, structure.groups)
        yield Calibrated(part, best, decisions, penalty)


def _check_possible(part: Part, decisions: Decisions, source: str) -> None:
    structure = part.structure
    if strange := decisions.labels[len(structure.labels) :] + decisions.groups[len(structure.groups) :]:
        raise InputError(f"{source}: the scores know no {quoted(strange[0])}: give this corpus's predictions")
    if not isinstance(structure, Choice) or structure.group_known:
        return
    if decisions.multi_label:
        raise InputError(
            f"{source}: has sets of labels, and each item has one: give this corpus's predictions"
        )
    scores = structure.scores[np.arange(len(decisions)), decisions.label, decisions.group]
    ungrouped = (decisions.group < 0) & (structure.scores.shape[2] == len(structure.groups))
    if (impossible := np.isneginf(scores) | ungrouped | (decisions.label < 0)).any():
        row = int(impossible.argmax())
        raise InputError(
            f"{source}, id {quoted(row if part.ids is None else part.ids[row])}: no frame has that verb and "
            "group: give this corpus's predictions"
        )
