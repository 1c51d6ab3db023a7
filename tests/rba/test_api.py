import json

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.calibration import loans
from tests.rba.calibration.loans import COUNTS, GROUPS, LABELS

DATA = loans.sample()
NAMES = {"labels": LABELS, "groups": GROUPS}
TRAIN = pd.DataFrame(
    [(label, group) for label, row in COUNTS.items() for group, count in row.items() for _ in range(count)],
    columns=["outcome", "sex"],
)
FRAME = pd.DataFrame(DATA.p, columns=LABELS, index=np.arange(400)[::-1] + 1000)
SEX, TRUTH = pd.Series(DATA.group, FRAME.index), pd.Series(DATA.truth, FRAME.index)
SHARES = {label: {group: count / 1000 for group, count in row.items()} for label, row in COUNTS.items()}
PAIR = (TRAIN.outcome, TRAIN.sex)

FORMS = {
    "lists": lambda: rba.load(
        DATA.p.tolist(), COUNTS, labels=LABELS, group=list(SEX), true_label=list(TRUTH)
    ),
    "arrays": lambda: rba.load(DATA.p, PAIR, labels=LABELS, group=DATA.group, true_label=DATA.truth),
    "frames": lambda: rba.load(FRAME.assign(sex=SEX, outcome=TRUTH), TRAIN, group="sex", label="outcome"),
    "shuffled series": lambda: rba.load(FRAME, SHARES, group=SEX.sort_index(), true_label=list(TRUTH)),
    "records": lambda: rba.load(pd.DataFrame(loans.columns(DATA)).to_dict("records"), COUNTS),
    "structure": lambda: rba.load(
        rba.Choice(np.log(DATA.p), **NAMES, group=DATA.group),
        (TRAIN.outcome.str.upper(), TRAIN.sex.str.title()),
        true_label=TRUTH,
    ),
}


@pytest.fixture(scope="module")
def result():
    return rba.calibrate(FORMS["frames"](), holdout=pd.DataFrame(loans.columns(loans.sample(seed=1))))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_one_answer(result, form):
    other = rba.calibrate(FORMS[form]())
    assert other.feasible
    assert other.predictions.labels.tolist() == result.predictions.labels.tolist()
    assert other.after.accuracy == np.mean(other.predictions.labels == DATA.truth)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rba.load(FRAME, COUNTS, group=SEX.reset_index(drop=True)), "indexes"),
        (
            lambda: rba.load(DATA.p, COUNTS, labels=LABELS, group=SEX, true_label=TRUTH.sort_index()),
            "indexes",
        ),
        (lambda: rba.load(DATA.p, (TRAIN.outcome, TRAIN.sex[1:]), labels=LABELS, group=SEX), "indexes"),
        (lambda: rba.load(DATA.p, COUNTS, group=SEX), "labels="),
        (lambda: rba.load(DATA.p, COUNTS, labels=LABELS), "group="),
        (lambda: rba.load(DATA.p, COUNTS, labels=LABELS, group=SEX, true_label=DATA.truth[1:]), "399"),
        (lambda: rba.load(DATA.p, COUNTS, labels=LABELS, group=SEX, id=[1] * 400), "id"),
        (lambda: rba.calibrate(loans.columns(DATA)), "no reference"),
        (lambda: rba.calibrate(FORMS["lists"](), COUNTS), "its own reference"),
        (lambda: rba.calibrate(FORMS["lists"](), mode="soft"), "mode"),
        (lambda: rba.calibrate(FORMS["lists"](), labels="grant"), "list of names"),
        (lambda: rba.calibrate(corpus := FORMS["lists"](), holdout=corpus), "other items"),
        (lambda: rba.sweep(FORMS["lists"](), margins=[]), "no limit to try"),
        (lambda: rba.audit(DATA.truth, COUNTS), "group"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(rba.InputError, match=message):
        call()


def test_predictions_go_back_on_the_frames_index(result):
    assert FRAME.assign(label=result.predictions.to_frame().label.sort_index()).label.tolist() == list(
        result.predictions.labels
    )


@pytest.mark.slow
def test_the_result_prints_and_saves_what_the_command_does(result, tmp_path):
    result.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "predictions.csv",
        "summary.json",
        "rule.json",
        "report.html",
    }
    assert json.loads((tmp_path / "summary.json").read_text()) == result.to_dict()
    assert np.array_equal(rba.Rule.load(tmp_path / "rule.json").offsets, result.rule.offsets)
    assert "new items held out, by sex" in str(result)
    assert "new items held out, by sex" in result._repr_html_()
    with pytest.raises(rba.InputError, match="exists already"):
        result.save(tmp_path)


@pytest.mark.slow
def test_labels_stay_text_whatever_they_are_called():
    names = ["<script>", "[bold]id", "group"]
    found = rba.calibrate(
        rba.load(DATA.p, dict(zip(names, COUNTS.values(), strict=True)), labels=names, group=SEX)
    )
    assert "[bold]id" in str(found)
    assert "&lt;script&gt;" in found._repr_html_()


def test_audits_of_labels_tables_and_scores_agree(result):
    top = np.array(LABELS)[DATA.p.argmax(axis=1)]
    table = pd.DataFrame({"guess": top, "sex": DATA.group, "outcome": DATA.truth})
    audits = [
        rba.audit(top, PAIR, group=DATA.group, true_label=DATA.truth),
        rba.audit(table, TRAIN, group="sex", label="outcome", prediction="guess"),
        rba.audit(FORMS["arrays"]()),
    ]
    assert {(a.violations, a.amplification, a.accuracy) for a in audits} == {
        (result.before.violations, result.before.amplification, result.before.accuracy)
    }
    assert rba.audit(result.predictions, COUNTS).amplification == result.after.amplification


def test_bias_reads_a_frame():
    table = {"y": ["a", "a", "b", "b"], "s": ["p", "q", "p", "q"], "count": [45, 5, 5, 45]}
    assert rba.bias(pd.DataFrame(table), target="y", attribute="s").magnitude["p"] == pytest.approx(
        0.5108, abs=1e-4
    )


def test_intersections_come_as_columns_or_as_values():
    old = np.arange(400) % 2
    train = TRAIN.assign(old=np.arange(len(TRAIN)) % 2)
    both = pd.DataFrame({"sex": SEX, "old": old})
    corpora = [
        rba.load(FRAME.join(both), train, group=["sex", "old"], label="outcome"),
        rba.load(FRAME, train, group=both.sort_index(), label="outcome"),
        rba.load(DATA.p, (train.outcome, train[["sex", "old"]]), labels=LABELS, group=both),
        rba.load(
            DATA.p, (train.outcome, train[["sex", "old"]].to_numpy()), labels=LABELS, group=both.to_numpy()
        ),
    ]
    audits = [rba.audit(corpus) for corpus in corpora]
    assert len({(a.amplification, a.deviation, len(a.groups), len(a.attributes)) for a in audits}) == 1
    assert (len(audits[0].groups), len(audits[0].attributes)) == (4, 2)


def test_label_sets_may_be_a_matrix():
    on = DATA.p > 0.4
    result = rba.calibrate(
        rba.load(
            DATA.p, COUNTS, labels=LABELS, group=SEX, true_label=on, multi_label=True, decision_threshold=0.4
        )
    )
    assert (result.before.macro_f1, result.after.violations) == (1, 0)
    assert all(isinstance(labels, tuple) for labels in result.predictions.labels)


def test_changed_groups_are_counted_apart_from_changed_labels():
    chances = np.where((DATA.group == "man")[:, None], [0.505, 0.495], [0.495, 0.505])
    scores = rba.Choice(np.log(DATA.p[:, :, None] * chances[:, None]), **NAMES)
    result = rba.calibrate(scores, COUNTS)
    assert result.changed_groups == (result.predictions.groups != DATA.group).sum() > result.changed_labels
    assert "only the predicted group moved" in result.warnings[0]
    assert not any("law" in warning for warning in result.warnings)


def test_a_rule_without_a_reference_names_the_groups_that_it_knows():
    rule = rba.calibrate(rba.load(DATA.p, labels=LABELS, group=DATA.group), require={"parity": 0.05}).rule
    with pytest.raises(rba.InputError, match=r"'child' is not among the rule's \('man', 'woman'\)"):
        rule.apply(DATA.p[:2], group=["man", "child"])
    assert rule.apply(DATA.p[:2], group=["man", ""]).groups.tolist() == ["man", None]


def test_identical_items_are_split_which_the_rule_cannot_do():
    result = rba.calibrate(
        rba.Choice(np.tile([[0.0, -1.0]], (100, 1, 1)), labels=["deny"], groups=GROUPS), COUNTS
    )
    assert (result.feasible, result.changed, result.rule_after.violations) == (True, 60, 1)
    assert result.rule_after.deviation >= 0.35


@pytest.mark.slow
def test_candidates_come_back_with_their_columns():
    item, label = np.indices(DATA.p.shape).reshape(2, -1)
    table = pd.DataFrame({"id": item, "score": np.log(DATA.p).ravel(), "label": np.array(LABELS)[label]})
    table = table.assign(group=DATA.group[item], text=[f"text {row}" for row in range(len(table))])
    result = rba.calibrate(table, COUNTS)
    assert result.after.violations == 0
    assert result.predictions.to_frame().text.tolist() == table.text[result.predictions.choices].tolist()
    assert len(result.rule.apply(table[:3])) == 1


def test_a_chain_counts_tokens_and_changes_sequences():
    lengths, truth = np.arange(100) % 4 + 1, DATA.truth.reshape(100, 4)
    scores = rba.Chain(
        np.log(DATA.p).reshape(100, 4, 3),
        transitions=np.eye(3) / 5,
        lengths=lengths,
        group=DATA.group.reshape(100, 4),
        **NAMES,
    )
    result = rba.calibrate(rba.load(scores, COUNTS, true_label=truth))
    before = [
        [LABELS[tag] for tag in tags[:n]] for tags, n in zip(scores.decode().choice, lengths, strict=True)
    ]
    assert (
        result.changed
        == sum(old != new for old, new in zip(before, result.predictions.choices, strict=True))
        > 0
    )
    assert result.after.accuracy == np.mean(
        result.predictions.labels == truth[np.arange(4) < lengths[:, None]]
    )
    assert (result.items, result.after.violations) == (100, 0)


def test_a_custom_decoder_gets_its_outputs_back_and_a_rule(result):
    def decode(penalty):
        best = (np.log(DATA.p) - penalty.T[(DATA.group == "woman") * 1]).argmax(axis=1)
        return [
            rba.Decoded(np.log(DATA.p[i, b]), LABELS[b], DATA.group[i], (i, b)) for i, b in enumerate(best)
        ]

    found = rba.calibrate(rba.Decoder(decode, **NAMES, exact=True), COUNTS)
    assert found.score_lost == pytest.approx(result.score_lost, rel=0.1)
    assert [LABELS[b] for _, b in found.predictions.choices] == found.predictions.labels.tolist()
    assert found.rule_after.deviation < found.before.deviation / 2


@pytest.mark.parametrize("structure", [rba.Choice, rba.MultiLabel])
def test_probabilities_in_a_structure_are_pointed_out(structure):
    def notes(scores):
        return " ".join(rba.load(structure(scores, group=DATA.group, **NAMES), COUNTS).notes)

    assert "look like probabilities" in notes(DATA.p)
    assert "look like probabilities" not in notes(np.log(DATA.p))
