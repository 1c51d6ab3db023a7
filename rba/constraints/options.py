"""What the user requires, before it meets any corpus."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

from rba.constraints.families import FAMILIES, NEED_REFERENCE, REQUIREMENTS
from rba.core import defaults, migrations
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import key, listing, lookup, quoted, spell
from rba.core.reference import Reference

__getattr__ = migrations.renamed

KEEP = "keep"
Range: TypeAlias = tuple[float, float] | str
"""The least and the most items that get a label, or `KEEP`."""


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """What an audit checks and a calibration enforces.

    Attributes:
        margin: How far a group's predicted share of a label may lie from its reference share. None means
            `defaults.MARGIN` where nothing else is required.
        require: A limit for each of some families, as in `{"impact": 0.8}`. With any, shares are held only
            if they or `margin` are given.
        total: "keep", or for each label a number of items, a pair (least, most) or "keep".
        min_count: The training examples that a label needs for its shares to be checked.
        min_predicted: The predictions that a label needs to be checked.
        min_keep: The fraction of its predictions that a checked label must keep. A stated total wins.
        min_group: A group with fewer items is judged by an exact interval in place of its rate.
        max_growth: How many times its items of each group an unchecked label may end with.
        no_amplification: An over-represented group's share may not rise at all.
        labels: Check only these.
        each_group: Hold each group column on its own, in place of their intersection.
        within: The columns inside each of whose values every requirement holds. They are read as the last
            group columns.
        positive: The one label whose rates are checked.
        favorable: The label that it is good to get. A ratio of rates is taken of it.
        adverse: A label that it is a harm to get. A ratio is taken of the rates of being spared it.
        has_reference: Set by `over`.

    `require` and `total` are kept as tuples of pairs, with `shares` moved into `margin`.
    """

    margin: float | None = None
    require: Any = ()
    total: Any = ()
    min_count: int = defaults.MIN_COUNT
    min_predicted: int = defaults.MIN_PREDICTED
    min_keep: float = defaults.MIN_KEEP
    min_group: int = defaults.MIN_GROUP
    max_growth: float = defaults.MAX_GROWTH
    no_amplification: bool = False
    labels: tuple[str, ...] | None = None
    each_group: bool = False
    within: tuple[str, ...] = ()
    positive: str | None = None
    favorable: str | None = None
    adverse: str | None = None
    has_reference: bool = True

    def __post_init__(self) -> None:
        limits = _pairs(self.require, "require", '{"parity": 0.02}')
        if unknown := [name for name in limits if name not in REQUIREMENTS]:
            raise InputError(f"{quoted(unknown[0])} is no requirement: choose from {', '.join(REQUIREMENTS)}")
        for name, value in (*limits.items(), ("margin", self.share_margin), ("min-keep", self.min_keep)):
            _check_limit(name, value)
        if "shares" in limits:
            margin = float(limits.pop("shares"))
            if self.margin not in (None, margin):
                raise InputError(
                    f"shares={margin:g} and margin {self.margin:g} are one limit: give one of them"
                )
            object.__setattr__(self, "margin", margin)
        ordered = tuple((name, float(limits[name])) for name in REQUIREMENTS if name in limits)
        object.__setattr__(self, "require", ordered)
        object.__setattr__(self, "total", _totals(self.total))
        for name in ("min_count", "min_predicted", "min_group"):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < 0:
                raise InputError(f"{name.replace('_', '-')} must be a whole number, 0 or more, not {value!r}")
        if not isinstance(self.max_growth, Real) or not float(self.max_growth) >= 1:
            raise InputError(f"max-growth must be a number, 1 or more, or inf, not {self.max_growth!r}")
        if isinstance(self.labels, str):
            raise InputError(f"labels must be a list of names, such as [{self.labels!r}]")
        for name in ("positive", "favorable", "adverse"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, spell(getattr(self, name)))
        if self.favorable is not None and key(self.favorable) == key(self.adverse or ""):
            raise InputError(
                f"--favorable and --adverse both name {quoted(self.favorable)}: give one of them"
            )
        within = (self.within,) if isinstance(self.within, str) else tuple(self.within)
        object.__setattr__(self, "within", within)

    @property
    def share_margin(self) -> float:
        """The margin that shares are measured against, whether or not they are required."""
        return defaults.MARGIN if self.margin is None else self.margin

    @property
    def limits(self) -> dict[str, float]:
        """Each requirement in force, `shares` included, and its limit."""
        other = self.require or (self.total and not self.has_reference)
        banded = not other or self.no_amplification or self.margin is not None
        return ({"shares": float(self.share_margin)} if banded else {}) | dict(self.require)

    @property
    def stated(self) -> bool:
        """Whether anything is asked beyond the default margin."""
        return bool(self.require or self.total or self.no_amplification or self.margin is not None)

    def over(self, reference: Reference) -> Constraints:
        """Without a reference, `total` takes the place of the default margin, as `require` always does."""
        return replace(self, has_reference=not reference.is_blank)

    def among(self, labels: Sequence[str], *, multi_label: bool) -> Constraints:
        """Of a yes or no, the label that is called favourable or adverse is by default the positive one."""
        if multi_label or len(labels) != 2:
            return self
        return replace(self, positive=self.positive or self.favorable or self.adverse)

    def any_of(self, names: tuple[str, ...]) -> str | None:
        """The first of these requirements that is in force."""
        return next((name for name in self.limits if name in names), None)

    def require_reference(self, reference: Reference) -> None:
        """Refuse a reference that lacks what the requirements need."""
        if reference.is_blank and (name := self.any_of(NEED_REFERENCE)):
            asked = f"{name} is" if self.stated else f"no limit is required but the default, {name}, which is"
            raise InputError(
                f"{asked} measured against the training data, and there is no reference: give one, or "
                "require only rates, as in --require parity=0.05"
            )

    def chosen(self, labels: Sequence[str], reference: Reference) -> list[bool]:
        """For each of these labels, whether it is to be checked."""
        wanted = set(labels if self.labels is None else self.labels)
        if unknown := sorted(wanted - {*reference.labels, *labels}):
            raise InputError(
                f"--labels names {quoted(unknown[0])}, which is in neither the reference nor the predictions"
            )
        return [label in wanted for label in labels]

    def named(self, option: str, labels: Sequence[str]) -> int | None:
        """The place among these labels of `positive`, `favorable` or `adverse`, if that is given."""
        label = getattr(self, option)
        return None if label is None else place(label, labels, f"--{option}")

    def strata_columns(self, reference: Reference) -> tuple[str, ...]:
        """They are the last of the reference's group columns, whatever it calls them."""
        columns = tuple(reference.attributes)
        if self.within and len(columns) <= len(self.within):
            raise InputError(
                f"--within needs the column {quoted(self.within[0])} beside the group, in the scores and in "
                "any reference: add it there (in Python, pass within= to rba.load)"
            )
        return columns[len(columns) - len(self.within) :]

    def to_dict(self) -> Json:
        """As the JSON outputs hold them. `margin` is null unless `shares` is required."""
        totals = self.total if self.total == KEEP else {k: v if v == KEEP else list(v) for k, v in self.total}
        return {
            "margin": self.limits.get("shares"),
            "require": self.limits,
            "total": totals or None,
            "min_count": int(self.min_count),
            "min_predicted": int(self.min_predicted),
            "min_keep": float(self.min_keep),
            "min_group": int(self.min_group),
            "max_growth": None if math.isinf(self.max_growth) else float(self.max_growth),
            "no_amplification": bool(self.no_amplification),
            "labels": None if self.labels is None else list(self.labels),
            "each_group": bool(self.each_group),
            "within": list(self.within),
            "positive": self.positive,
            "favorable": self.favorable,
            "adverse": self.adverse,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Constraints:
        given = {
            field.name: values[field.name] for field in fields(cls) if values.get(field.name) is not None
        }
        if "max_growth" in values and values["max_growth"] is None:
            given["max_growth"] = math.inf
        if given.get("require") == {}:
            given["has_reference"] = False
        if isinstance(given.get("labels"), list):
            given["labels"] = tuple(given["labels"])
        return cls(**given)


def place(label: str, labels: Sequence[str], option: str) -> int:
    """Where the label stands that an option names."""
    if (found := int(lookup([label], labels)[0])) < 0:
        raise InputError(f"{option} names the label {quoted(label)}, which is none of {listing(labels)}")
    return found


def _pairs(given: Any, option: str, example: str) -> dict[Any, Any]:
    try:
        return dict(() if given is None else given)
    except (TypeError, ValueError):
        raise InputError(f"{option} must be a mapping, such as {example}, not {quoted(given)}") from None


def _check_limit(name: str, value: object) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    family = FAMILIES.get(name)
    if family is not None and family.in_units:
        if not 0 <= number < math.inf:
            raise InputError(f"{name} must be a number, 0 or more, in the unit of the scores, not {value!r}")
    elif not 0 <= number <= 1:
        hint = f"; for {number:g}% write {number / 100:g}" if 1 < number <= 100 else ""
        # Nobody asks for a ratio of a few percent.
        if family is not None and family.ratio and 1 < number < 10:
            hint = f"; it is {family.definition}"
            if family.is_sided:
                hint += f", so for a factor of {number:g} write {1 / number:.4g}"
        raise InputError(f"{name} must be a fraction from 0 to 1, not {value!r}{hint}")


def _totals(given: Any) -> tuple[tuple[str, Range], ...] | str:
    if isinstance(given, str) and given == KEEP:
        return KEEP
    pairs = _pairs(given, "total", '{"yes": 500}, or "keep"')
    return tuple((spell(label), _range(label, value)) for label, value in pairs.items())


def _range(label: object, value: Any) -> Range:
    if isinstance(value, str) and value == KEEP:
        return KEEP
    ends = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not 0 <= ends[0] <= ends[1] < 1e18:
        raise InputError(
            f"the total of {quoted(label)} must be a number of items, a range from least to most, or keep, "
            f"not {value!r}"
        )
    return float(ends[0]), float(ends[1])
