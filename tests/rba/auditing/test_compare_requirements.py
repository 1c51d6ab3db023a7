"""Comparisons by a requirement, and at each model's own threshold. The applicants are simulated."""

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.commands import refusal, run, summary_of

SCORES = "--score-column p --positive yes"


def applicants(lean, items=1200, groups=2):
    """The same people on each call. The model scores the first group lower by `lean`."""
    rng = np.random.default_rng(0)
    group, merit = rng.integers(groups, size=items), rng.normal(size=items)
    true = np.where(merit + rng.normal(size=items) > 0, "yes", "no")
    own = np.random.default_rng(round(10 * lean) + 1).normal(scale=0.5, size=items)
    p = 1 / (1 + np.exp(lean * (group == 0) - merit - own))
    return pd.DataFrame({"id": range(items), "group": group, "true_label": true, "p": p})


def decided(frame, threshold=0.5):
    return frame[["id"]].assign(label=np.where(frame.p > threshold, "yes", "no"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    applicants(0).to_csv("fair.csv", index=False)
    applicants(1).to_csv("leaning.csv", index=False)
    decided(applicants(1)).to_csv("bare.csv", index=False)


def test_rates_are_compared_without_a_reference():
    limits = "--require impact=0.8 --require odds=0.1 --favorable yes"
    summary = summary_of(f"compare bare.csv fair.csv {SCORES} {limits}")
    audits = [summary_of(f"audit --scores {name}.csv {SCORES} {limits}") for name in ("leaning", "fair")]
    assert [model["requirements"] for model in summary["models"]] == [each["requirements"] for each in audits]
    found = summary["differences"][0]["requirements"]
    for before, after in zip(*(each["requirements"] for each in audits), strict=True):
        gap = found[before["name"]]
        assert gap["clear"] and gap["difference"] == pytest.approx(after["value"] - before["value"])
    assert summary["headline"].startswith(
        "fair meets what is required; bare misses what is required. The impact ratio of fair is higher"
    )
    shown = run(f"compare bare.csv fair.csv {SCORES} {limits}").stdout
    assert "Impact ratio" in shown and "Amplification" not in shown


def test_each_model_is_cut_at_its_own_threshold():
    line = f"compare {SCORES} --require parity=0.1 --decision-threshold 0.6 fair.csv leaning.csv"
    for more, cuts in (("", [0.6, 0.6]), ("--decision-threshold 0.3", [0.6, 0.3])):
        models = summary_of(f"{line} {more}")["models"]
        assert [model["decision_threshold"] for model in models] == cuts
        for model, lean, cut in zip(models, (0, 1), cuts, strict=True):
            people = applicants(lean)
            assert model["accuracy"] == (decided(people, cut).label == people.true_label).mean()
    assert "2 times for 3 models" in refusal(f"{line} bare.csv --decision-threshold 0.3")


def test_columns_of_scores_beside_a_true_label_are_not_taken_for_predictions():
    people = applicants(1).rename(columns={"true_label": "label", "p": "yes"}).eval("no = 1 - yes")
    models = rba.compare([people, decided(applicants(1))], require={"parity": 0.1}).models
    assert models[0]["requirements"] == models[1]["requirements"] and models[0]["accuracy"] < 1


def test_a_pass_never_rests_on_a_guess_of_the_good_label():
    group, flagged = np.repeat(["a", "b"], 100), np.arange(200) % 100 < np.repeat([74, 91], 100)
    with pytest.raises(rba.InputError, match="--favorable"):
        rba.compare([flagged, flagged], group=group, positive=True, require={"impact": 0.8})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to compare the models by"),
        ({"within": "job"}, "takes no --within"),
        ({"continuous": True}, "takes no --continuous"),
        ({"require": {"ks": 0.1}}, "takes no ks"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, message):
    with pytest.raises(rba.InputError, match=message):
        rba.compare(["fair.csv", "leaning.csv"], score_column="p", positive="yes", **options)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 5])
def test_the_intervals_cover_the_true_differences_where_one_gap_is_zero(groups):
    limits, covered = {"parity": 1, "impact": 0}, []
    population = [applicants(lean, 400_000, groups) for lean in (0, 0.6)]
    rates = (population[1].p > 0.5).groupby(population[1].group == 0).mean()
    true = {"parity": np.ptp(rates), "impact": rates.min() / rates.max() - 1}
    for start in range(0, 120_000, 2000):
        models = [1 * (each.p[start : start + 2000].to_numpy() > 0.5) for each in population]
        group = population[0].group[start : start + 2000].to_numpy()
        (pair,) = rba.compare(models, group=group, favorable=1, positive=1, require=limits).differences
        ends = {name: gap["interval"] for name, gap in pair["requirements"].items()}
        covered.append([ends[name][0] <= true[name] <= ends[name][1] for name in limits])
    assert np.mean(covered, axis=0).min() >= 0.85
