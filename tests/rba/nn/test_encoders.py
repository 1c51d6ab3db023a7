"""Our features against each library's own, on tiny models with random weights."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from rba.core.errors import InputError
from rba.nn.encoders import image_encoder, text_encoder
from rba.nn.extraction import Extractor
from rba.nn.hub import Unreachable
from tests import tiny_encoders

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT = SIZES | {"image_size": 32, "patch_size": 8}
PIXELS = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
IMAGES, PHOTOS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2), list(map(Image.fromarray, PIXELS))
TEXTS = ["good", "the film not bad !", "poor film"]
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}


@pytest.fixture
def hf():
    import transformers

    torch.manual_seed(0)
    with torch.no_grad():
        yield transformers


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(abs(theirs).max()))


def read_by_the_classifier(network, layer, pixels):
    seen = []
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network.eval()(pixel_values=pixels)
    return seen[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings", "processor", "pixels"),
    [
        ("ViT", VIT, "ViT", {"size": SQUARE}),
        ("IJepa", VIT, "ViT", {"size": SQUARE}),
        (
            "Swin",
            {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
            "ViT",
            {"size": SQUARE},
        ),
        (
            "Segformer",
            {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4},
            "Segformer",
            {"size": SQUARE},
        ),
        (
            "MobileViT",
            {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
            "MobileViT",
            CROPPED,
        ),
        ("ViT", VIT, "EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_features_are_what_the_models_own_classifier_reads(hf, tmp_path, model, settings, processor, pixels):
    network = getattr(hf, f"{model}ForImageClassification")(getattr(hf, f"{model}Config")(**settings))
    processor = getattr(hf, f"{processor}ImageProcessor")(**pixels)
    network.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    theirs = read_by_the_classifier(
        network, network.classifier, processor(PHOTOS, return_tensors="pt").pixel_values
    )
    encoder = image_encoder(str(tmp_path))
    assert encoder.size == 32
    assert image_encoder(str(tmp_path), smaller=16).size == (32 if model == "Swin" else 16)
    assert_close(encoder(IMAGES), theirs)


@pytest.mark.slow
def test_a_masked_autoencoder_sees_every_patch_every_time(hf, tmp_path):
    from vsrl.crf.backbone import open_backbone

    processor = hf.ViTImageProcessor(size=SQUARE)
    hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)).save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    whole = hf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    encoder = image_encoder(str(tmp_path))
    assert_close(encoder(IMAGES), whole(**processor(PHOTOS, return_tensors="pt")).last_hidden_state[:, 0])
    assert encoder(IMAGES).equal(encoder(IMAGES))
    assert_close(open_backbone(str(tmp_path), None)(IMAGES), encoder(IMAGES))
    assert encoder.fingerprint != image_encoder(str(tmp_path), recipe={}).fingerprint


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["CLIPModel", "CLIPForImageClassification"])
def test_a_saved_clip_gives_its_towers_pooled_outputs(hf, tmp_path, kind):
    words = [
        "<|startoftext|>",
        "<|endoftext|>",
        *(f"{c}{end}" for c in "abdefghilmnoprt!" for end in ("", "</w>")),
    ]
    text = SIZES | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1}
    network = getattr(hf, kind)(hf.CLIPConfig(text_config=text, vision_config=VIT)).eval()
    tokenizer = hf.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[])
    processor = hf.CLIPProcessor(hf.CLIPImageProcessor(**CROPPED), tokenizer)
    network.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    theirs = network.vision_model(**processor(images=PHOTOS, return_tensors="pt")).pooler_output
    assert_close(image_encoder(str(tmp_path))(IMAGES), theirs)
    if kind == "CLIPModel":
        theirs = network.text_model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).pooler_output
        assert_close(text_encoder(str(tmp_path))([*TEXTS, "film " * 99])[:3], theirs)
    else:
        with pytest.raises(InputError, match="lacks the weight"):
            text_encoder(str(tmp_path))(TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["T5EncoderModel", "T5ForConditionalGeneration"])
def test_a_saved_t5_gives_the_mean_of_its_encoders_states(hf, tmp_path, kind):
    vocabulary = [
        (word, -1.0) for word in ["<pad>", "</s>", "<unk>", *(f"▁{w}" for w in tiny_encoders.WORDS)]
    ]
    tokenizer = hf.T5Tokenizer(vocab=vocabulary, extra_ids=0)
    network = getattr(hf, kind)(
        hf.T5Config(vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    )
    network.eval().save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    theirs = [
        network.encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in TEXTS
    ]
    assert_close(text_encoder(str(tmp_path))(TEXTS), torch.cat(theirs))


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", ("max", "cls")]
)
@pytest.mark.parametrize("more", [False, True])
def test_a_sentence_model_gives_its_librarys_embeddings(tmp_path, mode, more):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    tiny_encoders.save_text(tmp_path / "bert")
    layers = [modules.Transformer(str(tmp_path / "bert")), modules.Pooling(16, mode, include_prompt=not more)]
    prompt = {}
    if more:
        layers += [modules.Dense(layers[1].pooling_output_dimension, 5), modules.Normalize()]
        prompt = {"prompts": {"task": "the film "}, "default_prompt_name": "task"}
    model = library.SentenceTransformer(modules=layers, device="cpu", **prompt)
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert_close(Extractor().texts(text_encoder(str(tmp_path / "model")), TEXTS), model.encode(TEXTS))


@pytest.mark.slow
def test_older_pooling_flags_count_and_an_empty_recipe_gives_the_plain_mean(hf, tmp_path):
    network = tiny_encoders.save_text(tmp_path)
    plain = text_encoder(str(tmp_path))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_lasttoken": True}))
    states = network(torch.tensor([[2, 5, 3]])).last_hidden_state
    last, stored = text_encoder(str(tmp_path)), text_encoder(str(tmp_path), recipe={})
    assert_close(last(TEXTS)[:1], states[:, -1])
    assert_close(stored(TEXTS)[:1], states.mean(1))
    assert stored.fingerprint == plain.fingerprint != last.fingerprint
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "a.LSTM", "path": "1"}]))
    with pytest.raises(InputError, match="has a LSTM module"):
        text_encoder(str(tmp_path))


@pytest.mark.slow
def test_e5_reads_each_text_after_its_prefix(hf, tmp_path):
    tiny_encoders.save_text(tmp_path / "e5-small-v2"), tiny_encoders.save_text(tmp_path / "other")
    theirs = text_encoder(str(tmp_path / "other"))([f"query: {text}" for text in TEXTS])
    assert_close(text_encoder(str(tmp_path / "e5-small-v2"))(TEXTS), theirs)


def test_a_network_of_large_images_keeps_its_own_size(tmp_path):
    import timm

    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 299, 299)})
    timm.models.save_for_hf(network, str(tmp_path), safe_serialization=True)
    assert [image_encoder(str(tmp_path), size, smaller=112).size for size in (None, 96)] == [299, 96]


@pytest.mark.parametrize(
    ("kind", "message"),
    [("GatedRepoError", "is gated: accept its terms"), ("RepositoryNotFoundError", "no public model")],
)
def test_a_refusal_by_the_hub_names_its_cause(monkeypatch, kind, message):
    from huggingface_hub import errors

    def refuse(name, **options):
        cause = getattr(errors, kind).__new__(getattr(errors, kind))
        raise errors.LocalEntryNotFoundError("401 Client Error.\nRequest ID") from cause

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(InputError, match=message):
        image_encoder("owner/model")


def test_without_a_network_a_model_that_is_not_here_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(Unreachable, match="owner/model, as it must be downloaded"):
        image_encoder("owner/model")
