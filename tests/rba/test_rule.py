import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rba
from rba.report.summaries import render_report
from rba.structures.draws import draws_of, noise
from tests.rba.calibration import loans

FORMATS = Path(__file__).parents[1] / "formats"
STORED = FORMATS / "rule-v1.json"

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
words = st.sampled_from(["deny", "grant", "man", "woman", "logit", "distribution", "", " ", "\ud800"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("rules") / "rule.json"


def test_the_stored_rule_opens_and_decides_as_it_did():
    rule = rba.Rule.load(STORED)
    answer = rule.apply([[0.3, 0.3, 0.4]] * 3, group=["man", "Woman ", None])
    assert answer.labels.tolist() == ["deny", "grant", "grant"]
    assert answer.groups.tolist() == ["man", "woman", None]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["summary", "sweep"])
def test_stored_summaries_open_and_lose_no_key(name):
    stored = json.loads((FORMATS / f"{name}-v1.json").read_text())
    run = rba.calibrate if name == "summary" else rba.sweep
    now = run(
        loans.columns(loans.sample()), loans.COUNTS, holdout=loans.columns(loans.sample(seed=1))
    ).to_dict()

    def keys(value, prefix=""):
        if isinstance(value, list):
            return {key for entry in value for key in keys(entry, prefix)}
        entries = value.items() if isinstance(value, dict) else ()
        return {
            key for name, entry in entries for key in (f"{prefix}.{name}", *keys(entry, f"{prefix}.{name}"))
        }

    assert keys(stored) <= keys(now)
    assert "<html" in render_report(stored)


def test_serving_imports_no_heavy_library_but_numpy():
    code = (
        "import sys; before = set(sys.modules); import rba; assert 'numpy' not in sys.modules\n"
        f"rba.Rule.load({str(STORED)!r}).apply([[0.4, 0.3, 0.3]], group=['man']).labels\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert {name for name in imported.stdout.split() if not name.startswith("_")} - {"typing_extensions"} == {
        "lazy_loader",
        "msgspec",
        "numpy",
        "rba",
    }


def test_sorting_the_keys_changes_nothing(scratch):
    scratch.write_text(json.dumps(json.loads(STORED.read_text()), sort_keys=True), encoding="utf-16")
    rule, stored = rba.Rule.load(scratch), rba.Rule.load(STORED)
    assert (rule.labels, rule.offsets.tolist()) == (stored.labels, stored.offsets.tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "version 4"),
        ({"format": "rba-summary"}, "rba-summary"),
        ({"offsets": {"grnat": {"man": 1}}}, "'grnat'"),
        ({"offsets": {"grant": {"men": 1}}}, "'men'"),
        ({"offsets": {"grant": {"man": float("nan")}}}, "`float`.*offsets"),
        ({"labels": ["deny", "deny"]}, "twice"),
        ({"thresholds": {"grant": 0.3}}, "cannot have a threshold"),
        ({"threshold": 0.3}, "unknown field `threshold`"),
    ],
)
def test_a_wrong_edit_is_refused_by_name(scratch, change, message):
    scratch.write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(rba.InputError, match=message):
        rba.Rule.load(scratch)


def assert_usable_or_refused(path):
    try:
        rule = rba.Rule.load(path)
    except rba.InputError as error:
        assert str(error).startswith(str(path))
        assert "\n" not in str(error)
        return
    rule.save(path, overwrite=True)
    assert np.array_equal(rba.Rule.load(path).offsets, rule.offsets)
    scores = np.full((1, len(rule.labels)), 1 / len(rule.labels))
    assert len(rule.apply(scores, group=rule.groups[:1], score_kind="probability")) == 1


@pytest.mark.slow
@seeded
@given(st.data())
def test_any_value_anywhere_gives_a_rule_or_our_error(scratch, data):
    rule = holder = json.loads(STORED.read_text())
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.booleans())):
            break
        holder = holder[key]
    holder[key] = data.draw(values)
    scratch.write_text(json.dumps(rule))
    assert_usable_or_refused(scratch)


@seeded
@given(st.integers(0, 700), st.integers(0, 30), st.binary(max_size=4))
def test_damaged_bytes_give_a_rule_or_our_error(scratch, at, removed, inserted):
    text = STORED.read_bytes()
    scratch.write_bytes(text[:at] + inserted + text[at + removed :])
    assert_usable_or_refused(scratch)


@pytest.mark.parametrize(
    ("scores", "group", "message"),
    [
        ([0.4, 0.6], ["man"], "with the columns"),
        ([[0.4, 0.3, 0.3]], None, "needs each item's group"),
        ([[0.4, 0.3, 0.3]], ["child"], "'child'"),
        ([[0.4, 0.3, 0.3]], ["man", "man"], "one for each"),
        ([[0.4, 0.3, np.nan]], ["man"], "item 0"),
        ([[4.0, 3.0, 3.0]], ["man"], "not a probability"),
        (pd.DataFrame([[0.4, 0.3, 0.3]], columns=loans.LABELS), pd.Series(["man"], [5]), "indexes"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(scores, group, message):
    with pytest.raises(rba.InputError, match=message):
        rba.Rule.load(STORED).apply(scores, group=group)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_rule_does_not_depend_on_the_scale_of_the_scores(scale):
    data = loans.sample()

    def answer(factor):
        scores = rba.Choice(
            factor * np.log(data.p), labels=loans.LABELS, groups=loans.GROUPS, group=data.group
        )
        return rba.calibrate(scores, loans.COUNTS).rule.apply(scores).labels

    assert (answer(scale) != answer(1)).mean() < 0.01


@pytest.mark.slow
def test_a_small_sample_does_not_make_the_rule_trade_away_accuracy():
    """With known groups, the middle of the band may be reachable only by saying yes far more often."""
    cells = np.array([[4640, 2940], [2040, 370]])
    reference = {
        label: dict(zip(loans.GROUPS, row, strict=True)) for label, row in zip("ny", cells, strict=True)
    }

    def corpus(items, seed):
        rng = np.random.default_rng(seed)
        truth, code = np.divmod(rng.choice(4, items, p=cells.ravel() / cells.sum()), 2)
        scores = np.log(cells.T[code]) + rng.normal(size=(items, 2)) + np.eye(2)[truth]
        structure = rba.Choice(scores, labels=["n", "y"], groups=loans.GROUPS, group_codes=code)
        return rba.load(structure, reference, true_label=np.array(["n", "y"])[truth])

    new = corpus(5000, 99)
    for seed in range(6):
        holdout = rba.calibrate(corpus(300, seed), holdout=new).holdout
        assert holdout.after.accuracy > holdout.before.accuracy - 0.015


def test_a_rule_whose_solve_failed_decides_only_when_that_is_allowed(scratch):
    scores, men = loans.sample().p, ["man"] * len(loans.sample().p)
    result = rba.calibrate(rba.load(scores, loans.COUNTS, labels=loans.LABELS, group=men))
    result.rule.save(scratch, overwrite=True)
    rule = rba.Rule.load(scratch)
    assert rule.status == result.status == "infeasible"
    with pytest.raises(rba.InputError, match="allow_unmet=True"):
        rule.apply(scores, group=men)
    assert len(rule.apply(scores, group=men, allow_unmet=True)) == len(men)


def test_a_rule_holds_no_path(tmp_path):
    pd.DataFrame(loans.columns(loans.sample())).to_csv(tmp_path / "dev.csv", index=False)
    rba.calibrate(tmp_path / "dev.csv", loans.COUNTS).rule.save(tmp_path / "rule.json")
    assert json.loads((tmp_path / "rule.json").read_text())["fitted"]["corpus"] == "dev.csv"


@pytest.mark.parametrize(
    ("ids", "answers"),
    [
        (np.arange(40), "nnyynnnnnnynynnnnnnnynnnnnynnnnnynnnynnn"),
        ([f"p{i}" for i in range(40)], "nnnnynynnynyynnynnnynynnnnnyynnyynnnnnnn"),
    ],
)
def test_a_stored_rule_draws_the_lots_that_it_drew(ids, answers):
    stored = rba.Rule.load(FORMATS / "rule-v2-with-lots.json")
    for rule in (stored, rba.Rule.from_json(stored.to_json())):
        labels = rule.apply(np.full(40, 0.6), group=["a"] * 40, id=ids).labels
        assert "".join(label[0] for label in labels) == answers


def test_lots_are_even_and_follow_the_text_of_an_id():
    ids = np.arange(20_000)
    draws = draws_of(ids, 0)
    assert np.array_equal(draws, draws_of(ids.astype(str), 0))
    uniform = np.exp(-np.exp(-noise(draws, ["0", "1"], two_sided=False)))
    assert np.abs(np.sort(uniform[:, 0]) - ids / len(ids)).max() < 0.012
    neighbours = np.corrcoef(np.hstack([uniform[1:], uniform[:-1]]).T)
    assert np.abs(neighbours - np.eye(4)).max() < 0.025


def test_the_stored_rule_of_version_3_decides_as_it_did():
    """It has strata and draws lots, and has not seen the cooks."""
    rule = rba.Rule.load(FORMATS / "rule-v3.json")
    rows = itertools.product(["man", "woman"], ["clerk", "driver", "cook"], [0.0, 1.0], range(5))
    new = pd.DataFrame(
        [(f"n{i}", *row[:3]) for i, row in enumerate(rows)], columns=["id", "sex", "job", "hire"]
    )
    answers = "".join(label[0] for label in rule.apply(new).labels)
    assert answers == "nnynyyyyyynnnnnyyyyynnnnnyyyyynnnnnyyyyynnnynyyyyynnnnnyyyyy"
    assert (rule.status, rule.draws, rule.fitted["aim"]) == ("optimal", "polynomial", "inside")
