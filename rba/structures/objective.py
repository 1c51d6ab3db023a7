"""What is maximised: the summed log-probability of the outputs, or how many are expected to be right."""

from __future__ import annotations

import copy
from typing import Literal, TypeAlias

import numpy as np

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.structures.base import Structure, map_blocks
from rba.structures.candidates import Candidates
from rba.structures.choice import Choice
from rba.structures.multilabel import MultiLabel

Objective: TypeAlias = Literal["likelihood", "accuracy"]
OBJECTIVES = ("likelihood", "accuracy")

_SURE = 15.0
"""A lead in log-scores past which the solver cannot tell one probability from the next."""
_SAMPLE = 500


def has_accuracy(structure: Structure) -> bool:
    return isinstance(structure, Choice | Candidates) or (
        isinstance(structure, MultiLabel) and structure.group_known
    )


def suits_accuracy(structure: Structure) -> bool:
    """Whether probabilities can order the items, as they cannot where most of them round to 0 and 1."""
    spread = slice(None, None, len(structure) // _SAMPLE + 1)
    if isinstance(structure, MultiLabel) and structure.group_known:
        leads = np.abs(structure.label_scores[spread])
    elif isinstance(structure, Choice):
        rows = structure.scores[spread]
        leads = np.diff(np.sort(rows.reshape(len(rows), -1))[:, -2:])
    elif isinstance(structure, Candidates):
        scores, item = structure.scores[: 10 * _SAMPLE], structure.item[: 10 * _SAMPLE]
        order = np.lexsort((scores, item))
        # Each item's best candidate is its last.
        best = np.flatnonzero(np.diff(item[order], append=-1))
        best = best[np.diff(best, prepend=-1) > 1]
        leads = scores[order[best]] - scores[order[best - 1]]
    else:
        return False
    leads = leads[np.isfinite(leads)]
    return bool(2 * (leads > _SURE).sum() <= leads.size)


def chances(structure: Structure, shifts: Floats) -> Floats:
    """The model's P(label) for each item, `[N, L]`. `shifts[L]` are the decision thresholds' logits, which
    the scores have had taken off.
    """
    if isinstance(structure, Choice) and not shifts.any():
        return _softmax(structure.scores)
    unshifted = structure.charged(np.broadcast_to(-shifts, (len(structure), len(shifts))))
    return structure.by_label(unshifted.smooth().probabilities).astype(np.float64)


def for_accuracy(structure: Structure, shifts: Floats) -> Structure:
    """The same outputs, scored by how many decisions they are expected to get right. Forbidden stays
    forbidden.

    With a decision threshold t, a yes gains `2 (p - t)` over a no, so the model's own decisions stay the
    best.
    """
    if not has_accuracy(structure):
        raise InputError(
            "--objective accuracy is for classes, candidates, and label sets with known groups: leave it out"
        )
    result, thresholds = copy.copy(structure), 1 / (1 + np.exp(-shifts))
    if isinstance(result, MultiLabel):
        result.label_scores = _allowed(2 * (chances(structure, shifts) - thresholds), result.label_scores)
    elif isinstance(result, Candidates):
        result.scores = _allowed(structure.smooth().probabilities, result.scores)
    elif isinstance(result, Choice) and shifts.any():
        values = chances(structure, shifts) + 1 - 2 * thresholds
        # A score exactly at the threshold is a tie, and so a no. Rounding must not break it.
        tied = result.scores[:, 0] == result.scores[:, 1]
        values[tied, 1] = values[tied, 0]
        result.scores = _allowed(values, result.scores)
    elif isinstance(result, Choice):
        result.scores = _allowed(_softmax(result.scores), result.scores)
    return result


def _softmax(scores: Floats) -> Floats:
    flat = scores.reshape(len(scores), -1)
    result = np.empty(flat.shape)

    def work(rows: slice) -> None:
        # With few columns, NumPy reduces a long first axis far faster than a short last one.
        block = np.array(flat[rows].T, dtype=np.float64, order="C")
        block -= block.max(axis=0)
        np.exp(block, out=block)
        np.divide(block, block.sum(axis=0), out=result[rows].T)

    map_blocks(work, *flat.shape)
    return result.reshape(scores.shape)


def _allowed(values: Floats, scores: Floats) -> Floats:
    values[scores == -np.inf] = -np.inf
    return values
