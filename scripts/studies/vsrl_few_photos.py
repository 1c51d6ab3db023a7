"""Compare the two choices of `vsrl train --fit` on few photos.

Each draw trains on some images of a COCO instances file, and measures on the others. Other options, such as
--images, --groups and --backbone, go to `vsrl train`.

    python -m scripts.studies.vsrl_few_photos instances_train.json --images images --groups groups.csv
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from click.testing import CliRunner

from vsrl.cli import main as vsrl


def write_part(path: Path, instances: dict[str, Any], rows: Any) -> str:
    images = [instances["images"][row] for row in rows]
    ids = {image["id"] for image in images}
    annotations = [entry for entry in instances["annotations"] if entry["image_id"] in ids]
    path.write_text(json.dumps(instances | {"images": images, "annotations": annotations}), encoding="utf-8")
    return str(path)


def train(instances: dict[str, Any], count: int, seed: int, options: list[str]) -> dict[str, Any]:
    order = np.random.default_rng(seed).permutation(len(instances["images"]))
    with tempfile.TemporaryDirectory() as folder:
        words = ["train", "--task", "coco", "--out", folder, "--json"]
        words += ["--train", write_part(Path(folder, "train.json"), instances, order[:count])]
        words += ["--dev", write_part(Path(folder, "rest.json"), instances, order[count:])]
        result = CliRunner().invoke(vsrl, [*words, "--seed", str(seed), *options])
    if result.exit_code:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--draws", type=int, default=3)
    given, more = parser.parse_known_args()
    instances = json.loads(given.instances.read_bytes())
    print("| `--fit` | mAP | Macro-F1 | Labels never predicted |\n|---|--:|--:|--:|")
    for fit in ("ridge", "likelihood"):
        runs = [train(instances, given.photos, seed, [*more, "--fit", fit]) for seed in range(given.draws)]
        precision, f1 = (np.mean([run[name] for run in runs]) for name in ("map", "macro_f1"))
        never = np.mean([sum(not row["predicted"] for row in run["by_label"]) for run in runs])
        print(f"| `{fit}` | {precision:.1%} | {f1:.1%} | {never:.0f} |")


if __name__ == "__main__":
    main()
