import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import did
from did.cli.predict import open_run
from did.training.folder import RunFolder
from rba.core.errors import InputError
from rba.nn.checkpoints import load_checkpoint, save_checkpoint
from tests.did import simulated

STORED = Path(__file__).parent.parent / "formats" / "did-run-v1"


def tiny(classes):
    """The model of the stored run."""
    return torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, classes)
    )


def stored_data():
    images = torch.linspace(0, 1, 8 * 48).view(8, 3, 4, 4)
    items = [(image, ("cat", "dog")[row // 4], ("sofa", "lawn")[row > 2]) for row, image in enumerate(images)]
    return did.from_datasets(items, dev=items[::2])


def test_a_version_1_model_gives_the_figures_of_its_summary():
    model, summary = did.load(STORED, model=tiny), RunFolder(STORED).summary()
    assert (model.classes, model.weights, model.step) == (("cat", "dog"), "average", 30)
    assert did.evaluate(model, stored_data())["accuracy"] == summary["accuracy"]
    assert summary["accuracy"]["average"] == 1


def test_a_version_1_checkpoint_resumes(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes((STORED / "checkpoint.safetensors").read_bytes())
    stored = json.loads((STORED / "settings.json").read_text())
    stored["settings"]["model"] = f"{tiny.__module__}:tiny"
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    options = {"model": tiny, "method": "lff", "learning_rate": 0.1, "steps": 40}
    resumed = did.train(stored_data(), **options, out=tmp_path, resume=True)
    assert [row["step"] for row in resumed.log] == [10, 20, 30, 40]
    assert resumed.log[-1]["loss"] < resumed.log[0]["loss"]


def test_a_model_refuses_images_on_another_scale_than_those_of_training(digits):
    model, images = did.train(digits, steps=1).model, torch.rand(4, 3, 8, 8)
    for other in ((images - 0.5) / 0.25, 255 * images):
        with pytest.raises(InputError, match="bytes or floats from 0 to 1"):
            model(other)
        with pytest.raises(InputError, match="bytes or floats from 0 to 1"):
            did.predict(model, list(other))
    items = [((image - 0.5) / 0.25, row % 2) for row, image in enumerate(images)]
    model = did.train(items, model="mlp", steps=1).model
    assert did.predict(model, items).shape == (4, 2)
    with pytest.raises(InputError, match="trained on normalised images"):
        model((255 * images).byte())


def test_a_version_1_cnn_opens():
    model = did.load(STORED.with_name("did-cnn-v1.safetensors"))
    assert did.predict(model, [torch.zeros(3, 8, 8), torch.ones(3, 8, 8)]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("model, method", [("mlp", "disent"), ("cnn", "lff-be")])
@pytest.mark.slow
def test_a_saved_model_predicts_the_same(model, method, digits, tmp_path):
    run = did.train(digits, model=model, method=method, steps=2, out=tmp_path)
    for path in (tmp_path, tmp_path / "checkpoint.safetensors"):
        assert np.array_equal(
            did.predict(did.load(path), digits, split="dev"), did.predict(run.model, digits, split="dev")
        )


@pytest.mark.slow
def test_a_pretrained_model_loads_without_its_backbone(photos, tmp_path):
    import timm

    backbone = timm.create_model("test_resnet")
    timm.models.save_for_hf(backbone, str(tmp_path / "backbone"), safe_serialization=True)
    data = did.read_data(photos, image_size=16)
    run = did.train(data, model=str(tmp_path / "backbone"), steps=1, out=tmp_path / "run")
    start, trained = (next(network.parameters()) for network in (backbone, run.model))
    assert 0 < (start - trained).abs().max() < 2e-4
    (tmp_path / "backbone/model.safetensors").unlink()
    assert np.array_equal(did.predict(did.load(tmp_path / "run"), data), did.predict(run.model, data))


@pytest.fixture(scope="module")
def saved(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("did.training.plots.write_plots", lambda *arguments: None)
        did.train(did.read_data(photos / "table.csv", image_size=8), model="mlp", steps=1, out=out)
    return load_checkpoint(out / "model.safetensors", kind="did-model")


def altered(saved, path, keys, value):
    metadata = inner = json.loads(json.dumps(saved.metadata))
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    save_checkpoint(path, kind="did-model", metadata=metadata, state=saved.state)
    return path


@pytest.mark.parametrize("setting", ["model", "method", "destroy"])
def test_a_file_never_imports_what_it_names(setting, saved, tmp_path, monkeypatch):
    (tmp_path / "named_in_file.py").write_text("run = print\n")
    monkeypatch.chdir(tmp_path)
    with contextlib.suppress(InputError):
        did.load(altered(saved, tmp_path / "m", ["origin", "settings", setting], "named_in_file:run"))
    assert "named_in_file" not in sys.modules


def test_a_small_file_cannot_ask_for_a_huge_network(saved, tmp_path):
    with pytest.raises(InputError, match="do not fit its weights"):
        did.load(altered(saved, tmp_path / "m", ["origin", "shape"], [3, 10**5, 10**5]))


def places(value, keys=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [(*keys, key), *places(item, (*keys, key))]]


VALUES = st.sampled_from(
    [None, True, -1, 0, 3, 10**30, 0.5, "", "cnn", "best", "a:b", [], [[]], [1], {}, {"a": 1}]
)


@pytest.mark.slow
def test_damaged_metadata_gives_figures_or_our_error(saved, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)  # A model without its run looks for its data here.

    def accuracy(keys, value):
        options = dict.fromkeys(["split", "weights", "model", "method", "workers"])
        model, images, split = open_run(altered(saved, tmp_path / "m", keys, value), labelled=True, **options)
        return did.evaluate(model, images, split=split)["accuracy"]["average"]

    whole, read = accuracy(["steps"], saved.metadata["steps"]), []

    @settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", 80)), derandomize=True, deadline=None, database=None
    )
    @given(keys=st.sampled_from(places(saved.metadata)), value=VALUES)
    def damage(keys, value):
        try:
            read.append(accuracy(keys, value))
        except InputError:
            read.append(None)
        assert read[-1] is None or 0 <= read[-1] <= 1

    damage()
    assert whole in read and None in read


def test_a_version_1_run_on_frozen_features_opens_and_resumes(tmp_path):
    folder, sizes = tmp_path / "run", (40, 8, 8)
    shutil.copytree(STORED.with_name("did-frozen-run-v1"), folder)
    found = simulated.save(tmp_path / "f.npz", sizes=sizes, changes=simulated.label_sets(sizes=sizes))
    data, model, accuracy = (
        did.read_data(features=found),
        did.load(folder),
        RunFolder(folder).summary()["accuracy"],
    )
    assert model.classes == ("big", "cat", "dog") and did.evaluate(model, data)["accuracy"] == accuracy
    assert RunFolder(folder).hits("average", "test").right.mean() == accuracy["average"]
    assert did.train(data, steps=11, learning_rate=0.1, out=folder, resume=True).log[-1]["step"] == 11


@pytest.mark.slow
def test_a_version_1_model_keeps_its_pooling_and_its_class_minus_one(command):
    """Its encoder asks for the last token, and version 1 took the mean."""
    shutil.copytree(STORED.with_name("did-text-v1"), "old")
    model, summary = did.load("old/run", encoder="old/encoder"), RunFolder(Path("old/run")).summary()
    assert model.classes == ("-1", "0", "1")
    assert model(["the film good"])[0].tolist() == pytest.approx([4.0335, -5.3766, -1.0052], abs=1e-3)
    data = did.read_data("old/texts.csv", encoder="old/encoder")
    assert data.classes == ("0", "1") and did.evaluate(model, data)["cells"] == summary["cells"]
    places = "--data old/texts.csv --encoder old/encoder"
    resumed = command.json(f"train --out old/run --resume --steps 11 {places}")
    assert (
        resumed["encoder"]["fingerprint"] == summary["encoder"]["fingerprint"] and len(resumed["cells"]) == 3
    )


@pytest.mark.slow
def test_a_version_2_run_finds_its_data_and_encoder_and_resumes(command):
    for name in ("did-text-v1", "did-text-v2"):
        shutil.copytree(STORED.with_name(name), Path("kept", name))
    run = Path("kept/did-text-v2")
    assert did.load(run)(["the film good"])[0].tolist() == pytest.approx([-0.6517, 1.7824], abs=1e-3)
    assert command.json("eval", run)["accuracy"] == RunFolder(run).summary()["accuracy"]
    assert command.json("train --resume --steps 11 --destroy word-shuffle --out", run)["step"] == 11
