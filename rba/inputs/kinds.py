"""The kinds of score, how to tell them apart, and the one formula that turns each into log-scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from rba.core.arrays import Bools, Floats
from rba.core.errors import InputError
from rba.core.names import listing
from rba.structures.validation import LARGEST_SCORE

PROBABILITY, LOGIT, POINTS, DECISION = "probability", "logit", "points", "decision"

SUM_TOLERANCE = 0.02
"""How far rounded probabilities may sum from 1."""
FEW_SCORES = 50
"""Fewer logits than this may all lie between 0 and 1 by chance."""
DOUBT = 0.2
"""The part of a hard decision's probability that is spread over all labels, so that it can be changed."""

WIDEST = 15.0
"""The log-odds up to which probabilities still tell two close scores apart."""

ROUNDING = 1e-6
SURE = float(-np.log(np.finfo(np.float64).epsneg / 2))
"""The logit that stands for probability 1: above that of any smaller float."""
_STATE_IT = "pass --score-kind probability or --score-kind logit"
_AS_POINTS = (
    "if they are points, such as credit scores, pass --score-kind points and the model's cutoff, as in "
    "--decision-threshold 660; if they are used as they are, such as prices, pass --continuous"
)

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
            odds = (values - self.points[0]) * (-self.points[1] if self.lower_is_better else self.points[1])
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
            odds = (odds - threshold_logits(self.thresholds, [str(self.positive)])).reshape(
                np.shape(probability)
            )
            return self.points[0] + odds / (-self.points[1] if self.lower_is_better else self.points[1])
        own = 1 - probability if self.lower_is_better else probability
        return np.clip((own - DOUBT / 2) / (1 - DOUBT), 0, 1) if self.score_kind == DECISION else own

    def scale_for(self, score_kind: str | None = None) -> Scale:
        """This scale alone, for scores that may be stated to be of another kind."""
        scale = Scale(**{each.name: getattr(self, each.name) for each in fields(Scale)})
        kinds = (self.score_kind, score_kind)
        if score_kind in (None, "auto", self.score_kind) or kinds in (
            (POINTS, LOGIT),
            (DECISION, PROBABILITY),
        ):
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
        if not highest < LARGEST_SCORE:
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
        if exact or surely_probabilities(values, independent=alone):
            raise InputError(
                f"the rule was fitted on {'points' if self.points else 'logits'}, and these scores look like "
                "probabilities: say which they are with --score-kind (in Python, score_kind=)"
            )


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


def guess_exclusive(values: Floats, where: Callable[[int], str], absent: Sequence[str] = ()) -> str:
    """The kind of `values[N, L]`, of which an item gets one. `absent` labels have no column."""
    proper, inside = sums_to_one(values), is_probability(values).all(axis=1)
    if proper.all():
        return PROBABILITY
    if inside.all():
        row = int(proper.argmin())
        total = values[row].sum()
        if not total and 2 * proper.sum() >= len(values):
            raise InputError(
                f"{where(row)}: every option is forbidden, with probability 0: allow one, or remove the item"
            )
        add = f"add a column for {listing(absent, 4)}, " if absent and total < 1 else ""
        raise InputError(
            f"{where(row)}: the scores lie between 0 and 1 but sum to {total:.4g}: {add}pass "
            f"--multi-label if the labels are independent, --ignore for a column that is not a label, or "
            f"else {_STATE_IT}"
        )
    if 2 * proper.sum() >= len(values):
        raise InputError(
            f"{where(int(inside.argmin()))}: a score lies outside 0 to 1, yet other rows hold probabilities: "
            "correct it, or pass --score-kind logit"
        )
    if values.min() >= 0 and len(values) > 1 and np.ptp(values, axis=1).max() > 0.1 * values.max():
        totals = values.sum(axis=1)
        if np.ptp(totals) <= 2 * SUM_TOLERANCE * totals.max() and np.ptp(values, axis=0).any():
            raise InputError(
                f"{where(0)}: every row sums to about {totals.mean():.4g}, like percentages or votes: divide "
                "the scores by that, or pass --score-kind logit"
            )
    return LOGIT


def guess_independent(values: Floats, where: Callable[[int], str]) -> str:
    """The kind of `values[N, L]`, each of which is a yes or a no."""
    inside = is_probability(values)
    if inside.all():
        return PROBABILITY
    if values.min() >= 0 or inside.mean() > 0.9:
        row = int(inside.all(axis=1).argmin())
        value = values[row][~inside[row]][0]
        raise InputError(
            f"{where(row)}: the score {value:g} is not a probability, and too few are negative for logits: "
            f"{_AS_POINTS}; or else scale them to lie from 0 to 1"
        )
    return LOGIT


def are_decisions(probabilities: Floats) -> bool:
    """Whether nearly all are 0 or 1, as those of `predict` or of a full decision tree are."""
    hard = ((probabilities == 0) | (probabilities == 1)).all(axis=1)
    return bool(hard.mean() >= 0.9)


def refuse_points(logits: Floats, source: str) -> None:
    """Refuse logits of a yes or no that all lie far on one side of 0, so that all would get one answer."""
    logits = logits[np.isfinite(logits)]
    if len(logits) < 10 or logits.min() < 0 < logits.max() or np.ptp(logits) <= 1:
        return
    if np.median(np.abs(logits)) > 10 or (logits == np.floor(logits)).all():
        raise InputError(
            f"{source}: the scores run from {logits.min():g} to {logits.max():g}, so as logits they would "
            f"give everyone the same answer: {_AS_POINTS}"
        )


def are_too_wide(logits: Floats) -> bool:
    """Whether so many differ beyond what a probability can hold, that their order would be lost."""
    return len(np.unique(logits[np.abs(logits) > 20])) > max(0.01 * len(logits), 4)


def spread_slope(distances: Floats) -> float:
    """The log-odds per point that keep these distances from a cutoff in order, a few wild ones apart."""
    sizes = np.abs(distances[np.isfinite(distances) & (distances != 0)])
    if not len(sizes):
        return 1.0
    typical = float(np.median(sizes))
    return 1 / max(typical, min(float(sizes.max()), 1e4 * typical) / WIDEST)


def fit_points(distances: Floats, yes: Bools, weights: Floats) -> tuple[float, float] | None:
    """The log-odds per point, and the probability at the cutoff, by logistic regression on the true labels.

    The targets are smoothed as by Platt (1999), so that scores which part the labels have a finite fit.
    It is None where the scores do not rise with the labels.
    """
    weights = weights / weights.mean()
    positives, negatives = weights[yes].sum(), weights[~yes].sum()
    if not (positives and negatives):
        return None
    reach = float(np.quantile(np.abs(distances), 0.99)) or 1.0
    design = np.column_stack([np.clip(distances / reach, -2, 2), np.ones(len(yes))])
    target = np.where(yes, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    fit = np.zeros(2)
    for _ in range(50):
        p = 1 / (1 + np.exp(-np.clip(design @ fit, -30, 30)))
        curvature = (design.T * (weights * p * (1 - p))) @ design + 1e-6 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (weights * (target - p)))
        fit += step / max(1.0, np.abs(step).max() / 3)
        if np.abs(step).max() < 1e-9:
            break
    if fit[0] < 0.01:
        return None
    fit *= min(1.0, WIDEST / fit[0])
    return float(f"{fit[0] / reach:.6g}"), float(f"{1 / (1 + np.exp(-np.clip(fit[1], -8, 8))):.6g}")


def runs_against(scores: Floats, yes: Bools, weights: Floats) -> bool:
    """Whether the area under the ROC curve is below 0.4, and four standard errors below chance."""
    if not (weights[yes].any() and weights[~yes].any()):
        return False
    rank = np.unique(scores, return_inverse=True)[1]
    on, off = np.bincount(rank, weights * yes), np.bincount(rank, weights * ~yes)
    area = on @ (np.cumsum(off) - off / 2) / (on.sum() * off.sum())
    variance = sum((side**2).sum() / side.sum() ** 2 for side in (weights[yes], weights[~yes])) / 12
    return bool(area < min(0.4, 0.5 - 4 * variance**0.5))
