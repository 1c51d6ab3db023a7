"""Write a corpus folder that `rba` reads, with the best frames beside it, and read those back."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rba.core.arrays import Array
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.files.jsonfile import check_format, parse_json
from rba.files.npz import read_npz
from rba.files.output import check_writable, staged_folder
from rba.files.shards import is_data_file, shards
from rba.files.writers import write_csv
from rba.inputs.splits import REFERENCE_SPLIT
from rba.nn.device import Device
from vsrl.data.spaces import FrameSpace, Space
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
    text = _reference_text(reference)
    kept = (folder / REFERENCE_FILE).is_file() and (folder / REFERENCE_FILE).read_bytes() == text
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
            (stage / REFERENCE_FILE).write_bytes(text)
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


def _reference_text(reference: Decisions) -> bytes:
    """A row a training image, so that the items of each group can be counted too."""
    columns: dict[str, Any] = {"id": np.arange(len(reference))}
    names = np.array(reference.labels)[reference.label]
    if reference.row is None:
        columns["label"] = names
    else:
        ends = np.searchsorted(reference.row, np.arange(1, len(reference)))
        columns["labels"] = [labels.tolist() for labels in np.split(names, ends)]
    columns["group"] = _group_names(reference)
    with TemporaryDirectory() as scratch:
        write_csv(Path(scratch, REFERENCE_FILE), columns)
        return Path(scratch, REFERENCE_FILE).read_bytes()


def _group_names(decisions: Decisions) -> Array:
    return np.array([*decisions.groups, ""])[decisions.group]


def _write_shard(stage: Path, name: str, scored: Scored) -> None:
    space = scored.space
    arrays: dict[str, Any] = {"ids": scored.ids, "labels": space.labels, "groups": space.groups}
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
