import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, tmp_path):
    """Where a new state goes. A test that takes it runs on both stores."""
    return (
        str(tmp_path / "it's a #state?.db")
        if request.param == "sqlite"
        else request.getfixturevalue("postgres")
    )
