"""Learning from Failure (Nam et al. 2020)."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import cross_entropy

from did.methods.base import Batch, Loss, Setup
from did.methods.reweighting import Reweighting


class LfF(Reweighting):
    """A biased network learns the easy examples, and the classifier is trained on those where it fails."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier, self.biased = setup.network(), setup.network()

    def loss(self, batch: Batch) -> Loss:
        biased = cross_entropy(self.biased_logits(batch), batch.labels, reduction="none")
        debiased = cross_entropy(self.classifier(batch.images), batch.labels, reduction="none")
        weights = self.weigh(batch, biased, debiased)
        return Loss((weights * debiased).mean() + self.biased_loss(biased, batch.rows), weights)

    def biased_logits(self, batch: Batch) -> Tensor:
        return self.biased(batch.destroyed)
