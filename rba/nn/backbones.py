"""Image encoders from timm, by name or from a local folder, and a colour histogram for simple pictures."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from rba.core.errors import InputError
from rba.nn.device import image_layout, lay_out
from rba.nn.hub import is_hub_name, loading, model_folder, read_config

IMAGE_SIZES = range(8, 2049)
_LOCAL = "local-dir:"
HISTOGRAM = "colour-histogram"


class Backbone(nn.Module):
    """Images `[B, 3, size, size]` to pooled features `[B, width]`. It normalises the images itself.

    Images are bytes, or floats from 0 to 1. `config` is plain JSON, from which `rebuild_backbone` makes the
    same network without a download.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.network = lay_out(network)
        self.config = dict(config)
        self.size: int = config["size"]
        self.width: int = getattr(network, "head_hidden_size", None) or network.num_features
        for name in ("mean", "std"):
            values = torch.tensor(config[name], dtype=torch.float32).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            images = images / 255
        images = (images - self.mean) / self.std
        return self.network(images.contiguous(memory_format=image_layout(images.device)))

    def fingerprint(self) -> str:
        """A digest of the settings and weights: equal digests give equal features."""
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()[:16]


class _ColourHistogram(nn.Module):
    """The root of the share of an image's pixels in each of 4 x 4 x 4 colours. It needs no download."""

    LEVELS = 4
    num_features = LEVELS**3
    pretrained_cfg = MappingProxyType(
        {"architecture": HISTOGRAM, "input_size": (3, 64, 64), "mean": (0, 0, 0), "std": (1, 1, 1)}
    )

    def forward(self, images: Tensor) -> Tensor:
        centres = torch.arange(self.LEVELS, device=images.device)
        near = (1 - (images.flatten(2)[..., None] * (self.LEVELS - 1) - centres).abs()).clamp(min=0)
        return (torch.einsum("bpi,bpj,bpk->bijk", *near.unbind(1)).flatten(1) / near.shape[2]).sqrt()


def load_backbone(name: str, *, pretrained: bool = True, size: int | None = None) -> Backbone:
    """A timm model such as `resnet50.a1_in1k`, its name on the hub, or a folder with a copy of it.

    `size` is the side of the input in pixels, and defaults to the one that the model was trained at.
    """
    network: Any = _ColourHistogram()
    if (source := _source(name)) != HISTOGRAM:
        import timm

        with loading(name):
            network = timm.create_model(source, pretrained=pretrained, num_classes=0)
    settings = network.pretrained_cfg
    native = settings["input_size"][-1]
    if size not in (None, native) and settings.get("fixed_input_size"):
        raise InputError(f"the backbone {name} reads only images of {native} pixels: drop the image size")
    arguments = {}
    if source.startswith(_LOCAL):
        arguments = read_config(Path(source.removeprefix(_LOCAL))).get("model_args", {})
    config = {
        "architecture": settings["architecture"],
        "tag": settings.get("tag") or "",
        "arguments": arguments,
        "size": size or native,
        "mean": list(settings["mean"]),
        "std": list(settings["std"]),
    }
    return Backbone(network, config)


def rebuild_backbone(config: Mapping[str, Any]) -> Backbone:
    """The network that `Backbone.config` describes, with random weights for `load_state_dict` to replace."""
    if config.get("architecture") == HISTOGRAM and config.get("size") in IMAGE_SIZES:
        return load_backbone(HISTOGRAM, size=config["size"])
    import timm

    try:
        architecture, tag, arguments = config["architecture"], config["tag"], dict(config["arguments"])
        # A stored config picks among timm's own networks. It cannot name a download or a file to load.
        fetches = any(word in key for key in arguments for word in ("pretrained", "checkpoint", "cache"))
        if architecture not in timm.list_models() or fetches or config["size"] not in IMAGE_SIZES:
            raise ValueError(f"timm {timm.__version__} has no network {architecture!r} with these settings")
        tagged = f"{architecture}.{tag}"
        name = tagged if tagged in timm.list_pretrained() else architecture
        return Backbone(timm.create_model(name, **{**arguments, "num_classes": 0}), config)
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot rebuild the stored backbone ({error}): upgrade timm") from error


def _source(name: str) -> str:
    if name == HISTOGRAM:
        return name
    import timm

    if Path(name).is_dir() or is_hub_name(name):
        folder = model_folder(name)
        if "architecture" not in read_config(folder):
            raise InputError(f"the backbone {name} is not a timm model: try resnet50.a1_in1k")
        return f"{_LOCAL}{folder}"
    if not timm.is_model(name) or ":" in name:
        close = difflib.get_close_matches(name, timm.list_pretrained(), n=1)
        raise InputError(
            f"{name!r} is neither a folder nor a timm model: try {close[0] if close else 'resnet50.a1_in1k'}"
        )
    return name
