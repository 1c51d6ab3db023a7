import os
from pathlib import Path

import pytest

# Tests run side by side, and thread pools would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets that RBA_TEST_DATA names. Tests that use it are opt-in."""
    if not os.environ.get("RBA_TEST_DATA"):
        pytest.skip("set RBA_TEST_DATA to run the tests on real data")
    return Path(os.environ["RBA_TEST_DATA"])
