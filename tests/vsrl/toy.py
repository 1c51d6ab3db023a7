"""Simulated photos whose labels are coloured squares, and ways to run the commands on them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from click.testing import CliRunner
from PIL import Image

from rba.cli import main as rba_main
from vsrl.cli import main as vsrl_main

SIZES = {"train": 160, "dev": 120}
COLOURS = {"fork": (255, 0, 0), "kite": (0, 255, 0), "hot dog": (0, 0, 255)}
CATEGORY_IDS = {"person": 1, "fork": 48, "kite": 38, "hot dog": 90}
MAN, WOMAN, DOG, PAN, PARK = "n1", "n2", "n3", "n4", "n5"
GLOSSES = {MAN: ["man", "adult male"], WOMAN: ["woman"], DOG: ["dog"], PAN: ["pan"], PARK: ["park"]}


class Trained(NamedTuple):
    model: Path
    corpus: Path
    summary: dict


def run(program, *words):
    return CliRunner().invoke(program, list(map(str, unique(words))))


def unique(words):
    """Of an option that is given twice, the later value. Those that may repeat keep all."""
    words, kept = list(words), []
    while words:
        word = words.pop(0)
        if (
            str(word).startswith("--")
            and word in words
            and word not in ("--images", "--features", "--captions")
        ):
            del words[: not str(words[0]).startswith("--")]
        else:
            kept.append(word)
    return kept


def _json(program, words):
    result = run(program, *words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def vsrl(*words):
    return _json(vsrl_main, words)


def rba(*words):
    return _json(rba_main, words)


def refusal(*words):
    """The one line with which vsrl refuses."""
    result = run(vsrl_main, *words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    return result.stderr


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def coco_options(data):
    files = ["--train", data / "instances_train.json", "--dev", data / "instances_dev.json"]
    return ["--task", "coco", *files, "--captions", data / "captions.json", *image_options(data)]


def imsitu_options(data):
    return [
        "--task",
        "imsitu",
        "--train",
        data / "train.json",
        "--dev",
        data / "dev.json",
        *image_options(data),
    ]


def image_options(data):
    return ["--images", data / "photos", "--backbone", data / "backbone", "--batch-size", 16, "--epochs", 8]


def feature_options(data):
    files = ["--train", data / "train.csv", "--dev", data / "dev.csv"]
    return ["--task", "table", *files, "--features", data / "features.npz", "--batch-size", 53]


def write_photos(folder):
    """The background hints at the group only faintly, so a model leans on the objects, and amplifies."""
    rng = np.random.default_rng(0)
    (folder / "photos").mkdir()
    captions, features = [], {}
    for split, size in SIZES.items():
        images, annotations, frames, rows = [], [], {}, ["path,labels,group"]
        for _ in range(size):
            number, group = len(features) + 1, rng.choice(["man", "woman"])
            on = rng.random(3) < ([0.3, 0.6, 0.4] if group == "man" else [0.6, 0.3, 0.4])
            labels, name = [label for label, shown in zip(COLOURS, on, strict=True) if shown], f"{number}.png"
            shade = rng.normal(110 + 12 * (group == "woman"), 15)
            pixels = np.full((32, 32, 3), shade, dtype=np.uint8)
            for place in np.flatnonzero(on):
                pixels[4:28, 2 + 10 * place : 10 + 10 * place] = list(COLOURS.values())[place]
            Image.fromarray(pixels).save(folder / "photos" / name)
            features[name] = [*(on + rng.normal(0, 0.3, 3)), shade / 30]
            images.append({"id": number, "file_name": name})
            annotations += [{"image_id": number, "category_id": CATEGORY_IDS[x]} for x in ["person", *labels]]
            captions.append({"image_id": number, "caption": f"A {group} outside."})
            rows.append(f"photos/{name},{'|'.join(labels)},{group}")
            frames[name] = _situation(on, MAN if group == "man" else WOMAN, rng)
        categories = [{"id": number, "name": name} for name, number in CATEGORY_IDS.items()]
        instances = {"images": images, "annotations": annotations, "categories": categories}
        write_json(folder / f"instances_{split}.json", instances)
        write_json(folder / f"{split}.json", frames)
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
    write_json(folder / "captions.json", {"annotations": captions})
    write_json(folder / "imsitu_space.json", {"nouns": {n: {"gloss": g} for n, g in GLOSSES.items()}})
    np.savez(folder / "features.npz", ids=list(features), features=list(features.values()))


def _situation(on, agent, rng):
    place = PARK if on[2] else ""
    if on[0]:
        verb, frame = "cooking", {"agent": agent, "tool": PAN, "place": place}
    elif on[1]:
        verb, frame = "flying", {"agent": DOG if rng.random() < 0.1 else agent, "place": place}
    else:
        verb, frame = "raining", {"place": place}
    return {"verb": verb, "frames": [frame, frame, frame | {"place": PARK}][: rng.integers(1, 4)]}
