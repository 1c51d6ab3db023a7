"""Write the corpus folder that `rba` reads, with the best frames beside it, and read it back calibrated."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.files.jsonfile import check_format, parse_json
from rba.files.npz import read_npz
from rba.files.output import check_writable, staged_file, staged_folder
from rba.files.shards import is_data_file, shards
from rba.files.writers import write_csv
from rba.inputs.corpus import Corpus, Part
from rba.inputs.rows import read_reference
from rba.inputs.splits import REFERENCE_SPLIT, find_split, read_corpus
from rba.nn.device import Device
from rba.rule import Rule
from rba.rule.predictions_file import read_outputs
from rba.structures import Choice
from vsrl.crf.model import Model
from vsrl.data.sources import read_split
from vsrl.data.spaces import FrameSpace, Space, annotations_in
from vsrl.outputs import check_file, input_files
from vsrl.scoring.scores import BestFrames, Scored

FRAMES_FOLDER = "frames"
FRAMES_KIND = "vsrl-frames"
REFERENCE_FILE = f"{REFERENCE_SPLIT}.csv"
SHARD_NUMBERS = 2**26
_SHARD_NAME = re.compile(r"\d{5}-of-\d{5}\.npz")


def plan_shards(items: int, space: Space, processes: int = 1, width: int = 0) -> list[range]:
    """Runs of items with at most 256 MB of scores and features each, and as many for each process."""
    needed = -(-items * (len(space.labels) * (len(space.groups) + 1) + width) // SHARD_NUMBERS)
    count = min(items, -(-needed // processes) * processes)
    return [range(items * shard // count, items * (shard + 1) // count) for shard in range(count)]


def write_corpus(
    folder: Path,
    split: str,
    reference: Decisions,
    plan: list[range],
    score: Callable[[range], Scored | None],
    device: Device,
    *,
    overwrite: bool,
    inputs: Sequence[Path] = (),
) -> int:
    """Write the split whole or not at all, and count its items. The processes take turns at the shards.

    `score` gives None for a shard whose images were all skipped.
    """
    if not re.fullmatch(r"[^\W_][\w.-]*", split) or split.lower() in (REFERENCE_SPLIT, FRAMES_FOLDER):
        raise InputError(
            f"a split cannot be called {split!r}: use letters and digits, and neither {REFERENCE_SPLIT!r}, "
            f"which is the reference, nor {FRAMES_FOLDER!r}"
        )
    names = [f"{split}/{shard:05}-of-{len(plan):05}.npz" for shard in range(len(plan))]
    names = names if len(plan) > 1 else [f"{split}.npz"]
    kept = _holds(folder / REFERENCE_FILE, reference.counts())
    earlier = _earlier_files(folder, split)
    fresh = [folder / name for name in names + [REFERENCE_FILE] * (not kept)]
    check_writable(earlier + fresh, overwrite=overwrite, inputs=inputs)
    with ExitStack() as stack:
        # Entered by one process, and only once all have checked the folder.
        device.barrier()
        staging = staged_folder(folder, overwrite=overwrite, stale=earlier)
        stage = Path(str(device.gather(stack.enter_context(staging) if device.is_main else None)[0]))
        items = 0
        for name, rows in list(zip(names, plan, strict=True))[device.rank :: device.world_size]:
            if (scored := score(rows)) is not None:
                _write_shard(stage, name, scored)
                items += len(scored.ids)
                del scored
        items = sum(device.gather(items))
        if not items:
            raise InputError(f"none of the images of the split {split!r} can be read: check --images")
        if device.is_main and not kept:
            write_csv(stage / REFERENCE_FILE, _reference_columns(reference))
    return items


def _earlier_files(folder: Path, split: str) -> list[Path]:
    """Our files of this split. Any other that `rba` would take for it, or for the reference, is refused."""
    found = []
    for root in (folder, folder / FRAMES_FOLDER):
        inside = shards(root / split) if (root / split).is_dir() and any((root / split).iterdir()) else []
        named = [path for name in (split, REFERENCE_SPLIT) for path in root.glob(f"{name}.*")]
        for path in inside + [
            path for path in named if is_data_file(path) and _stem(path) in (split, REFERENCE_SPLIT)
        ]:
            if path == root / f"{split}.npz" or _SHARD_NAME.fullmatch(path.name):
                found.append(path)
            elif path != folder / REFERENCE_FILE:
                raise InputError(
                    f"{path} would be read as part of this corpus: move it, or name another --out"
                )
    return found


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def reference_rows(model: Model) -> tuple[Decisions, list[str]]:
    """The training annotations if they are still at hand, or else rows with the same counts, and any note.

    The model holds counts alone. Those say all of single labels, but not which labels of a set go together.
    """
    counts, space = model.reference, model.space
    with suppress(InputError, KeyError, OSError):
        rows = annotations_in(read_split(model.sources.splits["train"], model.sources, space), space)
        if _same(rows.counts(), counts):
            return rows, []
    if isinstance(space, FrameSpace):
        label, group = np.repeat(np.indices(counts.table.shape).reshape(2, -1), counts.table.ravel(), axis=1)
        without = np.full(int(counts.ungrouped), NONE)
        return Decisions(space.labels, space.groups, np.r_[label, without], np.r_[group, without]), []
    sizes = [*counts.group_items, int(counts.ungrouped)]
    group = np.repeat([*range(len(space.groups)), NONE], sizes)
    place = np.concatenate([np.arange(size) for size in sizes])
    on = place[:, None] < np.pad(counts.table, ((0, 0), (0, 1))).T[group]
    note = (
        f"The training annotations have moved or changed, so {REFERENCE_FILE} is made from the model's "
        "counts. Its counts are right, but its rows do not say which labels go together."
    )
    return Decisions.from_matrix(space.labels, space.groups, on, group), [note]


def _same(one: Counts, other: Counts) -> bool:
    """Whatever the order of the names, and whether or not those without items are listed."""

    def filled(counts: Counts) -> dict[tuple[str | None, str], float]:
        cells = zip(
            product([*counts.labels, None], counts.groups),
            [*counts.table.ravel(), *counts.group_items],
            strict=True,
        )
        return {names: count for names, count in cells if count}

    return filled(one) == filled(other)


def _holds(path: Path, counts: Counts) -> bool:
    """Whether this is a reference with these counts, as another split of the model has left it."""
    with suppress(InputError):
        return path.is_file() and _same(
            read_reference(path).counts or Counts((), (), np.zeros((0, 0))), counts
        )
    return False


def _reference_columns(reference: Decisions) -> dict[str, Any]:
    """A row for each training image, so that the items of each group can be counted too."""
    columns: dict[str, Any] = {"id": np.arange(len(reference))}
    names = np.array([*reference.labels, ""])[reference.label]
    if reference.row is None:
        columns["label"] = names
    else:
        ends = np.searchsorted(reference.row, np.arange(1, len(reference)))
        columns["labels"] = [labels.tolist() for labels in np.split(names, ends)]
    columns["group"] = _group_names(reference)
    return columns


def _group_names(decisions: Decisions) -> Array:
    return np.array([*decisions.groups, ""])[decisions.group]


def _write_shard(stage: Path, name: str, scored: Scored) -> None:
    space = scored.space
    arrays: dict[str, Any] = {"ids": scored.ids, "labels": space.labels, "groups": space.groups}
    if scored.model:
        arrays["model"] = scored.model
    if scored.truth is not None:
        truth = scored.truth.decisions
        if scored.truth.has_groups:
            arrays["true_group"] = _group_names(truth)
        if truth.row is None:
            arrays["true_label"] = np.array(truth.labels)[truth.label]
        else:
            arrays["true_labels"] = np.zeros((len(truth), len(space.labels)), dtype=bool)
            arrays["true_labels"][truth.pairs()] = True
    _save(stage / name, arrays | scored.arrays)
    if (frames := scored.frames) is not None:
        header = {"format": FRAMES_KIND, "format_version": 1, "space": frames.space.to_dict()}
        arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "ids": scored.ids}
        arrays["nouns"] = frames.nouns
        if frames.true_nouns is not None:
            arrays["true_nouns"] = frames.true_nouns.astype(np.int16)
        _save(stage / FRAMES_FOLDER / name, arrays)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)


def frames_beside(folder: Path, scores: Path) -> Iterator[BestFrames | None]:
    """The best frames of each file of the split at `scores`, or None where there are none."""
    for path in shards(scores) if scores.is_dir() else [scores]:
        beside = folder / FRAMES_FOLDER / path.relative_to(folder)
        yield read_best_frames(beside, path) if beside.is_file() else None


def read_best_frames(path: Path, scores: Path) -> BestFrames:
    arrays, listed = read_npz(path), read_npz(scores, only=("ids", "labels", "groups"))
    try:
        header = check_format(parse_json(arrays["header"].tobytes(), str(path)), FRAMES_KIND, 1, str(path))
        space, nouns, true_nouns = FrameSpace(**header["space"]), arrays["nouns"], arrays.get("true_nouns")
        ours = {"ids": arrays["ids"].tolist(), "labels": list(space.labels), "groups": list(space.groups)}
        if any(listed[name].tolist() != names for name, names in ours.items()):
            raise ValueError(f"it describes other items than {scores.name}")
        sizes = space.slot_size[space.slot_size > 0]
        sizes = sizes[np.searchsorted(space.slot_start[space.slot_size > 0], space.segment_start)]
        if nouns.shape != (len(ours["ids"]), len(sizes)) or nouns.dtype.kind != "i":
            raise ValueError("its nouns have the wrong shape")
        if (nouns.min(axis=0) < 0).any() or (nouns.max(axis=0) >= sizes).any():
            raise ValueError("a noun is out of range")
        if true_nouns is not None and (
            (true_nouns.ndim, *true_nouns.shape[::2]) != (3, len(nouns), space.slot_size.shape[1])
            or true_nouns.dtype.kind != "i"
        ):
            raise ValueError("its true nouns have the wrong shape")
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}): score the split again") from error
    return BestFrames(space, nouns, true_nouns)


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
    if offsets:
        check_rule(offsets, corpus.model)
    plain = ((load(), None, None) for load in corpus.parts)
    outputs = read_outputs(predictions, corpus) if predictions else plain
    for (part, decisions, _), best in zip(outputs, frames, strict=False):
        structure = part.structure
        if decisions is not None:
            _check_possible(part, decisions, str(predictions))
        penalty = None if offsets is None else offsets.penalty(structure.labels, structure.groups)
        yield Calibrated(part, best, decisions, penalty)


def check_rule(rule: Rule, model: str | None) -> None:
    """A rule's offsets mend one model's bias, and would add to another's."""
    if rule.model and model and rule.model != model:
        raise InputError(
            "the rule was fitted on the scores of another model: run vsrl score and rba calibrate for this "
            "one"
        )


def write_frames(
    folder: Path, split: str, out: Path, *, predictions: Path | None, rule: Path | None, overwrite: bool
) -> int:
    """Write each image's verb, group and whole frame as imSitu's JSON, and count the images."""
    inputs = input_files(*folder.rglob("*.npz"), *folder.glob(f"{REFERENCE_SPLIT}.*"), predictions, rule)
    check_file(out, inputs, overwrite=overwrite, ours=_is_frames_file(out))
    lines = []
    for found in calibrated_parts(*open_corpus(folder, split), predictions, rule):
        if found.frames is None or found.part.ids is None:
            raise InputError(f"{folder} holds no frames of {split!r}: score it with an imSitu model")
        chosen = found.decisions or found.part.structure.decode(found.penalty).decisions
        space, groups = found.frames.space, [*chosen.groups, None]
        nouns = space.frames(found.frames.nouns, chosen.label, chosen.group).tolist()
        for name, verb, group, frame in zip(found.part.ids, chosen.label, chosen.group, nouns, strict=True):
            entry = {
                "verb": chosen.labels[verb],
                "group": groups[group],
                "frames": [space.named(verb, frame)],
            }
            lines.append(f"{json.dumps(str(name))}: {json.dumps(entry)}")
    with staged_file(out, overwrite=overwrite) as stage:
        stage.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    return len(lines)


def _is_frames_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(rb'\{\s+".*": \{"verb": .*"group": ', file.read(4096)) is not None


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
