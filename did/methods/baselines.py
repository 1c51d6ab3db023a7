"""Methods with one network: plain training, class balancing, and those that read the attribute."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from did.losses import balancing, group_cells, item_losses, totals
from did.methods.base import Batch, Loss, Method, Setup
from rba.core.decisions import NONE

STEP_SIZE = 0.01


class ERM(Method):
    """Empirical risk minimisation: the mean cross-entropy."""

    uses_destruction, takes_label_sets = False, True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier = setup.network()

    def loss(self, batch: Batch) -> Loss:
        return Loss(cross_entropy(self.classifier(batch.images), batch.labels))


class Balanced(ERM):
    """The mean over the classes of their mean cross-entropy."""

    weights: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("weights", balancing(setup.labels, setup.classes), persistent=False)

    def loss(self, batch: Batch) -> Loss:
        weights = self.weights[batch.rows]
        return Loss((weights * item_losses(self.classifier(batch.images), batch.labels)).mean(), weights)


class GroupAdjusted(ERM):
    """Minimise CE(f(x) + log P(y | attribute), y): logit adjustment (Menon et al. 2021) within each group.

    P comes from the training counts, plus one. Items without an attribute are a group of their own.
    """

    needs_attributes = "train"
    log_priors: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        cells, count = _cells(setup)
        counts = totals(cells, count).unflatten(0, (-1, setup.classes)) + 1
        self.register_buffer("log_priors", counts.log().log_softmax(1), persistent=False)

    def loss(self, batch: Batch) -> Loss:
        assert batch.attributes is not None
        logits = self.classifier(batch.images) + self.log_priors[batch.attributes - NONE]
        return Loss(cross_entropy(logits, batch.labels))


class WorstGroupLoss(nn.Module):
    """sum_g q_g L_g, where each step multiplies q_g by exp(0.01 L_g): the worst group's loss, online.

    A group's loss L_g is estimated from its share of the training set, so batches need not be balanced.
    """

    cells: Tensor
    sizes: Tensor
    log_shares: Tensor

    def __init__(self, cells: Tensor, count: int, gather: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.gather = gather
        self.register_buffer("cells", cells)
        self.register_buffer("log_shares", torch.zeros(count, *cells.shape[1:]))
        self.register_buffer("sizes", totals(cells, count))

    def regroup(self, cells: Tensor) -> None:
        self.cells.copy_(cells)
        self.sizes.copy_(totals(cells, len(self.log_shares)))

    def forward(self, losses: Tensor, rows: Tensor) -> Loss:
        cells, sizes = self.cells[rows], self.sizes
        rarity = len(self.cells) / sizes.gather(0, cells)
        seen = self.gather(cells)
        estimates = totals(seen, len(sizes), self.gather(rarity * losses.detach())) / len(seen)
        self.log_shares.add_(estimates, alpha=STEP_SIZE)
        weights = self.log_shares.masked_fill(sizes == 0, -torch.inf).softmax(0).gather(0, cells) * rarity
        return Loss((weights * losses).mean(), weights)


class GroupDRO(ERM):
    """Minimise the largest mean loss of a pair of class and attribute value (Sagawa et al. 2020)."""

    needs_attributes = "train"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.worst_group = WorstGroupLoss(*_cells(setup), setup.gather)

    def loss(self, batch: Batch) -> Loss:
        return self.worst_group(item_losses(self.classifier(batch.images), batch.labels), batch.rows)


def _cells(setup: Setup) -> tuple[Tensor, int]:
    attributes = torch.full((len(setup.labels),), NONE) if setup.attributes is None else setup.attributes
    return group_cells(setup.labels, attributes, setup.classes), (setup.values + 1) * setup.classes
