"""Which files a command reads: those that are named, a corpus folder's splits, or a built-in example's."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rba.cli.options import READING
from rba.core import defaults
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.examples import EXAMPLES, example


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The options that name input files. `needs_training` is whether a folder must hold training data."""

    scores: Path | None = None
    reference: Path | None = None
    data: Path | None = None
    split: str | None = None
    example: str | None = None
    predictions: Path | None = None
    holdout: str | None = None
    needs_training: bool = True

    @classmethod
    def take(cls, options: dict[str, Any]) -> Sources:
        """Removes those options from the stated ones."""
        named = {field.name: options.pop(field.name) for field in fields(cls) if field.name in options}
        without = options.get("against") == "truth" or {"require", "total", "rule"} & set(options)
        return cls(**named, needs_training=not without)

    def __post_init__(self) -> None:
        if self.scores and self.split:
            raise InputError("--scores and --split both name the scores: pass one of them")
        if self.example and (self.data or self.reference or self.scores):
            raise InputError("--example brings its own files: leave out --data, --reference and --scores")

    @property
    def built_in(self) -> str | None:
        """The example in use. It never stands in for something that goes with a file of the user's."""
        if self.data or self.reference or self.scores:
            return None
        asked = self.split or not (self.predictions or _is_file(self.holdout))
        return self.example or (next(iter(EXAMPLES)) if asked else None)

    @property
    def folder(self) -> Path | None:
        return EXAMPLES[self.built_in].folder if self.built_in else self.data

    def files(self, *, with_scores: bool = True) -> dict[str, Path]:
        """The file for each of `scores`, `reference`, `holdout` and `predictions` that there is."""
        from rba.inputs.splits import find_reference, find_split

        folder = self.folder
        found = {"reference": self.reference, "scores": self.scores, "predictions": self.predictions}
        if folder and not self.reference:
            found["reference"] = find_reference(folder, self.split or defaults.SPLIT)
            if self.needs_training:
                found["reference"] = found["reference"] or find_split(folder, defaults.REFERENCE_SPLIT)
        if not self.scores and (with_scores or self.split):
            if folder is None:
                raise InputError("no scores were given: pass --scores FILE, --data DIR or --example NAME")
            found["scores"] = find_split(folder, self.split or defaults.SPLIT)
        if self.holdout:
            is_split = folder and not _is_file(self.holdout)
            found["holdout"] = find_split(folder, self.holdout) if folder and is_split else Path(self.holdout)
        return {role: path for role, path in found.items() if path is not None}

    def keywords(self, options: dict[str, Any], *, with_scores: bool = True) -> dict[str, Any]:
        """The stated `options`, with the inputs as the public functions take them."""
        inputs: dict[str, Any] = self.files(with_scores=with_scores)
        split = self.split or defaults.SPLIT
        if self.built_in is None:
            from_folder = self.data and not self.scores and "scores" in inputs
            name = {"name": f"{file_name(self.data or '')}, {split}"} if from_folder else {}
            return options | inputs | name
        if "scores" not in inputs:
            return EXAMPLES[self.built_in].reading | options | inputs
        reading = {name: value for name, value in options.items() if name in READING}
        inputs["scores"] = example(self.built_in, split, **reading)
        if self.holdout and not _is_file(self.holdout):
            inputs["holdout"] = example(self.built_in, self.holdout, **reading)
        del inputs["reference"]
        return {name: value for name, value in options.items() if name not in reading} | inputs


def _is_file(holdout: str | None) -> bool:
    """Whether `--holdout` names a file, and not a split."""
    return holdout is not None and (Path(holdout).is_file() or Path(holdout).name != holdout)
