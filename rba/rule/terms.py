"""What a rule stores: its offsets, and how to read the scores that they are added to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

import numpy as np
from msgspec import Meta

from rba.constraints.columns import Columns
from rba.constraints.options import Constraints
from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted, split_intersection
from rba.core.reference import Reference
from rba.inputs.kinds import Name
from rba.inputs.schema import Schema
from rba.structures.draws import Hash

Mode: TypeAlias = Literal["decision", "distribution"]
Size = Annotated[float, Meta(ge=0, lt=1e100)]


class Price(TypedDict):
    """One of the solver's multipliers, with its row in words."""

    row: str
    label: Name
    attribute: Name | None
    groups: list[Name]
    side: Literal["most", "least"] | None
    multiplier: Size


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Terms(Schema):
    """The fields of a `Rule`. Each is a key of `rule.json`, which is checked against its annotation.

    The `Schema` says how to read scores. A new field needs only its line here, with a default under which
    older rules keep their answers.

    Attributes:
        status: How the solve ended. Rules from before version 3 have none.
        offsets, slopes: `[labels, groups]`. An item's score for a label gains `offset + slope * P(label)`.
            Where the rule is blind, it gains the mean of its groups' offsets, weighted by P(group).
        ungrouped: The offsets of items without a group.
        objective: With "accuracy" the scores that gain them are probabilities, and not their logarithms.
        temperature, seed, draws: Of noise from a hash of each id, which splits ties and mixes thresholds.
        requirements, reference: What it was fitted for. Rules of version 1 have neither.
        scale: The median gap between an item's two best outputs.
    """

    fitted: Mapping[str, Any] = field(default_factory=dict)
    status: Literal["optimal", "feasible", "infeasible", "unsolved"] | None = None
    mode: Mode = "decision"
    group_known: bool = True
    offsets: Floats
    objective: Literal["likelihood", "accuracy"] = "likelihood"
    slopes: Floats | None = None
    ungrouped: Floats | None = None
    temperature: Size = 0.0
    seed: Annotated[int, Meta(ge=0)] = 0
    draws: Hash = "splitmix"
    scale: Size | None = None
    requirements: Mapping[str, Any] | None = None
    reference: Reference | None = None
    prices: tuple[Price, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.requirements or {}).get("each_group"):
            object.__setattr__(self, "each_group", True)
        shape = (len(self.labels), len(self.groups))
        if np.shape(self.offsets) != shape or not np.isfinite(self.offsets).all():
            raise InputError(f"the offsets must be finite numbers of the shape labels x groups, {shape}")

    def require_met(self, allow_unmet: bool = False) -> None:
        """Refuse to decide by a rule whose calibration failed, unless that is allowed."""
        if self.status in ("infeasible", "unsolved") and not allow_unmet:
            raise InputError(
                f"this rule does not meet its requirements, as its calibration ended {self.status!r}: "
                "calibrate again with limits that can be met, or use it as it is with --allow-unmet (in "
                "Python, allow_unmet=True)"
            )

    @property
    def constraints(self) -> Constraints:
        """What it was fitted for."""
        if self.requirements is None or self.reference is None:
            raise InputError(
                "this rule is of version 1, which holds no requirements and no reference: run rba calibrate "
                "again to write one that does"
            )
        return Constraints.from_dict(self.requirements)

    def penalty(self, labels: Sequence[str], groups: Sequence[str]) -> Floats:
        """Minus the offsets for these names, `[labels, groups]`: what a decoder takes off its scores."""
        return 0.0 - self._by_name(self.offsets, labels, groups)

    def charges(self, labels: Sequence[str], groups: Sequence[str]) -> tuple[Floats, Columns]:
        """All that the rule takes off, as a penalty on the totals of these names."""
        columns = Columns(len(groups), self.ungrouped is not None, self.slopes is not None)
        penalty = np.zeros((len(labels), columns.width))
        penalty[:, columns.block("all")] = self.penalty(labels, groups)
        if self.ungrouped is not None:
            penalty[:, columns.groups] -= self.ungrouped[places(labels, self.labels, "label")]
        if self.slopes is not None:
            penalty[:, columns.block("true")] -= self._by_name(self.slopes, labels, groups)
        return penalty, columns

    def _by_name(self, table: Floats, labels: Sequence[str], groups: Sequence[str]) -> Floats:
        rows = np.asarray(table, dtype=np.float64)[places(labels, self.labels, "label")]
        if (
            not (self.requirements or {}).get("each_group")
            or self.reference is None
            or not self.reference.attributes
        ):
            return rows[:, places(groups, self.groups, "group")]
        found = lookup(groups, self.groups)
        result = rows[:, found]
        for i in np.flatnonzero(found < 0).tolist():
            result[:, i] = rows @ self._blend(groups[i], list(self.reference.attributes.values()))
        return result

    def _blend(self, group: str, columns: list[tuple[str, ...]]) -> Floats:
        """Where each column is held on its own, offsets add up over columns. So an intersection that is new
        is a sum of those that were seen.
        """
        values = split_intersection(group)
        if len(values) != len(columns):
            places([group], self.groups, "group")
        design, wanted = [np.ones(len(self.groups))], [1.0]
        for value, column in zip(values, columns, strict=True):
            known = tuple(sorted(set(column) - {""}))
            at = places([value], known, "group")[0] if value else -1
            design += [np.array(column) == name for name in known]
            wanted += [float(i == at) for i in range(len(known))]
        return np.linalg.lstsq(np.array(design, dtype=float), np.array(wanted))[0]


def places(names: Sequence[Any], known: tuple[str, ...], what: str) -> list[int]:
    """Where each name stands among the rule's own. Any other is refused."""
    if isinstance(names, tuple) and names == known:
        return list(range(len(known)))
    found: list[int] = lookup(names, known).tolist()
    if -1 in found:
        raise InputError(
            f"the {what} {quoted(names[found.index(-1)])} is not among the rule's ({listing(known)}): "
            "correct it, or calibrate again with it"
        )
    return found
