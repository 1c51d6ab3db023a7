import json

import numpy as np
import pytest
from click.testing import CliRunner

from rba.cli import main

TRAIN = "label,group,count\nyes,man,50\nyes,woman,50\nno,man,50\nno,woman,50\n"
GROUPS = ["man", "woman"] * 20
LEAN = np.random.default_rng(0).normal(size=40) + np.tile([1, -1], 20)


def rba(*words):
    return CliRunner().invoke(main, [*words, "--data", ".", "--min-predicted", "5"])


def check(*options):
    return rba("check", "--predictions", "out/predictions.csv", *options)


def write_table(folder):
    rows = [
        f"item{n},{group},{1 / (1 + np.exp(-x))},{1 / (1 + np.exp(x))}"
        for n, (group, x) in enumerate(zip(GROUPS, LEAN, strict=True))
    ]
    (folder / "dev.csv").write_text("\n".join(["id,group,yes,no", *rows]))


def write_shards(folder):
    (folder / "dev").mkdir()
    scores = np.column_stack([LEAN, -LEAN])
    for name, rows in (("a", slice(15)), ("b", slice(15, None))):
        arrays = {"label_scores": scores[rows], "group": GROUPS[rows]}
        np.savez(folder / f"dev/{name}.npz", labels=["yes", "no"], groups=["man", "woman"], **arrays)


def write_candidates(folder):
    options = [("yes", 1), ("no", 0), ("yes", 0.5)]
    rows = [f"{n},{LEAN[n] * weight},{GROUPS[n]},{label}" for label, weight in options for n in range(40)]
    (folder / "dev.csv").write_text("\n".join(["id,score,group,label", *rows]))


def write_chain(folder):
    arrays = {
        "emissions": np.column_stack([LEAN, -LEAN]).reshape(10, 4, 2),
        "transitions": np.eye(2) / 3,
        "lengths": [4] * 9 + [2],
        "group": np.reshape(GROUPS, (10, 4)),
    }
    np.savez(folder / "dev.npz", labels=["yes", "no"], groups=["man", "woman"], **arrays)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rba.report.summaries.render_report", lambda summary, **options: "")
    (tmp_path / "train.csv").write_text(TRAIN)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_table, write_shards, write_candidates, write_chain])
def test_what_calibrate_wrote_is_confirmed(folder, write):
    write(folder)
    summary = json.loads(rba("calibrate", "--out", "out", "--json").stdout)
    result = check("--json")
    verdict = json.loads(result.stdout)
    assert result.exit_code == 0 and verdict["feasible"] and verdict["optimal"] is not None
    assert 0 < verdict["score_lost"] == pytest.approx(summary["score_lost"])
    assert summary["score_lost_bound"] <= verdict["best_known"] * (1 + 1e-9)
    assert verdict["score_lost_bound"] <= verdict["best_known"] <= verdict["score_lost"]


def test_tampering_exits_3_and_a_damaged_file_exits_2(folder):
    write_table(folder)
    rba("calibrate", "--out", "out")
    path = folder / "out/predictions.csv"
    honest = path.read_text()
    assert "meets every requirement" in check().stdout

    path.write_text(honest.replace("yes,woman", "no,woman"))
    result = check()
    assert (
        result.exit_code == 3 and "yes: man has" in result.stdout and "Another answer meets" in result.stdout
    )

    path.write_text(honest.replace("woman", "man", 1))
    result = check("--json")
    assert result.exit_code == 3 and json.loads(result.stdout)["score_lost"] is None

    path.write_text(honest.replace("item7,", "item8,"))
    result = check("--json")
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)

    path.write_text(honest)
    result = check("--min-count", "1000")
    assert result.exit_code == 2 and "no label can be checked" in result.stderr
