"""The pages say what their summaries say, whatever the names and the outcome."""

import copy
import json
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import rba
from rba.core.errors import InputError
from rba.examples import census, income
from rba.report import canvas, shares
from rba.report.page import MOST_ROWS
from rba.report.summaries import PLOT_NAMES, document_of, render_report, write_report
from tests.rba.report.pages import (
    AWKWARD,
    FORMATS,
    GROUPS,
    Parsed,
    drawn,
    flat,
    page,
    shown,
    simulated,
    summary,
)


def test_the_calibration_page_carries_the_verdict_and_every_caution(words):
    result = summary("census")
    parsed, after = words(result), result["after"]
    sentences = [after["verdict"]["coverage"], "not the same as fair", "law forbids", *result["notes"]]
    for sentence in [*sentences, *(warning["message"] for warning in after["warnings"])]:
        assert sentence in parsed.text
    assert f"{result['score_lost']:,.2f}" in parsed.text
    for label in after["labels"]:
        assert label["reason"] is None or label["reason"] in parsed.text
    assert {figure.name for figure in document_of(result).figures()} <= set(PLOT_NAMES)


def test_the_tables_hold_the_summarys_figures(words):
    result = summary("census")
    tables = words(result).tables
    header, *rows = tables["label-table"]
    assert len(rows) == len(result["after"]["labels"])
    shown = dict(zip(header, rows[0], strict=True))
    before, after = (
        next(label for label in result[when]["labels"] if label["label"] == shown["Label"])
        for when in ("before", "after")
    )
    assert shown["Model"] == f"{before['groups'][shown['Group']]['share']:.1%}"
    assert shown["Calibrated"] == f"{after['groups'][shown['Group']]['share']:.1%}"
    assert (before["status"], shown["Result"]) == ("outside", "within")

    gained = {(move["label"], move["group"], f"{move['gained']:,}") for move in result["moves"]}
    assert {tuple(row[:3]) for row in tables["moves"][1:]} == gained
    for table, audit in [("this-corpus", result["rule"]["after"]), ("holdout", result["holdout"]["after"])]:
        assert tables[table][1][-1].startswith(f"{audit['violations']} of {audit['constrained']}")
    assert [row[0] for row in tables["rates"][1:]] == ["Male", "Female"]
    assert all(len(row) == len(table[0]) for table in tables.values() for row in table)


@pytest.mark.slow
def test_names_stay_text_and_nothing_is_loaded():
    html, plain = page("simulated"), Parsed(page("census"))
    parsed = Parsed(html)
    assert set(parsed.tags) <= set(plain.tags) and parsed.tags.count("script") == 1
    names = {row[0] for row in parsed.tables["label-table"]}
    assert set(AWKWARD) - names == {"bell\x07\u202e"} and r"bell\x07\u202e" in names
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)"', html))
    anchors = re.findall(r'<(?:table|section|details|aside)[^>]* id="([^"]*)"', page("census"))
    assert len(anchors) == len(set(anchors))


def test_the_scatter_puts_each_checked_label_at_its_shares():
    audit = summary("census")["before"]
    dots = np.vstack([c.get_offsets() for c in drawn(audit, "shares")[0].collections[1:]])
    cells = [label["groups"]["Male"] for label in audit["labels"] if label["status"] != "unchecked"]
    assert sorted(dots.tolist()) == sorted([cell["reference_share"], cell["share"]] for cell in cells)


@pytest.mark.slow
def test_plots_are_saved_with_names_as_text_whatever_the_callers_settings(tmp_path):
    audit = rba.audit(*simulated(9, [*GROUPS, "other"]), no_amplification=True).to_dict()
    with matplotlib.rc_context({"text.usetex": True}):
        write_report(audit, tmp_path, plots="svg")
        canvas.save([shares.worst_labels(audit)], tmp_path / "worst.png")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "worst.png").read_bytes().startswith(b"\x89PNG")
    texts = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext()) for path in tmp_path.glob("plots/*")
    }
    assert set(texts) == {"shares", "worst-labels", "dataset-bias"}
    assert all(name in texts["worst-labels"] for name in ("$x^$", "料理する", "_hidden", "<script>"))
    assert "tip:" not in (tmp_path / "plots/shares.svg").read_text(encoding="utf-8")


def test_a_panel_is_drawn_the_same_every_time():
    panel = shares.dataset_bias(summary("census")["before"])
    assert canvas.inline_svg(panel, "a") == canvas.inline_svg(panel, "a")


def test_unmet_requirements_lead_the_page(words):
    reference = {"label": ["a", "a", "b", "b"], "group": ["x", "y"] * 2, "count": [50] * 4}
    scores = rba.Choice(np.tile([0.0, -1], (20, 1)), labels=["a", "b"], groups=["x", "y"], group=["x"] * 20)
    result = rba.calibrate(scores, reference, check=True).to_dict()
    text = words(result).text
    assert "it is proved that no answer meets the requirements" in text and "Met on" not in text
    assert result["faults"][0]["reason"] in text and result["check"]["proved"] in text


def test_a_checker_that_disagrees_overrules_the_solver(words):
    faults = [{"label": None, "reason": "3 known groups were changed"}]
    check = {"feasible": False, "faults": faults, "proved": "Broken.", "score_lost_bound": None}
    text = words({**summary("census"), "check": check}).text
    assert "checker rejects this answer" in text and faults[0]["reason"] in text
    assert "Met on these" not in text


def test_expected_counts_are_called_so(words):
    parsed = words(rba.calibrate(census(), mode="distribution").to_dict())
    assert "in expected counts" in parsed.text and parsed.tables["this-corpus"][0][-1] == "Top output"


def test_checking_nothing_is_no_pass():
    audit = rba.audit(census(), min_predicted=10**6).to_dict()
    parsed = Parsed(render_report(audit))
    assert "neither a pass nor a failure" in parsed.text and "svg" not in parsed.tags


def test_shares_without_counts_and_several_columns_render(words):
    table = {"label": ["a", "a"], "group": ["x", "y"], "share": [0.3, 0.7]}
    audit = rba.audit({**table, "share": [0.1, 0.9]}, table).to_dict()
    assert words(audit).tables["label-table"][1][:5] == ["a", "outside", "y", "70.0%", "90.0%"]
    assert all(drawn(audit, name)[0].has_data() for name in ("shares", "worst-labels", "dataset-bias"))
    crossed = words(rba.audit(census(group=("sex", "race"))).to_dict())
    assert {"By sex alone", "By race alone"} <= {row[0] for row in crossed.tables["scale-found"]}
    assert "Unprotected groups" in crossed.text


@pytest.mark.slow
def test_a_table_that_is_cut_short_says_so(words):
    audit = copy.deepcopy(summary("census")["before"])
    audit["labels"] = [{**audit["labels"][0], "label": f"label {n}"} for n in range(MOST_ROWS // 2 + 1)]
    assert "These are the first 5,000 of 5,002 rows" in words(audit).text


def test_the_bias_page_shows_the_joint_distribution_and_infinite_values(words):
    table = {"y": ["a", "b", "a"], "s": [GROUPS[0], GROUPS[0], GROUPS[1]], "count": [30, 50, 20]}
    bias = rba.bias(table, target="y", attribute="s").to_dict()
    parsed = words(bias)
    assert bias["verdict"]["headline"] in parsed.text
    magnitudes = {row[0]: row[-1] for row in parsed.tables["values"][1:]}
    assert magnitudes == {GROUPS[0]: "0.0323", GROUPS[1]: "infinite"}
    joint, given = (axes.collections[0].get_array() for axes in drawn(bias, "joint"))
    assert sorted(joint.ravel()) == [0, 0.2, 0.3, 0.5] and given.sum(axis=1).tolist() == [1, 1]


@pytest.mark.slow
def test_a_sweep_of_a_rate_plots_that_rate(words):
    sweep = rba.sweep(income(), require={"parity": 0.05}).to_dict()
    assert words(sweep).tables["runs"][0][:2] == ["Limit", "Demographic parity difference"]
    lines = {line.get_label(): line for line in drawn(sweep, "sweep")[0].lines}
    assert all(0 < value <= limit for limit, value in lines["These items"].get_xydata())


def test_the_sweep_plots_each_margin(words):
    sweep = rba.sweep(*simulated(3), margins=[0.3, 0.1]).to_dict()
    assert [row[0] for row in words(sweep).tables["runs"]] == ["Margin", "Model", "0.3", "0.1"]
    lines = {line.get_label(): line for line in drawn(sweep, "sweep")[0].lines}
    expected = [[run["margin"], run["after"]["amplification"]] for run in sweep["runs"][::-1]]
    assert lines["These items"].get_xydata().tolist() == expected


@pytest.mark.parametrize("kind", ["audit", "bias", "summary", "sweep"])
def test_stored_summaries_still_render(words, kind):
    stored = json.loads((FORMATS / f"{kind}-v1.json").read_text(encoding="utf-8"))
    assert (stored.get("corpus") or stored["verdict"]["coverage"]) in words(stored).text


def test_a_yes_or_no_shows_each_groups_rates_and_threshold(words):
    result = summary("income")
    parsed = words(result)
    header, *rows = parsed.tables["yes-no"]
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        before, after = (
            audit["labels"][1]["groups"][row["Group"]]
            for audit in (result["holdout"]["before"], result["holdout"]["after"])
        )
        assert row["Model"].startswith(f"{before['selection_rate']:.1%}")
        assert row["Rule"].startswith(f"{after['selection_rate']:.1%}")
        caught = [f"{1 - cell['false_negative_rate']:.0%}" for cell in (before, after)]
        assert row["True positive rate"] == " → ".join(caught)
        assert row["Threshold"] == f"{result['rule']['cutoffs'][row['Group']]:.3f}"
    assert len(rows) == 2 and "label-table" not in parsed.tables
    assert list(parsed.tables).index("holdout") < list(parsed.tables).index("this-corpus")
    dots = drawn(result, "rates")[0].lines[-1].get_xdata()
    assert sorted(dots) == sorted(result["holdout"]["after"]["requirements"][0]["rates"])


def test_many_labels_are_ranked_by_their_gap(words):
    audit = rba.audit(census(), require={"parity": 0.1}).to_dict()
    worst = audit["requirements"][0]
    assert " ".join(words(audit).tables["gap-table"][1]).startswith(
        f"{worst['label']} {worst['value']:.3f}\xa0✗ 0.4"
    )
    [axes] = drawn(audit, "gaps")
    assert axes.get_yticklabels()[0].get_text() == worst["label"]
    assert axes.lines[-1].get_xdata()[0] == worst["value"]


def test_the_record_stays_text(words):
    file = {"path": AWKWARD[0], "bytes": 3, "sha256": "ab" * 32}
    provenance = {"version": "9.9", "date": "2001-02-03", "command": AWKWARD[1], "inputs": [file]}
    cautions = [{"code": "noise", "message": f"{AWKWARD[0]} --margin"}]
    parsed = words({**summary("income"), "provenance": provenance, "cautions": cautions})
    for text in (AWKWARD[1], file["sha256"], "rba 9.9 on 2001-02-03", cautions[0]["message"]):
        assert text in parsed.text
    assert "img" not in parsed.tags and parsed.tags.count("script") == 1


def test_other_formats_are_refused(tmp_path):
    with pytest.raises(InputError, match="no report for the format 'rba-rule'"):
        render_report({"format": "rba-rule", "format_version": 1})
    with pytest.raises(InputError, match="version 2"):
        render_report({"format": "rba-audit", "format_version": 2})
    with pytest.raises(InputError, match="png or svg"):
        write_report({}, tmp_path, plots="gif")


@pytest.mark.parametrize("kind", ["summary", "sweep", "monitor"])
def test_summaries_with_requirements_on_rates_as_version_0_2_wrote_them_still_render(words, kind):
    """Of simulated people, two of whom are in the group `west`."""
    stored = json.loads((FORMATS / f"{kind}-0.2.0.json").read_text(encoding="utf-8"))
    title = "demographic parity difference" if kind == "sweep" else "impact ratio"
    assert title in words(stored).text.lower() and title in flat(shown(stored, verbose=True)).lower()
    assert all(drawn(stored, figure.name) for figure in document_of(stored).figures())
    assert ("hides the figures of 2 groups (east; west)" in words(stored).text) == (kind == "summary")
