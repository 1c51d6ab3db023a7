"""Audits within strata. The counts are made up."""

import pytest

import rba
from tests.rba.auditing.builders import warnings


def audit(hired, **options):
    """`hired` maps (job, sex) to those hired and those who applied."""
    rows = [
        {"job": job, "sex": sex, "label": label, "count": count}
        for (job, sex), (got, applied) in hired.items()
        for label, count in (("yes", got), ("no", applied - got))
    ]
    return rba.audit(rows, group="sex", within="job", positive="yes", **options)


OPPOSITE = {("a", "f"): (100, 500), ("a", "m"): (300, 500), ("b", "f"): (300, 500), ("b", "m"): (100, 500)}
SIMPSON = {("a", "f"): (90, 900), ("a", "m"): (10, 100), ("b", "f"): (60, 100), ("b", "m"): (540, 900)}
EVEN = dict.fromkeys(OPPOSITE, (200, 500))


@pytest.mark.parametrize("require", [None, {"parity": 0.05}])
@pytest.mark.parametrize(
    ("hired", "codes"), [(OPPOSITE, {"pooling_hides_gap"}), (SIMPSON, {"pooling_makes_gap"}), (EVEN, set())]
)
def test_a_pooled_figure_that_misleads_is_named(hired, codes, require):
    result = audit(hired, require=require)
    assert warnings(result).keys() == codes
    assert result.passed is (require and hired is not OPPOSITE)


def test_each_stratum_is_shown_with_its_interval_and_its_selection_table():
    result = audit(OPPOSITE, require={"parity": 0.05})
    for row in result.requirements[0]["strata"]:
        assert row["interval"][0] < row["value"] == pytest.approx(0.4) and row["interval"][0] > 0.3
    ratios = {(row["stratum"], row["group"]): row["impact_ratio"] for row in result.selection}
    assert ratios == pytest.approx(
        {(None, "f"): 1, (None, "m"): 1, ("a", "f"): 1 / 3, ("a", "m"): 1, ("b", "f"): 1, ("b", "m"): 1 / 3}
    )
    assert result.cells[0] == {"group": "f & a", "rows": 500}
    assert [group["group"] for group in result.groups] == ["f", "m"] and not result.attributes


def test_a_stratum_too_small_to_check_is_listed():
    result = audit(EVEN | {("c", "f"): (1, 3), ("c", "m"): (2, 4)}, require={"parity": 0.05})
    assert result.passed and "1 of the strata (c)" in warnings(result)["unchecked_strata"]
    assert "in 2 of the 3 strata of job" in result.verdict["coverage"]


def test_items_without_a_stratum_are_said_to_be_in_none():
    result = audit(EVEN | {(None, "f"): (0, 40), (None, "m"): (40, 40)}, require={"parity": 0.05})
    assert result.passed and "the 80 items with an empty job" in warnings(result)["unchecked_strata"]
