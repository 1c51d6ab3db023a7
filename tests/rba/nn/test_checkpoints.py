import math
import os
import random
from collections import Counter

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402

from rba.core.errors import InputError  # noqa: E402
from rba.nn.checkpoints import load_checkpoint, load_optimizer, save_checkpoint  # noqa: E402

HEADER = {"format": "toy", "format_version": "1", "metadata": "{}", "state": '{"dict": []}'}


def round_trip(path, state):
    save_checkpoint(path, kind="toy", metadata={"é": [1]}, state=state)
    checkpoint = load_checkpoint(path, kind="toy")
    assert checkpoint.metadata == {"é": [1]}
    return checkpoint.state


def test_plain_values_keep_their_types(tmp_path):
    state = {"a": {0: (0.9, None), "0": [True, "x", -math.inf]}, "tensor": {"dict": 2**70}}
    assert round_trip(tmp_path / "c", state) == state


def test_tied_strided_and_like_named_tensors(tmp_path):
    base = torch.arange(6).view(2, 3)
    state = {"a/b": base, "a": {"b": base.T}, "same": base, "half": base.bfloat16(), "one": torch.tensor(1.0)}
    torch.testing.assert_close(round_trip(tmp_path / "c", state), state, rtol=0, atol=0)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=["cpu", "mps"])
def test_fused_adam_goes_on_from_the_state_of_any_device(tmp_path, layout):
    def start(layout):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(3, 4, 3).to(memory_format=layout)
        return layer, torch.optim.Adam(layer.parameters(), fused=True)

    def step(layer, optimizer):
        optimizer.zero_grad()
        layer(torch.arange(75.0).view(1, 3, 5, 5).sin()).square().sum().backward()
        optimizer.step()

    whole, resumed = start(layout), start(torch.channels_last)
    step(*whole)
    weights, moments = round_trip(tmp_path / "c", {"parts": [part.state_dict() for part in whole]})["parts"]
    resumed[0].load_state_dict(weights)
    load_optimizer(resumed[1], moments)
    step(*whole)
    step(*resumed)
    exact = layout == torch.channels_last
    torch.testing.assert_close(whole[0].weight, resumed[0].weight, rtol=0, atol=0 if exact else 1e-6)


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    round_trip(tmp_path / "c", {"step": 1})
    with pytest.raises(TypeError, match="without a pickle"):
        round_trip(tmp_path / "c", {"step": object()})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        round_trip(tmp_path / "c", {"step": 2})
    assert load_checkpoint(tmp_path / "c", kind="toy").state == {"step": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


@pytest.mark.parametrize(
    "header, message",
    [
        (None, "another program's"),
        (HEADER | {"format": "other"}, "a 'other' file"),
        (HEADER | {"format_version": "3"}, "toy version 3.*upgrade"),
        (HEADER | {"state": '{"tensor": "gone"}'}, "damaged"),
        (HEADER | {"metadata": "[" * 100_000}, "damaged"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, header, message):
    save_file({"x": torch.zeros(1)}, tmp_path / "c", header)
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "c", kind="toy")


def test_a_pickle_is_refused(tmp_path):
    torch.save({"x": torch.zeros(1)}, tmp_path / "c")
    with pytest.raises(InputError, match="damaged"):
        load_checkpoint(tmp_path / "c", kind="toy")


def test_damaged_bytes_give_a_checkpoint_or_our_error(tmp_path):
    path, outcomes = tmp_path / "c", Counter()
    state = {"a": [torch.ones(2, 2), (1, math.inf)], "b": {0: torch.zeros(99, dtype=torch.uint8)}}
    torch.testing.assert_close(round_trip(path, state), state)
    intact = path.read_bytes()
    values = len(intact) - 4 * 4 - 99  # Where the tensors begin.
    for seed in range(int(os.environ.get("FUZZ_EXAMPLES", 100))):
        rng, content = random.Random(seed), bytearray(intact)
        places = rng.sample(range(len(intact)), rng.randint(1, 2))
        for place in places:
            content[place] ^= rng.randint(1, 255)
        cut = rng.randrange(len(intact)) if rng.random() < 0.2 else None
        path.write_bytes(content[:cut])
        try:
            found = load_checkpoint(path, kind="toy").state
        except InputError as error:
            assert "\n" not in str(error) and (cut is not None or min(places) < values), seed
            outcomes["refused"] += 1
        else:
            assert isinstance(found, dict) and cut is None, seed
            if min(places) >= values:
                assert found["a"][0].numpy().tobytes() + found["b"][0].numpy().tobytes() == content[values:]
            outcomes["read"] += 1
    assert outcomes["read"] and outcomes["refused"]
