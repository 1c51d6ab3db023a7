"""The registry of what may be required.

A family is a declaration: what it compares, among whom, whether as a gap or as a ratio, and its name. Other
rooms ask it for those, and never go by its name. To add one:

1. Add its entry here. If it is `on` rates or shares, its rows, recount, stream limit and wording follow.
2. Otherwise, write its `Requirement` in a new file of this folder, and list that in `constraint_set.LAYOUTS`.
3. Restate it in `rba/check/families.py`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Among: TypeAlias = Literal["all", "true", "false"]
"""The items that a count is taken among: all, those that truly have the label, or those that do not."""


@dataclass(frozen=True)
class Family:
    """One kind of requirement.

    Attributes:
        name: As in `--require NAME=LIMIT`.
        title: The field's name for its figure.
        definition: That figure in words.
        on: What it compares: each group's `shares` of a label with the reference, or the groups' `rates` of
            a label with each other, their continuous `scores`, or their exposure in `rankings`.
        ratio: The figure is a ratio and the limit its least. Otherwise it is a gap, and the limit its most.
        among: For rates, the items that they are taken among. The limit holds for each entry.
        in_units: The figure is in the scores' own unit. Otherwise it is a fraction.
    """

    name: str
    title: str
    definition: str
    on: str
    ratio: bool = False
    among: tuple[Among, ...] = ("all",)
    in_units: bool = False

    @property
    def needs_reference(self) -> bool:
        return self.on == "shares"

    @property
    def needs_truth(self) -> bool:
        """Whether it is measured on true labels, which a stream does not have."""
        return self.among != ("all",)

    @property
    def streams(self) -> bool:
        """Whether a stream can keep it. A stream decides labels, and has no true ones to steer by."""
        return not self.needs_truth and self.on in ("shares", "rates", "rankings")

    @property
    def is_margin(self) -> bool:
        """Whether it is the band that `--margin` sets."""
        return self == SHARES

    @property
    def is_sided(self) -> bool:
        """Whether its verdict on a yes or no depends on which of the two is the good outcome."""
        return self.on == "rates" and self.ratio

    @property
    def loosest(self) -> float:
        """The limit that every answer meets."""
        if self.ratio:
            return 0.0
        return float("inf") if self.in_units else 1.0


_REGISTERED = (
    Family(
        "shares",
        "share difference",
        "the furthest that a group's share of a label lies from its share in the reference",
        on="shares",
    ),
    Family(
        "floor",
        "share ratio",
        "the lowest share that a group has of a label, divided by its share in the reference",
        on="shares",
        ratio=True,
    ),
    Family(
        "parity",
        "demographic parity difference",
        "the highest selection rate minus the lowest",
        on="rates",
    ),
    Family(
        "impact",
        "impact ratio",
        "the lowest selection rate divided by the highest",
        on="rates",
        ratio=True,
    ),
    Family(
        "opportunity",
        "equal opportunity difference",
        "the highest true positive rate minus the lowest",
        on="rates",
        among=("true",),
    ),
    Family(
        "fpr",
        "false positive rate difference",
        "the highest false positive rate minus the lowest",
        on="rates",
        among=("false",),
    ),
    Family(
        "odds",
        "equalized odds difference",
        "the larger of the gaps between the groups in true positive rate and in false positive rate",
        on="rates",
        among=("true", "false"),
    ),
    Family(
        "ks",
        "Kolmogorov-Smirnov distance",
        "the widest gap between two groups' selection rates that any one threshold would give",
        on="scores",
    ),
    Family(
        "mean", "difference of means", "the highest mean score minus the lowest", on="scores", in_units=True
    ),
    Family(
        "exposure",
        "exposure difference",
        "the furthest that a group's share of all exposure lies from its target share",
        on="rankings",
    ),
)

FAMILIES = {family.name: family for family in _REGISTERED}
SHARES = FAMILIES["shares"]
"""The family that `--margin` stands for."""
TOTAL = Family("total", "total", "the number of items that get a label", on="counts")

REQUIREMENTS = tuple(FAMILIES)
RATES = tuple(family.name for family in _REGISTERED if family.on == "rates")
RATIOS = tuple(family.name for family in _REGISTERED if family.ratio)
NEED_REFERENCE = tuple(family.name for family in _REGISTERED if family.needs_reference)
NEED_TRUTH = tuple(family.name for family in _REGISTERED if family.needs_truth)

RATE_NAMES = {
    "all": "selection rate",
    "spared": "rate of being spared",
    "true": "true positive rate",
    "false": "false positive rate",
}
"""What a rate is called, by a finding's `among`."""


def family_of(name: str) -> Family:
    """The family that a finding's `name` stands for."""
    return TOTAL if name == TOTAL.name else FAMILIES[name]
