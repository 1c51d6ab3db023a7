import random

import pytest

from rba.io import text
from rba.io.csvfile import write_csv
from rba.io.tables import read_table
from tests.rba.io.fuzz import READERS, accepted


@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path, reader):
    outcomes = [accepted(reader, seed, tmp_path) for seed in range(200)]
    # Damage that is always fatal, or never, would test little.
    assert 10 < sum(outcomes) < 190


@pytest.mark.parametrize("expect", [(), ("id",)])
def test_any_text_survives_our_csv(tmp_path, monkeypatch, expect):
    pieces = [*"ab1é,;|\t \"'=-+@\n\r{[", "\r\n", ', "', "```"]
    for seed in range(300):
        rng = random.Random(seed)
        monkeypatch.setattr(text, "BLOCK_BYTES", rng.choice([64, 1 << 20]))
        rows = rng.randint(1, 12)
        columns = {
            name: ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(rows)] for name in "xy"
        }
        write_csv(tmp_path / "t.csv", {"id": range(rows), **columns})
        table = read_table(tmp_path / "t.csv", expect=expect)
        assert table.columns == ("id", "x", "y"), seed
        assert {name: table.text(name).to_pylist() for name in "xy"} == columns, seed
