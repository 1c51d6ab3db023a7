"""What a run with no options does: rare labels, what the model holds, and whose rule it takes."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import vsrl as library
from rba.inputs.rows import read_reference
from rba.nn.checkpoints import load_checkpoint
from tests.vsrl import toy
from tests.vsrl.toy import rba, refusal, vsrl
from vsrl.training.ridge import _regress

TRAIN = ["train", "--task", "table", "--train", "train.csv", "--dev", "dev.csv", "--features", "f.npz"]
SHARES = np.array([0.4, 0.2, 0.05, 0.03, 0.02, 0.02])


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Simulated: features that say too little for a rare label ever to be likelier than not."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    woman = random.random(2000) < 0.5
    on = random.random((2000, 6)) < SHARES * np.where(woman[:, None], 1.4, 0.6)
    np.savez("f.npz", ids=range(2000), features=np.c_[on, woman] + random.normal(0, 0.9, (2000, 7)))
    for split, rows in {"train": range(1000), "dev": range(1000, 2000)}.items():
        lines = (f"{i},{'|'.join(np.array(list('abcdef'))[on[i]])},{'mw'[int(woman[i])]}" for i in rows)
        Path(f"{split}.csv").write_text("\n".join(["id,labels,group", *lines]))
    return tmp_path


@pytest.mark.parametrize(("more", "fit"), [([], "ridge"), (["--epochs", 4], "likelihood")])
def test_each_label_is_predicted_about_as_often_as_it_occurs(here, more, fit):
    summary = vsrl(*TRAIN, *more, "--out", "model")
    assert summary["fit"] == fit and not any("never predicts" in line for line in summary["warnings"])
    assert [row["predicted"] / 1000 for row in summary["by_label"]] == pytest.approx(
        SHARES.tolist(), rel=0.2, abs=0.015
    )


@pytest.mark.parametrize("shape", [(30, 5), (12, 40)])
def test_leave_one_out_scores_are_those_of_refitting(shape, monkeypatch):
    from sklearn.linear_model import Ridge

    monkeypatch.setattr("vsrl.training.ridge.PENALTIES", [2.0])
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=shape), random.normal(size=(shape[0], 2))
    inputs, targets = inputs - inputs.mean(0), targets - targets.mean(0)
    others = ~np.eye(shape[0], dtype=bool)
    theirs = np.concatenate(
        [Ridge(2.0).fit(inputs[rows], targets[rows]).predict(inputs[~rows]) for rows in others]
    )
    (ours,) = _regress(torch.from_numpy(inputs), torch.from_numpy(targets))
    np.testing.assert_allclose(ours.left_out, theirs / theirs.std(0), atol=1e-6)
    np.testing.assert_allclose(
        ours.weight, Ridge(2.0).fit(inputs, targets).coef_.T / theirs.std(0), atol=1e-6
    )


def test_without_dev_the_reported_images_do_not_choose_the_epoch(here):
    summary = library.train("table", "train.csv", features="f.npz", epochs=2, out="model")
    assert (summary["items"], summary["train_items"]) == (100, 810)


def test_a_model_holds_counts_and_no_folder_and_moves_with_its_data(here):
    home = Path(shutil.copytree(here, here / "home", ignore=shutil.ignore_patterns("home")))
    library.train(
        "table", home / "train.csv", dev=home / "dev.csv", features=home / "f.npz", out=home / "model"
    )
    assert not any(here.name.encode() in path.read_bytes() for path in (home / "model").iterdir())
    stored = load_checkpoint(home / "model/model.safetensors", kind="vsrl-model").state["reference"]
    assert sum(tensor.numel() for tensor in stored.values()) == 6 * 2 + 2 + 1
    shutil.move(home, "moved")
    for name in ("train.csv", "dev.csv", "f.npz"):
        Path(name).unlink()
    assert vsrl("score", "moved/model", "--out", "corpus")["items"] == 1000

    Path("moved/train.csv").unlink()
    assert "model's counts" in vsrl("score", "moved/model", "--out", "later")["notes"][-1]
    whole, counted = (read_reference(Path(folder, "train.csv")).counts for folder in ("corpus", "later"))
    assert np.array_equal(whole.table, counted.table) and np.array_equal(
        whole.group_items, counted.group_items
    )
    vsrl("score", "moved/model", "--split", "test", "--annotations", "moved/dev.csv", "--out", "corpus")
    shutil.copy("moved/model/model.safetensors", "alone.safetensors")
    assert "not at dev.csv: name it with --annotations" in refusal("eval", "alone.safetensors")


def test_another_models_rule_is_refused(here):
    for name, more in (("a", []), ("b", ["--epochs", 1])):
        vsrl(*TRAIN, *more, "--out", name)
        vsrl("score", name, "--out", f"{name}-corpus")
    rba("calibrate", "--data", "a-corpus", "--margin", 0.05, "--out", "fixed")
    assert vsrl("predict", "a", "--features", "f.npz", "--rule", "fixed")["changed"] > 0
    for words in (
        ["predict", "b", "--features", "f.npz", "--rule", "fixed"],
        ["eval", "b", "--rule", "fixed/rule.json"],
        ["eval", "--data", "b-corpus", "--predictions", "fixed"],
    ):
        assert "another model" in refusal(*words)


@pytest.mark.slow
def test_a_ridge_run_goes_on_to_fine_tuning_and_resumes_there(data, tmp_path):
    options = ["train", *toy.coco_options(data)[:-4], "--resume"]
    assert vsrl(*options, "--out", tmp_path / "a")["macro_f1"] > 0.85
    vsrl(*options, "--fine-tune", "--epochs", 1, "--out", tmp_path / "a")
    resumed, whole = (vsrl(*options, "--fine-tune", "--epochs", 2, "--out", tmp_path / name) for name in "ab")
    assert resumed == whole and [epoch["stage"] for epoch in whole["history"]] == [
        "head",
        "fine-tune",
        "fine-tune",
    ]
    assert whole["macro_f1"] > 0.85


def test_images_inside_a_parquet_file_are_read(data, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    with (data / "train.csv").open() as file:
        rows = [row | {"image": {"bytes": (data / row["path"]).read_bytes()}} for row in csv.DictReader(file)]
    pq.write_table(pa.Table.from_pylist(rows).drop_columns("path"), tmp_path / "train.parquet")
    packed, loose = (
        library.train("table", path, backbone=str(data / "backbone"), out=tmp_path / path.suffix[1:])
        for path in (tmp_path / "train.parquet", data / "train.csv")
    )
    assert packed["by_label"] == loose["by_label"]
