"""What a measurement on held-out items must allow for: they may not be new, and they are a sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rba.auditing import Audit
from rba.auditing.verdict import verdict
from rba.constraints.options import KEEP
from rba.core.arrays import Array, Floats
from rba.core.json_values import Json
from rba.inputs.corpus import Corpus, Part
from rba.metrics.intervals import Z_95
from rba.structures import Choice, MultiLabel, Structure

FEW_ITEMS = 30


def shared_items(corpus: Corpus, holdout: Corpus) -> int:
    """How many held-out items are in the corpus too, by the first shard of each.

    Two files may number their rows alike, so ids count only if every one that they share has the same scores.
    """
    parts = corpus.parts[0](), holdout.parts[0]()
    if not all(part.structure.enumerates for part in parts):
        return 0
    _, *rows = np.intersect1d(_ids(parts[0]), _ids(parts[1]), return_indices=True)
    if len(rows[0]) < FEW_ITEMS:
        return 0
    ours, theirs = (_fingerprints(part.structure)[at] for part, at in zip(parts, rows, strict=True))
    return len(rows[0]) if np.ptp(ours) > 0 and np.allclose(ours, theirs, rtol=1e-6, atol=1e-9) else 0


def as_sample(audit: Audit, items: int, changed: int) -> Audit:
    """No fixed rule hits a total on other items, so a miss counts only beyond the two samples' error."""

    def clear(total: Json) -> bool:
        weight = (audit.items or items) / items
        value = total["value"] / weight
        if total["limit"] == KEEP:
            return bool(value > Z_95 * (2 * changed) ** 0.5)
        nearest = np.clip(total["value"], *total["limit"]) / weight
        variance = 2 * nearest * max(1 - nearest / items, 0)
        return bool(abs(value - nearest) > Z_95 * variance**0.5)

    findings = [
        each | {"conclusive": 0}
        if each["name"] == "total" and each["conclusive"] and not clear(each)
        else each
        for each in audit.requirements
    ]
    audit = replace(audit, requirements=findings)
    return replace(audit, verdict=verdict(audit) | {"coverage": audit.verdict["coverage"]})


def _ids(part: Part) -> Array:
    return np.asarray(np.arange(len(part.structure)) if part.ids is None else part.ids).astype(str)


def _fingerprints(structure: Structure) -> Floats:
    """A number for each item that its scores decide, in whatever order the labels come."""
    if not isinstance(structure, Choice | MultiLabel):
        return structure.decode().scores
    scores = structure.scores if isinstance(structure, Choice) else structure.label_scores
    return np.asarray(np.tanh(scores).reshape(len(scores), -1).sum(axis=1), dtype=np.float64)
