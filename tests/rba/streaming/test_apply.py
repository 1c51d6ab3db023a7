import numpy as np
import pytest

import rba
from rba.inputs import splits as score_reader
from tests.rba.calibration import loans
from tests.rba.commands import refusal, run, summary_of
from tests.rba.streaming.rules import TABLE, rule_for, skewed

APPLY = "apply rule.json --out out.csv --overwrite --state state.db --scores"
SCORES, GROUP = skewed(120)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule_for(margin=0.1).save("rule.json")

    def write(name, rows=slice(None), **columns):
        table = {"id": np.arange(120), "group": GROUP, **dict(zip(TABLE, SCORES.T, strict=True))} | columns
        loans.write(tmp_path / name, {key: value[rows] for key, value in table.items() if value is not None})

    write("all.csv")
    return write


def column(name, tmp_path):
    return [row[name] for row in loans.read(tmp_path / "out.csv")]


def test_files_in_turn_give_the_answers_of_one_stream(folder, tmp_path):
    folder("first.csv", slice(50))
    assert summary_of(f"{APPLY} first.csv")["stream"]["items"] == 50
    stream = summary_of(f"{APPLY} all.csv")["stream"]
    assert [stream[key] for key in ("items", "repeated", "outside", "met")] == [120, 50, 0, True]
    assert column("label", tmp_path) == rba.Stream("rule.json").decide(SCORES, group=GROUP).labels.tolist()
    assert rba.Audit.from_dict(stream["audit"]).items == 120
    written, shown = (tmp_path / "out.csv").read_bytes(), run(f"{APPLY} all.csv").stdout
    assert (tmp_path / "out.csv").read_bytes() == written
    assert "not counted again: 120 items" in shown and "Inside the limits, after 120 decisions" in shown
    assert summary_of("apply rule.json --scores all.csv --out alone.csv")["stream"] is None


def test_ending_outside_exits_3_and_marks_the_decisions(folder, tmp_path):
    stream = summary_of(f"{APPLY} all.csv --max-loss 0", status=3)["stream"]
    assert stream["met"] is False and 0 < stream["outside"] == column("outside", tmp_path).count("1") < 120
    result = run(f"{APPLY} all.csv")
    assert result.exit_code == 3 and "Outside the limits" in result.stdout
    folder("later.csv", id=np.arange(120, 240))
    stream = summary_of(f"{APPLY} later.csv --period May")["stream"]
    assert (stream["period"], stream["items"], stream["met"]) == ("May", 120, True)


def test_an_unknown_group_is_refused_or_let_through(folder, tmp_path):
    folder("new.csv", group=["other", *GROUP[1:]])
    assert "'other'" in refusal(f"{APPLY} new.csv") and not (tmp_path / "state.db").exists()
    assert summary_of(f"{APPLY} new.csv --unknown pass")["stream"]["unknown"] == 1
    assert (column("group", tmp_path)[0], column("unknown", tmp_path)[:2]) == ("other", ["1", "0"])
    assert summary_of(f"{APPLY} all.csv")["stream"]["repeated"] == 120
    assert column("group", tmp_path)[0] == "other"


@pytest.mark.parametrize(("ids", "kept"), [(np.arange(120), 60), (None, 0)])
def test_a_run_that_fails_late_can_be_run_again(folder, monkeypatch, ids, kept):
    whole = score_reader.read_batches

    def halves(source, **options):
        for name in ("first.csv", source):
            yield from whole(name, **options)

    folder("first.csv", slice(60), id=ids)
    folder("bad.csv", slice(60, None), id=ids, deny=np.array([*SCORES[:-1, 0], "oops"]))
    folder("rest.csv", slice(60, None), id=ids)
    monkeypatch.setattr(score_reader, "read_batches", halves)
    assert "oops" in refusal(f"{APPLY} bad.csv")
    summary = summary_of(f"{APPLY} rest.csv")
    assert (summary["stream"]["items"], summary["stream"]["repeated"]) == (120, kept)
    assert any("no ids" in note for note in summary["notes"]) == (ids is None)


def test_options_that_cannot_work_are_refused(tmp_path):
    for option in ("--period May", "--max-loss 1", "--unknown pass"):
        assert "--state" in refusal(f"apply rule.json --scores all.csv --out out.csv {option}")
    assert "max-loss" in refusal(f"{APPLY} all.csv --max-loss -1")
    assert "a file of its own" in refusal("apply rule.json --scores all.csv --out out.csv --state out.csv")
    assert "no stream's state" in refusal("apply rule.json --scores all.csv --out out.csv --state all.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.csv", "rule.json"]
