"""Where and how precisely a trainer computes: the device, mixed precision, and processes under torchrun."""

from __future__ import annotations

import atexit
import gc
import importlib
import inspect
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from rba.core.errors import InputError

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
MOST_PINNED_BYTES = 256 << 20
"""A larger tensor is a data set that moves once. Pinning it would lock that memory for the whole run."""
LONGEST_WAIT = timedelta(days=1)
"""One process may evaluate or encode for hours while the others wait. If one dies, torchrun ends them all."""

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


def image_layout(device: torch.device) -> torch.memory_format:
    """Convolutions are faster with the channels last, but on MPS batch norm then gets wrong gradients.

    See github.com/pytorch/pytorch/issues/175189.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def lay_out(module: M, layout: torch.memory_format = torch.channels_last) -> M:
    """Give 2-D convolutions the layout. `Module.to` fails on 3-D ones, which some backbones have."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.clone(memory_format=layout)
    return module


@contextmanager
def full_float32() -> Iterator[None]:
    """Convolutions in float32, as on a CPU. By default CUDA rounds their inputs to TF32's 10 bits."""
    cudnn = torch.backends.cudnn
    newer = [getattr(cudnn, name) for name in ("conv", "rnn") if hasattr(cudnn, name)]
    with ExitStack() as restore:
        for part in newer:
            restore.callback(setattr, part, "fp32_precision", part.fp32_precision)
        # The older switch cannot even be read in a program that has set the newer ones.
        with suppress(RuntimeError):
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for part in newer:
            part.fp32_precision = "ieee"
        yield


@dataclass(frozen=True)
class Device:
    """One process's place in a run. Get it from `open_device`."""

    target: torch.device
    dtype: torch.dtype = torch.float32
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    @property
    def pin_memory(self) -> bool:
        return self.target.type == "cuda"

    def move(self, tensor: Tensor) -> Tensor:
        """The tensor on this device. The host does not wait for a batch to reach CUDA.

        Off the CPU float64 becomes float32, since MPS has none and nothing here computes in it.
        """
        if tensor.dtype == torch.float64 and self.target.type != "cpu":
            tensor = tensor.float()
        if (
            self.pin_memory
            and tensor.is_cpu
            and tensor.nbytes <= MOST_PINNED_BYTES
            and not tensor.is_pinned()
        ):
            tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        # Only a copy to CUDA is known to be ordered before the kernels that read it.
        return tensor.to(self.target, non_blocking=self.pin_memory)

    def place(self, module: M) -> M:
        """Move a module here. Convolutions whose channels are last take this device's `image_layout`."""
        if image_layout(self.target) == torch.contiguous_format:
            lay_out(module, torch.contiguous_format)
        return module.to(self.target)

    def autocast(self) -> AbstractContextManager[object]:
        """The precision for a forward pass. Weights stay float32."""
        if self.dtype == torch.float32:
            return full_float32()
        return torch.autocast(self.target.type, dtype=self.dtype)

    def scaler(self) -> torch.amp.GradScaler:
        """Loss scaling, which only float16 needs; otherwise its calls pass straight through."""
        return torch.amp.GradScaler(self.target.type, enabled=self.dtype == torch.float16)

    def parallel(self, module: nn.Module, *, unused_parameters: bool = False) -> nn.Module:
        """What to call in training, so that gradients are averaged over the processes. Save `module`."""
        if self.world_size == 1:
            return module
        # Each process keeps its own buffers. Newer versions of torch have another name for that.
        known = inspect.signature(nn.parallel.DistributedDataParallel).parameters
        sharing = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
        own_buffers: dict[str, Any] = {sharing: False}
        return nn.parallel.DistributedDataParallel(
            module,
            device_ids=[self.target.index] if self.target.type == "cuda" else None,
            find_unused_parameters=unused_parameters,
            **own_buffers,
        )

    def mean(self, tensor: Tensor) -> Tensor:
        """The mean over the processes of a float tensor on this device. Every process must call it."""
        if self.world_size == 1:
            return tensor
        total = tensor.detach().clone()
        distributed.all_reduce(total)
        return total / self.world_size

    def concatenate(self, tensor: Tensor) -> Tensor:
        """Each process's tensor of this shape, joined by rank. Every process must call it."""
        if self.world_size == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.world_size)]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank. Every process must call it."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        if self.world_size > 1:
            distributed.barrier()

    def random_state(self) -> dict[str, Tensor]:
        """This process's torch generators, for a checkpoint."""
        state = {"cpu": torch.get_rng_state()}
        if self.target.type != "cpu":
            state[self.target.type] = torch.get_device_module(self.target).get_rng_state(self.target)
        return state

    def restore_random_state(self, state: dict[str, Tensor]) -> None:
        """Undo `random_state`. The state of another kind of device is ignored."""
        torch.set_rng_state(state["cpu"])
        if self.target.type != "cpu" and self.target.type in state:
            torch.get_device_module(self.target).set_rng_state(state[self.target.type], self.target)


def open_device(name: str = "auto", precision: str = "auto") -> Device:
    """Choose the device, and under torchrun join the other processes."""
    target = _target(name)
    dtype = _dtype(target, precision)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 and not _joined():
        return Device(target, dtype)
    if target.type == "mps":
        raise InputError("MPS runs one process only: start without torchrun, or pass --device cpu")
    if target.type == "cuda":
        target = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if target.index >= torch.cuda.device_count():
            raise InputError(f"there are only {torch.cuda.device_count()} GPUs: lower --nproc-per-node")
        torch.cuda.set_device(target)
    if not _joined():
        _join("nccl" if target.type == "cuda" else "gloo")
    return Device(target, dtype, distributed.get_rank(), distributed.get_world_size())


def is_main_process() -> bool:
    """Whether this process is the one that prints, before any device is open."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


def _join(backend: str) -> None:
    """Join until the process ends: a second group would read the first one's addresses from torchrun."""
    # Optimisers import this on first use, and its default arguments would then hold the group for good.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group(backend, timeout=LONGEST_WAIT)
    atexit.register(_leave)


def _leave() -> None:
    """Gloo's threads stop only once nothing refers to the group, and if left can abort Python's shutdown."""
    gc.collect()  # A parallel module in a reference cycle holds the group too.
    if _joined():
        distributed.destroy_process_group()


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _target(name: str) -> torch.device:
    if name not in DEVICES:
        raise InputError(f"unknown device {name!r}: choose from {', '.join(DEVICES)}")
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    raise InputError(f"torch {torch.__version__} finds no {name.upper()} device: pass --device cpu")


def _dtype(target: torch.device, precision: str) -> torch.dtype:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}: choose from {', '.join(PRECISIONS)}")
    cuda = target.type == "cuda"
    if precision == "auto":
        if not cuda:
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if precision == "float16" and not cuda:
        raise InputError("float16 needs CUDA: pass --precision bfloat16 or float32")
    return getattr(torch, precision)
