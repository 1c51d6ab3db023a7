import pytest
import timm
import torch
from timm.models._hub import save_for_hf

from tests.vsrl import toy


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    """Generated photos with their annotations in every format, and a tiny backbone with random weights."""
    folder = tmp_path_factory.mktemp("toy")
    toy.write_photos(folder)
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    (folder / "backbone").mkdir()
    save_for_hf(network, folder / "backbone", safe_serialization=True)
    return folder


def trained(data, name, options):
    summary = toy.vsrl("train", *options, "--out", data / name)
    toy.vsrl("score", data / name, "--out", data / f"{name}-corpus", "--log-marginals")
    return toy.Trained(data / name, data / f"{name}-corpus", summary)


@pytest.fixture(scope="package")
def coco(data, private_cache):
    return trained(data, "coco", toy.coco_options(data))


@pytest.fixture(scope="package")
def imsitu(data, private_cache):
    return trained(data, "imsitu", toy.imsitu_options(data))
