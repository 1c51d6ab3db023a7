"""`--within`: every requirement holds inside each stratum, from the scores to a served decision."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import rba
from rba.cli import main

PARITY = {"parity": 0.05}
OPPOSITE = {"nurse": (-1.2, 1200), "driver": (1.2, 1200)}


def applicants(jobs, seed=0):
    """Simulated. `jobs` gives each job's (lean towards m, size)."""
    rng = np.random.default_rng(seed)
    job = np.repeat(list(jobs), [size for _, size in jobs.values()])
    male = np.arange(len(job)) % 2 == 1
    odds = rng.normal(-0.3, 1.5, len(job)) + np.array([jobs[each][0] for each in job]) * (male - 0.5)
    p = 1 / (1 + np.exp(-odds))
    true = np.where(rng.random(len(p)) < p, "yes", "no")
    return pd.DataFrame(
        {"id": range(len(p)), "yes": p, "group": np.where(male, "m", "f"), "job": job, "true_label": true}
    )


def calibrated(people, require=PARITY, **options):
    return rba.calibrate(people, positive="yes", within="job", require=require, **options)


def gaps(people, labels):
    rates = people.assign(hired=np.asarray(labels) == "yes").groupby(["job", "group"]).hired.mean().unstack()
    return (rates.m - rates.f).abs()


@pytest.fixture(scope="module")
def opposite():
    return calibrated(people := applicants(OPPOSITE)), people


def test_strata_that_lean_opposite_ways_each_meet_the_limit(opposite):
    result, people = opposite
    assert (
        rba.calibrate(people, positive="yes", require=PARITY).before.passed and result.before.passed is False
    )
    found = {row["stratum"]: row["value"] for row in result.after.requirements[0]["strata"]}
    assert found == pytest.approx(gaps(people, result.predictions.labels).to_dict())
    assert max(found.values()) <= 0.05 + 1e-12
    new = applicants({job: (lean, 40_000) for job, (lean, _) in OPPOSITE.items()}, seed=1)
    assert gaps(new, result.rule.apply(new).labels).max() < 0.06


def test_it_costs_what_the_strata_cost_one_by_one(opposite):
    result, people = opposite
    alone = [
        rba.calibrate(own, positive="yes", require=PARITY).score_lost for _, own in people.groupby("job")
    ]
    assert result.score_lost == pytest.approx(sum(alone), rel=2e-4)


def test_strata_may_come_as_values_and_survive_the_rules_file(opposite):
    result, people = opposite
    given = {"group": people.group.to_numpy(), "within": people.job.to_numpy()}
    again = rba.calibrate(people.yes.to_numpy(), positive="yes", require=PARITY, **given)
    assert list(again.predictions.labels) == list(result.predictions.labels)
    loaded = rba.Rule.from_json(result.rule.to_json())
    assert list(loaded.apply(people.yes.to_numpy(), **given).labels) == list(result.rule.apply(people).labels)
    assert loaded.constraints.within == ("job",)


def test_a_small_or_new_stratum_gets_the_common_offsets():
    result = calibrated(applicants({"a": (1.2, 900), "b": (1.2, 300), "tiny": (0, 6)}))
    assert result.after.passed and result.after.requirements[0]["unchecked_strata"] == ["tiny"]
    for group in "fm":
        a, b, tiny, new = result.rule.penalty(
            ["yes"], [f"{group} & {job}" for job in ("a", "b", "tiny", "new")]
        )[0]
        assert tiny == pytest.approx(new) == pytest.approx(0.75 * a + 0.25 * b) and abs(new) > 0.01
    with pytest.raises(rba.InputError, match="'x"):
        result.rule.apply([0.5], group=["x"], within=["new"])


def test_a_stratum_with_one_group_and_an_item_without_a_stratum_are_not_compared():
    people = applicants(OPPOSITE | {"men": (0, 200), "": (0, 100)})
    people.loc[people.job == "men", "group"] = "m"
    result = calibrated(people)
    [finding] = result.after.requirements
    assert finding["met"] and finding["unchecked_strata"] == ["men"] and len(finding["strata"]) == 3
    left = people.job.isin(["men", ""])
    assert ((np.array(result.predictions.labels) == "yes") == (people.yes > 0.5))[left].all()


@pytest.mark.parametrize(
    "options", [{"require": {"opportunity": 0.05}}, {"require": {"impact": 0.9}, "total": "keep"}]
)
def test_other_requirements_hold_within_strata_and_the_checker_agrees(options):
    result = calibrated(applicants({"a": (-1.5, 500), "b": (1.5, 500)}), check=True, time_limit=1, **options)
    assert result.before.passed is False and result.to_dict()["check"]["feasible"]
    assert [row["met"] for row in result.after.requirements[0]["strata"]] == [True, True]


def test_shares_are_held_to_each_stratums_own_reference():
    counts = {("f", "nurse"): 450, ("m", "nurse"): 150, ("f", "driver"): 150, ("m", "driver"): 450}
    rows = [(label, *cell, count) for label in ("no", "yes") for cell, count in counts.items()]
    reference = pd.DataFrame(rows, columns=["label", "group", "job", "count"])
    people = applicants(OPPOSITE).query("(job == 'nurse') == (group == 'f') or id % 3 == 0")
    result = rba.calibrate(people, reference, positive="yes", within="job", margin=0.02)
    hired = people[np.array(result.predictions.labels) == "yes"]
    women = (hired.group == "f").groupby(hired.job).mean()
    assert result.before.passed is False and result.after.passed
    assert women.to_dict() == pytest.approx({"nurse": 0.75, "driver": 0.25}, abs=0.0201)


def test_many_classes_and_each_group_column_within_strata():
    rng, people = np.random.default_rng(0), applicants(OPPOSITE)[["group", "job"]]
    people["age"] = rng.choice(["old", "young"], len(people))
    lean = ((people.group == "m") == (people.job == "driver")) * 1.0 + (people.age == "old") * 0.5
    people[["x", "y", "z"]] = rng.normal(size=(len(people), 3)) + np.outer(lean, [1, 0, 0])
    seen = people.query("not (group == 'f' and age == 'old' and job == 'nurse')")
    result = rba.calibrate(seen, group=["group", "age"], each_group=True, within="job", require=PARITY)
    decided = pd.get_dummies(pd.Series(list(result.predictions.labels), seen.index))
    for column in ("group", "age"):
        assert decided.groupby([seen.job, seen[column]]).mean().groupby("job").agg(np.ptp).max().max() <= 0.05
    cells = ["f & old", "m & young", "f & young", "m & old"]
    for job in ("nurse", "pilot"):
        offsets = result.rule.penalty(["x"], [f"{cell} & {job}" for cell in cells])[0]
        assert offsets[:2].sum() == pytest.approx(offsets[2:].sum(), abs=1e-5) and offsets.any()


def test_a_certificate_tests_each_stratum_on_its_own_held_out_items():
    jobs, options = {"b": (0, 4000), "c": (0, 4000)}, {"require": {"parity": 0.15}, "confidence": 0.9}

    def certificate(held_out):
        return calibrated(applicants(jobs), holdout=applicants(held_out, seed=1), **options).certificate

    assert certificate({"a": (3, 4000)} | jobs)["certified"]
    for missed in ({"a": (0, 4000), "b": (0, 4000), "c": (3, 4000)}, {"b": (0, 4000)}):
        found = certificate(missed)
        assert not found["certified"] and found["requirements"][0]["stratum"] == "c"


def test_what_does_not_go_with_strata_is_refused_by_name(opposite):
    _, people = opposite
    with pytest.raises(rba.InputError, match="--within would hold nothing"):
        rba.calibrate(people, positive="yes", within="job", total={"yes": 500})
    with pytest.raises(rba.InputError, match="--within"):
        calibrated(people.assign(group_f=0.5, group_m=0.5), blind=True)
    with pytest.raises(rba.InputError, match="lower --min-group"):
        calibrated(applicants({"a": (0, 40), "b": (0, 40)}))
    with pytest.raises(rba.InputError, match='"common" must have a weight'):
        replace(opposite[0].rule, common=(1.0,))


@pytest.mark.slow
def test_the_commands_from_scores_to_a_monitored_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    applicants(OPPOSITE).to_csv("fit.csv", index=False)
    new = applicants(OPPOSITE | {"pilot": (0, 100)}, seed=1).sample(frac=1, random_state=0)
    new.assign(id=new.id + 10_000).to_csv("new.csv", index=False)

    def run(line, status=0):
        result = CliRunner().invoke(main, [*line.split(), "--json"])
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    asked = "--scores fit.csv --positive yes --within job --require parity=0.05"
    assert run(f"audit {asked} --fail-on-violation", 3)["requirements"][0]["pooled"]["met"]
    run(f"calibrate {asked} --holdout new.csv --out fixed")
    assert "nurse" in (tmp_path / "fixed/report.html").read_text()
    assert run(f"check {asked} --predictions fixed/predictions.csv --time-limit 0.01")["feasible"]
    assert [each["after"]["passed"] for each in run(f"sweep {asked},0.1")["runs"]] == [True, True]
    applied = run("apply fixed/rule.json --scores new.csv --out plain.csv")
    assert "100 items in strata that it has not seen: 'pilot'" in applied["notes"][-1]
    run("apply fixed/rule.json --scores new.csv --state state.db --max-loss inf --out live.csv")
    assert gaps(new, pd.read_csv("live.csv").label).max() <= 0.05 + 1e-12
    assert not run("monitor fixed/rule.json --predictions live.csv")["alarms"]
    new.assign(label=np.where(new.yes > 0.5, "yes", "no"))[["id", "label", "group", "job"]].to_csv(
        "own.csv", index=False
    )
    assert run("monitor fixed/rule.json --predictions own.csv", 3)["alarms"][0]["stratum"] in OPPOSITE
