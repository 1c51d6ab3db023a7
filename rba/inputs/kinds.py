"""The kinds of score, and the one formula that turns each into log-scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from rba.core.arrays import Bools, Floats
from rba.core.errors import InputError
from rba.structures.validation import LARGEST_SCORE

PROBABILITY, LOGIT, POINTS, DECISION = "probability", "logit", "points", "decision"

SUM_TOLERANCE = 0.02
"""How far rounded probabilities may sum from 1."""
UNHEARD_OF = 12.0
"""Points that lie this many log-odds from the cutoff, 160,000 to 1, are beyond the end of their scale."""

FEW_SCORES = 50
"""Fewer logits than this may all lie between 0 and 1 by chance."""
DOUBT = 0.2
"""The part of a hard decision's probability that is spread over all labels, so that it can be changed."""

ROUNDING = 1e-6
SURE = float(-np.log(np.finfo(np.float64).epsneg / 2))
"""The logit that stands for probability 1: above that of any smaller float."""

Name = Annotated[str, Meta(pattern=r"^[^\ud800-\udfff]*[^\s\ud800-\udfff][^\ud800-\udfff]*$")]
"""A label, group or column. A stored rule is checked against annotations like this one."""

Blame = Callable[[int, int, str], InputError]
"""Makes the error for a row and a column of scores, from its cause."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scale:
    """How a model's raw scores become log-scores, of which the highest wins.

    Attributes:
        score_kind: "probability", "logit", "points", or "decision" for hard decisions of 0 and 1.
        positive: For a yes or no, the label that the one score stands for.
        multi_label: Each label is on or off on its own.
        thresholds: For such labels, the probability above which the deployed model says yes. Default: 0.5.
        lower_is_better: A low score, and not a high one, stands for the label.
        points: For points, the model's cutoff and the log-odds that one point is worth.
    """

    score_kind: Annotated[str, Meta(pattern=r"^(probability|logit|points|decision)\Z")] = LOGIT
    positive: Name | None = None
    multi_label: bool = False
    thresholds: Mapping[Name, Annotated[float, Meta(gt=0, lt=1)]] = field(default_factory=dict)
    lower_is_better: bool = False
    points: (
        tuple[Annotated[float, Meta(gt=-1e100, lt=1e100)], Annotated[float, Meta(gt=0, lt=1e100)]] | None
    ) = None

    @property
    def slope(self) -> float:
        """The log-odds of a yes that one more point is worth."""
        worth = self.points[1] if self.points else 1.0
        return -worth if self.lower_is_better else worth

    def log_scores(self, values: Floats, labels: Sequence[str]) -> Floats:
        """Log-scores from raw scores, with the thresholds taken off.

        The last axis of `values` has the `labels`. A yes or no comes as one column or as the pair (no, yes),
        and always leaves as that pair.
        """
        if self.score_kind == DECISION:
            values = softened(values, 2 if self.positive is not None or self.multi_label else len(labels))
        chances = self.score_kind in (PROBABILITY, DECISION)
        if self.positive is None and not self.multi_label:
            return log(values) if chances else values
        if self.positive is not None:
            labels = [self.positive]
            if values.shape[1] == 2:
                values, chances = _log_odds(values) if chances else np.diff(values), False
        if self.points is not None:
            odds = (values - self.points[0]) * self.slope
        else:
            if self.lower_is_better:
                values = 1 - values if chances else -values
            # A label that switches on and off has no way to say "always on".
            odds = values if not chances else np.minimum(logit(values), SURE if self.multi_label else np.inf)
            if self.thresholds:
                odds = odds - threshold_logits(self.thresholds, labels).astype(odds.dtype)
        if self.multi_label:
            return odds
        pair = np.concatenate([-odds, odds], axis=1)
        return np.minimum(pair, 0, out=pair)

    def score_at(self, probability: Any) -> Any:
        """For a yes or no, the raw score that has this probability of a yes. Logits give a probability."""
        if self.points is not None:
            odds = logit(np.array(probability, float, ndmin=1))
            odds -= threshold_logits(self.thresholds, [str(self.positive)])
            return self.points[0] + odds.reshape(np.shape(probability)) / self.slope
        own = 1 - probability if self.lower_is_better else probability
        return np.clip((own - DOUBT / 2) / (1 - DOUBT), 0, 1) if self.score_kind == DECISION else own

    def scale_for(self, score_kind: str | None = None) -> Scale:
        """This scale alone, for scores that may be stated to be of another kind."""
        scale = Scale(**{each.name: getattr(self, each.name) for each in fields(Scale)})
        kinds = (self.score_kind, score_kind)
        # Wide logits are stored as points, and probabilities of 0 and 1 as decisions.
        stored_so = kinds in ((POINTS, LOGIT), (DECISION, PROBABILITY))
        if score_kind in (None, "auto", self.score_kind) or stored_so:
            return scale
        if set(kinds) != {PROBABILITY, LOGIT}:
            raise InputError(
                f"the rule was fitted on scores of the kind {self.score_kind!r}, and cannot read those of "
                f"the kind {score_kind!r}: give it scores as it was fitted on, or calibrate again"
            )
        return replace(scale, score_kind=str(score_kind))

    def check(self, values: Floats, blame: Blame) -> None:
        """Refuse the first raw score that cannot be of this kind, and an item that has no label left."""
        chances, lowest, highest = self.score_kind in (PROBABILITY, DECISION), values.min(), values.max()
        if not float(highest) < LARGEST_SCORE:
            check_finite(values, blame)
        if chances and (lowest < -ROUNDING or highest > 1 + ROUNDING):
            cause = "is not a probability: correct it, or pass --score-kind logit"
            raise blame(*_first(~is_probability(values)), cause)
        floor = 0 if chances else -np.inf
        one_of_several = lowest <= floor and not self.multi_label and values.shape[1] > 1
        if one_of_several and (bare := values.max(axis=1, keepdims=True) <= floor).any():
            cause = "is like the others, so every option is forbidden: allow one, or remove the item"
            raise blame(*_first(bare), cause)

    def refuse_probabilities(self, values: Floats) -> None:
        """Probabilities pass for logits and for points, and would meet a rule on quite another scale."""
        if self.score_kind in (PROBABILITY, DECISION) or (self.points and 0 < self.points[0] < 1):
            return
        values, alone = values[:1000], self.multi_label or values.shape[1] == 1
        if values.min() < 0:
            return
        exact = not alone and values.max() <= 1 and np.abs(values.sum(axis=1) - 1).max() < 1e-5
        if exact or surely_probabilities(values, independent=alone) or self._off_the_scale(values):
            raise InputError(
                f"the rule was fitted on {'points' if self.points else 'logits'}, and these scores look like "
                "probabilities: say which they are with --score-kind (in Python, score_kind=)"
            )

    def _off_the_scale(self, values: Floats) -> bool:
        """Whether these are fractions of one point, on a scale such as 300 to 850 where nobody has so few."""
        if self.points is None or self.points[0] * self.points[1] < UNHEARD_OF:
            return False
        return bool(values.max() <= 1 and (values % 1).any())


def check_finite(values: Floats, blame: Blame) -> None:
    """Refuse the first score that is NaN or +inf, whichever column it is in."""
    if (bad := ~(values < np.float64(LARGEST_SCORE))).any():
        row, column = _first(bad)
        cause = "is empty or NaN" if np.isnan(values[row, column]) else "is +inf or too large"
        raise blame(row, column, f"{cause}: give a finite score, or -inf to forbid")


def _first(cells: Bools) -> tuple[int, int]:
    return divmod(int(cells.argmax()), cells.shape[1])


def log(probabilities: Floats) -> Floats:
    """0 becomes -inf, which forbids."""
    with np.errstate(divide="ignore"):
        return np.log(np.clip(probabilities, 0, 1))


def logit(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, 0, 1)
    with np.errstate(divide="ignore"):
        logits = np.log(clipped)
        logits -= np.log1p(np.negative(clipped, out=clipped), out=clipped)
    return logits


def threshold_logits(thresholds: Mapping[str, float], labels: Sequence[str]) -> Floats:
    """What to take off each label's logit. The default, 0.5, gives exactly 0."""
    return logit(np.array([thresholds.get(label, 0.5) for label in labels]))


def softened(decisions: Any, labels: int = 2) -> Any:
    """The probabilities that stand for hard decisions: 0.1 and 0.9 for a yes or no."""
    return DOUBT / labels + (1 - DOUBT) * decisions


def _log_odds(pairs: Floats) -> Floats:
    """Of (no, yes). Where the yes says all, it gives exactly what it would give alone."""
    no, yes = pairs[:, :1], pairs[:, 1:]
    return np.where((np.abs(no + yes - 1) < 1e-12) & (no > 1e-6), logit(yes), log(yes) - log(no))


def is_probability(values: Floats) -> Bools:
    return (values >= -ROUNDING) & (values <= 1 + ROUNDING)


def sums_to_one(values: Floats) -> Bools:
    """For each row. Many columns gather more rounding."""
    tolerance = min(max(SUM_TOLERANCE, 0.002 * np.sqrt(values.shape[1])), 0.1) + ROUNDING
    with np.errstate(invalid="ignore", over="ignore"):
        return is_probability(values).all(axis=1) & (np.abs(values.sum(axis=1, dtype=float) - 1) <= tolerance)


def surely_probabilities(values: Floats, *, independent: bool) -> bool:
    """Whether `values[N, L]` look more like probabilities than logits would by chance."""
    proper = is_probability(values) if independent else sums_to_one(values)
    return values.size >= FEW_SCORES and bool(proper.all())
