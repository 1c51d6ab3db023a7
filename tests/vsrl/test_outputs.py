"""Even with --overwrite, no command replaces an input or another command's results."""

import shutil
from pathlib import Path

import pytest

from rba.files.output import locked
from rba.nn.checkpoints import save_checkpoint
from tests.vsrl import toy
from tests.vsrl.test_released import write_imsitu
from tests.vsrl.toy import refusal, vsrl


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "formats/vsrl-v1", tmp_path / "work"))
    shutil.copy("table.csv", "train.csv")
    return Path.cwd()


TRAIN = ["train", "--task", "table", "--train", "train.csv", "--dev", "table.csv", "--epochs", 1]
TRAIN += ["--features", "features.csv"]


def harmless(folder, *words):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before, message = contents(), refusal(*words, "--overwrite")
    assert contents() == before
    return message


def test_the_reference_does_not_replace_the_table_that_the_model_was_trained_on(here):
    vsrl(*TRAIN, "--out", "model")
    vsrl("score", "model", "--split", "dev", "--out", ".", "--overwrite")
    assert Path("train.csv").read_bytes() == Path("table.csv").read_bytes()
    Path("train.csv").write_text(Path("table.csv").read_text().replace("woman", "other"))
    assert "would replace the input" in harmless(here, "score", "model", "--split", "dev", "--out", ".")


def test_scores_do_not_replace_features_of_the_splits_name(data, here):
    vsrl("train", *toy.feature_options(data), "--epochs", 1, "--out", "model")
    (here / "out").mkdir()
    words = ["--split", "new", "--features", shutil.copy(data / "features.npz", "out/new.npz")]
    assert "would replace the input" in harmless(here, "score", "model", *words, "--out", "out")


def test_an_import_does_not_write_among_its_potentials(tmp_path):
    words, _ = write_imsitu(tmp_path)
    assert "the input" in harmless(tmp_path, *words, "--split", "0", "--out", tmp_path / "potentials")


def test_training_does_not_replace_a_backbone_or_a_model_of_did(data, here):
    shutil.copytree(data / "backbone", "backbone")
    save_checkpoint(here / "run/model.safetensors", kind="did-model", metadata={}, state={})
    assert "did not write" in harmless(here, *TRAIN, "--out", "backbone")
    assert "did-model" in harmless(here, *TRAIN, "--out", "run")


def test_a_damaged_model_can_be_replaced(here):
    (here / "table/model.safetensors").write_bytes(b"damaged")
    assert vsrl(*TRAIN, "--out", "table", "--overwrite")["labels"] == 2


def test_two_runs_do_not_share_a_folder(here):
    with locked(here / "model"):
        assert "in use by another run" in refusal(*TRAIN, "--out", "model")
    vsrl(*TRAIN, "--out", "model")
    assert {path.name for path in (here / "model").iterdir()} == {
        "model.safetensors",
        "resume.safetensors",
        "sources.json",
    }


def test_frames_replace_only_frames(here):
    (here / "done").mkdir()
    toy.write_json(here / "done/summary.json", {"format": "rba-summary"})
    toy.write_json(here / "done/rule.json", {})
    frames = ["frames", "--data", "corpus", "--out"]
    for out in ("corpus/train.csv", "corpus/frames/dev.npz"):
        assert "would replace the input" in harmless(here, *frames, out)
    assert "another command" in harmless(here, *frames, "done/rule.json")
    assert "did not write" in harmless(here, *frames, "imsitu/model.safetensors")
    for out in ("done/frames.json", "corpus/frames.json"):
        assert vsrl(*frames, out) == vsrl(*frames, out, "--overwrite")


def test_another_programs_sources_json_is_neither_replaced_nor_in_the_way(here):
    toy.write_json(here / "table/sources.json", {"mine": 1})
    assert "sources.json" in harmless(here, *TRAIN, "--out", "table")
    assert vsrl("eval", "table", "--annotations", "table.csv", "--features", "features.csv")["items"]
