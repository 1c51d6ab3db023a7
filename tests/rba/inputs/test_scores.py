import numpy as np
import pytest

import rba
from rba.core.errors import InputError
from rba.files import packing
from rba.inputs.layout import Target
from rba.inputs.options import ReadOptions
from rba.inputs.splits import read_scores, stream_scores
from tests.rba.samples import BINARY, assert_says, corpus_of, named, part_of, refusal, write

SCORES = "id,group,cook,drive\n007,woman,0.8,0.2\n7,man,0.4,0.6\n8,,0.5,0.5\n"
DECIDED = [("cook", "woman"), ("drive", "man"), ("cook", None)]
LABELS, GROUPS = ("cook", "drive"), ("man", "woman")


def decided(part):
    return named(part.structure.decode().decisions)


def test_probabilities_become_log_scores_and_the_kind_is_stated(tmp_path):
    corpus = corpus_of(tmp_path, SCORES)
    part = corpus.parts[0]()
    np.testing.assert_allclose(np.exp(part.structure.scores), [[0.8, 0.2], [0.4, 0.6], [0.5, 0.5]])
    assert (decided(part), part.ids.tolist(), part.truth) == (DECIDED, ["007", "7", "8"], None)
    assert corpus.score_kind == "probability"
    assert_says(corpus.notes[-1], "probabilities", "assumed")


def test_columns_align_by_name_and_a_label_column_is_the_truth(tmp_path):
    part = part_of(tmp_path, "DRIVE,Label,Group ,cook\n0.2,drive,Woman,0.8\n")
    assert (decided(part), part.ids) == ([("cook", "woman")], None)
    assert named(part.truth.decisions) == [("drive", None)]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ("1,0\nman,0,1", "decision"),
        ("1,0\nman,0.4,0.6", "probability"),
        ("0.333,0.666\nman,0.5,0.499", "probability"),
        ("1.0000001,0\nman,0.5,0.5", "probability"),
        ("-0.2,-1.7\nman,-inf,0", "logit"),
        ("-2e-7,-1.7e-6\nman,3e-7,1e-7", "logit"),
        ("-2e5,-1.7e6\nman,3e5,1e5", "logit"),
        ("999.8,998.3\nman,1000.3,1000.1", "logit"),
    ],
)
def test_the_kind_of_score_is_recognised(tmp_path, rows, kind):
    assert corpus_of(tmp_path, f"group,cook,drive\nman,{rows}\n").score_kind == kind


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0.9,0.8\nman,0.1,0.2", ["row 1", "--multi-label", "--score-kind"]),
        ("80,20\nman,40,60", ["100", "--score-kind"]),
        ("0.8,0.2\nman,0.5,0.5\nman,-0.4,0.6", ["row 3", "--score-kind"]),
    ],
)
def test_a_doubtful_kind_is_refused_until_it_is_stated(tmp_path, rows, words):
    content = f"group,cook,drive\nman,{rows}\n"
    assert_says(refusal(corpus_of, tmp_path, content), *words)
    assert part_of(tmp_path, content, score_kind="logit").structure.scores[0, 0] == float(rows.split(",")[0])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("9,man,0.5,nan", ["row 4 (line 5, id '9')", "'drive'", "NaN"]),
        ("9,man,inf,0.5", ["row 4", "'cook'", "+inf"]),
        ("9,man,,0.5", ["row 4", "'cook'"]),
        ("9,man,high,0.5", ["row 4", "'high'"]),
        ("9,man,0,0", ["row 4", "every option is forbidden"]),
        ("9,man,1.5,0", ["row 4", "not a probability"]),
        ("7.0,man,0.5,0.5", ["row 4", "duplicate id"]),
        ("9,robot,0.5,0.5", ["row 4", "'robot'", "'man', 'woman'"]),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, words):
    assert_says(refusal(corpus_of, tmp_path, SCORES + row, score_kind="probability"), "dev.csv", *words)


def test_the_first_bad_row_is_named_whatever_its_column(tmp_path):
    assert "row 1" in refusal(corpus_of, tmp_path, "group,cook,drive\nman,1,nan\nman,nan,1\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("group,p\nman,0.5\n", ["--score-column"]),
        ("id,group,score,label\n1,man,0.5,1\n2,man,0.5,0\n", ["--score-column"]),
        ("group,1\nman,0.5\n", ["--score-column"]),
        ("group,age,p\nman,30,0.5\n", ["--score-column"]),
        ("group,no,yes\nman,0.5,0.5\n", ["no label can be checked"]),
        ("0,1\n0.5,0.5\n", ["no column 'group'"]),
        ("group,0,1,1.0\nman,0.5,0.5,0\n", ["named '1'"]),
    ],
)
def test_a_table_that_does_not_fit_the_reference_is_refused(tmp_path, content, words):
    assert_says(refusal(corpus_of, tmp_path, content, BINARY), *words)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("name,group,cook,drive,age\nAl,man,0.5,0.5,30\n", LABELS),
        ("group,cook,drive,confidence\nman,0.4,0.6,0.6\n", LABELS),
        ("group,cook,drive,age\nman,-0.5,1.5,30\n", LABELS),
        ("group,ski,cook,drive,age\nman,0.2,0.4,0.4,30\n", ("ski", *LABELS)),
        ("group,cook,drive,ski\nman,-0.5,1.5,0.3\n", (*LABELS, "ski")),
    ],
)
def test_other_columns_are_labels_only_if_they_look_like_scores(tmp_path, content, labels):
    corpus = corpus_of(tmp_path, content)
    assert corpus.parts[0]().structure.labels == labels
    assert content.split("\n")[0].split(",")[-1] in " ".join(corpus.notes)


def test_labels_that_differ_in_case_need_the_option(tmp_path):
    train, scores = "label,group\na,man\nA,woman\n", "group,a,A\nman,0.2,0.8\n"
    assert_says(refusal(corpus_of, tmp_path, scores, train), "--case-sensitive")
    assert decided(part_of(tmp_path, scores, train, case_sensitive=True)) == [("A", "man")]


def test_multi_label_probabilities_become_finite_logits(tmp_path):
    part = part_of(
        tmp_path, "group,cook,drive,true_labels\nman,1,0,cook|drive\nman,0.75,0.5,\n", multi_label=True
    )
    scores = part.structure.label_scores
    assert 30 < scores[0, 0] < 40
    np.testing.assert_allclose(scores.ravel()[1:], [-np.inf, np.log(3), 0], atol=1e-12)
    assert named(part.truth.decisions) == [(["cook", "drive"], None), ([], None)]


def test_a_label_with_a_bar_is_refused_only_in_sets(tmp_path):
    train, scores = "label,group\na|b,man\nc,woman\n", "group,a|b,c\nman,0.8,0.2\n"
    assert decided(part_of(tmp_path, scores, train)) == [("a|b", "man")]
    assert_says(refusal(corpus_of, tmp_path, scores, train, multi_label=True), "'a|b'", "rename")


def test_logits_against_a_reference_of_label_sets_draw_a_note(tmp_path):
    corpus = corpus_of(tmp_path, "group,a,b\nman,-1.5,2.5\n", "labels,group\na|b,man\na,woman\n")
    assert "--multi-label" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"positive": 1}, "00011"),
        ({}, "00011"),
        ({"positive": "0"}, "11100"),
        ({"positive": "1.0", "decision_threshold": 0.3}, "00111"),
        ({"decision_threshold": {1: 0.95}}, "00001"),
    ],
)
def test_binary_scores_say_yes_above_the_threshold(tmp_path, options, labels):
    content = "group,age,p\n" + "".join(f"man,30,{p}\n" for p in (0, 0.3, 0.5, 0.9, 1))
    part = part_of(tmp_path, content, BINARY, score_column="p", **options)
    assert "".join(label for label, _ in decided(part)) == labels
    if "decision_threshold" not in options:
        assert np.diff(part.structure.scores[3]) == pytest.approx(np.log(9))


@pytest.mark.parametrize(
    ("train", "p", "options", "words"),
    [
        (BINARY, 0.5, {"positive": "yes"}, ["'yes'", "'0', '1'"]),
        (BINARY.replace("1,", "high,"), 0.5, {}, ["--positive"]),
        (BINARY + "2,man\n", 0.5, {"positive": 1}, ["two labels"]),
        (BINARY, 7, {}, ["not a probability", "--score-kind"]),
        (BINARY, 0.5, {"decision_threshold": 50}, ["below 1"]),
        (BINARY, 0.5, {"decision_threshold": 0.0}, ["above 0"]),
    ],
)
def test_doubtful_binary_scores_are_refused(tmp_path, train, p, options, words):
    assert_says(
        refusal(corpus_of, tmp_path, f"group,p\nman,{p}\n", train, score_column="p", **options), *words
    )


@pytest.mark.parametrize(
    ("name", "content"), [("t.csv", "Label;Threshold\nCook;0,9\n"), ("t.json", '{"cook": 0.9}')]
)
def test_a_file_gives_each_label_its_threshold(tmp_path, name, content):
    path = write(tmp_path, name, content)
    corpus = corpus_of(tmp_path, "group,cook,drive\nman,0.8,0.6\n", multi_label=True, decision_threshold=path)
    assert (decided(corpus.parts[0]()), corpus.thresholds) == ([(["drive"], "man")], {"cook": 0.9})
    assert_says(" ".join(corpus.notes), "no threshold for 'drive'")


def test_a_threshold_must_apply(tmp_path):
    assert_says(refusal(corpus_of, tmp_path, SCORES, decision_threshold=0.3), "--decision-threshold")
    assert "'ski'" in refusal(corpus_of, tmp_path, SCORES, multi_label=True, decision_threshold={"ski": 0.3})


def test_an_uncertain_group_is_predicted_unless_it_is_given(tmp_path):
    content = (
        "group,cook,drive,Woman,man\n,0.8,0.2,0.75,0.25\nman,0.8,0.2,0.75,0.25\nman,0.5,0.5,,\n,0.1,0.9,,\n"
    )
    part = part_of(tmp_path, content)
    cook = [[0.2, 0.6, 0], [0.8, 0, 0], [0.5, 0, 0], [0, 0, 0.1]]
    np.testing.assert_allclose(np.exp(part.structure.scores[:, 0]), cook)
    assert decided(part) == [("cook", "woman"), ("cook", "man"), ("cook", "man"), ("drive", None)]
    sets = part_of(tmp_path, content, multi_label=True).structure
    np.testing.assert_allclose(np.exp(sets.group_scores[:2]), [[0.25, 0.75, 0], [1, 0, 0]])
    assert_says(refusal(corpus_of, tmp_path, content + ",0.5,0.5,0.5,0.2\n"), "row 5", "do not sum to 1")


def test_group_probabilities_take_a_prefix_where_labels_have_the_same_names(tmp_path):
    part = part_of(tmp_path, "0,1,group_0,group_1\n0.9,0.1,0.2,0.8\n", "label,group\n0,0\n1,1\n")
    assert decided(part) == [("0", "1")]


def test_several_group_columns_intersect(tmp_path):
    train = "label,sex,race\ncook,m,a\ndrive,w,b\n"
    scores = "race,sex,cook,drive\nB,w,0.8,0.2\na,,0.1,0.9\n"
    assert decided(part_of(tmp_path, scores, train, group=("sex", "race"))) == [
        ("cook", "w & b"),
        ("drive", None),
    ]
    assert "'m & B'" in refusal(corpus_of, tmp_path, scores + "B,m,0.5,0.5\n", train, group=("sex", "race"))


CANDIDATES = (
    "id,score,group,label,text,true_label\n"
    "b,-2,man,cook,one,cook\na,-1,woman,ski,two,\nb,-1,,,three,\na,-inf,man,drive,four,drive\n"
)


def test_candidates_gather_by_id_in_order_of_appearance(tmp_path):
    part = part_of(tmp_path, CANDIDATES)
    assert (part.ids.tolist(), decided(part)) == (["b", "a"], [(None, None), ("ski", "woman")])
    assert part.columns["text"].to_pylist() == ["one", "two", "three", "four"]
    assert named(part.truth.decisions) == [("cook", None), ("drive", None)]


def test_candidates_with_label_sets_and_probabilities(tmp_path):
    content = "id,p,group,labels,true_labels\n1,0.5,man,cook|drive,cook\n1.0,0.25,man,,cook\n"
    part = part_of(tmp_path, content, score_column="p")
    np.testing.assert_allclose(np.exp(part.structure.scores), [0.5, 0.25])
    assert (decided(part), named(part.truth.decisions)) == ([(["cook", "drive"], "man")], [(["cook"], None)])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("c,-inf,man,cook,x,", ["row 5", "every candidate"]),
        ("b,0,man,cook,x,drive", ["one truth"]),
        ("b,nan,man,cook,x,", ["row 5"]),
    ],
)
def test_bad_candidates_are_refused(tmp_path, row, words):
    assert_says(refusal(corpus_of, tmp_path, CANDIDATES + row), *words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("group,cook,drive,ski\nman,0.2,0.4,0.4\n", ["'ski'"]),
        ("cook,drive\n0.5,0.5\n", ["'group'"]),
        (CANDIDATES, ["row 2", "'ski'"]),
    ],
)
def test_a_rule_allows_only_its_own_names(tmp_path, content, words):
    assert_says(
        refusal(read_scores, write(tmp_path, "new.csv", content), Target(LABELS, GROUPS, strict=True)), *words
    )


def test_a_rule_reads_one_item_of_any_kind():
    one = {"id": [1], "score": [-1.0], "group": ["man"], "label": ["cook"]}
    assert decided(read_scores(one, Target(LABELS, GROUPS, strict=True)).parts[0]()) == [("cook", "man")]
    scores = read_scores(
        {"p": [0.7], "group": [None]}, Target(LABELS, GROUPS, ReadOptions(positive="cook"), strict=True)
    )
    assert decided(scores.parts[0]()) == [("cook", None)]


@pytest.mark.parametrize("candidates", [False, True])
def test_a_stream_gives_what_reading_whole_gives(tmp_path, monkeypatch, candidates):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 128)
    content = "id,group,cook,drive\n" + "".join(f"{i},man,{i / 50},{1 - i / 50}\n" for i in range(50))
    if candidates:
        content = "id,score,group,label\n" + "".join(
            f"{i % 25},{-i},man,{LABELS[i % 2]}\n" for i in range(50)
        )
    path = write(tmp_path, "new.csv", content)
    parts = list(stream_scores(path, Target(LABELS, GROUPS))[1])
    assert (len(parts) == 1) == candidates
    assert [row for part in parts for row in decided(part)] == decided(
        read_scores(path, Target(LABELS, GROUPS)).parts[0]()
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [("3,man,0.5,0.5", "duplicate"), ("x,man,-1,2", "not a probability"), ("x,man,0.1,0.1", "sum to")],
)
def test_a_stream_holds_later_rows_to_the_first(tmp_path, monkeypatch, row, cause):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 128)
    content = "id,group,cook,drive\n" + "".join(f"{i},man,0.5,0.5\n" for i in range(50)) + row
    _, parts = stream_scores(write(tmp_path, "new.csv", content), Target(LABELS, GROUPS))
    assert_says(refusal(list, parts), "row 51", cause)


def test_probabilities_that_fall_short_name_the_label_without_a_column(tmp_path):
    train = "label,group\ncook,man\ndrive,woman\nread,man\n"
    message = refusal(corpus_of, tmp_path, "group,cook,drive\nman,0.2,0.3\n", train)
    assert_says(message, "sum to 0.5", "add a column for 'read'")


def test_a_row_of_zeros_among_probabilities_is_named_as_forbidden(tmp_path):
    assert_says(refusal(corpus_of, tmp_path, SCORES + "9,man,0,0\n"), "row 4", "every option is forbidden")


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_shard_of_probabilities_among_logits_is_refused(tmp_path, multi_label):
    write(tmp_path, "dev/0.csv", "group,cook,drive\n" + "man,-1.5,2\n" * 30)
    write(tmp_path, "dev/1.csv", "group,cook,drive\n" + "man,0.25,0.75\n" * 30)

    def read(**options):
        options = ReadOptions(multi_label=multi_label, **options)
        return [
            len(load().structure)
            for load in read_scores(tmp_path / "dev", Target(LABELS, GROUPS, options)).parts
        ]

    assert_says(refusal(read), "1.csv", "look like probabilities", "--score-kind logit")
    assert read(score_kind="logit") == [30, 30]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": ["0.2", "n/a", "0.1"], "b": [0.8, 0.5, 0.9]},
        {"a": ["0.2", "#DIV/0!", "0.1"], "b": [0.4, 0.5, 0.3], "c": [0.4, 0.1, 0.6]},
        {"a": ["-1.5", "about 2", "3.5"], "b": [1.5, -0.5, 0.3], "c": [2.5, 0.1, 0.6]},
    ],
)
def test_stray_text_drops_no_label_where_there_is_no_reference(columns):
    with pytest.raises(InputError, match=r"row 2.*column 'a'.*--ignore 'a'"):
        rba.load(columns | {"group": ["m", "w", "m"]})


def test_stray_text_beside_whole_probabilities_is_no_fault():
    columns = {"hours": ["37.5", "?", "12.5"], "a": [0.2, 0.5, 0.1], "b": [0.8, 0.5, 0.9]}
    assert rba.load(columns | {"group": ["m", "w", "m"]}).parts[0]().structure.labels == ("a", "b")
