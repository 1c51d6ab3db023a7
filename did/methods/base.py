"""What a debiasing method is given, and what it must do. None of it holds the spurious attribute."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn


@dataclass(frozen=True)
class Setup:
    """What a method is built from.

    `network()` gives a fresh classifier, and `encoder()` one without its last layer, with its width.
    `labels[N]` are those of the whole training set. Under torchrun, `gather` joins a tensor over the
    processes, for state that all must share; otherwise it returns its argument.
    """

    classes: int
    labels: Tensor
    steps: int
    network: Callable[[], nn.Module]
    encoder: Callable[[], tuple[nn.Module, int]]
    gather: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Batch:
    """`destroyed` is `images` after the destruction, if any. `rows` are their places in the training set.

    `step` counts from 0, and is negative during a warm-up.
    """

    images: Tensor
    destroyed: Tensor
    labels: Tensor
    rows: Tensor
    step: int


class Loss(NamedTuple):
    """The scalar to minimise, and for the plots the weight `[B]` that each example had in it."""

    total: Tensor
    weights: Tensor | None = None


class Method(nn.Module, ABC):
    """Subclass this: build the networks in `__init__`, set `classifier`, and write `loss`.

    The loop trains every parameter with Adam, and stores every parameter and buffer for a resume.
    """

    classifier: nn.Module
    """Images to logits: the part that is averaged, evaluated and shipped."""

    needs_destruction: ClassVar[bool] = False
    """Whether `destroy` defaults to the one that suits the data, rather than to none."""

    warmup: int = 0
    """Steps to take before step 0."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    @abstractmethod
    def loss(self, batch: Batch) -> Loss: ...

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        """Called once, in evaluation mode, with one pass over the training set."""

    def biased_logits(self, batch: Batch) -> Tensor | None:
        """What the biased network makes of a batch, to list the most and least typical examples."""
        return None

    def notes(self) -> list[str]:
        """Sentences for the run's summary."""
        return []

    def forward(self, batch: Batch) -> Loss:
        return self.loss(batch)
