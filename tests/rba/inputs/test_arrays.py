import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rba.files.npz import read_npz
from rba.inputs.splits import find_split, read_corpus
from rba.structures import Chain
from tests.rba.samples import TRAIN, assert_says, corpus_of, named, part_of, refusal, write

NAMES = {"labels": ["drive", "cook"], "groups": ["Woman", "man"]}
CHOICE = {**NAMES, "scores": -np.float16([[[0, 1, 2], [3, 4, 5]], [[5, 4, 3], [2, 1, 0]]])}
SETS = {
    **NAMES,
    "group_scores": [[0.0, 1.25], [1, 0]],
    "label_scores": [[[1.0, 1], [-1, 1]], [[0.5, -1], [1, 1]]],
}
CHAIN = {
    "labels": ["drive", "cook"],
    "emissions": [[[2.0, 0], [0, 4], [0, 2]], [[0, 2], [np.nan, 0], [0, 0]]],
    "transitions": [[0, -1], [0, -np.inf]],
    "lengths": [3, 1],
    "group": [["man", "", "woman"], ["woman", "padding", "padding"]],
}


def decided(part):
    return named(part.structure.decode().decisions)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_come_back_as_saved(tmp_path, save):
    arrays = {
        "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "big_endian": np.arange(3, dtype=">f4"),
        "text": np.array(["é", "", "ab"]),
        "scalar": np.array(True),
        "empty": np.zeros((0, 2)),
        "long": np.arange(300_000),
    }
    save(tmp_path / "a.npz", **arrays)
    found = read_npz(tmp_path / "a.npz")
    assert list(found) == list(arrays)
    assert all(np.array_equal(found[name], arrays[name]) for name in arrays)


def test_scores_are_loaded_without_a_copy(tmp_path):
    scores = np.full((20_000, 100, 2), -1, np.float32)
    path = write(tmp_path, "dev.npz", {**NAMES, "labels": ["cook", *map(str, range(99))], "scores": scores})
    train = write(tmp_path, "train.csv", TRAIN)
    tracemalloc.start()
    read_corpus(train, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.nbytes < peak < 1.2 * scores.nbytes


def test_one_label_an_item_with_no_group_last(tmp_path):
    truth = {"ids": ["007", "7"], "true_label": ["cook", "ski"], "true_group": ["man", ""]}
    part = part_of(tmp_path, {**CHOICE, **truth, "log_marginals": CHOICE["scores"][::-1]})
    assert (decided(part), part.ids.tolist()) == ([("drive", "woman"), ("cook", None)], ["007", "7"])
    assert named(part.truth.decisions) == [("cook", "man"), ("ski", None)]
    assert named(part.marginals.decode().decisions) == decided(part)[::-1]


def test_multi_label_with_truth_and_a_threshold(tmp_path):
    part = part_of(tmp_path, {**SETS, "true_labels": [[1, 1], [0, 1]]})
    assert decided(part) == [(["cook"], "man"), (["drive", "cook"], "man")]
    assert named(part.truth.decisions) == [(["drive", "cook"], None), (["cook"], None)]
    assert decided(part_of(tmp_path, SETS, decision_threshold=0.9)) == [([], "man"), ([], "woman")]


def test_a_known_group_takes_the_place_of_the_group_axis(tmp_path):
    arrays = {"labels": [b"drive", b"cook"], "group": ["woman", ""], "scores": [[0.2, 0.8], [0.7, 0.3]]}
    assert_says(refusal(corpus_of, tmp_path, arrays), "looks like probabilities", "--score-kind")
    part = part_of(tmp_path, arrays, score_kind="probability")
    np.testing.assert_allclose(np.exp(part.structure.scores), arrays["scores"])
    assert decided(part) == [("cook", "woman"), ("drive", None)]


def test_a_chain_ignores_its_padding(tmp_path):
    part = part_of(tmp_path, {**CHAIN, "true_label": [["cook"] * 3, ["drive", "?", "?"]], "start": [0, -0.5]})
    assert isinstance(part.structure, Chain)
    assert decided(part) == [("drive", "man"), ("cook", None), ("drive", "woman"), ("cook", "woman")]
    assert [label for label, _ in named(part.truth.decisions)] == ["cook", "cook", "cook", "drive"]
    assert part_of(tmp_path, {**CHAIN, "group": ["man", "woman"]}).structure.group.tolist() == [0, 1]


def spoiled(value):
    scores = CHOICE["scores"].copy()
    scores[1] = value
    return {**CHOICE, "scores": scores, "ids": ["a", "b"]}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (spoiled(np.nan), ["row 1 from 0 (id 'b')", "NaN"]),
        (spoiled(np.inf), ["id 'b'", "inf"]),
        (spoiled(-np.inf), ["id 'b'", "every option is forbidden"]),
        ({**SETS, "group_scores": [[0, 0], [np.nan, 0]]}, ["row 1", "group_scores"]),
        ({**CHOICE, "ids": [1, 1]}, ["duplicate id"]),
        ({**CHOICE, "ids": [1]}, ["ids has shape (1,)"]),
        ({**CHOICE, "groups": ["man", "robot"]}, ["'robot'", "'man', 'woman'"]),
        ({**CHOICE, "groups": ["man", "Man"]}, ["twice"]),
        ({**CHOICE, "groups": ["man"]}, ["group axis of 3"]),
        ({**CHOICE, "labels": ["cook"]}, ["shape (2, 2, 3)"]),
        ({**CHOICE, "labels": ["a", "b"]}, ["no label can be checked"]),
        ({**CHOICE, "labels": np.array(["a", "b"], object)}, ["object array", "dtype=str"]),
        ({**CHOICE, "scores": np.zeros((0, 2, 2))}, ["is empty"]),
        ({**CHOICE, "scores": np.zeros((2, 2))}, ["'group'"]),
        ({**CHOICE, "scores": np.zeros((2, 2, 2), complex)}, ["complex"]),
        ({**CHOICE, "log_marginals": np.zeros((2, 2))}, ["log_marginals has shape"]),
        ({**SETS, "true_labels": [[0, 2], [0, 0]]}, ["true_labels"]),
        ({**CHOICE, **SETS}, ["exactly one of"]),
        (NAMES, ["exactly one of"]),
        ({"scores": CHOICE["scores"]}, ["no array 'labels'"]),
        ({**CHAIN, "lengths": [3, 4]}, ["row 1", "from 1 to 3"]),
        ({**CHAIN, "lengths": [3, 2]}, ["row 1", "'padding'"]),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, words):
    assert_says(refusal(corpus_of, tmp_path, arrays), "dev.npz", *words)


def test_a_flipped_bit_is_caught(tmp_path):
    data = bytearray(write(tmp_path, "a.npz", {"x": np.zeros(10_000)}).read_bytes())
    data[40_000] ^= 1
    assert_says(refusal(read_npz, write(tmp_path, "a.npz", bytes(data))), "damaged", "CRC")


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_never_run(tmp_path):
    payload = Payload(tmp_path / "ran")
    for content in (pickle.dumps(payload), {"scores": np.array([payload])}):
        assert "pickle" in refusal(read_npz, write(tmp_path, "a.npz", content))
    assert not payload.path.exists()


def sharded(folder):
    return read_corpus(write(folder, "train.csv", TRAIN), find_split(folder, "dev"))


def test_npz_shards_share_the_first_one_s_order_and_pickle_without_data(tmp_path):
    flipped = {
        "labels": ["cook", "drive"],
        "groups": ["man", "woman"],
        "scores": CHOICE["scores"][:, ::-1, [1, 0, 2]],
    }
    write(tmp_path, "dev/part-2.npz", {**CHOICE, "ids": [1, 2]})
    write(tmp_path, "dev/part-3.npz", {**NAMES, "scores": np.zeros((0, 2, 3)), "ids": []})
    write(tmp_path, "dev/part-10.npz", {**flipped, "ids": ["3", "x"]})
    write(tmp_path, "dev/_SUCCESS", "")
    stored = pickle.dumps(sharded(tmp_path).parts)
    first, second = (load() for load in pickle.loads(stored))
    assert b"numpy" not in stored
    assert (first.ids.tolist(), second.ids.tolist()) == ([1, 2], ["3", "x"])
    assert (first.structure.labels, first.structure.groups) == (
        second.structure.labels,
        second.structure.groups,
    )
    np.testing.assert_array_equal(first.structure.scores, second.structure.scores)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({**CHOICE, "ids": ["x", "2.0"]}, ["duplicate id"]),
        (CHOICE, ["some shards have ids"]),
        ({**CHOICE, "ids": [3, 4], "labels": ["cook", "ski"]}, ["differs from the first shard"]),
        ({**SETS, "ids": [3, 4]}, ["other arrays"]),
    ],
)
def test_shards_that_disagree_are_refused(tmp_path, second, words):
    write(tmp_path, "dev/a.npz", {**CHOICE, "ids": [1, 2]})
    write(tmp_path, "dev/b.npz", second)
    assert_says(refusal(lambda: [load() for load in sharded(tmp_path).parts]), "b.npz", *words)


def parquet_shards(folder, *shards):
    (folder / "dev").mkdir()
    for i, columns in enumerate(shards):
        pq.write_table(pa.table(columns), folder / "dev" / f"{i}.parquet")
    return [load() for load in sharded(folder).parts]


def test_parquet_shards_align_by_name(tmp_path):
    first = {"group": ["man"], "cook": [0.2], "drive": [0.8]}
    parts = parquet_shards(tmp_path, first, {"Drive": [0.1], "cook": [0.9], "group": ["woman"]})
    assert [decided(part) for part in parts] == [[("drive", "man")], [("cook", "woman")]]


def test_a_later_shard_may_not_bring_a_label(tmp_path):
    first = {"group": ["man"], "cook": [-0.2], "drive": [0.8]}
    assert_says(refusal(parquet_shards, tmp_path, first, {**first, "ski": [2.5]}), "1.parquet", "'ski'")


def test_candidate_shards_share_their_labels_but_no_item(tmp_path):
    first = {"id": [1, 1], "score": [-1, -2], "group": ["man"] * 2, "label": ["cook", "drive"]}
    parts = parquet_shards(tmp_path, first, {**first, "id": [2, 2], "label": ["ski", "cook"]})
    assert [part.structure.labels for part in parts] == [("cook", "drive", "ski")] * 2
    pq.write_table(pa.table(first), tmp_path / "dev" / "2.parquet")
    assert_says(refusal(sharded, tmp_path), "2.parquet", "duplicate id")


def test_a_split_has_exactly_one_match(tmp_path):
    for name in ("dev.CSV", "dev.txt", "test.csv.gz", "dev.old.csv", "._dev.csv"):
        write(tmp_path, name, "")
    assert [find_split(tmp_path, split).name for split in ("dev", "test")] == ["dev.CSV", "test.csv.gz"]
    assert_says(refusal(find_split, tmp_path, "val"), "no val.*", "'test'")
    write(tmp_path, "dev.npz", b"")
    assert_says(refusal(find_split, tmp_path, "dev"), "'dev.CSV', 'dev.npz'", "--scores")
