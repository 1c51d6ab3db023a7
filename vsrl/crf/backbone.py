"""Any image encoder that `rba.nn` knows, as a backbone that can be fine-tuned and stored in a model file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from rba.core.errors import InputError
from rba.nn.backbones import IMAGE_SIZES, Backbone, load_backbone, rebuild_backbone
from rba.nn.encoders import Recipe, VisionEncoder, image_encoder, transformers_folder, vision_features
from rba.nn.hub import loading

USUAL_BACKBONE = "resnet50.a1_in1k"
# A stored config describes layers. It cannot name a download, a kernel or a file to load.
_FETCHES = re.compile(r"^_|pretrained|backbone|timm|implementation|kernel_config|auto_map")


class _Pooled(nn.Module):
    """A transformers vision model with the interface of timm's."""

    recipe: Recipe = MappingProxyType({})

    def __init__(self, config: Mapping[str, Any]) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        settings = {name: value for name, value in config["settings"].items() if not _FETCHES.search(name)}
        described = AutoConfig.for_model(config["transformers"], **settings)
        if described.sub_configs or _FETCHES.search(config["transformers"]):
            raise ValueError(f"a {config['transformers']} model is built from other models")
        network = AutoModel.from_config(described, trust_remote_code=False)
        self.model, self.num_features = getattr(network, "vision_model", network).float(), config["width"]
        if not config["pooler"] and hasattr(self.model, "pooler"):
            self.model.pooler = None
        self.recipe = config.get("recipe", {})

    def forward(self, images: Tensor) -> Tensor:
        return vision_features(self.model, images, self.recipe)


class TransformersBackbone(Backbone):
    """`origin` pairs the pretrained weights' fingerprint with the one that `did` caches their features under.

    It is `verified` if it was worked out here. A model file could claim any, and spoil another's features.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(_Pooled(config), {name: config[name] for name in config if name != "origin"})
        self.origin: tuple[str, ...] = tuple(config.get("origin", ()))
        self.verified = False
        if not all(re.fullmatch("[0-9a-f]{16}", part) for part in self.origin):
            raise ValueError("its origin is no fingerprint")


def open_backbone(name: str, size: int | None) -> Backbone:
    """A pretrained model by its timm name, its Hugging Face name or its folder."""
    if transformers_folder(name) is None:
        return load_backbone(name, size=size)
    encoder = image_encoder(name, size)
    assert isinstance(encoder, VisionEncoder)
    probe = torch.linspace(0, 1, 3 * encoder.size**2).view(1, 3, encoder.size, encoder.size)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        expected, network = encoder(probe), encoder.network
        settings = network.config.to_dict()
        with loading(name):
            config = {
                "transformers": settings.pop("model_type"),
                "settings": {key: value for key, value in settings.items() if not _FETCHES.search(key)},
                "pooler": getattr(network, "pooler", None) is not None,
                "width": expected.shape[1],
                "size": encoder.size,
                **encoder.normalisation,
                **({"recipe": encoder.recipe} if encoder.recipe else {}),
            }
            # Built as it will be from the model file, so that what could not be read back is refused now.
            backbone = TransformersBackbone(json.loads(json.dumps(config, allow_nan=False))).eval()
            backbone.network.model.load_state_dict(network.state_dict())
            if not torch.allclose(backbone(probe), expected, atol=1e-3 * float(expected.abs().max())):
                raise ValueError("its settings alone do not rebuild it")
    backbone.origin, backbone.verified = (backbone.fingerprint(), encoder.fingerprint), True
    return backbone


def stored_config(backbone: Backbone) -> dict[str, Any]:
    return backbone.config | (
        {"origin": backbone.origin} if isinstance(backbone, TransformersBackbone) else {}
    )


def restore_backbone(config: Mapping[str, Any]) -> Backbone:
    """The network that `stored_config` describes, with random weights."""
    if "transformers" not in config:
        return rebuild_backbone(config)
    try:
        if config["size"] not in IMAGE_SIZES:
            raise ValueError("its image size is out of range")
        return TransformersBackbone(config)
    except ImportError:
        raise
    except Exception as error:  # Each architecture checks its settings in its own way.
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"cannot rebuild the stored backbone ({cause}): upgrade transformers") from error
