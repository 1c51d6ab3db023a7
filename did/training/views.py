"""Get frozen features ready for the loop: their destroyed views, and the patch size for those."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from did.classifier import Origin, log_probabilities
from did.data.features import Features, Standardize
from did.data.splits import Data
from did.evaluation import measure
from did.networks import Networks
from did.settings import Settings, destroy_size
from did.training.loop import Examples, Trainer, seeded
from did.training.shortcut import class_survives, has_groups
from rba.core.arrays import Ints
from rba.core.errors import InputError
from rba.nn.device import Device

PATCHES_A_SIDE = (4, 8, 16)


@dataclass(eq=False)
class Views:
    """`size` is the destruction's. `tried` has the figures of each size that `choose_size` measured."""

    data: Data
    settings: Settings
    origin: Origin
    networks: Networks
    device: Device
    size: int | None = None
    tried: list[dict[str, Any]] = field(default_factory=list)

    def choose_size(self) -> None:
        """The given size; else the largest patch that the class does not survive, or else the smallest.

        Larger patches keep more of the shortcut. Only attributes on dev can tell that from the class.
        """
        settings, side = self.settings, (self.origin.encoder or {}).get("size")
        if not side:
            return
        if settings.destroy != "patch-shuffle" or settings.destroy_size:
            self.size = destroy_size(settings.destroy, settings.destroy_size, (3, side, side))
            return
        sizes = list(dict.fromkeys(max(side // count, 1) for count in PATCHES_A_SIDE))
        self.size = sizes[-1]
        for size in sizes if has_groups(self.data, "dev") else ():
            self.size = size
            answers = self._answers(self._fit(self.of("train")), self.of("dev"))
            biased, erm = (
                measure(self.origin, self.data, "dev", each) for each in (answers, self.erm("dev"))
            )
            survives = class_survives(biased, erm, self.data)
            self.tried.append(
                {"size": self.size, "balanced": biased["accuracy"]["balanced"], "survives": survives}
            )
            if not survives:
                return

    def of(self, name: str) -> Tensor | None:
        """A split's destroyed features, on the scale of the intact ones, which every network expects."""
        if (views := self._raw(name)) is None:
            return None
        train = self._raw("train")
        assert self.networks.frozen is not None and train is not None
        return self.networks.frozen.undo(Standardize(train)(views))

    def erm(self, name: str) -> Ints:
        """What plain training predicts for a split."""
        return self._answers(self._plain, self._features(name).values)

    @cached_property
    def _plain(self) -> nn.Module:
        return self._fit(self._features("train").values)

    def _raw(self, name: str) -> Tensor | None:
        view, stored = self._features(name).view, self.settings.destroy == "stored"
        if self.settings.destroy == "none" or not (stored or self.origin.encoder):
            return None  # A function of the user's own features is applied in the loop.
        if view is None:
            raise InputError(f"the {name} split has no destroyed features: choose another method")
        return view(self.settings.loaded_destroy(), self.size)

    def _features(self, name: str) -> Features:
        features = self.data.split(name).images
        assert isinstance(features, Features)
        return features

    def _answers(self, network: nn.Module, features: Tensor | None) -> Ints:
        assert features is not None
        return log_probabilities(network, Features(features, b""), self.device).argmax(axis=1)

    def _fit(self, train: Tensor | None) -> nn.Module:
        assert train is not None
        settings = replace(self.settings, method="erm", destroy="none", destroy_size=None)
        examples = replace(Examples.of(self.data.split("train")), inputs=Features(train, b""))
        # In this process alone, and from the run's seed, so that it is the very run that erm would be.
        device = replace(self.device, rank=0, world_size=1)
        with seeded(settings.seed, device), torch.enable_grad():
            trainer = Trainer(examples, self.networks, settings, device)
            trainer.advance(settings.steps)
        return trainer.average
