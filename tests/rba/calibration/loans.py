"""A simulated model whose top labels are more skewed than its data, and ways to run the commands on it."""

import csv
from collections import Counter, defaultdict
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
from click.testing import CliRunner

from rba.cli import main

LABELS = ["deny", "review", "grant"]
GROUPS = ["man", "woman"]
COUNTS = {
    "deny": {"man": 350, "woman": 650},
    "review": {"man": 500, "woman": 500},
    "grant": {"man": 650, "woman": 350},
}


def sample(items=400, seed=0):
    """Exact posteriors, from a weak reading of the true label and the group's own rates."""
    rng = np.random.default_rng(seed)
    code = rng.integers(2, size=items)
    prior = np.array([[COUNTS[label][group] for label in LABELS] for group in GROUPS])[code]
    truth = (np.log(prior) + rng.gumbel(size=prior.shape)).argmax(axis=1)
    weights = prior * np.exp(0.8 * (rng.normal(size=prior.shape) + 0.8 * np.eye(3)[truth]))
    return SimpleNamespace(
        p=weights / weights.sum(axis=1, keepdims=True),
        group=np.array(GROUPS)[code],
        truth=np.array(LABELS)[truth],
    )


def columns(data):
    return {"group": data.group, "true_label": data.truth, **dict(zip(LABELS, data.p.T, strict=True))}


def write(path, table):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(table), *zip(*table.values(), strict=True)])
    return path


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_corpus(folder):
    folder.mkdir(exist_ok=True)
    cells = [(label, group, count) for label, row in COUNTS.items() for group, count in row.items()]
    write(folder / "train.csv", dict(zip(["label", "group", "count"], zip(*cells, strict=True), strict=True)))
    write(folder / "dev.csv", columns(sample()))
    write(folder / "test.csv", columns(sample(seed=1)))
    return folder


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def labels_of(row):
    return set(filter(None, row["labels"].split("|"))) if "labels" in row else {row["label"]}


def tally(rows):
    counts = defaultdict(Counter)
    for row in rows:
        for label in labels_of(row) if row["group"] else ():
            counts[label][row["group"]] += int(row.get("count", 1))
    return counts


def recount(training, predictions, margin="0.05"):
    """(checked, violations, amplification) from rows, with none of the library's code."""
    trained, predicted = tally(training), tally(predictions)
    groups = {group for row in trained.values() for group in row}
    checked = [
        label for label, row in predicted.items() if row.total() >= 10 and trained[label].total() >= 50
    ]
    violations, gains = 0, 0
    for label in checked:
        t, p = ({g: Fraction(c[label][g], c[label].total()) for g in groups} for c in (trained, predicted))
        violations += any(abs(p[g] - t[g]) > Fraction(margin) for g in groups)
        gains += sum(p[g] - t[g] for g in groups if t[g] > Fraction(1, len(groups)))
    return len(checked), violations, float(gains / len(checked))
