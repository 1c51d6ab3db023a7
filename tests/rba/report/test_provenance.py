"""A report names its command, its files, the version and the day."""

import hashlib
import json
from importlib.metadata import version

import pytest

import rba
from tests.rba.commands import refusal, run, summary_of

ROWS = "label,sex\n" + "yes,f\nno,f\nno,f\nyes,m\nyes,m\nno,m\n" * 20


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    (tmp_path / "my rows.csv").write_text(ROWS)
    return "audit --group sex --require parity=0.1 --predictions"


def test_equal_runs_leave_equal_records_that_can_be_run_again(audit, tmp_path):
    run(f"{audit} 'my rows.csv' --out a")
    record = json.loads((tmp_path / "a/summary.json").read_text())["provenance"]
    digest = hashlib.sha256((tmp_path / "my rows.csv").read_bytes()).hexdigest()
    assert (record["version"], record["date"]) == (version("rba-fairness"), "1970-01-02")
    assert [(file["path"], file["sha256"]) for file in record["inputs"]] == [("my rows.csv", digest)]
    run(f"{record['command'].removeprefix('rba ')} --out b")
    for name in ("summary.json", "report.html"):
        assert digest.encode() in (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert digest in run(f"{audit} 'my rows.csv' --verbose").stdout


def test_every_shard_has_its_digest(audit, tmp_path):
    (tmp_path / "shards").mkdir()
    for name in ("1.csv", "2.csv"):
        (tmp_path / "shards" / name).write_text(ROWS)
    files = summary_of(f"{audit} shards --verbose")["provenance"]["inputs"]
    assert [file["path"][-5:] for file in files] == ["1.csv", "2.csv"]


def test_a_bad_date_is_refused_before_the_work(audit, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    assert "SOURCE_DATE_EPOCH is 'yesterday'" in refusal(f"{audit} missing.csv --out a")


@pytest.mark.slow
def test_nothing_that_is_written_names_a_folder(tmp_path):
    folder = tmp_path / "private-place"
    folder.mkdir()
    rows = [
        f"{i},{'fm'[i % 2]},{(i % 97 + 1 + i % 2 * 20) / 120:.3f},{'yes' if i % 3 else 'no'},{i // 10}"
        for i in range(400)
    ]
    for name in ("a.csv", "b.csv"):
        (folder / name).write_text("id,sex,p,label,list\n" + "\n".join(rows))
    (folder / "cuts.csv").write_text("label,threshold\nyes,0.4\n")
    a, b, out = folder / "a.csv", folder / "b.csv", folder / "out"
    scores = "--score-column p --positive yes --group sex --require parity=0.1"
    for command in (
        f"calibrate --scores {a} --holdout {b} --reference {a} {scores} --out {out}/fixed --plots svg",
        f"sweep --scores {a} --holdout {b} {scores} --out {out}/sweep",
        f"audit --rule {out}/fixed/rule.json --scores {b} --out {out}/audit",
        f"compare {a} {out}/fixed {scores} --out {out}/compare",
        f"bias {a} --target label --attribute sex --out {out}/bias",
        f"apply {out}/fixed/rule.json --scores {b} --state {out}/state.db --out {out}/decided.csv",
        f"monitor --state {out}/state.db --out {out}/monitor",
        f"monitor {out}/fixed/rule.json --predictions {out}/decided.csv --out {out}/watch",
        f"export {out}/fixed/rule.json --to sql --dialect sqlite --table t --out {out}/rule.sql",
        f"calibrate --continuous --scores {a} --score-column p --group sex --require ks=0.1 --out "
        f"{out}/mapped",
        f"calibrate --scores {a} --score-column p --query list --top 2 --group sex "
        f"--require exposure=0.1 --out {out}/ranked",
        f"audit --scores {a} {scores} --decision-threshold {folder}/cuts.csv --out {out}/cut",
    ):
        assert run(command).exit_code in (0, 3), command
    rba.calibrate(a, holdout=b, score_column="p", positive="yes", group="sex", require={"parity": 0.1}).save(
        out / "py"
    )
    written = [file for file in out.rglob("*") if file.is_file()]
    assert len(written) > 25 and [file for file in written if b"private-place" in file.read_bytes()] == []
