"""BiasEnsemble (Lee et al. 2023): train the biased network only on examples that are surely aligned."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from did.methods.base import Batch, Loss, Setup
from did.methods.disent import DisEnt
from did.methods.lff import LfF
from did.methods.reweighting import Reweighting, generalized_cross_entropy

MEMBERS = 5
VOTES = 3
CONFIDENCE = 0.99
WARMUP = 1000


class BiasEnsemble(Reweighting):
    """Five networks first train on intact images. An example is kept if three give its class over 0.99."""

    kept: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.warmup = min(WARMUP, setup.steps)
        self.members = nn.ModuleList(setup.network() for _ in range(MEMBERS))
        self.register_buffer("kept", torch.zeros(len(setup.labels), dtype=torch.bool))

    def loss(self, batch: Batch) -> Loss:
        if batch.step < 0:
            return Loss(generalized_cross_entropy(self._member_losses(batch)).mean())
        return super().loss(batch)  # type: ignore[safe-super]

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            sure = (-self._member_losses(batch)).exp() > CONFIDENCE
            self.kept[batch.rows] = sure.sum(0) >= VOTES
        # Processes differ in their batch-norm statistics, so all take the first one's verdict.
        self.kept.copy_(self.gather(self.kept)[: len(self.kept)])

    def biased_loss(self, cross_entropy: Tensor, rows: Tensor) -> Tensor:
        kept = self.kept[rows]
        on_kept = (cross_entropy * kept).sum() / kept.sum().clamp(min=1)
        return torch.where(self.kept.any(), on_kept, super().biased_loss(cross_entropy, rows))

    def notes(self) -> list[str]:
        if not self.kept.any():
            return ["BiasEnsemble was sure of no example, so the biased network trained on all of them."]
        return [f"BiasEnsemble kept {int(self.kept.sum()):,} of {len(self.kept):,} training images."]

    def _member_losses(self, batch: Batch) -> Tensor:
        return torch.stack(
            [cross_entropy(member(batch.images), batch.labels, reduction="none") for member in self.members]
        )


class LfFBE(BiasEnsemble, LfF):
    pass


class DisEntBE(BiasEnsemble, DisEnt):
    pass
