"""Which files a command reads, and the built-in examples."""

import pytest

import rba
from rba.examples import CENSUS, INCOME, census, income
from tests.rba.commands import refusal, summary_of
from tests.rba.samples import TRAIN, assert_says, write

SCORES = "id,group,cook,drive\n1,man,0.2,0.8\n2,woman,0.9,0.1\n3,woman,0.6,0.4\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "train.csv", TRAIN)
    write(tmp_path, "dev.csv", SCORES)
    write(tmp_path, "test.csv", SCORES + "9,man,0.5,0.5\n")
    return tmp_path


def test_without_input_the_census_is_used_and_named():
    assert_says(summary_of("audit")["notes"][0], "built-in census", "CC BY 4.0")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("audit --predictions mine.csv", ["--reference", "--require"]),
        ("check --predictions mine.csv", ["--scores"]),
        ("calibrate --holdout mine.csv", ["--scores"]),
    ],
)
def test_built_in_data_never_stands_in_beside_a_file_of_the_user_s(folder, line, said):
    write(folder, "mine.csv", "label,group\n" + "Sales,Male\nSales,Female\n" * 30)
    assert_says(refusal(line), *said)
    assert summary_of("audit --predictions mine.csv --example census")["constrained"] == 1


@pytest.mark.parametrize("option", ["--positive", "--scores", "--margin", "--out"])
def test_a_repeated_option_never_drops_a_value(option):
    assert_says(refusal(f"audit {option} 0.1 {option}=0.2"), option, "one value", "'0.1' and '0.2'")


def test_an_option_may_repeat_its_own_value():
    assert summary_of("audit --margin 0.1 --margin 0.1 --json")["constraints"]["margin"] == 0.1


def test_files_are_found_by_folder_or_named(folder):
    assert summary_of("audit --data .")["items"] == 3
    assert summary_of("audit --data . --split test")["items"] == 4
    named = summary_of("audit --reference train.csv --scores test.csv")
    assert named["items"] == 4 and "census" not in str(named["notes"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--scores", "s.csv"], ["s.csv", "cannot be read"]),
        (["--reference", "r.csv"], ["--scores"]),
        (["--data", ".", "--scores", "s.csv", "--split", "dev"], ["one of them"]),
        (["--data", "nowhere"], ["nowhere", "not a folder"]),
        (["--example", "income", "--data", "."], ["--example"]),
        (["--split", "val"], ["'dev', 'test'"]),
        (["--group", "sex", "--group", "sex"], ["twice"]),
        (["--margin", "5"], ["0.05"]),
        (["--margin", "-0.1"], ["from 0 to 1"]),
        (["--margin", "nan"], ["from 0 to 1"]),
        (["--labels", "nowhere.txt"], ["nowhere.txt"]),
        (["--multi-label", "--decision-threshold", "0,3"], ["0,3", "number"]),
    ],
)
def test_bad_options_are_refused(words, said):
    assert_says(refusal(f"calibrate {' '.join(words)}"), *said)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "Cook \r\n\r\ndrive".encode("utf-16")),
        ("l.csv", "Label,why\ncook,common\ndrive,\n"),
        ("l.json", '["cook", "DRIVE", "cook"]'),
    ],
)
def test_labels_to_check_take_the_reference_s_spelling(folder, name, content):
    write(folder, name, content)
    summary = summary_of(f"calibrate --data . --labels {name} --min-count 1 --min-predicted 1 --margin 1")
    assert summary["constraints"]["labels"] == ["cook", "drive"]


@pytest.mark.parametrize(("group", "groups"), [("sex", 2), ("race", 5), (("sex", "race"), 10)])
def test_the_census_has_each_grouping_and_the_truth(group, groups):
    corpus = census("test", group)
    part = corpus.parts[0]()
    assert (len(corpus.reference.groups), len(part.structure.labels)) == (groups, 14)
    assert part.truth.has_labels


def test_the_census_is_small_and_its_splits_are_apart():
    assert sum(path.stat().st_size for path in CENSUS.iterdir()) < 2_000_000
    assert set(census("dev").parts[0]().ids).isdisjoint(census("test").parts[0]().ids)


def test_the_script_rebuilds_the_census(real_data, tmp_path):
    from scripts.tools.build_census import main

    main([str(real_data / "tables"), "--out", str(tmp_path)], standalone_mode=False)
    built, shipped = rba.load(tmp_path / "dev.csv", tmp_path / "train.csv"), census()
    assert built.reference.shares == shipped.reference.shares
    assert built.parts[0]().structure.scores == pytest.approx(shipped.parts[0]().structure.scores, abs=0.5)


@pytest.mark.parametrize(("group", "groups"), [("sex", 2), ("race", 5)])
def test_the_income_example_is_a_yes_or_no_with_known_groups(group, groups):
    corpus = income("test", group)
    part = corpus.parts[0]()
    assert (corpus.positive, part.structure.labels, len(part.structure.groups)) == (
        "yes",
        ("no", "yes"),
        groups,
    )
    assert part.structure.group_known
    assert (part.structure.decode().decisions.label == part.truth.decisions.label).mean() > 0.85
    assert set(income("dev").parts[0]().ids).isdisjoint(part.ids)
    assert sum(path.stat().st_size for path in INCOME.iterdir()) < 600_000


def test_the_income_example_can_be_read_blind():
    corpus = income(blind=True)
    part = corpus.parts[0]()
    assert (corpus.name, corpus.positive) == ("built-in income, dev", "yes")
    assert 0.8 < (part.membership.argmax(axis=1) == part.truth.decisions.group).mean() < 0.9


@pytest.mark.slow
def test_the_script_rebuilds_the_income_example(real_data, tmp_path):
    from scripts.tools.build_income import main

    main([str(real_data / "tables"), "--out", str(tmp_path)], standalone_mode=False)
    built, shipped = rba.load(tmp_path / "dev.csv", tmp_path / "train.csv"), income()
    assert built.reference.shares == shipped.reference.shares
    labels = [corpus.parts[0]().structure.decode().decisions.label for corpus in (built, shipped)]
    assert (labels[0] == labels[1]).mean() > 0.97


@pytest.mark.slow
def test_a_spreadsheet_s_folder_calibrates_as_the_clean_one(tmp_path):
    rows = [(i, ["man", "woman", ""][i % 3], (i * 37 % 100 + 0.5) / 100) for i in range(90)]
    scores = "id,group,cook,=drive\n" + "".join(f"{i},{group},{p},{1 - p:.3f}\n" for i, group, p in rows)
    results = []
    for messy in (False, True):
        data = tmp_path / str(messy)
        for name, text in (("train.csv", TRAIN.replace("drive", "=drive")), ("dev.csv", scores)):
            if messy:
                text = "Export\n\n" + text.replace(",", ";").replace(".", ",").replace("group", "Group ")
                text = text.replace("woman", "Woman ") if name == "dev.csv" else text
            write(data, name, text.encode("utf-16" if messy else "utf-8"))
        summary = summary_of(f"calibrate --data {data} --min-count 1 --out {data / 'out'}")
        assert summary["before"]["violations"] > summary["after"]["violations"] == 0
        results.append((summary["score_lost"], (data / "out" / "predictions.csv").read_text()))
    assert results[0] == results[1]
    assert ",'=drive," in results[0][1]
