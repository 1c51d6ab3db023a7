"""pandas' unnamed index and R's row names are the ids, where they can be."""

import pytest

from rba.files import packing
from rba.inputs.layout import Target
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_reference
from rba.inputs.splits import read_corpus, stream_scores
from tests.rba.samples import TRAIN, assert_says, write

pd = pytest.importorskip("pandas")


def frame(index):
    return pd.DataFrame({"group": "man", "cook": 0.25, "drive": 0.75}, index=index)


def read(folder, source, **options):
    """The ids and the notes about them, which are the same whole and in batches."""
    reference, options = read_reference(write(folder, "train.csv", TRAIN)), ReadOptions(**options)
    corpus = read_corpus(reference, source, options)
    scores, streamed = stream_scores(source, Target(reference.labels, reference.groups, options))
    found = []
    for parts, notes in (([load() for load in corpus.parts], corpus.notes), (list(streamed), scores.notes)):
        ids = [str(each) for part in parts if part.ids is not None for each in part.ids]
        found.append((ids, [note for note in notes if "unnamed" in note]))
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize("size", [40, 1 << 20])
@pytest.mark.parametrize("form", ["csv", "parquet", "feather"])
@pytest.mark.parametrize("index", [[0, 1, 2, 3, 9, 4], range(500, 506), list("abcdef")])
def test_a_unique_index_is_the_id(tmp_path, monkeypatch, size, form, index):
    monkeypatch.setattr(packing, "BLOCK_BYTES", size)
    getattr(frame(index), f"to_{form}")(path := tmp_path / f"dev.{form}")
    assert read(tmp_path, path) == (list(map(str, index)), [])


def test_an_index_that_repeats_late_is_no_id_and_gets_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 40)
    frame([5, 1, 2, 3, 4, 6, 7, 5]).to_csv(path := tmp_path / "dev.csv")
    ids, (note,) = read(tmp_path, path)
    assert ids == []
    assert_says(note, "dev.csv", "repeats")


def test_an_id_column_comes_first_and_an_index_survives_a_second_trip(tmp_path):
    path = tmp_path / "dev.csv"
    frame([7, 3]).assign(id=["a", "b"]).to_csv(path)
    assert read(tmp_path, path) == (["a", "b"], [])
    frame([7, 3]).assign(key=["a", "b"]).to_csv(path)
    assert read(tmp_path, path, id="key") == (["a", "b"], [])
    pd.read_csv(path).to_csv(path)
    assert read(tmp_path, path) == (["7", "3"], [])


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("second", "ids", "notes"), [(range(7, 9), ["0", "1", "7", "8"], 0), (range(2), [], 0), ([1, 5], [], 1)]
)
def test_the_shards_of_a_split_decide_together(tmp_path, form, second, ids, notes):
    (tmp_path / "dev").mkdir()
    for number, index in enumerate([range(2), second]):
        getattr(frame(index), f"to_{form}")(tmp_path / f"dev/{number}.{form}")
    found = read(tmp_path, tmp_path / "dev")
    assert (found[0], len(found[1])) == (ids, notes)
