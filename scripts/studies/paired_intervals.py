"""How often the 95% intervals of `rba compare` cover the truth, on simulated models.

    python -m scripts.studies.paired_intervals [--runs 400] [--items 2000]

Two models share part of their noise, and each leans on the group by its own amount. The true differences are
those of half a million items, and each run compares the models on a fresh sample of those.
"""

from __future__ import annotations

import argparse
from collections import Counter

import numpy as np

import rba
from rba.auditing.comparison import ModelComparison
from rba.core.decisions import Decisions
from rba.core.reference import Reference

LABELS, GROUPS, POPULATION = tuple("abcdefgh"), ("man", "woman"), 500_000
FIGURES = ("amplification", "deviation", "task_score")
SETTINGS = {
    "one label, different models": (False, False, 0.3, 0.6),
    "one label, equal models": (False, False, 0.3, 0.3),
    "one label, weighted rows": (False, True, 0.3, 0.6),
    "label sets, different models": (True, False, 0.3, 0.6),
    "label sets, errors at random": (True, False, 0.0, 0.0),
}


def coverage(
    sets: bool, leans: list[float], runs: int, items: int, weighted: bool = False
) -> dict[str, float]:
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=POPULATION)
    skew = np.where(group[:, None], 1, -1) * np.linspace(-0.7, 0.7, len(LABELS))
    if sets:
        true = rng.logistic(size=skew.shape) + skew > 1.5
    else:
        true = np.eye(len(LABELS), dtype=bool)[(rng.gumbel(size=skew.shape) + skew).argmax(axis=1)]
    shared = 3 * true - 2 + rng.normal(size=skew.shape)
    scores = [shared + lean * skew + rng.normal(0, 0.5, skew.shape) for lean in leans]
    reference = Reference.from_counts(Decisions.from_matrix(LABELS, GROUPS, true, group).counts())
    weights = np.random.default_rng(1).lognormal(0, 0.7, POPULATION)
    names, structure = np.array(LABELS), rba.MultiLabel if sets else rba.Choice

    def compare(rows: np.ndarray) -> ModelComparison:
        truth = [names[row].tolist() for row in true[rows]] if sets else names[true[rows].argmax(axis=1)]
        models = [structure(s[rows], labels=LABELS, groups=GROUPS, group_codes=group[rows]) for s in scores]
        weight = weights[rows] if weighted else None
        return rba.compare(models, reference, true_label=truth, weight=weight, seed=int(rng.integers(2**31)))

    (whole,) = compare(np.arange(POPULATION)).differences
    covered: Counter[str] = Counter()
    for _ in range(runs):
        result = compare(rng.integers(POPULATION, size=items))
        intervals = {key: result.differences[0][key]["interval"] for key in (*FIGURES, "leakage")}
        truths = {key: whole[key]["difference"] for key in intervals}
        if not any(leans):
            intervals["own leakage"], truths["own leakage"] = result.models[0]["leakage"]["interval"], 0
        covered.update({key: int(low <= truths[key] <= high) for key, (low, high) in intervals.items()})
    return {key: hits / runs for key, hits in covered.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--items", type=int, default=2000)
    args = parser.parse_args()
    for name, (sets, weighted, *leans) in SETTINGS.items():
        found = coverage(sets, leans, args.runs, args.items, weighted)
        print(f"{name}: {', '.join(f'{key} {share:.1%}' for key, share in found.items())}", flush=True)


if __name__ == "__main__":
    main()
