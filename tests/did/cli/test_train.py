import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import did
from did.settings import make_plan

OWN = """
import did, torch

def linear(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, classes))

def dim(images):
    return images / 2

class Twice(did.Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.classifier = torch.nn.Sequential(setup.network(), torch.nn.Linear(10, 10))

    def loss(self, batch):
        return did.Loss(torch.nn.functional.cross_entropy(self.classifier(batch.destroyed), batch.labels))
"""


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def test_plain_training_needs_no_options_and_overwrites_nothing(command):
    printed = command("train --steps 2").out
    assert "adjusted + pixel-shuffle" in printed and "Worst group" in printed
    assert max(map(len, printed.splitlines())) <= 80
    summary = command.json("train --steps 2")
    assert summary == json.loads(Path("runs/did-2/summary.json").read_text())
    assert {"aligned", "conflicting", "neutral", "average", "worst_group"} <= summary["accuracy"].keys()


@pytest.mark.slow
def test_a_run_on_the_users_images_shows_their_shortcut(command, photos, plots):
    options = "--image-size 16 --steps 40 --destroy pixel-shuffle --batch-size 30 --dev-share 0"
    assert "red (100%)" in command(f"train {options} --out run --data", photos / "table.csv").out
    assert set(files("run")) == {
        *(
            "settings.json",
            "log.csv",
            "checkpoint.safetensors",
            "model.safetensors",
            "summary.json",
            "typical.csv",
            "hits.npz",
        ),
        *(f"plots/{name}.png" for name in ("curves", "weights", "samples", "typical")),
    }
    assert all(len(Image.open(path).getcolors(10**6)) > 50 for path in Path("run/plots").iterdir())
    with Path("run/typical.csv").open() as file:
        atypical = {row["id"] for row in csv.DictReader(file) if row["looks_like"] != row["label"]}
    assert atypical == {f"{('lying', 'standing')[n % 2]}/{n:02}.png" for n in (0, 1, 20, 21, 40, 41)}
    least = json.loads(Path("run/summary.json").read_text())["typical"]["lying"]["least"]
    assert set(least[:3]) < atypical


@pytest.mark.slow
def test_an_earlier_run_is_kept_unless_asked(command):
    command("train --steps 2 --out run")
    Path("run/mine.txt").write_text("x")
    before = files("run")
    assert "--resume" in command.refused("train --steps 2 --out run")
    assert "--seed 0, not 1" in command.refused("train --out run --resume --seed 1")
    assert "--steps 2, not 1" in command.refused("train --out run --resume --steps 1")
    assert "--distribution hmlp, not hmhp" in command.refused("train --out run --resume --distribution hmhp")
    assert "unknown method" in command.refused("train --out run --overwrite --method x")
    assert files("run") == before
    command("train --steps 2 --out run --overwrite --method erm")
    assert "typical.csv" not in files("run") and "mine.txt" in files("run")


@pytest.mark.slow
def test_the_users_own_code(command):
    Path("own_code.py").write_text(OWN)
    own = "--model own_code:linear --method own_code:Twice"
    summary = command.json(f"train {own} --destroy own_code:dim --steps 2 --out run")
    assert "--model module:factory" in command.refused("eval run")
    assert "--method module:Class" in command.refused("eval run --model own_code:linear")
    assert "may not run code" in command.refused("train --out run --resume")
    assert command.json(f"eval run {own}")["accuracy"] == summary["accuracy"]


def test_nan_is_one_line_and_status_1(command):
    assert "keeps step 0" in command.refused("train --learning-rate 1e30 --steps 20 --out run", status=1)
    assert command.json("eval run")["step"] == 0


@pytest.mark.slow
def test_a_full_disk_leaves_no_partial_result(command, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("did.training.plots.write_plots", full)
        assert "No space" in command.refused("train --steps 2 --out run")
    assert set(files("run")) == {"settings.json", "log.csv", "checkpoint.safetensors"}
    assert command.json("train --out run --resume")["step"] == 2


@pytest.mark.parametrize(
    "options, message",
    [
        ("--data nowhere", "does not exist"),
        ("--data .", "holds no images"),
        ("--data . --distribution hmlp", "--distribution is for the benchmarks"),
        ("--data . --label y", "--label is for a table"),
        ("--dataset colored-mnist --data .", "has no train-images"),
        ("--dataset corrupted-cifar10 --data .", "does not hold CIFAR-10"),
        ("--image-size 32", "is for your own images"),
        ("--correlation 98", "--correlation"),
        ("--weights best --dev-share 0", "chosen on the dev split"),
        ("--method missing_module:X", "cannot import"),
        ("--resume", "name it with --out"),
        ("--resume --out typo", "holds no run"),
    ],
)
def test_bad_usage_is_one_line_and_writes_nothing(command, options, message):
    assert message in command.refused(f"train {options}")
    assert not list(Path().iterdir())


def test_the_papers_preset():
    plan = make_plan(
        {"preset": "paper", "dataset": "corrupted-cifar10", "method": "lff", "destroy": "patch-shuffle"}
    )
    expected = {
        "model": "resnet18",
        "steps": 25_000,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "destroy_size": 8,
    }
    assert (
        expected | {"weights": "last", "dev_share": 0, "augment": "crop-flip"}
    ).items() <= plan.options().items()
    settings = make_plan({"preset": "paper", "dataset": "colored-mnist", "steps": 9}).settings
    assert (settings.model, settings.steps, settings.augment) == ("mlp", 9, "none")


KILLED = """
import os, signal, sys
from did.cli import main
from did.training import supervisor
supervisor.SAVE_SECONDS = supervisor.SAVE_SHARE = -1.0
saves = []
def dying(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("checkpoint.safetensors"):
        saves.append(arguments)
        if len(saves) == 3:  # The third checkpoint is written, and not yet renamed.
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(dying)
main(sys.argv[1:])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.slow
def test_a_process_killed_while_saving_resumes_to_the_same_result(command, photos):
    options = ["--image-size=8", "--model=mlp", "--method=lff", "--steps=30", f"--data={photos}"]
    killed = subprocess.run([sys.executable, "-c", KILLED, "train", *options, "--out", "killed"])
    assert killed.returncode == -signal.SIGKILL and did.load("killed").step == 10
    command("train --out killed --resume")
    command("train --out whole", *options)
    assert files("killed").keys() == files("whole").keys()
    assert files("killed")["log.csv"] == files("whole")["log.csv"]
    torch.testing.assert_close(
        did.load("killed").state_dict(), did.load("whole").state_dict(), rtol=0, atol=0
    )


@pytest.mark.slow
def test_two_processes_train_as_one(command, photos, torchrun):
    line = "--image-size 8 --model mlp --method lff-be --augment none --steps 4 --batch-size 8 --data"
    options = line.split()
    Path("launch.py").write_text(
        "import did.cli, did.training.plots as p\np.write_plots = lambda *_: None\ndid.cli.main()\n"
    )
    two = json.loads(torchrun("launch.py", "train", *options, photos, "--device=cpu", "--out=two", "--json"))
    assert two["accuracy"] == command.json("train --device cpu --out one", *options, photos)["accuracy"]
    torch.testing.assert_close(did.load("two").state_dict(), did.load("one").state_dict(), rtol=0, atol=1e-4)


SEVERAL_CALLS = """
import os, sys
import did

data = did.read_data(sys.argv[1], image_size=8)
runs = [did.train(data, model="mlp", steps=2, batch_size=8, device="cpu", seed=seed) for seed in (0, 1)]
if os.environ["RANK"] == "0":
    for run in runs:
        print(did.evaluate(run.model, data, device="cpu")["accuracy"] == run.summary["accuracy"])
"""


@pytest.mark.slow
def test_a_script_in_two_processes_trains_twice_and_evaluates_in_one(photos, torchrun, tmp_path):
    (tmp_path / "script.py").write_text(SEVERAL_CALLS)
    assert torchrun(tmp_path / "script.py", photos) == "True\nTrue\n"


@pytest.mark.slow
def test_an_earlier_run_among_the_class_folders_is_no_class(command, photos, plots):
    shutil.copytree(photos, "photos")
    line = "train --data photos --method erm --model mlp --image-size 8 --steps 1 --out"
    first, second = (command.json(line, f"photos/runs/{name}") for name in "ab")
    assert first["images"] == second["images"] and "plots of earlier runs" in second["notes"][0]


@pytest.mark.slow
def test_a_collapsed_run_claims_no_shortcut(command, photos):
    line = f"train --data {photos} --model mlp --image-size 8 --steps 40"
    sound, collapsed = command.json(line), command.json(f"{line} --learning-rate 1000")
    assert sound["typical"] and collapsed["typical"] is None
    for words in ("than a guess", "no shortcut"):
        assert [words in " ".join(run["notes"]) for run in (sound, collapsed)] == [False, True]
