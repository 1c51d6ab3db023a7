"""LfF (Nam et al. 2020) and BiasEnsemble (Lee et al. 2023): weigh up what a biased network gets wrong."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from did.losses import DifficultyWeights, generalized_cross_entropy, item_losses
from did.methods.base import Batch, Loss, Method, Setup

MEMBERS = 5
VOTES = 3
CONFIDENCE = 0.99
WARMUP = 1000


class Reweighting(Method):
    """A method that weighs each item by how much harder the biased network finds it than the other."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.difficulty = DifficultyWeights(setup.labels, gather=setup.gather)

    def biased_loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        """The biased network's loss on these rows of the training set."""
        return generalized_cross_entropy(logits, labels)


class LfF(Reweighting):
    """A biased network learns the easy items, and the classifier is trained on those where it fails."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier, self.biased = setup.network(), setup.network()

    def loss(self, batch: Batch) -> Loss:
        biased = self.biased_logits(batch)
        losses = item_losses(self.classifier(batch.images), batch.labels)
        weights = self.difficulty(batch.rows, item_losses(biased.detach(), batch.labels), losses)
        return Loss((weights * losses).mean() + self.biased_loss(biased, batch.labels, batch.rows), weights)

    def biased_logits(self, batch: Batch) -> Tensor:
        return self.biased(batch.destroyed)


class BiasEnsemble(Reweighting):
    """The biased network trains only on items that surely follow the shortcut.

    Five networks first train on intact images. An item is kept if three give its class over 0.99.
    """

    kept: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.warmup, self.gather = min(WARMUP, setup.steps), setup.gather
        self.members = nn.ModuleList(setup.network() for _ in range(MEMBERS))
        self.register_buffer("kept", torch.zeros(len(setup.labels), dtype=torch.bool))

    def loss(self, batch: Batch) -> Loss:
        if batch.step < 0:
            logits = torch.cat([member(batch.images) for member in self.members])
            return Loss(generalized_cross_entropy(logits, batch.labels.repeat(MEMBERS)))
        return super().loss(batch)  # type: ignore[safe-super]

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            sure = (-self._member_losses(batch)).exp() > CONFIDENCE
            self.kept[batch.rows] = sure.sum(0) >= VOTES
        # Processes differ in their batch-norm statistics, so all take the first one's verdict.
        self.kept.copy_(self.gather(self.kept)[: len(self.kept)])

    def biased_loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        kept = self.kept[rows]
        on_kept = (item_losses(logits, labels) * kept).sum() / kept.sum().clamp(min=1)
        return torch.where(self.kept.any(), on_kept, super().biased_loss(logits, labels, rows))

    def notes(self) -> list[str]:
        if not self.kept.any():
            return ["BiasEnsemble was sure of no example, so the biased network trained on all of them."]
        return [f"BiasEnsemble kept {int(self.kept.sum()):,} of {len(self.kept):,} training images."]

    def _member_losses(self, batch: Batch) -> Tensor:
        return torch.stack([item_losses(member(batch.images), batch.labels) for member in self.members])


class LfFBE(BiasEnsemble, LfF):
    """LfF with BiasEnsemble."""
