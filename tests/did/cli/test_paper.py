import csv
from pathlib import Path

import pytest
from PIL import Image

from did.paper import CIFAR, EXHIBITS, MNIST, Study
from rba.nn.extraction import Extractor


def test_figure_1b_and_2_count_gender_against_skateboards(command):
    rows = ["skateboard|kite,man"] * 9 + ["skateboard,woman"] + ["kite,man"] * 41 + [",woman"] * 49
    Path("coco.csv").write_text("\n".join(["labels,group", *rows]))
    joint = command.json("paper figure1 --coco coco.csv")
    shares = {
        (row["target"], row["attribute"]): row["share"] for row in joint["rows"] if row["data"] == "COCO"
    }
    assert (shares["man", "skateboard"], shares["woman", "no skateboard"]) == (0.09, 0.49)
    assert joint["notes"] == ["Left out COMPAS: add --compas."]
    benchmark, coco = command.json("paper figure2 --coco coco.csv")["rows"]
    assert (benchmark["prevalence at 0.1"], coco["prevalence at 0.1"]) == (1, 0.1)
    assert coco["largest magnitude"] == pytest.approx(0.5108, abs=1e-4)
    assert all(len(Image.open(f"paper/figure{n}.png").getcolors(10**6)) > 50 for n in (1, 2))
    assert "--overwrite" in command.refused("paper figure2 --coco coco.csv")
    assert "--celeba, --waterbirds" in command.refused("paper figure6")


@pytest.mark.parametrize(
    ("name", "runs"),
    [("table1", 162), ("table2", 54), ("table3", 30), ("table5", 81), ("table6", 81), ("figure5", 99)],
)
def test_by_default_the_runs_have_the_papers_settings(name, runs, monkeypatch):
    planned = []
    monkeypatch.setattr(Study, "grid", lambda self, plans: planned.extend(plans) or [])
    EXHIBITS[name][2](Study(Path(), {}, Extractor()))
    found = {(p.source.dataset, p.settings.model, p.settings.steps, p.settings.weights) for p in planned}
    assert len(planned) == runs
    assert found <= {(MNIST, "mlp", 25_000, "last"), (CIFAR, "resnet18", 25_000, "last")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["figure3", "figure4", "table2"])
def test_a_quick_result_is_marked_as_such(command, name):
    printed = command(f"paper {name} --small --steps 2").out
    assert "not the paper's" in printed and max(map(len, printed.splitlines())) <= 80
    with Path(f"paper/{name}-quick.csv").open() as file:
        assert len(list(csv.DictReader(file))) == {"figure3": 3, "figure4": 4, "table2": 9}[name]


def test_a_mistyped_data_set_is_refused_before_any_training(command, monkeypatch):
    monkeypatch.setattr(Study, "train", lambda *arguments: pytest.fail("it began to train"))
    assert "--cifar" in command("paper table1 --cifar nowhere", status=2).err
