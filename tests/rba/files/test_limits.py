"""Small files that claim or unpack to too much are refused in a process with little memory and time."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rba.core import limits
from rba.inputs.splits import read_corpus
from tests.rba.samples import TRAIN, assert_says, refusal, write

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1500 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from rba.core.errors import InputError
from rba.inputs.splits import read_corpus

def message(path):
    try:
        read_corpus(sys.argv[1], path)
    except InputError as error:
        return str(error)

print(json.dumps([message(path) for path in sys.argv[2:]]))
"""


def npy_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return header.getvalue()


def archive(data, *, unpacks_to=None):
    """With `unpacks_to`, `data` is a deflate stream already."""
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as file:
        file.writestr("scores.npy", data)
        if unpacks_to:
            member = file.infolist()[0]
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, unpacks_to
    return sink.getvalue()


def deflated_zeros(mebibytes):
    packer = zlib.compressobj(wbits=-15)
    head = packer.compress(npy_header((mebibytes << 17,))) + packer.flush(zlib.Z_FULL_FLUSH)
    piece = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + piece * mebibytes + packer.flush()


def parquet(table, times=1):
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, table.schema) as writer:
        for _ in range(times):
            writer.write_table(table)
    return sink.getvalue()


def hostile_files():
    zeros, head = deflated_zeros(2048), len(npy_header((1,)))
    long_ids = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 1_000_000])
    long_list = pa.ListArray.from_arrays([0, 1 << 20], pa.nulls(1 << 20))
    scores = {"group": pa.nulls(100_000), "cook": np.zeros(100_000), "drive": np.ones(100_000)}
    return {
        "claims.npz": (archive(npy_header((10**6, 10**6))), "does not fit its size"),
        "hollow.npz": (archive(npy_header((10**15, 0))), "does not fit its size"),
        "header.npz": (archive(b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**32 - 1)), "damaged"),
        "zeros.npz": (archive(zeros, unpacks_to=(2048 << 20) + head), "200 times its size"),
        "understated.npz": (archive(zeros, unpacks_to=1000), "damaged"),
        "huge.npz": (archive(zeros, unpacks_to=1 << 40), "limit for one file"),
        "cells.npz": (
            {"labels": np.arange(500_001), "groups": ["man"], "scores": [[[-1]]]},
            "labels x 2 groups",
        ),
        "rows.csv.gz": (gzip.compress(b"a,b\n" * (1 << 20)) * 1000, "200 times its size"),
        "rows.csv.zst": (
            pa.compress(b"a,b\n" * (1 << 20), "zstd", asbytes=True) * 1000,
            "200 times its size",
        ),
        "zeros.zip": (archive(zeros, unpacks_to=(2048 << 20) + head), "200 times its size"),
        "line.csv": (b"x" * (limits.ROW_BYTES + (9 << 20)), "a line of over"),
        "wide.csv": (",".join(["x"] * 100_001), "columns are over the limit"),
        "nulls.parquet": (parquet(pa.table({"group": pa.nulls(1 << 20)}), 70), "200 times its size"),
        "text.parquet": (parquet(pa.table({"id": long_ids, **scores})), "limit for one file"),
        "lists.parquet": (parquet(pa.table({"labels": long_list}), 70), "200 times its size"),
        "deep.jsonl": ('{"a":' * 100_000 + "1" + "}" * 100_000, "nests deeper"),
        "late.jsonl": ('{"a":null}\n' * 30_000 + '{"a":' + "[" * 500_000 + "}\n", "nests deeper"),
        "deep.json": ("[" * 1_000_000, "nests deeper"),
        "sparse.jsonl": ("".join(f'{{"{i}":1}}\n' for i in range(50_000)), "200 times its size"),
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_absurd_files_are_refused_under_a_cap(tmp_path):
    files = hostile_files()
    paths = [write(tmp_path, name, content) for name, (content, _) in files.items()]
    # Arrow's own allocator and the BLAS threads set address space aside that they never use.
    environment = {**os.environ, "ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, write(tmp_path, "train.csv", TRAIN), *paths]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert result.returncode == 0, result.stderr
    for (name, (_, cause)), message in zip(files.items(), json.loads(result.stdout), strict=True):
        assert_says(message, name, cause)


def test_too_many_labels_times_groups_are_refused():
    names = np.arange(1001)
    assert_says(
        refusal(read_corpus, {"label": names, "group": names}, {}), "1,001 labels x 1,001 groups", "--group"
    )


def test_items_are_limited_in_a_table_and_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 5)
    train, scores = (
        write(tmp_path, "train.csv", TRAIN),
        {"labels": ["cook"], "groups": ["man"], "scores": -np.ones((3, 1, 1))},
    )
    for name in "ab":
        write(tmp_path, f"dev/{name}.npz", scores)
    for source in (
        tmp_path / "dev",
        write(tmp_path, "t.parquet", parquet(pa.table({"x": range(6)}))),
        {"x": range(6)},
    ):
        assert_says(refusal(read_corpus, train, source), "6 rows", "limit of 5")
