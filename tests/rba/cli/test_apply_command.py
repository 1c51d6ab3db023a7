import json

import numpy as np
import pytest

import rba
from tests.rba.calibration import loans
from tests.rba.calibration.loans import COUNTS, LABELS, command, labels_of, read

NEW = loans.sample(200, seed=1)
YES_NO = {"yes": COUNTS["grant"], "no": COUNTS["deny"]}


def table_of(data, form):
    if form == "binary":
        return {"sex": data.group, "age": np.arange(len(data.p)), "p": data.p[:, 2]}
    scores = np.log(data.p) if form == "logit" else data.p
    return {"sex": data.group, **dict(zip(LABELS, scores.T, strict=True))}


@pytest.fixture(scope="module")
def rules():
    options = {
        "plain": {},
        "logit": {},
        "sets": {"multi_label": True, "decision_threshold": {"deny": 0.4, "review": 0.3}},
        "binary": {"score_column": "p", "positive": "yes", "decision_threshold": 0.4},
    }
    return {
        form: rba.calibrate(
            rba.load(
                table_of(loans.sample(), form), YES_NO if form == "binary" else COUNTS, group="sex", **given
            )
        ).rule
        for form, given in options.items()
    }


@pytest.fixture
def apply(tmp_path):
    def run(rule, table, *options):
        rule.save(tmp_path / "rule.json", overwrite=True)
        scores = loans.write(tmp_path / "new.csv", table)
        out = tmp_path / "out.csv"
        out.unlink(missing_ok=True)
        result = command("apply", tmp_path / "rule.json", "--scores", scores, "--out", out, *options)
        return result, read(out) if out.exists() else None

    return run


def by_hand(rule, data):
    """The rule as its documentation states it."""
    offsets = rule.offsets.T[[rule.groups.index(group) for group in data.group]]
    logit = lambda p: np.log(p / (1 - p))  # noqa: E731
    if rule.positive:
        yes = logit(data.p[:, 2]) - logit(0.4) + offsets[:, 1] - offsets[:, 0] > 0
        return [{"yes" if each else "no"} for each in yes]
    if rule.multi_label:
        return [
            set(np.array(LABELS)[on]) for on in logit(data.p) - logit(np.array([0.4, 0.3, 0.5])) + offsets > 0
        ]
    return [{LABELS[best]} for best in (np.log(data.p) + offsets).argmax(axis=1)]


@pytest.mark.parametrize("form", ["plain", "logit", "sets", "binary"])
def test_command_arrays_tables_and_structures_agree_with_the_formula(rules, apply, form):
    rule, table = rules[form], table_of(NEW, form)
    wanted = by_hand(rule, NEW)
    result, rows = apply(rule, table, "--json")
    assert list(map(labels_of, rows)) == wanted
    assert json.loads(result.stdout)["items"] == 200
    assert json.loads(result.stdout)["changed"] > 0

    p = np.column_stack([1 - NEW.p[:, 2], NEW.p[:, 2]]) if form == "binary" else NEW.p
    names = {"labels": rule.labels, "groups": rule.groups, "group": NEW.group}
    structure = (
        rba.MultiLabel(np.log(p / (1 - p)), **names) if form == "sets" else rba.Choice(np.log(p), **names)
    )
    array = np.log(p) if form == "logit" else p
    answers = [
        rule.apply(table),
        rule.apply(structure),
        rule.apply(array.tolist(), group=list(NEW.group)),
        rule.apply(array[:, ::-1], group=NEW.group, labels=rule.labels[::-1]),
        *([rule.apply(p[:, 1], group=NEW.group)] if form == "binary" else []),
    ]
    for answer in answers:
        assert [set(each) if form == "sets" else {each} for each in answer.labels] == wanted


@pytest.mark.parametrize("form", ["plain", "logit", "sets", "binary"])
def test_an_answer_depends_on_neither_batch_nor_order(rules, apply, form):
    table, wanted = table_of(NEW, form), by_hand(rules[form], NEW)
    for rows in [np.random.default_rng(0).permutation(200), np.flatnonzero(NEW.group == "man"), [0], [7]]:
        _, found = apply(rules[form], {name: table[name][rows] for name in reversed(table)})
        assert list(map(labels_of, found)) == [wanted[row] for row in rows]


def test_items_without_a_group_are_counted_and_keep_their_label(rules, apply):
    result, rows = apply(rules["plain"], {**table_of(NEW, "plain"), "sex": [""] * 200}, "--json")
    assert (json.loads(result.stdout)["ungrouped"], json.loads(result.stdout)["changed"]) == (200, 0)
    assert [row["label"] for row in rows] == [LABELS[best] for best in NEW.p.argmax(axis=1)]


@pytest.mark.parametrize(
    ("form", "change", "options", "message"),
    [
        ("plain", {"sex": ["man"] * 199 + ["other"]}, [], "'other'"),
        ("plain", {"sex": None}, [], "'sex'"),
        ("plain", {"grant": None}, [], "'grant'"),
        ("logit", {"defer": NEW.p[:, 0]}, [], "'defer'"),
        ("plain", table_of(NEW, "logit"), [], "not a probability"),
        ("logit", table_of(NEW, "plain"), [], "look like probabilities"),
        ("plain", {}, ["--multi-label"], "one label an item"),
        ("binary", {}, ["--decision-threshold", 0.7], "its own decision threshold"),
        ("plain", {}, ["--probabilities", "unused.csv"], "--mode distribution"),
    ],
)
def test_what_the_rule_does_not_know_is_refused(rules, apply, form, change, options, message):
    table = {name: values for name, values in (table_of(NEW, form) | change).items() if values is not None}
    result, rows = apply(rules[form], table, *options)
    assert (result.exit_code, rows, result.stderr.count("\n")) == (2, None, 1)
    assert message in result.stderr


def test_another_kind_of_score_can_be_declared(rules, apply):
    _, rows = apply(rules["logit"], table_of(NEW, "plain"), "--score-kind", "probability")
    assert list(map(labels_of, rows)) == by_hand(rules["logit"], NEW)


def test_a_distribution_rule_writes_probabilities(apply, tmp_path):
    rule = rba.calibrate(loans.columns(loans.sample()), COUNTS, mode="distribution", margin=0.001).rule
    apply(rule, loans.columns(NEW), "--probabilities", tmp_path / "q.csv")
    weights = NEW.p * np.exp(rule.offsets.T[(NEW.group == "woman") * 1])
    written = [[float(row[label]) for label in LABELS] for row in read(tmp_path / "q.csv")]
    assert rule.offsets.any()
    assert np.allclose(written, weights / weights.sum(axis=1, keepdims=True))


def test_the_scores_are_never_replaced_by_the_output(rules, tmp_path):
    rules["plain"].save(tmp_path / "rule.json")
    scores = loans.write(tmp_path / "new.csv", table_of(NEW, "plain"))
    assert (
        command("apply", tmp_path / "rule.json", "--scores", scores, "--out", scores, "--overwrite").exit_code
        == 2
    )
    assert "deny" in read(scores)[0]
