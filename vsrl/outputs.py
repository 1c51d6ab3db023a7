"""What `vsrl` must not replace, even with --overwrite."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from rba.core.errors import InputError
from rba.files.output import check_writable, earlier_summary
from rba.nn.checkpoints import stored_kind
from vsrl.data.sources import Sources


def input_files(*inputs: Sources | str | PathLike[str] | None) -> list[Path]:
    """Those of these paths, and of the paths in these sources, that are files."""
    paths = (
        path
        for each in inputs
        if each
        for path in (each.paths() if isinstance(each, Sources) else [Path(each)])
    )
    return [path for path in paths if path.is_file()]


def check_checkpoint(path: Path, kind: str) -> None:
    """Other programs call their weights model.safetensors too."""
    if (found := stored_kind(path)) not in (None, kind):
        whose = repr(found[:40]) if found else "another program's"
        raise InputError(
            f"{path} is a checkpoint ({whose}) that this command did not write: name another output"
        )


def check_file(path: Path, inputs: Iterable[Path], *, overwrite: bool, ours: bool = False) -> None:
    """One output file. Among another command's results it replaces only what is known to be `ours`."""
    if path.is_file() and not ours:
        check_checkpoint(path, "vsrl-file")
        earlier_summary(path.resolve().parent, "vsrl-file")
    check_writable([path], overwrite=overwrite, inputs=inputs)
