"""Continuous scores from end to end, on simulated people."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp, norm

import rba
from tests.rba.commands import refusal, run, summary_of

OPTIONS = "--continuous --score-column price --group sex"
KEYWORDS = {"continuous": True, "score_column": "price", "group": "sex"}


def people(size=1500, seed=0, gap=15):
    rng = np.random.default_rng(seed)
    sex = np.repeat(["f", "m"], size)
    price = rng.normal(100 + gap * (sex == "m"), 20)
    ids = [f"0{seed}-{i}" for i in range(2 * size)]
    return pd.DataFrame({"id": ids, "sex": sex, "price": price, "cost": price + rng.normal(0, 5, 2 * size)})


def distance(scores, groups):
    return ks_2samp(scores[groups == "f"], scores[groups == "m"], method="asymp").statistic


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people().to_csv("dev.csv", index=False)
    people(seed=1).to_csv("new.csv", index=False)


def test_the_audit_equals_a_recount():
    rows = people()
    audit = summary_of(
        f"audit --scores dev.csv {OPTIONS} --true-label cost --require ks=0.05 --require mean=20"
    )
    ks, mean = audit["requirements"]
    assert (ks["value"], ks["met"]) == (pytest.approx(distance(rows.price, rows.sex)), False)
    assert (mean["value"], mean["met"]) == (pytest.approx(np.ptp(rows.groupby("sex").price.mean())), True)
    assert ks["groups"] == mean["groups"] == ["m", "f"]
    assert audit["error"]["rmse"] == pytest.approx(((rows.price - rows.cost) ** 2).mean() ** 0.5)
    assert run(f"audit --scores dev.csv {OPTIONS} --require ks=0.05 --fail-on-violation").exit_code == 3


def test_the_files_meet_the_limit_keep_order_and_serve_new_items(tmp_path):
    summary = summary_of(
        f"calibrate --scores dev.csv {OPTIONS} --require ks=0.05 --holdout new.csv --out fixed"
    )
    old, new = people(), pd.read_csv("fixed/predictions.csv")
    assert list(new) == ["id", "score", "group"] and new.id.tolist() == old.id.tolist()
    assert distance(new.score, new.group) == pytest.approx(0.05)
    assert summary["score_lost"] == pytest.approx(((new.score - old.price) ** 2).sum())
    assert new.score[old.sort_values("price").index].groupby(new.group).is_monotonic_increasing.all()
    assert "<svg" in (tmp_path / "fixed/report.html").read_text()
    assert summary_of("audit --rule fixed/rule.json --predictions fixed/predictions.csv")["passed"]

    summary_of("apply fixed/rule.json --scores new.csv --out served.csv")
    served = pd.read_csv("served.csv")
    held = summary["holdout"]["after"]["requirements"][0]["value"]
    assert distance(served.score, served.group) == pytest.approx(held)
    assert summary_of("audit --rule fixed/rule.json --scores new.csv")["requirements"][0]["value"] == held
    assert rba.Rule.load("fixed/rule.json").apply(people(seed=1)).scores == pytest.approx(served.score)


@pytest.mark.parametrize("require", [{"ks": 0.05}, {"mean": 2}])
def test_the_map_rises_beyond_its_range_and_leaves_the_ungrouped_alone(require):
    rule = rba.calibrate(people(), require=require, **KEYWORDS).rule
    grid = np.linspace(-1000, 1000, 20001)
    for group in ("f", "m"):
        mapped = rule.apply(grid, group=[group] * len(grid)).scores
        assert (np.diff(mapped) >= 0).all() and np.abs(mapped - grid).max() < 40
    assert rule.apply([100.0], group=[None]).scores.tolist() == [100.0]
    with pytest.raises(rba.InputError, match="'x'"):
        rule.apply([100.0], group=["x"])


def test_means_meet_halfway_by_weight():
    rows = pd.DataFrame(
        {"sex": ["f"] * 40 + ["m"] * 40, "price": [0.0] * 40 + [10.0] * 40, "w": [3] * 40 + [1] * 40}
    )
    result = rba.calibrate(rows, require={"mean": 2}, weight="w", **KEYWORDS)
    assert result.predictions.scores[[0, -1]] == pytest.approx([2, 4])
    assert result.feasible and result.score_lost == pytest.approx(120 * 4 + 40 * 36)


def test_a_weight_of_two_is_a_repeated_row_and_ties_stay_tied():
    rows = people(200).assign(price=lambda rows: rows.price.round(), w=np.tile([1, 2], 200))
    weighted = rba.calibrate(rows, require={"ks": 0.1}, weight="w", **KEYWORDS)
    repeated = rows.loc[rows.index.repeat(rows.w)].drop(columns="id").reset_index(drop=True)
    assert weighted.score_lost == pytest.approx(
        rba.calibrate(repeated, require={"ks": 0.1}, **KEYWORDS).score_lost
    )
    assert rows.assign(new=weighted.predictions.scores).groupby(["sex", "price"]).new.nunique().max() == 1
    assert weighted.feasible


def test_rounded_scores_do_not_collapse_under_the_aimed_rule():
    rows = people(1500).assign(price=lambda rows: rows.price.round())
    result = rba.calibrate(rows, require={"ks": 0.05}, **KEYWORDS)
    assert result.rule_after.passed and result.rule.apply(rows).scores.std() > 18


@pytest.mark.slow
def test_the_rule_holds_in_the_population_about_as_often_as_it_says():
    levels = norm.ppf((np.arange(5000) + 0.5) / 5000)
    sex, population = np.repeat(["f", "m"], 5000), np.r_[100 + 20 * levels, 115 + 20 * levels]
    held, said = {"inside": [], "edge": []}, {"inside": [], "edge": []}
    for seed in range(12):
        for aim in held:
            rule = rba.calibrate(people(2000, seed), require={"ks": 0.06}, aim=aim, **KEYWORDS).rule
            held[aim].append(distance(rule.apply(population, group=sex).scores, sex) <= 0.06)
            said[aim].append(rule.probability_met)
    assert np.mean(held["inside"]) > 0.8 and np.mean(said["inside"]) > 0.9
    assert np.mean(held["edge"]) < 0.35 and np.mean(said["edge"]) < 0.2


def test_intervals_cover_the_population_s_gaps():
    true = {"ks": 2 * norm.cdf(15 / 40) - 1, "mean": 15}
    audits = [rba.audit(people(100, seed), **KEYWORDS) for seed in range(60)]
    for place, name in enumerate(true):
        ends = np.array([audit.gaps[place]["interval"] for audit in audits])
        assert ((ends[:, 0] <= true[name]) & (true[name] <= ends[:, 1])).mean() >= 0.88


def test_a_small_group_fails_only_by_more_than_chance():
    def with_small(prices):
        return pd.concat(
            [people(gap=0)[["sex", "price"]], pd.DataFrame({"sex": "x", "price": prices})], ignore_index=True
        )

    alike, apart = with_small([90.0, 105.0, 120.0]), with_small(np.arange(300.0, 320.0))
    result = rba.calibrate(alike, require={"ks": 0.1}, **KEYWORDS)
    assert result.before.passed and not result.changed
    result = rba.calibrate(apart, require={"ks": 0.1}, **KEYWORDS)
    assert result.before.passed is False and result.before.requirements[0]["groups"][0] == "x"
    assert result.feasible
    assert rba.audit(people(10, gap=0), require={"ks": 0.9}, **KEYWORDS).passed is None


def with_ages(shift, seed=0, each=4, ages=40):
    """Beside two large groups, many small ones whose prices are lower by `shift`."""
    prices = np.random.default_rng(seed).normal(100 - shift, 20, each * ages)
    old = pd.DataFrame({"sex": np.repeat([f"age {n}" for n in range(ages)], each), "price": prices})
    return pd.concat([people(seed=seed, gap=0)[["sex", "price"]], old], ignore_index=True)


@pytest.mark.parametrize("require", [{"ks": 0.1}, {"mean": 8}])
def test_small_groups_are_also_held_together(require):
    rows = with_ages(22)
    result = rba.calibrate(rows, require=require, **KEYWORDS)
    assert (
        result.before.passed is False and "small groups together" in result.before.requirements[0]["message"]
    )
    assert result.status == "feasible" and result.score_lost > result.score_lost_bound
    assert rba.audit(result.predictions, continuous=True, require=require).passed
    assert (
        rows.assign(new=result.predictions.scores)
        .sort_values("price")
        .groupby("sex")
        .new.is_monotonic_increasing.all()
    )
    new = with_ages(22, seed=1, each=25)
    new["price"] = rba.Rule.from_json(result.rule.to_json()).apply(new).scores
    assert abs(np.diff(new.groupby(new.sex.isin(["f", "m"])).price.mean())) < 12


@pytest.mark.parametrize("seed", range(4))
def test_small_groups_that_are_far_apart_are_held_alone_and_together(seed):
    rows, rng = with_ages(60, seed, each=12, ages=20), np.random.default_rng(seed)
    rows.loc[3000:, "price"] += np.repeat(rng.normal(0, 60, 20), 12)
    assert rba.calibrate(rows, require={"mean": 1}, **KEYWORDS).feasible


def test_many_fair_small_groups_pass_without_a_large_one():
    audits = [
        rba.audit(with_ages(0, seed, 20, 200)[3000:], require={"ks": 0.05}, **KEYWORDS) for seed in range(8)
    ]
    assert all(audit.passed for audit in audits)


def test_an_audit_that_requires_nothing_keeps_its_figures(tmp_path):
    audit = summary_of(f"audit --scores dev.csv {OPTIONS} --true-label cost --out audit")
    assert audit["requirements"] == [] and len(audit["gaps"]) == len(audit["selection"]) == 2
    assert "Kolmogorov" in run(f"audit --scores dev.csv {OPTIONS}").stdout


def test_a_true_yes_or_no_beside_the_scores_is_left_alone():
    assert rba.audit(people(50).assign(true_label="yes"), **KEYWORDS).error is None
    assert rba.audit(people(50).assign(true_label=1), **KEYWORDS).error["mae"] > 90


def test_counts_are_items_and_a_column_that_is_known_counts_in_its_own_table():
    rows = people(100).assign(count=3, race=["a", "b", None, "a"] * 50)
    audit = rba.audit(rows, **KEYWORDS | {"group": ["sex", "race"]})
    assert (audit.items, audit.ungrouped) == (600, 150)
    table = {row["group"]: (row["applicants"], row["unknown"]) for row in audit.selection}
    assert (table["f"], table["b"], table["f & b"]) == ((300, 0), (150, 150), (75, 150))


@pytest.mark.parametrize("given", [list, np.array, pd.Series])
def test_a_holdout_is_read_by_its_own_groups_and_never_by_those_given_as_values(given):
    rows, new = people(300), people(300, seed=1)[::-1]
    expected = rba.calibrate(rows, require={"ks": 0.2}, holdout=new, **KEYWORDS).holdout.after.gaps
    new = new if given is pd.Series else new.rename(columns={"sex": "group"})
    result = rba.calibrate(rows, require={"ks": 0.2}, holdout=new, **KEYWORDS | {"group": given(rows.sex)})
    assert result.holdout.after.gaps == expected


def test_a_holdout_that_lacks_a_group_says_so_of_itself():
    new = people(300, seed=1)[:300]
    result = rba.calibrate(people(300), require={"ks": 0.2}, holdout=new, **KEYWORDS)
    cautions = {each["code"]: each["message"] for each in result.cautions}
    assert result.holdout.after.passed is None
    assert "'m'" in cautions["holdout_unchecked"] and "absent_groups" not in cautions


@pytest.mark.parametrize(("step", "merged"), [(20, True), (1e-6, False)])
def test_only_heavy_ties_are_said_to_merge(step, merged):
    rows = people().assign(price=lambda rows: (rows.price / step).round() * step)[:1560]
    result = rba.calibrate(rows, require={"ks": 0.05}, **KEYWORDS)
    assert ("merged_scores" in [each["code"] for each in result.cautions]) == merged


def test_too_few_items_are_named_and_can_be_a_gate():
    people(100).to_csv("few.csv", index=False)
    line = f"calibrate --scores few.csv {OPTIONS} --require ks=0.05"
    assert summary_of(line)["rule"]["too_small"]["items_needed"] > 1000
    assert summary_of(f"{line} --min-probability 0.9", 3)["rule"]["probability_met"] < 0.5


def test_a_sweep_costs_more_at_each_stricter_limit(tmp_path):
    sweep = summary_of(
        f"sweep --scores dev.csv {OPTIONS} --true-label cost --require mean=2,10,5 --holdout new.csv --out s"
    )
    assert [each["after"]["value"] for each in sweep["runs"]] == pytest.approx([10, 5, 2])
    errors = [each["after"]["task_score"] for each in sweep["runs"]]
    assert errors == sorted(errors) and "Root mean squared error" in (tmp_path / "s/report.html").read_text()


def test_results_pickle_and_a_damaged_map_is_refused(tmp_path):
    result = pickle.loads(pickle.dumps(rba.calibrate(people(), require={"ks": 0.05}, **KEYWORDS)))
    assert "Kolmogorov" in str(result) and "map" in str(result.rule) and len(result.to_frame()) == 2
    stored = json.loads(result.rule.to_json())
    stored["maps"]["f"][1].reverse()
    with pytest.raises(rba.InputError, match="never fall"):
        rba.Rule.from_json(json.dumps(stored))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--score-column price --group sex --require ks=0.05", "--continuous"),
        ("--score-column price --group sex --require parity=0.05", "--continuous"),
        ("--score-column price --group sex --positive yes --require parity=0.05", "--continuous"),
        (f"{OPTIONS} --require parity=0.05", "--require ks=D"),
        (OPTIONS, "--require ks=D"),
        (f"{OPTIONS} --require ks=0.05 --require mean=1", "one requirement"),
        (f"{OPTIONS} --require mean=-1", "0 or more"),
        (f"{OPTIONS} --require ks=0.05 --within id", "--within"),
        (f"{OPTIONS} --require ks=0.05 --check", "--check"),
        (f"{OPTIONS} --require ks=0.05 --holdout dev.csv", "other items"),
        ("--continuous --score-column sex --group sex --require ks=0.05", "number"),
        ("--continuous --group sex --require ks=0.05", "--score-column"),
    ],
)
def test_refusals(line, said):
    assert said in refusal(f"calibrate --scores dev.csv {line}")


@pytest.mark.parametrize(
    "line",
    [
        "apply rule.json --scores new.csv --out out.csv --state state.db",
        "monitor rule.json --predictions new.csv",
        "export rule.json --to sql --dialect sqlite --table t --out rule.sql",
    ],
)
def test_what_needs_labels_refuses_a_continuous_rule(line):
    rba.calibrate(people(), require={"mean": 1}, **KEYWORDS).rule.save("rule.json")
    assert "continuous scores" in refusal(line)


def test_the_regressor_holds_on_new_items():
    linear = pytest.importorskip("sklearn.linear_model")
    from rba.sklearn import RBARegressor

    rows, new = people(3000), people(3000, seed=1)
    model = RBARegressor(linear.LinearRegression()).fit(
        rows[["price"]], rows.cost, sensitive_features=rows.sex
    )
    model = pickle.loads(pickle.dumps(model))
    assert distance(model.predict(new[["price"]], sensitive_features=new.sex), new.sex) < 0.06
    assert 0.7 < model.score(new[["price"]], new.cost, sensitive_features=new.sex) < 0.9


def test_saving_never_replaces_the_scores(tmp_path):
    people().to_csv(tmp_path / "predictions.csv", index=False)
    result = rba.calibrate(tmp_path / "predictions.csv", require={"mean": 1}, **KEYWORDS)
    with pytest.raises(rba.InputError, match="would replace the input"):
        result.save(tmp_path, overwrite=True)
