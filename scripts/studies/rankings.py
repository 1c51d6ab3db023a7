"""NDCG against FA*IR and DetConstSort at the same exposure, and how often a rule holds on new queries.

python -m scripts.studies.rankings --peer-python PYTHON [--queries 2000] [--fits 100]

PYTHON has the packages fairsearchcore, reranking and "pandas<3". Each peer reorders the lists first. The
shares of exposure that it reaches are then our target, within 0.0005.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CANDIDATES, TOP, MARGIN = 50, 10, 0.05


def simulated(queries: int, rng: np.random.Generator) -> dict[str, Any]:
    """The score is a noisy reading of relevance, which is lower on average in the protected 40%."""
    protected = rng.random((queries, CANDIDATES)) < 0.4
    skill = rng.normal(-0.7 * protected)
    relevance = 1 / (1 + np.exp(1 - 1.5 * skill))
    score = 1 / (1 + np.exp(1 - 1.5 * rng.normal(skill, 0.3)))
    return {"score": score, "protected": protected, "relevance": relevance}


def adult(queries: int, rng: np.random.Generator) -> dict[str, Any]:
    """Shortlists drawn from the built-in income corpus: relevant is who earns over $50,000."""
    from rba.examples import EXAMPLES

    path = EXAMPLES["income"].folder / "test.csv"
    people = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    drawn = people[np.array([rng.choice(len(people), CANDIDATES, replace=False) for _ in range(queries)])]
    return {
        "score": drawn["yes"],
        "protected": drawn["sex"] == "Female",
        "relevance": 1.0 * (drawn["true_label"] == "yes"),
    }


def peers(path: Path) -> None:
    """In the peers' Python: add each one's ranks to the file."""
    import fairsearchcore  # type: ignore[import-not-found]
    import reranking  # type: ignore[import-not-found]

    data = dict(np.load(path))
    share = float(data["protected"].mean())
    fair, ranks = fairsearchcore.Fair(TOP, share, 0.1), {}
    # The package's adjusted table fails with today's NumPy and pandas.
    table = fair.create_unadjusted_mtable()
    for name in ("FA*IR", "DetConstSort"):
        ranks[name] = np.zeros(data["score"].shape, dtype=int)
    for query, (score, protected) in enumerate(zip(data["score"], data["protected"], strict=True)):
        order = np.argsort(-score, kind="stable")
        docs = [fairsearchcore.models.FairScoreDoc(i, score[i], protected[i]) for i in order]
        sides = ([doc for doc in docs if doc.is_protected == side] for side in (True, False))
        ranks["FA*IR"][query, [doc.id for doc in fairsearchcore.re_ranker.fair_top_k(TOP, *sides, table)]] = (
            range(1, TOP + 1)
        )
        wanted = {"yes": share, "no": 1 - share}
        kinds = np.where(protected[order], "yes", "no").tolist()
        shown = reranking.rerank(kinds, wanted, k_max=TOP, algorithm="det_const_sort")
        ranks["DetConstSort"][query, order[shown[:TOP]]] = range(1, TOP + 1)
    np.savez(path, allow_pickle=False, **ranks)


def table_of(data: dict[str, Any]) -> dict[str, Any]:
    return {
        "query": np.repeat(np.arange(len(data["score"])), CANDIDATES),
        "group": np.where(data["protected"], "protected", "other").ravel(),
        "score": data["score"].ravel(),
        "relevance": data["relevance"].ravel(),
    }


def compare(python: str, queries: int) -> None:
    import rba

    print("| Queries | Peer | Protected share of exposure | Its NDCG | Ours | The model's |")
    print("|---|---|--:|--:|--:|--:|")
    for make in (simulated, adult):
        table = table_of(data := make(queries, np.random.default_rng(0)))
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(path := Path(scratch) / "lists.npz", **data)
            subprocess.run([python, "-W", "ignore", __file__, "--as-peers", str(path)], check=True)
            found = dict(np.load(path))
        for name, ranks in found.items():
            theirs = rba.audit(
                table | {"rank": np.where(ranks > 0, ranks, np.nan).ravel()}, query="query", top=TOP
            )
            shares = {group["group"]: group["exposure_share"] for group in theirs.groups}
            ours = rba.calibrate(table, shares, query="query", top=TOP, require={"exposure": 0.0005})
            assert ours.feasible
            figures = " | ".join(f"{each.ndcg:.4f}" for each in (theirs, ours.after, ours.before))
            print(f"| {make.__name__} | {name} | {shares['protected']:.3f} | {figures} |", flush=True)


def on_new_queries(fits: int) -> None:
    import rba
    from rba.auditing.ranking import audit_ranks
    from rba.inputs.ranking import read_queries
    from rba.rule.ranking import ranks_under

    rng = np.random.default_rng(1)
    population = read_queries(table_of(simulated(8000, rng)), query="query", top=TOP)
    print(f"\n| Queries fitted on | Aim | Holds at {MARGIN} | Mean `probability_met` | NDCG |")
    print("|--:|---|--:|--:|--:|")
    for queries, aim in ((30, "inside"), (300, "inside"), (300, "edge")):
        found = []
        for _ in range(fits):
            rule = rba.calibrate(
                table_of(simulated(queries, rng)),
                query="query",
                top=TOP,
                aim=aim,
                require={"exposure": MARGIN},
            ).rule
            assert rule.groups == population.ranking.groups
            audit = audit_ranks(population, ranks_under(rule, population), rule.constraints)
            found.append([audit.passed, rule.probability_met, audit.ndcg])
        held, chance, ndcg = np.array(found, dtype=float).mean(axis=0)
        print(f"| {queries} | {aim} | {held:.0%} | {chance:.0%} | {ndcg:.4f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--queries", type=int, default=2000, help="0 leaves out the peers")
    parser.add_argument("--fits", type=int, default=100, help="0 leaves out the rules")
    parser.add_argument("--as-peers", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peers:
        return peers(options.as_peers)
    if options.queries:
        compare(options.peer_python, options.queries)
    if options.fits:
        on_new_queries(options.fits)


if __name__ == "__main__":
    main()
