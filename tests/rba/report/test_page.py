"""The pages say what their summaries say, whatever the names and the outcome."""

import copy
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from rba.report.plots import canvas, shares

import rba
from rba.core.errors import InputError
from rba.examples import census, income
from rba.report import plots, sheets
from rba.report.summaries import render_report, write_report
from tests.rba.report.pages import AWKWARD, GROUPS, page, simulated, summary

FORMATS = Path(__file__).parents[2] / "formats"


class Parsed(HTMLParser):
    """A page's tags, its visible text, and the rows of its tables by id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.words, self.tables, self._cell = [], [], {}, None
        self.feed(html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "table":
            self._table = self.tables.setdefault(dict(attributes).get("id"), [])
        elif tag == "tr":
            self._table.append([])
        if tag in ("td", "th"):
            self._cell = self._table[-1]
            self._cell.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._cell = None

    def handle_data(self, data):
        if self.tags[-1:] not in (["style"], ["script"]):
            self.words.append(data)
        if self._cell is not None:
            self._cell[-1] += data


@pytest.fixture
def words(monkeypatch):
    """Renders a summary without drawing its plots, which takes most of the time."""
    monkeypatch.setattr(canvas, "inline_svg", lambda panel, name: "<svg></svg>")
    return lambda result: Parsed(render_report(result))


def drawn(panel):
    axes = Figure().add_subplot()
    panel.draw(axes)
    return axes


@pytest.mark.slow
def test_the_calibration_page_carries_the_verdict_and_every_caution():
    result, parsed = summary("census"), Parsed(page("census"))
    after = result["after"]
    sentences = [after["verdict"]["coverage"], after["verdict"]["meaning"], *result["warnings"]]
    sentences += ["Met on this corpus, by sex: matches the skew", *(w["message"] for w in after["warnings"])]
    for sentence in [*sentences, result["before"]["verdict"]["headline"], *result["notes"]]:
        assert sentence in parsed.text
    assert f"{result['score_lost']:,.2f}" in parsed.text
    assert "law forbids" in parsed.text
    for label in after["labels"]:
        assert label["reason"] is None or label["reason"].capitalize() in parsed.text


@pytest.mark.slow
def test_the_tables_hold_the_summarys_figures():
    result, tables = summary("census"), Parsed(page("census")).tables
    header, *rows = tables["label-table"]
    assert len(rows) == len(result["after"]["labels"])
    shown = dict(zip(header, rows[0], strict=True))
    before, after = (
        next(label for label in result[when]["labels"] if label["label"] == shown["Label"])
        for when in ("before", "after")
    )
    assert shown["Share before"] == f"{before['groups'][shown['Group']]['share']:.1%}"
    assert shown["Share after"] == f"{after['groups'][shown['Group']]['share']:.1%}"
    assert (shown["Before"], shown["After"]) == ("outside", "within")

    assert [row[2] for row in tables["moves"][1:]] == [f"{move['gained']:,}" for move in result["moves"]]
    for table, column, audit in [
        ("this-corpus", 3, result["rule"]["after"]),
        ("holdout", 2, result["holdout"]["after"]),
    ]:
        assert tables[table][1][column].startswith(f"{audit['violations']} of {audit['constrained']}")
    assert [row[0] for row in tables["rates"][1:]] == ["Female", "Male"]
    assert all(len(row) == len(table[0]) for table in tables.values() for row in table)


@pytest.mark.slow
def test_names_stay_text_and_nothing_is_loaded():
    html, plain = page("simulated"), Parsed(page("census"))
    parsed = Parsed(html)
    assert set(parsed.tags) <= set(plain.tags) and parsed.tags.count("script") == 1
    names = {row[0] for row in parsed.tables["label-table"]}
    assert set(AWKWARD) - names == {"bell\x07\u202e"} and r"bell\x07\u202e" in names
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)"', html))


def test_the_scatter_puts_each_checked_label_at_its_shares():
    audit = summary("census")["before"]
    dots = np.vstack([c.get_offsets() for c in drawn(shares.share_scatter(audit, "")).collections[1:]])
    cells = [label["groups"]["Male"] for label in audit["labels"] if label["status"] != "unchecked"]
    assert sorted(dots.tolist()) == sorted([cell["reference_share"], cell["share"]] for cell in cells)


@pytest.mark.slow
def test_plots_are_saved_with_names_as_text_whatever_the_callers_settings(tmp_path):
    audit = rba.audit(*simulated(9, [*GROUPS, "other"]), no_amplification=True).to_dict()
    with matplotlib.rc_context({"text.usetex": True}):
        write_report(audit, tmp_path, plots="svg")
        canvas.save(plots.audit_plots(audit)["worst-labels"], tmp_path / "worst.png")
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


def test_unmet_constraints_lead_the_page(words):
    reference = {"label": ["a", "a", "b", "b"], "group": ["x", "y"] * 2, "count": [50] * 4}
    scores = rba.Choice(np.tile([0.0, -1], (20, 1)), labels=["a", "b"], groups=["x", "y"], group=["x"] * 20)
    result = rba.calibrate(scores, reference, check=True).to_dict()
    text = words(result).text
    assert "it is proved that no answer meets the constraints" in text and "Met on this corpus" not in text
    assert result["faults"][0]["reason"] in text and result["check"]["proved"] in text


def test_a_checker_that_disagrees_overrules_the_solver(words):
    faults = [{"label": None, "reason": "3 known groups were changed"}]
    check = {"feasible": False, "faults": faults, "proved": "Broken.", "score_lost_bound": None}
    text = words({**summary("census"), "check": check}).text
    assert "checker rejects this answer" in text and faults[0]["reason"] in text
    assert "Met on this corpus" not in text


def test_expected_counts_are_called_so(words):
    parsed = words(rba.calibrate(census(), mode="distribution").to_dict())
    assert "by the expected counts" in parsed.text and parsed.tables["this-corpus"][0][3] == "Its top outputs"


def test_checking_nothing_is_no_pass():
    audit = rba.audit(census(), min_predicted=10**6).to_dict()
    parsed = Parsed(render_report(audit))
    assert "neither a pass nor a failure" in parsed.text and "svg" not in parsed.tags


def test_shares_without_counts_and_several_columns_render(words):
    table = {"label": ["a", "a"], "group": ["x", "y"], "share": [0.3, 0.7]}
    audit = rba.audit({**table, "share": [0.1, 0.9]}, table).to_dict()
    assert words(audit).tables["label-table"][1][:5] == ["a", "outside", "y", "70.0%", "90.0%"]
    assert all(drawn(panel).has_data() for panels in plots.audit_plots(audit).values() for panel in panels)
    crossed = words(rba.audit(census(group=("sex", "race"))).to_dict())
    assert {"By sex alone", "By race alone"} <= {row[0] for row in crossed.tables["scale-measured"]}
    assert "Unprotected groups" in crossed.text


@pytest.mark.slow
def test_a_table_that_is_cut_short_says_so(words, monkeypatch):
    audit = copy.deepcopy(summary("census")["before"])
    audit["labels"] = [
        {**audit["labels"][0], "label": f"label {n}"} for n in range(sheets.MOST_ROWS // 2 + 1)
    ]
    monkeypatch.setattr(plots, "audit_plots", lambda _: {})
    assert "These are the first 5,000 of 5,002 rows" in words(audit).text


def test_the_bias_page_shows_the_joint_distribution_and_infinite_values():
    table = {"y": ["a", "b", "a"], "s": [GROUPS[0], GROUPS[0], GROUPS[1]], "count": [30, 50, 20]}
    bias = rba.bias(table, target="y", attribute="s").to_dict()
    parsed = Parsed(render_report(bias))
    assert bias["verdict"]["headline"] in parsed.text
    assert {row[0]: row[5] for row in parsed.tables["values"][1:]} == {GROUPS[0]: "0.032", GROUPS[1]: "∞"}
    joint, given = (drawn(panel).collections[0].get_array() for panel in plots.bias_plots(bias)["joint"])
    assert sorted(joint.ravel()) == [0, 0.2, 0.3, 0.5] and given.sum(axis=1).tolist() == [1, 1]


@pytest.mark.slow
def test_a_sweep_of_a_rate_plots_that_rate(words):
    sweep = rba.sweep(income(), require={"parity": 0.05}).to_dict()
    assert words(sweep).tables["runs"][0][:3] == ["Limit", "Parity before", "Parity after"]
    lines = {line.get_label(): line for line in drawn(plots.sweep_plots(sweep)["sweep"][0]).lines}
    assert all(0 < value <= limit for limit, value in lines["This corpus"].get_xydata())


def test_the_sweep_plots_each_margin(words):
    sweep = rba.sweep(*simulated(3), margins=[0.3, 0.1]).to_dict()
    assert [row[0] for row in words(sweep).tables["runs"]] == ["Margin", "0.3", "0.1"]
    lines = {line.get_label(): line for line in drawn(plots.sweep_plots(sweep)["sweep"][0]).lines}
    expected = [[run["margin"], run["after"]["amplification"]] for run in sweep["runs"][::-1]]
    assert lines["This corpus"].get_xydata().tolist() == expected


@pytest.mark.parametrize("kind", ["audit", "bias", "summary", "sweep"])
def test_stored_summaries_still_render(words, kind):
    stored = json.loads((FORMATS / f"{kind}-v1.json").read_text(encoding="utf-8"))
    assert (stored.get("corpus") or stored["verdict"]["coverage"]) in words(stored).text


def test_a_yes_or_no_shows_each_groups_rates_and_threshold(words):
    result = summary("income")
    parsed = words(result)
    for row in parsed.tables["yes-no"][1:]:
        group = row[0].split()[0]
        before, after = (
            audit["labels"][1]["groups"][group] for audit in (result["before"], result["rule"]["after"])
        )
        assert all(f"{cell['selection_rate']:.1%}" in row[1] for cell in (before, after))
        assert row[2] == f"{1 - before['false_negative_rate']:.1%} → {1 - after['false_negative_rate']:.1%}"
        assert row[4] == f"{result['rule']['cutoffs'][group]:.3f}"
    assert len(parsed.tables["yes-no"]) == 3 and "label-table" not in parsed.tables
    assert list(parsed.tables).index("holdout") < list(parsed.tables).index("this-corpus")
    dots = drawn(plots.calibration_plots(result)["rates"][0]).lines[-1].get_xdata()
    assert sorted(dots) == sorted(result["after"]["requirements"][0]["rates"])


def test_many_labels_are_ranked_by_their_gap(words):
    audit = rba.audit(census(), require={"parity": 0.1}).to_dict()
    worst = audit["requirements"][0]
    assert words(audit).tables["gap-table"][1] == [worst["label"], f"{worst['value']:.3f}\xa0✗"]
    axes = drawn(plots.audit_plots(audit)["gaps"][0])
    assert (axes.get_yticklabels()[0].get_text(), axes.lines[-1].get_xdata()[0]) == (
        worst["label"],
        worst["value"],
    )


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
