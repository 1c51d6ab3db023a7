"""What a debiasing method is given, and what it must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn


@dataclass(frozen=True)
class Setup:
    """What a `Method` is built from.

    Attributes:
        classes: The number of classes. With label sets it is 2, and a network gives logits `[B, 2, L]`, as
            torch's `cross_entropy` takes them.
        labels: Those of the whole training set: `[N]`, or for label sets `[N, L]` of 0 and 1.
        steps: The length of the run, without any warm-up.
        network: Gives a fresh classifier on each call.
        encoder: Gives a fresh classifier without its last layer, and the width of its features.
        gather: Under torchrun, joins a tensor over the processes. Otherwise it returns its argument.
        attributes: Each item's value of the spurious attribute, numbered from 0, or -1 where it is unknown.
        values: The number of attribute values.
        frozen: Whether the inputs are an encoder's features, and the networks small heads.
    """

    classes: int
    labels: Tensor
    steps: int
    network: Callable[[], nn.Module]
    encoder: Callable[[], tuple[nn.Module, int]]
    gather: Callable[[Tensor], Tensor]
    attributes: Tensor | None = None
    values: int = 0
    frozen: bool = False


@dataclass(frozen=True)
class Batch:
    """What `Method.loss` gets on each step.

    Attributes:
        images: The inputs: images as floats from 0 to 1, or features.
        destroyed: The same after the destruction, if the run has one.
        labels: Their labels.
        rows: Their positions in the training set.
        step: It counts from 0, and is negative during a warm-up.
        attributes: As in `Setup`.
    """

    images: Tensor
    destroyed: Tensor
    labels: Tensor
    rows: Tensor
    step: int
    attributes: Tensor | None = None


class Loss(NamedTuple):
    """What `Method.loss` returns.

    Attributes:
        total: The scalar to minimise.
        weights: For the plots, the weight `[B]` that each item had in it.
    """

    total: Tensor
    weights: Tensor | None = None


class Method(nn.Module, ABC):
    """A debiasing method. Subclass it: build the networks in `__init__`, set `classifier`, and write `loss`.

    The loop trains every parameter with Adam, and stores every parameter and buffer for a resume.

    Examples:
        >>> class Smoothed(Method):
        ...     def __init__(self, setup):
        ...         super().__init__(setup)
        ...         self.classifier = setup.network()
        ...
        ...     def loss(self, batch):
        ...         logits = self.classifier(batch.images)
        ...         return Loss(nn.functional.cross_entropy(logits, batch.labels, label_smoothing=0.1))
    """

    classifier: nn.Module
    """Images to logits: the part that is averaged, evaluated and shipped."""

    needs_destruction: ClassVar[bool] = False
    """Whether `destroy` defaults to the one that suits the data, rather than to none."""

    uses_destruction: ClassVar[bool] = True
    """False for a method that never reads `batch.destroyed`."""

    takes_label_sets: ClassVar[bool] = False
    """Whether `loss` can take several labels an item, as `Setup` describes them."""

    needs_attributes: ClassVar[str | None] = None
    """The split, "train" or "dev", that must have attributes. With "dev", steps from 0 on train on those."""

    warmup: int = 0
    """Steps to take before step 0."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    @abstractmethod
    def loss(self, batch: Batch) -> Loss:
        """The loss of all the method's networks on one batch."""

    def after_warmup(self, batches: Iterable[Batch]) -> None:
        """Called once, in evaluation mode, with one pass over the training set."""

    def biased_logits(self, batch: Batch) -> Tensor | None:
        """What the biased network makes of a batch, to list the most and least typical examples.

        It is also called on held-out items, whose `rows` are -1.
        """
        return None

    def notes(self) -> list[str]:
        """Sentences for the run's summary."""
        return []

    def forward(self, batch: Batch) -> Loss:
        return self.loss(batch)
