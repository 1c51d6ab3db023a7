import numpy as np
import pytest

from rba.inputs.rows import read_predictions
from rba.inputs.splits import read_corpus
from rba.rule.predictions_file import PredictionWriter, read_outputs
from tests.rba.inputs.test_arrays import CHAIN, CHOICE, SETS
from tests.rba.inputs.test_scores import CANDIDATES, SCORES
from tests.rba.samples import TRAIN, assert_says, corpus_of, named, refusal, write

SET_CANDIDATES = "id,score,group,labels\n1,-2,man,cook\n1,-1,man,cook|drive\n2,-1,woman,\n2,-3,woman,drive\n"


def written(corpus, path):
    with PredictionWriter(path) as writer:
        for load in corpus.parts:
            writer.write(load(), load().structure.decode())
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (SCORES, "id,label,group\n007,cook,woman\n7,drive,man\n8,cook,\n"),
        ({**CHOICE, "ids": ["=1+1", "-1"]}, "id,label,group\n'=1+1,drive,woman\n-1,cook,\n"),
        (SETS, "id,labels,group\n0,cook,man\n1,drive|cook,man\n"),
        (CHAIN, "id,position,label,group\n0,0,drive,man\n0,1,cook,\n0,2,drive,woman\n1,0,cook,woman\n"),
        (
            CANDIDATES,
            "id,label,group,candidate,score,text,true_label\nb,,,1,-1,three,\na,ski,woman,0,-1,two,\n",
        ),
        (SET_CANDIDATES, "id,labels,group,candidate,score\n1,cook|drive,man,1,-1\n2,,woman,0,-1\n"),
    ],
)
def test_every_structure_survives_a_round_trip_in_any_row_order(tmp_path, scores, expected):
    corpus = corpus_of(tmp_path, scores, TRAIN + "ski,man,1\n")
    assert written(corpus, tmp_path / "p.csv") == expected
    output = corpus.parts[0]().structure.decode()
    header, *rows = expected.splitlines()
    for lines in (rows, rows[::-1]):
        path = write(tmp_path, "p.csv", "\n".join([header, *lines]))
        ((_, decisions, choice),) = read_outputs(path, corpus)
        assert named(decisions) == named(output.decisions)
        np.testing.assert_array_equal(choice, output.choice)
        (audited,) = read_predictions(path, corpus.reference)
        assert audited.counts().table.sum() == output.decisions.counts().table.sum()


def test_shards_without_ids_number_on(tmp_path):
    for name in "ab":
        write(tmp_path, f"dev/{name}.npz", CHOICE)
    corpus = read_corpus(write(tmp_path, "train.csv", TRAIN), tmp_path / "dev")
    assert [line[0] for line in written(corpus, tmp_path / "p.csv").splitlines()[1:]] == list("0123")
    path = write(tmp_path, "p.csv", "id,label,group\n3.0,cook,man\n0,drive,\n2,ski,robot\n1,cook,\n")
    assert [named(decisions) for _, decisions, _ in read_outputs(path, corpus)] == [
        [("drive", None), ("cook", None)],
        [("ski", "robot"), ("cook", "man")],
    ]


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        (["007", "7"], ["'8'", "missing"]),
        (["7", "7", "8"], ["'007'", "missing"]),
        (["007", "7", "8", "9"], ["row 4", "no item"]),
        (["8", "007", "7", "8"], ["row 4", "duplicate"]),
    ],
)
def test_each_item_needs_exactly_one_row(tmp_path, ids, words):
    path = write(tmp_path, "p.csv", "id,label,group\n" + "".join(f"{i},cook,man\n" for i in ids))
    assert_says(refusal(next, read_outputs(path, corpus_of(tmp_path, SCORES))), "p.csv", *words)


def test_rows_without_ids_are_not_matched_to_items_with_ids(tmp_path):
    path = write(tmp_path, "p.csv", "label,group\n" + "cook,man\n" * 3)
    assert_says(refusal(next, read_outputs(path, corpus_of(tmp_path, SCORES))), "missing", "no id column")


@pytest.mark.parametrize(
    ("row", "chosen"),
    [("cook,man,0", 0), ("cook,man,", 1), ("cook,man,2", 1), ("drive,man,0", 2), ("drive,woman,2", -1)],
)
def test_the_chosen_candidate_must_have_the_stated_label_and_group(tmp_path, row, chosen):
    corpus = corpus_of(tmp_path, "id,score,group,label\n1,-2,man,cook\n1,-1,man,cook\n1,-3,man,drive\n")
    ((_, _, choice),) = read_outputs(write(tmp_path, "p.csv", f"id,label,group,candidate\n1,{row}\n"), corpus)
    assert choice.tolist() == [chosen]


def test_a_candidate_s_own_columns_never_take_on_our_meanings(tmp_path):
    scores = "id,score,sex,label,group,position,count\n" + "1,-2,man,cook,team,4,50\n" * 2
    corpus = corpus_of(tmp_path, scores, TRAIN.replace("group", "sex"), group=("sex",))
    assert written(corpus, tmp_path / "p.csv") == (
        "id,label,group,candidate,score,sex,input_group,input_position,count\n1,cook,man,0,-2,man,team,4,50\n"
    )
    (rows,) = read_predictions(tmp_path / "p.csv", corpus.reference)
    assert rows.counts().table.sum() == 1
