"""Fit the head for label sets in closed form, and set thresholds at which rare labels are predicted too.

A label with ten positives among a thousand images seldom reaches a probability of one half, so the likeliest
output never has it, and its bias cannot be measured. Its threshold is a bias term, so the model stays a CRF.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vsrl.crf.model import OWN_WEIGHT, Head
from vsrl.crf.multilabel import MultiLabelCRF

MOST_RANK = 8192
"""The smaller of the images and the features. The decomposition grows with its cube."""
PENALTIES = torch.logspace(-3, 3, 13).tolist()
MOST_CALIBRATED = 2**22
"""The potentials on which the scales are fitted. These are a few numbers for each label."""
SPREAD = 0.5
"""The prior deviation of a label's log-slope from the common one, and of a group's own log-odds."""
ROUNDS = 3


class _Ridge(NamedTuple):
    """`left_out[N, K]` are each image's scores from the fit without that image."""

    weight: Tensor
    left_out: Tensor


def fit_head(head: Head, crf: MultiLabelCRF, features: Tensor, group: Tensor, on: Tensor) -> Tensor:
    """Set the weights of a head that has been started, and give each image's leave-one-out potentials.

    Ridge regression gives each label and each group a score. Their scales, and the ties between groups and
    labels, are then fitted by the CRF's likelihood, on the leave-one-out scores.
    """
    groups, labels = len(crf.space.groups), len(crf.space.labels)
    members = functional.one_hot(group.clamp(min=0), groups).double()
    members[group < 0] = members[group >= 0].mean(0)
    inputs = (features.double() - head.centre) / head.scale
    centre = inputs.mean(0)
    for_groups, for_labels = _regress(inputs.sub_(centre), members, on.double())
    slopes, own = _fit_scales(crf, for_groups.left_out, for_labels.left_out, group, on)
    weight = torch.cat([for_groups.weight, for_labels.weight], dim=1).T * slopes[:, None]
    # The head's rows are the groups, each group's own part of each label, and the shared part.
    shared = torch.cat([torch.arange(groups), groups + groups * labels + torch.arange(labels)])
    with torch.no_grad():
        head.bias.copy_(torch.cat([own[:groups], own[groups:] / OWN_WEIGHT, torch.zeros(labels)]))
        head.weight[shared] = weight.float()
        head.bias[shared] -= (weight @ centre).float()
    return _potentials(crf, for_groups.left_out, for_labels.left_out, slopes, own).float()


def thresholds(crf: MultiLabelCRF, potentials: Tensor, on: Tensor) -> Tensor:
    """What to take off each label's potentials, so that it is predicted as often as it occurs."""
    groups, labels = crf.split(potentials)
    occurs, cuts = on.sum(0, keepdim=True), torch.zeros(on.shape[1])
    for _ in range(ROUNDS):  # The thresholds can change an image's group, and with it the potentials.
        group = (groups + (labels - cuts).clamp(min=0).sum(2)).argmax(1)
        ranked = labels[torch.arange(len(group)), group].sort(0, descending=True).values
        between = ranked.gather(0, (occurs - 1).clamp(min=0)) + ranked.gather(
            0, occurs.clamp(max=len(on) - 1)
        )
        # A label that is always or never there, or whose potentials tell no image apart, stays as it is.
        settled = (occurs == 0) | (occurs == len(on)) | (ranked[:1] - ranked[-1:] < 1e-4)
        cuts = (between / 2).masked_fill(settled, 0)[0]
    return cuts


def _regress(inputs: Tensor, *targets: Tensor) -> list[_Ridge]:
    """For each block of targets, the fit with the least leave-one-out error. Its scores have deviation 1."""
    count, width = inputs.shape
    values, vectors = torch.linalg.eigh(inputs.T @ inputs if width <= count else inputs @ inputs.T)
    values, vectors = values[values > 1e-9], vectors[:, values > 1e-9]
    directions = vectors if width <= count else inputs.T @ vectors / values.sqrt()
    rotated = inputs @ directions
    leverages = rotated.square() @ (1 / (values[:, None] + torch.tensor(PENALTIES))) + 1 / count
    fits = []
    for target in targets:
        target = target - target.mean(0)
        projected, best, least = rotated.T @ target, _Ridge(target, target), torch.inf
        for penalty, leverage in zip(PENALTIES, leverages.T[:, :, None], strict=True):
            weight = projected / (values[:, None] + penalty)
            left_out = (rotated @ weight - leverage * target) / (1 - leverage).clamp(min=1e-9)
            if (error := float((left_out - target).square().sum())) < least:
                best, least = _Ridge(weight, left_out), error
        deviation = best.left_out.std(0, correction=0).clamp(min=1e-6)
        fits.append(_Ridge(directions @ best.weight / deviation, best.left_out / deviation))
    return fits


def _potentials(crf: MultiLabelCRF, groups: Tensor, labels: Tensor, slopes: Tensor, bias: Tensor) -> Tensor:
    count = len(crf.space.groups)
    return torch.cat([groups * slopes[:count], (labels * slopes[count:]).repeat(1, count)], dim=1) + bias


@torch.enable_grad()
def _fit_scales(
    crf: MultiLabelCRF, groups: Tensor, labels: Tensor, group: Tensor, on: Tensor
) -> tuple[Tensor, Tensor]:
    """Each score's slope `[G + L]` and each potential's bias, by the likelihood with weak priors."""
    every = 1 + len(on) * crf.size // MOST_CALIBRATED
    groups, labels, group, on = (values[::every] for values in (groups, labels, group, on))
    count, odds = groups.shape[1], ((on.sum(0) + 0.5) / (len(on) + 1)).logit()
    shapes = [(2,), labels.shape[1:], (count,), odds.shape, (count, len(odds))]
    common, apart, group_bias, shared, own = parts = [
        torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in shapes
    ]

    def scales() -> tuple[Tensor, Tensor]:
        slopes = torch.cat([common[:1].expand(count), common[1] + apart]).exp()
        return slopes, torch.cat([group_bias, (odds + shared + own).flatten()])

    def loss() -> Tensor:
        optimizer.zero_grad()
        prior = (
            (apart.square().sum() + own.square().sum()) / SPREAD**2
            + common.square().sum()
            + shared.square().sum() / 25
        )
        total = (crf(_potentials(crf, groups, labels, *scales()), group, on).sum() + prior / 2) / len(on)
        total.backward()
        return total

    optimizer = torch.optim.LBFGS(parts, max_iter=100, history_size=20, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    slopes, bias = scales()
    return slopes.detach(), bias.detach()
