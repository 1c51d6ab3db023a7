"""What the checker found, and what it proved."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

from rba.core.optimality import OPTIMALITY_TOLERANCE

_CHEATS = "looks at each item's true label or group"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """None stands for "not proved" in `optimal` and `solvable`, and for "there is none" in the figures.

    feasible: the answer meets every requirement, on `constrained` of the `labels`. If not, `faults` says why.
    score_lost: None if the answer has outputs that the scores do not allow.
    score_lost_bound: no feasible answer loses less; None if no answer is feasible.
    best_known: the least score lost of an answer that was recounted as feasible, this one or the checker's.
    with_hindsight: that of a better answer which looks at the true labels or groups, as no decision may. It
        counts for none of the other fields.
    optimal: the answer is feasible, and its score lost exceeds the bound by at most 1e-4 of itself.
    solvable: some answer is feasible.
    """

    feasible: bool
    score_lost: float | None
    score_lost_bound: float | None
    optimal: bool | None
    best_known: float | None
    solvable: bool | None
    items: int
    labels: int
    constrained: int
    faults: list[dict[str, str | None]]
    timed_out: bool
    seconds: float
    with_hindsight: float | None = None

    @staticmethod
    def of(
        faults: list[dict[str, str | None]],
        lost: float,
        low: float,
        high: float,
        *,
        hindsight: bool = False,
        rounding: float = 0.0,
        **counts: Any,
    ) -> Verdict:
        """The verdict on an answer that `lost` so much, where the best one loses from `low` to `high`.

        With `hindsight` the search saw the truth: its bound holds, but what it found is no fair rival.
        """
        given = math.inf if faults else lost
        rival, nearly = given if hindsight else high, given * (1 - OPTIMALITY_TOLERANCE) - rounding
        optimal = None
        if faults or rival < nearly:
            optimal = False
        elif low >= nearly:
            optimal = True
        return Verdict(
            feasible=not faults,
            faults=faults,
            score_lost=_finite(lost),
            score_lost_bound=_finite(min(low, high)),
            optimal=optimal,
            best_known=_finite(rival),
            with_hindsight=_finite(high) if high < rival * (1 - OPTIMALITY_TOLERANCE) else None,
            solvable=None if low < rival == math.inf else rival < math.inf,
            **counts,
        )

    @property
    def proved(self) -> str:
        """The result in words."""
        if not self.feasible:
            outlook = {
                None: "Whether any answer meets them is not proved.",
                False: "So does every other: they cannot be met.",
                True: "Another answer meets them.",
            }
            if self.with_hindsight is not None:
                outlook[None] = f"One that {_CHEATS} meets them; whether a fair one does is not proved."
            return f"The answer breaks the requirements. {outlook[self.solvable]}"
        if self.optimal:
            return "The answer meets every requirement, and is optimal to within 0.01% of its score lost."
        assert self.score_lost and self.score_lost_bound is not None and self.best_known is not None
        most = f"{1 - self.score_lost_bound / self.score_lost:.2%}"
        if self.with_hindsight is not None:
            return (
                f"The answer meets every requirement. One that {_CHEATS} loses less, but no decision may do "
                f"that, so this one is neither beaten nor proved optimal: the best loses 0 to {most} less."
            )
        if self.optimal is None:
            why = "time ran out" if self.timed_out else "the program is too large"
            doubt = f"the best loses 0 to {most} less"
            return f"The answer meets every requirement. It is not proved optimal, as {why}: {doubt}."
        found = f"{1 - self.best_known / self.score_lost:.2%}"
        saving = found if found == most else f"{found} to {most}"
        return f"The answer meets every requirement, but is not optimal: the best loses {saving} less."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "proved": self.proved}

    def __str__(self) -> str:
        return self.proved


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
