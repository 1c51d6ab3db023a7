import json
from pathlib import Path

import pandas as pd
import pytest

import rba
from tests.rba.commands import refusal, run, summary_of

COMMAND = "mentions texts.csv --label-words words.csv --out out.csv"
WORDS = {"cook": ["cook", "chef"], "driver": ["bus driver"]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("words.csv").write_text("name,word\ncook,cook\ncook,Chef.\ndriver,bus driver\n")
    Path("texts.csv").write_text(
        'id,text\n007,"The CHEF, a woman"\n2,He met a cook and a bus driver\n'
        "3,He saw her cook\n4,\n5,=a snowman\n"
    )


def test_rows_gain_labels_and_a_group():
    summary = summary_of(COMMAND)
    assert Path("out.csv").read_text().replace('"', "").splitlines() == [
        "id,text,labels,group",
        "007,The CHEF, a woman,cook,woman",
        "2,He met a cook and a bus driver,cook|driver,man",
        "3,He saw her cook,cook,",
        "4,,,",
        "5,=a snowman,,",
    ]
    assert [summary[key] for key in ("items", "ungrouped", "several_groups", "unlabelled")] == [5, 3, 1, 2]
    assert summary["labels"][0] == {"label": "cook", "items": 3, "groups": {"man": 1, "woman": 1}}
    assert summary == rba.mentions("texts.csv", label_words=WORDS).to_dict()
    assert run(COMMAND.replace("out.csv", "-")).stdout == Path("out.csv").read_text()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_shards_stream_into_a_file_that_the_other_commands_read(name):
    Path("shards").mkdir()
    Path("shards/1.jsonl").write_text('{"text": "she is a chef", "n": 1}\n' * 3)
    Path("shards/2.jsonl").write_text('{"text": "he is a chef"}\n')
    assert summary_of(f"mentions shards --label-words words.csv --out {name}")["items"] == 4
    audit = rba.audit(name, {"cook": {"man": 0.4, "woman": 0.6}}, min_predicted=1)
    assert (audit.items, audit.amplification) == (4, pytest.approx(0.15))


def test_generations_are_calibrated_as_candidates():
    rows = [
        {"id": i, "score": score, "text": f"The chef said {word} left"}
        for i in range(20)
        for word, score in (("he", -1.0), ("she", -2.0 - i))
    ]
    found = rba.mentions(pd.DataFrame(rows), label_words=WORDS).to_frame()
    chosen = rba.calibrate(found, {"cook": {"man": 0.5, "woman": 0.5}}).predictions.to_frame()
    assert chosen["text"].str.contains(" she ").tolist() == [True] * 9 + [False] * 11


def test_captions_are_pooled_by_image():
    captions = [(1, "a man"), (2, "a bus"), (1, "a woman cook"), (2, "driver and man"), (1.0, "a chef")]
    document = {"info": {}, "annotations": [{"image_id": i, "caption": text} for i, text in captions]}
    Path("c.json").write_text(json.dumps(document, indent=2))
    summary = summary_of(
        "mentions c.json --text caption --per image_id --label-words words.csv --out o.jsonl"
    )
    rows = [json.loads(line) for line in Path("o.jsonl").read_text().splitlines()]
    assert rows == [{"id": "1", "labels": ["cook"], "group": None}, {"id": "2", "labels": [], "group": "man"}]
    assert (summary["texts"], summary["items"]) == (5, 2)
    lists = rba.mentions({"text": [["a bus", "driver and\nman"], None]}, label_words=WORDS)
    assert (lists.unlabelled, lists.groups) == (2, {"man": 1, "woman": 0})


def test_any_groups_and_a_column_that_has_our_name():
    table = {"text": ["an old chef", "a young cook", "a cook"], "Group": ["a", "b", "c"]}
    found = rba.mentions(
        table, label_words=WORDS, group_words={"old": "old", "<b>young": ["young"], "x": "y"}
    )
    frame = found.to_frame()
    assert frame["input_Group"].tolist() == ["a", "b", "c"]
    assert frame["group"].fillna("").tolist() == ["old", "<b>young", ""]
    assert "No text mentions driver" in str(found) and "No item has the group x" in str(found)
    assert "&lt;b&gt;young" in found._repr_html_()


def test_decimal_commas_stay_numbers():
    Path("texts.csv").write_text("id;score;text\n1;-0,5;a chef, he said\n1;-1,25;a chef, she said\n")
    summary_of(COMMAND)
    frame = pd.read_csv("out.csv")
    assert (frame["score"].tolist(), frame["text"][0]) == ([-0.5, -1.25], "a chef, he said")


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("--label-words", "name,word\n", "empty"),
        ("--label-words", "name,word\ncook,\n", "holds no word"),
        ("--label-words", "name,word\n,cook\n", "is empty"),
        ("--label-words", 'name,word\ncook,"cook, chef"\n', "several words"),
        ("--label-words", "name,word\na|b,cook\n", "joins labels"),
        ("--label-words", "name,term\ncook,cook\n", "no column 'word'"),
        ("--group-words", "name,word\nman,he\nwoman,she\nwoman,HE\n", "two groups, 'man', 'woman'"),
        ("--group-words", "name,word\nman,he\n", "only the group 'man'"),
    ],
)
def test_bad_word_lists_are_refused(option, content, message):
    Path("bad.csv").write_text(content)
    line = refusal(f"{COMMAND.replace(f'{option} words.csv', '')} {option} bad.csv")
    assert "bad.csv" in line and message in line
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--text caption", "--text"),
        ("--group-words french", "'english'"),
        ("--out out.xlsx", ".csv"),
        ("--out words.csv --overwrite", "the input words.csv"),
    ],
)
def test_bad_options_are_refused(options, message):
    assert message in refusal(f"{COMMAND.removesuffix('--out out.csv' * ('--out' in options))} {options}")


@pytest.mark.parametrize("words", [{}, {"cook": []}, {"cook": None}, ["cook"]])
def test_empty_lists_are_refused_in_python(words):
    with pytest.raises(rba.InputError, match="label_words"):
        rba.mentions(["a cook"], label_words=words)


@pytest.mark.parametrize("name", [None, "id"])
def test_the_rows_line_up_with_the_pandas_object_that_they_came_from(name):
    frame = pd.DataFrame({"text": ["his word", "her cell phone"]}, index=pd.Index([1, 0], name=name))
    words = {"word": ["word"], "phone": ["cell_phone"]}
    for given in (frame, frame["text"]):
        found = rba.mentions(given, label_words=words).to_frame()
        assert list(found) == ["text", "labels", "group"]
        assert found["group"].to_dict() == {1: "man", 0: "woman"} and list(found["labels"][0]) == ["phone"]
    assert rba.mentions(frame["text"].to_numpy(str), label_words=words).groups == {"man": 1, "woman": 1}


@pytest.mark.parametrize("chat", [{"role": "cook", "content": "Hi"}, [{"role": "cook", "content": "Hi"}]])
def test_records_are_not_read_as_text(chat):
    Path("chats.jsonl").write_text(json.dumps({"text": chat}))
    assert "holds records" in refusal("mentions chats.jsonl --label-words words.csv --out found.csv")


@pytest.mark.parametrize("words", ["paper", "extended"])
def test_real_captions_get_the_groups_that_vsrl_gives(real_data, words):
    from rba.core.word_lists import GENDER_WORDS
    from vsrl.data.coco import caption_groups
    from vsrl.data.groups import Words

    path = real_data / "coco" / "captions_val2017.json"
    frame = rba.mentions(
        path, text="caption", per="image_id", label_words=WORDS, group_words=words
    ).to_frame()
    theirs = caption_groups([path], Words(GENDER_WORDS[words]))
    assert dict(zip(frame["id"], frame["group"].fillna(""), strict=True)) == {
        i: g or "" for i, g in theirs.items()
    }
    assert frame["group"].count() > 1000
