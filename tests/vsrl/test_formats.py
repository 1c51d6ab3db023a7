"""Files that earlier versions wrote, which every later release must open. Never write them again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.vsrl.toy import refusal, vsrl
from vsrl import load_model

STORED = Path(__file__).parents[1] / "formats/vsrl-v1"
FEATURES = ["--features", STORED / "features.csv"]


def test_a_model_of_features_gives_the_same_potentials():
    potentials = load_model(STORED / "table")(torch.tensor([[1.0, 0.0]]))
    assert potentials[0].tolist() == pytest.approx(
        [-0.0707, 0.0707, 0.0507, -0.0959, 0.1049, -0.069], abs=1e-4
    )


def test_a_version_2_model_gives_the_same_potentials_and_finds_its_data():
    model = load_model(STORED.with_name("vsrl-v2"))
    expected = [-1.5962, 1.5962, 3.1113, -3.1587, 3.1852, -3.1587]
    assert model(torch.tensor([[1.0, 0.0]]))[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert np.array_equal(model.reference.table, load_model(STORED / "table").reference.table)
    assert vsrl("eval", STORED.with_name("vsrl-v2"))["items"] == model.reference.group_items.sum()


def test_pickled_modules_give_the_same_outputs():
    stored = pickle.loads((STORED.with_name("vsrl-pickles-v1") / "modules.pickle").read_bytes())
    assert stored["frames"].decode(torch.tensor([[0.0, 1, 2, 0, 1]])).nouns.tolist() == [[1, 1]]
    assert stored["labels"].decode(torch.tensor([[1, 0, -1, 0.5, 2, -1]])).on.tolist() == [[True, False]]
    assert stored["model"](torch.eye(2)).equal(load_model(STORED / "table")(torch.eye(2)))


def test_a_model_of_images_gives_the_same_potentials():
    model, red = (
        load_model(STORED / "images"),
        torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).repeat(1, 1, 16, 16),
    )
    expected = [-0.0616, 0.0616, 0.0431, 0.0771, 0.0939, 0.0756]
    assert model(model.backbone(red))[0].tolist() == pytest.approx(expected, abs=1e-3)


def test_a_model_of_frames_gives_the_stored_corpus(tmp_path):
    vsrl("score", STORED / "imsitu", "--annotations", STORED / "imsitu.json", *FEATURES, "--out", tmp_path)
    np.testing.assert_allclose(
        *(np.load(f / "dev.npz")["scores"] for f in (tmp_path, STORED / "corpus")), atol=1e-4
    )
    measures = vsrl("eval", "--data", STORED / "corpus")
    assert measures == vsrl("eval", "--data", tmp_path)
    assert (measures["value"], measures["gold_value"]) == (1 / 3, 1)


def test_a_stored_run_resumes(tmp_path):
    files = ["--train", STORED / "table.csv", "--dev", STORED / "table.csv", *FEATURES]
    out = shutil.copytree(STORED / "table", tmp_path / "model")
    first, second = vsrl("train", "--task", "table", *files, "--epochs", 2, "--resume", "--out", out)[
        "history"
    ]
    assert first["loss"] == pytest.approx(np.log(8))
    assert second["loss"] < first["loss"]


def test_a_newer_model_is_refused_by_name(tmp_path):
    path = STORED / "table/model.safetensors"
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / path.name, file.metadata() | {"format_version": "3"})
    assert "vsrl-model version 3" in refusal("eval", tmp_path)


def test_newer_frames_or_those_of_other_items_are_refused(tmp_path):
    folder = shutil.copytree(STORED / "corpus", tmp_path / "corpus")
    arrays = dict(np.load(folder / "frames/dev.npz"))
    header = json.dumps(json.loads(arrays["header"].tobytes()) | {"format_version": 2})
    np.savez(folder / "frames/dev.npz", **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})
    assert "vsrl-frames version 2" in refusal("eval", "--data", folder)
    np.savez(folder / "frames/dev.npz", **arrays | {"ids": arrays["ids"][::-1]})
    assert "other items" in refusal("eval", "--data", folder)
