"""The commands with --encoder and --features."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import did
from did.comparison import interval, resample
from did.training.folder import Hits
from rba.cli import main as rba
from rba.core.errors import InputError
from rba.nn.encoders import TimmEncoder
from tests import tiny_encoders
from tests.did import simulated


@pytest.fixture
def train(command, photos):
    tiny_encoders.save_timm(Path("encoder"))
    options = "--encoder encoder --image-size 16 --steps 10 --learning-rate 0.1"
    return f"train --data {photos / 'table.csv'} {options}"


def test_images_are_encoded_once(command, train, monkeypatch):
    first = command.json(train)
    monkeypatch.setattr(TimmEncoder, "__call__", None)
    assert command.json(train)["by_weights"] == first["by_weights"]
    assert command.json("eval runs/did-1")["accuracy"] == first["accuracy"]
    assert "NoneType" in command.refused(f"{train} --no-cache", status=1)
    assert not any("--encoder" in note for note in first["notes"])


def test_the_saved_model_predicts_from_raw_images(command, train, photos):
    printed = command(f"{train} --out run").out
    assert "ERM" in printed and "biased network" in printed and max(map(len, printed.splitlines())) <= 80
    photo, model = photos / "lying/60.png", did.load("run")
    [one] = command.json("predict run", photo)["predictions"]
    pixels = torch.from_numpy(np.array(Image.open(photo))).permute(2, 0, 1)[None]
    probabilities = model(pixels).softmax(1)[0].detach().numpy()
    assert (one["label"], one["probability"]) == (
        model.classes[probabilities.argmax()],
        pytest.approx(probabilities.max(), abs=1e-3),
    )
    assert f"{one['probability']:.1%}" in command("predict run", photo).out
    assert model.shape == (3, 16, 16) and model(torch.rand(2, 3, 20, 30)).shape == (2, 2)
    raw = did.read_data(photos / "table.csv", image_size=16)
    assert did.evaluate(model, raw)["accuracy"] == command.json("eval run")["accuracy"]


@pytest.mark.slow
def test_an_encoder_may_move_but_not_change(command, train):
    accuracy = command.json(f"{train} --out run")["accuracy"]
    shutil.move("encoder", "moved")
    assert "neither a folder" in command.refused("eval run")
    assert command.json("eval run --encoder moved")["accuracy"] == accuracy
    weights = Path("moved/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4000] + bytes(4000))
    assert "other weights" in command.refused("eval run --encoder moved")
    with pytest.raises(InputError, match="other weights"):
        did.load("run", encoder="moved")(torch.rand(1, 3, 16, 16))


@pytest.mark.slow
def test_the_patch_is_the_largest_that_the_class_does_not_survive(command, train, photos, monkeypatch):
    assert command.json(f"{train} --dev-share 0.02")["biased_network"]["destroy_size"] == 1
    Path("t.csv").write_text((photos / "table.csv").read_text().replace(",test", ",dev"))
    verdicts = iter([True, False])
    monkeypatch.setattr("did.training.views.class_survives", lambda *figures: next(verdicts))
    chosen = command.json(f"{train.replace(str(photos / 'table.csv'), 't.csv')} --images {photos}")[
        "biased_network"
    ]
    assert chosen["destroy_size"] == 2 and [size["size"] for size in chosen["sizes_tried"]] == [4, 2]
    assert "give 1 to 8" in command.refused(f"{train} --destroy-size 9")


@pytest.mark.slow
def test_plots_and_a_contact_sheet_show_the_photos(command, train, photos, plots):
    command(f"{train} --out run")
    shutil.copytree(photos / "lying", "new")
    for again in ("", "--overwrite"):
        assert command.json(f"predict run new --contact-sheet new/sheet.png {again}")["items"] == 40
    for name in ("run/plots/samples.png", "run/plots/typical.png", "new/sheet.png"):
        assert {(255, 0, 0), (0, 0, 255)} <= {
            color for _, color in Image.open(name).convert("RGB").getcolors(10**6)
        }
    assert "replace the input" in command.refused("predict run new --contact-sheet new/00.png --overwrite")
    assert "does not go with" in command.refused("predict run new --data new")
    assert "does not exist" in command.refused("predict run nothing.jpg")


@pytest.mark.slow
def test_features_give_the_same_in_each_form(command):
    found = simulated.arrays()
    roles = {"id": found["ids"], **{name: found[name] for name in ("label", "attribute", "split")}}
    numbers = {
        f"{stem}{at}": found[name][:, at]
        for stem, name in (("f", "features"), ("destroyed_", "destroyed"))
        for at in range(6)
    }
    for name, columns in (("labels.csv", roles), ("all.csv", dict(reversed((numbers | roles).items())))):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    simulated.save("all.npz")
    np.savez("shuffled.npz", **{name: found[name][::-1] for name in ("ids", "features", "destroyed")})
    forms = ("all.npz", "all.csv", "shuffled.npz --data labels.csv")
    first, *others = (command.json(f"train --steps 5 --features {form}") for form in forms)
    assert first["settings"]["method"] == "adjusted" and all(run["cells"] == first["cells"] for run in others)
    assert command.json("predict runs/did-1 --features all.csv")["items"] == 400
    assert "--features" in command.refused("predict runs/did-1 photo.jpg")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"without": ["label"]}, "a table of labels with --data"),
        ({"without": ["ids"]}, "needs ids"),
        ({"changes": {"ids": np.zeros(920, int)}}, "repeats"),
        ({"changes": {"destroyed": np.zeros((920, 2))}}, "2 destroyed features beside 6"),
        ({"changes": {"destroyed": np.full((920, 6), np.nan)}}, "NaN"),
        ({"changes": {"split": np.array(["train"])}}, "one value for each id"),
    ],
)
def test_a_bad_feature_file_is_refused(command, options, message):
    assert message in command.refused("train --features", simulated.save("f.npz", **options))


def test_features_of_another_width_are_refused_and_amounts_are_no_classes(command):
    rows = np.random.default_rng(0).random((12, 4))
    np.savez("f.npz", ids=range(12), features=rows, label=rows[:, 0])
    printed = command("train --features f.npz --steps 1 --out run").out
    assert "12 of the 12 classes have one training item" in printed and "(1 item)" in printed
    np.savez("g.npz", ids=range(12), features=rows[:, :3])
    assert "3 features, and those of training had 4" in command.refused("predict run --features g.npz")


def test_a_table_with_no_usual_column_is_told_of_both_kinds(command):
    Path("t.csv").write_text("review,label\ngood,1\n")
    assert "--path, or a column of text with --text" in command.refused("train --data t.csv")


@pytest.mark.slow
def test_rba_audits_predicted_label_sets(command, capsys):
    simulated.save("f.npz", changes=simulated.label_sets())
    summary = command.json(
        "train --features f.npz --method balanced --steps 20 --learning-rate 0.1 --out run"
    )
    assert "F1" in command("eval run").out and "labels" in command.json("predict run")["predictions"][0]
    command("predict run --out corpus")
    for given in (
        "--data corpus --split test",
        "--reference corpus/train.csv --predictions corpus/predictions-test.csv",
    ):
        with pytest.raises(SystemExit):
            rba(f"audit {given} --json".split())
        assert json.loads(capsys.readouterr().out)["macro_f1"] == pytest.approx(
            summary["accuracy"]["macro_f1"]
        )


@pytest.mark.slow
def test_compare_adds_balanced_and_intervals_and_says_that_there_is_one_seed(command):
    simulated.save("f.npz")
    line = "compare --features f.npz --method dfr,adjusted --steps 20 --learning-rate 0.1 --out grid"
    result = command.json(line)
    assert [row["method"] for row in result["rows"]] == ["erm", "dfr", "adjusted", "balanced"]
    for row in result["rows"]:
        low, high = row["intervals"]["accuracy"]["average"]
        assert low < row["accuracy"]["average"]["mean"] < high
    assert result["rows"][1]["intervals"]["gain_over_erm"]["worst_group"][0] > 0
    printed = command(line).out
    assert all(words in printed for words in ("one seed", "95%", "biased network"))
    assert max(map(len, printed.splitlines())) <= 80
    Path("grid/features/erm/seed-0/hits.npz").unlink()
    assert "no intervals" in command.json(line)["notes"][-1]


def test_the_interval_is_the_binomials_and_a_gain_is_paired():
    right, cells = np.arange(400) % 5 > 0, np.arange(400) % 2
    draws = resample(Hits(right, cells))["average"]
    assert interval([draws]) == pytest.approx([0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02], abs=0.006)
    low, high = interval([resample(Hits(right | (np.arange(400) < 50), cells))["average"] - draws])
    assert 0 < low < 0.025 < high < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["text"], ["premise", "hypothesis"]])
def test_a_table_of_text_trains_and_predicts_from_text(command, columns, monkeypatch):
    tiny_encoders.save_text(Path("words"))
    monkeypatch.setattr("did.data.encoded.USUAL_TEXT_ENCODER", "words")
    first = ["the film"] * (len(columns) - 1)
    rows = [
        [*first, f"the film {word}{' !' * (n % 3)}", word in ("good", "fine")]
        for n, word in enumerate(tiny_encoders.WORDS[:4] * 12)
    ]
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*columns, "label"], *rows])
    summary = command.json("train --data t.csv --steps 30 --learning-rate 0.1 --out run")
    assert (summary["settings"]["method"], summary["accuracy"]["average"]) == ("balanced", 1)
    answers = command.json("predict run", *first, "the film good", *first, "the film bad")["predictions"]
    assert [answer["label"].lower() for answer in answers] == ["true", "false"]
    model, texts = did.load("run"), [(*first, "the film good")] if first else ["the film good"]
    assert np.exp(did.predict(model, texts)).max() == pytest.approx(answers[0]["probability"], abs=1e-4)
    assert model(texts).argmax() == 1 and "--data" in command.refused("predict run t.csv t.csv")
    assert "the film good" in command("predict run --data t.csv").out
    assert "is empty" in command.refused("predict run", *first, " ")
    # The class is in the second text, and in no function word.
    biased = command.json(
        "train --data t.csv --method adjusted --steps 30 --learning-rate 0.1 --dev-share 0.3"
    )["biased_network"]
    assert biased["learnt"] == ("class or shortcut" if first else "none")


@pytest.fixture
def usual_encoder(command, monkeypatch):
    monkeypatch.setattr("did.data.encoded.USUAL_IMAGE_ENCODER", tiny_encoders.save_timm(Path("usual")))
    monkeypatch.setattr("did.data.encoded.USUAL_SIZE", 16)


def test_photos_get_the_usual_encoder_in_the_command_and_in_python(command, photos, usual_encoder):
    summary = command.json(f"train --data {photos} --steps 5")
    assert (summary["encoder"]["name"], summary["settings"]["model"]) == ("usual", "linear")
    data = did.read_data(photos)
    run = did.train(data, steps=5)
    assert run.summary["by_weights"] == summary["by_weights"]
    assert did.evaluate(run.model, data)["cells"] == summary["cells"]


@pytest.mark.parametrize("option", ["--model mlp", "--augment none", "--image-size 8"])
def test_an_option_for_pixels_and_a_resumed_run_keep_to_pixels(command, photos, usual_encoder, option):
    assert (
        command.json(f"train --data {photos} {option} --steps 1 --batch-size 4 --method erm --out run")[
            "encoder"
        ]
        is None
    )
    assert command.json("train --out run --resume --steps 2")["encoder"] is None
    assert command.json("predict run", photos / "lying/00.png")["items"] == 1


def test_a_python_run_on_pixels_resumes_on_pixels(command, photos, usual_encoder):
    data, options = did.read_data(photos), {"method": "erm", "batch_size": 4, "out": "run"}
    did.train(data, model="cnn", steps=1, **options)
    assert did.train(data, steps=2, resume=True, **options).summary["encoder"] is None


def test_without_a_network_the_default_says_what_it_needs(command, photos, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nothing")
    message = command.refused(f"train --data {photos} --out run")
    assert "facebook/dinov2-small" in message and "--model cnn" in message and not Path("run").exists()
    Path("texts.csv").write_text("text,label\ngood,yes\nbad,no\n")
    message = command.refused("train --data texts.csv --out run")
    assert "all-MiniLM-L6-v2" in message and message.rstrip(".\n").endswith("with --encoder")


def test_no_file_of_a_run_names_a_folder_and_the_run_moves_with_its_data(command, photos, tmp_path):
    home = tmp_path / "home"
    shutil.copytree(photos, home / "photos")
    (home / "photos/table.csv").write_text((photos / "table.csv").read_text().replace(",train", ",0"))
    tiny_encoders.save_timm(home / "encoder")
    line = f"--data {home}/photos/table.csv --encoder {home}/encoder --image-size 16 --steps 2 --out {home}/"
    summary = command.json(f"train {line}run")
    command(f"compare --method erm {line}grid")
    assert "table.csv: read the splits" in summary["notes"][0]
    for path in [*home.glob("run/*.*"), *home.glob("grid/**/*.*")]:
        assert tmp_path.name.encode() not in path.read_bytes(), path
    shutil.move(home, "elsewhere")
    assert command.json("eval elsewhere/run")["accuracy"] == summary["accuracy"]
    assert command.json("train --out elsewhere/run --resume --steps 3")["step"] == 3
    shutil.copy("elsewhere/run/model.safetensors", "alone.safetensors")
    assert "not at table.csv: name it with --data" in command.refused("eval alone.safetensors")


def test_a_folder_of_photos_takes_attributes_for_some_items(command, photos):
    rows = [row.rsplit(",", 3) for row in (photos / "table.csv").read_text().splitlines()[61:]]
    for path, label, _, split in (
        row.split(",") for row in (photos / "table.csv").read_text().splitlines()[1:]
    ):
        Path("p", split, label).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / path, Path("p", split, path))
    line = "train --data p --image-size 16 --batch-size 30 --steps 40 --destroy pixel-shuffle --dev-share 0"
    printed = command(f"{line} --out run").out
    summary = json.loads(Path("run/summary.json").read_text())
    assert "Worst class" in printed and "Worst group" not in printed and "Atypical" in printed
    assert summary["accuracy"]["worst_group"] is None
    assert summary["accuracy"]["worst_class"] == min(cell["accuracy"] for cell in summary["cells"])
    Path("some.csv").write_text("path,colour\n" + "".join(f"p/test/{row[0]},{row[2]}\n" for row in rows))
    grouped = command.json("eval run --attribute-file some.csv --attribute colour")
    # The biased network reads the colour, so its slices are the true groups.
    assert sorted((c["items"], c["accuracy"]) for c in grouped["cells"]) == sorted(
        (c["items"], c["accuracy"]) for c in summary["slices"]
    )
    found = command.json(f"{line} --attribute-file some.csv --attribute colour")["shortcut"]
    assert [(cue["label"], cue["group"]) for cue in found] == [("lying", "red"), ("standing", "blue")]
    Path("some.csv").write_text("path,attribute\nnone.png,red\n")
    assert "matches 0 items" in command.refused("eval run --attribute-file some.csv")


@pytest.mark.parametrize("marker", ["-1", "-100"])
def test_a_marker_is_no_class(command, marker):
    label = simulated.arrays()["label"].astype("U4")
    label[:30] = label[520:] = marker
    summary = command.json(
        "train --steps 2 --out run --features", simulated.save("f.npz", changes={"label": label})
    )
    assert did.load("run").classes == ("cat", "dog") and summary["images"] == {"train": 370, "dev": 120}
    assert "Left out 430 items" in summary["notes"][0]
    assert command.json("predict run")["items"] == 400
    items = [(torch.zeros(2), each) for each in (0, 1, int(marker), 1)]
    assert did.from_datasets(items).split("train").ids == ["0", "1", "3"]


def test_minus_one_beside_one_is_a_class(command):
    signs = np.where(simulated.arrays()["label"] == "cat", -1, 1)
    assert did.read_data(features=simulated.save("f.npz", changes={"label": signs})).classes == ("-1", "1")
    assert did.from_datasets([(torch.zeros(2), -1), (torch.zeros(2), 1)]).classes == ("-1", "1")


def test_calibrating_a_debiased_models_scores_does_not_put_the_skew_back(command, capsys):
    simulated.save("f.npz", sizes=(2000, 120, 400))
    accuracy = command.json("train --features f.npz --steps 40 --learning-rate 0.1 --out run")["accuracy"]
    command("predict run --out corpus")
    with pytest.raises(SystemExit):
        rba(["calibrate", "--data", "corpus", "--split", "test", "--margin", "0.05", "--json"])
    assert json.loads(capsys.readouterr().out)["after"]["accuracy"] > accuracy["average"] - 0.03


def test_images_inside_hugging_face_parquet_files_are_read(command, photos):
    import pyarrow as pa
    import pyarrow.parquet as pq

    with (photos / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = ["lying", "standing"]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    Path("hub/data").mkdir(parents=True)
    for split in ("train", "test"):
        cells = [
            {
                "image": {"bytes": (photos / row["path"]).read_bytes(), "path": None},
                "label": names.index(row["label"]),
            }
            for row in rows
            if row["split"] == split
        ]
        pq.write_table(
            pa.Table.from_pylist(cells, metadata=metadata), f"hub/data/{split}-00000-of-00001.parquet"
        )
    packed, loose = (did.read_data(path, image_size=16) for path in ("hub", photos / "table.csv"))
    assert packed.classes == loose.classes
    for split in ("train", "dev", "test"):
        assert packed.split(split).images.pixels.equal(loose.split(split).images.pixels)
    tiny_encoders.save_timm(Path("encoder"))
    command(
        "train --data hub/data/train-00000-of-00001.parquet --encoder encoder --image-size 16 --steps 2 "
        "--out run"
    )
    assert command.json("predict run --data hub --contact-sheet sheet.png")["items"] == 20


@pytest.mark.parametrize(
    ("cells", "feature"),
    [
        ([0, 1], {"names": ["cat", "dog"]}),
        ([[0], [0, 1]], {"feature": {"names": ["cat", "dog"]}}),
        ([[0], [0, 1]], [{"names": ["cat", "dog"]}]),
    ],
)
def test_hugging_face_names_are_kept_under_any_usual_column(photos, tmp_path, cells, feature):
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"labels": feature, "Group": {"names": ["indoors", "outdoors"]}}
    image = {"bytes": (photos / "lying/00.png").read_bytes()}
    table = pa.table(
        {"image": [image] * 2, "labels": cells, "Group": [0, 1]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, tmp_path / "train.parquet")
    data = did.read_data(tmp_path / "train.parquet", image_size=16, dev_share=0)
    assert (data.classes, data.values) == (("cat", "dog"), ("indoors", "outdoors"))
