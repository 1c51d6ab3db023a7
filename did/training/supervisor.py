"""Take a trainer to its last step: keep the log, watch the dev split, and save as it goes."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from did.classifier import FORMAT, Classifier, Origin, log_probabilities
from did.data.splits import Data
from did.evaluation import KINDS, measure, row_kinds, worst_kind
from did.training.folder import RunFolder
from did.training.loop import Stretch, Trainer
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.nn.checkpoints import load_checkpoint, reading

Progress = Callable[[int, int], None]
"""Called with the steps taken and the steps in all, a warm-up included."""

EVALUATIONS = 20
SAVE_SECONDS = 5.0
SAVE_SHARE = 0.03
"""A save waits `SAVE_SECONDS` after the last, and longer if saving would take over this share of the time."""


class Diverged(ArithmeticError):
    """The loss or the weights are no longer finite. The last good checkpoint stays in the run's folder."""


class Supervisor:
    """`log` has a row for each stretch of steps. `best` is the classifier that did best on the dev split."""

    def __init__(self, trainer: Trainer, data: Data, origin: Origin, folder: RunFolder | None) -> None:
        self.trainer, self.data, self.origin, self.folder = trainer, data, origin, folder
        self.device = trainer.device
        self.log: list[dict[str, Any]] = []
        self.best: Classifier | None = None
        self._best_score = (-1.0, -1.0)
        self._saved_step: int | None = None
        self._next_save = 0.0
        kinds = row_kinds(origin, data.split("train"))
        self._masks = {kind: kinds == kind for kind in KINDS if (kinds == kind).any()}

    def run(self, progress: Progress | None) -> None:
        trainer, steps = self.trainer, self.trainer.settings.steps
        warmup = trainer.method.warmup
        stretch = max(10, steps // 1000)
        every = stretch * math.ceil(steps / EVALUATIONS / stretch)
        self._save()
        while trainer.step < steps:
            taken = trainer.advance(
                stretch, progress and (lambda step: progress(warmup + step, warmup + steps))
            )
            if not math.isfinite(taken.loss):
                raise self._diverged()
            row = {"step": trainer.step, "loss": taken.loss, **self._mean_weights(taken)}
            if trainer.step == steps or (trainer.step > 0 and trainer.step % every < stretch):
                row |= self._watch_dev()
            self.log.append(row)
            if self.device.gather(trainer.step == steps or time.monotonic() > self._next_save)[0]:
                self._save()

    def classifiers(self) -> dict[str, Classifier]:
        trainer = self.trainer
        networks = {"last": trainer.method.classifier, "average": trainer.average}
        found = {
            name: Classifier(network, self.origin, name, trainer.step) for name, network in networks.items()
        }
        return found | ({"best": self.best} if self.best else {})

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata and state of a model file. A checkpoint has the state of training besides."""
        found = self.classifiers()
        metadata = {"origin": self.origin.to_dict(), "steps": {name: found[name].step for name in found}}
        return metadata, {"weights": {name: found[name].network.state_dict() for name in found}}

    def resume(self) -> None:
        assert self.folder
        path = self.folder.checkpoint
        checkpoint = load_checkpoint(path, kind=FORMAT)
        with reading(path):
            metadata, weights, training = (
                checkpoint.metadata,
                checkpoint.state["weights"],
                checkpoint.state["training"],
            )
            if metadata["origin"]["digests"]["train"] != self.origin.digests["train"]:
                raise InputError(
                    f"{self.folder.path} was trained on other images: name those, or another --out"
                )
            self.trainer.load_state_dict(training["trainer"])
            self.trainer.average.load_state_dict(weights["average"])
            self.log = [dict(row) for row in metadata["log"]]
            if "best" in weights:
                self._keep_best(self.trainer.average, int(metadata["steps"]["best"])).load_state_dict(
                    weights["best"]
                )
                if self.best and "dev" in self.data.splits:
                    self._best_score = self._on_dev(self.best.network)[1]
            if self.device.rank < len(training["random"]):
                self.device.restore_random_state(training["random"][self.device.rank])

    def _mean_weights(self, stretch: Stretch) -> dict[str, float]:
        if stretch.rows is None or stretch.weights is None:
            return {}
        rows, weights = stretch.rows.numpy(), stretch.weights.numpy()
        parts = {"all": weights} | {kind: weights[mask[rows]] for kind, mask in self._masks.items()}
        return {f"weight_{kind}": float(part.mean()) for kind, part in parts.items() if len(part)}

    def _watch_dev(self) -> dict[str, float]:
        if "dev" not in self.data.splits or not self.device.is_main:
            return {}
        row: dict[str, float] = {}
        for name in ("last", "average"):
            network = self.classifiers()[name].network
            accuracy, score = self._on_dev(network)
            kinds = [
                kind
                for kind in ("average", *KINDS, "rare", worst_kind(accuracy))
                if accuracy[kind] is not None
            ]
            row |= {f"dev_{kind}_{name}": accuracy[kind] for kind in kinds}
            if score > self._best_score:
                self._best_score = score
                self._keep_best(network, self.trainer.step)
        return row

    def _on_dev(self, network: nn.Module) -> tuple[dict[str, Any], tuple[float, float]]:
        """The accuracies, and what to choose by: the worst group if dev has attributes, else the average."""
        dev = self.data.split("dev")
        scores = log_probabilities(network, dev.images, self.device, self.trainer.workers)
        accuracy = measure(self.origin, self.data, "dev", scores.argmax(axis=1))["accuracy"]
        if (dev.attributes == NONE).all():
            return accuracy, (accuracy["average"], 0.0)
        return accuracy, (accuracy["worst_group"], accuracy["balanced"])

    def _keep_best(self, network: nn.Module, step: int) -> nn.Module:
        self.best = Classifier(copy.deepcopy(network), self.origin, "best", step)
        return self.best.network

    def _save(self) -> None:
        started, trainer = time.monotonic(), self.trainer
        finite = all(torch.isfinite(weights).all() for weights in trainer.method.parameters())
        if not finite:  # The last step can ruin the weights while its loss was still finite.
            raise self._diverged()
        random = self.device.gather(self.device.random_state())
        if self.folder and self.device.is_main:
            metadata, state = self.stored()
            training = {"trainer": trainer.state_dict(), "random": random}
            self.folder.save(metadata | {"log": self.log}, state | {"training": training}, self.log)
        self._saved_step, now = trainer.step, time.monotonic()
        self._next_save = now + max(SAVE_SECONDS, (now - started) / SAVE_SHARE)

    def _diverged(self) -> Diverged:
        kept = ""
        if self.folder and self._saved_step is not None:
            kept = f", and {self.folder.checkpoint} keeps step {self._saved_step}"
        mixed = "" if self.device.dtype == torch.float32 else ", or with --precision float32"
        return Diverged(
            f"the loss turned NaN or infinite by step {self.trainer.step}{kept}: start a new run with a "
            f"lower --learning-rate{mixed}"
        )
