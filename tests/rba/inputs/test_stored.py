"""Corpus files as the first release read them. Every later one must too: add files, never change them."""

from pathlib import Path

import pytest

from rba.inputs.splits import find_split, read_corpus
from rba.rule.predictions_file import read_outputs
from tests.rba.samples import named

FOLDER = Path(__file__).parents[2] / "formats" / "corpus-v1"
CHOICES = [("cook", "woman"), ("drive", "man"), ("drive", None)]
DECIDED = {
    "columns": CHOICES,
    "lines": CHOICES,
    "shards": CHOICES,
    "candidates": CHOICES,
    "choice": CHOICES,
    "chain": CHOICES,
    "sets": [(["cook", "drive"], "woman"), ([], "man"), (["drive"], None)],
}


def corpus(split):
    return read_corpus(find_split(FOLDER, "train"), find_split(FOLDER, split))


@pytest.mark.parametrize("split", DECIDED)
def test_a_stored_split_decodes_as_it_did(split):
    outputs = [load().structure.decode() for load in corpus(split).parts]
    assert [row for output in outputs for row in named(output.decisions)] == DECIDED[split]


def test_stored_predictions_open():
    ((part, decisions, _),) = read_outputs(FOLDER / "predictions.csv", corpus("columns"))
    assert (part.ids.tolist(), named(decisions)) == (["007", "=b", "3"], CHOICES)
