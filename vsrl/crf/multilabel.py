"""The COCO CRF: a group, and an on or off value for each label."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vsrl.data.spaces import LabelSpace


class LabelSets(NamedTuple):
    """`on[..., L]` says which labels an output has."""

    scores: Tensor
    group: Tensor
    on: Tensor


class MultiLabelCRF(nn.Module):
    """The CRF over a group and a set of labels. It has no weights: put a network before it.

    p(group, labels) is proportional to exp(potential[group] + the sum of potential[group, label] if on).
    Every method takes `potentials[B, size]`: the G groups, then each group's L labels. The paper gives "off"
    a potential too; it folds into the group's, and leaves the same distributions. Given the group the labels
    are independent, so all inference is exact.

    Args:
        space: The labels and groups.

    Examples:
        >>> crf = MultiLabelCRF(LabelSpace(["fork", "kite"], ["man", "woman"]))
        >>> crf.decode(torch.tensor([[1.0, 0.0, -1.0, 0.5, 2.0, -1.0]])).on
        tensor([[ True, False]])
    """

    def __init__(self, space: LabelSpace) -> None:
        super().__init__()
        self.space = space
        self.size = len(space.groups) * (1 + len(space.labels))

    def forward(self, potentials: Tensor, group: Tensor, on: Tensor) -> Tensor:
        """The loss `[B]`: minus the log-probability of `group[B]` and `on[B, L]`. Group -1 is summed out."""
        groups, labels = self.split(potentials)
        scores = groups + labels.masked_fill(~on.bool().unsqueeze(1), 0).sum(dim=2)
        other = (group[:, None] != torch.arange(groups.shape[1], device=group.device)) & (group[:, None] >= 0)
        return self.log_partition(potentials) - scores.masked_fill(other, -torch.inf).logsumexp(dim=1)

    def log_partition(self, potentials: Tensor) -> Tensor:
        """`[B]`: the logarithm of the summed weight of all outputs."""
        return _group_totals(*self.split(potentials)).logsumexp(dim=1)

    def marginals(self, potentials: Tensor) -> Tensor:
        """`[B, size]`: the probability that the output has each group, and each label with each group."""
        groups, labels = self.split(potentials)
        shares = _group_totals(groups, labels).softmax(dim=1)
        return torch.cat([shares, (shares.unsqueeze(2) * labels.sigmoid()).flatten(1)], dim=1)

    def decode(self, potentials: Tensor) -> LabelSets:
        """The most probable output."""
        groups, labels = self.split(potentials)
        scores, group = (groups + labels.clamp(min=0).sum(dim=2)).max(dim=1)
        return LabelSets(scores, group, labels.take_along_dim(group[:, None, None], dim=1)[:, 0] > 0)

    def top_k(self, potentials: Tensor, k: int) -> LabelSets:
        """The k most probable outputs `[B, k]`, best first. Where there are fewer, the rest score -inf."""
        groups, labels = self.split(potentials)
        best = (groups + labels.clamp(min=0).sum(dim=2)).unsqueeze(2)
        scores = functional.pad(best, (0, k - 1), value=-torch.inf)
        on = (labels > 0).unsqueeze(2).expand(-1, -1, k, -1)
        # Only a group's k - 1 least certain labels can differ from its best; a beam over them is exact.
        costs, doubtful = labels.abs().topk(min(k - 1, labels.shape[2]), largest=False)
        every = torch.arange(labels.shape[2], device=labels.device)
        for cost, label in zip(costs.unbind(2), doubtful.unbind(2), strict=True):
            scores, pick = torch.cat([scores, scores - cost.unsqueeze(2)], dim=2).topk(k)
            flip = (pick >= k).unsqueeze(3) & (every == label[:, :, None, None])
            on = on.take_along_dim((pick % k).unsqueeze(3), dim=2) ^ flip
        scores, pick = scores.flatten(1).topk(k)
        return LabelSets(scores, pick // k, on.flatten(1, 2).take_along_dim(pick.unsqueeze(2), dim=1))

    def split(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        """The `group_scores[B, G]` and `label_scores[B, G, L]` of a corpus."""
        if potentials.shape[1:] != (self.size,):
            raise ValueError(f"the potentials have shape {tuple(potentials.shape)}, not [B, {self.size}]")
        shape = len(self.space.groups), len(self.space.labels)
        return potentials[:, : shape[0]], potentials[:, shape[0] :].unflatten(1, shape)


def _group_totals(groups: Tensor, labels: Tensor) -> Tensor:
    return groups - functional.logsigmoid(-labels).sum(dim=2)
