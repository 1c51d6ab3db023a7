"""Early stopping, resuming, fine-tuning, the feature cache, devices and processes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from rba.core.errors import InputError
from rba.nn.backbones import Backbone, load_backbone
from rba.nn.checkpoints import load_checkpoint
from rba.nn.device import Device
from rba.nn.encoders import image_encoder
from rba.nn.extraction import Extractor
from rba.nn.images import load_batches
from tests.vsrl import toy
from tests.vsrl.toy import refusal, vsrl
from vsrl import load_model
from vsrl.cli import main
from vsrl.crf.model import Model
from vsrl.data.sources import Sources, read_split, read_training
from vsrl.data.spaces import annotations_in
from vsrl.scoring.encoding import Encoded, Encoder
from vsrl.scoring.scores import compress
from vsrl.training import trainer as training
from vsrl.training.batches import plan_epoch
from vsrl.training.validation import choose_selection, mean_loss


def last_weights(folder):
    return load_checkpoint(folder / training.RESUME_FILE, kind=training.RESUME_KIND).state["weights"]


def assert_identical(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def fine_tuning(data):
    """A head that has barely begun, so that fine-tuning improves on it."""
    slow = ["--learning-rate", 0.01, "--backbone-learning-rate", 0.003]
    return [
        *toy.coco_options(data),
        "--fine-tune",
        "--fit",
        "likelihood",
        *slow,
        "--batch-size",
        53,
        "--epochs",
        2,
    ]


@pytest.fixture(scope="module")
def fine_tuned(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine-tuned")
    return folder, vsrl("train", *fine_tuning(data), "--out", folder)


def test_training_stops_early_and_keeps_the_best_epoch(data, tmp_path):
    summary = vsrl("train", *toy.feature_options(data), "--epochs", 99, "--patience", 2, "--out", tmp_path)
    assert [epoch["best"] for epoch in summary["history"]][-3:] == [True, False, False]
    kept = load_checkpoint(tmp_path / "model.safetensors", kind="vsrl-model").metadata["training"]["history"]
    assert kept == summary["history"][:-2]


def test_with_few_validation_images_the_loss_picks_the_epoch_and_goes_on_doing_so(data, tmp_path):
    options = ["train", *toy.feature_options(data), "--validation-share", 0.05, "--resume", "--out", tmp_path]
    vsrl(*options, "--epochs", 2)
    summary = vsrl(*options, "--epochs", 16)
    losses, scores = ([epoch[name] for epoch in summary["history"]] for name in ("validation_loss", "score"))
    kept = max(epoch["epoch"] for epoch in summary["history"] if epoch["best"])
    assert summary["selected_by"] == "loss" and kept == np.argmin(losses) + 1 > np.argmax(scores) + 1
    assert "--select loss" in refusal(*options, "--select", "measure")


def test_the_validation_loss_leaves_out_frames_that_the_model_cannot_give(data, imsitu, tmp_path):
    frames, model = json.loads((data / "dev.json").read_text()), load_model(imsitu.model)
    strange = {
        "1.png": {"verb": "new", "frames": [{}]},
        "2.png": {"verb": "raining", "frames": [{"place": "new"}]},
    }
    plain, more, impossible = (
        read_split(toy.write_json(tmp_path / "dev.json", each), model.sources, model.space)
        for each in (frames, frames | strange, strange)
    )
    losses = [
        mean_loss(
            model, Encoded(split, np.ones((len(split), model.width), np.float32)), Device(torch.device("cpu"))
        )
        for split in (plain, more)
    ]
    assert losses[0] == pytest.approx(losses[1]) and np.isfinite(losses[0])
    with pytest.raises(InputError, match="loss is infinite"):
        choose_selection("loss", model.space, impossible)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (
            ["--learning-rate", 1e-9],
            ["never predicts 3 of the 3 true labels", "No later epoch beat the first"],
        ),
        (["--epochs", 1], ["higher --epochs"]),
        (["--patience", 1], []),
    ],
)
def test_a_run_that_learnt_too_little_warns(data, tmp_path, more, expected):
    options = ["train", *toy.feature_options(data), *more, "--out", tmp_path, "--overwrite"]
    warnings = vsrl(*options)["warnings"]
    assert len(warnings) == len(expected) and all(map(str.__contains__, warnings, expected))
    assert toy.run(main, *options).stdout.count("\n! ") == len(expected)


@pytest.mark.slow
def test_a_transformers_backbone_shares_its_features_and_is_stored_whole(data, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)  # From some random weights, one epoch of fine-tuning gains nothing.
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    ViTForImageClassification(ViTConfig(**sizes, image_size=32, patch_size=8)).save_pretrained(
        tmp_path / "vit"
    )
    toy.write_json(
        tmp_path / "vit/preprocessor_config.json", {"image_mean": [0.4] * 3, "image_std": [0.3] * 3}
    )
    photos, cache = sorted((data / "photos").iterdir()), tmp_path / "cache"
    expected = Extractor(cache=cache).images(image_encoder(str(tmp_path / "vit"), 16), photos)
    chunks = set(cache.rglob("*"))
    options = ["train", *toy.coco_options(data), "--backbone", tmp_path / "vit", "--image-size", 16]
    options += ["--epochs", 1, "--cache", cache]
    summary = vsrl(*options, "--out", tmp_path / "frozen")
    tuned = vsrl(
        *options, "--fine-tune", "--fit", "likelihood", "--select", "loss", "--out", tmp_path / "tuned"
    )
    shutil.rmtree(tmp_path / "vit")
    assert vsrl("eval", tmp_path / "frozen", "--cache", cache)["map"] == summary["map"]
    assert set(cache.rglob("*")) == chunks
    (batch,) = load_batches(photos, [range(4)], size=16)
    np.testing.assert_allclose(
        load_model(tmp_path / "frozen").backbone(batch.images).detach(), expected[:4], atol=1e-4
    )
    assert tuned["history"][-1]["best"]
    assert vsrl("eval", tmp_path / "tuned", "--cache", cache)["map"] == pytest.approx(tuned["map"])
    assert set(cache.rglob("*")) > chunks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "trained_on"),
    [([], 160), (["--epochs", 5], 144), (["--epochs", 5, "--validation-share", 0.25], 120)],
)
def test_dev_is_kept_out_of_every_choice(data, tmp_path, more, trained_on):
    options = [*toy.feature_options(data)[:-2], *more]
    first = vsrl("train", *options, "--out", tmp_path / "a")
    vsrl("train", *options, "--dev", data / "train.csv", "--out", tmp_path / "b")
    assert (first["train_items"], first["items"]) == (trained_on, toy.SIZES["dev"])
    assert_identical(load_model(tmp_path / "a").state_dict(), load_model(tmp_path / "b").state_dict())


@pytest.mark.parametrize("dies_at", ["save_checkpoint", "save_model"])
@pytest.mark.slow
def test_a_run_killed_while_saving_resumes_to_the_same_model(data, tmp_path, monkeypatch, dies_at):
    options = ["train", *toy.feature_options(data), "--epochs", 4]
    whole = vsrl(*options, "--out", tmp_path / "whole")
    real, calls = getattr(training, dies_at), []

    def dying(*arguments, **more):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        real(*arguments, **more)

    monkeypatch.setattr(training, dies_at, dying)
    assert toy.run(main, *options, "--out", tmp_path / "cut").exit_code == 130
    first = vsrl(*options, "--epochs", 1, "--out", tmp_path / "first")
    assert_identical(load_model(tmp_path / "cut").state_dict(), load_model(tmp_path / "first").state_dict())
    assert first["history"] == whole["history"][:1]
    assert vsrl(*options, "--resume", "--out", tmp_path / "cut") == whole
    assert_identical(load_model(tmp_path / "cut").state_dict(), load_model(tmp_path / "whole").state_dict())


def test_a_model_is_neither_replaced_unasked_nor_resumed_with_other_settings(data, tmp_path):
    options = ["train", *toy.feature_options(data), "--epochs", 1, "--out", tmp_path]
    vsrl(*options, "--resume")
    assert "--overwrite" in refusal(*options)
    assert "--seed 0" in refusal(*options, "--resume", "--seed", 1)
    assert "other data" in refusal(*options, "--resume", "--exclude", "fork")
    assert len(vsrl(*options, "--resume", "--epochs", 2)["history"]) == 2
    assert len(vsrl(*options, "--overwrite")["history"]) == 1
    (tmp_path / training.RESUME_FILE).unlink()
    assert "--overwrite" in refusal(*options, "--resume")


@pytest.mark.slow
def test_fine_tuning_changes_the_backbone_that_the_model_keeps(data, fine_tuned):
    folder, summary = fine_tuned
    assert [epoch["stage"] for epoch in summary["history"]] == ["head"] * 2 + ["fine-tune"] * 2
    assert any(epoch["best"] for epoch in summary["history"][2:])
    assert load_model(folder).backbone.fingerprint() != load_backbone(str(data / "backbone")).fingerprint()
    assert vsrl("eval", folder)["macro_f1"] == summary["macro_f1"]


@pytest.mark.slow
def test_fine_tuning_resumes_exactly(data, fine_tuned, tmp_path, monkeypatch):
    real = training.Trainer._epoch

    def dying(self, stage, epoch, *rest):
        if (stage, epoch) == ("fine-tune", 2):
            raise KeyboardInterrupt
        return real(self, stage, epoch, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(training.Trainer, "_epoch", dying)
        assert toy.run(main, "train", *fine_tuning(data), "--out", tmp_path).exit_code == 130
    vsrl("train", *fine_tuning(data), "--resume", "--out", tmp_path)
    assert_identical(last_weights(tmp_path), last_weights(fine_tuned[0]))


@pytest.mark.slow
def test_each_image_is_encoded_once_until_it_changes(coco, data, tmp_path, monkeypatch):
    photos, encoded, real = shutil.copytree(data / "photos", tmp_path / "photos"), [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: encoded.append(len(x)) or real(self, x))

    def count(*more):
        encoded.clear()
        vsrl("eval", coco.model, "--images", photos, "--cache", tmp_path / "cache", *more)
        return sum(encoded)

    assert 100 < count() <= toy.SIZES["dev"]
    assert count() == 0
    with (photos / "280.png").open("ab") as file:
        file.write(b"edited")
    assert count() == 1
    assert count("--no-cache") == count("--precision", "bfloat16") == toy.SIZES["dev"]
    for chunk in (tmp_path / "cache").rglob("*.safetensors"):
        chunk.write_bytes(b"damaged")
    assert count() == toy.SIZES["dev"]
    assert "--no-cache" in refusal("eval", coco.model, "--cache", photos / "1.png")


@pytest.mark.slow
def test_a_missing_training_image_stops_the_run_or_is_skipped(data, tmp_path):
    photos = shutil.copytree(data / "photos", tmp_path / "photos")
    (photos / "7.png").unlink()
    options = [photos if word == data / "photos" else word for word in toy.coco_options(data)]
    options = ["train", *options, "--epochs", 1, "--fine-tune", "--out", tmp_path / "m"]
    assert "7.png: the image is missing" in refusal(*options)
    summary = vsrl(*options, "--skip-bad-images")
    assert load_model(tmp_path / "m").reference.group_items.sum() == toy.SIZES["train"] - 1
    assert any("7.png" in note for note in summary["notes"])


def test_a_weight_that_the_last_step_spoilt_is_never_saved(data, tmp_path, monkeypatch):
    real = training.Trainer._epoch

    def spoiling(self, *arguments):
        loss = real(self, *arguments)
        self.model.head.weight.data[0, 0] = torch.nan
        return loss

    monkeypatch.setattr(training.Trainer, "_epoch", spoiling)
    assert "a weight became NaN" in refusal("train", *toy.feature_options(data), "--out", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_mixed_precision_trains(data, tmp_path):
    options = [*toy.feature_options(data), "--precision", "bfloat16"]
    assert vsrl("train", *options, "--out", tmp_path)["macro_f1"] > 0.85


@pytest.mark.parametrize(("task", "file"), [("imsitu", "train.json"), ("table", "train.csv")])
@pytest.mark.parametrize("stage", [training.HEAD, training.FINE_TUNE])
def test_no_step_reads_a_value_back_from_the_device(data, tmp_path, task, file, stage):
    # A meta tensor has no values, so any wait for the device raises.
    sources = Sources(task, {"train": data / file}, (data / "photos",) if task == "imsitu" else ())
    split, space = read_training(sources)
    backbone, device = load_backbone(str(data / "backbone")), Device(torch.device("meta"))
    model = Model(space, backbone.width, backbone, sources, annotations_in(split, space).counts())
    some = Encoded(split, np.ones((len(split), backbone.width), np.float32)).take(range(6))
    encoder = Encoder(backbone, sources, device)
    trainer = training.Trainer(model, encoder, some, some, training.Settings(tuned=True), tmp_path)
    device.place(model).eval()
    objective = training.Objective(model, stage)
    assert trainer._epoch(stage, 1, objective, trainer._optimizer(objective), device.scaler()).is_meta
    scores = compress(model.crf, model(device.move(torch.from_numpy(some.features))), True)
    assert all(tensor.is_meta for tensor in scores.values())


@pytest.mark.parametrize("processes", [1, 2, 5])
def test_the_processes_share_each_batch_once_and_take_equal_steps(processes):
    plans = [
        plan_epoch(10, 3, [0], Device(torch.device("cpu"), rank=r, world_size=processes))
        for r in range(processes)
    ]
    assert {len(plan) for plan in plans} == {4}
    assert sorted(row for plan in plans for step in plan if step.weight for row in step.rows) == list(
        range(10)
    )
    for steps in zip(*plans, strict=True):
        assert sum(step.weight * len(step.rows) for step in steps) == pytest.approx(processes)


@pytest.mark.slow
def test_two_processes_train_and_score_as_one_does(data, fine_tuned, imsitu, tmp_path, torchrun):
    commands = [
        ["train", *fine_tuning(data), "--cache", tmp_path / "cache", "--out", tmp_path / "model"],
        ["score", imsitu.model, "--out", tmp_path / "corpus"],
        ["eval", imsitu.model],
    ]
    words = json.dumps(
        [[*map(str, toy.unique(command)), "--device", "cpu", "--json"] for command in commands]
    )
    printed = torchrun(Path(__file__).with_name("run_commands.py"), words)
    trained, scored, measured = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    losses = [[epoch["loss"] for epoch in summary["history"]] for summary in (trained, fine_tuned[1])]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert scored["items"] == toy.SIZES["dev"]
    shards = [np.load(path) for path in sorted(tmp_path.glob("corpus/dev/*.npz"))]
    assert len(shards) == 2
    joined = np.concatenate([shard["scores"] for shard in shards])
    np.testing.assert_allclose(joined, np.load(imsitu.corpus / "dev.npz")["scores"], atol=1e-4)
    assert (
        measured["value"] == imsitu.summary["value"] == vsrl("eval", "--data", tmp_path / "corpus")["value"]
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.slow
def test_cuda_trains_and_scores_as_the_cpu_does(data, tmp_path, precision):
    options = [*toy.imsitu_options(data), "--fine-tune", "--device", "cuda", "--precision", precision]
    assert vsrl("train", *options, "--out", tmp_path / "model")["verb"] > 0.8
    for device in ("cpu", "cuda"):
        exact = ["--device", device, "--precision", "float32", "--no-cache"]
        vsrl("score", tmp_path / "model", *exact, "--out", tmp_path / device)
    cpu, cuda = (np.load(tmp_path / device / "dev.npz")["scores"] for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=0.1)
