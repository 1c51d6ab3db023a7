import math

import pytest

import rba
from rba.auditing import measure_bias, table_bias
from rba.core.errors import InputError
from rba.inputs.reader import read_table
from tests.rba.auditing.builders import counts, warnings


def bias_of(columns, attributes=("a",), **options):
    return table_bias(read_table(columns), target="y", attributes=attributes, **options)


def sizes(bias):
    return {entry["value"]: entry["items"] for entry in bias.values}


def test_the_figures_of_a_small_table():
    bias = measure_bias(counts({"land": [45, 5, 50], "water": [5, 45, 50]}, "abc"))
    assert bias.magnitude == pytest.approx({"a": 0.5108, "b": 0.5108, "c": 0}, abs=5e-5)
    assert (bias.prevalence, bias.infinite) == (0.5, [])
    assert bias.alignment == {"aligned": 0.45, "conflicting": 0.05, "neutral": 0.5}
    assert [step["prevalence"] for step in bias.curve] == [0.5, 0]
    assert bias.joint["b"] == {"land": 5, "water": 45} and bias.values[1]["label"] == "water"
    assert bias.entropy == pytest.approx(math.log(2)) and bias.conditional_entropy < bias.entropy


def test_an_infinite_magnitude_is_null_and_listed():
    table = counts({"x": [40, 0], "y": [40, 20]})
    bias = measure_bias(table)
    assert bias.magnitude["woman"] is None and bias.infinite == ["woman"] and bias.prevalence == 0.2
    assert (
        "woman (never x)" in warnings(bias)["infinite"] and measure_bias(table, smoothing=0.5).infinite == []
    )


def test_low_prevalence_does_not_hide_a_gap_and_small_counts_are_called_noise():
    bias = measure_bias(counts({"high": [300, 110, 3], "low": [700, 890, 2]}, "abc"))
    assert bias.prevalence < 0.01
    assert (
        "high for 11% of the items where group is b, and 30% where it is a" in warnings(bias)["selection_gap"]
    )
    assert "noise: c." in warnings(bias)["small_counts"]
    assert warnings(measure_bias(counts({"high": [300, 310], "low": [700, 690]}))) == {}


def test_a_count_column_stands_for_rows():
    counted = bias_of({"y": [0, 0, 1, 1], "a": list("pqpq"), "Count": [3, 1, 1, 2]})
    spelled = bias_of({"y": [0, 0, 0, 0, 1, 1, 1], "a": list("pppqpqq")})
    assert counted.values == spelled.values and "'Count'" in counted.notes[0]


def test_an_empty_cell_leaves_the_row_out_of_its_own_column_only():
    bias = bias_of({"y": [0, 1, 0, 1, 1], "a": list("ppqqq"), "b": ["r", "s", "r", "s", None]}, ["a", "b"])
    assert (bias.items, bias.attributes["a"].items, bias.attributes["b"].items) == (4, 5, 4)
    assert "1 row with an empty cell" in bias.notes[0]


def test_intersections_stay_distinct():
    assert len(bias_of({"y": [0, 1], "a": ["p & q", "p"], "b": ["r", "q & r"]}, ["a", "b"]).magnitude) == 2


def test_an_edge_starts_its_bin():
    bias = bias_of({"y": [0, 1, 0, 1, 0], "a": [24.9, 25, 44, 45, None]}, bins=[25, 45])
    assert sizes(bias) == {"under 25": 1, "25 to under 45": 2, "45 and over": 1}


def test_equal_bins_weigh_counts_and_keep_ties_together():
    assert list(sizes(bias_of({"y": [0, 1] * 50, "a": list(range(100))}, bins=4)).values()) == [25] * 4
    heavy = {"y": [0, 1] * 3, "a": [0, 1, 2, 3, 4, 5], "count": [95, 1, 1, 1, 1, 1]}
    assert sizes(bias_of(heavy, bins={"A": 4})) == {"under 1": 95, "1 and over": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": ["b"]}, "no column 'b'"),
        ({"attributes": ["y"]}, "other than the target"),
        ({"attributes": ["same"]}, "only the value '1'"),
        ({"attributes": ["same"], "bins": 2}, "one value cannot be binned"),
        ({"bins": 2}, "nothing to bin"),
        ({"bins": {"a": 2}}, "row 1, column 'a'"),
        ({"bins": {"n": 2}}, "neither the target nor an attribute"),
        ({"attributes": ["n"], "bins": 1}, "from 2"),
        ({"attributes": ["n"], "bins": [3, 2]}, "rising numbers"),
        ({"count": "n"}, "row 1, column 'n'"),
        ({"threshold": -1}, "threshold"),
        ({"base": 10}, "nats"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        bias_of({"y": [0, 1], "a": ["p", "q"], "n": [-1, 2], "same": [1, 1]}, **options)


@pytest.mark.parametrize("attributes", [("a",), ("a", "b")])
def test_bins_name_a_stray_text_cell(attributes):
    columns = {"y": list("xyxy"), "a": ["20", "30", "?", "50"], "b": [1, 2, 3, 4]}
    with pytest.raises(InputError, match=r"row 3.*column 'a'.*'\?' is not a number"):
        bias_of(columns, attributes, bins=2)


@pytest.mark.parametrize("sets", [["cup|dog", "dog", "", "cup"], [["cup", "dog"], ["dog"], [], ["cup"]]])
def test_each_label_of_a_set_counts(sets):
    table = read_table({"labels": sets, "a": ["m", "m", "m", "w"], "count": [2, 1, 7, 5]})
    flat = bias_of({"y": ["cup", "dog", "dog", "cup"], "a": ["m", "m", "m", "w"], "count": [2, 2, 1, 5]})
    bias = table_bias(table, target="labels", attributes=["a"])
    assert sizes(bias) == {"m": 5, "w": 5} and bias.joint == flat.joint
    assert any("1 row with an empty cell" in note for note in bias.notes)


@pytest.mark.parametrize("split", [False, True])
def test_a_set_counts_by_its_values_under_any_name_and_as_an_attribute(split):
    tags, single = ["a|b", "a", "b", "a|b"], list("xyyx")
    columns = {"tags": [cell.split("|") for cell in tags] if split else tags, "s": single, "o": list("ppqq")}
    as_target = rba.bias(columns, target="tags", attribute="s")
    assert as_target.joint == {"x": {"a": 2, "b": 2}, "y": {"a": 1, "b": 1}}
    as_attribute = rba.bias(columns, target="s", attribute=["tags", "o"])
    assert as_attribute.attributes["tags"].joint == {"a": {"x": 2, "y": 1}, "b": {"x": 2, "y": 1}}
    assert as_attribute.attributes["o"].items == 4
    assert sizes(as_attribute) == {"a & p": 2, "a & q": 1, "b & p": 1, "b & q": 2}
