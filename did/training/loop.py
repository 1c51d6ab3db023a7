"""The one training loop, for images and for frozen features."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, tee
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from did.data.images import Images, to_float
from did.data.splits import Split
from did.methods import find_method
from did.methods.base import Batch, Setup
from did.networks import Networks
from did.settings import AUGMENTATIONS, DESTRUCTIONS, Settings, Transform
from rba.core.arrays import Ints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.nn.checkpoints import load_optimizer
from rba.nn.device import Device

AVERAGE_POWER = 8
"""Step t counts as t^8 in the average, so most of its mass is in the last fifth of a run of any length."""


@dataclass(frozen=True, eq=False)
class Examples:
    """What the loop draws batches from. `views` are the destroyed features, where they are computed once."""

    inputs: Images
    labels: Tensor
    attributes: Tensor
    views: Tensor | None = None

    @classmethod
    def of(cls, split: Split, views: Tensor | None = None) -> Examples:
        return cls(split.images, torch.from_numpy(split.labels), torch.from_numpy(split.attributes), views)

    def on(self, device: Device) -> Examples:
        views = None if self.views is None else device.move(self.views)
        return Examples(self.inputs, device.move(self.labels), device.move(self.attributes), views)


@dataclass(frozen=True)
class Stretch:
    """Some steps: their mean loss, and the weight that each visited row had, if the method gives any."""

    loss: float
    rows: Tensor | None
    weights: Tensor | None


class Trainer:
    """A method, its optimiser and its averaged classifier. `step` is the number of steps taken after warm-up.

    It draws from torch's global generators, which the caller seeds. `dev` is for a method that trains on it,
    and `values` is the number of attribute values.
    """

    def __init__(
        self,
        train: Examples,
        networks: Networks,
        settings: Settings,
        device: Device,
        workers: int | None = None,
        *,
        dev: Examples | None = None,
        values: int = 0,
    ) -> None:
        self.train, self.settings, self.device, self.workers = train.on(device), settings, device, workers
        self.batch_size = self._batch_size(len(train.labels))
        # The dev items that have an attribute.
        self._dev = dev and (dev.on(device), np.flatnonzero(dev.attributes.numpy() != NONE))
        setup = Setup(
            2 if networks.label_sets else networks.classes,
            train.labels,
            settings.steps,
            networks.network,
            networks.encoder,
            device.concatenate,
            train.attributes,
            values,
            frozen=networks.frozen is not None,
        )
        self.method = device.place(find_method(settings.method)(setup))
        if not isinstance(getattr(self.method, "classifier", None), nn.Module):
            raise InputError(f"{type(self.method).__name__} must set self.classifier to an nn.Module")
        self.average = copy.deepcopy(self.method.classifier).requires_grad_(False).eval()
        self.optimizer = torch.optim.Adam(self._parameter_groups(), settings.learning_rate, fused=True)
        self.scaler = device.scaler()
        self.step = -self.method.warmup
        self._parallel = device.parallel(self.method, unused_parameters=True)
        self._destroy = settings.destruction() if train.views is None else None
        self._augment = AUGMENTATIONS[settings.augment]
        self._stream: Iterator[tuple[Tensor, Tensor]] | None = None

    def advance(self, steps: int, on_step: Callable[[int], None] | None = None) -> Stretch:
        """Take up to `steps` steps, stopping at the end of the warm-up or of the run."""
        end = min(self.step + steps, 0 if self.step < 0 else self.settings.steps)
        examples, pool = self.train, np.arange(len(self.train.labels))
        if self._dev and self.step >= 0:
            examples, pool = self._dev
        self._stream = self._stream or self._read(examples, self._shuffled_rows(pool))
        averaged, current = _floats(self.average), _floats(self.method.classifier)
        losses, rows, weights = [], [], []
        self.method.train()
        while self.step < end:
            batch = self._batch(examples, *next(self._stream), self._augment)
            with self.device.autocast():
                loss = self._parallel(batch)
            self.scaler.scale(loss.total).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            self.step += 1
            if self.step > 0:
                decay = 1 - (AVERAGE_POWER + 1) / (AVERAGE_POWER + self.step)
                get_ema_multi_avg_fn(decay)(averaged, current, self.step)
            if on_step:
                on_step(self.step)
            losses.append(loss.total.detach())
            if loss.weights is not None:
                rows.append(batch.rows)
                weights.append(loss.weights.detach().view(len(batch.rows), -1).float().mean(1))
            del batch, loss  # The next batch then reuses this memory, and touches no new pages.
        if self.step == 0:
            self._stream = None if self._dev else self._stream
            with torch.no_grad(), self.device.autocast():
                self.method.eval().after_warmup(self.one_pass())
        # The only wait for the device in a stretch.
        mean = float(self.device.mean(torch.stack(losses).float().mean()))
        if not weights:
            return Stretch(mean, None, None)
        return Stretch(mean, torch.cat(rows).cpu(), torch.cat(weights).float().cpu())

    def one_pass(self, rows: Tensor | None = None) -> Iterator[Batch]:
        """These training items, or all, in order and without augmentation."""
        rows = torch.arange(len(self.train.labels)) if rows is None else rows
        for part, images in self._read(self.train, rows.split(self.batch_size)):
            yield self._batch(self.train, part, images, None)

    def held_out_pass(self, examples: Examples) -> Iterator[Batch]:
        """Items from outside the training set, whose `rows` are therefore -1."""
        examples = examples.on(self.device)
        for part, images in self._read(examples, torch.arange(len(examples.labels)).split(self.batch_size)):
            batch = self._batch(examples, part, images, None)
            yield replace(batch, rows=torch.full_like(batch.rows, NONE))

    def state_dict(self) -> dict[str, Any]:
        """All but `average`, which is stored with the classifier's other weights."""
        return {
            "step": self.step,
            "method": self.method.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._stream = int(state["step"]), None
        self.method.load_state_dict(_upgraded(state["method"], self.method.state_dict()))
        load_optimizer(self.optimizer, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _batch_size(self, items: int) -> int:
        processes = self.device.world_size
        size = min(self.settings.batch_size, items - items % processes)
        if size % processes or size < 2 * processes:
            raise InputError(
                f"a batch of {size} cannot be shared by {processes} processes: make --batch-size a multiple "
                "of their number, and at least twice it"
            )
        return size

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay is an L2 penalty in the loss. It spares biases, and is shared by a set's labels."""
        parameters = list(self.method.parameters())
        if not (decay := self.settings.weight_decay / self.train.labels[0].numel()):
            return [{"params": parameters}]
        return [
            {"params": [weights for weights in parameters if weights.ndim > 1], "weight_decay": decay},
            {"params": [biases for biases in parameters if biases.ndim <= 1]},
        ]

    def _shuffled_rows(self, pool: Ints) -> Iterator[Tensor]:
        """This process's share of each batch from here on. It depends on the seed and the step alone."""
        size, device = self._batch_size(len(pool)), self.device
        per_epoch = len(pool) // size
        first_epoch, skip = divmod(self.step + self.method.warmup, per_epoch)
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(pool)
            shares = order[: per_epoch * size].reshape(per_epoch, device.world_size, -1)
            yield from torch.from_numpy(shares[skip:, device.rank])
            skip = 0

    def _read(self, examples: Examples, batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        ours, theirs = tee(batches)
        return zip(ours, examples.inputs.read(theirs, self.device, self.workers), strict=True)

    def _batch(self, examples: Examples, rows: Tensor, images: Tensor, augment: Transform | None) -> Batch:
        rows = self.device.move(rows)
        images = to_float(augment(images) if augment else images)
        destroyed = images if examples.views is None else examples.views.index_select(0, rows)
        if self._destroy:
            # The user's own function might work in place.
            destroyed = self._destroy(images if self.settings.destroy in DESTRUCTIONS else images.clone())
        return Batch(images, destroyed, examples.labels[rows], rows, self.step, examples.attributes[rows])


@contextmanager
def seeded(seed: int, device: Device) -> Iterator[None]:
    """Seed torch's generators, and give the caller's back at the end."""
    before = device.random_state()
    # Processes draw different destructions. Their weights start the same, as the first one's are sent to all.
    seed += device.rank * 1_000_003
    torch.default_generator.manual_seed(seed)
    if device.target.type != "cpu":
        torch.get_device_module(device.target).manual_seed(seed)
    try:
        yield
    finally:
        device.restore_random_state(before)


def _upgraded(stored: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """A method's state of version 1, which kept LfF's losses at the top and always adjusted in full."""
    moved = {name: f"difficulty.{name}" for name in ("running", "seen") if f"difficulty.{name}" in fresh}
    added = {name: fresh[name] for name in ("biased.followed", "biased.strength") if name in fresh}
    return added | {moved.get(name, name): tensor for name, tensor in stored.items()}


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
