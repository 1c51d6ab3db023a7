"""The exported query gives each row the label that the rule gives it, on three real engines."""

import itertools
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import rba
from rba.cli import main
from rba.structures.draws import draws_of, noise, text_hash

ROWS = 600
AWKWARD = ["O'Neil; DROP TABLE t; --", 'back\\slash "x" %s', "Žofia & École"]


@pytest.fixture(
    scope="module",
    params=["sqlite", *(pytest.param(each, marks=pytest.mark.slow) for each in ("postgres", "duckdb"))],
)
def decided(request):
    """Puts a frame in the engine, and gives the labels that a rule's query finds, in the frame's order."""
    dialect = request.param
    if dialect == "postgres":
        psycopg = pytest.importorskip("psycopg")
        connection = psycopg.connect(
            request.getfixturevalue("postgres_server").new_schema(),
            autocommit=True,
            cursor_factory=psycopg.RawCursor,
        )
    else:
        connection = (sqlite3 if dialect == "sqlite" else pytest.importorskip("duckdb")).connect(":memory:")

    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    def labels(rule, frame, table="items", **options):
        kinds = {"f": "DOUBLE PRECISION", "i": "BIGINT"}
        columns = ", ".join(f"{quoted(name)} {kinds.get(frame[name].dtype.kind, 'TEXT')}" for name in frame)
        connection.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
        connection.execute(f"CREATE TABLE {quoted(table)} ({columns}, row_number INTEGER)")
        rows = frame.assign(row_number=range(len(frame))).astype(object)
        texts = [name for name in frame if frame[name].dtype.kind not in kinds]
        rows[texts] = rows[texts].where(rows[texts].notna(), None)
        marks = iter(range(1, rows.size + 1))
        values = ", ".join(
            "(" + ", ".join("?" if dialect == "sqlite" else f"${next(marks)}" for _ in row) + ")"
            for row in rows.values
        )
        connection.execute(f"INSERT INTO {quoted(table)} VALUES {values}", rows.values.ravel().tolist())
        found = connection.execute(rule.to_sql(table, dialect=dialect, **options)).fetchall()
        assert len(found) == len(frame)
        return list(map(dict(found).__getitem__, frame[options.get("id") or rule.id_column or "id"]))

    yield labels
    connection.close()


def people(seed, groups=("f", "m"), **more):
    """Simulated. The first group has the lowest scores."""
    rng = np.random.default_rng(seed)
    code = rng.integers(len(groups), size=ROWS)
    p = rng.beta(2 + code, 3)
    columns = {name: rng.choice(values, ROWS) for name, values in more.items()}
    true = np.where(rng.random(ROWS) < p, "yes", "no")
    return pd.DataFrame(
        {"id": np.arange(ROWS), "group": np.array(groups)[code], "p": p, "true_label": true, **columns}
    )


def fitted(frame, require=None, **options):
    binary = {"score_column": "p", "positive": "yes"} if "p" in frame else {}
    return rba.calibrate(frame, require=require or {"parity": 0.05}, **binary, **options).rule


def same(decided, rule, frame, **options):
    expected = list(rule.apply(frame).labels)
    assert decided(rule, frame, **options) == expected
    assert len(set(expected)) > 1
    return expected


def logits(frame):
    return frame.assign(p=np.log(frame.p / (1 - frame.p)))


def points(frame):
    return frame.assign(p=np.rint(10 * frame.p) * 20 + 560)


BINARY = {
    "probability": (lambda frame: frame, {}),
    "likelihood": (lambda frame: frame, {"objective": "likelihood"}),
    "threshold": (lambda frame: frame.round(2), {"decision_threshold": 0.3}),
    "logit": (logits, {"decision_threshold": 0.6}),
    "lower": (
        lambda frame: frame.assign(p=1 - frame.p),
        {"lower_is_better": True, "decision_threshold": 0.4},
    ),
    "points": (points, {"score_kind": "points", "decision_threshold": 660}),
    "ties": (lambda frame: frame.assign(p=np.rint(3 * frame.p) / 4 + 0.1), {}),
    "decisions": (lambda frame: frame.assign(p=np.rint(frame.p)), {}),
    "error rates": (lambda frame: frame, {"require": {"odds": 0.1}}),
    "total": (
        lambda frame: frame.assign(group=frame.group.where(frame.id % 9 > 0, "")),
        {"total": {"yes": 200}},
    ),
}
RULES = {}


def binary_rule(name):
    if name not in RULES:
        RULES[name] = fitted(BINARY[name][0](people(0)), **BINARY[name][1])
    return RULES[name]


@pytest.mark.parametrize("name", BINARY)
def test_binary_rules(decided, name):
    rule, new = binary_rule(name), BINARY[name][0](people(1))
    assert rule.offsets.any() and (rule.temperature > 0 or name not in ("ties", "decisions"))
    same(decided, rule, new)
    # Without offsets, a score that equals the threshold is a tie.
    same(decided, replace(rule, offsets=0 * rule.offsets, temperature=0.0), new)


@pytest.mark.parametrize("threshold", [0.1, 0.29, 0.3, 0.7])
def test_a_score_exactly_at_the_threshold_is_a_no(decided, threshold):
    rule = replace(
        binary_rule("threshold"), thresholds={"yes": threshold}, offsets=np.zeros((2, 2)), temperature=0.0
    )
    frame = pd.DataFrame({"id": [0, 1], "group": "f", "p": [threshold, threshold + 1e-9]})
    assert same(decided, rule, frame) == ["no", "yes"]


def test_lots_are_drawn_from_ids_of_any_text(decided):
    ids = [f"{AWKWARD[i % 3]}😀{i}" if i % 2 else f" {i}.0 " if i % 4 else f"0{i}" for i in range(ROWS)]
    same(decided, replace(binary_rule("probability"), temperature=0.3, seed=7), people(1).assign(id=ids))


@pytest.mark.parametrize("kind", ["probability", "logit"])
@pytest.mark.parametrize("objective", ["accuracy", "likelihood"])
def test_many_classes_whose_names_and_columns_stay_text(decided, kind, objective):
    rng, labels = np.random.default_rng(0), (*AWKWARD, "select")
    scores = rng.normal(size=(ROWS, 4)).round(1) * np.where(np.arange(ROWS) % 50, 1, 900)[:, None]
    scores[::7, 0] = -np.inf
    if kind == "probability":
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
    frame = pd.DataFrame(scores, columns=labels).assign(
        **{"who's": np.arange(ROWS), 'the "group"': rng.choice(AWKWARD, ROWS)}
    )
    rule = rba.Rule(
        labels=labels,
        groups=tuple(AWKWARD),
        offsets=rng.normal(size=(4, 3)) * [0, 0.2, 0.2],
        score_kind=kind,
        objective=objective,
        id_column="who's",
        group_columns=('the "group"',),
        draws="polynomial",
    )
    same(decided, rule, frame, table='rba_raw"; --')
    same(decided, replace(rule, slopes=rng.normal(size=(4, 3)), temperature=0.1), frame, table="rba_raw")


def test_a_fitted_rule_of_many_classes_reads_the_columns_as_they_were_named(decided):
    frame = people(0).drop(columns=["p", "true_label"])
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], ROWS) ** np.where(
        frame[["group"]] == "f", [2, 1, 1], 1
    )
    frame[["P_c", "P_a", "P_b"]] = chances / chances.sum(axis=1, keepdims=True)
    rule = rba.Rule.from_json(fitted(frame, score_prefix="P_").to_json())
    assert rule.offsets.any()
    same(decided, rule, frame)


def test_strata_seen_unseen_and_empty(decided):
    rule = fitted(people(0, job=["nurse", "École"], site=[1, 2]), within=["job", "site"])
    new = people(1, job=["nurse", " NURSE", "ÉCOLE", "pilot", ""], site=[1.0, 2.0, 3.0])
    assert same(decided, rule, new) != list(replace(rule, offsets=0 * rule.offsets).apply(new).labels)


@pytest.mark.parametrize("each_group", [False, True])
def test_intersections_bands_and_missing_values(decided, each_group):
    def table(seed, ages):
        return people(seed, age=ages).rename(columns={"group": "sex"})

    options = {"group": ["sex", "age"], "edges": {"age": [40]}, "missing": "n/a", "each_group": each_group}
    rule, new = fitted(table(0, [25.0, 40.0, 70.0]), **options), table(1, [39.5, 40.0, np.nan])
    same(decided, rule, new.assign(sex=np.resize(["f", "M ", "N/A", "m", ""], ROWS)))


def test_a_row_that_apply_refuses_gets_no_label(decided):
    rule = binary_rule("probability")
    good = pd.DataFrame({"id": ["a"], "group": ["f"], "p": ["0.9"]})
    for bad in (
        {"group": "x"},
        {"p": "1.5"},
        {"p": "-0.1"},
        {"p": "nan"},
        {"p": "high"},
        {"p": ""},
        {"id": " "},
    ):
        frame = pd.concat([good, good.assign(**{"id": "b"} | bad)], ignore_index=True)
        with pytest.raises(rba.InputError):
            rule.apply(frame)
        assert decided(rule, frame) == ["yes", None]
    assert decided(rule, pd.concat([good, good])) == [None, None]
    odd = pd.DataFrame({"id": range(4), "group": "f", "p": [np.inf, np.nan, -np.inf, 1e99]})
    assert decided(binary_rule("logit"), odd) == [None, None, "no", "yes"]


@pytest.mark.parametrize(
    "options",
    [
        {"group": ["group", "age"]},
        {"group": ["group", "age"], "each_group": True},
        {"group": ["group", "age"], "each_group": True, "within": "job"},
        {"within": ["job", "age"]},
    ],
    ids=["intersection", "each", "each within", "within"],
)
def test_each_mix_of_known_new_and_empty_values_is_decided_or_refused_as_by_apply(decided, options):
    seen = people(0, age=[25, 70], job=["a", "b"]).query("not (group == 'f' and age == 70)")
    rule = fitted(seen, edges={"age": [40, 90]}, **options)
    cells = itertools.product(
        ["f", "M", "x", None], ["25", "70.5", "95", "old", "Under 40", None], ["A", "c", None]
    )
    frame = pd.DataFrame(cells, columns=["group", "age", "job"]).assign(p=0.47, id=range(72))

    def applied(row):
        try:
            return rule.apply(pd.concat([frame.iloc[[row]], frame.iloc[[0]].assign(id=-1)])).labels[0]
        except rba.InputError:
            return None

    expected = [applied(row) for row in range(len(frame))]
    assert set(expected) == {"yes", "no", None}
    found = frame.assign(expected=expected, found=decided(rule, frame)).fillna("")
    assert found.query("expected != found").values.tolist() == []


def test_columns_may_be_renamed_and_a_missing_one_is_an_error(decided):
    rule, new = binary_rule("probability"), people(1)
    renamed = new.rename(columns={"id": "Key", "group": "Sex", "p": "Score"})
    assert decided(rule, renamed, id="Key", group="Sex", score_column="Score") == list(rule.apply(new).labels)
    with pytest.raises(Exception, match="group"):
        decided(rule, renamed, id="Key", score_column="Score")


def test_a_pair_of_logits_is_told_from_one(decided):
    frame = logits(people(0)).rename(columns={"p": "yes"}).assign(no=0.25)
    rule = rba.calibrate(frame, positive="yes", require={"parity": 0.05}).rule
    same(decided, rule, frame)
    rule = replace(rule, columns_read=())
    with pytest.raises(rba.InputError, match="one logit or two"):
        rule.to_sql("t", dialect="sqlite")
    same(decided, rule, frame, score_column=["no", "yes"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"blind": True}, "is blind"),
        ({"multi_label": True}, "a set of labels"),
        ({"group_known": False}, "predicts each item's group"),
        ({"temperature": 0.1, "draws": "splitmix"}, "SplitMix64.*calibrate again"),
        ({"status": "infeasible"}, "--allow-unmet"),
    ],
)
def test_what_sql_cannot_decide_is_refused_by_name(changes, cause):
    with pytest.raises(rba.InputError, match=cause):
        replace(binary_rule("probability"), **changes).to_sql("t", dialect="sqlite")


def test_the_command_writes_the_query_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule = binary_rule("probability")
    rule.save("rule.json")
    line = ["export", "rule.json", "--to", "sql", "--dialect", "duckdb", "--table", "t"]
    assert CliRunner().invoke(main, line).stdout == rule.to_sql("t", dialect="duckdb")
    assert [CliRunner().invoke(main, [*line, "--out", "q.sql"]).exit_code for _ in range(2)] == [0, 2]
    assert Path("q.sql").read_text() == rule.to_sql("t", dialect="duckdb")


def test_the_manuals_vectors_are_what_the_rule_computes(decided):
    lines = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("| ")][
        1:
    ]
    ids, x, hashes, *numbers, labels = map(np.array, zip(*rows, strict=True))
    x, u, sums = x.astype(float), np.array(numbers[:2], float).T, np.array(numbers[2:], float).T
    drawn = noise(draws_of(ids, 0), ("no", "yes"), two_sided=False)
    assert [text_hash(each) for each in ids] == hashes.astype(int).tolist()
    assert np.exp(-np.exp(-drawn)) == pytest.approx(u, abs=1e-6)
    assert np.column_stack([1 - x, 0.9 * x + 0.25]) + 0.1 * drawn == pytest.approx(sums, abs=1e-6)
    rule = rba.Rule(
        labels=("no", "yes"),
        groups=("f", "m"),
        positive="yes",
        score_kind="probability",
        thresholds={"yes": 0.4},
        objective="accuracy",
        offsets=np.array([[0, 0], [0.05, 0]]),
        slopes=np.array([[0, 0], [-0.1, 0]]),
        temperature=0.1,
        draws="polynomial",
    )
    assert same(decided, rule, pd.DataFrame({"id": ids, "group": "f", "yes": x})) == labels.tolist()
