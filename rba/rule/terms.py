"""What a rule stores: its offsets, and how to read the scores that they are added to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict

import numpy as np
from msgspec import Meta

from rba.constraints.options import Constraints
from rba.constraints.scope import Columns
from rba.core import segments
from rba.core.arrays import Bools, Floats, Ints
from rba.core.counts import positions
from rba.core.errors import InputError
from rba.core.migrations import Migrated
from rba.core.names import intersect, listing, lookup, quoted, split_intersection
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
    stratum: NotRequired[Name]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Terms(Schema, Migrated):
    """The fields of a `Rule`. Each is a key of `rule.json`, which is checked against its annotation.

    The `Schema` says how to read scores. A new field needs only its line here, with a default under which
    older rules keep their answers.

    Attributes:
        status: How the solve ended. Rules from before version 3 have none.
        offsets, slopes: `[labels, groups]`. An item's score for a label gains `offset + slope * P(label)`.
            Where the rule is blind, it gains the mean of its groups' offsets, weighted by P(group).
        ungrouped: The offsets of items without a group.
        common: With strata, each group's weight in the common offsets. Those are the weighted mean of a
            group's offsets over the strata, and serve any stratum that the rule has not seen it in.
        objective: With "accuracy" the scores that gain them are probabilities, and not their logarithms.
        temperature, seed, draws: Of noise from a hash of each id, which splits ties and mixes thresholds.
        requirements, reference: What it was fitted for. Rules of version 1 have neither.
        maps: Only for continuous scores. By group, rising scores and what each becomes; the group's one
            offset is then added.
        top, query_column: Only for rankings. Each query shows the `top` candidates by score plus offset.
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
    common: tuple[Size, ...] = ()
    temperature: Size = 0.0
    seed: Annotated[int, Meta(ge=0)] = 0
    draws: Hash = "splitmix"
    scale: Size | None = None
    requirements: Mapping[str, Any] | None = None
    reference: Reference | None = None
    prices: tuple[Price, ...] = ()
    maps: Mapping[str, tuple[Floats, Floats]] | None = None
    top: Annotated[int, Meta(ge=1)] | None = None
    query_column: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.requirements or {}).get("each_group"):
            object.__setattr__(self, "each_group", True)
        shape = (len(self.labels), len(self.groups))
        if np.shape(self.offsets) != shape or not np.isfinite(self.offsets).all():
            raise InputError(f"the offsets must be finite numbers of the shape labels x groups, {shape}")
        if len(self.common) not in (0, len(self.groups)):
            raise InputError('"common" must have a weight for each of the groups')

        for group, (old, new) in (self.maps or {}).items():
            places([group], self.groups, "group")
            if len(old) != len(new) or (np.diff(old) <= 0).any() or (np.diff(new) < 0).any():
                raise InputError(
                    f"the map of {quoted(group)} must take rising scores to ones that never fall"
                )

    @property
    def continuous(self) -> bool:
        """Whether it maps continuous scores, and decides no label."""
        return self.maps is not None

    def require_decisions(self, use: str) -> None:
        """Refuse a rule for continuous scores or rankings in a `use` that needs labels."""
        if self.continuous or self.top:
            kind = "rankings" if self.top else "continuous scores"
            raise InputError(f"a rule for {kind} does not work with {use}: use plain rba apply")

    def mapped(self, group: int, scores: Floats) -> Floats:
        """A group's new scores. Between its points the map is linear, and beyond them it only keeps order."""
        new = scores
        if self.maps and self.groups[group] in self.maps:
            old, target = self.maps[self.groups[group]]
            # Rounding must not move a score where the map leaves it as it is.
            stays = np.interp(scores, old, np.abs(target - old)) == 0
            new = np.where(stays, scores, np.interp(scores, old, target))
            new = np.where(scores < old[0], np.minimum(scores, new), new)
            new = np.where(scores > old[-1], np.maximum(scores, new), new)
        return np.asarray(new + self.offsets[0, group])

    def adjusted(self, scores: Floats, groups: Ints) -> Floats:
        """The new continuous scores of items of any groups. One without a group keeps its own."""
        new = scores.copy()
        for group, rows in enumerate(segments.members(groups, len(self.groups))):
            new[rows] = self.mapped(group, scores[rows])
        return new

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
        self.require_decisions("a structure")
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
        if not (self.each_group or self.within) or self.reference is None or not self.reference.attributes:
            return rows[:, places(groups, self.groups, "group")]
        found = lookup(groups, self.groups)
        result, new = rows[:, found], np.flatnonzero(found < 0).tolist()
        if new:
            blend = Blend(self.reference, len(self.within), self.common, each_group=self.each_group)
            for i in new:
                result[:, i] = rows @ blend.of(groups[i])
        return result


class Blend:
    """A group that a rule has not seen, as a weighted sum of those that it has.

    In a new stratum it is the mean of that group in the known strata. Where each column is held on its own,
    offsets add up over the columns, so a new intersection follows from the others by least squares.

    Args:
        reference: Its attributes are the columns, of which the last `strata` are those of the strata.
        weights: Of the known groups in a mean. By default they count alike.
    """

    def __init__(
        self, reference: Reference, strata: int, weights: Sequence[float], *, each_group: bool
    ) -> None:
        self._groups, self._each_group = reference.groups, each_group
        self._known = [sorted(set(column) - {""}) for column in reference.attributes.values()]
        columns = zip(reference.attributes.values(), self._known, strict=True)
        self._codes = np.array([positions(column, known) for column, known in columns])
        self._own = len(self._known) - strata
        self._weights = np.asarray(weights, dtype=np.float64) if len(weights) else np.ones(len(self._groups))

    def of(self, group: str) -> Floats:
        """The weight of each known group."""
        values, own = split_intersection(group), self._own
        if len(values) != len(self._known):
            places([group], self._groups, "group")
        pairs = zip(values[:own], self._known, strict=False)
        codes = np.array(
            [places([value], tuple(known), "group")[0] if value else -1 for value, known in pairs]
        )
        if not self._each_group or own < 2:
            if not (same := (codes == self._codes[:own].T).all(axis=1)).any():
                places([intersect(values[:own])], self._groups, "group")
            return self._mean(same)
        stratum = [
            lookup([value], known)[0] for value, known in zip(values[own:], self._known[own:], strict=True)
        ]
        among = np.equal(stratum, self._codes[own:].T).all(axis=1) & (min(stratum, default=0) >= 0)
        if not (codes == self._codes[:own, among].T).any(axis=0)[codes >= 0].all():
            among[:] = True
        design, wanted = [np.ones(len(among))], [1.0]
        for code, column, known in zip(codes, self._codes, self._known, strict=False):
            design += [column == each for each in range(len(known))]
            wanted += [float(each == code) for each in range(len(known))]
        root = np.sqrt(
            1.0 * among if not among.all() else self._weights + 1e-9 * self._weights.max(initial=1)
        )
        return np.asarray(root * np.linalg.lstsq(np.array(design, dtype=float) * root, np.array(wanted))[0])

    def _mean(self, same: Bools) -> Floats:
        """A group that no stratum has enough of keeps the model's own decisions."""
        weights = self._weights * same
        return np.asarray(weights / (weights.sum() or 1))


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
