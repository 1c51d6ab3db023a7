"""Disentangled feature augmentation (Lee et al. 2021)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from did.losses import item_losses
from did.methods.base import Batch, Loss, Setup
from did.methods.reweighting import BiasEnsemble, Reweighting

SWAP_AFTER = 0.4
# The two losses train separate parameters, so under Adam this weight (5 on CIFAR in the original) cancels.
BIAS_WEIGHT = 10


class DisEnt(Reweighting):
    """Two encoders, intrinsic and bias, and two heads that read both but each train only their own.

    After 40% of the steps, each example is also paired with the bias features of another.
    """

    classifier: _Classifier

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        (intrinsic, width), (self.bias_encoder, _) = setup.encoder(), setup.encoder()
        self.classifier = _Classifier(intrinsic, width, setup.classes)
        self.bias_head = nn.Linear(2 * width, setup.classes)
        self.swap_from = SWAP_AFTER * setup.steps

    def loss(self, batch: Batch) -> Loss:
        intrinsic, bias = self.classifier.encoder(batch.images), self.bias_encoder(batch.destroyed)
        self.classifier.mean_bias.lerp_(bias.detach().float().mean(0), 0.1)
        logits, biased = self._heads(intrinsic, bias)
        labels, rows, losses = batch.labels, batch.rows, item_losses(logits, batch.labels)
        weights = self.difficulty(rows, item_losses(biased.detach(), labels), losses)
        total = (weights * losses).mean() + BIAS_WEIGHT * self.biased_loss(biased, labels, rows)
        if batch.step >= self.swap_from:
            donor = torch.randperm(len(bias), device=bias.device)
            logits, biased = self._heads(intrinsic, bias[donor])
            total = total + (weights * item_losses(logits, labels)).mean()
            total = total + BIAS_WEIGHT * self.biased_loss(biased, labels[donor], rows[donor])
        return Loss(total, weights)

    def biased_logits(self, batch: Batch) -> Tensor:
        return self._heads(self.classifier.encoder(batch.images), self.bias_encoder(batch.destroyed))[1]

    def _heads(self, intrinsic: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self.classifier.head(torch.cat([intrinsic, bias.detach()], dim=1)),
            self.bias_head(torch.cat([intrinsic.detach(), bias], dim=1)),
        )


class DisEntBE(BiasEnsemble, DisEnt):
    """DisEnt with BiasEnsemble."""


class _Classifier(nn.Module):
    """Predicts with the mean bias features of training in place of the image's own."""

    mean_bias: Tensor

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(2 * width, classes)
        self.register_buffer("mean_bias", torch.zeros(width))

    def forward(self, images: Tensor) -> Tensor:
        intrinsic = self.encoder(images)
        return self.head(torch.cat([intrinsic, self.mean_bias.expand_as(intrinsic)], dim=1))
