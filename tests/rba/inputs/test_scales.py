"""Scores as people have them: points, hard decisions, the wrong column. The data are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.commands import refusal as refused
from tests.rba.commands import summary_of
from tests.rba.samples import assert_says, refusal

POINTS = {"positive": "yes", "score_kind": "points", "decision_threshold": 660}
PARITY = {"require": {"parity": 0.05}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def people(seed=0, size=2000):
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b"], size)
    score = rng.normal(np.where(group == "a", 670, 620), 60).round(1)
    repaid = rng.random(size) < 1 / (1 + np.exp((600 - score) / 40))
    return pd.DataFrame({"group": group, "score": score, "true_label": np.where(repaid, "yes", "no")})


def in_order(frame, labels):
    """Whether, in each group, no one is refused who has a higher score than someone who is not."""
    ends = frame.assign(label=labels).groupby(["group", "label"]).score.agg(["min", "max"])
    return all(ends["max"][group, "no"] <= ends["min"][group, "yes"] for group in "ab")


@pytest.mark.parametrize("kind", ["", "--score-kind logit", "--score-kind logit --decision-threshold 660"])
def test_points_are_never_taken_for_logits(kind):
    people().to_csv("dev.csv", index=False)
    line = refused(
        f"calibrate --scores dev.csv --score-column score --positive yes --require parity=0.05 {kind}"
    )
    assert_says(line, "--score-kind points", "--decision-threshold")


def test_points_get_a_cutoff_in_points_which_the_stored_rule_applies():
    dev, new = people().drop(columns="true_label"), people(1)
    dev.to_csv("dev.csv", index=False)
    new.to_csv("new.csv", index=False)
    options = "--score-column score --positive yes --score-kind points --decision-threshold 660"
    summary = summary_of(f"calibrate --scores dev.csv {options} --require parity=0.05 --out fixed")
    rates = (dev.score > 660).groupby(dev.group).mean()
    assert summary["before"]["requirements"][0]["value"] == pytest.approx(rates["a"] - rates["b"])
    assert in_order(dev, pd.read_csv("fixed/predictions.csv").label)
    cutoffs = summary["rule"]["cutoffs"]
    assert 600 < cutoffs["b"] < 660 < cutoffs["a"] < 720
    summary_of("apply fixed/rule.json --scores new.csv --out decided.csv")
    wanted = np.where(new.score > new.group.map(cutoffs), "yes", "no").tolist()
    rule = rba.Rule.load("fixed/rule.json")
    assert (
        pd.read_csv("decided.csv").label.tolist()
        == rule.apply(new.score, group=new.group).labels.tolist()
        == wanted
    )
    assert rba.audit(scores=new, rule=rule).requirements[0]["value"] == pytest.approx(
        abs(np.diff((pd.Series(wanted) == "yes").groupby(new.group).mean())[0])
    )
    assert "probabilities" in refusal(rule.apply, np.linspace(0, 1, 100), group=["a"] * 100)


def test_lower_is_better_mirrors_the_scale():
    dev = people()
    high = rba.calibrate(dev, score_column="score", **POINTS, **PARITY)
    turned = POINTS | {"decision_threshold": 340, "lower_is_better": True}
    low = rba.calibrate(dev.assign(score=1000 - dev.score), score_column="score", **turned, **PARITY)
    assert low.rule.cutoffs == pytest.approx(
        {g: 1000 - cut for g, cut in high.rule.cutoffs.items()}, abs=0.01
    )
    assert rba.Rule.from_json(low.rule.to_json()).apply([100, 900], group=["a", "a"]).labels.tolist() == [
        "yes",
        "no",
    ]
    risk = rba.load(
        [0.1, 0.2, 0.3], group=list("aab"), positive="yes", decision_threshold=0.2, lower_is_better=True
    )
    assert risk.parts[0]().structure.decode().decisions.label.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("stretch", "options"),
    [
        (lambda x: 5 * (x - 660), {"positive": "yes", "score_kind": "logit"}),
        (lambda x: np.outer(x - 660, [-3, 3]), {"positive": "yes", "labels": ["no", "yes"]}),
        (lambda x: 1e-9 * x, POINTS | {"decision_threshold": 660e-9}),
        (lambda x: np.exp((x - 660) / 25), POINTS | {"decision_threshold": 1}),
    ],
)
def test_wide_and_narrow_scores_keep_their_order(stretch, options):
    dev = people()
    result = rba.calibrate(stretch(dev.score), group=dev.group, **options, **PARITY)
    assert result.feasible and in_order(dev, result.predictions.labels)
    assert in_order(dev, result.rule.apply(stretch(dev.score), group=dev.group).labels)


@pytest.mark.parametrize("form", ["classes", "sets", "npz", "candidates"])
def test_wide_logits_of_many_labels_change_the_closest_calls(form):
    rng, labels = np.random.default_rng(0), ["x", "y", "z"]
    group, logits = rng.choice(["a", "b"], 400), rng.normal(size=(400, 3))
    logits[:, 0] += group == "a"

    def decided(scores, **options):
        options |= {"require": {"parity": 0.1}, "score_kind": "logit"}
        if form == "npz":
            np.savez("dev.npz", scores=scores, labels=labels, group=group)
            return rba.calibrate("dev.npz", **options).predictions.labels
        if form == "candidates":
            rows = {"id": np.repeat(range(400), 3), "label": labels * 400, "group": np.repeat(group, 3)}
            return rba.calibrate(rows | {"score": scores.ravel()}, **options).predictions.labels
        sets = form == "sets"
        return rba.calibrate(
            scores, labels=labels, group=group, multi_label=sets, **options
        ).predictions.labels

    assert list(decided(logits * 1e6)) == list(decided(logits, objective="likelihood"))


@pytest.mark.parametrize("classes", [2, 3, 30])
@pytest.mark.parametrize("leaning", [-1, 0, 1])
def test_a_useless_model_of_rare_classes_is_not_taken_for_a_reversed_one(classes, leaning):
    for seed in range(5):
        rng, prior = np.random.default_rng(seed), 0.2 ** np.arange(classes)
        true = rng.choice(classes, 1000, p=prior / prior.sum())
        logits = rng.normal(size=(1000, classes)) + leaning * np.log(prior) / classes
        corpus = rba.load(logits, labels=range(classes), group=["a", "b"] * 500, true_label=true)
        assert corpus.score_kind == "logit"


@pytest.mark.parametrize(("threshold", "selected"), [(None, 0), (1e-5, 7)])
def test_the_logits_of_a_rare_event_are_not_taken_for_points(threshold, selected):
    logits = np.linspace(-16, -9, 20)
    corpus = rba.load(logits, group=["a", "b"] * 10, positive="fraud", decision_threshold=threshold)
    assert corpus.parts[0]().structure.decode().decisions.label.sum() == selected


def test_the_note_on_the_scale_states_the_cutoff():
    options = {"group": ["a", "b"], "positive": "good", "decision_threshold": 0.3, "lower_is_better": True}
    assert_says(rba.load([0.2, 0.6], **options).notes[0], "probabilities, with 'good' for a score below 0.3;")


def test_points_become_probabilities_by_the_true_labels():
    dev = people(size=8000)
    corpus = rba.load(dev, score_column="score", **POINTS)
    assert corpus.schema.points[1] == pytest.approx(1 / 40, rel=0.1)
    assert corpus.thresholds["yes"] == pytest.approx(1 / (1 + np.exp(-60 / 40)), abs=0.02)
    assert corpus.schema.score_at(0.5) == pytest.approx(600, abs=5)


def test_a_holdout_is_decided_on_the_scale_of_the_rule():
    dev, new = people(), people(1).assign(true_label=lambda frame: np.where(frame.score > 640, "yes", "no"))
    corpus, loaded = (rba.load(frame, score_column="score", **POINTS) for frame in (dev, new))
    results = [rba.calibrate(corpus, require={"opportunity": 0.05}, holdout=given) for given in (new, loaded)]
    decided = results[0].rule.apply(new).labels
    assert results[0].feasible
    for result in results:
        assert result.to_dict()["holdout"]["after"]["accuracy"] == pytest.approx(
            (decided == new.true_label).mean()
        )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"decision_threshold": None}, "--decision-threshold 660"),
        ({"decision_threshold": {"yes": 660}}, "one number"),
        ({"score_kind": "auto"}, "--score-kind points"),
    ],
)
def test_points_need_their_kind_and_one_threshold(options, said):
    assert said in refusal(rba.load, people(), score_column="score", **POINTS | options)


def test_the_other_label_s_scores_are_refused_and_can_be_turned():
    dev = people()
    dev.assign(score=1 / (1 + np.exp((dev.score - 600) / 40))).to_csv("dev.csv", index=False)
    audit = "audit --scores dev.csv --score-column score --positive yes --require parity=0.5"
    right = ((dev.score > 600) == (dev.true_label == "yes")).mean()
    assert_says(refused(audit), "the label 'no'", f"{right:.1%} right", "--lower-is-better")
    assert summary_of(f"{audit} --lower-is-better")["accuracy"] == pytest.approx(right, abs=1e-3)
    assert summary_of(f"{audit} --trust-scores")["accuracy"] == pytest.approx(1 - right, abs=1e-3)
    assert "leave out --lower-is-better" in refusal(
        rba.load, dev, score_column="score", lower_is_better=True, **POINTS
    )


def test_swapped_class_columns_are_refused_and_a_useless_model_is_not():
    rng = np.random.default_rng(0)
    true, group = rng.integers(4, size=600), rng.choice(["a", "b"], 600)
    noise = rng.normal(size=(600, 4))
    names = np.array(list("wxyz"))
    given = {"group": group, "true_label": names[true]}
    assert_says(
        refusal(rba.load, noise + 4 * np.eye(4)[true], labels=list("xwyz"), **given), "'x'", "'w'", "order"
    )
    assert rba.audit(rba.load(noise, labels=names, **given), require={"parity": 1}).accuracy < 0.35
    sets = np.eye(4)[true].astype(int)
    assert "off" in refusal(
        rba.load, noise - 4 * sets, labels=names, multi_label=True, group=group, true_label=sets
    )


def test_hard_decisions_are_changed_by_lot():
    Path("dev.csv").write_text("group,p\n" + "a,1\n" * 600 + "a,0\n" * 400 + "b,1\n" * 400 + "b,0\n" * 600)
    summary = summary_of(
        "calibrate --scores dev.csv --score-column p --positive 1 --require parity=0.02 --out f"
    )
    assert (summary["changed"], summary["after"]["requirements"][0]["value"]) == (180, pytest.approx(0.02))
    assert summary["rule"]["cutoffs"] is None
    dev = pd.read_csv("dev.csv")
    decided = rba.Rule.load("f/rule.json").apply(dev.p, group=dev.group, id=dev.index + 5000).labels
    assert abs(np.diff((pd.Series(decided) == "1").groupby(dev.group).mean())[0]) < 0.07


def test_points_and_decisions_give_no_probabilities_to_adjust():
    dev = people()
    for scores, options in ((dev.score, POINTS), (dev.score > 660, {"positive": "yes"})):
        assert "needs probabilities" in refusal(
            rba.calibrate, scores, group=dev.group, mode="distribution", **options, **PARITY
        )


def test_one_hot_decisions_among_several_labels_are_changed_too():
    label = np.repeat([0, 1, 2, 0, 1, 2], [60, 20, 20, 20, 40, 40])
    corpus = rba.load(np.eye(3)[label], labels=list("xyz"), group=["a"] * 100 + ["b"] * 100)
    assert rba.calibrate(corpus, require={"parity": 0.1}, aim="edge").feasible
