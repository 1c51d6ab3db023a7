"""Logit adjustment by a network that sees only destroyed inputs."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from did.losses import adjusted_cross_entropy, balancing, item_losses, totals
from did.methods.base import Batch, Loss, Method, Setup

FOLDS = 3
WEAK, STRONG = 0.4, 0.6
"""From one share of plain heads' skill to the other, the biased heads' scale grows from calibrated to 1."""
_LEAST_SKILL = 0.5
UNMOVED, MISLED = 0.15, 0.25
"""As plain heads follow the biased ones from this often to that, the adjustment grows from none to full."""


class Adjusted(Method):
    """Minimise CE(b(destroyed x), y) + CE(f(x) + log softmax b(destroyed x), y), the second for f only.

    b learns P(class | what survives destruction), so f gains nothing by learning that again, and predicts
    alone. Where the shortcut says nothing, b is flat and f trains as in ERM: no neutral example is lost.
    This is the product of experts of Clark et al. (2019) and uLA (Tsirigotis et al. 2023), with DiD's b.

    Frozen features have one view of each item, which b would learn by heart. There b is `CrossFitted` first.
    """

    needs_destruction, takes_label_sets = True, True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier = setup.network()
        self.biased = CrossFitted(setup) if setup.frozen else setup.network()
        self.warmup = setup.steps if setup.frozen else 0

    def loss(self, batch: Batch) -> Loss:
        if batch.step < 0:
            assert isinstance(self.biased, CrossFitted)
            return Loss(self.biased.loss(batch))
        shortcut = self.biased_logits(batch)
        biased = item_losses(shortcut, batch.labels)
        weights: Tensor | float = 1.0
        if isinstance(self.biased, CrossFitted):
            shortcut, weights = self.biased.adjustment(batch.rows)
        losses = adjusted_cross_entropy(
            self.classifier(batch.images), shortcut, batch.labels, reduction="none"
        )
        # There is no explicit weight. Its counterpart is the probability that the shortcut leaves to explain.
        return Loss((weights * losses).mean() + biased.mean(), 1 - (-biased.detach()).exp())

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        assert isinstance(self.biased, CrossFitted)
        self.biased.settle(batches)

    def biased_logits(self, batch: Batch) -> Tensor:
        return self.biased(batch if isinstance(self.biased, CrossFitted) else batch.destroyed)


class CrossFitted(nn.Module):
    """A head for each fold, trained on the other folds, so that no item is judged by a head that saw it.

    Heads that know little are overconfident, and adjusting by them only adds noise. So their logits are
    scaled to be calibrated, unless they explain much of what the same heads explain from intact inputs.

    Heads that know much may have learnt the class itself, as when it is a texture, and adjusting by them
    then discounts real evidence. A shortcut shows in their mistakes: there plain heads tend to give the same
    wrong class. `followed` is the probability that they do, and it decides the adjustment's `strength`.
    """

    folds: Tensor
    log_prior: Tensor
    scale: Tensor
    logits: Tensor
    followed: Tensor
    strength: Tensor
    class_weights: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.classes, self.gather = setup.classes, setup.gather
        self.biased, self.plain = (nn.ModuleList(setup.network() for _ in range(FOLDS)) for _ in range(2))
        self.register_buffer("folds", torch.randperm(len(setup.labels)) % FOLDS)
        self.register_buffer("log_prior", (totals(setup.labels, setup.classes) + 1).log().log_softmax(0))
        self.register_buffer("scale", torch.ones(setup.labels.shape[1:]))
        self.register_buffer("followed", torch.full_like(self.scale, torch.nan))
        self.register_buffer("strength", torch.ones_like(self.scale))
        self.register_buffer("class_weights", balancing(setup.labels, setup.classes), persistent=False)
        self.register_buffer("logits", torch.zeros(len(setup.labels), *self.log_prior.shape))

    def loss(self, batch: Batch) -> Tensor:
        folds, losses = self.folds[batch.rows], []
        for fold, (biased, plain) in enumerate(zip(self.biased, self.plain, strict=True)):
            both = item_losses(biased(batch.destroyed), batch.labels)
            both = both + item_losses(plain(batch.images), batch.labels)
            losses.append((both.view(len(folds), -1).mean(1) * (folds != fold)).mean())
        return torch.stack(losses).sum() / (FOLDS - 1) * FOLDS

    def settle(self, batches: Iterable[Batch]) -> None:
        """Fix each training item's logits."""
        parts = [
            (
                self._unseen(self.biased, b.destroyed, b.rows),
                self._unseen(self.plain, b.images, b.rows),
                b.labels,
            )
            for b in batches
        ]
        biased, plain, labels = map(torch.cat, zip(*parts, strict=True))
        scales = torch.linspace(0, 1, 21, device=labels.device)
        losses = [item_losses(self.log_prior + scale * biased, labels).mean(0) for scale in scales]
        share = self._skill(biased, labels) / self._skill(plain, labels).clamp(min=_LEAST_SKILL)
        say = ((share - WEAK) / (STRONG - WEAK)).clamp(0, 1)
        self.scale.copy_(torch.maximum(scales[torch.stack(losses).argmin(0)], say))
        self.logits.copy_(self.gather(self.log_prior + self.scale * biased)[: len(labels)])
        self.followed.copy_(self.gather(self._followed(biased, plain, labels)[None])[0])
        self.strength.copy_(((self.followed - UNMOVED) / (MISLED - UNMOVED)).clamp(0, 1))

    def adjustment(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """What training adds to the classifier's logits, and the items' weights.

        The logits hold the classes' frequencies. Weights take over that part, so strength 0 is `balanced`.
        """
        return self.strength * self.logits[rows], self.class_weights[rows] ** (1 - self.strength)

    def forward(self, batch: Batch) -> Tensor:
        if self.training:
            return self.logits[batch.rows]
        mean = torch.stack([head(batch.destroyed).float() for head in self.biased]).mean(0)
        new = (batch.rows < 0).view(-1, *[1] * self.log_prior.ndim)
        return torch.where(new, mean, self.logits[batch.rows])

    def _unseen(self, heads: nn.ModuleList, inputs: Tensor, rows: Tensor) -> Tensor:
        """The logits of the head that has not seen each item, less the classes' frequencies."""
        logits = torch.stack([head(inputs).float() for head in heads])
        return logits[self.folds[rows], torch.arange(len(rows), device=rows.device)] - self.log_prior

    def _followed(self, biased: Tensor, plain: Tensor, labels: Tensor) -> Tensor:
        """The plain heads' mean probability of the biased heads' wrong answers. Sure mistakes count most."""
        biased, plain = ((self.log_prior + logits).softmax(1) for logits in (biased, plain))
        top, answer = biased.max(1, keepdim=True)
        sureness = top - biased.gather(1, labels[:, None])
        return ((sureness * plain.gather(1, answer)).sum(0) / sureness.sum(0).clamp(min=1e-6))[0]

    def _skill(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The class-balanced accuracy, from 0 at chance to 1."""
        accuracy = (balancing(labels, self.classes) * (logits.argmax(1) == labels)).mean(0)
        return (accuracy * self.classes - 1) / (self.classes - 1)
