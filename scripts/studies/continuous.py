"""Continuous scores beside EquiPy, and how often the rule holds on new items.

    python -m scripts.studies.continuous [--adult FOLDER]

It needs `pip install equipy`. With UCI Adult's files it adds a model's predictions of hours worked.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

import rba
from rba.core.arrays import Array, Floats

LIMIT, SIZE = 0.05, 5000

Draw = Callable[[np.random.Generator, int], tuple[Floats, Floats]]

SIMULATED: dict[str, Draw] = {
    "Simulated: shifted normals": lambda rng, n: (rng.normal(0, 1, n), rng.normal(0.7, 1, n)),
    "Simulated: unequal spreads": lambda rng, n: (rng.normal(0, 1, n), rng.normal(0.3, 1.8, n)),
    "Simulated: skewed prices": lambda rng, n: (rng.lognormal(0, 0.5, n), rng.lognormal(0.3, 0.6, n)),
}


def hours(folder: Path) -> Draw:
    """Boosted trees are fitted on `adult.data`, and the population is their predictions for `adult.test`."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline

    from scripts.tools import uci_adult as adult
    from scripts.tools.build_income import CATEGORIES

    train, rest = (adult.read_people(folder / name) for name in ("adult.data", "adult.test"))
    worked = train["hours-per-week"]
    seen = [adult.features(each | {"hours-per-week": 0 * each["age"]}, CATEGORIES) for each in (train, rest)]
    model = make_pipeline(adult.encoder(dense=True), HistGradientBoostingRegressor(random_state=0))
    predicted, women = model.fit(seen[0], worked).predict(seen[1]), rest["sex"] == "Female"
    return lambda rng, n: (rng.choice(predicted[women], n), rng.choice(predicted[~women], n))


def sample(draw: Draw, seed: int, size: int = SIZE) -> tuple[Floats, Array]:
    return np.concatenate(draw(np.random.default_rng(seed), size)), np.repeat(["a", "b"], size)


def distance(scores: Floats) -> float:
    return float(ks_2samp(*np.split(scores, 2), method="asymp").statistic)


def equipy_change(scores: Floats, groups: Array) -> float:
    """Its squared change at the largest `epsilon` that meets the limit. The output is linear in `epsilon`."""
    from equipy.fairness import FairWasserstein

    peer, sensitive = FairWasserstein(), pd.DataFrame({"group": groups})
    peer.fit(scores, sensitive)
    whole, low, high = peer.transform(scores, sensitive) - scores, 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (low, middle) if distance(scores + middle * whole) <= LIMIT else (middle, high)
    return float(((high * whole) ** 2).sum())


@click.command(help=__doc__)
@click.option("--adult", type=click.Path(exists=True, path_type=Path))
@click.option("--fits", default=50)
def main(adult: Path | None, fits: int) -> None:
    click.echo("Scores | change / EquiPy's | rule / answer | within 0.055, 5,000 new | held at large | said")
    for name, draw in (SIMULATED | ({"Adult: hours worked": hours(adult)} if adult else {})).items():
        (population, members), rows = sample(draw, 10**6, 50_000), []
        for seed in range(fits):
            scores, groups = sample(draw, seed)
            result = rba.calibrate(scores, group=groups, continuous=True, require={"ks": LIMIT})
            own, new, wide = (
                result.rule.apply(*each[:1], group=each[1]).scores
                for each in ((scores, groups), sample(draw, fits + seed), (population, members))
            )
            ratio = result.score_lost / equipy_change(scores, groups) if seed < 3 else np.nan
            dearer = ((own - scores) ** 2).sum() / result.score_lost
            rows.append(
                [ratio, dearer, distance(new) <= 0.055, distance(wide) <= LIMIT, result.probability_met]
            )
        click.echo(
            " | ".join([name, *(f"{value:.2f}" for value in np.nanmean(np.array(rows, dtype=float), axis=0))])
        )


if __name__ == "__main__":
    main()
