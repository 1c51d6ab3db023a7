"""Empirical risk minimisation: plain training, the baseline."""

from __future__ import annotations

from torch.nn.functional import cross_entropy

from did.methods.base import Batch, Loss, Method, Setup


class ERM(Method):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier = setup.network()

    def loss(self, batch: Batch) -> Loss:
        return Loss(cross_entropy(self.classifier(batch.images), batch.labels))
