"""Fit a model by exact maximum likelihood: the head on frozen features, then on request the backbone."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rba.core.errors import InputError
from rba.nn.checkpoints import load_checkpoint, load_optimizer, reading, save_checkpoint
from vsrl.crf.model import MODEL_FILE, Model, load_model, save_model
from vsrl.scoring.encoding import Encoded, Encoder
from vsrl.scoring.measures import summarise
from vsrl.training.batches import feature_batches, image_batches, plan_epoch
from vsrl.training.validation import choose_selection, evaluate, watched

RESUME_FILE = "resume.safetensors"
RESUME_KIND = "vsrl-resume"
HEAD, FINE_TUNE = "head", "fine-tune"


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


@dataclass
class Trainer:
    """Writes the best model to `folder` as it goes, and after each epoch all that resuming needs."""

    model: Model
    encoder: Encoder
    train: Encoded
    validation: Encoded
    settings: Settings
    folder: Path
    report: Callable[[Epoch], None] = lambda epoch: None
    history: list[Epoch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.device = self.encoder.device
        first, second = self.model.space.targets(self.train.split)
        self.targets = torch.from_numpy(first), torch.from_numpy(second)
        self.model.head.start(self.model.crf, torch.from_numpy(self.train.features), self.targets)
        self.signature = self._signature()
        self.select = choose_selection(self.settings.select, self.model.space, self.validation.split)
        # Batch normalisation keeps its pretrained statistics, so no result depends on how a batch is split.
        self.device.place(self.model).eval()

    def fit(self, *, resume: bool = False) -> list[Epoch]:
        state = self._resume() if resume else None
        stage = self.history[-1].stage if self.history else HEAD
        self._run(stage, state)
        if stage == HEAD and self.settings.fine_tune:
            self.model.head.load_state_dict(load_model(self.folder).head.state_dict())
            self._run(FINE_TUNE, None)
        return self.history

    def _run(self, stage: str, state: dict[str, Any] | None) -> None:
        objective = Objective(self.model, stage)
        optimizer, scaler = self._optimizer(objective), self.device.scaler()
        if state is not None:
            with reading(self.folder / RESUME_FILE):
                objective.load_state_dict(state["weights"])
                load_optimizer(optimizer, state["optimizer"])
                if state["scaler"]:
                    scaler.load_state_dict(state["scaler"])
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
            self.history.append(self._validate(stage, epoch, loss))
            if not self.history[-1].best:
                for group in optimizer.param_groups:
                    group["lr"] /= 2
            if self.device.is_main:
                parts: dict[str, Any] = {"weights": objective, "optimizer": optimizer, "scaler": scaler}
                save_checkpoint(
                    self.folder / RESUME_FILE,
                    kind=RESUME_KIND,
                    metadata={"signature": self.signature, "history": [asdict(e) for e in self.history]},
                    state={name: part.state_dict() for name, part in parts.items()},
                )
            self._save_best()
            self.report(self.history[-1])

    def _validate(self, stage: str, epoch: int, loss: float) -> Epoch:
        by_loss = self.select == "loss"
        outcomes = evaluate(self.model, self.validation, self.encoder, fresh=stage == FINE_TUNE, loss=by_loss)
        held_out = float(np.concatenate([part["loss"] for part in outcomes]).mean()) if by_loss else None
        result = Epoch(stage, epoch, loss, summarise(outcomes)[watched(self.model)] or 0.0, False, held_out)
        return replace(result, best=all(result.merit > done.merit for done in self.history))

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
            record = {"settings": asdict(self.settings), "history": [asdict(e) for e in self.history]}
            save_model(self.model, self.folder / MODEL_FILE, record)
        self.device.barrier()

    def _signature(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        ids = [[item.id for item in data.split.items] for data in (self.train, self.validation)]
        digest = hashlib.sha256(json.dumps([self.model.space.to_dict(), ids]).encode())
        for target in self.targets:
            digest.update(target.numpy().tobytes())
        if self.model.backbone:
            source = self.model.backbone.fingerprint()
        else:
            source = hashlib.sha256(np.ascontiguousarray(self.train.features).data).hexdigest()[:16]
        fixed = ("batch_size", "learning_rate", "weight_decay", "backbone_learning_rate", "seed")
        options = {f"--{name.replace('_', '-')}": getattr(self.settings, name) for name in fixed}
        return options | {"data": digest.hexdigest()[:16], "backbone or features": source}

    def _resume(self) -> dict[str, Any]:
        path = self.folder / RESUME_FILE
        checkpoint = load_checkpoint(path, kind=RESUME_KIND)
        with reading(path):
            for name, value in self.signature.items():
                if (before := checkpoint.metadata["signature"][name]) != value:
                    was = f"{name} {before}" if name.startswith("--") else f"other {name}"
                    raise InputError(
                        f"{path} was trained with {was}: resume with the same, or pass --overwrite instead"
                    )
            self.history = [_stored_epoch(entry) for entry in checkpoint.metadata["history"]]
            sound = (
                e.stage in (HEAD, FINE_TUNE) and math.isfinite(e.loss + e.score + e.merit)
                for e in self.history
            )
            if not self.history[0].best or not all(sound):
                raise ValueError("its history is not one of training")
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
