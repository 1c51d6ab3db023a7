import gzip
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import did
from did.data import benchmark_files
from did.data.corruptions import CORRUPTIONS, corrupt
from rba.core.errors import InputError

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(256, size=(20, 28, 28), dtype=np.uint8)
PHOTOS = RANDOM.integers(256, size=(10, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(10, dtype=np.uint8)


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, pack=bytes, suffix="", mark="-"):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in ("train", "t10k"):
        (folder / f"{prefix}-images{mark}idx3-ubyte{suffix}").write_bytes(pack(idx(DIGITS)))
        (folder / f"{prefix}-labels{mark}idx1-ubyte{suffix}").write_bytes(pack(idx(np.tile(LABELS, 2))))


def python_batch():
    """As Python 2 wrote them: protocol 2, with an array's bytes as a string."""
    batch = {
        "batch_label": "1 of 5",
        "labels": LABELS.tolist(),
        "data": PHOTOS.reshape(10, -1),
        "filenames": ["a"],
    }
    return pickle.dumps(batch, protocol=2)


def binary_batch():
    return np.column_stack([LABELS, PHOTOS.reshape(10, -1)]).tobytes()


def pictures():
    for split in ("train", "test"):
        for name, photo in zip(benchmark_files.CIFAR_CLASSES, PHOTOS, strict=True):
            file = io.BytesIO()
            Image.fromarray(photo.transpose(1, 2, 0)).save(file, "PNG")
            yield f"{split}/{name}/0.png", file.getvalue()


LAYOUTS = {
    "python": {f"cifar-10-batches-py/{name}": python_batch() for name in ("data_batch_1", "test_batch")},
    "binary": {f"{name}.bin": binary_batch() for name in ("data_batch_1", "test_batch")},
    "pictures": dict(pictures()),
}


def archive(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(
    "place, options",
    [
        ("", {}),
        ("", {"pack": gzip.compress, "suffix": ".gz"}),
        ("MNIST/raw", {}),
        ("", {"mark": "."}),
        ("", {"suffix": ".gz"}),
    ],
)
def test_mnist_in_each_form(tmp_path, place, options):
    write_mnist(tmp_path / place, **options)
    (images, labels), _ = benchmark_files.read_mnist(tmp_path)
    assert np.array_equal(images, DIGITS) and labels.tolist() == [*range(10)] * 2


def test_an_idx_file_that_claims_too_much_is_refused(tmp_path):
    (tmp_path / "x").write_bytes(struct.pack(">4I", 0x803, 2**31, 28, 28))
    with pytest.raises(InputError, match="limit"):
        benchmark_files.read_idx(tmp_path / "x", 3)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cifar_in_each_form(tmp_path, layout, packed):
    files = {"cifar-10.tar.gz": archive(LAYOUTS[layout])} if packed else LAYOUTS[layout]
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for images, labels in benchmark_files.read_cifar(tmp_path):
        assert np.array_equal(images, PHOTOS) and np.array_equal(labels, LABELS)


def test_a_pickled_batch_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not a batch"):
        benchmark_files.read_cifar(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark_files, "MAX_BYTES", 1000)
    (tmp_path / "a.tgz").write_bytes(archive(LAYOUTS["binary"]))
    with pytest.raises(InputError, match="unpacks to over"):
        benchmark_files.read_cifar(tmp_path / "a.tgz")


@pytest.mark.parametrize("dataset, name", [("colored-mnist", "MNIST"), ("corrupted-cifar10", "CIFAR10")])
def test_a_failed_download_names_the_way_out(dataset, name, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise RuntimeError("Error downloading:\nno route")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(f"torchvision.datasets.{name}", offline)
    with pytest.raises(InputError, match=r"cannot download.*--data"):
        did.read_data(dataset=dataset)


def test_a_download_is_read_where_torchvision_puts_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        "torchvision.datasets.MNIST", lambda root, download: write_mnist(tmp_path / root / "MNIST/raw")
    )
    assert len(did.read_data(dataset="colored-mnist").split("test")) == 20


def test_each_corruption_is_strong_distinct_and_repeatable():
    ramp = np.linspace(20, 200, 32)
    photo = np.stack([np.add.outer(ramp, ramp) / 2, np.tile(ramp, (32, 1)), np.tile(ramp[::-1], (32, 1))])
    photo[:, 9:20, 11:22] *= 0.4
    photos, values = np.repeat(photo.astype(np.uint8)[None], 10, axis=0), np.arange(len(CORRUPTIONS))
    first, again = (corrupt(photos, values, np.random.default_rng(0)) for _ in range(2))
    assert np.array_equal(first, again)
    every = np.concatenate([photos[:1], first]).astype(float)
    distances = np.abs(every[:, None] - every).mean(axis=(2, 3, 4))
    assert distances[~np.eye(11, dtype=bool)].min() > 2


SAMPLES = {
    "train-images-idx3-ubyte": idx(DIGITS),
    "train-labels-idx1-ubyte": gzip.compress(idx(np.tile(LABELS, 2)), mtime=0),
    "data_batch_1": python_batch(),
    "data_batch_1.bin": binary_batch(),
    "cifar10.tar": archive(dict(list(LAYOUTS["pictures"].items())[::10]), "w"),
    "cifar10.tgz": archive(LAYOUTS["binary"]),
}


@pytest.mark.slow
def test_damaged_files_give_images_or_our_error(tmp_path_factory):
    def read(name, content):
        folder = tmp_path_factory.mktemp("fuzz")
        write_mnist(folder)
        if name.startswith("data_batch"):
            (folder / "test_batch.bin").write_bytes(binary_batch())
        (folder / name).write_bytes(content)
        for images, labels in getattr(benchmark_files, "read_mnist" if "idx" in name else "read_cifar")(
            folder
        ):
            assert len(images) == len(labels) and 0 <= labels.min() <= labels.max() <= 9

    for name, content in SAMPLES.items():
        read(name, content)
    outcomes = set()

    @settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), derandomize=True, deadline=None, database=None
    )
    @given(
        name=st.sampled_from(sorted(SAMPLES)),
        edits=st.lists(st.tuples(st.integers(-200, 700), st.binary(max_size=4)), min_size=1, max_size=3),
        cut=st.none() | st.integers(0, 4000),
    )
    def damage(name, edits, cut):
        content = bytearray(SAMPLES[name])
        for place, replacement in edits:
            content[place : place + 1] = replacement
        try:
            read(name, content[:cut])
            outcomes.add("read" if content[:cut] != SAMPLES[name] else "whole")
        except InputError:
            outcomes.add("refused")

    damage()
    assert outcomes >= {"read", "refused"}


@pytest.mark.slow
def test_the_real_benchmarks(real_data):
    for dataset, folder, images in (
        ("colored-mnist", "mnist", 60_000),
        ("corrupted-cifar10", "cifar10", 50_000),
    ):
        data = did.read_data(real_data / folder, dataset=dataset, dev_share=0)
        assert (len(data.split("train")), len(data.split("test"))) == (images, 10_000)
        assert data.counts("train").shares[0, 0] == pytest.approx(0.98, abs=0.001)
