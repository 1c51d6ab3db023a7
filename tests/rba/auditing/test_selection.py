"""The selection table against recounts by pandas and fairlearn. The applicants are simulated."""

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.commands import refusal, summary_of

RACES = ["Asian", "Black", "Hispanic", "Native", "White"]


@pytest.fixture(scope="module")
def people():
    rng, count = np.random.default_rng(0), 3001
    sex, race = rng.choice(["Female", "Male"], count), rng.choice(RACES, count, p=[0.1, 0.2, 0.2, 0.01, 0.49])
    p = (
        rng.beta(2 + (sex == "Male") + 3 * (race == "Native"), 3 + (race == "Black"))
        .round(2)
        .clip(0.01, 0.99)
    )
    label, weight = np.where(p > 0.5, "hired", "declined"), rng.integers(1, 5, count)
    return pd.DataFrame({"sex": sex, "race": race, "p": p, "label": label, "w": weight})


def table(audit, attribute):
    return pd.DataFrame([row for row in audit.selection if row["attribute"] == attribute]).set_index("group")


def recount(people, columns, chosen):
    groups = chosen.groupby([people[column] for column in columns]).agg(["size", "sum", "mean"])
    return groups.set_axis([" & ".join(np.atleast_1d(name)) for name in groups.index])


def decided(people, **options):
    return rba.audit(people[["sex", "race", "label"]], group=("sex", "race"), **options)


@pytest.mark.parametrize("columns", [["sex"], ["race"], ["sex", "race"]])
def test_it_equals_a_recount_by_pandas_with_unknown_groups(people, columns):
    people = people.assign(
        sex=people.sex.mask(people.index % 17 == 0), race=people.race.mask(people.index % 7 == 0)
    )
    audit = decided(people, positive="hired")
    ours, theirs = table(audit, " & ".join(columns)), recount(people, columns, people.label == "hired")
    assert list(ours.index) == list(theirs.index)
    assert (ours.applicants == theirs["size"]).all() and (ours.selected == theirs["sum"]).all()
    assert ours.impact_ratio.tolist() == pytest.approx((theirs["mean"] / theirs["mean"].max()).tolist())
    assert set(ours.compared_with) == {theirs["mean"].idxmax()}
    assert set(ours.unknown) == {people[columns].isna().any(axis=1).sum()}
    assert len(audit.groups) == 10 and audit.ungrouped == people[["sex", "race"]].isna().any(axis=1).sum()


def test_it_equals_fairlearn(people):
    metrics = pytest.importorskip("fairlearn.metrics")
    hired, audit = people.label == "hired", decided(people, positive="hired")
    for columns in (["sex"], ["race"], ["sex", "race"]):
        ours, given = table(audit, " & ".join(columns)), {"sensitive_features": people[columns]}
        frame = metrics.MetricFrame(metrics=metrics.selection_rate, y_true=hired, y_pred=hired, **given)
        assert ours.selection_rate.tolist() == pytest.approx(frame.by_group.tolist())
        assert ours.impact_ratio.min() == pytest.approx(
            metrics.demographic_parity_ratio(hired, hired, **given)
        )


def test_a_category_under_two_percent_is_marked_and_can_be_left_out(people):
    ours = table(decided(people, positive="hired"), "race")
    assert ours.index[ours.under_two_percent].tolist() == ["Native"] and set(ours.compared_with) == {"Native"}
    rates = ours.selection_rate.drop("Native")
    assert ours.impact_ratio_excluding_small.dropna().tolist() == pytest.approx(
        (rates / rates.max()).tolist()
    )


@pytest.mark.parametrize("items", [3000, 3001])
@pytest.mark.parametrize("side", [{}, {"adverse": "hired"}])
@pytest.mark.parametrize("counted", [False, True])
def test_scoring_rates_are_of_scores_strictly_above_the_median(people, items, side, counted):
    people = people[:items].assign(race=people.race.mask(people.index % 5 == 0))
    weight = {"weight": "w"} if counted else {}
    columns = people[["race", "p", *weight.values()]]
    audit = rba.audit(scores=columns, group="race", score_column="p", positive="hired", **weight, **side)
    people = people.loc[people.index.repeat(people.w)].reset_index() if counted else people
    good = -people.p if side else people.p
    ours, theirs = table(audit, "race"), recount(people, ["race"], good > good.median())
    assert ours.above_median.tolist() == theirs["sum"].tolist()
    assert ours.scoring_ratio.tolist() == pytest.approx((theirs["mean"] / theirs["mean"].max()).tolist())


def test_the_selected_are_those_who_get_the_good_outcome(people):
    hired = decided(people, positive="hired").selection
    assert decided(people, adverse="declined").selection == hired
    assert decided(people, positive="declined", favorable="hired").selection == hired
    three = people.assign(label=people.label.mask(people.p > 0.8, "promoted"))
    assert decided(three).selection == []
    spared = decided(three, adverse="declined").selection
    assert spared == [row | {"label": "not declined"} for row in hired]


def test_with_nobody_selected_there_is_no_ratio():
    rows = {"label": ["no"] * 4 + ["yes"], "group": ["a", "a", "b", "b", None]}
    selection = rba.audit(rows, positive="yes").selection
    assert [(row["selected"], row["impact_ratio"], row["unknown"]) for row in selection] == [(0, None, 1)] * 2


def test_the_saved_table_hides_a_tiny_group_and_what_would_give_it_away(tmp_path):
    counts = {"=a": (40, 100), "b": (30, 100), "c": (10, 20), "tiny": (3, 4)}
    rows = [(group, "yes" if i < got else "no") for group, (got, size) in counts.items() for i in range(size)]
    audit = rba.audit(pd.DataFrame(rows, columns=["group", "label"]), positive="yes")
    audit.save(tmp_path / "hidden")
    audit.save(tmp_path / "shown", show_small=True)
    hidden, shown = (pd.read_csv(tmp_path / name / "selection.csv") for name in ("hidden", "shown"))
    assert shown.group.tolist() == ["'=a", "b", "c", "tiny"]
    pd.testing.assert_frame_equal(
        shown.assign(group=list(counts)), audit.selection_frame(), check_dtype=False
    )
    assert hidden.selected.isna().tolist() == [False, False, True, True]
    # A ratio to the tiny group's rate would give that rate away.
    assert shown.impact_ratio[0] == pytest.approx(0.4 / 0.75)
    assert hidden.impact_ratio[:2].tolist() == pytest.approx([1, 0.75]) and set(hidden.compared_with[:2]) == {
        "'=a"
    }


def test_the_command_gives_the_table_without_a_requirement(people, tmp_path):
    people[["sex", "race", "label"]].to_csv(tmp_path / "hires.csv", index=False)
    summary = summary_of(
        f"audit --predictions {tmp_path / 'hires.csv'} --group sex --group race --positive hired"
    )
    assert summary["passed"] is None and "the impact ratio is" in summary["verdict"]["headline"]
    assert {"Female", "Black", "Female & Black"} < {row["group"] for row in summary["selection"]}


def test_a_partly_known_group_counts_beside_a_reference_and_in_scores_too(people, tmp_path):
    known = people[["sex", "race", "label"]]
    partly = people.assign(race=people.race.mask(people.index % 7 == 0))
    partly[["sex", "race", "p"]].to_csv(tmp_path / "scores.csv", index=False)
    options = {"group": ("sex", "race"), "positive": "hired"}
    audits = (
        rba.audit(partly[known.columns], known, **options),
        rba.audit(reference=known, scores=tmp_path / "scores.csv", score_column="p", **options),
    )
    complete = rba.audit(partly.dropna()[known.columns], known, **options)
    for audit in audits:
        assert table(audit, "sex").applicants.sum() == len(people)
        assert (audit.amplification, audit.groups) == (complete.amplification, complete.groups)


def test_continuous_scores_are_selected_above_their_median(people):
    audit = rba.audit(
        scores=people[["sex", "race", "p"]], continuous=True, score_column="p", group=("sex", "race")
    )
    for columns in (["sex"], ["sex", "race"]):
        ours, theirs = (
            table(audit, " & ".join(columns)),
            recount(people, columns, people.p > people.p.median()),
        )
        assert ours.selected.tolist() == ours.above_median.tolist() == theirs["sum"].tolist()
        assert ours.impact_ratio.tolist() == pytest.approx((theirs["mean"] / theirs["mean"].max()).tolist())


@pytest.mark.parametrize("require", ["", "--require impact=0.8"])
@pytest.mark.parametrize(
    ("yes", "no"), [("yes", "no"), ("1", "0"), ("True", "False"), ("Hired", "Rejected"), ("kept", "not kept")]
)
def test_a_plain_yes_needs_no_naming_though_it_is_the_commoner(tmp_path, yes, no, require):
    rows = pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 100, "label": [no] * 40 + [yes] * 140 + [no] * 20})
    rows.to_csv(tmp_path / "t.csv", index=False)
    table = summary_of(f"audit --predictions {tmp_path}/t.csv --group sex {require}")["selection"]
    found = [
        (row["attribute"], row["label"], row["group"], row["selected"], row["impact_ratio"]) for row in table
    ]
    assert found == [("sex", yes, "f", 60, pytest.approx(0.75)), ("sex", yes, "m", 80, 1)]


def test_labels_that_are_no_plain_yes_must_be_named(tmp_path):
    (tmp_path / "t.csv").write_text("group,label\nf,1\nm,2\n")
    assert "--positive" in refusal(f"audit --predictions {tmp_path}/t.csv")


def test_a_rules_audit_counts_a_known_sex_beside_an_unknown_race():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"sex": ["f", "m"] * 300, "race": ["a", "b", None] * 200, "score": rng.random(600)})
    how = {"group": ["sex", "race"], "score_column": "score", "positive": "yes"}
    rule = rba.calibrate(rows, require={"parity": 0.5}, **how).rule
    decided = rows.assign(label=np.where(rows.pop("score") > 0.5, "yes", "no"))
    table = {
        row["group"]: (row["applicants"], row["unknown"]) for row in rba.audit(decided, rule=rule).selection
    }
    assert (table["f"], table["a"], table["f & a"]) == ((300, 0), (200, 200), (100, 200))
