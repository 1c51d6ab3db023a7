"""Cells and columns that are not what they seem: markers, totals, strays, prefixes and lists."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import rba
from rba.cli.audit import audit as audit_command
from rba.cli.datasets import bias as bias_command
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_reference
from tests.rba.inputs.test_items import CHAIN, DECIDED, FRAME, LABELS, MATRIX, SEX, P, decided, only_part
from tests.rba.samples import TRAIN, assert_says, corpus_of, named, refusal, write

REFERENCE = {"cook": {"man": 1, "woman": 3}, "drive": {"man": 6, "woman": 2}}


def run(command, *words):
    return json.loads(
        CliRunner().invoke(command, [*map(str, words), "--json"], catch_exceptions=False).stdout
    )


def warned(result, code):
    warnings = result["warnings"] if isinstance(result, dict) else result.warnings
    return " ".join(warning["message"] for warning in warnings if warning["code"] == code)


COUNTS = "label,group,count\nyes,f,30\nno,f,70\nyes,m,60\nno,m,40\n"


@pytest.mark.parametrize(
    "rows", ["yes,Total,90\nno,Total,110\n", "Subtotal,f,100\nSubtotal,m,100\n", "yes,All,90\nno,All,110\n"]
)
@pytest.mark.parametrize("first", [False, True])
def test_rows_of_totals_are_refused_wherever_they_stand(tmp_path, rows, first):
    path = write(tmp_path, "t.csv", COUNTS.replace("count\n", "count\n" + rows) if first else COUNTS + rows)
    for read in (read_reference, rba.audit, lambda path: rba.bias(path, target="label", attribute="group")):
        assert_says(refusal(read, path), "t.csv", "totals of the others")


def test_totals_are_found_across_shards(tmp_path):
    write(tmp_path, "0.csv", "label,group,count\nyes,Total,90\nno,Total,110\n")
    write(tmp_path, "1.csv", COUNTS)
    assert "totals of the others" in refusal(read_reference, tmp_path)


def test_a_total_that_is_no_sum_is_kept_with_a_warning(tmp_path):
    bias = rba.bias(write(tmp_path, "t.csv", COUNTS + "yes,Total,7\n"), target="label", attribute="group")
    assert "'Total'" in warned(bias, "totals")
    assert len(bias.magnitude) == 3


def test_a_marker_for_a_missing_group_warns_until_it_is_named(tmp_path):
    path = write(tmp_path, "p.csv", COUNTS + "yes,NA,60\nno,NA,140\n")
    words = ["--reference", path, "--predictions", path]
    assert_says(warned(run(audit_command, *words), "missing_marker"), "'NA'", "rows 5, 6", "--missing")
    audit = run(audit_command, *words, "--missing", "NA")
    assert (audit["ungrouped"], len(audit["groups"]), warned(audit, "missing_marker")) == (200, 2, "")
    words = [path, "--target", "label", "--attribute", "group"]
    assert "'NA'" in warned(run(bias_command, *words), "missing_marker")
    assert not warned(run(bias_command, *words, "--missing", "NA"), "missing_marker")


@pytest.mark.parametrize("given", [{"scores": P, "positive": "yes"}, {"scores": MATRIX, "labels": LABELS}])
def test_numpy_s_nan_among_text_is_such_a_marker(given):
    group = np.array(["a", "b", np.nan, "a"])
    corpus = pickle.loads(pickle.dumps(rba.load(group=group, **given)))
    assert "'nan' (row 3)" in warned(rba.audit(corpus), "missing_marker")
    assert [g for _, g in decided(rba.load(group=group, missing="nan", **given))] == ["a", "b", None, "a"]


def test_a_marker_in_a_later_shard_warns_too(tmp_path):
    for i, group in enumerate(["a", "b", "NA"]):
        write(tmp_path, f"{i}.csv", f"group,cook,drive\n{group},0.9,0.1\n")
    assert "'NA'" in warned(rba.audit(rba.load(tmp_path)), "missing_marker")
    assert rba.load(tmp_path, missing="NA").reference.groups == ("a", "b")


def test_numbers_with_a_marker_can_be_binned():
    table = {"y": [0, 1, 1, 0, 1], "age": ["20", "30", "?", "50", "60"]}
    assert len(rba.bias(table, target="y", attribute="age", bins=[40], missing="?").magnitude) == 2


@pytest.mark.parametrize("name", ["NA", "unlabelled"])
def test_true_labels_that_the_model_lacks_warn_until_they_are_named_missing(name):
    table = FRAME.assign(true_label=["cook", name, name, "drive"])
    audit = rba.audit(rba.load(table, REFERENCE))
    assert_says(warned(audit, "unknown_truth"), repr(name), "rows 2, 3", "--missing")
    mended = rba.audit(rba.load(table, REFERENCE, missing=name))
    assert (audit.accuracy, mended.accuracy, warned(mended, "unknown_truth")) == (0.5, 1, "")


def test_a_label_of_the_model_is_never_missing():
    corpus = rba.load(MATRIX, labels=["None", "x"], group=SEX, true_label=["None"] * 4, missing="None")
    assert [label for label, _ in named(only_part(corpus).truth.decisions)] == ["None"] * 4


def test_a_column_that_is_no_label_warns_when_it_wins_and_can_be_ignored(tmp_path):
    logits = FRAME.assign(cook=np.log(P), drive=np.log(1 - P), confidence=P)
    assert_says(warned(rba.audit(rba.load(logits, REFERENCE)), "stray_label"), "'confidence'", "--ignore")
    assert not warned(rba.audit(rba.load(logits.assign(confidence=-9.5), REFERENCE)), "stray_label")
    assert decided(rba.load(logits, REFERENCE, ignore="Confidence")) == DECIDED
    words = ["--scores", write(tmp_path, "s.csv", logits.to_csv(index=False))]
    words += ["--reference", write(tmp_path, "t.csv", TRAIN)]
    assert warned(run(audit_command, *words), "stray_label")
    assert len(run(audit_command, *words, "--ignore", "confidence")["labels"]) == 2


def test_a_group_column_may_be_named_like_one_of_its_values():
    table = FRAME.rename(columns={"group": "woman"})
    assert decided(rba.load(table, REFERENCE, group="woman")) == DECIDED


PREFIXED = FRAME.rename(columns={"cook": ".pred_cook", "drive": ".pred_drive"}).assign(
    **{".pred_class": "cook", "confidence": P}
)
BARE = FRAME[["id", "group"]]


@pytest.mark.parametrize("reference", [None, REFERENCE])
@pytest.mark.parametrize(
    ("table", "options"),
    [
        (PREFIXED, {"score_prefix": ".pred_"}),
        (PREFIXED, {"score_prefix": ".pred_", "positive": "cook", "true_label": ["drive"] * 4}),
        (BARE.assign(p=MATRIX.tolist()), {"labels": LABELS}),
        (BARE.assign(p=list(MATRIX[:, ::-1]), age=30), {"labels": LABELS[::-1]}),
        (BARE.assign(p=list(map(str, MATRIX))), {"labels": LABELS}),
        (BARE.assign(p=MATRIX.tolist(), q=[[0.5]] * 4), {"labels": LABELS, "score_column": "p"}),
        (FRAME.assign(embedding=MATRIX.tolist()), {}),
    ],
)
def test_scores_behind_a_prefix_or_in_a_list_are_the_same_scores(reference, table, options):
    corpus = rba.load(table, reference, **options)
    assert decided(corpus) == DECIDED
    assert sorted(only_part(corpus).structure.labels) == LABELS


def test_the_command_line_names_a_list_s_labels(tmp_path):
    scores = write(tmp_path, "s.csv", BARE.assign(p=[[0.1, 0.9]] * 4).to_csv(index=False))
    words = ["--scores", scores, "--reference", write(tmp_path, "t.csv", TRAIN), "--labels"]
    for labels in ("drive,cook", write(tmp_path, "labels.txt", "drive\ncook\n")):
        counts = {row["label"]: row["count"] for row in run(audit_command, *words, labels)["labels"]}
        assert counts == {"cook": 4, "drive": 0}


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (PREFIXED, {}, ["--score-prefix"]),
        (FRAME, {"score_prefix": "p_"}, ["'p_'", "--score-prefix"]),
        (BARE.assign(p=MATRIX.tolist()), {}, ["'p'", "--labels"]),
        (BARE.assign(p=[[0.5, 0.5]] * 3 + [[1.0]]), {"labels": LABELS}, ["row 4", "2 scores"]),
    ],
)
def test_prefixes_and_lists_that_do_not_fit_are_refused(table, options, said):
    assert_says(refusal(rba.load, table, REFERENCE, **options), *said)


@pytest.mark.parametrize("kind", [list, pd.Series, lambda lists: list(map(set, lists))])
def test_lists_of_identities_are_refused_as_such(kind):
    labels, mentions = ["toxic", "fine"] * 2, kind([["x", "y"], ["x"], ["y"], ["y", "z"]])
    assert "only one group" in refusal(rba.audit, labels, (labels, mentions), group=mentions)
    assert "only one group" in refusal(rba.load, MATRIX, labels=LABELS, group=mentions)


TAGS = [["cook", "cook", "drive"], ["drive", "drive", "drive"]]


@pytest.mark.parametrize(
    ("reference", "counts"),
    [
        ((TAGS, ["woman", "man"]), [[0, 2], [3, 1]]),
        ((np.array(TAGS), ["woman", "man"]), [[0, 2], [3, 1]]),
        (pd.DataFrame({"id": [0, 1], "labels": TAGS, "group": ["woman", "man"]}), [[0, 2], [3, 1]]),
        ((TAGS, [["man", "woman", None], ["man"] * 3]), [[1, 1], [3, 0]]),
    ],
)
def test_a_chain_s_reference_counts_tokens(tmp_path, reference, counts):
    path = write(tmp_path, "s.npz", CHAIN)
    for scores in (path, only_part(rba.load(path)).structure):
        assert rba.load(scores, reference).reference.counts.table.tolist() == counts


def test_a_file_of_tag_sequences_counts_tokens_for_a_chain_alone(tmp_path):
    train = "labels,group\ncook|cook|drive,woman\ndrive|drive,man\n"
    assert corpus_of(tmp_path, CHAIN, train).reference.counts.table.tolist() == [[0, 2], [2, 1]]
    assert sum(row["reference_count"] for row in run(audit_command, "--data", tmp_path)["labels"]) == 5
    assert read_reference(tmp_path / "train.csv", ReadOptions()).counts.table.tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--scores", "S", "--group", "sex"], ["'sex'", "--group"]),
        (["--scores", "S", "--count", "n"], ["'n'", "--count"]),
        (["--scores", "S", "--label", "job"], ["'job'", "--label"]),
        (["--scores", "S", "--prediction", "label"], ["--predictions"]),
        (["--predictions", "S", "--reference", "S", "--score-column", "cook"], ["--scores"]),
        (["--predictions", "S", "--reference", "S", "--weight", "w"], ["'w'", "--weight"]),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, words, said):
    path = write(tmp_path, "s.csv", FRAME.assign(label="cook").to_csv(index=False))
    assert_says(refusal(run, audit_command, *(path if word == "S" else word for word in words)), *said)


def test_the_truth_is_its_own_reference(tmp_path):
    path = write(
        tmp_path, "d.csv", "y,d,race,count\n1,1,a,50\n0,1,a,20\n0,0,a,30\n1,1,b,30\n1,0,b,20\n0,0,b,50\n"
    )
    words = ["--predictions", path, "--label", "y", "--prediction", "d", "--group", "race"]
    audit = run(audit_command, *words, "--against", "truth")
    assert (audit["violations"], audit["deviation"]) == (2, pytest.approx(0.2))
    assert "census" not in str(audit["notes"]) + str(run(audit_command, *words, "--positive", "1")["notes"])
