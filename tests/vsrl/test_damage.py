"""Seeded property tests: a damaged input gives a result or our own error, and nothing else.

RBA_FUZZ_EXAMPLES sets the number of inputs for each reader, for a longer run.
"""

import json
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rba.core.errors import InputError
from tests.vsrl import test_readers, test_released, toy
from vsrl import load_model
from vsrl.cli import main
from vsrl.data.sources import Sources, read_split, read_training
from vsrl.data.tables import FeatureFiles
from vsrl.released import OBJECTS, read_coco_annotations, read_coco_potentials

EXAMPLES = int(os.environ.get("RBA_FUZZ_EXAMPLES", "60"))
STORED = Path(__file__).parents[1] / "formats/vsrl-v1"
ODD = [
    None,
    True,
    0,
    -1,
    1,
    2**70,
    1.5,
    float("nan"),
    "",
    " ",
    "1",
    "a|b",
    "\0",
    "\ud800",
    "man",
    [],
    {},
    [[]],
]
ODD += [["a"], {"a": []}, {"a": {"b": ["c"]}}, "x" * 300]


def mutate_value(value, rng):
    """One entry somewhere is replaced, dropped, doubled or renamed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD)
    copy, action = value.copy(), rng.random()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if action < 0.1:
        del copy[key]
    elif action < 0.2 and isinstance(copy, list):
        copy.append(copy[key])
    elif action < 0.2:
        copy[str(rng.choice(ODD))] = copy.pop(key)
    else:
        copy[key] = mutate_value(copy[key], rng)
    return copy


def mutate_json(source, target, rng):
    target.write_text(json.dumps(mutate_value(json.loads(source.read_text()), rng)))


def mutate_bytes(source, target, rng):
    data = bytearray(source.read_bytes())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([300, len(data)])))
        data[at : at + rng.choice([0, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    target.write_bytes(data)


def odd_array(array, rng):
    changes = [
        array[:0],
        array[1:],
        array[..., 1:],
        array[None],
        array.ravel(),
        array.T,
        array.ravel()[:1].reshape(-1),
    ]
    changes += [np.zeros(array.shape, kind) for kind in ("?", "f2", "i8", "U1")]
    changes += [np.full(array.shape, value) for value in (-2, 10**6, np.nan, np.inf)]
    return rng.choice([*changes, np.array(1)])


def mutate_npz(source, target, rng):
    arrays = dict(np.load(source))
    name = rng.choice(list(arrays))
    if name == "header" and rng.random() < 0.9:
        text = json.dumps(mutate_value(json.loads(arrays[name].tobytes()), rng))
        arrays[name] = np.frombuffer(text.encode(), np.uint8)
    elif rng.random() < 0.1:
        del arrays[name]
    else:
        arrays[name] = odd_array(arrays[name], rng)
    np.savez(target, **arrays)


def mutate_checkpoint(source, target, rng):
    with safe_open(source, "pt") as file:
        header, tensors = file.metadata(), load_file(source)
    if (part := rng.choice(["metadata", "metadata", "state", "tensor"])) == "tensor":
        name = rng.choice(sorted(tensors))
        array = odd_array(np.atleast_1d(tensors[name].numpy()), rng)
        tensors[name] = torch.tensor(array.copy()) if array.dtype.kind != "U" else torch.zeros(())
    else:
        header[part] = json.dumps(mutate_value(json.loads(header[part]), rng))
    save_file(tensors, target, header)


def survives(path, mutations, read, examples=EXAMPLES):
    """The intact file is read, and some of the damaged ones are refused in one line."""
    read()
    intact, refused = (
        Path(shutil.copy(path, path.parent.parent / f"intact-{path.parent.name}{path.suffix}")),
        0,
    )
    for seed in range(examples):
        rng = random.Random(seed)
        rng.choice(mutations)(intact, path, rng)
        try:
            read()
        except InputError as error:
            assert "\n" not in str(error), seed
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert refused


def command(*words):
    def read():
        result = toy.run(main, *words, "--debug")
        if result.exit_code:
            raise result.exception

    return read


def read_all(sources):
    def read():
        split, space = read_training(sources)
        space.targets(split)
        space.targets(read_split(sources.splits["train"], sources, space))

    return read


@pytest.mark.parametrize("name", ["train.json", "captions.json"])
def test_coco_files(tmp_path, name):
    captions = [{"image_id": 1, "caption": "a man"}, {"image_id": 2, "caption": "a woman"}]
    train = toy.write_json(tmp_path / "train.json", test_readers.instances())
    sources = Sources("coco", {"train": train}, captions=(tmp_path / "captions.json",))
    toy.write_json(sources.captions[0], {"annotations": captions})
    survives(tmp_path / name, [mutate_json, mutate_json, mutate_bytes], read_all(sources))


@pytest.mark.parametrize("name", ["train.json", "imsitu_space.json"])
def test_imsitu_files(tmp_path, name):
    images = {"a": test_readers.agents("n1", "n3"), "b": ("cooking", [{"agent": "n2", "tool": ""}])}
    sources = Sources("imsitu", {"train": test_readers.situations(tmp_path, **images)})
    survives(tmp_path / name, [mutate_json, mutate_json, mutate_bytes], read_all(sources))


@pytest.mark.parametrize("name", ["train.csv", "groups.csv"])
@pytest.mark.slow
def test_tables(tmp_path, name):
    (tmp_path / "train.csv").write_text("id,path,labels\n1,a.jpg,x|y\n2,b.jpg,\n3,c.jpg,y\n")
    (tmp_path / "groups.csv").write_text(test_readers.GROUPS)
    sources = Sources("table", {"train": tmp_path / "train.csv"}, groups=tmp_path / "groups.csv")
    survives(tmp_path / name, [mutate_bytes], read_all(sources))


def test_feature_files(tmp_path):
    np.savez(tmp_path / "f.npz", ids=["a", "b"], features=np.ones((2, 3)))
    survives(tmp_path / "f.npz", [mutate_npz, mutate_bytes], lambda: FeatureFiles([tmp_path / "f.npz"]))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickles(tmp_path, protocol):
    entries = [{"output": np.ones((1, 322), "i1"), "annotation": [1] + [0] * 321}]
    path = test_released.dump(tmp_path / "p", entries, protocol)

    def mutate_entries(source, target, rng):
        target.write_bytes(pickle.dumps(mutate_value(entries, rng), protocol))

    def read():
        read_coco_potentials(path, OBJECTS)
        read_coco_annotations(path)

    survives(path, [mutate_bytes, mutate_bytes, mutate_entries], read)


@pytest.mark.parametrize(("name", "mutate"), [("index.tab", mutate_bytes), ("potentials/0.npz", mutate_npz)])
@pytest.mark.slow
def test_released_imsitu_files(tmp_path, name, mutate):
    words, _ = test_released.write_imsitu(tmp_path)
    survives(tmp_path / name, [mutate], command(*words, "--overwrite"), EXAMPLES // 2)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize("task", ["table", "imsitu"])
@pytest.mark.slow
def test_models(stored, task):
    files = ["--annotations", next(stored.glob(f"{task}.*")), "--features", stored / "features.csv"]
    read = command("score", stored / task, *files, "--out", stored / "out", "--overwrite")
    survives(stored / task / "model.safetensors", [*[mutate_checkpoint] * 3, mutate_bytes], read)


@pytest.mark.slow
def test_a_model_with_a_backbone(coco, tmp_path):
    path = Path(shutil.copy(coco.model / "model.safetensors", tmp_path))
    survives(path, [mutate_checkpoint], lambda: load_model(path).backbone, EXAMPLES // 3)


@pytest.mark.slow
def test_resume_files(stored):
    files = [
        "--train",
        stored / "table.csv",
        "--dev",
        stored / "table.csv",
        "--features",
        stored / "features.csv",
    ]
    train = command("train", "--task", "table", *files, "--epochs", 2, "--resume", "--out", stored / "table")
    intact = (stored / "table/resume.safetensors").read_bytes()

    def read():
        try:
            train()
        finally:
            (stored / "table/resume.safetensors").write_bytes(intact)

    survives(stored / "table/resume.safetensors", [mutate_checkpoint], read, EXAMPLES // 2)


@pytest.mark.slow
def test_frame_files(stored):
    read = command("eval", "--data", stored / "corpus")
    survives(stored / "corpus/frames/dev.npz", [mutate_npz, mutate_npz, mutate_bytes], read)
