"""Rankings from end to end, on simulated queries, recounted with pandas."""

import pickle

import numpy as np
import pandas as pd
import pytest

import rba
from rba.check.ranking import check_ranks
from rba.core.reference import Reference
from tests.rba.commands import refusal, run, summary_of
from tests.rba.solve.test_ranking import candidate_shares, least_lost, tiny

ASKED = {"query": "job", "top": 5, "group": "sex", "require": {"exposure": 0.05}}
OPTIONS = "--query job --top 5 --group sex --require exposure=0.05"


def jobs(count=300, seed=0, decimals=6):
    """Some jobs have fewer candidates than are shown, or none of a group, and their rows are mixed."""
    rng = np.random.default_rng(seed)
    job = rng.permutation(np.repeat(np.arange(count), rng.integers(2, 25, count)))
    sex, skill = rng.choice(["f", "m"], len(job), p=[0.4, 0.6]), rng.normal(size=len(job))
    table = pd.DataFrame({"job": [f"job {seed}-{j}" for j in job], "sex": sex})
    table["id"] = table.groupby("job").cumcount()
    return table.assign(score=np.round(skill + (sex == "m"), decimals), relevance=np.digitize(skill, [0, 1]))


def share_of_women(sex, ranks):
    exposure = (1 / np.log2(1 + pd.Series(np.asarray(ranks, dtype=float)).replace(0, np.nan))).fillna(0)
    return exposure[np.asarray(sex) == "f"].sum() / exposure[pd.notna(np.asarray(sex))].sum()


@pytest.fixture(scope="module")
def result():
    return rba.calibrate(jobs(), holdout=jobs(seed=1), **ASKED)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs().to_csv("dev.csv", index=False)
    jobs(seed=1).to_csv("new.csv", index=False)


def test_the_lists_meet_the_margin_and_keep_each_group_s_order(result):
    table = jobs().assign(rank=result.predictions.ranks)
    gap = (table.sex == "f").mean() - share_of_women(table.sex, table["rank"])
    assert result.passed and not result.before.passed and 0.049 < gap <= 0.05 + 1e-12
    assert result.after.requirements[0]["value"] == pytest.approx(gap)
    assert result.score_lost_bound <= result.score_lost <= 1.0002 * result.score_lost_bound
    for _, rows in table.groupby("job"):
        assert sorted(rows["rank"][rows["rank"] > 0]) == list(range(1, min(len(rows), 5) + 1))
    best_first = table.replace({"rank": {0: 99}}).sort_values("score", ascending=False)
    assert best_first.groupby(["job", "sex"])["rank"].is_monotonic_increasing.all()


def test_ndcg_is_that_of_scikit_learn(result):
    metrics = pytest.importorskip("sklearn.metrics")
    judged = [rows for _, rows in jobs().groupby("job") if rows.relevance.any()]
    each = [metrics.ndcg_score([rows.relevance], [rows.score], k=5) for rows in judged]
    assert result.before.ndcg == pytest.approx(np.mean(each))


def test_the_rule_aims_inside_and_is_the_score_plus_an_offset(result):
    new, rule = jobs(seed=1), rba.Rule.from_json(result.rule.to_json())
    worth = new.score + new.sex.map(dict(zip(rule.groups, rule.offsets[0], strict=True)))
    ranks = worth.groupby(new.job).rank(ascending=False, method="first").astype(int)
    assert rule.apply(new).ranks.tolist() == ranks.where(ranks <= 5, 0).tolist()
    arrays = rule.apply(new.score.to_numpy(), group=new.sex.to_numpy(), query=new.job.to_numpy())
    assert arrays.ranks.tolist() == rule.apply(new).ranks.tolist()
    assert result.probability_met > 0.9 and result.holdout.after.passed and "offset" in str(rule)
    assert rba.calibrate(jobs(), aim="edge", **ASKED).probability_met < 0.7
    assert pickle.loads(pickle.dumps(result)).predictions.ranks.tolist() == result.predictions.ranks.tolist()


def test_a_rule_for_star_ratings_splits_their_ties():
    result = rba.calibrate(jobs(1500, decimals=0), holdout=jobs(1500, 1, decimals=0), **ASKED)
    assert result.feasible and result.rule.temperature
    assert 0.02 < result.holdout.after.requirements[0]["value"] <= 0.05


def test_few_queries_are_said_to_be_too_few():
    result = rba.calibrate(jobs(8), **ASKED)
    assert result.feasible and not result.likely and "too small" in result.outlook


def test_a_reference_sets_the_target_and_no_group_is_no_share():
    table = jobs()
    table.loc[::7, "sex"] = None
    for reference in ({"f": 0.5, "m": 0.5}, {"m": 7, "f": 7}, pd.DataFrame({"sex": ["f", "m"]})):
        result = rba.calibrate(table, reference, **ASKED)
        assert 0.45 - 1e-12 <= share_of_women(table.sex, result.predictions.ranks) < 0.452
    assert rba.audit(result.predictions, rule=result.rule).groups == result.after.groups


@pytest.mark.slow
def test_a_margin_that_no_lists_meet_names_the_nearest():
    result = rba.calibrate(jobs(60), {"f": 0.99, "m": 0.01}, **ASKED)
    most = share_of_women(
        jobs(60).sex, rba.calibrate(jobs(60), {"f": 1.0, "m": 0.0}, **ASKED).predictions.ranks
    )
    assert result.status == "infeasible" and not result.passed and "nearest" in str(result)
    assert result.conflicts[0]["nearest"] == pytest.approx(0.99 - most, abs=0.002)
    with pytest.raises(rba.InputError, match="allow-unmet"):
        result.rule.apply(jobs(60))


@pytest.mark.slow
def test_the_interval_covers_the_population_s_gap():
    options = {"query": "job", "top": 5, "group": "sex"}
    truth = rba.audit(scores=jobs(20_000, 999), **options).gaps[0]["value"]
    ends = np.array([rba.audit(scores=jobs(60, seed), **options).gaps[0]["interval"] for seed in range(100)])
    assert 0.88 <= np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) < 1


@pytest.mark.parametrize("seed", range(10))
def test_the_checker_agrees_with_enumeration(seed):
    ranking = tiny(seed)
    best = least_lost(ranking, candidate_shares(ranking), 0.1)
    verdict = check_ranks(ranking, Reference.blank(ranking.groups), 0.1, ranking.decode(), 10)
    assert verdict.solvable == (best is not None) and verdict.score_lost == 0
    if best is not None:
        assert [verdict.score_lost_bound, verdict.best_known] == pytest.approx([best, best], abs=1e-6)


@pytest.mark.slow
def test_the_commands_calibrate_check_audit_sweep_and_apply(folder):
    summary = summary_of(f"calibrate --scores dev.csv --holdout new.csv {OPTIONS} --out fixed --check")
    written = pd.read_csv("fixed/predictions.csv")
    assert list(written) == ["query", "id", "group", "rank"] and written["rank"].max() == 5
    assert written["query"].equals(jobs().job.rename("query")) and summary["check"]["feasible"]
    assert "not for each list" in run(f"calibrate --scores dev.csv {OPTIONS}").stdout.replace("\n", " ")

    for given in (
        "--scores dev.csv --predictions fixed/predictions.csv",
        "--predictions fixed/predictions.csv",
    ):
        assert summary_of(f"audit {given} {OPTIONS}")["groups"] == summary["after"]["groups"]
    assert run(f"audit --scores dev.csv {OPTIONS} --fail-on-violation").exit_code == 3
    assert summary_of(f"check --scores dev.csv --predictions fixed/predictions.csv {OPTIONS}")["feasible"]
    written.assign(rank=written["rank"].replace(5, np.nan)).to_csv("short.csv", index=False)
    assert (
        "ranks"
        in summary_of(f"check --scores dev.csv --predictions short.csv {OPTIONS} --time-limit 1", 3)[
            "faults"
        ][0]["reason"]
    )

    assert (
        summary_of("apply fixed/rule.json --scores new.csv --out ranked.csv")["changed"]
        == summary["holdout"]["changed"]
    )
    for given in ("--predictions ranked.csv", "--scores new.csv"):
        assert (
            summary_of(f"audit --rule fixed/rule.json {given}")["groups"]
            == summary["holdout"]["after"]["groups"]
        )
    sweep = summary_of(f"sweep --scores dev.csv {OPTIONS},0.1,0.02 --out swept")
    lost = [each["score_lost"] for each in sweep["runs"]]
    assert (
        sweep["task_metric"] == "ndcg"
        and lost == sorted(lost)
        and lost[1] == pytest.approx(summary["score_lost"], rel=1e-3)
    )
    assert "rankings" in refusal("export fixed/rule.json --to sql --dialect sqlite --table t --out rule.sql")
    assert rba.Rule.load("fixed/rule.json").top == 5


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--group sex --require exposure=0.05", "--query"),
        ("--query job --group sex --require exposure=0.05", "--top"),
        ("--query job --top 0 --group sex --require exposure=0.05", "--top"),
        ("--query job --top 5 --group sex", "exposure="),
        ("--query job --top 5 --group sex --require parity=0.05", "parity"),
        ("--query nope --top 5 --group sex --require exposure=0.05", "nope"),
        *((f"{OPTIONS} {more}", more.split()[0]) for more in ("--weight id", "--within id", "--margin 0.1")),
        *((f"{OPTIONS} {more}", more.split()[0]) for more in ("--continuous", "--blind", "--confidence 0.9")),
        (f"{OPTIONS} --holdout dev.csv", "held-out"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(folder, options, named):
    assert named in refusal(f"calibrate --scores dev.csv {options}")


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("id", 0, "twice"), ("score", np.nan, "score"), ("job", None, "empty"), ("relevance", -1, "relevance")],
)
def test_bad_cells_are_refused(column, value, cause):
    with pytest.raises(rba.InputError, match=cause):
        rba.calibrate(
            jobs(20).assign(**{column: lambda table: table[column].mask(table.index > 9, value)}), **ASKED
        )


@pytest.mark.parametrize("text", ['{"m": 0.7, "f": 0.3}', "f,m\n30,70\n", "sex,share\nm,70%\nf,30%\n"])
def test_a_reference_file_gives_each_group_its_share(tmp_path, text):
    (path := tmp_path / "reference").write_text(text)
    groups = rba.audit(scores=jobs(20), reference=path, **ASKED).groups
    assert {each["group"]: each["share"] for each in groups} == {"f": 0.3, "m": 0.7}


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [("target", [0.3, 0.7], "'share' or 'count' among 'target'"), ("share", [1.2, -0.2], "are 1.2, -0.2")],
)
def test_a_reference_whose_targets_cannot_be_read_is_refused(column, values, cause):
    with pytest.raises(rba.InputError, match=cause):
        rba.audit(scores=jobs(20), reference=pd.DataFrame({"sex": ["f", "m"], column: values}), **ASKED)


def test_the_built_in_corpus_does_not_stand_in_for_rankings():
    assert "--scores FILE" in refusal("calibrate --query job --top 5 --require exposure=0.05")


@pytest.mark.parametrize("mask", [-1e9, -1e30])
def test_a_score_that_masks_some_candidates_does_not_swallow_the_others(mask):
    table = pd.concat([jobs(100), jobs(1, seed=1).head(1)], ignore_index=True)
    table["score"] = table.score.mask(table.score < -1.2, mask)
    result = rba.calibrate(table, **ASKED)
    ranks, own = result.predictions.ranks, table.groupby("job").score.rank(ascending=False, method="first")
    change = (own <= 5) / np.log2(1 + own) - (ranks > 0) / np.log2(1 + np.maximum(ranks, 1))
    assert result.feasible and result.score_lost == pytest.approx(change @ table.score.replace(mask, 0))
    assert result.score_lost <= 1.01 * result.score_lost_bound
    looser = rba.verify(result.predictions, table, time_limit=0.1, **ASKED | {"require": {"exposure": 0.08}})
    assert looser["score_lost"] == pytest.approx(result.score_lost) and not looser["optimal"]
