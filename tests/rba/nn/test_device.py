import pytest

torch = pytest.importorskip("torch")

from rba.core.errors import InputError  # noqa: E402
from rba.nn.device import image_layout, lay_out, open_device  # noqa: E402
from tests.stand_in_gpu import stand_in_gpu  # noqa: E402


@pytest.fixture
def machine(monkeypatch):
    """Pretend that the machine has these accelerators."""

    def has(*, cuda=False, mps=False, bfloat16=False):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bfloat16)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return has


@pytest.mark.parametrize(
    "present, kind, dtype",
    [
        ({}, "cpu", torch.float32),
        ({"mps": True}, "mps", torch.float32),
        ({"cuda": True, "mps": True}, "cuda", torch.float16),
        ({"cuda": True, "bfloat16": True}, "cuda", torch.bfloat16),
    ],
)
def test_auto_takes_the_best_device_and_precision(machine, present, kind, dtype):
    machine(**present)
    device = open_device()
    assert (device.target.type, device.dtype, device.pin_memory) == (kind, dtype, kind == "cuda")


@pytest.mark.parametrize(
    "options, message",
    [
        (["cuda"], "no CUDA device"),
        (["mps"], "no MPS device"),
        (["tpu"], "unknown device"),
        (["cpu", "float16"], "needs CUDA"),
    ],
)
def test_what_is_not_there_is_refused(machine, options, message):
    machine()
    with pytest.raises(InputError, match=message):
        open_device(*options)


@pytest.mark.parametrize(
    "present, message", [({"cuda": True}, "only 1 GPUs"), ({"mps": True}, "one process only")]
)
def test_too_many_processes_are_refused(machine, monkeypatch, present, message):
    machine(**present)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(InputError, match=message):
        open_device()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_autocast_computes_in_the_chosen_precision(precision):
    device = open_device("cpu", precision)
    with device.autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == getattr(torch, precision)
    assert not device.scaler().is_enabled()


def test_the_random_state_comes_back():
    device = open_device("cpu")
    state, first = device.random_state(), torch.rand(3)
    device.restore_random_state(state)
    assert torch.equal(torch.rand(3), first)


def test_a_batch_reaches_cuda_without_a_wait_and_a_data_set_is_not_pinned(monkeypatch):
    with stand_in_gpu() as gpu:
        device = open_device()
        moved = device.move(torch.arange(3).expand(2, 3))
        assert moved.is_cuda and device.move(moved) is moved and not gpu.waits
        assert moved.tolist() == [[0, 1, 2]] * 2
        monkeypatch.setattr("rba.nn.device.MOST_PINNED_BYTES", 8)
        device.move(torch.arange(3))
    assert gpu.waits["device.py:move"] == 1


def test_float64_reaches_mps_as_float32_and_stays_on_a_cpu():
    values = torch.tensor([0.5], dtype=torch.float64)
    with stand_in_gpu("mps"):
        assert open_device().move(values).dtype == torch.float32
    assert open_device("cpu").move(values) is values


@pytest.mark.parametrize(("kind", "channels_last"), [("cuda", True), ("mps", False)])
def test_the_channels_are_last_except_on_mps(kind, channels_last):
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4), torch.nn.Conv2d(4, 4, 3))
    with stand_in_gpu(kind):
        device = open_device()
        device.place(lay_out(layers))
        output = layers(
            device.move(torch.ones(2, 3, 5, 5)).contiguous(memory_format=image_layout(device.target))
        )
        assert (output.device.type, output.is_contiguous()) == (kind, not channels_last)


def test_only_two_dimensional_convolutions_take_the_layout():
    flat, deep = lay_out(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv3d(3, 4, 3)))
    assert flat.weight.is_contiguous(memory_format=torch.channels_last) and deep.weight.is_contiguous()


def test_float32_on_cuda_is_not_tf32_and_the_callers_setting_comes_back():
    layer, images = torch.nn.Conv2d(3, 4, 3), torch.rand(2, 3, 5, 5)
    expected = layer(images)
    with stand_in_gpu():
        device = open_device("cuda", "float32")
        with device.autocast():
            assert device.place(layer)(device.move(images)).cpu().equal(expected)
        assert not layer(device.move(images)).cpu().equal(expected)


def test_processes_wait_for_each_other_far_longer_than_nccls_ten_minutes(monkeypatch):
    joined = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda *a, timeout: joined.append((*a, timeout))
    )
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with stand_in_gpu():
        assert open_device().world_size == 2
    [(backend, timeout)] = joined
    assert backend == "nccl" and timeout.total_seconds() >= 12 * 3600


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("cuda", lambda x: x + torch.ones(2), "one device"),
        ("cuda", lambda x: torch.ones(2)[x.long()], "one device"),
        ("cuda", lambda x: torch.zeros(()).add_(x.sum()), "one device"),
        ("cuda", lambda x: x[:1].numpy(), "to NumPy"),
        ("cuda", lambda x: x.pin_memory(), "only CPU tensors"),
        ("cuda", lambda x: x.normal_(generator=torch.Generator()), "generator"),
        ("cuda", lambda x: x.to("cpu", non_blocking=True).numpy(), "before its copy"),
        ("mps", lambda x: x.double(), "no float64"),
    ],
)
def test_the_stand_in_refuses_what_a_device_refuses(kind, fault, message):
    with stand_in_gpu(kind), pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(2, device=kind))


@pytest.mark.parametrize(
    "wait",
    [float, lambda x: x.cpu(), lambda x: x[x > 0], lambda x: x + torch.ones(1).cuda(non_blocking=True)],
)
def test_the_stand_in_counts_each_wait(wait):
    with stand_in_gpu() as gpu:
        wait(torch.ones(1, device="cuda") * 2)
    assert gpu.waits.total() == 1


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch's newer switches")
def test_a_program_may_have_set_the_newer_precision_switch(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    with open_device("cpu").autocast():
        assert cudnn.conv.fp32_precision == "ieee"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")
