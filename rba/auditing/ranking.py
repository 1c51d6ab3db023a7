"""The audit of rankings: each group's share of exposure over all queries, and the NDCG.

The queries are the sample, since the candidates of one compete with each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rba.auditing.results import Audit
from rba.constraints.families import FAMILIES
from rba.constraints.findings import Finding, unchecked_finding
from rba.constraints.options import Constraints
from rba.constraints.requirement import ROUNDING
from rba.core.arrays import Floats, Ints
from rba.core.cautions import Caution, as_warnings, plain_notes
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.names import listing, quoted
from rba.core.words import plural
from rba.inputs.ranking import EXPOSURE, Queries
from rba.report.findings import audit_headline, stated
from rba.structures.ranking import exposure_of

(FAMILY,) = (name for name, family in FAMILIES.items() if family.on == "rankings")
SHUT_OUT = 0.5
"""A group with less than this part of its target is pointed out, even inside the margin."""
OVER_ALL = "The limit is over all queries together, and not for each list."


@dataclass(frozen=True, eq=False)
class Exposure:
    """What some queries show of each group, as `[queries, groups]`.

    Attributes:
        shown: Each group's exposure, and `candidates` how many it has.
        fixed: The target shares of a reference. Without them, the targets are the shares of the candidates.
    """

    groups: tuple[str, ...]
    shown: Floats
    candidates: Floats
    fixed: Floats | None

    @staticmethod
    def of(queries: Queries, ranks: Ints) -> Exposure:
        ranking, fixed = queries.ranking, None if queries.reference.is_blank else queries.target
        return Exposure(ranking.groups, ranking.exposure(ranks)[:, :-1], ranking.candidates[:, :-1], fixed)

    @cached_property
    def shares(self) -> Floats:
        return _shares(self.shown.sum(axis=0))

    @cached_property
    def target(self) -> Floats:
        return _shares(self.candidates.sum(axis=0)) if self.fixed is None else self.fixed

    @property
    def gaps(self) -> Floats:
        return self.shares - self.target

    @cached_property
    def covariance(self) -> Floats:
        """Of the `gaps` between samples of as many queries, by the delta method. NaN for a single query."""
        terms = _influence(self.shown) - (_influence(self.candidates) if self.fixed is None else 0)
        return np.asarray(terms.T @ terms * (len(terms) / (len(terms) - 1) if len(terms) > 1 else np.nan))

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    def critical(self, tail: float) -> float:
        """The standard errors that any group's gap passes on one side with this chance."""
        from scipy.special import stdtrit

        # The gaps of two groups are one.
        gaps = 1 if len(self.groups) == 2 else len(self.groups)
        return float(-stdtrit(max(len(self.shown) - 1, 1), tail / gaps))


def _shares(amounts: Floats) -> Floats:
    total = amounts.sum(axis=-1, keepdims=True)
    return np.asarray(amounts / np.where(total > 0, total, np.nan))


def _influence(amounts: Floats) -> Floats:
    """What each query adds to the error of the overall shares."""
    return np.asarray(
        (amounts - np.outer(amounts.sum(axis=1), _shares(amounts.sum(axis=0)))) / (amounts.sum() or 1)
    )


def margin_of(constraints: Constraints, *, needed: bool) -> float | None:
    """The limit on exposure, which is all that a ranking may be held to."""
    limits = dict(constraints.require)
    if others := [name for name in limits if name != FAMILY]:
        raise InputError(f"{others[0]} is no requirement on rankings: with --query, use --require {FAMILY}=M")
    if needed and not limits:
        raise InputError(
            f"a ranking needs a limit to be calibrated for: add one, such as --require {FAMILY}=0.05"
        )
    return limits.get(FAMILY)


def audit_ranks(queries: Queries, ranks: Ints, constraints: Constraints) -> Audit:
    """The audit of these ranks of the queries' candidates, with 0 for those that are not shown."""
    ranking, exposure = queries.ranking, Exposure.of(queries, ranks)
    places = np.bincount(ranking.group[ranks > 0] + 1, minlength=len(ranking.groups) + 1)[1:]
    audit = audit_exposure(
        exposure, constraints, ranking.top, int((ranking.group < 0).sum()), places, queries.notes
    )
    attribute = " & ".join(queries.schema.group_columns) or None
    return _with_verdict(replace(audit, attribute=attribute, ndcg=_ndcg(queries, ranks)))


def audit_exposure(
    exposure: Exposure,
    constraints: Constraints,
    top: int,
    ungrouped: int,
    places: Ints,
    notes: Sequence[str] = (),
    queries: int | None = None,
) -> Audit:
    """`places` counts each group's candidates that are shown. A stream has only sums over its `queries`."""
    margin = margin_of(constraints, needed=False)
    finding, counts = _finding(exposure, 1.0 if margin is None else margin), exposure.candidates.sum(axis=0)
    own = np.abs(
        _shares(exposure.shown) - (_shares(exposure.candidates) if exposure.fixed is None else exposure.fixed)
    )
    outside = (
        None if margin is None or queries is not None else int((own > margin + ROUNDING).any(axis=1).sum())
    )
    reach = exposure.critical(0.025) * exposure.errors
    audit = Audit.without_labels(
        passed=None if margin is None else finding["met"],
        basis="ranking",
        against="candidates" if exposure.fixed is None else "reference",
        items=int(counts.sum()) + ungrouped,
        ungrouped=ungrouped,
        constraints=constraints.to_dict() | {"margin": None, "require": dict(constraints.require)},
        requirements=[] if margin is None else [finding],
        gaps=[{key: dict(finding)[key] for key in ("name", "value", "interval", "groups")}],
        groups=[
            {
                "group": group,
                "items": int(counts[g]),
                "shown": int(places[g]),
                "share": number(float(exposure.target[g])),
                "exposure_share": number(float(exposure.shares[g])),
                "gap": number(float(exposure.gaps[g])),
                "interval": _interval(exposure.gaps[g] - reach[g], exposure.gaps[g] + reach[g]),
            }
            for g, group in enumerate(exposure.groups)
        ],
        ranking={
            "queries": len(exposure.shown) if queries is None else queries,
            "top": top,
            "lists_outside": outside,
        },
        warnings=[*as_warnings(notes), *_cautions(exposure, finding)],
        notes=plain_notes(notes),
    )
    return _with_verdict(audit)


def _with_verdict(audit: Audit) -> Audit:
    assert audit.ranking is not None and audit.items is not None
    queries, outside = audit.ranking["queries"], audit.ranking["lists_outside"]
    coverage = (
        f"Counted the top {audit.ranking['top']:,} of {queries:,} quer{'y' if queries == 1 else 'ies'}, with "
        f"{plural(audit.items, 'candidate')}."
    )
    coverage += f" Of those, {audit.ungrouped:,} have no group." * bool(audit.ungrouped)
    if not audit.requirements:
        headline = "Nothing was required, so this is neither a pass nor a failure."
        meaning = f"Nothing was required: add a limit, such as --require {FAMILY}=0.05."
    else:
        coverage += f" {OVER_ALL}" + (
            f" Taken alone, {outside:,} of the lists would be outside it." if outside else ""
        )
        headline, meaning = audit_headline(vars(audit)), audit.requirements[0]["message"]
    return replace(audit, verdict={"headline": headline, "coverage": coverage, "meaning": meaning})


def _finding(exposure: Exposure, margin: float) -> Finding:
    why = (
        "no candidate with a group is shown" if not exposure.shown.any() else "only one group has candidates"
    )
    finding = unchecked_finding(FAMILY, margin, f"{why}, so add candidates of each group")
    finding["conclusive"], finding["by"], finding["interval"] = 0, "group", None
    if not exposure.shown.any() or (exposure.fixed is None and np.count_nonzero(exposure.target) < 2):
        return finding
    sizes, reach = np.abs(exposure.gaps), exposure.critical(0.025) * exposure.errors
    # With two groups the gaps tie: name the one that is short.
    worst = int((sizes.round(12) + 1e-13 * (exposure.gaps < 0)).argmax())
    met = bool(sizes.max() <= margin + ROUNDING)
    finding["value"], finding["met"] = float(min(sizes.max(), margin) if met else sizes.max()), met
    finding["interval"] = ends = _interval((sizes - reach).clip(0).max(), (sizes + reach).max())
    finding["label"], finding["groups"] = EXPOSURE, [exposure.groups[worst]]
    finding["checked"], finding["violations"] = 1, int(not met)
    finding["conclusive"] = int(not met and (ends is None or ends[0] > margin))
    finding["summary"] = stated(dict(finding))
    finding["message"] = (
        f"The group {quoted(exposure.groups[worst])} has {exposure.shares[worst]:.1%} of the exposure, and "
        f"{exposure.target[worst]:.1%} of the {'candidates' if exposure.fixed is None else 'reference'}."
    )
    return finding


def _interval(low: float, high: float) -> list[float] | None:
    return None if np.isnan(low) else [float(max(low, -1)), float(min(high, 1))]


def _ndcg(queries: Queries, ranks: Ints) -> float | None:
    """The mean over the queries that have a relevant candidate. The gain is the relevance itself."""
    if queries.relevance is None or (ideal := queries.ideal) is None or not ideal.any():
        return None
    shown = np.flatnonzero(ranks)
    gains = np.bincount(
        queries.ranking.query[shown], queries.relevance[shown] * exposure_of(ranks[shown]), len(ideal)
    )
    return float(np.mean(gains[ideal > 0] / ideal[ideal > 0]))


def _cautions(exposure: Exposure, finding: Finding) -> list[Caution]:
    names, present = np.array(exposure.groups, dtype=object), exposure.candidates.any(axis=0)
    starved = names[present & (exposure.shares < SHUT_OUT * exposure.target)].tolist()
    messages: Json = {
        "absent_groups": not present.all()
        and f"These queries have no candidate of {listing(names[~present].tolist())}.",
        "shut_out": finding["met"]
        and starved
        and f"Although the limit holds, {listing(starved)} got under half of the exposure that was due. "
        "A margin is in points of all exposure, so a small group needs a small one.",
    }
    return [Caution(code=code, message=message) for code, message in messages.items() if message]
