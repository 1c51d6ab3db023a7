import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from rba.cli import main


@pytest.fixture
def bias(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.data").write_text("0 20 f 45\n1 20 m 5\n0 50 m 5\n1 50 f 45\n")
    command = ["bias", "t.data", "--header", "y,age,sex,count", "--target", "y", "--attribute", "age"]
    return lambda *options: CliRunner().invoke(main, [*command, *options])


@pytest.mark.parametrize("bins", [["--edges", "50"], ["--edges", "age=50"], ["--bins", "2"]])
def test_a_file_without_a_header_in_bins(bias, bins):
    summary = json.loads(bias(*bins, "--json").stdout)
    assert summary["magnitude"] == pytest.approx({"under 50": 0.5108, "50 and over": 0.5108}, abs=5e-5)
    assert (summary["prevalence"], summary["infinite"]) == (1, [])


@pytest.mark.parametrize(
    "options", ["--bins many", "--edges 1,x", "--bins 2 --edges 30", "--threshold nan", "--plots png"]
)
def test_bad_options_get_one_line(bias, options):
    result = bias(*options.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_several_attributes_are_shown_alone_and_together_and_stored(bias):
    text = bias("--attribute", "sex", "--out", "out").stdout
    assert re.findall(r"^y by (.*)$", text, re.MULTILINE) == ["age", "sex", "age & sex"]
    assert list(json.loads(Path("out/summary.json").read_text())["attributes"]) == ["age", "sex"]
    assert "age &amp; sex" in Path("out/report.html").read_text()


def test_the_manual_gives_the_real_tables_figures(real_data, monkeypatch):
    """Each command of the page, against the row of its table with the same place."""
    page = (Path(__file__).parents[3] / "docs/datasets.md").read_text()
    for name, value in re.findall(r"^([A-Z]+)=(\S+)$", page, re.MULTILINE):
        page = page.replace(f"${name}", value)
    commands = re.findall(r"^rba (bias .*)$", page, re.MULTILINE)
    rows = [line.split(" | ") for line in page.splitlines() if line.endswith("% |")]
    assert len(commands) >= 5
    monkeypatch.chdir(real_data / "tables")
    for command, row in zip(commands, rows, strict=True):
        summary = json.loads(CliRunner().invoke(main, [*shlex.split(command), "--json"]).stdout)
        assert row[3] == f"{summary['items']:,}"
        for value, magnitude in (part.rsplit(" ", 1) for part in row[4].split(", ")):
            assert f"{summary['magnitude'][value.strip('`')]:.4f}" == magnitude
        assert " / ".join(f"{share:.1%}" for share in summary["alignment"].values()) == row[5]
        assert f"{summary['prevalence']:.2%} |" == row[6]
