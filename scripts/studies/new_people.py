"""How often a fitted rule holds in its population, beside fairlearn, error-parity and OxonFair.

    python -m scripts.studies.new_people TABLES WORK [--peer-python PYTHON] [--samples 100] [--only TEXT]

TABLES holds UCI's `adult.data` and `adult.test`, and ProPublica's `compas.csv`. A model that does not see the
group is trained on 30% of a table, and the rest is the population. Every library fits on the same samples of
it, drawn with replacement, and is measured on all of it. WORK keeps what is done, so a run resumes.
"""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import rba
from scripts.studies import peers

SETTINGS = (
    ("Adult by sex", "parity", 0.05, 5000),
    ("Adult by sex", "impact", 0.8, 5000),
    ("Adult by sex", "opportunity", 0.05, 5000),
    ("Adult by sex", "odds", 0.05, 5000),
    ("Adult by race", "parity", 0.05, 14000),
    ("Adult by race", "opportunity", 0.05, 14000),
    ("COMPAS by sex", "parity", 0.05, 3000),
    ("COMPAS by sex", "opportunity", 0.05, 3000),
    ("COMPAS by race", "parity", 0.05, 3000),
    ("COMPAS by race", "fpr", 0.1, 3000),
    ("Simulated, three groups", "impact", 0.8, 3000),
    ("Simulated, miscalibrated", "opportunity", 0.05, 4000),
    ("Simulated, hard decisions", "parity", 0.05, 3000),
    ("Simulated, ten fair groups", "parity", 0.05, 600),
)


def scored(features: pd.DataFrame, true: pd.Series, model: Any, groups: dict[str, Any]) -> Iterator[Any]:
    X, y = pd.get_dummies(features).to_numpy(float), true.to_numpy(int)
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 3 // 10])
    p = model.fit(X[train], y[train]).predict_proba(X[rest])[:, 1]
    for name, column in groups.items():
        yield name, {"p": p, "group": pd.factorize(column, sort=True)[0][rest], "true": y[rest]}


def simulated(mix: list[float], shift: list[float], sharpness: float = 1, unseen: float = 0) -> peers.Split:
    """The model misses `unseen` of the second group's log-odds, and is `sharpness` times too sure."""
    rng = np.random.default_rng(1)
    group = rng.choice(len(mix), 60_000, p=mix)
    odds = 1.5 * rng.normal(size=len(group)) + np.array(shift)[group]
    true = (rng.random(len(group)) < expit(odds)).astype(int)
    return {"p": expit(sharpness * (odds - unseen * group)), "group": group, "true": true}


def populations(folder: Path) -> Iterator[tuple[str, peers.Split]]:
    read: dict[str, Any] = {"header": None, "skipinitialspace": True, "comment": "|"}
    adult = pd.concat([pd.read_csv(folder / f"adult.{end}", **read) for end in ("data", "test")])
    trees, by = (
        HistGradientBoostingClassifier(random_state=0),
        {"Adult by sex": adult[9], "Adult by race": adult[8]},
    )
    yield from scored(adult.drop(columns=[2, 8, 9, 14]), adult[14].str.startswith(">"), trees, by)
    compas = pd.read_csv(folder / "compas.csv")
    compas = compas[compas.race.isin(["African-American", "Caucasian", "Hispanic", "Other"])]
    known = compas[["age_cat", "priors_count", "c_charge_degree", "decile_score"]]
    by = {"COMPAS by sex": compas.sex, "COMPAS by race": compas.race}
    yield from scored(known, compas.two_year_recid, LogisticRegression(max_iter=500), by)
    yield "Simulated, three groups", simulated([0.6, 0.3, 0.1], [-0.5, -1.3, -1.6])
    yield "Simulated, miscalibrated", simulated([0.75, 0.25], [-0.3, -0.6], sharpness=2.5, unseen=0.6)
    hard = simulated([0.6, 0.4], [0, -1])
    yield "Simulated, hard decisions", hard | {"p": hard["p"].round()}
    yield "Simulated, ten fair groups", simulated([0.1] * 10, [-0.5] * 10)


def ours(aim: str, fit: peers.Split, requirement: str, limit: float) -> peers.Decide:
    corpus = rba.load(fit["p"], group=fit["group"], true_label=fit["true"], positive=1)
    rule = rba.calibrate(corpus, require={requirement: limit}, favorable=1, aim=aim).rule

    def decide(new: peers.Split) -> Any:
        return rule.apply(new["p"], group=new["group"], allow_unmet=True).labels_like([0, 1])

    vars(decide)["estimate"] = rule.probability_met
    return decide


METHODS: dict[str, Any] = {
    "no fix": lambda *_: lambda new: new["p"] > 0.5,
    "rba": partial(ours, "inside"),
    "rba, edge": partial(ours, "edge"),
}


def cell(path: Path) -> str:
    """Held in percent, with our estimate of that; the mean figure; and the mean accuracy."""
    if not path.exists():
        return ""
    trials = pd.DataFrame([each for each in json.loads(path.read_text()) if each])
    estimate = f" ({trials.estimate.mean():.0%})" if trials.estimate.notna().all() else ""
    held = f"{trials.held.mean():.0%}{estimate}, " if len(trials) > 1 else ""
    return f"{held}{trials.figure.mean():.3f}, {100 * trials.accuracy.mean():.2f}"


@click.command(help=__doc__)
@click.argument("folder", metavar="TABLES", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--peer-python", help="A Python that has the peers. Without it they are left out.")
@click.option("--samples", default=100)
@click.option("--only", default="", help="Only the settings whose name holds this text.")
def main(folder: Path, work: Path, peer_python: str | None, samples: int, only: str) -> None:
    work.mkdir(exist_ok=True)
    people, names = dict(populations(folder)), []
    for data, requirement, limit, items in SETTINGS:
        if only in (name := f"{data}, {items:,}~{requirement}={limit}"):
            setting: dict[str, Any] = {"requirement": requirement, "limit": limit, "items": items}
            compared = not data.startswith("Simulated") and requirement != "fpr"
            np.savez(work / f"{name}.npz", peers=compared, **setting, **people[data])
            names.append(name)
    for method, fit in METHODS.items():
        peers.run(method, fit, work, 1 if method == "no fix" else samples)
    for peer in peers.PEERS if peer_python else ():
        subprocess.run([str(peer_python), peers.__file__, peer, work, str(samples)], check=True)
    columns = [*METHODS, *peers.PEERS]
    click.echo(f"| Population, sample | Requirement | {' | '.join(columns)} |")
    for name in names:
        cells = [*name.split("~"), *(cell(work / f"{name}~{method}.json") for method in columns)]
        click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
