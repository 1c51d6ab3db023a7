"""Logit adjustment by a network that sees only destroyed images."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from did.methods.base import Batch, Loss, Method, Setup


class Adjusted(Method):
    """Minimise CE(b(destroyed x), y) + CE(f(x) + log softmax b(destroyed x), y), the second for f only.

    b learns P(class | what survives destruction), so f gains nothing by learning that again, and predicts
    alone. Where the shortcut says nothing, b is flat and f trains as in ERM: no neutral example is lost.
    """

    needs_destruction = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier, self.biased = setup.network(), setup.network()

    def loss(self, batch: Batch) -> Loss:
        shortcut = self.biased_logits(batch).float().log_softmax(1)
        biased = nll_loss(shortcut, batch.labels, reduction="none")
        adjusted = cross_entropy(self.classifier(batch.images) + shortcut.detach(), batch.labels)
        # There is no explicit weight. Its counterpart is the probability that the shortcut leaves to explain.
        return Loss(adjusted + biased.mean(), 1 - (-biased.detach()).exp())

    def biased_logits(self, batch: Batch) -> Tensor:
        return self.biased(batch.destroyed)
