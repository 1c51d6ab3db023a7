"""What `--out` and `--overwrite` may and may not touch."""

import re
import shutil
from pathlib import Path

import pytest

import rba
import rba.report
from rba.report.summaries import PLOT_NAMES
from tests.rba.calibration import loans
from tests.rba.calibration.loans import command
from tests.rba.samples import assert_says, refusal, write


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("rba.report.summaries.render_report", lambda summary, **options: "<html>")


@pytest.fixture
def data(tmp_path):
    return loans.write_corpus(tmp_path / "data")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_overwrite_never_replaces_an_input(data):
    scores = shutil.copy(data / "dev.csv", data / "predictions.csv")
    before, reference = contents(data), data / "train.csv"
    for words in (["--reference", reference, "--scores", scores], ["--data", data, "--split", "predictions"]):
        result = command("calibrate", *words, "--out", data, "--overwrite")
        assert result.exit_code == 2 and "would replace the input" in result.stderr
    calibration = rba.calibrate(rba.load(reference=reference, scores=scores))
    assert_says(refusal(calibration.save, data, overwrite=True), "would replace the input")
    assert contents(data) == before


@pytest.mark.slow
def test_apply_never_writes_among_its_shards_and_may_print(data, tmp_path):
    assert command("calibrate", "--data", data, "--out", tmp_path / "fixed").exit_code == 0
    shard = write(tmp_path, "new/part-0.csv", (data / "dev.csv").read_bytes())
    words = "apply", tmp_path / "fixed/rule.json", "--scores", shard.parent, "--overwrite", "--out"
    assert [command(*words, out).exit_code for out in (shard, shard.with_name("more.csv"))] == [2, 2]
    assert contents(shard.parent) == {shard: (data / "dev.csv").read_bytes()}
    assert command(*words, tmp_path / "p.csv").exit_code == 0
    assert command(*words, "-").stdout == (tmp_path / "p.csv").read_text()
    assert command(*words, "-", "--json").exit_code == 2
    assert "standard output" in command("audit", "--data", data, "--out", "-").stderr


@pytest.mark.slow
@pytest.mark.parametrize("other", ["audit", "sweep"])
def test_another_commands_results_are_never_replaced(data, tmp_path, other):
    words = "--data", data, "--out", tmp_path / "out", "--overwrite"
    assert command("calibrate", *words).exit_code == 0
    before = contents(tmp_path / "out")
    result = command(other, *words)
    assert result.exit_code == 2 and "results of another command" in result.stderr
    assert contents(tmp_path / "out") == before


@pytest.mark.slow
def test_only_what_an_earlier_run_wrote_is_stale(data, tmp_path):
    result = rba.calibrate(rba.load(data / "dev.csv", data / "train.csv"))
    own = [write(tmp_path, name, "mine") for name in ("out/probabilities.csv", "out/plots/mine.png")]
    result.save(tmp_path / "out")
    earlier = write(tmp_path, "out/plots/shares.png", "of the first run")
    result.save(tmp_path / "out", overwrite=True)
    assert [path.exists() for path in (*own, earlier)] == [True, True, False]


def test_every_plot_is_known_by_name():
    code = "".join(file.read_text(encoding="utf-8") for file in Path(rba.report.__file__).parent.glob("*.py"))
    assert set(re.findall(r'(?:Figure|_figure)\(\s*"([\w-]+)"', code)) == set(PLOT_NAMES)
