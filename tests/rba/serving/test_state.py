"""What a state promises, on both stores: nothing answered is lost, and nothing else is counted."""

import multiprocessing
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rba
from rba.serving import sqlite as sqlite_store
from rba.serving import state as state_module
from tests.rba.calibration import loans
from tests.rba.samples import assert_says, refusal
from tests.rba.serving.rules import applicants, binary_rule, breaks, records_in, rows_of, rule_for, skewed

ROOT = Path(__file__).parents[3]
FORMATS = ROOT / "tests" / "formats"
SETS = rule_for(fields={"multi_label": True})
PARITY = binary_rule(require={"parity": 0.1}, min_group=10)
SCORES, GROUP = skewed(600)
SCORES = SCORES + 2

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

WORKER = """
import sys, rba, rba.serving.state
from tests.rba.serving.rules import rule_for, skewed
rba.serving.state.SAVE_EVERY = 7
stream, (scores, group) = rba.Stream(rule_for(fields={"multi_label": True}), sys.argv[1]), skewed(600)
for i in range(*map(int, sys.argv[2:])):
    decided = stream.decide(scores[i] + 2, group=group[i], id=i)
    print(f"{i} {int(decided.repeated[0])} {','.join(decided.labels[0])}.", flush=True)
"""


def worker(state, *items):
    command = [sys.executable, "-c", WORKER, state, *map(str, items)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT)


def answers(lines):
    """(id, repeated, labels) of each whole line."""
    words = (line.strip()[:-1].split(" ") for line in lines if line.strip().endswith("."))
    return [(id, repeated == "1", tuple(filter(None, labels.split(",")))) for id, repeated, labels in words]


def decide(stream, items):
    for i in items:
        stream.decide(SCORES[i], group=GROUP[i], id=i)


def assert_is_one_stream(state, items):
    """Each item is stored once, as one process alone would have decided them in that order."""
    records = records_in(state)
    order, rows = [int(record.id) for record in records], [record.output[0] for record in records]
    assert sorted(order) == list(range(items)) and not any(breaks(SETS, rows))
    assert rows == rows_of(rba.Stream(SETS).decide(SCORES[order], group=np.array(GROUP)[order]))
    with rba.Stream(SETS, state) as stream:
        assert stream.audit().items == items
    return {record.id: record.output[0][1] for record in records}


@pytest.mark.parametrize("every", [3, 2000])
def test_streams_take_turns_on_a_state_and_one_opens_late(state, monkeypatch, every):
    monkeypatch.setattr(state_module, "SAVE_EVERY", every)
    with rba.Stream(SETS, state) as first, rba.Stream(SETS, state) as second:
        for i in range(60):
            decide(second if i % 20 > 15 else first, [i])
    with rba.Stream(None, state) as late:
        late.decide(SCORES[60:90], group=GROUP[60:90], id=range(60, 90))
    assert_is_one_stream(state, 90)
    assert "closed" in refusal(late.audit)


def test_learned_thresholds_survive_restarts_bit_for_bit(state, monkeypatch):
    monkeypatch.setattr(state_module, "SAVE_EVERY", 70)
    (p, group), ids = applicants(400), np.arange(400)
    for at in np.split(ids, [1, 90, 91, 250]):
        with rba.Stream(PARITY, state) as stream:
            stream.decide(p[at], group=group[at], id=at)
    whole = rba.Stream(PARITY).decide(p, group=group, id=ids)._decided[0].records
    assert [(each.output, each.cutoff) for each in records_in(state)] == [(x.output, x.cutoff) for x in whole]
    assert len({each.cutoff for each in whole}) > 300


def test_a_period_starts_for_all_who_share_the_state(state):
    with rba.Stream(SETS, state) as first, rba.Stream(SETS, state) as second:
        first.decide([5, 5, 5], group="man")
        second.start_period(2027)
        first.decide([5, 5, 5], group="woman")
        assert (first.period, second.audit().items, second.audit("").items) == ("2027", 1, 1)
    assert [record.period for record in records_in(state)] == ["", "2027"]


def test_threads_share_a_stream(state):
    with rba.Stream(SETS, state) as stream, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: decide(stream, [i]), [*range(40)] * 2))
    assert_is_one_stream(state, 40)


def test_ids_and_periods_stay_text(state):
    ids = ["'; DROP TABLE decisions; --", "100%s?{t}", "a\tb\\N\n.", "Åsa 😀", '"]']
    with rba.Stream(PARITY, state) as stream:
        stream.start_period(ids[0])
        for expected in (False, True):
            assert (stream.decide([0.3] * 5, group=["man"] * 5, id=ids).repeated == expected).all()
        assert [stream.explain(id).id for id in ids] == ids and stream.period == ids[0]
        for bad in ("a\0b", "x" * 501):
            assert "use a hash" in refusal(stream.decide, 0.3, group="man", id=bad)


@needs_fork
def test_a_child_goes_on_after_its_parent_has_closed(state):
    context = multiprocessing.get_context("fork")
    halfway, closed = context.Event(), context.Event()

    def child():
        decide(stream, range(10, 30))
        halfway.set()
        closed.wait(60)
        decide(stream, range(30, 50))

    with rba.Stream(SETS, state) as stream:
        decide(stream, range(5))
        process = context.Process(target=child)
        process.start()
        decide(stream, range(5, 10))
        halfway.wait(60)
    closed.set()
    process.join(60)
    assert_is_one_stream(state, 50)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_during_another_threads_call_serves_both_sides(state):
    with rba.Stream(SETS, state) as stream:
        thread = threading.Thread(
            target=stream.decide, args=[SCORES[10:]], kwargs={"group": GROUP[10:], "id": range(10, 600)}
        )
        thread.start()
        while thread.is_alive() and not stream._state.head.last:
            time.sleep(0.001)
        process = multiprocessing.get_context("fork").Process(target=decide, args=(stream, range(10)))
        process.start()
        thread.join()
        process.join(60)
    assert process.exitcode == 0
    assert_is_one_stream(state, 600)


@pytest.mark.slow
def test_kills_lose_and_repeat_nothing(state):
    rng, returned, done = np.random.default_rng(0), [], 0
    for _ in range(3):
        with worker(state, max(done - 3, 0), 600) as process:
            lines = [process.stdout.readline() for _ in range(rng.integers(4, 20))]
            time.sleep(rng.random() / 200)
            process.kill()
            returned += answers([*lines, *process.stdout])
        stored = {record.id for record in records_in(state)}
        assert {id for id, _, _ in returned} <= stored
        done = len(stored)
    stored = assert_is_one_stream(state, done)
    assert all(stored[id] == labels for id, _, labels in returned)


@pytest.mark.slow
def test_four_processes_make_and_share_one_state(state):
    processes = [worker(state, *each) for each in [(0, 200, 2), (1, 200, 2), (199, -1, -1), (0, 200, 3)]]
    returned = [answer for process in processes for answer in answers(process.communicate()[0].splitlines())]
    assert [process.returncode for process in processes] == [0] * 4
    stored = assert_is_one_stream(state, 200)
    assert all(stored[id] == labels for id, _, labels in returned)
    assert sum(not repeated for _, repeated, _ in returned) == 200


def test_a_retrained_rule_takes_over_and_the_limit_holds_over_both(state):
    (p, group), ids, retrained = (
        applicants(400),
        np.arange(400),
        replace(PARITY, offsets=np.array([[0, 0], [-0.3, 0.3]])),
    )
    with rba.Stream(PARITY, state) as old:
        first = old.decide(p[:200], group=group[:200], id=ids[:200])
        assert "--new-rule" in refusal(rba.Stream, retrained, state)
        with rba.Stream(retrained, state, new_rule=True) as new:
            assert "another rule" in refusal(old.decide, 0.5, group="man")
            both = new.decide(p**1.2, group=group, id=ids)
            assert both.repeated.tolist() == (ids < 200).tolist() and rows_of(both)[:200] == rows_of(first)
            assert not any(breaks(PARITY, rows_of(both))) and new.audit().items == 400
            assert [new.explain(id).rule for id in (199, 200)] == [1, 2]
            assert "another group" in refusal(
                new.decide, p[0], group={"man": "woman", "woman": "man"}[group[0]], id=0
            )
            assert "other scores" in refusal(new.decide, p[300], group=group[300], id=300)
    rba.Stream(retrained, state, new_rule=True).close()
    assert "lacks 'woman'" in refusal(
        rba.Stream, binary_rule(("man", "x"), require={"parity": 0.1}), state, new_rule=True
    )
    with rba.Stream(None, state) as again:
        assert again.explain(again.decide(0.5, group="man", id="next").to_frame().index[0]).rule == 2


def test_a_record_explains_its_answer(state):
    (p, group), rule = applicants(100), replace(PARITY, thresholds={"yes": 0.4}, objective="accuracy")
    with rba.Stream(rule, state) as stream:
        decided = stream.decide(p, group=group, id=range(100))
        found = [stream.explain(id) for id in range(100)]
        assert "no record" in refusal(stream.explain, "nobody")
    assert [each.score for each in found] == pytest.approx(p, abs=1e-5)
    assert [each.forced for each in found] == decided.forced.tolist()
    assert all((each.label == "yes") == (each.score > each.cutoff) for each in found if not each.forced)
    changed = next(each for each in found if each.label != each.model_label)
    assert_says(
        str(changed), f"{changed.score:g}", f"{changed.cutoff:g}", f"alone gives {changed.model_label!r}"
    )


def yeses(stream, period=None):
    return sum(row["selected"] for row in stream.audit(period).to_dict()["selection"])


def test_an_override_changes_the_counts_and_the_repeat_for_all_who_share_the_state(state):
    with rba.Stream(PARITY, state) as stream, rba.Stream(PARITY, state) as other:
        stream.decide([0.1, 0.1], group=["man", "woman"], id=["a", "b"])
        stream.start_period("May")
        other.decide([0.1, 0.1], group=["man", "woman"], id=["c", "d"])
        for id in "ac":
            review = stream.override(id, "YES", reviewer="appeals", reason="payslips").review
            assert (review["label"], review["reviewer"], review["reason"]) == ("no", "appeals", "payslips")
        assert (yeses(other), yeses(other, ""), other.audit().items) == (1, 1, 2)
        assert other.decide(0.1, group="man", id="a").labels[0] == "yes"
        assert other.override("c", "no", reviewer="appeals").review["label"] == "no" and yeses(stream) == 0
        assert "'maybe'" in refusal(stream.override, "a", "maybe", reviewer="appeals")
        assert "exactly one" in refusal(stream.override, "a", ["no", "yes"], reviewer="appeals")
        assert "reviewer" in refusal(stream.override, "a", "no", reviewer=" ")


def test_erasing_and_expiring_change_no_count_and_no_later_answer(state, monkeypatch):
    (p, group), ids, now = applicants(120), np.arange(120), time.time()
    with rba.Stream(PARITY, state) as stream, rba.Stream(PARITY, state) as lagging:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now - 10 * 86_400)
            stream.decide(p[:30], group=group[:30], id=ids[:30])
        stream.decide(p[30:60], group=group[30:60], id=ids[30:60])
        stream.erase(59)
        assert (stream.expire(11), stream.expire(9), lagging.audit().items) == (0, 30, 60)
        assert "erased" in refusal(lagging.erase, 59) and "days" in refusal(stream.expire, -1)
        later = lagging.decide(p[60:], group=group[60:], id=ids[60:])
    assert rows_of(later) == rows_of(rba.Stream(PARITY).decide(p, group=group))[60:]
    assert [int(record.id) for record in records_in(state)] == [*range(30, 59), *range(60, 120)]
    assert "31 decisions have been erased" in rba.monitor(None, state=state).notes[0]


def test_an_erased_id_is_in_none_of_the_files(tmp_path):
    with rba.Stream(PARITY, tmp_path / "s") as stream:
        stream.decide([0.4] * 3, group=["man"] * 3, id=["a", "Jane Doe", "z"])
        stream.override("Jane Doe", "yes", reviewer="appeals", reason="Jane Doe appealed")
        stream.erase("Jane Doe")
        assert not any(b"Jane" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_copy_goes_on_as_its_original_would(state, tmp_path):
    (p, group), ids = applicants(200), np.arange(200)
    with rba.Stream(PARITY, tmp_path / "original") as original:
        original.decide(p[:50], group=group[:50], id=ids[:50])
        original.start_period("May")
        original.decide(p[50:100], group=group[50:100], id=ids[50:100])
        original.override(60, "yes", reviewer="appeals")
        assert original.copy_to(state) == 100 and records_in(state) == records_in(tmp_path / "original")
        assert "never replaced" in refusal(original.copy_to, state)
        with rba.Stream(None, state) as copy:
            mine, theirs = (each.decide(p, group=group, id=ids).to_frame() for each in (original, copy))
            assert mine.equals(theirs) and (copy.period, copy.audit("").items) == ("May", 50)


def test_a_state_starts_from_a_reference_alone(state):
    counts, (p, group) = {"yes": {"man": 40, "woman": 20}, "no": {"man": 60, "woman": 80}}, applicants(600)
    rba.Stream.from_reference(counts, state, positive="yes", require={"parity": 0.05}).close()
    with rba.Stream(None, state) as stream:
        yes = stream.decide(p, group=group).labels == "yes"
    gaps = [each[group == "man"].mean() - each[group == "woman"].mean() for each in (yes, p > 0.5)]
    assert abs(gaps[0]) <= 0.05 < 0.15 < gaps[1] and (yes != (p > 0.5)).mean() < 0.15
    assert "--favorable" in refusal(
        rba.Stream.from_reference, counts, positive="yes", require={"impact": 0.8}
    )
    assert "colour=" in refusal(rba.Stream.from_reference, counts, colour="red")


def test_a_database_that_is_down_counts_nothing_and_no_message_has_its_password(postgres, postgres_server):
    with rba.Stream(PARITY, postgres) as stream:
        stream.decide(0.3, group="man", id="a")
        postgres_server.crash()
        try:
            said = [refusal(stream.decide, 0.3, group="man", id="b"), repr(stream)]
        finally:
            postgres_server.start()
        assert stream.decide([0.3] * 2, group=["man"] * 2, id=["a", "b"]).repeated.tolist() == [True, False]
    password = postgres_server.password
    for wrong in (f"x{password}", f"x@{password}", f"{password}/x", f"{password}%zz"):
        said.append(refusal(rba.Stream, PARITY, postgres.replace(password, wrong)))
    said += [
        refusal(rba.Stream, PARITY, each)
        for each in (Path(postgres), postgres.replace("postgresql", "mysql"))
    ]
    assert "Nothing of this call was stored" in said[0] and not any(password in each for each in said)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("before", ["absent", "empty", "version 1"])
def test_a_state_and_its_side_files_are_private_and_name_no_folder(tmp_path, before):
    rule, state = rba.Rule.load(FORMATS / "rule-v2.json"), tmp_path / "state.db"
    if before != "absent":
        state.write_bytes(b"" if before == "empty" else (FORMATS / "stream-v1.db").read_bytes())
        state.chmod(0o644)
    with rba.Stream(replace(rule, fitted={"corpus": str(tmp_path / "dev.csv")}), state) as stream:
        stream.decide([0.3, 0.3, 0.4], group="man")
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600] * 3
    assert list(tmp_path.iterdir()) == [state] and str(tmp_path).encode() not in state.read_bytes()


def test_a_stream_waits_for_the_disk_and_keeps_its_log_short(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "LOG_BYTES", 100_000)
    with rba.Stream(SETS, tmp_path / "s") as stream:
        decide(stream, range(60))
        settings = ("synchronous", "fullfsync", "wal_autocheckpoint")
        assert [stream._state.store.run(f"PRAGMA {name}").fetchone()[0] for name in settings] == [2, 1, 0]
        assert (tmp_path / "s-wal").stat().st_size < 150_000
    assert_is_one_stream(tmp_path / "s", 60)


@pytest.mark.parametrize("stored", ["stream-v1.db", "stream-v2.db"])
def test_a_read_only_state_is_audited_and_left_as_it_was(tmp_path, stored):
    state = Path(shutil.copy(FORMATS / stored, tmp_path))
    state.chmod(0o400)
    with rba.Stream(FORMATS / "rule-v2.json", state) as stream:
        assert stream.audit().items == 70 and stream.explain(3).number == 4
        assert "read-only" in refusal(stream.decide, [0.3, 0.3, 0.4], group="man")
    assert rba.monitor(FORMATS / "rule-v2.json", state=state).items == 120
    assert list(tmp_path.iterdir()) == [state] and state.read_bytes() == (FORMATS / stored).read_bytes()


def test_a_read_only_copy_of_a_live_state_has_the_decisions_in_its_log(tmp_path):
    with rba.Stream(SETS, tmp_path / "live") as stream:
        decide(stream, range(5))
        for suffix in ("", "-wal"):
            Path(shutil.copy(tmp_path / f"live{suffix}", tmp_path / f"copy{suffix}")).chmod(0o400)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with rba.Stream(None, tmp_path / "copy") as copy:
        assert copy.audit().items == 5
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_is_not_this_rules_state_is_refused_and_left_as_it_was(tmp_path):
    rba.Stream(SETS, tmp_path / "mine").close()
    (tmp_path / "text").write_text("id,label\n" * 100)
    shutil.copy(tmp_path / "mine", tmp_path / "newer")
    for name, statement in {"foreign": "CREATE TABLE t (x)", "newer": "PRAGMA user_version = 3"}.items():
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
    (tmp_path / "cut").write_bytes((tmp_path / "mine").read_bytes()[:5000])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    said = {"text": "no stream's state", "foreign": "no stream's state", "newer": "upgrade", "cut": "damaged"}
    for name, words in (said | {".": "a folder", "none/state": "does not exist"}).items():
        assert words in refusal(rba.Stream, SETS, tmp_path / name)
    for other in (rule_for(margin=0.1, fields={"multi_label": True}), replace(SETS, scale=2.0), rule_for()):
        assert "another rule" in refusal(rba.Stream, other, tmp_path / "mine")
    assert "does not exist" in refusal(rba.Stream, None, tmp_path / "absent")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_state_that_has_vanished_is_not_started_again(tmp_path):
    with rba.Stream(SETS, tmp_path / "s") as stream:
        (tmp_path / "s").unlink()
        assert "empty" in refusal(stream.decide, [5, 5, 5], group="man")


def test_a_rule_is_the_same_after_it_was_saved(tmp_path):
    SETS.save(tmp_path / "rule.json")
    with rba.Stream(SETS, tmp_path / "s") as stream:
        stream.decide([5, 5, 5], group="man")
    with rba.Stream(tmp_path / "rule.json", tmp_path / "s") as stream:
        assert stream.audit().items == 1


@pytest.mark.parametrize("stored", ["stream-v1.db", "stream-v2.db"])
def test_a_stored_state_opens_answers_its_old_ids_and_goes_on(tmp_path, stored):
    rule, state = rba.Rule.load(FORMATS / "rule-v2.json"), shutil.copy(FORMATS / stored, tmp_path)
    assert rule.constraints.limits == {"shares": 0.05} and rule.reference.counts.table.sum() == 3000
    assert rule.apply([[0.3, 0.3, 0.4]] * 2, group=["man", "woman"]).labels.tolist() == ["deny", "grant"]
    records, data = records_in(state), loans.sample(120, seed=1)
    assert [record.period for record in records] == [""] * 50 + ["May"] * 70
    with rba.Stream(rule, state) as stream:
        assert (stream.period, stream.audit().items, stream.audit("").items) == ("May", 70, 50)
        again = stream.decide(data.p, group=data.group, id=range(120))
        assert again.repeated.all() and rows_of(again) == [record.output[0] for record in records]
        assert "other scores" in refusal(stream.decide, [0.3, 0.3, 0.4], group=data.group[3], id=3)
        assert not stream.decide([0.3, 0.3, 0.4], group="man", id="new").repeated[0]
    with rba.Stream(None, state) as stream:
        assert stream.audit().items == 71 and records_in(state)[:120] == records
