"""How often a 95% certificate is wrong, on simulated populations.

python -m scripts.studies.certificate [--draws 100] [--only parity] [--holdout]
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

import rba
from rba.core.arrays import Floats, Ints
from rba.core.decisions import Decisions, Truth
from rba.core.reference import Reference
from rba.inputs.corpus import Corpus, Held, Part
from rba.inputs.schema import Schema

POPULATION = 50_000


@dataclass(frozen=True)
class Study:
    name: str
    limit: float
    items: int
    labels: int = 2
    groups: int = 2


STUDIES = (
    Study("parity", 0.05, 6000),
    Study("impact", 0.8, 12000, groups=3),
    Study("opportunity", 0.1, 6000),
    Study("odds", 0.1, 6000),
    Study("shares", 0.05, 6000, labels=3),
    Study("floor", 0.8, 6000, labels=3),
)


class Population:
    """Items are drawn from these with replacement, so what a rule does in the population is known exactly."""

    def __init__(self, study: Study) -> None:
        rng, self.study = np.random.default_rng(0), study
        self.labels, self.groups = ("no", "yes", "maybe")[: study.labels], ("a", "b", "c")[: study.groups]
        self.group = rng.integers(study.groups, size=POPULATION)
        self.scores: Floats = rng.normal(size=(POPULATION, study.labels))
        self.scores[:, 1] -= 0.8 * self.group / (study.groups - 1)
        chances = softmax(self.scores, axis=1).cumsum(axis=1)
        self.truth = (rng.random((POPULATION, 1)) > chances[:, :-1]).sum(axis=1)
        even = [[1 / study.groups] * study.groups] * study.labels
        self.reference = Reference.from_shares(self.labels, self.groups, even)

    def structure(self, items: Ints) -> rba.Choice:
        names = {"labels": self.labels, "groups": self.groups}
        return rba.Choice(self.scores[items], group_codes=self.group[items], **names)

    def sample(self, rng: np.random.Generator) -> Corpus:
        items = rng.integers(POPULATION, size=self.study.items)
        truth = Truth(Decisions(self.labels, self.groups, self.truth[items], self.group[items]), True, False)
        part = Held(Part(self.structure(items), truth=truth))
        return Corpus(
            "sample", self.reference, [part], schema=Schema(positive="yes" if len(self.labels) == 2 else None)
        )

    def meets(self, rule: rba.Rule) -> bool:
        name, limit = self.study.name, self.study.limit
        label = rule.decode(self.structure(np.arange(POPULATION))).decisions.label
        if name in ("shares", "floor"):
            off = max(abs(self.group[label == y].mean() - 0.5) for y in range(len(self.labels)))
            return bool(off <= limit if name == "shares" else 0.5 - off >= 0.5 * limit)
        among = {"opportunity": [self.truth == 1], "odds": [self.truth == 1, self.truth != 1]}
        rates = np.array(
            [
                [(label[items & (self.group == g)] == 1).mean() for g in range(len(self.groups))]
                for items in among.get(name, [np.ones(POPULATION, dtype=bool)])
            ]
        )
        if name == "impact":
            return bool(rates.min() >= limit * rates.max())
        return bool(np.ptp(rates, axis=1).max() <= limit)


def draw(population: Population, seed: int, *, held_out: bool, **options: Any) -> tuple[bool | None, bool]:
    """Whether a rule that is fitted on a sample is certified, and whether the population meets its limit."""
    rng, study = np.random.default_rng(seed), population.study
    corpus, holdout = population.sample(rng), population.sample(rng) if held_out else None
    sides: dict[str, Any] = {"favorable": "yes"} if study.name == "impact" else {}
    result = rba.calibrate(corpus, require={study.name: study.limit}, holdout=holdout, **sides, **options)
    return result.certified, population.meets(result.rule)


def coverage(study: Study, draws: int, *, held_out: bool) -> str:
    population = Population(study)
    found = [draw(population, seed, held_out=held_out, confidence=0.95) for seed in range(draws)]
    certified, meets = np.array(found).T
    size = f"{study.items:,} items, {study.labels} labels, {study.groups} groups"
    return f"| `{study.name}={study.limit}` | {size} | {certified.sum()} | {(certified & ~meets).sum()} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=[study.name for study in STUDIES])
    parser.add_argument("--holdout", action="store_true", help="test each rule on as many other items")
    given = parser.parse_args()
    print("| Requirement | Simulated | Certified | Wrongly |")
    for study in STUDIES:
        if study.name in (given.only or [study.name]):
            print(coverage(study, given.draws, held_out=given.holdout), flush=True)


if __name__ == "__main__":
    main()
