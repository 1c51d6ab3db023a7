"""Train classifiers that ignore spurious correlations. The names load on first use, as they need torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from did.api import evaluate, predict, train
    from did.classifier import Classifier, load
    from did.data.datasets import from_datasets
    from did.data.source import read_data
    from did.data.splits import Data
    from did.methods.base import Batch, Loss, Method, Setup
    from did.training.run import Run
    from did.training.supervisor import Diverged
    from did.transforms import center_occlusion, patch_shuffle, pixel_shuffle

__all__ = [
    "Batch",
    "Classifier",
    "Data",
    "Diverged",
    "Loss",
    "Method",
    "Run",
    "Setup",
    "center_occlusion",
    "evaluate",
    "from_datasets",
    "load",
    "patch_shuffle",
    "pixel_shuffle",
    "predict",
    "read_data",
    "train",
]

_MODULES = {
    "did.api": ("evaluate", "predict", "train"),
    "did.classifier": ("Classifier", "load"),
    "did.data.datasets": ("from_datasets",),
    "did.data.source": ("read_data",),
    "did.data.splits": ("Data",),
    "did.methods.base": ("Batch", "Loss", "Method", "Setup"),
    "did.training.run": ("Run",),
    "did.training.supervisor": ("Diverged",),
    "did.transforms": ("center_occlusion", "patch_shuffle", "pixel_shuffle"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            try:
                return getattr(importlib.import_module(module), name)
            except ModuleNotFoundError as error:
                raise ModuleNotFoundError(
                    f'{error.name} is not installed: in the checkout, run pip install ".[torch]"',
                    name=error.name,
                ) from error
    raise AttributeError(f"module 'did' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
