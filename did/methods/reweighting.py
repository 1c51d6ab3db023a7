"""What LfF and DisEnt share: the generalised cross-entropy, and the weights of the paper's equation 4."""

from __future__ import annotations

import torch
from torch import Tensor

from did.methods.base import Batch, Method, Setup

Q = 0.7
MEMORY = 0.7
_TINY = 1e-8


def generalized_cross_entropy(cross_entropy: Tensor) -> Tensor:
    """(1 - p^q) / q from -log p. Its gradient is that of the cross-entropy times p^q: easy examples lead."""
    return (1 - (-Q * cross_entropy).exp()) / Q


class Reweighting(Method):
    """A method that weighs each example by how much harder the biased network finds it than the other."""

    labels: Tensor
    running: Tensor
    seen: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classes, self.gather = setup.classes, setup.gather
        self.register_buffer("labels", setup.labels, persistent=False)
        self.register_buffer("running", torch.zeros(2, len(setup.labels)))
        self.register_buffer("seen", torch.zeros(len(setup.labels), dtype=torch.bool))

    def biased_loss(self, cross_entropy: Tensor, rows: Tensor) -> Tensor:
        """The biased network's loss, from its cross-entropy on these rows of the training set."""
        return generalized_cross_entropy(cross_entropy).mean()

    @torch.no_grad()
    def weigh(self, batch: Batch, biased: Tensor, debiased: Tensor) -> Tensor:
        """W = b / (b + d): each network's running cross-entropy, divided by the largest in the class."""
        rows, losses = self.gather(batch.rows), self.gather(torch.stack([biased, debiased], dim=1)).T.float()
        self.running[:, rows] = torch.lerp(losses, self.running[:, rows], MEMORY * self.seen[rows])
        self.seen[rows] = True
        largest = self.running.new_full((2, self.classes), _TINY)
        largest.scatter_reduce_(1, self.labels.expand(2, -1), self.running, "amax")
        b, d = self.running[:, batch.rows] / largest[:, batch.labels]
        return b / (b + d + _TINY)
