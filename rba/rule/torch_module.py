"""A rule as a PyTorch module, which runs on the model's device and is exported with it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rba.core.arrays import Floats, from_tensors
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import listing, lookup
from rba.inputs import kinds
from rba.inputs.groups import band_names, read_membership
from rba.inputs.new_items import read_group_values
from rba.rule.terms import Terms
from rba.structures.draws import BASE, MODULUS, draws_of, salt, scrambled

_DIGITS = 19
"""Of the largest 64-bit id."""


class RuleModule(torch.nn.Module):
    """Adjusts a model's scores so that the highest is the label that `Rule.apply` gives.

    `Rule.to_module` makes one. It computes in float64 whatever the model's type is, so that near ties fall as
    they do in `apply`. On Apple's MPS, which has no float64, it computes in float32.

    Attributes:
        labels: The labels of the columns that it takes and gives.
        groups: The groups, in the order that numbers them.
    """

    gains: Tensor
    shifts: Tensor
    codes: Tensor
    places: Tensor
    edges: Tensor
    salts: Tensor
    tens: Tensor
    powers: Tensor

    def __init__(self, rule: Terms, score_kind: str | None = None) -> None:
        super().__init__()
        if rule.temperature and rule.draws != "polynomial":
            raise InputError(
                "this rule is from an earlier release, and splits ties by a hash that a module cannot "
                "compute: calibrate again, or use rule.apply"
            )
        self.labels, self.groups = rule.labels, rule.groups
        self._rule, self._scale, self._stated = rule, rule.scale_for(score_kind), score_kind is not None
        edges = rule.bands[0] if len(rule.bands) == 1 else ()
        numbers = {NONE: len(rule.groups)} | _group_numbers(rule.groups, edges)
        buffers = {
            "gains": self._gains(rule.groups),
            "shifts": kinds.threshold_logits(rule.thresholds, rule.labels),
            "codes": np.array(list(numbers)),
            "places": np.array(list(numbers.values())),
            "edges": np.array(edges, dtype=float),
            "salts": np.array([salt(label) for label in rule.labels]),
            "tens": np.array([10**place for place in range(_DIGITS)]),
            "powers": np.array([pow(BASE, place, MODULUS) for place in range(_DIGITS)]),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, scores: Tensor, group: Any, id: Any = None) -> Tensor:
        """The adjusted scores, `[items, labels]`. For label sets, a label is on where its score is above 0.

        Args:
            scores: The model's scores, `[items, labels]`; for a yes or no also `[items]`.
            group: Each item's place in `groups`, or -1 for no group. Where the groups are whole numbers or
                bands of a number, it is that number. For a blind rule it is P(group), `[items, groups]`.
                Outside an export it may also be whatever `Rule.apply` takes, such as a list of names.
            id: A whole number for each item, by which a rule with a `temperature` splits ties. The default is
                its row number, as in `Rule.apply`.
        """
        rule, shifts = self._rule, _moved(self.shifts, scores.device)
        scores = scores[:, None] if scores.ndim == 1 else scores
        if scores.ndim != 2 or scores.shape[1] not in (len(self.labels), 1 if rule.positive else -1):
            raise InputError(
                f"scores has shape {tuple(scores.shape)}: give a column for each of {listing(self.labels)}"
            )
        if _is_eager() and len(scores):
            self._check(scores)
        own = self._log_scores(scores.to(shifts.dtype), shifts)
        chances = (own + shifts).sigmoid() if rule.multi_label else (own + shifts).softmax(dim=1)
        if rule.objective == "accuracy":
            cutoffs = shifts.sigmoid()
            gained = 2 * (chances - cutoffs) if rule.multi_label else chances + (1 - 2 * cutoffs)
            own = torch.where(own == -torch.inf, own, gained)
        offsets, slopes = self._by_group(group, own).chunk(2, dim=1)
        adjusted = own + (offsets + slopes * chances)
        return adjusted + rule.temperature * self._noise(id, own) if rule.temperature else adjusted

    def _check(self, scores: Tensor) -> None:
        values = from_tensors(scores)

        def blame(row: int, column: int, cause: str) -> InputError:
            way_out = 'make the module with to_module(score_kind="logit")'
            return InputError(
                f"scores, item {row}: a score {cause.replace('pass --score-kind logit', way_out)}"
            )

        self._scale.check(values, blame)
        if not self._stated:
            self._scale.refuse_probabilities(values)

    def _log_scores(self, values: Tensor, shifts: Tensor) -> Tensor:
        """`Scale.log_scores`, in torch."""
        scale, width = self._scale, len(self.labels)
        independent = scale.multi_label or scale.positive is not None
        if scale.score_kind == kinds.DECISION:
            values = kinds.softened(values, 2 if independent else width)
        chances = scale.score_kind in (kinds.PROBABILITY, kinds.DECISION)
        if not independent:
            return values.clamp(0, 1).log() if chances else values
        yes = self.labels.index(scale.positive) if scale.positive else 0
        if scale.positive and values.shape[1] == 2:
            no, values = values[:, 1 - yes, None], values[:, yes, None]
            values = values / (values + no) if chances else values - no
        if scale.points is not None:
            odds = (values - scale.points[0]) * scale.slope
        else:
            if scale.lower_is_better:
                values = 1 - values if chances else -values
            odds = values.clamp(0, 1).log() - (-values.clamp(0, 1)).log1p() if chances else values
            if scale.multi_label:
                return (odds.clamp(max=kinds.SURE) if chances else odds) - shifts
            odds = odds - shifts[yes]
        return torch.cat([-odds, odds] if yes else [odds, -odds], dim=1).clamp(max=0)

    def _gains(self, groups: Sequence[str]) -> Floats:
        """A row for each group and a last for no group: the offsets of the labels, and then their slopes."""
        penalty, columns = self._rule.charges(self.labels, groups)
        gains = np.zeros((len(groups) + 1, 2, len(self.labels)))
        gains[:-1, 0] = -penalty[:, columns.block("all")].T
        if self._rule.ungrouped is not None:
            gains[-1, 0] = self._rule.ungrouped
        if self._rule.slopes is not None:
            gains[:-1, 1] = -penalty[:, columns.block("true")].T
        return gains.reshape(len(gains), -1)

    def _by_group(self, group: Any, like: Tensor) -> Tensor:
        """Each item's row of the gains."""
        gains = self.gains.to(like)
        if self._rule.blind:
            if _is_eager():
                group = torch.from_numpy(read_membership(group, self.groups, len(like)))
            total = group.to(like).nan_to_num().sum(dim=1, keepdim=True)
            return torch.where(total > 0, (group.to(like) / total) @ gains[:-1], gains[-1])
        if not isinstance(group, Tensor):
            names = read_group_values(self._rule, group, None, len(like), unknown=False)
            return torch.from_numpy(self._gains(names.values)[names.codes]).to(like)
        if group.shape != like.shape[:1]:
            raise InputError(f"group has shape {tuple(group.shape)}: give one number for each item")
        group, codes = group.to(like.device), self.codes.to(like.device)
        if len(self.edges):
            band = (group.to(like)[:, None] >= self.edges.to(like)).sum(dim=1)
            group = torch.where(group.isnan(), NONE, band)
        fits = group[:, None] == codes
        if _is_eager() and not (known := fits.any(dim=1)).all():
            raise InputError(
                f"the group {group[~known][0].item()} is not among the rule's: give the number of one of "
                f"{listing(self.groups)}, or -1 for no group"
            )
        # In an export, an unknown group points past the table, and so fails.
        rows = self.places.to(like.device)[fits.long().argmax(dim=1)]
        return gains[torch.where(fits.any(dim=1), rows, len(gains))]

    def _noise(self, ids: Any, like: Tensor) -> Tensor:
        """`draws.noise`, in torch."""
        ids = torch.arange(like.shape[0], device=like.device) if ids is None else ids
        if _is_eager():
            draws = torch.from_numpy(draws_of(np.asarray(from_tensors(ids)), self._rule.seed)).to(like.device)
        else:
            tens, powers = self.tens.to(like.device), self.powers.to(like.device)
            size = ids.long().abs()[:, None]
            written = (size >= tens) | (tens == 1)
            # The minus sign stands one place before the first digit.
            sign = (ids < 0) * ord("-") * (powers[written.sum(dim=1) - 1] * BASE % MODULUS)
            digits = (size // tens % 10 + ord("0")) * written * powers
            draws = (digits.sum(dim=1) + sign + salt(str(self._rule.seed))) % MODULUS
        uniform = (scrambled(draws[:, None] + self.salts.to(like.device)).to(like.dtype) + 0.5) / MODULUS
        noise: Tensor = (uniform / (1 - uniform)).log() if self._rule.multi_label else -(-uniform.log()).log()
        return noise

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> RuleModule:
        """Follow the model to its device, but not to a narrower type."""
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, _moved(buffer, fn(torch.zeros(0, device=buffer.device)).device))
        return self

    def extra_repr(self) -> str:
        return f"{len(self.labels)} labels, {len(self.groups)} groups, scores as {self._scale.score_kind}"


def _moved(values: Tensor, device: torch.device) -> Tensor:
    """MPS has no float64."""
    return (values.float() if device.type == "mps" and values.is_floating_point() else values).to(device)


def _group_numbers(groups: Sequence[str], edges: Sequence[float]) -> dict[int, int]:
    """From the number that stands for a group in a tensor to its place among the `groups`."""
    if edges:
        places = lookup(band_names(edges), groups).tolist()
        return {band: place for band, place in enumerate(places) if place >= 0}
    numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", group) for group in groups)
    return {int(group) if numbered else place: place for place, group in enumerate(groups)}


def _is_eager() -> bool:
    """Whether values can be looked at, as they cannot while a graph is made."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
