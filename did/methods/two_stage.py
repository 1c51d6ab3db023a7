"""Methods that train a first model, and then learn from its mistakes or refit its last layer."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from did.losses import balancing, by_item, group_cells, item_losses, weight_penalty
from did.methods.base import Batch, Loss, Method, Setup
from did.methods.baselines import ERM, WorstGroupLoss
from did.networks import head

FIRST_PENALTY = 1.0
MOST_UPWEIGHT = 100
BEFORE_FLIPS = 0.25
"""The share of the twins' steps without flips. Untrained, they would flip labels at random for good."""
HELD_OUT = 0.2
SHARPNESS = 4.0
ANCHOR = 1.0


class JTT(ERM):
    """Just train twice (Liu et al. 2021): the second time, a weak first model's mistakes count for more.

    Together they count as much as the other items, but none over 100 times. On features the first model is
    weak by a large penalty, and on images by training for a fifth of the steps.
    """

    weights: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.first, self.gather, self.frozen = setup.network(), setup.gather, setup.frozen
        self.warmup = setup.steps if setup.frozen else max(setup.steps // 5, 1)
        self.register_buffer("weights", torch.ones(setup.labels.shape))

    def loss(self, batch: Batch) -> Loss:
        if batch.step < 0:
            penalty = FIRST_PENALTY * weight_penalty(self.first, batch.labels) if self.frozen else 0
            return Loss(item_losses(self.first(batch.images), batch.labels).mean() + penalty)
        weights = self.weights[batch.rows]
        return Loss((weights * item_losses(self.classifier(batch.images), batch.labels)).mean(), weights)

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        wrong = torch.cat([self.first(batch.images).argmax(1) != batch.labels for batch in batches])
        factor = ((~wrong).sum(0) / wrong.sum(0).clamp(min=1)).clamp(1, MOST_UPWEIGHT)
        weights = 1 + wrong * (factor - 1)
        self.weights.copy_(self.gather(weights / weights.mean(0))[: len(weights)])

    def notes(self) -> list[str]:
        same = bool((self.weights == 1).all())
        return ["JTT's first model gave no mistakes to upweight, so this is plain training."] if same else []


class XRM(ERM):
    """Cross-risk minimisation (Pezeshki et al. 2024): GroupDRO on groups that twin networks discover.

    Each twin trains on half of the items. An item's label flips to what the twin that has not seen it
    predicts, the more often the surer that is. A group is a class, and whether either twin ends up wrong.
    """

    in_first: Tensor
    flipped: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classes, self.gather, self.warmup = setup.classes, setup.gather, setup.steps
        self.twins = nn.ModuleList([setup.network(), setup.network()])
        self.register_buffer("in_first", torch.randperm(len(setup.labels)) % 2 == 0)
        self.register_buffer("flipped", setup.labels.clone())
        self.worst_group = WorstGroupLoss(setup.labels.clone(), 2 * setup.classes, setup.gather)

    def loss(self, batch: Batch) -> Loss:
        if batch.step >= 0:
            return self.worst_group(item_losses(self.classifier(batch.images), batch.labels), batch.rows)
        a, b = (twin(batch.images).float() for twin in self.twins)
        labels = self.flipped[batch.rows]
        in_a = by_item(self.in_first[batch.rows], labels).unsqueeze(1)
        sureness, predicted = torch.where(in_a, b, a).detach().softmax(1).max(1)
        flips = torch.rand_like(sureness) < (sureness * self.classes - 1) / (self.classes - 1)
        flips &= batch.step + self.warmup >= BEFORE_FLIPS * self.warmup
        self.flipped[self.gather(batch.rows)] = self.gather(torch.where(flips, predicted, labels))
        return Loss((balancing(labels, self.classes) * item_losses(torch.where(in_a, a, b), labels)).mean())

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        cells = []
        for batch in batches:
            a, b = (twin(batch.images).argmax(1) != batch.labels for twin in self.twins)
            cells.append((a | b) * self.classes + batch.labels)
        self.worst_group.regroup(self.gather(torch.cat(cells))[: len(self.flipped)])


class LastLayer(Method):
    """The warm-up trains the whole classifier. From step 0 on, only its head learns."""

    uses_destruction, takes_label_sets = False, True
    classifier: nn.Sequential

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classes, self.gather, self.warmup = setup.classes, setup.gather, setup.steps
        (encoder, width), sets = setup.encoder(), setup.labels.ndim > 1
        self.classifier = nn.Sequential(
            encoder, head(width, setup.labels[0].numel() if sets else setup.classes, sets)
        )

    @abstractmethod
    def item_weights(self, batch: Batch) -> Tensor: ...

    def loss(self, batch: Batch) -> Loss:
        encoder, last = self.classifier
        with torch.set_grad_enabled(batch.step < 0):
            features = encoder.train(batch.step < 0)(batch.images)
        return Loss((self.item_weights(batch) * item_losses(last(features), batch.labels)).mean())


class DFR(LastLayer):
    """Deep feature reweighting (Kirichenko et al. 2023): refit on dev, with every group counting the same."""

    needs_attributes = "dev"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.cells = (setup.values + 1) * setup.classes
        if not list(self.classifier[0].parameters()):
            self.warmup = 0

    def item_weights(self, batch: Batch) -> Tensor:
        if batch.step < 0:
            return torch.ones_like(batch.labels)
        assert batch.attributes is not None
        return balancing(group_cells(batch.labels, batch.attributes, self.classes), self.cells)


class AFR(LastLayer):
    """Automatic feature reweighting (Qiu et al. 2023): refit on a fifth of the items, which was held out.

    An item's weight is exp(-4 p), where p is the first fit's probability of its label. Classes count alike.
    An L2 penalty holds the layer near its first fit.
    """

    held_out: Tensor
    weights: Tensor
    first_fit: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Every fifth item in a random order within each class, so that small classes are in both parts.
        order = torch.randperm(len(setup.labels))
        order = order[setup.labels.view(len(order), -1)[order, 0].argsort(stable=True)]
        self.register_buffer("held_out", order.argsort() % round(1 / HELD_OUT) == 0)
        self.register_buffer("weights", by_item(~self.held_out, setup.labels) / (1 - HELD_OUT))
        self.register_buffer("first_fit", torch.zeros_like(self._layer()))

    def loss(self, batch: Batch) -> Loss:
        drift = (self._layer() - self.first_fit).square().sum() / (2 * batch.labels[0].numel())
        return Loss(super().loss(batch).total + ANCHOR * (batch.step >= 0) * drift)

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        self.first_fit.copy_(self._layer())
        losses, labels = map(
            torch.cat,
            zip(
                *((item_losses(self.classifier(b.images), b.labels), b.labels) for b in batches), strict=True
            ),
        )
        weights = (-SHARPNESS * (-losses).exp()).exp() * by_item(self.held_out, labels)
        self.weights.copy_(self.gather(balancing(labels, self.classes, weights))[: len(labels)])

    def item_weights(self, batch: Batch) -> Tensor:
        return self.weights[batch.rows]

    def _layer(self) -> Tensor:
        return next(self.classifier[1].parameters())
