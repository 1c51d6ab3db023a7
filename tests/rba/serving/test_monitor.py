"""When the monitor raises an alarm, what it says, and what it refuses."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import rba
from rba.cli import main
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.report.summaries import render_report
from rba.serving.evidence import PRIOR_ITEMS, Proportions, Suspect, refuted
from rba.serving.monitor import review
from scripts.studies.monitor import IMPACT, PARITY, first_alarm, rates, traffic

LABELS, GROUPS = ("no", "yes"), ("a", "b")
EVEN = Reference.from_shares(LABELS, GROUPS, [[0.5, 0.5]] * 2)


def rule(reference=EVEN, **options):
    constraints = Constraints(**{"require": {"parity": 0.05}, "positive": "yes"} | options)
    return rba.Rule(
        labels=LABELS,
        groups=reference.groups,
        offsets=np.zeros((2, len(reference.groups))),
        requirements=constraints.to_dict(),
        reference=reference,
        positive="yes",
        scale=1.0,
    )


def decisions(*spells):
    """Each spell is (items, rate of a, rate of b), met without chance in each 20 rows."""
    row = np.arange(sum(spell[0] for spell in spells))
    rate = np.concatenate([np.tile(spell[1:], spell[0] // 2) for spell in spells])
    label = np.where(row // 2 % 10 < 10 * rate, "yes", "no")
    return pd.DataFrame({"label": label, "group": np.array(GROUPS)[row % 2]})


SHIFTED = decisions((4000, 0.4, 0.4), (2000, 0.6, 0.3))


def test_an_alarm_names_the_rows_that_raised_it_and_their_figure():
    [alarm] = rba.monitor(rule(), SHIFTED).alarms
    assert (alarm["name"], alarm["label"], alarm["groups"]) == ("parity", "yes", ["b", "a"])
    assert 3000 < alarm["since"] < 4100 and 4000 < alarm["item"] < 5000
    seen = (
        SHIFTED[alarm["since"] - 1 : alarm["item"]].groupby("group").label.agg(lambda x: (x == "yes").mean())
    )
    assert alarm["value"] == pytest.approx(seen["a"] - seen["b"])
    assert f"of 'yes' was {seen['b']:.1%} for b and {seen['a']:.1%} for a" in alarm["message"]


def test_a_longer_log_keeps_its_alarm_and_a_healthy_one_has_none():
    mended = rba.monitor(rule(), decisions((4000, 0.4, 0.4), (2000, 0.6, 0.3), (20000, 0.4, 0.4)))
    assert mended.alarms == rba.monitor(rule(), SHIFTED).alarms
    assert mended.requirements[0]["value"] == pytest.approx(0.3 * 2000 / 26000)
    assert rba.monitor(rule(), SHIFTED[:4000]).alarms == []


@pytest.mark.parametrize(
    ("options", "alarms"),
    [
        ({"require": {"impact": 0.8}}, [("impact", "yes", ["b", "a"])]),
        ({"require": {"impact": 0.8}, "adverse": "yes"}, []),
        ({"require": {"shares": 0.05}}, [("shares", "yes", ["a"])]),
        ({"require": {"floor": 0.9}}, [("floor", "yes", ["b"])]),
        ({"require": {"floor": 0.6, "parity": 0.1}}, []),
    ],
)
def test_each_family_has_its_own_alarm(options, alarms):
    found = rba.monitor(rule(**options), decisions((6000, 0.2, 0.1))).alarms
    assert [(each["name"], each["label"], each["groups"]) for each in found] == alarms


def test_error_rates_are_watched_on_the_rows_whose_truth_is_known():
    table = decisions((2000, 0.7, 0.7), (2000, 0.4, 0.1), (2000, 0.1, 0.9))
    table["true_label"] = ["yes"] * 2000 + ["no"] * 2000 + [None] * 2000
    both = rule(require={"opportunity": 0.05, "odds": 0.05})
    result = rba.monitor(both, table)
    assert [(each["name"], each["among"], each["groups"]) for each in result.alarms] == [
        ("odds", "false", ["b", "a"])
    ]
    assert [each["value"] for each in result.requirements] == pytest.approx([0, 0.3])
    with pytest.raises(InputError, match="opportunity: it needs the true labels"):
        rba.monitor(both, SHIFTED)
    partly = rba.monitor(rule(require={"parity": 0.5, "odds": 0.1}, total="keep"), SHIFTED)
    assert [each["name"] for each in partly.unwatched] == ["odds", "total"]


def test_each_column_is_watched_on_its_own_with_intersections_that_are_new():
    seen = Reference.blank(
        ["a & old", "a & young", "b & old"], {"sex": ("a", "a", "b"), "age": ("old", "young", "old")}
    )
    crossed = replace(rule(seen, each_group=True), group_columns=("sex", "age"))
    table = decisions((2000, 0.6, 0.2)).rename(columns={"group": "sex"})
    table["age"] = np.where(np.arange(2000) // 20 % 2, "old", "young")
    [alarm] = rba.monitor(crossed, table).alarms
    assert (alarm["attribute"], alarm["groups"]) == ("sex", ["b", "a"])


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00", "number", "datetime"])
def test_rows_are_put_in_the_order_of_their_times(form):
    times = pd.date_range("2025-01-01", periods=len(SHIFTED), freq="min")
    times = {"number": np.arange(len(times)) / 2, "datetime": times}.get(form, times.strftime(form))
    [alarm] = rba.monitor(rule(), SHIFTED.assign(at=times).sample(frac=1, random_state=0), time="at").alarms
    assert alarm["value"] == rba.monitor(rule(), SHIFTED).alarms[0]["value"]
    assert type(times[0])(alarm["time"]) == times[alarm["item"] - 1]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (SHIFTED.assign(at="03/04/2025"), {"time": "at"}, "row 1.*is no time"),
        (SHIFTED.assign(at=[None] + ["2025-01-01"] * 5999), {"time": "at"}, "row 1.*is empty"),
        (SHIFTED.assign(at="2025-02-30"), {"time": "at"}, "a date that does not exist"),
        (SHIFTED.assign(count=2), {}, "counts or weights"),
        (SHIFTED.replace("no", "maybe"), {}, "'maybe' is not among the rule's"),
        (SHIFTED.replace("b", "c"), {}, "the group 'c'"),
        (SHIFTED[:40], {}, "two groups of 30, so wait for more"),
        (SHIFTED, {"confidence": 95}, "such as 0.95"),
        (SHIFTED, {"state": "state.db"}, "give --predictions or --state"),
        (None, {"state": "state.db", "time": "at"}, "holds its own order"),
    ],
)
def test_refusals(table, options, cause):
    with pytest.raises(InputError, match=cause):
        rba.monitor(rule(), table, **options)


def test_a_rule_of_version_1_is_refused():
    with pytest.raises(InputError, match="version 1"):
        rba.monitor(replace(rule(), requirements=None, reference=None), SHIFTED)


def test_a_state_is_read_as_its_decisions_are(tmp_path):
    rng, state = np.random.default_rng(0), tmp_path / "state.db"
    decided = rba.Stream(rule(), state).decide(rng.normal(size=300), group=rng.choice(GROUPS, 300))
    stored, given = (
        rba.monitor(rule(), state=state),
        rba.monitor(rule(), decided.labels, group=decided.groups),
    )
    assert (stored.items, stored.alarms) == (300, [])
    assert stored.requirements[0]["so_far"]["value"] == given.requirements[0]["so_far"]["value"]
    with pytest.raises(InputError, match="another rule"):
        rba.monitor(rule(require={"parity": 0.1}), state=state)


@pytest.mark.parametrize("constraints", [PARITY, IMPACT])
def test_a_claim_is_refuted_just_when_no_proportions_on_its_edge_are_plausible(constraints):
    factor, gap = (1, 0.05) if constraints is PARITY else (0.8, 0)
    claim = Suspect(*(np.array([[each]]) for each in (0, 1, factor, gap, 0)))
    rate = np.linspace(0.0626, 0.9999, 1500)

    def evidence(hits, size, p):
        mixed = stats.betabinom.logpmf(hits, size, PRIOR_ITEMS * p, PRIOR_ITEMS * (1 - p))
        return mixed - stats.binom.logpmf(hits, size, p)

    for size, hits in [((400, 400), (200, 90)), ((3000, 60), (1500, 0)), ((80, 5000), (80, 1000))]:
        least = (
            evidence(hits[0], size[0], rate) + evidence(hits[1], size[1], claim.factor * rate - claim.gap)
        ).min()
        sides = [
            Proportions(np.array([[float(k)]]), np.array([[float(n)]]))
            for k, n in zip(hits, size, strict=True)
        ]
        assert [refuted(claim, *sides, np.exp(step - least)).item() for step in (0.05, -0.05)] == [
            True,
            False,
        ]


@pytest.mark.slow
def test_traffic_on_the_very_edge_rarely_raises_an_alarm_and_beyond_it_does():
    rng = np.random.default_rng(0)
    edge, beyond = (
        [first_alarm(traffic(rng, (15000, rates(0.25, low))), PARITY) < np.inf for _ in range(runs)]
        for low, runs in ((0.2, 100), (0.15, 10))
    )
    assert sum(edge) <= 5 and all(beyond)


@pytest.mark.slow
def test_the_command_exits_3_on_an_alarm_and_writes_a_page(tmp_path):
    rule().save(tmp_path / "rule.json")

    def run(table, *more):
        table.to_csv(tmp_path / "log.csv", index=False)
        words = ["monitor", tmp_path / "rule.json", "--predictions", tmp_path / "log.csv", *more]
        return CliRunner().invoke(main, list(map(str, words)))

    healthy, broken = run(SHIFTED[:4000], "--json"), run(SHIFTED, "--out", tmp_path / "out")
    assert (healthy.exit_code, json.loads(healthy.stdout)["alarms"]) == (0, [])
    assert broken.exit_code == 3 and "1 alarm in 6,000 decisions" in broken.stdout
    page = (tmp_path / "out/report.html").read_text()
    assert "First alarm" in page and "Limit 0.05" in page


@pytest.mark.slow
def test_names_stay_text_in_the_page():
    name = "<img src=x>$"
    result = rba.monitor(rule(Reference.blank(["a", name])), SHIFTED.replace("b", name))
    page = render_report(result.to_dict())
    assert "<img" not in page and "&lt;img src=x&gt;$" in page


def test_a_rule_of_totals_alone_has_nothing_to_watch():
    corpus = rba.load(np.linspace(0.1, 0.9, 80), group=np.tile(GROUPS, 40), positive="yes")
    with pytest.raises(InputError, match="only totals"):
        rba.monitor(rba.calibrate(corpus, total={"yes": 20}).rule, SHIFTED)


def test_a_rule_with_weights_is_watched_with_a_warning():
    assert not rba.monitor(rule(), SHIFTED).warnings
    [warning] = rba.monitor(replace(rule(), fitted={"weighted": True}), SHIFTED).warnings
    assert "weights" in warning


def test_one_group_among_many_is_named():
    log = traffic(np.random.default_rng(0), (60_000, rates(*[0.4] * 77, 0.05, *[0.4] * 122)))
    [alarm] = review(log, PARITY, 0.95).alarms
    assert alarm["groups"][0] == "g77"
