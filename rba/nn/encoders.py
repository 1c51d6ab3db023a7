"""Frozen pretrained encoders of images and of text, by timm name, Hugging Face name or folder.

An encoder is weights and a *recipe*: how inputs are prepared and outputs pooled, as the model's own library
does it. A trained model stores the recipe, so its answers stay as they were. A transformers model takes
seconds to import, so it is loaded only once an input is missing from the cache.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from rba.core.errors import InputError
from rba.nn.backbones import load_backbone
from rba.nn.hub import files_digest, is_hub_name, load_transformer, loading, model_folder, read_config

Recipe = Mapping[str, Any]
"""JSON that lists only where an encoder departs from the plain way, which is all that version 0.2 knew."""

MAX_TOKENS = 512
USUAL_SIZE = 224
LARGEST_SHRUNK = 256
"""A network that was trained on larger images, such as Inception, is always given its own size."""

# From `states[B, T, D]` and `real[B, T, 1]`, which marks the tokens that count.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, real: states.take_along_dim(real.argmax(1, keepdim=True), 1)[:, 0],
    "max": lambda states, real: states.masked_fill(real == 0, -torch.inf).amax(1),
    "mean": lambda states, real: (states * real).sum(1) / real.sum(1).clamp(min=1),
    "mean_sqrt_len_tokens": lambda states, real: (states * real).sum(1) / real.sum(1).clamp(min=1).sqrt(),
    "weightedmean": lambda states, real: _POOLINGS["mean"](states, real * torch.ones_like(real).cumsum(1)),
    "lasttoken": lambda states, real: states.take_along_dim(real.cumsum(1).argmax(1, keepdim=True), 1)[:, 0],
}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"Tanh": torch.tanh, "Identity": lambda values: values}


class Encoder(ABC):
    """A batch of inputs to features `[B, width]`. Equal fingerprints give equal features."""

    name: str
    fingerprint: str
    recipe: Recipe = MappingProxyType({})
    also_cached_as = ""
    """Another fingerprint, whose features in the cache are read and never written."""

    @abstractmethod
    def _load(self) -> Any: ...

    @cached_property
    def network(self) -> Any:
        with loading(self.name):
            return self._load().requires_grad_(False).eval()


class ImageEncoder(Encoder):
    """Reads images `[B, 3, size, size]`, as bytes or as floats from 0 to 1; any size unless `fixed`."""

    size: int
    fixed = False

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor: ...

    def _choose_size(self, own: int, given: int | None, smaller: int | None) -> int:
        return given or (own if self.fixed else min(own, smaller or own))


class TimmEncoder(ImageEncoder):
    """A `Backbone`, under the fingerprint that `vsrl` gives it."""

    def __init__(self, name: str, size: int | None, smaller: int | None) -> None:
        self.name, self._backbone = name, load_backbone(name, size=size)
        settings = self._backbone.network.pretrained_cfg
        own = settings["input_size"][-1]
        self.fixed = bool(settings.get("fixed_input_size")) or own > LARGEST_SHRUNK
        self.size = self._backbone.size = self._backbone.config["size"] = self._choose_size(
            own, size, smaller
        )
        self.fingerprint = self._backbone.fingerprint()

    def _load(self) -> Any:
        return self._backbone

    def __call__(self, images: Tensor) -> Tensor:
        return self.network(images)


class VisionEncoder(ImageEncoder):
    """A transformers vision model, whose features are those of `vision_features`."""

    def __init__(
        self, name: str, folder: Path, size: int | None, smaller: int | None, recipe: Recipe | None
    ) -> None:
        self.name, self._folder = name, folder
        pixels = read_config(folder, "preprocessor_config.json") or read_config(
            folder, "processor_config.json"
        ).get("image_processor")
        if not pixels:
            raise InputError(
                f"the encoder {name} does not read images, as it has no preprocessor_config.json: try "
                "facebook/dinov2-small"
            )
        config = read_config(folder)
        config = config.get("vision_config", config)
        with loading(name):
            own = _own_size(pixels, config)
            # Windows of attention, as in Swin, are laid out for one size.
            self.fixed = "window_size" in config or own > LARGEST_SHRUNK
            self.size = self._choose_size(own, size, smaller)
            self.recipe = _vision_recipe(folder, pixels, config) if recipe is None else recipe
            mean, std = self.recipe.get("normalisation") or _normalisation(pixels)
            self._mean, self._std = (torch.tensor(values).view(3, 1, 1) for values in (mean, std))
        if isinstance(patch := config.get("patch_size"), int) and self.size < patch:
            raise InputError(f"the encoder {name} reads patches of {patch} pixels: raise --image-size")
        self.fingerprint = _fingerprint(folder, self.size, self.recipe)

    @property
    def normalisation(self) -> dict[str, list[float]]:
        return {"mean": self._mean.flatten().tolist(), "std": self._std.flatten().tolist()}

    def _load(self) -> Any:
        return load_transformer(self._folder, "vision_model")

    def __call__(self, images: Tensor) -> Tensor:
        network = self.network
        images = images if images.is_floating_point() else images / 255
        self._mean, self._std = self._mean.to(images.device), self._std.to(images.device)
        try:
            return vision_features(network, (images - self._mean) / self._std, self.recipe)
        except ValueError as error:
            raise InputError(
                f"the encoder {self.name} cannot read these images ({error}): give its size as --image-size"
            ) from error


def vision_features(network: Any, pixels: Tensor, recipe: Recipe) -> Tensor:
    """A transformers model's pooled output; or else its class token, or the mean over its patches."""
    options: dict[str, Any] = {}
    takes = inspect.signature(network.forward).parameters
    if "interpolate_pos_encoding" in takes:
        options["interpolate_pos_encoding"] = True
    if "noise" in takes:  # A masked autoencoder drops and shuffles patches at random, even in evaluation.
        network.config.mask_ratio = 0.0
        patches = (pixels.shape[2] // network.config.patch_size) * (
            pixels.shape[3] // network.config.patch_size
        )
        options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
    output = network(pixel_values=pixels.flip(1) if recipe.get("bgr") else pixels, **options)
    if (pooled := getattr(output, "pooler_output", None)) is not None:
        return pooled.flatten(1)
    states = output.last_hidden_state
    if recipe.get("pooling") != "mean":
        return states[:, 0]
    return states.mean((2, 3) if states.ndim == 4 else 1)


def _own_size(pixels: Mapping[str, Any], config: Mapping[str, Any]) -> int:
    size = (pixels.get("do_center_crop") and pixels.get("crop_size")) or pixels.get("size")
    size = (size.get("height") or size.get("shortest_edge")) if isinstance(size, dict) else size
    return next(side for side in (size, config.get("image_size"), USUAL_SIZE) if isinstance(side, int))


def _normalisation(pixels: Mapping[str, Any]) -> list[list[float]]:
    normalised = pixels.get("do_normalize", "image_mean" in pixels)
    values = (pixels["image_mean"], pixels["image_std"]) if normalised else (0.0, 1.0)
    return [torch.tensor(value, dtype=torch.float64).expand(3).tolist() for value in values]


def _vision_recipe(folder: Path, pixels: Mapping[str, Any], config: Mapping[str, Any]) -> Recipe:
    recipe: dict[str, Any] = {}
    weights: list[str] = []
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            weights += file.keys()
    if config.get("model_type") == "cvt" or not any(re.search("cls_token|class_embed", w) for w in weights):
        recipe["pooling"] = "mean"
    if "mask_ratio" in config:
        recipe["unmasked"] = True
    if pixels.get("do_flip_channel_order"):
        recipe["bgr"] = True
    # Any other scale of the pixels folds into the mean and deviation of values from 0 to 1.
    plain = torch.tensor(_normalisation(pixels), dtype=torch.float64)
    scale = 255 * (pixels.get("rescale_factor", 1 / 255) if pixels.get("do_rescale", True) else 1)
    # MobileViT's processor, the one that flips channels, saves a mean and a deviation and uses neither.
    mean, std = torch.tensor([[0.0] * 3, [1.0] * 3]).double() if "do_flip_channel_order" in pixels else plain
    mean, std = mean + bool(pixels.get("rescale_offset")), std ** (2 if pixels.get("include_top") else 1)
    if not torch.allclose(folded := torch.stack([mean, std]) / scale, plain):
        recipe["normalisation"] = folded.tolist()
    return recipe


class TextEncoder(Encoder):
    """A transformers text model, with the prompt, pooling and last layers of its sentence-transformers files.

    Without those, the features are the mean over the tokens, or the pooled output of a CLIP-like model. A
    text is cut at the model's limit, which is at most `MAX_TOKENS`.
    """

    def __init__(self, name: str, folder: Path, recipe: Recipe | None) -> None:
        self.name, self._folder = name, folder
        if not any(folder.glob("tokenizer*.json")):
            raise InputError(_no_text(name))
        self._first_token = read_config(folder, "1_Pooling/config.json").get("pooling_mode_cls_token", False)
        self._limit = read_config(folder, "sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
        with loading(name):
            self.recipe = self._own_recipe() if recipe is None else recipe
        self.fingerprint = _fingerprint(folder, self._first_token, self.recipe)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        network, recipe, prompt = self.network, self.recipe, self.recipe.get("prompt", "")
        positions = getattr(network.config, "max_position_embeddings", MAX_TOKENS)
        tokens = self._tokenizer(
            [(prompt + text).lower() if recipe.get("lower_case") else prompt + text for text in texts],
            padding=recipe.get("padding", True),
            truncation=True,
            max_length=min(self._limit, self._tokenizer.model_max_length, positions, MAX_TOKENS),
            return_tensors="pt",
        ).to(network.device)
        output = network(**tokens)
        if recipe.get("pooling") == "own":
            return output.pooler_output
        real = tokens["attention_mask"][..., None].clone()
        if recipe.get("skip_prompt"):
            ids = self._tokenizer(prompt)["input_ids"]
            real[:, : len(ids) - (ids[-1] in self._tokenizer.all_special_ids)] = 0
        modes = recipe.get("pooling", self._plain_pooling)
        features = torch.cat([_POOLINGS[mode](output.last_hidden_state, real) for mode in modes], dim=1)
        for layer in self._last_layers:
            features = layer(features)
        return features

    @property
    def _plain_pooling(self) -> list[str]:
        return ["cls" if self._first_token else "mean"]

    def _own_recipe(self) -> Recipe:
        folder, config = self._folder, read_config(self._folder)
        pooling, layers = read_config(folder, "1_Pooling/config.json"), []
        listed = folder / "modules.json"
        for module in json.loads(listed.read_bytes()) if listed.is_file() else ():
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                pooling = read_config(folder, f"{module['path']}/config.json")
            elif kind == "Dense":
                layers.append([kind, module["path"], files_digest(folder / module["path"])])
            elif kind == "Normalize":
                layers.append([kind])
            elif kind != "Transformer":
                raise InputError(
                    f"the encoder {self.name} has a {kind} module, which is not supported: name another"
                )
        sentence = read_config(folder, "config_sentence_transformers.json")
        prompt = sentence.get("prompts", {}).get(sentence.get("default_prompt_name"))
        # E5 was trained with a prefix on every text, and only its model card says so.
        if re.search(r"\be5-(small|base|large)(?!.*instruct)", f"{self.name} {config.get('_name_or_path')}"):
            prompt = prompt or "query: "
        modes: Any = _pooling_modes(pooling)
        if not pooling and re.search("clip|siglip", config.get("model_type", "")):
            modes = "own"
        recipe = {
            "pooling": modes != self._plain_pooling and modes,
            "padding": modes == "own" and "siglip" in config["model_type"] and "max_length",
            "prompt": prompt,
            "skip_prompt": prompt and not pooling.get("include_prompt", True),
            "lower_case": read_config(folder, "sentence_bert_config.json").get("do_lower_case"),
            "layers": layers,
        }
        return {key: value for key, value in recipe.items() if value}

    def _load(self) -> Any:
        return load_transformer(self._folder, "text_model")

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with loading(self.name):
            tokenizer = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.padding_side = "right"
        return tokenizer

    @cached_property
    def _last_layers(self) -> list[Callable[[Tensor], Tensor]]:
        with loading(self.name):
            return [
                _dense(self._folder / Path(details[0]).name, details[1]) if details else functional.normalize
                for _, *details in self.recipe.get("layers", ())
            ]


def _pooling_modes(pooling: Mapping[str, Any]) -> list[str]:
    """Older files have a flag for each mode, such as `pooling_mode_max_tokens`."""
    flagged = [
        mode
        for mode in _POOLINGS
        if any(pooling.get(f"pooling_mode_{mode}{end}") for end in ("", "_token", "_tokens"))
    ]
    modes = pooling.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else list(modes)
    if unknown := set(modes) - set(_POOLINGS):
        raise ValueError(f"its pooling {min(unknown)!r} is not supported")
    return modes


def _dense(folder: Path, digest: str) -> Callable[[Tensor], Tensor]:
    config, weights = read_config(folder), load_file(folder / "model.safetensors")
    activation = _ACTIVATIONS.get(config.get("activation_function", "Tanh").rpartition(".")[2])
    if files_digest(folder) != digest:
        raise ValueError(f"its layer {folder.name} has changed since training")
    if activation is None or config.get("use_residual"):
        raise ValueError(f"its layer {folder.name} is more than a linear one, with or without tanh")
    linear = [weights[name] for name in ("linear.weight", "linear.bias") if name in weights]
    return lambda values: activation(functional.linear(values, *(part.to(values) for part in linear)))


def image_encoder(
    name: str, size: int | None = None, *, smaller: int | None = None, recipe: Recipe | None = None
) -> ImageEncoder:
    """Without `size` it reads its own size, or the `smaller` one if it takes that well."""
    folder = transformers_folder(name)
    return VisionEncoder(name, folder, size, smaller, recipe) if folder else TimmEncoder(name, size, smaller)


def text_encoder(name: str, *, recipe: Recipe | None = None) -> TextEncoder:
    if not (folder := transformers_folder(name)):
        raise InputError(_no_text(name))
    return TextEncoder(name, folder, recipe)


def transformers_folder(name: str) -> Path | None:
    """The model's folder, or None for a timm model."""
    if not (Path(name).is_dir() or is_hub_name(name)):
        return None
    folder = model_folder(name)
    return None if "architecture" in read_config(folder) else folder


def _fingerprint(folder: Path, setting: object, recipe: Recipe) -> str:
    parts = [files_digest(folder), setting, *([recipe] if recipe else [])]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _no_text(name: str) -> str:
    return f"the encoder {name} does not read text: try sentence-transformers/all-MiniLM-L6-v2"
