"""Photos to a calibrated report, for both CRFs."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

from tests.vsrl import toy
from tests.vsrl.toy import rba, refusal, vsrl
from vsrl import load_model
from vsrl.cli import main
from vsrl.scoring import corpus

SMALL = ["--min-count", 10, "--min-predicted", 5]


def calibrate(trained, out, *more):
    summary = rba("calibrate", "--data", trained.corpus, "--margin", 0.05, *SMALL, "--out", out, *more)
    assert summary["before"]["violations"] > 0
    assert summary["after"]["violations"] == 0
    return summary


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_coco_from_photos_to_a_calibrated_report(coco, tmp_path):
    assert coco.summary["labels"] == 3  # Without "person".
    assert coco.summary["macro_f1"] > 0.85
    summary = calibrate(coco, tmp_path)
    measured = vsrl("eval", "--data", coco.corpus, "--predictions", tmp_path)
    assert measured["macro_f1"] == pytest.approx(summary["after"]["macro_f1"])
    assert measured["before"]["macro_f1"] == pytest.approx(summary["before"]["macro_f1"])
    assert measured["map"] > 0.85
    assert vsrl("eval", coco.model, "--predictions", tmp_path)["macro_f1"] == measured["macro_f1"]
    assert (tmp_path / "report.html").is_file()


@pytest.mark.slow
def test_imsitu_from_photos_to_calibrated_frames(imsitu, tmp_path):
    assert imsitu.summary["verb"] > 0.85
    calibrate(imsitu, tmp_path)
    measured = vsrl("eval", "--data", imsitu.corpus, "--predictions", tmp_path)
    assert 0.5 < measured["value_all"] < measured["value"] <= measured["verb"] <= measured["top5_verb"] == 1
    vsrl("frames", "--data", imsitu.corpus, "--predictions", tmp_path, "--out", tmp_path / "frames.json")
    frames = json.loads((tmp_path / "frames.json").read_text())
    predictions = rows_of(tmp_path / "predictions.csv")
    assert list(frames) == [row["id"] for row in predictions]
    for row in predictions:
        entry = frames[row["id"]]
        agent = {toy.MAN: "man", toy.WOMAN: "woman"}.get(entry["frames"][0].get("agent"))
        assert (entry["verb"], entry["group"], agent) == (row["label"], *[row["group"] or None] * 2)


@pytest.mark.parametrize("task", ["coco", "imsitu"])
def test_training_the_model_and_its_corpus_give_the_same_measures(task, request):
    trained = request.getfixturevalue(task)
    of_model, of_corpus = vsrl("eval", trained.model), vsrl("eval", "--data", trained.corpus)
    names = set(of_corpus) - {"notes", "split", "before", "by_label"}
    assert len(names) > 2
    for name in names:
        assert trained.summary[name] == pytest.approx(of_model[name]) == of_corpus[name]
    each = [pytest.approx(row) for row in of_corpus["by_label"]]
    assert trained.summary["by_label"] == each and of_model["by_label"] == each


def test_the_reference_is_the_training_annotations(coco, data):
    def pairs(path):
        return [(set(row["labels"].split("|")), row["group"]) for row in rows_of(path)]

    assert pairs(coco.corpus / "train.csv") == pairs(data / "train.csv")


def test_log_marginals_are_a_distribution_that_rba_calibrates(imsitu):
    with np.load(imsitu.corpus / "dev.npz") as arrays:
        np.testing.assert_allclose(np.exp(arrays["log_marginals"]).sum(axis=(1, 2)), 1, atol=1e-5)
    assert (
        rba("calibrate", "--data", imsitu.corpus, "--mode", "distribution", *SMALL)["after"]["violations"]
        == 0
    )


def test_uncalibrated_frames_are_the_crfs_own_best(imsitu, data, tmp_path):
    from rba.nn.images import load_batches

    vsrl("frames", "--data", imsitu.corpus, "--out", tmp_path / "frames.json")
    frames = json.loads((tmp_path / "frames.json").read_text())
    model = load_model(imsitu.model)
    (batch,) = load_batches([data / "photos" / name for name in frames], [range(len(frames))], size=32)
    with torch.no_grad():
        best = model.crf.decode(model(model.backbone(batch.images)))
    expected = [
        [model.space.named(v, n)] for v, n in zip(best.verb.tolist(), best.nouns.tolist(), strict=True)
    ]
    assert [entry["frames"] for entry in frames.values()] == expected


@pytest.mark.slow
def test_predictions_alone_have_no_ranked_measures_and_a_rule_alone_decodes(imsitu, tmp_path):
    summary = calibrate(imsitu, tmp_path)
    alone = vsrl("eval", "--data", imsitu.corpus, "--predictions", tmp_path / "predictions.csv")
    assert alone["top5_value"] is None
    assert alone["value"] == vsrl("eval", "--data", imsitu.corpus, "--predictions", tmp_path)["value"]
    vsrl(
        "frames", "--data", imsitu.corpus, "--rule", tmp_path / "rule.json", "--out", tmp_path / "ruled.json"
    )
    vsrl("frames", "--data", imsitu.corpus, "--out", tmp_path / "plain.json")
    ruled, plain = (json.loads((tmp_path / name).read_text()) for name in ("ruled.json", "plain.json"))
    assert sum(ruled[name] != plain[name] for name in plain) == summary["rule"]["changed"] > 0


def test_predictions_of_an_impossible_frame_are_refused(imsitu, tmp_path):
    ids = np.load(imsitu.corpus / "dev.npz")["ids"]
    (tmp_path / "p.csv").write_text("id,label,group\n" + "".join(f"{name},raining,man\n" for name in ids))
    assert "no frame has that verb" in refusal(
        "eval", "--data", imsitu.corpus, "--predictions", tmp_path / "p.csv"
    )


@pytest.mark.slow
def test_a_plain_table_trains_with_paths_that_start_at_the_table(data, coco, tmp_path):
    files = ["--train", data / "train.csv", "--dev", data / "dev.csv"]
    summary = vsrl("train", "--task", "table", *files, *toy.image_options(data)[2:], "--out", tmp_path)
    assert summary["macro_f1"] == pytest.approx(coco.summary["macro_f1"])


def test_a_feature_file_stands_in_for_images(data, tmp_path):
    assert vsrl("train", *toy.feature_options(data), "--out", tmp_path / "m")["macro_f1"] > 0.85
    assert vsrl("score", tmp_path / "m", "--out", tmp_path / "c")["items"] == toy.SIZES["dev"]
    everything = ["--split", "all", "--features", data / "features.npz"]
    assert vsrl("score", tmp_path / "m", *everything, "--out", tmp_path / "c")["items"] == sum(
        toy.SIZES.values()
    )
    assert "pass --features" in refusal("score", tmp_path / "m", "--images", data, "--out", tmp_path / "d")
    np.savez(tmp_path / "wide.npz", ids=["a"], features=np.zeros((1, 9)))
    wide = ["--split", "wide", "--features", tmp_path / "wide.npz"]
    assert "width 9" in refusal("score", tmp_path / "m", *wide, "--out", tmp_path / "d")
    assert not (tmp_path / "d").exists()


def test_new_photos_are_scored_without_truth_and_bad_ones_are_named(imsitu, data, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name in ("1.png", "2.png"):
        shutil.copy(data / "photos" / name, photos)
    (photos / ".DS_Store").write_bytes(b"\0")
    (photos / "cut.png").write_bytes((photos / "1.png").read_bytes()[:60])
    command = ["score", imsitu.model, "--split", "new", "--images", photos, "--out", tmp_path / "c"]
    assert "cut.png" in refusal(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    result = vsrl(*command, "--skip-bad-images")
    assert result["items"] == 2
    assert "cut.png" in result["notes"][0]
    assert "true_label" not in np.load(tmp_path / "c/new.npz")
    assert "no true labels" in refusal("eval", "--data", tmp_path / "c", "--split", "new")


def test_shards_give_what_one_file_gives_and_replace_it_only_on_request(imsitu, tmp_path, monkeypatch):
    out = shutil.copytree(imsitu.corpus, tmp_path / "corpus")
    monkeypatch.setattr(corpus, "SHARD_NUMBERS", 5000)
    assert "--overwrite" in refusal("score", imsitu.model, "--out", out)
    vsrl("score", imsitu.model, "--out", out, "--overwrite")
    assert len(list(out.glob("dev/*.npz"))) == len(list(out.glob("frames/dev/*.npz"))) > 1
    assert not list(out.rglob("dev.npz"))
    assert vsrl("eval", "--data", out) == vsrl("eval", "--data", imsitu.corpus)
    monkeypatch.undo()
    vsrl("score", imsitu.model, "--out", out, "--overwrite")
    assert sorted(path.name for path in out.rglob("*")) == ["dev.npz", "dev.npz", "frames", "train.csv"]


def test_a_corpus_takes_more_splits_but_not_another_reference_or_a_strangers_file(
    coco, imsitu, data, tmp_path
):
    out = shutil.copytree(coco.corpus, tmp_path / "corpus")
    vsrl("score", coco.model, "--split", "test", "--annotations", data / "instances_dev.json", "--out", out)
    again = ["--split", "other", "--annotations", data / "dev.json"]
    assert "train.csv exists" in refusal("score", imsitu.model, *again, "--out", out)
    (out / "dev.csv").write_text("mine")
    assert "dev.csv" in refusal("score", coco.model, "--out", out, "--overwrite")
    assert (out / "dev.csv").read_text() == "mine"


@pytest.mark.parametrize("split", ["train", "frames", "../up", ""])
def test_a_split_cannot_take_the_name_of_another_part_of_the_corpus(coco, data, tmp_path, split):
    options = ["--split", split, "--annotations", data / "instances_dev.json", "--out", tmp_path / "c"]
    assert "cannot be called" in refusal("score", coco.model, *options)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--categories", "frok"], "did you mean 'fork'"),
        (["--exclude", "persn"], "did you mean 'person'"),
        (["--groups", "g.csv"], "pass one of them"),
        (["--features", "f.npz"], "--images is for images"),
        (["--space", "s.json"], "no meaning for the task coco"),
        (["--backbone", "resnet18.a1_in1kk"], "resnet18.a1_in1k"),
        (["--learning-rate", "nan"], "--learning-rate"),
    ],
)
def test_bad_options_are_refused_before_any_work(data, tmp_path, more, message):
    assert message in refusal("train", *toy.coco_options(data), *more, "--out", tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_people_get_tables_and_the_next_command(data, tmp_path):
    trained = toy.run(main, "train", *toy.feature_options(data), "--out", tmp_path / "m")
    assert "head epoch  1" in trained.stderr
    assert "Macro-F1" in trained.stdout
    assert f"Next: vsrl score {tmp_path / 'm'} --split dev" in trained.stdout
    assert "Next: rba calibrate" in toy.run(main, "score", tmp_path / "m", "--out", tmp_path / "c").stdout
    assert "mAP" in toy.run(main, "eval", "--data", tmp_path / "c").stdout


@pytest.mark.slow
def test_real_imsitu_photos_come_back_as_frames(real_data, tmp_path):
    folder = real_data / "imsitu"
    images = {path.name for path in (folder / "images").iterdir()}
    known = {k: v for k, v in json.loads((folder / "train.json").read_text()).items() if k in images}
    train = toy.write_json(tmp_path / "train.json", known)
    files = ["--train", train, "--dev", train, "--space", folder / "imsitu_space.json"]
    photos = ["--images", folder / "images"]
    vsrl(
        "train",
        "--task",
        "imsitu",
        *files,
        *photos,
        "--backbone",
        "resnet18.a1_in1k",
        "--out",
        tmp_path / "m",
    )
    vsrl("score", tmp_path / "m", "--split", "photos", *photos, "--out", tmp_path / "c")
    vsrl("frames", "--data", tmp_path / "c", "--split", "photos", "--out", tmp_path / "frames.json")
    frames = json.loads((tmp_path / "frames.json").read_text())
    assert set(frames) == images
    assert all(frames[name]["frames"][0]["agent"] == known[name]["frames"][0]["agent"] for name in known)
