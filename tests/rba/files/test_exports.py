"""Tables as other programs export them."""

import json
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import rba
from rba.inputs.reader import read_table
from tests.rba.samples import assert_says, refusal, write


def rows(source, **how):
    table = read_table(source, **how)
    return list(zip(*(table.text(name).to_pylist() for name in table.columns), strict=True))


def delta(folder, *commits):
    for name in ("old", "new", "more x", "never committed"):
        write(folder, f"{name}.parquet", b"")
        parquet.write_table(pa.table({"label": [name]}), folder / f"{name}.parquet")
    for version, actions in enumerate(commits):
        if actions is not None:
            write(folder, f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))
    return folder


def add(name, **more):
    return {"add": {"path": f"{name}.parquet", "partitionValues": {"group": "a"}, **more}}


def test_a_delta_table_is_read_through_its_log(tmp_path):
    delta(tmp_path, [add("old")], [add("new"), {"remove": {"path": "old.parquet"}}], [add("more%20x")])
    assert rows(tmp_path) == [("a", "new"), ("a", "more x")]
    kind = pa.struct({"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string())})
    checkpoint = pa.table(
        {"add": pa.array([None, {"path": "new.parquet", "partitionValues": [("group", "b")]}], kind)}
    )
    parquet.write_table(checkpoint, tmp_path / f"_delta_log/{1:020}.checkpoint.parquet")
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    assert rows(tmp_path) == [("b", "new"), ("a", "more x")]


@pytest.mark.parametrize(
    ("commits", "said"),
    [
        ([[add("new", deletionVector={"cardinality": 1})]], "deletion vectors"),
        ([None, [add("new")]], "lacks some versions"),
        ([[add("../elsewhere")]], "lacks its file"),
        ([[{"add": 1}]], "damaged"),
        (
            [[add("new"), {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}]],
            "mapped columns",
        ),
    ],
)
def test_a_delta_log_that_cannot_be_followed_is_refused(tmp_path, commits, said):
    assert_says(refusal(read_table, delta(tmp_path, *commits)), "Delta", said, "export")


@pytest.mark.parametrize(
    ("marks", "folder", "name"),
    [
        (["metadata/v1.metadata.json"], "", "Iceberg"),
        (["metadata/v1.metadata.json"], "data", "Iceberg"),
        ([".hoodie/hoodie.properties"], "", "Hudi"),
        (["snapshot/snapshot-1"], "bucket-0", "Paimon"),
        (["_delta_log/0.json"], "year=2024", "Delta"),
        (["_spark_metadata/0"], "", "Spark"),
        (["_started_1", "_committed_1", "_started_2", "_committed_2"], "", "Databricks"),
    ],
)
def test_other_formats_with_a_log_are_refused_by_name(tmp_path, marks, folder, name):
    for mark in marks:
        write(tmp_path, mark, "")
    write(tmp_path / folder, "part-0.csv", "label,group\nyes,a\n")
    assert name in refusal(read_table, tmp_path / folder)


def test_a_batch_job_s_shards_are_read(tmp_path):
    for name in ("2.csv.out", "10.csv.out"):
        write(tmp_path, name, f"{name},a\n")
    assert rows(tmp_path, header=["id", "group"]) == [("2.csv.out", "a"), ("10.csv.out", "a")]


@pytest.mark.parametrize(
    ("content", "weights"),
    [
        ("w;p\n2.181;0,5\n950;0,25\n", [2181, 950]),
        ('w,p\n"2,181",0.5\n950,0.25\n', [2181, 950]),
        ("w;p\n2.181;0.5\n950;0.25\n", [2.181, 950]),
        ("w;p\n2,181;0,5\n950;0,25\n", [2.181, 950]),
        ("w,p\n2.181,a\n950,b\n", [2.181, 950]),
        ("w;p\n2.181;a\n950;b\n", None),
        ("w\tp\n2.181\t0,5\n950\t0,25\n", None),
    ],
)
def test_other_columns_tell_a_thousands_mark_from_a_decimal_one(tmp_path, content, weights):
    table = read_table(write(tmp_path, "t.csv", content))
    if weights is None:
        assert_says(refusal(table.numbers, "w"), "'2.181'", "thousands")
    else:
        assert table.numbers("w").tolist() == weights


def sheet(path, lines, merged=(), **cells):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    for address, value in cells.items():
        book.active[address] = value
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


COUNTS = [
    ("group", "label", "count"),
    ("a", "yes", 90),
    (None, "no", 10),
    ("b", "yes", 40),
    (None, "no", 160),
]
FILLED = [("a", "yes", "90"), ("a", "no", "10"), ("b", "yes", "40"), ("b", "no", "160")]


def test_merged_cells_hold_their_value_and_a_merged_title_stays_a_title(tmp_path):
    path = sheet(tmp_path / "t.xlsx", [("Hires",), *COUNTS], ["A1:C1", "A3:A4", "A5:A6"])
    assert rows(path) == FILLED
    assert rba.audit(path, positive="yes", require={"parity": 0.1}).requirements[0]["value"] == pytest.approx(
        0.7
    )


def test_thousands_points_in_a_sheet_of_decimal_commas_are_refused(tmp_path):
    table = read_table(sheet(tmp_path / "t.xlsx", [("w", "p"), ("2.181", "0,5"), ("950", "0,25")]))
    assert "thousands" in refusal(table.numbers, "w")


@pytest.mark.parametrize("stray", [{}, {"XFD900000": "x"}])
def test_an_error_cell_is_refused_by_address_and_value(tmp_path, stray):
    path = sheet(tmp_path / "t.xlsx", [(), *COUNTS], A5="#REF!", **stray)
    assert_says(refusal(read_table, path), "cell A5", "#REF!")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux counts it")
def test_a_stray_cell_costs_no_memory_and_is_no_row(tmp_path):
    path = sheet(tmp_path / "t.xlsx", COUNTS, ["A2:A3", "A4:A5"], CV1000000="checked")
    code = (
        "import sys; from rba.inputs.reader import read_table; read_table(sys.argv[1])\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code, path])) < 300_000
    assert rows(path) == FILLED and "CV1000000" in read_table(path).notes[0]
    assert rows(sheet(path, COUNTS, ["A2:A3", "A4:A5"], A1000000="checked")) == FILLED


def open_document(path, *lines):
    spaces = {
        name: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0" for name in ("office", "table", "text")
    }
    spaces["calcext"] = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
    declared = " ".join(f'xmlns:{name}="{space}"' for name, space in spaces.items())
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{n}">{line}</table:table-row>' for n, line in lines
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr(
            "content.xml",
            f'<office:body {declared}><table:table table:name="s">{body}</table:table></office:body>',
        )
    return path


def test_an_open_document_keeps_its_merged_cells_errors_and_stored_numbers(tmp_path):
    def cell(text, attributes=""):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    lines = [
        (1, cell("group") + cell("p")),
        (
            1,
            cell('a<text:s text:c="2"/>b', 'table:number-rows-spanned="3"')
            + cell("26%", 'office:value="0.255"'),
        ),
        (2, "<table:covered-table-cell/>" + cell("1", 'office:value="1"')),
        (1_000_000, '<table:table-cell table:number-columns-repeated="16384"/>'),
    ]
    assert rows(open_document(tmp_path / "t.ods", *lines)) == [
        ("a  b", "0.255"),
        ("a  b", "1"),
        ("a  b", "1"),
    ]
    error = (1, cell("c") + cell("#DIV/0!", 'calcext:value-type="error"'))
    assert_says(refusal(read_table, open_document(tmp_path / "t.ods", *lines[:3], error)), "B5", "#DIV/0!")


def test_arrow_files_from_polars_are_read_and_passed_through(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"text": ["she cooks", "he cooks"], "sets": [["a"], ["b", "c"]]})
    frame.with_columns(kind=pl.Series(["x", "y"], dtype=pl.Categorical)).write_ipc(tmp_path / "t.arrow")
    table = read_table(tmp_path / "t.arrow")
    assert (table.names("kind").values, table.name_sets("sets")[0].values) == (("x", "y"), ("a", "b", "c"))
    words = {"label_words": {"cook": ["cooks"]}}
    rba.mentions(tmp_path / "t.arrow", **words).save(tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv")[1] == ("he cooks", "b|c", "y", "cook", "man")
    assert rba.mentions(frame["text"], **words).to_frame()["text"].tolist() == ["she cooks", "he cooks"]


def test_spark_s_vectors_are_lists_of_scores(tmp_path):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": [0.2, 0.8]},
        {"type": 0, "size": 2, "indices": [0], "values": [1.0]},
    ]
    for name, given in (("dense", vectors[:1] * 2), ("mixed", vectors)):
        table = pa.table({"group": ["a", "b"], "label": [1.0, 0.0], "probability": given, "features": given})
        parquet.write_table(table, tmp_path / f"{name}.parquet")
    options = {"score_column": "probability", "labels": ["no", "yes"]}
    corpora = [rba.load(tmp_path / f"{name}.parquet", **options) for name in ("dense", "mixed")]
    assert [rba.audit(corpus, require={"parity": 1}).accuracy for corpus in corpora] == [0.5, 1]
