"""Damaged files for every reader. Each must give a result or an `InputError`.

The tests run a few hundred seeds. For a longer run: python -m tests.rba.inputs.fuzz FIRST_SEED SECONDS
"""

import faulthandler
import gzip
import io
import json
import random
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rba.core.errors import InputError
from rba.files.jsonfile import read_versioned
from rba.inputs.detection import read_thresholds
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_label_list, read_predictions, read_reference
from rba.inputs.splits import read_corpus
from rba.rule.predictions_file import PredictionWriter, read_outputs
from tests.rba.inputs.test_arrays import CHAIN, CHOICE, SETS
from tests.rba.samples import named

GROUP, LABEL = ["man", "woman", None, "man"], ["cook", "drive", "cook", "drive"]
REFERENCE = read_reference({"label": LABEL, "group": GROUP})
ROWS = [
    {"id": [1, 2, 3, 4], "label": LABEL, "group": GROUP, "true_label": LABEL, "true_group": GROUP},
    {"labels": [["cook", "drive"], [], ["cook"], ["ski"]], "group": GROUP, "count": [1, 2, 3, 4]},
    {"label": ["cook", "cook"], "group": GROUP[:2], "share": [0.25, 0.75]},
    {"id": [1, 1, 2, 2], "position": [0, 1, 0, 1], "label": LABEL, "group": GROUP},
]
P, Q = [0.1, 0.5, 0.0, 1.0], [0.9, 0.5, 1.0, 0.0]
SCORES = [
    {"id": list("abcd"), "group": GROUP, "cook": P, "drive": Q, "label": LABEL},
    {"group": GROUP, "cook": [-1.5, 2.0, 0.0, 3.0], "drive": Q, "man": P, "woman": Q, "age": [1, 2, 3, 4]},
    {
        "id": [1, 1, 2, 2],
        "score": P,
        "group": GROUP,
        "label": LABEL,
        "text": list("wxyz"),
        "true_label": [None] * 4,
    },
    {
        "id": [1, 2, 1, 2],
        "score": Q,
        "group": GROUP,
        "labels": ROWS[1]["labels"],
        "true_labels": ROWS[1]["labels"],
    },
]
ARRAYS = [
    {**CHOICE, "ids": ["a", "b"], "true_label": LABEL[:2], "log_marginals": CHOICE["scores"]},
    {**SETS, "true_labels": [[1, 0], [0, 0]], "true_group": GROUP[:2]},
    {**CHAIN, "start": [0, 0], "true_label": [["cook"] * 3] * 2, "ids": [5, 6]},
    {"labels": LABEL[:2], "group": GROUP[:2], "scores": [[-1, 0], [0, -1]]},
]
OPTIONS = [
    *[ReadOptions()] * 5,
    ReadOptions(multi_label=True, decision_threshold=0.3),
    ReadOptions(score_column="cook", positive="cook"),
    ReadOptions(score_kind="probability"),
    ReadOptions(score_kind="logit", case_sensitive=True),
    ReadOptions(group=("group", "label")),
    ReadOptions(header=("id", "label", "group")),
]
VALUES = [
    *[
        None,
        "",
        " ",
        "NA",
        "nan",
        "-inf",
        "1,5",
        "1.0",
        "007",
        "=1",
        "'",
        "''=",
        '"',
        "a|b",
        "|",
        "a,b",
        "a\nb",
    ],
    *["\0", "\r", "é", "\ud800", "Man", "cook", "Total", "x" * 300, "1e999", "a & b", "```", "['cook', 1]"],
    *[True, 0, 1, -1, 2**63, 2**70, -1e308, 1e308, 1e-320, float("nan"), float("inf"), -float("inf")],
    *[[], [1], [None], ["cook", 1], [["a"]], {"a": 1}, {}],
]
PIECES = [
    b",",
    b";",
    b"\t",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"\xff\xfe",
    b"{",
    b"[",
    b"]",
    b"}",
    b"\\",
    b" ",
    b"9" * 30,
]
TYPES = [
    *[pa.float16(), pa.float32(), pa.uint64(), pa.int8(), pa.bool_(), pa.binary(), pa.large_string()],
    *[pa.decimal128(30, 3), pa.timestamp("ns"), pa.date32(), pa.duration("s"), pa.string_view()],
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice(
            [rng.choice(PIECES), rng.randbytes(1), data[other : other + rng.randrange(40)], b""]
        )
        data[at : at + rng.choice([0, 1, len(piece), len(piece), len(piece), 20, len(data)])] = piece
    return bytes(data)


def mutate_columns(columns, rng):
    columns = {name: list(values) for name, values in columns.items()}
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        name, value, move = rng.choice(list(columns)), rng.choice(VALUES), rng.random()
        if move < 0.6:
            columns[name][rng.randrange(len(columns[name]))] = value
        elif move < 0.8:
            columns[name] = [value] * len(columns[name])
        else:
            columns[rng.choice([str(value), "id", "label", "labels", "count", "share", "score"])] = (
                columns.pop(name)
            )
    return columns


def table_source(columns, rng, path):
    columns, form = mutate_columns(columns, rng), rng.choice(["csv", "csv", "jsonl", "parquet", "memory"])
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if form == "memory":
        return rng.choice([columns, records])
    if form == "parquet":
        data = parquet_bytes(columns, rng)
    elif form == "jsonl":
        # Now and then long enough for the fast parser.
        data = "".join(json.dumps(row) + "\n" for row in records).encode() * rng.choice([1] * 19 + [500])
    else:
        rows = [list(columns), *(row.values() for row in records)]
        separator = rng.choice(",,,;\t ")
        text = "".join(separator.join(map(csv_cell, row)) + "\n" for row in rows)
        data = text.encode(rng.choice(["utf-8"] * 5 + ["utf-16", "cp1252"]), "replace")
        data = gzip.compress(data, mtime=0) if rng.random() < 0.05 else data
    path.write_bytes(mutate_bytes(data, rng) if rng.random() < 0.5 else data)
    return path


def csv_cell(value):
    return "|".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)


def parquet_bytes(columns, rng):
    arrays, sink = {}, io.BytesIO()
    for name, values in columns.items():
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            name.encode()
            arrays[name] = pa.array(values)
            if rng.random() < 0.2:
                arrays[name] = arrays[name].cast(rng.choice(TYPES), safe=False)
    with suppress(pa.ArrowException):
        pq.write_table(pa.table(arrays), sink, compression=rng.choice(["none", "snappy"]))
    return sink.getvalue()


def npz_bytes(rng):
    arrays = {name: np.array(values) for name, values in rng.choice(ARRAYS).items()}
    for _ in range(rng.choice([0, 1, 1, 2])):
        name = rng.choice(list(arrays))
        array = arrays.pop(name)
        with (
            suppress(ValueError, TypeError, IndexError, OverflowError),
            warnings.catch_warnings(action="ignore"),
        ):
            changed = array.copy()
            with suppress(ValueError, TypeError, OverflowError, ZeroDivisionError):
                changed.flat[rng.randrange(1000) % array.size] = rng.choice(VALUES)
            moves = [changed] * 4 + [array[None], array[..., :0], array[:1], array.T, array.ravel(), array[0]]
            array = np.asarray(rng.choice(moves))
            kind = rng.choice([array.dtype] * 6 + ["U9", "S9", "?", "u1", ">f8", "g", "O"])
            arrays[rng.choice([name] * 5 + ["ids", "group", "true_labels", "scores", "id"])] = array.astype(
                kind
            )
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as archive:
        for name, array in arrays.items():
            np.save(member := io.BytesIO(), array)
            data = member.getvalue()
            archive.writestr(f"{name}.npy", mutate_bytes(data, rng) if rng.random() < 0.04 else data)
    return mutate_bytes(sink.getvalue(), rng) if rng.random() < 0.2 else sink.getvalue()


def use_scores(source, rng, folder):
    """What is accepted must also decode, and come back from `predictions.csv` as it was."""
    corpus = read_corpus(REFERENCE, source, rng.choice(OPTIONS))
    part = corpus.parts[0]()
    output = part.structure.decode()
    assert np.isfinite(output.scores).all()
    with PredictionWriter(folder / "predictions.csv") as writer:
        writer.write(part, output)
    try:
        ((_, decisions, _),) = read_outputs(folder / "predictions.csv", corpus)
    except InputError as error:
        raise AssertionError(f"our own file is refused: {error}") from None
    assert named(decisions) == named(output.decisions)


def reference(rng, folder):
    read_reference(table_source(rng.choice(ROWS), rng, folder / "t"), rng.choice(OPTIONS))


def predictions(rng, folder):
    source = table_source(rng.choice(ROWS), rng, folder / "t")
    for rows in read_predictions(source, REFERENCE, rng.choice(OPTIONS)):
        rows.counts()


def score_tables(rng, folder):
    use_scores(table_source(rng.choice(SCORES), rng, folder / "t"), rng, folder)


def score_arrays(rng, folder):
    (folder / "t.npz").write_bytes(npz_bytes(rng))
    use_scores(folder / "t.npz", rng, folder)


def outputs(rng, folder):
    np.savez(folder / "t.npz", **{**CHAIN, "ids": [1, 2], "lengths": [2, 2], "group": GROUP[:2]})
    scores, rows = rng.choice(
        [(folder / "t.npz", ROWS[3]), ({**SCORES[0], "id": [4, 3, 2, 1]}, ROWS[0]), (SCORES[3], None)]
    )
    rows = rows or {"id": [2, 1], "labels": [["ski"], ["cook"]], "group": ["man", None], "candidate": [1, 1]}
    list(read_outputs(table_source(rows, rng, folder / "t"), read_corpus(REFERENCE, scores)))


def small_files(rng, folder):
    path = folder / "t.json"
    value = {"format": "kind", "format_version": 1, "cook": 0.5}
    value[rng.choice(list(value))] = rng.choice(VALUES)
    data = json.dumps(
        rng.choice([value, {"cook": rng.choice(VALUES)}, ["cook", rng.choice(VALUES)]])
    ).encode()
    path.write_bytes(mutate_bytes(data, rng) if rng.random() < 0.5 else data)
    table = table_source({"label": LABEL[:2], "threshold": P[:2]}, rng, folder / "t")
    given = table if isinstance(table, Path) and rng.random() < 0.5 else path
    readers = [
        lambda: read_versioned(path, "kind"),
        lambda: read_label_list(given, LABEL[:2]),
        lambda: read_thresholds(given, LABEL[:2], []),
    ]
    rng.choice(readers)()


READERS = [reference, predictions, score_tables, score_arrays, outputs, small_files]


def accepted(reader, seed, folder):
    try:
        with warnings.catch_warnings(action="error"):
            reader(random.Random(seed), folder)
    except InputError as error:
        assert len(str(error).splitlines()) == 1, str(error)
        return False
    return True


def main(first, seconds):
    faults, seed = set(), first
    with tempfile.TemporaryDirectory() as folder:
        while time.process_time() < seconds:
            # A hang ends the run, and shows where.
            faulthandler.dump_traceback_later(30, exit=True)
            for reader in READERS:
                try:
                    accepted(reader, seed, Path(folder))
                except Exception as error:
                    frames = traceback.extract_tb(error.__traceback__)
                    place = [f"{Path(f.filename).name}:{f.lineno}" for f in frames if "rba" in f.filename][
                        -2:
                    ]
                    if (kind := (type(error), *place)) not in faults:
                        faults.add(kind)
                        print(reader.__name__, seed, *place, repr(error)[:200], flush=True)
            seed += 1
    print(f"{(seed - first) * len(READERS):,} files, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2])))
