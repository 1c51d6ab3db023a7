import pickle
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rba
from tests.rba.calibration import loans
from tests.rba.samples import assert_says, refusal
from tests.rba.serving.rules import GROUPS, TABLE, binary_rule, breaks, rows_of, rule_for, skewed

LABELS = tuple(TABLE)
NAMES = {"labels": LABELS, "groups": GROUPS}
ITEMS = 60


def decoder(scores):
    def decode(penalty):
        best = [np.unravel_index((each - penalty).argmax(), each.shape) for each in scores]
        return [
            rba.Decoded(s[x, g], LABELS[x], GROUPS[g], (x, g)) for s, (x, g) in zip(scores, best, strict=True)
        ]

    return rba.Decoder(decode, **NAMES)


def case(kind):
    """A rule, a function from items to their structure, and the rows of an item."""
    rng, (known, group) = np.random.default_rng(1), skewed(ITEMS)
    joint, group = rng.normal(size=(ITEMS, 3, 2)) + np.array([[0, 2], [2, 0], [2, 0]]), np.array(group)
    tokens = rng.normal(size=(ITEMS, 2, 3)) + known[:, None]

    def candidates(at):
        item, label, code = np.indices((len(at), 3, 2)).reshape(3, -1)
        return rba.Candidates(
            joint[at].ravel(), item=item, labels=np.array(LABELS)[label], group=np.array(GROUPS)[code]
        )

    make = {
        "classes": lambda at: rba.Choice(known[at], group=group[at], **NAMES),
        "predicted": lambda at: rba.Choice(joint[at], **NAMES),
        "sets": lambda at: rba.MultiLabel(known[at] + 1.3, group=group[at], **NAMES),
        "predicted sets": lambda at: rba.MultiLabel(
            joint[at].swapaxes(1, 2) * 2 - 2, group_scores=joint[at, 0], **NAMES
        ),
        "candidates": candidates,
        "chain": lambda at: rba.Chain(
            tokens[at], transitions=np.eye(3) / 4, lengths=[2] * len(at), group=group[at], **NAMES
        ),
        "decoder": lambda at: decoder(joint[at]),
    }[kind]
    fields = {"multi_label": "sets" in kind, "group_known": kind in ("classes", "sets", "chain")}
    return rule_for(fields=fields | {"scale": None if kind == "decoder" else 1.0}, margin=0.1), make


KINDS = ["classes", "predicted", "sets", "predicted sets", "candidates"]
KINDS += [pytest.param(kind, marks=pytest.mark.slow) for kind in ("chain", "decoder")]
EVERY = np.arange(ITEMS)


@pytest.mark.parametrize("kind", KINDS)
def test_every_structure_stays_inside_however_it_is_batched(kind):
    rule, make = case(kind)
    whole, step = rba.Stream(rule, max_loss=np.inf).decide(make(EVERY), id=EVERY), 2 if kind == "chain" else 1
    assert breaks(rule, rows_of(rule.apply(make(EVERY))))[-1]
    assert not whole.outside.any() and not any(breaks(rule, rows_of(whole))[step - 1 :: step])

    stream = rba.Stream(rule, max_loss=np.inf)
    pieces = [stream.decide(make(at), id=at) for at in np.split(EVERY, [1, 2, 20, 21])]
    assert [row for piece in pieces for row in rows_of(piece)] == rows_of(whole)
    again = stream.decide(make(EVERY[::-1].copy()), id=EVERY[::-1])
    assert again.repeated.all() and stream.audit().items == ITEMS * step and stream.audit().passed
    first, second = (
        each.to_frame().drop(columns="repeated").to_csv().splitlines() for each in (whole, again)
    )
    assert sorted(first) == sorted(second)


@pytest.mark.parametrize("kind", KINDS)
def test_no_item_gives_up_more_than_max_loss(kind):
    rule, make = case(kind)

    def losses(max_loss):
        decided = rba.Stream(rule, max_loss=max_loss).decide(make(EVERY[:25]))
        return make(EVERY[:25]).decode().scores - next(decided._parts()).output.scores

    assert np.abs(losses(0)).max() < 1e-9 < losses(0.25).max() <= 0.25 < losses(None).max()


def test_choices_are_those_of_the_answers():
    for kind, wanted in {
        "decoder": lambda x, g: (LABELS.index(x), GROUPS.index(g)),
        "candidates": lambda x, g: 2 * LABELS.index(x) + GROUPS.index(g),
    }.items():
        rule, make = case(kind)
        decided = rba.Stream(rule).decide(make(EVERY[:12]))
        choices = decided.choices if kind == "decoder" else [row % 6 for row in decided.choices]
        assert choices == list(map(wanted, decided.labels, decided.groups))
    rule, make = case("chain")
    decided = rba.Stream(rule).decide(make(EVERY[:12]))
    assert decided.choices == decided.labels.reshape(-1, 2).tolist()


@pytest.mark.parametrize("kind", ["logit", "probability"])
@pytest.mark.parametrize("task", ["classes", "sets", "binary"])
def test_one_item_alone_a_batch_and_a_table_agree(task, kind):
    scores, group = skewed(ITEMS)
    scores, group[5] = scores + 2, None
    rule = {
        "classes": rule_for(),
        "sets": rule_for(fields={"multi_label": True, "thresholds": {"deny": 0.3}}),
        "binary": replace(
            binary_rule(require={"parity": 0.1}, min_group=10), thresholds={"yes": 0.4}, objective="accuracy"
        ),
    }[task]
    rule = replace(rule, score_kind=kind)
    if kind == "probability":
        scores = np.exp(scores) / (
            np.exp(scores).sum(axis=1, keepdims=True) if task == "classes" else 1 + np.exp(scores)
        )
    frame = (
        pd.DataFrame(scores[:, :1], columns=["yes"])
        if task == "binary"
        else pd.DataFrame(scores, columns=LABELS)
    )
    scores = scores[:, 0] if task == "binary" else scores
    batch, stream = rows_of(rba.Stream(rule).decide(scores, group=group)), rba.Stream(rule)
    assert batch != rows_of(rule.apply(scores, group=group))
    assert [
        rows_of(stream.decide(row, group=g))[0] for row, g in zip(scores.tolist(), group, strict=True)
    ] == batch
    assert rows_of(rba.Stream(rule).decide(frame.assign(group=group))) == batch


@pytest.mark.parametrize(
    ("kind", "scores", "words"),
    [
        ("probability", [0.5, np.nan, 0.5], "finite"),
        ("probability", [0.5, 1.5, 0.5], "not a probability"),
        ("probability", [0, 0, 0], "forbidden"),
        ("probability", [0.5, 0.5], "shape"),
        ("probability", 0.5, "one number"),
        ("logit", [0.2, 0.3, 0.5], "look like probabilities"),
        ("logit", [-1, np.inf, 0], "finite"),
        ("logit", [-np.inf] * 3, "forbidden"),
    ],
)
def test_a_bad_item_is_refused_after_good_ones_too(kind, scores, words):
    stream = rba.Stream(rule_for(fields={"score_kind": kind}))
    stream.decide([0.2, 0.3, 0.5] if kind == "probability" else [-1, -2, -3], group="man")
    assert words in refusal(stream.decide, scores, group="man")
    assert stream.audit().items == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_id_that_comes_with_other_inputs_is_refused_and_nothing_is_counted(kind):
    rule, make = case(kind)
    stream = rba.Stream(rule)
    stream.decide(make(EVERY[:2]), id=["a", "b"])
    items = stream.audit().items
    assert_says(refusal(stream.decide, make(EVERY[2:5]), id=["new", "newer", "a"]), "'a'", "other scores")
    assert "'c'" in refusal(stream.decide, make(EVERY[[2, 4]]), id=["c", "c"])
    assert stream.audit().items == items


@pytest.mark.parametrize("labels", [2, 3, 500])
def test_a_repeat_may_be_rounded_but_not_changed(labels):
    p = np.random.default_rng(0).dirichlet(np.full(labels, 2 / labels), 20)
    rule = rule_for(
        {str(i): [9, 9] for i in range(labels)}, fields={"score_kind": "probability"}, min_count=1
    )
    stream, beside = rba.Stream(rule), {"group": GROUPS * 10, "id": range(20)}
    stream.decide(p, **beside)
    for same in (p.astype(np.float32), p.round(6)):
        assert stream.decide(same, **beside).repeated.all()
    assert stream.decide(p[:, ::-1], labels=rule.labels[::-1], **beside).repeated.all()
    assert "other scores" in refusal(stream.decide, 0.99 * p + 0.01 / labels, **beside)
    assert "another group" in refusal(stream.decide, p[0], group="woman", id=0)


def test_an_id_gets_its_first_answer_in_any_spelling():
    stream = rba.Stream(rule_for())
    first = stream.decide([9, -9, -9], group="man", id=7)
    scores, group = [[9, -9, -9]] * 3 + [[-9, -9, 9]] * 2, ["man"] * 3 + ["woman"] * 2
    again = stream.decide(scores, group=group, id=[7.0, "7", " 7 ", "007", "007"])
    assert again.repeated.tolist() == [True, True, True, False, True] and not first.repeated[0]
    assert rows_of(again) == [("man", ("deny",))] * 3 + [("woman", ("grant",))] * 2
    assert stream.audit().items == 2
    assert pickle.loads(pickle.dumps(again)).labels.tolist() == again.labels.tolist()
    assert "item 1 has no id" in refusal(stream.decide, [[9, -9, -9]] * 2, group=["man"] * 2, id=[8, None])
    assert "each item's group" in refusal(stream.decide, [9, -9, -9])


def test_a_call_that_fails_stores_and_counts_nothing():
    rule, make = case("candidates")
    stream, other = rba.Stream(rule), rba.Stream(rule)
    for each in (stream, other):
        each.decide(make(EVERY[:1]), id=["first"])
    changed = rba.Candidates(
        [0] * 9, item=range(9), labels=["deny"] * 9, group=[None] + ["woman"] * 7 + [None], groups=GROUPS
    )
    assert "'first'" in refusal(stream.decide, changed, id=[*range(8), "first"])
    after = stream.decide(make(EVERY), id=EVERY)
    assert not after.repeated.any() and rows_of(after) == rows_of(other.decide(make(EVERY)))


def test_a_new_period_starts_afresh_and_remembers_ids():
    (scores, group), rule = skewed(ITEMS), rule_for(margin=0.1)
    stream = rba.Stream(rule)
    stream.decide(scores, group=["man"] * ITEMS, id=EVERY)
    stream.start_period("May")
    assert stream.audit().passed is None
    fresh = stream.decide(scores, group=group)
    stream.start_period("May")
    assert rows_of(fresh) == rows_of(rba.Stream(rule).decide(scores, group=group))
    assert stream.decide(scores[0], group="man", id=0).repeated[0]
    assert (stream.period, stream.audit().passed, stream.audit("").passed) == ("May", True, False)
    assert stream.audit().items == stream.audit("").items == ITEMS
    stream.start_period("June")
    assert "is over" in refusal(stream.start_period, "May")
    assert_says(refusal(stream.audit, "July"), "no period", "'June'")


def test_unknown_names_are_refused_or_let_through_and_counted():
    (scores, group), rule = skewed(ITEMS), rule_for()
    assert_says(refusal(rba.Stream(rule).decide, scores[0], group="other"), "'other'", 'unknown="pass"')
    wide, labels = np.column_stack([scores, np.full(ITEMS, -5.0)]), [*LABELS, "refer"]
    assert "'refer'" in refusal(rba.Stream(rule).decide, wide, group=group, labels=labels)
    wide[30, 3], group[40] = wide[30].max() + 1e-6, "other"
    frame = pd.DataFrame(wide, columns=labels).assign(group=group)
    for arguments in ({"scores": wide, "group": group, "labels": labels}, {"scores": frame}):
        stream = rba.Stream(rule, unknown="pass")
        decided = stream.decide(**arguments)
        assert np.flatnonzero(decided.unknown).tolist() == [30, 40]
        assert (decided.labels[30], decided.groups[40]) == ("refer", "other")
        assert decided.labels[40] == LABELS[scores[40].argmax()]
        rest = ~decided.unknown
        alone = rba.Stream(rule).decide(scores[rest], group=np.array(group)[rest])
        assert decided.labels[rest].tolist() == alone.labels.tolist()
        assert any("Let through 2 items" in note for note in stream.audit().notes)


def test_labels_and_groups_in_another_order_give_the_same_answers():
    rule, make = case("predicted")
    turned = rba.Choice(
        make(EVERY).scores[:, ::-1, ::-1], labels=[x.title() for x in LABELS[::-1]], groups=GROUPS[::-1]
    )
    assert rows_of(rba.Stream(rule).decide(turned)) == rows_of(rba.Stream(rule).decide(make(EVERY)))


def test_the_audit_is_that_of_the_answers_and_names_starved_labels():
    rule, (scores, group) = rule_for(fields={"multi_label": True}), skewed(200)
    scores[:, 1] = np.where(np.array(group) == "man", 3, -50)
    stream = rba.Stream(rule, max_loss=10)
    decided = stream.decide(scores + np.array([2, 0, 2]), group=group)
    counts = {label: dict(zip(GROUPS, row, strict=True)) for label, row in TABLE.items()}
    mine, theirs = (
        stream.audit(),
        rba.audit(list(map(list, decided.labels)), counts, group=group, multi_label=True),
    )
    for key in ("passed", "items", "constrained", "deviation", "amplification", "multi_label"):
        assert getattr(mine, key) == getattr(theirs, key)
    assert any("--min-keep" in note and note.endswith(": 'review'.") for note in mine.notes)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (rule_for(require={"opportunity": 0.1}), "opportunity"),
        (rule_for(require={"odds": 0.1}), "odds"),
        (rule_for(total="keep"), "--total"),
        (rule_for(fields={"blind": True}), "--blind"),
        (rule_for(fields={"mode": "distribution"}), "distribution"),
        (replace(rule_for(), requirements=None, reference=None), "version 1"),
        (replace(rule_for(), status="unsolved"), "--allow-unmet"),
    ],
)
def test_what_a_stream_cannot_keep_is_refused_by_name(rule, words, tmp_path):
    assert words in refusal(rba.Stream, rule, tmp_path / "state.db")
    assert not list(tmp_path.iterdir())


def test_scores_and_options_that_do_not_fit_are_refused():
    assert "max-loss" in refusal(rba.Stream, rule_for(), max_loss=float("nan"))
    assert '"pass"' in refusal(rba.Stream, rule_for(), unknown="skip")
    assert "predict" in refusal(
        rba.Stream(rule_for(require={"parity": 0.1})).decide, case("predicted")[1](EVERY)
    )
    assert "one label" in refusal(rba.Stream(rule_for()).decide, case("sets")[1](EVERY))
    frame = pd.DataFrame(skewed(5)[0], columns=LABELS).assign(group="man", count=2)
    assert "weights" in refusal(rba.Stream(rule_for()).decide, frame)


def test_a_batch_may_be_empty_and_an_item_a_dict(tmp_path):
    stream = rba.Stream(rule_for())
    nothing = stream.decide(np.zeros((0, 3)), group=[])
    assert len(nothing) == len(nothing.labels) == len(nothing.outside) == len(nothing.to_frame()) == 0
    decided = stream.decide({"id": "a", "group": "man", "grant": 4.0, "deny": -1.0, "review": -2.0})
    decided.to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [
        "id,label,group,outside,repeated,forced",
        "a,grant,man,0,0,0",
    ]


@pytest.mark.parametrize("form", ["prefix", "list"])
def test_a_saved_rule_remembers_how_its_table_was_read(tmp_path, form):
    data = loans.sample(100)
    frame = pd.DataFrame({"group": ["?", *data.group[1:]]})
    if form == "prefix":
        frame[[f"p_{label}" for label in LABELS]], options = data.p, {"score_prefix": "p_"}
    else:
        frame["p"], options = data.p[:, ::-1].tolist(), {"score_column": "p", "labels": LABELS[::-1]}
    rba.calibrate(rba.load(frame, loans.COUNTS, missing="?", **options), margin=0.2).rule.save(tmp_path / "r")
    rule, group = rba.Rule.load(tmp_path / "r"), [None, *data.group[1:]]
    plain = {"group": group, "labels": LABELS}
    assert rows_of(rule.apply(frame)) == rows_of(rule.apply(data.p, **plain))
    assert rows_of(rba.Stream(rule).decide(frame)) == rows_of(rba.Stream(rule).decide(data.p, **plain))


def test_only_ids_that_the_user_named_are_remembered(tmp_path):
    frame = pd.DataFrame(skewed(4)[0], columns=LABELS, index=[3, 1, 0, 2]).assign(group="man")
    frame.to_csv(tmp_path / "shuffled.csv")
    for scores, remembered in [
        (frame, False),
        (tmp_path / "shuffled.csv", False),
        (frame.rename_axis("id"), True),
    ]:
        stream = rba.Stream(rule_for())
        stream.decide(scores)
        assert stream.decide(scores).repeated.tolist() == [remembered] * 4


def test_the_first_decision_waits_for_no_solver(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert rba.Stream(rule_for()).decide([9, -9, -9], group="man").labels[0] == "deny"
