import json
import shutil
import statistics
from pathlib import Path

import pytest
from PIL import Image, ImageColor

from did import comparison as grid
from rba.report.canvas import RED


def names(**axes):
    plans = grid.plans(dict.fromkeys(grid.AXES, ()) | axes)
    return [grid.folder_name(plan).as_posix().removesuffix("/seed-0") for plan in plans]


def test_the_default_grid_has_erm_and_each_method_with_and_without_destruction():
    assert names() == [
        "hmlp/erm",
        "hmlp/lff",
        "hmlp/lff+pixel-shuffle",
        "hmlp/adjusted+pixel-shuffle",
        "hmlp/balanced",
    ]


def test_sizes_multiply_only_the_destructions_that_have_one():
    found = names(method=["lff"], destroy=["pixel-shuffle", "patch-shuffle"], destroy_size=[2, 4])
    assert found == [
        "hmlp/erm",
        "hmlp/lff+pixel-shuffle",
        "hmlp/lff+patch-shuffle-2",
        "hmlp/lff+patch-shuffle-4",
        "hmlp/balanced",
    ]


def test_a_level_that_has_a_name_shares_its_runs():
    found = names(method=["erm"], biased_features=[1, 5, 10])
    assert found[::2] == ["hmlp/erm", "5-features-at-0.98/erm", "hmhp/erm"]


@pytest.mark.slow
def test_compare_gives_means_and_skips_finished_runs(command):
    line = "compare --method adjusted --steps 5 --out grid --seed 0"
    assert command.json(line)["trained"] == 3
    result = command.json(f"{line},1")
    assert (result["runs"], result["trained"]) == (6, 3) and result == json.loads(
        Path("grid/compare.json").read_text()
    )
    erm, ours = (
        [
            json.loads(path.read_text())["accuracy"]["average"]
            for path in Path("grid/hmlp", name).glob("*/summary.json")
        ]
        for name in ("erm", "adjusted+pixel-shuffle")
    )
    row = result["rows"][1]
    assert row["accuracy"]["average"] == pytest.approx(
        {"mean": statistics.mean(ours), "deviation": statistics.stdev(ours)}
    )
    assert row["gain_over_erm"]["mean"] == pytest.approx(statistics.mean(ours) - statistics.mean(erm))

    other = command.json(f"{line},1 --weights last --split dev")
    assert other["trained"] == 0 and other["rows"] != result["rows"]
    printed = command(f"{line},1").out
    assert "vs ERM" in printed and "±" in printed and max(map(len, printed.splitlines())) <= 80
    assert "--batch-size 128, not 9" in command.refused(f"{line} --batch-size 9")


@pytest.mark.parametrize("levels", ["--distribution hmhp", "--correlation 0.5,0.7,0.9"])
@pytest.mark.slow
def test_compare_draws_its_plot(command, plots, monkeypatch, levels):
    monkeypatch.setattr("did.training.plots.write_plots", lambda *arguments: None)
    command(f"compare --method erm --steps 1 {levels} --out grid")
    colors = {color for _, color in Image.open("grid/compare.png").convert("RGB").getcolors(10**6)}
    # Method by method, the worst group is drawn too.
    assert len(colors) > 50 and ("," in levels or ImageColor.getrgb(RED) in colors)


@pytest.mark.slow
def test_a_run_that_diverges_is_left_out_and_fails_the_command(command):
    Path("ruin.py").write_text("def nan(images):\n    return images / 0 * 0\n")
    printed = command("compare --method lff --destroy ruin:nan --steps 2 --out grid --json", status=1)
    result = json.loads(printed.out)
    assert [row["name"] for row in result["rows"]] == ["erm", "balanced"] and "NaN" in result["notes"][0]


@pytest.mark.slow
def test_runs_on_images_that_have_changed_are_not_passed_off_as_current(command, photos):
    shutil.copytree(photos, "photos")
    line = "compare --data photos --method erm --model mlp --image-size 8 --steps 2 --out grid"
    command(line)
    assert "finished already" in command(line).out
    shutil.copy("photos/standing/01.png", "photos/lying/00.png")
    assert "other images" in command.refused(line)
    assert command.json(f"{line} --overwrite")["trained"] == 2


@pytest.mark.slow
def test_a_note_names_its_runs_unless_it_holds_for_all(command, photos):
    result = command.json(f"compare --data {photos} --model mlp --image-size 8 --steps 2 --out grid")
    assert result["notes"][0].startswith("The data names no split")
    [note] = [note for note in result["notes"] if "reward it" in note]
    assert note.startswith(f"{Path('images/lff/seed-0')} and 2 more: ")
