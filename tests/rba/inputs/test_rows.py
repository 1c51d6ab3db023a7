from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rba.files import packing
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_predictions, read_reference
from tests.rba.samples import BINARY, TRAIN, assert_says, named, refusal, write

ROWS = "id,label,group\n" + "".join(
    f"{i},{row}\n"
    for i, row in enumerate(["drive,woman"] * 2 + ["drive,man"] * 6 + ["cook,woman"] * 3 + ["cook,man"])
)


def reference_of(folder, content=TRAIN, notes=None, **options):
    return read_reference(write(folder, "train.csv", content), ReadOptions(**options), notes)


def predictions_of(folder, content, train=TRAIN, notes=None, **options):
    reference = reference_of(folder, train, **options)
    return list(read_predictions(write(folder, "p.csv", content), reference, ReadOptions(**options), notes))


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        TRAIN,
        "Count;Group;Label\n2;woman;drive\n6,0;man;drive\n2;woman;cook\n1;woman;cook\n1;man;cook\n",
        "label,group,share\ncook,man,0.25\ncook,woman,0.75\ndrive,woman,.25\ndrive,man,.75\n",
        "labels,group,count\ncook|drive,man,1\ndrive,man,5\ndrive|cook,woman,2\ncook,woman,1\n,man,9\n",
    ],
)
def test_every_form_of_reference_gives_the_same_shares(tmp_path, content):
    reference = reference_of(tmp_path, content)
    quarter = Fraction(1, 4)
    assert (reference.labels, reference.groups) == (("cook", "drive"), ("man", "woman"))
    assert reference.shares == ((quarter, 3 * quarter), (3 * quarter, quarter))
    if "share" in content:
        assert reference.counts is None
    else:
        assert reference.counts.table.tolist() == [[1, 3], [6, 2]]


def test_shares_are_exact_decimals_even_from_float32(tmp_path):
    shares = pa.array([0.7, 0.3], pa.float32())
    pq.write_table(
        pa.table({"label": ["a", "a"], "group": ["m", "w"], "share": shares}), tmp_path / "t.parquet"
    )
    assert read_reference(tmp_path / "t.parquet").shares == ((Fraction(7, 10), Fraction(3, 10)),)


def test_label_sets_count_items_apart_from_labels():
    counts = read_reference({"labels": [["a", "b"], [], ["a"], ["b"]], "group": ["m", "m", "w", None]}).counts
    assert (counts.table.tolist(), counts.group_items.tolist(), counts.ungrouped) == (
        [[1, 1], [1, 0]],
        [2, 1],
        1,
    )


def test_batches_add_up_whatever_their_spelling(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 40)
    notes = []
    reference = reference_of(tmp_path, ROWS.replace("cook,woman", "cook,Woman "), notes)
    assert reference.counts.table.tolist() == [[1, 3], [6, 2]]
    assert_says(notes[0], "'Woman ' as 'woman'")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("label,group\na,man\nb,Man\n", ["only the group", "two groups"]),
        ("label,group,count\na,man,3\na,woman,0\n", ["only the group 'man'"]),
        ("label,group\na,\nb,\n", ["no group", "no label can be checked"]),
        ("label,group\n,man\n,woman\n", ["no label can be checked"]),
        ("label,sex\na,man\n", ["no column 'group'", "--group"]),
        ("y,group\na,man\n", ["no column 'label'", "--label"]),
        ("label,labels,group\na,b,man\n", ["both", "--label"]),
        ("label,group,share\na,m,70\na,w,30\n", ["row 1", "fraction from 0 to 1"]),
        ("label,group,share\na,m,0.7\na,w,0.7\n", ["'a'", "sum to 1.4"]),
        ("label,group,share\na,m,0.5\na,w,0.5\na,w,0.5\n", ["row 3", "second share"]),
        ("label,group,share\na,m,0.5\na,,0.5\n", ["row 2", "one group"]),
        ("label,group,count\na,m,1\na,w,-1\n", ["row 2", "not a count"]),
        (TRAIN + "Total,,12\n", ["line 6", "total"]),
    ],
)
def test_a_bad_reference_is_refused(tmp_path, content, words):
    assert_says(refusal(reference_of, tmp_path, content), "train.csv", *words)


def test_a_misspelt_group_column_never_falls_back_in_the_reference(tmp_path):
    assert_says(refusal(reference_of, tmp_path, group=("rase",)), "'rase'")


def test_repeated_training_ids_count_with_a_note(tmp_path):
    notes = []
    assert reference_of(tmp_path, ROWS + "0,cook,man\n", notes).counts.table.sum() == 13
    assert_says(notes[0], "duplicates")


def test_two_group_columns_give_distinct_groups_and_keep_their_values():
    rows = {"label": list("xxxx"), "a": ["a,b", "a", "A", "a"], "b": ["c", "b,c", "b,c", None]}
    reference = read_reference(rows, ReadOptions(group=("a", "b")))
    assert reference.attributes == {"a": ("a", "a,b"), "b": ("b,c", "c")}
    assert (reference.counts.table.tolist(), reference.counts.ungrouped) == ([[2, 1]], 1)


def test_labels_that_differ_in_case_stay_apart_on_request():
    rows = {"label": ["a", "A"], "group": ["m", "w"]}
    assert read_reference(rows).labels == ("a",)
    assert read_reference(rows, ReadOptions(case_sensitive=True)).labels == ("A", "a")


def test_predictions_align_by_name(tmp_path):
    notes = []
    (rows,) = predictions_of(tmp_path, "group,label\nWoman ,drive\n,cook\nwoman,ski\n", notes=notes)
    counts = rows.counts()
    assert (counts.labels, counts.groups) == (("cook", "drive", "ski"), ("man", "woman"))
    assert (counts.table.tolist(), counts.ungrouped) == ([[0, 0], [0, 1], [0, 1]], 1)
    assert_says(notes[0], "'Woman ' as 'woman'")


def test_numbers_match_their_text_across_files(tmp_path):
    reference = read_reference({"label": [0, 1], "group": [1.0, 2.0]})
    (rows,) = read_predictions({"label": ["1.0", "0"], "group": ["2", 1]}, reference)
    assert named(rows.decisions) == [("1", "2"), ("0", "1")]


def test_predictions_bring_counts_shares_and_truth(tmp_path):
    (rows,) = predictions_of(tmp_path, "label,group,True Label,true_group,count\ncook,man,ski,woman,5\n")
    assert rows.counts().table.tolist() == [[5, 0], [0, 0]]
    assert (named(rows.truth.decisions), rows.truth.has_groups) == ([("ski", "woman")], True)
    (rows,) = predictions_of(tmp_path, "label,group,share\ncook,man,0.4\ncook,woman,0.6\n")
    assert (rows.shares, rows.weights.tolist()) == (True, [0.4, 0.6])


def test_options_rename_columns_and_our_own_predictions_still_read(tmp_path):
    train, options = TRAIN.replace("label,group", "job,sex"), {"label": "job", "group": ("sex",)}
    (rows,) = predictions_of(
        tmp_path, "job,sex,guess\ncook,man,drive\n", train, prediction="guess", **options
    )
    assert (named(rows.decisions), named(rows.truth.decisions)) == ([("drive", "man")], [("cook", None)])
    (rows,) = predictions_of(tmp_path, "id,label,group\n0,cook,man\n", train, id="person", **options)
    assert (named(rows.decisions), rows.truth) == ([("cook", "man")], None)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("label,group\n0,man\n1,robot\n", ["row 2", "'robot'", "'man', 'woman'"]),
        ("label,group\nno,man\nyes,woman\n", ["'no', 'yes'", "'0', '1'", "no label can be checked"]),
        ("label,group,y_pred\n0,man,1\n", ["'y_pred'", "--prediction"]),
        ("label,group\n0,\n1,\n", ["no label can be checked"]),
        ("id,label,group\n7,0,man\n007,0,man\n7.0,1,man\n7,1,man\n", ["row 3", "duplicate id"]),
        ("id,label,group\n7,0,man\n,0,man\n", ["row 2", "is empty"]),
    ],
)
def test_bad_predictions_are_refused(tmp_path, content, words):
    assert_says(refusal(predictions_of, tmp_path, content, BINARY), "p.csv", *words)


def test_a_duplicate_id_is_found_in_a_later_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 64)
    content = "id,label,group\n" + "".join(f"x{i},cook,man\n" for i in [*range(99), 3])
    assert_says(refusal(predictions_of, tmp_path, content), "row 100", "'x3'")


def test_a_reference_without_a_header_beside_predictions_with_one(tmp_path):
    train, header = "39, cook, man\n50, drive, woman\n", ("age", "label", "group")
    (rows,) = predictions_of(tmp_path, "group,id,label\nwoman,1,cook\n", train, header=header)
    assert named(rows.decisions) == [("cook", "woman")]


def test_a_bar_in_a_label_column_splits_only_on_request(tmp_path):
    content, notes = "label,group\na|b,man\n[UNK],woman\n", []
    assert reference_of(tmp_path, content, notes).labels == ("[UNK]", "a|b")
    assert_says(notes[0], "'a|b'", "--multi-label")
    assert reference_of(tmp_path, content, multi_label=True).labels == ("[UNK]", "a", "b")
