from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rba
from rba.auditing.comparison import named
from tests.rba.commands import refusal, run, summary_of

LABELS, GROUPS = ["cook", "drive"], ["f", "m"]
REFERENCE = {"cook": {"f": 60, "m": 40}, "drive": {"f": 40, "m": 60}}


def scores(lean, items=400):
    """The same simulated items on each call, scored by a model that leans on the group."""
    rng = np.random.default_rng(0)
    woman = rng.random(items) < 0.5
    cooks = rng.random(items) < np.where(woman, 0.6, 0.4)
    p = 1 / (1 + np.exp(-(2 * cooks - 1 + rng.normal(size=items) + lean * (2 * woman - 1))))
    columns = {"group": np.where(woman, "f", "m"), "true_label": np.where(cooks, "cook", "drive")}
    return pd.DataFrame({"id": np.arange(items) + 100, **columns, "cook": p, "drive": 1 - p})


def decided(frame):
    return frame[["id", "group"]].assign(label=frame[LABELS].idxmax(axis=1))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text("label,group,count\ncook,f,60\ncook,m,40\ndrive,f,40\ndrive,m,60\n")
    scores(0).to_csv("fair.csv", index=False)
    decided(scores(1)).sample(frac=1, random_state=0).to_csv("leaning.csv", index=False)


def test_each_model_has_its_own_audit_and_borrows_the_truth():
    summary = summary_of("compare --reference train.csv fair.csv leaning.csv")
    audits = [rba.audit(rba.load(scores(lean), REFERENCE)) for lean in (0, 1)]
    for model, audit in zip(summary["models"], audits, strict=True):
        for key in ("amplification", "deviation", "violations", "accuracy", "labels"):
            assert model[key] == getattr(audit, key)
        assert model["task_score"] == pytest.approx(audit.accuracy)
    (pair,) = summary["differences"]
    for key, own in (("amplification",) * 2, ("deviation",) * 2, ("task_score", "accuracy")):
        assert pair[key]["difference"] == pytest.approx(getattr(audits[1], own) - getattr(audits[0], own))
    assert (pair["model"], pair["baseline"]) == ("leaning", "fair")
    assert pair["amplification"]["clear"] and pair["leakage"]["clear"]
    assert summary["headline"].startswith("leaning amplifies more than fair")
    assert summary["models"][1]["sampled"] is None


def test_the_order_of_rows_changes_nothing():
    a, b = scores(0), scores(0.3)
    shuffled = rba.compare([a.sample(frac=1, random_state=1), b.iloc[::-1]], REFERENCE)
    result = rba.compare([a, b], REFERENCE)
    assert shuffled.differences == result.differences
    pd.testing.assert_frame_equal(shuffled.to_frame(), result.to_frame())


def test_pairing_cancels_the_noise_that_the_models_share():
    same = rba.compare([scores(1), decided(scores(1))], REFERENCE)
    assert same.differences[0]["amplification"] == {"difference": 0, "interval": [0, 0], "clear": False}
    assert "alike" in same.warnings[0] and "no more than sampling noise" in same.headline
    a, b = scores(0), scores(0.5)
    right = [(decided(each)["label"] == each["true_label"]).astype(int) for each in (a, b)]
    low, high = rba.compare([a, b], REFERENCE).differences[0]["task_score"]["interval"]
    assert high - low == pytest.approx(2 * 1.96 * (right[1] - right[0]).sem(), rel=0.15)


def test_sampling_is_measured_on_expected_counts():
    frame = scores(1)
    long = frame.melt(["id", "group", "true_label"], var_name="label", value_name="score")
    share = frame.groupby("group")[LABELS].sum() / frame[LABELS].sum()
    accuracy = np.where(frame["true_label"] == "cook", frame["cook"], frame["drive"]).mean()
    for model in rba.compare({"columns": frame, "candidates": long}, REFERENCE).models:
        expected = (share["cook"]["f"] + share["drive"]["m"]) / 2 - 0.6
        assert model["sampled"]["amplification"] == pytest.approx(expected)
        assert model["sampled"]["task_score"] == pytest.approx(accuracy)


def test_differences_use_the_labels_that_both_models_predict():
    group = ["f", "m"] * 20
    result = rba.compare({"both": LABELS * 20, "one": ["cook"] * 40}, REFERENCE, group=group)
    (pair,) = result.differences
    assert (pair["labels"], pair["amplification"]["difference"]) == (1, pytest.approx(-0.5))
    assert pair["task_score"] is pair["leakage"] is result.task_metric is None
    assert "different labels" in str(result)


def test_combinations_amplify_where_single_labels_do_not():
    def rows(counts):
        return [{"labels": labels, "group": group} for (labels, group), n in counts.items() for _ in range(n)]

    train = rows(
        {("a|b", "f"): 12, ("a|b", "m"): 8, **{(x, g): 12 if g == "m" else 8 for x in "ab" for g in GROUPS}}
    )
    true = [row["labels"].split("|") for row in train]
    # Every woman gets both labels or none, and every man one.
    kept, moved = pd.DataFrame(train), pd.DataFrame(train)
    moved.loc[moved["group"] == "f", "labels"] = ["a|b"] * 20 + [""] * 8
    result = rba.compare([kept, moved], train, true_label=true, min_count=1)
    assert [model["deviation"] for model in result.models] == [0, 0]
    assert result.models[0]["multi_attribute"] == {"amplification": 0, "combinations": 3}
    assert result.models[1]["multi_attribute"]["amplification"] == pytest.approx((20 / 28 - 0.6) / 3)
    assert result.task_metric == "macro_f1"
    assert result.models[1]["task_score"] == pytest.approx(result.models[1]["macro_f1"])


@pytest.mark.slow
def test_a_calibration_beside_its_model():
    scores(1).to_csv("model.csv", index=False)
    result = rba.calibrate("model.csv", "train.csv")
    result.save("fixed")
    from_files = summary_of("compare --reference train.csv model.csv fixed --names before,after")
    in_python = rba.compare({"before": rba.load("model.csv", "train.csv"), "after": result.predictions})
    assert from_files["differences"] == in_python.differences
    assert in_python.to_frame()["violations"].to_dict() == {"before": 2, "after": 0}


def test_sequences_are_matched_by_token():
    rng = np.random.default_rng(0)
    chain = rba.Chain(
        rng.normal(size=(30, 3, 2)),
        transitions=np.zeros((2, 2)),
        lengths=[3, 2] * 15,
        labels=LABELS,
        groups=GROUPS,
        group=["f", "f", "m"] * 10,
    )
    tags = rba.calibrate(chain, REFERENCE, margin=1).predictions.to_frame().reset_index().iloc[::-1]
    result = rba.compare([rba.load(chain, REFERENCE, true_label=[LABELS + LABELS] * 30), tags])
    assert result.items == 30 and "alike" in result.warnings[0]
    assert 0 < result.models[0]["sampled"]["task_score"] < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.iloc[1:], "only fair has a row for the id '100'"),
        (lambda f: f.assign(id=f["id"] + 1), "only other has a row for the id '500'"),
        (lambda f: f.drop(columns="id"), "other has no id column"),
        (lambda f: f.assign(true_label="cook"), "disagree on the true label"),
        (lambda f: decided(f).assign(count=2).drop(columns="id"), "needs the items"),
        (lambda f: decided(f).assign(id=1), "duplicate"),
    ],
)
def test_files_with_different_items_are_refused(change, message):
    change(scores(1)).to_csv("other.csv", index=False)
    assert message in refusal("compare --reference train.csv fair.csv other.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fair.csv", "2 to 100 models"),
        ("fair.csv leaning.csv --names a,a", "--names"),
        ("fair.csv leaning.csv --min-count 999", "no label can be checked"),
    ],
)
def test_bad_options_are_refused(words, message):
    assert message in refusal(f"compare --reference train.csv {words}")


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {}, "NoneType is no model"),
        (pd.Series(LABELS * 50).iloc[::-1], {}, "different indexes"),
        (LABELS * 50, {"seed": -1}, "the seed must be"),
    ],
)
def test_bad_arguments_are_refused(other, options, message):
    with pytest.raises(rba.InputError, match=message):
        rba.compare([pd.Series(LABELS * 50), other], REFERENCE, group=["f"] * 50 * len(LABELS), **options)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["/x/y/a.csv", "b.csv"], ["a", "b"]),
        (["runs/1/dev.npz", "runs/2/dev.npz"], ["1", "2"]),
        (["a.csv", "a.parquet"], ["a.csv", "a.parquet"]),
        (["a.csv", "a.csv"], ["a (1)", "a (2)"]),
    ],
)
def test_names_come_from_what_tells_the_paths_apart(paths, names):
    assert list(named(paths)) == names


def test_the_terminal_shows_each_table():
    shown = run("compare --reference train.csv fair.csv leaning.csv").stdout
    assert all(words in shown for words in ("drawn by their probabilities", "leaning less fair", "Leakage"))


def test_a_truth_that_lacks_a_label_is_completed_by_another():
    rows = {"labels": ["cook", "drive"] * 20, "group": GROUPS * 20}
    whole, part = ({**rows, "true_labels": [truth, "drive"] * 20} for truth in ("cook|kite", "cook"))
    scored = rba.compare([part, whole], REFERENCE).to_frame()["task_score"]
    assert scored.tolist() == pytest.approx([2 / 3, 2 / 3])
    with pytest.raises(rba.InputError, match="disagree"):
        rba.compare([part, {**rows, "true_labels": ["cook|drive", "drive"] * 20}], REFERENCE)


@pytest.mark.slow
def test_intervals_cover_the_true_differences():
    population = [scores(lean, 40_000) for lean in (0.1, 0.6)]
    (true,) = rba.compare(population, REFERENCE).differences
    keys, covered = ("amplification", "deviation", "task_score"), []
    for start in range(0, 40_000, 1000):
        (pair,) = rba.compare(
            [decided(population[0][start : start + 1000]), population[1][start : start + 1000]], REFERENCE
        ).differences
        covered.append(
            [pair[k]["interval"][0] <= true[k]["difference"] <= pair[k]["interval"][1] for k in keys]
        )
        assert np.ptp(pair["amplification"]["interval"]) < 0.05
    assert np.mean(covered, axis=0).min() >= 0.85


@pytest.mark.slow
def test_the_page_keeps_names_as_text():
    run("compare --reference train.csv fair.csv leaning.csv --names '<script>,$b^$' --out out --plots svg")
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in page and page.count("<script>") == 1
    assert "$b^$" in Path("out/plots/models.svg").read_text()
    assert "exists already" in refusal("compare --reference train.csv fair.csv leaning.csv --out out")


def test_binary_and_prefixed_scores_beside_predictions():
    scores(0).drop(columns="drive").rename(columns={"cook": "p"}).to_csv("binary.csv", index=False)
    scores(0).rename(columns={"cook": "p_cook", "drive": "p_drive", "true_label": "label"}).to_csv(
        "named.csv", index=False
    )
    found = [
        summary_of(f"compare --reference train.csv {words} leaning.csv --names a,b")["differences"][0][
            "amplification"
        ]
        for words in (
            "fair.csv",
            "binary.csv --score-column p --positive cook",
            "named.csv --score-prefix p_",
        )
    ]
    assert found[0] == found[1] == found[2]
