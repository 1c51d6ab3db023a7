import json

import pytest
from click.testing import CliRunner

from rba.cli import main

TRAIN = "label,group,count\nyes,man,430\nyes,woman,100\nno,man,570\nno,woman,900\n"
AMPLIFIED = "label,group,count\nyes,man,500\nyes,woman,30\nno,man,500\nno,woman,970\n"
PILOT = "label,group,count\nyes,man,23\nyes,woman,3\nno,man,27\nno,woman,47\n"
GATE = "--fail-on-violation"


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(predictions, *options, reference=TRAIN, flag="--predictions"):
        (tmp_path / "train.csv").write_text(reference)
        (tmp_path / "model.csv").write_text(predictions)
        return CliRunner().invoke(main, ["audit", "--reference", "train.csv", flag, "model.csv", *options])

    return run


def test_json_is_one_object_with_the_figures(audit):
    result = audit(AMPLIFIED, "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["constrained"], summary["violations"]) == (0, 2, 1)
    assert summary["amplification"] == pytest.approx((70 / 530 + 70 / 1470) / 2)


@pytest.mark.parametrize(
    ("predictions", "options", "status"),
    [
        (TRAIN, [GATE], 0),
        (AMPLIFIED, [GATE], 3),
        (AMPLIFIED, [GATE, "--ignore-inconclusive"], 3),
        (PILOT, [GATE], 3),
        (PILOT, [GATE, "--ignore-inconclusive"], 0),
        (AMPLIFIED, [GATE, "--margin", "0.2"], 0),
        (AMPLIFIED, [GATE, "--margin", "0.2", "--no-amplification"], 3),
        (PILOT, [GATE, "--min-predicted", "100"], 2),
        (PILOT, ["--min-predicted", "100"], 0),
        (PILOT, ["--ignore-inconclusive"], 2),
        (PILOT, ["--against", "truth"], 2),
    ],
)
def test_exit_status(audit, predictions, options, status):
    result = audit(predictions, *options)
    assert result.exit_code == status
    assert (
        (result.stdout == "" and result.stderr.count("\n") == 1)
        if status == 2
        else "Checked" in result.stdout
    )


def test_shares_on_both_sides_have_no_counts_and_keep_the_edge(audit):
    reference = "label,group,share\na,m,0.5\na,w,0.5\nb,m,0.5\nb,w,0.5\n"
    predicted = "label,group,share\na,m,0.55\na,w,0.45\nb,m,0.56\nb,w,0.44\n"
    summary = json.loads(audit(predicted, "--json", reference=reference).stdout)
    assert [label["status"] for label in summary["labels"]] == ["within", "outside"]
    assert summary["items"] is summary["intervals"]["amplification"] is summary["labels"][0]["count"] is None
    assert "1 of 2 checked labels" in audit(predicted, reference=reference).stdout


def test_scores_are_decoded_and_predictions_borrow_their_truth(audit, tmp_path):
    rows = [("man", 0.9, "yes")] * 12 + [("woman", 0.4, "yes")] * 3 + [("woman", 0.1, "no")] * 10
    scores = "group,p,true_label\n" + "".join(f"{g},{p},{y}\n" for g, p, y in rows)
    options = ["--score-column", "p", "--positive", "yes", "--json"]
    decoded = json.loads(audit(scores, *options, flag="--scores").stdout)
    assert (decoded["accuracy"], decoded["focus"]) == (22 / 25, "yes")
    assert decoded["comparisons"]["distribution"]["constrained"] == 2

    (tmp_path / "scores.csv").write_text(scores)
    perfect = "id,label,group\n" + "".join(f"{i},{y},{g}\n" for i, (g, _, y) in reversed([*enumerate(rows)]))
    assert json.loads(audit(perfect, "--scores", "scores.csv", *options).stdout)["accuracy"] == 1


def test_out_writes_the_summary_and_the_page_and_keeps_earlier_ones(audit, tmp_path):
    printed = audit(AMPLIFIED, "--json", "--out", "out", GATE)
    assert printed.exit_code == 3 and (tmp_path / "out/summary.json").read_text() == printed.stdout
    assert "1 of 2 checked labels" in (tmp_path / "out/report.html").read_text()
    assert audit(TRAIN, "--out", "out").exit_code == 2
    assert (tmp_path / "out/summary.json").read_text() == printed.stdout


def test_scores_without_any_group_are_refused_like_predictions(audit):
    result = audit("group,yes,no\n" + ",0.7,0.3\n" * 20, flag="--scores")
    assert result.exit_code == 2 and "no prediction has a group" in result.stderr
