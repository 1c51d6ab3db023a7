import gzip
import json
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rba.core.names import intersect, split_intersection
from rba.files import columnar, packing
from rba.files.writers import CsvWriter, write_csv
from rba.inputs.reader import read_batches, read_table
from tests.rba.samples import assert_says, refusal, write

CLEAN = "label,group,p\ncafé,man,0.25\nteddy bear,woman,1.5\ncafé,,-2\n"
ROWS = [("café", "man", 0.25), ("teddy bear", "woman", 1.5), ("café", None, -2.0)]
RECORDS = [dict(zip(("label", "group", "p"), row, strict=True)) for row in ROWS]


def cells(table, column):
    names = table.names(column)
    return [names.values[code] if code >= 0 else None for code in names.codes]


def rows(table):
    return list(zip(cells(table, "label"), cells(table, "group"), table.numbers("p").tolist(), strict=True))


def each_line(pattern):
    return "".join(pattern.format(line) + "\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "rows of spaces": CLEAN.replace("\n", "\n   \n"),
    "rows of separators": CLEAN + ",,\n,,\n",
    "title": "Training data, March\n\n" + CLEAN,
    "padded title": "Training data,,\n,,\n" + CLEAN,
    "title over semicolons": "Training data\n" + CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": "```csv\n" + CLEAN + "```\n",
    "unnamed index": each_line("7,{}")[1:],
    "pandas index": "Unnamed: 0" + each_line("7,{}")[1:],
    "header case": CLEAN.replace("label,group,p", " Label ,GROUP,P "),
    "trailing separator": each_line("{},"),
    "trailing separator below the header": each_line("{},").replace("p,\n", "p\n"),
    "space after the separator": CLEAN.replace(",", ", "),
    "all quoted": each_line('"{}"').replace(",", '","'),
    "quoted behind spaces": each_line('"{}"').replace(",", '", "'),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "JSON Lines": "\n".join(map(json.dumps, RECORDS)),
    "JSON Lines with a BOM and a key left out": "\n\n".join(
        json.dumps({k: v for k, v in row.items() if v is not None}) for row in RECORDS
    ).encode("utf-8-sig"),
    "JSON array": json.dumps(RECORDS, indent=1),
}


@pytest.mark.parametrize("expect", [(), ("group",)])
@pytest.mark.parametrize("variant", SAME)
def test_a_variant_reads_as_the_clean_file(tmp_path, variant, expect):
    table = read_table(write(tmp_path, "t.csv", SAME[variant]), expect=expect)
    assert rows(table) == ROWS
    assert len(table.columns) == 3


def test_what_was_guessed_is_noted(tmp_path):
    notes = read_table(write(tmp_path, "t.csv", ("Title\n" + CLEAN).encode("cp1252"))).notes
    assert_says(" ".join(notes), "Windows-1252", "skipped the text above")


def test_a_known_column_finds_the_header_below_rows_of_the_same_width(tmp_path):
    path = write(tmp_path, "t.csv", "Exported,today\nBy,me\nlabel,group\ncook,man\n")
    assert cells(read_table(path, expect=["group"]), "label") == ["cook"]


@pytest.mark.parametrize(
    "content", ["A11 6 x\nA12 48 y\n", "  A11   6\tx \n A12  48  y\n", "|1x3 note\nA11, 6, x\nA12, 48, y\n\n"]
)
def test_a_file_without_a_header_is_read_by_naming_its_columns(tmp_path, content):
    path = write(tmp_path, "uci.data", content)
    table = read_table(path, header=["status", "months", "kind"])
    assert (cells(table, "status"), table.numbers("months").tolist()) == (["A11", "A12"], [6, 48])
    assert_says(refusal(read_table, path, header=["a", "b", "c", "d"]), "3 fields", "4 names")


def test_one_column_keeps_its_spaces_and_bars(tmp_path):
    table = read_table(write(tmp_path, "t.csv", "label\nteddy bear\na|b\nhot dog\n"))
    assert cells(table, "label") == ["teddy bear", "a|b", "hot dog"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["is empty"]),
        ("label,group\n", ["is empty"]),
        ("label,group\ncook,man\n\ncook\ncook,man\n", ["line 4", "1 fields, not 2"]),
        ("label,group\ncook,man\na,b,c\ncook,man\n", ["line 3", "quotes"]),
        ('label,group\ncook,man\ncook,"man\ncook,man\n', ["line 3", "never closes"]),
        ('{"a": 1}\n{"a": }\n', ["line 2", "not valid JSON"]),
        ('{"a": 1}\n[1]\n', ["row 2", "no column names"]),
        (pickle.dumps({"a": 1}), ["pickle"]),
        (b"PK\x03\x04 workbook", ["workbook"]),
        (b"PAR1 cut short", ["damaged Parquet"]),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], ["damaged gzip"]),
        ("label\nébène\nété\n".encode() + b"caf\xe9\n", ["mixes encodings"]),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, words):
    assert_says(refusal(read_table, write(tmp_path, "t.csv", content)), "t.csv", *words)


def test_a_missing_file_or_column_is_named(tmp_path):
    assert_says(refusal(read_table, tmp_path / "none.csv"), "none.csv", "No such file")
    table = read_table(write(tmp_path, "t.csv", CLEAN))
    assert_says(refusal(table.require, "sex", "--group"), "'sex'", "'label', 'group'", "--group")


def test_numbers_and_their_text_are_one_name_but_leading_zeros_are_not():
    table = read_table({"x": [1, "1", 1.0, "1.0", "007", "7", 1.5, "1.10"]})
    assert cells(table, "x") == ["1", "1", "1", "1", "007", "7", "1.5", "1.10"]
    assert table.notes == []
    assert cells(read_table({"x": np.float32([0.1, 2])}), "x") == ["0.1", "2"]


def test_spellings_merge_under_the_commonest_with_a_note():
    table = read_table({"x": ["Woman", "woman ", "woman", "woman", "man"]})
    assert cells(table, "x") == ["woman"] * 4 + ["man"]
    assert_says(table.notes[0], "'Woman' as 'woman'", "'woman ' as 'woman'")
    assert table.names("x", known=["WOMAN"]).values == ("WOMAN", "man")
    assert table.names("x", fold=False).values == ("Woman", "man", "woman")


def test_words_for_nothing_are_names(tmp_path):
    table = read_table(write(tmp_path, "t.csv", "x,y\nNA,1\nNone,1\nnull,1\nnan,1\n,1\n"))
    assert cells(table, "x") == ["NA", "None", "null", "nan", None]


@pytest.mark.parametrize(
    "column",
    [
        ["b|a|b", "", " a "],
        ["['b', 'a']", None, '["a"]'],
        ["['a' 'b']", "[]", "['a']"],
        [["b", "a", "b"], None, ["a", None]],
        [{"a", "b"}, [], "a"],
    ],
)
def test_sets_are_joined_by_bars_or_given_as_lists(column):
    names, row = read_table({"x": column}).name_sets("x")
    assert (names.values, names.codes.tolist(), row.tolist()) == (("a", "b"), [0, 1, 0], [0, 0, 2])


def test_intersections_have_distinct_names():
    cases = [("a,b", "c"), ("a", "b,c"), ("a & b", "c"), ("a", "b & c"), ("a\\", "& c"), ("a &", "c")]
    assert [split_intersection(intersect(case)) for case in cases] == cases


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (["1,5", "1,234"], [1.5, 1.234]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,234.5", "1,200"], [1234.5, 1200]),
        (["1\u00a0234,5", "\N{MINUS SIGN}2"], [1234.5, -2]),
        ([" +1E-3 ", "-Inf", "\uff12"], [0.001, -np.inf, 2]),
    ],
)
def test_numbers_as_spreadsheets_write_them(given, values):
    assert read_table({"x": given}).numbers("x").tolist() == values


@pytest.mark.parametrize("bad", ["n/a", "#DIV/0!", "NaN", "", "1,200", "5%%", "0x10"])
def test_a_bad_number_is_refused_by_row_and_line(tmp_path, bad):
    table = read_table(write(tmp_path, "t.csv", f'Title\nx,y\n1,a\n"{bad}",b\n'))
    assert_says(refusal(table.numbers, "x"), "t.csv, row 2 (line 4), column 'x'")


@pytest.mark.parametrize("bad", ["-1", "inf", "1.200"])
def test_a_bad_count_is_refused(bad):
    assert_says(refusal(read_table({"n": ["3", bad]}).counts, "n"), "row 2", bad)


def test_parquet_dictionary_with_an_unused_level(tmp_path):
    group = pa.DictionaryArray.from_arrays([2, 1, None], ["unused", "woman", "man"])
    pq.write_table(pa.Table.from_pylist(RECORDS).set_column(1, "group", group), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert (rows(table), table.names("group").values) == (ROWS, ("man", "woman"))


def test_tables_in_memory():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(RECORDS, index=[5, 3, 9])
    columns = {name: [row[name] for row in RECORDS] for name in RECORDS[0]}
    arrays = {name: frame[name].to_numpy() for name in frame}
    frames = [frame, frame.convert_dtypes(), frame.astype("category"), frame.set_index("label")]
    for source in [*frames, RECORDS, columns, arrays, pa.Table.from_pylist(RECORDS)]:
        assert rows(read_table(source)) == ROWS
    assert_says(refusal(read_table, {"a": [1], "b": [1, 2]}, name="rows"), "rows", "2 rows")
    assert_says(refusal(read_table, {"a": "text"}), "a value for each row")
    assert_says(refusal(read_table, np.zeros((2, 2))), "not a table")


def test_series_are_aligned_by_index_or_refused():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(RECORDS)
    shuffled = {"label": frame["label"], "group": frame["group"][::-1], "p": frame["p"][[1, 2, 0]]}
    assert rows(read_table(shuffled)) == ROWS
    assert_says(refusal(read_table, {**shuffled, "p": frame["p"].set_axis([7, 8, 9])}), "indexes")
    assert_says(refusal(read_table, {**shuffled, "p": [1, 2, 3]}), "indexes")


@pytest.mark.parametrize("size", [64, 101, 1000])
def test_batches_cut_between_rows_even_inside_quotes(tmp_path, monkeypatch, size):
    monkeypatch.setattr(packing, "BLOCK_BYTES", size)
    notes = [f'é "{i}",\r\nnext' if i % 3 else f"5'{i}" for i in range(200)]
    write_csv(tmp_path / "t.csv", {"i": np.arange(200), "note": notes})
    batches = list(read_batches(tmp_path / "t.csv"))
    assert len(batches) > 2
    assert all(batch.numbers("i")[0] == batch.first_row for batch in batches)
    assert read_table(tmp_path / "t.csv").text("note").to_pylist() == notes


def test_rows_and_lines_count_on_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 50)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 80)
    column = ["1"] * 70 + ["x"]
    path = write(tmp_path, "t.csv", "a,b\r\n" + "".join(f"{cell},b\r\n" for cell in column))
    pq.write_table(pa.table({"a": column}), tmp_path / "t.parquet")
    for source, place in ((path, "row 71 (line 72)"), (tmp_path / "t.parquet", "row 71,")):
        assert place in refusal(list(read_batches(source))[-1].numbers, "a")
        assert place in refusal(read_table(source).numbers, "a")


def test_long_json_lines_keep_dates_as_text_and_may_change_type(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 100_000)
    lines = [{"day": "2020-01-01", "x": 1, "tags": ["a"]}] * 6000 + [
        {"x": "007", "tags": "b|c", "late": 2**70}
    ]
    table = read_table(write(tmp_path, "t.jsonl", "\n".join(map(json.dumps, lines))))
    assert [table.names(name).values for name in ("day", "x", "late")] == [
        ("2020-01-01",),
        ("1", "007"),
        (str(2**70),),
    ]
    assert table.name_sets("tags")[0].values == ("a", "b", "c")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert rows(read_table(tmp_path / "pipe")) == ROWS


def test_formulas_are_guarded_and_come_back(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "'x", "'=x", "-1", "-1.5e3", "<script>", "a=b"]
    write_csv(tmp_path / "t.csv", {"=name": texts, "n": -np.arange(10)})
    written = [line.split(",") for line in (tmp_path / "t.csv").read_text().splitlines()]
    assert [line[0] for line in written] == ["'" + cell for cell in ["=name", *texts[:6]]] + texts[6:]
    assert written[2][1] == "-1"
    assert cells(read_table(tmp_path / "t.csv"), "=name") == texts


def test_a_quote_that_is_no_guard_stays(tmp_path):
    assert cells(read_table(write(tmp_path, "t.csv", "x,y\n'tis,1\n")), "x") == ["'tis"]


def test_the_writer_appends_and_quotes_only_where_needed(tmp_path):
    with CsvWriter(tmp_path / "t.csv") as writer:
        writer.write({"a": ["x y", None], "b": [["p", "q"], []], "c": [0.1, np.nan]})
        writer.write({"c": np.float32([0.1]), "b": [None], "a": ['1,"2"']})
    assert (tmp_path / "t.csv").read_text() == 'a,b,c\nx y,p|q,0.1\n,,\n"1,""2""",,0.1\n'
    assert_says(refusal(write_csv, tmp_path / "u.csv", {"labels": [["a|b"]]}), "'a|b'", "rename")


def test_reading_and_writing_files_does_not_import_pandas(tmp_path):
    code = (
        "import sys; from rba.examples import census; from rba.rule.predictions_file import *\n"
        "corpus = census(); part = corpus.parts[0]()\n"
        "with PredictionWriter(sys.argv[1]) as writer: writer.write(part, part.structure.decode())\n"
        "list(read_outputs(sys.argv[1], corpus)); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "p.csv"], check=False).returncode == 0


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_in_every_encoding_and_several_row_groups(tmp_path, encoding):
    table = pa.table({"x": list("abca"), "sets": [["a"], ["b", "a"], None, ["c"]]})
    how = {"use_dictionary": False, "column_encoding": encoding} if encoding else {}
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=2, **how)
    table = read_table(tmp_path / "t.parquet")
    names, row = table.name_sets("sets")
    assert (cells(table, "x"), names.codes.tolist(), row.tolist()) == (
        list("abca"),
        [0, 0, 1, 2],
        [0, 1, 1, 3],
    )


def test_a_full_stop_makes_another_name_with_a_note():
    table = read_table({"income": ["<=50K", "<=50K."]})
    assert len(table.names("income").values) == 2
    assert_says(table.notes[0], "'<=50K.' and '<=50K'")


def test_json_lines_that_start_badly_are_not_taken_for_csv(tmp_path):
    path = write(tmp_path, "t.jsonl", '// export\n{"a": 1, "b": 2}\n')
    assert_says(refusal(read_table, path), "line 1", "not valid JSON")
