"""Fit a model: the head on frozen features, and then on request the backbone too."""

from __future__ import annotations

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rba import metrics
from rba.core.errors import InputError
from rba.core.words import plural
from rba.nn.checkpoints import Checkpoint, load_checkpoint, load_optimizer, reading, save_checkpoint
from vsrl.crf.model import KIND, MODEL_FILE, Model, load_model, note_sources, save_model
from vsrl.crf.multilabel import MultiLabelCRF
from vsrl.data.items import Split
from vsrl.scoring.encoding import Encoded, Encoder
from vsrl.scoring.measures import never_predicted, summarise
from vsrl.training.batches import feature_batches, image_batches, plan_epoch
from vsrl.training.ridge import MOST_RANK, fit_head, thresholds
from vsrl.training.validation import (
    SELECTIONS,
    choose_selection,
    hold_out,
    mean_loss,
    outcomes_of,
    own_share,
    watched,
)

RESUME_FILE = "resume.safetensors"
RESUME_KIND = "vsrl-resume"
HEAD, FINE_TUNE = "head", "fine-tune"
FITS = ("auto", "ridge", "likelihood")
HELD_OUT = 0.1
_OF_EPOCHS = ("epochs", "patience", "batch_size", "learning_rate", "weight_decay")
MOST_UNPREDICTED = 0.1
"""A share of the labels. Among many, a few rare ones always go unpredicted."""


@dataclass(frozen=True)
class Settings:
    """`epochs` and `patience` hold for each stage. `batch_size` counts the images of all processes."""

    epochs: int = 30
    patience: int = 5
    batch_size: int = 64
    learning_rate: float = 0.1
    weight_decay: float = 0.003
    fine_tune: bool = False
    backbone_learning_rate: float = 1e-4
    seed: int = 0
    select: str = "auto"
    fit: str = "auto"
    validation_share: float | None = None
    tuned: bool = False
    """Whether an option of the epochs was given, and can only be meant for the head."""

    @classmethod
    def choose(cls, options: Mapping[str, Any]) -> Settings:
        """None is not given."""
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            flag, known = f"--{name.replace('_', '-')}", {"fit": FITS, "select": SELECTIONS}.get(name)
            if known and value not in known:
                raise InputError(f"{flag} is {value!r}: choose from {', '.join(known)}")
            if not known and not 0 <= value < (1 if name == "validation_share" else math.inf):
                raise InputError(f"{flag} is {value}, which is out of range: give another number")
        if not all(given.get(name, 1) for name in _OF_EPOCHS[:3]):
            raise InputError("--epochs, --patience and --batch-size must be 1 or more: raise them")
        tuned = bool(given.keys() & set(_OF_EPOCHS)) and not given.get("fine_tune")
        if tuned and given.get("fit") == "ridge":
            raise InputError("--fit ridge has no epochs: leave out their options, or add --fine-tune")
        return cls(**given, tuned=tuned)


@dataclass(frozen=True)
class Epoch:
    """`score` is the validation measure. `best` goes by it, or by `validation_loss` where there is one."""

    stage: str
    epoch: int
    loss: float
    score: float
    best: bool
    validation_loss: float | None = None

    @property
    def merit(self) -> float:
        return self.score if self.validation_loss is None else -self.validation_loss


class Objective(nn.Module):
    """All that one stage trains, as the one module that DDP wraps."""

    def __init__(self, model: Model, stage: str) -> None:
        super().__init__()
        self.backbone = model.backbone if stage == FINE_TUNE else None
        self.head, self.crf = model.head, model.crf

    def forward(self, inputs: Tensor, *targets: Tensor) -> Tensor:
        features = self.backbone(inputs).float() if self.backbone else inputs
        return self.crf(self.head(features), *targets).sum()


class Trainer:
    """Writes the best model to `folder` as it goes, and after each epoch all that resuming needs.

    The `reported` images are `dev`, or else a share of `whole`, and decide nothing. Where there are epochs,
    another share is held out as `validation` to choose among them.
    """

    def __init__(
        self,
        model: Model,
        encoder: Encoder,
        whole: Encoded,
        dev: Encoded | None,
        settings: Settings,
        folder: Path,
        report: Callable[[Epoch], None] = lambda epoch: None,
        *,
        resume: bool = False,
    ) -> None:
        self.model, self.encoder, self.device = model, encoder, encoder.device
        self.settings, self.folder, self.report = settings, folder, report
        self.history: list[Epoch] = []
        self.notes: list[str] = []
        self._stored = load_checkpoint(folder / RESUME_FILE, kind=RESUME_KIND) if resume else None
        # A run of version 1 set no thresholds, and chose its epoch on the images that it reported.
        self._earlier = bool(self._stored and self._stored.metadata.get("earlier", True))
        self.method = self._choose_method(whole)
        self.train, self.validation, self.reported = self._divide(whole, dev)
        first, second = model.space.targets(self.train.split)
        self.targets = torch.from_numpy(first), torch.from_numpy(second)
        model.head.start(model.crf, torch.from_numpy(self.train.features), self.targets)
        self.signature = self._signature(whole)
        self.select = choose_selection(settings.select, model.space, (self.validation or self.train).split)
        self._cuts: Tensor | None = None

    def fit(self) -> list[Epoch]:
        state = self._resume(self._stored) if self._stored else None
        stage, self._stored = self.history[-1].stage if self.history else HEAD, None
        if stage == HEAD and self.method == "ridge":
            self._ridge()
        else:
            # Batch normalisation keeps its pretrained statistics, so it is no matter how a batch is split.
            self.device.place(self.model).eval()
            self._run(stage, state)
        if stage == HEAD and self.settings.fine_tune:
            self.model.head.load_state_dict(load_model(self.folder).head.state_dict())
            stored = load_checkpoint(self.folder / MODEL_FILE, kind=KIND).metadata["training"]
            self._shift(torch.tensor(stored.get("thresholds") or [0.0]))
            self._run(FINE_TUNE, None)
        if self.settings.fine_tune and not any(e.best and e.stage == FINE_TUNE for e in self.history):
            self.notes.append("No epoch of fine-tuning beat the frozen backbone, so the model keeps that.")
        return self.history

    def _choose_method(self, whole: Encoded) -> str:
        asked, sets = self.settings.fit, isinstance(self.model.crf, MultiLabelCRF)
        if asked == "ridge" and not sets:
            raise InputError("--fit ridge is for label sets, and imSitu has frames: leave it out")
        if self._stored:
            was = str(self._stored.metadata.get("fit", "likelihood"))
            if asked not in ("auto", was):
                raise InputError(
                    f"{self.folder} was trained with --fit {was}: resume with the same, or pass --overwrite "
                    "instead"
                )
            if was == "ridge" and self.settings.tuned:
                self.notes.append(
                    "This run is a ridge regression, which has no epochs: see --fit likelihood."
                )
            return was
        if asked != "auto":
            return asked
        return (
            "ridge"
            if sets and not self.settings.tuned and min(whole.features.shape) <= MOST_RANK
            else "likelihood"
        )

    def _divide(self, whole: Encoded, dev: Encoded | None) -> tuple[Encoded, Encoded | None, Encoded]:
        """The images to train on, to choose the epoch on, and to report."""
        share, seed = self.settings.validation_share, self.settings.seed
        if self._earlier:
            train, validation = (
                (whole, dev) if dev and not share else hold_out(whole, share or HELD_OUT, seed)
            )
            if not (dev and share):
                self.notes.append(
                    "This run began in a release that chose the epoch on the reported images, which "
                    "flatters them."
                )
            return train, validation, dev or validation
        train, reported = (whole, dev) if dev else hold_out(whole, HELD_OUT, seed)
        if self.method == "ridge" and not self.settings.fine_tune:
            if share:
                self.notes.append(
                    "Ridge regression chooses by leave-one-out, so no validation share is held out."
                )
            return train, None, reported
        return *hold_out(train, share or HELD_OUT, seed), reported

    def _ridge(self) -> None:
        """The head's one epoch. Without validation images, its figures are leave-one-out ones."""
        crf, features = self.model.crf, torch.from_numpy(self.train.features)
        assert isinstance(crf, MultiLabelCRF)
        self.encoder.progress("Fitting", 0, 1)
        left_out = fit_head(self.model.head, crf, features, *self.targets)
        loss, on = float(crf(left_out, *self.targets).mean()), self.targets[1]
        self._cuts = thresholds(crf, left_out, on)
        groups = len(crf.space.groups)
        predicted = crf.decode(left_out - functional.pad(self._cuts.repeat(groups), (groups, 0))).on
        self.device.place(self.model).eval()
        f1 = metrics.macro_f1(*(each.sum(0).numpy() for each in (predicted & on, predicted, on)))
        self.history = []
        epoch = (
            self._validate(HEAD, 1, loss)
            if self.validation
            else Epoch(HEAD, 1, loss, float(np.nan_to_num(f1)), True)
        )
        self._finish_epoch(epoch, {})

    def _run(self, stage: str, state: dict[str, Any] | None) -> None:
        objective = Objective(self.model, stage)
        optimizer, scaler = self._optimizer(objective), self.device.scaler()
        if state is not None:
            with reading(self.folder / RESUME_FILE):
                objective.load_state_dict(state["weights"])
                load_optimizer(optimizer, state["optimizer"])
                if state["scaler"]:
                    scaler.load_state_dict(state["scaler"])
            self._cuts = state.get("thresholds")
            state.clear()
            self._save_best()  # The run may have died between its two files.
        parallel = self.device.parallel(objective)
        while not self._finished(stage):
            epoch = 1 + sum(done.stage == stage for done in self.history)
            loss = float(self.device.mean(self._epoch(stage, epoch, parallel, optimizer, scaler)))
            if not math.isfinite(loss):
                raise InputError(f"the loss became {loss} in epoch {epoch}: lower the learning rate")
            if not torch.stack([weight.isfinite().all() for weight in objective.parameters()]).all():
                raise InputError(
                    f"a weight became NaN or infinite in epoch {epoch}: lower the learning rate, or pass "
                    "--precision float32"
                )
            result = self._validate(stage, epoch, loss)
            if not result.best:
                for group in optimizer.param_groups:
                    group["lr"] /= 2
            self._finish_epoch(result, {"weights": objective, "optimizer": optimizer, "scaler": scaler})

    def _finish_epoch(self, epoch: Epoch, parts: Mapping[str, Any]) -> None:
        self.history.append(epoch)
        if self.device.is_main:
            metadata: dict[str, Any] = {
                "signature": self.signature,
                "fit": self.method,
                "earlier": self._earlier,
            }
            state = {name: part.state_dict() for name, part in parts.items()} | {"thresholds": self._cuts}
            metadata["history"] = [asdict(done) for done in self.history]
            save_checkpoint(self.folder / RESUME_FILE, kind=RESUME_KIND, metadata=metadata, state=state)
        self._save_best()
        self.report(epoch)

    def _validate(self, stage: str, epoch: int, loss: float) -> Epoch:
        assert self.validation
        model, device, fresh = self.model, self.device, stage == FINE_TUNE
        mine = own_share(model, self.validation, self.encoder, fresh=fresh)
        held_out = mean_loss(model, mine, device) if self.select == "loss" else None
        if isinstance(model.crf, MultiLabelCRF) and not self._earlier and (fresh or self.method != "ridge"):
            parts = own_share(model, self.train, self.encoder, fresh=fresh), mine
            with torch.no_grad():
                potentials = torch.cat(
                    [model(device.move(torch.from_numpy(part.features))).cpu() for part in parts]
                )
            on = torch.cat([torch.from_numpy(model.space.targets(part.split)[1]) for part in parts])
            self._cuts = thresholds(model.crf, *(torch.cat(device.gather(each)) for each in (potentials, on)))
        with self._thresholded():
            measure = summarise(outcomes_of(model, mine, device))[watched(model)] or 0.0
        result = Epoch(stage, epoch, loss, measure, False, held_out)
        return replace(result, best=all(result.merit > done.merit for done in self.history))

    @contextmanager
    def _thresholded(self) -> Iterator[None]:
        """The model as it predicts. The likelihood is always that of the model without its thresholds."""
        before = self.model.head.bias.detach().clone()
        if self._cuts is not None:
            self._shift(-self._cuts)
        try:
            yield
        finally:
            self.model.head.bias.data.copy_(before)

    def _shift(self, by: Tensor) -> None:
        head = self.model.head
        if head.shared:
            head.bias.data[-head.shared :] += self.device.move(by)

    def _epoch(
        self,
        stage: str,
        epoch: int,
        objective: nn.Module,
        optimizer: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
    ) -> Tensor:
        """The mean loss. Nothing here reads a value back from the device."""
        seed = [self.settings.seed, stage == FINE_TUNE, epoch]
        steps = plan_epoch(len(self.train.split), self.settings.batch_size, seed, self.device)
        inputs: Iterator[Tensor]
        if stage == FINE_TUNE:
            inputs = image_batches(self.train.split, steps, self.encoder, seed)
        else:
            inputs = feature_batches(self.train.features, steps, self.device)
        total = torch.zeros((), device=self.device.target)
        for done, (step, batch) in enumerate(zip(steps, inputs, strict=True)):
            self.encoder.progress(f"Epoch {epoch} ({stage})", done, len(steps))
            targets = [self.device.move(target[step.rows]) for target in self.targets]
            with self.device.autocast():
                loss = objective(batch, *targets) * step.weight
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach() * step.share
        return total

    def _optimizer(self, objective: Objective) -> torch.optim.Optimizer:
        settings, head = self.settings, objective.head
        rate = settings.learning_rate / (10 if objective.backbone else 1)
        groups: list[dict[str, Any]] = [
            {"params": [head.weight]},
            {"params": [head.bias], "weight_decay": 0.0},
        ]
        if objective.backbone:
            groups.append({"params": objective.backbone.parameters(), "lr": settings.backbone_learning_rate})
        # The fused step also spares float16's loss scaling its wait for the device.
        fused = self.device.target.type in ("cpu", "cuda")
        return torch.optim.AdamW(groups, rate, weight_decay=settings.weight_decay, fused=fused)

    def _finished(self, stage: str) -> bool:
        done = [epoch.best for epoch in self.history if epoch.stage == stage]
        patience = self.settings.patience
        return len(done) >= self.settings.epochs or (len(done) >= patience and not any(done[-patience:]))

    def _save_best(self) -> None:
        if self.device.is_main and self.history[-1].best:
            record: dict[str, Any] = {
                "settings": asdict(self.settings),
                "history": [asdict(e) for e in self.history],
            }
            with self._thresholded():
                cuts = None if self._cuts is None else self._cuts.tolist()
                save_model(self.model, self.folder / MODEL_FILE, record | {"thresholds": cuts})
            note_sources(self.model.sources, self.folder)
        self.device.barrier()

    def _signature(self, whole: Encoded) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        # Ridge regression is fitted again, so its run may go on to hold images out for fine-tuning.
        parts = [whole] if self.method == "ridge" or not self.validation else [self.train, self.validation]
        ids = [[item.id for item in data.split.items] for data in parts]
        digest = hashlib.sha256(json.dumps([self.model.space.to_dict(), ids]).encode())
        for target in self.model.space.targets(parts[0].split):
            digest.update(target.tobytes())
        if self.model.backbone:
            source = self.model.backbone.fingerprint()
        else:
            source = hashlib.sha256(np.ascontiguousarray(parts[0].features).data).hexdigest()[:16]
        fixed = ("batch_size", "learning_rate", "weight_decay", "backbone_learning_rate", "seed")
        options = {f"--{name.replace('_', '-')}": getattr(self.settings, name) for name in fixed}
        held_out = (
            {"validation images": len(self.validation.split)}
            if self.method == "ridge" and self.validation
            else {}
        )
        return options | held_out | {"data": digest.hexdigest()[:16], "backbone or features": source}

    def _resume(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        path = self.folder / RESUME_FILE
        with reading(path):
            history = [_stored_epoch(entry) for entry in checkpoint.metadata["history"]]
            sound = (
                e.stage in (HEAD, FINE_TUNE) and math.isfinite(e.loss + e.score + e.merit) for e in history
            )
            if not history[0].best or not all(sound):
                raise ValueError("its history is not one of training")
            afresh = self.method == "ridge" and len(history) == 1
            for name in (
                ("--seed", "data", "backbone or features") if afresh else checkpoint.metadata["signature"]
            ):
                if (before := checkpoint.metadata["signature"][name]) != self.signature.get(name):
                    was = f"{name} {before}" if name.startswith("--") else f"other {name}"
                    raise InputError(
                        f"{path} was trained with {was}: resume with the same, or pass --overwrite instead"
                    )
        if afresh:
            return None
        self.history = history
        self.select = "measure" if self.history[0].validation_loss is None else "loss"
        if self.settings.select not in ("auto", self.select):
            raise InputError(
                f"{path} was trained with --select {self.select}: resume with the same, or pass --overwrite"
            )
        return checkpoint.state


def _stored_epoch(entry: dict[str, Any]) -> Epoch:
    figures = float(entry["loss"]), float(entry["score"]), bool(entry["best"])
    held_out = entry.get("validation_loss")
    return Epoch(entry["stage"], int(entry["epoch"]), *figures, None if held_out is None else float(held_out))


def training_warnings(
    history: Sequence[Epoch], settings: Settings, labels: Sequence[Mapping[str, Any]], train: Split
) -> list[str]:
    """`labels` has the figures of each label on the images that were measured."""
    warnings, best = [], [epoch for epoch in history if epoch.best][-1]
    occurring = [row for row in labels if row["true"]]
    missed = [row["label"] for row in occurring if not row["predicted"]]
    if len(missed) > MOST_UNPREDICTED * len(occurring):
        images = Counter(label for item in train.items for label in item.labels)
        typical = plural(median_low(images[label] for label in missed), "training image")
        warnings.append(
            f"The model never predicts {never_predicted(labels)}, so rba can say nothing of their bias. The "
            f"median one has {typical}: add images of them, try a stronger --backbone, or use fewer labels."
        )
    if best is history[0] and len(history) > 1 and best.score < 1:
        warnings.append(
            "No later epoch beat the first, so the model may have learnt little: lower --learning-rate, or "
            "validate on more images."
        )
    elif best is history[-1] and best.epoch >= settings.epochs:
        warnings.append(
            "The last epoch was the best, so more may help: pass --resume with a higher --epochs."
        )
    return warnings
