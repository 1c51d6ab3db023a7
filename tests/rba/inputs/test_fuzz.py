import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rba.core.errors import InputError
from rba.files import packing
from rba.files.writers import write_csv
from rba.inputs.reader import read_table
from tests.rba.files.test_layouts import PACKED, SHEET, workbook
from tests.rba.inputs.fuzz import READERS, accepted, mutate_bytes


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path, reader):
    outcomes = [accepted(reader, seed, tmp_path) for seed in range(200)]
    # Damage that is always fatal, or never, would test little.
    assert 10 < sum(outcomes) < 190


@pytest.mark.slow
@pytest.mark.parametrize("expect", [(), ("id",)])
def test_any_text_survives_our_csv(tmp_path, monkeypatch, expect):
    pieces = [*"ab1é,;|\t \"'=-+@\n\r{[", "\r\n", ', "', "```"]
    for seed in range(300):
        rng = random.Random(seed)
        monkeypatch.setattr(packing, "BLOCK_BYTES", rng.choice([64, 1 << 20]))
        rows = rng.randint(1, 12)
        columns = {
            name: ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(rows)] for name in "xy"
        }
        write_csv(tmp_path / "t.csv", {"id": range(rows), **columns})
        table = read_table(tmp_path / "t.csv", expect=expect)
        assert table.columns == ("id", "x", "y"), seed
        assert {name: table.text(name).to_pylist() for name in "xy"} == columns, seed


@pytest.mark.slow
def test_a_damaged_parquet_footer_never_ends_the_process(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"labels": [["a"], []], "group": ["m", None]}), path, store_schema=False)
    data, refused = path.read_bytes(), 0
    for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
        for bit in (0x02, 0x10):
            path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            try:
                read_table(path)
            except InputError:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize("variant", [*PACKED, "workbook"])
def test_a_damaged_packing_gives_a_table_or_our_error(tmp_path, variant):
    data, path, refused = PACKED.get(variant) or workbook(data=SHEET), tmp_path / "t", 0
    path.write_bytes(data)
    assert len(read_table(path)) == 3
    for seed in range(30):
        path.write_bytes(mutate_bytes(data, random.Random(seed)))
        try:
            read_table(path)
        except InputError:
            refused += 1
    assert refused > 10
