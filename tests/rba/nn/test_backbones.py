import json

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

from rba.core.errors import InputError
from rba.nn.backbones import load_backbone, rebuild_backbone


@pytest.fixture
def network(tmp_path):
    """A tiny network with arguments of its own, saved in `tmp_path` as the hub stores it."""
    arguments = {"channels": [8, 8, 8, 24]}
    network = timm.create_model("test_resnet", **arguments).eval()
    save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    return network


def test_a_folder_gives_the_networks_pooled_features_of_normalised_images(network, tmp_path):
    backbone, images = load_backbone(str(tmp_path), size=32).eval(), torch.randint(256, (2, 3, 32, 32)).byte()
    mean, std = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    expected = network.forward_head(network.forward_features((images / 255 - mean) / std), pre_logits=True)
    assert expected.shape == (2, backbone.width)
    torch.testing.assert_close(backbone(images), expected)
    torch.testing.assert_close(backbone(images / 255), expected)


def test_the_config_rebuilds_the_network_and_the_fingerprint_follows_weights_and_size(network, tmp_path):
    backbone = load_backbone(str(tmp_path), size=32)
    rebuilt = rebuild_backbone(json.loads(json.dumps(backbone.config)))
    assert rebuilt.fingerprint() != backbone.fingerprint()
    rebuilt.load_state_dict(backbone.state_dict())
    assert rebuilt.fingerprint() == backbone.fingerprint() != load_backbone(str(tmp_path)).fingerprint()


@pytest.mark.parametrize(
    "change",
    [
        {"architecture": "local-dir:."},
        {"arguments": {"checkpoint_path": "a.pth"}},
        {"size": 10**6},
        {"mean": 1},
    ],
)
def test_a_stored_config_can_only_pick_a_timm_network(change):
    config = load_backbone("test_resnet", pretrained=False).config
    with pytest.raises(InputError, match="cannot rebuild"):
        rebuild_backbone(config | change)


def test_the_colour_histogram_counts_colours_wherever_they_are():
    backbone, images = load_backbone("colour-histogram"), torch.zeros(2, 3, 8, 8)
    images[0, 0, :2], images[1, 0, :, -2:] = 1, 1
    features = rebuild_backbone(backbone.config)(images)
    assert features[0].equal(features[1]) and features[0, [0, 48]].square().tolist() == pytest.approx(
        [0.75, 0.25]
    )


def test_wrong_names_sizes_and_folders_are_refused(network, tmp_path):
    with pytest.raises(InputError, match=r"try resnet50\.a1_in1k"):
        load_backbone("resent50.a1_in1k")
    with pytest.raises(InputError, match="only images of 160 pixels"):
        load_backbone("test_vit", pretrained=False, size=32)
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match="cannot load the pretrained model"):
        load_backbone(str(tmp_path))
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load_backbone(str(tmp_path))
