import re

from rba.report.scorecard import scorecard
from rba.report.terminal_lead import scores

from rba.auditing import measure_bias
from rba.report import terminal
from rba.report.document import figure
from rba.report.terminal import render_text, stack
from tests.rba.auditing.builders import audit_counts, counts

TRAINING = {"yes": [430, 100], "no": [570, 900]}
SKEWED = {"yes": [500, 30], "no": [500, 970]}


def rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_the_report_holds_the_verdict_every_warning_and_the_worst_label():
    audit = audit_counts(TRAINING, SKEWED | {"new": [1, 1]})
    text = render_text(terminal.audit_report(audit.to_dict(), verbose=True))
    for sentence in [*audit.verdict.values(), *(warning["message"] for warning in audit.warnings)]:
        assert sentence in " ".join(text.split())
    assert ["yes", "man", "81.1%", "94.3%", "92-97%", "530", "outside"] in rows(text)
    assert "1 label not in the reference: new" in text


def test_before_and_after_share_a_row():
    before, after = audit_counts(TRAINING, SKEWED).to_dict(), audit_counts(TRAINING, TRAINING).to_dict()
    parts = terminal.worst_labels(before, after), terminal.group_rates(before, after)
    found = rows(render_text(stack(scores(scorecard([before, after]), ["Before", "After"]), *parts)))
    assert ["Labels outside", "none", "1 of 2", "0 of 2"] in [row[:4] for row in found]
    assert ["yes", "man", "81.1%", "94.3%", "81.1%", "530", "within"] in found
    assert ["woman", "1,000", "50.0%", "10.0%", "3.0%", "10.0%"] in found


def test_long_names_push_out_optional_columns_and_stay_whole():
    label = "Machine-operator-or-inspector-II"
    text = render_text(
        terminal.worst_labels(
            audit_counts({label: [50, 50]}, {label: [90, 10]}, ("White & Male", "x")).to_dict()
        )
    )
    assert [label, "White & Male", "50.0%", "90.0%", "outside"] in rows(text)


def test_names_stay_text():
    label, group = "[bold]=1+1[/bold]:smile:", "\x1b[2J\u202ex"
    table = {label: [90, 10], "b": [10, 90]}
    audit = audit_counts({label: [50, 50]}, table, (group, "[/x]"))
    for text in (
        str(audit),
        str(measure_bias(counts(table, (group, "[/x]")), target="[/t]", attribute="[/a]")),
    ):
        assert label in text and r"\x1b[2J\u202ex" in text and "\x1b" not in text


def test_an_audit_of_nothing_still_prints():
    assert str(audit_counts(TRAINING, {"yes": [0, 0]})).startswith("No label could be checked")


def test_a_wide_table_shows_what_each_value_leans_to():
    table = {f"l{i}": [100 if i == g % 6 else 10 for g in range(20)] for i in range(6)}
    text = str(measure_bias(counts(table, [f"v{g}" for g in range(20)])))
    assert ["v1", "150", "l1", "66.7%"] in [row[:4] for row in rows(text)] and "and 8 more values" in text


def test_no_negative_zero():
    assert [figure(x, "+.3f") for x in (-1e-9, -0.002, None)] == ["+0.000", "-0.002", "-"]
