import errno
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import rba
from rba.cli import main
from rba.files import output
from rba.inputs import splits as score_reader
from tests.rba.calibration import loans
from tests.rba.commands import refusal, run, summary_of
from tests.rba.serving.rules import TABLE, binary_rule, records_in, rule_for, skewed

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
    assert column("repeated", tmp_path) == ["1"] * 50 + ["0"] * 70
    labels, shown = column("label", tmp_path), run(f"{APPLY} all.csv").stdout
    assert column("label", tmp_path) == labels and set(column("repeated", tmp_path)) == {"1"}
    assert (
        "counted again: 120 items" in " ".join(shown.split())
        and "The stream meets its requirements, after 120 decisions" in shown
    )
    assert summary_of("apply rule.json --scores all.csv --out alone.csv")["stream"] is None


def test_ending_outside_exits_3_and_marks_the_decisions(folder, tmp_path):
    stream = summary_of(f"{APPLY} all.csv --max-loss 0", status=3)["stream"]
    assert stream["met"] is False and 0 < stream["outside"] == column("outside", tmp_path).count("1") < 120
    result = run(f"{APPLY} all.csv")
    assert result.exit_code == 3 and "does not meet its requirements" in result.stdout
    folder("later.csv", id=np.arange(120, 240))
    stream = summary_of(f"{APPLY} later.csv --period May")["stream"]
    assert (stream["period"], stream["items"], stream["met"]) == ("May", 120, True)


def test_an_unknown_group_is_refused_or_let_through(folder, tmp_path):
    folder("new.csv", group=["other", *GROUP[1:]])
    assert "'other'" in refusal(f"{APPLY} new.csv") and not (tmp_path / "state.db").exists()
    assert summary_of(f"{APPLY} new.csv --unknown pass")["stream"]["unknown"] == 1
    assert (column("group", tmp_path)[0], column("unknown", tmp_path)[:2]) == ("other", ["1", "0"])
    assert "another group" in refusal(f"{APPLY} all.csv")


@pytest.mark.parametrize("ids", [np.arange(120), None])
def test_a_run_that_fails_late_counts_nothing(folder, monkeypatch, ids):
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
    assert (summary["stream"]["items"], summary["stream"]["repeated"]) == (120, 0)
    assert any("no ids" in note for note in summary["notes"]) == (ids is None)


def test_options_that_cannot_work_are_refused(tmp_path):
    for option in ("--period May", "--max-loss 1", "--unknown pass", "--new-rule"):
        assert "--state" in refusal(f"apply rule.json --scores all.csv --out out.csv {option}")
    assert "max-loss" in refusal(f"{APPLY} all.csv --max-loss -1")
    assert "a file of its own" in refusal("apply rule.json --scores all.csv --out out.csv --state out.csv")
    assert "no stream's state" in refusal("apply rule.json --scores all.csv --out out.csv --state all.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.csv", "rule.json"]


def test_tomorrows_file_with_todays_ids_is_refused_with_no_output(folder, tmp_path, state):
    apply = f'apply rule.json --state "{state}" --scores'
    folder("monday.csv", slice(60))
    folder("tuesday.csv", slice(60, None), id=np.r_[np.arange(119), 0])
    summary_of(f"{apply} monday.csv --out first.csv")
    assert "the id '0'" in refusal(f"{apply} tuesday.csv --out second.csv --period Tuesday")
    assert not (tmp_path / "second.csv").exists() and len(records_in(state)) == 60
    assert summary_of(f"{apply} monday.csv --out third.csv")["stream"]["period"] == ""


@pytest.mark.parametrize("ids", [np.arange(120), None])
def test_decisions_whose_output_cannot_appear_are_taken_back(folder, tmp_path, monkeypatch, state, ids):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def interrupted(*_):
        raise KeyboardInterrupt

    apply = f'apply rule.json --out out.csv --overwrite --state "{state}" --scores'
    folder("first.csv", slice(60), id=ids)
    folder("rest.csv", slice(60, None), id=ids)
    summary_of(f"{apply} first.csv")
    with monkeypatch.context() as patch:
        patch.setattr(output, "_commit", full)
        assert "No space" in refusal(f"{apply} rest.csv")
        patch.setattr(output, "_commit", interrupted)
        assert run(f"{apply} rest.csv").exit_code == 130
    assert len(records_in(state)) == 60 and summary_of(f"{apply} rest.csv")["stream"]["items"] == 120
    assert (
        column("label", tmp_path) == rba.Stream("rule.json").decide(SCORES, group=GROUP).labels[60:].tolist()
    )


def test_a_rule_whose_solve_failed_is_refused_unless_allowed(tmp_path):
    replace(rule_for(margin=0.1), status="infeasible").save("rule.json", overwrite=True)
    for command in (f"{APPLY} all.csv", "apply rule.json --scores all.csv --out alone.csv"):
        before = set(tmp_path.iterdir())
        assert "--allow-unmet" in refusal(command) and set(tmp_path.iterdir()) == before
        assert summary_of(f"{command} --allow-unmet")["items"] == 120


def test_a_stream_is_not_called_met_on_a_guess_of_the_good_label(tmp_path):
    binary_rule(require={"impact": 0.8}).save("rule.json", overwrite=True)
    yes = np.arange(400) // 2 % 20 < np.tile([19, 17], 200)
    loans.write(tmp_path / "risk.csv", {"group": np.tile(GROUP[:2], 200), "yes": np.where(yes, 0.999, 0.001)})
    stream = summary_of(f"{APPLY} risk.csv")["stream"]
    assert stream["met"] is None and "--adverse 'yes'" in stream["warnings"][-1]


def test_a_file_sorted_by_group_is_noticed(folder):
    assert not summary_of(f"{APPLY} all.csv")["stream"]["sorted_by_group"]
    folder("sorted.csv", id=np.arange(120, 240), group=sorted(GROUP))
    assert "Shuffle the rows" in " ".join(run(f"{APPLY} sorted.csv").stdout.split())


def test_a_states_life_on_the_command_line(folder, tmp_path):
    counts = "".join(
        f"{label},{group},{n}\n"
        for label, row in TABLE.items()
        for group, n in zip(("man", "woman"), row, strict=True)
    )
    (tmp_path / "train.csv").write_text(f"label,group,count\n{counts}")
    assert "does not exist" in refusal("state erase state.db 3 --rule rule.json")
    summary_of("state start state.db --reference train.csv --margin 0.1 --score-kind logit")
    folder("first.csv", slice(60))
    assert summary_of("apply --state state.db --scores first.csv --out out.csv")["stream"]["met"]
    assert "--new-rule" in refusal(f"{APPLY} all.csv")
    assert summary_of(f"{APPLY} all.csv --new-rule")["stream"]["repeated"] == 60
    assert summary_of("state explain state.db 70")["score"] == pytest.approx(
        dict(zip(TABLE, SCORES[70], strict=True)), abs=1e-4
    )
    assert "changed it to 'grant'" in " ".join(
        run("state override state.db 3 --label grant --reviewer appeals").stdout.split()
    )
    assert summary_of("state erase state.db 3")["erased"] == 1 and "no record" in refusal(
        "state explain state.db 3"
    )
    assert (
        summary_of("state copy state.db copy.db")["copied"]
        == 119
        == summary_of("monitor --state copy.db")["items"]
    )
    assert summary_of("state expire state.db --days 0")["erased"] == 119
    assert summary_of("state period state.db May")["period"] == "May"
    assert [summary_of(f"state audit state.db {more}")["items"] for more in ("", "--period ''")] == [0, 120]


@pytest.mark.parametrize(
    "words",
    [
        ["rule.json", "--state", "host=127.0.0.1 user=rba password=hunter2"],
        ["rule.json", "--state", "Server=127.0.0.1;Password=hunter2"],
        ["rule.json", "--state", "jdbc:postgresql://127.0.0.1/decisions?password=hunter2"],
        ["rule.json", "--state", "rba:hunter2@127.0.0.1"],
        ["postgresql://rba:hunter2@127.0.0.1/decisions"],
        ["rule.json", "postgresql://rba:hunter2@127.0.0.1/decisions"],
    ],
)
def test_a_database_that_is_misnamed_becomes_no_file_and_shows_no_password(words, tmp_path):
    result = CliRunner().invoke(main, ["apply", *words, "--scores", "all.csv", "--out", "out.csv"])
    assert result.exit_code == 2 and "postgresql:/" in result.stderr and "hunter2" not in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.csv", "rule.json"]
