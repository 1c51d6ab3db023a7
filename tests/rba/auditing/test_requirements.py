"""Audits by requirements, and their warnings. The data is simulated."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import rba
from rba.auditing import Tally, audit_tally
from rba.constraints.options import Constraints
from rba.core.decisions import Truth
from rba.files.output import to_json
from tests.rba.auditing.builders import audit_counts, entry, reference, tally_rows, warnings
from tests.rba.auditing.test_tally import REFERENCE, rows, simulated

EVERYTHING = Constraints(margin=0.05, require={"floor": 0.9, "impact": 0.9, "odds": 0.05}, total={"a": 100})


def text(tally, held=REFERENCE):
    return to_json(audit_tally(tally, held, EVERYTHING).to_dict())


@pytest.mark.parametrize("multi_label", [False, True])
def test_tallies_of_parts_add_up_after_pickling(multi_label):
    (label, group), (true_label, true_group) = simulated(multi_label)

    def tally(part, order):
        true = Truth(rows(true_label[part], true_group[part]), True, True)
        result = Tally.of(rows(label[part], group[part], order), true, first=part.start)
        return pickle.loads(pickle.dumps(result))

    first, second = tally(slice(0, 250), range(5)), tally(slice(250, 600), [4, 2, 0, 1, 3])
    alone = text(first)
    assert text(first + second) == text(tally(slice(0, 600), range(5)))
    assert text(first) == alone


def test_a_long_batch_counts_as_its_short_pieces_do():
    (label, group), (true_label, true_group) = simulated(False, items=3000)
    weights = np.random.default_rng(0).integers(4, size=3000)

    def counted(part):
        true = Truth(rows(true_label[part], true_group[part]), True, True)
        return Tally.of(rows(label[part], group[part]), true, weights[part], sampled=True)

    pieces = map(counted, np.split(np.arange(3000), 10))
    assert text(counted(slice(None))) == text(sum(pieces, Tally()))


def test_the_edge_is_inside_exactly():
    table = {"yes": [30, 10], "no": [70, 90]}
    for name, limit, beyond in (("parity", 0.2, 0.19999999999999), ("impact", 1 / 3, 0.33333333333334)):
        assert audit_counts(table, table, positive="yes", require={name: limit}).passed
        assert audit_counts(table, table, positive="yes", require={name: beyond}).passed is False


def test_sampling_weights_are_no_more_evidence_than_their_rows():
    labels, group = ["yes"] * 30 + ["no"] * 50, ["a", "a", "b"] * 10 + ["a", "b"] * 25
    options = {"group": group, "positive": "yes", "require": {"parity": 0.1}, "margin": 0.1}
    training = (["yes", "no"] * 100, ["a", "a", "b", "b"] * 50)
    plain, heavy = (rba.audit(labels, training, weight=weight, **options) for weight in (None, [1000] * 80))
    counted = rba.audit({"label": labels, "count": [1000] * 80}, training, **options)
    assert (plain.conclusive, heavy.conclusive, counted.conclusive) == (0, 0, 2)
    for key in ("interval", "rate_interval"):
        assert entry(heavy, "yes")["groups"]["a"][key] == pytest.approx(
            entry(plain, "yes")["groups"]["a"][key]
        )
    assert heavy.intervals["deviation"] == pytest.approx(plain.intervals["deviation"], abs=0.02)
    scores = rba.load(
        np.where(np.array(labels) == "yes", 0.9, 0.1), group=group, positive="yes", weight=[1000] * 80
    )
    assert rba.audit(scores, require={"parity": 0.1}).conclusive == 0


def test_a_weight_on_a_sequence_counts_for_each_of_its_tokens():
    emissions, group = np.random.default_rng(0).normal(size=(40, 3, 2)), ["a", "b"] * 20
    weight, options = (
        np.arange(40) % 3 + 1,
        {"labels": ["x", "y"], "groups": ["a", "b"], "transitions": np.zeros((2, 2))},
    )
    chains = (
        rba.load(rba.Chain(emissions, lengths=[3] * 40, group=group, **options), weight=weight),
        rba.load(
            rba.Chain(
                emissions.repeat(weight, axis=0),
                lengths=[3] * weight.sum(),
                group=np.repeat(group, weight),
                **options,
            )
        ),
    )
    weighted, repeated = (rba.audit(each, require={"parity": 0.5}) for each in chains)
    ours, theirs = weighted.requirements[0], repeated.requirements[0]
    assert ours | {"interval": theirs["interval"]} == theirs and weighted.items == 3 * weight.sum()
    assert ours["interval"][1] > theirs["interval"][1]


def test_a_column_alone_leaves_out_the_items_that_lack_it():
    table = {
        "label": ["yes", "no"] * 100 + ["yes"] * 50,
        "sex": ["f", "f", "m", "m"] * 50 + ["f"] * 50,
        "age": ["old"] * 100 + ["young"] * 100 + [None] * 50,
    }
    audit = rba.audit(table, group=("sex", "age"), each_group=True, positive="yes", require={"parity": 0.1})
    by_age = audit.attributes["age"]
    assert ([group["group"] for group in by_age.groups], by_age.ungrouped) == (["old", "young"], 50)
    assert by_age.passed and (audit.passed, audit.requirements[0]["attribute"]) == (False, "sex")
    assert audit.requirements[0]["value"] == pytest.approx(100 / 150 - 0.5)


def test_intersections_are_no_violation_where_each_column_is_held_alone():
    cells = {("f", "old"): 40, ("f", "young"): 10, ("m", "old"): 10, ("m", "young"): 40}
    sex, age = zip(*cells, strict=True)
    table, training = (
        {"label": ["x"] * 4, "sex": sex, "age": age, "count": n} for n in ([*cells.values()], [25] * 4)
    )
    alone, together = (
        rba.audit(table, training, group=("sex", "age"), each_group=each) for each in (True, False)
    )
    assert (alone.passed, alone.violations, entry(alone, "x")["status"]) == (True, 0, "within")
    assert (together.passed, together.violations) == (False, 1)


def test_a_pass_by_relabelling_peoples_groups_fails_by_their_true_ones():
    people = {("cook", "woman", "cook", "woman"): 50, ("cook", "man", "cook", "woman"): 40}
    tally = tally_rows(people | {("cook", "man", "cook", "man"): 10})
    audit = audit_tally(tally, reference({"cook": [50, 50]}), Constraints())
    assert (audit.violations, audit.passed, audit.conclusive) == (0, False, 1)
    assert audit.verdict["headline"].startswith("By true group") and "--blind" in audit.verdict["meaning"]
    assert audit_tally(tally, reference({"cook": [50, 50]}), Constraints(), by_true_group=False).passed


FLAGS = {
    **{("flag", "man", "flag"): 200, ("flag", "man", "clear"): 160, ("clear", "man", "clear"): 340},
    **{("flag", "woman", "flag"): 100, ("flag", "woman", "clear"): 80, ("clear", "woman", "clear"): 420},
    **{("clear", "man", "flag"): 100, ("clear", "woman", "flag"): 160},
}


def flagged(**options):
    return audit_tally(
        tally_rows(FLAGS), reference({"flag": [360, 180], "clear": [440, 580]}), Constraints(**options)
    )


def test_false_positives_that_differ_are_named_though_the_error_rates_do_not():
    audit = flagged()
    assert audit.groups[0]["error_rate"] == pytest.approx(audit.groups[1]["error_rate"], abs=0.02)
    assert "false positive rate is 32% for man and 16% for woman" in warnings(audit)["error_gap"]
    assert "--require odds=" in warnings(audit)["error_gap"]
    assert "error_gap" not in warnings(flagged(require={"odds": 0.5}))
    assert {gap["name"]: gap["value"] for gap in audit.gaps}["parity"] == pytest.approx(360 / 800 - 180 / 760)


def test_an_adverse_label_turns_the_warnings_round():
    assert "'flag' is 24% for woman and 45% for man" in warnings(flagged())["selection_gap"]
    assert "'flag' is 45% for man and 24% for woman" in warnings(flagged(adverse="flag"))["selection_gap"]
    spared = flagged(adverse="flag", positive="flag", require={"impact": 0.8}).requirements[0]
    assert (spared["among"], spared["value"]) == ("spared", pytest.approx(0.55 / (580 / 760)))

    training = {"flag": [970, 30], "clear": [9700, 300]}
    fewer, more = ({"flag": [1000 - n, n], "clear": [9700, 300]} for n in (0, 75))
    for table, loses_a_benefit in ((fewer, True), (more, False)):
        assert ("shut_out" in warnings(audit_counts(training, table))) == loses_a_benefit
        assert ("shut_out" in warnings(audit_counts(training, table, adverse="flag"))) != loses_a_benefit


def test_an_even_target_that_is_missed_leads_with_the_deviation():
    audit = audit_counts(
        {"accountant": [50, 50], "cook": [500, 500]}, {"accountant": [200, 0], "cook": [900, 1100]}
    )
    assert audit.amplification == 0
    assert audit.verdict["meaning"].startswith("man is 100% of accountant, against 50%")


def test_a_small_group_is_said_to_be_unchecked():
    table, groups = {"yes": [50, 50, 3], "no": [50, 50, 6]}, ("a", "b", "c")
    audit = audit_counts(table, table, groups, require={"parity": 0})
    assert audit.passed and "c has under 30 items" in warnings(audit)["small_groups"]
    assert audit_counts(table, table, groups, require={"parity": 0}, min_group=9).passed is False


def test_a_rule_audits_in_python():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b"], 400)
    p = rng.random(400) * np.where(group == "a", 1, 0.7)
    corpus = rba.load(p, group=group, positive="yes")
    result = rba.calibrate(corpus, require={"parity": 0.02})
    rule = result.rule
    for traffic, options in (
        (corpus, {}),
        (rule.apply(p, group=group), {}),
        (rule.apply(p, group=group).labels, {"group": group}),
    ):
        assert rba.audit(traffic, rule=rule, **options).requirements == result.rule_after.requirements
    with pytest.raises(rba.InputError, match="leave out --require"):
        rba.audit(corpus, rule=rule, require={"parity": 0.5})
    with pytest.raises(rba.InputError, match="version 1"):
        rba.audit(corpus, rule=replace(rule, requirements=None))
