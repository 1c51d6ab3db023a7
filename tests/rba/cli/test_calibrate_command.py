import json
import math
from collections import Counter

import numpy as np
import pytest

import rba
from rba.examples import CENSUS
from tests.rba.calibration import loans
from tests.rba.calibration.loans import command, labels_of, read, recount


@pytest.fixture
def data(tmp_path):
    return loans.write_corpus(tmp_path / "data")


@pytest.fixture(scope="module")
def census(tmp_path_factory):
    out = tmp_path_factory.mktemp("census")
    result = command("calibrate", "--margin", 0.05, "--split", "dev", "--holdout", "test", "--out", out)
    assert result.exit_code == 0, result.output
    return result.stdout, json.loads((out / "summary.json").read_text()), out


def figures(audit):
    return audit["constrained"], audit["violations"], pytest.approx(audit["amplification"])


def summary_of(*words, status=0):
    result = command("calibrate", *words, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_every_census_figure_recounts_from_the_files(census):
    _, summary, out = census
    training, scores, rows = (
        read(CENSUS / "train.csv"),
        read(CENSUS / "dev.csv"),
        read(out / "predictions.csv"),
    )
    names = list(scores[0])[5:]
    top = [{**row, "label": max(names, key=lambda name: float(row[name]))} for row in scores]
    assert [(row["id"], row["group"]) for row in rows] == [(row["id"], row["group"]) for row in scores]
    assert recount(training, top) == figures(summary["before"])
    assert recount(training, rows) == figures(summary["after"])
    assert summary["before"]["violations"] > summary["after"]["violations"] == 0

    moved = [(old, new["label"]) for old, new in zip(top, rows, strict=True) if old["label"] != new["label"]]
    lost = sum(math.log(float(old[old["label"]]) / float(old[new])) for old, new in moved)
    assert (summary["changed"], summary["changed_labels"], summary["changed_groups"]) == (
        len(moved),
        len(moved),
        0,
    )
    assert summary["score_lost_bound"] <= summary["score_lost"] == pytest.approx(lost)
    cells = {(cell["label"], cell["group"]): cell for cell in summary["moves"]}
    assert Counter({key: cell["gained"] for key, cell in cells.items()}) == Counter(
        (new, old["group"]) for old, new in moved
    )
    assert Counter({key: cell["lost"] for key, cell in cells.items()}) == Counter(
        (old["label"], old["group"]) for old, _ in moved
    )
    hits = sum(new["label"] == old["true_label"] for old, new in zip(top, rows, strict=True))
    assert summary["after"]["accuracy"] == pytest.approx(hits / len(rows))


@pytest.mark.parametrize(("split", "key"), [("dev", "rule"), ("test", "holdout")])
def test_the_rules_figures_are_what_apply_gives(census, tmp_path, split, key):
    _, summary, out = census
    result = command(
        "apply", out / "rule.json", "--scores", CENSUS / f"{split}.csv", "--out", tmp_path / "p.csv", "--json"
    )
    assert json.loads(result.stdout)["changed"] == summary[key]["changed"]
    assert recount(read(CENSUS / "train.csv"), read(tmp_path / "p.csv")) == figures(summary[key]["after"])


def assert_generalises(holdout):
    before, after = holdout["before"], holdout["after"]
    task = "macro_f1" if before["multi_label"] else "accuracy"
    assert abs(after["amplification"]) <= 0.3 * before["amplification"]
    assert after["deviation"] < before["deviation"]
    assert after[task] >= before[task] - 0.005


def test_the_census_rule_carries_over_to_new_items(census):
    assert_generalises(census[1]["holdout"])


def test_auditing_the_output_gives_the_same_audit(census):
    _, summary, out = census
    audit = json.loads(
        command("audit", "--split", "dev", "--predictions", out / "predictions.csv", "--json").stdout
    )
    assert {**audit, "notes": []} == summary["after"]


def test_the_report_keeps_its_promises_apart_in_80_columns(census):
    text = " ".join(census[0].split())
    assert max(map(len, census[0].splitlines()[:-1])) <= 80
    assert text.index("new items held out") < text.index("used for fitting")
    for phrase in (
        "built-in census",
        "not the same as fair",
        "Checked 11 of 14",
        "Accuracy goes from",
        "law forbids",
    ):
        assert phrase in text


@pytest.mark.parametrize(
    ("name", "before", "best", "status"),
    [("imsitu-frames", (162, 146), 366.80, 3), ("coco-captions", (57, 46), 126.48, 0)],
)
def test_real_corpora_recount(real_data, tmp_path, name, before, best, status):
    """On imsitu-frames the rule clearly misses on the holdout: all 96 who crouch there are called men."""
    folder = real_data / "corpora" / name
    summary = summary_of("--data", folder, "--holdout", "test", "--out", tmp_path, status=status)
    rows, arrays = read(tmp_path / "predictions.csv"), dict(np.load(folder / "dev.npz"))
    assert (summary["before"]["constrained"], summary["before"]["violations"]) == before
    assert recount(read(folder / "train.csv"), rows) == figures(summary["after"])
    assert summary["after"]["violations"] == 0

    item, group = np.arange(len(rows)), [list(arrays["groups"]).index(row["group"]) for row in rows]
    on = np.array([np.isin(arrays["labels"], list(labels_of(row))) for row in rows])
    if "scores" in arrays:
        scores = arrays["scores"].astype(float)
        lost = scores.max(axis=(1, 2)).sum() - scores[item, on.argmax(axis=1), group].sum()
    else:
        base, logits = arrays["group_scores"].astype(float), arrays["label_scores"].astype(float)
        free = (base + logits.clip(0).sum(axis=2)).max(axis=1).sum()
        lost = free - base[item, group].sum() - logits[item, group][on].sum()
    assert summary["score_lost"] == pytest.approx(lost)
    assert lost <= 1.03 * best
    task = "accuracy" if "scores" in arrays else "macro_f1"
    assert summary["after"][task] >= summary["before"][task] - 0.005
    assert_generalises(summary["holdout"])


@pytest.mark.slow
def test_the_checker_confirms_the_answer(data):
    summary = summary_of("--data", data, "--check", "--time-limit", 5)
    assert summary["check"]["feasible"]
    assert summary["check"]["score_lost"] == pytest.approx(summary["score_lost"])


@pytest.mark.slow
def test_a_wrong_answer_from_the_solver_is_not_a_pass(data, monkeypatch):
    monkeypatch.setattr(
        "rba.solve.solver.Solution.output", lambda self, items, part=0: items.structure.decode()
    )
    result = command("calibrate", "--data", data)
    assert result.exit_code == 3
    assert "a recount rejects" in result.stdout


@pytest.mark.slow
def test_the_same_seed_gives_the_same_answer_and_rule(data):
    first, second = (rba.calibrate(data / "dev.csv", data / "train.csv", seed=3) for _ in range(2))
    assert first.predictions.labels.tolist() == second.predictions.labels.tolist()
    assert np.array_equal(first.rule.offsets, second.rule.offsets)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["decision", "distribution"])
def test_shards_are_numbered_and_counted_as_one_corpus(data, tmp_path, mode, monkeypatch):
    monkeypatch.setattr("rba.report.summaries.write_report", lambda *args, **kwargs: None)
    (data / "shards").mkdir()
    for i, rows in enumerate([slice(0, 150), slice(150, 400)]):
        loans.write(
            data / "shards" / f"{i}.csv", {k: v[rows] for k, v in loans.columns(loans.sample()).items()}
        )
    options = "--data", data, "--mode", mode, "--margin", 0.01 if mode == "distribution" else 0.05
    whole, parts = summary_of(*options), summary_of(*options, "--split", "shards", "--out", tmp_path)
    assert figures(whole["before"]) == figures(parts["before"])
    assert parts["score_lost"] == pytest.approx(whole["score_lost"], rel=0.03)
    assert parts["changed"] > 0
    for name in ["predictions.csv", "probabilities.csv"][: 1 + (mode == "distribution")]:
        assert [row["id"] for row in read(tmp_path / name)] == list(map(str, range(400)))


@pytest.mark.slow
def test_constraints_that_cannot_be_met_exit_3_with_the_labels_and_an_answer(data, tmp_path):
    loans.write(data / "dev.csv", {**loans.columns(loans.sample()), "group": ["man"] * 400})
    result = command("calibrate", "--data", data, "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (result.exit_code, summary["status"]) == (3, "infeasible")
    assert "Not met" in result.stdout
    assert all(f"- {fault['label']}: " in result.stdout for fault in summary["faults"])
    assert summary["faults"]
    assert len(read(tmp_path / "out" / "predictions.csv")) == 400


def test_running_out_of_time_exits_3(data):
    result = command("calibrate", "--data", data, "--time-limit", 1e-9, "--solver", "subgradient")
    assert result.exit_code == 3
    assert "raise --time-limit" in result.stdout


def test_a_margin_of_1_changes_nothing(data):
    summary = summary_of("--data", data, "--margin", 1)
    assert (summary["status"], summary["changed"], summary["rule"]["changed"], summary["warnings"]) == (
        "optimal",
        0,
        0,
        [],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--min-count", 5000], "no label can be checked"),
        (["--margin", 5], "for 5% write 0.05"),
        (["--holdout", "dev"], "name another split"),
        (["--holdout", "DATA/dev.csv"], "name another split"),
        (["--holdout", "nowhere"], "has no nowhere"),
        (["--mode", "distribution", "--check"], "--check is for decisions"),
        (["--time-limit", "nan"], "time limit"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(data, tmp_path, options, message):
    options = [str(word).replace("DATA", str(data)) for word in options]
    result = command("calibrate", "--data", data, "--out", tmp_path / "out", *options)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.slow
def test_earlier_results_are_kept_and_a_failed_write_leaves_nothing(data, tmp_path, monkeypatch):
    out = tmp_path / "out"
    out.mkdir()
    (out / "rule.json").write_text("mine")
    assert "--overwrite" in command("calibrate", "--data", data, "--out", out).stderr

    def full_disk(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rba.report.summaries.write_report", full_disk)
    assert command("calibrate", "--data", data, "--out", out, "--overwrite").exit_code == 2
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("rule.json", "mine")]


@pytest.mark.slow
def test_a_sweep_agrees_with_calibrate(data, tmp_path):
    options = "--data", data, "--holdout", "test"
    result = command("sweep", *options, "--margins", "0.05,0.2,0.05", "--out", tmp_path)
    runs = json.loads((tmp_path / "sweep.json").read_text())["runs"]
    assert [run["margin"] for run in runs] == [0.2, 0.05]
    assert "On held-out items the rule" in result.stdout
    assert (tmp_path / "report.html").exists()
    for run in runs:
        alone = summary_of(*options, "--margin", run["margin"])
        assert figures(alone["before"]) == figures(run["before"])
        assert run["after"]["violations"] == 0
        assert run["score_lost"] == pytest.approx(alone["score_lost"], rel=0.03)
        assert run["holdout"]["after"]["amplification"] == pytest.approx(
            alone["holdout"]["after"]["amplification"], abs=0.01
        )


def test_a_sweep_marks_what_is_not_met_and_refuses_bad_margins(data):
    loans.write(data / "dev.csv", {**loans.columns(loans.sample()), "group": ["man"] * 400})
    result = command("sweep", "--data", data, "--margins", "1,0.05")
    assert (result.exit_code, "Not met at 0.05 (infeasible)" in result.stdout) == (0, True)
    assert [
        command("sweep", "--data", data, "--margins", text).exit_code for text in ("", "a", "5", "nan")
    ] == [2] * 4


@pytest.mark.slow
def test_what_an_earlier_run_left_is_removed(data, tmp_path):
    words = "calibrate", "--data", data, "--out", tmp_path / "out", "--overwrite"
    assert command(*words, "--mode", "distribution").stderr == ""
    assert (tmp_path / "out/probabilities.csv").exists()
    assert command(*words).stderr == ""
    assert not (tmp_path / "out/probabilities.csv").exists()
