import itertools
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import rba
from rba.solve import balancing
from tests.rba.commands import refusal, run, summary_of

NAMES, GROUPS = np.array(list("abcdef")), np.array(["f", "m", "x"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(counts):
    rows = [(labels, group) for (labels, group), n in counts.items() for _ in range(n)]
    return pd.DataFrame(rows, columns=["labels", "group"]).rename_axis("id").reset_index()


def simulated(rows, labels, groups=2, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.permutation(rows) % groups
    on = rng.random((rows, labels)) < rng.uniform(0.1, 0.7, (groups, labels))[group]
    return {"labels": [NAMES[:labels][row].tolist() for row in on], "group": GROUPS[group]}, on, group


def cells(on, group, amounts):
    return (on * amounts[:, None]).T @ np.eye(group.max() + 1, dtype=int)[group]


def within(counts, margin):
    shares = [Fraction(int(n), int(row.sum())) for row in counts if row.any() for n in row]
    return counts.any(axis=1).all() and all(
        abs(s - Fraction(1, counts.shape[1])) <= Fraction(margin) for s in shares
    )


@pytest.mark.parametrize("seed", range(6))
def test_against_every_subset(seed):
    rows, on, group = simulated(10, 3, seed=seed)
    result = rba.balance(rows, margin=0.1, min_count=1)
    on = on[:, np.isin(NAMES[:3], [entry["label"] for entry in result.labels if entry["checked"]])]
    subsets = map(np.array, itertools.product((0, 1), repeat=10))
    best = max(keep.sum() for keep in subsets if within(cells(on, group, keep), "0.1"))
    assert within(cells(on, group, result.keep), "0.1")
    assert result.kept == result.keep.sum() == best <= result.kept_bound


@pytest.mark.parametrize("groups", [2, 3])
def test_settling_most_rows_first_loses_next_to_nothing(groups, monkeypatch):
    rows, on, group = simulated(1500, 4, groups)
    direct = rba.balance(rows)
    monkeypatch.setattr(balancing, "DIRECT_ITEMS", 0)
    settled = rba.balance(rows)
    for result in (direct, settled):
        assert within(cells(on, group, result.keep), "0.05")
        assert 0.99 * result.kept_bound <= result.kept < result.items
    assert max(direct.kept, settled.kept) <= min(direct.kept_bound, settled.kept_bound)


def test_single_labels_are_exact_and_a_label_without_a_group_is_named():
    counts = {("cook", "f"): 100, ("cook", "m"): 9, ("mine", "m"): 60, ("rare", "f"): 3, ("cook", ""): 2}
    table(counts).to_csv("t.csv", index=False)
    summary = summary_of("balance t.csv --out b.csv")
    kept = pd.read_csv("b.csv", keep_default_na=False)
    assert kept.value_counts(["labels", "group"]).to_dict() == {**counts, ("cook", "f"): 11}
    assert kept["id"].is_monotonic_increasing
    assert (summary["items"], summary["kept"], summary["kept_bound"]) == (174, 85, 85)
    assert (summary["before"]["violations"], summary["after"]["violations"]) == (1, 0)
    assert {e["label"]: e["code"] for e in summary["unchecked"]} == {"mine": "group_missing", "rare": "rare"}
    shown = " ".join(run("balance t.csv --out c.csv").stdout.split())
    assert "Cannot be balanced" in shown and "mine" in shown and "it has no row of 'f'" in shown
    assert Path("b.csv").read_text() == Path("c.csv").read_text()
    assert summary_of("balance t.csv --out d.csv --seed 1") == summary
    assert Path("b.csv").read_text() != Path("d.csv").read_text()


def test_no_label_is_emptied_although_that_would_keep_more():
    # The only woman with b also has a, whose women are too many as it is; and r hides among them.
    counts = {
        ("a|b", "f"): 1,
        ("b", "m"): 60,
        ("a|c", "f"): 50,
        ("a", "m"): 50,
        ("c", "m"): 50,
        ("a|r", "f"): 1,
    }
    kept = rba.balance(table(counts), margin=0).to_frame()
    assert kept.value_counts(["labels", "group"]).to_dict() == {
        **counts,
        **{("b", "m"): 1, ("a|c", "f"): 48, ("c", "m"): 48},
    }


def test_a_label_that_cannot_keep_enough_is_left_be():
    rows = table({("a", "f"): 2, ("a", "m"): 90, ("b", "f"): 30, ("b", "m"): 30})
    assert "Less than a tenth is left of a (4 of 92)" in rba.balance(rows).warnings[0]
    result = rba.balance(rows, min_kept=10)
    assert (result.kept, result.unchecked[0]["code"]) == (152, "too_few")


def test_labels_that_cannot_be_balanced_together_exit_3():
    table({("a|b", "f"): 30, ("a|b", "m"): 30}).to_csv("t.csv", index=False)
    Path("target.csv").write_text("label,group,share\na,f,0.8\na,m,0.2\nb,f,0.2\nb,m,0.8\n")
    for more in ("", "--reweight"):
        summary = summary_of(f"balance t.csv --target target.csv --out b.csv --overwrite {more}", status=3)
        assert summary["status"] in ("infeasible", "unsolved") and summary["faults"]
    assert "Not balanced" in run("balance t.csv --target target.csv --out c.csv").stdout


@pytest.mark.parametrize(
    "target",
    [
        {"M": 0.25, "f": 0.75},
        {"a": {"m": 1, "f": 3}, "unseen": {"m": 1, "f": 1}},
        pd.DataFrame({"group": ["m", "f"], "share": [0.25, 0.75]}),
        pd.DataFrame({"label": "a", "group": ["m", "f", "f", "f"]}),
    ],
)
def test_targets(target):
    kept = rba.balance(table({("a", "f"): 30, ("a", "m"): 50}), target=target, margin=0).to_frame()
    assert kept["group"].value_counts().to_dict() == {"f": 30, "m": 10}


def test_counted_rows_lose_items():
    Path("t.csv").write_text("job,sex,race,count\na,f,p,20\na,m,p,70\na,m,q,0\nb,f,q,40\nb,m,q,40\n")
    summary = summary_of("balance t.csv --label job --group sex --margin 0 --out b.parquet")
    assert (summary["items"], summary["kept"]) == (170, 120)
    assert pd.read_parquet("b.parquet")["count"].tolist() == [20, 20, 0, 40, 40]


def test_weights_of_single_labels_are_the_textbook_ones():
    rows = table({("a", "f"): 20, ("a", "m"): 80, ("b", "f"): 30, ("b", "m"): 30}).assign(weight="kg")
    rows.to_csv("t.csv", index=False)
    summary = summary_of("balance t.csv --reweight --margin 0 --out w.csv")
    out = pd.read_csv("w.csv")
    assert out["weight"].to_numpy() == pytest.approx(np.repeat([2.5, 0.625, 1], [20, 80, 60]), rel=1e-5)
    assert set(out["input_weight"]) == {"kg"}
    assert (summary["kept"], summary["after"]["violations"]) == (160, 0)
    assert summary["effective_items"] == pytest.approx(160**2 / (20 * 2.5**2 + 80 * 0.625**2 + 60), rel=1e-4)


def test_weights_of_label_sets_are_the_nearest_that_balance():
    rows, on, group = simulated(40, 3, seed=1)
    weights = rba.balance(rows, reweight=True, min_count=1).weights
    counts, totals = cells(on, group, weights), on.sum(axis=0)
    assert np.abs(counts[:, 0] / counts.sum(axis=1) - 0.5).max() <= 0.05
    limits = [
        optimize.LinearConstraint(on.T * 1.0, totals, totals),
        optimize.LinearConstraint(on.T * group, 0.45 * totals, 0.55 * totals),
    ]
    best = optimize.minimize(
        lambda w: (w * np.log(w) - w).sum(),
        np.ones(40),
        jac=np.log,
        bounds=[(1e-6, None)] * 40,
        constraints=limits,
        method="SLSQP",
        tol=1e-12,
    ).x
    assert np.ptp(best) > 0.2
    assert weights == pytest.approx(best / best.mean(), abs=2e-3)


def test_weights_let_totals_move_where_they_must():
    result = rba.balance(table({("a|b", "f"): 10, ("a", "m"): 500, ("b", "m"): 40}), reweight=True)
    assert result.feasible and result.after.violations == 0 and result.weights.mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--margin 5", "0.05"),
        ("--min-count 500", "--min-count"),
        ("--min-kept 0", "min-kept"),
        ("--min-kept 5 --reweight", "drop one"),
        ("--group one", "needs two"),
        ("--count half", "--reweight"),
        ("--target target.csv", "'m' is not in the target"),
        ("--out t.csv --overwrite", "the input t.csv"),
    ],
)
def test_bad_input_is_refused(options, message):
    table({("a", "f"): 30, ("a", "m"): 50}).assign(one="x", half=0.5).to_csv("t.csv", index=False)
    Path("target.csv").write_text("group,share\nf,0.5\nx,0.5\n")
    assert message in refusal(f"balance t.csv {'' if '--out' in options else '--out b.csv'} {options}")
    assert not Path("b.csv").exists()


def test_real_label_sets(real_data):
    splits = [np.load(real_data / "corpora" / "coco-captions" / f"{name}.npz") for name in ("dev", "test")]
    on, group = (np.concatenate([each[key] for each in splits]) for key in ("true_labels", "true_group"))
    on, group = on.astype(bool), np.unique(group, return_inverse=True)[1]
    result = rba.balance({"labels": [np.flatnonzero(row).tolist() for row in on], "group": group})
    assert result.kept_bound == 6937 and result.kept >= 0.99 * 6937
    assert within(cells(on[:, on.sum(axis=0) >= 50], group, result.keep), "0.05")


def test_a_marker_for_missing_is_no_third_group():
    table({("a", "f"): 30, ("a", "m"): 50, ("a", "NA"): 2}).to_csv("t.csv", index=False)
    assert "--missing 'NA'" in summary_of("balance t.csv --out b.csv")["warnings"][0]
    assert summary_of("balance t.csv --missing NA --margin 0 --out c.csv")["kept"] == 62


def test_the_kept_rows_have_their_own_index():
    rows = table({("a", "f"): 30, ("a", "m"): 50}).sample(frac=1, random_state=0)
    for given in (rows, rows.set_index("id")):
        result = rba.balance(given)
        pd.testing.assert_frame_equal(result.to_frame(), given[result.keep])
    assert list(rba.balance(rows.set_index("id", drop=False)).to_frame()) == list(rows)
    with pytest.raises(rba.InputError, match="group= takes the name of a column"):
        rba.balance(rows, group=rows["group"])


def test_a_margin_that_lets_a_group_go_missing_is_named():
    rows, target = table({("a", "m"): 80, ("b", "f"): 2}), {"f": 0.04, "m": 0.96}
    assert "target share of f, so" in rba.balance(rows, target=target).warnings[0]
    assert not rba.balance(table({("a", "f"): 30, ("a", "m"): 50})).warnings


def test_a_stray_group_is_named_as_the_cause():
    rows = table({("a", "f"): 30, ("a", "m"): 50, ("a", "m."): 1})
    assert "the group 'm.' (1)" in rba.balance(rows).warnings[0]
    cured = rba.balance(rows, missing=["m."], margin=0)
    assert (cured.kept, cured.warnings) == (61, [])
