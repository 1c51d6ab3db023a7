"""Time `rba mentions` and `rba balance` on a million simulated rows, as whole commands.

    python -m scripts.benchmarks.text_and_balance [--rows N] [--captions captions_val2017.json]

With COCO's captions, the texts are drawn from those. Without, they are random words.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from rba.core.word_lists import tokens
from rba.files.writers import write_csv

LABELS = 80


def timed(name: str, *words: str | Path) -> None:
    process = subprocess.Popen(["rba", *words, "--json", "--overwrite"], stdout=subprocess.PIPE)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{name} failed"
    figures = {
        key: value for key, value in json.loads(output).items() if key in ("items", "kept", "kept_bound")
    }
    print(
        f"{name}: {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:,.0f} MB, {figures}",
        flush=True,
    )


def write_texts(folder: Path, rows: int, captions: Path | None, rng: np.random.Generator) -> None:
    if captions:
        texts = [entry["caption"] for entry in json.loads(captions.read_bytes())["annotations"]]
    else:
        texts = [
            " ".join(rng.choice(["man", "woman", *map("w{}".format, range(500))], 11)) for _ in range(5000)
        ]
    common = [
        word for word, _ in Counter(w for text in texts for w in tokens(text) if w.isalnum()).most_common()
    ]
    write_csv(folder / "words.csv", {"name": common[30:230], "word": common[30:230]})
    # A piece at a time, as a child's peak memory starts at its parent's.
    write_csv(folder / "some.csv", {"text": [texts[i] for i in rng.integers(len(texts), size=rows // 20)]})
    header, body = (folder / "some.csv").read_bytes().split(b"\n", 1)
    with (folder / "texts.csv").open("wb") as file:
        file.writelines([header + b"\n", *[body] * 20])


def write_labels(folder: Path, rows: int, rng: np.random.Generator) -> None:
    """Labels have Zipf frequencies and skews up to 9:1, and an item has one, or up to five."""
    group, skew = rng.integers(2, size=rows), rng.uniform(0.1, 0.9, LABELS)
    chances = np.stack([skew, 1 - skew]) / np.arange(1, LABELS + 1)
    drawn = [rng.choice(LABELS, (rows, 5), p=each / each.sum()) for each in chances]
    labels, groups = np.where(group[:, None], *drawn), np.array(["man", "woman"])[group]
    write_csv(folder / "single.csv", {"label": labels[:, 0], "group": groups})
    sets = [
        "|".join(map(str, row[:size]))
        for row, size in zip(labels.tolist(), rng.integers(1, 6, rows), strict=True)
    ]
    write_csv(folder / "sets.csv", {"labels": sets, "group": groups})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--captions", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        out = "--out", folder / "out.csv"
        write_texts(folder, args.rows, args.captions, rng)
        timed("mentions", "mentions", folder / "texts.csv", "--label-words", folder / "words.csv", *out)
        write_labels(folder, args.rows, rng)
        timed("balance, one label a row", "balance", folder / "single.csv", *out)
        timed("balance, label sets", "balance", folder / "sets.csv", *out)
        timed("balance --reweight, label sets", "balance", folder / "sets.csv", "--reweight", *out)


if __name__ == "__main__":
    main()
