"""A page does not show, or let anyone work out, the decisions of under five people."""

import copy
import itertools

import numpy as np
import pytest

import rba
from rba.report.privacy import hidden_groups, hide_small
from rba.report.summaries import document_of, write_report
from tests.rba.commands import run, summary_of
from tests.rba.report.pages import drawn, shown

# Selected, and not.
RACES = {"Aa": (300, 700), "Bb": (101, 399), "Cc": (17, 56), "Dd": (1, 0)}


def people(counts, columns=("race",)):
    rows = [
        (label, *([group] if isinstance(group, str) else group))
        for group, numbers in counts.items()
        for label, number in zip(("yes", "no"), numbers, strict=True)
        for _ in range(number)
    ]
    return dict(zip(("label", *columns), map(list, zip(*rows, strict=True)), strict=True))


def audit(counts, columns=("race",), **options):
    options.setdefault("require", {"parity": 0.2})
    return rba.audit(people(counts, columns), group=list(columns), positive="yes", **options).to_dict()


def scored(counts):
    table, rng = people(counts), np.random.default_rng(0)
    chance = np.where(np.array(table.pop("label")) == "yes", 0.55, 0.05) + 0.4 * rng.random(
        len(table["race"])
    )
    return rba.load({**table, "no": 1 - chance, "yes": chance}, group="race", positive="yes")


def test_a_group_of_one_and_the_next_smallest_are_hidden_and_the_json_stays_whole(words):
    result = audit(RACES)
    whole = copy.deepcopy(result)
    parsed = words(result)
    rows = {row[0]: row[1:] for row in parsed.tables["selection"][1:]}
    assert rows["Dd hidden"] == rows["Cc hidden"] == ["\N{EN DASH}"] * 4
    assert rows["Aa"][:3] == ["1,000", "300", "30.0%"] and "--show-small" in parsed.text
    assert "100.0%" not in parsed.text and "23.3%" not in parsed.text and result == whole
    assert [name.get_text() for name in drawn(result, "rates", show_small=False)[0].get_yticklabels()] == [
        "Aa",
        "Bb",
    ]
    assert "23.3%" in words(result, show_small=True).text and "23.3%" in shown(result)


def test_ratios_do_not_give_a_hidden_top_rate_away():
    rows = {row["group"]: row for row in hide_small(audit(RACES))["selection"]}
    alone = {row["group"]: row for row in audit({name: RACES[name] for name in ("Aa", "Bb")})["selection"]}
    for name, key in itertools.product(alone, ("impact_ratio", "interval")):
        assert rows[name][key] == pytest.approx(alone[name][key])
    assert {row["compared_with"] for row in rows.values()} == {"Aa", None}


def test_the_page_is_the_same_whoever_of_the_hidden_was_selected(words):
    one, other = ({**RACES, "Cc": (17 + more, 56 - more), "Dd": (1 - more, more)} for more in (0, 1))
    assert words(audit(one)).text == words(audit(other)).text


def test_a_headline_that_rests_on_a_hidden_group_keeps_its_verdict_and_loses_its_figure(words):
    result = audit({"Aa": (500, 500), "Cc": (9, 64), "Dd": (1, 1)}, require={"impact": 0.8})
    text = words(result).text
    assert "0.247" in shown(result) and "0.247" not in text and "12.3%" not in text
    assert "Not met by race: the impact ratio is below the required 0.8" in text


@pytest.mark.parametrize(
    ("counts", "hidden"),
    [
        ({"Aa": (30, 70), "Bb": (2, 3)}, []),
        ({"Aa": (30, 70), "Bb": (2, 2)}, ["Aa", "Bb"]),
        ({"Aa": (30, 70), "Bb": (30, 60), "Cc": (2, 1), "Dd": (1, 2)}, ["Cc", "Dd"]),
        ({"Aa": (30, 70), "Bb": (30, 60), "Cc": (1, 0), "Dd": (1, 0)}, ["Bb", "Cc", "Dd"]),
    ],
)
def test_what_is_hidden_holds_five_people_and_two_groups(counts, hidden):
    assert hidden_groups(audit(counts)) == hidden


def test_people_are_counted_and_not_their_weights():
    table = people(RACES)
    weighted = rba.audit(
        {**table, "w": [500.0] * len(table["race"])}, group="race", weight="w", require={"parity": 0.2}
    )
    assert hidden_groups(weighted.to_dict()) == ["Cc", "Dd"]


@pytest.mark.parametrize("seed", range(8))
def test_no_hidden_intersection_follows_from_the_rows_that_are_shown(seed):
    rng = np.random.default_rng(seed)
    cells = list(itertools.product(["F", "M", "X", "Y"], ["Aa", "Bb", "Cc", "D&d", "Ee"]))
    sizes = np.where(
        rng.random(len(cells)) < 0.2, rng.integers(1, 5, len(cells)), rng.integers(40, 90, len(cells))
    )
    counts = {cell: (size // 2, size - size // 2) for cell, size in zip(cells, sizes.tolist(), strict=True)}
    rows = hide_small(audit(counts, ("sex", "race")))["selection"]
    names = [{*cell, " & ".join(cell).replace("D&d", r"D\&d")} for cell in cells]
    known = [
        [1] * len(cells),
        *([row["group"] in each for each in names] for row in rows if not row.get("hidden")),
    ]
    rank = np.linalg.matrix_rank(np.array(known, float))
    for small in np.eye(len(cells))[sizes < 5]:
        assert np.linalg.matrix_rank(np.vstack([known, small])) > rank
    assert sum(not row.get("hidden") for row in rows) >= len(rows) / 2


def test_a_calibration_hides_rates_thresholds_and_moves(words):
    result = rba.calibrate(scored(RACES), require={"parity": 0.02}).to_dict()
    tables = words(result).tables
    about = [
        row for table in tables.values() for row in table if {"Cc", "Dd", "Cc hidden", "Dd hidden"} & set(row)
    ]
    assert len(about) > 6 and not any(letter.isdigit() for row in about for letter in "".join(row))


def test_shares_of_many_labels_are_hidden_in_plots_and_their_tooltips():
    counts = {"a": [50, 30, 9, 1], "b": [20, 60, 8, 0], "c": [40, 40, 7, 1]}
    rows = [
        (label, group)
        for label, each in counts.items()
        for group, n in zip(RACES, each, strict=True)
        for _ in range(n)
    ]
    table = {"label": [label for label, _ in rows], "group": [group for _, group in rows]}
    result = rba.audit(
        table, {label: dict(zip(RACES, (90, 60, 30, 20), strict=True)) for label in counts}
    ).to_dict()
    [scatter] = [each for each in document_of(result, show_small=False).figures() if each.name == "shares"]
    tips = scatter.panels()[0].tips
    assert len(tips) == 6 and not any("Cc" in tip or "Dd" in tip for tip in tips)


def test_a_tables_own_bias_hides_its_small_values(words):
    result = rba.bias(people(RACES), target="label", attribute="race").to_dict()
    parsed = words(result)
    assert "23.3%" not in parsed.text and "100.0%" not in parsed.text and "20.2%" in parsed.text
    assert drawn(result, "joint", show_small=False)[0].collections[0].get_array().shape == (2, 2)


@pytest.mark.slow
def test_saved_plots_leave_hidden_groups_out(tmp_path):
    write_report(audit(RACES), tmp_path, plots="svg")
    plot = (tmp_path / "plots/rates.svg").read_text(encoding="utf-8")
    assert ">Bb<" in plot and ">Dd<" not in plot


@pytest.mark.slow
@pytest.mark.parametrize("lifted", ["", "--show-small"])
def test_the_command_hides_unless_asked(tmp_path, lifted):
    table = people(RACES)
    (tmp_path / "in.csv").write_text(
        "label,race\n" + "".join(f"{a},{b}\n" for a, b in zip(*table.values(), strict=True))
    )
    asked = f"audit --predictions {tmp_path}/in.csv --group race --require parity=0.2"
    run(f"{asked} --out {tmp_path}/out {lifted}")
    assert ("23.3%" in (tmp_path / "out/report.html").read_text(encoding="utf-8")) == bool(lifted)
    assert {row["selected"] for row in summary_of(asked)["selection"]} == {300, 101, 17, 1}
    for file in (tmp_path / "out").iterdir():
        assert str(tmp_path) not in file.read_text(encoding="utf-8")


def test_a_cell_that_is_small_in_one_stratum_is_hidden_there_and_in_another(words):
    jobs = {"cook": ((1, 0), (20, 41)), "maid": ((13, 30), (25, 31)), "pilot": ((90, 110), (120, 90))}
    counts = {
        (sex, job): each for job, both in jobs.items() for sex, each in zip(("Fe", "Ma"), both, strict=True)
    }
    result = rba.audit(
        people(counts, ("sex", "job")), group="sex", within="job", positive="yes", require={"parity": 0.1}
    ).to_dict()
    assert hidden_groups(result) == ["Fe & cook", "Fe & maid", "Ma & cook", "Ma & maid"]
    parsed = words(result)
    assert {row[0]: row[-1].split()[0] for row in parsed.tables["strata-1"][1:]} == {
        "maid": "hidden",
        "pilot": "0.121",
        "cook": "not",
    }
    assert "45.0%" in parsed.text and not any(
        rate in parsed.text for rate in ("100.0%", "32.8%", "30.2%", "0.144")
    )


def test_a_sweep_and_a_comparison_hide_a_gap_that_a_hidden_group_makes(words):
    counts, asked = {"Aa": (500, 500), "Cc": (9, 64), "Dd": (1, 1)}, {"require": {"parity": 0.2}}
    table = people(counts)
    for result in (
        rba.sweep(scored(counts), require={"parity": [0.2]}),
        rba.compare(
            {"a": table, "b": {**table, "label": table["label"][::-1]}}, group="race", positive="yes", **asked
        ),
    ):
        assert "0.377" in str(result) and "hides the figures of 2 groups" in words(result.to_dict()).text
        assert "0.377" not in words(result.to_dict()).text


def test_continuous_scores_of_a_small_group_are_hidden(words):
    rng = np.random.default_rng(0)
    table = {
        "price": [*rng.normal(100, 10, 700), 777.25],
        "race": ["Aa"] * 400 + ["Bb"] * 240 + ["Cc"] * 60 + ["Dd"],
    }
    asked = {"group": "race", "score_column": "price", "continuous": True, "require": {"ks": 0.2}}
    for result in (rba.audit(scores=table, **asked), rba.calibrate(table, **asked)):
        assert "777.25" in words(result.to_dict(), show_small=True).text
        assert "777" not in words(result.to_dict()).text
        curves = drawn(result.to_dict(), "distributions", show_small=False)[0].lines
        assert [line.get_label().strip() for line in curves] == ["Aa", "Bb"]


def crowd(seed=0):
    """Simulated: 600 people with scores for three labels, of whom 2 are in the group Dd and 38 in Cc."""
    rng = np.random.default_rng(seed)
    race = rng.permutation(["Aa"] * 330 + ["Bb"] * 230 + ["Cc"] * 38 + ["Dd"] * 2)
    scores = rng.dirichlet([2, 2, 2], 600) + 0.2 * np.outer(race == "Aa", [1, 0, 0])
    scores /= scores.sum(axis=1, keepdims=True)
    truth = np.array(["x", "y", "z"])[(scores.cumsum(axis=1) < rng.random((600, 1))).sum(axis=1)]
    return {"race": race, "sex": rng.choice(["Fe", "Ma"], 600), "true_label": truth}, scores


def of_three_labels(call, group="race", **options):
    table, scores = crowd()
    reference = {label: dict(zip(RACES, (330, 230, 38, 20), strict=True)) for label in "xyz"}
    columns = dict(zip("xyz", scores.T, strict=True))
    return call(
        rba.load({**table, **columns}, reference if group == "race" else None, group=group), **options
    )


def of_one_score(call, seed=0, **options):
    table, scores = crowd(seed)
    table |= {"score": scores[:, 0], "true_label": np.where(table["true_label"] == "x", "yes", "no")}
    return call(scores=table, **{"group": "race", "score_column": "score", **options})


def ranked(call):
    table, scores = crowd()
    table = {"race": table["race"], "score": scores[:, 0], "list": np.arange(600) // 10}
    return call(scores=table, group="race", query="list", top=3, require={"exposure": 0.05})


def monitored():
    rule = of_one_score(rba.calibrate, positive="yes", require={"parity": 0.05}).rule
    table, scores = crowd(1)
    return rba.monitor(rule, np.where(scores[:, 0] > 0.4, "yes", "no"), group=table["race"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "result",
    [
        lambda: of_three_labels(rba.calibrate, margin=0.05, check=True, time_limit=2),
        lambda: of_three_labels(rba.calibrate, mode="distribution"),
        lambda: of_three_labels(rba.calibrate, require={"floor": 0.8, "odds": 0.2}, time_limit=2),
        lambda: of_three_labels(rba.calibrate, ["race", "sex"], require={"parity": 0.1}, each_group=True),
        lambda: of_three_labels(rba.sweep, margins=[0.1]),
        lambda: of_one_score(rba.calibrate, positive="yes", require={"parity": 0.1}, confidence=0.9),
        lambda: of_one_score(rba.calibrate, positive="yes", require={"parity": 0.1}, within="sex"),
        lambda: of_one_score(rba.audit, positive="yes", group=["sex", "race"], require={"fpr": 0.01}),
        lambda: ranked(rba.calibrate),
        lambda: ranked(rba.audit),
        monitored,
    ],
)
def test_every_kind_of_page_and_plot_is_drawn_without_a_figure_of_the_small_group(words, result):
    summary = result().to_dict()
    parsed = words(summary)
    assert "This page hides the figures of" in parsed.text
    for row in (row for table in parsed.tables.values() for row in table):
        assert not any("Dd" in cell for cell in row) or not any(map(str.isdigit, "".join(row))), row
    for figure in document_of(summary, show_small=False).figures():
        assert "Dd" not in "".join(tip for panel in figure.panels() for tip in panel.tips)
        assert drawn(summary, figure.name, show_small=False)


def test_an_error_rate_among_a_few_people_is_hidden(words):
    def page(caught, **options):
        """Of the 40 people in Cc one is truly a yes, and is `caught` or not."""
        table = people({"Aa": (50, 50), "Bb": (40, 60), "Cc": (10, 30)})
        table["true_label"] = ["yes", "no"] * 100 + ["no"] * 40
        table["true_label"][200 if caught else 239] = "yes"
        result = rba.audit(table, group="race", positive="yes", require={"parity": 0.3}).to_dict()
        return words(result, **options)

    for table in ("rates", "cell-table", "groups"):
        assert page(True).tables[table] == page(False).tables[table]
        assert page(True, show_small=True).tables[table] != page(False, show_small=True).tables[table]
    assert "hides some error rates" in page(True).text and "100.0%" not in page(False).text


def test_the_page_is_the_same_whatever_one_person_without_a_group_was_given(words):
    def page(label, **options):
        table = people({"Aa": (30, 70), "Bb": (20, 80)})
        table = {"label": [*table["label"], label], "race": [*table["race"], None]}
        result = rba.audit(table, group="race", positive="yes", require={"parity": 0.3}).to_dict()
        return words(result, **options).text

    assert page("yes") == page("no") and page("yes", show_small=True) != page("no", show_small=True)
