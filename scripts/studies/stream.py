"""What the stream achieves on real scores, in random and in hostile orders.

    python scripts/study_stream.py [--split test] [--orders 10] [CORPUS_FOLDER ...]

Rules are fitted on dev. The built-in census and income corpora are always included. Each order is recounted
after every item from the answers alone, apart from the stream's own marks, which must agree.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import rba
from rba.auditing import Tally, audit_tally
from rba.constraints.band import Shares
from rba.core.arrays import Bools, Ints
from rba.core.decisions import NONE, Decisions
from rba.examples import census, income
from rba.inputs.corpus import Corpus, Part
from rba.inputs.splits import find_split


@dataclass(frozen=True)
class Run:
    inside: Bools
    task: float
    under_keep: int


def reordered(decisions: Decisions, order: Ints) -> Decisions:
    """The decisions of `take(order)`, back in the order of the corpus."""
    back = np.argsort(order)
    if decisions.row is None:
        return Decisions(decisions.labels, decisions.groups, decisions.label[back], decisions.group[back])
    on = np.zeros((len(order), len(decisions.labels)), dtype=bool)
    on[decisions.row, decisions.label] = True
    return Decisions.from_matrix(decisions.labels, decisions.groups, on[back], decisions.group[back])


def task_score(rule: rba.Rule, part: Part, decisions: Decisions) -> float:
    assert rule.reference is not None
    tally = Tally.of(decisions, part.truth)
    return task_of(audit_tally(tally, rule.reference, rule.constraints, seed=None))


def task_of(audit: rba.Audit) -> float:
    return 100 * ((audit.macro_f1 if audit.multi_label else audit.accuracy) or 0)


def inside_band(rule: rba.Rule, decisions: Decisions) -> Bools:
    assert rule.reference is not None
    band = Shares.over_groups(rule.reference, rule.constraints, decisions.labels, decisions.groups)
    table, broken = np.zeros(band.target.shape, dtype=np.int64), np.zeros(len(decisions.labels), dtype=bool)
    last = np.zeros(len(decisions), dtype=bool)
    row, label = decisions.pairs()
    for item, labels in enumerate(np.split(label, np.searchsorted(row, np.arange(1, len(decisions))))):
        for each in labels.tolist() if decisions.group[item] != NONE else ():
            table[each, decisions.group[item]] += 1
            counts, total = table[each].tolist(), int(table[each].sum())
            edges = zip(band.lower[each], counts, band.upper[each], strict=True)
            checked = band.eligible[each] and total >= rule.constraints.min_predicted
            broken[each] = checked and any(not low * total <= n <= high * total for low, n, high in edges)
        last[item] = not broken.any()
    return last


def inside_parity(rule: rba.Rule, decisions: Decisions) -> Bools:
    constraints, member = rule.constraints, np.eye(len(decisions.groups))[decisions.group]
    yes = decisions.label == decisions.labels.index(str(rule.positive))
    sizes, given = member.cumsum(axis=0), (member * yes[:, None]).cumsum(axis=0)
    rates = given / np.where(sizes >= constraints.min_group, sizes, np.nan)
    gap = np.fmax.reduce(rates, axis=1) - np.fmin.reduce(rates, axis=1)
    return np.asarray(
        ~(gap > constraints.limits["parity"] + 1e-12) | (given.sum(axis=1) < constraints.min_predicted)
    )


def run(rule: rba.Rule, part: Part, order: Ints, **options: Any) -> Run:
    with rba.Stream(rule, **options) as stream:
        decided = stream.decide(part.structure.take(order))
    decisions, constraints = next(decided._parts()).output.decisions, rule.constraints
    inside = (inside_parity if "parity" in constraints.limits else inside_band)(rule, decisions)
    assert np.array_equal(inside, ~decided.outside), "the marks differ from the recount"
    own, given = part.structure.decode().decisions.counts().totals, decisions.counts().totals
    least = np.maximum(constraints.min_keep * own, constraints.min_predicted)
    starved = (own >= constraints.min_predicted) & (given < least)
    return Run(inside, task_score(rule, part, reordered(decisions, order)), int(starved.sum()))


def hostile(part: Part) -> Iterator[tuple[str, Ints]]:
    own, rng = part.structure.decode(), np.random.default_rng(0)
    group, chance = own.decisions.group, rng.random(len(own.scores))
    yield "by group", np.lexsort((chance, group))
    yield "by group, reversed", np.lexsort((chance, -group))
    yield "by score", np.argsort(own.scores, kind="stable")
    # The largest group starts at about half of its usual share, and ends well above it.
    yield (
        "a drifting mix",
        np.argsort(np.where(group == np.bincount(group + 1).argmax() - 1, chance**0.75, chance)),
    )


def span(values: list[float], spec: str) -> str:
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def show(name: str, runs: list[Run]) -> None:
    inside = span([100 * each.inside.mean() for each in runs], ".2f")
    ends = f"{sum(each.inside[-1] for each in runs)} of {len(runs)}"
    task, starved = span([each.task for each in runs], ".2f"), span([each.under_keep for each in runs], "d")
    print(f"| {name} | {inside}% | {ends} | {task} | {starved} |", flush=True)


def study(name: str, dev: Corpus, new: Corpus, orders: int, **require: Any) -> None:
    rule, part = rba.calibrate(dev, **require).rule, new.parts[0]()
    batch = rba.calibrate(new, **require).after
    model = task_score(rule, part, part.structure.decode().decisions)
    print(f"\n{name}: the model scores {model:.2f}, and the batch answer {task_of(batch):.2f}")
    print("| Order | Decisions inside | Inside at the end | Task score | Labels under keep |")
    shuffled = (np.random.default_rng(seed).permutation(len(part.structure)) for seed in range(orders))
    show("random", [run(rule, part, order) for order in shuffled])
    for title, order in hostile(part):
        show(title, [run(rule, part, order)])
        if title == "by score":
            show("by score, max loss 0.5", [run(rule, part, order, max_loss=0.5)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--orders", type=int, default=10)
    given = parser.parse_args()
    study("census", census(), census(given.split), given.orders)
    study(
        "income by race",
        income("dev", "race"),
        income(given.split, "race"),
        given.orders,
        require={"parity": 0.05},
    )
    for folder in given.folders:
        dev, new = (
            rba.load(find_split(folder, x), find_split(folder, "train")) for x in ("dev", given.split)
        )
        study(folder.name, dev, new, given.orders)


if __name__ == "__main__":
    main()
