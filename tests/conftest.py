import os
import subprocess
import sys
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


@pytest.fixture
def torchrun():
    """Runs a script in two processes on loopback, and gives what they print."""

    def run(script, *words):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        result = subprocess.run(
            [*launcher, *loopback, Path(__file__).with_name("run_rank.py"), script, *words],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def postgres_server():
    """A real server on loopback. Under CI a missing PostgreSQL is an error, and elsewhere a skip."""
    from scripts.tools.postgres import Postgres, find_programs

    if find_programs() is None and not os.environ.get("CI"):
        pytest.skip("install PostgreSQL to run the tests that need a server")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty schema on a PostgreSQL server."""
    return postgres_server.new_schema()
