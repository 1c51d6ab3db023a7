"""`rba serve`: its routes in this process, and the command itself on loopback."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import rba
from rba.serving.deciders import FixedDecider, Item, StreamDecider
from rba.serving.service import create_app
from tests.rba.commands import refusal
from tests.rba.serving.rules import TABLE, applicants, binary_rule, breaks, records_in, rule_for, skewed

ROOT = Path(__file__).parents[3]
RULE = binary_rule(require={"parity": 0.1}, min_group=10)
P, GROUP = applicants(120)
ITEMS = [{"id": i, "group": str(GROUP[i]), "scores": P[i]} for i in range(120)]
ITEM = {"id": "new", "group": "man", "scores": 0.5}


@contextmanager
def served(rule, state=None, **options):
    decider = FixedDecider(rule) if state is None else StreamDecider(rule, state)
    with closing(decider), TestClient(create_app(decider, **options)) as client:
        yield client


def decide(client, items):
    response = client.post("/decide", json={"items": items})
    assert response.status_code == 200, response.text
    return response.json()["decisions"]


def gauges(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_service_answers_as_the_stream_does_and_counts_a_retry_once(state):
    expected = rba.Stream(RULE).decide(P, group=GROUP)
    with served(RULE, state) as client:
        assert client.get("/audit").json()["items"] == 0 == gauges(client)["rba_period_items",]
        first = decide(client, ITEMS[:1]) + decide(client, ITEMS[1:]) + decide(client, [])
        assert [(x["label"], x["forced"]) for x in first] == list(
            zip(expected.labels, expected.forced, strict=True)
        )
        assert decide(client, ITEMS) == [each | {"repeated": True} for each in first]
        audit, found = client.get("/audit").json(), gauges(client)
        assert client.get("/healthz").status_code == 200
    assert [each["id"] for each in first] == list(range(120)) and (audit["items"], audit["passed"]) == (
        120,
        True,
    )
    assert found["rba_requirement_value", "parity"] == audit["requirements"][0]["value"]
    assert (found["rba_monitor_alarms", "parity"], found["rba_marked_decisions_total", "repeated"]) == (
        0,
        120,
    )


def test_without_a_state_it_serves_the_fixed_rule_and_its_monitor_raises_an_alarm():
    items = [{"group": group, "scores": p} for group, p in (("man", 0.9), ("woman", {"no": 0.8, "yes": 0.2}))]
    with served(RULE) as client:
        assert [each["label"] for each in decide(client, items * 100)] == ["yes", "no"] * 100
        assert (
            client.get("/audit").json()["items"] == 200
            and gauges(client)["rba_monitor_alarms", "parity"] == 1
        )
        assert client.post("/erase", json={"id": 1}).status_code == 404


@pytest.mark.parametrize("sets", [False, True])
def test_scores_come_by_label_in_any_order_or_as_a_list(tmp_path, sets):
    rule, (scores, group) = rule_for(fields={"multi_label": sets}), skewed(40)
    scores = scores + 2
    forms = [
        row if i % 2 else dict(reversed([*zip(TABLE, row, strict=True)]))
        for i, row in enumerate(scores.tolist())
    ]
    items = [{"id": i, "group": group[i], "scores": forms[i]} for i in range(40)]
    for state, expected in ((None, rule.apply), (tmp_path / "s", rba.Stream(rule).decide)):
        with served(rule, state) as client:
            labels = [tuple(each["label"]) if sets else each["label"] for each in decide(client, items)]
            assert client.post("/decide", json={"items": [ITEM]}).status_code == 422
        assert labels == expected(scores, group=group).labels.tolist()


def test_several_group_columns_and_a_stratum_come_in_the_rules_order(tmp_path):
    cells = [(sex, age, "cook") for sex in ("man", "woman") for age in ("old", "young")]
    attributes = dict(zip(("sex", "age", "job"), zip(*cells, strict=True), strict=True))
    rule = binary_rule(tuple(map(" & ".join, cells)), attributes, require={"parity": 0.1}, within=("job",))
    with served(replace(rule, within=("job",)), tmp_path / "s") as client:
        decide(client, [ITEM | {"group": ["man", "old"], "within": "pilot"}])
        by_column = {"group": {"age": "old", "sex": "man"}, "within": {"job": "pilot"}}
        assert decide(client, [ITEM | by_column])[0]["repeated"]
        assert client.post("/explain", json={"id": "new"}).json()["group"] == "man & old & pilot"
        assert "'sex', 'age'" in client.post("/decide", json={"items": [ITEM]}).json()["error"]


@pytest.mark.parametrize("stateful", [False, True])
def test_a_rule_on_credit_scores_refuses_even_one_probability(tmp_path, stateful):
    rule = replace(RULE, score_kind="points", points=(660.0, 0.025))
    with served(rule, tmp_path / "s" if stateful else None) as client:
        said = client.post("/decide", json={"items": [ITEM | {"scores": 0.97}]}).json()["error"]
        assert said.endswith("look like probabilities: send the kind that it was fitted on")
        items = [ITEM | {"id": points, "scores": points} for points in (700, 0)]
        assert [decide(client, [item])[0]["label"] for item in items] == ["yes", "no"]
    assert replace(rule, points=(70.0, 0.08)).apply(0.97, group="man").labels[0] == "no"


def test_a_rule_that_splits_ties_needs_ids_to_draw_from():
    with served(replace(RULE, temperature=0.01)) as client:
        assert "no id" in client.post("/decide", json={"items": [ITEM | {"id": None}]}).json()["error"]
        assert {decide(client, [ITEM | {"id": i}])[0]["label"] for i in range(12)} == {"no", "yes"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with served(RULE, tmp_path_factory.mktemp("state") / "s", token="secret", most_bytes=500_000) as client:
        client.headers["Authorization"] = "Bearer secret"
        decide(client, ITEMS[:1])
        yield client


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        (b'{"items": [{"id": "\xff", "scores": 1}]}', 400, "not JSON"),
        (b'{"items": [{"id": 1, "group": "man", "scores": NaN}]}', 400, "not JSON"),
        (b'{"x": ' + b"[" * 100_000, 400, "not JSON"),
        (b" " * 500_001, 413, "500,000 bytes"),
        (iter([b" " * 300_000] * 2), 413, "500,000 bytes"),
        (b"[]", 422, "object"),
        ([{"scores": 1}] * 10_001, 422, "10000"),
        ([ITEM, {"id": 5, "scores": 0.5}], 422, 'item 1 has no "group"'),
        ([ITEM, {"group": "man", "scores": 0.5}], 422, "item 1 has no id"),
        ([ITEM | {"id": " "}], 422, "has no id"),
        ([ITEM | {"group": "other"}], 422, "rba serve --unknown pass"),
        ([ITEM | {"within": "cook"}], 422, 'leave out "within"'),
        ([ITEM | {"scores": 1.5}], 422, "not a probability"),
        ([ITEM | {"scores": {"yes": 1.0001}}], 422, "not a probability"),
        ([ITEM | {"scores": "0.5"}], 422, "scores"),
        ([ITEM | {"scores": {"maybe": 0.5}}], 422, "'maybe'"),
        ([ITEM | {"scores": [0.5, 0.9]}], 422, "sum to 1"),
        ([ITEM, ITEMS[0] | {"scores": 0.99}], 409, "other scores"),
        ([ITEM, ITEM | {"group": "woman"}], 409, "another group"),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_a_bad_request_gets_its_cause_and_changes_nothing(guarded, body, status, cause):
    response = guarded.post(
        "/decide", **{"json": {"items": body}} if isinstance(body, list) else {"content": body}
    )
    assert response.status_code == status and cause in response.json()["error"]
    assert "=" not in response.json()["error"].replace("<=", ""), "it names an argument of Python's"
    assert guarded.get("/audit").json()["items"] == 1


def test_only_the_health_check_needs_no_token(guarded):
    for header in ("", "Bearer", "Bearer wrong", "Basic secret"):
        headers = {"Authorization": header}
        assert guarded.post("/decide", json={"items": [ITEM]}, headers=headers).status_code == 401
        statuses = [
            guarded.get(path, headers=headers).status_code for path in ("/audit", "/metrics", "/healthz")
        ]
        assert statuses == [401, 401, 200]
    assert guarded.get("/audit").json()["items"] == 1
    with served(RULE) as client:
        assert client.post("/decide", json={"items": [ITEM]}, headers={"Origin": "null"}).status_code == 403


def test_the_schema_describes_every_route(guarded):
    schema = guarded.get("/openapi.json").json()
    assert {*schema["paths"]} == {
        "/decide",
        "/audit",
        "/healthz",
        "/metrics",
        "/explain",
        "/override",
        "/erase",
    }
    named = {part.partition('"')[0] for part in json.dumps(schema).split("#/components/schemas/")[1:]}
    assert {"DecideRequest", "Item", "Decision"} <= named <= schema["components"]["schemas"].keys()


def test_a_bad_request_does_not_take_its_commits_others_with_it(state):
    requests = [
        [Item(0.3, "a", "man")],
        [Item(0.3, "b", "man"), Item(0.9, "a", "man")],
        [Item(2.0, "c", "man")],
    ]
    with closing(StreamDecider(RULE, state)) as decider:
        results = decider.decide_requests([*requests, requests[0], [Item(0.3, "d", None)]])
    assert [isinstance(each, rba.InputError) for each in results] == [False, True, True, False, False]
    assert results[3][0].repeated and [record.id for record in records_in(state)] == ["a", "d"]


def test_a_record_is_explained_overridden_and_erased(tmp_path):
    with served(RULE, tmp_path / "s") as client:
        decide(client, [ITEM | {"scores": 0.2}])
        found = client.post("/explain", json={"id": "new"}).json()
        assert (found["label"], found["score"], found["cutoff"]) == ("no", 0.2, 0.5)
        client.post("/override", json={"id": "new", "label": "yes", "reviewer": "appeals"}).raise_for_status()
        assert decide(client, [ITEM | {"scores": 0.2}])[0]["label"] == "yes"
        assert [client.post("/erase", json={"id": "new"}).status_code for _ in range(2)] == [200, 404]
        assert client.get("/audit").json()["items"] == 1


def test_while_the_database_is_down_it_answers_503_and_counts_nothing(postgres, postgres_server, caplog):
    with served(RULE, postgres) as client:
        postgres_server.crash()
        try:
            down = [
                client.post("/decide", json={"items": [ITEM]}),
                client.get("/healthz"),
                client.get("/audit"),
            ]
            assert [each.status_code for each in down] == [503] * 3 and gauges(client)["rba_state_up",] == 0
        finally:
            postgres_server.start()
        assert not decide(client, [ITEM])[0]["repeated"] and client.get("/healthz").status_code == 200
    assert caplog.text and postgres_server.password not in caplog.text + down[0].text


def test_a_replica_whose_rule_was_replaced_steps_aside(state):
    with served(RULE, state) as client:
        rba.Stream(replace(RULE, offsets=np.eye(2)), state, new_rule=True).close()
        assert (
            client.post("/decide", json={"items": [ITEM]}).status_code
            == 503
            == client.get("/healthz").status_code
        )


def test_the_command_refuses_before_it_listens(tmp_path, monkeypatch):
    monkeypatch.delenv("RBA_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "RBA_TOKEN" in refusal("serve rule.json --host 0.0.0.0")
    assert "--state" in refusal("serve rule.json --new-rule") and "no rule" in refusal("serve")


@pytest.mark.slow
def test_two_replicas_keep_one_limit_and_shut_down_cleanly(state, tmp_path):
    RULE.save(tmp_path / "rule.json")
    words = ["serve", tmp_path / "rule.json", "--state", state, "--port", "0", "--json"]
    command = [sys.executable, "-c", "from rba.cli import main; main()", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}
    replicas = [subprocess.Popen(command, env=os.environ | {"RBA_TOKEN": ""}, **pipes) for _ in range(2)]
    try:
        clients = [
            httpx.Client(base_url=json.loads(x.stdout.readline())["url"], trust_env=False) for x in replicas
        ]
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda i: decide(clients[i % 7 % 2], [ITEMS[i // 2]])[0], range(240)))
    finally:
        for replica in replicas:
            replica.send_signal(signal.SIGTERM)
    assert [(replica.communicate()[0], replica.returncode) for replica in replicas] == [("", 0)] * 2
    stored = {int(record.id): record.output[0] for record in records_in(state)}
    assert all(stored[each["id"]][1] == (each["label"],) for each in replies)
    assert sum(not each["repeated"] for each in replies) == len(stored) == 120
    assert not breaks(RULE, list(stored.values()))[-1]
