"""The verdict on each requirement: its worst figure, where that is, and what it rests on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from rba.constraints.families import TOTAL, family_of
from rba.constraints.options import KEEP
from rba.constraints.rates import RateLimit
from rba.constraints.requirement import Evidence, Requirement, amount, told_apart
from rba.constraints.scope import Scope
from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.names import quoted


class Finding(TypedDict):
    """How predictions stand to one requirement.

    Attributes:
        name: The requirement's family, and `limit` as it was given.
        title: The field's name for the figure. `at_least` says that the limit is its least, not its most.
        value: The worst figure over the checked labels. None if nothing could be checked.
        met: False if any label breaks the limit. Otherwise True, or None if a part could not be checked.
        label: The label that makes the figure, in the group column `attribute` and the `stratum`.
        groups: The groups that make it. For a limit on rates, `rates` are theirs, taken `among` some items.
        small_groups: The verdict, or the lack of one, rests on groups under `min_group`.
        checked: How many labels were checked, and `violations` how many break the limit.
        unchecked_groups: The groups whose own rates are not held to the limit: small ones, and those that
            have no such rate.
        strata: With `within`, each stratum's `items`, `value`, `met`, `label`, `groups` and `rates`.
        unchecked_strata: The strata that are too small to be checked.
        pooled: With `within`, the `value` and `met` of all strata taken as one.
        other_side: Where a ratio on a yes or no is met for the positive label, is missed for the other, and
            nobody has said which is the good one: the other's `label` and `value`.
        summary: The figure beside its limit. `message` is a sentence on where it comes from.
        interval: In an audit, the 95% interval of `value`. Each of `strata` has one too.
        conclusive: In an audit, how many labels break it by more than sampling error.
        by: In an audit, what the items were counted by, such as `"group"` or `"true group"`.
    """

    name: str
    title: str
    at_least: bool
    limit: Any
    value: float | None
    met: bool | None
    label: str | None
    attribute: str | None
    stratum: str | None
    groups: list[str]
    rates: list[float] | None
    among: str | None
    small_groups: bool
    checked: int
    violations: int
    unchecked_groups: list[str]
    strata: list[Json]
    unchecked_strata: list[str]
    pooled: Json | None
    other_side: Json | None
    summary: str
    message: str
    interval: NotRequired[list[float] | None]
    conclusive: NotRequired[int]
    by: NotRequired[str]


@dataclass(frozen=True, eq=False)
class Standing:
    """How some totals stand to the `parts` of one requirement: one for each grouping and kind of rate.

    Attributes:
        figures: `[parts, L]`, and NaN where a label is unchecked.
        broken: `[parts, L]`.
    """

    scope: Scope
    totals: Array
    parts: Sequence[Requirement]
    figures: Floats
    broken: Bools

    @staticmethod
    def of(scope: Scope, totals: Array, parts: Sequence[Requirement]) -> Standing:
        enough = scope.enough(totals) | (not parts[0].waits)
        broken = np.array([part.broken(totals, enough) for part in parts])
        figures, past = map(np.array, zip(*(part.values(totals) for part in parts), strict=True))
        settled = np.array([part.decisive & ~part.doubtful(totals) for part in parts])
        checked = broken | (settled & enough & ~np.isnan(past))
        return Standing(scope, totals, parts, np.where(checked, figures, np.nan), broken)

    @property
    def by_label(self) -> Floats:
        """Each label's worst figure."""
        return np.asarray((np.fmin if self._at_least else np.fmax).reduce(self.figures, axis=0))

    @property
    def worst(self) -> tuple[Requirement, int, float] | None:
        """The part and the label with the worst figure, and that figure. None where `met` is."""
        if self.met is None:
            return None
        among = self.broken if self.broken.any() else ~np.isnan(self.figures)
        rank = np.where(among, -self.figures if self._at_least else self.figures, -np.inf)
        part, label = map(int, np.unravel_index(rank.argmax(), rank.shape))
        return self.parts[part], label, float(self.figures[part, label])

    @property
    def met(self) -> bool | None:
        return False if self.broken.any() else None if self._unchecked_part else True

    def lacking(self, checked: Iterable[Any]) -> Requirement | None:
        """A part of a kind of rate, or of a group column, that is `checked` in no stratum."""
        done = {(part.kind, part.attribute) for part, ok in zip(self.parts, checked, strict=True) if ok}
        return next((part for part in self.parts if (part.kind, part.attribute) not in done), None)

    def why_unchecked(self, part: Requirement | None = None) -> str:
        """The true cause, and the way out."""
        scope, part = self.scope, part or self._unchecked_part or self.parts[0]
        alike = (each for each in self.parts if (each.kind, each.attribute) == (part.kind, part.attribute))
        # Of several strata, the one that comes nearest.
        part = max(alike, key=lambda each: (each.decisive.any(), scope.items(each.grouping).sum()))
        rated = part.rated if isinstance(part, RateLimit) else scope.chosen
        if not scope.sizes[:, : len(scope.groups)].any() and not scope.predicted(self.totals).any():
            return "no item has a group, so fill in the group column, or name another with --group"
        if not rated.any():
            return "--labels leaves out the label that it is about, so list that label too"
        if not part.decisive.any() or scope.enough(self.totals)[part.decisive].any():
            return part.lacks(rated)
        predicted = np.where(part.decisive, scope.predicted(self.totals), -1)
        label, most, one = quoted(scope.labels[predicted.argmax()]), predicted.max(), part.decisive.sum() == 1
        if not most:
            subject = f"{label} is never" if one else "none of its labels is"
            return f"{subject} predicted for an item with a group, so check the labels and the threshold"
        found = f"{label} has {amount(most)}" if one else f"{label} has the most, with {amount(most)}"
        return f"a label needs {scope.min_predicted:,} predictions and {found}, so lower --min-predicted"

    def finding(self, pooled: Standing | None = None) -> Finding:
        """`pooled` is the standing of the same totals with all strata taken as one."""
        strata = [{"stratum": name, **each._row()} for name, each in self._strata().items()]
        finding = unchecked_finding(self.parts[0].name, self.parts[0].limit, "")
        finding["checked"] = int((~np.isnan(self.figures)).any(axis=0).sum())
        finding["violations"] = int(self.broken.any(axis=0).sum())
        finding["unchecked_groups"] = list(
            dict.fromkeys(group + part.where for part in self.parts for group in part.unchecked_groups)
        )
        finding["strata"] = strata
        finding["unchecked_strata"] = [row["stratum"] for row in strata if row["met"] is None]
        finding["pooled"] = None if pooled is None else pooled._row()
        if (worst := self.worst) is None:
            finding["message"] = _not_checked(finding["name"], self.why_unchecked())
            finding["small_groups"] = any(part.doubtful(self.totals).any() for part in self.parts)
            return finding
        part, label, value = worst
        found = part.evidence(self.totals, label)
        finding["value"], finding["met"], finding["label"] = number(value), self.met, self.scope.labels[label]
        finding["attribute"], finding["stratum"] = part.attribute, part.stratum
        finding["groups"], finding["rates"], finding["among"] = list(found.groups), found.rates, found.among
        finding["small_groups"], finding["other_side"] = found.small_groups, self._other_side()
        finding["summary"], finding["message"] = _summary(finding) + part.where, found.message
        return finding

    @property
    def _at_least(self) -> bool:
        return family_of(self.parts[0].name).ratio

    @property
    def _unchecked_part(self) -> Requirement | None:
        return self.lacking(np.asarray(~np.isnan(self.figures).all(axis=1)))

    def _strata(self) -> dict[str, Standing]:
        places = defaultdict(list)
        for i, part in enumerate(self.parts):
            if part.stratum is not None:
                places[part.stratum].append(i)
        return {
            name: Standing(
                self.scope, self.totals, [self.parts[i] for i in at], self.figures[at], self.broken[at]
            )
            for name, at in places.items()
        }

    def _row(self) -> Json:
        part, label, value = self.worst or (self.parts[0], None, np.nan)
        found = Evidence("") if label is None else part.evidence(self.totals, label)
        return {
            "items": number(float(self.scope.items(part.grouping).sum())),
            "value": number(value),
            "met": self.met,
            "label": None if label is None else self.scope.labels[label],
            "groups": list(found.groups),
            "rates": found.rates,
        }

    def _other_side(self) -> Json | None:
        if not self.met:
            return None
        parts = [part.turned(self.totals) for part in self.parts if isinstance(part, RateLimit)]
        if not parts or None in parts:
            return None
        other = Standing.of(self.scope, self.totals, [part for part in parts if part is not None])
        if other.met is not False or (worst := other.worst) is None:
            return None
        labels = self.scope.labels
        return {"label": labels[1 - worst[1]] if len(labels) == 2 else None, "value": worst[2]}


def unchecked_finding(name: str, limit: Any, why: str) -> Finding:
    """The finding on a requirement that could not be checked, for this reason."""
    family = family_of(name)
    return Finding(
        name=name,
        title=family.title,
        at_least=family.ratio,
        limit=limit,
        value=None,
        met=None,
        label=None,
        attribute=None,
        stratum=None,
        groups=[],
        rates=None,
        among=None,
        small_groups=False,
        checked=0,
        violations=0,
        unchecked_groups=[],
        strata=[],
        unchecked_strata=[],
        pooled=None,
        other_side=None,
        summary=f"the {family.title} could not be checked",
        message=_not_checked(name, why),
    )


def refuse_guess(findings: Iterable[Finding]) -> None:
    """Refuse a pass that rests on a guess of which label is the good one."""
    for finding in findings:
        if other := finding.get("other_side"):
            label = quoted(finding["label"])
            opposite = f"not getting {label}" if other["label"] is None else quoted(other["label"])
            raise InputError(
                f"the {finding['title']} is {finding['value']:.3f} for {label} but {other['value']:.3f} for "
                f"{opposite}, so whether it reaches {finding['limit']:g} depends on which is the good one: "
                f"add --favorable {label} if people want it, or --adverse {label} if it is a harm "
                "(in Python, favorable= or adverse=)"
            )


def refuse_unsettled(findings: Sequence[Finding]) -> None:
    """Refuse a solver's answer that breaks no limit, and yet cannot be said to meet them."""
    refuse_guess(findings)
    for finding in findings:
        if finding["met"] is None and finding["small_groups"]:
            raise InputError(finding["message"][0].lower() + finding["message"][1:-1])


def _not_checked(name: str, why: str) -> str:
    return f"The {family_of(name).title} could not be checked: {why}."


def _summary(finding: Finding) -> str:
    """Its figure beside its limit, as in "the impact ratio is 0.310 (at least 0.8)"."""
    value, limit, label = finding["value"], finding["limit"], finding["label"]
    assert value is not None
    if finding["name"] == TOTAL.name:
        if limit != KEEP:
            wanted = " to ".join(dict.fromkeys(map(amount, limit)))
            return f"the total of {label} is {amount(value)} (asked: {wanted})"
        if not finding["met"]:
            return f"the total of {label} moved by {amount(value)}"
        return "the totals are kept" if finding["checked"] > 1 else f"the total of {label} is kept"
    if finding["met"] and finding["small_groups"]:
        return f"the {finding['title']} is within chance of its limit, {limit:g}"
    # A figure that meets its limit may round to it.
    rounds = finding["met"] and round(limit, 3) == limit
    shown = f"{value:.3f}" if rounds else told_apart(value, limit, percent=False)[0]
    return f"the {finding['title']} is {shown} (at {'least' if finding['at_least'] else 'most'} {limit:g})"
