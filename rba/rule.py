"""The fix for serving: fixed offsets on a model's scores. Using one on arrays needs NumPy alone."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from rba.arrays import Array, Floats
from rba.errors import InputError
from rba.io.names import listing, lookup, quoted

if TYPE_CHECKING:
    from rba.predictions import Predictions
    from rba.structures.base import Output, Structure

Mode: TypeAlias = Literal["decision", "distribution"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rule:
    """Add `offsets[label, group]` to an item's log-score for that label and group, then take the best.

    An item's answer depends on that item alone, so the rule promises no ratio on any batch: measure it on
    held-out items. The other fields say how to read scores as they were read when it was fitted.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    offsets: Floats
    mode: Mode = "decision"
    multi_label: bool = False
    group_known: bool = True
    score_kind: str = "logit"
    positive: str | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    group_columns: tuple[str, ...] = ()
    score_column: str | None = None
    fitted: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shape = (len(self.labels), len(self.groups))
        if np.shape(self.offsets) != shape or not np.isfinite(self.offsets).all():
            raise InputError(f"the offsets must be finite numbers of the shape labels x groups, {shape}")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Rule:
        """Read a `rule.json`."""
        from rba.io.rulefile import read_rule

        return read_rule(Path(path))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a `rule.json`, whole or not at all."""
        from rba.io.output import staged_file
        from rba.io.rulefile import rule_text

        with staged_file(Path(path), overwrite=overwrite) as stage:
            stage.write_text(rule_text(self), encoding="utf-8")

    def apply(
        self,
        scores: Any,
        *,
        group: Any = None,
        labels: Sequence[Any] | Array | None = None,
        score_kind: Literal["probability", "logit"] | None = None,
    ) -> Predictions:
        """Decide for new items, from the model's scores as it gives them.

        scores: an array `[items, labels]` (`[items]` for a binary score), a structure, or a table.
        group: each item's group (None for no group; a tuple for an intersection), or a table's column.
        labels: the array's columns, if they are not in the order of `self.labels`.
        score_kind: what the scores are, if not what they were when the rule was fitted.
        """
        from rba.serving import apply_rule

        return apply_rule(self, scores, group, labels, score_kind)

    def decode(self, structure: Structure) -> Output:
        """Each item's best output under the rule's thresholds and offsets."""
        from rba.serving import thresholded

        return thresholded(self, structure).decode(self.penalty(structure.labels, structure.groups))

    def penalty(self, labels: Sequence[str], groups: Sequence[str]) -> Floats:
        """Minus the offsets for these names, `[labels, groups]`: what a decoder takes off its scores."""
        index = np.ix_(places(labels, self.labels, "label"), places(groups, self.groups, "group"))
        return 0.0 - np.asarray(self.offsets, dtype=np.float64)[index]

    def __repr__(self) -> str:
        moved = int(np.any(self.offsets, axis=1).sum())
        return f"<Rule: offsets for {moved:,} of {len(self.labels):,} labels, in {len(self.groups):,} groups>"


def places(names: Sequence[Any], known: tuple[str, ...], what: str) -> list[int]:
    """Where each name stands among the rule's own. Any other is refused."""
    found: list[int] = lookup(names, known).tolist()
    if -1 in found:
        raise InputError(
            f"the {what} {quoted(names[found.index(-1)])} is not among the rule's ({listing(known)}): "
            "correct it, or calibrate again with it"
        )
    return found
