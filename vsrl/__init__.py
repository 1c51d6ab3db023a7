"""Train the imSitu and COCO CRFs on images, and score them into a corpus that `rba` calibrates."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vsrl.crf.frames import FrameCRF
    from vsrl.crf.multilabel import MultiLabelCRF
    from vsrl.model import load_model
    from vsrl.spaces import FrameSpace, LabelSpace

__all__ = ["FrameCRF", "FrameSpace", "LabelSpace", "MultiLabelCRF", "load_model"]

# Imported on first use, so that the command can say what to install where torch is missing.
_HOMES = {
    "FrameCRF": "vsrl.crf.frames",
    "FrameSpace": "vsrl.spaces",
    "LabelSpace": "vsrl.spaces",
    "MultiLabelCRF": "vsrl.crf.multilabel",
    "load_model": "vsrl.model",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vsrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
