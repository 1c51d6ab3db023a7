"""Checkpoints: one safetensors file, written whole or not at all, which runs no code when it is read.

The file's metadata holds `format`, `format_version`, the caller's `metadata` as JSON, and as `state` the JSON
outline of a nested state whose tensors are the file's tensors.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from rba.core.errors import InputError
from rba.files.output import staged_file

FORMAT_VERSION = 2
"""Since version 2 a model holds its encoder's recipe, and neither training rows nor paths."""


@dataclass(frozen=True)
class Checkpoint:
    metadata: dict[str, Any]
    state: dict[str, Any]


def save_checkpoint(
    path: Path, *, kind: str, metadata: Mapping[str, Any], state: Mapping[str, Any], overwrite: bool = True
) -> None:
    """Store strict-JSON `metadata`, and `state`: tensors and plain values in any dicts, lists and tuples.

    The `state_dict()` of a module, optimiser, scheduler or scaler is such a value.
    """
    tensors: dict[str, Tensor] = {}
    header = {
        "format": kind,
        "format_version": str(FORMAT_VERSION),
        "metadata": json.dumps(metadata, allow_nan=False),
        "state": json.dumps(_outline(state, "", tensors), allow_nan=False),
    }
    with staged_file(path, overwrite=overwrite) as stage:
        # Written by Python, so that a full disk is an OSError and the file gets the usual permissions.
        stage.write_bytes(save(tensors, header))


def load_checkpoint(path: Path, *, kind: str) -> Checkpoint:
    """Read a checkpoint of this `kind`, with its tensors on the CPU."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: name a checkpoint that training wrote")
    with reading(path), safe_open(path, framework="pt") as file:
        header = file.metadata() or {}
        if header.get("format") != kind:
            found = f"a {header['format']!r}" if "format" in header else "another program's"
            raise InputError(f"{path} is {found} file: name a {kind!r} file")
        if int(header["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} is {kind} version {header['format_version']}, and this release reads up to version "
                f"{FORMAT_VERSION}: upgrade rba-fairness"
            )
        # Copied, because a mapped file could not be replaced on Windows.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        metadata, state = json.loads(header["metadata"]), _fill(json.loads(header["state"]), tensors)
        if not isinstance(metadata, dict) or not isinstance(state, dict):
            raise TypeError("its metadata and state must be objects")
    return Checkpoint(metadata, state)


def load_optimizer(optimizer: torch.optim.Optimizer, stored: Mapping[str, Any]) -> None:
    """Take Adam's moments and learning rates. The rest depends on the device and the torch version."""
    fresh = optimizer.state_dict()["param_groups"]
    groups = [
        group | {"lr": float(old["lr"])} for group, old in zip(fresh, stored["param_groups"], strict=True)
    ]
    optimizer.load_state_dict({"state": stored["state"], "param_groups": groups})
    # The fused step walks raw memory, so a moment must have its parameter's very shape and layout.
    for parameter, moments in optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            if moments[name].shape != parameter.shape:
                raise ValueError("the optimiser's state has another shape")
            moments[name] = torch.empty_like(parameter).copy_(moments[name])
        moments["step"] = moments["step"].reshape(())


def stored_kind(path: Path) -> str | None:
    """A checkpoint's `kind`; "" for another program's safetensors file, and None for anything else."""
    try:
        with safe_open(path, framework="pt") as file:
            return (file.metadata() or {}).get("format", "")
    except (OSError, SafetensorError):
        return None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the use of a checkpoint's contents in this block: what is missing or misshapen is an InputError."""
    try:
        yield
    except InputError:
        raise
    except (
        SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RuntimeError,
    ) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(
            f"{path} is damaged, or does not fit this model ({cause}): name another, or train again"
        ) from error


def _outline(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        while name in tensors:
            name += "'"
        # Always a copy: safetensors refuses tied weights and strided memory.
        tensors[name] = value.detach().cpu().contiguous().clone()
        return {"tensor": name}
    if isinstance(value, Mapping):
        prefix = f"{name}/" if name else ""
        return {"dict": [[key, _outline(item, f"{prefix}{key}", tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"cannot store {name}, a {type(value).__name__}, without a pickle")


def _fill(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    match outline:
        case {"tensor": name} | {"channels_last": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: _fill(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_fill(item, tensors) for item in items)
        case {"float": text}:
            return float(text)
        case list():
            return [_fill(item, tensors) for item in outline]
        case dict():
            raise ValueError("unknown kind of entry")
    return outline


def location(path: str | Path, folder: Path) -> str:
    """How a run's folder notes where its data lies. An absolute path would name the user."""
    try:
        return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
    except ValueError:  # On Windows, no path leads to another drive.
        return Path(path).name


def locate(noted: str, folder: Path) -> Path:
    """Undo `location`. If the folder has moved away from its data, that is looked for in the working one."""
    path = Path(os.path.normpath(folder.resolve() / noted))
    return path if os.path.lexists(path) or not os.path.lexists(path.name) else Path(path.name).absolute()
