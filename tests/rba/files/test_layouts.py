"""Standard layouts and packings, each of which reads as the clean file does."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import rba
from rba.files import packing
from rba.inputs.reader import read_batches, read_table
from rba.inputs.splits import find_split, read_corpus
from tests.rba.files.test_tables import CLEAN, RECORDS, ROWS, cells, rows
from tests.rba.samples import TRAIN, assert_says, refusal, write


def saved(save):
    save(sink := io.BytesIO())
    return sink.getvalue()


def zipped(files):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    return saved(book.save)


def arrow_stream(sink):
    with pa.ipc.new_stream(sink, ARROW.schema) as writer:
        writer.write(ARROW)


ARROW, SHEET = pa.Table.from_pylist(RECORDS), [["label", "group", "p"], *ROWS]
PARQUET = saved(lambda sink: pq.write_table(ARROW, sink))
PACKED = {
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "gzip of two members": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "zip": zipped({"export/t.csv": CLEAN, "__MACOSX/export/._t.csv": "junk"}),
    "zip of Parquet": zipped({"t.parquet": PARQUET}),
    "Parquet": PARQUET,
    "Feather": saved(lambda sink: feather.write_feather(ARROW, sink, chunksize=2)),
    "Arrow stream": saved(arrow_stream),
}


@pytest.mark.parametrize("variant", PACKED)
def test_a_packing_reads_the_same_from_a_file_and_standard_input(tmp_path, monkeypatch, variant):
    assert rows(read_table(write(tmp_path, "t", PACKED[variant]))) == ROWS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PACKED[variant])))
    table = read_table("-")
    assert (rows(table), table.source) == (ROWS, "standard input")
    assert_says(refusal(read_table, write(tmp_path, "cut", PACKED[variant][:60])), "cut", "damaged")


def test_a_zip_of_several_files_is_refused_by_name(tmp_path):
    path = write(tmp_path, "t.zip", zipped({"a.csv": CLEAN, "b.csv": CLEAN}))
    assert_says(refusal(read_table, path), "'a.csv', 'b.csv'", "unpack")


def test_a_workbook_gives_its_one_table(tmp_path):
    titled = [["Report"], [], *([None, *line] for line in SHEET)]
    table = read_table(write(tmp_path, "t.xlsx", workbook(data=titled)))
    assert (rows(table), table.where(0)[-8:]) == (ROWS, "(line 4)")
    path = write(tmp_path, "t.xlsx", workbook(about=[["made", "today"]], data=SHEET))
    table = read_table(path, expect=["group"])
    assert rows(table) == ROWS
    assert_says(table.notes[0], "'data'", "not 'about'")
    path = write(tmp_path, "t.xlsx", workbook(may=SHEET, june=SHEET))
    assert_says(refusal(read_table, path, expect=["group"]), "'may', 'june'")
    ids = read_table(write(tmp_path, "t.xlsx", workbook(data=[["id", "x"], ["007", 1], [7, 1]])))
    assert ids.text("id").to_pylist() == ["007", "7"]


def test_a_split_may_be_a_workbook_but_a_plain_copy_comes_first(tmp_path):
    write(tmp_path, "dev.xlsx", "")
    assert find_split(tmp_path, "dev").name == "dev.xlsx"
    write(tmp_path, "dev.csv", "")
    write(tmp_path, "test.csv.zst", "")
    assert [find_split(tmp_path, name).name for name in ("dev", "test")] == ["dev.csv", "test.csv.zst"]


@pytest.mark.parametrize(
    "content",
    [
        '"label" "group"\n"1" "yes" "a"\n"2" "no" "b"\n',
        '"label","group"\n"1","yes","a"\n"2","no","b"\n',
        "label\tgroup\n1\tyes\ta\n2\tno\tb\n",
        "2\nlabel group \n1  yes  a\n2   no  b\n",
    ],
)
def test_a_header_may_lack_a_name_for_the_row_names(tmp_path, content):
    path = write(tmp_path, "t.txt", content)
    for how in ({"expect": ["label"], "row_names": True}, {"header": ["id", "label", "group"]}):
        table = read_table(path, **how)
        assert [cells(table, name) for name in table.columns] == [["1", "2"], ["yes", "no"], ["a", "b"]]


def test_decimal_commas_between_commas_are_no_row_names(tmp_path):
    path = write(tmp_path, "t.csv", "id,group,p\n1,a,0,5\n2,b,0,7\n")
    assert_says(refusal(read_table, path, expect=["group"]), "4 fields, not 3")


@pytest.mark.parametrize("size", [40, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_header_repeated_by_cat_is_skipped_with_a_note(tmp_path, monkeypatch, size, encoding):
    monkeypatch.setattr(packing, "BLOCK_BYTES", size)
    table = read_table(write(tmp_path, "t.csv", CLEAN.encode(encoding) * 3))
    assert (rows(table), len(table.notes)) == (ROWS * 3, 1)
    assert_says(table.notes[0], "repeat its header")


def test_joined_files_of_another_column_order_are_refused(tmp_path):
    assert_says(refusal(read_table, write(tmp_path, "t.csv", "a,b\n1,2\nb,a\n2,1\n")), "another order")
    assert len(read_table(write(tmp_path, "t.csv", "a,b\na,a\nb,b\n"))) == 2


def test_a_row_of_totals_is_found_wherever_a_block_ends(tmp_path, monkeypatch):
    lines = "label,group,count\n" + "cook,man,1\n" * 5
    last = write(tmp_path, "last.csv", lines + "Total,,5\n")
    moved = write(tmp_path, "moved.csv", lines + "Total,,5\ncook,man,1\n")
    for size in range(30, 90):
        monkeypatch.setattr(packing, "BLOCK_BYTES", size)
        assert_says(refusal(read_table, last), "row 6", "totals")
        assert len(read_table(moved)) == 7


def test_a_repeated_column_is_refused_only_if_it_is_used_and_differs(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 30)
    table = read_table(write(tmp_path, "t.csv", "same,label,same,x,x\n" + "1,a,1,0,0\n" * 9 + "1,a,1,0,5\n"))
    assert (cells(table, "label"), cells(table, "same")) == (["a"] * 10, ["1"] * 10)
    assert_says(refusal(table.names, "X"), "columns are named 'x'", "differ")


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (["14.78%", "100%", "0.5", "-1 %"], [0.1478, 1, 0.5, -0.01]),
        (["14,78\u00a0%", "0,5"], [0.1478, 0.5]),
        (["1.200", "1.234,5"], [1200, 1234.5]),
    ],
)
def test_percentages_and_thousands_points(given, values):
    assert read_table({"x": given}).numbers("x").tolist() == values


def test_a_number_that_could_be_two_is_refused():
    assert_says(refusal(read_table({"n": ["1.200", "800", "5000"]}).counts, "n"), "'1.200'", "thousands")
    assert_says(refusal(read_table({"n": ["0,5", "1.200"]}).numbers, "n"), "'1.200'", "thousands")
    assert_says(refusal(read_table({"n": ["40%", "60%"]}).counts, "n"), "'40%'", "percentage")
    assert read_table({"n": ["1.200", "0.5"]}).counts("n").tolist() == [1.2, 0.5]


def test_intervals_are_named_as_pandas_writes_them(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"band": pd.cut([20, 60, 200], [0, 30, 99]), "label": ["a", "b", "a"]})
    frame["month"] = pd.period_range("2020-01", periods=3, freq="M")
    frame.to_csv(tmp_path / "t.csv")
    for table in (read_table(frame), read_table(tmp_path / "t.csv")):
        assert cells(table, "band") == ["(0, 30]", "(30, 99]", None]
        assert cells(table, "month") == ["2020-01", "2020-02", "2020-03"]
    assert list(rba.bias(frame, target="label", attribute="band").magnitude) == ["(0, 30]", "(30, 99]"]


def test_repeated_numpy_text_keeps_its_values():
    names = np.array(["woman", "", "é", "man"] * 10)
    for given in (names, names[::-1], names.astype(">U9"), names.astype(object)):
        assert cells(read_table({"x": given}), "x") == [name or None for name in given]


def test_a_long_cell_is_read_and_the_process_keeps_its_csv_limit(tmp_path):
    limit = csv.field_size_limit()
    table = read_table(write(tmp_path, "t.csv", f"a,b\n1,{'x' * (limit + 1)}\n2,y\n"))
    assert (cells(table, "a"), csv.field_size_limit()) == (["1", "2"], limit)


def test_every_file_among_shards_is_read_or_refused_by_name(tmp_path):
    write(tmp_path, "part-1.csv", CLEAN)
    write(tmp_path, "part-2.csv.bz2", PACKED["bz2"])
    for name in ("README.md", "_SUCCESS", "metadata.json", ".DS_Store"):
        write(tmp_path, name, "")
    assert rows(read_table(tmp_path)) == ROWS * 2
    write(tmp_path, "part-3.txt", CLEAN)
    assert_says(refusal(read_table, tmp_path), "part-3.txt", "among shards")


def test_parquet_partitioned_by_a_column(tmp_path):
    scores = pa.table(
        {"id": [1, 2, 3], "group": ["man", "woman", None], "cook": [0.1, 0.2, 0.3], "drive": [0.9, 0.8, 0.7]}
    )
    pq.write_to_dataset(scores, tmp_path / "dev", ["group"])
    expected = {"1": "man", "2": "woman", "3": None}
    assert {cells(t, "id")[0]: cells(t, "group")[0] for t in read_batches(tmp_path / "dev")} == expected
    parts = [load() for load in read_corpus(write(tmp_path, "train.csv", TRAIN), tmp_path / "dev").parts]
    assert {p.ids[0]: p.structure.decode().decisions.group[0] for p in parts} == {1: 0, 2: 1, 3: -1}


def test_a_space_after_each_separator_needs_no_note(tmp_path):
    table = read_table(write(tmp_path, "t.csv", CLEAN.replace(",", ", ")))
    assert (table.names("group", ["man", "woman"]).codes.tolist(), table.notes) == ([0, 1, -1], [])
