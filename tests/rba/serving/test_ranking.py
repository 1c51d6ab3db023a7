"""A query at a time, on simulated jobs, recounted with pandas."""

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.calibration.test_rankings import ASKED, jobs
from tests.rba.commands import refusal, run, summary_of
from tests.rba.samples import refusal as python_refusal


@pytest.fixture(scope="module")
def rule():
    return rba.calibrate(jobs(), **ASKED).rule


def drifted(count):
    """In order of the jobs. Women's scores have fallen since the fit."""
    table = jobs(count, seed=1).sort_values("job", ignore_index=True)
    return table.assign(score=table.score - 0.7 * (table.sex == "f"))


def gaps(table, ranks):
    """After each job, women's share of the exposure so far less their share of the candidates."""
    exposure, woman = (ranks > 0) / np.log2(1 + np.maximum(ranks, 1)), (table.sex == "f").to_numpy()
    sums = (
        pd.DataFrame({"all": exposure, "women": exposure * woman, "n": 1, "k": woman})
        .groupby(table.job)
        .sum()
        .cumsum()
    )
    return (sums.women / sums["all"] - sums.k / sums.n).to_numpy()


def test_the_limit_holds_after_each_query_despite_a_drift_at_nearly_the_batchs_score(rule):
    table, stream = drifted(600), rba.Stream(rule)
    decided = stream.decide(table)
    found = gaps(table, decided.ranks)
    assert np.abs(found[29:]).max() <= 0.05 < -gaps(table, rule.apply(table).ranks)[-1] - 0.05
    assert not decided.outside.any() and stream.audit().requirements[0]["value"] == pytest.approx(
        abs(found[-1])
    )
    batch = rba.calibrate(table, **ASKED)
    mine, best = (
        table.score @ ((r > 0) / np.log2(1 + np.maximum(r, 1)))
        for r in (decided.ranks, batch.predictions.ranks)
    )
    assert 0 <= best - mine < 0.15 * batch.score_lost


def test_a_query_that_may_lose_nothing_keeps_its_order_and_is_marked(rule):
    table = drifted(60)
    decided = rba.Stream(rule, max_loss=0).decide(table)
    own = table.groupby("job").score.rank(ascending=False)
    assert (decided.ranks == own.where(own <= 5, 0)).all()
    marked = pd.Series(decided.outside).groupby(table.job).first().to_numpy()
    assert (marked == (np.abs(gaps(table, decided.ranks)) > 0.05) & (np.arange(60) >= 29)).all() and marked[
        -1
    ]


def test_queries_survive_a_restart_and_are_known_by_their_candidates(rule, state):
    table = drifted(60)
    whole, first = rba.Stream(rule).decide(table), table.job < table.job[len(table) // 2]
    with rba.Stream(rule, state) as stream:
        stream.decide(table[first])
    with rba.Stream(None, state) as stream:
        assert (stream.decide(table).ranks == whole.ranks).all()
        again = stream.decide(table[::-1])
        assert again.repeated.all() and (again.ranks[::-1] == whole.ranks).all()
        assert "other scores" in python_refusal(stream.decide, table.assign(score=table.score + 0.01))
        assert "other candidates" in python_refusal(stream.decide, table.assign(id=table.id + 100))
        assert "rankings" in python_refusal(stream.override, table.job[0], "exposure", reviewer="me")
        stream.erase(table.job[0])
        assert stream.audit().ranking["queries"] == 60


def test_the_command_writes_ranks_and_marks(rule, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule.save("rule.json")
    drifted(60).to_csv("new.csv", index=False)
    stream = summary_of("apply rule.json --scores new.csv --out a.csv --state s.db")["stream"]
    assert (stream["items"], stream["met"]) == (60, True)
    assert run("apply --scores new.csv --out b.csv --state s.db").exit_code == 0
    first, second = pd.read_csv("a.csv"), pd.read_csv("b.csv")
    assert list(first) == ["query", "id", "group", "rank", "outside", "repeated", "forced"]
    assert second.repeated.all() and first["rank"].equals(second["rank"])
    assert "rankings" in refusal("monitor --state s.db") and "rankings" in refusal(
        "serve --state s.db --port 0"
    )


def test_one_short_query_with_a_near_tie_does_not_weaken_the_stream():
    long = jobs().groupby("job").filter(lambda rows: len(rows) > 2)
    odd = pd.DataFrame({"job": "odd", "sex": ["f", "m"], "id": [0, 1], "score": [0.5, 0.5 + 1e-9]})
    stream, table = rba.Stream(rba.calibrate(pd.concat([long, odd]), **ASKED).rule), drifted(200)
    assert np.abs(gaps(table, stream.decide(table).ranks)[29:]).max() <= 0.05


def test_a_query_is_explained_by_its_ranks(rule):
    stream = rba.Stream(rule)
    stream.decide(pd.DataFrame({"job": "cook", "sex": "f", "id": list("fedcba"), "score": range(6)}))
    assert "the ranks (1, 2, 3, 4, 5, -)" in str(stream.explain("cook"))
