"""The user's own cells come back as they went in."""

import csv
import json
import math
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.rba.commands import summary_of

TEXTS = ["@she cooks", "'@he cooks", "=1+1", "- he, cooks", "'tis she", "+1 007", "NaN"]
COMMANDS = [
    "mentions {} --label-words words.csv --out {}",
    "balance {} --label job --group sex --min-count 1 --reweight --out {}",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("words.csv").write_text("name,word\ncook,cooks\n")
    frame = pd.DataFrame({"text": TEXTS * 2, "job": "cook", "sex": ["f", "m"] * 7, "@at": "x"})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")


def column(name, header="text"):
    if name.endswith(".csv"):
        return [row[header] for row in csv.DictReader(Path(name).read_text().splitlines())]
    if name.endswith(".jsonl"):
        return [
            json.loads(line, parse_constant=pytest.fail)[header]
            for line in Path(name).read_text().splitlines()
        ]
    return pd.read_parquet(name)[header].tolist()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.jsonl"])
def test_cells_of_a_csv_file_come_back_as_they_were_typed(command, out):
    notes = summary_of(command.format("in.csv", out))["notes"]
    assert (column(out), column(out, "@at")[0]) == (TEXTS * 2, "x") and "leading" not in str(notes)


@pytest.mark.parametrize("command", COMMANDS)
def test_text_that_enters_a_csv_file_is_guarded_with_a_note(command):
    assert "added to 12 cells of 'text'" in str(summary_of(command.format("in.parquet", "out.csv"))["notes"])
    assert column("out.csv")[:3] == ["'@she cooks", "''@he cooks", "'=1+1"]


def test_json_lines_are_valid_json():
    parquet.write_table(pa.table({"text": ["a", "b"], "size": [math.nan, -math.inf]}), "in.parquet")
    summary_of(COMMANDS[0].format("in.parquet", "out.jsonl"))
    assert column("out.jsonl", "size") == [None, "-inf"]


@pytest.mark.parametrize("command", COMMANDS)
def test_json_values_keep_their_types(command):
    values = [1, "a", 2.5, [1, "x"], {"k": {"n": None}}, True, 10**30]
    rows = [{"text": "a", "job": "cook", "sex": sex, "own": value} for value in values for sex in "fm"]
    rows[0] = {"text": "a", "job": "cook", "sex": "f", "other": 1}
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for out in ("out.jsonl", "out.csv"):
        summary_of(command.format("in.jsonl", out))
    written = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    added = ("labels", "group", "weight")
    assert json.dumps([{k: v for k, v in row.items() if k not in added} for row in written]) == json.dumps(
        rows
    )
    assert "rba" not in Path("out.csv").read_text()


def test_a_candidate_s_own_text_comes_back_too():
    rows = [(i, score, "cook", group, TEXTS[i]) for i in range(7) for score, group in ((-1, "f"), (-2, "m"))]
    pd.DataFrame(rows, columns=["id", "score", "label", "group", "text"]).to_csv("c.csv", index=False)
    Path("train.csv").write_text("label,group,count\ncook,f,50\ncook,m,50\n")
    summary_of("calibrate --scores c.csv --reference train.csv --margin 0.2 --min-predicted 1 --out fixed")
    assert column("fixed/predictions.csv") == TEXTS
