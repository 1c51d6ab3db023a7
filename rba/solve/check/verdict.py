"""What the checker found, and what it proved."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """None stands for "not proved" in `optimal` and `solvable`, and for "there is none" in the figures.

    feasible: the answer meets every constraint, on `constrained` labels. If not, `faults` says why.
    score_lost: None if the answer has outputs that the scores do not allow.
    score_lost_bound: no feasible answer loses less; None if no answer is feasible.
    best_known: the least score lost of an answer that was recounted as feasible, this one or the checker's.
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
    constrained: int
    faults: list[dict[str, str | None]]
    timed_out: bool
    seconds: float

    @property
    def proved(self) -> str:
        """The result in words."""
        if not self.feasible:
            if self.solvable is None:
                return "The answer breaks the constraints. Whether any answer meets them is not proved."
            if not self.solvable:
                return "The answer breaks the constraints, and so does every other: they cannot be met."
            return f"The answer breaks the constraints. They can be met, for a score lost of {self.best_known:.6g}."
        if self.optimal:
            return "The answer meets every constraint, and is optimal: no other that does loses 0.01% less score."
        assert self.score_lost is not None and self.score_lost_bound is not None
        gap = f"none can lose more than {1 - self.score_lost_bound / self.score_lost:.2%} less"
        if self.optimal is None:
            why = "Time ran out" if self.timed_out else "The integer program is too large"
            return f"The answer meets every constraint, and of those that do, {gap}. {why} to prove more."
        return f"The answer meets every constraint, but is not optimal: another loses {self.best_known:.6g}, and {gap}."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "proved": self.proved}

    def __str__(self) -> str:
        return self.proved
