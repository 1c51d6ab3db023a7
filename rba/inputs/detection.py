"""Work out the scale of a model's scores from the options and a sample, and refuse scores that fit none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rba.core.arrays import Bools, Floats, Ints
from rba.core.cautions import Doubt
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import file_name, listing, lookup, quoted
from rba.files.jsonfile import read_json
from rba.inputs import kinds
from rba.inputs.corpus import Part
from rba.inputs.kinds import DECISION, LOGIT, POINTS, PROBABILITY, Scale
from rba.inputs.layout import ItemFacts
from rba.inputs.reader import is_path, read_table
from rba.inputs.table import Table
from rba.structures import Choice, MultiLabel

SAMPLE_ROWS = 10_000
"""The rows that settle the columns and the kind of score. The others are held to that."""

WIDEST = 15.0
"""The log-odds up to which probabilities still tell two close scores apart."""

_STATE_IT = "pass --score-kind probability or --score-kind logit"
_AS_POINTS = (
    "if they are points, such as credit scores or risk deciles, pass --score-kind points and the model's "
    "cutoff with --decision-threshold; if they are used as they are, such as prices, pass --continuous"
)


def spread_rows(count: int) -> slice:
    """A sample from all over a table, which may be sorted."""
    return slice(None, None, -(-count // (2 * SAMPLE_ROWS)) | 1)


def note_scale(table: Table, scale: Scale, *, assumed: bool) -> None:
    what = {PROBABILITY: "probabilities", POINTS: "points", LOGIT: "log-scores (logits)"}.get(
        scale.score_kind
    )
    if what is None:
        what, assumed = "hard decisions, since they are 0 or 1, so the ones to change are drawn by lot", False
    elif scale.positive is not None:
        cutoff = (
            scale.points[0] if scale.points else scale.score_at(scale.thresholds.get(scale.positive, 0.5))
        )
        side = "below" if scale.lower_is_better else "above"
        of = "a probability" if scale.score_kind == LOGIT else "a score"
        what += f", with {quoted(scale.positive)} for {of} {side} {cutoff:g}"
    if assumed:
        what += "; that kind was assumed, so pass --score-kind if it is wrong"
    table.note(f"{table.source}: scores read as {what}")


def guess_exclusive(values: Floats, where: Callable[[int], str], absent: Sequence[str] = ()) -> str:
    """The kind of `values[N, L]`, of which an item gets one. `absent` labels have no column."""
    proper, inside = kinds.sums_to_one(values), kinds.is_probability(values).all(axis=1)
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
        if np.ptp(totals) <= 2 * kinds.SUM_TOLERANCE * totals.max() and np.ptp(values, axis=0).any():
            raise InputError(
                f"{where(0)}: every row sums to about {totals.mean():.4g}, like percentages or votes: divide "
                "the scores by that, or pass --score-kind logit"
            )
    return LOGIT


def guess_independent(values: Floats, where: Callable[[int], str]) -> str:
    """The kind of `values[N, L]`, each of which is a yes or a no."""
    inside = kinds.is_probability(values)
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


def odds_scale(scale: Scale, values: Floats, labels: Sequence[str], threshold: object, table: Table) -> Scale:
    """The scale of probabilities or logits, which may turn out to be hard decisions or points."""
    sample = values[spread_rows(len(values))]
    thresholds = read_thresholds(threshold, labels if scale.multi_label else labels[1:], table.notes)
    # As those of `predict`, or of a full decision tree, are.
    if scale.score_kind == PROBABILITY and ((sample == 0) | (sample == 1)).all(axis=1).mean() >= 0.9:
        scale = replace(scale, score_kind=DECISION)
    if scale.score_kind == LOGIT and scale.positive is not None:
        logits = (np.diff(sample) if sample.shape[1] == 2 else sample)[:, 0]
        cutoff = float(kinds.threshold_logits(thresholds, labels[1:])[0])
        _refuse_points(logits, cutoff, table.source)
        if are_too_wide(logits):
            scale = replace(scale, score_kind=POINTS, points=(cutoff, _spread_slope(logits - cutoff)))
    return with_thresholds(scale, thresholds)


def with_thresholds(scale: Scale, thresholds: Mapping[str, float]) -> Scale:
    """The scale with the user's thresholds, which are on their own scores, as probabilities of a yes."""
    if scale.score_kind == DECISION:
        thresholds = {label: kinds.softened(value) for label, value in thresholds.items()}
    if scale.lower_is_better:
        thresholds = {label: 1 - value for label, value in thresholds.items()}
    return replace(scale, thresholds=thresholds)


def read_thresholds(given: object, labels: Sequence[str], notes: list[str]) -> dict[str, float]:
    """A probability by label. `given` is one for all, a mapping, or a file: JSON or `label,threshold`."""
    if given is None:
        return {}
    source = "--decision-threshold"
    if is_path(given):
        source, given = file_name(str(given)), _threshold_file(Path(str(given)))
    if not isinstance(given, Mapping):
        return dict.fromkeys(labels, _probability(given, source))
    thresholds = {}
    for (name, value), i in zip(given.items(), lookup(given, labels).tolist(), strict=True):
        if i < 0 or labels[i] in thresholds:
            cause = f"is not among the scored labels ({listing(labels)})" if i < 0 else "has two thresholds"
            raise InputError(f"{source}: the label {quoted(name)} {cause}: correct or remove it")
        thresholds[labels[i]] = _probability(value, f"{source}, label {quoted(name)}")
    if thresholds and (rest := [label for label in labels if label not in thresholds]):
        notes.append(f"{source}: has no threshold for {listing(rest, 4)}, so 0.5 holds there")
    return thresholds


def _threshold_file(path: Path) -> object:
    if path.suffix.lower() == ".json":
        return read_json(path)
    table = read_table(path, expect=["threshold"])
    names, values = table.names("label", fold=False), table.numbers("threshold")
    first = np.unique(names.codes, return_index=True)[1]
    bad = (names.codes < 0) | ~np.isin(np.arange(len(table)), first)
    table.refuse(bad, "label", "is empty or a duplicate: give each label one threshold")
    return {names.values[code]: value for code, value in zip(names.codes, values.tolist(), strict=True)}


def _probability(value: object, source: str) -> float:
    if not isinstance(value, Real) or not (value < 1 and not value <= 0):
        raise InputError(
            f"{source}: {quoted(value)} cannot be a threshold: give a probability above 0 and below 1, also "
            f"for logits; for a cutoff in points, such as a credit score's, add --score-kind points"
        )
    return float(value)


def _refuse_points(logits: Floats, cutoff: float, source: str) -> None:
    """Refuse logits of a yes or no that all lie far on one side of the cutoff, as points would."""
    logits = logits[np.isfinite(logits)]
    if len(logits) < 10 or logits.min() < cutoff < logits.max() or np.ptp(logits) <= 1:
        return
    # The logits of a rare event lie far below 0.
    if not -25 < np.median(logits) <= 10 or (logits == np.floor(logits)).all():
        raise InputError(
            f"{source}: the scores run from {logits.min():g} to {logits.max():g}, so as logits they would "
            f"give everyone the same answer: {_AS_POINTS}"
        )


def are_too_wide(logits: Floats) -> bool:
    """Whether so many differ beyond what a probability can hold, that their order would be lost."""
    return len(np.unique(logits[np.abs(logits) > 20])) > max(0.01 * len(logits), 4)


def points_scale(scale: Scale, values: Floats, items: ItemFacts, cutoff: Any, table: Table) -> Scale:
    """The scale of points: what one is worth, by the true labels where there are some."""
    if scale.positive is None or values.shape[1] > 1:
        raise InputError(
            f"{table.source}: --score-kind points is for the one score of a yes or no: name its column "
            "with --score-column and its label with --positive"
        )
    if not isinstance(cutoff, Real) or not math.isfinite(cutoff):
        raise InputError(
            "--score-kind points needs the score above which the model says yes: pass it as one number, "
            "as in --decision-threshold 660"
        )
    rows, cutoff = spread_rows(len(values)), float(cutoff)
    distances = (values[rows, 0] - cutoff) * scale.slope
    if len(distances) >= kinds.FEW_SCORES and not values.min() <= cutoff <= values.max():
        message = (
            f"{table.source}: the scores run from {values.min():g} to {values.max():g}, so the threshold "
            f"{cutoff:g} gives everyone the same answer: check that --decision-threshold is in points"
        )
        table.note(Doubt(message, "threshold_outside"))
    fit, truth = None, items.truth
    if truth is not None and truth.has_labels and not truth.decisions.multi_label:
        true = truth.decisions.label[rows]
        weights = np.ones(len(true)) if items.weights is None else items.weights[rows]
        if (known := (true != NONE) & np.isfinite(distances) & (weights > 0)).any():
            fit = _fit_points(distances[known], true[known] == 1, weights[known])
    if fit is None:
        return replace(scale, points=(cutoff, _spread_slope(distances)))
    return replace(scale, points=(cutoff, fit[0]), thresholds={scale.positive: fit[1]})


def _spread_slope(distances: Floats) -> float:
    """The log-odds per point that keep these distances from a cutoff in order, a few wild ones apart."""
    sizes = np.abs(distances[np.isfinite(distances) & (distances != 0)])
    if not len(sizes):
        return 1.0
    typical = float(np.median(sizes))
    return 1 / max(typical, min(float(sizes.max()), 1e4 * typical) / WIDEST)


def _fit_points(distances: Floats, yes: Bools, weights: Floats) -> tuple[float, float] | None:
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


def refuse_reversed(part: Part, scale: Scale, source: str) -> None:
    """Refuse scores that clearly run against the true labels, as those of the wrong column do."""
    if part.truth is not None and part.truth.has_labels and (cause := _reversal(part, scale)):
        raise InputError(
            f"{source}: the scores {cause}; if the model really is that bad, pass --trust-scores"
        )


def _reversal(part: Part, scale: Scale) -> str | None:
    assert part.truth is not None
    structure, truth, labels = part.structure, part.truth.decisions, part.structure.labels
    rows = spread_rows(len(structure))
    weights = (np.ones(len(structure)) if part.weights is None else part.weights)[rows]
    turn = "leave out --lower-is-better" if scale.lower_is_better else "pass --lower-is-better"
    if isinstance(structure, MultiLabel) and structure.group_known:
        row, label = truth.pairs()
        for i, scores in enumerate(structure.label_scores[rows, :10].T):
            on = np.bincount(row[label == i], minlength=len(structure)) > 0
            if not _runs_against(scores, on[rows], weights):
                return None
        return (
            "run against the true labels, and look like those of each label being off: give the other "
            f"columns, or {turn}"
        )
    if not isinstance(structure, Choice) or truth.multi_label:
        return None
    true = truth.label[rows]
    known = (true >= 0) & (true < len(labels))
    scores, true, weights = structure.scores[rows][known], true[known], weights[known]
    scores = scores.max(axis=2) if scores.ndim == 3 else scores
    if len(labels) == 2 and _runs_against(scores[:, 1] - scores[:, 0], true == 1, weights):
        right = np.average(scores.argmax(axis=1) != true, weights=weights)
        way_out = (
            f"give the other column, or {turn}" if scale.positive else "swap the labels of the two columns"
        )
        return (
            f"for {quoted(labels[1])} run against the true labels, and look like those of the label "
            f"{quoted(labels[0])} ({right:.1%} right when read so): {way_out}"
        )
    if len(labels) > 2 and (pair := _misnamed(scores.argmax(axis=1), true)):
        return (
            f"for {quoted(labels[pair[0]])} look like those of the label {quoted(labels[pair[1]])}, which "
            "most of the items that they win truly have: check the order of the labels"
        )
    return None


def _runs_against(scores: Floats, yes: Bools, weights: Floats) -> bool:
    """Whether the area under the ROC curve is below 0.4, and four standard errors below chance."""
    if not (weights[yes].any() and weights[~yes].any()):
        return False
    rank = np.unique(scores, return_inverse=True)[1]
    on, off = np.bincount(rank, weights * yes), np.bincount(rank, weights * ~yes)
    area = on @ (np.cumsum(off) - off / 2) / (on.sum() * off.sum())
    variance = sum((side**2).sum() / side.sum() ** 2 for side in (weights[yes], weights[~yes])) / 12
    return bool(area < min(0.4, 0.5 - 4 * variance**0.5))


def _misnamed(predicted: Ints, true: Ints) -> tuple[int, int] | None:
    """A label that mostly wins the items of another, where both hardly ever win their own."""
    won, right = np.bincount(predicted), np.bincount(predicted, predicted == true)
    lost = np.flatnonzero((won >= 20) & (right < 0.1 * won)).tolist()
    for label in lost:
        found = np.bincount(true[predicted == label])
        if found.argmax() in lost and found.max() > 0.6 * won[label]:
            return label, int(found.argmax())
    return None
