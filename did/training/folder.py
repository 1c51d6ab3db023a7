"""The files of a run. Each is written whole or not at all, and `summary.json` comes with the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from did.classifier import (
    CHECKPOINT_FILE,
    FORMAT,
    MODEL_FILE,
    PLACED,
    SETTINGS_FILE,
    SETTINGS_FORMAT,
    SETTINGS_VERSION,
    Origin,
    read_settings,
    without_folders,
)
from did.data.source import PATH_OPTIONS
from did.data.splits import Data
from rba.core.arrays import Bools, Ints
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.files.jsonfile import read_versioned
from rba.files.npz import read_npz
from rba.files.output import check_writable, earlier_summary, locked, staged_file, staged_folder, to_json
from rba.files.writers import write_csv
from rba.nn.checkpoints import load_checkpoint, location, reading, save_checkpoint
from rba.nn.device import Device

SUMMARY_FORMAT, SUMMARY_VERSION = "did-summary", 2
PLOTS = ("curves.png", "weights.png", "samples.png", "typical.png")
HITS_FILE = "hits.npz"
_RESULTS = ("summary.json", MODEL_FILE, HITS_FILE, "typical.csv", *(f"plots/{name}" for name in PLOTS))
_FILES = (*_RESULTS, CHECKPOINT_FILE, "log.csv", SETTINGS_FILE)
# Data may move, as the checkpoint's digest says whether it is the same. A run stores every kind of weights.
_MAY_CHANGE = (*PATH_OPTIONS, "weights")


@dataclass(frozen=True, eq=False)
class Hits:
    """Whether each item, or each label of each item, is right; and its cell, or -1 if it is in none."""

    right: Bools
    cells: Ints


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT_FILE

    def claimed(self, device: Device) -> AbstractContextManager[None]:
        """Keep other runs out. Of the processes of one run, only the first writes."""
        return locked(self.path) if device.is_main else nullcontext()

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to touch an earlier run unasked."""
        if resume and overwrite:
            raise InputError("--resume and --overwrite exclude each other: pass one")
        check_writable([self.path / name for name in _FILES], overwrite=True)
        earlier_summary(self.path, SUMMARY_FORMAT)
        taken = [name for name in _FILES if (self.path / name).exists()]
        if taken and not (overwrite or (resume and SETTINGS_FILE in taken)):
            way_out = "--resume to go on with it, or " if SETTINGS_FILE in taken else ""
            raise InputError(
                f"{self.path} holds {taken[0]} already: pass {way_out}--overwrite, or name another --out"
            )

    def options(self) -> dict[str, Any] | None:
        """The data options and settings of the run that is here, if any, under their options' names."""
        return read_settings(self.path)

    def origin(self) -> Origin | None:
        """What the run that is here knows of its data."""
        for path in (self.checkpoint, self.path / MODEL_FILE):
            if path.is_file():
                metadata = load_checkpoint(path, kind=FORMAT).metadata
                with reading(path):
                    return Origin.from_dict(metadata["origin"])
        return None

    def check_same(self, options: Mapping[str, Any]) -> None:
        """Refuse to go on with a run under other options, except for more steps."""
        for name, was in without_folders(self.options() or {}).items():
            now = without_folders(options).get(name, was)
            if (
                now != was
                and name not in _MAY_CHANGE
                and not (name == "steps" and type(was) is int and now > was)
            ):
                raise InputError(
                    f"{self.path} was trained with --{name.replace('_', '-')} {was}, not {now}: use that, or "
                    "name another --out"
                )

    def check_images(self, data: Data) -> None:
        """Refuse to pass off a finished run as one on these images."""
        origin = self.origin()
        if not origin or origin.digests != {name: data.digest(name) for name in data.splits}:
            raise InputError(f"{self.path} is a run on other images: pass --overwrite, or name another --out")

    def summary(self) -> dict[str, Any] | None:
        """The summary, if the run is finished: one of an earlier run, or of fewer steps, does not count."""
        path = self.path / "summary.json"
        if not path.is_file():
            return None
        summary = read_versioned(path, SUMMARY_FORMAT, SUMMARY_VERSION)
        with reading(path):
            finished = without_folders((summary["source"] or {}) | summary["settings"])
            # Version 1 called the worst class the worst group.
            if summary["format_version"] == 1 and summary["cells"][0]["group"] is None:
                for accuracy in (splits[summary["split"]] for splits in summary["by_weights"].values()):
                    accuracy |= {"worst_class": accuracy["worst_group"], "worst_group": None}
        return summary if finished == without_folders(self.options()) else None

    def hits(self, weights: str, split: str) -> Hits | None:
        """Which items a finished run gets right. Runs of the first release have no such file."""
        if not (path := self.path / HITS_FILE).is_file():
            return None
        with reading(path):
            arrays = read_npz(path)
            right, cells = arrays[f"{weights}_{split}"].astype(bool), arrays[f"cells_{split}"].astype(int)
            return Hits(right, cells.reshape(right.shape))

    def start(self, settings: Mapping[str, Any], source: Mapping[str, Any] | None, *, resume: bool) -> None:
        """Store the settings. An earlier run's results stay until `finishing` has whole new ones."""
        if not resume:
            self.checkpoint.unlink(missing_ok=True)
        paths = {name: value for name in PLACED if (value := {**(source or {}), **settings}.get(name))}
        stored = {
            "format": SETTINGS_FORMAT,
            "format_version": SETTINGS_VERSION,
            "settings": without_folders(settings),
            "source": without_folders(source),
            "locations": {
                name: location(path, self.path) for name, path in paths.items() if file_name(path) != path
            },
        }
        with staged_file(self.path / SETTINGS_FILE, overwrite=True) as stage:
            stage.write_text(to_json(stored), encoding="utf-8")

    def save(
        self, metadata: Mapping[str, Any], state: Mapping[str, Any], log: Sequence[Mapping[str, Any]]
    ) -> None:
        save_checkpoint(self.checkpoint, kind=FORMAT, metadata=metadata, state=state)
        columns = dict.fromkeys(["step", "loss", *(name for row in log for name in row)])
        with staged_file(self.path / "log.csv", overwrite=True) as stage:
            write_csv(stage, {name: [row.get(name) for row in log] for name in columns})

    def finishing(self) -> AbstractContextManager[Path]:
        """A folder to write the results in. They replace all of an earlier run's at once."""
        return staged_folder(self.path, overwrite=True, stale=[self.path / name for name in _RESULTS])
