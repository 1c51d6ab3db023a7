"""What the two COCO studies share: the photos as tables, a backbone's features, and a CRF trained on them.

The COCO folder holds `images/`, `instances_train.json`, `instances_dev.json` and `groups.csv` (`id,group`).
"""

from __future__ import annotations

import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import vsrl.cli
from rba.files.output import staged_file
from rba.files.writers import write_csv

SIZE, BATCH = 128, 32


def photo_table(coco: Path, split: str, work: Path) -> Path:
    """The split as `path,labels,group`, without `person` and the photos that have no group."""
    document = json.loads((coco / f"instances_{split}.json").read_bytes())
    with (coco / "groups.csv").open(newline="") as file:
        groups = {int(row["id"]): row["group"] for row in csv.DictReader(file)}
    names, objects = {each["id"]: each["name"] for each in document["categories"]}, defaultdict(set)
    for entry in document["annotations"]:
        objects[entry["image_id"]].add(names[entry["category_id"]])
    photos = [photo for photo in document["images"] if groups.get(photo["id"])]
    columns = {
        "path": [photo["file_name"] for photo in photos],
        "labels": ["|".join(sorted(objects[photo["id"]] - {"person"})) for photo in photos],
        "group": [groups[photo["id"]] for photo in photos],
    }
    with staged_file(work / f"coco-{split}.csv", overwrite=True) as stage:
        write_csv(stage, columns)
    return work / f"coco-{split}.csv"


def features(images: Path, backbone: str, work: Path) -> Path:
    """An .npz with a row for each image. It is kept, as many models are trained on it."""
    path = work / f"{backbone}.npz"
    if path.exists():
        return path
    import torch

    from rba.nn.backbones import load_backbone
    from rba.nn.images import list_images, read_image

    network, paths, rows = load_backbone(backbone, size=SIZE).eval(), list_images(images), []
    with torch.inference_mode():
        for start in range(0, len(paths), BATCH):
            pixels = np.array([read_image(each, size=SIZE) for each in paths[start : start + BATCH]])
            rows.append(network(torch.from_numpy(pixels).permute(0, 3, 1, 2)).numpy())
    with staged_file(path, overwrite=False) as stage:
        np.savez(stage, ids=[each.name for each in paths], features=np.concatenate(rows))
    return path


def dev_scores(train: Path, dev: Path, features: Path) -> Path:
    """Train `vsrl`'s CRF with its defaults, which involve no chance, and score `dev`."""
    run = train.parent / f"{train.stem}-{features.stem}"
    commands: list[list[object]] = [
        [
            *("train", "--task", "table", "--train", train, "--dev", dev, "--features", features),
            *("--out", run / "model", "--overwrite"),
        ],
        ["score", run / "model", "--split", "dev", "--out", run / "corpus", "--overwrite"],
    ]
    for words in [] if (run / "corpus" / "dev.npz").exists() else commands:
        done = CliRunner().invoke(vsrl.cli.main, list(map(str, words)))
        assert done.exit_code == 0, done.output
    return run / "corpus" / "dev.npz"
