"""Pretrained models in the Hugging Face layout, from the hub or from a folder. None of them may run code."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from rba.core.errors import InputError
from rba.files.output import staged_file

# Weights in any other format are pickles.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_DOWNLOADS = [*_FILES, "*_Dense/model.safetensors"]
_PIN = "rba"
"""Our ref in the hub's cache. Other programs move `main`, and fetch only some of its files."""


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None and not Path(name).is_dir()


def model_folder(name: str) -> Path:
    """The folder `name`, or the local copy of the hub's `owner/model`, which is downloaded once."""
    with loading(name):
        folder = _download(name) if is_hub_name(name) else Path(name)
    for needed in ("config.json", "model.safetensors"):
        if not any(folder.glob(f"{needed}*")):
            raise InputError(f"{name} has no {needed}: name a timm or transformers model, or a copy of one")
    return folder


def _download(name: str) -> Path:
    """The hub is asked once. A later commit there would change the fingerprint, and strand trained models."""
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):
        """On a terminal only, and it leaves no trace."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False})

    with suppress(FileNotFoundError):
        return Path(snapshot_download(name, revision=_PIN, allow_patterns=_DOWNLOADS, local_files_only=True))
    with suppress(Exception):  # The download itself says what is wrong, or finds an earlier copy.
        files = snapshot_download(name, allow_patterns=_DOWNLOADS, dry_run=True, tqdm_class=Bar)
        if size := sum(file.file_size or 0 for file in files if file.will_download):
            where = f"from the Hugging Face hub to {constants.HF_HUB_CACHE}"
            print(f"Downloading {name} ({size / 1e6:,.0f} MB) {where}. Later runs reuse it.", file=sys.stderr)
    folder = Path(snapshot_download(name, allow_patterns=_DOWNLOADS, tqdm_class=Bar))
    # The hub's cache may be read-only.
    with suppress(InputError, OSError), staged_file(folder.parents[1] / "refs" / _PIN, overwrite=True) as pin:
        pin.write_text(folder.name, encoding="ascii")
    return folder


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it has no such file."""
    with loading(str(folder)):
        return dict(json.loads((folder / name).read_bytes())) if (folder / name).is_file() else {}


def files_digest(folder: Path) -> str:
    """A digest of a model's weights, settings and vocabulary. Unlike loading it, this takes a moment."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def load_transformer(folder: Path, tower: str) -> Any:
    """A transformers model without its task's head or decoder. Of one for images and text, that `tower`."""
    from transformers import AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()  # Or it lists each weight of the head.
    with torch.random.fork_rng(devices=[]):
        whole, found = AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    if hasattr(whole, "decoder") and hasattr(whole, "encoder"):
        tower = "encoder"
    network, prefix = (getattr(whole, tower), f"{tower}.") if hasattr(whole, tower) else (whole, "")
    # What the file lacks is left at random. That is harmless outside the tower, and in a classifier's pooler.
    missing = sorted(name.removeprefix(prefix) for name in found["missing_keys"] if name.startswith(prefix))
    if needed := [name for name in missing if not name.startswith("pooler.")]:
        raise ValueError(f"its file lacks the weight {needed[0]}")
    if missing:
        network.pooler = None
    return network.float()


class Unreachable(InputError):
    """A model must be downloaded, and the hub does not answer."""


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to fetch or read the model `name` into an InputError that names its cause."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, the network and the file readers each raise their own kinds.
        raise _explained(name, error) from error


def _explained(name: str, error: BaseException) -> InputError:
    from huggingface_hub import errors

    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    start, copy = f"cannot load the pretrained model {name}", "name a folder that holds a copy of it"
    if any(isinstance(link, errors.GatedRepoError) for link in chain):
        return InputError(
            f"{start}, which is gated: accept its terms on its Hugging Face page, then run hf auth login or "
            "set HF_TOKEN"
        )
    if any(isinstance(link, errors.RepositoryNotFoundError) for link in chain):
        return InputError(
            f"{start}, as the hub has no public model of that name: check the name, or for a private model "
            "run hf auth login"
        )
    cause_text = str(chain[-1]).strip().partition("\n")[0][:200]
    if any(isinstance(link, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled) for link in chain):
        return Unreachable(
            f"{start}, as it must be downloaded and the Hugging Face hub cannot be reached ({cause_text}): "
            f"connect to the network once, or {copy}"
        )
    return InputError(f"{start} ({cause_text}): check the name and the connection, or {copy}")
