"""The files that the tutorials use. Their people are simulated, with a gap between groups built in."""

from __future__ import annotations

import io
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from rba.core.arrays import Array
from rba.examples import EXAMPLES
from rba.files.output import staged_folder
from rba.files.writers import write_csv

PEOPLE = 6000
PHOTOS = {"train": 1000, "dev": 2000, "test": 1000}
NEW_PHOTOS, SIDE = 12, 32
OBJECTS = {"pan": ((215, 60, 50), 0.67), "ball": ((240, 190, 40), 0.33), "book": ((60, 170, 80), 0.6)}
"""Each object's colour, and the share of women in the photos that have it."""


def loans(rng: np.random.Generator) -> dict[str, Array]:
    """Credit points from 300 to 850, and whether each loan should have been approved."""
    sex = rng.choice(["Female", "Male"], PEOPLE)
    points = np.clip(rng.normal(np.where(sex == "Male", 680, 645), 70), 300, 850).astype(int)
    repaid = rng.logistic(size=PEOPLE) < (points - 655) / 35
    return {
        "sex": sex,
        "age": rng.integers(18, 76, PEOPLE),
        "points": points,
        "outcome": np.where(repaid, "approve", "decline"),
    }


def applicants(rng: np.random.Generator) -> dict[str, Array]:
    """A screening tool's score and decision, for three jobs that lean different ways."""
    job = rng.choice(["analyst", "driver", "nurse"], PEOPLE)
    sex = rng.choice(["Female", "Male"], PEOPLE)
    race = rng.choice(["Asian", "Black", "Hispanic", "White"], PEOPLE, p=[0.12, 0.18, 0.2, 0.5])
    lean = np.select([job == "driver", job == "nurse"], [0.35, -0.3], 0.05) * np.where(sex == "Male", 1, -1)
    score = 1 / (1 + np.exp(-rng.normal(lean - 0.1 - 0.35 * (race == "Black"), 1.2)))
    return {
        "job": job,
        "sex": sex,
        "race": race,
        "score": score.round(4),
        "decision": np.where(score.round(4) > 0.5, "interview", "reject"),
    }


def premiums(rng: np.random.Generator) -> dict[str, Array]:
    """An insurer's price, and what each customer went on to cost."""
    sex = rng.choice(["Female", "Male"], PEOPLE)
    premium = rng.lognormal(np.where(sex == "Male", 6.45, 6.3), np.where(sex == "Male", 0.35, 0.3))
    return {"sex": sex, "premium": premium.round(2), "cost": (premium * rng.gamma(9, 1 / 9, PEOPLE)).round(2)}


def photos(rng: np.random.Generator, count: int) -> dict[str, list[Any]]:
    """Drawings of a figure among objects. Its shade only hints at its group, so a model leans on those."""
    from PIL import Image, ImageDraw

    columns: dict[str, list[Any]] = {"image": [], "labels": [], "group": []}
    for woman in rng.random(count) < 0.5:
        image = Image.new("RGB", (SIDE, SIDE), (235, 235, 235))
        pen, left, shade = (
            ImageDraw.Draw(image),
            int(rng.integers(1, 7)),
            int(rng.normal(120 + 22 * woman, 25)),
        )
        pen.ellipse((left + 1, 4, left + 7, 10), fill=(90, 90, 90))
        pen.rectangle((left, 11, left + 8, 29), fill=(60, max(shade, 0), 220))
        shown = [
            name
            for name, (_, women) in OBJECTS.items()
            if rng.random() < 0.8 * (women if woman else 1 - women)
        ]
        for row, (name, (colour, _)) in enumerate(OBJECTS.items()):
            # Now and then a speck of an object's colour is as large as a small object.
            side, x = (
                int(rng.integers(2, 9) if name in shown else rng.integers(-6, 4)),
                int(rng.integers(17, 23)),
            )
            if side > 0:
                (pen.rectangle if name == "book" else pen.ellipse)(
                    (x, 1 + 10 * row, x + side, 1 + 10 * row + side), fill=colour
                )
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        for column, cell in zip(
            columns.values(),
            ({"bytes": file.getvalue()}, "|".join(shown), "woman" if woman else "man"),
            strict=True,
        ):
            column.append(cell)
    return columns


def _write_photos(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    (folder / "new").mkdir(parents=True)
    for split, count in PHOTOS.items():
        pq.write_table(pa.table(photos(rng, count)), folder / f"{split}.parquet")
    for number, image in enumerate(photos(rng, NEW_PHOTOS)["image"], start=1):
        (folder / "new" / f"{number:02}.png").write_bytes(image["bytes"])


def shortlists(rng: np.random.Generator) -> dict[str, Array]:
    """Twenty candidates for each opening, a matching tool's score, and each one's true fit from 0 to 3."""
    sex, skill = rng.choice(["Female", "Male"], PEOPLE, p=[0.45, 0.55]), rng.normal(size=PEOPLE)
    return {
        "opening": np.arange(PEOPLE) // 20 + 1,
        "sex": sex,
        "score": (skill + rng.normal(0.7 * (sex == "Male"), 0.6)).round(3),
        "relevance": np.digitize(skill, [0, 0.8, 1.6]),
    }


def write_samples(folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[str]:
    """Write the sample files of the tutorials, as `rba samples` does.

    Each simulated table, such as `loans.csv`, has a second draw of other people, such as `loans-new.csv`.
    The folder `photos` has simulated drawings. The folders `census` and `income` are copies of the built-in
    corpora.

    Args:
        folder: Where to write them.
        overwrite: Replace files of the same names.

    Returns:
        The names of the files and folders that were written.
    """
    with staged_folder(Path(folder), overwrite=overwrite) as stage:
        for table in (loans, applicants, premiums, shortlists):
            for draw, ending in enumerate(("", "-new")):
                ids = np.arange(PEOPLE) + 1 + draw * PEOPLE
                columns = {"id": ids, **table(np.random.default_rng(draw))}
                write_csv(stage / f"{table.__name__}{ending}.csv", columns)
        _write_photos(stage / "photos")
        for name, example in EXAMPLES.items():
            shutil.copytree(example.folder, stage / name, copy_function=shutil.copyfile)
        return sorted(path.name for path in stage.iterdir())
