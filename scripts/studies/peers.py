"""Other libraries' post-processing of the same binary scores, and the trial that all of them undergo.

    python scripts/studies/peers.py PEER FOLDER SAMPLES

It needs only NumPy and the peer, as error-parity needs an environment of its own. `new_people` and the
binary benchmark write their populations into FOLDER, and run this.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Split = dict[str, Any]
"""The arrays `p`, `group` and `true`."""
Decide = Callable[[Split], Any]
Method = Callable[[Split, str, float], Decide]


def fairlearn(fit: Split, requirement: str, limit: float) -> Decide:
    from fairlearn.postprocessing import ThresholdOptimizer
    from sklearn.base import BaseEstimator

    class Given(BaseEstimator):
        fitted_ = True

        def fit(self, X: Any, y: Any) -> Any:
            return self

        def predict(self, X: Any) -> Any:
            return X[:, 0]

    name = {
        "parity": "demographic_parity",
        "opportunity": "true_positive_rate_parity",
        "odds": "equalized_odds",
    }
    # Its equalised odds take no tolerance.
    tolerance = {} if requirement == "odds" else {"tol": limit}
    model = ThresholdOptimizer(
        estimator=Given(), constraints=name[requirement], prefit=True, predict_method="predict", **tolerance
    )
    model.fit(fit["p"][:, None], fit["true"], sensitive_features=fit["group"])
    return lambda new: model.predict(new["p"][:, None], sensitive_features=new["group"], random_state=0)


def error_parity(fit: Split, requirement: str, limit: float) -> Decide:
    from error_parity import RelaxedThresholdOptimizer

    name = {
        "parity": "demographic_parity",
        "opportunity": "true_positive_rate_parity",
        "odds": "equalized_odds",
    }
    model = RelaxedThresholdOptimizer(predictor=lambda p: p, constraint=name[requirement], tolerance=limit)
    model.fit(X=fit["p"], y=fit["true"], group=fit["group"])
    return lambda new: model(new["p"], group=new["group"])


def oxonfair(fit: Split, requirement: str, limit: float) -> Decide:
    from oxonfair import DataDict, FairPredictor, group_metrics

    def data(split: Split) -> Any:
        return DataDict(split["true"], split["p"][:, None], split["group"])

    def scores(p: Any) -> Any:
        return np.hstack([1 - p, p])

    gaps = {
        "parity": group_metrics.pos_pred_rate.max_diff,
        "impact": group_metrics.pos_pred_rate.min_ratio,
        "opportunity": group_metrics.recall.max_diff,
    }
    model = FairPredictor(scores, data(fit))
    model.fit(group_metrics.accuracy, gaps.get(requirement, group_metrics.equalized_odds_max), limit)
    return lambda new: model.predict(data(new))


PEERS = {"fairlearn": fairlearn, "error-parity": error_parity, "OxonFair": oxonfair}


def takes(name: str, requirement: str, groups: int) -> bool:
    """OxonFair's grid grows as a power of the groups: one fit of five took 166 s. Only it has a ratio."""
    return groups == 2 if name == "OxonFair" else requirement != "impact"


def figure(requirement: str, people: Split, yes: Any) -> float:
    """The gap or the ratio of these decisions, by a plain recount."""
    true = people["true"].astype(float)
    among = {"opportunity": [true], "fpr": [1 - true], "odds": [true, 1 - true]}.get(
        requirement, [1 + 0 * true]
    )
    rates = [np.bincount(people["group"], yes * each) / np.bincount(people["group"], each) for each in among]
    return float(rates[0].min() / rates[0].max() if requirement == "impact" else max(map(np.ptp, rates)))


def trial(
    method: Method, people: Split, requirement: str, limit: float, items: int, seed: int
) -> dict[str, Any]:
    """Fit on a sample of the people, and measure on them all. With 0 `items` it fits on them all too."""
    rows = np.random.default_rng([seed, items]).integers(len(people["p"]), size=items)
    sample = {key: values[rows] for key, values in people.items()} if items else people
    started = time.process_time()
    decide = method(sample, requirement, limit)
    yes = np.asarray(decide(people)).astype(bool)
    seconds, value = time.process_time() - started, figure(requirement, people, yes)
    return {
        "held": value >= limit if requirement == "impact" else value <= limit,
        "figure": value,
        "accuracy": float(np.mean(yes == people["true"])),
        "estimate": getattr(decide, "estimate", None),
        "seconds": seconds,
    }


def run(name: str, method: Method, folder: Path, samples: int) -> None:
    """Write the trials of each setting in the folder that has fewer, as `SETTING~NAME.json`."""
    for path in sorted(folder.glob("*.npz")):
        stored, out = np.load(path), folder / f"{path.stem}~{name}.json"
        people = {key: stored[key] for key in ("p", "group", "true")}
        requirement, limit, items = (stored[key].item() for key in ("requirement", "limit", "items"))
        if name in PEERS and not (stored["peers"] and takes(name, requirement, people["group"].max() + 1)):
            continue
        done = json.loads(out.read_text()) if out.exists() else []
        for seed in range(len(done), samples):
            try:
                done.append(trial(method, people, requirement, limit, items, seed))
            except (ValueError, AssertionError) as error:
                # Some libraries refuse a sample in which a group lacks a class.
                print(f"{name} failed on {path.stem}, sample {seed}: {error}", file=sys.stderr)
                done.append(None)
        out.write_text(json.dumps(done))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(sys.argv[1], PEERS[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
