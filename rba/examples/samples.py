"""The files that the tutorials use. Their people are simulated, with a gap between groups built in."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import numpy as np

from rba.core.arrays import Array
from rba.examples import EXAMPLES
from rba.files.output import staged_folder
from rba.files.writers import write_csv

PEOPLE = 6000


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


def write_samples(folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[str]:
    """Write the sample files of the tutorials, as `rba samples` does.

    Each simulated table, such as `loans.csv`, has a second draw of other people, such as `loans-new.csv`.
    The folders `census` and `income` are copies of the built-in corpora.

    Args:
        folder: Where to write them.
        overwrite: Replace files of the same names.

    Returns:
        The names of the files and folders that were written.
    """
    with staged_folder(Path(folder), overwrite=overwrite) as stage:
        for table in (loans, applicants, premiums):
            for draw, ending in enumerate(("", "-new")):
                ids = np.arange(PEOPLE) + 1 + draw * PEOPLE
                columns = {"id": ids, **table(np.random.default_rng(draw))}
                write_csv(stage / f"{table.__name__}{ending}.csv", columns)
        for name, example in EXAMPLES.items():
            shutil.copytree(example.folder, stage / name, copy_function=shutil.copyfile)
        return sorted(path.name for path in stage.iterdir())
