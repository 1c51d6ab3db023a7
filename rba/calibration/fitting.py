"""Fit the rule: the offsets under which new items are likeliest to stay in the band."""

from __future__ import annotations

import copy
from fractions import Fraction

import numpy as np

from rba.arrays import Array, Floats
from rba.calibration.ledger import Ledger, structures
from rba.corpus import Corpus
from rba.metrics.band import Band, Constraints
from rba.metrics.counts import Counts, positions
from rba.rule import Mode, Rule
from rba.solve.refit import refit
from rba.solve.solution import Solution

STANDARD_ERRORS = 1.645
"""How far inside each edge the rule aims: a new sample then stays on the right side 95% of the time."""

WARMTH = 0.1
"""The temperature of the fit, as a fraction of the scores' scale. It averages over near ties."""

DIGITS = 6


def aimed_band(band: Band, totals: Floats, errors: float = STANDARD_ERRORS) -> Band:
    """Move each edge of the band towards the reference share, by the sampling error and never past it.

    The cheapest answer lies on the edge, where new items fall outside half of the time. The error is that of
    the difference between two samples of this size: the one fitted on, and the next.
    """
    share = np.nan_to_num(band.target)
    inset = errors * np.sqrt(2 * share * (1 - share) / np.maximum(totals, 1)[:, None])
    middle, step, lower, upper = _fractions(share), _fractions(inset.round(6)), band.lower, band.upper
    aimed = copy.copy(band)
    # No share can pass 0 or 1, so those edges stay.
    aimed.lower = np.where(lower > 0, np.minimum(lower + step, middle), lower)
    aimed.upper = np.where(upper < 1, np.maximum(upper - step, middle), upper)
    return aimed


def _fractions(values: Floats) -> Array:
    """Exact, so that the two edges of two groups still imply each other."""
    fractions = [Fraction(value).limit_denominator(10**7) for value in values.ravel().tolist()]
    return np.array(fractions, dtype=object).reshape(values.shape)


def fit_penalty(
    corpus: Corpus, constraints: Constraints, solution: Solution, counts: Counts, scheduler: str | None
) -> Floats:
    """`counts` are those of the model's own outputs."""
    band = aimed_band(Band(corpus.reference, constraints, counts.labels, counts.groups), counts.totals)
    return refit(structures(corpus), corpus.reference, band, solution, warmth=WARMTH, scheduler=scheduler)


def rule_of(penalty: Floats, corpus: Corpus, constraints: Constraints, plain: Ledger, mode: Mode) -> Rule:
    counts = plain.counts
    groups, options = corpus.reference.groups, corpus.options
    # Position -1, a group that the model never gives, reads the padding.
    offsets = 0.0 - np.pad(penalty, ((0, 0), (0, 1)))[:, positions(groups, counts.groups)]
    return Rule(
        labels=counts.labels,
        groups=groups,
        # A distribution meets its band by a hair, which rounding would undo.
        offsets=offsets if mode == "distribution" else _rounded(offsets),
        mode=mode,
        multi_label=plain.multi_label,
        group_known=plain.group_known,
        score_kind=corpus.score_kind or "logit",
        positive=corpus.positive,
        thresholds=dict(corpus.thresholds),
        group_columns=() if options is None else options.group,
        score_column=None if options is None else options.score_column,
        fitted={
            "corpus": corpus.name,
            "items": plain.changes.items,
            "margin": float(constraints.margin),
            "no_amplification": bool(constraints.no_amplification),
        },
    )


def _rounded(offsets: Floats) -> Floats:
    """To a few digits of the largest, so that the file is readable at any scale of scores."""
    largest = float(np.abs(offsets).max())
    decimals = DIGITS - 1 - int(np.floor(np.log10(largest))) if largest else 0
    return np.array([[round(offset, decimals) + 0.0 for offset in row] for row in offsets.tolist()])
