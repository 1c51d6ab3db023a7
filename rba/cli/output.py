"""What a command does with its result: guard `--out`, record what was read, save and print."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rba.cli.shell import console, print_json
from rba.core.errors import InputError

if TYPE_CHECKING:
    from rba.core.json_values import Json

_NO_EFFECT = ("out", "plots", "overwrite", "as_json", "verbose", "show_small", "scheduler")
"""Options that change no figure. Without them, equal runs leave equal records."""


@dataclass(kw_only=True)
class Delivery:
    """The options that say where a result goes. `inputs` are the files that the command reads."""

    out: Path | None = None
    plots: str | None = None
    overwrite: bool = False
    as_json: bool = False
    verbose: bool = False
    show_small: bool = False
    inputs: list[Path] = field(default_factory=list)

    @classmethod
    def take(cls, options: dict[str, Any]) -> Delivery:
        """Removes those options from the stated ones."""
        return cls(**{each.name: options.pop(each.name) for each in fields(cls) if each.name in options})

    def check(self, kind: str, names: Sequence[str] = (), *, inputs: Sequence[Path] = ()) -> None:
        """Refuse before the work what would fail after it. `kind` is the summary's format."""
        self.inputs = list(dict.fromkeys([*inputs, *given_inputs()]))
        if self.plots and self.out is None:
            raise InputError("--plots needs a folder to write in: pass --out DIR")
        if self.out is not None:
            from rba.report.summaries import check_results

            check_results(self.out, kind, names, overwrite=self.overwrite, inputs=self.inputs)

    def deliver(self, result: Any) -> None:
        """Save a result, and print it."""
        from rba.report.summaries import terminal_report

        if hasattr(result, "provenance") and (self.out is not None or self.verbose):
            result = replace(result, provenance=provenance(self.inputs))
        if self.out is not None:
            result.save(self.out, plots=self.plots, overwrite=self.overwrite, show_small=self.show_small)
        if self.as_json:
            print_json(result.to_dict())
            return
        console().print(terminal_report(result.to_dict(), verbose=self.verbose, folder=self.out))
        if self.out is not None:
            console().print(f"\nWrote the results in {self.out}: open report.html there.", soft_wrap=True)


def given_inputs() -> list[Path]:
    """The files, and folders of shards, that the running command's options name as its input."""
    given = click.get_current_context().params
    named = [value for name, value in given.items() if name not in ("out", "probabilities", "data")]
    values = [each for value in named for each in (value if isinstance(value, tuple) else [value])]
    threshold = given.get("decision_threshold")
    return [value for value in values if isinstance(value, Path)] + (
        [Path(threshold)] if isinstance(threshold, str) else []
    )


def provenance(inputs: Sequence[Path]) -> Json:
    """What a report is evidence of. It reads each file once more, so it is taken only for a report."""
    from rba.core.names import file_name
    from rba.files.shards import shards
    from rba.report.summaries import stamp

    context = click.get_current_context()
    files = [file for path in inputs for file in (shards(path) if path.is_dir() else [path])]
    return {
        **stamp(),
        "command": shlex.join(["rba", context.info_name or "", *_words(context)]),
        "inputs": [
            {"path": file_name(file), **_digest(file)} for file in files if file.exists() or str(file) == "-"
        ],
    }


def _words(context: click.Context) -> Iterator[str]:
    from rba.core.names import file_name

    for option in context.command.params:
        name = option.name or ""
        if name in _NO_EFFECT or context.get_parameter_source(name) is ParameterSource.DEFAULT:
            continue
        value = context.params.get(name, ())
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(option, click.Option):
                yield option.opts[0]
            if not isinstance(each, bool):
                may_be_file = isinstance(each, Path) or name in ("holdout", "decision_threshold")
                yield file_name(each) if may_be_file else str(each)


def _digest(path: Path) -> Json:
    """A pipe cannot be read again."""
    if not path.is_file():
        return {"bytes": None, "sha256": None}
    with path.open("rb") as file:
        return {"bytes": path.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
