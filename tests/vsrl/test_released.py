"""The importers, on simulated files in the layout of the authors' release."""

import json
import pickle
import tarfile

import numpy as np
import pytest

from rba.core.errors import InputError
from rba.inputs.splits import read_corpus
from tests.vsrl.toy import refusal, vsrl, write_json
from vsrl.data.pickles import numbers, read_pickle
from vsrl.released import OBJECTS

# [{"output": numpy.array([[1.5, -2]], "f4")}] in Python 2's default protocol, where bytes are `str`.
PYTHON_2 = (
    b"(lp0\n(dp1\nS'output'\np2\ncnumpy.core.multiarray\n_reconstruct\np3\n(cnumpy\nndarray\np4\n(I0\ntp5\n"
    b"S'b'\np6\ntp7\nRp8\n(I1\n(L1L\nL2L\ntp9\ncnumpy\ndtype\np10\n(S'f4'\np11\nI0\nI1\ntp12\nRp13\n"
    b"(I3\nS'<'\np14\nNNNI-1\nI-1\nI0\ntp15\nbI00\nS'\\x00\\x00\\xc0?\\x00\\x00\\x00\\xc0'\np16\ntp17\nbsa."
)


def dump(path, value, protocol=2):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def test_a_python_2_pickle_is_read(tmp_path):
    (tmp_path / "p").write_bytes(PYTHON_2)
    assert numbers(read_pickle(tmp_path / "p")[0]["output"], 2, "p").tolist() == [[1.5, -2]]


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_of_any_protocol_order_and_type_are_read(tmp_path, protocol):
    table = np.arange(6).reshape(2, 3)
    values = [table.astype(">f8"), np.asfortranarray(table, "f4"), table > 2, list(table[0]), [1, 2.5, 3]]
    for read, value in zip(read_pickle(dump(tmp_path / "p", values, protocol)), values, strict=True):
        np.testing.assert_array_equal(numbers(read, 3, "p"), np.atleast_2d(value))


def test_a_pickle_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match=r"io\.open', which could run code"):
        read_pickle(dump(tmp_path / "p", [{"output": Touch()}]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04\x8e" + (2**50).to_bytes(8, "little"), "only 0 remain"),  # Claims a petabyte.
        (b"Nr\xff\xff\xff\xff.", "numbers more objects"),  # A memo of 64 GB.
        (b"})" + b"2\x86" * 99 + b"q\x000(h\x00Nu.", "a key is neither"),  # 2^99 steps to hash.
        (b"}c_codecs\nencode\n)" + b"2\x86" * 99 + b"N\x86RNsa.", "no pickle of arrays"),
        (b"})" + b"2\x86" * 99 + b"(eNs.", "a key is neither"),
        (pickle.dumps({2**61 - 1: 0}, 2), "a key is neither"),  # Its multiples have one hash.
        (b"})" + b"\x85" * 100_000 + b"Ns.", "a key is neither"),  # Hashing it would overflow the stack.
        (b"cnumpy\ndtype\n}b.", "sets the state of something other"),
        (pickle.dumps({1}, 4), "an object other than"),
    ],
    ids=["huge", "memo", "doubling", "through a call", "appended to", "colliding", "deep", "state", "set"],
)
def test_a_hostile_pickle_is_refused(tmp_path, data, message):
    (tmp_path / "p").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_pickle(tmp_path / "p")


def test_a_false_frame_hides_nothing_from_the_check(tmp_path):
    # The frame ends within the text. An unpickler that trusts it skips two bytes, and loses its place.
    (tmp_path / "p").write_bytes(b"\x80\x04\x95" + (4).to_bytes(8, "little") + b"\x8c\x04abcd.")
    assert read_pickle(tmp_path / "p") == "abcd"


def test_an_object_array_is_not_numbers(tmp_path):
    with pytest.raises(InputError, match="holds no numbers"):
        numbers(read_pickle(dump(tmp_path / "p", np.array([1, None]))), 2, "p")


def write_coco(folder, count=90):
    rng = np.random.default_rng(0)
    group, on = rng.integers(2, size=count), rng.random((count, 80)) < 0.3
    rows = np.zeros((count, 322))
    for row, own, objects in zip(rows, group, on, strict=True):
        row[own] = 1
        row[2 + 160 * own :][:160] = np.stack([objects, ~objects], axis=1).ravel()
    output = (rows + rng.normal(size=rows.shape)).astype(np.float32)
    dump(folder / "dev.data", [{"annotation": row, "img": f"{i}.jpg"} for i, row in enumerate(rows)])
    dump(folder / "potentials", [{"output": batch} for batch in np.split(output, [32, 64])])
    options = ["--potentials", folder / "potentials", "--train", folder / "dev.data"]
    return ["import", "--task", "coco", *options, "--out", folder / "c"], group, on, output


@pytest.mark.parametrize("exclude", [[], ["--exclude", ""]])
def test_imported_coco_potentials_decode_as_the_released_ones(tmp_path, exclude):
    command, group, on, output = write_coco(tmp_path)
    assert vsrl(*command, *exclude, "--annotations", tmp_path / "dev.data")["items"] == 90
    kept = [i for i, name in enumerate(OBJECTS) if exclude or name != "person"]
    (load,) = read_corpus(tmp_path / "c/train.csv", tmp_path / "c/dev.npz").parts
    ours, pairs = load().structure.decode().decisions, output[:, 2:].reshape(-1, 2, 80, 2)
    best = np.argmax(output[:, :2] + pairs.max(axis=3).sum(axis=2), axis=1)
    assert (ours.labels, ours.groups) == (tuple(OBJECTS[i] for i in kept), ("man", "woman"))
    np.testing.assert_array_equal(ours.group, best)
    np.testing.assert_array_equal(
        ours.pairs(), np.nonzero(pairs[range(90), best].argmax(axis=2)[:, kept] == 0)
    )
    arrays = np.load(tmp_path / "c/dev.npz")
    assert (arrays["true_labels"] == on[:, kept]).all()
    assert ((arrays["true_group"] == "woman") == group).all()


def test_coco_files_that_do_not_fit_are_refused(tmp_path):
    command, *_ = write_coco(tmp_path)
    dump(tmp_path / "one.data", [{"annotation": [1] + [0] * 321}])
    assert "has 90 images" in refusal(*command, "--annotations", tmp_path / "one.data")
    dump(tmp_path / "potentials", [{"output": np.zeros((2, 300))}])
    assert 'entry 0, "output": is not 322 numbers' in refusal(*command)
    dump(tmp_path / "potentials", [{"output": np.zeros((100, 322))}] * 10_000, protocol=4)
    assert "over the limit" in refusal(*command)


SLOTS = {
    "cooking": {"Tool": ["null", "pan"], "Agent": ["woman", "dog", "man"]},
    "raining": {"Place": ["a", "b"]},
}


def write_imsitu(folder, *, labelled=True):
    rng = np.random.default_rng(0)
    places = [
        (verb, role, noun, v, r, n)
        for v, verb in enumerate(SLOTS)
        for r, role in enumerate(SLOTS[verb])
        for n, noun in enumerate(SLOTS[verb][role])
    ]
    rows = [(column, *place) for column, place in zip(rng.permutation(len(places)), places, strict=True)]
    (folder / "index.tab").write_text("".join("\t".join(map(str, row)) + "\n" for row in sorted(rows)))
    (folder / "potentials").mkdir()
    expected = {}
    for number, nouns in enumerate([[1, 2, -1, -1, -1, -1], [0, -1, -1, -1, -1, -1]]):
        arrays = {"verb": rng.normal(size=(20, 2)), "arg": rng.normal(size=(20, len(rows)))}
        label = {"label": np.tile([number, *nouns], (20, 3))} if labelled else {}
        np.savez(folder / f"potentials/{number}.npz", **arrays, **label)
        for row, (verbs, args) in enumerate(zip(*arrays.values(), strict=True)):
            best = {
                verb: {
                    role: max((args[r[0]], r[3]) for r in rows if r[1:3] == (verb, role)) for role in roles
                }
                for verb, roles in SLOTS.items()
            }
            verb = list(SLOTS)[np.argmax(verbs + [sum(s for s, _ in best[verb].values()) for verb in SLOTS])]
            frame = {role.lower(): noun.replace("null", "") for role, (_, noun) in best[verb].items()}
            expected[f"{number}/{row}"] = verb, [frame]
    train = {f"{agent}.jpg": {"verb": "cooking", "frames": [{"agent": agent}]} for agent in ("man", "woman")}
    files = ["--index", folder / "index.tab", "--train", write_json(folder / "train.json", train)]
    return [
        "import",
        "--task",
        "imsitu",
        "--potentials",
        folder / "potentials",
        *files,
        "--out",
        folder / "c",
    ], expected


@pytest.mark.parametrize("labelled", [True, False])
def test_imported_imsitu_potentials_give_the_best_frames(tmp_path, labelled):
    command, expected = write_imsitu(tmp_path, labelled=labelled)
    assert vsrl(*command)["items"] == 40
    vsrl("frames", "--data", tmp_path / "c", "--out", tmp_path / "frames.json")
    found = json.loads((tmp_path / "frames.json").read_text())
    assert {name: (entry["verb"], entry["frames"]) for name, entry in found.items()} == expected
    truths = [("cooking", [{"tool": "pan", "agent": "man"}])] * 20 + [("raining", [{"place": "a"}])] * 20
    pairs = list(zip(expected.values(), truths, strict=True))
    measures = vsrl("eval", "--data", tmp_path / "c")
    assert measures["verb"] == pytest.approx(np.mean([ours[0] == true[0] for ours, true in pairs]))
    whole = pytest.approx(np.mean([ours == true for ours, true in pairs]))
    assert measures["value_all"] == (whole if labelled else None)


def test_imsitu_files_that_do_not_fit_their_index_are_refused(tmp_path):
    command, _ = write_imsitu(tmp_path, labelled=False)
    np.savez(tmp_path / "potentials/1.npz", verb=np.zeros((2, 2)), arg=np.zeros((2, 6)))
    assert "1.npz: 'arg' is float64 of shape (2, 6), where [images, 7]" in refusal(*command)
    np.savez(tmp_path / "potentials/1.npz", verb=np.full((2, 2), np.nan), arg=np.zeros((2, 7)))
    assert "'1/0': its potentials are not finite" in refusal(*command)
    assert not (tmp_path / "c").exists()


def write_real_potentials(folder, images, index):
    """Simulated potentials for real labels: high for the verb and the first frame's nouns, on noise."""
    slots, rng = {}, np.random.default_rng(0)
    for column, verb, role, noun, verb_id, role_index, place in index:
        of_verb = slots.setdefault((verb, int(verb_id)), {})
        of_verb.setdefault((int(role_index), role), {})[noun.replace("null", "")] = int(place), int(column)
    ids = {}
    for (verb, number), roles in slots.items():
        if not (names := [name for name in images if images[name]["verb"] == verb]):
            continue
        arrays = {"verb": (len(names), 504), "arg": (len(names), len(index))}
        arrays = {name: rng.random(shape, np.float32) / 10 for name, shape in arrays.items()}
        arrays["verb"][:, number] = 60
        arrays["label"] = np.full((len(names), 3, 7), -1)
        arrays["label"][:, :, 0] = number
        for row, name in enumerate(names):
            ids[f"{number}/{row}"] = name
            for annotator, frame in enumerate(images[name]["frames"]):
                for (position, role), nouns in roles.items():
                    place, column = nouns.get(frame[role], (-1, None))
                    arrays["label"][row, annotator, 1 + position] = place
                    if annotator == 0 and column is not None:
                        arrays["arg"][row, column] = 9
        np.savez(folder / f"{number}.npz", **arrays | {"label": arrays["label"].reshape(-1, 21)})
    return ids


@pytest.mark.slow
def test_the_real_imsitu_index_and_labels_come_through_an_import(real_data, tmp_path):
    with tarfile.open(real_data / "imsitu/full.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    full = tmp_path / "full"
    index = [line.split("\t") for line in (full / "index.tab").read_text().splitlines()]
    dev = json.loads((full / "dev.json").read_text())
    images = dict({entry["verb"]: (name, entry) for name, entry in dev.items()}.values())
    (tmp_path / "potentials").mkdir()
    ids = write_real_potentials(tmp_path / "potentials", images, index)
    assert (len(index), len(ids)) == (121_381, 504)
    files = [
        "--potentials",
        tmp_path / "potentials",
        "--index",
        full / "index.tab",
        "--train",
        full / "test.json",
    ]
    vsrl("import", "--task", "imsitu", *files, "--verb-by", "marginal", "--out", tmp_path / "c")
    vsrl("frames", "--data", tmp_path / "c", "--out", tmp_path / "frames.json")
    known, shares = {(verb, role, noun.replace("null", "")) for _, verb, role, noun, *_ in index}, []
    for name, found in json.loads((tmp_path / "frames.json").read_text()).items():
        true, (frame,) = images[ids[name]], found["frames"]
        assert (found["verb"], frame.keys()) == (true["verb"], true["frames"][0].keys())
        assert all(frame[r] == n for r, n in true["frames"][0].items() if (true["verb"], r, n) in known)
        shares.append(np.mean([any(f[r] == n for f in true["frames"]) for r, n in frame.items()]))
    measures = vsrl("eval", "--data", tmp_path / "c")
    assert (measures["verb"], measures["value"]) == (1, pytest.approx(np.mean(shares)))
    assert measures["value_all"] == pytest.approx(np.mean(np.array(shares) == 1))
    reference = read_corpus(tmp_path / "c/train.csv", tmp_path / "c/dev.npz").reference
    assert (len(reference.labels), set(reference.groups)) == (504, {"man", "woman"})
