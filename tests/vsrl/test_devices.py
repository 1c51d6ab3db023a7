"""The commands on a stand-in GPU."""

import numpy as np
import pytest

from tests.stand_in_gpu import stand_in_gpu
from tests.vsrl import toy
from tests.vsrl.toy import vsrl

pytestmark = pytest.mark.slow
# A quarter of the images, at half their size.
FEW = ["--validation-share", 0.75, "--image-size", 16]


@pytest.mark.parametrize(("kind", "task"), [("cuda", toy.imsitu_options), ("mps", toy.coco_options)])
def test_fine_tuning_resumes_on_a_device_and_scores_as_a_cpu_does(data, tmp_path, kind, task):
    model = tmp_path / "model"
    options = [
        "train",
        *task(data),
        *FEW,
        "--fine-tune",
        "--fit",
        "likelihood",
        "--select",
        "loss",
        "--resume",
        "--out",
        model,
    ]
    exact = ["score", model, "--precision", "float32", "--no-cache", "--log-marginals", "--out"]
    predict = ["predict", model, data / "photos/1.png", "--precision", "float32", "--no-cache"]
    with stand_in_gpu(kind) as gpu:
        vsrl(*options, "--epochs", 1)
        history = vsrl(*options, "--epochs", 2)["history"]
        vsrl(*exact, tmp_path / "gpu")
        answer = vsrl(*predict)["answers"][0]
    on_cpu = vsrl(*predict, "--device", "cpu")["answers"][0]
    assert answer["probability"] == pytest.approx(on_cpu["probability"], abs=1e-4)
    assert [epoch["stage"] for epoch in history] == ["head", "fine-tune", "fine-tune"]
    assert history[-1]["loss"] < history[0]["loss"] and gpu.calls["conv2d"]
    vsrl(*exact, tmp_path / "cpu", "--device", "cpu")
    ours, theirs = (np.load(tmp_path / name / "dev.npz") for name in ("gpu", "cpu"))
    for name in ("scores", "log_marginals") if "scores" in theirs else ("label_scores", "group_scores"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_more_steps_on_cuda_bring_no_more_waits(data, tmp_path, precision):
    images = [*toy.imsitu_options(data), *FEW, "--fine-tune", "--fit", "likelihood", "--no-cache"]
    options = images if precision == "bfloat16" else toy.feature_options(data)

    def waits(batch_size):
        with stand_in_gpu(bfloat16=precision == "bfloat16") as gpu:
            vsrl(
                "train",
                *options,
                "--batch-size",
                batch_size,
                "--epochs",
                1,
                "--out",
                tmp_path / str(batch_size),
            )
        # Saving waits for each tensor, and happens only after an epoch that is the best.
        return {place: count for place, count in gpu.waits.items() if not place.startswith("checkpoints")}

    assert waits(40) == waits(14) != {}


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_ridge_fit_is_that_of_a_cpu_and_goes_on_to_fine_tuning(data, tmp_path, kind):
    files = ["--train", data / "train.csv", "--backbone", data / "backbone", "--image-size", 16]
    options = ["train", "--task", "table", *files, "--precision", "float32", "--no-cache"]
    with stand_in_gpu(kind):
        there = vsrl(*options, "--out", tmp_path / "gpu")
        tuned = vsrl(*options, "--out", tmp_path / "gpu", "--resume", "--fine-tune", "--epochs", 1)
    here = vsrl(*options, "--out", tmp_path / "cpu", "--device", "cpu")
    assert there["fit"] == "ridge" and there["map"] == pytest.approx(here["map"], abs=1e-3)
    assert [epoch["stage"] for epoch in tuned["history"]] == ["head", "fine-tune"]
