import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image

from rba.core.errors import InputError
from rba.nn.backbones import load_backbone
from rba.nn.encoders import image_encoder, text_encoder
from rba.nn.extraction import Extractor, ImageView
from rba.nn.hub import model_folder
from tests import tiny_encoders

PIXELS = np.random.default_rng(0).integers(256, size=(20, 16, 16, 3), dtype=np.uint8)
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoders.save_timm(tmp_path_factory.mktemp("timm"))


@pytest.fixture
def paths(tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return [tmp_path / f"{number}.png" for number in range(len(PIXELS))]


def test_a_timm_encoder_is_the_backbone_under_the_same_fingerprint(folder, paths):
    backbone, encoder = load_backbone(folder, size=16).eval(), image_encoder(folder, smaller=16)
    assert encoder.fingerprint == backbone.fingerprint() != image_encoder(folder, 24).fingerprint
    np.testing.assert_allclose(Extractor().images(encoder, paths), backbone(IMAGES).detach(), atol=1e-5)


def test_a_stopped_extraction_goes_on_where_it_was(folder, paths, tmp_path, monkeypatch):
    monkeypatch.setattr("rba.nn.extraction._BATCHES_A_CHUNK", 1)
    encoder, totals = image_encoder(folder, 16), []

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Extractor(cache=tmp_path / "cache", progress=stop).images(encoder, paths)
    extractor = Extractor(cache=tmp_path / "cache", progress=lambda done, total: totals.append(total))
    resumed, again = extractor.images(encoder, paths), extractor.images(encoder, paths[::-1])
    assert set(totals) == {4} and np.array_equal(resumed[::-1], again)
    np.testing.assert_allclose(resumed, Extractor().images(encoder, paths), atol=1e-5)


def test_a_view_depends_on_its_name_and_image_alone(folder, paths, tmp_path):
    encoder, state = image_encoder(folder, 16), torch.get_rng_state()
    noise, other = (ImageView(name, lambda images: images * torch.rand_like(images)) for name in "ab")
    extractor = Extractor(cache=tmp_path / "cache")
    intact, viewed, renamed = (extractor.images(encoder, paths, view) for view in (None, noise, other))
    assert not np.allclose(viewed, intact) and not np.allclose(viewed, renamed)
    np.testing.assert_allclose(Extractor().images(encoder, paths[5:6], noise), viewed[5:6], atol=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_bad_image_is_named_or_skipped(folder, paths):
    paths[1].write_bytes(b"damaged")
    encoder, skipped = image_encoder(folder, 16), {}
    with pytest.raises(InputError, match=r"1\.png.*--skip-bad-images"):
        Extractor().images(encoder, paths)
    assert Extractor().images(encoder, paths, skipped=skipped).any(axis=1).sum() == 19 and list(skipped) == [
        1
    ]


def test_a_hub_name_fetches_no_pickle_and_a_failure_is_one_line(folder, monkeypatch):
    asked = {}
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **options: asked.update(options) or folder
    )
    assert image_encoder("owner/model", 16).fingerprint == image_encoder(folder, 16).fingerprint
    assert not any(pattern.endswith((".bin", ".pt", ".py", "*")) for pattern in asked["allow_patterns"])
    with pytest.raises(InputError, match="does not read text"):
        text_encoder("owner/model")

    def offline(name, **options):
        raise OSError("no connection\nand much more")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(InputError, match=r"owner/model \(no connection\): check the name"):
        image_encoder("owner/model")


def test_a_downloaded_model_stays_as_it_is_when_the_hub_moves_on(folder, tmp_path, monkeypatch, capsys):
    repository, local, commits = tmp_path / "models--owner--model", huggingface_hub.snapshot_download, []

    def download(name, **options):
        if options.get("local_files_only"):
            return local(name, cache_dir=tmp_path, **options)
        if options.get("dry_run"):
            return [SimpleNamespace(file_size=88e6, will_download=True)]
        commits.append(f"{len(commits):040}")
        return shutil.copytree(folder, repository / "snapshots" / commits[-1])

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    first = model_folder("owner/model")
    assert "Downloading owner/model (88 MB)" in capsys.readouterr().err
    (repository / "refs" / "main").write_text(download("owner/model").name)  # By another program.
    assert model_folder("owner/model") == first and len(commits) == 2
    shutil.rmtree(first)
    assert model_folder("owner/model").name == commits[2]


@pytest.mark.slow
def test_a_transformers_vision_model_gives_its_class_token_at_any_size(paths, tmp_path):
    network, cache = tiny_encoders.save_vision(tmp_path / "vit"), tmp_path / "cache"
    expected = network.vit((IMAGES / 255 - 0.5) / 0.25, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    first, second = (image_encoder(str(tmp_path / "vit"), 16) for _ in range(2))
    for encoder in (first, second):
        np.testing.assert_allclose(
            Extractor(cache=cache).images(encoder, paths), expected.detach(), atol=1e-5
        )
    assert "network" in vars(first) and "network" not in vars(second)
    with pytest.raises(InputError, match="does not read text"):
        text_encoder(str(tmp_path / "vit"))
    with pytest.raises(InputError, match="patches of 8 pixels"):
        image_encoder(str(tmp_path / "vit"), 7)


@pytest.mark.slow
def test_a_texts_features_are_the_mean_of_its_own_tokens(tmp_path):
    network = tiny_encoders.save_text(tmp_path)
    found = Extractor().texts(text_encoder(str(tmp_path)), ["the film " * 999, "good", "not bad !", "good"])
    expected = network(torch.tensor([[2, 5, 3]])).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(found[[1, 3]], expected.repeat(2, 1), atol=1e-5)
    with pytest.raises(InputError, match="does not read images"):
        image_encoder(str(tmp_path))
