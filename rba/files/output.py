"""Write files and folders whole or not at all, and never over an input or another command's results."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rba.core.errors import InputError
from rba.files.jsonfile import read_json

STANDARD_STREAM = Path("-")

_SUMMARIES = ("summary.json", "sweep.json", "compare.json")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(paths: Iterable[Path], *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse outputs that would fail, or replace inputs or earlier results. Call it before the long work.

    An input that is a folder stands for all that is in it.
    """
    inputs = [given for given in inputs if given.exists()]
    for path in paths:
        if STANDARD_STREAM in path.parents:
            raise InputError("- is standard output, which cannot hold a folder of results: name a folder")
        places = [place for place in (path, *path.resolve().parents) if inputs and place.exists()]
        if given := next((given for given in inputs if any(map(given.samefile, places))), None):
            harm = "be written among the shards of" if given.is_dir() else "replace"
            raise InputError(f"{path} would {harm} the input {given}: name another output")
        if path.is_dir():
            raise InputError(f"{path} is a folder: name another output")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe, which cannot be written whole: name a file")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists already: name another output, or pass --overwrite")
        folder = _nearest_existing(path.parent)
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is not a folder")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"cannot write {path}: no permission to write in {folder}")


def earlier_summary(folder: Path, kind: str) -> dict[str, Any] | None:
    """The summary of the format `kind` that an earlier run left. Another command's results are refused."""
    found = {}
    for name in _SUMMARIES:
        with suppress(InputError):
            summary = read_json(folder / name) if (folder / name).is_file() else None
            if isinstance(summary, dict) and re.match("(rba|did|vsrl)-", str(summary.get("format"))):
                found[summary["format"]] = summary
    if found and kind not in found:
        raise InputError(
            f"{folder} holds the results of another command ({min(found)[:40]!r}), which are never replaced: "
            "name another output, or remove them"
        )
    return found.get(kind)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder until the block ends, or this process does."""
    check_writable([folder / ".lock"], overwrite=True)
    fresh = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        with _lock(folder / ".lock", wait=False) as held:
            if not held:
                raise InputError(f"{folder} is in use by another run: wait for it, or name another output")
            _remove_abandoned(folder)
            yield
    finally:
        with suppress(OSError):
            for path in fresh:
                path.rmdir()  # Only if it is still empty.


@contextmanager
def staged_folder(
    folder: Path, *, overwrite: bool, inputs: Iterable[Path] = (), stale: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder to write in. All that it holds moves into `folder` if the block succeeds.

    The `stale` files of an earlier run go at the same time. Other files in `folder` are left alone.
    """
    # On the target's file system, so that each move is a rename.
    home = _nearest_existing(folder)
    _remove_abandoned(home)
    work = home / f".partial-{os.urandom(4).hex()}"
    with _lock(work.with_suffix(".lock"), wait=True):
        try:
            (stage := work / "new").mkdir(parents=True)
            yield stage
            new = {folder / p.relative_to(stage): p for p in sorted(stage.rglob("*")) if p.is_file()}
            gone = [path for path in stale if path not in new and path.is_file()]
            check_writable([*new, *gone], overwrite=overwrite, inputs=inputs)
            with _lock(folder / ".partial.lock", wait=True):
                check_writable(new, overwrite=overwrite)
                _commit(new, gone, work)
            # The files are in place, so a file system that cannot sync a folder must not fail the run.
            with suppress(OSError):
                for parent in {path.parent for path in new}:
                    sync(parent)
            for path in {path.parent for path in gone} - {folder}:
                with suppress(OSError):
                    path.rmdir()
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            # A failed write names no file, or one in the stage, which is about to go.
            cause = f"{os.strerror(error.errno)}: make room, or name another output"
            raise OSError(error.errno, cause, str(folder.absolute())) from error
        finally:
            shutil.rmtree(work, ignore_errors=True)


@contextmanager
def staged_file(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path`, or for `-` standard output, if the block succeeds."""
    if path == STANDARD_STREAM:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "output")
            with Path(folder, "output").open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    check_writable([path], overwrite=overwrite, inputs=inputs)
    if path.is_symlink():
        # Renaming would replace the link, and leave the file behind it as it was.
        path = path.resolve()
    with staged_folder(path.parent, overwrite=overwrite) as stage:
        yield stage / path.name


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk. Windows cannot sync a folder."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _commit(new: dict[Path, Path], gone: Sequence[Path], work: Path) -> None:
    """Put every file in place, or, if one cannot be (it is open in Excel, say), put the old ones back."""
    for target, source in new.items():
        sync(source)
        target.parent.mkdir(parents=True, exist_ok=True)
    spares = {path: work / str(i) for i, path in enumerate([*new, *gone]) if path.exists()}
    done = []
    try:
        # A summary says that the run is whole, so it comes last.
        for target in sorted([*gone, *new], key=lambda path: path.name in _SUMMARIES):
            if target in spares and len(new) + len(gone) > 1:
                try:
                    os.link(target, spares[target])
                except OSError:
                    shutil.copy2(target, spares[target])
            _put(new.get(target), target)
            done.append(target)
    except BaseException as error:
        for path in done:
            _put(spares.get(path), path)
        if isinstance(error, PermissionError):
            cause = f"cannot be replaced ({error.strerror}), so nothing was: close any program that has it"
            raise InputError(f"{target} {cause} open, or name another output") from error
        raise


def _put(source: Path | None, target: Path) -> None:
    """Replace the target, or without a source remove it."""
    if source is None:
        target.unlink()
    else:
        source.replace(target)


@contextmanager
def _lock(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock was had. The system lets go of it when a process is killed."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, timeout=-1 if wait else 0)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            # While it is held, so that no one takes the lock on a file that is about to go.
            with suppress(OSError):
                path.unlink()
            lock.release()


def _remove_abandoned(folder: Path) -> None:
    """Stages whose run was killed."""
    for work in folder.glob(".partial-" + "[a-z0-9_]" * 8):
        with suppress(OSError), _lock(work.with_suffix(".lock"), wait=False) as abandoned:
            if abandoned:
                shutil.rmtree(work)


def _nearest_existing(path: Path) -> Path:
    path = path.absolute()
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def to_json(value: object) -> str:
    """Strict, indented JSON. What is undefined must already be None."""
    import msgspec

    # With `indent=`, Python falls back on an encoder that is several times slower.
    return msgspec.json.format(json.dumps(value, allow_nan=False, ensure_ascii=False)) + "\n"
