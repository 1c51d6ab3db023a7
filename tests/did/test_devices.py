"""Training and predicting on a stand-in GPU."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import did
from did.methods import METHODS
from tests import tiny_encoders
from tests.did import simulated
from tests.stand_in_gpu import stand_in_gpu

pytestmark = pytest.mark.slow
IMAGES, LABELS = torch.linspace(0, 1, 16 * 192).view(16, 3, 8, 8).sin(), torch.arange(16) % 2


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_float64_data_trains_a_cnn_that_comes_back_on_the_cpu_and_scores_alike(kind):
    data = TensorDataset(IMAGES.double(), LABELS)
    with stand_in_gpu(kind) as gpu:
        model = did.train(data, steps=2, batch_size=8).model
        assert model(IMAGES).is_cpu and gpu.calls["conv2d"]
        scores = did.predict(model, data)
        assert next(model.parameters()).is_cpu
    np.testing.assert_allclose(scores, did.predict(model, data, device="cpu"), atol=1e-6)


def test_a_data_set_may_be_on_the_device_already():
    with stand_in_gpu():
        data = did.from_datasets(TensorDataset(IMAGES.cuda(), LABELS.cuda(), LABELS.cuda()))
        there = did.train(data, model="mlp", steps=2, precision="float32")
    here = did.train(TensorDataset(IMAGES, LABELS), model="mlp", steps=2, device="cpu")
    assert there.log[0]["loss"] == pytest.approx(here.log[0]["loss"], rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_more_steps_bring_no_more_waits(method, tmp_path):
    data = did.read_data(features=simulated.save(tmp_path / "f.npz", sizes=(40, 40, 40)))

    def waits(steps):
        with stand_in_gpu() as gpu:
            did.train(data, method=method, steps=steps)
        return dict(gpu.waits)

    assert waits(2) == waits(4) != {}


def test_an_encoder_runs_on_the_device(photos, tmp_path):
    options = {"encoder": tiny_encoders.save_timm(tmp_path), "image_size": 16, "cache": False}
    with stand_in_gpu() as gpu:
        data = did.read_data(photos, **options)
        model = did.train(data, steps=2).model
        raw = did.predict(model, did.read_data(photos, image_size=16))
        assert gpu.calls["conv2d"] and model(IMAGES).is_cpu
    np.testing.assert_allclose(raw, did.predict(model, data, device="cpu"), atol=1e-3)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_public_parts_stay_on_the_device_and_never_wait(kind):
    with stand_in_gpu(kind) as gpu:
        images, labels, rows = (each.to(kind) for each in (IMAGES, LABELS, torch.arange(16)))
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2)).to(kind)
        weigh = did.DifficultyWeights(labels).to(kind)
        gpu.waits.clear()
        views = did.pixel_shuffle(images), did.patch_shuffle(images, 3), did.center_occlusion(images, 4)
        logits, biased = network(images), network(sum(views))
        losses = did.adjusted_cross_entropy(logits, biased, labels, reduction="none")
        loss = (weigh(rows, losses, losses) * losses).mean() + did.generalized_cross_entropy(biased, labels)
        loss.backward()
        assert loss.device.type == kind and not gpu.waits
