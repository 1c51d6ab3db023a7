"""What the stream achieves on real scores: in random orders, in hostile ones, and after a drift.

    python -m scripts.studies.stream [--split test] [--orders 10] [CORPUS_FOLDER ...]

Rules are fitted on dev. The built-in census and income corpora are always included. The drift is simulated:
after the fit, each woman's odds of a high income are divided by four. A decision is overruled where it
differs from the fixed rule's, and the model holds it 99 to 1 against. Task scores are accuracy, or macro-F1.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import rba
from rba.auditing import Tally, audit_tally
from rba.core.arrays import Ints
from rba.core.decisions import Decisions
from rba.examples import census, income
from rba.inputs.corpus import Held, Part
from scripts.studies.rankings import CANDIDATES, TOP, adult, table_of


def reordered(decisions: Decisions, order: Ints) -> Decisions:
    """The decisions of `take(order)`, back in the order of the corpus."""
    back = np.argsort(order)
    if decisions.row is None:
        return Decisions(decisions.labels, decisions.groups, decisions.label[back], decisions.group[back])
    on = np.zeros((len(order), len(decisions.labels)), dtype=bool)
    on[decisions.row, decisions.label] = True
    return Decisions.from_matrix(decisions.labels, decisions.groups, on[back], decisions.group[back])


def task_of(audit: rba.Audit) -> float:
    return 100 * ((audit.macro_f1 if audit.multi_label else audit.accuracy) or 0)


def run(rule: rba.Rule, part: Part, order: Ints, max_loss: float | None) -> tuple[float, ...]:
    """The task score, and the numbers marked outside, forced and overruled, and whether it ends inside."""
    structure = part.structure.take(order)
    with rba.Stream(rule, max_loss=max_loss) as stream:
        decided = stream.decide(structure)
        inside = bool(stream.audit().passed)
    decisions = next(decided._parts()).output.decisions
    assert rule.reference is not None
    tally = Tally.of(reordered(decisions, order), part.truth)
    overruled = math.nan
    if isinstance(structure, rba.Choice) and structure.group_known:
        loss = structure.scores.max(axis=1) - structure.scores[np.arange(len(order)), decisions.label]
        overruled = np.sum((loss > math.log(99)) & (decided.labels != rule.apply(structure).labels))
    task = task_of(audit_tally(tally, rule.reference, rule.constraints, seed=None))
    return task, decided.outside.sum(), decided.forced.sum(), overruled, inside


def hostile(part: Part) -> Iterator[tuple[str, Ints]]:
    own, rng = part.structure.decode(), np.random.default_rng(0)
    group, chance = own.decisions.group, rng.random(len(own.scores))
    yield "by group", np.lexsort((chance, group))
    yield "by score", np.argsort(own.scores, kind="stable")
    # The largest group starts at about half of its usual share, and ends well above it.
    largest = group == np.bincount(group + 1).argmax() - 1
    yield "a drifting mix", np.argsort(np.where(largest, chance**0.75, chance))


def show(name: str, runs: list[tuple[float, ...]]) -> None:
    task, *counts, inside = np.array(runs, dtype=float).T
    spans = [" to ".join(dict.fromkeys(f"{x:,.0f}" for x in (each.min(), each.max()))) for each in counts]
    scores = f"{task.mean():.2f} ({task.min():.2f} to {task.max():.2f})"
    print(f"| {name} | {scores} | {' | '.join(spans)} | {inside.sum():.0f} of {len(runs)} |", flush=True)


def study(
    name: str, dev: rba.Corpus, new: rba.Corpus, orders: int, *, drift: bool = False, **require: Any
) -> None:
    rule, part = rba.calibrate(dev, **require).rule, new.parts[0]()
    if drift:
        part = drifted(part)
    batch = rba.calibrate(replace(new, parts=[Held(part)]), **require)
    print(
        f"\n{name}: {len(part.structure):,} items, model {task_of(batch.before):.2f}, batch "
        f"{task_of(batch.after):.2f}"
    )
    print("| Order | Task score | Marked outside | Forced | Overruled | Ends inside |")
    shuffled = [np.random.default_rng(seed).permutation(len(part.structure)) for seed in range(orders)]
    show("random", [run(rule, part, order, None) for order in shuffled])
    show("random, max loss inf", [run(rule, part, order, math.inf) for order in shuffled])
    if not drift:
        for title, order in hostile(part):
            show(title, [run(rule, part, order, None)])


def drifted(part: Part) -> Part:
    given: Any = part.structure
    scores = given.scores.astype(np.float64)
    scores[given.group == given.groups.index("Female"), given.labels.index("yes")] -= math.log(4)
    return replace(
        part, structure=rba.Choice(scores, labels=given.labels, groups=given.groups, group_codes=given.group)
    )


def rankings(queries: int = 2000) -> None:
    """Shortlists of 10 from 50 people of the income corpus, with the drift above and without."""
    rng = np.random.default_rng(0)
    asked: dict[str, Any] = {"query": "query", "top": TOP, "require": {"exposure": 0.05}}
    rule, new = rba.calibrate(table_of(adult(queries, rng)), **asked).rule, table_of(adult(queries, rng))
    print(
        f"\n{queries:,} shortlists:\n| Women's odds | NDCG: model | Batch | Stream | Marked outside | "
        "Forced |"
    )
    for factor in (1, 0.25):
        odds = new["score"] * np.where(new["group"] == "protected", factor, 1)
        table = new | {"score": odds / (odds + 1 - new["score"])}
        batch, decided = rba.calibrate(table, **asked), rba.Stream(rule).decide(table)
        audit = rba.audit(table | {"rank": np.where(decided.ranks > 0, decided.ranks, np.nan)}, **asked)
        figures = " | ".join(f"{each.ndcg:.4f}" for each in (batch.before, batch.after, audit))
        print(
            f"| x {factor} | {figures} | {decided.outside.sum() // CANDIDATES} | "
            f"{decided.forced.sum() // CANDIDATES} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--orders", type=int, default=10)
    given = parser.parse_args()
    for require in ({"parity": 0.05}, {"impact": 0.8}):
        name = f"income by sex after the drift, {require}"
        study(name, income(), income(given.split), given.orders, drift=True, require=require, favorable="yes")
    study(
        "income by race",
        income("dev", "race"),
        income(given.split, "race"),
        given.orders,
        require={"parity": 0.05},
    )
    study("census", census(), census(given.split), given.orders)
    rankings()
    for folder in given.folders:
        dev, new = (
            rba.load(next(folder.glob(f"{split}.*")), next(folder.glob("train.*")))
            for split in ("dev", given.split)
        )
        study(folder.name, dev, new, given.orders)


if __name__ == "__main__":
    main()
