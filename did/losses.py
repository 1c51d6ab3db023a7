"""The losses and weights of the debiasing methods, for any training loop. `did train` uses these too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rba.core.decisions import NONE
from rba.core.errors import InputError

Q = 0.7
MEMORY = 0.7
_TINY = 1e-8
_BLOCK = 128


def generalized_cross_entropy(logits: Tensor, labels: Tensor, *, q: float = Q) -> Tensor:
    """The loss of LfF's biased network: the mean of (1 - p^q) / q, where p is the label's probability.

    Its gradient is that of the cross-entropy times p^q, so the easy items lead, and the network learns the
    shortcut.

    Args:
        logits: `[B, classes]`.
        labels: The class numbers `[B]`.
        q: Above 0 and at most 1. Near 0 this is the cross-entropy.

    Returns:
        A scalar, in float32.

    Examples:
        >>> round(generalized_cross_entropy(torch.zeros(1, 2), torch.tensor([0])).item(), 3)
        0.549
    """
    if not 0 < q <= 1:
        raise InputError(f"q is {q}: give a number above 0 and at most 1")
    return ((1 - (-q * item_losses(logits, labels)).exp()) / q).mean()


def adjusted_cross_entropy(
    logits: Tensor, biased_logits: Tensor, labels: Tensor, *, reduction: str = "mean"
) -> Tensor:
    """The classifier's loss under `adjusted`: the cross-entropy of its logits plus the biased network's.

    The classifier gains nothing by learning what the biased network knows. Train that network with the plain
    cross-entropy on destroyed inputs, as no gradient reaches it from here, and predict without it.

    Args:
        logits: The classifier's, `[B, classes]`.
        biased_logits: The biased network's, for the destroyed versions of the same inputs.
        labels: The class numbers `[B]`.
        reduction: `mean`, `sum` or `none`, as in torch's `cross_entropy`.

    Returns:
        The loss, in float32.

    Example:
        An item that the shortcut explains leaves the classifier little to learn.

        >>> shortcut = torch.tensor([[5.0, 0.0]])
        >>> round(adjusted_cross_entropy(torch.zeros(1, 2), shortcut, torch.tensor([0])).item(), 3)
        0.007
    """
    if logits.shape != biased_logits.shape:
        raise InputError(
            f"the logits have shape {list(logits.shape)} and the biased ones {list(biased_logits.shape)}: "
            "give both networks the same batch and classes"
        )
    return cross_entropy(logits + biased_logits.detach().float().log_softmax(1), labels, reduction=reduction)


class DifficultyWeights(nn.Module):
    """LfF's weight for each training item: how much harder the biased network finds it than the classifier.

    The weight is b / (b + d), equation 4 of the DiD paper. Here b and d are the two networks' running
    cross-entropies on the item, each divided by the largest in its class. Move the module to your device,
    and save its `state_dict` with your checkpoint.

    Args:
        labels: The class numbers `[N]` of the whole training set.
        memory: The share of an item's running loss that it keeps on each visit.
        gather: With several processes, a function that joins a tensor over them, such as Accelerate's
            `accelerator.gather`.

    Examples:
        >>> weigh = DifficultyWeights([0, 0, 1])
        >>> rows, biased, own = torch.tensor([0, 1]), torch.tensor([0.0, 3.0]), torch.tensor([1.0, 1.0])
        >>> weigh(rows, biased, own).tolist()
        [0.0, 0.5]
    """

    labels: Tensor
    slots: Tensor
    block_labels: Tensor
    running: Tensor
    seen: Tensor

    def __init__(
        self,
        labels: Tensor | Sequence[int],
        *,
        memory: float = MEMORY,
        gather: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        labels = torch.as_tensor(labels).cpu()
        if labels.ndim != 1 or labels.is_floating_point() or not len(labels) or labels.min() < 0:
            raise InputError("the labels must be a class number, 0 or more, for each training item")
        if not 0 <= memory < 1:
            raise InputError(f"memory is {memory}: give a number from 0 to below 1")
        labels = labels.long()
        # Each block of slots holds one class. A class's largest loss is then a dense maximum over blocks,
        # where a scatter over all items is slow.
        sizes = torch.bincount(labels)
        padding = -sizes % _BLOCK
        slots = labels.argsort(stable=True).argsort() + (padding.cumsum(0) - padding)[labels]
        block_labels = torch.arange(len(sizes)).repeat_interleave((sizes + padding) // _BLOCK)
        self.classes, self.memory, self.gather = len(sizes), memory, gather
        for name, table in {"labels": labels, "slots": slots, "block_labels": block_labels}.items():
            self.register_buffer(name, table, persistent=False)
        self.register_buffer("running", torch.zeros(2, len(block_labels) * _BLOCK))
        self.register_buffer("seen", torch.zeros(len(labels), dtype=torch.bool))

    @torch.no_grad()
    def forward(self, rows: Tensor, biased_losses: Tensor, losses: Tensor) -> Tensor:
        """Record a batch's losses, and weigh its items.

        Args:
            rows: The items' positions in the training set, `[B]`.
            biased_losses: The biased network's cross-entropy on each item, `[B]`.
            losses: The classifier's, `[B]`.

        Returns:
            The weights `[B]`, from 0 to 1 and without a gradient. Minimise `(weights * losses).mean()`.
        """
        if not rows.shape == biased_losses.shape == losses.shape:
            raise InputError('give a row number and two losses for each item: pass reduction="none"')
        every_row, new = rows, torch.stack([biased_losses, losses], dim=1).float()
        if self.gather:
            every_row, new = self.gather(rows), self.gather(new)
        slots = self.slots[every_row]
        self.running[:, slots] = torch.lerp(new.T, self.running[:, slots], self.memory * self.seen[every_row])
        self.seen.index_fill_(0, every_row.to(self.seen.device), True)
        in_blocks = self.running.view(2, -1, _BLOCK).amax(2)
        largest = self.running.new_full((2, self.classes), _TINY)
        largest.scatter_reduce_(1, self.block_labels.expand(2, -1), in_blocks, "amax")
        b, d = self.running[:, self.slots[rows]] / largest[:, self.labels[rows]]
        return b / (b + d + _TINY)


# The functions below take labels `[N]`, or label sets `[N, L]`, in which each label counts by itself.


def item_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits.float(), labels, reduction="none")


def totals(cells: Tensor, count: int, values: Tensor | None = None) -> Tensor:
    """`[count, ...]`: the sum of `values`, or the number of items, in each cell."""
    values = torch.ones_like(cells, dtype=torch.float32) if values is None else values.float()
    return values.new_zeros(count, *cells.shape[1:]).scatter_add(0, cells, values)


def balancing(cells: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """`weights`, or ones, scaled to a mean of 1 such that every cell that has any has the same sum."""
    weights = torch.ones_like(cells, dtype=torch.float32) if weights is None else weights
    sums = totals(cells, count, weights)
    return weights / sums.gather(0, cells).clamp(min=1e-12) * len(cells) / (sums > 0).sum(0).clamp(min=1)


def by_item(values: Tensor, labels: Tensor) -> Tensor:
    """A value `[N]` for each item, in the shape of its labels."""
    return values.view(-1, *[1] * (labels.ndim - 1)).expand_as(labels)


def group_cells(labels: Tensor, attributes: Tensor, classes: int) -> Tensor:
    """A number for each pair of class and attribute value. The first `classes` are those without a value."""
    return by_item(attributes - NONE, labels) * classes + labels


def weight_penalty(network: nn.Module, labels: Tensor) -> Tensor:
    """Half the sum of the squared weights, for each label of a set. Biases are free."""
    squares = [weights.square().sum() for weights in network.parameters() if weights.ndim > 1]
    return torch.stack(squares).sum() / (2 * labels[0].numel())
