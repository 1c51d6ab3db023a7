"""The settings of one training run, and the defaults that suit each kind of data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from torch import Tensor

from did import transforms
from did.data import encoded
from did.data.source import BENCHMARK_OPTIONS, DataSource, choose_source, stated
from did.methods import Method, find_method
from did.networks import ANY_SHAPE, Model, is_pretrained
from did.plugins import is_plugin, load_plugin, plugin_name
from rba.core.errors import InputError

Transform = Callable[[Tensor], Tensor]

DEFAULT_METHOD = "adjusted"
FROZEN_RIVALS = ("jtt", "afr", "xrm")
"""What a comparison on frozen features tries besides."""
DESTRUCTIONS = ("none", "pixel-shuffle", "patch-shuffle", "center-occlusion")
AUGMENTATIONS = {"none": None, "crop": transforms.crop, "crop-flip": transforms.crop_flip}
WEIGHTS = ("average", "last", "best")

DEFAULTS = {
    "method": DEFAULT_METHOD,
    "model": "cnn",
    "destroy_size": None,
    "augment": "none",
    "steps": 1000,
    "batch_size": 64,
    "learning_rate": 1e-3,
    "weights": "average",
    "seed": 0,
    "precision": "auto",
    "weight_decay": 0.0,
}
PAPER = {"steps": 25_000, "batch_size": 256, "learning_rate": 1e-3, "weights": "last"}
FINE_TUNING = {"learning_rate": 1e-4, "batch_size": 32, "steps": 500}
FROZEN = {"model": "linear", "steps": 300, "batch_size": 512, "learning_rate": 0.01, "weight_decay": 0.01}
# By what the features are of: the default method, and the destructions there are, with the default first.
_FEATURES_OF = {
    "images": (DEFAULT_METHOD, ("patch-shuffle", "pixel-shuffle", "center-occlusion")),
    "text": ("balanced", ("function-words", "word-shuffle")),
    "pairs": ("balanced", ("second-text", "function-words", "word-shuffle")),
    "views": (DEFAULT_METHOD, ("stored",)),
    "unknown": ("balanced", ()),
}
SOURCE_OPTIONS = [field.name for field in fields(DataSource)]
PRETRAINED_SIZE = 224
_LEAST_ENCODED_SIZE = 56
"""Four of the usual encoder's patches a side. Whoever asks for less has images that are no photos."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides a run's result, apart from its data. Build it with `choose_settings`."""

    method: str | type[Method]
    model: Model
    destroy: str | Transform
    destroy_size: int | None
    augment: str
    steps: int
    batch_size: int
    learning_rate: float
    weights: str
    seed: int
    precision: str
    weight_decay: float

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("batch_size", 2), ("seed", 0)):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < least:
                raise InputError(f"{name} is {getattr(self, name)!r}: give a whole number, {least} or more")
        if not (math.isfinite(self.learning_rate) and self.learning_rate > 0):
            raise InputError(f"the learning rate is {self.learning_rate}: give a number above 0")
        if not (math.isfinite(self.weight_decay) and self.weight_decay >= 0):
            raise InputError(f"the weight decay is {self.weight_decay}: give a number, 0 or more")
        for name, known in (("augment", AUGMENTATIONS), ("weights", WEIGHTS)):
            if getattr(self, name) not in known:
                raise InputError(f"unknown {name} {getattr(self, name)!r}: choose from {', '.join(known)}")

    def loaded_destroy(self) -> str | Transform:
        """`destroy`, with the user's function in place of its name."""
        plugin = isinstance(self.destroy, str) and is_plugin(self.destroy)
        return load_plugin(str(self.destroy)) if plugin else self.destroy

    def destruction(self) -> Transform | None:
        """What the loop does to each batch, unless the destroyed views are at hand."""
        if not isinstance(destroy := self.loaded_destroy(), str):
            return destroy
        return None if destroy == "none" else transforms.named(destroy, self.destroy_size)

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {name: plugin_name(values[name]) for name in ("method", "model", "destroy")}


def choose_settings(
    given: Mapping[str, Any], defaults: Mapping[str, Any], shape: tuple[int, ...]
) -> Settings:
    """Complete what was `given` (None is not given) from the data's `defaults`, for images of this shape."""
    given = stated(given)
    if "features_of" in defaults:
        return _frozen_settings(given, defaults["features_of"])
    chosen = {**DEFAULTS, **defaults}
    if is_pretrained(given.get("model", chosen["model"])):
        chosen |= FINE_TUNING
    if (preset := given.pop("preset", None)) not in (None, "paper"):
        raise InputError(f"unknown preset {preset!r}: the only one is paper")
    if preset:
        chosen |= PAPER | {"model": "mlp" if chosen["model"] == "mlp" else "resnet18"}
    chosen |= given
    method = find_method(chosen["method"])
    if "destroy" not in given:
        chosen["destroy"] = usual_destruction(defaults) if method.needs_destruction else "none"
    _check_destruction(chosen["destroy"], shape)
    chosen["destroy_size"] = destroy_size(chosen["destroy"], chosen["destroy_size"], shape)
    if not find_method(chosen["method"]).uses_destruction:
        chosen |= {"destroy": "none", "destroy_size": None}
    if chosen["augment"] != "none" and len(shape) != 3:
        raise InputError(f"augmentation needs images [C, H, W], not {list(shape)}: set augment to none")
    return Settings(**chosen)


def usual_destruction(defaults: Mapping[str, Any]) -> str:
    """The destruction that suits the data, for a method that needs one."""
    if "features_of" in defaults:
        return next(iter(_FEATURES_OF[defaults["features_of"]][1]), "none")
    return defaults.get("destroy", "patch-shuffle")


def _frozen_settings(given: dict[str, Any], features_of: str) -> Settings:
    """A patch size that is not given stays open, as the run chooses it."""
    method, destructions = _FEATURES_OF[features_of]
    chosen: dict[str, Any] = {**DEFAULTS, **FROZEN, "method": method, **given}
    model = chosen["model"]
    if "preset" in given or chosen["augment"] != "none":
        raise InputError(
            f"--{'preset' if 'preset' in given else 'augment'} is not for frozen features: drop it"
        )
    if isinstance(model, str) and not (model in ANY_SHAPE or is_plugin(model)):
        raise InputError(
            f"the model {model} reads images, not frozen features: choose linear, mlp or your own"
        )
    needed = find_method(chosen["method"]).needs_destruction
    if needed and not destructions and "destroy" not in given:
        raise InputError(
            f"{plugin_name(chosen['method'])} needs destroyed views, and the features have none: add them as "
            "`destroyed`, or choose a method such as jtt or xrm"
        )
    destroy = chosen.setdefault("destroy", destructions[0] if needed and destructions else "none")
    if isinstance(destroy, str) and not (destroy in ("none", *destructions) or is_plugin(destroy)):
        raise InputError(
            f"this data has no destruction {destroy!r}: choose from {', '.join(('none', *destructions))}, or "
            "module:function"
        )
    if not takes_size(destroy):
        destroy_size(destroy, chosen["destroy_size"], ())
    if not find_method(chosen["method"]).uses_destruction:
        chosen |= {"destroy": "none", "destroy_size": None}
    return Settings(**chosen)


def takes_size(destroy: object) -> bool:
    return isinstance(destroy, str) and destroy in transforms.SIZED


def _check_destruction(destroy: str | Transform, shape: tuple[int, ...]) -> None:
    if callable(destroy) or destroy == "none" or is_plugin(destroy):
        return
    if destroy not in DESTRUCTIONS:
        raise InputError(
            f"unknown destruction {destroy!r}: choose from {', '.join(DESTRUCTIONS)}, or module:function"
        )
    if len(shape) != 3:
        raise InputError(f"{destroy} needs images [C, H, W], not {list(shape)}: give your own function")


def destroy_size(destroy: str | Transform, size: int | None, shape: tuple[int, ...]) -> int | None:
    """`size`, checked, or the default for images of this shape."""
    if not takes_size(destroy):
        if size is not None:
            raise InputError(
                f"--destroy-size is for {' and '.join(transforms.SIZED)}: choose one with --destroy"
            )
        return None
    side = min(shape[1:])
    if size is None:
        return max(side // 4, 1) if destroy == "patch-shuffle" else 3 * side // 4
    largest = side // 2 if destroy == "patch-shuffle" else side
    if not 1 <= size <= largest:
        raise InputError(
            f"{destroy} of size {size} does not fit images of {side} pixels: give 1 to {largest}"
        )
    return size


_SETTINGS = [*(field.name for field in fields(Settings)), "preset"]


@dataclass(frozen=True)
class Plan:
    source: DataSource
    settings: Settings

    def options(self) -> dict[str, Any]:
        return asdict(self.source) | self.settings.to_dict()


def photo_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """How to read the user's photos: through a pretrained encoder, unless an option is meant for pixels."""
    given = stated(options)
    if is_pretrained(given.get("model", "cnn")):
        return {"image_size": PRETRAINED_SIZE}
    small = given.get("image_size", _LEAST_ENCODED_SIZE) < _LEAST_ENCODED_SIZE
    if small or given.keys() & {"model", "preset", "augment"}:
        return {}
    return {"encoder": encoded.USUAL_IMAGE_ENCODER}


def make_plan(options: Mapping[str, Any]) -> Plan:
    """Check and complete the options, before any data is read. None is not given."""
    given = stated(options)
    if given.get("preset"):
        given.setdefault("dev_share", 0.0)
    if unknown := given.keys() - {*SOURCE_OPTIONS, *_SETTINGS}:
        raise InputError(f"there is no option {min(unknown)!r}: check its spelling")
    source = choose_source(
        for_photos=photo_defaults(given), **{name: given.get(name) for name in SOURCE_OPTIONS}
    )
    return Plan(
        source, choose_settings({name: given.get(name) for name in _SETTINGS}, source.defaults, source.shape)
    )


def resumed_options(options: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options, completed by those that the run was started with."""
    given, stored = stated(options), dict(stored)
    if "dataset" not in stored:
        raise InputError(
            "this run's data came from Python: resume it there, with did.train(..., resume=True)"
        )
    for name in ("method", "model", "destroy"):
        if name not in given and is_plugin(str(stored.get(name))):
            raise InputError(f"a stored file may not run code: pass --{name} {stored[name]} again")
    # What follows from a given option must not be overruled by what followed from the stored one.
    for name, followers in (("distribution", BENCHMARK_OPTIONS), ("destroy", ["destroy_size"])):
        if name in given and given[name] != stored.get(name):
            stored = {key: value for key, value in stored.items() if key not in followers}
    return stored | given
