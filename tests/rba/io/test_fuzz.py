import pytest

from tests.rba.io.fuzz import READERS, accepted


@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path, reader):
    outcomes = [accepted(reader, seed, tmp_path) for seed in range(200)]
    # Damage that is always fatal, or never, would test little.
    assert 10 < sum(outcomes) < 190
