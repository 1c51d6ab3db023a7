"""Scores without a reference, with weights, blind, and by each group column."""

import numpy as np
import pandas as pd
import pytest

import rba
from rba.inputs.layout import Target
from rba.inputs.options import ReadOptions
from rba.inputs.rows import open_predictions, read_reference
from rba.inputs.splits import read_corpus, stream_corpus, stream_scores
from tests.rba.samples import TRAIN, assert_says, corpus_of, named, part_of, refusal, write

P = np.array([0.9, 0.2, 0.6, 0.4])
SEX = np.array(["woman", "man", "man", "woman"])
WOMAN = np.array([0.8, 0.1, 0.5, 1.0])
MEMBERSHIP = np.column_stack([1 - WOMAN, WOMAN])
MATRIX = np.column_stack([P, 1 - P])
LABELS, GROUPS = ["cook", "drive"], ["man", "woman"]
ARRAYS = {"scores": np.log(MATRIX), "labels": np.array(LABELS), "group": SEX}
CHAIN = {
    "emissions": np.log(MATRIX)[:, None, :],
    "transitions": np.zeros((2, 2)),
    "lengths": np.ones(4, int),
    "labels": np.array(LABELS),
    "group": SEX,
}
FRAME = pd.DataFrame({"id": list("abcd"), "group": SEX, "cook": P, "drive": 1 - P})
CANDIDATES = FRAME.melt(["id", "group"], var_name="label", value_name="score")
DECIDED = [("cook", "woman"), ("drive", "man"), ("cook", "man"), ("drive", "woman")]


def only_part(corpus):
    (load,) = corpus.parts
    return load()


def decided(corpus):
    return [row for load in corpus.parts for row in named(load().structure.decode().decisions)]


def choice(**groups):
    return rba.Choice(np.log(MATRIX), labels=LABELS, groups=GROUPS, **(groups or {"group": SEX}))


@pytest.mark.parametrize(
    "load",
    [
        lambda _: rba.load(FRAME),
        lambda _: rba.load(FRAME.assign(age=[30, 41, 52, 63], height=[1.6, 1.8, 1.7, 1.75])),
        lambda _: rba.load(CANDIDATES),
        lambda _: rba.load(MATRIX, labels=LABELS, group=SEX),
        lambda _: rba.load(choice()),
        lambda _: rba.load(P, group=SEX, positive="cook", true_label=["drive"] * 4),
        lambda folder: rba.load(write(folder, "s.npz", ARRAYS)),
        lambda folder: rba.load(write(folder, "s.npz", CHAIN)),
    ],
)
def test_every_kind_of_scores_needs_no_reference(tmp_path, load):
    corpus = load(tmp_path)
    assert corpus.reference.is_blank
    assert corpus.reference.groups == ("man", "woman")
    assert decided(corpus) == DECIDED


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("yes", "no"), (1, "0"), (True, "False"), ("NO", "YES"), ("hired", "not hired")],
)
def test_the_other_label_is_the_natural_opposite(positive, negative):
    corpus = rba.load(P, group=SEX, positive=positive)
    assert only_part(corpus).structure.labels == (negative, str(positive))


@pytest.mark.parametrize(
    "columns", [{"yes": P}, {"no": 1 - P, "yes": P}, {"no": np.log(1 - P) + 3, "yes": np.log(P) + 3}]
)
def test_columns_named_after_the_two_labels_are_one_binary_score(columns):
    corpus = rba.load({"group": SEX, **columns}, positive="yes", decision_threshold=0.3)
    assert np.diff(only_part(corpus).structure.scores)[:, 0] == pytest.approx(np.log(P / (1 - P) * 7 / 3))


def test_true_labels_of_zero_and_one_name_the_positive():
    assert rba.load(P, group=SEX, true_label=[1, 0, 0, 1]).positive == "1"


@pytest.mark.parametrize("group", [SEX, SEX.astype("S"), SEX.astype(object), list(SEX), pd.Series(SEX)])
def test_groups_are_read_alike_from_any_array(group):
    assert [group for _, group in decided(rba.load(P, group=group, positive="yes"))] == list(SEX)


def test_columns_named_like_the_groups_can_be_the_labels():
    corpus = rba.load({"0": P, "1": 1 - P, "group": [0, 1, 1, 0]})
    assert decided(corpus) == [("0", "0"), ("1", "1"), ("0", "1"), ("1", "0")]


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_a_group_that_only_a_later_shard_has_is_found(tmp_path, suffix):
    for i, group in enumerate(["woman", "man"]):
        arrays = {name: values[:1] if name != "labels" else values for name, values in ARRAYS.items()}
        text = f"group,cook,drive\n{group},0.9,0.1\n"
        write(tmp_path, f"{i}.{suffix}", text if suffix == "csv" else {**arrays, "group": np.array([group])})
    corpus = read_corpus(None, tmp_path)
    assert decided(corpus) == [("cook", "woman"), ("cook", "man")]
    assert [part.structure.groups for part in stream_corpus(None, tmp_path)[1]] == [("man", "woman")] * 2


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"group": ["a"] * 4, "positive": "yes"}, ["only the group 'a'"]),
        ({"positive": "yes"}, ["group="]),
        ({"group": SEX}, ["--positive"]),
        ({"group": SEX, "positive": "yes", "true_label": [0, 1, 1, 0]}, ["'yes'", "true labels"]),
    ],
)
def test_what_no_reference_can_settle_is_refused(given, said):
    assert_says(refusal(rba.load, P, **given), *said)


W = [2, 0.5, 0, 1]


@pytest.mark.parametrize(
    "load",
    [
        lambda _: rba.load(FRAME.assign(w=W), weight="w"),
        lambda _: rba.load(FRAME.assign(count=W)),
        lambda _: rba.load(FRAME.assign(count=2, w=np.divide(W, 2)), weight="w"),
        lambda _: rba.load(FRAME, weight=pd.Series(W)[::-1]),
        lambda _: rba.load(CANDIDATES.assign(w=W * 2), weight="w"),
        lambda _: rba.load(MATRIX, labels=LABELS, group=SEX, weight=W),
        lambda _: rba.load(choice(), weight=np.array(W)),
        lambda folder: rba.load(write(folder, "s.npz", {**ARRAYS, "w": np.array(W)}), weight="w"),
        lambda folder: rba.load(write(folder, "s.npz", {**CHAIN, "w": np.array(W)}), weight="w"),
        lambda folder: corpus_of(folder, FRAME.assign(n=W).to_csv(index=False), count="n"),
    ],
)
def test_weights_arrive_with_every_kind_of_scores(tmp_path, load):
    corpus = load(tmp_path)
    weights = only_part(corpus).weights
    assert (weights.dtype, weights.tolist(), decided(corpus)) == (np.float64, W, DECIDED)


@pytest.mark.parametrize(
    ("weights", "said"),
    [([1, -1, 1, 1], "is not a weight"), ([1, np.nan, 1, 1], "is empty"), ([0] * 4, "every weight is 0")],
)
def test_bad_weights_are_refused(weights, said):
    table = FRAME.assign(w=weights, label="cook")
    assert said in refusal(rba.load, table, weight="w")
    assert said in refusal(rba.load, choice(), weight=weights)
    assert said in refusal(lambda: list(open_predictions(table, None, ReadOptions(weight="w"), [])[1]))


def test_a_weight_must_be_there_and_one_an_item():
    assert_says(refusal(rba.load, FRAME, weight="w"), "'w'", "--weight")
    assert_says(refusal(rba.load, CANDIDATES.assign(w=range(8)), weight="w"), "row 5", "weight differs")


def test_a_shard_without_weight_is_refused_only_if_all_are(tmp_path):
    for i, weight in enumerate([0, 0]):
        write(tmp_path, f"{i}.csv", FRAME.drop(columns="id").assign(w=weight).to_csv(index=False))
    assert "every weight is 0" in refusal(rba.load, tmp_path, weight="w")
    write(tmp_path, "2.csv", FRAME.drop(columns="id").assign(w=3).to_csv(index=False))
    assert sum(load().weights.sum() for load in rba.load(tmp_path, weight="w").parts) == 12


def test_the_reference_is_weighted_by_a_named_column_and_never_by_values():
    train = pd.DataFrame({"label": "cook", "group": GROUPS, "weight": [1, 3]})
    assert rba.load(FRAME.assign(weight=W), train, weight="weight").reference.shares == ((0.25, 0.75),)
    assert rba.load(FRAME, train, weight=W).reference.shares == ((0.5, 0.5),)


CHANCES = {"woman": WOMAN, "man": 1 - WOMAN}


@pytest.mark.parametrize(
    "load",
    [
        lambda _: rba.load(FRAME.assign(**CHANCES), blind=True),
        lambda _: rba.load(FRAME.assign(woman=WOMAN), blind=True),
        lambda _: rba.load(FRAME.assign(**CHANCES).rename(columns={"group": "true_group"}), blind=True),
        lambda _: rba.load(FRAME.assign(**CHANCES), blind=True, multi_label=True),
        lambda _: rba.load(FRAME, membership=MEMBERSHIP),
        lambda _: rba.load(CANDIDATES.assign(woman=np.tile(WOMAN, 2)), blind=True),
        lambda _: rba.load(P, group=SEX, positive="yes", membership=MEMBERSHIP * 0.995),
        lambda _: rba.load(P, true_group=SEX, positive="yes", membership=pd.DataFrame(CHANCES)),
        lambda _: rba.load(MATRIX, labels=LABELS, group=SEX, membership=MEMBERSHIP),
        lambda _: rba.load(choice(), membership=pd.DataFrame(CHANCES)),
        lambda _: rba.load(only_part(rba.load(CANDIDATES)).structure, membership=MEMBERSHIP),
        lambda folder: corpus_of(folder, FRAME.assign(**CHANCES).to_csv(index=False), blind=True),
        lambda folder: corpus_of(
            folder,
            {**ARRAYS, "membership": MEMBERSHIP[:, ::-1], "groups": np.array(GROUPS[::-1])},
            blind=True,
        ),
    ],
)
def test_blind_scores_keep_the_group_for_the_truth_alone(tmp_path, load):
    corpus = load(tmp_path)
    part = only_part(corpus)
    assert corpus.blind and part.structure.group_known and part.truth.has_groups
    assert part.structure.groups == ("man", "woman")
    assert len(part.structure.labels) == 2
    assert part.membership == pytest.approx(MEMBERSHIP)
    assert [group for _, group in decided(corpus)] == [None] * 4
    assert [group for _, group in named(part.truth.decisions)] == list(SEX)


def test_blind_scores_need_no_group_at_all(tmp_path):
    bare = FRAME.drop(columns="group")
    path = write(tmp_path, "new.csv", bare.assign(**CHANCES).to_csv(index=False))
    options = ReadOptions(blind=True, group=("sex",))
    parts = [
        *stream_scores(path, Target(LABELS, GROUPS, options, strict=True))[1],
        only_part(rba.load(bare.assign(group_woman=WOMAN, group_man=1 - WOMAN), blind=True)),
        only_part(rba.load(MATRIX, labels=LABELS, membership=CHANCES)),
        only_part(rba.load(P, positive="yes", membership=CHANCES)),
    ]
    for part in parts:
        assert part.truth is None and part.membership == pytest.approx(MEMBERSHIP)


@pytest.mark.parametrize(
    ("load", "said"),
    [
        (lambda _: rba.load(FRAME, blind=True), ["--blind", "'man', 'woman'"]),
        (lambda _: rba.load(FRAME.assign(man=0.2, woman=0.2), blind=True), ["row 1", "sum"]),
        (
            lambda _: rba.load(FRAME.assign(woman=[1, None, 0, 0], man=[0, 1, 1, 1]), blind=True),
            ["row 2", "missing"],
        ),
        (lambda _: rba.load(FRAME.drop(columns="group"), blind=True), ["group_NAME"]),
        (lambda _: rba.load(choice(), blind=True), ["membership="]),
        (lambda _: rba.load(choice(), membership=WOMAN), ["shape"]),
        (lambda _: rba.load(choice(), membership={"f": WOMAN}), ["'f'"]),
        (lambda _: rba.load(MATRIX, labels=LABELS, membership=MEMBERSHIP), ["what the groups are"]),
        (lambda folder: corpus_of(folder, CHAIN, blind=True), ["chains", "--blind"]),
        (lambda folder: rba.load(part_of(folder, CHAIN).structure, membership=MEMBERSHIP), ["Chain"]),
    ],
)
def test_what_cannot_be_blind_is_refused(tmp_path, load, said):
    assert_says(refusal(load, tmp_path), *said)


def test_group_probabilities_beside_a_full_group_column_are_not_needed(tmp_path):
    assert part_of(tmp_path, FRAME.assign(**CHANCES).to_csv(index=False), TRAIN).structure.group_known


PEOPLE = pd.DataFrame({"sex": ["f", "m", None, "f", None], "race": ["a", "b", "b", None, None]})
KNOWN = pd.DataFrame({"label": ["yes", "no", "yes"], "sex": ["f", "m", "m"], "race": ["a", "b", "a"]})


def attributes(corpus):
    codes = only_part(corpus).structure.decode().decisions.group
    assert only_part(corpus).structure.groups == corpus.reference.groups
    return [tuple(v[g] for v in corpus.reference.attributes.values()) if g >= 0 else None for g in codes]


@pytest.mark.parametrize("reference", [None, KNOWN])
@pytest.mark.parametrize(
    "given",
    [
        {"scores": PEOPLE.assign(p=0.7), "score_column": "p", "positive": "yes", "group": ["sex", "race"]},
        {"scores": np.full(5, 0.7), "positive": "yes", "group": PEOPLE},
        {"scores": np.full((5, 2), 0.5), "labels": ["no", "yes"], "group": PEOPLE},
    ],
)
def test_an_item_counts_for_the_columns_that_it_has(reference, given):
    corpus = rba.load(reference=reference, each_group=True, **given)
    assert corpus.each_group and list(corpus.reference.attributes) == ["sex", "race"]
    assert attributes(corpus) == [("f", "a"), ("m", "b"), ("", "b"), ("f", ""), None]
    assert attributes(rba.load(reference=reference, **given)) == [("f", "a"), ("m", "b"), None, None, None]


def test_a_new_intersection_of_known_values_is_one_more_group(tmp_path):
    options = ReadOptions(group=("sex", "race"), each_group=True, positive="yes", score_column="p")
    reference = read_reference(KNOWN, options)
    path = write(tmp_path, "new.csv", "sex,race,p\nF,b,0.7\nm,a,0.7\n")
    corpus = read_corpus(reference, path, options)
    assert attributes(corpus) == [("f", "b"), ("m", "a")]
    assert corpus.reference.counts.group_items.tolist() == [1, 1, 1, 0]
    (part,) = stream_scores(path, Target(reference.labels, reference.groups, options, strict=True))[1]
    assert part.structure.groups == (*reference.groups, "F & b")
    path.write_text("sex,race,p\nf,c,0.7\n")
    assert "'f & c'" in refusal(read_corpus, reference, path, options)


def test_predictions_need_no_reference():
    reference, (rows,) = open_predictions({"label": ["x", "y"], "group": ["b", "a"]}, None, ReadOptions(), [])
    assert (reference.is_blank, reference.groups) == (True, ("a", "b"))
    assert named(rows.decisions) == [("x", "b"), ("y", "a")]
