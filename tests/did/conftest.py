import json

import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")

import did  # noqa: E402
from did.cli import main  # noqa: E402


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """Drawing takes longer than most runs here, so only tests that ask for `plots` draw."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("did.training.plots.write_plots", lambda *arguments: None)
        monkeypatch.setattr("did.comparison.write_plot", lambda *arguments: None)


@pytest.fixture
def plots():
    pass


@pytest.fixture(scope="session")
def digits():
    return did.read_data(distribution="hmhp", correlation=0.9)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Simulated: bars that lie or stand, nine in ten on their class's color. `table.csv` lists them."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    rows = ["path,label,attribute,split"]
    for number in range(80):
        label, split = ("lying", "standing")[number % 2], "train" if number < 60 else "test"
        usual = number % 20 > 1 if split == "train" else number % 4 < 2
        color = ("red", "blue")[(number + (not usual)) % 2]
        pixels = np.asarray(Image.new("RGB", (16, 16), color)).copy()
        start = random.integers(3, 11)
        (pixels if label == "lying" else pixels.swapaxes(0, 1))[start : start + 3, 2:14] = 255
        (folder / label).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / label / f"{number:02}.png")
        rows.append(f"{label}/{number:02}.png,{label},{color},{split}")
    (folder / "table.csv").write_text("\n".join(rows) + "\n")
    return folder


class Command:
    """Runs `did` in this process, in an empty folder."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, *words, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, words)])
        printed = self.capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    def json(self, line, *words):
        return json.loads(self(line, *words, "--json").out)

    def refused(self, line, *words, status=2):
        printed = self(line, *words, status=status)
        assert printed.out == "" and printed.err.count("\n") == 1
        return printed.err


@pytest.fixture
def command(capsys, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return Command(capsys)
